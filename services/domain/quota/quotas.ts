import { randomUUID } from 'node:crypto';
import { Counter } from 'prom-client';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { DomainError, quotaExceeded } from '../../platform/errors.ts';
import type { Kube } from '../../platform/kube/client.ts';
import { CONFIG_MAPS, keyOf } from '../../platform/kube/resources.ts';
import { Store } from '../../platform/kube/store.ts';
import type { ClaimRequest } from '../sandbox/claim/request.ts';
import { poolsForClaim, suitablePools } from '../sandbox/claim/selection.ts';
import type { SandboxDeps } from '../sandbox/deps.ts';
import { BY_OWNER, teamOfSandbox } from '../sandbox/owner-index.ts';
import type { Pool } from '../sandbox/pool.ts';
import { TeamSettings } from '../teams.ts';
import { holdsBeyond, type SharedHolds } from './holds.ts';
import { readKeyPools, usageOfPools } from './key-pools.ts';
import { HoldLedger, LEDGERS } from './ledger.ts';
import {
  describeExcess,
  findExcess,
  footprintFrom,
  QuotaFull,
  sharesOf,
  usageOfMembers,
  usageOfSandbox,
  type QuotaExcess,
  type QuotaLimit,
  type QuotaSubject,
  type SandboxUsage,
  type SubjectQuota,
} from './limits.ts';
import { UsageViews, type UsageView } from './views.ts';

const quotaAcquires = new Counter({
  name: 'sandbox_manager_quota_acquire_total',
  help: "Quotas' decisions",
  labelNames: ['result'],
});

for (const result of ['allowed', 'rejected']) quotaAcquires.inc({ result }, 0);

/** What a quota needs to know of an API key. */
export interface QuotaOwner {
  readonly id: string;
  readonly team: { readonly name: string };
  readonly limits: readonly QuotaLimit[];
}

/** Why a hold was not given: a limit, or a view that is too old to judge by. */
type HoldRefusal = QuotaExcess | 'behind';

/** Ends a hold: with the resourceVersion that shows what came of it, or with none if nothing did. */
type SettleHold = (shownAt?: string) => Promise<void>;

type PoolFilter = (pool: SandboxUsage) => boolean;

/**
 * Holds API keys and teams to their quotas. Usage grows by a create or a resume, and each runs only
 * if there is room in both. Usage is never stored: it is the cluster's sandboxes and the holds that
 * those may not show yet, so nothing can drift.
 *
 * The members of keys' pools count against a create of something else. They give way to a create
 * from their own pool, and to a resume: the controller then keeps fewer.
 */
export class Quotas {
  readonly #ledgers = new Map<string, HoldLedger<HoldRefusal>>();

  private constructor(
    private readonly deps: SandboxDeps,
    readonly teams: TeamSettings,
    readonly views: UsageViews,
    private readonly newLedger: (team: string) => HoldLedger<HoldRefusal>,
  ) {}

  /** @param namespace The system namespace, where teams' settings and holds are. */
  static async watch(kube: Kube, deps: SandboxDeps, namespace: string, signal: AbortSignal) {
    const [teams, maps] = await Promise.all([
      TeamSettings.watch(kube, namespace, signal),
      new Store(kube, CONFIG_MAPS, { namespace, labelSelector: LEDGERS }).sync(signal),
    ]);
    const newLedger = (team: string) => new HoldLedger<HoldRefusal>(maps, namespace, team, signal);
    return new Quotas(deps, teams, new UsageViews(kube, deps), newLedger);
  }

