import { z } from 'zod';
import type { Checkpoint } from '../../crds/checkpoint.ts';
import { ANNOTATION, LABEL, STATE_ANNOTATION } from '../../crds/labels.ts';
import type { SandboxSet } from '../../crds/sandbox-set.ts';
import type { SandboxTemplate } from '../../crds/sandbox-template.ts';
import type { Sandbox } from '../../crds/sandbox.ts';
import type { AutoPausePolicy } from '../../crds/sleep.ts';
import { CHECKPOINTS } from '../domain/kinds.ts';
import { EMPTY_NETWORK_REQUEST } from '../domain/network/network-request.ts';
import { EnvVars } from '../domain/sandbox/annotation-limits.ts';
import { blueprintOf, resolveBlueprint, tryResolveBlueprint } from '../domain/sandbox/blueprint.ts';
import { allowEmptyInClones, mayStartEmpty, restoresMemory } from '../domain/sandbox/checkpoint.ts';
import {
  claimOf,
  hasSignedMounts,
  mountsOf,
  openEnvVars,
  requireClaim,
} from '../domain/sandbox/claim-record.ts';
import type { ClaimRequest, CloneSource } from '../domain/sandbox/claim/request.ts';
import type { SandboxDeps } from '../domain/sandbox/deps.ts';
import type { Mount } from '../domain/sandbox/mounts/mount.ts';
import { isSnapshotPool, lineageOf, type Pool } from '../domain/sandbox/pool.ts';
import type { Keyring } from '../platform/crypto/keyring.ts';
import { describeIssues, DomainError } from '../platform/errors.ts';
import { collectedWith, keyOf, type NewObject } from '../platform/kube/resources.ts';
import { EXTENSION, readExtensions } from './extensions.ts';

/** What makes a Checkpoint an E2B snapshot, as JSON in one annotation. */
const SnapshotRecord = z.object({
  version: z.literal(1),
  tag: z.string(),
  takenAtMs: z.int(),
  /** The master key that seals `envVars` and `mounts`. */
  keyVersion: z.int(),
  envVars: z.string(),
  mounts: z.string().optional(),
  /** Those of its source. */
  ancestors: z.array(z.string()).optional(),
});
type SnapshotRecord = z.output<typeof SnapshotRecord>;

/** A Checkpoint that an API key owns, with its record. Its state is in the store, unless it is a fork's. */
export interface Snapshot extends SnapshotRecord {
  readonly checkpoint: Checkpoint;
  /** Its Checkpoint's ID. */
  readonly id: string;
  /** The ID of the API key that took it. */
  readonly owner: string;
  /** What its owner calls it, if that is not its ID. */
  readonly name?: string;
}

/** What a snapshot's secrets are sealed to. With another owner written on the Checkpoint, they stay shut. */
const sealContext = (checkpoint: NewObject): string =>
  `snapshot ${keyOf(checkpoint)} ${checkpoint.metadata.labels?.[LABEL.owner]}`;

/** The record for a new snapshot, with its source's env vars and mounts sealed in it. */
export function newSnapshotRecord(
  keyring: Keyring,
  source: Sandbox,
  checkpoint: NewObject,
  tag: string,
): SnapshotRecord {
  const key = keyring.current;
  const envVars = key.seal(JSON.stringify(openEnvVars(keyring, source)), sealContext(checkpoint));
  const mounts = hasSignedMounts(keyring, source)
    ? key.seal(JSON.stringify(mountsOf(source)), `mounts of ${sealContext(checkpoint)}`)
    : undefined;
  const ancestors = claimOf(source)?.ancestors;
  return {
    version: 1,
    tag,
    takenAtMs: Date.now(),
    keyVersion: key.version,
    envVars,
    mounts,
    ancestors,
  };
}

/** How many generations a clone remembers, so that it can name those that are gone. */
const MAX_ANCESTORS = 20;

/** The IDs of what a snapshot comes from, its source first. */
export function ancestorsOfSnapshot({ checkpoint, ancestors = [] }: Snapshot): string[] {
  const source = checkpoint.metadata.annotations?.[ANNOTATION.sandboxId];
  return source ? [source, ...ancestors] : [];
}

/** When the call that made a snapshot's Checkpoint began, or 0. */
export function takenAtMsOf({ metadata }: Checkpoint): number {
  try {
    return SnapshotRecord.parse(JSON.parse(metadata.annotations?.[ANNOTATION.snapshot] ?? ''))
      .takenAtMs;
  } catch {
    return 0;
  }
}

