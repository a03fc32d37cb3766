// Finding and deleting a key's snapshots by their names, tags and IDs.
import type { Checkpoint } from '../../crds/checkpoint.ts';
import { ANNOTATION, LABEL } from '../../crds/labels.ts';
import { cachedTags, DEFAULT_TAG, templateIdOf } from '../domain/builds/templates.ts';
import { isCheckpointId } from '../domain/sandbox/checkpoint.ts';
import type { SandboxDeps } from '../domain/sandbox/deps.ts';
import { isTemplate } from '../domain/sandbox/pool.ts';
import { DomainError } from '../platform/errors.ts';
import type { Index } from '../platform/kube/cache.ts';
import { labelProblem } from '../platform/kube/labels.ts';
import { keyOf } from '../platform/kube/resources.ts';
import { namespaceOf, ownersOf, type ApiKey, type Owners } from './keys/api-key.ts';
import { knownShared, parseSharedName, type SharedLookupDeps } from './shared-templates/lookup.ts';
import { asSnapshot, isPoolOf, type Snapshot } from './snapshots.ts';

/** The label that holds a snapshot's name after a newer snapshot has taken it. */
const FORMER_NAME = 'sandbar.dev/former-name';

/** A snapshot's name or ID, and perhaps its tag. */
interface SnapshotReference {
  readonly name: string;
  readonly tag?: string;
}

/** Reads `name` or `name:tag`. Case is ignored. */
export function parseReference(text: string): SnapshotReference {
  const [name = '', ...tag] = text.toLowerCase().split(':');
  return { name, tag: tag.length > 0 ? tag.join(':') : undefined };
}

const isCalled = (snapshot: Snapshot, { name, tag }: SnapshotReference): boolean =>
  [snapshot.id, snapshot.name].includes(name) && (tag ?? snapshot.tag) === snapshot.tag;

/** Indexes visible snapshots by owner. One that is still being taken, or is a fork's, lacks the label. */
const BY_OWNER: Index<Checkpoint> = ({ metadata: { labels = {} } }) => {
  const owner = labels[LABEL.owner];
  return labels[LABEL.snapshot] && owner ? [owner] : [];
};

const newestFirst = ({ keyring }: SandboxDeps, checkpoints: Iterable<Checkpoint>): Snapshot[] =>
  [...checkpoints]
    .flatMap((checkpoint) => asSnapshot(keyring, checkpoint) ?? [])
    .sort((a, b) => b.takenAtMs - a.takenAtMs || a.id.localeCompare(b.id));

const titleOf = ({ name, id, tag }: Snapshot): string => `${name ?? id}:${tag}`;

/** Whether the key has a pool or a built template of that name. */
export const namesTemplate = (deps: SandboxDeps, key: ApiKey, name: string): boolean =>
  isTemplate(deps, name, namespaceOf(key)) ||
  cachedTags(deps, key.team.name, templateIdOf(name)).length > 0;

/**
 * Whether a key knows a snapshot by its name. Another's must not hide a template, be that the team's
 * or a shared one such as `base`, or its owner would choose what this key's sandboxes run.
 */
function keepsName(deps: SharedLookupDeps, key: ApiKey, { name, tag, owner }: Snapshot): boolean {
  if (!name || owner === key.id) return true;
  const asShared = parseSharedName(`${name}:${tag}`, key.team.name);
  return !namesTemplate(deps, key, name) && !(asShared && knownShared(deps, asShared));
}

/** Whether a snapshot was taken of a sandbox, by its short ID or its long one. */
function isOfSandbox({ checkpoint: { metadata } }: Snapshot, sandboxId: string): boolean {
  const longId = `${metadata.namespace}--${metadata.labels?.[LABEL.sandboxName]}`;
  return [metadata.annotations?.[ANNOTATION.sandboxId], longId].includes(sandboxId);
}

interface SnapshotFilter {
  /** The sandbox that they were taken of. */
  readonly sandboxId?: string;
  readonly reference?: SnapshotReference;
}

/**
 * The snapshots that a key can use, from the cache. Where several share a name, the newest of the
 * first owner has it, and the others go by their IDs.
 */
export function listSnapshots(
  deps: SharedLookupDeps,
  key: ApiKey,
  { sandboxId, reference }: SnapshotFilter,
): Snapshot[] {
  const listed = new Map<string, Snapshot>();
  for (const owner of ownersOf(key)) {
    for (const snapshot of newestFirst(deps, deps.checkpoints.find(BY_OWNER, owner))) {
      const hasName = !listed.has(titleOf(snapshot)) && keepsName(deps, key, snapshot);
      const shown = hasName ? snapshot : { ...snapshot, name: undefined };
      listed.set(titleOf(shown), shown);
    }
  }
  return [...listed.values()]
    .filter((snapshot) => !sandboxId || isOfSandbox(snapshot, sandboxId))
    .filter((snapshot) => !reference || isCalled(snapshot, reference));
}

