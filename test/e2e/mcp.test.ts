import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { expect } from 'chai';
import { Sandbox, Template, type SandboxOpts } from 'e2b';
import { PORTS } from '../../crds/ports.ts';
import { buildProduct } from '../../infra/local/images/product.ts';
import { viaDomain } from '../../infra/local/index.ts';
import { randomName } from '../../services/domain/sandbox/id.ts';
import { api } from '../support/api.ts';
import { podOf, sandboxById, temporaryPools, type Pool } from '../support/cluster.ts';
import { rejection } from '../support/until.ts';
import { newestPython } from './clients/python.ts';
import { testImage } from './images.ts';
import { forkOf } from './memory/rig.ts';
import { routeTo } from './runtime-client.ts';

const KEY = "s3cret '$(key)";

/** The repository in images/mcp. It borrows the MCP SDK of a server that is installed. */
const NOTES = {
  installCmd: 'ln -sf /opt/mcp-servers/filesystem@*/node_modules .',
  runCmd: 'node notes.mjs',
  envs: { NOTES_KEY: KEY },
};

const JS_CLIENT = `
  import { Client } from '@modelcontextprotocol/sdk/client/index.js';
  import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
  import { Sandbox } from 'e2b';
  const sandbox = await Sandbox.connect(process.argv[1]);
  const headers = { Authorization: 'Bearer ' + (await sandbox.getMcpToken()) };
  const client = new Client({ name: 'test', version: '1' });
  await client.connect(new StreamableHTTPClientTransport(new URL(sandbox.getMcpUrl()), { requestInit: { headers } }));
  const time = { source_timezone: 'UTC', time: '12:00', target_timezone: 'Asia/Tokyo' };
  console.log((await client.callTool({ name: 'convert_time', arguments: time })).content[0].text);
  await client.close();`;

const PYTHON_CLIENT = `
import httpx, json, sys
from e2b import Sandbox
with Sandbox.create(mcp={"github/acme/notes": json.loads(sys.argv[1])}) as sandbox:
    headers = {"authorization": "Bearer " + sandbox.get_mcp_token(), "accept": "application/json, text/event-stream"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    print(httpx.post(sandbox.get_mcp_url(), headers=headers, json={"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}).text)`;

/** Calls a tool through the gateway's own port, and returns its text. */
async function call(sandbox: Sandbox, name: string, args = {}, token?: string): Promise<string> {
  const authorization = `Bearer ${token ?? (await sandbox.getMcpToken())}`;
  const requestInit = { headers: { ...routeTo(sandbox, PORTS.sandbox.mcp), authorization } };
  const url = new URL('/mcp', process.env.E2B_SANDBOX_URL);
  const client = new Client({ name: 'test', version: '1' });
  try {
    await client.connect(new StreamableHTTPClientTransport(url, { requestInit }));
    return (await client.callTool({ name, arguments: args })).content[0].text;
  } finally {
    await client.close();
  }
}

