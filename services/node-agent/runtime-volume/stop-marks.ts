import { rmSync } from 'node:fs';
import { join } from 'node:path';
import {
  isDisrupted,
  isGuarded,
  isShuttingDown,
  stopSecondsOf,
} from '../../domain/sandbox/disruption.ts';
import { mainContainerStatusOf } from '../../domain/sandbox/pod.ts';
import type { Cache, Index } from '../../platform/kube/cache.ts';
import type { Node, Pod } from '../../platform/kube/resources.ts';
import { log } from '../../platform/telemetry/log.ts';
import type { Containerd } from '../containerd/cri.ts';
import { setMark } from '../nonblocking-files.ts';
import type { RuntimeVolume } from './volumes.ts';

/**
 * What the launcher does with the kubelet's stop signal: pass it on, wait a moment for us to learn
 * why it came, or hold it back while the controller saves the sandbox's files.
 */
type StopAction = 'pass' | 'wait' | 'hold';

/**
 * The files that stand for the actions, in the runtime volume, which the sandbox cannot change. The
 * launcher has the same names.
 */
const MARKS = { wait: 'wait-on-stop', hold: 'hold-on-stop' } as const;

/** The kubelet gives a container this long after its stop signal, whatever the grace period. */
const LEAST_STOP_SECONDS = 2;

const BY_UID: Index<Pod> = ({ metadata }) => [metadata.uid];

/** Decides what a pod's launcher is to do if it is stopped now. */
export function stopActionFor(pod: Pod, node: Node | undefined): StopAction {
  if (!isGuarded(pod)) return 'pass';
  if (pod.metadata.deletionTimestamp) return isDisrupted(pod) ? 'hold' : 'pass';
  return isShuttingDown(node) ? 'hold' : 'wait';
}

/**
 * Tells a launcher its stop action. A new mark is made before the old one goes, which stop.c relies
 * on.
 */
export function markStopAction({ path }: RuntimeVolume, action: StopAction): void {
  if (action !== 'pass') setMark(join(path, MARKS[action]));
  for (const [name, mark] of Object.entries(MARKS)) {
    if (name !== action) rmSync(join(path, mark), { force: true });
  }
}

const imageOf = (pod: Pod) => pod.spec?.containers[0]?.image;

/** Tells this node's launchers what to do when they are stopped. */
export class StopMarks {
  /** The ID of a container that the kubelet is replacing, since its image was changed. */
  readonly #replaced = new WeakMap<RuntimeVolume, string | undefined>();
  readonly #ending = new WeakSet<RuntimeVolume>();

  constructor(
    private readonly pods: Cache<Pod>,
    /** Holds only this node. */
    private readonly nodes: Cache<Node>,
    private readonly containerd: Containerd,
  ) {}

  /** Updates the marks whenever a pod or the node changes. */
  follow(volumes: () => RuntimeVolume[]): void {
    const updateAll = () => volumes().forEach((volume) => this.update(volume));
    this.pods.onChange((next, previous) => {
      const volume = next && volumes().find(({ podUid }) => podUid === next.metadata.uid);
      if (!volume) return;
      if (previous && imageOf(previous) !== imageOf(next)) {
        this.#replaced.set(volume, mainContainerStatusOf(next)?.containerID);
      }
      this.update(volume);
    });
    this.nodes.onChange((next, previous) => {
      if (isShuttingDown(next) !== isShuttingDown(previous)) updateAll();
    });
    updateAll();
  }

  update(volume: RuntimeVolume): void {
    const [pod] = this.pods.find(BY_UID, volume.podUid);
    if (!pod) return;
    const [node] = this.nodes.all();
    const action = stopActionFor(pod, node);
    const replaced = this.#replaced.get(volume);
    const isExpected =
      action === 'wait' && replaced && replaced === mainContainerStatusOf(pod)?.containerID;
    try {
      markStopAction(volume, isExpected ? 'pass' : action);
    } catch (err) {
      log.warn({ err, pod: volume.podUid }, 'Cannot tell a launcher what to do when it is stopped');
    }
    if (action === 'pass' && pod.metadata.deletionTimestamp) this.#endInTime(volume, pod);
  }

  /**
   * Ends a pod's containers after its template's grace period. The pod's own was lengthened for a
   * save, and a sidecar would use it all.
   */
  #endInTime(volume: RuntimeVolume, pod: Pod): void {
    const stopSeconds = stopSecondsOf(pod);
    if (stopSeconds === undefined || this.#ending.has(volume)) return;
    this.#ending.add(volume);
    const end = async () => {
      const running = await this.containerd.runningContainers(volume.podUid);
      await Promise.all(running.map(({ id }) => this.containerd.stop(id, 0)));
    };
    const cannot = (err: unknown) => log.debug({ err, pod: volume.podUid }, 'Cannot end a pod');
    setTimeout(() => end().catch(cannot), (stopSeconds + LEAST_STOP_SECONDS) * 1000).unref();
  }
}
