import { RECORD_LABEL } from '../../../crds/labels.ts';
import type { Kube } from '../../platform/kube/client.ts';
import { CONFIG_MAPS, type ConfigMap } from '../../platform/kube/resources.ts';
import { Store } from '../../platform/kube/store.ts';
import { hasExpired, type EventType, type LifecycleEvent } from './event.ts';

/** The label's value is the format's version. */
const FORMAT_LABEL = RECORD_LABEL.events;
const UP_TO_ANNOTATION = 'sandbar.dev/events-up-to';
const POSITION_ANNOTATION = 'sandbar.dev/events-position';
const NAME_PREFIX = 'sandbar-events-';

/** One ConfigMap of the journal. */
export interface JournalSegment {
  readonly number: number;
  /** For each owner's folder, its events as lines of JSON. They stay text, which takes far less memory. */
  readonly folders: Readonly<Record<string, string>>;
  /** The sequence of the last event that was written to it. */
  readonly upTo: number;
  /** The resourceVersion of Sandboxes up to which all has been recorded. Empty: it is not known. */
  readonly position: string;
}

/** The lines of a text in which each ends with a newline. */
export const splitEventLines = (text = ''): string[] => text.split('\n').slice(0, -1);

const segmentOf = ({ metadata, data = {} }: ConfigMap): JournalSegment => ({
  number: Number(metadata.name.slice(NAME_PREFIX.length)),
  folders: data,
  upTo: Number(metadata.annotations?.[UP_TO_ANNOTATION] ?? 0),
  position: metadata.annotations?.[POSITION_ANNOTATION] ?? '',
});

/** An event, with the folder of its owner. */
export type FiledEvent = LifecycleEvent & { readonly folder: string };

/** Which events to find, and in which order. */
export interface EventSearch {
  readonly sandboxId?: string;
  readonly types?: readonly EventType[];
  /** Only events with a greater sequence. */
  readonly after?: number;
  /** Only events with a smaller one. */
  readonly before?: number;
  /** @default false */
  readonly oldestFirst?: boolean;
}

const inOrder = <T>(items: T[], { oldestFirst }: EventSearch): T[] =>
  oldestFirst ? items : items.reverse();

/** The events that a search finds among lines of JSON. It parses no more than the caller takes. */
export function* searchEventLines(lines: string, search: EventSearch): Generator<LifecycleEvent> {
  const { sandboxId, types, after = 0, before = Infinity } = search;
  const mayMatch = (text: string): boolean =>
    (!sandboxId || text.includes(`"sandboxId":${JSON.stringify(sandboxId)}`)) &&
    (!types || types.some((type) => text.includes(`"type":"${type}"`)));
  // `mayMatch` only spares the parsing: its text may have been found in the sandbox's metadata.
  const matches = ({ sequence, type, sandbox }: LifecycleEvent): boolean =>
    sequence > after &&
    sequence < before &&
    (!sandboxId || sandbox.sandboxId === sandboxId) &&
    (!types || types.includes(type));

  if (!mayMatch(lines)) return;
  for (const line of inOrder(splitEventLines(lines).filter(mayMatch), search)) {
    const event: LifecycleEvent = JSON.parse(line);
    if (matches(event) && !hasExpired(event, Date.now())) yield event;
  }
}

/** Every owner's latest lifecycle events, in ConfigMaps of the system namespace. Only the leading controller writes it. */
export class EventJournal {
  #segments?: JournalSegment[];

