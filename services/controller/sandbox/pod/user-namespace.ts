// Whether a sandbox's pod gets a user namespace. That is fixed before the pod has a node, so it is
// judged by the nodes that the pod could go to.
import { createHash } from 'node:crypto';
import type { V1Node, V1PodSpec } from '@kubernetes/client-node';
import type { UserNamespaceMode } from '../../../../crds/isolation.ts';
import { ANNOTATION } from '../../../../crds/labels.ts';
import type { Sandbox, SandboxStatus } from '../../../../crds/sandbox.ts';
import { mountsOf } from '../../../domain/sandbox/claim-record.ts';
import { lifecycleOf } from '../../../domain/sandbox/lifecycle.ts';
import { confinePod } from '../../../domain/sandbox/mounts/placement.ts';
import { allowsContainers, podContainersOf } from '../../../domain/sandbox/pod.ts';
import { whyNoUserNamespaces } from '../../../domain/sandbox/user-namespaces.ts';
import { DomainError } from '../../../platform/errors.ts';
import type { Draft, Pod, RuntimeClass } from '../../../platform/kube/resources.ts';
import { isOpenTo, nodesSelectedBy } from './eligible-nodes.ts';

/** The kubelet gives a pod the IDs from 0 to this. */
const MAX_ID = 65_535;
/** The usual handlers of container runtimes that give each pod a kernel of its own. */
const OWN_KERNEL = /runsc|gvisor|kata|krun/;
const HOSTNAME = 'kubernetes.io/hostname';
const PING_GROUPS = 'net.ipv4.ping_group_range';

/** What the choice rests on, besides the pod and its Sandbox. */
export interface UserNamespaceFacts {
  readonly mode: UserNamespaceMode;
  readonly nodes: readonly V1Node[];
  /** Whether a node agent may be of the first release, which cannot save a pod in a user namespace. */
  readonly awaitsServices?: boolean;
  /** The pod's RuntimeClass, if it names one. */
  readonly runtimeClass?: Pick<RuntimeClass, 'handler' | 'scheduling'>;
}

/** What in a pod's own spec rules a user namespace out, or would mean less in one. */
export function obstacleIn(spec: V1PodSpec): string | undefined {
  const shared = (['hostUsers', 'hostNetwork', 'hostPID', 'hostIPC'] as const).find(
    (field) => spec[field],
  );
  if (shared) return `Its template has ${shared}: true`;
  const containers = podContainersOf(spec);
  if (containers.some(({ securityContext }) => securityContext?.privileged))
    return 'Its template has a privileged container';
  if (containers.some(({ volumeDevices }) => volumeDevices?.length))
    return 'Its template has a raw block device';
  const { fsGroup, supplementalGroups } = spec.securityContext ?? {};
  const ids = [spec, ...containers]
    .flatMap(({ securityContext }) => [securityContext?.runAsUser, securityContext?.runAsGroup])
    .concat(fsGroup, supplementalGroups);
  return ids.some((id) => Number(id) > MAX_ID)
    ? `Its template has a user or group ID over ${MAX_ID}`
    : undefined;
}

const hasVolumeClaims = ({ volumes = [] }: V1PodSpec): boolean =>
  volumes.some((volume) => volume.persistentVolumeClaim);

/** A resume or an upgrade must not fail over a volume that worked in the last pod, and cannot be ID-mapped. */
function obstacleInPast(sandbox: Sandbox, spec: V1PodSpec): string | undefined {
  const { pause, kind } = lifecycleOf(sandbox);
  const hadPod = !!pause || kind === 'upgrading';
  if (!hadPod || sandbox.status?.userNamespace?.enabled) return undefined;
  const hasStorage =
    mountsOf(sandbox).length > 0 ||
    hasVolumeClaims(spec) ||
    spec.volumes?.some(({ nfs, hostPath, ephemeral }) => nfs ?? hostPath ?? ephemeral);
  return hasStorage ? 'Its last pod had none, and its volumes may not work in one' : undefined;
}

/** The nodes that a pod could go to now. If there are none, the nearest guess at those that it will. */
function nodesFor(spec: V1PodSpec, { nodes, runtimeClass }: UserNamespaceFacts): V1Node[] {
  const { scheduling } = runtimeClass ?? {};
  const linux = nodes.filter(({ status }) => status?.nodeInfo?.operatingSystem !== 'windows');
  const selected = nodesSelectedBy(linux, spec, scheduling);
  const open = selected.filter((node) => isOpenTo(node, spec, scheduling));
  return [open, selected].find((some) => some.length > 0) ?? linux;
}

