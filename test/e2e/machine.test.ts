import type { Sandbox } from '@e2b/code-interpreter';
import { expect } from 'chai';
import { onNode } from '../../infra/local/index.ts';
import { podOf, temporaryPools, type Pool } from '../support/cluster.ts';
import { until } from '../support/until.ts';
import { baseImage } from './images.ts';
import { create, hibernate } from './memory/rig.ts';
import { output } from './runtime-client.ts';

const MiB = 2 ** 20;
const BOOT_ID = 'cat /proc/sys/kernel/random/boot_id';

/** Each prints the number of CPUs, and finds it in another way. */
const CPU_COUNTS = [
  'nproc',
  'getconf _NPROCESSORS_ONLN',
  'grep -c ^processor /proc/cpuinfo',
  "python3 -c 'import os; print(os.cpu_count()); print(len(os.sched_getaffinity(0)))'",
  'node -p \'os.cpus().length + "\\n" + os.availableParallelism()\'',
];

async function expectSize(sandbox: Sandbox, cpus: number, memoryMiB: number) {
  const counts = await output(sandbox, CPU_COUNTS.join('; '));
  expect(counts.split('\n')).to.eql(Array(CPU_COUNTS.length + 2).fill(`${cpus}`));
  expect((await free(sandbox)).total).to.equal(memoryMiB);
  expect(await output(sandbox, 'df -BM --output=size /dev/shm')).to.match(
    new RegExp(`\\s${memoryMiB / 2}M$`),
  );
}

async function free(sandbox: Sandbox) {
  const row = await output(sandbox, 'free -m | grep ^Mem:');
  const [total, used, , shared, , available] = row.split(/ +/).slice(1).map(Number);
  return { total, used, shared, available };
}

describe('a sandbox with 1 CPU and 256 MiB', () => {
  const newPool = temporaryPools();
  let pool: Pool, sandbox: Sandbox;

  before(async () => {
    const resources = { limits: { cpu: '1', memory: '256Mi' } };
    pool = await newPool({ replicas: 0, container: { image: await baseImage(), resources } });
    sandbox = await create(pool.name);
  });

  it('looks like a machine of that size, with a boot ID of its own', async () => {
    await expectSize(sandbox, 1, 256);
    expect(await output(sandbox, 'node -p "os.totalmem()"')).to.equal(`${256 * MiB}`);
    expect(await output(sandbox, BOOT_ID))
      .to.match(/^[0-9a-f-]{36}$/)
      .and.not.equal((await onNode(BOOT_ID.split(' '))).trim());
  });

  it('has room for 100 MiB of shared memory, which counts as used', async () => {
    await output(sandbox, 'head -c 100M /dev/zero > /dev/shm/block');
    const full = await until(async () => {
      const now = await free(sandbox);
      return now.shared >= 100 && now;
    });
    expect(full.used).to.be.within(100, 200);
    expect(full.used + full.available).to.be.within(255, 256);
    await output(sandbox, 'rm /dev/shm/block');
    await until(async () => (await free(sandbox)).used < 100);
  });

  it('keeps its boot ID with its memory, and gets a new one without @long', async () => {
    const first = await output(sandbox, BOOT_ID);
    const holder = await sandbox.commands.run(
      'exec sleep 900 3</proc/meminfo 4</proc/stat 5</sys/devices/system/cpu/online',
      { background: true, timeoutMs: 0 },
    );
    await hibernate(sandbox);
    await sandbox.connect();
    expect(await output(sandbox, BOOT_ID)).to.equal(first);
    expect(await output(sandbox, `head -1 /proc/${holder.pid}/fd/3`)).to.match(/ 262144 kB$/);
    await expectSize(sandbox, 1, 256);

    await sandbox.pause({ keepMemory: false });
    await sandbox.connect();
    expect(await output(sandbox, BOOT_ID))
      .to.have.length(36)
      .and.not.equal(first);
  });

  describe('among others @long', () => {
    it('is not left on one CPU with another that is busy', async () => {
      const other = await create(pool.name);
      const third = await create(pool.name);
      const cpuOf = (each: Sandbox) => output(each, 'grep Cpus_allowed_list /proc/self/status');
      // On a node with two CPUs, two of the three share one.
      const all = [sandbox, other, third];
      const cpus = await Promise.all(all.map(cpuOf));
      const sharing = all.filter((_, i) => cpus.filter((cpu) => cpu === cpus[i]).length > 1);
      const pair = (sharing.length > 0 ? sharing : all).slice(0, 2);
      const spin = (each: Sandbox) =>
        each.commands.run('while :; do :; done', { background: true });
      const spinners = await Promise.all(pair.map(spin));
      await until(async () => new Set(await Promise.all(pair.map(cpuOf))).size === 2);
      await Promise.all(spinners.map((each) => each.kill()));
    });

    it('has the size that its claim sets, at once', async () => {
      await pool.edit({ replicas: 1 });
      const [member] = await (await pool.full()).members();
      const metadata = {
        'e2b.agents.kruise.io/cpu-limit': '2',
        'e2b.agents.kruise.io/memory-limit': '512Mi',
      };
      const larger = await create(pool.name, { metadata });
      await expectSize(larger, 2, 512);
      expect((await podOf(larger.sandboxId)).metadata.name).to.equal(member.metadata.name);
    });
  });
});
