// Bringing a running pod in line with its Sandbox, without making another.
import { isDeepStrictEqual } from 'node:util';
import type { V1Container, V1ContainerStatus } from '@kubernetes/client-node';
import { ANNOTATION, LABEL } from '../../../crds/labels.ts';
import type { ReasonOf } from '../../../crds/reasons.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { SANDBOXES } from '../../domain/kinds.ts';
import { whyNotAdmitted } from '../../domain/sandbox/admission.ts';
import { tryResolveBlueprint } from '../../domain/sandbox/blueprint.ts';
import { mainContainerOf, podLabels, RESIZABLE } from '../../domain/sandbox/pod.ts';
import { conditionOf } from '../../platform/kube/conditions.ts';
import { hasStatus, ignoring } from '../../platform/kube/errors.ts';
import { parseQuantity } from '../../platform/kube/quantity.ts';
import type { Pod } from '../../platform/kube/resources.ts';
import type { SandboxReconcilerDeps } from './deps.ts';
import { containerStartFailure, podCondition } from './diagnosis.ts';
import { protectionDue, type Protection } from './disruption.ts';
import { admissionPolicyOf, type AdmissionDeps } from './pod/admission.ts';
import {
  appliedTemplateOf,
  podRevisionOf,
  retiredContainers,
  wantedTemplateOf,
  type AppliedTemplate,
  type MutableFields,
} from './pod/applied.ts';
import { NETWORK_ANNOTATIONS, podAnnotations } from './pod/spec.ts';
import type { SandboxCondition } from './status.ts';

const FORBIDDEN =
  'Only images, CPU, memory, labels and annotations can change in place. ' +
  'Undo the other edits, or set upgradePolicy.type to CheckpointRestore, which keeps the files';

type InPlaceCondition = SandboxCondition<'InplaceUpdate'>;

interface Updated {
  /** The pod after the writes. */
  readonly pod: Pod;
  readonly condition?: InPlaceCondition;
  /** Whether only the resize was written, and all else waits for the kubelet to make it. */
  readonly awaitsResize?: boolean;
}

/** Brings a pod in line with its Sandbox, as far as Kubernetes can without making another. */
export async function updateInPlace(
  deps: AdmissionDeps & Pick<SandboxReconcilerDeps, 'pods' | 'templates' | 'events'>,
  sandbox: Sandbox,
  pod: Pod,
): Promise<Updated> {
  const protection = protectionDue(
    tryResolveBlueprint(sandbox, deps.templates) ?? sandbox,
    pod,
    Date.now(),
  );
  const plan = planInPlace(sandbox, pod, { protection });
  if (plan.forbidden && conditionOf(sandbox, 'InplaceUpdate')?.message !== FORBIDDEN) {
    const event = { reason: 'InplaceUpdateForbidden', message: FORBIDDEN, warning: true };
    deps.events.record(SANDBOXES, sandbox, event);
  }
  // A pod that would be refused now runs on, but gets no other image to run.
  const unadmitted =
    plan.patch?.spec &&
    whyNotAdmitted(admissionPolicyOf(deps), sandbox.metadata.namespace, sandbox.spec.template);
  const outcome: Updated = unadmitted
    ? { pod, condition: inPlaceFailed(unadmitted) }
    : await write(deps, pod, plan);
  if (outcome.awaitsResize) return outcome;
  const { pod: written, condition: refusal } = outcome;
  if (!refusal) {
    return {
      pod: written,
      condition: plan.forbidden ? inPlaceFailed(FORBIDDEN) : inPlaceProgressOf(sandbox, written),
    };
  }
  // Policies select on labels, so those go through even when a container's change does not.
  const rest =
    plan.resize || plan.patch?.spec
      ? planInPlace(sandbox, written, { metadataOnly: true, protection })
      : undefined;
  return { pod: rest ? (await write(deps, written, rest)).pod : written, condition: refusal };
}

