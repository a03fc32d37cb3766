import { once } from 'node:events';
import http from 'node:http';
import type { Socket } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { expect } from 'chai';
import fc from 'fast-check';
import type { Exchange } from '../../../services/gateway/http/exchange.ts';
import { MessageSplitter } from '../../../services/gateway/upstream/command-stream.ts';
import { dialWithRetries } from '../../../services/gateway/upstream/dial.ts';
import { Http1Client } from '../../../services/gateway/upstream/http1-client.ts';
import { RECEIPTS_HEADER } from '../../../services/protocol/runtime/receipts.ts';
import { rejection } from '../../support/until.ts';
import { cleanUp, HOST, listen, serveHttp, until } from './rig.ts';

function message(text: string, flags = 0): Buffer {
  const bytes = Buffer.concat([Buffer.of(flags, 0, 0, 0, 0), Buffer.from(text)]);
  bytes.writeUInt32BE(bytes.length - 5, 1);
  return bytes;
}

describe("a command's stream through the gateway", () => {
  afterEach(cleanUp);

  it('is cut only at the ends of messages, however it arrives', () => {
    const property = fc.property(fc.array(fc.string()), fc.nat(20), (texts, step) => {
      const messages = texts.map((text) => message(text));
      const bytes = Buffer.concat(messages);
      const splitter = new MessageSplitter();
      let count = 0;
      for (let at = 0; at < bytes.length; at += step + 1) {
        const taken = splitter.take(bytes.subarray(at, at + step + 1));
        expect(taken.whole).to.eql(Buffer.concat(messages.slice(count, (count += taken.messages))));
      }
      expect(count).to.equal(texts.length);
    });
    fc.assert(property, { seed: 7788 });
  });

  /** A gateway in front of a server that accepts receipts, and counts them. */
  async function rig() {
    const runtime = { replies: [], receipts: 0, sockets: new Set<Socket>() };
    const port = await serveHttp((request, response) => {
      if (!runtime.sockets.has(request.socket)) {
        request.socket.on(
          'data',
          (bytes) => (runtime.receipts += /^[\r\n]*/.exec(`${bytes}`)[0].split('\n').length - 1),
        );
      }
      runtime.sockets.add(request.socket);
      response.setHeader(RECEIPTS_HEADER, request.headers[RECEIPTS_HEADER]).flushHeaders();
      runtime.replies.push(response);
    });
    const client = new Http1Client(
      (to, signal) => dialWithRetries(HOST, to, signal),
      () => 60_000,
    );
    const exchanges: Exchange[] = [];
    const { url, listener } = await listen((exchange) => {
      exchanges.push(exchange);
      exchange.isCommand = exchange.request.path === '/command';
      return client.forward(exchange, { ...exchange.request, offersReceipts: true }, port);
    });
    async function call(path = '/command') {
      const [reply] = await once(http.get(url + path, { agent: false }), 'response');
      return { reply, sender: runtime.replies.at(-1) };
    }
    return { runtime, exchanges, listener, call };
  }

  it('has a receipt for each message, and leaves its connection fit for the next', async () => {
    const { runtime, call } = await rig();
    const sent = Buffer.concat([message('a'), message('b'.repeat(100_000)), message('{}', 2)]);
    for (const receipts of [3, 6]) {
      const { reply, sender } = await call();
      sender.end(sent);
      expect((await buffer(reply)).equals(sent)).to.equal(true);
      expect(reply.headers).not.to.have.property(RECEIPTS_HEADER);
      await until(() => runtime.receipts === receipts);
    }
    expect(runtime.sockets.size).to.equal(1);
  });

  it('holds back the receipts of a flood, until its caller leaves', async () => {
    const { runtime, call } = await rig();
    const { reply, sender } = await call();
    const flood = Buffer.concat(Array(40).fill(message('x'.repeat(100_000))));
    let received = 0;
    reply.on('data', (bytes) => (received += bytes.length)).on('error', () => {});
    sender.write(flood);
    await until(() => received === flood.length);
    expect(runtime.receipts).to.be.below(40);
    reply.destroy();
    await until(() => runtime.receipts === 40 && sender.closed);
  });

  it('ends in good order in the middle of a message, with no receipt for that', async () => {
    const { runtime, exchanges, call } = await rig();
    const { reply, sender } = await call();
    sender.write(Buffer.concat([message('whole'), message('half').subarray(0, 7)]));
    await until(() => runtime.receipts === 1);
    const interruption = { error: { code: 'unavailable', message: 'paused' } } as const;
    exchanges[0].interrupt(interruption);
    expect(await buffer(reply)).to.eql(
      Buffer.concat([message('whole'), message(JSON.stringify(interruption), 2)]),
    );
    await until(() => sender.closed);
    expect(runtime.receipts).to.equal(1);
  });

  for (const [what, fail] of Object.entries({
    'sends a message that is too large': (sender) => sender.write(Buffer.of(0, 255, 0, 0, 0)),
    'breaks off': (sender) => sender.destroy(),
  })) {
    it(`is cut when the sandbox ${what}`, async () => {
      const { reply, sender } = await (await rig()).call();
      fail(sender);
      expect((await rejection(buffer(reply))).message).to.equal('aborted');
    });
  }

  it('outlasts other requests in a drain, which ends as soon as it does', async () => {
    const { listener, call } = await rig();
    const command = await call();
    const other = await call('/other');
    const drained = listener.drain({ requestsMs: 0, commandsMs: 3_600_000 });
    await rejection(buffer(other.reply));
    command.sender.end(message('late'));
    expect([await buffer(command.reply), await drained]).to.eql([message('late'), 1]);
  });

  it('ends with no error when it outlasts a drain, so that its client connects again', async () => {
    const { listener, call } = await rig();
    const { reply } = await call();
    const drained = listener.drain({ requestsMs: 0, commandsMs: 1 });
    expect([await buffer(reply), await drained]).to.eql([message('{}', 2), 1]);
  });
});
