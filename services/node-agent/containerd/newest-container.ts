import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { podCgroupOf, readProc } from '../cgroups.ts';
import { State } from '../proto/gen/cri_pb.ts';
import type { RuntimeVolume } from '../runtime-volume/volumes.ts';
import type { Containerd } from './cri.ts';

const START_POLL_MS = 5;
const START_TIMEOUT_MS = 10_000;

/**
 * Finds a sandbox's newest container and its memory cgroup, by its ID. containerd may not yet call a
 * container running when its launcher asks to be released.
 */
export async function findNewestContainer(
  containerd: Pick<Containerd, 'runningPod' | 'containersNamed'>,
  { podUid, container }: RuntimeVolume,
): Promise<{ id: string; memoryCgroup: string } | undefined> {
  const [pod, [newest]] = await Promise.all([
    containerd.runningPod(podUid),
    containerd.containersNamed(podUid, container),
  ]);
  if (!pod || !newest) return undefined;
  const parent = podCgroupOf(podUid, 'memory', await readProc(pod.pid, 'cgroup'));
  const name = (await readdir(parent)).find((each) => each.includes(newest.id));
  return name === undefined ? undefined : { id: newest.id, memoryCgroup: join(parent, name) };
}

/**
 * The ID of the container whose launcher asks, which can be before containerd has noted its start.
 * Undefined if an init container is asking.
 */
export async function awaitContainer(
  containerd: Pick<Containerd, 'containersNamed'>,
  volume: RuntimeVolume,
): Promise<string | undefined> {
  for (const deadline = Date.now() + START_TIMEOUT_MS; ; await sleep(START_POLL_MS)) {
    const [newest] = await containerd.containersNamed(volume.podUid, volume.container);
    if (newest?.state === State.RUNNING) return newest.id;
    if (newest?.state !== State.CREATED) return undefined;
    if (Date.now() > deadline) throw new Error(`container "${volume.container}" does not start`);
  }
}
