// Where a sandbox is in its life. The controller writes `status`, and callers write `spec.paused`.
// Everyone else asks `lifecycleOf`, or one of the questions below that are built on it.
import { ANNOTATION, LABEL } from '../../../crds/labels.ts';
import { KEPT_AT, type Depth } from '../../../crds/pause.ts';
import {
  parseReason,
  type ParsedReason,
  type ReasonOf,
  type ReasonOutcome,
  type SandboxConditionType,
} from '../../../crds/reasons.ts';
import type { EndReason, Sandbox } from '../../../crds/sandbox.ts';
import type { SavedState } from '../../../crds/saved-state.ts';
import { conditionOf } from '../../platform/kube/conditions.ts';
import { awaitsAdoption, claimOf, hasUnreadableClaim } from './claim-record.ts';
import { isMoving } from './evacuation.ts';
import { listed } from './pod.ts';

/** A pause, from its start to the end of the resume that follows. */
interface PauseState {
  readonly since: string;
  /** Undefined until the pod has been frozen or released. Until then it keeps everything. */
  readonly depth: Depth | undefined;
  /** Whether the pod that was paused is still the sandbox's. */
  readonly keepsPod: boolean;
  /** Whether its processes will run on after the resume. */
  readonly keepsMemory: boolean;
  /** Whether its files outside volume claims will be there after the resume. */
  readonly keepsFiles: boolean;
  /** Its files in the state store, and in time its memory, once they are saved. */
  readonly savedState: SavedState | undefined;
  /** Why the last save failed. */
  readonly saveError: string | undefined;
}

/** How far the work of one of a Sandbox's conditions has got. */
interface ConditionProgress<Type extends SandboxConditionType> extends ParsedReason<Type> {
  readonly message: string;
}

/** What is happening to a sandbox. */
type Activity =
  /** Its first pod has not run yet, or has yet to get the processes that it starts with. */
  | { readonly kind: 'starting' }
  | { readonly kind: 'running' }
  /** The controller has begun a pause. It may not be over, and a resume may be asked for already. */
  | {
      readonly kind: 'paused';
      /** Whether it has reached a depth, and nothing is left to do there. */
      readonly isSettled: boolean;
      readonly outcome: ReasonOutcome;
      readonly message: string;
    }
  | { readonly kind: 'resuming' }
  | ({ readonly kind: 'upgrading' } & ConditionProgress<'Upgrading'>)
  /** Its owner has asked for it to go back to its pool, and the controller has yet to begin. */
  | { readonly kind: 'givenBack' }
  | ({ readonly kind: 'recycling' } & ConditionProgress<'Recycling'>)
  /** For good. The Sandbox stays, so that its owner can read the cause. */
  | { readonly kind: 'ended'; readonly reason: EndReason; readonly message: string | undefined }
  /** Only OpenKruise records this, for a Sandbox that has been deleted. */
  | { readonly kind: 'terminating' };

/** Where a sandbox is in its life: what is happening to it, and what was asked of it. */
export type Lifecycle = Activity & {
  /** Whether it is to be paused. `kind` follows that, once the controller has acted. */
  readonly wantsPause: boolean;
  /** Set while it is paused or being resumed, also where an upgrade does the resuming. */
  readonly pause: PauseState | undefined;
};

/** Reads one of a Sandbox's conditions. One that is absent is `working`, with no reason. */
export function conditionProgressOf<Type extends SandboxConditionType>(
  sandbox: Sandbox,
  type: Type,
): ConditionProgress<Type> {
  const condition = conditionOf(sandbox, type);
  const { reason, outcome } = parseReason(type, condition?.reason);
  return { reason, outcome, message: condition?.message ?? '' };
}

function pauseStateOf({ status }: Sandbox): PauseState | undefined {
  if (!status?.pause) return undefined;
  const { since, depth, saveError } = status.pause;
  const kept = KEPT_AT[depth ?? 'Frozen'];
  return {
    since,
    depth,
    keepsPod: kept.pod,
    keepsMemory: kept.pod || (kept.files && !!status.savedState?.memory),
    keepsFiles: kept.files,
    savedState: status.savedState,
    saveError,
  };
}

/** Whether it is a member that was taken for a clone, and is not that clone yet. This holds from the claim's write. */
export const awaitsReplacement = (sandbox: Sandbox): boolean =>
  !sandbox.status?.replaced && claimOf(sandbox)?.replacedFrom !== undefined;