/** Carries out a plan. There is a condition only if the API server refused. */
async function write(
  { pods }: Pick<SandboxReconcilerDeps, 'pods'>,
  pod: Pod,
  { resize, patch, resizesFirst }: InPlacePlan,
): Promise<Updated> {
  let reason: ReasonOf<'InplaceUpdate'> = 'Failed';
  try {
    if (resize) {
      const resized = await pods.mergeInto(pod, resize, 'resize').catch(ignoring(404));
      // Before Kubernetes 1.32 it is an ordinary patch, and needs a feature gate.
      reason = 'UnsupportedResize';
      pod = resized ?? (await pods.mergeInto(pod, resize));
      reason = 'Failed';
      if (resizesFirst && isAboutToResize(pod)) return { pod, awaitsResize: true };
    }
    return { pod: patch ? await pods.mergeInto(pod, patch) : pod };
  } catch (error) {
    if (!hasStatus(error, 400, 403, 422)) throw error;
    const message =
      reason === 'Failed'
        ? explainRefusal(error.message)
        : 'This cluster cannot resize a pod in place. That takes Kubernetes 1.33';
    return { pod, condition: { holds: false, reason, message } };
  }
}

const explainRefusal = (refusal: string): string =>
  /QOS class/i.test(refusal)
    ? `Kubernetes refused the change, since a pod must keep its QoS class: ${refusal}`
    : `Kubernetes refused the change: ${refusal}`;

interface InPlacePlan {
  /** Whether the template changed in a way that takes a new pod. Then only metadata is applied. */
  readonly forbidden: boolean;
  /** Strategic merge patches. Kubernetes takes resources by a call of their own. */
  readonly resize?: { readonly spec: object };
  readonly patch?: { readonly metadata: object; readonly spec?: object };
  /**
   * Whether the patch has an image that should wait for the resize. Given both at once, the kubelet may
   * start the new container before it has raised the pod's CPU limit, which cgroup v1 refuses.
   */
  readonly resizesFirst: boolean;
}

type Entries<T> = Readonly<Record<string, T>>;

/** The entries that differ from `has`, and a null for each key of `had` that is no longer wanted. */
function difference<T>(
  wanted: Entries<T>,
  has: Entries<T> = {},
  had = Object.keys(has),
): Entries<T | null> {
  const dropped = had.filter((key) => !Object.hasOwn(wanted, key) && Object.hasOwn(has, key));
  return Object.fromEntries([
    ...dropped.map((key) => [key, null]),
    ...Object.entries(wanted).filter(([key, value]) => has[key] !== value),
  ]);
}

/**
 * The annotations that a pod lacks of those that its template and its caller give it now. This is how a
 * caller's network rules reach a pod that exists. `formerKeys` are those of its last template.
 */
export const podAnnotationsDue = (sandbox: Sandbox, pod: Pod, formerKeys: readonly string[] = []) =>
  difference(podAnnotations(sandbox), pod.metadata.annotations, [
    ...NETWORK_ANNOTATIONS,
    ...formerKeys,
  ]);

const isEmpty = (entries: object): boolean => Object.keys(entries).length === 0;

/** What changes in one container, and whether its resize policy restarts it for that. */
function changeOf(name: string, before: MutableFields, after: MutableFields, pod: Pod) {
  const requests = difference(after.requests, before.requests);
  const limits = difference(after.limits, before.limits);
  const resized = Object.keys({ ...requests, ...limits });
  const policies = pod.spec.containers.find((each) => each.name === name)?.resizePolicy ?? [];
  const restarts = policies.some(
    (policy) => resized.includes(policy.resourceName) && policy.restartPolicy !== 'NotRequired',
  );
  return {
    name,
    image: after.image === before.image ? undefined : (after.image ?? ''),
    resources: resized.length > 0 ? { requests, limits } : undefined,
    restarts,
  };
}
type ContainerChange = ReturnType<typeof changeOf>;

