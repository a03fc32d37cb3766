import type { SandboxSet } from '../../../crds/sandbox-set.ts';
import { DEFAULT_TAG, findTag, type TemplateTag } from '../../domain/builds/templates.ts';
import { allowanceOf, liveMembersOf, readKeyPools } from '../../domain/quota/key-pools.ts';
import type { Quotas } from '../../domain/quota/quotas.ts';
import { resolveBlueprint, tryResolveBlueprint } from '../../domain/sandbox/blueprint.ts';
import { isClaimable } from '../../domain/sandbox/claim/selection.ts';
import {
  cloneAsPool,
  isAtRevision,
  isTemplate,
  poolOwnerOf,
  revisionOf,
  type Pool,
} from '../../domain/sandbox/pool.ts';
import { DomainError, quotaExceeded } from '../../platform/errors.ts';
import { conditionOf } from '../../platform/kube/conditions.ts';
import { keyOf } from '../../platform/kube/resources.ts';
import type { PoolReport } from '../../protocol/api/templates.ts';
import {
  rewritePool,
  teamTermsOf,
  whyNoPool,
  withTerms,
  writeSnapshotPool,
  type PoolTerms,
} from '../key-pools.ts';
import { namespaceOf, type ApiKey } from '../keys/api-key.ts';
import { findShared, useShared, type SharedUse } from '../shared-templates/lookup.ts';
import {
  warmPoolKeyOf,
  whyNoWarmPool,
  writeWarmPool,
  type SharingDeps,
} from '../shared-templates/warm-pools.ts';
import { findSnapshots, parseReference, refuseAmbiguous } from '../snapshot-catalog.ts';
import { isPoolOf, templateOfSnapshot, type Snapshot } from '../snapshots.ts';

/** What a key's pools work with. */
export interface PoolDeps extends SharingDeps {
  readonly quotas: Quotas;
  /** The most members in all the pools of a key whose quota does not limit its count of sandboxes. */
  readonly maxPoolMembersPerKey: number;
}

/** What a caller names, with its SandboxSet. A tag always has one, and the others only while they have a pool. */
type PoolSource =
  | { readonly built: TemplateTag; readonly pool: SandboxSet }
  | { readonly snapshot: Snapshot; readonly pool?: SandboxSet }
  | { readonly use: SharedUse; readonly pool?: SandboxSet };

/** Finds what a create of that name would start from, by live reads. */
async function findSource(deps: PoolDeps, key: ApiKey, text: string): Promise<PoolSource> {
  const { name, tag = DEFAULT_TAG } = parseReference(text);
  const [snapshot] = await findSnapshots(deps, key, { name, tag });
  const built = await findTag(deps, key.team.name, text).catch((error: unknown) => {
    if (!snapshot) throw error;
    return undefined;
  });
  if (built?.untaggedAtMs) {
    throw new DomainError('invalid', `Only a tag has a pool, and no tag has '${text}' any more`);
  }
  if (built) {
    refuseAmbiguous(deps, key.id, { name, tag });
    return { built, pool: built.pool };
  }
  if (snapshot) {
    const pool = await deps.pools.read(keyOf(snapshot.checkpoint));
    return { snapshot, pool: pool && isPoolOf(snapshot, pool) ? pool : undefined };
  }
  if (isTemplate(deps, name, namespaceOf(key))) throw notYoursToSize(text);
  const shared = await findShared(deps, key.team.name, text);
  if (!shared)
    throw new DomainError('notFound', `No snapshot or built template is called '${text}'`);
  const use = useShared(deps, key.team.name, shared);
  return { use, pool: await deps.pools.read(warmPoolKeyOf(use)) };
}

const notYoursToSize = (name: string): DomainError =>
  new DomainError('forbidden', `The pool of '${name}' is the operator's, who sets its size`);

/** Reports on the pool of one of the key's snapshots, or of a built or shared template. */
export async function readPool(deps: PoolDeps, key: ApiKey, name: string): Promise<PoolReport> {
  const source = await findSource(deps, key, name);
  if (source.pool) return reportOn(deps, source.pool);
  const message = 'snapshot' in source ? await whyNoPool(deps, source.snapshot) : undefined;
  return { size: 0, ready: 0, message };
}