/** The env vars that a snapshot's source had. Throws if the seal does not open. */
export const envVarsIn = (
  keyring: Keyring,
  { keyVersion, envVars, checkpoint }: Snapshot,
): Record<string, string> =>
  JSON.parse(keyring.get(keyVersion).open(envVars, sealContext(checkpoint)));

/** The mounts that a snapshot's source had. */
function mountsIn(keyring: Keyring, { keyVersion, mounts, checkpoint }: Snapshot): Mount[] {
  const context = `mounts of ${sealContext(checkpoint)}`;
  return mounts ? JSON.parse(keyring.get(keyVersion).open(mounts, context)) : [];
}

/**
 * Reads a Checkpoint as a snapshot. Undefined if it has not succeeded, or was not made through the
 * API. Anyone can write the labels, so it is the seal that tells.
 */
export function asSnapshot(keyring: Keyring, checkpoint: Checkpoint): Snapshot | undefined {
  const { metadata, status } = checkpoint;
  if (status?.phase !== 'Succeeded' || metadata.deletionTimestamp) return undefined;
  const id = status.checkpointId;
  const json = metadata.annotations?.[ANNOTATION.snapshot];
  const { [LABEL.owner]: owner, [LABEL.snapshot]: called } = metadata.labels ?? {};
  if (!id || !json || !owner) return undefined;
  try {
    const record = SnapshotRecord.parse(JSON.parse(json));
    const snapshot = { ...record, checkpoint, id, owner, name: called === id ? undefined : called };
    envVarsIn(keyring, snapshot);
    return snapshot;
  } catch {
    return undefined;
  }
}

const pickEntries = <T>(entries: Record<string, T> | undefined, keeps: (key: string) => boolean) =>
  Object.fromEntries(Object.entries(entries ?? {}).filter(([key]) => keeps(key)));

const unlessEmpty = <T extends object>(entries: T): T | undefined =>
  Object.values(entries).some((value) => value !== undefined) ? entries : undefined;

/** Puts the two auto-pause rules that a create can set back to the pool's. */
const resetCallersRules = (pool: AutoPausePolicy = {}, { pause, resume }: AutoPausePolicy = {}) =>
  unlessEmpty({
    pause: unlessEmpty({ ...pause, whenIdle: pool.pause?.whenIdle }),
    resume: unlessEmpty({ ...resume, onIngressTraffic: pool.resume?.onIngressTraffic }),
  });

/**
 * The SandboxTemplate that a snapshot's clones are made from: the source, without the labels and
 * the auto-pause rules that its caller chose. It is deleted with the Checkpoint.
 */
export function newCloneTemplate(
  { pools, templates }: SandboxDeps,
  source: Sandbox,
  checkpoint: Checkpoint,
) {
  const { namespace, name } = checkpoint.metadata;
  const { template, autoPausePolicy, ...rest } = blueprintOf(resolveBlueprint(source, templates));
  const callers = readExtensions(requireClaim(source).metadata).labels;
  const labels = pickEntries(template.metadata?.labels, (key) => !Object.hasOwn(callers, key));

  const pool = pools.get(`${namespace}/${source.metadata.labels?.[LABEL.pool]}`);
  const ofPool = pool && tryResolveBlueprint(pool, templates)?.spec.autoPausePolicy;
  return {
    metadata: {
      namespace,
      name,
      labels: lineageOf(source),
      ownerReferences: collectedWith(CHECKPOINTS, checkpoint),
    },
    spec: {
      ...rest,
      template: { ...template, metadata: { ...template.metadata, labels } },
      autoPausePolicy: resetCallersRules(ofPool, autoPausePolicy),
    },
  };
}

const invalid = (message: string) => new DomainError('invalid', message);

/** The SandboxTemplate that was saved with a snapshot, under its Checkpoint's name. */
export async function templateOfSnapshot(
  { templates }: Pick<SandboxDeps, 'templates'>,
  { checkpoint }: Snapshot,
) {
  const key = keyOf(checkpoint);
  const template = templates.get(key) ?? (await templates.read(key));
  if (template) return template;
  throw new DomainError('startFailed', `The snapshot has lost its SandboxTemplate ${key}`);
}

/** Whether a SandboxSet is a snapshot's warm pool. */
export const isPoolOf = ({ id }: Snapshot, pool: SandboxSet): boolean =>
  isSnapshotPool(pool) && pool.spec.restoreFrom === id;