/** The containers that are being replaced on purpose, once these changes are made. */
function retire(
  applied: AppliedTemplate,
  changes: readonly ContainerChange[],
  pod: Pod,
): AppliedTemplate['retired'] {
  const retired = { ...applied.retired };
  for (const { name, image, restarts } of changes) {
    const id = pod.status?.containerStatuses?.find((each) => each.name === name)?.containerID;
    if (!id || (image === undefined && !restarts)) continue;
    const earlier = retired[name]?.id === id ? retired[name] : undefined;
    // Changed back before the kubelet acted, so the container stays.
    if (earlier && earlier.image === image && !restarts) delete retired[name];
    else retired[name] = earlier ?? { id, image: applied.containers[name]?.image };
  }
  return retired;
}

interface PlanOptions {
  /** Leaves the pod's containers as they are. */
  readonly metadataOnly?: boolean;
  /** Goes into the same patch. */
  readonly protection?: Protection;
}

/** What to write to a pod so that it matches its Sandbox. */
export function planInPlace(
  sandbox: Sandbox,
  pod: Pod,
  { metadataOnly, protection }: PlanOptions = {},
): InPlacePlan {
  const applied = appliedTemplateOf(pod);
  const wanted = wantedTemplateOf(sandbox, applied?.requestRule);
  const forbidden = applied?.fixed !== wanted.fixed;
  const held = forbidden || metadataOnly;
  const changes = Object.entries(held ? {} : wanted.containers)
    .map(([name, after]) => changeOf(name, applied?.containers[name] ?? after, after, pod))
    .filter(({ image, resources }) => image !== undefined || resources);

  const next = applied && {
    ...(held ? applied : wanted),
    image: (!held && wanted.image) || applied.image,
    emptyDirs: applied.emptyDirs,
    labels: wanted.labels,
    annotations: wanted.annotations,
    retired: changes.length > 0 ? retire(applied, changes, pod) : applied.retired,
  };
  const hasRecordChanged = next && !isDeepStrictEqual(JSON.parse(JSON.stringify(next)), applied);
  const revision = !held && { [LABEL.podTemplateHash]: podRevisionOf(sandbox) };
  const labels = {
    ...difference(
      { ...podLabels(sandbox), ...revision },
      pod.metadata.labels,
      applied?.labels ?? [],
    ),
    ...protection?.labels,
  };
  const annotations = {
    ...podAnnotationsDue(sandbox, pod, applied?.annotations),
    ...protection?.annotations,
    ...(hasRecordChanged && { [ANNOTATION.applied]: JSON.stringify(next) }),
  };

  const specWith = (field: 'image' | 'resources') => {
    const containers = changes
      .filter((change) => change[field] !== undefined)
      .map((change) => ({ name: change.name, [field]: change[field] }));
    return containers.length > 0 ? { spec: { containers } } : undefined;
  };
  const isDue = !isEmpty(labels) || !isEmpty(annotations);
  return {
    forbidden,
    resize: specWith('resources'),
    // A container that restarts for its resize has to be recorded as retired at once.
    resizesFirst: !!specWith('image') && !changes.some(({ restarts }) => restarts),
    patch: isDue ? { metadata: { labels, annotations }, ...specWith('image') } : undefined,
  };
}

const SUCCEEDED: InPlaceCondition = { holds: true, reason: 'Succeeded' };

/** The condition InplaceUpdate, while a change is under way. */
export const inPlaceUpdating = (message: string): InPlaceCondition => ({
  holds: false,
  reason: 'InplaceUpdating',
  message,
});

/** The condition InplaceUpdate, for a change that has failed. */
export const inPlaceFailed = (message: string): InPlaceCondition => ({
  holds: false,
  reason: 'Failed',
  message,
});

/** The least CPU that a cgroup can hold, in thousandths. The kubelet may report that in place of less. */
const LEAST_MILLICPUS = { requests: 2, limits: 10 };