  private constructor(
    private readonly store: Store<ConfigMap>,
    private readonly namespace: string,
  ) {
    store.onChange(() => (this.#segments = undefined));
  }

  static async watch(kube: Kube, namespace: string, signal: AbortSignal): Promise<EventJournal> {
    const store = new Store(kube, CONFIG_MAPS, { namespace, labelSelector: `${FORMAT_LABEL}=1` });
    return new EventJournal(await store.sync(signal), namespace);
  }

  /** All segments, oldest first. */
  get segments(): readonly JournalSegment[] {
    this.#segments ??= [...this.store.all()].map(segmentOf).sort((a, b) => a.number - b.number);
    return this.#segments;
  }

  /** The newest segment, which new events go into. */
  get head(): JournalSegment | undefined {
    return this.segments.at(-1);
  }

  /** A folder's events that a search finds, in its order. */
  *find(folder: string, search: EventSearch): Generator<LifecycleEvent> {
    const { after = 0, before = Infinity } = search;
    const whole = withoutMerged(this.segments);
    const inRange = whole.filter(
      ({ upTo }, index) => upTo > after && (whole[index - 1]?.upTo ?? 0) < before,
    );
    for (const { folders } of inOrder(inRange, search)) {
      if (folders[folder]) yield* searchEventLines(folders[folder], search);
    }
  }

  /** The owners' folders that have events. */
  get folders(): string[] {
    return [...new Set(this.segments.flatMap(({ folders }) => Object.keys(folders)))];
  }

  /**
   * Gives a function that lists, oldest first, the few events that `isWanted` takes. It reads each
   * segment only once, and parses only the lines that `hint` matches.
   */
  select(hint: RegExp, isWanted: (event: LifecycleEvent) => boolean): () => FiledEvent[] {
    const known = new WeakMap<JournalSegment['folders'], FiledEvent[]>();
    const selectIn = (folders: JournalSegment['folders']): FiledEvent[] =>
      Object.entries(folders)
        .flatMap(([folder, text]) =>
          splitEventLines(text).flatMap((line) =>
            hint.test(line) ? { ...JSON.parse(line), folder } : [],
          ),
        )
        .filter(isWanted)
        .sort((a, b) => a.sequence - b.sequence);
    return () =>
      withoutMerged(this.segments).flatMap(({ folders }) => {
        if (!known.has(folders)) known.set(folders, selectIn(folders));
        return known.get(folders)!.filter((event) => !hasExpired(event, Date.now()));
      });
  }

  get(folder: string, sequence: number): LifecycleEvent | undefined {
    const text = this.segments.find(({ upTo }) => upTo >= sequence)?.folders[folder];
    const line = splitEventLines(text).find((each) => each.includes(`"sequence":${sequence},`));
    const event: LifecycleEvent | undefined = line && JSON.parse(line);
    return event && !hasExpired(event, Date.now()) ? event : undefined;
  }

  /** Calls `listener` with each folder that has changed. */
  onChange(listener: (folder: string) => void): void {
    this.store.onChange((next, previous) => {
      for (const [folder, text] of Object.entries(next?.data ?? {})) {
        if (text !== previous?.data?.[folder]) listener(folder);
      }
    });
  }

  /**
   * Creates or replaces a segment. After a failure it rereads the segment, since only the reply may
   * have been lost.
   */
  async write({ number, folders, upTo, position }: JournalSegment): Promise<void> {
    const key = this.#keyOf(number);
    const metadata = {
      namespace: this.namespace,
      name: key.split('/')[1],
      labels: { [FORMAT_LABEL]: '1' },
      annotations: { [UP_TO_ANNOTATION]: `${upTo}`, [POSITION_ANNOTATION]: position },
      resourceVersion: this.store.get(key)?.metadata.resourceVersion,
    };
    const map = { metadata, data: { ...folders } };
    try {
      await (metadata.resourceVersion ? this.store.replace(map) : this.store.create(map));
    } catch (error) {
      await this.store.read(key);
      throw error;
    }
  }

  async remove({ number }: JournalSegment): Promise<void> {
    const map = this.store.get(this.#keyOf(number));
    if (map) await this.store.delete(map);
  }

  #keyOf(number: number): string {
    return `${this.namespace}/${NAME_PREFIX}${number}`;
  }
}

/**
 * Leaves out the segments whose events are in an earlier one. Segments are merged into the first of
 * them, and only then removed.
 */
export function withoutMerged(segments: readonly JournalSegment[]): JournalSegment[] {
  const whole: JournalSegment[] = [];
  for (const segment of segments) {
    if (segment.upTo > (whole.at(-1)?.upTo ?? -1)) whole.push(segment);
  }
  return whole;
}
