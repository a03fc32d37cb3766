import { ANNOTATION, LABEL } from '../../../crds/labels.ts';
import type { SandboxClaim, SandboxClaimStatus } from '../../../crds/sandbox-claim.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { conditionProgressOf } from '../../domain/sandbox/lifecycle.ts';
import { parseDurationMs } from '../../platform/duration.ts';
import type { ErrorCode } from '../../platform/errors.ts';
import { withConditions } from '../../platform/kube/conditions.ts';
import { parseQuantity } from '../../platform/kube/quantity.ts';

/** How many sandboxes one claim has under way at once. */
const BATCH = 50;

/** The failures that no retry can mend. */
const HOPELESS: readonly (ErrorCode | undefined)[] = ['invalid', 'forbidden', 'unsupported'];

/** The last failure to claim a sandbox. */
export interface ClaimFailure {
  readonly code?: ErrorCode;
  readonly message: string;
  /** How many there have been, this one included. */
  readonly count: number;
  readonly retryAt: number;
}

/** What this process has under way for one SandboxClaim. */
export interface ClaimsUnderWay {
  /** The IDs of requests that may yet bring a sandbox. */
  readonly pending: ReadonlySet<string>;
  /** The sandboxes that requests have brought, by the ID of the request. */
  readonly ready: ReadonlyMap<string, Sandbox>;
  readonly failure?: ClaimFailure;
}

/** How a SandboxClaim ended. */
interface ClaimOutcome {
  readonly reason:
    'AllReplicasClaimed' | 'TimeoutReached' | 'SandboxSetNotFound' | 'InvalidClaimSpec';
  readonly cause?: string;
  /** Set if a sandbox was delivered at its old size. */
  readonly resizeFailure?: string;
}

interface ClaimPlan {
  readonly delivered: number;
  /** Sandboxes that a controller took, and died before it delivered. Nobody has used them. */
  readonly discard: readonly Sandbox[];
  /** How many more sandboxes to claim now. */
  readonly request: number;
  /** Set only once nothing is under way, so that the count is final. */
  readonly outcome?: ClaimOutcome;
  readonly againInMs: number;
}

const deliveryOf = ({ metadata }: Sandbox): number =>
  Number(metadata.annotations?.[ANNOTATION.delivery]) || 0;

/** OpenKruise delivers a sandbox as it claims it, and gives it no number. */
const isFromOpenKruise = ({ metadata: { labels } }: Sandbox): boolean =>
  !!labels?.[LABEL.claimName] && !labels[LABEL.claimId];

/**
 * How many sandboxes a SandboxClaim has been given. Each delivery numbers its sandbox. So the count
 * is right after a crash between a delivery and the status, and does not fall when a user has
 * already deleted some.
 */
export const countDelivered = ({ status }: SandboxClaim, held: readonly Sandbox[]): number =>
  held.reduce(
    (most, each) => Math.max(most, deliveryOf(each)),
    Math.max(status?.claimedReplicas ?? 0, held.filter(isFromOpenKruise).length),
  );

/** When a SandboxClaim that has started times out. */
export const claimDeadlineMs = ({ spec, status }: SandboxClaim): number =>
  Date.parse(status!.claimStartTime!) + parseDurationMs(spec.claimTimeout);

/** Why a sandbox has another size than its claim asks for, if it does. */
function whyNotResized({ spec }: SandboxClaim, sandbox: Sandbox): string | undefined {
  const { outcome, message } = conditionProgressOf(sandbox, 'InplaceUpdate');
  if (outcome === 'failed') return message;
  const given = sandbox.spec.template?.spec?.containers?.[0]?.resources;
  const lacksMemory = (['requests', 'limits'] as const).some((kind) => {
    const asked = spec.inplaceUpdate?.resources?.[kind]?.memory;
    return (
      asked !== undefined && parseQuantity(asked) !== parseQuantity(given?.[kind]?.memory ?? 0)
    );
  });
  return lacksMemory ? 'It keeps its memory, since a pod must keep its QoS class' : undefined;
}

/** Says which of a claim's sandboxes were delivered at another size, if any were. */
function resizeFailureIn(claim: SandboxClaim, held: readonly Sandbox[]): string | undefined {
  if (claim.spec.createOnNoStock) return undefined;
  const unresized = held.filter((each) => deliveryOf(each) > 0 && whyNotResized(claim, each));
  const [first] = unresized;
  if (!first) return undefined;
  return `${unresized.length} could not be resized. ${first.metadata.name}: ${whyNotResized(claim, first)}`;
}

