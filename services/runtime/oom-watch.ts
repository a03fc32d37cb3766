import { writeFileSync } from 'node:fs';
import { totalmem } from 'node:os';
import { afterAwake } from '../protocol/runtime/awake.ts';
import { describeOomKill, EARLY_KILLS_FILE, MemoryCgroup } from '../protocol/runtime/memory.ts';
import { readOptional } from '../protocol/runtime/optional-file.ts';
import { toRuntimeError } from './errors.ts';
import type { RuntimeLog } from './log.ts';
import type { ProcessExit } from './process/spawned.ts';
import {
  isSystemProcess,
  readProcesses,
  treeOf,
  type ProcessRow,
  type TreeRoot,
} from './process/tree.ts';

/** A process that could be killed for memory. */
interface OomCandidate extends ProcessRow {
  readonly name: string;
  /** The kernel's measure: its resident bytes, and a thousandth of the limit for each point of `oom_score_adj`. */
  readonly badness: number;
}

const SIGKILL_BIT = 1n << 8n;

const statusOf = (pid: number) => readOptional(`/proc/${pid}/status`);

/** The sandbox's processes, in the order in which the kernel would kill them. */
function rankCandidates(limitBytes: number): OomCandidate[] {
  const candidates = readProcesses().map((row) => {
    const status = statusOf(row.pid);
    const residentBytes = Number(/^VmRSS:\s+(\d+) kB$/m.exec(status)?.[1] ?? 0) * 1024;
    const adjustment = Number(readOptional(`/proc/${row.pid}/oom_score_adj`));
    const name = /^Name:\t(.*)$/m.exec(status)?.[1] ?? '';
    return { ...row, name, badness: residentBytes + (adjustment * limitBytes) / 1000 };
  });
  return candidates.sort((a, b) => b.badness - a.badness);
}

/** Whether it is gone, or has had SIGKILL and is still letting go of its memory. */
function isGoneOrKilled(pid: number): boolean {
  const pending = /^ShdPnd:\s+([0-9a-f]+)$/m.exec(statusOf(pid))?.[1];
  return pending === undefined || (BigInt(`0x${pending}`) & SIGKILL_BIT) !== 0n;
}

const hasEnded = (pid: number): boolean => !/^State:\s+[^ZX\s]/m.test(statusOf(pid));

/** How a shell exits when the last thing that it ran got SIGKILL. */
const CHILD_KILLED = 128 + 9;

/** A running command that is told of kills. */
interface Listener {
  readonly tell: (message: string) => void;
  /** The last kill that it was told of, and whether the victim was the command's own process. */
  told?: { readonly message: string; readonly wasItself: boolean };
}

/** A kill whose victim is not known. */
interface UnattributedKill {
  readonly message: string;
  /** The commands that were running, and have not been told. */
  readonly untold: Set<Listener>;
}

/** Decides which commands hear of a kill for memory, and whose failure it explains. */
export class OomReports {
  readonly #listeners = new Map<TreeRoot, Listener>();
  readonly #unattributed = new Set<UnattributedKill>();

  get hasCommands(): boolean {
    return this.#listeners.size > 0;
  }

  started(command: TreeRoot, tell: Listener['tell']): void {
    this.#listeners.set(command, { tell });
  }

  /** Tells the victim's command, and no other, of a kill. `processes` are from before the kill. */
  killed(pid: number, processes: readonly ProcessRow[], message: string): void {
    for (const [command, listener] of this.#listeners) {
      if (treeOf(command, processes).includes(pid)) tell(listener, message, pid === command.pid);
    }
  }

