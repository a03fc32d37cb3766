// Which sandboxes a scope has.
import type { Sandbox } from '../../../crds/sandbox.ts';
import { findById, idOf, longId } from '../../domain/sandbox/id.ts';
import { BY_OWNER, teamOfSandbox } from '../../domain/sandbox/owner-index.ts';
import { sandboxNotFound } from '../../domain/sandbox/wait.ts';
import { EVERYONE, readOwnSandbox, type LookupDeps, type Reach } from '../owned-sandboxes.ts';
import type { Scope } from './scope.ts';

export { teamOfSandbox };

/** The ID of the API key that owns a sandbox. Undefined for one that was claimed through Kubernetes. */
export const owningKeyOf = (sandbox: Sandbox): string | undefined => BY_OWNER(sandbox)[0];

/**
 * The ID that finds this very sandbox. One that has copied another's ID gets its long one, so that an
 * operator who aims at it does not hit the other.
 */
export function uniqueIdOf({ sandboxes, keyring }: LookupDeps, sandbox: Sandbox): string {
  const id = idOf(sandbox);
  return findById(sandboxes, id, keyring)?.metadata.uid === sandbox.metadata.uid
    ? id
    : longId(sandbox);
}

/** Whose sandboxes the use cases are to find for a scope. */
export const reachOf = (scope: Scope): Reach => (scope.name === 'admin' ? EVERYONE : scope.owners);

/**
 * Finds one sandbox within a scope. It may have ended, as long as its Sandbox is there. One outside
 * the scope answers as a missing one does, with `UnknownSandbox`.
 */
export async function readScopedSandbox(
  deps: LookupDeps,
  scope: Scope,
  id: string,
): Promise<Sandbox> {
  const sandbox = await readOwnSandbox(deps, reachOf(scope), id);
  const isOfOtherTeam =
    scope.name === 'admin' && scope.team && scope.team !== teamOfSandbox(sandbox);
  if (isOfOtherTeam) throw sandboxNotFound(id);
  return sandbox;
}
