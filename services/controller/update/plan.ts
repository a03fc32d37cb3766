import { ANNOTATION, LABEL } from '../../../crds/labels.ts';
import {
  UPDATE_HALTED,
  type SandboxUpdateOps,
  type SandboxUpdateOpsStatus,
} from '../../../crds/sandbox-update-ops.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { hookTimeoutMs } from '../../../crds/upgrade.ts';
import { resolveBlueprint, type Templates } from '../../domain/sandbox/blueprint.ts';
import {
  conditionProgressOf,
  hasSettledPause,
  isFinished,
  isRecycling,
  lifecycleOf,
  startFailureOf,
} from '../../domain/sandbox/lifecycle.ts';
import {
  conditionOf,
  withConditions,
  type ConditionUpdate,
} from '../../platform/kube/conditions.ts';
import { selects } from '../../platform/kube/labels.ts';
import { resolveCount } from '../../platform/kube/quantity.ts';
import { createdAtMs } from '../../platform/kube/resources.ts';
import { isEquivalent, patchTemplate } from './patch.ts';

/** A sandbox that has been Pending for this long is not waited for. */
const PENDING_PATIENCE_MS = 5 * 60_000;

/** Where a sandbox stands in an operation. */
export type TargetState =
  | 'updated'
  | 'updating'
  | 'failed'
  /** Its turn is to come. */
  | 'due'
  /** Between phases, so it may yet become due. */
  | 'unsettled'
  | 'matching'
  /** Selected, but in a phase that the operation does not update. */
  | 'filtered'
  | 'outside';

const isObserved = ({ metadata, status }: Sandbox): boolean =>
  status?.observedGeneration === metadata.generation;

function hasFailedUpgrade(sandbox: Sandbox): boolean {
  const lifecycle = lifecycleOf(sandbox);
  return lifecycle.kind === 'upgrading' && lifecycle.outcome === 'failed' && isObserved(sandbox);
}

/** Whether an operation has begun to update a sandbox. */
export const isBegunBy = ({ metadata }: SandboxUpdateOps, sandbox: Sandbox): boolean =>
  sandbox.metadata.annotations?.[ANNOTATION.updateUid] === metadata.uid;

/** The outcome that a sandbox notes after a good update. Any other is the message of a failure. */
export const UPDATE_SUCCEEDED = 'Succeeded';

/**
 * The outcome that a sandbox notes. Once that is written, nothing that happens to the sandbox is
 * the operation's doing.
 */
export const outcomeOn = ({ metadata }: Sandbox): string | undefined =>
  metadata.annotations?.[ANNOTATION.updateOutcome];

/** Why a sandbox's update failed, if it did. */
function updateFailureOf(sandbox: Sandbox): string | undefined {
  const outcome = outcomeOn(sandbox);
  if (outcome) return outcome === UPDATE_SUCCEEDED ? undefined : outcome;
  if (isFinished(sandbox)) return sandbox.status?.message || 'The sandbox ended';
  if (hasFailedUpgrade(sandbox))
    return conditionProgressOf(sandbox, 'Upgrading').message || 'It failed';
}

function progressOf(sandbox: Sandbox): TargetState {
  if (updateFailureOf(sandbox)) return 'failed';
  const { kind } = lifecycleOf(sandbox);
  const isBack =
    kind === 'running' ||
    (kind === 'paused' && conditionOf(sandbox, 'Upgrading')?.status === 'True');
  return outcomeOn(sandbox) || (isObserved(sandbox) && isBack) ? 'updated' : 'updating';
}

/**
 * Whether a sandbox was made or reused after the operation. Sandboxes that appear after the
 * operation are not its business, or it might never end.
 */
function isNewer(ops: SandboxUpdateOps, sandbox: Sandbox): boolean {
  const claimedAt = sandbox.metadata.annotations?.[ANNOTATION.claimedAt];
  const reusedAtMs = sandbox.status?.recycledCount && claimedAt ? Date.parse(claimedAt) : 0;
  // Creation times are whole seconds.
  return Math.max(createdAtMs(sandbox), reusedAtMs) >= createdAtMs(ops) + 1000;
}

