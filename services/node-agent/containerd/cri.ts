import { connect } from 'node:net';
import { createClient, type Client } from '@connectrpc/connect';
import { createGrpcTransport } from '@connectrpc/connect-node';
import { z } from 'zod';
import { ImageService, PodState, RuntimeService, State } from '../proto/gen/cri_pb.ts';

const CALL_TIMEOUT_MS = 30_000;
const POD_UID = 'io.kubernetes.pod.uid';
const CONTAINER_NAME = 'io.kubernetes.container.name';

const Words = z.array(z.string()).nullish();

// The JSON that containerd adds to a verbose status.
const PodInfo = z.object({
  pid: z.int(),
  runtimeType: z.string(),
  runtimeOptions: z.object({ binary_name: z.string().optional() }).nullish(),
  config: z.object({
    hostname: z.string().default(''),
    dns_config: z.object({ servers: Words, searches: Words, options: Words }).nullish(),
  }),
});
const ContainerInfo = z.object({
  pid: z.int(),
  config: z.object({
    mounts: z.array(z.object({ host_path: z.string().default('') })).default([]),
  }),
});
const ImageInfo = z.object({
  imageSpec: z.object({ config: z.object({ Entrypoint: Words, Cmd: Words }).nullish() }),
});
const IdRanges = z
  .array(z.object({ containerID: z.int(), hostID: z.int(), size: z.int() }))
  .default([]);
const ContainerDetails = z.object({
  id: z.string(),
  /** The `id` of its `CriPod`. */
  sandboxID: z.string(),
  pid: z.int(),
  snapshotter: z.string(),
  snapshotKey: z.string(),
  runtimeSpec: z.object({
    root: z.object({ readonly: z.boolean().default(false) }),
    mounts: z.array(z.object({ destination: z.string(), source: z.string().default('') })),
    linux: z.object({ uidMappings: IdRanges, gidMappings: IdRanges, maskedPaths: Words }),
  }),
});

/** How containerd has set up a container's root and mounts. */
export type ContainerDetails = z.output<typeof ContainerDetails>;

/** What an image runs by default. */
export interface ImageCommand {
  readonly entrypoint: readonly string[];
  readonly cmd: readonly string[];
}

/** A container of a pod that runs now. */
export interface RunningContainer {
  readonly id: string;
  readonly name: string;
  /** The node's PID of its first process. */
  readonly pid: number;
  /** The paths on the node that it mounts. */
  readonly mountSources: readonly string[];
}

/**
 * A pod as the kubelet set it up, whatever has been written to its /etc since. CRI calls it a "pod
 * sandbox".
 */
export interface CriPod {
  /** Changes when the kubelet rebuilds the pod. */
  readonly id: string;
  /** The node's PID of a process in its network namespace. */
  readonly pid: number;
  readonly hostname: string;
  readonly addresses: readonly string[];
  readonly dns: Readonly<Record<'servers' | 'searches' | 'options', readonly string[]>>;
  /** containerd's shim, and the program that it runs if one is named: `io.containerd.runc.v2 crun`. */
  readonly containerRuntime: string;
}

const newestFirst = <T extends { createdAt: bigint }>(items: T[]): T[] =>
  items.sort((a, b) => Number(b.createdAt - a.createdAt));

const parseInfo = ({ info }: Record<string, string>): object => JSON.parse(info ?? '{}');

/** The node's pods and containers, through CRI, the interface that the kubelet uses. */
export class Containerd {
  readonly #runtime: Client<typeof RuntimeService>;
  readonly #images: Client<typeof ImageService>;

  constructor(socketPath: string) {
    const transport = createGrpcTransport({
      baseUrl: 'http://localhost',
      nodeOptions: { createConnection: () => connect(socketPath) },
      defaultTimeoutMs: CALL_TIMEOUT_MS,
    });
    this.#runtime = createClient(RuntimeService, transport);
    this.#images = createClient(ImageService, transport);
  }

  async runningContainers(podUid: string): Promise<RunningContainer[]> {
    const filter = { labelSelector: { [POD_UID]: podUid } };
    const { containers } = await this.#runtime.listContainers({ filter });
    const running = containers.filter(({ state }) => state === State.RUNNING);
    return Promise.all(
      running.map(async ({ id, labels }) => {
        const { info } = await this.#runtime.containerStatus({ containerId: id, verbose: true });
        const { pid, config } = ContainerInfo.parse(parseInfo(info));
        const mountSources = config.mounts.map((mount) => mount.host_path);
        return { id, name: labels[CONTAINER_NAME] ?? '', pid, mountSources };
      }),
    );
  }

