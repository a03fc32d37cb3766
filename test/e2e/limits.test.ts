import { expect } from 'chai';
import { Sandbox } from 'e2b';
import { ANNOTATION } from '../../crds/labels.ts';
import { run } from '../../infra/local/host/command.ts';
import { onNode } from '../../infra/local/index.ts';
import { SANDBOXES } from '../../services/domain/kinds.ts';
import { api } from '../support/api.ts';
import { edit, podOf, sandboxById, temporaryPools } from '../support/cluster.ts';
import { rejection, until } from '../support/until.ts';
import { newestPython } from './clients/python.ts';
import { baseImage } from './images.ts';
import { output, RUNTIME_PID } from './runtime-client.ts';
import { touchWhileFrozen } from './shell.ts';

const PROCESSES = 100;
const MEMORY_MIB = 128;
const DISK_MIB = 20;
const INODES = 500;
const PIDS_MAX = 'cat /sys/fs/cgroup/pids.max 2>/dev/null || cat /sys/fs/cgroup/pids/pids.max';
const WRITE_THROTTLE =
  'cat /sys/fs/cgroup/io.max 2>/dev/null || cat /sys/fs/cgroup/blkio/blkio.throttle.write_bps_device';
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

describe('a sandbox that takes all that it can @long', () => {
  const newPool = temporaryPools();
  let neighbour: Sandbox, forker: Sandbox, hog: Sandbox, writer: Sandbox, toucher: Sandbox;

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
    [neighbour, forker, hog, writer, toucher] = await Promise.all([
      sandboxWith(),
      sandboxWith({}, { [ANNOTATION.maxProcesses]: `${PROCESSES}` }),
      sandboxWith({ memory: `${MEMORY_MIB}Mi` }),
      sandboxWith({ 'ephemeral-storage': `${DISK_MIB}Mi` }),
      sandboxWith({}, { [ANNOTATION.maxInodes]: `${INODES}` }),
    ]);
  });

  // First, since the controller takes a while to look. The last test has the outcome.
  let frozen: Sandbox, firstSavedAt: string;
  const savedAt = async () => (await frozen.getInfo()).metadata['sandbar.dev/saved-at'];
  before('one is written to while it is frozen', async () => {
    frozen = await sandboxWith();
    // With this its memory is not saved, which would give it a later state in any case.
    const spec = { persistentContents: ['ip'] };
    await edit(SANDBOXES, await sandboxById(frozen.sandboxId), { spec });
    await frozen.pause();
    firstSavedAt = await until(savedAt);
    await touchWhileFrozen((await podOf(frozen.sandboxId)).metadata, '/late');
  });

  afterEach('its neighbour goes on', async () => {
    expect(await output(neighbour, 'echo well')).to.equal('well');
  });

  it('has limits though its template sets none, and requests a share of them', async () => {
    const { resources } = (await podOf(neighbour.sandboxId)).spec.containers[0];
    expect(resources).to.eql({
      requests: { memory: '32Mi', 'ephemeral-storage': '21Mi' },
      limits: { memory: '2Gi' },
    });
    expect(await output(neighbour, PIDS_MAX)).to.equal('4096');
    expect(await output(neighbour, MEMORY_MAX)).to.equal(`${2 ** 31}`);
    const sizes = await output(neighbour, 'df -BM --output=size /dev/shm /mnt/envd-state');
    expect(sizes.split(/\s+/).slice(1)).to.eql(['1024M', '8M']);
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

  describe('of memory', () => {
    const HOG = `python3 -c "b'x' * (${2 * MEMORY_MIB} << 20)"`;
    const TOLD = new RegExp(`out of memory.* ${MEMORY_MIB} MiB`);

    it('loses only the command that goes over, whose caller is told why', async () => {
      expect(await output(hog, MEMORY_MAX)).to.equal(`${MEMORY_MIB * 2 ** 20}`);
      const bystander = await hog.commands.run('exec sleep 600', { background: true });
      expect((await rejection(output(hog, HOG))).message).to.match(TOLD);

      await output(hog, `kill -9 ${bystander.pid}`);
      expect(await rejection(bystander.wait())).to.include({ error: 'signal: killed', stderr: '' });
      const { logs } = (await api('GET', `/v2/sandboxes/${hog.sandboxId}/logs`)).body;
      expect(JSON.stringify(logs)).to.match(TOLD);
      // It is made from the node agent's Kubernetes Event.
      const events = `/events/sandboxes/${hog.sandboxId}?types=sandbox.lifecycle.out_of_memory`;
      const { eventData } = await until(async () => (await api('GET', events)).body[0]);
      expect(eventData.oom_kills).to.equal(1);
      expect(eventData.oom_message).to.match(TOLD);
    });

    it('tells of a child that is killed, in a script, a pipeline and a terminal', async () => {
      expect((await rejection(output(hog, `${HOG} || exit 3`))).message).to.match(TOLD);
      expect((await hog.commands.run(`${HOG} | cat`)).stderr).to.match(TOLD);

      let screen = '';
      const onData = (bytes) => void (screen += Buffer.from(bytes));
      const terminal = await hog.pty.create({ cols: 200, rows: 24, onData });
      await hog.pty.sendInput(terminal.pid, Buffer.from(`${HOG}\n`));
      await until(() => TOLD.test(screen));
      await terminal.kill();
    });

    it('says so in the exception of the Python SDK', async () => {
      const script = 'import e2b, sys; e2b.Sandbox.connect(sys.argv[1]).commands.run(sys.argv[2])';
      const failure = await rejection(
        run([await newestPython(), '-c', script, hog.sandboxId, HOG]),
      );
      expect(failure.message).to.match(TOLD);
    });

    it('loses commands before its runtime, though each of them is smaller', async () => {
      const runtime = await output(hog, RUNTIME_PID);
      const small = 'head -c 8M /dev/zero | tail -c 8M | sleep 600';
      const many = await hog.commands.run(`for i in $(seq 32); do ${small} & done; wait`, {
        background: true,
      });
      await until(() => TOLD.test(many.stderr));
      await many.kill();
      expect(await output(hog, RUNTIME_PID)).to.equal(runtime);
    });
  });

  it("has the kernel's limits on its disk I/O and its bandwidth", async () => {
    const throttle = await output(neighbour, WRITE_THROTTLE);
    expect(throttle).to.match(new RegExp(`^\\d+:\\d+ .*\\b${100 * 2 ** 20}\\b`));

    const { uid } = (await podOf(neighbour.sandboxId)).metadata;
    const script = `pid=$(find /sys/fs/cgroup -path "$0" -name cgroup.procs -exec cat {} + | head -1)
      nsenter --target=$pid --net nft list table inet sandbar_bandwidth`;
    const rules = await onNode(['sh', '-c', script, `*/pod${uid}/*`]);
    expect(rules.match(/limit rate over 125 mbytes\/second.* drop/g)).to.have.length(2);
  });

  describe('of disk', () => {
    /** Runs a command that ends in a pause, and returns the metadata of the paused sandbox. */
    async function pausedBy(sandbox: Sandbox, command: string, depth: string) {
      // The pause may come before the answer.
      void output(sandbox, command).catch(() => {});
      return until(async () => {
        const { metadata } = await sandbox.getInfo();
        return metadata['sandbar.dev/pause-depth'] === depth && metadata;
      }, 60_000);
    }
    const fill = (name: string) => `fallocate --length ${3 * DISK_MIB}M ${name}`;

    it('is frozen with the cause at its limit, and resumes with its files and processes', async () => {
      const bystander = await writer.commands.run('echo kept >work; exec sleep 600', {
        background: true,
        timeoutMs: 0,
      });
      await bystander.disconnect();
      const metadata = await pausedBy(writer, fill('filler'), 'Frozen');
      expect(metadata).to.include({ 'sandbar.dev/pause-reason': 'disk_limit' });
      await writer.connect();
      expect(await output(writer, `kill -0 ${bystander.pid} && cat work`)).to.equal('kept');
    });

    it('is hibernated if it then goes on, and still loses no file', async () => {
      const metadata = await pausedBy(writer, fill('more'), 'Hibernated');
      expect(metadata).to.include({ 'sandbar.dev/memory-lost': 'disk_overrun' });
      await writer.connect();
      expect(await output(writer, 'cat work; ls filler more')).to.equal('kept\nfiller\nmore');
    });

    it('is frozen at its limit on inodes, and can then delete some', async () => {
      const metadata = await pausedBy(
        toucher,
        `mkdir many; cd many; touch $(seq ${2 * INODES})`,
        'Frozen',
      );
      expect(metadata).to.include({ 'sandbar.dev/pause-reason': 'inode_limit' });
      await toucher.connect();
      expect(await output(toucher, 'rm -r many/1; echo done')).to.equal('done');
    });
  });

  it('is saved again by itself after kubectl exec wrote in it while it was frozen', async () => {
    await until(async () => (await savedAt()) > firstSavedAt, 60_000);
  });
});
