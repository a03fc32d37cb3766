// Which pools can serve a claim, and which of their members it takes.
import { crc32 } from 'node:zlib';
import type { Sandbox } from '../../../../crds/sandbox.ts';
import { DomainError } from '../../../platform/errors.ts';
import { keyOf, type KubeObject } from '../../../platform/kube/resources.ts';
import { countBefore, type Ordering, type SortedEntry } from '../../../platform/kube/sorted.ts';
import { can, nextPodOf, whyCannotStart, type PodNeeds } from '../capabilities.ts';
import type { SandboxDeps } from '../deps.ts';
import { isReady, stateOf } from '../lifecycle.ts';
import { hasOurRuntime, holdsAddress } from '../pod.ts';
import {
  BY_POOL_UID,
  cloneAsPool,
  findPools,
  isAtRevision,
  poolOwnerOf,
  revisionOf,
  type Pool,
  type PoolList,
} from '../pool.ts';
import { overcommitOf } from '../requests.ts';
import { checkOverride, qosChangeOf, whyNotInPlace } from './override.ts';
import type { ClaimRequest } from './request.ts';

/**
 * The pools of the request's template whose pods can do all that it asks. Throws if there is none. A
 * clone's template stands in for a pool.
 */
export function poolsForClaim(
  deps: Pick<SandboxDeps, 'pools' | 'templates' | 'policies'>,
  request: ClaimRequest,
): PoolList {
  const { template, namespace, clone, via } = request;
  const given = clone ? cloneAsPool(clone.template) : request.pool;
  const pools: PoolList = given ? [given] : findPools(deps, template, namespace, via);
  const refusalBy = (pool: Pool) =>
    whyCannotStart(nextPodOf(deps.policies.isolation, pool), podNeedsOf(request, pool));
  const [first, ...others] = pools.filter((pool) => !refusalBy(pool));
  if (!first) throw refusalBy(pools[0]);
  return [first, ...others];
}

const podNeedsOf = (request: ClaimRequest, { spec }: Pool): PodNeeds => ({
  savedFiles: request.clone?.checkpointId ?? spec.restoreFrom,
  networkRules: request.network,
  mounts: request.mounts?.length,
  pauses:
    request.keepPausedMs !== undefined ||
    request.pausesLater ||
    request.spec?.autoPausePolicy?.pause,
});

/** The pools whose running members can serve a request. Throws if not even a new sandbox could. */
export function suitablePools(
  { policies }: Pick<SandboxDeps, 'policies'>,
  pools: PoolList,
  request: ClaimRequest,
): readonly Pool[] {
  for (const { spec } of pools) refuseLabelOverrides(spec.template.metadata?.labels, request);
  if (request.spec?.autoPausePolicy?.pause?.whenIdle && !pools.every(hasOurRuntime)) {
    throw new DomainError(
      'invalid',
      'An idle timeout needs the runtime. Add `runtimes: [{name: agent-runtime}]` to the SandboxSet',
    );
  }
  const { override, createOnNoStock } = request;
  if (!override) return pools;

  for (const pool of pools) checkOverride(pool, override);
  const rule = overcommitOf(policies.isolation);
  const suitable = pools.filter((pool) => !whyNotInPlace(pool, override, rule));
  if (suitable.length > 0 || createOnNoStock) return suitable;
  // Kubernetes will refuse the resize, and with it a change of image.
  const keepsItsSize = pools.every((pool) => qosChangeOf(pool, override, rule));
  if (request.acceptsOldSize && keepsItsSize && override.image === undefined) return pools;
  throw new DomainError(
    'invalid',
    `That takes a new pod, since ${whyNotInPlace(pools[0], override, rule)}, but creating one on no stock is switched off`,
  );
}

/**
 * The pools whose members a request may take. A clone has only its snapshot's, unless it is to have a
 * name of its own. Members that an API key has asked for are not for SandboxClaims.
 */
export function poolsToTakeFrom(
  deps: Pick<SandboxDeps, 'pools' | 'templates' | 'policies'>,
  request: ClaimRequest,
): readonly Pool[] {
  const { clone, naming, via } = request;
  const named = poolsForClaim(deps, request);
  const pools = suitablePools(deps, clone?.warmPool && !naming ? [clone.warmPool] : named, request);
  return via === 'e2b' ? pools : pools.filter((pool) => !poolOwnerOf(pool));
}

/**
 * Throws if an E2B caller sets one of the `given` labels. The operator's policies select on labels, so
 * such a caller may add some but change none.
 */
export function refuseLabelOverrides(
  given: object | undefined,
  { via, labels }: ClaimRequest,
): void {
  const taken = via === 'e2b' && Object.keys(given ?? {}).find((key) => Object.hasOwn(labels, key));
  if (taken) throw new DomainError('invalid', `The label "${taken}" is set by the template`);
}