const BY_OWNER_AND_NAME: Index<Checkpoint> = (checkpoint) =>
  BY_OWNER(checkpoint).map((owner) => `${owner} ${checkpoint.metadata.labels?.[LABEL.snapshot]}`);

/** An owner's newest snapshot of that name and tag. It reads the cache, since every create asks. */
export function knownSnapshot(
  deps: SandboxDeps,
  owner: string,
  { name, tag = DEFAULT_TAG }: SnapshotReference,
): Snapshot | undefined {
  const named = newestFirst(deps, deps.checkpoints.find(BY_OWNER_AND_NAME, `${owner} ${name}`));
  return named.find((each) => each.tag === tag);
}

/** Throws if a template's name also means one of the owner's snapshots, since either choice could be wrong. */
export function refuseAmbiguous(
  deps: SandboxDeps,
  owner: string,
  reference: SnapshotReference,
): void {
  const snapshot = knownSnapshot(deps, owner, reference);
  if (!snapshot) return;
  const { id, name, tag } = snapshot;
  throw new DomainError(
    'conflict',
    `'${name}' is both a template and your snapshot. For the snapshot, give '${id}:${tag}'. For the template, delete the snapshot first`,
  );
}

/**
 * The snapshots that a reference means for the first owner that has any, newest first. It asks the
 * API server, since the last write may have gone through another replica.
 */
export async function snapshotsOf(
  deps: SandboxDeps,
  owners: Owners,
  reference: SnapshotReference,
): Promise<Snapshot[]> {
  const label = isCheckpointId(reference.name) ? LABEL.checkpointId : LABEL.snapshot;
  if (labelProblem(label, reference.name)) return [];
  const owned = owners.length === 1 ? `${LABEL.owner}=${owners[0]}` : LABEL.owner;
  const labelSelector = `${owned},${LABEL.snapshot},${label}=${reference.name}`;
  const found = newestFirst(deps, await deps.checkpoints.search({ labelSelector })).filter(
    (snapshot) => isCalled(snapshot, reference),
  );
  const holders = new Set(found.map(({ owner }) => owner));
  const first = owners.find((owner) => holders.has(owner));
  return found.filter((snapshot) => snapshot.owner === first);
}

/** The snapshots that a caller means by a name or an ID, newest first. */
export async function findSnapshots(
  deps: SharedLookupDeps,
  key: ApiKey,
  reference: SnapshotReference,
): Promise<Snapshot[]> {
  const found = await snapshotsOf(deps, ownersOf(key), reference);
  return found.filter((each) => each.id === reference.name || keepsName(deps, key, each));
}

/** Leaves a snapshot under its ID, now that a newer one has its name. */
export async function supersede({ checkpoints }: SandboxDeps, snapshot: Snapshot): Promise<void> {
  const labels = { [LABEL.snapshot]: snapshot.id, [FORMER_NAME]: snapshot.name };
  await checkpoints.update(snapshot.checkpoint, () => ({ metadata: { labels } }));
}

/**
 * Deletes the snapshots that a reference means, and says whether there were any. A name takes the
 * snapshots that had it before along, as deleting a template takes its builds on E2B. Sandboxes
 * that were made from them keep their files.
 */
export async function removeSnapshots(
  deps: SharedLookupDeps,
  key: ApiKey,
  reference: SnapshotReference,
): Promise<boolean> {
  const found = await findSnapshots(deps, key, reference);
  if (!found[0]) return false;
  const labelSelector = `${LABEL.owner}=${found[0].owner},${FORMER_NAME}=${reference.name}`;
  const superseded = newestFirst(deps, await deps.checkpoints.search({ labelSelector })).filter(
    ({ tag }) => (reference.tag ?? tag) === tag,
  );
  await Promise.all(
    [...superseded, ...found].map(async (snapshot) => {
      await deps.checkpoints.delete(snapshot.checkpoint, { evenIfChanged: true });
      // It would go with its Checkpoint too, but the key's quota is to be free at once.
      const pool = await deps.pools.read(keyOf(snapshot.checkpoint));
      if (pool && isPoolOf(snapshot, pool)) await deps.pools.delete(pool, { evenIfChanged: true });
    }),
  );
  return true;
}
