import { ANNOTATION } from '../../../crds/labels.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import type { Quotas } from '../../domain/quota/quotas.ts';
import { ownerOf } from '../../domain/sandbox/claim-record.ts';
import {
  deadlineAt,
  deadlineMsOf,
  pausePatch,
  resumePatch,
  type PauseOptions,
} from '../../domain/sandbox/deadlines.ts';
import { hasPausedProcesses, lifecycleOf, shownStateOf } from '../../domain/sandbox/lifecycle.ts';
import { asksForFilesOnly, isFullyPaused } from '../../domain/sandbox/pause-depth.ts';
import { pauseAndWait, pauseFailureOf, resumeAndWait } from '../../domain/sandbox/pause.ts';
import { DomainError } from '../../platform/errors.ts';
import { ADMIN_KEY, ownersOf, type ApiKey } from '../keys/api-key.ts';
import type { ApiKeys } from '../keys/api-keys.ts';
import { measure } from '../metrics.ts';
import {
  readLiveSandbox,
  readSettledSandbox,
  updateLiveSandbox,
  type LookupDeps,
  type Reach,
} from '../owned-sandboxes.ts';
import type { Volumes } from '../volumes/volumes.ts';
import { timeoutPatch } from './lifetime.ts';

interface PauseRequest extends PauseOptions {
  /** How long to wait for the controller. */
  readonly waitMs: number;
}

/** Pauses a sandbox, or has a paused one give up its processes. One that is paused already is a conflict. */
export async function pauseSandbox(
  deps: LookupDeps,
  owners: Reach,
  id: string,
  request: PauseRequest,
): Promise<void> {
  const sandbox = await readLiveSandbox(deps, owners, id);
  const goesDeeper = request.memory === false && hasPausedProcesses(sandbox);
  if (isFullyPaused(sandbox, Date.now()) && !goesDeeper) {
    if (request.retention) await setPausedRetention(deps, owners, id, request.retention);
    throw new DomainError('conflict', `Sandbox '${id}' is already paused`);
  }
  await measure('pause', sandbox, () => pauseAndWait(deps.sandboxes, sandbox, request));
}

/** Sets how long a sandbox is kept while it is paused. For one that is paused now, that counts from now. */
export async function setPausedRetention(
  deps: LookupDeps,
  owners: Reach,
  id: string,
  retention: string,
): Promise<void> {
  await updateLiveSandbox(deps, await readLiveSandbox(deps, owners, id), (current) => {
    if (lifecycleOf(current).wantsPause)
      return pausePatch(current, Date.now(), { retention, memory: true });
    const metadata = { annotations: { [ANNOTATION.retention]: retention } };
    const retained = { ...current, metadata: { ...current.metadata, ...metadata } };
    return { metadata, spec: deadlineAt(retained, deadlineMsOf(current)) };
  });
}

/** What a resume works with. */
export interface ResumeDeps extends LookupDeps {
  readonly quotas: Quotas;
  /** Undefined when auth is off. */
  readonly keys?: ApiKeys;
  readonly volumes?: Volumes;
}

interface ConnectRequest {
  /** How long from now the sandbox is to run, at least. @default its deadlines stay */
  readonly timeoutMs?: number;
  /** Whose sandbox it may be. @default the key's own */
  readonly reach?: Reach;
  /** False starts a paused sandbox afresh from its files. */
  readonly memory: boolean;
  /** How long to wait for the controller. */
  readonly waitMs: number;
}

const isPaused = (sandbox: Sandbox): boolean => shownStateOf(sandbox, Date.now()) === 'paused';

/** Whether a pause that keeps only the files is under way. A resume in the middle would keep the processes after all. */
const isLosingProcesses = (sandbox: Sandbox): boolean =>
  lifecycleOf(sandbox).wantsPause &&
  asksForFilesOnly(sandbox) &&
  !isFullyPaused(sandbox, Date.now()) &&
  !pauseFailureOf(sandbox);

/** Resumes a paused sandbox, if the quota has room, or gives a running one at least the timeout. */
export async function connectSandbox(
  deps: ResumeDeps,
  key: ApiKey,
  id: string,
  { timeoutMs, reach, memory, waitMs }: ConnectRequest,
  signal: AbortSignal,
): Promise<{ sandbox: Sandbox; wasPaused: boolean }> {
  const { sandboxes, quotas } = deps;
  const seen = await readSettledSandbox(deps, reach ?? ownersOf(key), id, waitMs);
  const sandbox = await updateLiveSandbox(deps, seen, (current) =>
    isPaused(current) || timeoutMs === undefined
      ? undefined
      : timeoutPatch(current, { timeoutMs, onlyLonger: true }),
  );
  if (!isPaused(sandbox)) return { sandbox, wasPaused: false };
  await deps.volumes?.sizes.requireRoomFor(sandbox);

  // To start afresh, a sandbox that may still have its processes first loses them in a deeper pause.
  const goesDeeper =
    isLosingProcesses(sandbox) ||
    (!memory && (lifecycleOf(sandbox).wantsPause || hasPausedProcesses(sandbox)));
  const limits = await ownersLimits(deps, key, sandbox);
  const admit = (write: () => Promise<unknown>) =>
    quotas.resuming(limits, sandbox, async () => {
      if (goesDeeper) await pauseAndWait(sandboxes, sandbox, { memory: false, waitMs });
      await write();
    });
  const resumed = await measure('resume', sandbox, () =>
    resumeAndWait(sandboxes, sandbox, { timeoutMs, waitMs, signal, admit }),
  );
  return { sandbox: resumed, wasPaused: true };
}

/**
 * The quota of a sandbox's owner, whoever resumes it. Only a deleted key's does not bind a caller that
 * has none itself.
 */
async function ownersLimits({ keys }: ResumeDeps, caller: ApiKey, sandbox: Sandbox) {
  const owner = ownerOf(sandbox);
  if (!owner || owner === caller.id) return caller.limits;
  const deleted = keys?.getDeleted(owner);
  if (deleted) return caller.limits.length > 0 ? deleted.limits : [];
  return (await keys?.get(owner))?.limits ?? [];
}

/**
 * Begins a resume within the owner's quota, and does not wait for it. A gateway or the controller
 * asks for this when a rule wakes a sandbox.
 */
export async function beginResume(
  deps: ResumeDeps,
  { id, owner, timeoutMs }: { id: string; owner: string; timeoutMs?: number },
): Promise<void> {
  const { keys, quotas } = deps;
  const [key, sandbox] = await Promise.all([
    keys ? (keys.getDeleted(owner) ?? keys.get(owner)) : ADMIN_KEY,
    readLiveSandbox(deps, [owner], id),
  ]);
  // The key's entry is unreadable, or this replica has yet to see the record of its deletion.
  if (!key) throw new DomainError('unavailable', `The quota of sandbox '${id}' is not known`);
  await deps.volumes?.sizes.requireRoomFor(sandbox);
  await quotas.resuming(key.limits, sandbox, () =>
    updateLiveSandbox(deps, sandbox, (current) =>
      lifecycleOf(current).wantsPause ? resumePatch(current, timeoutMs, Date.now()) : undefined,
    ),
  );
}