function reportOn(deps: PoolDeps, stored: SandboxSet): PoolReport {
  const pool = tryResolveBlueprint(stored, deps.templates);
  const size = stored.spec.replicas;
  const ready = liveMembersOf(deps, stored).filter(
    (member) => pool && isAtRevision(member, revisionOf(pool)) && isClaimable(deps, member),
  );
  const failure = conditionOf(stored, 'ReplicaFailure');
  const { size: allowed, heldBy } = pool ? allowanceOf(deps, pool) : { size };
  const whose = heldBy && !heldBy.owner ? `the team "${heldBy.team}"` : 'the key that asked for it';
  const shortage = `The quota of ${whose} has room for ${allowed} of ${size}`;
  return {
    size,
    ready: Math.min(ready.length, size),
    message: failure?.status === 'True' ? failure.message : allowed < size ? shortage : undefined,
  };
}

/** Sets how many members a pool keeps, and has them count against this key. With 0 the pool goes. */
export async function resizePool(
  deps: PoolDeps,
  key: ApiKey,
  name: string,
  size: number,
): Promise<PoolReport> {
  const source = await findSource(deps, key, name);
  const team = teamTermsOf(deps.quotas, key.team.name);
  const terms = { owner: key.id, size, limits: key.limits, team };
  let pool: SandboxSet | undefined;
  if ('built' in source) {
    pool = await resizeTemplatePool(deps, key, source.built, terms);
  } else if (size === 0) {
    if (source.pool) await deps.pools.delete(source.pool, { evenIfChanged: true });
  } else if ('use' in source) {
    pool = await resizeSharedPool(deps, key, source, terms);
  } else {
    const follows = followedName(source.snapshot, name);
    pool = await resizeSnapshotPool(deps, key, source, { ...terms, follows });
  }
  return pool ? reportOn(deps, pool) : { size: 0, ready: 0 };
}

/** A snapshot's name and tag, if the caller gave those and not its ID. */
const followedName = ({ name, tag }: Snapshot, given: string) =>
  name !== undefined && name === parseReference(given).name ? { name, tag } : undefined;

async function resizeTemplatePool(
  deps: PoolDeps,
  key: ApiKey,
  { pool, name }: TemplateTag,
  terms: PoolTerms,
): Promise<SandboxSet | undefined> {
  if (pool.spec.replicas > 0 && !poolOwnerOf(pool)) throw notYoursToSize(name);
  await requireRoom(deps, key, resolveBlueprint(pool, deps.templates), terms.size);
  return rewritePool(deps, keyOf(pool), (current) => {
    if (current?.metadata.uid !== pool.metadata.uid)
      throw new DomainError('notFound', `Template '${name}' has just been deleted`);
    return withTerms(current, terms.size > 0 ? terms : undefined);
  });
}

async function resizeSharedPool(
  deps: PoolDeps,
  key: ApiKey,
  { use, pool }: Extract<PoolSource, { use: SharedUse }>,
  terms: PoolTerms,
): Promise<SandboxSet | undefined> {
  const refusal = whyNoWarmPool(deps, use);
  if (refusal) throw new DomainError('invalid', refusal);
  await requireRoom(
    deps,
    key,
    pool ? resolveBlueprint(pool, deps.templates) : use.pool,
    terms.size,
  );
  return writeWarmPool(deps, use, terms);
}

async function resizeSnapshotPool(
  deps: PoolDeps,
  key: ApiKey,
  { snapshot, pool }: Extract<PoolSource, { snapshot: Snapshot }>,
  terms: PoolTerms,
): Promise<SandboxSet | undefined> {
  const refusal = await whyNoPool(deps, snapshot);
  if (refusal) throw new DomainError('invalid', refusal);
  const template = await templateOfSnapshot(deps, snapshot);
  const sized = pool ? resolveBlueprint(pool, deps.templates) : cloneAsPool(template);
  await requireRoom(deps, key, sized, terms.size);
  return writeSnapshotPool(deps, snapshot, terms);
}

/** Throws unless a pool of that size fits in the quotas of the key and its team. A key's own may always shrink. */
async function requireRoom(deps: PoolDeps, key: ApiKey, pool: Pool, size: number): Promise<void> {
  if (size <= (poolOwnerOf(pool) === key.id ? pool.spec.replicas : 0)) return;
  const others = (await readKeyPools(deps, { owner: key.id })).filter(
    ({ metadata }) => metadata.uid !== pool.metadata.uid,
  );
  await deps.quotas.requireRoomForPool(key, pool, size);

  const most = deps.maxPoolMembersPerKey;
  const inOthers = others.reduce((sum, { spec }) => sum + spec.replicas, 0);
  const isCounted = key.limits.some(({ dimension }) => dimension === 'sandbox.count');
  if (isCounted || inOthers + size <= most) return;
  throw quotaExceeded(
    `A key's warm pools have at most ${most} members in all, and its other pools have ${inOthers}: see manager.maxPoolMembersPerKey`,
  );
}
