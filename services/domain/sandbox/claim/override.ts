// A claim's change to its sandbox's image or resources.
import type { V1PodSpec } from '@kubernetes/client-node';
import type { Sandbox } from '../../../../crds/sandbox.ts';
import { DomainError, type ErrorCode } from '../../../platform/errors.ts';
import { parseImageReference } from '../../../platform/image-reference.ts';
import { conditionOf } from '../../../platform/kube/conditions.ts';
import { parseQuantity } from '../../../platform/kube/quantity.ts';
import { keyOf } from '../../../platform/kube/resources.ts';
import { isOthersImage } from '../admission.ts';
import type { ClaimRecord } from '../claim-record.ts';
import type { SandboxDeps } from '../deps.ts';
import { isFinished, isReady, startFailureOf } from '../lifecycle.ts';
import {
  limitOf,
  mainContainerOf,
  qosClassOf,
  requestOf,
  RESIZABLE,
  templatePodSpecOf,
} from '../pod.ts';
import type { Pool } from '../pool.ts';
import { withMainRequests, type RequestRule } from '../requests.ts';
import { sandboxChanges, whenSeen } from '../wait.ts';

type Amounts = Readonly<Record<string, string | number | undefined>>;

/** What a claim changes in the main container. */
export interface ContainerOverride {
  readonly image?: string;
  /** Pulls the image even if the node has it, so that the registry decides whether the pod may. */
  readonly mustPull?: boolean;
  readonly requests?: Amounts;
  readonly limits?: Amounts;
}

/**
 * The least request and limit of each resource, and the most of either. Kubernetes takes amounts that
 * no machine has, and limits within which no container starts, such as `512m` of memory, which is half
 * a byte. Such a pod would only be waited for.
 */
const AMOUNT_RANGES: Readonly<Record<string, Record<'requests' | 'limits' | 'most', string>>> = {
  cpu: { requests: '1m', limits: '1m', most: '4096' },
  memory: { requests: '1Mi', limits: '16Mi', most: '64Ti' },
};
const MAX_AMOUNT_CHARS = 32;

const givenAmounts = (amounts: Amounts = {}): [string, string][] =>
  Object.entries(amounts).flatMap(([name, value]) =>
    value === undefined ? [] : [[name, `${value}`]],
  );

/** Whether an override names an image or an amount. */
export const changesAnything = ({ image, requests, limits }: ContainerOverride = {}): boolean =>
  image !== undefined || givenAmounts(requests).length + givenAmounts(limits).length > 0;

/** A copy of a pod spec with the override made. */
export function applyOverride(pod: V1PodSpec, override: ContainerOverride): V1PodSpec {
  const { image, mustPull, requests, limits } = override;
  const main = structuredClone(mainContainerOf(pod));
  main.image = image ?? main.image;
  if (mustPull) main.imagePullPolicy = 'Always';
  for (const [kind, amounts] of [
    ['requests', requests],
    ['limits', limits],
  ] as const) {
    for (const [name, value] of givenAmounts(amounts))
      ((main.resources ??= {})[kind] ??= {})[name] = value;
  }
  return { ...pod, containers: [main, ...structuredClone(pod.containers.slice(1))] };
}

function problemWithAmounts(
  override: ContainerOverride,
  kind: 'requests' | 'limits',
): string | undefined {
  for (const [name, value] of givenAmounts(override[kind])) {
    if (!RESIZABLE.includes(name)) return `Only cpu and memory can be changed, not ${name}`;
    const amount = value.length <= MAX_AMOUNT_CHARS ? parseQuantity(value) : NaN;
    const { [kind]: least, most } = AMOUNT_RANGES[name]!;
    if (amount >= parseQuantity(least) && amount <= parseQuantity(most)) continue;
    return `"${value.slice(0, 99)}" is not an amount of ${name} from ${least} to ${most}, such as ${name === 'cpu' ? '500m' : '2Gi'}`;
  }
}

function problemWith(pod: V1PodSpec | undefined, override: ContainerOverride): string | undefined {
  const { image } = override;
  if (!pod?.containers?.[0]) return 'The template has no container to change';
  if (image !== undefined && !parseImageReference(image))
    return `"${image.slice(0, 99)}" is not an image reference`;
  if (isOthersImage(image)) return `"${image}" is not the name of an image in a registry`;
  const problem =
    problemWithAmounts(override, 'requests') ?? problemWithAmounts(override, 'limits');
  if (problem) return problem;
  const main = mainContainerOf(applyOverride(pod, override));
  const over = RESIZABLE.find((name) => requestOf(main, name) > (limitOf(main, name) || Infinity));
  const { resources } = main;
  return (
    over &&
    `The ${over} request, ${resources?.requests?.[over]}, would be above the limit, ${resources?.limits?.[over]}. Set both`
  );
}

