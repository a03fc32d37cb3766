import { mkdtempSync, readFileSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect } from 'chai';
import fc from 'fast-check';
import { MachineFolder } from '../../../services/node-agent/machine/folder.ts';
import {
  CpuLoads,
  isPlaced,
  parseCpuList,
  type Tenant,
} from '../../../services/node-agent/machine/placement.ts';
import {
  formatCpuinfo,
  formatMeminfo,
  formatOnline,
  formatStat,
  meminfoBytes,
} from '../../../services/node-agent/machine/proc-files.ts';
import { CpuCgroup } from '../../../services/protocol/runtime/cpu.ts';
import { MemoryCgroup } from '../../../services/protocol/runtime/memory.ts';

const MiB = 2 ** 20;
const filesOf = (files: Record<string, string | number>) => (path: string) =>
  `${files[path] ?? ''}`;

describe("a sandbox's /proc", () => {
  it("has the node's first CPUs, as cores of one chip", () => {
    const cpu = (id: number, chip: number, core: number, siblings: number, cores: number) =>
      `processor\t: ${id}\nmodel\t\t: 7\nphysical id\t: ${chip}\nsiblings\t: ${siblings}\ncore id\t\t: ${core}\ncpu cores\t: ${cores}\n\n`;
    const ofNode = [0, 1, 2, 3].map((id) => cpu(id, id % 2, 0, 32, 16)).join('');
    expect(formatCpuinfo(ofNode, 2)).to.equal(cpu(0, 0, 0, 2, 2) + cpu(1, 0, 1, 2, 2));
    expect([1, 4].map(formatOnline)).to.eql(['0\n', '0-3\n']);
  });

  it('keeps what an Arm board says after its CPUs', () => {
    const ofNode =
      'processor\t: 0\nBogoMIPS\t: 50\n\nprocessor\t: 1\nBogoMIPS\t: 50\n\nModel\t: Board\n';
    expect(formatCpuinfo(ofNode, 1)).to.equal(
      'processor\t: 0\nBogoMIPS\t: 50\n\nModel\t: Board\n\n',
    );
  });

  const NODE_MEMINFO = readFileSync('/proc/meminfo', 'utf8');
  const [anon, file, shmem] = [40, 70, 20].map((each) => each * MiB);
  const CGROUPS = {
    v1: {
      '/memory.usage_in_bytes': anon + file,
      '/memory.stat': `rss 1\ntotal_rss ${anon}\ntotal_cache ${file}\ntotal_shmem ${shmem}\n`,
    },
    v2: {
      '/memory.max': 256 * MiB,
      '/memory.current': anon + file,
      '/memory.stat': `anon ${anon}\nfile ${file}\nshmem ${shmem}\n`,
    },
  };
  for (const [version, files] of Object.entries(CGROUPS)) {
    it(`has its cgroup's memory on ${version}, and none of the node's`, () => {
      const text = formatMeminfo(
        NODE_MEMINFO,
        256 * MiB,
        new MemoryCgroup('', filesOf(files)).breakdown(),
      );
      const wanted = {
        MemTotal: 256,
        MemFree: 146,
        MemAvailable: 196,
        Cached: 70,
        Shmem: 20,
        AnonPages: 40,
        PageTables: 0,
        SwapTotal: 0,
      };
      const shown = Object.keys(wanted).map((name) => [name, meminfoBytes(text, name) / MiB]);
      expect(Object.fromEntries(shown)).to.eql(wanted);
    });
  }

  it('has each amount in the same place, whatever is used', () => {
    const bytes = fc.integer({ min: 0, max: 2 ** 42 });
    const idle = new MemoryCgroup('', () => '').breakdown();
    const shapeOf = (text: string) => text.replace(/[\d ]/g, '_');
    const isSteady = fc.property(bytes, bytes, bytes, (total, usedBytes, cacheBytes) => {
      const busy = formatMeminfo(NODE_MEMINFO, total, { ...idle, usedBytes, cacheBytes });
      return shapeOf(busy) === shapeOf(formatMeminfo(NODE_MEMINFO, total, idle));
    });
    fc.assert(isSteady, { seed: 1 });
  });

  it('has its own CPU time, and the boot time of its clocks', () => {
    const v1 = new CpuCgroup(
      { cpu: 'a', cpuacct: 'b' },
      filesOf({ 'b/cpuacct.stat': 'user 300\nsystem 100\n' }),
    );
    const v2 = new CpuCgroup(
      'c',
      filesOf({ 'c/cpu.stat': 'user_usec 3000000\nsystem_usec 1000000\n' }),
    );
    const ofNode = 'cpu  9 9\ncpu0 3 3\ncpu1 3 3\ncpu2 3 3\nintr 7 3 4\nctxt 5\nbtime 1000\n';
    for (const cgroup of [v1, v2]) {
      const activity = { ...cgroup.times(), cpus: 2, uptimeMs: 4000, uptimeOffsetMs: 6000 };
      expect(formatStat(ofNode, activity).split('\n')).to.eql([
        'cpu  300 0 100 1600 0 0 0 0 0 0',
        'cpu0 150 0 50 800 0 0 0 0 0 0',
        'cpu1 150 0 50 800 0 0 0 0 0 0',
        'intr 7',
        'ctxt 5',
        'btime 994',
        '',
      ]);
    }
  });

  it('is overwritten in place, also by the next agent', async () => {
    const path = mkdtempSync(join(tmpdir(), 'sandbar-machine-'));
    const volume = { id: 'id', path, podUid: 'uid', container: 'main' };
    const file = join(path, 'machine', 'online');
    try {
      const first = new MachineFolder(volume);
      await first.create();
      await first.write('online', '0-15\n');
      const { ino } = statSync(file);
      for (const [folder, text] of [
        [first, '0-3\n'],
        [new MachineFolder(volume), '0\n'],
      ] as const) {
        await folder.write('online', text);
        expect([readFileSync(file, 'utf8'), statSync(file).ino]).to.eql([text, ino]);
      }
    } finally {
      rmSync(path, { recursive: true });
    }
  });
});

