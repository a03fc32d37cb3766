// An MCP server for the tests, with one of each thing that a gateway has to pass on.
// Its tools' names end with NOTES_SUFFIX, except for `whoami`.
import { McpServer, ResourceTemplate } from '@modelcontextprotocol/sdk/server/mcp.js';
import { StdioServerTransport } from '@modelcontextprotocol/sdk/server/stdio.js';
import { SubscribeRequestSchema } from '@modelcontextprotocol/sdk/types.js';

const { NOTES_SUFFIX: suffix = '', NOTES_KEY: key, GATEWAY_ACCESS_TOKEN: token } = process.env;
const capabilities = { logging: {}, resources: { subscribe: true } };
const notes = new McpServer({ name: 'notes', version: '1.0.0' }, { capabilities });
const text = (value) => ({ content: [{ type: 'text', text: String(value) }] });
const tool = (name, run) => notes.registerTool(name + suffix, {}, run);
const subscribed = new Set();

console.error(`Signing in with ${key}`);
notes.registerTool('whoami', {}, () => text(JSON.stringify({ pid: process.pid, key, token })));
tool('crash', () => process.exit(3));
tool('flood', () => text('x'.repeat(17 * 2 ** 20)));
tool('grow', () => (tool('grown', () => text('new')), text('grew')));
tool('edit', async () => {
  for (const uri of subscribed) await notes.server.sendResourceUpdated({ uri });
  return text([...subscribed]);
});
tool('wait', async ({ signal, _meta: { progressToken }, sendNotification }) => {
  await sendNotification({
    method: 'notifications/progress',
    params: { progressToken, progress: 1 },
  });
  await new Promise((resolve) => signal.addEventListener('abort', resolve));
  await notes.sendLoggingMessage({ level: 'info', data: 'cancelled' });
  return text('too late');
});

notes.registerPrompt(`greet${suffix}`, {}, () => ({
  messages: [{ role: 'user', content: { type: 'text', text: `Hello${suffix}` } }],
}));
const page = new ResourceTemplate(`notes${suffix}://page/{name}`, {
  list: undefined,
  complete: { name: () => [`home${suffix}`] },
});
notes.registerResource('page', page, {}, ({ href }, { name }) => ({
  contents: [{ uri: href, text: `${name}${suffix}` }],
}));
notes.server.setRequestHandler(SubscribeRequestSchema, ({ params: { uri } }) => {
  if (!uri.startsWith(`notes${suffix}:`)) throw new Error('Not mine');
  subscribed.add(uri);
  return {};
});

await notes.connect(new StdioServerTransport());
