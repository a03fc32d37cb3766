import { expect } from 'chai';
import { Sandbox } from 'e2b';
import { conditionOf } from '../../services/platform/kube/conditions.ts';
import { kube, podOf, temporaryPools, sandboxById } from '../support/cluster.ts';
import { rejection, until } from '../support/until.ts';
import { baseImage } from './images.ts';
import { RUNTIME_PID } from './runtime-client.ts';

const CLASSES = { apiVersion: 'node.k8s.io/v1', kind: 'RuntimeClass', plural: 'runtimeclasses' };

describe('a sandbox under gVisor, which runs without the node agent @long', () => {
  const newPool = temporaryPools();
  let sandbox;
  const output = async (command, options) =>
    (await sandbox.commands.run(command, options)).stdout.trim();

  before(async () => {
    const pool = await newPool({
      namespace: 'default',
      replicas: 0,
      container: {
        image: await baseImage(),
        resources: { requests: { cpu: '200m' } },
        env: [{ name: 'OF_POD', value: 'pod' }],
        volumeMounts: [{ name: 'data', mountPath: '/data' }],
        lifecycle: { postStart: { exec: { command: ['touch', '/tmp/hooked'] } } },
      },
      pod: { runtimeClassName: 'gvisor' },
      spec: {
        pauseStrategy: { type: 'Stop' },
        volumeClaimTemplates: [
          { metadata: { name: 'data' }, spec: { resources: { requests: { storage: '1Mi' } } } },
        ],
      },
    });
    await until(async () => (await pool.read()).status);
    sandbox = await Sandbox.create(pool.name, { envs: { OF_CALLER: 'caller' } });
  });

  it("runs commands on gVisor's kernel, after the template's own hook", async () => {
    expect(await output('dmesg')).to.include('gVisor');
    expect(await output('echo $USER $OF_POD $OF_CALLER /tmp/hook*')).to.equal(
      'user pod caller /tmp/hooked',
    );
    const { spec } = await podOf(sandbox.sandboxId);
    expect(spec.volumes.filter((volume) => volume.csi ?? volume.hostPath)).to.eql([]);
    expect((await sandboxById(sandbox.sandboxId)).status.podInfo.mutualTls).to.equal(true);
  });

  it('has room for 100 MiB of shared memory', async () => {
    const fill = 'cd /dev/shm; head -c 100M /dev/zero > block; du -m block; rm block';
    expect(await output(fill)).to.equal('100\tblock');
  });

  it('feeds and kills commands, and has terminals', async () => {
    const cat = await sandbox.commands.run('head -1', { background: true, stdin: true });
    await sandbox.commands.sendStdin(cat.pid, 'fed\n');
    expect((await cat.wait()).stdout).to.equal('fed\n');
    const sleeper = await sandbox.commands.run('sleep 1234 & wait', { background: true });
    await until(() => output('pgrep -x sleep -u user || true'));
    await sleeper.kill();
    expect(await output('pgrep -x sleep -u user || true')).to.equal('');

    let screen = '';
    const onData = (bytes) => void (screen += Buffer.from(bytes));
    const terminal = await sandbox.pty.create({ cols: 91, rows: 17, onData });
    await sandbox.pty.sendInput(terminal.pid, Buffer.from('stty size; exit\n'));
    await terminal.wait();
    expect(screen).to.include('17 91');
  });

  it('writes, watches and reads files', async () => {
    const seen = [];
    const watch = await sandbox.files.watchDir('/home/user', ({ name }) => void seen.push(name));
    await sandbox.files.write('note', 'hello');
    expect([await output('cat note'), await sandbox.files.read('note')]).to.eql(['hello', 'hello']);
    await until(() => seen.includes('note'));
    await watch.stop();
  });

  it('serves a port that listens only on loopback', async () => {
    const server = await sandbox.commands.run('python -m http.server -b 127.0.0.1 8000', {
      background: true,
    });
    const headers = { 'e2b-sandbox-id': sandbox.sandboxId, 'e2b-sandbox-port': '8000' };
    const get = async () => (await fetch(process.env.E2B_SANDBOX_URL, { headers })).text();
    await until(async () => (await get()).includes('Directory listing'), 30_000);
    await server.kill();
  });

  it('gets its runtime back when that is killed', async () => {
    await rejection(output(`kill -9 $(${RUNTIME_PID}); sleep 9`, { user: 'root' }));
    expect(await until(() => output('echo $OF_CALLER').catch(() => undefined), 30_000)).to.equal(
      'caller',
    );
  });

  it('keeps only its volume claims through a Stop', async () => {
    await output('touch /data/kept /tmp/lost');
    await sandbox.pause();
    await sandbox.connect();
    expect(await output('ls /data /tmp'))
      .to.include('kept')
      .and.not.include('lost');
  });

  it('does not run under a class that the operator has not listed', async () => {
    const unlisted = await kube.create(CLASSES, {
      metadata: { generateName: 'unlisted-' },
      handler: 'runsc',
    });
    try {
      const pod = { runtimeClassName: unlisted.metadata.name };
      const pool = await newPool({ container: { image: await baseImage() }, pod });
      const refusal = async () => {
        const [member] = await pool.members();
        const ready = member && conditionOf(member, 'Ready');
        return ready?.reason === 'StartContainerFailed' && ready.message;
      };
      expect(await until(refusal, 60_000)).to.include('agentless.runtimeClasses');
    } finally {
      await kube.delete(CLASSES, unlisted);
    }
  });
});
