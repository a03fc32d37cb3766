import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { expect } from 'chai';
import { Sandbox } from 'e2b';
import { parse, stringify } from 'yaml';
import { Cluster } from '../../infra/local/cluster.ts';
import { freePorts } from '../../infra/local/host/ports.ts';
import { kubectlFor } from '../../infra/local/kubernetes/kubectl.ts';
import { readInstallRecord, writeInstallRecord } from '../../infra/rollout/record.ts';
import { sessionCookie } from '../support/console.ts';
import { rejection, until } from '../support/until.ts';
import { asOwnCluster } from './context-cli.ts';
import { servicePods } from './rollout.ts';

describe('sandbar with --context', () => {
  let cluster: Cluster, own: ReturnType<typeof asOwnCluster>, folder: string;
  before(async () => {
    own = asOwnCluster((cluster = new Cluster()));
    folder = await mkdtemp(path.join(tmpdir(), 'sandbar-context-'));
  });
  after(() => rm(folder, { recursive: true }));

  const podNames = async () => (await servicePods()).map(({ metadata }) => metadata.name);

  it('deletes what an earlier run applied and the config lacks, and restarts nothing', async () => {
    const admin = kubectlFor(cluster);
    const [earlier, users] = ['earlier', 'users'].map((name) => ({
      apiVersion: 'v1',
      kind: 'ConfigMap',
      metadata: { name, namespace: 'sandbox-system' },
    }));
    const record = await readInstallRecord(admin);
    await admin.apply([earlier, users]);
    await writeInstallRecord(admin, { ...record, objects: [...record.objects, earlier] });
    const pods = await podNames();

    await own.run('up', '--config', cluster.path('sandbar.yaml'));
    expect(await admin.on([earlier, users], 'delete', '--ignore-not-found', '-oname')).to.equal(
      'configmap/users\n',
    );
    expect(await readInstallRecord(admin)).to.eql(record);
    expect(await podNames()).to.eql(pods);
  });

  it('names an API that the cluster lacks before it changes anything', async () => {
    const config = parse(await readFile(cluster.path('sandbar.yaml'), 'utf8'));
    const file = path.join(folder, 'sandbar.yaml');
    await writeFile(
      file,
      stringify({ ...config, monitoring: { serviceMonitors: true, namespace: 'monitoring' } }),
    );
    const { message } = await rejection(own.run('up', '--config', file));
    expect(message).to.contain('monitoring.coreos.com/v1, for ServiceMonitor');
    expect(message).not.to.contain('Rolling out');
  });

  it('serves the SDK and the console on loopback, with `forward` and `env`', async () => {
    const free = await freePorts('gateway', 'console');
    const ports = [`--port=${free.gateway}`, `--console-port=${free.console}`];
    const [program, ...args] = own.command('forward', ...ports);
    const forward = spawn(program, args, { env: { ...process.env, ...own.env } });
    let said = '';
    forward.stderr.on('data', (chunk) => (said += chunk));
    try {
      const [json, [greeting]] = await Promise.all([
        own.run('env', ...ports, '--json'),
        once(forward.stderr, 'data'),
      ]);
      const {
        E2B_API_KEY: apiKey,
        E2B_API_URL: apiUrl,
        E2B_SANDBOX_URL: sandboxUrl,
        SANDBAR_CONSOLE_URL: consoleUrl,
      } = JSON.parse(json);
      expect(String(greeting)).to.contain(sandboxUrl);
      const sandbox = await Sandbox.create({ apiKey, apiUrl, sandboxUrl });
      const { stdout } = await sandbox.commands.run('whoami').finally(() => sandbox.kill());
      expect(stdout).to.equal('user\n');
      await until(() => said.includes(consoleUrl));
      expect(await sessionCookie(apiKey, consoleUrl)).to.contain('sandbar-session');
    } finally {
      forward.kill();
    }
  });
});
