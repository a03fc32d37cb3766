// A claim from start to end: pick a member or make a sandbox, write the claim, and hand it over.
import { Counter, Histogram, linearBuckets } from 'prom-client';
import { LABEL } from '../../../../crds/labels.ts';
import type { Sandbox } from '../../../../crds/sandbox.ts';
import { FairQueue, type FairQueueLane } from '../../../platform/async/fair-queue.ts';
import { RateLimit } from '../../../platform/async/rate-limit.ts';
import { DomainError, messageOf } from '../../../platform/errors.ts';
import { conditionOf } from '../../../platform/kube/conditions.ts';
import { hasStatus } from '../../../platform/kube/errors.ts';
import { keyOf } from '../../../platform/kube/resources.ts';
import { log } from '../../../platform/telemetry/log.ts';
import { CALL_BUCKETS, secondsSince } from '../../../platform/telemetry/measure.ts';
import { noteSubject } from '../../../platform/telemetry/request.ts';
import { annotate, span } from '../../../platform/telemetry/span.ts';
import { enforceNetwork } from '../../network/io/enforce.ts';
import { refuseUnenforceable } from '../../network/unenforceable.ts';
import { namespaceLabel } from '../../operation-metrics.ts';
import { claimOf } from '../claim-record.ts';
import type { SandboxDeps } from '../deps.ts';
import { idOf } from '../id.ts';
import { initializeAfterClaim } from '../initialize.ts';
import { lifecycleOf } from '../lifecycle.ts';
import { checkMounts } from '../mounts/mount.ts';
import { awaitMounted } from '../mounts/mounted.ts';
import { newSandbox } from '../pool.ts';
import { whenSeen } from '../wait.ts';
import { CloneMembers } from './clone-members.ts';
import { awaitClaimable, createCold, NodeUnable } from './cold.ts';
import { awaitOverride } from './override.ts';
import {
  claimPatch,
  podLabelsOfClaim,
  readyByMs,
  timeAfter,
  type ClaimRequest,
} from './request.ts';
import { awaitRestored, RestoreRefused } from './restored.ts';
import { MemberPicker, poolsForClaim, poolsToTakeFrom, refuseLabelOverrides } from './selection.ts';
import { MAX_SPARE_CONNECTIONS, SpareConnections } from './spare-connections.ts';

/** How many members with a broken runtime one claim gets past. */
const MAX_BROKEN = 2;
/** The longest that a cold start waits for its turn, whatever its deadline. */
const LONGEST_QUEUE_MS = 3_600_000;

/** A claim reads and writes all but Checkpoints. */
type ClaimDeps = Omit<SandboxDeps, 'checkpoints'>;

/** Bounds on what the claims of one process ask of the API server. */
interface ClaimLimits {
  /** How many claims are written at once. */
  readonly workers: number;
  /** How fast sandboxes are made for empty pools. */
  readonly createsPerSecond: number;
}

/** What a claim has had to do so far, for its metrics. */
interface ClaimStats {
  readonly startMs: number;
  start?: 'warm' | 'cold';
  retries: number;
}

/** A request for which no member will do, if it is a clone's. */
const forNewPod = (request: ClaimRequest): ClaimRequest =>
  request.clone
    ? {
        ...request,
        clone: { ...request.clone, state: undefined, warmPool: undefined },
        createOnNoStock: true,
      }
    : request;

/** Teams take turns in the queues, and so do the keys of a team. */
const laneOf = ({ namespace = '', owner }: ClaimRequest): FairQueueLane => [namespace, owner];

/**
 * Gives each request one sandbox of its own. A claim that fails, or is aborted, leaves none behind.
 * No place in a queue is held while a pod starts, so slow claims block nobody.
 */
export class Claims {
  readonly #members: MemberPicker;
  readonly #cloneMembers: CloneMembers;
  readonly #connections = new SpareConnections();
  readonly #writes: FairQueue;
  readonly #creates = new FairQueue(1);
  readonly #createRate: RateLimit;

