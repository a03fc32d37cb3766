import { ANNOTATION, LABEL } from '../../../crds/labels.ts';
import { IMAGE_ANNOTATION } from '../../../crds/names.ts';
import type { SandboxSet, SandboxSetStatus } from '../../../crds/sandbox-set.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { SANDBOX_SETS } from '../../domain/kinds.ts';
import { allowedSizeOf, quotaHolderOf } from '../../domain/quota/key-pools.ts';
import {
  tryResolveBlueprint,
  whyUnresolved,
  type Resolved,
} from '../../domain/sandbox/blueprint.ts';
import type { SandboxDeps } from '../../domain/sandbox/deps.ts';
import {
  isFinished,
  isRecycling,
  isUnschedulable,
  lifecycleOf,
  startFailureOf,
  stateOf,
} from '../../domain/sandbox/lifecycle.ts';
import { BY_POOL_UID, isAtRevision, revisionOf, type Pool } from '../../domain/sandbox/pool.ts';
import { KeyedMutex } from '../../platform/async/keyed-mutex.ts';
import { backoffMs, type Backoff } from '../../platform/async/retry.ts';
import type { Reconciler, ReconcileResult } from '../../platform/controller/queue.ts';
import { messageOf } from '../../platform/errors.ts';
import { withConditions } from '../../platform/kube/conditions.ts';
import { resolveCount } from '../../platform/kube/quantity.ts';
import {
  controllerOf,
  createdAtMs,
  type Key,
  type NamespacedObject,
} from '../../platform/kube/resources.ts';
import { saveStatus } from '../../platform/kube/store.ts';
import { currentTemplateOf, pruneHistory, storeTemplate } from './history.ts';
import { memberSelectorOf, newMember } from './member.ts';
import {
  RECHECK_MS,
  runtimeImage,
  servicesImageOf,
  type RuntimeImageDeps,
} from './runtime-image.ts';

const REPLACEMENT: Backoff = { firstMs: 2000, maxMs: 120_000 };
/** A member that lived this long did start, whatever ended it later. */
const SETTLED_MS = 300_000;

/** The members to remove and to create in one pass. */
interface PoolPlan {
  /** They go before any is created, so that the pool is never over its size. */
  readonly remove: readonly Sandbox[];
  /** One entry for each new member: how many failed to start in its place. */
  readonly create: readonly number[];
  readonly againInMs: number;
}

const failedStartsOf = ({ metadata }: Sandbox): number =>
  Number(metadata.annotations?.[ANNOTATION.failedStarts]) || 0;

/**
 * When a dead member is replaced. It holds its place until then, for longer each time, which is the
 * pool's back-off.
 */
const replaceAtMs = (member: Sandbox): number =>
  createdAtMs(member) + backoffMs(failedStartsOf(member), REPLACEMENT);

const reusesOf = ({ status }: Sandbox): number => status?.recycledCount ?? 0;
const isPending = (sandbox: Sandbox): boolean => lifecycleOf(sandbox).kind === 'starting';

/**
 * Whether a Sandbox that the pool still owns is no member for now: someone has labelled it as claimed,
 * or it is being recycled. The pool never removes such a one.
 */
const isAway = (sandbox: Sandbox): boolean =>
  sandbox.metadata.labels?.[LABEL.claimed] === 'true' || isRecycling(sandbox);

/** Whether such a Sandbox can become a member again. Its place is then kept for it. */
function mayReturn(sandbox: Sandbox): boolean {
  const lifecycle = lifecycleOf(sandbox);
  return lifecycle.kind === 'recycling' ? lifecycle.outcome !== 'failed' : !isFinished(sandbox);
}

/** How many members may be starting at once. */
const startupBudgetOf = ({ spec: { replicas, scaleStrategy } }: SandboxSet): number =>
  resolveCount(scaleStrategy?.maxUnavailable ?? replicas, replicas);

/** Whether its `scaleStrategy` lets a pool make no member at all. */
const isHeld = (pool: SandboxSet): boolean => pool.spec.replicas > 0 && startupBudgetOf(pool) <= 0;

/** The order of a scale-down. Higher goes first, measure by measure, and then the older. */
const firstToGo =
  (...measures: ((member: Sandbox) => boolean | number)[]) =>
  (a: Sandbox, b: Sandbox): number =>
    measures.map((measure) => Number(measure(b)) - Number(measure(a))).find(Boolean) ??
    createdAtMs(a) - createdAtMs(b);

/**
 * Decides how to bring a pool to its size and its template. With `runtimeImage`, members that have
 * another image's runtime are outdated too.
 */
