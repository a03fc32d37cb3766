// Pools that an API key has asked for, and whose members count against that key's quota and its team's.
import { z } from 'zod';
import { ANNOTATION, LABEL } from '../../../crds/labels.ts';
import type { SandboxSet } from '../../../crds/sandbox-set.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import type { Index } from '../../platform/kube/cache.ts';
import { tryResolveBlueprint } from '../sandbox/blueprint.ts';
import { ownerOf } from '../sandbox/claim-record.ts';
import type { SandboxDeps } from '../sandbox/deps.ts';
import { stateOf } from '../sandbox/lifecycle.ts';
import { BY_OWNER, BY_OWNING_TEAM, teamOfSandbox } from '../sandbox/owner-index.ts';
import { BY_POOL_UID, poolOwnerOf } from '../sandbox/pool.ts';
import {
  countThatFits,
  QuotaLimit,
  usageOfMembers,
  usageOfSandboxes,
  type QuotaSubject,
  type SandboxUsage,
} from './limits.ts';

const KeyPoolRecord = z.object({
  version: z.literal(1),
  /** A copy of its owner's quota, since the controller cannot read the store of keys. */
  limits: z.array(QuotaLimit).readonly(),
  /** Its owner's team, with a copy of that team's quota. Older records lack it. */
  team: z.object({ name: z.string(), limits: z.array(QuotaLimit).readonly() }).optional(),
  /** The name and tag by which a snapshot's pool was asked for. It moves to the next snapshot that takes them. */
  follows: z.object({ name: z.string(), tag: z.string() }).optional(),
});
/** What is stored of a key's pool, as JSON in one annotation of its SandboxSet. */
export type KeyPoolRecord = z.output<typeof KeyPoolRecord>;

/** A pool's record. Undefined if it has none, or that is unreadable. */
export function keyPoolRecordOf({ metadata }: SandboxSet): KeyPoolRecord | undefined {
  const text = metadata.annotations?.[ANNOTATION.keyPool];
  try {
    return text ? KeyPoolRecord.parse(JSON.parse(text)) : undefined;
  } catch {
    return undefined;
  }
}

/** Finds pools by the ID of the API key that owns them. */
export const BY_POOL_OWNER: Index<SandboxSet> = (pool) => {
  const owner = poolOwnerOf(pool);
  return owner && !pool.metadata.deletionTimestamp ? [owner] : [];
};

/** Finds keys' pools by their owners' team. */
export const BY_POOL_TEAM: Index<SandboxSet> = (pool) =>
  BY_POOL_OWNER(pool).flatMap(() => keyPoolRecordOf(pool)?.team?.name ?? []);

/** The team or else the key whose quota a pool shares with other pools. */
export function quotaHolderOf(pool: SandboxSet): string | undefined {
  const team = keyPoolRecordOf(pool)?.team;
  return team?.limits.length ? team.name : poolOwnerOf(pool);
}

/** The pools of a key or a team, read live. */
export async function readKeyPools(
  { pools }: Pick<SandboxDeps, 'pools'>,
  { team, owner }: QuotaSubject | { readonly owner: string; readonly team?: never },
) {
  const labelSelector = owner ? `${LABEL.poolOwner}=${owner}` : LABEL.poolOwner;
  const found = await pools.search({ labelSelector });
  return found.filter((pool) =>
    owner ? BY_POOL_OWNER(pool).includes(owner) : BY_POOL_TEAM(pool)[0] === team,
  );
}

/** The caches in which a key's pools are counted. */
export type KeyPoolDeps = Pick<SandboxDeps, 'pools' | 'templates' | 'sandboxes'>;

/** The pools of a key or a team, from the cache. */
export const poolsOf = ({ pools }: KeyPoolDeps, { team, owner }: QuotaSubject) =>
  owner ? pools.find(BY_POOL_OWNER, owner) : pools.find(BY_POOL_TEAM, team);

/** The sandboxes of a key or a team, from the cache. */
export const sandboxesOf = ({ sandboxes }: KeyPoolDeps, { team, owner }: QuotaSubject) =>
  owner ? sandboxes.find(BY_OWNER, owner) : sandboxes.find(BY_OWNING_TEAM, team);

/** The pools whose room a sandbox takes: its owner's, and its team's where that has a quota. */
export function poolsBeside(deps: KeyPoolDeps, sandbox: Sandbox): SandboxSet[] {
  const owner = ownerOf(sandbox);
  if (!owner) return [];
  const ofTeam = [...deps.pools.find(BY_POOL_TEAM, teamOfSandbox(sandbox))];
  return [
    ...deps.pools.find(BY_POOL_OWNER, owner),
    ...ofTeam.filter((pool) => keyPoolRecordOf(pool)?.team?.limits.length),
  ];
}

/** A pool's members that are starting or in stock, from the cache. */
export const liveMembersOf = ({ sandboxes }: KeyPoolDeps, pool: SandboxSet): Sandbox[] =>
  [...sandboxes.find(BY_POOL_UID, pool.metadata.uid)].filter(
    (member) => stateOf(member, Date.now()) !== 'dead',
  );

/** What each of these pools counts for, under its UID. @param countOf @default the members that it has */
export const usageOfPools = (
  deps: KeyPoolDeps,
  pools: Iterable<SandboxSet>,
  countOf = (pool: SandboxSet): number => liveMembersOf(deps, pool).length,
): SandboxUsage[] =>
  [...pools].flatMap((stored) => {
    const pool = tryResolveBlueprint(stored, deps.templates);
    // Members beyond its size are about to go.
    return pool ? usageOfMembers(pool, Math.min(countOf(pool), pool.spec.replicas)) : [];
  });

/**
 * How many members a pool may have now, and whose quota holds it below its size. A key's pool gets
 * only the room that sandboxes and other pools leave in the key's quota and in its team's, so it
 * refills after a create only once there is room again.
 */
export function allowanceOf(
  deps: KeyPoolDeps,
  stored: SandboxSet,
): { size: number; heldBy?: QuotaSubject } {
  const owner = poolOwnerOf(stored);
  if (!owner) return { size: stored.spec.replicas };
  const record = keyPoolRecordOf(stored);
  const pool = tryResolveBlueprint(stored, deps.templates);
  if (!record || !pool) return { size: 0 };

  const team = record.team?.name ?? pool.metadata.namespace;
  const quotas = [
    { team, owner, limits: record.limits },
    { team, limits: record.team?.limits ?? [] },
  ];
  const allowances = quotas
    .filter(({ limits }) => limits.length > 0)
    .map((quota) => {
      const others = [...poolsOf(deps, quota)].filter(
        ({ metadata }) => metadata.uid !== pool.metadata.uid,
      );
      const shares = [...usageOfSandboxes(sandboxesOf(deps, quota)), ...usageOfPools(deps, others)];
      return { size: countThatFits(quota, shares, pool), heldBy: quota };
    });
  const whole = { size: pool.spec.replicas };
  return allowances.reduce((least, each) => (each.size < least.size ? each : least), whole);
}

/** How many members a pool may have now. */
export const allowedSizeOf = (deps: KeyPoolDeps, stored: SandboxSet): number =>
  allowanceOf(deps, stored).size;