/** A snapshot's warm pool, from the cache. It too has the name of the Checkpoint. */
export function poolOfSnapshot(
  { pools, templates }: Pick<SandboxDeps, 'pools' | 'templates'>,
  snapshot: Snapshot,
): Pool | undefined {
  const pool = pools.get(keyOf(snapshot.checkpoint));
  return pool && isPoolOf(snapshot, pool) ? tryResolveBlueprint(pool, templates) : undefined;
}

/**
 * Refuses a clone whose volume claims would start empty, unless the metadata or the claim allows
 * that. A snapshot holds nothing of its source's volume claims.
 */
export function refuseEmptyClaims(
  { volumeClaimTemplates = [] }: Pick<SandboxTemplate['spec'], 'volumeClaimTemplates'>,
  metadata: ClaimRequest['metadata'],
): void {
  const { emptyInClones } = STATE_ANNOTATION;
  const lost = volumeClaimTemplates.find((claim) => !mayStartEmpty(claim));
  if (!lost || metadata[emptyInClones] === 'true') return;
  throw invalid(
    `A snapshot or a fork does not hold the data of the volume claim "${lost.metadata?.name}". To get an empty one, create the clone, or a fork's source, with the metadata ${emptyInClones}: "true"`,
  );
}

/**
 * Turns a request into one for a clone of the snapshot, with the snapshot's env vars and mounts. A fork
 * brings the template, and the way to have its state uploaded.
 */
export async function toCloneRequest(
  deps: SandboxDeps,
  request: ClaimRequest,
  snapshot: Snapshot,
  fork?: Pick<CloneSource, 'template' | 'upload' | 'restoresMemory'>,
): Promise<ClaimRequest> {
  if (request.override?.image !== undefined) {
    throw invalid(`${EXTENSION}image cannot be used with a snapshot, whose files lie over its own`);
  }
  const template = fork?.template ?? (await templateOfSnapshot(deps, snapshot));
  const saved = snapshot.checkpoint.status?.savedState;
  const wantsMemory = fork?.restoresMemory ?? restoresMemory(request.metadata);
  if (wantsMemory && !saved?.memory) {
    const cause = saved?.memoryLeftOut ? `: ${saved.memoryLeftOut}` : '';
    throw invalid(`${STATE_ANNOTATION.restoreMemory}: the snapshot holds no memory${cause}`);
  }
  // A sandbox's volume claims are named after it, and an existing claim of such a name would be mounted.
  if (request.naming?.name && template.spec.volumeClaimTemplates?.length) {
    throw invalid(
      `${EXTENSION}sandbox-name cannot be used with volume claims. Use sandbox-generate-name`,
    );
  }
  const inherited = request.init ? envVarsIn(deps.keyring, snapshot) : {};
  const envVars = EnvVars.safeParse({ ...inherited, ...request.envVars });
  if (!envVars.success) {
    throw invalid(`envVars, with those of the snapshot: ${describeIssues(envVars.error)}`);
  }
  refuseEmptyClaims(template.spec, request.metadata);
  const spec = {
    ...template.spec,
    volumeClaimTemplates: template.spec.volumeClaimTemplates?.map(allowEmptyInClones),
  };
  // Files alone start the command afresh, which only a new pod does.
  const isFilesOnly = wantsMemory === false && !!saved?.memory;
  const warmPool = isFilesOnly ? undefined : poolOfSnapshot(deps, snapshot);
  const clone: CloneSource = {
    template: { ...template, spec },
    checkpointId: snapshot.id,
    // A fork's snapshot is not kept, so its children come straight from its source.
    ancestors: [...(fork ? [] : [snapshot.id]), ...ancestorsOfSnapshot(snapshot)].slice(
      0,
      MAX_ANCESTORS,
    ),
    warmPool,
    restoresMemory: wantsMemory,
    state: isFilesOnly ? undefined : saved,
    upload: fork?.upload,
  };
  const mounts = request.mounts ?? mountsIn(deps.keyring, snapshot);
  return {
    ...request,
    clone,
    mounts,
    envVars: envVars.data,
    // A member has no network until its claim gives it other rules.
    network: request.network ?? (warmPool && EMPTY_NETWORK_REQUEST),
    currentOnly: true,
    createOnNoStock: request.createOnNoStock || !warmPool || !!request.naming,
  };
}
