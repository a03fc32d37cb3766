import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { EventArchive } from '../../domain/events/archive.ts';
import type { EventJournal, JournalSegment } from '../../domain/events/journal.ts';
import { isUnreachable } from '../../platform/kube/errors.ts';
import { log } from '../../platform/telemetry/log.ts';
import {
  planCompaction,
  SEGMENT_BYTES,
  segmentBytes,
  withLines,
  type JournalEdit,
} from './compact.ts';
import type { EventDraft } from './derive.ts';
import { droppedTotal } from './metrics.ts';

/** How long events gather before one write takes them all. */
const BATCH_MS = 500;
const RETRY_MS = 1000;
const MAX_WAITING = 10_000;
const COMPACT_MS = 3_600_000;
/** The part of the journal that is written between two compactions. */
const SLACK = 1 / 8;
/** How many times its size the journal may grow to while the archive cannot be written. */
const STRETCH = 2;

/** How long events are kept, and how many of them in the journal. */
export interface Retention {
  readonly keepDays: number;
  readonly maxBytes: number;
  /** Takes the events beyond `maxBytes`. */
  readonly archive?: EventArchive;
}

/** The events of one change, and the position after it. They are stored together or not at all. */
interface Change {
  readonly entries: readonly { folder: string; line: string; sequence: number }[];
  position: string;
}

/** Appends to the journal in batches, and keeps it small. While nothing changes it writes nothing. */
export class JournalWriter {
  readonly #waiting: Change[] = [];
  #writing?: Promise<void>;
  #isCompacting = false;
  #sequence: number;
  #compacted = { atMs: 0, bytesSince: 0 };
  #expiredAtMs = 0;

  constructor(
    private readonly journal: EventJournal,
    private readonly retention: Retention,
    private readonly signal: AbortSignal,
  ) {
    this.#sequence = journal.head?.upTo ?? 0;
  }

  /** Queues the events of one change, with the watch's position after it. */
  add(folder: string, drafts: readonly EventDraft[], position: string): void {
    const entries = drafts.map((draft) => {
      // From the clock, so that it still grows if someone deletes the journal.
      const sequence = (this.#sequence = Math.max(this.#sequence + 1, Date.now() * 1000));
      const event = { sequence, id: randomUUID(), keepDays: this.retention.keepDays, ...draft };
      return { folder, sequence, line: JSON.stringify(event) };
    });
    this.#waiting.push({ entries, position });
    this.#writing ??= this.#drain();
  }

  /** Makes its caller wait while too much is unwritten. */
  async room(): Promise<void> {
    if (this.#waiting.length >= MAX_WAITING) await this.#writing;
  }

  async #drain(): Promise<void> {
    while (this.#waiting.length > 0 && !this.signal.aborted) {
      await sleep(BATCH_MS, null, { ref: false });
      try {
        for (let due = this.#waiting.length; due > 0 && !this.signal.aborted;) {
          due -= await this.#append();
        }
        void this.#compactWhileDue();
      } catch (err) {
        await this.#backOff(err, 'Cannot store lifecycle events');
      }
    }
    this.#writing = undefined;
  }

  /** Writes as many changes as one segment takes, and returns their number. */
  async #append(): Promise<number> {
    const head = this.journal.head ?? { number: 1, folders: {}, upTo: 0, position: '' };
    // A write whose reply was lost has stored some.
    const unstored = ({ entries }: Change) => entries.filter((each) => each.sequence > head.upTo);
    const isFull = segmentBytes(head) >= SEGMENT_BYTES && unstored(this.#waiting[0]!).length > 0;
    let segment: JournalSegment = isFull ? { ...head, number: head.number + 1, folders: {} } : head;
    let taken = 0;
    let bytes = segmentBytes(segment);
    for (const change of this.#waiting) {
      const entries = unstored(change);
      if (entries.length > 0 && bytes >= SEGMENT_BYTES) break;
      const added = entries.reduce((sum, { line }) => sum + Buffer.byteLength(line) + 1, 0);
      const upTo = entries.at(-1)?.sequence ?? segment.upTo;
      segment = { ...withLines(segment, entries), upTo, position: change.position };
      taken++;
      bytes += added;
      this.#compacted.bytesSince += added;
    }
    await this.journal.write(segment);
    this.#waiting.splice(0, taken);
    return taken;
  }

  async #backOff(err: unknown, message: string): Promise<void> {
    log[this.signal.aborted || isUnreachable(err) ? 'debug' : 'warn']({ err }, message);
    await sleep(RETRY_MS, null, { ref: false });
  }

  /**
   * Runs beside the appends, so that a store that is slow or away holds up no event. They never meet:
   * an append writes only the newest segment, and a compaction never does.
   */
  async #compactWhileDue(): Promise<void> {
    if (this.#isCompacting) return;
    this.#isCompacting = true;
    try {
      while (!this.signal.aborted && this.#isCompactionDue(Date.now()))
        await this.#compact(Date.now());
    } catch (err) {
      await this.#backOff(err, 'Cannot compact lifecycle events');
    }
    this.#isCompacting = false;
  }

  #isCompactionDue(now: number): boolean {
    const { atMs, bytesSince } = this.#compacted;
    return now >= atMs + COMPACT_MS || bytesSince >= this.retention.maxBytes * SLACK;
  }

  async #compact(now: number): Promise<void> {
    const { bytesSince } = this.#compacted;
    for (const edit of await this.#makeRoom(this.retention.maxBytes * (1 - SLACK), now)) {
      this.signal.throwIfAborted();
      await this.journal[edit.action](edit.segment);
    }
    this.#compacted = { atMs: now, bytesSince: this.#compacted.bytesSince - bytesSince };
    if (now < this.#expiredAtMs + COMPACT_MS) return;
    this.#expiredAtMs = now;
    await this.retention.archive?.deleteExpired(now);
  }

  /** Archives what does not fit, and returns the edits that take it out of the journal. */
  async #makeRoom(bytes: number, now: number): Promise<JournalEdit[]> {
    const { archive } = this.retention;
    if (archive) {
      const { edits, overflow } = await planCompaction(this.journal.segments, bytes, now);
      try {
        if (overflow.size > 0) await archive.add(overflow);
        return edits;
      } catch (err) {
        this.signal.throwIfAborted();
        log.warn({ err }, 'Cannot archive lifecycle events');
      }
    }
    const mostBytes = archive ? bytes * STRETCH : bytes;
    const { edits, overflow } = await planCompaction(this.journal.segments, mostBytes, now);
    const count = [...overflow.values()].reduce((sum, lines) => sum + lines.length, 0);
    droppedTotal.inc(count);
    if (count > 0) log.warn({ count }, 'Dropped lifecycle events that have not expired');
    return edits;
  }
}
