// Pools: the members that they make, and finding them by a template's name.
import { createHash } from 'node:crypto';
import { ANNOTATION, LABEL } from '../../../crds/labels.ts';
import { ADMIN_TEAM_NAME } from '../../../crds/names.ts';
import type { SandboxSet } from '../../../crds/sandbox-set.ts';
import type { SandboxTemplate } from '../../../crds/sandbox-template.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { DomainError } from '../../platform/errors.ts';
import { canonicalJson } from '../../platform/json.ts';
import type { Cache, Index } from '../../platform/kube/cache.ts';
import { controllerOf, type Draft, type KubeObject } from '../../platform/kube/resources.ts';
import { SANDBOX_SETS } from '../kinds.ts';
import {
  blueprintOf,
  tryResolveBlueprint,
  whyUnresolved,
  withDefaults,
  type Blueprint,
  type Resolved,
} from './blueprint.ts';
import type { ClaimRecord } from './claim-record.ts';
import { randomName, shortIdFor } from './id.ts';

/** A SandboxSet with its template looked up. */
export type Pool = Resolved<SandboxSet>;

/** One pool or more. */
export type PoolList = [Pool, ...Pool[]];

/** A Sandbox that is yet to be created. */
export type NewSandbox = Resolved<Draft<Sandbox>> & {
  metadata: Record<'labels' | 'annotations', Record<string, string>>;
};

/** A pool that never has members, for a sandbox that is made straight from a SandboxTemplate. */
export const cloneAsPool = (template: SandboxTemplate): Pool =>
  ({ ...template, spec: { ...template.spec, replicas: 0 } }) as Pool;

/**
 * A short hash of a value. It is stored in labels, so it must stay the same in every release: a new
 * hash replaces every pool.
 */
export const revisionHash = (value: object): string =>
  createHash('sha256').update(canonicalJson(value)).digest('hex').slice(0, 10);

/** What a pool's members are made of, with the defaults filled in. */
export const memberBlueprint = (pool: Pool): Blueprint => withDefaults(blueprintOf(pool));

// Cached objects never change, and each claim asks.
const revisions = new WeakMap<Pool, string>();

/** The hash of what a pool's members are made of. A member with another one is outdated. */
export function revisionOf(pool: Pool): string {
  const known = revisions.get(pool);
  if (known) return known;
  const revision = revisionHash({
    ...memberBlueprint(pool),
    restoreFrom: pool.spec.restoreFrom,
    // A controller of an older release makes such a pool's members as any other's, and none of those may be served.
    isSnapshotPool: isSnapshotPool(pool) || undefined,
  });
  revisions.set(pool, revision);
  return revision;
}

/** Whether a member, or a pool's history entry, was made at this revision. */
export const isAtRevision = ({ metadata }: KubeObject, revision: string): boolean =>
  metadata.labels?.[LABEL.templateHash] === revision;

/** Finds what a SandboxSet controls by its UID: its members, and its history. */
export const BY_POOL_UID: Index<KubeObject> = (object) => {
  const owner = controllerOf(object);
  return owner?.kind === SANDBOX_SETS.kind ? [owner.uid] : [];
};

/** Whether a label or annotation key is one that Sandbar acts on. */
export const isReservedKey = (key: string): boolean =>
  /^([^/]+\.)?(agents\.kruise\.io|sandbar\.dev)\//.test(key);

/** The reserved keys that a pool's template may pass on to its members. */
const INHERITED_KEYS: readonly string[] = [
  ANNOTATION.cleanupEnabled,
  ANNOTATION.cleanupRetain,
  ANNOTATION.jwtAuth,
  ANNOTATION.agentName,
];

const inherited = (entries?: Record<string, string> | null): Record<string, string> =>
  Object.fromEntries(
    Object.entries(entries ?? {}).filter(
      ([key]) => !isReservedKey(key) || INHERITED_KEYS.includes(key),
    ),
  );

/** Cuts a name so that it can take a suffix. */
export const truncateName = (name: string, length: number): string =>
  name.slice(0, length).replace(/[.-]+$/, '');

/**
 * An unclaimed Sandbox from a pool's template. It has its ID already, so gateways know it early.
 * One that takes the name of an earlier sandbox gets another ID than that had.
 */
export function newSandbox(pool: Pool, idPrefix: string, usedName?: string): NewSandbox {
  const { name, namespace } = pool.metadata;
  const given = pool.spec.template.metadata;
  const identity = {
    namespace,
    name: usedName ?? `${truncateName(name, 49)}-${randomName(13)}`,
    annotations: {
      ...inherited(given?.annotations),
      ...(pool.spec.restoreFrom && { [ANNOTATION.restoreFrom]: pool.spec.restoreFrom }),
      ...(usedName && { [ANNOTATION.idSalt]: randomName(26) }),
    },
  };
  const labels = {
    ...inherited(given?.labels),
    [LABEL.sandboxId]: shortIdFor({ metadata: identity }, idPrefix),
    [LABEL.pool]: name,
    [LABEL.template]: pool.spec.templateRef?.name ?? name,
    [LABEL.templateHash]: revisionOf(pool),
    [LABEL.claimed]: 'false',
  };
  return { metadata: { ...identity, labels }, spec: memberBlueprint(pool) };
}

