import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { podCgroupOf, readProc } from '../cgroups.ts';
import type { RuntimeVolume } from '../runtime-volume/volumes.ts';
import type { Containerd } from './cri.ts';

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
