import type { ChildProcess } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { afterAwake } from '../../protocol/runtime/awake.ts';
import { spawnTied } from '../child.ts';
import { envChanges, needsNewKernel, type EnvVariables } from '../env.ts';
import { InterpreterError } from '../errors.ts';
import { INTERPRETER_LIMITS } from '../limits.ts';
import {
  envAfterLogin,
  envBeforeLogin,
  loginArguments,
  parseLoginEnv,
  withPathCopy,
} from '../login.ts';
import { describeKillOf, offerToOomKiller, RecentOomKills } from '../memory.ts';
import { KernelClient, type OutputHandler } from './client.ts';
import { launchCommand, type Kernelspec } from './kernelspec.ts';
import { CONNECTIONS_DIR, newConnection } from './protocol.ts';

// The image's kernels wait for a slow reader. Others drop output, so they get room for a burst.
const BACKLOG = { bundled: 8, other: 10_000 };
const INTERRUPT_INTERVAL_MS = 2000;
/** How long what a kernel printed last has to reach us after its end. */
const LAST_OUTPUT_MS = 100;
const STDERR_TAIL_LENGTH = 2000;

/** One kernel process, from its start to its end. */
export class Kernel {
  /** Resolves once the kernel answers. */
  readonly ready: Promise<void>;
  /** Why it ended, once it has. */
  endReason?: string;
  private readonly dir = `${CONNECTIONS_DIR}/${randomUUID()}`;
  private readonly oomKills = new RecentOomKills();
  private process?: ChildProcess;
  private client?: KernelClient;
  private stderrTail = '';
  private lostOutput = false;
  /** What `adopt` found missing, until an execution has set it. */
  private missingEnv: EnvVariables = {};

  constructor(
    private readonly spec: Kernelspec,
    private readonly cwd: string,
    /** The sandbox's variables as the kernel has them. */
    private sandboxEnv: EnvVariables,
  ) {
    const { kernelStartMs } = INTERPRETER_LIMITS;
    const cancel = afterAwake(kernelStartMs, () => this.stop(`no answer in ${kernelStartMs} ms`));
    this.ready = this.launch()
      .catch((error: Error) => {
        this.stop(error.message);
        const message = `The ${spec.name} kernel did not start: ${this.endReason}\n${this.stderrTail}`;
        throw new InterpreterError('kernelEnded', message.trim());
      })
      .finally(cancel);
  }

  /**
   * Makes a kernel that started before the sandbox had variables like one that starts now. False if
   * it cannot be.
   */
  async adopt(sandboxEnv: EnvVariables): Promise<boolean> {
    try {
      const had = parseLoginEnv(readFileSync(`/proc/${this.process?.pid}/environ`, 'utf8'));
      const wanted = await envAfterLogin(this.cwd, sandboxEnv);
      this.missingEnv = envChanges(had, wanted);
      this.sandboxEnv = sandboxEnv;
      return !needsNewKernel(had, wanted);
    } catch {
      // If the profile is at fault, a new kernel's start says how.
      return false;
    }
  }

  /** The variables to set for good before the next code runs. A fork has others than its source. */
  takeEnvChanges(sandboxEnv: EnvVariables): EnvVariables {
    const changes = { ...this.missingEnv, ...envChanges(this.sandboxEnv, sandboxEnv) };
    this.missingEnv = {};
    this.sandboxEnv = sandboxEnv;
    return changes;
  }