/** Places each pool's ready members on a ring, from 0 to 1, at points that all replicas agree on. */
const RING: Ordering<Sandbox> = {
  valuesOf: (sandbox) => (isReady(sandbox) ? BY_POOL_UID(sandbox) : []),
  placeOf: ({ metadata: { uid } }) => [crc32(uid) / 2 ** 32, uid],
};

const distance = (position: number, { place: [point] }: SortedEntry<Sandbox>): number =>
  Math.min(Math.abs(point - position), 1 - Math.abs(point - position));

/** A ring's entries in the order of their distance from `position`, in either direction. */
function* nearestFirst(ring: readonly SortedEntry<Sandbox>[], position: number) {
  let ahead = countBefore(ring, [position, '']);
  for (let behind = ahead - 1 + ring.length; ahead <= behind;) {
    const next = ring[ahead % ring.length]!;
    const last = ring[behind % ring.length]!;
    const isAhead = distance(position, next) <= distance(position, last);
    yield isAhead ? next : last;
    if (isAhead) ahead++;
    else behind--;
  }
}

/**
 * Whether a sandbox is unclaimed, ready, and still at its address. One whose pod lacks our runtime, or
 * the firewall that a new pod would have, only waits to be replaced.
 */
export const isClaimable = (
  { pods, policies }: Pick<SandboxDeps, 'pods' | 'policies'>,
  sandbox: Sandbox,
): boolean =>
  stateOf(sandbox, Date.now()) === 'available' &&
  can(sandbox, 'ownRuntime') &&
  (can(sandbox, 'networkRules') || !can(nextPodOf(policies.isolation, sandbox), 'networkRules')) &&
  holdsAddress(pods.get(keyOf(sandbox)), sandbox);

/** How far into each pool `upcoming` looks. */
const UPCOMING_PER_POOL = 32;

/**
 * Picks the members that this process tries to claim. It takes the one nearest to its own position on
 * the ring, so replicas that sit apart want the same member only when few are left.
 */
export class MemberPicker {
  // Each version of an object is offered once. After a claim or a conflict, it is out of date.
  readonly #offered = new WeakSet<Sandbox>();
  // One whose write failed may fail again, and must not stand in the way of the others.
  readonly #failedBefore = new WeakSet<Sandbox>();
  readonly #randomPosition = Math.random();

  constructor(
    private readonly deps: Pick<SandboxDeps, 'sandboxes' | 'pods' | 'policies' | 'ringPosition'>,
  ) {}

  /**
   * The next member to try, if there is one. One whose write has failed, and then one of an older
   * template, is offered only when there is no other.
   */
  take(
    pools: readonly Pool[],
    currentOnly = false,
    suits?: (member: Sandbox) => boolean,
  ): Sandbox | undefined {
    const position = this.#position;
    let current: SortedEntry<Sandbox> | undefined;
    let failedBefore: Sandbox | undefined;
    let outdated: Sandbox | undefined;
    for (const pool of pools) {
      const revision = revisionOf(pool);
      const ring = this.deps.sandboxes.sorted(RING, pool.metadata.uid);
      for (const entry of nearestFirst(ring, position)) {
        if (current && distance(position, current) <= distance(position, entry)) break;
        const { item: member } = entry;
        if (this.#offered.has(member) || !isClaimable(this.deps, member)) continue;
        if (suits && !suits(member)) continue;
        if (!isAtRevision(member, revision)) outdated ??= currentOnly ? undefined : member;
        else if (this.#failedBefore.has(member)) failedBefore ??= member;
        else current = entry;
      }
    }
    const member = current?.item ?? failedBefore ?? outdated;
    if (member) this.#offered.add(member);
    return member;
  }

  /** The members that are likely to be taken next: the first of each pool, then the second, and so on. */
  upcoming(pools: Iterable<KubeObject>, limit: number): Sandbox[] {
    const ranks: Sandbox[][] = [];
    for (const { metadata } of pools) {
      let rank = 0;
      const ring = this.deps.sandboxes.sorted(RING, metadata.uid);
      for (const { item: member } of nearestFirst(ring, this.#position)) {
        if (this.#offered.has(member) || !isClaimable(this.deps, member)) continue;
        (ranks[rank] ??= []).push(member);
        if (++rank === UPCOMING_PER_POOL) break;
      }
    }
    return ranks.flat().slice(0, limit);
  }

  get #position(): number {
    return this.deps.ringPosition?.() ?? this.#randomPosition;
  }

  /** Offers a member again, after a write that failed and changed nothing. */
  putBack(member: Sandbox): void {
    this.#offered.delete(member);
    this.#failedBefore.add(member);
  }
}
