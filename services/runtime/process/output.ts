import { afterAwake } from '../../protocol/runtime/awake.ts';
import { RuntimeError } from '../errors.ts';
import { RUNTIME_LIMITS } from '../limits.ts';
import { Mailbox } from '../mailbox.ts';
import { UnreadOutput, type OutputChunk, type UnreadBudget } from './unread-output.ts';

interface BroadcastOptions<T> {
  /** Pauses or resumes the source. */
  readonly setFlowing: (flowing: boolean) => void;
  readonly budget: UnreadBudget;
  /** What a reader gets in place of unread output that the budget had no room for. */
  readonly describeLoss: (bytes: number) => T;
  /** What a reader gets ahead of output that an earlier one may have had. */
  readonly describeRepeat: () => T;
  /** Makes one item of two that nobody is reading, if it can. */
  readonly join?: (earlier: OutputChunk<T>, later: OutputChunk<T>) => T | undefined;
  /** Called for each chunk, in order, once a client has it or it has been dropped. */
  readonly onGone?: (chunk: OutputChunk<T>, wasDropped: boolean) => void;
  /** Called when a loss has grown, or a client has been told of it. */
  readonly onLossChange?: () => void;
  /** Called when `mayRepeat` has changed. */
  readonly onMayRepeatChange?: () => void;
  /** Called when a reader has left. */
  readonly onDetach?: () => void;
  /** Called when a client has the last item. */
  readonly onReadToEnd?: () => void;
  /** Roughly what a queued item takes beside its bytes, so that tiny ones count too. */
  readonly overheadBytes?: number;
  /** A reader this far behind stops the source, until it has caught up by half. */
  readonly backlogBytes?: number;
  /** How long one reader may keep another waiting. */
  readonly patienceMs?: number;
}

/** One client's view of a command's output. */
export interface OutputReader<T> {
  readonly events: Mailbox<T>;
  /** Says that the client has one more of the items that were taken. It may come after it has left. */
  confirm(): void;
  /** Says that the client, which has left, may have had more than was confirmed. */
  doubt(): void;
  /** Says whether the client has been sent items whose confirmations are held back. */
  setAhead(isAhead: boolean): void;
}

/** The place of the last item. */
const END = Infinity;

/**
 * Hands a command's output to each of its readers. The slowest sets the pace, unless it keeps a
 * faster one waiting for too long: then it is cut off with an error. Each item is kept until a reader
 * has confirmed it, and a new reader starts with those that are kept.
 */
export class Broadcast<T> {
  /** With each, the places of the items that it has not confirmed. */
  readonly #readers = new Map<Mailbox<T>, number[]>();
  readonly #behind = new Set<Mailbox<T>>();
  readonly #ahead = new Set<Mailbox<T>>();
  readonly #unread: UnreadOutput<T>;
  readonly #options: BroadcastOptions<T> &
    Required<Pick<BroadcastOptions<T>, 'overheadBytes' | 'backlogBytes' | 'patienceMs'>>;
  #sent = 0;
  /** The place of the newest item that a reader has been given. */
  #lastQueued = 0;
  #isUnreadFull = false;
  #isInDoubt = false;
  #mayRepeat = false;
  #end?: { readonly last: T };
  #cancelCutOff?: () => void;

  constructor(options: BroadcastOptions<T>) {
    const backlogBytes = RUNTIME_LIMITS.readerBacklogBytes;
    this.#options = { backlogBytes, patienceMs: 2000, overheadBytes: 512, ...options };
    const { budget, onGone = () => {}, onLossChange = () => {} } = options;
    this.#unread = new UnreadOutput(budget, onGone, onLossChange);
  }

  get hasReaders(): boolean {
    return this.#readers.size > 0;
  }

  /** How much was dropped that no client has been told of. */
  get lostBytes(): number {
    return this.#unread.loss.bytes;
  }

  /** Whether a client may have had some of what is kept. */
  get mayRepeat(): boolean {
    return this.#mayRepeat;
  }

  /** Has the next reader told that an earlier one may have had some of what is kept. */
  doubt(): void {
    this.#isInDoubt = true;
    this.#updateMayRepeat();
  }

