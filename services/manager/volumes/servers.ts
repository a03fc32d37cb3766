import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect, type TLSSocket } from 'node:tls';
import type { V1EnvVar } from '@kubernetes/client-node';
import { SAFE_TO_EVICT } from '../../../crds/labels.ts';
import { NAMES } from '../../../crds/names.ts';
import { PORTS } from '../../../crds/ports.ts';
import type { VolumeServerSettings, VolumeSettings } from '../../../crds/settings.ts';
import type { Keyring, MasterKey } from '../../platform/crypto/keyring.ts';
import { DomainError } from '../../platform/errors.ts';
import type { Kube } from '../../platform/kube/client.ts';
import { ignoring } from '../../platform/kube/errors.ts';
import {
  collectedWith,
  createdAtMs,
  keyOf,
  PODS,
  SECRETS,
  VOLUME_CLAIMS,
  type Draft,
  type Pod,
  type Secret,
} from '../../platform/kube/resources.ts';
import { Store } from '../../platform/kube/store.ts';
import { volumeClientTls } from '../../protocol/volume-server.ts';
import { every } from '../every.ts';
import { makeRootWritable } from './relay.ts';
import {
  isLiveVolume,
  isPrepared,
  PREPARED_ANNOTATION,
  volumeBytesOf,
  volumeIdOf,
  volumeNameOf,
  volumeServerKey,
  type Volume,
} from '../../domain/volume.ts';

const KEY_VERSION = 'sandbar.dev/key-version';
/** The size that a server holds its volume to. One with another is replaced. */
const SERVED_BYTES = 'sandbar.dev/served-bytes';
const ROOT = '/volume';
/** How long a server's pod may be pending: enough for a new node, a slow provisioner and a pull. */
const START_MS = 900_000;

const conditionOf = ({ status }: Pod, type: string) =>
  status?.conditions?.find((each) => each.type === type);

const serverNameOf = (volume: Volume): string => `sandbar-volume-${volumeIdOf(volume)}`;
const keyVersionOf = ({ metadata }: Pod): number => Number(metadata.annotations?.[KEY_VERSION]);
const servesSizeOf = ({ metadata }: Pod, volume: Volume): boolean =>
  Number(metadata.annotations?.[SERVED_BYTES]) === volumeBytesOf(volume);

/** A volume's server: its pod, and the Secret with its key. Both are deleted with the volume. */
function newServerObjects(
  volume: Volume,
  key: MasterKey,
  { pod }: VolumeSettings,
): { secret: Draft<Secret>; pod: Draft<Pod> } {
  const name = serverNameOf(volume);
  const bytes = volumeBytesOf(volume);
  const secretName = `${name}-v${key.version}`;
  const ownerReferences = collectedWith(VOLUME_CLAIMS, volume);
  const owned = { namespace: volume.metadata.namespace, ownerReferences };

  const own: (V1EnvVar & { name: keyof VolumeServerSettings })[] = [
    { name: 'ROOT', value: ROOT },
    { name: 'BYTES', value: `${bytes}` },
    { name: 'KEY', valueFrom: { secretKeyRef: { name: secretName, key: 'key' } } },
  ];
  const containers = pod.spec.containers.map((container) => ({
    ...container,
    env: [...(container.env ?? []), ...own],
    volumeMounts: [{ name: 'volume', mountPath: ROOT }],
  }));
  return {
    secret: {
      metadata: { ...owned, name: secretName },
      stringData: { key: volumeServerKey(key, volumeIdOf(volume)) },
    },
    pod: {
      metadata: {
        ...pod.metadata,
        ...owned,
        name,
        annotations: {
          ...SAFE_TO_EVICT,
          [KEY_VERSION]: `${key.version}`,
          [SERVED_BYTES]: `${bytes}`,
        },
      },
      spec: {
        ...pod.spec,
        containers,
        volumes: [{ name: 'volume', persistentVolumeClaim: { claimName: volume.metadata.name } }],
      },
    },
  };
}

/** Whether a server's pod will serve no more: it has ended, lost its node, or never started. */
function isFinished(pod: Pod, now: number): boolean {
  const { deletionTimestamp } = pod.metadata;
  if (deletionTimestamp && new Date(deletionTimestamp).getTime() < now) return true;
  const phase = pod.status?.phase ?? 'Pending';
  if (phase === 'Pending') return now - createdAtMs(pod) > START_MS;
  return phase !== 'Running' || conditionOf(pod, 'Ready')?.status === 'False';
}

/** What keeps a server's pod from serving, as far as Kubernetes tells. */
function describeProblem(pod: Pod): string {
  const { waiting, terminated } = pod.status?.containerStatuses?.[0]?.state ?? {};
  const { message, reason } = terminated ?? waiting ?? conditionOf(pod, 'PodScheduled') ?? {};
  return pod.status?.message ?? message ?? reason ?? 'it does not answer';
}

/**
 * How long a call waits for a server. The SDKs time out after a minute, and would not show the
 * cause.
 */
const WAIT_MS = 50_000;
const DIAL_MS = 5000;
const POLL_MS = 100;
const SWEEP_MS = 30_000;

/**
 * Runs a pod for each volume whose files are being asked for. A server ends by itself when it is
 * idle.
 */