describe('the mcp-gateway template @long', () => {
  const createPool = temporaryPools();
  let pool: Pool;
  let sandbox: Sandbox;

  before(async function () {
    this.timeout('10m');
    const image = await testImage('mcp', { GATEWAY_IMAGE: await buildProduct('mcp-gateway') });
    pool = await createPool({ namespace: 'default', name: 'mcp-gateway', container: { image } });
    await pool.full();
    const mcp = { filesystem: { paths: ['/srv/my files'] }, time: {}, 'github/acme/notes': NOTES };
    sandbox = await Sandbox.create({ mcp, timeoutMs: 600_000 });
  });

  it('serves a PyPI server to the official client, at getMcpUrl and with getMcpToken', async () => {
    const argv = ['--input-type=module', '--eval', JS_CLIENT, sandbox.sandboxId];
    expect(await viaDomain([process.execPath, ...argv])).to.include('T21:00:00+09:00');
  });

  it("serves an npm server with its options, and only to the token's holder", async () => {
    await call(sandbox, 'write_file', { path: '/srv/my files/a', content: 'written' });
    expect(await sandbox.files.read('/srv/my files/a')).to.equal('written');
    expect(await call(sandbox, 'read_text_file', { path: '/etc/passwd' })).to.include('denied');
    expect(await rejection(call(sandbox, 'whoami', {}, 'guess'))).to.have.property('code', 401);
  });

  it("gives a repository's server its variables, and keeps those out of objects and logs", async () => {
    const { key, token } = JSON.parse(await call(sandbox, 'whoami'));
    expect({ key, token }).to.eql({ key: KEY, token: undefined });

    const { sandboxId: id } = sandbox;
    const log = await sandbox.files.read('/var/log/mcp-gateway/gateway.log', { user: 'root' });
    expect(log).to.include('Signing in with [NOTES_KEY]');
    const logs = await api('GET', `/sandboxes/${id}/logs`);
    expect(logs.status).to.equal(200);
    const { stdout: processes } = await sandbox.commands.run('ps -eww -o args');
    const seen = [log, logs.body, processes, await sandboxById(id), await podOf(id)];
    expect(JSON.stringify(seen)).to.not.include('s3cret');
    const theft = await rejection(sandbox.commands.run('cat /etc/mcp-gateway/.token'));
    expect(theft).to.have.property('stderr').that.includes('Permission denied');
  });

  it('keeps its servers in a fork, where a second start replaces them and the token', async () => {
    const fork = await forkOf(sandbox);
    expect(await call(fork, 'whoami')).to.equal(await call(sandbox, 'whoami'));

    const envs = { GATEWAY_ACCESS_TOKEN: 'new' };
    await fork.commands.run(`mcp-gateway --config '{"time":{}}'`, { user: 'root', envs });
    expect(await rejection(call(fork, 'whoami'))).to.have.property('code', 401);
    expect(await call(fork, 'get_current_time', { timezone: 'UTC' }, 'new')).to.include('UTC');
    expect((await fork.commands.run('ps -eww -o args')).stdout).to.not.include('notes.mjs');
    await fork.kill();
  });

  it('fails a create whose server does not start, with the cause, and leaves no sandbox', async () => {
    const metadata = { attempt: randomName(8) };
    const failing = { ...NOTES, runCmd: 'echo "$NOTES_KEY is wrong" >&2; exit 4' };
    const options: SandboxOpts = { metadata, mcp: { time: {}, 'github/acme/notes': failing } };
    expect((await rejection(Sandbox.create(options))).message).to.equal(
      'Failed to start MCP gateway: MCP server "github/acme/notes": its process exited with code 4\n' +
        '[NOTES_KEY] is wrong\n',
    );
    expect(await Sandbox.list({ query: { metadata } }).nextItems()).to.eql([]);
  });

  it("starts servers for Python's SDK", async () => {
    const options = JSON.stringify({ install_cmd: NOTES.installCmd, run_cmd: NOTES.runCmd });
    const reply = await viaDomain([await newestPython(), '-c', PYTHON_CLIENT, options]);
    expect(reply).to.include('"name":"sandbar-mcp-gateway"');
  });

  it('builds a template with addMcpServer, and refuses a server by name', async () => {
    const name = `mcp-${randomName(6)}`;
    const templateOf = (...servers) => Template().fromTemplate('mcp-gateway').addMcpServer(servers);
    const { templateId } = await Template.build(templateOf('time', 'github/acme/notes'), name);
    try {
      const built = await Sandbox.create(name);
      const cloned = await built.files.read('/opt/mcp-servers/github/acme/notes/notes.mjs');
      expect(cloned).to.include('McpServer');
      const pull = built.commands.run('mcp-gateway pull githubOfficial', { user: 'root' });
      const refusal = await rejection(pull).finally(() => built.kill());
      expect(refusal).to.have.property('stderr').that.includes('MCP server "githubOfficial"');
    } finally {
      await api('DELETE', `/templates/${templateId}`);
    }
  });
});