function outcomeOf(
  missing: number,
  leftMs: number,
  failure?: ClaimFailure,
): ClaimOutcome | undefined {
  const cause = failure?.message;
  if (missing <= 0) return { reason: 'AllReplicasClaimed' };
  if (HOPELESS.includes(failure?.code)) return { reason: 'InvalidClaimSpec', cause };
  // A file may hold a claim before its pool, so that gets a second look.
  const isMissing = failure?.code === 'notFound' && (failure.count > 1 || leftMs <= 0);
  if (isMissing) return { reason: 'SandboxSetNotFound', cause };
  if (leftMs <= 0) return { reason: 'TimeoutReached', cause };
}

/** Decides a SandboxClaim's next step. `held` is every Sandbox that it owns. */
export function planClaim(
  claim: SandboxClaim,
  held: readonly Sandbox[],
  { pending, ready, failure }: ClaimsUnderWay,
  now: number,
): ClaimPlan {
  const isStray = (sandbox: Sandbox): boolean => {
    const { [LABEL.claimId]: id = '', [LABEL.reservedFailed]: kept } =
      sandbox.metadata.labels ?? {};
    const isDelivered = deliveryOf(sandbox) > 0 || isFromOpenKruise(sandbox);
    return !isDelivered && !kept && !pending.has(id) && !ready.has(id);
  };
  const delivered = countDelivered(claim, held);
  const missing = claim.spec.replicas - delivered;
  const underway = pending.size + ready.size;
  const leftMs = claimDeadlineMs(claim) - now;
  const pauseMs = (failure?.retryAt ?? 0) - now;
  const outcome = outcomeOf(missing, leftMs, failure);
  return {
    delivered,
    discard: held.filter(isStray),
    request: outcome || pauseMs > 0 ? 0 : Math.max(Math.min(missing, BATCH) - underway, 0),
    outcome:
      outcome && underway === 0
        ? { ...outcome, resizeFailure: resizeFailureIn(claim, held) }
        : undefined,
    againInMs: Math.min(...[leftMs, pauseMs].filter((ms) => ms > 0)),
  };
}

/** When a completed claim is deleted. */
export function claimExpiresAtMs({ spec, status }: SandboxClaim): number {
  const ttlMs = parseDurationMs(spec.ttlAfterCompleted);
  return ttlMs >= 0 ? Date.parse(status?.completionTime ?? '') + ttlMs || Infinity : Infinity;
}

const progress = ({ spec }: SandboxClaim, delivered: number, cause?: string): string =>
  `${delivered >= spec.replicas ? 'Successfully' : 'Has'} claimed ${delivered}/${spec.replicas} sandboxes${cause ? `. ${cause}` : ''}`;

/** The status of a SandboxClaim that is still under way. */
export function claimingStatus(
  claim: SandboxClaim,
  delivered: number,
  cause: string | undefined,
  now: number,
): SandboxClaimStatus {
  return {
    ...claim.status,
    observedGeneration: claim.metadata.generation,
    phase: 'Claiming',
    message: progress(claim, delivered, cause),
    claimedReplicas: delivered,
    claimStartTime: claim.status?.claimStartTime ?? new Date(now).toISOString(),
  };
}

/** The final status of a SandboxClaim. */
export function completedStatus(
  claim: SandboxClaim,
  delivered: number,
  { reason, cause, resizeFailure }: ClaimOutcome,
  now: number,
): SandboxClaimStatus {
  const timedOut = reason === 'TimeoutReached';
  const why = timedOut
    ? `The claimTimeout of ${claim.spec.claimTimeout} has passed. ${cause ?? ''}`.trim()
    : cause;
  const status = claimingStatus(
    claim,
    delivered,
    [why, resizeFailure].filter(Boolean).join('. '),
    now,
  );
  const { message } = status;
  const conditions = {
    Completed: { holds: true, reason, message },
    TimedOut: timedOut ? { holds: true, reason: 'ClaimTimeoutReached', message } : undefined,
    InplaceUpdate: resizeFailure
      ? { holds: false, reason: 'Failed', message: resizeFailure }
      : undefined,
  };
  return {
    ...status,
    phase: 'Completed',
    completionTime: new Date(now).toISOString(),
    conditions: withConditions(claim.status?.conditions, conditions, now),
  };
}
