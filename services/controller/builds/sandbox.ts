import { once } from 'node:events';
import type { IncomingMessage } from 'node:http';
import { pipeline } from 'node:stream/promises';
import { Code, ConnectError } from '@connectrpc/connect';
import { z } from 'zod';
import { ANNOTATION } from '../../../crds/labels.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { accessTokenOf } from '../../domain/sandbox/claim-record.ts';
import { streamCommand, type SandboxProcess } from '../../domain/sandbox/command.ts';
import type { SandboxDeps } from '../../domain/sandbox/deps.ts';
import { forcedPauseOf } from '../../domain/sandbox/forced-pause.ts';
import { stateOf } from '../../domain/sandbox/lifecycle.ts';
import { holdsAddress, mainContainerStatusOf } from '../../domain/sandbox/pod.ts';
import { requestTo, sandboxAddress } from '../../domain/sandbox/runtime-client.ts';
import { whenSeen } from '../../domain/sandbox/wait.ts';
import { keyOf } from '../../platform/kube/resources.ts';
import {
  SEALED_ENV_FILE,
  TEMPLATE_START_PATH,
  type BuildContext,
  type BuilderCall,
  type StartCommands,
} from '../../protocol/runtime/build.ts';
import { LAUNCHER } from '../../protocol/runtime/layout.ts';
import { abbreviate, type BuildLog } from './log.ts';

const MAX_ANSWER_BYTES = 256 * 1024;
const MAX_QUOTED_CHARS = 1000;
const MAX_START_LINE_CHARS = 1024 * 1024;
const OLDER_RUNTIME = "its node's agent is of an older release. Build it again after the upgrade";
/** How long the cause of a lost connection, such as an OOM kill, may take to reach the status. */
const CAUSE_MS = 3000;

/** A step's failure that the sandbox itself has reported, so the sandbox was alive at the time. */
class ReportedFailure extends Error {}

/** Why a command did not succeed. */
interface CommandProblem {
  readonly message: string;
  /** Whether it exited by itself. A signal or a broken connection may mean that the sandbox has ended. */
  readonly hasExited: boolean;
}

const failureFor = ({ message, hasExited }: CommandProblem): Error =>
  hasExited ? new ReportedFailure(message) : new Error(message);

/** What `launcher build` prints. */
const BuilderAnswer = z.union([
  z.object({ error: z.string().transform((text) => text.slice(0, MAX_QUOTED_CHARS)) }),
  z.object({
    user: z.string().max(256),
    workdir: z.string().optional(),
    env: z.record(z.string(), z.string()),
    sealedEnv: z.string().optional(),
    hasStart: z.boolean().optional(),
  }),
]);

/** One line of the runtime's reply while it runs the start and ready commands. */
const StartLine = z.union([
  z.object({ log: z.string() }),
  z.object({ error: z.string().transform((text) => text.slice(0, MAX_QUOTED_CHARS)) }),
  z.object({ ready: z.literal(true) }),
]);

function parseAnswer<T>(schema: z.ZodType<T>, text: Buffer | string): T | undefined {
  try {
    return schema.parse(JSON.parse(`${text}`));
  } catch {
    return undefined;
  }
}

/** A failed call as Connect spells it, such as `invalid_argument: …`. */
function describeCallError(cause: unknown): string {
  const { code, rawMessage } = ConnectError.from(cause);
  const kind = Code[code].replace(/(?<=.)[A-Z]/g, '_$&').toLowerCase();
  return `${kind}: ${rawMessage.slice(0, MAX_QUOTED_CHARS)}`;
}

/**
 * The sandbox that a build runs in, and the calls that carry out steps there. It is the team's, so
 * what it answers goes only back into it, or into the build's log.
 */