/** One of `items`, evenly over all sandboxes, and the same for one sandbox each time. */
const drawFor = <T>({ metadata }: Sandbox, items: readonly T[]): T | undefined =>
  items[createHash('sha256').update(`${metadata.uid}`).digest().readUInt32BE() % items.length];

const onHosts = (operator: 'In' | 'NotIn', nodes: readonly V1Node[]) => {
  const values = nodes.map(({ metadata }) => metadata?.labels?.[HOSTNAME] ?? `${metadata?.name}`);
  return { matchExpressions: [{ key: HOSTNAME, operator, values }] };
};

/**
 * Steers a pod to nodes of one kind, and returns the cause if that is the kind without user
 * namespaces. Where it could go to both, each kind gets its share of the sandboxes: else the first
 * node of an upgrade would get them all.
 */
function chooseNodes(
  spec: V1PodSpec,
  sandbox: Sandbox,
  facts: UserNamespaceFacts,
  insists: boolean,
): string | undefined {
  const causeOn = (node: V1Node) => whyNoUserNamespaces(node, facts.runtimeClass?.handler);
  const nodes = nodesFor(spec, facts);
  if (nodes.length === 0) return 'The cluster has no node';
  const unable = nodes.filter(causeOn);
  const isMixed = unable.length > 0 && unable.length < nodes.length;
  // The scheduler alone knows which nodes a claim's volume is tied to.
  const drawn = hasVolumeClaims(spec) ? unable[0] : drawFor(sandbox, nodes);

  if (drawn && causeOn(drawn) && !(insists && isMixed)) {
    if (isMixed) {
      const affinity = ((spec.affinity ??= {}).nodeAffinity ??= {});
      const preferred = (affinity.preferredDuringSchedulingIgnoredDuringExecution ??= []);
      preferred.push({ weight: 100, preference: onHosts('In', unable) });
    }
    return `The node ${drawn.metadata?.name} has no user namespaces: ${causeOn(drawn)}`;
  }
  // Also those that are closed to it only for now. A pod that names its node is not scheduled.
  const avoided = nodesFor({ ...spec, tolerations: [{ operator: 'Exists' }] }, facts).filter(
    causeOn,
  );
  if (avoided.length > 0) confinePod(spec, [onHosts('NotIn', avoided)]);
  return undefined;
}

/** containerd lets every group ping, but not in a user namespace, and sandboxes have no raw sockets. */
function allowPing(spec: V1PodSpec): void {
  const sysctls = ((spec.securityContext ??= {}).sysctls ??= []);
  if (sysctls.some(({ name }) => name.replaceAll('/', '.') === PING_GROUPS)) return;
  sysctls.push({ name: PING_GROUPS, value: `0 ${MAX_ID}` });
}

/**
 * Gives a pod `hostUsers: false`, or notes on it why it has none. Throws instead if the config
 * requires one and the pod shares its node's kernel, or if the pod is to run containers. Call it once the pod's placement is complete.
 */
export function addUserNamespace(
  { metadata, spec }: Draft<Pod>,
  sandbox: Sandbox,
  facts: UserNamespaceFacts,
): void {
  const isRequired = facts.mode === 'required';
  const isAskedFor = spec.hostUsers === false;
  const insists = isRequired || isAskedFor;
  const obstacle =
    (!insists && facts.mode === 'off' && 'The config has isolation.userNamespaces: off') ||
    (!isAskedFor && obstacleIn(spec)) ||
    (!isAskedFor && facts.awaitsServices && "Sandbar's services are being upgraded") ||
    (!insists && obstacleInPast(sandbox, spec));
  const cause = obstacle || chooseNodes(spec, sandbox, facts, insists);
  const needsNone = !obstacle && !isAskedFor && OWN_KERNEL.test(facts.runtimeClass?.handler ?? '');
  if (cause && isRequired && !needsNone) {
    throw new DomainError('unsupported', `isolation.userNamespaces is "required". ${cause}`);
  }
  if (cause && allowsContainers({ metadata })) {
    throw new DomainError(
      'unsupported',
      `${ANNOTATION.containers} needs a user namespace. ${cause}`,
    );
  }
  if (cause) {
    metadata.annotations = { ...metadata.annotations, [ANNOTATION.noUserNamespace]: cause };
  } else {
    spec.hostUsers = false;
    allowPing(spec);
  }
}

/** A Sandbox's `status.userNamespace`, from the pod as the API server stored it. */
export function userNamespaceOf({ metadata, spec }: Pod): SandboxStatus['userNamespace'] {
  if (spec?.hostUsers === false) return { enabled: true };
  const cause = metadata.annotations?.[ANNOTATION.noUserNamespace];
  return {
    enabled: false,
    cause: cause ?? 'Its pod is from an older release, or the API server dropped hostUsers',
  };
}
