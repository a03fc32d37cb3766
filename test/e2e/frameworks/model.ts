// A stand-in for a language model, behind OpenAI's chat completions API.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';

/** A reply that only has text. */
export const say = (content: string) => ({ content });

/** A reply that calls one tool. */
export const call = (name: string, parameters: object) => ({
  content: null,
  tool_calls: [{ type: 'function', function: { name, arguments: JSON.stringify(parameters) } }],
});

const textOf = ({ content }) =>
  Array.isArray(content) ? content.map(({ text }) => text).join('') : content;

/**
 * Runs `work` with the variables that point a framework at a model which replies from a script.
 * `scripts` has one for each task, under words of that task's prompt. A conversation gets the reply
 * after as many as it holds, so several can follow one script at once.
 *
 * Returns `work`'s result, and for each task what the model was told after each of its replies.
 * The model is also the proxy for every host but loopback, and a call to one fails the run.
 */
export async function withModel(scripts: Record<string, object[]>, work) {
  const told = Object.fromEntries(Object.keys(scripts).map((task) => [task, []]));
  const strayCalls = [];

  const server = createServer(async (request, response) => {
    if (request.url !== '/v1/chat/completions') {
      strayCalls.push(request.url);
      return void response.writeHead(404).end();
    }
    const { messages, model } = await json(request);
    const task = Object.keys(scripts).find((words) => JSON.stringify(messages).includes(words));
    const turn = messages.filter(({ role }) => role === 'assistant').length;
    if (turn > 0) told[task][turn - 1] = textOf(messages.at(-1));
    const reply = structuredClone(scripts[task][turn]);
    if (!reply) return void response.writeHead(400).end(`The script has no reply ${turn}.`);

    for (const toolCall of reply.tool_calls ?? []) toolCall.id = `call-${turn}`;
    const message = { role: 'assistant', ...reply };
    response.setHeader('content-type', 'application/json').end(
      JSON.stringify({
        id: `reply-${turn}`,
        object: 'chat.completion',
        created: 0,
        model,
        choices: [{ index: 0, message, finish_reason: reply.tool_calls ? 'tool_calls' : 'stop' }],
        usage: { prompt_tokens: 1, completion_tokens: 1, total_tokens: 2 },
      }),
    );
  }).on('connect', (request, socket) => {
    strayCalls.push(request.url);
    socket.destroy();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const url = `http://127.0.0.1:${server.address().port}`;

  try {
    const result = await work({
      OPENAI_BASE_URL: `${url}/v1`,
      OPENAI_API_KEY: 'unused',
      http_proxy: url,
      https_proxy: url,
      no_proxy: '127.0.0.1',
    });
    if (strayCalls.length > 0) throw new Error(`It also called ${strayCalls.join(', ')}.`);
    return { result, told };
  } finally {
    server.close().closeAllConnections();
  }
}
