import { randomUUID } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import { Counter, exponentialBuckets, Histogram } from 'prom-client';
import { ANNOTATION, LABEL } from '../../../crds/labels.ts';
import type { SandboxClaim } from '../../../crds/sandbox-claim.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { SANDBOX_CLAIMS } from '../../domain/kinds.ts';
import { namespaceLabel } from '../../domain/operation-metrics.ts';
import { ownerOf } from '../../domain/sandbox/claim-record.ts';
import { Claims, discardSandbox } from '../../domain/sandbox/claim/claims.ts';
import { withinQosClass } from '../../domain/sandbox/claim/override.ts';
import type { ClaimRequest } from '../../domain/sandbox/claim/request.ts';
import type { SandboxDeps } from '../../domain/sandbox/deps.ts';
import { stateOf } from '../../domain/sandbox/lifecycle.ts';
import { findPools } from '../../domain/sandbox/pool.ts';
import { overcommitOf } from '../../domain/sandbox/requests.ts';
import { traceOf } from '../../domain/trace-annotation.ts';
import { backoffMs, type Backoff } from '../../platform/async/retry.ts';
import type { EventRecorder } from '../../platform/controller/events.ts';
import {
  deleteWhenDue,
  type Reconciler,
  type ReconcileResult,
  type Trigger,
} from '../../platform/controller/queue.ts';
import { DomainError, messageOf } from '../../platform/errors.ts';
import type { Index } from '../../platform/kube/cache.ts';
import type { Kube } from '../../platform/kube/client.ts';
import type { Key } from '../../platform/kube/resources.ts';
import { saveStatus, type Store } from '../../platform/kube/store.ts';
import { duringRequest, type TraceContext } from '../../platform/telemetry/request.ts';
import { rootSpan } from '../../platform/telemetry/span.ts';
import { controllerRegistry } from '../metrics/sandboxes.ts';
import {
  claimDeadlineMs,
  claimExpiresAtMs,
  claimingStatus,
  completedStatus,
  countDelivered,
  planClaim,
  type ClaimFailure,
  type ClaimsUnderWay,
} from './plan.ts';
import { buildClaimRequest } from './request.ts';
import { readClaimSecrets } from './secrets.ts';

const RETRY: Backoff = { firstMs: 2000, maxMs: 30_000 };

/** What this process is doing for one SandboxClaim. Nothing in it has been promised to anyone yet. */
class ClaimAttempts implements ClaimsUnderWay {
  /** The IDs of requests that are under way. */
  readonly pending = new Set<string>();
  /** Sandboxes that are ready to be delivered, by the ID of their request. */
  readonly ready = new Map<string, Sandbox>();
  failure?: ClaimFailure;
  readonly #stop = new AbortController();
  readonly #signal: AbortSignal;

