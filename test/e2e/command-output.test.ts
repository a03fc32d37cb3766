import { expect } from 'chai';
import { Sandbox } from 'e2b';
import { rejection, until } from '../support/until.ts';
import { forkOf, hibernate } from './memory/rig.ts';
import { sharedSandbox } from './runtime-client.ts';

/** Counts until /tmp/stop exists, and exits with 7. */
const counter = (pause: string) =>
  `until [ -e /tmp/stop ]; do echo $((++n)); ${pause}; done; echo last $n; exit 7`;

/** Stops the counter, and gives what `connect` has of it. */
async function restOf(sandbox: Sandbox, pid: number): Promise<string> {
  await sandbox.files.write('/tmp/stop', '');
  const { exitCode, stdout, stderr } = await rejection(
    (await sandbox.commands.connect(pid)).wait(),
  );
  expect([exitCode, stderr]).to.eql([7, '']);
  return stdout;
}

/** Fails unless the lines count from 1 to the counter's last. */
function expectEveryLine(lines: string[]): void {
  const count = Number(lines.at(-1).replace('last ', ''));
  const firstWrong = lines.findIndex((line, at) => line !== `${at + 1}`);
  expect([firstWrong, lines.length]).to.eql([count, count + 1]);
}

const linesOf = (text: string) => text.trimEnd().split('\n');

describe("a command's output", () => {
  const sandbox = sharedSandbox();
  const start = (command: string) =>
    sandbox().commands.run(command, { background: true, timeoutMs: 0 });

  it('is whole across a pause', async () => {
    const handle = await start(counter('sleep 0.002'));
    await until(() => handle.stdout.length > 50);
    await sandbox().pause();
    await rejection(handle.wait());
    await sandbox().connect();
    expectEveryLine(linesOf(handle.stdout + (await restOf(sandbox(), handle.pid))));
  });

  it('is whole in a fork and after a hibernation, however fast it came @long', async () => {
    const handle = await start(`until [ -e /tmp/go ]; do sleep 0.01; done
      seq 100000; n=100000; ${counter('((n % 20)) || sleep 0.005')}`);
    await handle.disconnect();
    await sandbox().commands.run('rm -f /tmp/stop; touch /tmp/go; sleep 0.2');
    const fork = await forkOf(sandbox());
    const inFork = await restOf(fork, handle.pid).finally(() => fork.kill());
    expectEveryLine(linesOf(inFork));
    await hibernate(sandbox());
    await sandbox().connect();
    expectEveryLine(linesOf(await restOf(sandbox(), handle.pid)));
  });
});