  /**
   * Notes a kill whose victim is not known. A command that now ends by SIGKILL is taken for the
   * victim. If none has by the time that the returned function is called, all that were running are
   * told.
   */
  killedUnknown(message: string): () => void {
    const kill = { message, untold: new Set(this.#listeners.values()) };
    this.#unattributed.add(kill);
    return () => {
      if (!this.#unattributed.delete(kill)) return;
      for (const listener of kill.untold) tell(listener, message, false);
    };
  }

  /**
   * Notes a command's end, and returns the kill that explains it, if any. `wasAsked` says that the
   * runtime itself killed the command.
   */
  ended(command: TreeRoot, { code, signal }: ProcessExit, wasAsked: boolean): string | undefined {
    const listener = this.#listeners.get(command)!;
    this.#listeners.delete(command);
    const gotSigkill = signal === 'SIGKILL' && !wasAsked;
    for (const kill of this.#unattributed) {
      if (!kill.untold.delete(listener)) continue;
      const isVictim = (gotSigkill || code === CHILD_KILLED) && !listener.told?.wasItself;
      if (isVictim) this.#unattributed.delete(kill);
      if (isVictim || code !== null) tell(listener, kill.message, isVictim);
    }
    const { told } = listener;
    return (code === null ? told?.wasItself : code !== 0) ? told?.message : undefined;
  }
}

function tell(listener: Listener, message: string, wasItself: boolean): void {
  if (!listener.told?.wasItself) listener.told = { message, wasItself };
  listener.tell(message);
}

const MiB = 2 ** 20;
/** The next check comes before a process that grows this fast could reach the limit. */
const FILL_BYTES_PER_MS = 4 * MiB;
const INTERVAL_MS = { least: 20, leastToKillEarly: 5, most: 2000 };
/** Processes are ranked anew when the use has moved by this share of the limit. */
const RANKING_STEP = 1 / 32;
/** How long a victim has to end, before its kill is told to all commands. */
const VICTIM_END_MS = 2000;

/** How far below the limit the runtime kills, where the kernel would kill everything. */
const earlyKillMarginBytes = (limitBytes: number) => Math.min(limitBytes / 8, 128 * MiB);

/**
 * Notices kills for memory. The kernel only counts them, so while memory is short this keeps the
 * processes ranked as the kernel would, and takes the first for the victim if it is gone.
 */
export class OomWatch {
  readonly #reports = new OomReports();
  readonly #cgroup = MemoryCgroup.within(readOptional(`/proc/${process.ppid}/cgroup`));
  #kills = this.#cgroup.oomKills();
  #ranking: { candidates: OomCandidate[]; atUsedBytes: number } = {
    candidates: [],
    atUsedBytes: 0,
  };
  #earlyKills = Number(readOptional(EARLY_KILLS_FILE));
  #lastEarlyVictim?: number;
  #timer?: NodeJS.Timeout;

  constructor(private readonly log: RuntimeLog) {}

  /** Checks the memory now, and from then on. */
  start(): void {
    this.#check();
  }

  /**
   * Tells a command of the kills that concern it. Returns the function to call at its end, which
   * gives the kill that explains that end.
   */
  follow(command: TreeRoot, tell: (message: string) => void) {
    // What was killed before it started is not its concern.
    this.#countKills();
    const wasIdle = !this.#reports.hasCommands;
    this.#reports.started(command, tell);
    if (wasIdle) this.#checkIn(INTERVAL_MS.leastToKillEarly);
    return (exit: ProcessExit, wasAsked: boolean): string | undefined => {
      this.#countKills();
      return this.#reports.ended(command, exit, wasAsked);
    };
  }

  #checkIn(delayMs: number): void {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#check(), delayMs).unref();
  }

  #check(): void {
    const ownLimit = this.#cgroup.limitBytes();
    // /proc/meminfo misses a resize while the node agent is down.
    const limitBytes = Number.isFinite(ownLimit) ? ownLimit : totalmem();
    const { usedBytes } = this.#cgroup.usage();
    const mustKillEarly = this.#cgroup.killsWholeGroup();
    const roomBytes =
      limitBytes - usedBytes - (mustKillEarly ? earlyKillMarginBytes(limitBytes) : 0);
    const leastMs = mustKillEarly ? INTERVAL_MS.leastToKillEarly : INTERVAL_MS.least;
    const isNeeded = mustKillEarly || this.#reports.hasCommands;
    const dueMs = isNeeded ? Math.max(roomBytes / FILL_BYTES_PER_MS, leastMs) : Infinity;
    this.#checkIn(Math.min(dueMs, INTERVAL_MS.most));

    this.#countKills();
    if (mustKillEarly && roomBytes <= 0) this.#killEarly(limitBytes);
    else if (Math.abs(usedBytes - this.#ranking.atUsedBytes) > limitBytes * RANKING_STEP) {
      const candidates = usedBytes > limitBytes / 2 ? rankCandidates(limitBytes) : [];
      // After a kill meanwhile, only the older ranking is sure to hold its victim.
      this.#countKills();
      this.#ranking = { candidates, atUsedBytes: usedBytes };
    }
  }

  #countKills(): void {
    const kills = this.#cgroup.oomKills();
    if (kills <= this.#kills) return;
    const { candidates } = this.#ranking;
    const victims = candidates
      .slice(0, kills - this.#kills)
      .filter(({ pid }) => isGoneOrKilled(pid));
    for (const victim of victims) this.#report(victim, candidates);
    if (victims.length < kills - this.#kills) {
      const message = describeOomKill('a process', this.#cgroup.limitBytes());
      this.log.write('warn', 'Out of memory', { reason: message });
      afterAwake(VICTIM_END_MS, this.#reports.killedUnknown(message));
    }
    this.#kills = kills;
    this.#ranking = { candidates: [], atUsedBytes: 0 };
  }

  #report({ pid, name }: OomCandidate, candidates: readonly OomCandidate[]): void {
    const victim = `process ${pid} (${JSON.stringify(name)})`;
    const message = describeOomKill(victim, this.#cgroup.limitBytes());
    this.log.write('warn', 'Out of memory', { pid, reason: message });
    this.#reports.killed(pid, candidates, message);
  }

  /**
   * Kills one process before the kernel would kill the whole container. Only the node agent can
   * stop the kernel from doing that, and some pods have none.
   */
  #killEarly(limitBytes: number): void {
    if (this.#lastEarlyVictim && !hasEnded(this.#lastEarlyVictim)) return;
    // It may have ended only after the use was read.
    if (this.#lastEarlyVictim) return void (this.#lastEarlyVictim = undefined);
    const candidates = rankCandidates(limitBytes);
    const victim = candidates.find((candidate) => !isSystemProcess(candidate));
    if (!victim) return;
    try {
      writeFileSync(EARLY_KILLS_FILE, `${++this.#earlyKills}`);
    } catch {
      // A full tmpfs only costs the interpreter the cause.
    }
    try {
      process.kill(victim.pid, 'SIGKILL');
      this.#report(victim, candidates);
    } catch (error) {
      const reason = toRuntimeError(error).message;
      this.log.write('error', 'Process was not killed', { pid: victim.pid, reason });
    }
    this.#lastEarlyVictim = victim.pid;
  }
}
