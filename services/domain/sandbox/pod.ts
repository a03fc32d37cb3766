// Reading a sandbox's pod, and the template that it is made from.
import type {
  V1Container,
  V1ContainerStatus,
  V1PodSpec,
  V1PodTemplateSpec,
} from '@kubernetes/client-node';
import { ANNOTATION, LABEL } from '../../../crds/labels.ts';
import { NAMES } from '../../../crds/names.ts';
import { PORTS } from '../../../crds/ports.ts';
import type { Sandbox, SandboxStatus } from '../../../crds/sandbox.ts';
import { parseQuantity } from '../../platform/kube/quantity.ts';
import type { Pod } from '../../platform/kube/resources.ts';
import { RUNTIME_VOLUME } from '../../protocol/runtime/layout.ts';
import { ownerOf } from './claim-record.ts';

/** What a Sandbox's status records of its pod. */
export type PodInfo = NonNullable<SandboxStatus['podInfo']>;

/** The pod that a Sandbox's status records. Throws if it has none. */
export function podInfoOf({ status }: Pick<Sandbox, 'status'>): PodInfo {
  if (!status?.podInfo) throw new Error('the sandbox has no pod');
  return status.podInfo;
}

/** The pod spec in the template of a Sandbox, a pool or a SandboxTemplate. Throws if it has none of its own. */
export function templatePodSpecOf({
  spec,
}: {
  spec: Pick<Sandbox['spec'], 'template'>;
}): V1PodSpec {
  if (!spec.template?.spec) throw new Error('The template has no pod spec');
  return spec.template.spec;
}

/** Whether a template lets its sandbox run containers and mount FUSE. */
export const allowsContainers = (template: V1PodTemplateSpec | undefined): boolean =>
  template?.metadata?.annotations?.[ANNOTATION.containers] === 'true';

/** A pod's containers, and then its init containers. */
export const podContainersOf = ({ containers, initContainers }: V1PodSpec): V1Container[] => [
  ...containers,
  ...(initContainers ?? []),
];

/** The init containers that run for as long as the pod does. */
export const nativeSidecarsOf = (pod?: V1PodSpec): V1Container[] =>
  listed(pod?.initContainers).filter(({ restartPolicy }) => restartPolicy === 'Always');

/** The first container, in which commands run. Every pod has one; throws for a template that does not. */
export function mainContainerOf({ containers }: V1PodSpec): V1Container {
  const main = containers?.[0];
  if (!main) throw new Error('The template has no container');
  return main;
}

/** What the kubelet reports of the main container, once it does. */
export const mainContainerStatusOf = (pod: Pod): V1ContainerStatus | undefined =>
  pod.status?.containerStatuses?.find(({ name }) => name === pod.spec?.containers[0]?.name);

/** The items of a list in a template. Nothing has checked that it is a list, or what it holds. */
export const listed = <T>(items: T[] | undefined): T[] =>
  Array.isArray(items) ? items.filter(Boolean) : [];

/** Whether a template asks for our runtime. One that has OpenKruise's envd sidecar written out does too. */
export const hasOurRuntime = ({ spec }: Pick<Sandbox, 'spec'>): boolean =>
  listed(spec.runtimes).some(({ name }) => name === NAMES.agentRuntime) ||
  listed(spec.template?.spec?.volumes).some(({ name }) => name === RUNTIME_VOLUME);

/** Whether something must answer on the runtime's port: ours, or an envd that the image brings. */
export const expectsRuntime = (sandbox: Pick<Sandbox, 'spec'>): boolean =>
  hasOurRuntime(sandbox) ||
  listed(sandbox.spec.template?.spec?.containers).some(({ ports }) =>
    listed(ports).some(({ containerPort }) => containerPort === PORTS.sandbox.runtime),
  );

/**
 * Whether the pod is still the one in the Sandbox's status. The status lags, for as long as the
 * controller is down, and by then the address may belong to a stranger.
 */
export const holdsAddress = (pod: Pod | undefined, sandbox: Sandbox): boolean =>
  !!pod && !pod.metadata.deletionTimestamp && runsRecordedContainer(pod, sandbox);

/** Whether a pod, terminating or not, runs the container in the Sandbox's status, at the same address. */
export function runsRecordedContainer(pod: Pod, sandbox: Sandbox): boolean {
  const recorded = sandbox.status?.podInfo;
  if (!recorded) return false;
  const container = mainContainerStatusOf(pod);
  return (
    pod.metadata.uid === recorded.podUID &&
    pod.status?.podIP === recorded.podIP &&
    container?.containerID === recorded.containerID &&
    container?.state?.running !== undefined
  );
}

const LABELS_COPIED_TO_POD: readonly string[] = [
  LABEL.pool,
  LABEL.template,
  LABEL.claimed,
  LABEL.claimName,
  LABEL.sandboxId,
];

/** The labels that a sandbox's pod should have now. A claim adds to them. */
export function podLabels(sandbox: Sandbox): Record<string, string> {
  const { name, labels = {} } = sandbox.metadata;
  const owner = ownerOf(sandbox);
  const templateLabels = Object.entries(sandbox.spec.template?.metadata?.labels ?? {});
  const copied = Object.entries(labels).filter(([key]) => LABELS_COPIED_TO_POD.includes(key));
  return {
    ...Object.fromEntries(templateLabels.filter(([key]) => key !== LABEL.unguarded)),
    ...Object.fromEntries(copied),
    ...(owner && { [LABEL.owner]: owner }),
    [LABEL.createdBy]: 'sandbox',
    [LABEL.sandboxName]: name,
  };
}

/** The resources that Kubernetes can change in a running pod. */
export const RESIZABLE: readonly string[] = ['cpu', 'memory'];

/** A container's limit on a resource, or 0 if it has none. */
export const limitOf = ({ resources }: V1Container, name: string): number =>
  parseQuantity(resources?.limits?.[name] ?? 0);

/** A container's request for a resource. As in Kubernetes, one that is left out equals the limit. */
export const requestOf = ({ resources }: V1Container, name: string): number =>
  parseQuantity(resources?.requests?.[name] ?? resources?.limits?.[name] ?? 0);

/** The quality-of-service class that Kubernetes would give a pod. */
export function qosClassOf({ containers, initContainers }: V1PodSpec): string {
  const pairs = [...containers, ...(initContainers ?? [])].flatMap((container) =>
    RESIZABLE.map((name) => [requestOf(container, name), limitOf(container, name)] as const),
  );
  if (pairs.every(([request, limit]) => request === 0 && limit === 0)) return 'BestEffort';
  const exact = pairs.every(([request, limit]) => limit > 0 && request === limit);
  return exact ? 'Guaranteed' : 'Burstable';
}

/** Whether all of a pod's containers have ended for good. */
export const podHasEnded = ({ status }: Pod): boolean =>
  status?.phase === 'Succeeded' || status?.phase === 'Failed';
