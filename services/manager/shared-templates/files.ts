// A saved state holds only in its own namespace, so a team gets its own copy of a shared template's files.
// Nothing that the publisher does later can then take them from that team's sandboxes and snapshots.
import { ANNOTATION, LABEL, STATE_ANNOTATION } from '../../../crds/labels.ts';
import type { SavedState } from '../../../crds/saved-state.ts';
import type { StateLimits } from '../../../crds/settings.ts';
import { filesOf, hasFinished, withoutMemory } from '../../domain/sandbox/checkpoint.ts';
import type { SandboxDeps } from '../../domain/sandbox/deps.ts';
import { whenSeen } from '../../domain/sandbox/wait.ts';
import type { StateStore } from '../../domain/saved-state/store.ts';
import { foldersOf, stateLimitOf, stateUsageIn } from '../../domain/saved-state/usage.ts';
import { JoinableJobs } from '../../platform/async/joinable-jobs.ts';
import { DomainError, quotaExceeded } from '../../platform/errors.ts';
import { ignoring } from '../../platform/kube/errors.ts';
import { formatBytes } from '../../platform/kube/quantity.ts';
import type { SharedUse } from './lookup.ts';

/** How long a copy goes on with nobody waiting, so that a retry finds it done. */
const UNATTENDED_MS = 30 * 60_000;
/** How long a caller with no deadline of its own waits. A build fails if its start takes 30 s. */
const USUAL_WAIT_MS = 20_000;
/** How long the controller may take to accept a copy. */
const ACCEPT_MS = 60_000;
/** A copy is marked as used at most this often. */
const MARK_EVERY_MS = 60_000;
/** What a copy is entered under in its team's build cache. It is no step's key, so only its removal is the cache's. */
const CACHE_KEY = 'shared';

/** Not its ID, by which the controller would find it and take it for its own original. */
const nameOfCopy = ({ pool }: SharedUse): string => `shared-${pool.spec.restoreFrom}`;

/** Copies shared templates' files into the namespaces of the teams that use them. */
export class SharedFiles {
  readonly #copies = new JoinableJobs<undefined, void>(UNATTENDED_MS);
  #store?: StateStore;

  constructor(
    private readonly deps: SandboxDeps,
    private readonly limits: StateLimits,
    /** Called for the first copy, since an install may have no store. */
    private readonly openStore: () => StateStore,
  ) {}

  /** Resolves once the team has the template's files. The copy goes on after `deadline`. */
  async import(use: SharedUse, deadline = Date.now() + USUAL_WAIT_MS): Promise<void> {
    const { shared, pool, files } = use;
    if (!files) return;
    const key = `${pool.metadata.namespace}/${nameOfCopy(use)}`;
    if (await this.#markUsed(key)) return;
    const late = AbortSignal.timeout(Math.max(Math.min(deadline - Date.now(), UNATTENDED_MS), 0));
    try {
      await this.#copies.join({ key, kind: 'copy', input: undefined }, late, (_, signal) =>
        this.#copy(key, { ...use, files }, signal),
      );
    } catch (error) {
      if (error !== late.reason) throw error;
      const message = `The files of template '${shared.id}' are still being copied to your team. Try again`;
      throw new DomainError('unavailable', message);
    }
  }

  /** Keeps a finished copy from expiring, and tells whether there is one. */
  async #markUsed(key: string): Promise<boolean> {
    const { checkpoints } = this.deps;
    const copy = checkpoints.get(key);
    if (!copy || !filesOf(copy)) return false;
    const marked = await checkpoints.update(copy, ({ metadata }) =>
      Date.now() - Date.parse(metadata.annotations?.[ANNOTATION.usedAt] ?? '') < MARK_EVERY_MS
        ? undefined
        : { metadata: { annotations: { [ANNOTATION.usedAt]: new Date().toISOString() } } },
    );
    return !!marked && !marked.metadata.deletionTimestamp;
  }

  async #copy(key: string, use: Required<SharedUse>, signal: AbortSignal): Promise<void> {
    const { checkpoints } = this.deps;
    const { shared, pool, files } = use;
    const { namespace } = pool.metadata;
    const state = filesOf(files);
    if (!state || state.onlyOnNode) {
      throw new DomainError('startFailed', `Template '${shared.id}' has no files in the store`);
    }
    this.#requireRoom(namespace, state, shared.id);
    const store = (this.#store ??= this.openStore());
    const copyFolders = async () => {
      for (const { id } of foldersOf(state))
        await store.copy({ namespace: files.metadata.namespace, id }, namespace, signal);
    };
    await copyFolders();

    const deadline = Date.now() + ACCEPT_MS;
    const isGoing = () => checkpoints.get(key)?.metadata.deletionTimestamp;
    await whenSeen(this.deps, () => (isGoing() ? undefined : true), deadline, signal);
    await checkpoints.create(newCopy(use, state)).catch(ignoring(409));
    const finished = () => [checkpoints.get(key) ?? []].flat().find(hasFinished);
    const copy = await whenSeen(this.deps, finished, deadline, signal);
    // The collector may have been removing an earlier copy's chunks meanwhile. From now on it leaves them.
    if (copy && filesOf(copy) && !isGoing()) return copyFolders();
    if (copy) await checkpoints.delete(copy, { evenIfChanged: true });
    const cause = copy?.status?.message ?? 'Is the controller running?';
    throw new DomainError(
      'unavailable',
      `The files of template '${shared.id}' could not be copied. ${cause}`,
    );
  }

  #requireRoom(namespace: string, state: SavedState, id: string): void {
    const usage = stateUsageIn(this.deps, namespace);
    const limit = stateLimitOf(this.limits, namespace);
    const needed = foldersOf(state)
      .filter((folder) => !usage.states.has(folder.id))
      .reduce((sum, { bytes }) => sum + bytes, 0);
    if (needed === 0 || usage.bytes + needed <= limit) return;
    throw quotaExceeded(
      `The ${formatBytes(needed)} of template '${id}' do not fit: the team "${namespace}" has ${formatBytes(usage.bytes)} of saved state, and may have ${formatBytes(limit)}`,
    );
  }
}

/** A Checkpoint as one comes back from an export: the controller gives it this status once it has found the files. */
function newCopy(use: SharedUse, state: SavedState) {
  const { shared, team, pool } = use;
  const id = pool.spec.restoreFrom!;
  const now = new Date().toISOString();
  const status = {
    phase: 'Succeeded',
    checkpointId: id,
    message: `The files of the shared template ${shared.id}`,
    completionTime: now,
    savedState: { ...withoutMemory(state), node: undefined },
  };
  return {
    metadata: {
      namespace: pool.metadata.namespace,
      name: nameOfCopy(use),
      labels: { [LABEL.checkpointId]: id, [LABEL.builtBy]: team, [LABEL.buildCache]: CACHE_KEY },
      annotations: {
        [ANNOTATION.usedAt]: now,
        [STATE_ANNOTATION.statusBackup]: JSON.stringify({ version: 1, status }),
      },
    },
    spec: { sandboxName: id, keepRunning: true, persistentContents: ['filesystem' as const] },
  };
}
