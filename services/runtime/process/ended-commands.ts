import { RUNTIME_LIMITS } from '../limits.ts';
import type { EndingRecord } from '../supervisor/records.ts';
import type { Supervisor } from '../supervisor/supervisor.ts';
import { readEnding } from './events.ts';
import type { RunningCommand } from './running-command.ts';
import type { ExitReport } from './spawned.ts';

/** A command that a client can connect to. */
export interface Connectable {
  readonly command: Pick<RunningCommand, 'pid' | 'attach'>;
  readonly tag?: string;
}

/** A command that has just ended. */
interface EndedCommand extends Connectable {
  readonly command: RunningCommand;
  readonly report: ExitReport;
}

/**
 * The newest commands of one supervisor that have ended. Each keeps its unread output until a client
 * has had its end, and from then on only its ending. The supervisor has a record of both.
 */
export class EndedCommands {
  /** By their keys in the supervisor, in the order in which they ended. */
  readonly #all = new Map<string, Connectable>();
  readonly #unread = new Map<string, EndedCommand>();
  readonly #endings = new Set<string>();

  constructor(private readonly supervisor: Supervisor) {
    for (const [key, { record }] of supervisor.found) {
      if (record?.kind === 'ending') this.#addEnding(key, record);
    }
  }

  get all(): Iterable<Connectable> {
    return this.#all.values();
  }

  add(key: string, ended: EndedCommand): void {
    this.#all.set(key, ended);
    this.#unread.set(key, ended);
    const [oldest] = this.#unread.keys();
    if (this.#unread.size > RUNTIME_LIMITS.unreadEndings) this.keepOnlyEnding(oldest!);
  }

  keepOnlyEnding(key: string): void {
    const ended = this.#unread.get(key);
    if (!ended) return;
    this.#unread.delete(key);
    const { command, tag, report } = ended;
    const ending = { kind: 'ending', pid: command.pid, tag, report, ...command.discard() } as const;
    void this.supervisor.keep(key, ending);
    this.#addEnding(key, ending);
  }

  /** Frees the unread output of all, once their supervisor has gone. */
  discard(): void {
    for (const { command } of this.#unread.values()) command.discard();
    this.#unread.clear();
  }

  #addEnding(key: string, ending: EndingRecord): void {
    const { pid, tag } = ending;
    this.#all.set(key, { command: { pid, attach: () => readEnding(ending) }, tag });
    this.#endings.add(key);
    if (this.#endings.size <= RUNTIME_LIMITS.endings) return;
    const [oldest] = this.#endings;
    this.#endings.delete(oldest!);
    this.#all.delete(oldest!);
    this.supervisor.forget(oldest!);
  }
}
