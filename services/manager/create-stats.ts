// How the last hour's creates went, on all replicas. Each leaves its own counts in the state store, so
// that they cost no write to the Kubernetes API.
import { randomUUID } from 'node:crypto';
import { CREATES_FOLDER, type EventArchive } from '../domain/events/archive.ts';
import { within } from '../platform/async/deadline.ts';
import { log } from '../platform/telemetry/log.ts';
import type { CreateStats } from '../protocol/api/overview.ts';

export const MINUTE_MS = 60_000;
/** How many minutes are shown. */
export const WINDOW_MINUTES = 60;
/** How much time one sheet covers. A replica rewrites only its newest. */
const SHEET_MS = 10 * MINUTE_MS;
const WRITE_AFTER_MS = 3000;
/** For how long the others' sheets are used without another look, and how long a request waits for one. */
const FRESH_MS = 2000;
const STORE_WAIT_MS = 1000;
/** Sheets that were last read longer ago than this are reported as missing. */
const STALE_MS = 20_000;
/** How many of one key's failures a sheet keeps, so that no key crowds out the rest. */
const FAILURES_PER_KEY = 5;
/** A histogram has this many buckets for each doubling, so a time is right to within 4.5%. */
const BUCKETS_PER_DOUBLING = 8;

/** Whose a create was. */
interface Caller {
  readonly team: string;
  readonly owner: string;
}

/** One key's creates in one minute. */
export interface CreateCounts extends Caller {
  readonly minuteMs: number;
  failed: number;
  /** How many succeeded, by the bucket of their time. */
  readonly buckets: Record<number, number>;
}

export interface FailedCreate extends Caller {
  readonly atMs: number;
  readonly template: string;
  readonly status: number;
  readonly message: string;
}

/** One replica's creates in ten minutes, as it is stored. */
export interface Sheet {
  /** By `<minute> <owner>`. */
  readonly counts: Record<string, CreateCounts>;
  /** By owner. */
  readonly failures: Record<string, FailedCreate[]>;
}

/** Adds up counts, and reads the percentiles off their histograms. */
export function sumUp(all: readonly CreateCounts[]): CreateStats {
  const histogram: number[] = [];
  let succeeded = 0;
  let failed = 0;
  for (const counts of all) {
    failed += counts.failed;
    for (const [bucket, count] of Object.entries(counts.buckets)) {
      histogram[Number(bucket)] = (histogram[Number(bucket)] ?? 0) + count;
      succeeded += count;
    }
  }
  const percentile = (share: number): number | undefined => {
    let left = Math.ceil(succeeded * share);
    const bucket = histogram.findIndex((count = 0) => (left -= count) <= 0);
    return succeeded ? Math.round(10 * 2 ** (bucket / BUCKETS_PER_DOUBLING)) / 10 : undefined;
  };
  return {
    succeeded,
    failed,
    p50Ms: percentile(0.5),
    p95Ms: percentile(0.95),
    p99Ms: percentile(0.99),
  };
}

/** Counts this replica's creates, and reads those of the others. */
export class CreateSheets {
  readonly #id = randomUUID();
  /** By the time when each expires. */
  readonly #own = new Map<number, Sheet>();
  readonly #unwritten = new Set<number>();
  #isWriteDue = false;
  #others = new Map<string, { version: string; sheet?: Sheet }>();
  #othersReadAtMs = 0;
  #reading?: Promise<void>;

  constructor(
    private readonly archive: EventArchive | undefined,
    private readonly signal: AbortSignal,
  ) {}

  succeeded(caller: Caller, ms: number, now: number): void {
    const { buckets } = this.#countsOf(caller, now);
    const bucket = Math.round(Math.log2(Math.max(ms, 1)) * BUCKETS_PER_DOUBLING);
    buckets[bucket] = (buckets[bucket] ?? 0) + 1;
  }

