import { LRUCache } from 'lru-cache';
import pLimit from 'p-limit';
import { log } from '../telemetry/log.ts';
import { outsideRequest } from '../telemetry/request.ts';
import { within } from './deadline.ts';

interface BackgroundCacheOptions {
  /** How long an answer, or a failure, is used before the source is asked again. */
  readonly freshMs: number;
  /** How long it is used at all. */
  readonly keepMs: number;
  /** The longest that `refresh` waits. */
  readonly waitMs: number;
  /** How many reads run at once. */
  readonly concurrency: number;
}

/**
 * Values from a source that may be slow or away, for callers who would sooner go without. It reads a
 * key only while someone asks for it, and all who ask share that read.
 */
export class BackgroundCache<Value> {
  /** Grows with each read that ends. */
  version = 0;
  readonly #known: LRUCache<string, { value?: Value; atMs: number }>;
  /** For each key that is being read: settles when that ends, or has taken too long to wait for. */
  readonly #reading = new Map<string, Promise<void>>();
  readonly #limit;

  constructor(
    private readonly read: (key: string) => Promise<Value | undefined>,
    private readonly options: BackgroundCacheOptions,
  ) {
    this.#known = new LRUCache({ max: 20_000, ttl: options.keepMs });
    this.#limit = pLimit(options.concurrency);
  }

  /** The last value. Undefined if there is none, it is too old, or the last read failed. */
  get(key: string): Value | undefined {
    return this.#known.get(key)?.value;
  }

  /** Starts to read the keys that are not fresh. It waits, briefly, only for those that nothing is known of. */
  async refresh(keys: Iterable<string>): Promise<void> {
    const awaited = [];
    for (const key of keys) {
      const known = this.#known.get(key);
      if (known && performance.now() - known.atMs < this.options.freshMs) continue;
      const reading = this.#reading.get(key) ?? outsideRequest(() => this.#start(key));
      if (!known) awaited.push(reading);
    }
    await Promise.all(awaited);
  }

  #start(key: string): Promise<void> {
    const done = this.#limit(this.read, key)
      .catch((err: unknown) => void log.debug({ err, key }, 'Cannot refresh a cached value'))
      .then((value) => {
        this.#known.set(key, { value, atMs: performance.now() });
        this.#reading.delete(key);
        this.version++;
      });
    const reading = within(this.options.waitMs, done).catch(() => {});
    this.#reading.set(key, reading);
    return reading;
  }
}
