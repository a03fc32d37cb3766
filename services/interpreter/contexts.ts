import { randomUUID } from 'node:crypto';
import { stat } from 'node:fs/promises';
import { resolve } from 'node:path';
import pLimit from 'p-limit';
import type { EnvVariables } from './env.ts';
import { InterpreterError } from './errors.ts';
import {
  errorEvent,
  OutputBuffer,
  outputEvent,
  toEvent,
  type PreparedExecution,
} from './events.ts';
import type { OutputHandler } from './jupyter/client.ts';
import { Kernel } from './jupyter/kernel.ts';
import { chooseKernelspec, installedKernelspecs, type Kernelspec } from './jupyter/kernelspec.ts';
import { INTERPRETER_LIMITS } from './limits.ts';
import { countOomKills, describeKillOf } from './memory.ts';

/** Code to run, with its variables. */
interface Execution {
  readonly code: string;
  readonly sandboxEnv: EnvVariables;
  /** On top of the sandbox's variables, for this execution alone. */
  readonly env: EnvVariables;
}

/** A place where code runs, one execution at a time. Its kernel starts whenever one is needed. */
export class CodeContext {
  readonly id = randomUUID();
  private kernel?: Kernel;
  /** The kernel, while it was started ahead and no caller has come yet. */
  private warmKernel?: Kernel;
  /** The first caller's check of the warm kernel. Later callers wait for it too. */
  private adoption?: Promise<void>;
  private closed = false;
  private readonly oneAtATime = pLimit(1);

  constructor(
    readonly language: string,
    private readonly spec: Kernelspec,
    readonly cwd: string,
    /** Why the last kernel ended unasked, until an execution has said so. */
    private loss?: string,
  ) {}

  /** Starts its kernel before the sandbox has variables. */
  async warmUp(): Promise<void> {
    this.warmKernel = await this.start({});
  }

  /** Drops the warm kernel if it would ignore the sandbox's variables. */
  private async adopt(kernel: Kernel, sandboxEnv: EnvVariables): Promise<void> {
    if (kernel.endReason || (await kernel.adopt(sandboxEnv)) || kernel !== this.kernel) return;
    kernel.stop("it started without the sandbox's variables");
    this.kernel = undefined;
  }

  /** The kernel, once it is ready. One that has ended is replaced. */
  private async start(sandboxEnv: EnvVariables): Promise<Kernel> {
    if (this.warmKernel) this.adoption = this.adopt(this.warmKernel, sandboxEnv);
    this.warmKernel = undefined;
    await this.adoption;
    if (this.closed) throw new InterpreterError('notFound', `Context ${this.id} was removed`);
    if (!this.kernel || this.kernel.endReason) {
      this.loss = this.kernel?.endReason ?? this.loss;
      this.kernel = new Kernel(this.spec, this.cwd, sandboxEnv);
    }
    const { kernel } = this;
    await kernel.ready;
    return kernel;
  }

  /**
   * Starts the kernel, and returns the execution ready to run. All that can fail with an HTTP
   * status happens here.
   */
  async prepare(execution: Execution): Promise<PreparedExecution> {
    if (!this.spec.takesVariables && Object.keys(execution.env).length > 0) {
      throw new InterpreterError(
        'invalid',
        `The ${this.language} kernel cannot take variables for one execution. Set them on the sandbox.`,
      );
    }
    await this.start(execution.sandboxEnv);

    return (emit, signal) =>
      this.oneAtATime(() =>
        this.execute(execution, emit, signal).catch((error: unknown) => {
          if (!(error instanceof InterpreterError)) throw error;
          return emit(errorEvent('KernelEnded', error.message));
        }),
      );
  }

  /** Drops the kernel with its state. The next execution starts another. */
  restart(): void {
    this.kernel?.stop('its context was restarted');
    this.kernel = this.loss = undefined;
  }

  close(): void {
    this.closed = true;
    this.kernel?.stop('its context was removed');
  }