/** Reads a Sandbox's lifecycle. The gateway asks on each request, so `running` costs one object. */
export function lifecycleOf(sandbox: Sandbox): Lifecycle {
  const { spec, status } = sandbox;
  const wantsPause = spec.paused ?? false;
  const pause = pauseStateOf(sandbox);
  switch (status?.phase ?? 'Pending') {
    case 'Pending':
      return { kind: 'starting', wantsPause, pause };
    case 'Running': {
      if (awaitsReplacement(sandbox)) return { kind: 'starting', wantsPause, pause };
      const isGivenBack = asksForRecycling(sandbox) && isRecyclable(sandbox);
      return { kind: isGivenBack ? 'givenBack' : 'running', wantsPause, pause };
    }
    case 'Paused': {
      const isSettled = conditionOf(sandbox, 'SandboxPaused')?.status === 'True';
      const { outcome, message } = conditionProgressOf(sandbox, 'SandboxPaused');
      return { kind: 'paused', wantsPause, pause, isSettled, outcome, message };
    }
    case 'Resuming':
      return { kind: 'resuming', wantsPause, pause };
    case 'Upgrading':
      return { kind: 'upgrading', wantsPause, pause, ...conditionProgressOf(sandbox, 'Upgrading') };
    case 'Recycling':
      return { kind: 'recycling', wantsPause, pause, ...conditionProgressOf(sandbox, 'Recycling') };
    case 'Succeeded':
    case 'Failed': {
      const reason = status?.endReason ?? 'exited';
      return { kind: 'ended', wantsPause, pause, reason, message: status?.message };
    }
    default:
      return { kind: 'terminating', wantsPause, pause };
  }
}

/** What pools, the gateway, the E2B API and the metrics take a sandbox to be. */
export type Availability = 'creating' | 'available' | 'running' | 'paused' | 'dead';

/** Whether a sandbox can be used at `now`: its lifecycle, given its owner and its deadline. */
export function stateOf(sandbox: Sandbox, now: number): Availability {
  const { labels, deletionTimestamp } = sandbox.metadata;
  const { kind, wantsPause } = lifecycleOf(sandbox);
  if (kind === 'ended' || kind === 'givenBack' || kind === 'recycling') return 'dead';
  if (deletionTimestamp || shutdownAtMs(sandbox) <= now) return 'dead';
  if (labels?.[LABEL.reservedFailed] || hasUnreadableClaim(sandbox)) return 'dead';
  if (isUnclaimed(sandbox)) return isReady(sandbox) ? 'available' : 'creating';
  if (kind === 'starting' || awaitsAdoption(sandbox)) return 'creating';
  const serves = kind === 'running' || (kind === 'upgrading' && hasStalledUpgrade(sandbox));
  return serves && !wantsPause && !isMoving(sandbox) ? 'running' : 'paused';
}

/** The same, as its owner is told. A sandbox that is being moved runs, though its calls have to wait. */
export function shownStateOf(sandbox: Sandbox, now: number): Availability {
  const state = stateOf(sandbox, now);
  return state === 'paused' && isMoving(sandbox) ? 'running' : state;
}

/** Whether its pod is ready, its runtime answers, and its volumes are mounted. */
export const isReady = (sandbox: Sandbox): boolean =>
  conditionOf(sandbox, 'Ready')?.status === 'True';

/** Whether it has ended for good. */
export const isFinished = (sandbox: Sandbox): boolean => lifecycleOf(sandbox).kind === 'ended';

/** Whether it still waits for an owner, and so holds nobody's work. One written by hand does not. */
export const isUnclaimed = ({ metadata }: Sandbox): boolean =>
  metadata.labels?.[LABEL.claimed] === 'false';

/** When a sandbox is deleted for its `shutdownTime`. Infinity if it has none. */
export const shutdownAtMs = ({ spec }: Sandbox): number =>
  spec.shutdownTime ? Date.parse(spec.shutdownTime) : Infinity;

const START_FAILURES = new Set<ReasonOf<'Ready'> | undefined>([
  'StartContainerFailed',
  'PodCreateFailed',
  'RestoreRefused',
]);

