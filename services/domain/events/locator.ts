import { createHash } from 'node:crypto';
import { promisify } from 'node:util';
import { gunzip, gzip } from 'node:zlib';
import { DAY_MS } from '../../platform/duration.ts';
import { groupBy } from '../../platform/group-by.ts';
import type { Bucket } from '../saved-state/bucket.ts';
import { splitEventLines } from './journal.ts';

/** How many entries a page takes before it passes them on. */
const PAGE_ENTRIES = 2048;
/** The most digits in a page's name. Those pages pass nothing on, and are full at 130 million entries. */
const DEPTH = 4;
/** A page's name is this, which has the format's version, and the digits that its hashes begin with. */
const PAGE = 'v1-';

/** Says that an object holds something of an ID, until it expires. */
export interface Location {
  readonly id: string;
  readonly object: string;
  readonly expiresAtMs: number;
}

const hashOf = (id: string): string => createHash('sha256').update(id).digest('hex').slice(0, 12);
const isCurrent = (entry: string, now: number): boolean => Number(entry.split(' ')[1]) > now;

/**
 * An index in the store, from an ID to the objects that hold something of it. It is a buffer tree: new
 * entries go into the root page, and a full page passes all of its own to its 16 children. So most
 * additions are one write, and a lookup is five reads however much there is. It has one writer.
 *
 * A page is gzipped lines of `<hash of the ID> <expiry> <object>`.
 */
export class Locator {
  constructor(
    private readonly bucket: Pick<Bucket, 'get' | 'put' | 'delete' | 'list'>,
    private readonly folder: string,
    private readonly pageEntries = PAGE_ENTRIES,
  ) {}

  /** The objects that may hold something of an ID. */
  async find(id: string, signal?: AbortSignal): Promise<string[]> {
    const hash = hashOf(id);
    const found = new Set<string>();
    // From the root down, as entries move. So one that moves meanwhile is not missed.
    for (let depth = 0; depth <= DEPTH; depth++) {
      for (const entry of await this.#read(hash.slice(0, depth), signal)) {
        if (entry.startsWith(hash) && isCurrent(entry, Date.now())) found.add(entry.split(' ')[2]!);
      }
    }
    return [...found];
  }

  /** Adding the same again does no harm. */
  async add(locations: readonly Location[], signal?: AbortSignal): Promise<void> {
    const entries = locations.map(
      (each) => `${hashOf(each.id)} ${each.expiresAtMs} ${each.object}`,
    );
    if (entries.length > 0) await this.#addTo('', entries, signal);
  }

  /** Takes expired entries out of the pages that no addition has rewritten for a day. */
  async deleteExpired(now: number, signal?: AbortSignal): Promise<void> {
    for await (const { name, writtenMs } of this.bucket.list(this.folder)) {
      if (writtenMs > now - DAY_MS) continue;
      const digits = name.slice(PAGE.length);
      const entries = await this.#read(digits, signal);
      const current = entries.filter((entry) => isCurrent(entry, now));
      if (current.length < entries.length) await this.#write(digits, current, signal);
    }
  }

  async #addTo(digits: string, added: readonly string[], signal?: AbortSignal): Promise<void> {
    const all = new Set([...(await this.#read(digits, signal)), ...added]);
    const entries = [...all].filter((entry) => isCurrent(entry, Date.now()));
    if (entries.length <= this.pageEntries || digits.length === DEPTH) {
      return this.#write(digits, entries, signal);
    }
    const children = groupBy(entries, (entry) => entry.slice(0, digits.length + 1));
    for (const [child, passed] of children) await this.#addTo(child, passed, signal);
    await this.#write(digits, [], signal);
  }

  async #read(digits: string, signal?: AbortSignal): Promise<string[]> {
    const body = await this.bucket.get(this.folder + PAGE + digits, signal);
    return body ? splitEventLines(`${await promisify(gunzip)(body)}`) : [];
  }

  async #write(digits: string, entries: readonly string[], signal?: AbortSignal): Promise<void> {
    signal?.throwIfAborted();
    const key = this.folder + PAGE + digits;
    if (entries.length === 0) return this.bucket.delete(key);
    await this.bucket.put(key, await promisify(gzip)(`${entries.join('\n')}\n`), signal);
  }
}