  failed(failure: FailedCreate): void {
    const { team, owner, atMs } = failure;
    this.#countsOf({ team, owner }, atMs).failed++;
    const { failures } = this.#sheetAt(atMs);
    failures[owner] = [...(failures[owner] ?? []), failure].slice(-FAILURES_PER_KEY);
  }

  /** Every replica's sheets. `missing` says why those of the others may be left out, or old. */
  async all(now: number): Promise<{ sheets: Sheet[]; missing?: string }> {
    const own = [...this.#own.values()];
    if (!this.archive) {
      return {
        sheets: own,
        missing:
          'This install has no state store, so only the creates of the replica that answers are counted',
      };
    }
    if (now > this.#othersReadAtMs + FRESH_MS) {
      this.#reading ??= this.#readOthers(this.archive, now).finally(
        () => (this.#reading = undefined),
      );
      await within(STORE_WAIT_MS, this.#reading).catch((err: unknown) => {
        log.debug({ err }, "Cannot read the other replicas' counts of creates");
      });
    }
    const others = [...this.#others.values()].flatMap(({ sheet }) => sheet ?? []);
    const isStale = now > this.#othersReadAtMs + STALE_MS;
    const missing = "The state store has not answered, so other replicas' creates may be missing";
    return { sheets: [...own, ...others], missing: isStale ? missing : undefined };
  }

  /** Stores the last counts of a replica that stops, unless the store is slow. */
  finish(): Promise<void> {
    return within(STORE_WAIT_MS, this.#write()).catch(() => {});
  }

  /** Stores what has changed. It never throws: what fails is written with the next. */
  async #write(): Promise<void> {
    if (!this.archive?.exists) return;
    for (const expiresAtMs of [...this.#unwritten]) {
      this.#unwritten.delete(expiresAtMs);
      const sheet = this.#own.get(expiresAtMs);
      if (!sheet || expiresAtMs < Date.now()) continue;
      try {
        await this.archive
          .expiringFolder(CREATES_FOLDER)
          .put(this.#id, expiresAtMs, sheet, this.signal);
      } catch (err) {
        log.debug({ err }, 'Cannot store the counts of creates');
        this.#unwritten.add(expiresAtMs);
      }
    }
  }

  #countsOf(caller: Caller, now: number): CreateCounts {
    const minuteMs = now - (now % MINUTE_MS);
    const { counts } = this.#sheetAt(now);
    return (counts[`${minuteMs} ${caller.owner}`] ??= {
      ...caller,
      minuteMs,
      failed: 0,
      buckets: {},
    });
  }

  /** The sheet for a time, which the caller is about to change. */
  #sheetAt(now: number): Sheet {
    const expiresAtMs = now - (now % SHEET_MS) + SHEET_MS + WINDOW_MINUTES * MINUTE_MS;
    if (!this.#own.has(expiresAtMs)) {
      for (const old of this.#own.keys()) if (old < now) this.#own.delete(old);
      this.#own.set(expiresAtMs, { counts: {}, failures: {} });
    }
    if (this.archive) this.#unwritten.add(expiresAtMs);
    this.#writeSoon();
    return this.#own.get(expiresAtMs)!;
  }

  #writeSoon(): void {
    if (this.#isWriteDue || this.#unwritten.size === 0 || this.signal.aborted) return;
    this.#isWriteDue = true;
    setTimeout(async () => {
      await this.#write();
      this.#isWriteDue = false;
      this.#writeSoon();
    }, WRITE_AFTER_MS).unref();
  }

  async #readOthers(archive: EventArchive, now: number): Promise<void> {
    if (!archive.exists) return;
    const folder = archive.expiringFolder<Sheet>(CREATES_FOLDER);
    const found = new Map<string, { version: string; sheet?: Sheet }>();
    for await (const { name, version } of folder.list(now)) {
      if (name.endsWith(this.#id)) continue;
      const known = this.#others.get(name);
      found.set(
        name,
        known?.version === version
          ? known
          : { version, sheet: await folder.get(name, this.signal) },
      );
    }
    this.#others = found;
    this.#othersReadAtMs = now;
  }
}