  constructor(
    private readonly deps: ClaimDeps,
    { workers, createsPerSecond }: ClaimLimits,
  ) {
    this.#members = new MemberPicker(deps);
    this.#cloneMembers = new CloneMembers(deps, this.#members);
    this.#writes = new FairQueue(workers);
    this.#createRate = new RateLimit(createsPerSecond);
  }

  /** Connects to the members that this process will claim next. A connection that a few seconds' calls pass over is closed. */
  connectAhead(): void {
    for (const member of this.#members.upcoming(this.deps.pools.all(), MAX_SPARE_CONNECTIONS)) {
      this.#connections.open(member);
    }
  }

  /** Resolves with a sandbox that is the caller's, and ready for use. */
  claim(request: ClaimRequest, signal: AbortSignal): Promise<Sandbox> {
    return span(
      () => ({ name: 'claim', attributes: { 'sandbar.template': request.template } }),
      () => this.#claim(request, signal),
    );
  }

  async #claim(given: ClaimRequest, signal: AbortSignal): Promise<Sandbox> {
    const stats: ClaimStats = { startMs: performance.now(), retries: 0 };
    let delivered: Sandbox | undefined;
    try {
      let request = given.mounts?.length ? await this.#placeMounts(given) : given;
      for (let broken = 0; ; stats.retries++) {
        const member = await this.#claimMember(request, stats, signal);
        stats.start = member ? 'warm' : 'cold';
        const claimed = member ?? (await this.#claimCold(request, signal));
        noteSubject({ sandboxId: idOf(claimed) });
        annotate({ 'sandbar.sandbox.id': idOf(claimed), 'sandbar.warm': member !== undefined });
        try {
          // A sandbox that was made for the request has its override already.
          const rest = member ? request : { ...request, override: undefined };
          return (delivered = await this.finish(claimed, rest, signal));
        } catch (error) {
          const isBroken = error instanceof DomainError && error.code === 'unreachable';
          const isUnfit = error instanceof RestoreRefused && !!member && !!request.clone;
          const mayGoOn = isUnfit || (isBroken && broken++ < MAX_BROKEN);
          if (!mayGoOn || Date.now() >= request.deadline) throw error;
          // What one member refuses, the others of its pool would too.
          if (isUnfit || broken === MAX_BROKEN) request = forNewPod(request);
        }
      }
    } finally {
      recordClaim(given, stats, delivered);
    }
  }

