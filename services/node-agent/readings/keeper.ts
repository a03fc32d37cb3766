import type { FileHandle } from 'node:fs/promises';
import { KeyedMutex } from '../../platform/async/keyed-mutex.ts';
import { log } from '../../platform/telemetry/log.ts';
import { STATE_VOLUME } from '../../protocol/runtime/layout.ts';
import type { Containerd } from '../containerd/cri.ts';
import { awaitContainer } from '../containerd/newest-container.ts';
import { emptyDirOf, type RuntimeVolume } from '../runtime-volume/volumes.ts';
import type { ReadingsSpool } from './spool.ts';
import { openFolder, openThroughContainer, readingsIn } from './state-volume.ts';

interface FollowedPod {
  /** The kubelet's mount of its state volume. */
  readonly onNode: string;
  /** Whether it can put FUSE over its own view of that volume. A read through that could hang for good. */
  readonly mayMount: boolean;
  /** Whether it is still safe to open that volume through the container. */
  mayHold: boolean;
  held?: FileHandle;
}

/**
 * Saves each pod's logs and metrics when it goes, however it ended. No removal waits for that.
 */
export class ReadingsKeeper {
  readonly #pods = new Map<string, FollowedPod>();
  /** A handle's number is used in paths, so it must not be closed during a read. */
  readonly #turns = new KeyedMutex();

  constructor(
    private readonly containerd: Pick<Containerd, 'containersNamed' | 'runningContainers'>,
    private readonly kubeletDir: string,
    readonly spool: ReadingsSpool,
  ) {}

  /** Takes up the last agent's pods. One that may mount could have put FUSE in the way, which would hang us. */
  adopt(volumes: readonly RuntimeVolume[]): void {
    for (const volume of volumes) void this.follow(volume, !volume.containers);
  }

  /**
   * Takes hold of a pod's state volume, as its container starts. Resolves once the container may run:
   * at once, unless it could mount something in the way.
   */
  async follow(volume: RuntimeVolume, mayHold = true): Promise<void> {
    const { podUid } = volume;
    const onNode = emptyDirOf(this.kubeletDir, volume, STATE_VOLUME).folder;
    const pod = this.#pods.get(podUid) ?? { onNode, mayMount: !!volume.containers, mayHold };
    this.#pods.set(podUid, pod);
    const holding = this.#inTurn(podUid, async () => {
      if (!pod.mayHold) return;
      pod.mayHold = false;
      const id = await awaitContainer(this.containerd, volume);
      // An init container has asked, and the sandbox's own is yet to come.
      pod.mayHold = !id;
      if (!id) return;
      const running = await this.containerd.runningContainers(podUid);
      const container = running.find((each) => each.id === id);
      pod.held = container && (await openThroughContainer(container.pid, onNode));
    });
    if (pod.mayMount) await holding;
  }

  /** Moves a pod's readings to the spool, and lets go of its volume. */
  keep({ podUid }: RuntimeVolume): void {
    void this.#inTurn(podUid, async () => {
      const { held } = this.#pods.get(podUid) ?? {};
      try {
        const packed = held ? await readingsIn(held) : await this.#readOnNode(podUid);
        if (packed) await this.spool.add(podUid, packed, Date.now());
      } finally {
        this.#pods.delete(podUid);
        await held?.close();
      }
    });
  }

  /** A pod's readings, whether it runs, is frozen or has gone. */
  read(podUid: string): Promise<string | undefined> {
    return this.#turns.run(podUid, async () => {
      const { held, mayMount } = this.#pods.get(podUid) ?? {};
      // What a sandbox has mounted over `held` is gone only with its container.
      return (
        (await this.#readOnNode(podUid)) ??
        (held && !mayMount ? readingsIn(held) : this.spool.get(podUid))
      );
    });
  }

  async #readOnNode(podUid: string): Promise<string | undefined> {
    const pod = this.#pods.get(podUid);
    const folder = pod && (await openFolder(pod.onNode));
    return folder && readingsIn(folder).finally(() => folder.close());
  }

  /** Never rejects. */
  #inTurn(podUid: string, work: () => Promise<void>): Promise<void> {
    return this.#turns.run(podUid, work).catch((err: unknown) => {
      log.warn({ err, podUid }, "Cannot keep a pod's last logs and metrics");
    });
  }
}