/** Why a sandbox will not become ready unless something changes. */
export function startFailureOf(sandbox: Sandbox): string | undefined {
  const { reason } = conditionProgressOf(sandbox, 'Ready');
  const failed = isFinished(sandbox) || START_FAILURES.has(reason);
  return failed ? (sandbox.status?.message ?? 'The pod ended') : undefined;
}

/** Whether no node has room for its pod. That may pass by itself, so it is no failure to start. */
export const isUnschedulable = (sandbox: Sandbox): boolean =>
  conditionProgressOf(sandbox, 'Ready').reason === 'Unschedulable';

/** Whether the controller has finished a pause. A resume may be asked for already. */
export function hasSettledPause(sandbox: Sandbox): boolean {
  const lifecycle = lifecycleOf(sandbox);
  return lifecycle.kind === 'paused' && lifecycle.isSettled;
}

/** Whether no pause is under way: whoever asked for one has an answer, good or bad. */
export function hasDonePausing(sandbox: Sandbox): boolean {
  const lifecycle = lifecycleOf(sandbox);
  return !lifecycle.wantsPause || (lifecycle.kind === 'paused' && lifecycle.outcome !== 'working');
}

/** Whether a pause has let its pod go, so that a resume needs a new one. */
export const hasReleasedPod = (sandbox: Sandbox): boolean =>
  lifecycleOf(sandbox).pause?.keepsPod === false;

/** Whether a pause has frozen its pod, and still keeps that. */
export function hasFrozenPod(sandbox: Sandbox): boolean {
  const { pause } = lifecycleOf(sandbox);
  return !!pause?.depth && pause.keepsPod;
}

/** Whether a pause has put its processes to rest, and they will run on after the resume. */
export function hasPausedProcesses(sandbox: Sandbox): boolean {
  const { pause } = lifecycleOf(sandbox);
  return !!pause?.depth && pause.keepsMemory;
}

const STALLED = new Set<ReasonOf<'Upgrading'> | undefined>([
  'PreUpgradeFailed',
  'CheckpointFailed',
  'PostUpgradeFailed',
]);

/**
 * Whether a hook or a save of its upgrade has failed. The pod is whole, and its owner needs it to
 * mend things. This lasts through a pause.
 */
export const hasStalledUpgrade = (sandbox: Sandbox): boolean =>
  STALLED.has(conditionProgressOf(sandbox, 'Upgrading').reason);

/** Whether an upgrade has let its old pod go, and the new one is not ready yet. */
export function isChangingPods(sandbox: Sandbox): boolean {
  const lifecycle = lifecycleOf(sandbox);
  if (lifecycle.kind !== 'upgrading') return false;
  return lifecycle.reason === 'UpgradePod' || lifecycle.reason === 'UpgradePodFailed';
}

/** Whether it is on its way back to its pool. Until it is there, it is nobody's. */
export function isRecycling(sandbox: Sandbox): boolean {
  const { kind } = lifecycleOf(sandbox);
  return kind === 'givenBack' || kind === 'recycling';
}

const isSet = ({ metadata }: Sandbox, annotation: string): boolean =>
  metadata.annotations?.[annotation] === 'true';

/** Whether its annotations ask for it to go back to its pool. */
export const asksForRecycling = (sandbox: Sandbox): boolean =>
  isSet(sandbox, ANNOTATION.cleanupEnabled) && isSet(sandbox, ANNOTATION.cleanup);

/** Whether its owner may give it back now, in place of deleting it. */
export const isRecyclable = (sandbox: Sandbox): boolean =>
  isSet(sandbox, ANNOTATION.cleanupEnabled) &&
  sandbox.status?.phase === 'Running' &&
  !obstacleToRecycling(sandbox);

/** Why a sandbox cannot go back to its pool as it is. */
export function obstacleToRecycling(sandbox: Sandbox): string | undefined {
  const { spec, status } = sandbox;
  if (claimOf(sandbox)?.replacedFrom) return 'A clone cannot be recycled';
  if (spec.paused || status?.phase === 'Paused') return 'A paused sandbox cannot be recycled';
  const hasClaim = listed(spec.template?.spec?.volumes).some((each) => each.persistentVolumeClaim);
  if (hasClaim || spec.volumeClaimTemplates?.length) {
    return "A sandbox with a PersistentVolumeClaim cannot be recycled: it holds its owner's data";
  }
}