export function planPool(
  pool: Pool,
  owned: readonly Sandbox[],
  now: number,
  runtimeImage?: string,
): PoolPlan {
  const { replicas, updateStrategy } = pool.spec;
  const members = owned.filter((each) => !isAway(each));
  const places = replicas - owned.filter((each) => isAway(each) && mayReturn(each)).length;
  const revision = revisionOf(pool);
  const current = (member: Sandbox): boolean =>
    isAtRevision(member, revision) && (!runtimeImage || servicesImageOf(member) === runtimeImage);
  const dead = (member: Sandbox): boolean => stateOf(member, now) === 'dead';
  const available = (member: Sandbox): boolean => stateOf(member, now) === 'available';

  const retired = members.filter((each) => current(each) && dead(each) && replaceAtMs(each) <= now);
  const useless = members.filter((each) => !current(each) && !available(each));
  const going = new Set([...retired, ...useless]);

  const staying = members
    .filter((member) => !going.has(member))
    .sort(
      firstToGo(
        dead,
        (each) => !current(each),
        isPending,
        reusesOf,
        (each) => !available(each),
      ),
    );
  const surplus = staying.splice(0, Math.max(staying.length - replicas, 0));

  const missing = Math.max(places - staying.filter(available).length, 0);
  // A pool that may make no member keeps those that serve.
  const pace = isHeld(pool) ? 0 : resolveCount(updateStrategy?.maxUnavailable ?? '20%', replicas);
  const outdated = staying.filter((each) => !current(each)).slice(0, Math.max(pace - missing, 0));

  const vacant = places - staying.length + outdated.length;
  const starting = staying.filter((member) => !available(member)).length;
  const budget = startupBudgetOf(pool) - starting;
  const history = retired
    .filter((member) => now - createdAtMs(member) < SETTLED_MS)
    .map((member) => failedStartsOf(member) + 1);

  return {
    remove: [...going, ...surplus, ...outdated],
    create: Array.from({ length: Math.min(vacant, budget) }, (_, index) => history[index] ?? 0),
    againInMs: Math.min(...staying.filter(dead).map((member) => replaceAtMs(member) - now)),
  };
}

const LARGEST_BATCH = 32;
/** The most members that one pass creates, so that a changed spec takes effect soon. */
const CREATES_PER_PASS = 500;

type PoolDeps = Pick<SandboxDeps, 'pools' | 'templates' | 'sandboxes' | 'idPrefix' | 'keyring'> &
  RuntimeImageDeps;

/** How long a pool gathers changes. A pass looks at every member and writes the status, so a large pool waits longer. */
export const gatherMs = (pool?: SandboxSet): number =>
  Math.min((pool?.spec.replicas ?? 0) / 4, 1000);

/** The keys of the pools that own these versions of a member, or of a template in a pool's history. */
export const owningPools = (...versions: (NamespacedObject | undefined)[]): Key[] =>
  versions.flatMap((object) => {
    const owner = object && controllerOf(object);
    return object && owner?.kind === SANDBOX_SETS.kind
      ? `${object.metadata.namespace}/${owner.name}`
      : [];
  });

/** Makes the reconciler that keeps each pool at its size, with members of its current template. */
export function poolReconciler(deps: PoolDeps): Reconciler {
  // A create that failed may still have happened, and the watch may not have told us yet.
  const miscounted = new Set<Key>();
  // The pools of a key or a team share its quota, so two of them must not both take the same room.
  const owners = new KeyedMutex();

  return (key) => {
    const stored = deps.pools.get(key);
    const owner = stored && quotaHolderOf(stored);
    return owner ? owners.run(owner, () => reconcile(key)) : reconcile(key);
  };

  async function reconcile(key: Key): Promise<ReconcileResult> {
    const image = await runtimeImage(deps);
    const stored = deps.pools.get(key);
    if (stored && miscounted.has(key)) await recount(deps, stored);
    miscounted.delete(key);
    if (!stored || stored.metadata.deletionTimestamp) return {};
    const pool = tryResolveBlueprint(stored, deps.templates);
    if (!pool) {
      await report(deps, stored, whyUnresolved(stored));
      return {};
    }

    const sized = { ...pool, spec: { ...pool.spec, replicas: allowedSizeOf(deps, pool) } };
    const { remove, create, againInMs } = planPool(sized, membersOf(deps, pool), Date.now(), image);
    // A delete requires the version that we read, so it never takes a member just claimed.
    await inBatches(remove, (member) => deps.sandboxes.delete(member));
    try {
      await inBatches(create.slice(0, CREATES_PER_PASS), (failed) =>
        addMember(deps, pool, failed, image),
      );
    } catch (error) {
      miscounted.add(key);
      await report(deps, pool, `Cannot create a member: ${messageOf(error)}`);
      throw error;
    }
    const full = await report(deps, pool);
    await pruneHistory(deps, pool);
    const recheckInMs = image || pool.spec.replicas === 0 ? Infinity : RECHECK_MS;
    return {
      requeueAfterMs: Math.min(againInMs, recheckInMs, full ? Infinity : SLOW_START_MS / 5),
    };
  }
}

