import { randomUUID } from 'node:crypto';
import pLimit from 'p-limit';
import { Counter } from 'prom-client';
import { ADMIN_TEAM_NAME } from '../../../crds/names.ts';
import type { SandboxSet } from '../../../crds/sandbox-set.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { DomainError, quotaExceeded } from '../../platform/errors.ts';
import type { Kube } from '../../platform/kube/client.ts';
import { keyOf } from '../../platform/kube/resources.ts';
import type { ClaimRequest } from '../sandbox/claim/request.ts';
import { poolsForClaim, suitablePools } from '../sandbox/claim/selection.ts';
import type { SandboxDeps } from '../sandbox/deps.ts';
import type { Pool } from '../sandbox/pool.ts';
import {
  addsToView,
  planPruning,
  reachesVersion,
  UsageViews,
  type QuotaHold,
  type UsageView,
} from './holds.ts';
import { usageOfPools } from './key-pools.ts';
import {
  describeExcess,
  findExcess,
  footprintFrom,
  QuotaFull,
  usageOfMembers,
  usageOfSandbox,
  type QuotaExcess,
  type QuotaLimit,
  type SandboxUsage,
} from './limits.ts';
import type { RedisHolds } from './redis-holds.ts';

const quotaAcquires = new Counter({
  name: 'sandbox_manager_quota_acquire_total',
  help: "Quotas' decisions. With fail_open, Redis was away and one replica decided alone",
  labelNames: ['result'],
});

for (const result of ['allowed', 'rejected', 'fail_open']) quotaAcquires.inc({ result }, 0);

/** What a quota needs to know of an API key. */
export interface QuotaOwner {
  readonly id: string;
  readonly team: { readonly name: string };
  readonly limits: readonly QuotaLimit[];
}

/** Where a key's sandboxes are. An admin's can be anywhere. */
const namespaceOf = ({ team }: QuotaOwner): string | undefined =>
  team.name === ADMIN_TEAM_NAME ? undefined : team.name;

/**
 * Holds API keys to their quotas. Usage grows by a create or a resume, and each runs only if there
 * is room. The members of a key's pools count against a create of something else. They give way to a
 * create from their own pool, and to a resume: the controller then keeps fewer.
 */
export class Quotas {
  readonly #byKey = new Map<string, KeyQuota>();
  readonly #views: UsageViews;

  constructor(
    kube: Kube,
    private readonly deps: SandboxDeps,
    private readonly redis?: RedisHolds,
  ) {
    this.#views = new UsageViews(kube, deps);
  }

  async creating(
    key: QuotaOwner,
    request: ClaimRequest,
    create: (request: ClaimRequest) => Promise<Sandbox>,
  ) {
    const { limits } = key;
    if (limits.length === 0) {
      quotaAcquires.inc({ result: 'unlimited' });
      return create(request);
    }
    if (request.keepFailedMs > 0) {
      const message = 'A key with a quota cannot reserve failed sandboxes, which no quota counts';
      throw new DomainError('forbidden', message);
    }
    const pools = poolsForClaim(this.deps, request);
    // A request that no pool can serve is told so, and not that it is over a quota.
    suitablePools(this.deps, pools, request);
    const footprint = footprintFrom(pools, request.override, limits);
    const drawnOn = [request.clone?.warmPool, ...pools].map((pool) => pool?.metadata.uid);
    const settle = await this.#quotaOf(key).hold(
      limits,
      { claim: request.id, footprint, isRunning: true },
      (pool) => !drawnOn.includes(pool.claim),
    );
    let sandbox: Sandbox | undefined;
    try {
      // A member of a replaced template may be larger than what was held.
      const currentOnly =
        request.currentOnly || limits.some(({ dimension }) => dimension !== 'sandbox.count');
      return (sandbox = await create({ ...request, currentOnly }));
    } finally {
      await settle(sandbox?.metadata.resourceVersion);
    }
  }

  /** Throws unless a create would fit now. It holds nothing afterwards. */
  async requireRoom(key: QuotaOwner, request: ClaimRequest): Promise<void> {
    const { limits } = key;
    if (limits.length === 0) return;
    const footprint = footprintFrom(poolsForClaim(this.deps, request), request.override, limits);
    const wanted = { claim: request.id, footprint, isRunning: true };
    const settle = await this.#quotaOf(key).hold(limits, wanted, () => true);
    await settle();
  }

  /**
   * Throws if a sandbox that took long to start no longer fits. Without Redis, other processes did
   * not see its hold, and may have given its room away meanwhile.
   */
  async confirm(key: QuotaOwner, sandbox: Sandbox): Promise<void> {
    if (this.redis || key.limits.length === 0) return;
    const settle = await this.#quotaOf(key).hold(key.limits, usageOfSandbox(sandbox));
    await settle();
  }

  /**
   * Throws unless a pool of that size fits beside the key's sandboxes, and its `others` at their full
   * size. It holds nothing, since the controller makes each member only if there is room then.
   */
  async requireRoomForPool(
    key: QuotaOwner,
    pool: Pool,
    size: number,
    others: readonly SandboxSet[],
  ): Promise<void> {
    const { limits } = key;
    if (limits.length === 0) return;
    // For its refusal of a member that no limit could count.
    footprintFrom([pool], undefined, limits);
    const { shares } = await this.#views.live(key.id, namespaceOf(key));
    const pools = usageOfPools(this.deps, others, ({ spec }) => spec.replicas);
    const excess = findExcess(limits, [...shares, ...pools], usageOfMembers(pool, size));
    if (excess) throw overQuota(excess, pools);
  }

  async resuming<T>(key: QuotaOwner, sandbox: Sandbox, resume: () => Promise<T>): Promise<T> {
    const limits = key.limits.filter(({ scope }) => scope === 'running');
    if (limits.length === 0) return resume();
    const settle = await this.#quotaOf(key).hold(limits, {
      ...usageOfSandbox(sandbox),
      isRunning: true,
    });
    try {
      return await resume();
    } finally {
      // Also after a failure, which may have come after the write.
      await settle(this.deps.sandboxes.get(keyOf(sandbox))?.metadata.resourceVersion);
    }
  }

  #quotaOf(key: QuotaOwner): KeyQuota {
    if (!this.#byKey.has(key.id))
      this.#byKey.set(key.id, new KeyQuota(key, this.#views, this.redis));
    return this.#byKey.get(key.id)!;
  }
}

