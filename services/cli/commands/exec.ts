// `sandbar exec` and `sandbar shell`: a command in a sandbox, on this program's streams or its terminal.
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { Code, ConnectError } from '@connectrpc/connect';
import type { Command } from 'commander';
import { followProcess, type ProcessEnd } from '../../domain/sandbox/command.ts';
import { byTag, LOGIN_SHELL, type GatewayClient } from '../../domain/sandbox/gateway-client.ts';
import { Signal } from '../../protocol/proto/gen/process_pb.ts';
import { withRuntime } from '../gateway-client.ts';
import { exitCodeOf, interruptible } from '../interrupt.ts';
import { addPair, clusterCommand, parseObjectName, userOption } from '../options.ts';
import { printNote } from '../output.ts';
import { findSandbox } from '../sandboxes.ts';
import { openTarget, type TargetOptions } from '../target.ts';

interface Options extends TargetOptions {
  readonly user?: string;
  readonly cwd?: string;
  readonly env?: Record<string, string>;
}

/** Adds the argument and the options that both verbs have. */
const inSandbox = (command: Command) =>
  command
    .argument('<sandbox>', 'its ID, or the name of its Sandbox', parseObjectName)
    .addOption(userOption())
    .option('-w, --cwd <path>', "the folder to start in (default: the user's home)")
    .option('-e, --env <NAME=VALUE>', 'a variable; may be repeated', addPair);

export const execCommand = () =>
  inSandbox(
    clusterCommand('exec', [
      'sandbar exec ID -- python -c "print(6 * 7)"',
      'sandbar exec ID -u root -w /tmp -- sh -c "ls | wc -l"',
      'tar c src | sandbar exec ID -- tar x',
    ]),
  )
    .usage('[options] <sandbox> -- <command...>')
    .argument('<command...>', 'a program and its arguments, which no shell reads')
    .action((id: string, argv: string[], options: Options) =>
      runAttached(attach, id, argv, options),
    );

export const shellCommand = () =>
  inSandbox(clusterCommand('shell', ['sandbar shell ID', 'sandbar shell ID -u root -- top']))
    .usage('[options] <sandbox> [-- command...]')
    .argument('[command...]', 'what to run in it (default: a login shell)')
    .action((id: string, argv: string[], options: Options) => {
      if (!process.stdin.isTTY || !process.stdout.isTTY) {
        throw new Error('`shell` needs a terminal. In a script or a pipe, use `exec`.');
      }
      return runAttached(attachTerminal, id, argv.length > 0 ? argv : LOGIN_SHELL, options);
    });

/**
 * Runs the command, and makes its exit code ours. If we are interrupted or cut off, it stops the
 * command.
 */
async function runAttached(
  attachWith: typeof attach,
  id: string,
  argv: readonly string[],
  options: Options,
) {
  const target = await openTarget(options);
  const sandbox = await findSandbox(target, id);
  const launch = { tag: `sandbar-${randomUUID()}`, argv, envs: options.env, cwd: options.cwd };
  const { user } = options;
  // Its arguments may hold a secret, and the sandbox's team reads the audit record.
  const access = { user, purpose: 'shell', target: argv[0] } as const;
  let mayBeRunning = false;
  const onStart = () => (mayBeRunning = true);
  await interruptible(async (signal) => {
    try {
      process.exitCode = await withRuntime(target, sandbox, access, (runtime) =>
        attachWith(runtime, { ...launch, onStart }, signal),
      );
    } catch (error) {
      // It is stopped on a new connection, since a terminal's Ctrl-C also ends kubectl's port-forward.
      if (mayBeRunning || signal.aborted) {
        await withRuntime(target, sandbox, { ...access, purpose: 'kill-process' }, (runtime) =>
          stopCommand(runtime, launch.tag),
        ).catch(({ message }: Error) =>
          printNote(`sandbar: Could not stop the command: ${message}`),
        );
      }
      if ((error as NodeJS.ErrnoException).code !== 'EPIPE') throw error;
      process.exitCode = exitCodeOf('SIGPIPE');
    } finally {
      process.stdin.destroy();
    }
  });
}

const STOP_GRACE_MS = 2000;
const KILL_TIMEOUT_MS = 10_000;

/** The signal in a process's end, which the protocol gives only in words. */
const SIGNAL_BY_STATUS = new Map<string, NodeJS.Signals>([
  ['signal: aborted', 'SIGABRT'],
  ['signal: hangup', 'SIGHUP'],
  ['signal: interrupt', 'SIGINT'],
  ['signal: killed', 'SIGKILL'],
  ['signal: broken pipe', 'SIGPIPE'],
  ['signal: segmentation fault', 'SIGSEGV'],
  ['signal: terminated', 'SIGTERM'],
]);

