import { expect } from 'chai';

/** Opens a stream of server-sent events. `events` gathers their JSON, and `ended` settles when the server ends it. */
export async function watchEvents(url: string, key = '', signal?: AbortSignal) {
  const response = await fetch(url, { headers: { 'x-api-key': key }, signal });
  expect(response.headers.get('content-type')).to.equal('text/event-stream');
  const watch = { events: [], heartbeats: 0, ended: undefined };
  watch.ended = (async () => {
    let rest = '';
    for await (const text of response.body.pipeThrough(new TextDecoderStream())) {
      const blocks = (rest + text).split('\n\n');
      rest = blocks.pop();
      for (const block of blocks) {
        if (block.startsWith('data: ')) watch.events.push(JSON.parse(block.slice('data: '.length)));
        if (block.startsWith(':')) watch.heartbeats++;
      }
    }
  })();
  // A test that does not wait for the end need not hear of a cut.
  watch.ended.catch(() => {});
  return watch;
}
