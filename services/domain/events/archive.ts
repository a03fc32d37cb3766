import { randomUUID } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import pLimit from 'p-limit';
import { RECORD_LABEL } from '../../../crds/labels.ts';
import type { Keyring } from '../../platform/crypto/keyring.ts';
import type { Kube } from '../../platform/kube/client.ts';
import { ignoring } from '../../platform/kube/errors.ts';
import { CONFIG_MAPS, type ConfigMap } from '../../platform/kube/resources.ts';
import { Store } from '../../platform/kube/store.ts';
import type { Bucket } from '../saved-state/bucket.ts';
import { expiryMsOf, type LifecycleEvent } from './event.ts';
import { ExpiringFolder, openObject, sealObject } from './expiring-folder.ts';
import { splitEventLines } from './journal.ts';
import { Locator, type Location } from './locator.ts';

/** The ConfigMap that has, for each folder with archived events, the newest one's sequence. */
export const ARCHIVE_INDEX = 'sandbar-event-archive';
/** The label's value is the format's version. */
const FORMAT_LABEL = RECORD_LABEL.eventArchive;
/** Its value is random, and keeps this install's events apart from those of another in the same bucket. */
const ID_LABEL = 'sandbar.dev/event-archive-id';

/** When batches were last added. It changes the index's version even if no sequence does, so readers list again. */
const ARCHIVED_AT = 'sandbar.dev/archived-at';
/** The same time, if the locator knows all batches. An earlier release adds some without telling it. */
const LOCATED_AT = 'sandbar.dev/located-at';

/** Where, beside the events, the managers leave their counts of creates. */
export const CREATES_FOLDER = 'creates-v1';

/** The most events in one batch. */
const BATCH_EVENTS = 2000;
/** How many folders are written, or rid of what has expired, at once. */
const FOLDERS_AT_ONCE = 8;

/** One object in the store: some of one folder's events, which never change. */
export interface ArchiveBatch {
  readonly folder: string;
  readonly name: string;
  /** The sequences of its first and last events. */
  readonly first: number;
  readonly last: number;
  readonly expiresAtMs: number;
  /** The types of its events. An older batch does not say. */
  readonly types?: readonly string[];
}

/** Reads a batch's name, which is `<first>-<last>-<expiry>-<count>-<types, joined by dots>`. */
function batchNamed(folder: string, name: string): ArchiveBatch {
  const parts = name.split('-');
  const [first = 0, last = 0, expiresAtMs = Infinity] = parts.map(Number);
  return { folder, name, first, last, expiresAtMs, types: parts[4]?.split('.') };
}

const eventsIn = (lines: readonly string[]): LifecycleEvent[] =>
  lines.map((line) => JSON.parse(line));

/** What the locator is told of a batch. */
const locationsIn = (
  { folder, name, expiresAtMs }: ArchiveBatch,
  events: LifecycleEvent[],
): Location[] =>
  events.map(({ sandbox }) => ({
    id: sandbox.sandboxId,
    object: `${folder}/${name}`,
    expiresAtMs,
  }));

/** Works on several folders at once. It settles only when all work has, so that none overlaps a retry. */
async function forEachFolder(folders: Iterable<string>, work: (folder: string) => Promise<void>) {
  const limit = pLimit(FOLDERS_AT_ONCE);
  const failures: unknown[] = [];
  await limit.map(folders, async (folder) => {
    if (failures.length === 0) await work(folder).catch((error: unknown) => failures.push(error));
  });
  if (failures.length > 0) throw failures[0];
}

/**
 * The store's folder for the archive that has this index. No namespace has a dot, so it is never the
 * folder of a saved state.
 */
export const archiveFolderOf = ({ metadata }: ConfigMap): string =>
  `events.${metadata.labels![ID_LABEL]}/`;

/**
 * The lifecycle events that the journal has no room for, sealed in the state store until they
 * expire. Only the leading controller writes it. An event may be in several batches.
 */