describe("a sandbox's CPUs", () => {
  const allowed = [0, 1, 2, 3];
  const on = (cpus: number[], use: number, count = cpus.length) => ({ allowed, count, cpus, use });
  const moveOf = (tenant: Tenant, others: Tenant[], siblings?: Map<number, number[]>) =>
    new CpuLoads([tenant, ...others], siblings).move(tenant);

  it("are read from the kernel's lists", () => {
    expect(parseCpuList('0-2,8,10-11\n')).to.eql([0, 1, 2, 8, 10, 11]);
    expect(parseCpuList('\n')).to.eql([]);
  });

  it('are at first those with the least to do, and then with the fewest sandboxes', () => {
    expect(moveOf(on(allowed, 1, 2), [on([0], 1), on([1], 0), on([1], 0), on([2], 0)])).to.eql([
      2, 3,
    ]);
  });

  it('are on a core of their own, where one is free', () => {
    const siblings = new Map(allowed.map((cpu) => [cpu, [cpu ^ 1]]));
    expect(moveOf(on([1], 1), [on([0], 1)], siblings)).to.eql([2]);
  });

  it('change when another is busy on them, for one of the two', () => {
    const pair = [on([0], 0.5), on([0], 0.5)];
    const loads = new CpuLoads(pair);
    expect(pair.map((each) => loads.move(each))).to.eql([[1], undefined]);
  });

  it('stay while the others on them are idle', () => {
    expect(moveOf(on([0], 1), [on([0], 0.001), on([0], 0.001)])).to.equal(undefined);
  });

  it('follow a resize, and a change in what the container may have', () => {
    expect(moveOf(on([2], 0, 4), [])).to.eql(allowed);
    expect(moveOf({ ...on([0], 0), allowed: [2, 3] }, [])).to.eql([2]);
  });

  it('come to rest on a full node, and are then shared fairly', () => {
    const starts = fc.array(fc.constantFrom(...allowed), { minLength: 1, maxLength: 12 });
    const settles = fc.property(starts, (cpus) => {
      const crowdOn = (cpu: number) => cpus.filter((each) => each === cpu).length;
      for (let moves = 0; ; moves++) {
        expect(moves, 'moves').to.be.at.most(cpus.length);
        const tenants = cpus.map((cpu) => on([cpu], 1 / crowdOn(cpu)));
        const targets = tenants.map((each) => new CpuLoads(tenants).move(each));
        const mover = targets.findIndex(Boolean);
        if (mover < 0) break;
        expect(isPlaced({ ...tenants[mover], cpus: targets[mover] })).to.equal(true);
        cpus[mover] = targets[mover][0];
      }
      const crowds = allowed.map(crowdOn);
      expect(Math.max(...crowds)).to.be.at.most(Math.max(2 * Math.min(...crowds), 1));
    });
    fc.assert(settles, { seed: 1 });
  });
});
