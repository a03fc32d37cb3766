import { readdirSync } from 'node:fs';
import { setTimeout } from 'node:timers/promises';
import { SUPERVISOR_NAME } from '../../protocol/runtime/layout.ts';
import { readOptional } from '../../protocol/runtime/optional-file.ts';
import { errnoOf } from '../errors.ts';

/** What /proc says of one process. */
export interface ProcessRow {
  readonly pid: number;
  readonly parent: number;
  readonly session: number;
  /** The mark that it inherited, kept in its limit of file locks. See `set_mark` in launcher/spawn.c. */
  readonly mark?: number;
}

/** A command's own process, which leads its session, and the mark that its descendants inherit. */
export type TreeRoot = { readonly pid: number; readonly mark: number };

const KILL_WAIT_MS = 2000;
const KILL_ROUND_MS = 5;

/** Whether a process is PID 1, the launcher, the runtime or the supervisor. */
export const isSystemProcess = ({
  pid,
  parent,
  name,
}: Pick<ProcessRow, 'pid' | 'parent'> & { readonly name: string }): boolean =>
  [1, process.ppid, process.pid].includes(pid) ||
  (parent === process.ppid && name === SUPERVISOR_NAME);

/** The fields of /proc/<pid>/stat after the name, which may hold anything, parentheses too. */
export const statFields = (stat: string): string[] =>
  stat.slice(stat.lastIndexOf(')') + 2).split(' ');

/**
 * Parses /proc/<pid>/stat and limits. Gives undefined for a process that has ended, even if it is
 * not yet reaped.
 */
export function parseProcess(stat: string, limits: string): ProcessRow | undefined {
  const fields = statFields(stat);
  const [state, parent, , session] = fields;
  const threads = Number(fields[17]);
  if (session === undefined || (state === 'Z' && threads <= 1)) return undefined;
  const mark = /^Max file locks +(\d+)/m.exec(limits)?.[1];
  return {
    pid: parseInt(stat),
    parent: Number(parent),
    session: Number(session),
    mark: mark === undefined ? undefined : Number(mark),
  };
}

/**
 * The PIDs of a command's processes: those in its session or with its mark, and all that descends
 * from them.
 */
export function treeOf(root: TreeRoot, rows: readonly ProcessRow[]): number[] {
  const seeds = rows.filter(({ session, mark }) => session === root.pid || mark === root.mark);
  const members = new Set(seeds.map(({ pid }) => pid));
  for (const member of members) {
    for (const { pid, parent } of rows) if (parent === member) members.add(pid);
  }
  return [...members];
}

export const listPids = (): number[] =>
  readdirSync('/proc')
    .filter((name) => /^\d+$/.test(name))
    .map(Number);

export function readProcesses(): ProcessRow[] {
  return listPids().flatMap(
    (pid) =>
      parseProcess(readOptional(`/proc/${pid}/stat`), readOptional(`/proc/${pid}/limits`)) ?? [],
  );
}

/**
 * Signals a command's processes, and returns how many there were. If one refuses, the others are
 * still signalled before it throws.
 */
export function signalTree(root: TreeRoot, signal: NodeJS.Signals): number {
  const members = treeOf(root, readProcesses());
  let refusal: unknown;
  for (const pid of members) {
    try {
      process.kill(pid, signal);
    } catch (error) {
      if (errnoOf(error) !== 'ESRCH') refusal = error;
    }
  }
  if (refusal) throw refusal;
  return members.length;
}

/**
 * Kills a command's processes. It repeats, to catch what forked meanwhile, and resolves once they
 * have let go of their ports.
 */
export async function killTree(root: TreeRoot): Promise<void> {
  const deadline = performance.now() + KILL_WAIT_MS;
  while (signalTree(root, 'SIGKILL') > 0 && performance.now() < deadline) {
    await setTimeout(KILL_ROUND_MS);
  }
}
