// What the pod of a sandbox that may run containers and mount FUSE needs. It gets no further capability, so
// the firewall, the cgroups and the read-only mounts stay out of its root's reach. See docs/containers.md.
import type { V1PodSpec, V1PodTemplateSpec } from '@kubernetes/client-node';
import { ANNOTATION } from '../../../../crds/labels.ts';
import { NAMES } from '../../../../crds/names.ts';
import { allowsContainers, listed, mainContainerOf } from '../../../domain/sandbox/pod.ts';
import type { PodTemplate } from './injection.ts';
import { obstacleIn } from './user-namespace.ts';

/** For images and volumes, since overlayfs cannot write to the overlayfs of a container's own files. */
const STORAGE = { name: NAMES.containersVolume, mountPath: '/var/lib/containers' };

/** Whether a template's pod gets that emptyDir. It may keep its images on a volume of its own instead. */
export const getsContainerStorage = (template: V1PodTemplateSpec): boolean =>
  allowsContainers(template) &&
  !listed(listed(template.spec?.containers)[0]?.volumeMounts).some(
    ({ mountPath }) => mountPath === STORAGE.mountPath,
  );

function obstacleTo(spec: V1PodSpec): string | undefined {
  const noUserNamespace = obstacleIn(spec);
  if (noUserNamespace) return `needs a user namespace. ${noUserNamespace}`;
  if (spec.shareProcessNamespace) return 'does not go with shareProcessNamespace';
  const { securityContext, volumeMounts } = mainContainerOf(spec);
  for (const field of ['seccompProfile', 'appArmorProfile'] as const) {
    const profile = securityContext?.[field] ?? spec.securityContext?.[field];
    if (profile?.type === 'Localhost') return `would replace the template's own ${field}`;
  }
  if (spec.volumes?.some(({ name }) => name === STORAGE.name))
    return `takes the volume name "${STORAGE.name}"`;
  const covered = volumeMounts?.find(({ mountPath }) => /^\/(dev|mnt)\/?$/.test(mountPath));
  return covered && `does not go with a volume at ${covered.mountPath}`;
}

/**
 * Carries out the annotation that allows containers. `own` is the template before its runtimes were added, which
 * is what admission judges. Throws, with words for the user, if the pod cannot have them.
 */
export function addContainerSupport(
  { metadata, spec }: PodTemplate,
  own?: V1PodTemplateSpec,
): void {
  const refuse = (why: string) => new Error(`${ANNOTATION.containers} ${why}`);
  const value = metadata?.annotations?.[ANNOTATION.containers];
  if (value === undefined || value === 'false') return;
  if (value !== 'true') throw refuse('must be "true" or "false"');
  if (!allowsContainers(own)) throw refuse('must be in the template, and not in a runtime');
  const obstacle = obstacleTo(spec);
  if (obstacle) throw refuse(obstacle);

  spec.hostUsers = false;
  const main = mainContainerOf(spec);
  main.securityContext = {
    ...main.securityContext,
    seccompProfile: { type: 'Localhost', localhostProfile: NAMES.containersProfile },
    // A container runtime's own profile forbids every mount.
    appArmorProfile: { type: 'Unconfined' },
  };
  if (!getsContainerStorage({ metadata, spec })) return;
  (main.volumeMounts ??= []).push({ ...STORAGE });
  (spec.volumes ??= []).push({ name: STORAGE.name, emptyDir: {} });
}