export class EventArchive {
  readonly #texts = new LRUCache<string, string>({
    maxSize: 2 ** 23,
    sizeCalculation: (text) => text.length + 1,
  });
  readonly #listings = new LRUCache<string, ArchiveBatch[]>({ max: 100 });

  private constructor(
    private readonly indexes: Store<ConfigMap>,
    private readonly namespace: string,
    private readonly bucket: Bucket,
    private readonly keyring: Keyring,
    private readonly signal: AbortSignal,
  ) {}

  static async watch(
    kube: Kube,
    { namespace, bucket, keyring }: { namespace: string; bucket: Bucket; keyring: Keyring },
    signal: AbortSignal,
  ): Promise<EventArchive> {
    const indexes = await new Store(kube, CONFIG_MAPS, { namespace, name: ARCHIVE_INDEX }).sync(
      signal,
    );
    return new EventArchive(indexes, namespace, bucket, keyring, signal);
  }

  /** Whether it has its place in the store yet. The controller gives it one when it first leads. */
  get exists(): boolean {
    return this.#index !== undefined;
  }

  /** Makes the index, unless it exists. */
  async create(): Promise<void> {
    if (this.exists) return;
    const labels = { [FORMAT_LABEL]: '1', [ID_LABEL]: randomUUID() };
    const metadata = { namespace: this.namespace, name: ARCHIVE_INDEX, labels };
    await this.indexes.create({ metadata }).catch(ignoring(409));
    await this.indexes.read(this.#indexKey);
  }

  /** The owners' folders that have archived events. It does not ask the store. */
  get folders(): string[] {
    return Object.keys(this.#index?.data ?? {});
  }

  /** A place for other things that go with the events. Its name must not be hex, as an owner's is. */
  expiringFolder<Value>(name: string): ExpiringFolder<Value> {
    return new ExpiringFolder(this.bucket, this.keyring, this.#pathOf(name));
  }

  /** The same, for an index. */
  locator(name: string): Locator {
    return new Locator(this.bucket, this.#pathOf(name));
  }

  /** The sequence of the folder's newest archived event, or 0. It does not ask the store. */
  upTo(folder: string): number {
    return Number(this.#index?.data?.[folder] ?? 0);
  }

  /** A folder's batches that have not expired. The store is listed once for each version of the index. */
  async batches(folder: string): Promise<ArchiveBatch[]> {
    const version = `${folder} ${this.#index?.metadata.resourceVersion}`;
    const batches = this.#listings.get(version) ?? (await this.#list(folder));
    this.#listings.set(version, batches);
    return batches.filter(({ expiresAtMs }) => expiresAtMs > Date.now());
  }

  /** The batches, of any folder, that have a sandbox's events. Undefined while any batch may. */
  async batchesWith(sandboxId: string): Promise<ArchiveBatch[] | undefined> {
    if (!this.#isLocated) return undefined;
    const objects = await this.#locator.find(sandboxId);
    return objects.map((object) => batchNamed(...(object.split('/') as [string, string])));
  }

  /** A batch's events, as lines of JSON. */
  async read({ folder, name }: ArchiveBatch): Promise<string> {
    const key = this.#pathOf(folder) + name;
    const known = this.#texts.get(key);
    if (known !== undefined) return known;
    const body = await this.bucket.get(key);
    const text = body && (await openObject(this.keyring, key, body));
    if (text) this.#texts.set(key, text);
    return text ?? '';
  }

  /**
   * Archives each folder's lines, which are oldest first. Resolves once they are stored, and readers
   * can know of them.
   */
  async add(folders: ReadonlyMap<string, readonly string[]>): Promise<void> {
    await this.indexes.read(this.#indexKey);
    await this.create();
    await this.#locateOlderBatches();
    const index = this.#requireIndex();
    const data: Record<string, string> = {};
    const locations: Location[] = [];
    await forEachFolder(folders.keys(), async (folder) => {
      const lines = folders.get(folder)!;
      for (let from = 0; from < lines.length; from += BATCH_EVENTS) {
        const { batch, events } = await this.#write(folder, lines.slice(from, from + BATCH_EVENTS));
        data[folder] = `${Math.max(batch.last, this.upTo(folder))}`;
        locations.push(...locationsIn(batch, events));
      }
    });
    await this.#locator.add(locations, this.signal);
    const now = new Date().toISOString();
    const annotations = { [ARCHIVED_AT]: now, [LOCATED_AT]: now };
    await this.indexes.patch(index, { metadata: { annotations }, data });
  }

  /** Deletes the batches whose events have all expired, and forgets the folders that have none left. */
  async deleteExpired(now: number): Promise<void> {
    if (!this.exists) return;
    const emptied: Record<string, null> = {};
    await forEachFolder(this.folders, async (folder) => {
      const batches = await this.#list(folder);
      const expired = batches.filter(({ expiresAtMs }) => expiresAtMs <= now);
      for (const { name } of expired) await this.bucket.delete(this.#pathOf(folder) + name);
      if (expired.length === batches.length) emptied[folder] = null;
    });
    if (Object.keys(emptied).length > 0) {
      await this.indexes.patch(this.#requireIndex(), { data: emptied });
    }
    await this.#locateOlderBatches();
    await this.#locator.deleteExpired(now, this.signal);
  }

  /** Tells the locator of the batches that an earlier release wrote. */
  async #locateOlderBatches(): Promise<void> {
    if (this.#isLocated) return;
    const index = this.#requireIndex();
    for (const folder of this.folders) {
      for (const batch of await this.#list(folder)) {
        const events = eventsIn(splitEventLines(await this.read(batch)));
        await this.#locator.add(locationsIn(batch, events), this.signal);
      }
    }
    const annotations = { [LOCATED_AT]: index.metadata.annotations?.[ARCHIVED_AT] ?? null };
    await this.indexes.patch(index, { metadata: { annotations } });
  }

  get #isLocated(): boolean {
    const { annotations = {} } = this.#index?.metadata ?? {};
    return annotations[LOCATED_AT] === annotations[ARCHIVED_AT];
  }

  get #locator(): Locator {
    return this.locator('sandboxes');
  }

  get #indexKey(): string {
    return `${this.namespace}/${ARCHIVE_INDEX}`;
  }

  get #index(): ConfigMap | undefined {
    return this.indexes.get(this.#indexKey);
  }

  /** The index, for what is done only once it exists. */
  #requireIndex(): ConfigMap {
    if (!this.#index) throw new Error(`The ConfigMap ${ARCHIVE_INDEX} is gone`);
    return this.#index;
  }

  #pathOf(folder: string): string {
    return `${archiveFolderOf(this.#requireIndex())}${folder}/`;
  }

  async #list(folder: string): Promise<ArchiveBatch[]> {
    const batches: ArchiveBatch[] = [];
    for await (const { name } of this.bucket.list(this.#pathOf(folder))) {
      batches.push(batchNamed(folder, name));
    }
    return batches;
  }

  /** Stores one batch, under the name that `batchNamed` reads. */
  async #write(folder: string, lines: readonly string[]) {
    const events = eventsIn(lines);
    const expiresAtMs = Math.ceil(Math.max(...events.map(expiryMsOf)));
    const types = [...new Set(events.map(({ type }) => type))].sort().join('.');
    const name = [
      events[0]!.sequence,
      events.at(-1)!.sequence,
      expiresAtMs,
      lines.length,
      types,
    ].join('-');
    const key = this.#pathOf(folder) + name;
    await this.bucket.put(
      key,
      await sealObject(this.keyring, key, `${lines.join('\n')}\n`),
      this.signal,
    );
    return { batch: batchNamed(folder, name), events };
  }
}