/** A command to start. */
interface CommandLaunch {
  /** Names the command before its PID is known, and on a later connection. */
  readonly tag: string;
  readonly argv: readonly string[];
  readonly envs?: Record<string, string>;
  readonly cwd?: string;
  /** A terminal of this size, in place of pipes. */
  readonly size?: { cols: number; rows: number };
  readonly onStart: () => void;
}

/** The exit code that a shell would give. One out of range, such as 256, must not pass for success. */
export function exitCodeFor({ exitCode, status }: ProcessEnd): number {
  if (exitCode >= 0 && exitCode <= 255) return exitCode;
  const signal = SIGNAL_BY_STATUS.get(status);
  return signal ? exitCodeOf(signal) : 255;
}

/**
 * Whether the command has ended or closed its input, which is its right. In envd's protocol a
 * closed input has no code of its own, so only the text tells it from other internal errors.
 */
function takesNoMore(error: unknown): boolean {
  const { code, rawMessage } = ConnectError.from(error);
  return code === Code.NotFound || (code === Code.Internal && /closed|pipe/.test(rawMessage));
}

/** Sends this program's stdin to the command, and closes the command's at the end. */
async function forwardInput(
  runtime: GatewayClient,
  { tag, size }: CommandLaunch,
  signal: AbortSignal,
): Promise<void> {
  const target = { process: byTag(tag) };
  for await (const value of process.stdin.iterator({ destroyOnReturn: false })) {
    const input = { input: { case: size ? ('pty' as const) : ('stdin' as const), value } };
    await runtime.process.sendInput({ ...target, input }, { signal });
  }
  if (!size) await runtime.process.closeStdin(target, { signal });
}

/** Runs a command on this program's stdin, stdout and stderr, and returns its exit code. */
async function attach(runtime: GatewayClient, launch: CommandLaunch, interrupt: AbortSignal) {
  const { tag, argv, envs, cwd, size } = launch;
  const [cmd, ...args] = argv;
  const failure = new AbortController();
  const signal = AbortSignal.any([interrupt, failure.signal]);
  const fail = (error: unknown) => failure.abort(error);
  for (const output of [process.stdout, process.stderr]) output.on('error', fail);
  const start = { tag, process: { cmd, args, envs, cwd }, pty: size && { size }, stdin: true };
  try {
    const end = await followProcess(runtime.process.start(start, { signal }), {
      onStart() {
        launch.onStart();
        forwardInput(runtime, launch, signal).catch((error) => takesNoMore(error) || fail(error));
      },
      async onOutput(stream, bytes) {
        const output = stream === 'stderr' ? process.stderr : process.stdout;
        if (!output.write(bytes)) await once(output, 'drain', { signal });
      },
    });
    if (!end) throw new Error('The connection ended before the command did.');
    if (end.exitCode < 0) printNote(`sandbar: The command ended by ${end.status}`);
    return exitCodeFor(end);
  } catch (error) {
    throw failure.signal.aborted ? failure.signal.reason : error;
  } finally {
    failure.abort();
  }
}

/** Sends SIGTERM to a command and all that it started, and SIGKILL to what takes too long. */
async function stopCommand({ process: commands }: GatewayClient, tag: string): Promise<void> {
  const target = { process: byTag(tag) };
  const send = (signal: Signal) =>
    commands.sendSignal({ ...target, signal }, { timeoutMs: KILL_TIMEOUT_MS }).catch((error) => {
      if (ConnectError.from(error).code !== Code.NotFound) throw error;
    });
  if (!(await send(Signal.SIGTERM))) return;
  try {
    const frames = commands.connect(target, { signal: AbortSignal.timeout(STOP_GRACE_MS) });
    for await (const { event } of frames) if (event?.event.case === 'end') return;
  } catch {
    // The grace is over.
  }
  await send(Signal.SIGKILL);
}

/** Undoes what a full-screen program sets: its screen, mouse, paste and key modes, cursor, colours. */
const RESET_TERMINAL = '\x1b[?1047;1000;1002;1003;1004;1006;2004;1l\x1b>\x1b[?25h\x1b[0m\n';

const terminalSize = () => ({
  cols: process.stdout.columns || 80,
  rows: process.stdout.rows || 24,
});

/** Like `attach`, but every key goes to a terminal in the sandbox, which follows this one's size. */
async function attachTerminal(
  runtime: GatewayClient,
  launch: CommandLaunch,
  interrupt: AbortSignal,
) {
  const { stdin, stdout } = process;
  const resize = () =>
    // It fails only when the command's own stream does, which reports that.
    runtime.process
      .update({ process: byTag(launch.tag), pty: { size: terminalSize() } })
      .catch(() => {});
  const envs = { TERM: process.env.TERM || 'xterm-256color', ...launch.envs };
  stdout.on('resize', resize);
  stdin.setRawMode(true);
  try {
    return await attach(runtime, { ...launch, envs, size: terminalSize() }, interrupt);
  } catch (error) {
    stdout.write(RESET_TERMINAL);
    throw error;
  } finally {
    stdout.off('resize', resize);
    stdin.setRawMode(false);
  }
}