function matches(ops: SandboxUpdateOps, sandbox: Sandbox, templates: Templates): boolean {
  try {
    const { template } = resolveBlueprint(sandbox, templates).spec;
    return isEquivalent(template, patchTemplate(template, ops.spec.patch));
  } catch {
    // It fails when its turn comes, with the cause.
    return false;
  }
}

/** Tells where a sandbox stands in an operation. */
export function classifyTarget(
  ops: SandboxUpdateOps,
  sandbox: Sandbox,
  templates: Templates,
  now: number,
): TargetState {
  const { metadata } = sandbox;
  if (metadata.deletionTimestamp || metadata.labels?.[LABEL.claimed] === 'false') return 'outside';
  if (isRecycling(sandbox)) return 'outside';
  if (isBegunBy(ops, sandbox)) return progressOf(sandbox);
  if (isFinished(sandbox) || isNewer(ops, sandbox)) return 'outside';
  if (!selects(ops.spec.selector, metadata.labels)) return 'outside';
  if (hasFailedUpgrade(sandbox)) return 'due';

  const { kind, wantsPause } = lifecycleOf(sandbox);
  if (kind === 'upgrading') return 'unsettled';
  if (matches(ops, sandbox, templates)) return 'matching';
  if (kind === 'starting') {
    const isStuck = startFailureOf(sandbox) || now - createdAtMs(sandbox) >= PENDING_PATIENCE_MS;
    return isStuck ? 'filtered' : 'unsettled';
  }
  if (kind !== 'running' && kind !== 'paused') return 'unsettled';
  const phase = kind === 'running' ? 'Running' : 'Paused';
  const states = ops.spec.stateFilter?.states ?? [];
  if (!(states.length > 0 ? states : ['Running']).includes(phase)) return 'filtered';
  const isAtRest = kind === 'running' || (wantsPause && hasSettledPause(sandbox));
  return isAtRest && isObserved(sandbox) ? 'due' : 'unsettled';
}

/**
 * How long an operation may make no progress. That is longer than a Sandbox's own deadlines, so it
 * passes only when those do not work.
 */
const STALLED_MS = 30 * 60_000;

interface UpdateInputs {
  /** All sandboxes of the operation's namespace. */
  readonly sandboxes: Iterable<Sandbox>;
  readonly templates: Templates;
  readonly now: number;
  /** A stall counts from no earlier than this, since time without a controller is none. */
  readonly controllerStartedAt: number;
  /** Whether its namespace has a later operation. */
  readonly hasSuccessor?: boolean;
}

interface UpdatePlan {
  readonly begin: readonly Sandbox[];
  readonly status: SandboxUpdateOpsStatus;
}

type Groups = Record<TargetState, Sandbox[]>;

function group(ops: SandboxUpdateOps, { sandboxes, templates, now }: UpdateInputs): Groups {
  const groups: Groups = {
    updated: [],
    updating: [],
    failed: [],
    due: [],
    unsettled: [],
    matching: [],
    filtered: [],
    outside: [],
  };
  for (const sandbox of sandboxes)
    groups[classifyTarget(ops, sandbox, templates, now)].push(sandbox);
  for (const some of [groups.due, groups.failed])
    some.sort((a, b) => (a.metadata.name < b.metadata.name ? -1 : 1));
  return groups;
}

function summaryOf(groups: Groups, isOver: boolean): string {
  const { updated, updating, failed, due, unsettled, matching, filtered } = groups;
  const others = Object.entries({
    failed: failed.length,
    'under way': updating.length,
    [isOver ? 'not tried' : 'waiting']: due.length + unsettled.length,
    'already as patched': matching.length,
    'skipped for their phase': filtered.length,
  }).flatMap(([what, count]) => (count > 0 ? `${count} ${what}` : []));
  const cause = failed[0] ? `. ${failed[0].metadata.name}: ${updateFailureOf(failed[0])}` : '';
  return [`${updated.length} updated`, ...others].join(', ') + cause;
}

