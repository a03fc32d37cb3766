import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { LABEL } from '../../../crds/labels.ts';
import type { VolumeSettings } from '../../../crds/settings.ts';
import { BY_MOUNTED_CLAIM } from '../../domain/sandbox/claim-record.ts';
import type { ClaimRequest } from '../../domain/sandbox/claim/request.ts';
import type { SandboxDeps } from '../../domain/sandbox/deps.ts';
import { stateOf } from '../../domain/sandbox/lifecycle.ts';
import { checkMounts, Mount } from '../../domain/sandbox/mounts/mount.ts';
import { DomainError } from '../../platform/errors.ts';
import type { Index } from '../../platform/kube/cache.ts';
import type { Kube } from '../../platform/kube/client.ts';
import { hasStatus, ignoring } from '../../platform/kube/errors.ts';
import { keyOf, NAMESPACES, VOLUME_CLAIMS } from '../../platform/kube/resources.ts';
import { Store } from '../../platform/kube/store.ts';
import { log } from '../../platform/telemetry/log.ts';
import { isAdmin, namespaceOf, type ApiKey } from '../keys/api-key.ts';
import { VolumeServers } from './servers.ts';
import { VolumeSizes } from './sizes.ts';
import {
  ALL_VOLUMES,
  isLiveVolume,
  isOfTeam,
  newVolumeClaim,
  teamVolumesSelector,
  volumeIdOf,
  volumeNameOf,
  VOLUMES,
  type Volume,
  type VolumeTeam,
} from '../../domain/volume.ts';

/** How long a create waits for a deleted volume of the same name to go. */
const SAME_NAME_WAIT_MS = 30_000;
const POLL_MS = 200;

const BY_ID: Index<Volume> = (volume) => [volumeIdOf(volume)];

/** Each team's volumes. Another team's answers as a missing one does. */
export class Volumes {
  private constructor(
    private readonly kube: Kube,
    private readonly deps: SandboxDeps,
    private readonly namespace: string,
    readonly settings: VolumeSettings,
    readonly claims: Store<Volume>,
    readonly servers: VolumeServers,
    readonly sizes: VolumeSizes,
  ) {}

  static async watch(
    kube: Kube,
    deps: SandboxDeps,
    namespace: string,
    settings: VolumeSettings,
    signal: AbortSignal,
  ): Promise<Volumes> {
    const claims = new Store(kube, VOLUMES, { namespace, labelSelector: ALL_VOLUMES });
    const servers = new VolumeServers(kube, deps.keyring, claims, namespace, settings);
    await Promise.all([claims.sync(signal), servers.watch(signal)]);
    const sizes = new VolumeSizes(deps.sandboxes, claims, servers, signal);
    return new Volumes(kube, deps, namespace, settings, claims, servers, sizes);
  }

  async create(key: ApiKey, name: string, signal: AbortSignal): Promise<Volume> {
    const { maxPerTeam } = this.settings;
    const tooMany = new DomainError(
      'overQuota',
      `A team can have ${maxPerTeam} volumes: delete one`,
    );
    if ((await this.list(key)).length >= maxPerTeam) throw tooMany;
    const volume = await this.#createClaim(key, name, signal);
    // Counted again, for creates that ran side by side.
    if ((await this.list(key)).length <= maxPerTeam) return volume;
    await this.claims.delete(volume, { evenIfChanged: true });
    throw tooMany;
  }

  /** The team's volumes, in the order of their names. */
  async list(key: ApiKey): Promise<Volume[]> {
    const [team, found] = await Promise.all([
      this.#teamOf(key),
      this.claims.search({ labelSelector: teamVolumesSelector(key.team.name) }),
    ]);
    return found
      .filter((volume) => team && isLiveVolume(volume) && isOfTeam(volume, team))
      .sort((a, b) => (volumeNameOf(a) < volumeNameOf(b) ? -1 : 1));
  }

