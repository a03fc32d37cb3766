import { spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect } from 'chai';
import { replaceJsonFile } from '../../../services/node-agent/json-file.ts';
import { MachineFolder } from '../../../services/node-agent/machine/folder.ts';
import { markLaunch } from '../../../services/node-agent/memory/tree.ts';
import { readNow } from '../../../services/node-agent/nonblocking-files.ts';
import { markStopAction } from '../../../services/node-agent/runtime-volume/stop-marks.ts';

const HOLD_LEASES = `
import fcntl, signal, sys
signal.signal(signal.SIGIO, signal.SIG_IGN)
files = [open(path) for path in sys.argv[1:]]
for file in files: fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
print('held', flush=True)
sys.stdin.read()`;

describe('a runtime volume with leases on its files', () => {
  const volume = { id: 'id', path: '', podUid: 'uid', container: 'main' };
  let holder: ChildProcess;

  before(async () => {
    volume.path = mkdtempSync(join(tmpdir(), 'sandbar-leases-'));
    await new MachineFolder(volume).create();
    const files = ['launched', 'machine/record.json', 'wait-on-stop', 'frozen.partial'].map(
      (name) => join(volume.path, name),
    );
    for (const file of files) writeFileSync(file, '');
    holder = spawn('python3', ['-c', HOLD_LEASES, ...files], {
      stdio: ['pipe', 'pipe', 'inherit'],
    });
    await once(holder.stdout, 'data');
  });

  after(() => {
    holder?.kill();
    rmSync(volume.path, { recursive: true });
  });

  it("fails a launcher's next request, and is not taken for a new container's", () => {
    expect(() => markLaunch(volume, 'container', false)).to.throw('EAGAIN');
    expect(() => new MachineFolder(volume).readRecord()).to.throw('EAGAIN');
  });

  it('still gets its marks and records', () => {
    markStopAction(volume, 'wait');
    replaceJsonFile(join(volume.path, 'frozen'), { version: 1 });
    expect(readNow(join(volume.path, 'frozen'))).to.equal('{"version":1}');
  });
});
