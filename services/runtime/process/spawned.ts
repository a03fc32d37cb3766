import { constants } from 'node:os';
import type { Variables } from '../variables.ts';
import type { Stdio, TerminalSize } from './stdio.ts';

/** What to run, as whom, and where. */
export interface SpawnSpec {
  readonly argv: readonly string[];
  readonly env: Variables;
  readonly cwd: string;
  /** The uid, then the groups with the primary one first. Absent keeps the runtime's own. */
  readonly identity?: readonly number[];
  readonly terminal?: TerminalSize;
  readonly stdin: boolean;
  /** Has the supervisor keep the output until it is released, for any later runtime. */
  readonly isSpooled?: boolean;
}

/** How a process ended: with a code, by a signal, or in a way that is not known. */
export type ProcessExit =
  { code: number; signal: null } | { code: null; signal: NodeJS.Signals | null };

/** The end of a process whose supervisor was killed. It may well run on. */
export const UNKNOWN_EXIT: ProcessExit = { code: null, signal: null };

/** Reads a status of `waitpid`. */
export function exitOf(status: number): ProcessExit {
  const number = status & 0x7f;
  if (number === 0) return { code: status >> 8, signal: null };
  const name = Object.entries(constants.signals).find(([, each]) => each === number)?.[0];
  return { code: null, signal: (name ?? `signal ${number}`) as NodeJS.Signals };
}

/** A process that has been started. */
export interface SpawnedProcess {
  readonly pid: number;
  /** A random number that every descendant inherits, so that a kill finds them all. */
  readonly mark: number;
  readonly stdio: Stdio;
  readonly exited: Promise<ProcessExit>;
  /** Has the supervisor drop its record, its status and its pipes. */
  forget(): void;
}

/** Passes a process's output on for as long as anything writes it, and then forgets the process. */
export function drain(process: SpawnedProcess, onOutput: (bytes: Buffer) => void): void {
  process.stdio.read((_channel, bytes) => onOutput(bytes));
  void Promise.all([process.exited, process.stdio.closed]).then(() => discard(process));
}

/** Closes a process's pipes, and forgets it. */
export function discard(process: SpawnedProcess): void {
  process.stdio.close();
  process.forget();
}

/** A command's end, as the `end` event tells it. */
export interface ExitReport {
  readonly exitCode: number;
  readonly exited: boolean;
  readonly status: string;
  readonly error?: string;
}

const SIGNAL_NAMES: Partial<Record<NodeJS.Signals, string>> = {
  SIGABRT: 'aborted',
  SIGBUS: 'bus error',
  SIGFPE: 'floating point exception',
  SIGHUP: 'hangup',
  SIGILL: 'illegal instruction',
  SIGINT: 'interrupt',
  SIGKILL: 'killed',
  SIGPIPE: 'broken pipe',
  SIGQUIT: 'quit',
  SIGSEGV: 'segmentation fault',
  SIGTERM: 'terminated',
};

/** An exit in the words of E2B's envd. The JS SDK shows `error` to its users, so a known cause goes there. */
export function describeExit({ code, signal }: ProcessExit, cause?: string): ExitReport {
  const errorFor = (status: string) => (cause ? `${status}: ${cause}` : status);
  if (code === null) {
    const status = signal
      ? `signal: ${SIGNAL_NAMES[signal] ?? signal}`
      : "unknown: the sandbox's supervisor was killed";
    return { exitCode: -1, exited: false, status, error: errorFor(status) };
  }
  const status = `exit status ${code}`;
  return { exitCode: code, exited: true, status, error: code === 0 ? undefined : errorFor(status) };
}