  /**
   * Adds a reader. It gets what no other has confirmed, then what is sent from now on, until
   * `signal` aborts.
   */
  attach(signal: AbortSignal): OutputReader<T> {
    if (this.#readers.size >= RUNTIME_LIMITS.readersPerCommand) {
      const message = `a process can have at most ${RUNTIME_LIMITS.readersPerCommand} readers`;
      throw new RuntimeError('overLimit', message);
    }
    const events = new Mailbox<T>(() => this.#pace());
    const unconfirmed: number[] = [];
    const reader = {
      events,
      confirm: () => this.#confirm(unconfirmed.shift()!),
      doubt: () => this.doubt(),
      setAhead: (isAhead: boolean) => {
        this.#ahead[isAhead ? 'add' : 'delete'](events);
        this.#updateMayRepeat();
      },
    };
    if (signal.aborted) return reader;
    signal.addEventListener('abort', () => this.#detach(events), { once: true });
    this.#readers.set(events, unconfirmed);
    this.#unread.setCharged(false);

    const { loss, chunks } = this.#unread;
    const { describeLoss, describeRepeat, overheadBytes: weight } = this.#options;
    const notify = (item: T) => this.#queue(events, { item, order: loss.order, weight });
    if (loss.bytes > 0) notify(describeLoss(loss.bytes));
    if (this.#isInDoubt && chunks.length > 0) notify(describeRepeat());
    for (const chunk of chunks) this.#queue(events, chunk);
    if (this.#end) this.#close(events);
    this.#pace();
    return reader;
  }

  send(item: T, bytes: number): void {
    const { overheadBytes, join } = this.#options;
    const chunk = { item, order: ++this.#sent, bytes, weight: bytes + overheadBytes };
    for (const reader of this.#readers.keys()) this.#queue(reader, chunk);
    const newest = this.#unread.chunks.at(-1);
    // A chunk that a reader has had stays as it is, since it may yet be confirmed.
    const joined = newest && newest.order > this.#lastQueued ? join?.(newest, chunk) : undefined;
    if (newest && joined !== undefined) {
      const sums = { bytes: newest.bytes + bytes, weight: newest.weight + bytes };
      this.#unread.replaceNewest({ ...chunk, ...sums, item: joined });
    } else {
      this.#unread.add(chunk);
    }
    this.#pace();
  }

  /** Sends the last item, which every reader gets, also one that attaches later. */
  end(last: T): void {
    this.#end = { last };
    for (const reader of this.#readers.keys()) this.#close(reader);
    this.#pace();
  }

  /** Frees the unread output, once no further reader can come. Returns how much that loses. */
  discardUnread(): number {
    const { lostBytes } = this.#unread.newest(0);
    this.#unread.removeThrough(END);
    return lostBytes;
  }

  /** The newest unread items that fit in `maxBytes`, and how much output there was before them. */
  newestUnread(maxBytes: number): { items: T[]; lostBytes: number } {
    return this.#unread.newest(maxBytes);
  }

  /** Has the next reader told that this much output was lost before the first item. */
  addLoss(bytes: number): void {
    this.#unread.addLoss(bytes);
  }

  #queue(reader: Mailbox<T>, { item, order, weight }: Omit<OutputChunk<T>, 'bytes'>): void {
    this.#lastQueued = this.#sent;
    this.#readers.get(reader)!.push(order);
    reader.put(item, weight);
  }

  #close(reader: Mailbox<T>): void {
    this.#queue(reader, { item: this.#end!.last, order: END, weight: 0 });
    reader.end();
  }

  #updateMayRepeat(): void {
    const mayRepeat = this.#isInDoubt || this.#ahead.size > 0;
    if (mayRepeat === this.#mayRepeat) return;
    this.#mayRepeat = mayRepeat;
    this.#options.onMayRepeatChange?.();
  }

  #confirm(order: number): void {
    this.#isInDoubt = false;
    this.#updateMayRepeat();
    this.#unread.removeThrough(order);
    if (order === END) this.#options.onReadToEnd?.();
    this.#pace();
  }

  #detach(reader: Mailbox<T>): void {
    if (!this.#readers.delete(reader)) return;
    reader.drain();
    this.#behind.delete(reader);
    this.#unread.setCharged(!this.hasReaders);
    this.#options.onDetach?.();
    this.#pace();
  }

  /** Pauses or resumes the source, and times a reader that keeps another waiting. */
  #pace(): void {
    const { backlogBytes, patienceMs, setFlowing } = this.#options;
    let someoneWaits = false;
    for (const reader of this.#readers.keys()) {
      if (reader.weight >= backlogBytes) this.#behind.add(reader);
      if (reader.weight <= backlogBytes / 2) this.#behind.delete(reader);
      someoneWaits ||= reader.weight === 0;
    }
    // Readers can have taken far more than they have confirmed.
    const { weight } = this.#unread;
    if (weight >= backlogBytes) this.#isUnreadFull = true;
    if (weight <= backlogBytes / 2) this.#isUnreadFull = false;
    setFlowing(!this.hasReaders || (this.#behind.size === 0 && !this.#isUnreadFull));

    if (someoneWaits && this.#behind.size > 0 && !this.#end) {
      this.#cancelCutOff ??= afterAwake(patienceMs, () => this.#cutOff());
    } else {
      this.#cancelCutOff?.();
      this.#cancelCutOff = undefined;
    }
  }

  #cutOff(): void {
    const message = 'this reader fell too far behind the others and lost output';
    for (const reader of [...this.#behind]) {
      reader.end(new RuntimeError('dataLost', message));
      this.#detach(reader);
    }
  }
}
