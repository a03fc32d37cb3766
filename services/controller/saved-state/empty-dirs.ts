// Which of a pod's volumes are part of its saved state.
import type { V1PodTemplateSpec } from '@kubernetes/client-node';
import { NAMES } from '../../../crds/names.ts';
import { listed, mainContainerOf, podContainersOf } from '../../domain/sandbox/pod.ts';
import type { Pod } from '../../platform/kube/resources.ts';
import { STATE_DIR } from '../../protocol/runtime/layout.ts';
import { getsContainerStorage } from '../sandbox/pod/containers.ts';

/** The emptyDirs that hold a sandbox's files. The kubelet makes only those that are mounted. */
export function emptyDirsOf({ spec }: Pick<Pod, 'spec'>): string[] {
  const mounts = podContainersOf(spec).flatMap(({ volumeMounts }) => volumeMounts ?? []);
  const runtimeState = mainContainerOf(spec).volumeMounts?.find(
    ({ mountPath }) => mountPath === STATE_DIR,
  );
  return (spec.volumes ?? [])
    .filter(({ name, emptyDir }) => emptyDir && name !== runtimeState?.name)
    .map(({ name }) => name)
    .filter((name) => mounts.some((mount) => mount.name === name));
}

/** The emptyDirs that would hold the files of a template's pod, if there is a template. */
export function emptyDirsIn(template: V1PodTemplateSpec | undefined): string[] {
  if (!template?.spec || listed(template.spec.containers).length === 0) return [];
  const own = emptyDirsOf({ spec: template.spec });
  return getsContainerStorage(template) ? [...own, NAMES.containersVolume] : own;
}
