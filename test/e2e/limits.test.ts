import { expect } from 'chai';
import { Sandbox } from 'e2b';
import { ANNOTATION } from '../../crds/labels.ts';
import { podOf, sandboxById, temporaryPools } from '../support/cluster.ts';
import { rejection, until } from '../support/until.ts';
import { baseImage } from './images.ts';
import { output } from './runtime-client.ts';

const [PROCESSES, MEMORY_MIB, DISK_MIB] = [100, 128, 20];
const PIDS_MAX = 'cat /sys/fs/cgroup/pids.max 2>/dev/null || cat /sys/fs/cgroup/pids/pids.max';
const MEMORY_MAX =
  'cat /sys/fs/cgroup/memory.max 2>/dev/null || cat /sys/fs/cgroup/memory/memory.limit_in_bytes';

// Each filler stops by itself at about twice its limit, so the node is safe even if the limit fails.
const FORKS = `
import os, time
for count in range(${2 * PROCESSES}):
    try:
        if os.fork() == 0:
            time.sleep(60)
            os._exit(0)
    except BlockingIOError:
        break
print(count, flush=True)
time.sleep(60)`;

describe('a sandbox that takes all that it can', () => {
  const newPool = temporaryPools();
  let neighbour: Sandbox, forker: Sandbox, hog: Sandbox, writer: Sandbox;

  async function sandboxWith(limits = {}, annotations = {}) {
    const containers = [{ name: 'main', image: await baseImage(), resources: { limits } }];
    const spec = { containers, terminationGracePeriodSeconds: 1 };
    const pool = await newPool({
      replicas: 0,
      spec: { template: { metadata: { annotations }, spec } },
    });
    return Sandbox.create(pool.name, { timeoutMs: 600_000 });
  }

  before(async () => {
    [neighbour, forker, hog, writer] = await Promise.all([
      sandboxWith(),
      sandboxWith({}, { [ANNOTATION.maxProcesses]: `${PROCESSES}` }),
      sandboxWith({ memory: `${MEMORY_MIB}Mi` }),
      sandboxWith({ 'ephemeral-storage': `${DISK_MIB}Mi` }),
    ]);
    // Now, since the kubelet takes a while to notice.
    await output(writer, `head -c ${2 * DISK_MIB}M /dev/zero > filler`);
  });

  afterEach('its neighbour goes on', async () => {
    expect(await output(neighbour, 'echo well')).to.equal('well');
  });

  const endOf = async ({ sandboxId }) => {
    const { status } = await sandboxById(sandboxId);
    return status.phase === 'Failed' && JSON.stringify(status);
  };

  it('has limits though its template sets none, and requests nothing for them', async () => {
    const { resources } = (await podOf(neighbour.sandboxId)).spec.containers[0];
    expect(resources).to.eql({
      requests: { memory: '0', 'ephemeral-storage': '0' },
      limits: { memory: '2Gi', 'ephemeral-storage': '20Gi' },
    });
    expect(await output(neighbour, PIDS_MAX)).to.equal('4096');
    expect(await output(neighbour, MEMORY_MAX)).to.equal(`${2 ** 31}`);
    const sizes = await output(neighbour, 'df -BM --output=size /dev/shm /mnt/envd-state');
    expect(sizes.split(/\s+/).slice(1)).to.eql(['64M', '8M']);
  });

  it('shows them to its owner, also while it has no pod', async () => {
    expect((await hog.getInfo()).memoryMB).to.equal(MEMORY_MIB);
    const sandbox = await Sandbox.create();
    try {
      expect((await sandbox.getInfo()).memoryMB).to.equal(2048);
      await sandbox.pause({ keepMemory: false });
      expect(await sandbox.getInfo()).to.include({ state: 'paused', memoryMB: 2048 });
    } finally {
      await sandbox.kill();
    }
  });

  it('runs out of processes, is told so, and can still be paused and cleaned up', async () => {
    expect(await output(forker, PIDS_MAX)).to.equal(`${PROCESSES}`);
    let made = '';
    const onStdout = (text) => void (made += text);
    const envs = { FORKS };
    const filler = await forker.commands.run('exec python3 -c "$FORKS"', {
      background: true,
      envs,
      onStdout,
    });
    expect(Number(await until(() => made))).to.be.within(PROCESSES / 2, PROCESSES);

    expect((await rejection(output(forker, 'true'))).message).to.include('limit of processes');
    expect(await output(neighbour, 'echo well')).to.equal('well');
    await filler.disconnect();
    await forker.pause();
    await forker.connect();
    await forker.commands.kill(filler.pid);
    await until(() => output(forker, 'echo again').catch(() => false));
  });

  it('loses the command that runs it out of memory or, on cgroup v2, ends with that cause', async () => {
    expect(await output(hog, MEMORY_MAX)).to.equal(`${MEMORY_MIB * 2 ** 20}`);
    const killsAll = await output(hog, 'cat /sys/fs/cgroup/memory.oom.group 2>/dev/null || true');
    const failure = await rejection(
      output(hog, `exec python3 -c "b'x' * (${2 * MEMORY_MIB} << 20)"`),
    );
    if (killsAll === '1')
      return void expect(await until(() => endOf(hog))).to.include('out of memory');
    expect(failure.message).to.match(/killed/i);
    expect(await output(hog, 'echo again')).to.equal('again');
  });

  it('is ended with the cause when its files outgrow its disk', async () => {
    expect(await until(() => endOf(writer), 100_000)).to.match(/Evicted.*ephemeral/);
  });
});
