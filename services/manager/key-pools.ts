// Writing the pools that API keys ask for, and keeping each true to its snapshot's name and its quotas.
import { isDeepStrictEqual } from 'node:util';
import { ANNOTATION, LABEL } from '../../crds/labels.ts';
import type { SandboxSet } from '../../crds/sandbox-set.ts';
import { CHECKPOINTS } from '../domain/kinds.ts';
import { keyPoolRecordOf, readKeyPools, type KeyPoolRecord } from '../domain/quota/key-pools.ts';
import type { Quotas } from '../domain/quota/quotas.ts';
import { mayStartEmpty } from '../domain/sandbox/checkpoint.ts';
import type { SandboxDeps } from '../domain/sandbox/deps.ts';
import { lineageOf, poolOwnerOf } from '../domain/sandbox/pool.ts';
import { DomainError } from '../platform/errors.ts';
import { BY_NAMESPACE } from '../platform/kube/cache.ts';
import { hasStatus } from '../platform/kube/errors.ts';
import { collectedWith, keyOf, type Draft, type Key } from '../platform/kube/resources.ts';
import { log } from '../platform/telemetry/log.ts';
import type { ApiKeys } from './keys/api-keys.ts';
import { knownSnapshot, snapshotsOf } from './snapshot-catalog.ts';
import { isPoolOf, templateOfSnapshot, type Snapshot } from './snapshots.ts';

/** What a key asks of a pool. */
export interface PoolTerms extends Omit<KeyPoolRecord, 'version'> {
  readonly owner: string;
  readonly size: number;
}

/** A SandboxSet on a key's terms. With none, it has no members and no owner. */
export function withTerms(pool: Draft<SandboxSet>, terms?: PoolTerms): Draft<SandboxSet> {
  const { metadata, spec } = pool;
  const record = terms && {
    version: 1,
    limits: terms.limits,
    team: terms.team,
    follows: terms.follows,
  };
  return {
    ...pool,
    metadata: {
      ...metadata,
      labels: withEntry(metadata.labels, LABEL.poolOwner, terms?.owner),
      annotations: withEntry(metadata.annotations, ANNOTATION.keyPool, JSON.stringify(record)),
    },
    spec: { ...spec, replicas: terms?.size ?? 0 },
  };
}

function withEntry(entries: Record<string, string> = {}, key: string, value: string | undefined) {
  const { [key]: _old, ...others } = entries;
  return value === undefined ? others : { ...others, [key]: value };
}

function termsOf(pool: SandboxSet): PoolTerms | undefined {
  const owner = poolOwnerOf(pool);
  const record = keyPoolRecordOf(pool);
  return owner && record ? { ...record, owner, size: pool.spec.replicas } : undefined;
}

/** Replaces or creates a SandboxSet, and starts again when someone else wrote first. `change` may decline. */
export async function rewritePool(
  { pools }: Pick<SandboxDeps, 'pools'>,
  key: Key,
  change: (current: SandboxSet | undefined) => Draft<SandboxSet> | undefined,
): Promise<SandboxSet | undefined> {
  for (;;) {
    const current = await pools.read(key);
    const next = change(current);
    if (!next) return current;
    try {
      return await (current ? pools.replace(next) : pools.create(next));
    } catch (error) {
      if (!hasStatus(error, 409, ...(current ? [404] : []))) throw error;
    }
  }
}

/** Why no member can be restored from a snapshot ahead of its create, if none can. */
export async function whyNoPool(deps: SandboxDeps, snapshot: Snapshot) {
  const refusal = 'This snapshot cannot have a warm pool';
  if (snapshot.mounts) {
    return `${refusal}: its sandbox had volumes mounted, and those are mounted only for a create`;
  }
  const { spec } = await templateOfSnapshot(deps, snapshot);
  const lost = spec.volumeClaimTemplates?.find((claim) => !mayStartEmpty(claim));
  return (
    lost && `${refusal}: it does not hold the data of the volume claim "${lost.metadata?.name}"`
  );
}