  constructor(
    readonly claimUid: string,
    private readonly claims: Claims,
    private readonly onSettled: () => void,
    term: AbortSignal,
    /** The trace of the SandboxClaim's author. With none, each request starts a trace. */
    private readonly trace?: TraceContext,
  ) {
    setMaxListeners(0, (this.#signal = AbortSignal.any([term, this.#stop.signal])));
  }

  /**
   * Starts to claim `count` sandboxes. A failure to build the request is kept like a failure to
   * fill it.
   */
  start(count: number, build: () => Promise<Omit<ClaimRequest, 'id'>>): void {
    if (count === 0) return;
    const request = build();
    for (let started = 0; started < count; started++) void this.#attempt(randomUUID(), request);
  }

  async #attempt(id: string, request: Promise<Omit<ClaimRequest, 'id'>>): Promise<void> {
    this.pending.add(id);
    try {
      const spec = { name: 'SandboxClaim', attributes: { 'sandbar.claim.uid': this.claimUid } };
      const claim = () =>
        rootSpan(spec, async () => this.claims.claim({ ...(await request), id }, this.#signal));
      this.ready.set(id, await duringRequest({ trace: this.trace }, claim));
    } catch (error) {
      if (!this.#signal.aborted) this.#fail(error);
    }
    this.pending.delete(id);
    this.onSettled();
  }

  /** Cancels the requests that are under way. Each then removes its sandbox. */
  stop(): void {
    this.#stop.abort();
  }

  // A batch that fails together counts as one failure.
  #fail(error: unknown): void {
    const now = Date.now();
    if (this.failure && this.failure.retryAt > now) return;
    const before = this.failure?.count ?? 0;
    this.failure = {
      code: error instanceof DomainError ? error.code : undefined,
      message: messageOf(error),
      count: before + 1,
      retryAt: now + backoffMs(before, RETRY),
    };
  }
}

const BY_OWNER: Index<Sandbox> = (sandbox) => [ownerOf(sandbox) ?? ''];

/** The sandboxes that a SandboxClaim owns. */
export const heldBy = ({ sandboxes }: SandboxDeps, { metadata }: SandboxClaim): Sandbox[] => [
  ...sandboxes.find(BY_OWNER, metadata.uid),
];

/**
 * Labels each ready sandbox with the claim's name, which is how its user finds it. One at a time,
 * and the same one again after a lost reply, so that no number is given twice.
 */
export async function deliverReady(
  deps: SandboxDeps,
  claim: SandboxClaim,
  { ready }: ClaimAttempts,
): Promise<void> {
  let delivered = countDelivered(claim, heldBy(deps, claim));
  for (const [id, sandbox] of ready) {
    const written = await deps.sandboxes.update(sandbox, (current) => {
      const isDone = current.metadata.annotations?.[ANNOTATION.delivery];
      if (isDone || stateOf(current, Date.now()) === 'dead') return undefined;
      return {
        metadata: {
          labels: { [LABEL.claimName]: claim.metadata.name },
          annotations: { [ANNOTATION.delivery]: `${delivered + 1}` },
        },
        spec: { shutdownTime: claim.spec.shutdownTime ?? null, pauseTime: claim.spec.pauseTime },
      };
    });
    if (written) delivered = Math.max(delivered, countDelivered(claim, [written]));
    ready.delete(id);
  }
}

const LIMITS = { workers: 100, createsPerSecond: 100 };

/** Serves SandboxClaims, with the code that serves E2B's creates, until `signal` fires. */
interface SandboxClaimDeps extends SandboxDeps {
  readonly kube: Kube;
  readonly sandboxClaims: Store<SandboxClaim>;
  readonly events: EventRecorder;
  /** Fired for a SandboxClaim when one of its attempts ends. */
  readonly attemptEnded: Trigger;
}

/** Makes the reconciler that serves SandboxClaims, with the code that serves E2B's creates. */
export function sandboxClaimReconciler(deps: SandboxClaimDeps, signal: AbortSignal): Reconciler {
  const { sandboxClaims, attemptEnded } = deps;
  const claims = new Claims(deps, LIMITS);
  const underway = new Map<Key, ClaimAttempts>();

  return async (key) => {
    const claim = sandboxClaims.get(key);
    const isOpen =
      claim && !claim.metadata.deletionTimestamp && claim.status?.phase !== 'Completed';
    const earlier = underway.get(key);
    if (earlier && (!isOpen || earlier.claimUid !== claim.metadata.uid)) {
      earlier.stop();
      for (const sandbox of earlier.ready.values()) await discardSandbox(deps, sandbox, 0);
      underway.delete(key);
    }
    if (!claim) return {};
    if (!isOpen) {
      const remove = () => sandboxClaims.delete(claim).then(() => countExpiry(claim));
      return deleteWhenDue(claimExpiresAtMs(claim), remove);
    }
    const wake = () => attemptEnded.fire(key);
    const attempts =
      underway.get(key) ??
      new ClaimAttempts(claim.metadata.uid, claims, wake, signal, traceOf(claim));
    underway.set(key, attempts);
    return advanceClaim(deps, claim, attempts);
  };
}

/** Delivers the sandboxes that are ready, asks for more, and writes the status. */
async function advanceClaim(
  deps: SandboxClaimDeps,
  claim: SandboxClaim,
  attempts: ClaimAttempts,
): Promise<ReconcileResult> {
  if (!claim.status?.claimStartTime) {
    await saveStatus(deps.sandboxClaims, claim, claimingStatus(claim, 0, undefined, Date.now()));
    return {};
  }
  await deliverReady(deps, claim, attempts);
  const now = Date.now();
  const plan = planClaim(claim, heldBy(deps, claim), attempts, now);
  const { delivered, outcome } = plan;
  const strays = plan.discard.map((stray) => deps.sandboxes.delete(stray, { evenIfChanged: true }));
  await Promise.all(strays);

  attempts.start(plan.request, async () => {
    const secrets = await readClaimSecrets(deps.kube, claim);
    const [pool] = findPools(deps, claim.spec.templateName, claim.metadata.namespace, 'kubernetes');
    const request = buildClaimRequest(claim, pool!, claimDeadlineMs(claim), now, secrets);
    if (!request.override || !request.acceptsOldSize) return request;
    const rule = overcommitOf(deps.policies.isolation);
    return { ...request, override: withinQosClass(pool!, request.override, rule) };
  });
  const status = outcome
    ? completedStatus(claim, delivered, outcome, now)
    : claimingStatus(claim, delivered, attempts.failure?.message, now);
  await saveStatus(deps.sandboxClaims, claim, status);
  if (outcome) {
    const { reason, resizeFailure } = outcome;
    const isFull = reason === 'AllReplicasClaimed';
    const warning = !isFull || !!resizeFailure;
    countCompletion(claim, isFull, now);
    deps.events.record(SANDBOX_CLAIMS, claim, { reason, message: status.message!, warning });
  }
  return { requeueAfterMs: plan.againInMs };
}

const labelNames = ['source', 'namespace'];
const labelsOf = ({ metadata }: SandboxClaim) => ({
  source: 'k8s',
  namespace: namespaceLabel(metadata.namespace),
});

const completions = new Counter({
  name: 'sandboxset_claims_total',
  help: 'SandboxClaims that completed. One that is short of its replicas has failed',
  labelNames: [...labelNames, 'result'],
});

const durations = new Histogram({
  name: 'sandbox_claim_duration_seconds',
  help: 'Time from the start of a SandboxClaim to its completion',
  labelNames,
  buckets: exponentialBuckets(0.01, 2, 10),
  registers: [controllerRegistry],
});

const expiries = new Counter({
  name: 'sandboxclaim_expired_total',
  help: 'SandboxClaims that were deleted at their ttlAfterCompleted',
  labelNames,
});

function countCompletion(claim: SandboxClaim, isFull: boolean, now: number): void {
  completions.inc({ ...labelsOf(claim), result: isFull ? 'success' : 'failed' });
  durations.observe(labelsOf(claim), (now - Date.parse(claim.status!.claimStartTime!)) / 1000);
}

const countExpiry = (claim: SandboxClaim): void => expiries.inc(labelsOf(claim));