export class VolumeServers {
  readonly #pods: Store<Pod>;
  /** The starts under way, by the volume's ID, so that calls side by side make one pod. */
  readonly #starts = new Map<string, Promise<unknown>>();

  constructor(
    private readonly kube: Kube,
    private readonly keyring: Keyring,
    private readonly claims: Store<Volume>,
    private readonly namespace: string,
    private readonly settings: VolumeSettings,
  ) {
    const labelSelector = `app.kubernetes.io/name=${NAMES.volumeServer}`;
    this.#pods = new Store(kube, PODS, { namespace, labelSelector });
  }

  async watch(signal: AbortSignal): Promise<void> {
    await this.#pods.sync(signal);
    every(SWEEP_MS, "sweep volumes' servers", () => this.sweep(), signal);
  }

  /** Deletes the pods that serve no more. */
  async sweep(): Promise<void> {
    for (const pod of [...this.#pods.all()])
      if (isFinished(pod, Date.now())) await this.#remove(pod);
  }

  /**
   * Makes a volume's root writable for every user, once. Most storage starts out writable only by
   * root.
   */
  async prepare(volume: Volume, signal: AbortSignal): Promise<void> {
    if (isPrepared(volume)) return;
    await makeRootWritable(await this.#dialWhenUp(volume, signal));
    await this.claims.update(volume, (current) =>
      isPrepared(current)
        ? undefined
        : { metadata: { annotations: { [PREPARED_ANNOTATION]: 'true' } } },
    );
  }

  /**
   * A connection to a volume's server that is good for one request. It starts the server if need
   * be.
   */
  async connect(volume: Volume, signal: AbortSignal): Promise<TLSSocket> {
    await this.prepare(volume, signal);
    return this.#dialWhenUp(volume, signal);
  }

  async stop(volume: Volume): Promise<void> {
    const pod = await this.#pods.read(this.#podKey(volume));
    if (pod) await this.kube.delete(PODS, pod, { evenIfChanged: true, gracePeriodSeconds: 1 });
  }

  async #dialWhenUp(volume: Volume, signal: AbortSignal): Promise<TLSSocket> {
    const deadline = Date.now() + WAIT_MS;
    const failed = (why: string) =>
      new DomainError(
        'startFailed',
        `The server of volume '${volumeNameOf(volume)}' did not start: ${why}`,
      );
    // A server that had failed before this call is replaced. One that fails during it is reported.
    const former = this.#pods.get(this.#podKey(volume));
    const failedEarlier =
      former && isFinished(former, Date.now()) ? former.metadata.uid : undefined;
    for (; ; await sleep(POLL_MS, null, { signal })) {
      const claim = this.claims.get(keyOf(volume));
      if (!isLiveVolume(claim) || volumeIdOf(claim) !== volumeIdOf(volume)) {
        throw new DomainError('conflict', `The volume '${volumeNameOf(volume)}' was deleted`);
      }
      const pod = this.#pods.get(this.#podKey(volume));
      const key = pod && this.keyring.all.find(({ version }) => version === keyVersionOf(pod));
      if (!pod) await this.#start(claim);
      else if (!key || !servesSizeOf(pod, claim) || isFinished(pod, Date.now())) {
        if (pod.metadata.uid !== failedEarlier && pod.status?.phase === 'Failed')
          throw failed(describeProblem(pod));
        await this.#remove(pod);
      } else {
        const socket =
          pod.status?.podIP &&
          (await dial(pod.status.podIP, volumeServerKey(key, volumeIdOf(volume))));
        if (socket) return socket;
      }
      if (Date.now() < deadline) continue;
      const unbound = `the StorageClass ${claim.spec?.storageClassName} has given it no storage yet`;
      throw failed(claim.status?.phase !== 'Bound' || !pod ? unbound : describeProblem(pod));
    }
  }

  #start(volume: Volume): Promise<unknown> {
    const id = volumeIdOf(volume);
    // While a new master key rolls out, only the oldest is known to every replica.
    const { secret, pod } = newServerObjects(volume, this.keyring.all.at(-1)!, this.settings);
    const create = async () => {
      await this.kube.create(SECRETS, secret).catch(ignoring(409));
      await this.#pods.create(pod).catch(ignoring(409));
    };
    const start = this.#starts.get(id) ?? create().finally(() => this.#starts.delete(id));
    this.#starts.set(id, start);
    return start;
  }

  /**
   * Deletes a pod at once, since a lost node would never confirm it. Two servers of one volume do
   * no harm.
   */
  async #remove(pod: Pod): Promise<void> {
    await this.kube.delete(PODS, pod, { evenIfChanged: true, gracePeriodSeconds: 0 });
    this.#pods.forget(pod);
  }

  #podKey(volume: Volume): string {
    return `${this.namespace}/${serverNameOf(volume)}`;
  }
}

/** Connects to a server. Undefined if it does not listen yet, or no longer. */
async function dial(host: string, key: string): Promise<TLSSocket | undefined> {
  const socket = connect({
    host,
    port: PORTS.volumeServer.content,
    ...volumeClientTls(key),
  }).setNoDelay();
  return once(socket, 'secureConnect', { signal: AbortSignal.timeout(DIAL_MS) }).then(
    () => socket,
    () => void socket.destroy(),
  );
}