  async creating(
    key: QuotaOwner,
    request: ClaimRequest,
    create: (request: ClaimRequest) => Promise<Sandbox>,
  ) {
    const quotas = this.#quotasOver(key);
    if (!quotas[0]) {
      quotaAcquires.inc({ result: 'unlimited' });
      return create(request);
    }
    if (request.keepFailedMs > 0) {
      const who = quotas[0].owner ? 'key' : 'team';
      const message = `A ${who} with a quota cannot reserve failed sandboxes, which no quota counts`;
      throw new DomainError('forbidden', message);
    }
    const pools = poolsForClaim(this.deps, request);
    // A request that no pool can serve is told so, and not that it is over a quota.
    suitablePools(this.deps, pools, request);
    const footprint = footprintFrom(pools, request.override, quotas);
    const drawnOn = [request.clone?.warmPool, ...pools].map((pool) => pool?.metadata.uid);
    const settle = await this.#hold(
      quotas,
      { claim: request.id, owner: key.id, footprint, isRunning: true },
      (pool) => !drawnOn.includes(pool.claim),
    );
    let sandbox: Sandbox | undefined;
    try {
      // A member of a replaced template may be larger than what was held.
      const limits = quotas.flatMap((quota) => quota.limits);
      const currentOnly =
        request.currentOnly || limits.some(({ dimension }) => dimension !== 'sandbox.count');
      return (sandbox = await create({ ...request, currentOnly }));
    } finally {
      await settle(sandbox?.metadata.resourceVersion);
    }
  }

  /** Throws unless a create would fit now. It holds nothing afterwards. */
  async requireRoom(key: QuotaOwner, request: ClaimRequest): Promise<void> {
    const quotas = this.#quotasOver(key);
    if (quotas.length === 0) return;
    const footprint = footprintFrom(poolsForClaim(this.deps, request), request.override, quotas);
    const wanted = { claim: request.id, owner: key.id, footprint, isRunning: true };
    const settle = await this.#hold(quotas, wanted, () => true);
    await settle();
  }

  /**
   * Throws unless a pool of that size fits beside the sandboxes, and the other pools at their full
   * size. It holds nothing, since the controller makes each member only if there is room then.
   */
  async requireRoomForPool(key: QuotaOwner, pool: Pool, size: number): Promise<void> {
    const quotas = this.#quotasOver(key);
    if (quotas.length === 0) return;
    // For its refusal of a member that no limit could count.
    footprintFrom([pool], undefined, quotas);
    const subject = widestOf(quotas);
    const { shares } = await this.views.live(subject);
    const others = (await readKeyPools(this.deps, subject)).filter(
      ({ metadata }) => metadata.uid !== pool.metadata.uid,
    );
    const pools = usageOfPools(this.deps, others, ({ spec }) => spec.replicas);
    const excess = findExcess(quotas, [...shares, ...pools], {
      ...usageOfMembers(pool, size),
      owner: key.id,
    });
    if (excess) throw overQuota(excess, pools);
  }

  /** Runs a resume within the quota of the sandbox's team, and within `limits` for its owner, whoever asks. */
  async resuming<T>(
    limits: readonly QuotaLimit[],
    sandbox: Sandbox,
    resume: () => Promise<T>,
  ): Promise<T> {
    const [id] = BY_OWNER(sandbox);
    if (!id) return resume();
    const owner = { id, team: { name: teamOfSandbox(sandbox) }, limits };
    const quotas = this.#quotasOver(owner, ({ scope }) => scope === 'running');
    if (quotas.length === 0) return resume();
    const wanted = { ...usageOfSandbox(sandbox), isRunning: true };
    const settle = await this.#hold(quotas, wanted, () => false);
    try {
      return await resume();
    } finally {
      // Also after a failure, which may have come after the write.
      await settle(this.deps.sandboxes.get(keyOf(sandbox))?.metadata.resourceVersion);
    }
  }

  /** The key's quota and then its team's, as far as they have limits that apply. */
  #quotasOver(
    key: QuotaOwner,
    applies: (limit: QuotaLimit) => boolean = () => true,
  ): SubjectQuota[] {
    const team = key.team.name;
    return [
      { team, owner: key.id, limits: key.limits.filter(applies) },
      { team, limits: this.teams.limitsOf(team).filter(applies) },
    ].filter(({ limits }) => limits.length > 0);
  }

  /** Takes room in all of these quotas, or in none. @param counts Which pools keep their room. */
  async #hold(
    quotas: readonly SubjectQuota[],
    wanted: SandboxUsage,
    counts: PoolFilter,
  ): Promise<SettleHold> {
    const subject = widestOf(quotas);
    const ledger = this.#ledgerOf(subject.team);
    const hold = { ...wanted, id: randomUUID() };
    const ask = (live?: UsageView) => {
      const judge = (shared: SharedHolds): HoldRefusal | undefined => {
        const { shares, pools, resourceVersion } = live ?? this.views.cached(subject);
        const holds = holdsBeyond(shared, resourceVersion);
        if (!holds) return 'behind';
        return findExcess(quotas, [...shares, ...pools.filter(counts), ...holds], wanted);
      };
      return ledger.add({ hold, judge, isFinal: !!live });
    };

    // The cache may lack a kill or a pause, so only a live list is ground for a refusal.
    let refusal = await ask();
    while (refusal) {
      const live = await this.views.live(subject);
      refusal = await ask(live);
      if (!refusal || refusal === 'behind') continue;
      quotaAcquires.inc({ result: 'rejected' });
      throw overQuota(refusal, live.pools.filter(counts));
    }
    quotaAcquires.inc({ result: 'allowed' });
    return (shownAt) => ledger.settle(hold, shownAt);
  }

  #ledgerOf(team: string): HoldLedger<HoldRefusal> {
    if (!this.#ledgers.has(team)) this.#ledgers.set(team, this.newLedger(team));
    return this.#ledgers.get(team)!;
  }
}

/** Whose sandboxes have to be counted for these quotas: the team's include the key's. */
const widestOf = (quotas: readonly SubjectQuota[]): QuotaSubject => quotas.at(-1)!;

function overQuota(excess: QuotaExcess, pools: readonly SandboxUsage[]): DomainError {
  const { subject } = excess;
  const members = sharesOf(subject, pools).reduce(
    (sum, { footprint }) => sum + footprint['sandbox.count'],
    0,
  );
  const whose = subject.owner ? "key's" : "team's";
  const ofPools = members > 0 ? `. That counts ${members} in the ${whose} warm pools` : '';
  const cause = describeExcess(excess) + ofPools;
  // A caller must not be told to wait for what can never fit.
  return excess.wanted > excess.limit ? quotaExceeded(cause) : new QuotaFull('sandboxes', cause);
}