  private async execute(
    { code, env, sandboxEnv }: Execution,
    ...[emit, signal]: Parameters<PreparedExecution>
  ) {
    if (signal.aborted) return;
    const kernel = await this.start(sandboxEnv);
    if (this.loss) {
      const notice = `This runs in a new kernel, without earlier state. The last one ended: ${this.loss}\n`;
      this.loss = undefined;
      await emit(outputEvent('stderr', notice, new Date()));
    }
    if (signal.aborted) return;

    // Variables travel beside the code, never in it.
    const metadata = { sandbar: { sandboxEnv: kernel.takeEnvChanges(sandboxEnv), env } };
    const forward: OutputHandler = async (message) => {
      const event = toEvent(message, new Date());
      if (event) await emit(event);
    };
    const buffer = this.spec.bundled
      ? undefined
      : new OutputBuffer(forward, INTERPRETER_LIMITS.unreadBytes);
    const earlierOomKills = countOomKills();
    await kernel.execute(code, metadata, signal, buffer?.take.bind(buffer) ?? forward);
    if (countOomKills() > earlierOomKills) {
      await emit(outputEvent('stderr', `sandbar: ${describeKillOf('a process')}\n`, new Date()));
    }
    if (buffer && buffer.droppedBytes > 0) {
      const value = `${buffer.droppedBytes} bytes of output were left out: the ${this.language} kernel printed faster than the caller read`;
      await emit(errorEvent('OutputTooLarge', value));
    }
  }
}

/** Where code runs unless its context names another directory. */
export const DEFAULT_CWD = '/home/user';

const ALIASES = new Map([
  ['js', 'javascript'],
  ['ts', 'typescript'],
]);

function canonicalLanguage(language: string): string {
  const name = language.trim().toLowerCase();
  return ALIASES.get(name) ?? name;
}

const findKernelspec = async (language: string) =>
  chooseKernelspec(await installedKernelspecs(), language);

/** The sandbox's contexts: a default one for each language, and those that callers create. */
export class CodeContexts {
  private readonly byId = new Map<string, CodeContext>();
  private readonly defaults = new Map<string, CodeContext>();

  /** `loss` says why an earlier server ended, with the state of its default contexts. */
  constructor(private readonly loss?: string) {}

  list(): CodeContext[] {
    return [...this.byId.values()];
  }

  get(id: string): CodeContext {
    const context = this.byId.get(id);
    if (!context) throw new InterpreterError('notFound', `Context ${id} was not found`);
    return context;
  }

  /** The context that code runs in when it names only its language. */
  async default(requested: string): Promise<CodeContext> {
    const language = canonicalLanguage(requested);
    const known = this.defaults.get(language);
    if (known) return known;
    const spec = await findKernelspec(language);
    // Another request may have made it meanwhile.
    const context =
      this.defaults.get(language) ??
      this.add(new CodeContext(language, spec, DEFAULT_CWD, this.loss));
    this.defaults.set(language, context);
    return context;
  }

  async create(requested: string, directory: string): Promise<CodeContext> {
    const language = canonicalLanguage(requested);
    const spec = await findKernelspec(language);
    const cwd = resolve(DEFAULT_CWD, directory.replace(/^~(?=\/|$)/, '.'));
    if (!(await stat(cwd).catch(() => undefined))?.isDirectory()) {
      throw new InterpreterError('invalid', `The cwd ${JSON.stringify(cwd)} is not a directory`);
    }
    if (this.byId.size - this.defaults.size >= INTERPRETER_LIMITS.contexts) {
      throw new InterpreterError(
        'tooMany',
        `A sandbox can have ${INTERPRETER_LIMITS.contexts} contexts besides the default ones. Remove one first.`,
      );
    }
    return this.add(new CodeContext(language, spec, cwd));
  }

  remove(id: string): void {
    const context = this.get(id);
    this.byId.delete(id);
    if (this.defaults.get(context.language) === context) this.defaults.delete(context.language);
    context.close();
  }

  private add(context: CodeContext): CodeContext {
    this.byId.set(context.id, context);
    return context;
  }
}