export class BuildSandbox {
  #context: BuildContext & { readonly sealedEnv?: string; readonly hasStart?: boolean } = {
    user: 'root',
    env: {},
  };

  constructor(
    private readonly deps: SandboxDeps,
    readonly sandbox: Sandbox,
    private readonly log: BuildLog,
    private readonly signal: AbortSignal,
  ) {}

  /** The digest of the image that its node has found under the base's name. */
  imageDigest(): string {
    const pod = this.deps.pods.get(keyOf(this.sandbox));
    const imageId = pod && mainContainerStatusOf(pod)?.imageID;
    if (imageId === undefined) throw new Error('its sandbox was killed');
    return imageId.slice(imageId.lastIndexOf('@') + 1);
  }

  /** Carries out a RUN. Its errors have E2B's words, which E2B's own tests look for. */
  async run(command: string, user = this.#context.user): Promise<void> {
    const { workdir: cwd, env: envs } = this.#context;
    const process = { cmd: '/bin/bash', args: ['-l', '-c', command], cwd, envs };
    const problem = await this.#execute(process, user, this.log.stream());
    if (!problem) return;
    const { tail } = this.log;
    const message = `failed to run command '${abbreviate(command)}': ${problem.message}`;
    throw failureFor({ ...problem, message: message + (tail && `\n${tail}`) });
  }

  /** Has the runtime's builder carry out a call, and takes the user, workdir and variables from it. */
  async callBuilder(call: BuilderCall): Promise<void> {
    let stdout = Buffer.alloc(0);
    const process = { cmd: LAUNCHER, args: ['build', JSON.stringify(call)] };
    const problem = await this.#execute(process, 'root', (bytes) => {
      if (bytes && stdout.length < MAX_ANSWER_BYTES) stdout = Buffer.concat([stdout, bytes]);
    });
    const answer = parseAnswer(BuilderAnswer, stdout);
    if (!answer) throw problem ? failureFor(problem) : new Error('the sandbox gave no answer');
    if ('error' in answer) throw new ReportedFailure(answer.error);
    this.#context = answer;
  }

  /** Readies the base's files for the first step. Saved files also pass on their variables. */
  async begin({ inheritsEnv }: { inheritsEnv: boolean }): Promise<void> {
    await this.callBuilder({ verb: 'begin' });
    const { sealedEnv } = this.#context;
    if (!sealedEnv || !inheritsEnv) return;
    await this.callBuilder({ verb: 'inherit', env: this.#openEnv(sealedEnv) });
  }

  /**
   * Makes the files a template's. Variables that the base had sealed are sealed again. Resolves with
   * the annotations for those files: whether they have anything to start, and which master key sealed
   * the variables, if there are any.
   */
  async finish(commands: StartCommands): Promise<Record<string, string>> {
    const all = Object.entries(this.#context.env);
    await this.callBuilder({ verb: 'finish', ...commands });
    const env = Object.fromEntries(all.filter(([name]) => !Object.hasOwn(this.#context.env, name)));
    const annotations = { [ANNOTATION.hasStart]: `${this.#context.hasStart ?? true}` };
    if (Object.keys(env).length === 0) return annotations;
    const { keyring } = this.deps;
    const sealed = keyring.seal(JSON.stringify(env), this.#sealingContext);
    await this.upload(SEALED_ENV_FILE, [Buffer.from(sealed)]);
    return { ...annotations, [ANNOTATION.variablesKeyVersion]: `${keyring.current.version}` };
  }

  /** Has the runtime run the finished files' start command, and resolves once the ready command passes. */
  async runStartCommands(): Promise<void> {
    const request = requestTo(this.#address(), {
      method: 'POST',
      path: TEMPLATE_START_PATH,
      headers: { 'x-access-token': accessTokenOf(this.deps.keyring, this.sandbox) },
      signal: this.signal,
    });
    const output = this.log.stream();
    try {
      const [reply] = (await once(request.end(), 'response')) as [IncomingMessage];
      request.on('error', () => {});
      if (reply.statusCode === 404) throw new ReportedFailure(OLDER_RUNTIME);
      if (reply.statusCode !== 200)
        throw new Error(`the runtime refused the start command, with status ${reply.statusCode}`);
      let rest = '';
      for await (const text of reply.setEncoding('utf8')) {
        const lines = `${rest}${text}`.split('\n');
        rest = lines.pop()?.slice(0, MAX_START_LINE_CHARS) ?? '';
        for (const line of lines.flatMap((each) => parseAnswer(StartLine, each) ?? [])) {
          if ('ready' in line) return;
          if ('error' in line) throw new ReportedFailure(line.error);
          output(Buffer.from(line.log));
        }
      }
      throw new Error('the runtime hung up');
    } finally {
      output();
      request.destroy();
    }
  }

  /** Whether its pod still runs. */
  get isAlive(): boolean {
    return !!this.deps.sandboxes.get(keyOf(this.sandbox)) && this.#hasPod();
  }

  /** A copy of the files in another namespace, as of a published template, must not open. */
  get #sealingContext(): string {
    return `build variables ${this.sandbox.metadata.namespace}`;
  }

  #openEnv(text: string): BuildContext['env'] {
    try {
      return JSON.parse(this.deps.keyring.open(text, this.#sealingContext));
    } catch {
      throw new ReportedFailure(
        `the base's ${SEALED_ENV_FILE} is damaged, is another team's, or its master key is gone. Build the base again, with skipCache`,
      );
    }
  }

  /** Writes a file, as root. */
  async upload(path: string, content: Iterable<Buffer> | AsyncIterable<Buffer>): Promise<void> {
    const request = requestTo(this.#address(), {
      method: 'POST',
      path: `/files?${new URLSearchParams({ path, username: 'root' })}`,
      headers: {
        'x-access-token': accessTokenOf(this.deps.keyring, this.sandbox),
        'content-type': 'application/octet-stream',
      },
      signal: this.signal,
    });
    const replied = once(request, 'response') as Promise<[IncomingMessage]>;
    // The pipeline has the cause, where the request only says that it was cut off.
    replied.catch(() => {});
    await pipeline(content, request);
    const [{ statusCode }] = await replied;
    request.on('error', () => {}).destroy();
    if (statusCode === 507) throw new ReportedFailure("the sandbox's disk is full");
    if (statusCode !== 200) {
      throw new ReportedFailure(`the sandbox refused the files, with status ${statusCode}`);
    }
  }

  /** The error to report for a failed step: the sandbox's end if it has ended, and else `error`. */
  async explain(error: unknown): Promise<unknown> {
    const sandboxEnd = (): Error | undefined => {
      const current = this.deps.sandboxes.get(keyOf(this.sandbox));
      if (!current || current.metadata.deletionTimestamp)
        return new Error('its sandbox was killed');
      const forced = forcedPauseOf(current);
      if (forced) return new Error(`its sandbox was stopped. ${forced.message}`);
      const hasEnded = stateOf(current, Date.now()) === 'dead';
      return hasEnded ? new Error(`its sandbox has ended. ${current.status?.message}`) : undefined;
    };
    const waitMs = error instanceof ReportedFailure && this.#hasPod() ? 0 : CAUSE_MS;
    return (await whenSeen(this.deps, sandboxEnd, Date.now() + waitMs)) ?? error;
  }

  #hasPod(): boolean {
    return holdsAddress(this.deps.pods.get(keyOf(this.sandbox)), this.sandbox);
  }

  /** Throws if the pod is gone, since its address may be a stranger's by now. */
  #address() {
    const podInfo = this.sandbox.status?.podInfo;
    if (!podInfo || !this.#hasPod()) throw new Error('its pod has ended');
    return sandboxAddress(podInfo);
  }

  /** Runs a process with its stderr in the log, and resolves with what went wrong, if anything did. */
  async #execute(
    process: SandboxProcess,
    user: string,
    stdout: (bytes?: Uint8Array) => void,
  ): Promise<CommandProblem | undefined> {
    this.#address();
    const streams = { stdout, stderr: this.log.stream() };
    try {
      const end = await streamCommand(this.deps.keyring, this.sandbox, {
        process,
        user,
        signal: this.signal,
        onOutput: (stream, bytes) => streams[stream](bytes),
      });
      if (!end) return { message: 'the runtime hung up', hasExited: false };
      if (end.exitCode === 0) return undefined;
      return { message: abbreviate(end.status), hasExited: end.exitCode > 0 };
    } catch (cause) {
      return { message: `command failed: ${describeCallError(cause)}`, hasExited: false };
    } finally {
      for (const stream of Object.values(streams)) stream();
    }
  }
}