  /** Runs code to its end. Aborting interrupts it, and kills the kernel if that does not help. */
  async execute(code: string, metadata: object, signal: AbortSignal, onOutput: OutputHandler) {
    const { client } = this;
    if (this.endReason || !client) throw this.endedError();
    this.oomKills.reset();
    const content = {
      code,
      silent: false,
      store_history: true,
      user_expressions: {},
      allow_stdin: false,
      stop_on_error: false,
    };
    let interrupts: NodeJS.Timeout | undefined, cancelStop: (() => void) | undefined;
    const onAbort = () => {
      this.interrupt();
      // A kernel ignores an interrupt that arrives before the code has begun.
      interrupts = setInterval(() => this.interrupt(), INTERRUPT_INTERVAL_MS);
      cancelStop = afterAwake(INTERPRETER_LIMITS.interruptMs, () =>
        this.stop('its code ignored an interrupt'),
      );
    };
    signal.addEventListener('abort', onAbort);
    try {
      await client.request({ type: 'execute_request', content, metadata }, onOutput);
    } catch (error) {
      // `exit 0` at the end of a script is no failure. The next execution hears of the new kernel.
      if (!(this.spec.bundled && this.process?.exitCode === 0) || this.lostOutput) throw error;
    } finally {
      signal.removeEventListener('abort', onAbort);
      clearInterval(interrupts);
      cancelStop?.();
    }
  }

  /** Kills the kernel with its process group, and fails what is still running in it. */
  stop(reason: string): void {
    if (this.endReason) return;
    this.endReason = reason;
    this.oomKills.stop();
    this.signalGroup('SIGKILL');
    setTimeout(() => {
      this.lostOutput = this.client?.behind ?? false;
      this.client?.close(this.endedError());
    }, LAST_OUTPUT_MS);
    rmSync(this.dir, { recursive: true, force: true, maxRetries: 3 });
  }

  private async launch(): Promise<void> {
    const { cwd } = this;
    const { bundled, language } = this.spec;
    const connection = await newConnection(bundled ? 'ipc' : 'tcp', this.dir);
    if (this.endReason) throw this.endedError();
    if (!existsSync(cwd)) throw new Error(`its cwd ${cwd} does not exist`);

    const file = `${this.dir}/connection.json`;
    mkdirSync(this.dir, { recursive: true, mode: 0o700 });
    writeFileSync(file, JSON.stringify(connection));
    const { argv, env } = launchCommand(this.spec, file, envBeforeLogin(this.sandboxEnv));
    // The bash kernel's own shell logs in, so that cells have the profile's functions too.
    const logsIn = bundled && language === 'bash';
    this.process = spawnTied(logsIn ? argv : ['/bin/bash', ...loginArguments(cwd, argv)], {
      cwd,
      env: withPathCopy(env),
      detached: true,
      stdio: ['ignore', 'ignore', 'pipe'],
    })
      .on('error', (error) => this.stop(error.message))
      .on('exit', (code, signal) => this.stop(this.describeExit(code, signal)));
    offerToOomKiller(this.process.pid);
    this.process.stderr?.setEncoding('utf8').on('data', (text: string) => {
      this.stderrTail = (this.stderrTail + text).slice(-STDERR_TAIL_LENGTH);
    });

    this.client = new KernelClient(connection, bundled ? BACKLOG.bundled : BACKLOG.other);
    await this.client.ping();
  }

  private describeExit(code: number | null, signal: NodeJS.Signals | null): string {
    if (signal === 'SIGKILL' && this.oomKills.any()) return describeKillOf('it');
    return signal ? `it was killed by ${signal}` : `it exited with code ${code}`;
  }

  private interrupt(): void {
    if (this.spec.interruptMode === 'message') this.client?.requestInterrupt();
    else this.signalGroup('SIGINT');
  }

  private signalGroup(signal: NodeJS.Signals): void {
    try {
      if (this.process?.pid) process.kill(-this.process.pid, signal);
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'ESRCH') throw error;
    }
  }

  private endedError(): InterpreterError {
    const message = `The ${this.spec.name} kernel ended, and its state is lost: ${this.endReason}`;
    const loss = this.lostOutput ? '. The caller was behind, so its last output is lost too' : '';
    return new InterpreterError('kernelEnded', `${message}${loss}\n${this.stderrTail}`.trim());
  }
}