const membersOf = ({ sandboxes }: PoolDeps, pool: SandboxSet): Sandbox[] =>
  [...sandboxes.find(BY_POOL_UID, pool.metadata.uid)].filter(
    ({ metadata }) => !metadata.deletionTimestamp,
  );

/** Reads a pool's members live into the cache. */
async function recount({ sandboxes }: PoolDeps, pool: SandboxSet): Promise<void> {
  const { namespace } = pool.metadata;
  await sandboxes.search({ namespace, labelSelector: memberSelectorOf(pool) });
}

function addMember(deps: PoolDeps, pool: Pool, failed: number, image?: string): Promise<Sandbox> {
  const member = newMember(deps, pool);
  if (failed > 0) member.metadata.annotations![ANNOTATION.failedStarts] = String(failed);
  if (image) member.metadata.annotations![IMAGE_ANNOTATION] = image;
  return deps.sandboxes.create(member);
}

/**
 * Writes a pool's status, and returns whether it is full. The template that the status names is
 * stored first. If that fails, the counts are still written.
 */
async function report(deps: PoolDeps, pool: SandboxSet, refusal?: string): Promise<boolean> {
  const [stored] = await Promise.allSettled(hasTemplate(pool) ? [storeTemplate(deps, pool)] : []);
  const status = poolStatus(pool, membersOf(deps, pool), refusal, Date.now());
  if (stored?.status === 'rejected') {
    await saveStatus(deps.pools, pool, {
      ...status,
      currentRevision: pool.status?.currentRevision,
    });
    throw stored.reason;
  }
  await saveStatus(deps.pools, pool, status);
  return status.availableReplicas === pool.spec.replicas;
}

/**
 * Writes in batches that start with one item and double, so that a write which is always refused is
 * tried only once.
 */
async function inBatches<T>(
  items: readonly T[],
  write: (item: T) => Promise<unknown>,
): Promise<void> {
  for (
    let from = 0, size = 1;
    from < items.length;
    from += size, size = Math.min(size * 2, LARGEST_BATCH)
  ) {
    const outcomes = await Promise.allSettled(items.slice(from, from + size).map(write));
    for (const outcome of outcomes) if (outcome.status === 'rejected') throw outcome.reason;
  }
}

/** A member that takes longer than this to start counts as failing. */
const SLOW_START_MS = 50_000;

function whyNotStarting(member: Sandbox, now: number): string | undefined {
  if (stateOf(member, now) === 'available') return undefined;
  const stuck = isUnschedulable(member) || now - createdAtMs(member) >= SLOW_START_MS;
  return (
    startFailureOf(member) ?? (stuck ? (member.status?.message ?? 'It has no pod') : undefined)
  );
}

const hasTemplate = (pool: SandboxSet): pool is Resolved<SandboxSet> => !!pool.spec.template;

const HELD = 'scaleStrategy.maxUnavailable lets no member start';

/** A pool's status. `refusal` is why no member can be created, if none can. */
export function poolStatus(
  pool: SandboxSet,
  owned: readonly Sandbox[],
  refusal: string | undefined,
  now: number,
): SandboxSetStatus {
  const members = owned.filter((each) => !isAway(each));
  const revision = hasTemplate(pool) ? revisionOf(pool) : undefined;
  const live = members.filter((member) => stateOf(member, now) !== 'dead');
  const available = live.filter((member) => stateOf(member, now) === 'available');
  const updated = (some: Sandbox[]) =>
    some.filter((each) => revision && isAtRevision(each, revision)).length;

  const problems = members.flatMap((member) => whyNotStarting(member, now) ?? []).sort();
  const { replicas } = pool.spec;
  const message =
    refusal ?? (problems[0] && `${problems.length} of ${replicas} cannot start. ${problems[0]}`);
  const isExhausted = problems.length > 0 && problems.length >= startupBudgetOf(pool);
  const limit = isHeld(pool) ? HELD : isExhausted && message;
  const conditions = {
    ReplicaFailure: message
      ? { holds: true, reason: refusal ? 'FailedCreate' : 'FailedStart', message }
      : { holds: false, reason: 'NoFailures' },
    ScalingLimited: limit
      ? { holds: true, reason: 'StartupBudgetExhausted', message: limit }
      : { holds: false, reason: 'WithinStartupBudget' },
  };
  return {
    observedGeneration: pool.metadata.generation,
    replicas: live.length,
    availableReplicas: available.length,
    updatedReplicas: updated(live),
    updatedAvailableReplicas: updated(available),
    updateRevision: revision,
    currentRevision: hasTemplate(pool) ? currentTemplateOf(pool) : undefined,
    selector: memberSelectorOf(pool),
    conditions: withConditions(pool.status?.conditions, conditions, now),
  };
}