/** Makes or changes a snapshot's pool. It has the name of its Checkpoint, and is deleted with that. */
export async function writeSnapshotPool(deps: SandboxDeps, snapshot: Snapshot, terms: PoolTerms) {
  const { checkpoint, id } = snapshot;
  const { namespace, name } = checkpoint.metadata;
  const empty = {
    metadata: {
      namespace,
      name,
      labels: lineageOf(await templateOfSnapshot(deps, snapshot)),
      ownerReferences: collectedWith(CHECKPOINTS, checkpoint),
    },
    spec: { replicas: 0, templateRef: { name }, restoreFrom: id },
  };
  return rewritePool(deps, keyOf(checkpoint), (current) => {
    if (!current || isPoolOf(snapshot, current)) return withTerms(current ?? empty, terms);
    throw new DomainError('conflict', `'${name}' is the name of a SandboxSet that is not yours`);
  });
}

/** Moves a snapshot's pool to the owner's newest snapshot of the name that it follows, if that is another. */
async function followName(deps: SandboxDeps, pool: SandboxSet): Promise<void> {
  const terms = termsOf(pool);
  if (!terms?.follows) return;
  const [newest] = await snapshotsOf(deps, [terms.owner], terms.follows);
  if (!newest || isPoolOf(newest, pool)) return;
  const hasPool = await deps.pools.read(keyOf(newest.checkpoint));
  if (!hasPool && !(await whyNoPool(deps, newest))) await writeSnapshotPool(deps, newest, terms);
  await deps.pools.delete(pool, { evenIfChanged: true });
}

/** Gives a new snapshot the pool of the one whose name it has taken. After a failure `reconcileKeyPools` does it. */
export async function takeOverPool(deps: SandboxDeps, { owner, name, tag }: Snapshot) {
  try {
    for (const pool of await readKeyPools(deps, { owner })) {
      if (isDeepStrictEqual(termsOf(pool)?.follows, { name, tag })) await followName(deps, pool);
    }
  } catch (err) {
    log.warn({ err }, "A pool has yet to follow its snapshot's name");
  }
}

type KeyPoolDeps = SandboxDeps & { readonly keys?: ApiKeys; readonly quotas: Quotas };

/** A team, as its keys' pools record it. */
export const teamTermsOf = ({ teams }: Quotas, name: string) => ({
  name,
  limits: teams.limitsOf(name),
});

/**
 * Copies each key's quota and its team's to its pools, and finishes the moves that a manager did not.
 *
 * @param namespace Where to look. @default everywhere
 */
export async function reconcileKeyPools(deps: KeyPoolDeps, namespace?: string) {
  for (const pool of [
    ...(namespace ? deps.pools.find(BY_NAMESPACE, namespace) : deps.pools.all()),
  ]) {
    await reconcileKeyPool(deps, pool).catch((err: unknown) => {
      log.warn({ err, pool: keyOf(pool) }, "Cannot bring a key's pool up to date");
    });
  }
}

async function reconcileKeyPool(deps: KeyPoolDeps, pool: SandboxSet) {
  const terms = termsOf(pool);
  if (!terms) return;
  const { owner, follows } = terms;
  const named = follows && knownSnapshot(deps, owner, follows);
  if (named && !isPoolOf(named, pool)) return followName(deps, pool);

  const key = await deps.keys?.get(owner);
  const teamName = (key ?? deps.keys?.getDeleted(owner))?.team.name ?? terms.team?.name;
  const quotas = {
    // A deleted key's pools keep the quota that they have.
    limits: key?.limits ?? terms.limits,
    team: teamName ? teamTermsOf(deps.quotas, teamName) : undefined,
  };
  if (isDeepStrictEqual(quotas, { limits: terms.limits, team: terms.team })) return;
  await rewritePool(deps, keyOf(pool), (current) => {
    const now = current && termsOf(current);
    return current && now?.owner === owner ? withTerms(current, { ...now, ...quotas }) : undefined;
  });
}