function overQuota(excess: QuotaExcess, pools: readonly SandboxUsage[]): DomainError {
  const members = pools.reduce((sum, { footprint }) => sum + footprint['sandbox.count'], 0);
  const ofPools = members > 0 ? `. That counts ${members} in the key's warm pools` : '';
  const cause = describeExcess(excess) + ofPools;
  // A caller must not be told to wait for what can never fit.
  return excess.wanted > excess.limit ? quotaExceeded(cause) : new QuotaFull('sandboxes', cause);
}

/** How long the room of a replica that died stays taken. */
const LEASE_MS = 15_000;
/** How often a hold is renewed. That also puts it back after Redis was flushed. */
const RENEW_MS = 1000;
/** A settled hold stays this long, so that caches reach it before it raises the floor. */
const SETTLED_MS = 5000;

/** Ends a hold: with the resourceVersion that shows what came of it, or with none if nothing did. */
export type SettleHold = (shownAt?: string) => Promise<void>;

type PoolFilter = (pool: SandboxUsage) => boolean;

/**
 * Gives out one key's room. Usage is never stored: it is the cluster's sandboxes and the holds that
 * those may not show yet, so nothing can drift. With Redis, replicas see each other's holds.
 */
class KeyQuota {
  readonly #own = new Map<string, QuotaHold>();
  readonly #oneAtATime = pLimit(1);

  constructor(
    private readonly key: QuotaOwner,
    private readonly views: UsageViews,
    private readonly redis?: RedisHolds,
  ) {}

  /** @param counts Which of the key's pools keep their room. @default none */
  async hold(
    limits: readonly QuotaLimit[],
    wanted: SandboxUsage,
    counts: PoolFilter = () => false,
  ): Promise<SettleHold> {
    const { id: keyId } = this.key;
    const share = { ...wanted, id: randomUUID() };
    // The cache may lack a kill or a pause, so only a live list is ground for a refusal.
    let outcome = await this.#oneAtATime(() => this.#try(limits, share, counts));
    while (outcome !== 'held') {
      const floor = outcome === 'behind' && (await this.redis?.read(keyId))?.floor;
      const live = await this.views.live(keyId, namespaceOf(this.key));
      // A floor that a later list does not reach is another cluster's, or from before a restore.
      if (floor && !reachesVersion(live, floor)) await this.redis!.clear(keyId);
      outcome = await this.#oneAtATime(() => this.#try(limits, share, counts, live));
      if (typeof outcome === 'string') continue;
      quotaAcquires.inc({ result: 'rejected' });
      throw overQuota(outcome, live.pools.filter(counts));
    }

    const renewal = setInterval(() => this.#put(share, LEASE_MS), RENEW_MS);
    return async (shownAt) => {
      clearInterval(renewal);
      // A settled hold is remembered for as long as a live list that began before it can take.
      setTimeout(() => this.#own.delete(share.id), shownAt ? 4 * LEASE_MS : 0).unref();
      await this.#put({ ...share, shownAt }, shownAt ? SETTLED_MS : 0);
    };
  }

  async #try(
    limits: readonly QuotaLimit[],
    share: Omit<QuotaHold, 'untilMs'>,
    counts: PoolFilter,
    live?: UsageView,
  ): Promise<'held' | 'behind' | QuotaExcess> {
    const { id: keyId } = this.key;
    for (;;) {
      const shared = await this.redis?.read(keyId);
      const view = live ?? this.views.cached(keyId);
      const now = Date.now();
      if (shared && !(shared.floor ? reachesVersion(view, shared.floor) : live)) return 'behind';

      const others = shared?.holds.filter(({ id }) => !this.#own.has(id)) ?? [];
      const holds = [...others, ...this.#own.values()].filter((each) =>
        addsToView(view, each, now),
      );
      const pools = view.pools.filter(counts);
      const excess = findExcess(limits, [...view.shares, ...pools, ...holds], share);
      if (excess) return excess;

      const hold = { ...share, untilMs: now + LEASE_MS };
      const added =
        shared && (await this.redis!.add(keyId, shared, hold, planPruning(shared, view, now)));
      if (added === false) continue;
      this.#own.set(hold.id, hold);
      quotaAcquires.inc({ result: this.redis && !added ? 'fail_open' : 'allowed' });
      return 'held';
    }
  }

  async #put(share: Omit<QuotaHold, 'untilMs'>, forMs: number): Promise<void> {
    const hold = { ...share, untilMs: forMs && Date.now() + forMs };
    this.#own.set(hold.id, hold);
    await this.redis?.put(this.key.id, hold);
  }
}