  /** Undefined if the team's namespace is gone. */
  async #teamOf(key: ApiKey): Promise<VolumeTeam | undefined> {
    const { name } = key.team;
    if (isAdmin(key)) return { name };
    const namespace = await this.kube.get(NAMESPACES, `/${name}`);
    return namespace && { name, namespace };
  }

  async get(key: ApiKey, id: string): Promise<Volume> {
    const volume = (await this.list(key)).find((each) => volumeIdOf(each) === id);
    if (!volume) throw new DomainError('notFound', `Volume '${id}' was not found`);
    return volume;
  }

  /** The team's volume of that name, read from the API server. */
  async named(key: ApiKey, name: string): Promise<Volume | undefined> {
    return (await this.list(key)).find((each) => volumeNameOf(each) === name);
  }

  /** A volume of any team. It trusts the cache, unless that has yet to hear of it. */
  async withId(id: string): Promise<Volume | undefined> {
    const [known] = this.claims.find(BY_ID, id);
    const volume = known ?? (await this.claims.search({})).find((each) => volumeIdOf(each) === id);
    return isLiveVolume(volume) ? volume : undefined;
  }

  /** Deletes a volume and stops its server, unless a sandbox uses it. */
  async delete(key: ApiKey, id: string): Promise<void> {
    for (;;) {
      const volume = await this.get(key, id);
      await this.#refuseIfUsed(volume, namespaceOf(key));
      try {
        await this.kube.delete(VOLUME_CLAIMS, volume);
        // Kubernetes keeps the claim until no pod has it. The cache is to know that it is going.
        await this.claims.read(keyOf(volume));
        return await this.servers.stop(volume);
      } catch (error) {
        if (!hasStatus(error, 409)) throw error;
      }
    }
  }

  async #createClaim(key: ApiKey, name: string, signal: AbortSignal): Promise<Volume> {
    const team = await this.#teamOf(key);
    if (!team)
      throw new DomainError('forbidden', `The team's namespace "${key.team.name}" is gone`);
    const claim = newVolumeClaim(this.namespace, team, name, this.settings);
    for (const deadline = Date.now() + SAME_NAME_WAIT_MS; Date.now() < deadline;) {
      if (await this.named(key, name)) {
        throw new DomainError('invalid', `A volume named '${name}' already exists`);
      }
      const made = await this.claims.create(claim).catch(ignoring(409));
      if (made) return made;
      await sleep(POLL_MS, null, { signal });
    }
    throw new DomainError('conflict', `The last volume named '${name}' is still being deleted`);
  }

  /**
   * Throws if a sandbox has the volume. It asks the API server, since another replica may just have
   * made one.
   */
  async #refuseIfUsed(volume: Volume, namespace?: string): Promise<void> {
    const inUse = (by: string) =>
      new DomainError('conflict', `Volume '${volumeNameOf(volume)}' is in use by ${by}`);
    if (isHeld(volume, Date.now())) throw inUse('a sandbox that is being created');
    const claimed = await this.deps.sandboxes.search({
      namespace,
      labelSelector: `${LABEL.claimed}=true`,
    });
    const users = claimed.filter(
      (each) =>
        BY_MOUNTED_CLAIM(each).includes(keyOf(volume)) && stateOf(each, Date.now()) !== 'dead',
    );
    if (users.length > 0)
      throw inUse(`${users.length} running or paused sandbox${users.length > 1 ? 'es' : ''}`);
  }
}

/** A volume that a create asks for by name, and where to mount it. */
export interface VolumeMount {
  readonly name: string;
  readonly path: string;
}

/**
 * Finds what to mount. A name is one of the team's volumes, or else a PersistentVolume's, as in
 * OpenKruise.
 */
export const resolveVolumeMounts = (
  volumes: Volumes | undefined,
  key: ApiKey,
  asked: readonly VolumeMount[],
): Promise<Mount[]> =>
  Promise.all(
    asked.map(async ({ name, path: mountPath }) => {
      const metadata = (await volumes?.named(key, name))?.metadata;
      if (metadata)
        return { name, mountPath, claim: { namespace: metadata.namespace, name: metadata.name } };
      if (Mount.shape.pvName.safeParse(name).success) return { mountPath, pvName: name };
      throw new DomainError('invalid', `There is no volume '${name}'`);
    }),
  );

/** Runs a create, during which its volumes cannot be deleted. */
export function whileVolumesHeld<T>(
  volumes: Volumes | undefined,
  order: ClaimRequest,
  signal: AbortSignal,
  create: () => Promise<T>,
): Promise<T> {
  async function hold([mount, ...rest]: Mount[]): Promise<T> {
    if (!mount || !volumes) return create();
    if (!mount.claim) return hold(rest);
    const key = `${mount.claim.namespace}/${mount.claim.name}`;
    const volume = volumes.claims.get(key) ?? (await volumes.claims.read(key));
    if (!isLiveVolume(volume))
      throw new DomainError('invalid', `The volume '${mount.name}' was deleted`);
    await volumes.servers.prepare(volume, signal);
    await volumes.sizes.requireRoom(key);
    return whileHeld(volumes.claims, volume, () => hold(rest));
  }
  return order.mounts?.length ? hold(checkMounts(order.mounts)) : create();
}

/** A hold is an annotation on the volume, with this prefix, whose value is when it lapses. */
const HOLD_PREFIX = 'hold.sandbar.dev/';
/** How long a hold lasts if its manager dies before releasing it. */
const HOLD_MS = 600_000;

const holdsOn = ({ metadata }: Volume): [string, string][] =>
  Object.entries(metadata.annotations ?? {}).filter(([key]) => key.startsWith(HOLD_PREFIX));

const isHeld = (volume: Volume, now: number): boolean =>
  holdsOn(volume).some(([, until]) => Date.parse(until) > now);

/**
 * Marks a volume as in use until `work` has written that on a Sandbox. A delete requires the version
 * of the volume that it found unused, so either it fails, or this does.
 */
export async function whileHeld<T>(
  claims: Store<Volume>,
  volume: Volume,
  work: () => Promise<T>,
): Promise<T> {
  const key = HOLD_PREFIX + randomUUID();
  const now = Date.now();
  // With no version, so that many creates do not fight over one volume. The UID cannot be changed.
  const { namespace, name, uid } = volume.metadata;
  const annotate = (annotations: Record<string, string | null>) =>
    claims
      .patch({ metadata: { namespace, name } }, { metadata: { uid, annotations } })
      .catch(async (error: unknown) => {
        if ((await claims.read(keyOf(volume)))?.metadata.uid === uid) throw error;
        return undefined;
      });

  const expired = holdsOn(volume).filter(([, until]) => Date.parse(until) <= now);
  const held = await annotate({
    ...Object.fromEntries(expired.map(([old]) => [old, null])),
    [key]: new Date(now + HOLD_MS).toISOString(),
  });
  if (!isLiveVolume(held))
    throw new DomainError('invalid', `The volume '${volumeNameOf(volume)}' was deleted`);
  try {
    return await work();
  } finally {
    await annotate({ [key]: null }).catch((err: unknown) =>
      log.warn({ err }, 'Cannot let go of a volume'),
    );
  }
}