function hasItsResources(container: V1Container, { resources }: V1ContainerStatus): boolean {
  const matches = (kind: 'requests' | 'limits', name: string): boolean => {
    const wanted = container.resources?.[kind]?.[name];
    const actual = resources?.[kind]?.[name];
    if (!resources || wanted === undefined) return true;
    if (name !== 'cpu') return Math.abs(parseQuantity(wanted) - parseQuantity(actual ?? 0)) < 1;
    const held = (amount: string | number) =>
      Math.max(Math.round(parseQuantity(amount) * 1000), LEAST_MILLICPUS[kind]);
    // It converts to a cgroup's units and back, which can round.
    return Math.abs(held(wanted) - held(actual ?? 0)) <= 1;
  };
  return RESIZABLE.every((name) => matches('requests', name) && matches('limits', name));
}

function resizeProgress(pod: Pod): InPlaceCondition | undefined {
  // Before Kubernetes 1.33 it was a field, with no message.
  const { reason = pod.status?.resize, message = reason } =
    podCondition(pod, 'PodResizePending') ?? podCondition(pod, 'PodResizeInProgress') ?? {};
  if (reason === 'Infeasible')
    return inPlaceFailed(`The resize is infeasible on its node: ${message}`);
  const resized = pod.spec.containers.every((container) => {
    const status = pod.status?.containerStatuses?.find(({ name }) => name === container.name);
    return !status || hasItsResources(container, status);
  });
  if (!resized)
    return inPlaceUpdating(`Waiting for the node to resize the pod. ${message ?? ''}`.trim());
}

/** Whether a pod has yet to be resized, and nothing says that this will take long. */
const isAboutToResize = (pod: Pod): boolean =>
  podCondition(pod, 'Ready')?.status === 'True' &&
  !podCondition(pod, 'PodResizePending') &&
  podCondition(pod, 'PodResizeInProgress')?.reason !== 'Error' &&
  pod.status?.resize !== 'Deferred' &&
  resizeProgress(pod)?.reason === 'InplaceUpdating';

/** The condition InplaceUpdate, for a pod that has been given all of its Sandbox's template. */
export function inPlaceProgressOf(sandbox: Sandbox, pod: Pod): InPlaceCondition | undefined {
  const last = conditionOf(sandbox, 'InplaceUpdate');
  if (!appliedTemplateOf(pod)?.retired) return last && SUCCEEDED;
  // A crash long after an update is not that update's failure.
  if (last?.status === 'True' && sandbox.status?.updateRevision === podRevisionOf(sandbox)) {
    return SUCCEEDED;
  }

  const retired = retiredContainers(sandbox, pod);
  const containers = pod.status?.containerStatuses ?? [];
  const failure = containers.map((each) => containerStartFailure(each, retired)).find(Boolean);
  if (failure) return inPlaceFailed(failure);
  const awaited = containers.find((each) => retired.has(each.containerID) || !each.state?.running);
  if (awaited) return inPlaceUpdating(`Waiting for the container "${awaited.name}" to start again`);
  return resizeProgress(pod) ?? SUCCEEDED;
}

/** Whether the template's edits can be applied in place, but the kubelet would restart the first container for them. */
export function restartsMainContainer(sandbox: Sandbox, pod: Pod): boolean {
  const applied = appliedTemplateOf(pod);
  const wanted = wantedTemplateOf(sandbox, applied?.requestRule);
  const { name, resizePolicy = [] } = mainContainerOf(pod.spec);
  const before = applied?.containers[name];
  const after = wanted.containers[name];
  if (!before || !after || applied.fixed !== wanted.fixed) return false;

  const isResized = (resource: string): boolean =>
    before.requests[resource] !== after.requests[resource] ||
    before.limits[resource] !== after.limits[resource];
  return (
    before.image !== after.image ||
    resizePolicy.some(
      (each) => each.restartPolicy !== 'NotRequired' && isResized(each.resourceName),
    )
  );
}
