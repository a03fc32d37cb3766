import type { Bucket } from '../../domain/saved-state/bucket.ts';
import { within } from '../../platform/async/deadline.ts';
import { messageOf } from '../../platform/errors.ts';
import { log } from '../../platform/telemetry/log.ts';
import type { ApiKey } from './api-key.ts';

/** The least time between one replica's writes for a key, and so how far a time can be behind. */
const WRITE_EVERY_MS = 60_000;
/** A store that is away must not keep anyone from finding the key to delete. */
const READ_WAIT_MS = 2000;

/** The number is the format's version. No namespace has a dot, so it is never a saved state's folder. */
const folderOf = (team: string): string => `key-use.1/${team}/`;

/**
 * When each key was last used: the time at which an empty object was last written in the state store.
 * So every request counts, whatever it does or says of itself, and none writes to the Kubernetes API.
 */
export class LastUsed {
  readonly #writtenAtMs = new Map<string, number>();
  /** The uses that this replica has seen. */
  readonly #usedAtMs = new Map<string, number>();
  readonly #retries = new Set<string>();

  constructor(private readonly bucket: Bucket) {}

  /** Notes that a key is being used. It does not wait for the store. */
  record(key: ApiKey): void {
    const now = Date.now();
    this.#usedAtMs.set(key.id, now);
    if (now - (this.#writtenAtMs.get(key.id) ?? 0) >= WRITE_EVERY_MS) void this.#write(key);
  }

  /** The last use of each of a team's keys that has one, by its ID. It may have others' too. */
  async ofTeam(team: string): Promise<ReadonlyMap<string, number>> {
    const times = new Map(this.#usedAtMs);
    const read = async () => {
      for await (const { name, writtenMs } of this.bucket.list(folderOf(team))) {
        times.set(name, Math.max(writtenMs, times.get(name) ?? 0));
      }
    };
    await within(READ_WAIT_MS, read()).catch(warn('Cannot read when keys were last used'));
    return times;
  }

  forget({ id, team }: ApiKey): void {
    this.#usedAtMs.delete(id);
    this.#writtenAtMs.delete(id);
    this.bucket.delete(folderOf(team.name) + id).catch(warn("Cannot forget a key's last use"));
  }

  /** A write that fails is made again, so that a use during an outage shows late and not never. */
  async #write(key: ApiKey): Promise<void> {
    const { id, team } = key;
    this.#writtenAtMs.set(id, Date.now());
    try {
      await this.bucket.put(folderOf(team.name) + id, Buffer.alloc(0));
    } catch (error) {
      if (this.#retries.has(id)) return;
      warn("Cannot record a key's use")(error);
      this.#retries.add(id);
      setTimeout(() => {
        this.#retries.delete(id);
        if (this.#usedAtMs.has(id)) void this.#write(key);
      }, WRITE_EVERY_MS).unref();
    }
  }
}

const warn = (message: string) => (error: unknown) =>
  log.warn({ problem: messageOf(error) }, message);
