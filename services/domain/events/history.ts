import { setImmediate } from 'node:timers/promises';
import pLimit from 'p-limit';
import type { StoreSettings } from '../../../crds/settings.ts';
import type { Keyring } from '../../platform/crypto/keyring.ts';
import type { Kube } from '../../platform/kube/client.ts';
import { StateStore } from '../saved-state/store.ts';
import { EventArchive, type ArchiveBatch } from './archive.ts';
import { openEvent, type LifecycleEvent } from './event.ts';
import { EventJournal, searchEventLines, type EventSearch, type FiledEvent } from './journal.ts';
import { ReadingsArchive } from './readings-archive.ts';

const LISTINGS_AT_ONCE = 8;

/** All lifecycle events that are kept: the journal's, and the archive's where there is a store. */
export class EventHistory {
  /** Pods' last logs and metrics, where there is a store. */
  readonly readings?: ReadingsArchive;

  private constructor(
    private readonly keyring: Keyring,
    readonly journal: EventJournal,
    readonly archive?: EventArchive,
  ) {
    this.readings = archive && new ReadingsArchive(archive);
  }

  static async watch(
    kube: Kube,
    keyring: Keyring,
    env: Pick<StoreSettings, 'SYSTEM_NAMESPACE'> & Partial<StoreSettings>,
    signal: AbortSignal,
  ): Promise<EventHistory> {
    const namespace = env.SYSTEM_NAMESPACE;
    const bucket = env.STORE_BUCKET ? new StateStore(kube, env as StoreSettings).bucket : undefined;
    const [journal, archive] = await Promise.all([
      EventJournal.watch(kube, namespace, signal),
      bucket && EventArchive.watch(kube, { namespace, bucket, keyring }, signal),
    ]);
    return new EventHistory(keyring, journal, archive);
  }

  /** Every owner's folder that has events. It does not ask the store. */
  get folders(): string[] {
    return [...new Set([...this.journal.folders, ...(this.archive?.folders ?? [])])];
  }

  /**
   * The first `count` events that a search finds in some folders. It asks the store only if the
   * journal may lack some.
   */
  async find(
    folders: readonly string[],
    search: EventSearch,
    count: number,
  ): Promise<FiledEvent[]> {
    const { archive } = this;
    const page = new Page(count, search);
    for (const folder of folders) page.add(folder, this.journal.find(folder, search));
    const archived = folders.filter((folder) =>
      page.mayTake({ first: 0, last: archive?.upTo(folder) ?? 0 }),
    );
    if (archive && archived.length > 0 && !this.#hasWholeLife(folders, search)) {
      for (const batch of page.inOrder(await batchesFor(archive, archived, search))) {
        if (!page.mayTake(batch)) continue;
        page.add(batch.folder, searchEventLines(await archive.read(batch), search));
      }
    }
    return page.events.map((event) => openEvent(this.keyring, event));
  }

  /**
   * All events of a folder that a search finds, each once and in no order, without their metadata. It
   * holds one batch of the archive at a time.
   */
  async *scan(folder: string, search: EventSearch): AsyncGenerator<LifecycleEvent[]> {
    const { archive } = this;
    const { after = 0 } = search;
    const seen = new Set<number>();
    const unseen = (events: Iterable<LifecycleEvent>) =>
      [...events].filter(({ sequence }) => !seen.has(sequence) && seen.add(sequence));
    yield unseen(this.journal.find(folder, search));
    if (!archive || archive.upTo(folder) <= after) return;
    for (const batch of await archive.batches(folder)) {
      if (batch.last <= after) continue;
      yield unseen(searchEventLines(await archive.read(batch), search));
      // A batch that is cached is read without a turn for other requests.
      await setImmediate();
    }
  }

  /** The event with this sequence, unless it has expired. */
  async get(folder: string, sequence: number): Promise<LifecycleEvent | undefined> {
    const known = this.journal.get(folder, sequence);
    if (known) return openEvent(this.keyring, known);
    const [next] = await this.find([folder], { after: sequence - 1, oldestFirst: true }, 1);
    return next?.sequence === sequence ? next : undefined;
  }

  /**
   * Whether the journal has all of one sandbox's events. They leave it oldest first, so it does while
   * it has the first.
   */
  #hasWholeLife(folders: readonly string[], { sandboxId }: EventSearch): boolean {
    const first: EventSearch = { sandboxId, types: ['created'] };
    return !!sandboxId && folders.some((folder) => !this.journal.find(folder, first).next().done);
  }
}

/** The batches of some folders that may have what a search is for. */
async function batchesFor(
  archive: EventArchive,
  folders: readonly string[],
  { sandboxId, types }: EventSearch,
): Promise<ArchiveBatch[]> {
  const located = sandboxId ? await archive.batchesWith(sandboxId) : undefined;
  const batches =
    located?.filter(({ folder }) => folders.includes(folder)) ??
    (await pLimit(LISTINGS_AT_ONCE).map(folders, (folder) => archive.batches(folder))).flat();
  return batches.filter(
    (batch) => types?.some((type) => batch.types?.includes(type) ?? true) ?? true,
  );
}

type SequenceRange = Pick<ArchiveBatch, 'first' | 'last'>;

/** The first events of a search, gathered from sources that may overlap. */
class Page {
  events: FiledEvent[] = [];

  constructor(
    private readonly count: number,
    private readonly search: EventSearch,
  ) {}

  /** Takes in events that come in the search's order. */
  add(folder: string, source: Iterable<LifecycleEvent>): void {
    const taken: FiledEvent[] = [];
    for (const event of source) {
      if (!this.mayTake({ first: event.sequence, last: event.sequence })) break;
      if (taken.push({ ...event, folder }) === this.count) break;
    }
    if (taken.length === 0) return;
    const all = new Map([...this.events, ...taken].map((event) => [event.sequence, event]));
    const direction = this.search.oldestFirst ? 1 : -1;
    const sorted = [...all.values()].sort((a, b) => direction * (a.sequence - b.sequence));
    this.events = sorted.slice(0, this.count);
  }

  /** Whether an event with a sequence in this range could belong on the page. */
  mayTake({ first, last }: SequenceRange): boolean {
    const { after = 0, before = Infinity } = this.search;
    if (last <= after || first >= before) return false;
    const edge = this.events[this.count - 1]?.sequence;
    return edge === undefined || (this.search.oldestFirst ? first < edge : last > edge);
  }

  inOrder(batches: readonly ArchiveBatch[]): ArchiveBatch[] {
    return batches.toSorted((a, b) =>
      this.search.oldestFirst ? a.first - b.first : b.last - a.last,
    );
  }
}
