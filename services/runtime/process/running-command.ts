import { afterAwake } from '../../protocol/runtime/awake.ts';
import { RUNTIME_LIMITS } from '../limits.ts';
import type { OomWatch } from '../oom-watch.ts';
import { MirroredRecord } from '../supervisor/mirror.ts';
import type { EndingRecord, ProgressRecord } from '../supervisor/records.ts';
import type { Supervisor } from '../supervisor/supervisor.ts';
import {
  dataEvent,
  encodeOutput,
  joinOutput,
  lossEvent,
  noticeEvent,
  repeatEvent,
  type CommandEvent,
} from './events.ts';
import { Broadcast, type OutputReader } from './output.ts';
import { describeExit, type ExitReport, type SpawnedProcess } from './spawned.ts';
import type { OutputChannel, Stdio } from './stdio.ts';
import { killTree, signalTree } from './tree.ts';
import type { OutputChunk, UnreadBudget } from './unread-output.ts';

/** How often the supervisor is told what is left of a timeout. */
const COUNTDOWN_STEP_MS = 1000;

function describeTimeout(timeoutMs: number): string {
  const seconds = Math.round(timeoutMs / 100) / 10;
  return `the command reached its timeout of ${seconds} s. Start it with a longer timeout, or with 0 for none`;
}

interface RunningCommandProps {
  readonly process: SpawnedProcess;
  readonly supervisor: Supervisor;
  readonly budget: UnreadBudget;
  readonly memory: OomWatch;
  readonly timeoutMs?: number;
  /** Whether the time that passes now counts toward the timeout. */
  readonly isTimed: () => boolean;
  readonly onTimeout: () => void;
  /** Called when a client has been told how it ended. */
  readonly onReadToEnd: () => void;
}

/** A started process: its output, its readers, its timeout and its end. */
export class RunningCommand {
  readonly pid: number;
  readonly stdio: Stdio;
  readonly ended: Promise<ExitReport>;
  readonly #process: SpawnedProcess;
  readonly #output: Broadcast<CommandEvent>;
  readonly #progress: MirroredRecord;
  /** The bytes that the supervisor is about to be told to drop. */
  #released?: Partial<Record<OutputChannel, number>>;
  #isReleaseDue = false;
  /** Whether the progress record has output in it. */
  #hasCopiedOutput = false;
  #wasKilled = false;
  #hasTimedOut = false;
  #timeoutNotice?: string;
  /** Set when what is left in the pipes is read whether or not the readers keep up. */
  #flushing = false;
  #timeout?: { readonly leftMs: number; readonly cancel: () => void };

  /** It goes on from where an earlier runtime was, if the supervisor has that. */
  constructor(private readonly props: RunningCommandProps) {
    const { process, supervisor, budget, timeoutMs, onReadToEnd } = props;
    this.#process = process;
    this.pid = process.pid;
    this.stdio = process.stdio;
    const progressKey = `${process.mark}.progress`;
    this.#progress = new MirroredRecord(supervisor, progressKey, () => this.#describeProgress());
    this.#output = new Broadcast({
      budget,
      setFlowing: (flowing) => this.stdio.setFlowing(flowing || this.#flushing),
      describeLoss: (bytes) => lossEvent(bytes, this.stdio.isTerminal),
      describeRepeat: () => repeatEvent(this.stdio.isTerminal),
      join: joinOutput,
      onGone: (chunk, wasDropped) => this.#release(chunk, wasDropped),
      onLossChange: () => this.#progress.changed(),
      onMayRepeatChange: () => this.#recordNow(),
      onDetach: () => this.#copyUnspooled(),
      onReadToEnd,
    });

