import { promisify } from 'node:util';
import { gunzip, gzip } from 'node:zlib';
import { LRUCache } from 'lru-cache';
import { RECORD_LABEL } from '../../../crds/labels.ts';
import type { Kube } from '../../platform/kube/client.ts';
import { ignoring } from '../../platform/kube/errors.ts';
import { CONFIG_MAPS, type ConfigMap } from '../../platform/kube/resources.ts';
import { Store } from '../../platform/kube/store.ts';
import { EMPTY_HEAD, type Entry, type LedgerHead, type PageName } from './ledger.ts';

/** The label's value is the format's version. */
const FORMAT = { [RECORD_LABEL.usage]: '1' };
const PAGE_LABEL = 'sandbar.dev/usage-page';
const HEAD = 'sandbar-usage';
const ENDS = 'sandbar-usage-ends';
const ENTRY = 'json.gz';

/** How leaders and managers take turns at the ledger. Tests quicken it. */
export const LEDGER_PACE = {
  /** The least time between two writes of the head, so that one write takes many sandboxes. */
  writeIntervalMs: 2000,
  /** How much longer than its interval a leader's write may take, before a manager steps in. */
  patienceMs: 1500,
  /** How often a manager looks whether it must. */
  lookEveryMs: 500,
};

/** A large head is written less often, since etcd keeps every version for minutes. */
const WRITTEN_BYTES_PER_MS = 25;

/** When a manager saw a sandbox end, and the version of Sandboxes that it had then. */
export type SeenEnd = readonly [atMs: number, version: string];

async function pack(value: unknown): Promise<Record<string, string>> {
  return { [ENTRY]: (await promisify(gzip)(JSON.stringify(value))).toString('base64') };
}

async function unpack<T>({ metadata, binaryData }: ConfigMap): Promise<T> {
  if (metadata.labels?.[RECORD_LABEL.usage] !== '1' || !binaryData?.[ENTRY]) {
    throw new Error(`The ConfigMap ${metadata.name} is not a usage ledger of version 1`);
  }
  return JSON.parse(`${await promisify(gunzip)(Buffer.from(binaryData[ENTRY], 'base64'))}`);
}

/** The ledger's ConfigMaps in the system namespace: its head, its pages, and the ends that managers saw. */
export class LedgerStore {
  readonly #heads = new WeakMap<ConfigMap, Promise<LedgerHead>>();
  readonly #pages = new LRUCache<string, Entry[]>({
    maxSize: 100_000,
    sizeCalculation: (entries) => entries.length + 1,
  });

  private constructor(
    private readonly kube: Kube,
    private readonly namespace: string,
    private readonly heads: Store<ConfigMap>,
    private readonly ends: Store<ConfigMap>,
  ) {}

  static async watch(kube: Kube, namespace: string, signal: AbortSignal): Promise<LedgerStore> {
    const named = (name: string) => new Store(kube, CONFIG_MAPS, { namespace, name }).sync(signal);
    return new LedgerStore(kube, namespace, ...(await Promise.all([named(HEAD), named(ENDS)])));
  }

  /** The head as it was last stored. */
  async head(): Promise<LedgerHead> {
    const map = this.#headMap;
    if (!map) return EMPTY_HEAD;
    if (!this.#heads.has(map)) this.#heads.set(map, unpack(map));
    return this.#heads.get(map)!;
  }

  /** How long changes gather before the head is written. */
  get writeIntervalMs(): number {
    const bytes = this.#headMap?.binaryData?.[ENTRY]?.length ?? 0;
    return Math.max(LEDGER_PACE.writeIntervalMs, bytes / WRITTEN_BYTES_PER_MS);
  }

  /** How long the head may lack an end, before managers store when they saw it. */
  get overdueMs(): number {
    return this.writeIntervalMs + LEDGER_PACE.patienceMs;
  }

  /** Replaces the head. A head is whole, so it can be written again after a reply was lost. */
  async writeHead(head: LedgerHead): Promise<void> {
    const binaryData = await pack(head);
    const resourceVersion = this.#headMap?.metadata.resourceVersion;
    const map = { metadata: { ...this.#metadata(HEAD), resourceVersion }, binaryData };
    try {
      const stored = await (resourceVersion ? this.heads.replace(map) : this.heads.create(map));
      this.#heads.set(stored, Promise.resolve(head));
    } catch (error) {
      await this.heads.read(this.#keyOf(HEAD));
      throw error;
    }
  }

  /** A page's entries. Throws if it is gone, since totals without it would be wrong. */
  async page({ name }: PageName): Promise<Entry[]> {
    const known = this.#pages.get(name);
    if (known) return known;
    const map = await this.kube.get(CONFIG_MAPS, this.#keyOf(name));
    if (!map) throw new Error(`The ConfigMap ${name}, a page of the usage ledger, is gone`);
    const entries = await unpack<Entry[]>(map);
    this.#pages.set(name, entries);
    return entries;
  }

  /** Stores a page. It counts only once a head names it. */
  async addPage(name: string, entries: readonly Entry[]): Promise<void> {
    const metadata = this.#metadata(name, { [PAGE_LABEL]: 'true' });
    const map = { metadata, immutable: true, binaryData: await pack(entries) };
    await this.kube.create(CONFIG_MAPS, map).catch(ignoring(409));
  }

  /** Deletes the pages that have expired, and those whose leader died before its head named them. */
  async removeUnnamedPages(): Promise<void> {
    const version = BigInt(this.#headMap?.metadata.resourceVersion ?? 0);
    const named = new Set((await this.head()).pages.map(({ name }) => name));
    const scope = { namespace: this.namespace, labelSelector: PAGE_LABEL };
    for await (const { items } of this.kube.pages(CONFIG_MAPS, scope)) {
      for (const page of items) {
        const { name, resourceVersion } = page.metadata;
        // One that is newer than the head may be about to be named.
        if (named.has(name) || BigInt(resourceVersion) > version) continue;
        await this.kube.delete(CONFIG_MAPS, page);
      }
    }
  }

  /** By meter: the ends that managers have seen, and that the head lacked for too long. */
  seenEnds(): Map<string, SeenEnd> {
    const data = this.ends.get(this.#keyOf(ENDS))?.data ?? {};
    return new Map(Object.entries(data).map(([id, text]) => [id, JSON.parse(text)]));
  }

  seenEnd(id: string): SeenEnd | undefined {
    const text = this.ends.get(this.#keyOf(ENDS))?.data?.[id];
    return text ? JSON.parse(text) : undefined;
  }

  /** Adds ends, and removes those that are null. Managers may do this side by side. */
  async changeSeenEnds(changes: ReadonlyMap<string, SeenEnd | null>): Promise<void> {
    const metadata = this.#metadata(ENDS);
    if (!this.ends.get(this.#keyOf(ENDS)))
      await this.ends.create({ metadata }).catch(ignoring(409));
    const data = Object.fromEntries(
      [...changes].map(([id, end]) => [id, end && JSON.stringify(end)]),
    );
    await this.ends.patch({ metadata }, { data });
  }

  get #headMap(): ConfigMap | undefined {
    return this.heads.get(this.#keyOf(HEAD));
  }

  #keyOf(name: string): string {
    return `${this.namespace}/${name}`;
  }

  #metadata(name: string, labels = {}) {
    return { namespace: this.namespace, name, labels: { ...FORMAT, ...labels } };
  }
}