/** Throws `invalid` unless a new pod of the pool could take the override. */
export function checkOverride(pool: Pool, override: ContainerOverride): void {
  const problem = problemWith(pool.spec.template.spec, override);
  if (problem) throw new DomainError('invalid', problem);
  if (override.image !== undefined && pool.spec.restoreFrom) {
    throw new DomainError(
      'invalid',
      "The image cannot be changed: the template's files lie over it",
    );
  }
}

/** The change of QoS class that an override would bring, in words. Kubernetes resizes no pod for that. */
export function qosChangeOf(
  pool: Pool,
  override: ContainerOverride,
  rule: RequestRule,
): string | undefined {
  const pod = templatePodSpecOf(pool);
  const before = qosClassOf(withMainRequests(pod, rule));
  const after = qosClassOf(withMainRequests(applyOverride(pod, override), rule));
  return before === after ? undefined : `it changes the pod's QoS class from ${before} to ${after}`;
}

/** Why a running member cannot take the change, so that it needs a pod of its own. */
export function whyNotInPlace(
  pool: Pool,
  override: ContainerOverride,
  rule: RequestRule,
): string | undefined {
  if (override.mustPull) return 'the image has to be pulled with credentials';
  const qosChange = qosChangeOf(pool, override, rule);
  if (qosChange) return qosChange;
  const before = templatePodSpecOf(pool);
  const after = applyOverride(before, override);
  const memory = (pod: V1PodSpec) => limitOf(mainContainerOf(pod), 'memory') || Infinity;
  if (memory(after) < memory(before)) return 'it lowers the memory limit';
  // The pod's default limit was set from the old request.
  const request = (pod: V1PodSpec) => requestOf(mainContainerOf(pod), 'memory');
  if (memory(after) === Infinity && request(after) > request(before)) {
    return 'it raises the memory request, and sets no limit';
  }
}

/** An override without its memory, where only that would change a member's QoS class. Any other stays as it is. */
export function withinQosClass(
  pool: Pool,
  override: ContainerOverride,
  rule: RequestRule,
): ContainerOverride {
  if (problemWith(pool.spec.template.spec, override)) return override;
  const { requests, limits } = override;
  const rest = { ...override, requests: { cpu: requests?.cpu }, limits: { cpu: limits?.cpu } };
  const fits = changesAnything(rest) && !qosChangeOf(pool, rest, rule);
  return fits && qosChangeOf(pool, override, rule) ? rest : override;
}

const overrideFailed = (cause?: string, code: ErrorCode = 'startFailed') =>
  new DomainError(code, `The sandbox could not be changed as asked. ${cause}`);

interface AwaitedOverride {
  readonly override: ContainerOverride;
  readonly via: ClaimRecord['via'];
  readonly acceptsOldSize?: boolean;
  readonly readyBy: number;
}

/** Resolves once the controller has carried a claim's new image or resources to the pod. */
export async function awaitOverride(
  deps: Pick<SandboxDeps, 'sandboxes' | 'pods'>,
  claimed: Sandbox,
  { override, via, acceptsOldSize, readyBy }: AwaitedOverride,
  signal: AbortSignal,
): Promise<Sandbox> {
  // A size that a LimitRange or the node refuses is the caller's mistake. An image may fail by its registry's fault.
  const isCallersFault = via === 'e2b' && override.image === undefined;
  const latest = () => deps.sandboxes.get(keyOf(claimed));
  const lacksOnlySize = (current: Sandbox): boolean => {
    const image = deps.pods.get(keyOf(current))?.spec.containers[0]?.image;
    return image === (override.image ?? image) && !startFailureOf(current);
  };
  const look = (): Sandbox | undefined => {
    const current = latest();
    if (!current || isFinished(current))
      throw overrideFailed(current?.status?.message ?? 'It was deleted');
    if ((current.status?.observedGeneration ?? 0) < claimed.metadata.generation!) return undefined;
    const update = conditionOf(current, 'InplaceUpdate');
    if (update?.reason === 'InplaceUpdating') return undefined;
    if (update?.reason === 'Failed' && isCallersFault)
      throw overrideFailed(update.message, 'invalid');
    if (update?.status === 'False' && !(acceptsOldSize && lacksOnlySize(current)))
      throw overrideFailed(update.message);
    return isReady(current) ? current : undefined;
  };
  const updated = await whenSeen(sandboxChanges(deps, claimed), look, readyBy, signal);
  if (updated) return updated;
  const current = latest() ?? claimed;
  const cause = conditionOf(current, 'InplaceUpdate')?.message || current.status?.message;
  throw overrideFailed(`It was not ready in time. ${cause ?? 'Is the controller running?'}`);
}