/** An operation's phase and its condition Progressing, without the counts. */
export function updateStatus(
  { metadata, status }: SandboxUpdateOps,
  phase: SandboxUpdateOpsStatus['phase'],
  { reason, message }: Omit<ConditionUpdate, 'holds'>,
  now: number,
): SandboxUpdateOpsStatus {
  const Progressing = { holds: reason === 'Updating', reason, message };
  const conditions = withConditions(status?.conditions, { Progressing }, now);
  return { observedGeneration: metadata.generation, phase, conditions };
}

/** Whether its failures let it begin no more. Another operation may then take its place. */
export const isHalted = (ops: SandboxUpdateOps): boolean =>
  conditionOf(ops, 'Progressing')?.reason === UPDATE_HALTED;

/** Decides which sandboxes an operation begins now, and what its status says. */
export function planUpdate(ops: SandboxUpdateOps, situation: UpdateInputs): UpdatePlan {
  const { metadata, spec, status } = ops;
  const { now, controllerStartedAt, hasSuccessor } = situation;
  const groups = group(ops, situation);
  const { updated, updating, failed, due, unsettled } = groups;
  const open = updating.length + due.length + unsettled.length;
  const replicas = open + updated.length + failed.length;
  const slots = Math.max(resolveCount(spec.updateStrategy?.maxUnavailable ?? 1, replicas), 1);

  const counts = {
    updatedReplicas: updated.length,
    updatingReplicas: updating.length,
    failedReplicas: failed.length,
  };
  const standsStill =
    !!status &&
    status.observedGeneration === metadata.generation &&
    Object.entries(counts).every(([name, count]) => Reflect.get(status, name) === count);
  const lastProgressTime = (standsStill && status?.lastProgressTime) || new Date(now).toISOString();
  const hooksMs = Object.values(spec.lifecycle ?? {}).reduce(
    (ms, hook) => ms + hookTimeoutMs(hook),
    0,
  );
  const stalledAt =
    Math.max(Date.parse(lastProgressTime), controllerStartedAt) + STALLED_MS + hooksMs;

  const at = (
    phase: SandboxUpdateOpsStatus['phase'],
    reason: string,
    begin: Sandbox[] = [],
  ): UpdatePlan => {
    const message = summaryOf(groups, phase !== 'Updating');
    const base = updateStatus(ops, phase, { reason, message }, now);
    return { begin, status: { ...base, replicas, ...counts, lastProgressTime } };
  };
  // A failed sandbox that is deleted, or that another operation takes, must not free its slot for the same fault.
  const triedBefore = (status?.updatedReplicas ?? 0) + (status?.failedReplicas ?? 0);
  const hasLostFailure =
    failed.length < (status?.failedReplicas ?? 0) &&
    updated.length + updating.length + failed.length < triedBefore;
  if (isHalted(ops) && (hasSuccessor || hasLostFailure)) {
    const message = conditionOf(ops, 'Progressing')?.message;
    const ended = updateStatus(ops, 'Failed', { reason: UPDATE_HALTED, message }, now);
    return { begin: [], status: { ...status, ...ended } };
  }
  if (open === 0) return failed[0] ? at('Failed', 'SandboxesFailed') : at('Completed', 'Completed');
  // As in OpenKruise it stays open, so that a repair or a higher `maxUnavailable` lets it go on.
  if (failed.length >= slots && !updating[0]) {
    return at(now >= stalledAt && !spec.paused ? 'Failed' : 'Updating', UPDATE_HALTED);
  }
  if (spec.paused) return at('Updating', 'Paused');
  if (now >= stalledAt) return at('Failed', 'Stalled');
  const free = Math.max(slots - failed.length - updating.length, 0);
  return at('Updating', 'Updating', due.slice(0, free));
}
