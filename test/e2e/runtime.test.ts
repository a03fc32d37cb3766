import { expect } from 'chai';
import { Sandbox } from 'e2b';
import { Filesystem } from '../../services/protocol/proto/gen/filesystem_pb.ts';
import type { RuntimeLogEntry } from '../../services/runtime/log.ts';
import type { UsageSample } from '../../services/runtime/metrics.ts';
import { api } from '../support/api.ts';
import { rejection, until } from '../support/until.ts';
import {
  binaryClient,
  callRuntime,
  output,
  routeTo,
  RUNTIME_PID,
  sharedSandbox,
  tokenOf,
} from './runtime-client.ts';

describe('the runtime', () => {
  const sandbox = sharedSandbox({ envs: { SECRET: 'hunter2' } });
  const sh = (command: string, options = {}) => output(sandbox(), command, options);
  const json = async <T>(path: string) => (await callRuntime(sandbox(), path)).json() as Promise<T>;
  /** From inside, so that the answer is the runtime's and not the gateway's. */
  const status = (path: string, options = '') =>
    sh(`curl -s -o /dev/null -w '%{http_code}' ${options} 'http://127.0.0.1:49983${path}'`);

  it('needs the token for everything but /health', async () => {
    expect(await status('/health')).to.equal('204');
    for (const path of ['/envs', '/logs', '/metrics', '/files?path=/etc/passwd']) {
      expect(await status(path), path).to.equal('401');
    }
    for (const path of ['/process.Process/List', '/files/compose', '/files?path=x&signature=v1_']) {
      expect(await status(path, '--json {}'), path).to.equal('401');
    }
    expect(await status('/envs', '-H "X-Access-Token: wrong"')).to.equal('401');
    expect(await json('/envs')).to.include({ SECRET: 'hunter2', E2B_SANDBOX: 'true' });
  });

  it('takes no /init from the holder of the token', async () => {
    const options = `--json {} -H "X-Access-Token: ${tokenOf(sandbox())}"`;
    expect(await status('/init', options)).to.equal('401');
  });

  it('answers a CORS preflight without a token', async () => {
    const { status, headers } = await fetch(`${process.env.E2B_SANDBOX_URL}/files`, {
      method: 'OPTIONS',
      headers: {
        ...routeTo(sandbox()),
        origin: 'https://app.test',
        'access-control-request-method': 'POST',
        'access-control-request-headers': 'x-access-token',
      },
    });
    expect([status, headers.get('access-control-allow-origin')]).to.eql([204, '*']);
    expect(headers.get('access-control-allow-headers')).to.equal('x-access-token');
  });

  it('measures the memory that the sandbox uses, and keeps a history', async () => {
    const before = await json<UsageSample>('/metrics');
    const hold = `python3 -c 'import time; held = b"x" * 200_000_000; time.sleep(60)'`;
    const handle = await sandbox().commands.run(hold, { background: true });
    await until(
      async () => (await json<UsageSample>('/metrics')).mem_used > before.mem_used + 150e6,
    );
    await handle.kill();
    const [first] = await json<UsageSample[]>('/metrics/history');
    expect(first).to.have.all.keys(Object.keys(before));
    expect(first?.cpu_used_pct).to.be.within(0, 100);
  });

  it('logs commands without their arguments or variables', async () => {
    const pid = await sh('echo $$ # hunter2', { envs: { OTHER: 'hunter2' } });
    const entries = await json<RuntimeLogEntry[]>('/logs');
    const messages = entries.filter(({ fields }) => fields.pid === pid).map((e) => e.message);
    expect(messages).to.eql(['Process started', 'Process ended']);
    expect(JSON.stringify(entries)).not.to.match(new RegExp(`hunter2|${tokenOf(sandbox())}`));
  });

  it('makes a loopback server reachable, and leaves its port free for the next at once', async () => {
    const serve = `import http.server as h
class Page(h.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200); self.end_headers(); self.wfile.write(address.encode())
for address in ['127.0.0.1', '0.0.0.0'] * 3:
    with h.HTTPServer((address, 8123), Page) as server:
        print(address, flush=True); server.handle_request()`;
    await sandbox().files.write('serve.py', serve);
    const server = await sandbox().commands.run('python3 serve.py', { background: true });
    const headers = routeTo(sandbox(), 8123);
    for (let round = 0; round < 6; round++) {
      const address = await until(() => server.stdout.split('\n').slice(0, -1)[round]);
      const page = await fetch(process.env.E2B_SANDBOX_URL!, { headers });
      expect(await page.text()).to.equal(address);
    }
    await server.wait();
  });

  it('hides loopback servers for a sandbox that asks so, also after a hibernation @long', async () => {
    const body = { templateID: 'base', network: { exposeLocalhostPorts: false } };
    const { sandboxID } = (await api('POST', '/v2/sandboxes', { body })).body;
    const hidden = await Sandbox.connect(sandboxID);
    const get = (port: number) =>
      fetch(process.env.E2B_SANDBOX_URL!, { headers: routeTo(hidden, port) });
    async function check() {
      for (const where of ['8123 --bind 127.0.0.1', '8124'])
        await hidden.commands.run(`python3 -m http.server ${where}`, { background: true });
      await output(
        hidden,
        'until curl -s localhost:8123 && curl -s localhost:8124; do sleep 0.05; done',
      );
      expect((await get(8124)).status).to.equal(200);
      expect(await (await get(8123)).text()).to.include('port is not open');
    }
    try {
      await check();
      await api('POST', `/sandboxes/${sandboxID}/pause`, { body: { memory: false } });
      await until(
        async () => (await hidden.getInfo()).metadata['sandbar.dev/pause-depth'] === 'Hibernated',
        30_000,
      );
      await hidden.connect();
      await check();
    } finally {
      await hidden.kill();
    }
  });

  it('comes back after it is killed, with the same token, variables, commands and watchers', async () => {
    const { commands } = sandbox();
    const cat = await commands.run('head -1', { background: true, stdin: true });
    await cat.disconnect();
    const files = binaryClient(sandbox(), Filesystem);
    const { watcherId } = await files.createWatcher({ path: '/var/tmp' });
    const pid = await sh(RUNTIME_PID);
    await sh(`kill -9 ${pid}`, { user: 'root' }).catch(() => {});
    await until(async () => (await sh(RUNTIME_PID).catch(() => pid)) !== pid);
    expect(await sh('echo $SECRET')).to.equal('hunter2');
    expect(await status('/envs')).to.equal('401');
    const rejoined = await commands.connect(cat.pid);
    await commands.sendStdin(cat.pid, 'still here\n');
    expect((await rejoined.wait()).stdout).to.equal('still here\n');
    await sh('mkdir /var/tmp/later');
    await until(
      async () => (await files.getWatcherEvents({ watcherId })).events[0]?.name === 'later',
    );
  });

  it('goes on after its supervisor is killed, and says so to the commands that it had', async () => {
    const cat = await sandbox().commands.run('cat', { background: true, stdin: true });
    await sh('kill -9 $PPID', { user: 'root' }).catch(() => {});
    expect((await rejection(cat.wait())).message).to.include('supervisor was killed');
    expect(await sh('echo $SECRET')).to.equal('hunter2');
  });
});
