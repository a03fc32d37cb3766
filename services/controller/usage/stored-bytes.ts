// What each account stores now. The ledger multiplies that by time.
import type { Checkpoint } from '../../../crds/checkpoint.ts';
import { ANNOTATION, LABEL } from '../../../crds/labels.ts';
import type { SandboxSet } from '../../../crds/sandbox-set.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { requireStoreSettings, type ControllerSettings } from '../../../crds/settings.ts';
import { BuildUploads } from '../../domain/builds/uploads.ts';
import type { SandboxDeps } from '../../domain/sandbox/deps.ts';
import { templateOf } from '../../domain/sandbox/pool.ts';
import { StateStore } from '../../domain/saved-state/store.ts';
import { foldersNeededBy } from '../../domain/saved-state/usage.ts';
import type { Account } from '../../domain/usage/amounts.ts';
import { accountFor, accountOf } from '../../domain/usage/reading.ts';
import { isLiveVolume, volumeBytesOf, volumeTeamOf, type Volume } from '../../domain/volume.ts';
import type { ObjectChange } from '../../platform/controller/builder.ts';
import type { Reconciler } from '../../platform/controller/queue.ts';
import type { Cache, Index } from '../../platform/kube/cache.ts';
import type { Kube } from '../../platform/kube/client.ts';
import { createdAtMs, keyOf, type ConfigMap } from '../../platform/kube/resources.ts';
import { BY_BUILDING_TEAM } from '../builds/retention.ts';
import type { UsageRecorder } from './recorder.ts';

type SavedStateDeps = Pick<SandboxDeps, 'sandboxes' | 'checkpoints' | 'templates' | 'pools'>;

type StoredBytes = readonly [Account, number];

function accountOfSandbox(sandbox: Sandbox): Account {
  const [team = sandbox.metadata.namespace, key = '', template = ''] = accountOf(sandbox) ?? [];
  return [team, key, template, 'saved-state'];
}

const BY_RESTORED: Index<SandboxSet> = ({ spec }) => (spec.restoreFrom ? [spec.restoreFrom] : []);

/** A snapshot has a SandboxTemplate of its name, and the files of a built template have a pool. */
function accountOfCheckpoint(
  { templates, pools }: SavedStateDeps,
  checkpoint: Checkpoint,
): Account {
  const { namespace, labels = {}, annotations = {} } = checkpoint.metadata;
  const [pool] = pools.find(BY_RESTORED, checkpoint.status?.checkpointId ?? '');
  const source = templates.get(keyOf(checkpoint)) ?? pool;
  const template = source?.metadata.namespace === namespace ? templateOf(source) : '';
  // Any other has the owner of its source, which may be a SandboxClaim.
  const key = annotations[ANNOTATION.snapshot] ? labels[LABEL.owner] : undefined;
  return accountFor(labels[LABEL.builtBy] ?? namespace, key ?? '', template, 'saved-state');
}

/** Those of some objects that need a saved state, oldest first. */
const referrersAmong = <T extends Sandbox | Checkpoint>(objects: Iterable<T>): T[] =>
  [...objects]
    .filter((each) => !each.metadata.deletionTimestamp && foldersNeededBy(each).length > 0)
    .sort((a, b) => createdAtMs(a) - createdAtMs(b) || keyOf(a).localeCompare(keyOf(b)));

/**
 * The saved states that teams' limits count. One that several objects need counts once: for the oldest
 * Checkpoint among them, or else the oldest Sandbox.
 */
export function savedStateBytes(deps: SavedStateDeps): StoredBytes[] {
  const { sandboxes, checkpoints } = deps;
  const folders = new Map<string, StoredBytes>();
  function count(referrer: Sandbox | Checkpoint, account: Account): void {
    for (const { id, bytes } of foldersNeededBy(referrer)) {
      const folder = `${referrer.metadata.namespace}/${id}`;
      if (!folders.has(folder)) folders.set(folder, [account, bytes]);
    }
  }
  for (const each of referrersAmong(checkpoints.all()))
    count(each, accountOfCheckpoint(deps, each));
  for (const each of referrersAmong(sandboxes.all())) count(each, accountOfSandbox(each));
  return [...folders.values()];
}

/** Whether a Sandbox has a saved state, or had one before a change. */
export const involvesSavedState = ({ next, previous }: ObjectChange<Sandbox>): boolean =>
  [next, previous].some((each) => each && foldersNeededBy(each).length > 0);

/** Volumes, by their size. What they hold is known only while something mounts them. */
const volumeBytes = (volumes: Cache<Volume>): StoredBytes[] =>
  [...volumes.all()]
    .filter(isLiveVolume)
    .map((volume) => [[volumeTeamOf(volume), '', '', 'volume'], volumeBytesOf(volume) || 0]);

/** Nothing tells of an upload but the store's listing. */
const LIST_UPLOADS_MS = 300_000;

interface StoredBytesDeps extends SavedStateDeps, Pick<SandboxDeps, 'keyring'> {
  readonly kube: Kube;
  readonly settings: ControllerSettings;
  readonly recorder: UsageRecorder;
  readonly volumes: Cache<Volume>;
  /** The ConfigMaps of builds' records. */
  readonly builds: Cache<ConfigMap>;
}

/** Makes the reconciler whose key is a kind of storage, and which tells the ledger all of that kind. */
export function storedBytesReconciler(deps: StoredBytesDeps): Reconciler {
  const { kube, keyring, settings, recorder, volumes, builds } = deps;
  const uploads =
    settings.BUILDS &&
    new BuildUploads(
      new StateStore(kube, requireStoreSettings(settings)),
      keyring,
      settings.BUILDS,
    );

  async function uploadBytes(): Promise<StoredBytes[]> {
    if (!uploads) return [];
    // An upload is for a build, and may outlast that build's record.
    const building = [...builds.all()].flatMap(BY_BUILDING_TEAM);
    const stored: StoredBytes[] = [];
    for (const team of new Set([...building, ...recorder.ledger.teamsStoring('upload')])) {
      stored.push([[team, '', '', 'upload'], await uploads.usedBytes(team)]);
    }
    return stored;
  }

  return async (kind) => {
    if (kind === 'saved-state') recorder.setStored(kind, savedStateBytes(deps));
    if (kind === 'volume') recorder.setStored(kind, volumeBytes(volumes));
    if (kind !== 'upload') return {};
    recorder.setStored(kind, await uploadBytes());
    return { requeueAfterMs: LIST_UPLOADS_MS };
  };
}
