import { LABEL } from '../../crds/labels.ts';
import type { Sandbox } from '../../crds/sandbox.ts';
import { awaitsAdoption, ownerOf } from '../domain/sandbox/claim-record.ts';
import type { SandboxDeps } from '../domain/sandbox/deps.ts';
import { findById, idOf, isSameSandbox, isShortId } from '../domain/sandbox/id.ts';
import { isRecycling, isUnclaimed, stateOf } from '../domain/sandbox/lifecycle.ts';
import { BY_OWNER } from '../domain/sandbox/owner-index.ts';
import { templateOf } from '../domain/sandbox/pool.ts';
import { awaitMove, requireLive, sandboxNotFound } from '../domain/sandbox/wait.ts';
import { DomainError } from '../platform/errors.ts';
import type { Patch } from '../platform/kube/client.ts';
import { keyOf } from '../platform/kube/resources.ts';
import { noteSubject } from '../platform/telemetry/request.ts';
import type { Owners } from './keys/api-key.ts';

/** What finding a caller's sandbox takes. */
export type LookupDeps = Pick<SandboxDeps, 'sandboxes' | 'keyring'>;

/** In place of owners, for an operator: every sandbox that is in use, also where no key owns it. */
export const EVERYONE = Symbol('everyone');

/** Whose sandboxes a call may find. */
export type Reach = Owners | typeof EVERYONE;

/** Whether a sandbox is one of these owners'. A pool's member is nobody's. */
export const isInReach = (reach: Reach, sandbox: Sandbox): boolean =>
  reach === EVERYONE
    ? !isUnclaimed(sandbox) && !isRecycling(sandbox)
    : BY_OWNER(sandbox).some((owner) => reach.includes(owner));

/** Whether a sandbox is running or paused, the only two states that callers know. */
export function isRunningOrPaused(sandbox: Sandbox, now: number): boolean {
  const state = stateOf(sandbox, now);
  return state === 'running' || state === 'paused';
}

/** All of these owners' sandboxes that are running or paused, from the cache. */
export const liveSandboxesOf = (
  { sandboxes }: Pick<SandboxDeps, 'sandboxes'>,
  owners: Owners,
): Sandbox[] =>
  owners
    .flatMap((owner) => [...sandboxes.find(BY_OWNER, owner)])
    .filter((sandbox) => isRunningOrPaused(sandbox, Date.now()));

/**
 * Finds one of these owners' sandboxes, which may have ended. Another's answers as a missing one
 * does. It asks the API server, since the last write may have gone through another replica.
 */
export async function readOwnSandbox(
  { sandboxes, keyring }: LookupDeps,
  owners: Reach,
  id: string,
): Promise<Sandbox> {
  if (!findById(sandboxes, id, keyring) && isShortId(id)) {
    await sandboxes.search({ labelSelector: `${LABEL.sandboxId}=${id}` });
  }
  const known = findById(sandboxes, id, keyring);
  const sandbox = known && (await sandboxes.read(keyOf(known)));
  // A 404 would tell the SDK that it has ended.
  const willOwn = (owner?: string) => owners === EVERYONE || owners.some((each) => each === owner);
  if (sandbox && awaitsAdoption(sandbox) && willOwn(ownerOf(sandbox))) {
    throw new DomainError('unreachable', `Sandbox '${id}' is still being taken over. Try again`);
  }
  const isOwn = sandbox && isInReach(owners, sandbox);
  if (!isOwn || !isSameSandbox(sandbox, known)) throw sandboxNotFound(id);
  noteSubject({ template: templateOf(sandbox) });
  return sandbox;
}

/** As `readOwnSandbox`, but a sandbox that has ended is not found. */
export async function readLiveSandbox(
  deps: LookupDeps,
  owners: Reach,
  id: string,
): Promise<Sandbox> {
  const sandbox = await readOwnSandbox(deps, owners, id);
  return requireLive(deps.sandboxes, sandbox, sandbox);
}

/** As `readLiveSandbox`, for a call that needs the pod. It waits for a sandbox that is being moved. */
export async function readSettledSandbox(
  deps: LookupDeps,
  owners: Reach,
  id: string,
  waitMs: number,
): Promise<Sandbox> {
  return awaitMove(deps.sandboxes, await readLiveSandbox(deps, owners, id), waitMs);
}

/** Patches a sandbox's newest version, unless `change` gives nothing. Throws if it has ended meanwhile. */
export async function updateLiveSandbox(
  { sandboxes }: Pick<SandboxDeps, 'sandboxes'>,
  seen: Sandbox,
  change: (current: Sandbox) => Patch<Sandbox> | undefined,
): Promise<Sandbox> {
  const updated = await sandboxes.update(seen, (current) =>
    change(requireLive(sandboxes, seen, current)),
  );
  if (!updated) throw sandboxNotFound(idOf(seen));
  return updated;
}
