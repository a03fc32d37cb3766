import type { Checkpoint } from '../../../crds/checkpoint.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import type { Index } from '../../lib/kube/cache.ts';
import type { KubeObject } from '../../lib/kube/resources.ts';
import { hasFinished } from '../../lib/sandbox/checkpoint.ts';
import type { StoredState } from '../../lib/state/store.ts';
import { ownStateId } from '../checkpoint/step.ts';
import { pauseStateId } from '../sandbox/pause/step.ts';

/** Covers a write that is on its way to the API server, and a save that was just told to stop. */
export const SETTLE_MS = 3000;
/** A save that nothing refers to yet may run for an hour, and the store's clock is not ours. */
export const GRACE_MS = 6 * 3_600_000;

const keys = ({ metadata }: KubeObject, ids: (string | undefined)[]): string[] =>
  ids.flatMap((id) => (id ? [`${metadata.namespace}/${id}`] : []));

/** The states that an object refers to, as `<namespace>/<id>`. */
export const STATES_OF_SANDBOX: Index<Sandbox> = (sandbox) => {
  const { savedState, restoredFrom, pause } = sandbox.status ?? {};
  const underWay = pause?.depth === 'Frozen' && !savedState ? pauseStateId(sandbox) : undefined;
  return keys(sandbox, [savedState?.id, restoredFrom?.id, underWay]);
};

export const STATES_OF_CHECKPOINT: Index<Checkpoint> = (checkpoint) =>
  keys(checkpoint, [
    checkpoint.status?.savedState?.id,
    hasFinished(checkpoint) ? undefined : ownStateId(checkpoint),
  ]);

/** The states that one change of an object lets go of. */
export function released<T>(statesOf: Index<T>, next?: T, previous?: T): string[] {
  const kept = next ? statesOf(next) : [];
  return previous ? statesOf(previous).filter((key) => !kept.includes(key)) : [];
}

/** Whether a state is so old that no save can still be writing it, or be about to report it. */
export const isIdle = ({ lastWriteMs }: StoredState, now: number): boolean =>
  now - lastWriteMs >= GRACE_MS;

/** The time in which this install had other leaders. */
export interface Past {
  readonly fromMs: number;
  readonly toMs: number;
}

/**
 * The states that an earlier leader may have left. An older one may be from before a restore of the
 * cluster, whose objects are yet to come back. Only an upgrade saves without a reference.
 */
export function inherited(
  states: readonly StoredState[],
  sandboxes: Iterable<Sandbox>,
  { fromMs, toMs }: Past,
): StoredState[] {
  const upgrading = [...sandboxes].filter(({ status }) => status?.phase === 'Upgrading');
  const busy = new Set(upgrading.map(({ metadata }) => metadata.namespace));
  return states.filter(
    ({ namespace, lastWriteMs }) =>
      lastWriteMs >= fromMs && lastWriteMs <= toMs && !busy.has(namespace),
  );
}

export type CollectStep = { action: 'keep' | 'remove' } | { action: 'wait'; ms: number };

/** `doubtedAtMs` is when a reference to the state last went, or a sweep found it idle. */
export function collectStep(
  { isReferred, doubtedAtMs }: { isReferred: boolean; doubtedAtMs: number | undefined },
  now: number,
): CollectStep {
  if (isReferred || doubtedAtMs === undefined) return { action: 'keep' };
  const ms = doubtedAtMs + SETTLE_MS - now;
  return ms > 0 ? { action: 'wait', ms } : { action: 'remove' };
}
