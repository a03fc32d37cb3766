import { once } from 'node:events';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import type { Server } from 'node:http';
import type { AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { expect } from 'chai';
import { Aggregator } from '../../../services/mcp-gateway/aggregator.ts';
import { createMcpHttpServer } from '../../../services/mcp-gateway/http.ts';
import { Output, type Command } from '../../../services/mcp-gateway/program.ts';
import { StdioServer } from '../../../services/mcp-gateway/stdio-server.ts';
import { rejection, until } from '../../support/until.ts';

const NOTES = join(import.meta.dirname, '../../e2e/images/mcp/notes.mjs');

describe('the MCP gateway', () => {
  const log: string[] = [];
  const serverOf = (name: string, argv: Command['argv'], env = {}) =>
    new StdioServer(name, { argv, env }, new Output(name, env, (line) => log.push(line)));
  const servers = [
    serverOf('one', [process.execPath, NOTES], { NOTES_SUFFIX: '1', NOTES_KEY: 'first-key' }),
    serverOf('github/acme/two', [process.execPath, NOTES], { NOTES_SUFFIX: '2' }),
  ];
  const clients: Client[] = [];
  let folder: string;
  let listener: Server;
  let url: URL;

  /** A client whose stream for notifications is open, and the notifications that it gets. */
  async function connect(token = 'token') {
    const heard: unknown[] = [];
    let isListening = false;
    const client = new Client({ name: 'test', version: '1' });
    client.fallbackNotificationHandler = async ({ method, params }) =>
      void heard.push(params?.uri ?? params?.data ?? method);
    const transport = new StreamableHTTPClientTransport(url, {
      requestInit: { headers: { authorization: `Bearer ${token}` } },
      fetch: (to, init) => fetch(to, init).finally(() => (isListening ||= init?.method === 'GET')),
    });
    clients.push(client);
    await client.connect(transport);
    await until(() => isListening);
    const call = async (name: string) => (await client.callTool({ name })).content[0].text;
    return { client, transport, heard, call };
  }

  before(async () => {
    folder = await mkdtemp(join(tmpdir(), 'sandbar-mcp-'));
    await writeFile(join(folder, 'token'), 'token');
    await Promise.all(servers.map((server) => server.start()));
    listener = createMcpHttpServer(await Aggregator.of(servers), join(folder, 'token'));
    await once(listener.listen(0, '127.0.0.1'), 'listening');
    url = new URL(`http://127.0.0.1:${(listener.address() as AddressInfo).port}/mcp`);
  });
  afterEach(() => Promise.all(clients.splice(0).map((client) => client.close())));
  after(async () => {
    listener.close().closeAllConnections();
    await Promise.all(servers.map((server) => server.stop()));
    await rm(folder, { recursive: true });
  });

  it('admits only the token that is in its file now', async () => {
    expect((await fetch(url, { method: 'POST' })).status).to.equal(401);
    expect(await rejection(connect('other'))).to.have.property('code', 401);
    await writeFile(join(folder, 'token'), '');
    expect(await rejection(connect(''))).to.have.property('code', 401);
    await writeFile(join(folder, 'token'), 'token\n');
    await connect();
  });

  it("keeps tools' names, and qualifies one that two servers have", async () => {
    const { client, call } = await connect();
    const names = (await client.listTools()).tools.map(({ name }) => name);
    expect(names).to.include.members(['edit1', 'edit2', 'one-whoami', 'acme_two-whoami']);
    expect(JSON.parse(await call('one-whoami')).key).to.equal('first-key');
    expect(JSON.parse(await call('acme_two-whoami')).key).to.equal(undefined);
    expect((await rejection(call('whoami'))).message).to.include('one-whoami or acme_two-whoami');
    expect((await rejection(call('other'))).message).to.include('is named "other"');
  });

  it('finds the server of a prompt, a resource and a completion', async () => {
    const { client } = await connect();
    expect((await client.listPrompts()).prompts.map(({ name }) => name)).to.eql([
      'greet1',
      'greet2',
    ]);
    expect((await client.getPrompt({ name: 'greet2' })).messages[0].content.text).to.equal(
      'Hello2',
    );
    expect((await client.readResource({ uri: 'notes2://page/a' })).contents[0].text).to.equal('a2');
    const ref = { type: 'ref/resource', uri: 'notes2://page/{name}' } as const;
    const { completion } = await client.complete({ ref, argument: { name: 'name', value: '' } });
    expect(completion.values).to.eql(['home2']);
    expect((await rejection(client.readResource({ uri: 'no://x' }))).message).to.include('no://x');
  });

  it('passes progress to the caller, and its cancellation to the server', async () => {
    const { client, heard } = await connect();
    const giveUp = new AbortController();
    const options = { signal: giveUp.signal, onprogress: () => giveUp.abort() };
    await rejection(client.callTool({ name: 'wait1' }, undefined, options));
    await until(() => heard.includes('cancelled'));
  });

  it("tells every client of a new tool, and only subscribers of a resource's change", async () => {
    const [subscriber, other] = await Promise.all([connect(), connect()]);
    await subscriber.client.subscribeResource({ uri: 'notes2://page/a' });
    await other.call('edit2');
    await other.call('grow2');
    const changed = 'notifications/tools/list_changed';
    await until(() => subscriber.heard.includes(changed) && other.heard.includes(changed));
    expect([subscriber.heard, other.heard]).to.eql([['notes2://page/a', changed], [changed]]);
    expect(await subscriber.call('grown2')).to.equal('new');
  });

  it('says why a server ended, without its secrets, and starts it again with its subscriptions', async () => {
    const { client, call } = await connect();
    await client.subscribeResource({ uri: 'notes1://page/a' });
    expect((await rejection(call('crash1'))).message).to.include(
      'MCP server "one": its process exited with code 3\nSigning in with [NOTES_KEY]',
    );
    await until(async () => expect(await call('edit1')).to.equal('notes1://page/a'));
    expect(log).to.include('one: Signing in with [NOTES_KEY]');
    expect(log.join()).to.not.include('first-key');
  });

  it('names the limit on a message', async () => {
    const { call } = await connect();
    expect((await rejection(call('flood2'))).message).to.include('a message of over 16 MiB');
  });

  it('answers 404 for a session that has ended', async () => {
    const { transport } = await connect();
    const headers = { authorization: 'Bearer token', 'mcp-session-id': transport.sessionId! };
    await transport.terminateSession();
    expect((await fetch(url, { headers })).status).to.equal(404);
  });

  for (const [argv, cause] of [
    [['sh', '-c', 'echo No key >&2; exit 2'], 'exited with code 2\nNo key'],
    [['sh', '-c', 'kill -9 $$'], 'was killed by SIGKILL'],
    [['/no/server'], 'could not be run: spawn /no/server ENOENT'],
  ] as const) {
    it(`fails to start a server that ${cause.split(/[\n:]/)[0]}`, async () => {
      const { message } = await rejection(serverOf('bad', argv).start());
      expect(message).to.equal(`MCP server "bad": its process ${cause}`);
    });
  }
});