    const found = supervisor.found.get(progressKey)?.record;
    const earlier = found?.kind === 'progress' ? found : undefined;
    this.#hasTimedOut = earlier?.hasTimedOut ?? false;
    const leftMs = earlier?.timeoutLeftMs ?? timeoutMs;
    if (leftMs !== undefined) this.#countDown(leftMs);
    this.#output.addLoss(earlier?.lostBytes ?? 0);
    for (const [channel, text] of earlier?.unread ?? []) {
      const bytes = Buffer.from(text, 'base64');
      this.#output.send(dataEvent(channel, bytes), this.stdio.isSpooled ? 0 : bytes.length);
      this.#hasCopiedOutput = true;
    }
    if (earlier?.mayRepeat) this.#output.doubt();
    this.stdio.read((channel, bytes) => {
      this.#output.send(dataEvent(channel, bytes), bytes.length);
      this.#copyUnspooled();
    });
    this.ended = this.#follow();
    // A child that outlived a signal may still write to the pipes.
    void Promise.all([this.ended, this.stdio.closed]).then(() => this.stdio.close());
  }

  attach(signal: AbortSignal): OutputReader<CommandEvent> {
    return this.#output.attach(signal);
  }

  /**
   * Frees all that is kept of a command that has ended, here and in the supervisor, once no further
   * reader can come. Returns what its ending needs besides its report.
   */
  discard(): Pick<EndingRecord, 'isTerminal' | 'lostBytes' | 'timeoutNotice'> {
    const lostBytes = this.#output.discardUnread();
    void this.stdio.closed.then(() => {
      this.#output.discardUnread();
      this.#progress.forget();
      this.#process.forget();
    });
    return { isTerminal: this.stdio.isTerminal, lostBytes, timeoutNotice: this.#timeoutNotice };
  }

  terminate(): void {
    signalTree(this.#process, 'SIGTERM');
  }

  async kill(): Promise<void> {
    this.#wasKilled = true;
    await killTree(this.#process);
  }

  /**
   * Has the supervisor drop its copy of a chunk. One that a client has goes at once, or a later runtime
   * would repeat it. One that was dropped waits for the record of that loss.
   */
  #release({ item, bytes }: OutputChunk<CommandEvent>, wasDropped: boolean): void {
    if (item.case === 'data') {
      const channel = item.value.output.case;
      this.#released ??= {};
      this.#released[channel] = (this.#released[channel] ?? 0) + bytes;
    }
    if (!wasDropped) this.#sendReleaseSoon();
    this.#copyUnspooled();
  }

  #sendReleaseSoon(): void {
    if (this.#isReleaseDue || !this.#released || !this.stdio.isSpooled) return;
    this.#isReleaseDue = true;
    queueMicrotask(() => {
      // A loss is recorded before its bytes go, so that a save in between hides none.
      void this.#progress.flush();
      this.stdio.release(this.#released!);
      this.#released = undefined;
      this.#isReleaseDue = false;
    });
  }

  /** Gives a supervisor that has no spools a copy of the newest output that nobody is reading. */
  #copyUnspooled(): void {
    const needsCopy = !this.stdio.isSpooled && !this.#output.hasReaders;
    if (needsCopy || this.#hasCopiedOutput) this.#progress.changed();
  }

  #countDown(leftMs: number): void {
    const stepMs = this.props.isTimed() ? Math.min(leftMs, COUNTDOWN_STEP_MS) : undefined;
    const cancel = afterAwake(stepMs ?? COUNTDOWN_STEP_MS, () => {
      if (stepMs === undefined) return this.#countDown(leftMs);
      if (stepMs === leftMs) return this.#timeOut();
      this.#countDown(leftMs - stepMs);
      this.#progress.changed();
    });
    this.#timeout = { leftMs, cancel };
  }

  #timeOut(): void {
    this.#hasTimedOut = true;
    this.#recordNow();
    this.props.onTimeout();
  }

  #recordNow(): void {
    this.#progress.changed();
    void this.#progress.flush();
  }

  #describeProgress(): ProgressRecord {
    const output = this.#output;
    this.#sendReleaseSoon();
    const { items, lostBytes } = this.stdio.isSpooled
      ? { items: [], lostBytes: output.lostBytes }
      : output.newestUnread(RUNTIME_LIMITS.savedOutputBytes);
    this.#hasCopiedOutput = items.length > 0;
    return {
      kind: 'progress',
      timeoutLeftMs: this.#timeout?.leftMs,
      hasTimedOut: this.#hasTimedOut,
      mayRepeat: output.mayRepeat,
      unread: encodeOutput(items),
      lostBytes,
    };
  }

  async #follow(): Promise<ExitReport> {
    const { memory, timeoutMs = 0 } = this.props;
    const notify = (message: string) =>
      this.#output.send(noticeEvent(message, this.stdio.isTerminal), 0);
    const explain = memory.follow(this.#process, notify);
    const exit = await this.#process.exited;
    // What a command leaves behind when it exits by itself is meant to stay.
    this.#timeout?.cancel();
    const signalled = exit.code === null;
    if (signalled || this.stdio.isTerminal) {
      this.#flushing = true;
      this.stdio.setFlowing(true);
    }
    await this.stdio.finish(signalled);
    const memoryKill = explain(exit, this.#wasKilled || this.#hasTimedOut);
    if (signalled && this.#hasTimedOut) notify((this.#timeoutNotice = describeTimeout(timeoutMs)));
    const ending = describeExit(exit, this.#timeoutNotice ?? memoryKill);
    this.#output.end({ case: 'end', value: ending });
    void this.#progress.flush();
    return ending;
  }
}
