import { dirname } from 'node:path';
import { expect } from 'chai';
import { Sandbox } from 'e2b';
import { ANNOTATION } from '../../crds/labels.ts';
import { sh } from '../e2e/shell.ts';
import { rejection } from '../support/until.ts';
import { cgroupOf, guestSandboxes, onGuest, patiently } from './rig.ts';

const LIMIT = 64;

// It stops by itself at twice the limit, so the guest is safe even if the limit fails.
const THREADS = `
import threading, time
try:
    for count in range(${2 * LIMIT}):
        threading.Thread(target=time.sleep, args=[600]).start()
except RuntimeError:
    pass
print(count, flush=True)`;

describe("the limit on a sandbox's processes", () => {
  const newSandbox = guestSandboxes();
  let sandbox: Sandbox, podCgroup: string;

  before(async () => {
    sandbox = await newSandbox({
      annotations: { [ANNOTATION.maxProcesses]: `${LIMIT}` },
      resources: { limits: { cpu: '1' } },
    });
    podCgroup = dirname(await cgroupOf(sandbox));
  });

  const podLimit = async () => Number(await onGuest(`cat ${podCgroup}/pids.max`));

  it("is on the pod's slice, and the sandbox can read it", async () => {
    expect(await podLimit()).to.equal(LIMIT);
    expect(await sh(sandbox, 'cat /sys/fs/cgroup/pids.max')).to.equal(`${LIMIT}`);
  });

  it('has a throttle on its disk I/O beside it', async () => {
    const bytes = 100 * 2 ** 20;
    expect(await onGuest(`cat ${podCgroup}/io.max`)).to.include(
      `rbps=${bytes} wbps=${bytes} riops=2000 wiops=2000`,
    );
  });

  it('goes with the one CPU and the /dev/shm that its other limits give it', async () => {
    const counts = 'nproc; getconf _NPROCESSORS_ONLN; grep -c ^cpu[0-9] /proc/stat';
    expect(await sh(sandbox, counts)).to.equal('1\n1\n1');
    const totalKiB = Number(await sh(sandbox, 'grep ^MemTotal /proc/meminfo | tr -dc 0-9'));
    const shmKiB = Number(await sh(sandbox, 'df -k --output=size /dev/shm | tail -1'));
    expect(shmKiB).to.be.closeTo(totalKiB / 2, 4);
  });

  it('refuses a further command with the cause, and leaves a way out', async () => {
    let started = '';
    const filler = await sandbox.commands.run('exec python3 -c "$THREADS"', {
      background: true,
      envs: { THREADS },
      onStdout: (text) => void (started += text),
      timeoutMs: 0,
    });
    expect(Number(await patiently(() => started))).to.be.within(LIMIT / 4, LIMIT);
    expect((await rejection(sh(sandbox, 'true'))).message).to.include('limit of processes');

    await filler.kill();
    await patiently(() => sh(sandbox, 'echo again').catch(() => false));
  });

  it('holds after systemd reloads', async () => {
    await onGuest('systemctl daemon-reload');
    await patiently(async () => (await podLimit()) === LIMIT);
    await patiently(async () => (await sh(sandbox, 'cat /sys/fs/cgroup/pids.max')) === `${LIMIT}`);
  });
});