  /** The warm claim. Undefined if the pools have no member for it, and the request allows a cold start. */
  async #claimMember(
    request: ClaimRequest,
    stats: ClaimStats,
    signal: AbortSignal,
  ): Promise<Sandbox | undefined> {
    for (;;) {
      signal.throwIfAborted();
      let member = this.#pickMember(request);
      const replaced = member ? undefined : await this.#cloneMembers.take(request);
      member ??= replaced;
      if (!member) {
        this.#checkPatchFits(request);
        if (request.createOnNoStock) return undefined;
        member = await span('wait for stock', () => this.#awaitMember(request, signal));
      }
      const claimed = await this.#write(member, { ...request, replacesMember: !!replaced }, signal);
      if (claimed) return claimed;
      stats.retries++;
    }
  }

  #pickMember(request: ClaimRequest): Sandbox | undefined {
    const pools = poolsToTakeFrom(this.deps, request);
    return this.#members.take(pools, request.currentOnly, request.volumeNodes?.hasMember);
  }

  /** Makes the claim's one write. Undefined when someone else wrote to the member first. */
  async #write(
    member: Sandbox,
    request: ClaimRequest,
    signal: AbortSignal,
  ): Promise<Sandbox | undefined> {
    const { sandboxes, pods, keyring, policies } = this.deps;
    try {
      const pod = pods.get(keyOf(member));
      // The pod has more labels than its template: sidecar runtimes and others' webhooks add some.
      refuseLabelOverrides(pod?.metadata.labels, request);
      if (pod) refuseUnenforceable(policies, pod, podLabelsOfClaim(request));
      const write = () => {
        const written = sandboxes.patch(member, claimPatch(member, request, keyring, Date.now()));
        // Unless it was connected to ahead, the handshake is made beside the write.
        setImmediate(() => this.#connections.open(member));
        return written;
      };
      return await this.#writes.run(laneOf(request), write, signal);
    } catch (error) {
      if (hasStatus(error, 404, 409)) return undefined;
      this.#members.putBack(member);
      // The write may have been made, and only its reply lost.
      const current = await sandboxes.read(keyOf(member));
      if (current && claimOf(current)?.id === request.id) return current;
      throw error;
    }
  }

  /**
   * Does all that comes after the write: the restore, the override, the network rules, `/init` and the
   * mounts. If any fails, the sandbox is discarded. It also finishes the claim of a process that died after its write.
   */
  async finish(claimed: Sandbox, request: ClaimRequest, signal: AbortSignal): Promise<Sandbox> {
    const { deps } = this;
    const { override, via, acceptsOldSize, deadline } = request;
    try {
      // A caller's image must meet its rules from its start. The call below is the one that has to succeed.
      if (override?.image) enforceNetwork(deps, claimed).catch(() => {});
      const isRestoring = lifecycleOf(claimed).kind === 'starting';
      const restored = isRestoring
        ? await span('wait for the restore', () => awaitRestored(deps, claimed, request, signal))
        : claimed;
      if (request.clone?.restoresMemory && !restored.status?.restored?.memory) {
        throw new RestoreRefused(restored.status?.lost?.memory?.message ?? 'It has no processes');
      }
      const sandbox = override
        ? await awaitOverride(
            deps,
            restored,
            { override, via, acceptsOldSize, readyBy: readyByMs(request) },
            signal,
          )
        : restored;
      await Promise.all([
        enforceNetwork(deps, sandbox, { deadline, signal }),
        this.#connections.use(sandbox, (agent) =>
          initializeAfterClaim(deps, sandbox, signal, agent),
        ),
        awaitMounted(deps, sandbox, readyByMs(request), signal),
      ]);
      signal.throwIfAborted();
      return sandbox;
    } catch (error) {
      await discardSandbox(
        deps,
        claimed,
        signal.aborted ? 0 : request.keepFailedMs,
        request.failedLabels,
      );
      throw error;
    }
  }

  // A plain warm claim needs none of the methods below.

  /** Finds the nodes that can mount the request's volumes. A mount that cannot be had is refused here, before it costs a sandbox. */
  async #placeMounts(request: ClaimRequest): Promise<ClaimRequest> {
    const mounts = checkMounts(request.mounts ?? []);
    const volumeNodes = await this.deps.storage.findNodes(mounts, request.namespace);
    return { ...request, mounts, volumeNodes };
  }

  /** Drafts the claim's write, so that one which cannot be made costs no pod and no wait. */
  #checkPatchFits(request: ClaimRequest): void {
    const [pool] = poolsForClaim(this.deps, request);
    const draft = newSandbox(pool, this.deps.idPrefix) as Sandbox;
    draft.metadata.uid = request.id;
    claimPatch(draft, request, this.deps.keyring, Date.now());
  }

  async #awaitMember(request: ClaimRequest, signal: AbortSignal): Promise<Sandbox> {
    const pick = () => this.#pickMember(request);
    const member = await whenSeen(this.deps, pick, request.deadline, signal);
    if (member) return member;
    const cause = poolsForClaim(this.deps, request)
      .map((pool) => conditionOf(pool, 'ReplicaFailure')?.message)
      .find(Boolean);
    const where = request.volumeNodes ? ' on a node that can mount its volumes' : '';
    const setting = request.via === 'e2b' ? 'create-on-no-stock' : 'createOnNoStock';
    const message = `Template '${request.template}' had no sandbox in stock${where} in time, and ${setting} is false`;
    throw new DomainError('noStock', cause ? `${message}. ${cause}` : message);
  }

  /** The cold claim. A fork's child that its source's node cannot take goes to any other, through the store. */
  async #claimCold(request: ClaimRequest, signal: AbortSignal): Promise<Sandbox> {
    try {
      return await this.#claimNew(request, signal);
    } catch (error) {
      const upload = request.clone?.upload;
      if (!(error instanceof NodeUnable) || !upload) throw error;
      await upload().catch((cause: unknown) => {
        throw new DomainError('startFailed', `${error.message}. ${messageOf(cause)}`);
      });
      return this.#claimNew(request, signal);
    }
  }

  /** Makes a sandbox, waits for it, and writes the same claim as on a member. */
  async #claimNew(request: ClaimRequest, signal: AbortSignal): Promise<Sandbox> {
    const { deps } = this;
    await this.#awaitTurnToCreate(request, signal);
    const readyBy = readyByMs(request);
    const created = await createCold(deps, poolsForClaim(deps, request), request, readyBy);
    try {
      for (;;) {
        const ready = await awaitClaimable(deps, created, request, readyBy, signal);
        const claimed = await this.#write(ready, request, signal);
        if (claimed) return claimed;
        await deps.sandboxes.read(keyOf(created));
      }
    } catch (error) {
      await discardSandbox(
        deps,
        created,
        signal.aborted ? 0 : request.keepFailedMs,
        request.failedLabels,
      );
      throw error;
    }
  }

  async #awaitTurnToCreate(request: ClaimRequest, signal: AbortSignal): Promise<void> {
    const late = new AbortController();
    const message = 'Too many sandboxes are waiting to be started. Try again';
    const timer = setTimeout(
      () => late.abort(new DomainError('overloaded', message)),
      Math.min(request.deadline - Date.now(), LONGEST_QUEUE_MS),
    );
    await this.#creates
      .run(laneOf(request), () => this.#createRate.wait(), AbortSignal.any([signal, late.signal]))
      .finally(() => clearTimeout(timer));
  }
}

