import { posix } from 'node:path';
import type { V1PodSpec } from '@kubernetes/client-node';
import { limitOf, mainContainerOf, podContainersOf } from '../../../domain/sandbox/pod.ts';
import { SHM_PATH, shmBytesFor } from '../../../domain/sandbox/shared-memory.ts';

const VOLUME = 'sandbar-shm';

/**
 * Gives a pod without the node agent a /dev/shm that fits its memory limit, unless its template has
 * chosen one. All of its containers share that, as they would containerd's.
 */
export function addSharedMemory(spec: V1PodSpec): void {
  const containers = podContainersOf(spec);
  const hasOwn = containers
    .flatMap(({ volumeMounts }) => volumeMounts ?? [])
    .some((mount) => [SHM_PATH, '/dev'].includes(posix.resolve('/', `${mount?.mountPath}`)));
  const memoryBytes = limitOf(mainContainerOf(spec), 'memory');
  if (hasOwn || spec.hostIPC || !memoryBytes) return;
  const sizeLimit = `${shmBytesFor(memoryBytes)}`;
  (spec.volumes ??= []).push({ name: VOLUME, emptyDir: { medium: 'Memory', sizeLimit } });
  for (const each of containers)
    (each.volumeMounts ??= []).push({ name: VOLUME, mountPath: SHM_PATH });
}
