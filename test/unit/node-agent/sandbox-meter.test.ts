import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { expect } from 'chai';
import { SandboxMeter } from '../../../services/node-agent/sandbox-meter.ts';

describe("the meter of a node's sandboxes", () => {
  let root;
  before(() => (root = mkdtempSync(join(tmpdir(), 'meter-'))));
  after(() => rmSync(root, { recursive: true }));

  function write(files) {
    for (const [name, text] of Object.entries(files)) {
      mkdirSync(dirname(join(root, name)), { recursive: true });
      writeFileSync(join(root, name), text);
    }
  }

  it('reads both versions of cgroups, and leaves out what it does not know', async () => {
    write({
      'v1/memory/memory.usage_in_bytes': '5000\n',
      'v1/memory/memory.stat': 'total_cache 1500\ntotal_shmem 500\n',
      'v2/memory.max': 'max\n',
      'v2/memory.current': '9000\n',
      'v2/memory.stat': 'file 2000\nshmem 0\nslab_reclaimable 0\n',
    });
    let measurements = 0;
    const meter = new SandboxMeter({
      volumes() {
        measurements++;
        return ['v1', 'v2', 'gone'].map((podUid) => ({ podUid }));
      },
      async cgroupOf({ podUid }, controller) {
        // Both have used one CPU all the time, and a long time before.
        const ms = Math.round(performance.now()) + 1e7;
        write({
          'v1/cpuacct/cpuacct.usage': `${ms * 1e6}`,
          'v2/cpu.stat': `usage_usec ${ms}000\n`,
        });
        return join(root, podUid, podUid === 'v1' ? controller : '');
      },
      diskBytesOf: ({ podUid }) => (podUid === 'v1' ? 77 : undefined),
    });

    const [{ pods }] = await Promise.all([meter.measure(), meter.measure()]);
    expect(measurements).to.equal(1);
    expect(pods).to.have.keys('v1', 'v2');
    expect(pods.v1).to.include({ memoryBytes: 4000, diskBytes: 77 });
    expect(pods.v2).to.include({ memoryBytes: 7000, diskBytes: undefined });
    for (const { cpuMillicores } of [pods.v1, pods.v2])
      expect(cpuMillicores).to.be.within(20, 50_000);
  });
});
