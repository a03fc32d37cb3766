import { createHash } from 'node:crypto';
import { Code, ConnectError } from '@connectrpc/connect';
import { expect } from 'chai';
import {
  AuthenticationError,
  InvalidArgumentError,
  NotFoundError,
  TimeoutError,
  type CommandExitError,
} from 'e2b';
import { Process, Signal } from '../../services/protocol/proto/gen/process_pb.ts';
import { rejection, until } from '../support/until.ts';
import { binaryClient, output, sharedSandbox } from './runtime-client.ts';

describe('commands', () => {
  const sandbox = sharedSandbox({ envs: { FROM_SANDBOX: 'sandbox', BOTH: 'sandbox' } });
  const sh = (command: string, options = {}) => output(sandbox(), command, options);
  const start = (command: string, options = {}) =>
    sandbox().commands.run(command, { ...options, background: true });
  const count = async (pattern: string) => Number(await sh(`pgrep -cxf '${pattern}' || true`));
  const rpc = () => binaryClient(sandbox(), Process);
  const byPid = (value: number) => ({ selector: { case: 'pid' as const, value } });

  it('reports stdout, stderr and the exit status', async () => {
    const error = (await rejection(sh('echo out; echo err >&2; exit 3'))) as CommandExitError;
    const { exitCode, stdout, stderr, message } = error;
    expect([exitCode, stdout, stderr, message]).to.eql([3, 'out\n', 'err\n', 'exit status 3']);
  });

  it('lets a command open /dev/stdin and /dev/stdout', async () => {
    const handle = await start('cat /dev/stdin > /dev/stdout', { stdin: true });
    await sandbox().commands.sendStdin(handle.pid, 'through');
    await sandbox().commands.closeStdin(handle.pid);
    expect((await handle.wait()).stdout).to.equal('through');
  });

  it('runs as `user` at home, or as whom and where it is told', async () => {
    expect(await sh('echo $(whoami) $HOME $PWD')).to.equal('user /home/user /home/user');
    expect(await sh('echo $USER $PWD', { user: 'root' })).to.equal('root /root');
    expect(await sh('pwd', { cwd: '~/..' })).to.equal('/home');
  });

  it('gives an account that was added later its groups', async () => {
    await sh('useradd --groups audio,video late', { user: 'root' });
    expect(await sh('id -Gn', { user: 'late' })).to.equal('late audio video');
  });

  it("puts the request's variables over the sandbox's, even PATH", async () => {
    const envs = { BOTH: 'request', PATH: '/opt/mine:/usr/bin' };
    expect(await sh('echo $FROM_SANDBOX $BOTH $E2B_SANDBOX $PATH', { envs })).to.match(
      /^sandbox request true \/opt\/mine:\/usr\/bin/,
    );
    expect((await sh('env')).match(/^SANDBAR_\w+/gm)).to.eql(['SANDBAR_IDENTITY_TOKEN_FILE']);
  });

  it('starts as a login does, with nothing of Kubernetes', async () => {
    await sh('echo FROM_FILE=file >>/etc/environment', { user: 'root' });
    const id = sandbox().sandboxId;
    const names = 'SHELL LOGNAME FROM_FILE E2B_SANDBOX_ID';
    expect(await sh(`echo $(printenv ${names}; umask; cat /run/e2b/.E2B_SANDBOX_ID)`)).to.equal(
      `/bin/bash user file ${id} 0022 ${id}`,
    );
    expect(await sh('env')).not.to.match(/^(KUBERNETES_|HOSTNAME=|BASH_ENV=)/m);
    expect(await sh('grep -E "^Sig(Blk|Ign)" /proc/self/status')).to.match(/^(\w+:\s+0+\n?){2}$/);
  });

  it('lets only the default user and root read the identity token', async () => {
    const read = 'head -c 2 "$SANDBAR_IDENTITY_TOKEN_FILE" 2>&1; true';
    expect([await sh(read), await sh(read, { user: 'root' })]).to.eql(['ey', 'ey']);
    await sh('useradd other', { user: 'root' });
    expect(await sh(read, { user: 'other', cwd: '/' })).to.include('Permission denied');
  });

  it('refuses an unknown user, a missing cwd and a missing program by name', async () => {
    const user = await rejection(sh('true', { user: 'ghost' }));
    expect(user).to.be.instanceOf(AuthenticationError).with.property('message').match(/ghost/);
    const cwd = await rejection(sh('true', { cwd: '/nowhere' }));
    expect(cwd)
      .to.be.instanceOf(InvalidArgumentError)
      .with.property('message')
      .match(/nowhere/);
    const events = rpc().start({ process: { cmd: 'no-such-program' } });
    const program = ConnectError.from(await rejection(events[Symbol.asyncIterator]().next()));
    expect(program.code).to.equal(Code.InvalidArgument);
    expect(program.message).to.contain('no-such-program');
  });

  it('refuses a command that is too long for Linux', async () => {
    expect((await rejection(sh(`: ${'x'.repeat(200_000)}`))).message).to.contain('128 KiB');
  });

  it('takes streamed input in order', async () => {
    const handle = await start('cat', { stdin: true });
    const input = sandbox().commands.streamInput(handle.pid);
    const lines = Array.from({ length: 200 }, (_, i) => `${i}\n`);
    for (const line of lines) await input.send(line);
    await input.close();
    await sandbox().commands.closeStdin(handle.pid);
    expect((await handle.wait()).stdout).to.equal(lines.join(''));
  });

  it('refuses input for a closed stdin or an unknown process', async () => {
    const { commands } = sandbox();
    const handle = await start('sleep 60', { stdin: true });
    await commands.closeStdin(handle.pid);
    expect((await rejection(commands.sendStdin(handle.pid, 'x'))).message).to.contain('closed');
    await handle.kill();
    expect(await rejection(commands.streamInput(999_999).close())).to.be.instanceOf(NotFoundError);
    expect(await commands.kill(999_999)).to.equal(false);
  });

  it('outlives its client, is listed, and can be joined, even just after its end', async () => {
    const { commands } = sandbox();
    const first = await start('read line; echo got $line', { stdin: true });
    await first.disconnect();
    expect((await commands.list()).map(({ pid }) => pid)).to.include(first.pid);
    const second = await commands.connect(first.pid);
    await commands.sendStdin(first.pid, 'it\n');
    expect((await second.wait()).stdout).to.equal('got it\n');
    expect((await commands.list()).map(({ pid }) => pid)).not.to.include(first.pid);
    expect(await (await commands.connect(first.pid)).wait()).to.include({ exitCode: 0 });
  });

  it('keeps what it prints with no client for the next, once, and says what did not fit', async () => {
    const { commands } = sandbox();
    async function unwatched(command: string) {
      const handle = await start(`read go; ${command}`, { stdin: true });
      await handle.disconnect();
      await commands.sendStdin(handle.pid, '\n');
      await until(async () => !(await commands.list()).some(({ pid }) => pid === handle.pid));
      return async () => (await commands.connect(handle.pid)).wait();
    }
    const rejoin = await unwatched('sleep 0.3; echo out; echo err >&2');
    expect(await rejoin()).to.include({ stdout: 'out\n', stderr: 'err\n' });
    expect(await rejoin()).to.include({ stdout: '', stderr: '' });

    const { stdout, stderr } = await (await unwatched('sleep 0.3; seq 2000000'))();
    const lost = Number(/(\d+) bytes of output were dropped/.exec(stderr)![1]);
    expect(lost + stdout.length).to.equal(Number(await sh('seq 2000000 | wc -c')));
    expect(stdout.endsWith('\n2000000\n')).to.equal(true);
  });

  it('sends keepalives while silent, and takes SIGTERM by tag', async () => {
    const headers = { 'keepalive-ping-interval': '1' };
    const request = { process: { cmd: 'sleep', args: ['60'] }, tag: 'quiet' };
    const seen: unknown[] = [];
    for await (const { event } of rpc().start(request, { headers })) {
      seen.push(event?.event.case === 'end' ? event.event.value.status : event?.event.case);
      if (seen.length !== 2) continue;
      const process = { selector: { case: 'tag' as const, value: 'quiet' } };
      await rpc().sendSignal({ process, signal: Signal.SIGTERM });
    }
    expect([...new Set(seen)]).to.eql(['start', 'keepalive', 'signal: terminated']);
  });

  describe('a process tree', () => {
    const tree = (sleep: string) =>
      `${sleep} & (setsid ${sleep} >/dev/null 2>&1 &); ${sleep} | cat`;

    it('is gone after a kill, with the children that left its session', async () => {
      const handle = await start(tree('sleep 601'));
      await until(async () => (await count('sleep 601')) === 3);
      await handle.kill();
      expect(await count('sleep 601')).to.equal(0);
      const { exitCode, message } = (await rejection(handle.wait())) as CommandExitError;
      expect([exitCode, message]).to.eql([-1, 'signal: killed']);
    });

    it('is gone after its timeout', async () => {
      const handle = await start(tree('sleep 602'), { timeoutMs: 5000 });
      await until(async () => (await count('sleep 602')) === 3);
      expect(await rejection(handle.wait())).to.be.instanceOf(TimeoutError);
      await until(async () => (await count('sleep 602')) === 0);
      const end = await rejection((await sandbox().commands.connect(handle.pid)).wait());
      expect(end.message).to.include('signal: killed: the command reached its timeout');
    });

    it('stays when its command exited by itself, even past the timeout', async () => {
      await sh('sleep 603 >/dev/null 2>&1 &');
      const holding = await rejection(sh('sleep 603 &', { timeoutMs: 4000 }));
      expect(holding).to.be.instanceOf(TimeoutError);
      expect(await count('sleep 603')).to.equal(2);
    });
  });

  describe('heavy output @long', () => {
    // More than the sockets on the way can hold: each of the three hops may buffer 36 MiB.
    const LINES = 25_000_000;
    const BYTES = 213_888_897;

    async function join(pid: number) {
      const stream = rpc().connect({ process: byPid(pid) });
      const events = stream[Symbol.asyncIterator]();
      await events.next();
      return async () => {
        const hash = createHash('sha1');
        let bytes = 0;
        for (let next = await events.next(); !next.done; next = await events.next()) {
          const event = next.value.event?.event;
          if (event?.case !== 'data') continue;
          hash.update(event.value.output.value!);
          bytes += event.value.output.value!.length;
        }
        return { bytes, sha1: hash.digest('hex') };
      };
    }

    async function printer() {
      const handle = await start(`read go; exec seq ${LINES}`, { stdin: true });
      await handle.disconnect();
      return { pid: handle.pid, go: () => sandbox().commands.sendStdin(handle.pid, '\n') };
    }

    it('reaches a healthy reader whole, while a stalled one gets an error', async () => {
      const { pid, go } = await printer();
      const stalled = await join(pid);
      const healthy = await join(pid);
      await go();
      const sha1 = await sh(`seq ${LINES} | sha1sum | cut -c-40`);
      expect(await healthy()).to.eql({ bytes: BYTES, sha1 });
      expect(ConnectError.from(await rejection(stalled())).code).to.equal(Code.DataLoss);
    });

    it('waits for a lone reader that is slow', async () => {
      const { pid, go } = await printer();
      const slow = await join(pid);
      await go();
      // Returns once the process has written nothing for longer than two readers would wait.
      const written = `grep wchar /proc/${pid}/io`;
      await sh(`until was=$(${written}) && sleep 2.5 && [ "$was" = "$(${written})" ]; do
        [ -e /proc/${pid} ] || exit 1; done`);
      expect((await slow()).bytes).to.equal(BYTES);
    });
  });
});