  /** The pod with this UID, if it is up. */
  async runningPod(podUid: string): Promise<CriPod | undefined> {
    const newest = await this.#newestPod(podUid);
    return newest?.state === PodState.READY ? this.inspectPod(newest.id) : undefined;
  }

  /** The container runtime of a pod, also of one that is going down while its containers still run. */
  async containerRuntimeOf(podUid: string): Promise<string | undefined> {
    const newest = await this.#newestPod(podUid);
    return (newest && (await this.inspectPod(newest.id)).containerRuntime) || undefined;
  }

  async inspectPod(id: string): Promise<CriPod> {
    const { status, info } = await this.#runtime.podSandboxStatus({ podId: id, verbose: true });
    const { pid, runtimeType, runtimeOptions, config } = PodInfo.parse(parseInfo(info));
    const { hostname, dns_config: dns } = config;
    const network = status?.network;
    return {
      id,
      pid,
      hostname,
      addresses: network?.ip ? [network, ...network.additionalIps].map(({ ip }) => ip) : [],
      dns: {
        servers: dns?.servers ?? [],
        searches: dns?.searches ?? [],
        options: dns?.options ?? [],
      },
      containerRuntime: `${runtimeType} ${runtimeOptions?.binary_name ?? ''}`.trim(),
    };
  }

  async inspectContainer(id: string): Promise<ContainerDetails> {
    const { info } = await this.#runtime.containerStatus({ containerId: id, verbose: true });
    return ContainerDetails.parse({ ...parseInfo(info), id });
  }

  /** The UID of the pod in which a container runs, if it does. */
  async podUidOfRunning(id: string): Promise<string | undefined> {
    const { containers } = await this.#runtime.listContainers({ filter: { id } });
    return containers.find(({ state }) => state === State.RUNNING)?.labels[POD_UID];
  }

  /**
   * Sends the stop signal, kills the container after the grace period, and resolves once it has
   * ended.
   */
  async stop(containerId: string, graceSeconds: number): Promise<void> {
    await this.#runtime.stopContainer(
      { containerId, timeoutSeconds: BigInt(graceSeconds) },
      { timeoutMs: graceSeconds * 1000 + CALL_TIMEOUT_MS },
    );
  }

  /** The size of a container's own files, as containerd last measured it, up to 10 s ago. */
  async layerSize(id: string): Promise<{ bytes: number; inodes: number }> {
    const { stats } = await this.#runtime.listContainerStats({ filter: { id } });
    const { usedBytes, inodesUsed } = stats[0]?.writableLayer ?? {};
    return { bytes: Number(usedBytes?.value ?? 0), inodes: Number(inodesUsed?.value ?? 0) };
  }

  /** The node's folder with the layers of images and containers. */
  async layersFolder(): Promise<string | undefined> {
    return (await this.#images.imageFsInfo({})).imageFilesystems[0]?.fsId?.mountpoint;
  }

  /** A pod's containers of one name, in whatever state, newest first. Each restart makes another. */
  async containersNamed(podUid: string, container: string) {
    const labelSelector = { [POD_UID]: podUid, [CONTAINER_NAME]: container };
    const { containers } = await this.#runtime.listContainers({ filter: { labelSelector } });
    return newestFirst(containers);
  }

  /** What the image of a pod's container would run, had the launcher not taken its place. */
  async imageCommand(podUid: string, container: string): Promise<ImageCommand> {
    const [newest] = await this.containersNamed(podUid, container);
    // Only an init container can be asking yet, and it runs no command.
    if (!newest) return { entrypoint: [], cmd: [] };

    const image = { image: newest.imageRef };
    const { info } = await this.#images.imageStatus({ image, verbose: true });
    if (!info.info) throw new Error(`containerd does not describe image ${newest.imageRef}`);
    const { config } = ImageInfo.parse(JSON.parse(info.info)).imageSpec;
    const entrypoint = config?.Entrypoint ?? [];
    // `ENTRYPOINT [""]` is how an image clears the one that it inherited.
    const cleared = entrypoint.length === 1 && entrypoint[0] === '';
    return { entrypoint: cleared ? [] : entrypoint, cmd: config?.Cmd ?? [] };
  }

  async #newestPod(podUid: string) {
    const filter = { labelSelector: { [POD_UID]: podUid } };
    return newestFirst((await this.#runtime.listPodSandbox({ filter })).items).at(0);
  }
}