/** The labels that name a sandbox's pool and template, which its clones keep. */
const LINEAGE: readonly string[] = [LABEL.pool, LABEL.template];

/** Those of an object's labels. */
export const lineageOf = ({ metadata }: KubeObject): Record<string, string> =>
  Object.fromEntries(
    Object.entries(metadata.labels ?? {}).filter(([key]) => LINEAGE.includes(key)),
  );

/** Makes a new Sandbox a clone. `labels` has its source's lineage, since the operator's policies select on that. */
export function markAsClone(
  { metadata }: NewSandbox,
  labels: Record<string, string> | undefined,
  checkpointId: string | undefined,
): void {
  Object.assign(metadata.labels, labels);
  if (checkpointId) {
    metadata.labels[LABEL.checkpointId] = checkpointId;
    metadata.annotations[ANNOTATION.restoreFrom] = checkpointId;
  }
  // It was never in the pool that its labels name, so it cannot go back there.
  delete metadata.annotations[ANNOTATION.cleanupEnabled];
}

/** The caches in which templates are looked up. */
interface Catalog {
  readonly pools: Cache<SandboxSet>;
  readonly templates: Cache<SandboxTemplate>;
}

const BY_NAME: Index<SandboxSet> = (pool) =>
  pool.metadata.deletionTimestamp || isSnapshotPool(pool) ? [] : [pool.metadata.name];

type Via = ClaimRecord['via'];

/** The team that built a pool's template. An operator's pool has none. */
export const builderOf = ({ metadata }: SandboxSet): string | undefined =>
  metadata.labels?.[LABEL.builtBy];

/** The ID of the API key that has asked for a pool's members. A pool that the operator sizes has none. */
export const poolOwnerOf = ({ metadata }: SandboxSet): string | undefined =>
  metadata.labels?.[LABEL.poolOwner];

/** Whether it is the pool of a key's snapshot. Such a pool is no template, and only its snapshot leads to it. */
export const isSnapshotPool = (pool: SandboxSet): boolean =>
  poolOwnerOf(pool) !== undefined && !builderOf(pool);

const isIn = ({ metadata }: SandboxSet, namespace?: string): boolean =>
  !namespace || metadata.namespace === namespace;

/**
 * The pools of one name that a caller may use. An admin looks in every namespace, and must not be served
 * a team's build of a well-known name.
 */
const poolsNamed = (
  { pools }: Catalog,
  name: string,
  namespace?: string,
  via?: Via,
): SandboxSet[] =>
  [...pools.find(BY_NAME, name)]
    .filter((pool) => isIn(pool, namespace))
    .filter(
      (pool) =>
        via === 'kubernetes' || [undefined, namespace ?? ADMIN_TEAM_NAME].includes(builderOf(pool)),
    );

/**
 * The pools of an E2B template: all those of its name, in `namespace` or in any. Throws if none is
 * usable.
 */
export function findPools(catalog: Catalog, name: string, namespace?: string, via?: Via): PoolList {
  const found = poolsNamed(catalog, name, namespace, via).sort((a, b) =>
    a.metadata.namespace.localeCompare(b.metadata.namespace),
  );
  const [firstFound] = found;
  if (!firstFound) {
    throw new DomainError('notFound', `Template '${name}' not found: no SandboxSet has that name`);
  }
  const [first, ...others] = found.flatMap(
    (pool) => tryResolveBlueprint(pool, catalog.templates) ?? [],
  );
  if (first) return [first, ...others];
  throw new DomainError(
    'startFailed',
    `Template '${name}' is broken. ${whyUnresolved(firstFound)}`,
  );
}

/** Whether an E2B caller finds a pool of this name. */
export const isTemplate = (catalog: Catalog, name: string, namespace?: string): boolean =>
  poolsNamed(catalog, name, namespace).length > 0;

/** The names of the operator's usable pools, sorted. */
export function templateNames({ pools, templates }: Catalog, namespace?: string): string[] {
  const usable = [...pools.all()].filter(
    (pool) => isIn(pool, namespace) && !builderOf(pool) && tryResolveBlueprint(pool, templates),
  );
  return [...new Set(usable.flatMap(BY_NAME))].sort();
}

/** The E2B template that a sandbox was made from. Empty for a Sandbox that was written by hand. */
export const templateOf = ({
  metadata: { labels },
  spec,
}: Sandbox | SandboxTemplate | SandboxSet): string =>
  spec.template?.metadata?.annotations?.[ANNOTATION.templateId] ??
  labels?.[LABEL.pool] ??
  labels?.[LABEL.template] ??
  '';
