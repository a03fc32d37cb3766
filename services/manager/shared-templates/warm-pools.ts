// A team's warm pool of a shared template: a SandboxSet in its own namespace, which follows the template.
import { z } from 'zod';
import { ANNOTATION, LABEL } from '../../../crds/labels.ts';
import type { SandboxSet } from '../../../crds/sandbox-set.ts';
import { isSelectedByName } from '../../domain/builds/templates.ts';
import { resolveBlueprint } from '../../domain/sandbox/blueprint.ts';
import { builderOf, revisionOf, type Pool } from '../../domain/sandbox/pool.ts';
import { DomainError } from '../../platform/errors.ts';
import type { Index } from '../../platform/kube/cache.ts';
import { keyOf, type Draft, type Key } from '../../platform/kube/resources.ts';
import { log } from '../../platform/telemetry/log.ts';
import { rewritePool, withTerms, type PoolTerms } from '../key-pools.ts';
import type { SharedFiles } from './files.ts';
import {
  findShared,
  referenceOf,
  useShared,
  warmPoolNameOf,
  type SharedLookupDeps,
  type SharedUse,
} from './lookup.ts';

/** What using a shared template takes. */
export interface SharingDeps extends SharedLookupDeps {
  readonly sharedFiles: SharedFiles;
}

/** Which shared template a SandboxSet follows, as JSON in one annotation. */
const FollowedTemplate = z.object({
  version: z.literal(1),
  reference: z.string(),
  /** Of the spec as it was written. The stored one has admission's defaults too. */
  revision: z.string(),
});

function followedBy({ metadata }: SandboxSet) {
  try {
    return FollowedTemplate.parse(
      JSON.parse(metadata.annotations?.[ANNOTATION.sharedTemplate] ?? ''),
    );
  } catch {
    return undefined;
  }
}

/** Finds the warm pools of shared templates by their team. */
export const BY_USING_TEAM: Index<SandboxSet> = (pool) =>
  pool.metadata.annotations?.[ANNOTATION.sharedTemplate] ? [builderOf(pool) ?? []].flat() : [];

/** The key of a team's warm pool of a shared template. */
export const warmPoolKeyOf = ({ team, shared, pool }: SharedUse): Key =>
  `${pool.metadata.namespace}/${warmPoolNameOf(team, shared)}`;

/** That pool from the cache, if it has what the template is now. */
export function currentWarmPool(deps: SharedLookupDeps, use: SharedUse): Pool | undefined {
  const pool = deps.pools.get(warmPoolKeyOf(use));
  const isCurrent = pool && followedBy(pool)?.revision === revisionOf(use.pool);
  return isCurrent && !whyNoWarmPool(deps, use)
    ? resolveBlueprint(pool, deps.templates)
    : undefined;
}

/** Why a team cannot keep members of a shared template, if it cannot. They have their own pool's name. */
export const whyNoWarmPool = (deps: SharedLookupDeps, { pool: { metadata } }: SharedUse) =>
  isSelectedByName(deps, metadata.namespace, metadata.name)
    ? `Network rules select '${metadata.name}' by its pool's name, so they would not hold for your team's pool of it. Have them select on a label of its pods`
    : undefined;

function following(use: SharedUse, current: SandboxSet | undefined): Draft<SandboxSet> {
  const { team, shared, pool } = use;
  const name = warmPoolNameOf(team, shared);
  if (current && !followedBy(current)) {
    throw new DomainError('conflict', `'${name}' is the name of another SandboxSet`);
  }
  const followed = { version: 1, reference: referenceOf(shared), revision: revisionOf(pool) };
  const { labels, annotations } = current?.metadata ?? {};
  return {
    ...current,
    metadata: {
      ...current?.metadata,
      namespace: pool.metadata.namespace,
      name,
      labels: { ...labels, [LABEL.builtBy]: team },
      annotations: { ...annotations, [ANNOTATION.sharedTemplate]: JSON.stringify(followed) },
    },
    spec: { ...pool.spec, replicas: current?.spec.replicas ?? 0 },
  };
}

/** Makes or resizes a team's warm pool of a shared template. */
export async function writeWarmPool(deps: SharingDeps, use: SharedUse, terms: PoolTerms) {
  await deps.sharedFiles.import(use);
  return rewritePool(deps, warmPoolKeyOf(use), (current) =>
    withTerms(following(use, current), terms),
  );
}

/** Gives each such pool what its template is now, and deletes those whose template is no longer shared. */
export async function reconcileWarmPools(deps: SharingDeps): Promise<void> {
  for (const pool of [...deps.pools.all()].filter((each) => BY_USING_TEAM(each).length > 0)) {
    await follow(deps, pool).catch((err: unknown) => {
      log.warn({ err, pool: keyOf(pool) }, 'Cannot have a pool follow its shared template');
    });
  }
}

async function follow(deps: SharingDeps, pool: SandboxSet): Promise<void> {
  const followed = followedBy(pool);
  if (!followed) return;
  const use = await useOf(deps, builderOf(pool)!, followed.reference);
  if (!use || warmPoolKeyOf(use) !== keyOf(pool) || whyNoWarmPool(deps, use)) {
    return deps.pools.delete(pool, { evenIfChanged: true });
  }
  if (followed.revision === revisionOf(use.pool)) return;
  await deps.sharedFiles.import(use);
  await rewritePool(deps, keyOf(pool), (current) => current && following(use, current));
}

/** Undefined if the template, or its tag, is gone or can no longer be shared. */
async function useOf(deps: SharingDeps, team: string, reference: string) {
  try {
    const shared = await findShared(deps, team, reference);
    return shared && useShared(deps, team, shared);
  } catch (error) {
    if (error instanceof DomainError && ['notFound', 'invalid'].includes(error.code))
      return undefined;
    throw error;
  }
}
