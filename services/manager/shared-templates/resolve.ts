// Turns a create of a shared template into one of a pool in its team's namespace.
import type { ClaimRequest } from '../../domain/sandbox/claim/request.ts';
import type { ApiKey } from '../keys/api-key.ts';
import { knownSnapshot, namesTemplate } from '../snapshot-catalog.ts';
import { findShared, knownShared, parseSharedName, useShared } from './lookup.ts';
import { BY_USING_TEAM, currentWarmPool, type SharingDeps } from './warm-pools.ts';

/** The request for a shared template of which the team has a warm pool. It reads only caches, so that such a create is one write. */
export function resolveWarmShared(
  deps: SharingDeps,
  key: ApiKey,
  request: ClaimRequest,
): ClaimRequest | undefined {
  const team = key.team.name;
  const [anyPool] = deps.pools.find(BY_USING_TEAM, team);
  const wanted = anyPool && parseSharedName(request.template, team);
  if (!wanted) return undefined;
  const isOwnName =
    !wanted.publisher &&
    (namesTemplate(deps, key, wanted.name) || knownSnapshot(deps, key.id, wanted));
  const shared = !isOwnName && knownShared(deps, wanted);
  const pool = shared && currentWarmPool(deps, useShared(deps, team, shared));
  return pool ? { ...request, pool, currentOnly: true } : undefined;
}

/** The request for any shared template, once the team has its files. Undefined if none has that name. */
export async function resolveShared(
  deps: SharingDeps,
  key: ApiKey,
  request: ClaimRequest,
): Promise<ClaimRequest | undefined> {
  const shared = await findShared(deps, key.team.name, request.template);
  if (!shared) return undefined;
  const use = useShared(deps, key.team.name, shared);
  await deps.sharedFiles.import(use, request.deadline);
  return { ...request, pool: currentWarmPool(deps, use) ?? use.pool, currentOnly: true };
}
