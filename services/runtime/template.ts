import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { backoffMs, type Backoff } from '../platform/async/retry.ts';
import { afterAwake } from '../protocol/runtime/awake.ts';
import {
  STARTUP_STATUS,
  type BuildContext,
  type StartCommands,
} from '../protocol/runtime/build.ts';
import { readOptional } from '../protocol/runtime/optional-file.ts';
import type { ContainerInfo } from './container.ts';
import { toRuntimeError } from './errors.ts';
import { commandEnvironment, programFor, workdirFor } from './process/environment.ts';
import { describeExit, discard, drain } from './process/spawned.ts';
import type { Supervisor } from './supervisor/supervisor.ts';

const TEMPLATE_FILE = '/etc/sandbar/template.json';

/**
 * A template's start and ready commands, with the user, workdir and variables that they run with.
 */
export type TemplateStart = StartCommands & BuildContext;

/** What a build leaves among the sandbox's files, so that it follows them into every copy. */
export interface TemplateFile extends BuildContext {
  readonly version: 1;
  /** The start commands. They keep their user and workdir through later builds. */
  readonly start?: TemplateStart;
  /** During a build, the names in `env` that its base had sealed. They stay out of the finished files. */
  readonly sealedNames?: readonly string[];
}

/** Reads the template's file, or gives undefined in a sandbox that no build made. */
export function readTemplateFile(): TemplateFile | undefined {
  const text = readOptional(TEMPLATE_FILE);
  if (!text) return undefined;
  try {
    const file = JSON.parse(text) as TemplateFile;
    if (file.version === 1) return file;
  } catch {
    // The parser's message would quote the variables.
  }
  throw new Error(`${TEMPLATE_FILE} is damaged, or is from a newer release`);
}

export function writeTemplateFile(file: TemplateFile): void {
  mkdirSync(dirname(TEMPLATE_FILE), { recursive: true });
  writeFileSync(TEMPLATE_FILE, JSON.stringify(file), { mode: 0o600 });
}

const READY_WITHIN_MINUTES = 10;
const READY_BACKOFF: Backoff = { firstMs: 50, maxMs: 1000, factor: 1.5 };
const QUOTED_BYTES = 400;

/** The SDKs' `waitForPort` runs `ss`, which E2B installs in every image, and we do not. */
const STAND_IN_SS = `command -v ss >/dev/null || ss() {
  cat /proc/net/tcp /proc/net/tcp6 /proc/net/udp /proc/net/udp6 2>/dev/null |
    while read -r slot address peer state rest; do
      case $state in 0A | 07) port=$((0x\${address#*:})) ;; *) continue ;; esac
      case "$*" in *":$port") ;; *sport*) continue ;; esac
      echo "LISTEN 0 0 *:$port *:*"
    done
}
`;

/** Where a template's commands run. */
interface StartPlace {
  readonly supervisor: Supervisor;
  readonly container: ContainerInfo;
}

/** Is told how the start and ready commands are doing. */
interface StartObserver {
  /** What the start command prints. */
  readonly output: (bytes: Buffer) => void;
  /** Why the ready command has not passed, after each try. */
  readonly waiting: (why: string) => void;
}

/**
 * Runs a script in a login shell, and resolves at its end with what went wrong, if anything did.
 */
async function run(
  script: string,
  start: TemplateStart,
  { supervisor, container }: StartPlace,
  output?: StartObserver['output'],
): Promise<string | undefined> {
  const { variables, loginVariables: login, users } = container;
  const user = users.find(start.user);
  // It may run before the claim, and what it starts is shared by all of the template's sandboxes.
  const sandbox = { E2B_SANDBOX: 'true' };
  const spec = {
    argv: [programFor('/bin/bash'), '-l', '-c', script],
    env: commandEnvironment({ container: variables, user, sandbox, request: start.env, login }),
    cwd: workdirFor(undefined, { user, defaultWorkdir: start.workdir }),
    identity: user.isSelf ? undefined : [user.uid, ...users.groupsOf(user)],
    stdin: false,
  };
  const shell = await supervisor.spawn(spec, { kind: output ? 'start' : 'check' });
  let tail = Buffer.alloc(0);
  drain(shell, (bytes) => {
    tail = Buffer.concat([tail, bytes]).subarray(-QUOTED_BYTES);
    output?.(bytes);
  });
  const exit = await shell.exited;
  // A server that the start command has put in the background still writes to these pipes.
  if (exit.code === 0 && output) return undefined;
  await shell.stdio.finish(true);
  discard(shell);
  const said = `${tail}`.trim();
  return exit.code === 0 ? undefined : describeExit(exit).status + (said && `: ${said}`);
}

/** Runs the start command, and resolves when the ready command passes. */
export async function runStartCommands(
  start: TemplateStart,
  place: StartPlace,
  observer: StartObserver,
): Promise<void> {
  const { startCmd, readyCmd } = start;
  const failed = Promise.withResolvers<never>();
  let isOver = false;
  let last = 'it has not ended';

  async function poll(script: string): Promise<void> {
    for (let polls = 0; !isOver; polls++) {
      const problem = await run(script, start, place);
      if (!problem || isOver) return;
      observer.waiting(`Waiting for the ready command to pass: ${(last = problem)}`);
      await sleep(backoffMs(polls, READY_BACKOFF));
    }
  }
  const fail = (message: string) => failed.reject(new Error(message));
  const cancelDeadline = afterAwake(READY_WITHIN_MINUTES * 60_000, () =>
    fail(`The ready command did not pass within ${READY_WITHIN_MINUTES} minutes: ${last}`),
  );
  if (startCmd) {
    void run(startCmd, start, place, observer.output)
      .catch((error: Error) => error.message)
      .then((problem) => problem && fail(`The start command failed: ${problem}`));
  }
  try {
    // With no ready command, this is still long enough to see a start command that cannot run.
    await Promise.race([
      failed.promise,
      readyCmd ? poll(STAND_IN_SS + readyCmd) : sleep(READY_BACKOFF.maxMs),
    ]);
  } finally {
    isOver = true;
    cancelDeadline();
  }
}

/** Writes a start command's output to the container's log. */
export const logStartOutput = (bytes: Buffer): void => void process.stdout.write(bytes);

const STARTUP_KEY = 'startup';

/** Runs a built template's start commands, in a tree that was started afresh. */
export class TemplateStartup {
  /** Why the sandbox must not be handed out yet, as the answer to `/health`. */
  notReady?: { readonly code: number; readonly message: string };

  /** It goes on from where an earlier runtime was, which the supervisor knows. */
  constructor(start: TemplateStart, place: StartPlace) {
    const { supervisor } = place;
    const earlier = supervisor.found.get(STARTUP_KEY)?.record;
    if (earlier?.kind === 'startup' && earlier.isReady) return;
    const startCmd = earlier ? undefined : start.startCmd;
    void supervisor.keep(STARTUP_KEY, { kind: 'startup', isReady: false });

    const waiting = (message: string) =>
      (this.notReady = { code: STARTUP_STATUS.waiting, message });
    waiting('Waiting for the ready command to pass');
    runStartCommands({ ...start, startCmd }, place, { output: logStartOutput, waiting }).then(
      () => {
        this.notReady = undefined;
        void supervisor.keep(STARTUP_KEY, { kind: 'startup', isReady: true });
      },
      (error) =>
        (this.notReady = { code: STARTUP_STATUS.failed, message: toRuntimeError(error).message }),
    );
  }
}