/** Removes the sandbox of a failed claim, or hides it for `keepMs` so that it can be inspected. Never throws. */
export async function discardSandbox(
  { sandboxes }: Pick<SandboxDeps, 'sandboxes'>,
  sandbox: Sandbox,
  keepMs: number,
  labels?: ClaimRequest['failedLabels'],
): Promise<void> {
  const reserve = () => ({
    metadata: { labels: { ...labels, [LABEL.reservedFailed]: 'true' } },
    spec: { shutdownTime: timeAfter(Date.now(), keepMs), pauseTime: null },
  });
  try {
    await (keepMs > 0
      ? sandboxes.update(sandbox, reserve)
      : sandboxes.delete(sandbox, { evenIfChanged: true }));
  } catch (err) {
    log.warn({ err, sandbox: keyOf(sandbox) }, 'A failed sandbox stays until its shutdownTime');
  }
}

const claimResults = new Counter({
  name: 'sandbox_claim_total',
  help: 'Claims. The lock_type is update for one from stock, and create for a cold start',
  labelNames: ['source', 'namespace', 'result', 'lock_type'],
});

const claimRetries = new Histogram({
  name: 'sandbox_claim_retries',
  help: 'Members that a claim passed over, since they were taken or broken',
  labelNames: ['source', 'namespace'],
  buckets: linearBuckets(0, 1, 11),
});

const claimDurations = new Histogram({
  name: 'sandbar_claim_duration_seconds',
  help: 'Time of a claim that succeeded, by whether it was warm, cold or a clone',
  labelNames: ['start'],
  buckets: CALL_BUCKETS,
});

/** OpenKruise's words for how a claim got its sandbox. */
const LOCK_TYPES = { warm: 'update', cold: 'create' };

/** Counts a claim that has ended. It failed if there is no `sandbox`. */
function recordClaim(request: ClaimRequest, stats: ClaimStats, sandbox: Sandbox | undefined): void {
  const start = request.clone ? 'clone' : stats.start;
  if (sandbox) claimDurations.observe({ start }, secondsSince(stats.startMs));
  // OpenKruise counts clones apart, as the manager does.
  if (request.clone) return;
  const source = request.via === 'e2b' ? 'e2b' : 'k8s';
  const namespace = namespaceLabel(sandbox?.metadata.namespace ?? request.namespace);
  const result = sandbox ? 'success' : 'failure';
  const lockType = stats.start ? LOCK_TYPES[stats.start] : 'unknown';
  claimResults.inc({ source, namespace, result, lock_type: lockType });
  if (sandbox) claimRetries.observe({ source, namespace }, stats.retries);
}
