// Room in a quota that has been given away, and that a view of the cluster may not show yet.
import type { SandboxUsage } from './limits.ts';

/** A settled hold stays this long, so that caches reach it before it raises the floor. */
export const SETTLED_MS = 2000;
/** In a burst, settled holds beyond this many go early, to keep each write small. */
const MAX_SETTLED = 200;

/** Room that has been given away, for as long as some replica may not see it in the cluster. */
export interface QuotaHold extends SandboxUsage {
  readonly id: string;
  /** When it lapses unless it is renewed. Once it is settled: when it may be forgotten. */
  readonly untilMs: number;
  /**
   * Set once the hold is settled: the resourceVersion from which the cluster shows what came of it.
   */
  readonly shownAt?: string;
}

/** One team's holds, as all replicas share them. */
export interface SharedHolds {
  readonly holds: readonly QuotaHold[];
  /** The resourceVersion that a view must reach to make up for the holds that were dropped. */
  readonly floor: string;
}

/**
 * The holds that a view of that resourceVersion may lack. Undefined if it is too old to be made up
 * for, since it may also lack one that was dropped.
 */
export function holdsBeyond({ holds, floor }: SharedHolds, resourceVersion: string) {
  const viewed = BigInt(resourceVersion);
  if (viewed < BigInt(floor)) return undefined;
  return holds.filter(({ shownAt }) => !shownAt || viewed < BigInt(shownAt));
}

/** Drops the holds whose time is over, and raises the floor past those that were settled. */
export function pruneHolds({ holds, floor }: SharedHolds, now: number): SharedHolds {
  const settled = holds.filter(({ shownAt }) => shownAt).sort((a, b) => b.untilMs - a.untilMs);
  const dropped = new Set([
    ...holds.filter(({ untilMs }) => untilMs <= now),
    ...settled.slice(MAX_SETTLED),
  ]);
  const versions = [floor, ...[...dropped].flatMap(({ shownAt }) => shownAt ?? [])];
  return {
    holds: holds.filter((hold) => !dropped.has(hold)),
    floor: versions.reduce((a, b) => (BigInt(a) > BigInt(b) ? a : b)),
  };
}
