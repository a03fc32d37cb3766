import { hasExpired, type LifecycleEvent, type Standing } from '../../lib/lifecycle/event.ts';
import { linesOf, withoutMerged, type Segment } from '../../lib/lifecycle/journal.ts';

/** The newest segment is written whole at each append, so they are small. */
export const SEGMENT_BYTES = 65_536;

export const bytesOf = ({ folders }: Pick<Segment, 'folders'>): number =>
  Object.values(folders).reduce((sum, text) => sum + Buffer.byteLength(text), 0);

/** One sandbox. A recycled one keeps its UID, and anyone can copy an ID. */
export const lifeOf = ({ uid, sandboxId }: Pick<Standing, 'uid' | 'sandboxId'>): string =>
  `${uid} ${sandboxId}`;

export interface Filed {
  readonly folder: string;
  readonly event: LifecycleEvent;
}

/** Oldest first within each folder. */
function* entriesIn(segments: readonly Segment[]): Generator<Filed & { line: string }> {
  for (const { folders } of withoutMerged(segments)) {
    for (const [folder, text] of Object.entries(folders)) {
      for (const line of linesOf(text)) yield { folder, line, event: JSON.parse(line) };
    }
  }
}

/** The last event of each sandbox that has not ended, by `lifeOf`. */
export function livingIn(segments: readonly Segment[]): Map<string, Filed> {
  const living = new Map<string, Filed>();
  for (const { folder, event } of entriesIn(segments)) {
    if (event.type === 'killed') living.delete(lifeOf(event.sandbox));
    else living.set(lifeOf(event.sandbox), { folder, event });
  }
  return living;
}

/** The most that any one may keep, so that all keep `total` at most. Those who have less lose nothing. */
export function fairShare(sizes: readonly number[], total: number): number {
  const ascending = [...sizes].sort((a, b) => a - b);
  let left = total;
  for (const [index, size] of ascending.entries()) {
    const share = left / (ascending.length - index);
    if (size > share) return share;
    left -= size;
  }
  return Infinity;
}

/** The last event of a living sandbox always stays, since its next one follows from it. */
function toKeep(segments: readonly Segment[], maxBytes: number, now: number): Set<number> {
  const kept = new Set([...livingIn(segments).values()].map(({ event }) => event.sequence));
  const folders = new Map<string, { sequence: number; bytes: number }[]>();
  for (const { folder, line, event } of entriesIn(segments)) {
    if (kept.has(event.sequence)) continue;
    if (!folders.has(folder)) folders.set(folder, []);
    // What is older goes too, or a sandbox could lose its end and keep its start.
    if (hasExpired(event, now)) folders.set(folder, []);
    else
      folders.get(folder)!.push({ sequence: event.sequence, bytes: Buffer.byteLength(line) + 1 });
  }
  const sizes = [...folders.values()].map((all) => all.reduce((sum, { bytes }) => sum + bytes, 0));
  const share = fairShare(sizes, maxBytes);
  for (const entries of folders.values()) {
    let left = share;
    for (const { sequence, bytes } of entries.reverse()) {
      if ((left -= bytes) >= 0) kept.add(sequence);
    }
  }
  return kept;
}

export type Edit = { readonly action: 'write' | 'remove'; readonly segment: Segment };

/** Drops expired events and the oldest of the largest owners, and merges what is left. It may stop after any edit. */
export function compaction(segments: readonly Segment[], maxBytes: number, now: number): Edit[] {
  const [kept, whole] = [toKeep(segments, maxBytes, now), withoutMerged(segments)];
  const groups: { merged: Segment; members: Segment[] }[] = [];
  for (const segment of whole.slice(0, -1)) {
    const group = groups.at(-1);
    const left = [...entriesIn([segment])].filter(({ event }) => kept.has(event.sequence));
    const joined = group && withLines({ ...group.merged, upTo: segment.upTo }, left);
    if (joined && (left.length === 0 || bytesOf(joined) <= SEGMENT_BYTES)) {
      group.merged = joined;
      group.members.push(segment);
    } else {
      groups.push({ merged: withLines({ ...segment, folders: {} }, left), members: [segment] });
    }
  }
  const remove = (segment: Segment): Edit => ({ action: 'remove', segment });
  return [
    ...segments.filter((segment) => !whole.includes(segment)).map(remove),
    ...groups.flatMap(({ merged, members: [first, ...rest] }): Edit[] => {
      if (bytesOf(merged) === 0) return [first!, ...rest].map(remove);
      const isSame = rest.length === 0 && bytesOf(merged) === bytesOf(first!);
      return isSame ? [] : [{ action: 'write', segment: merged }, ...rest.map(remove)];
    }),
  ];
}

export function withLines(
  segment: Segment,
  entries: readonly { folder: string; line: string }[],
): Segment {
  const folders = { ...segment.folders };
  for (const { folder, line } of entries) folders[folder] = `${folders[folder] ?? ''}${line}\n`;
  return { ...segment, folders };
}
