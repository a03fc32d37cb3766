import { setTimeout as sleep } from 'node:timers/promises';
import type { V1Eviction } from '@kubernetes/client-node';
import { ANNOTATION } from '../../../crds/labels.ts';
import { CONTROL_PLANE_USERS, KUBELET_USER_PREFIX, NAMES } from '../../../crds/names.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { SANDBOXES } from '../../domain/kinds.ts';
import { limitationOf } from '../../domain/sandbox/capabilities.ts';
import { isDisruptionTarget, isGuarded } from '../../domain/sandbox/disruption.ts';
import { isFinished, lifecycleOf } from '../../domain/sandbox/lifecycle.ts';
import { messageOf } from '../../platform/errors.ts';
import type { Kube } from '../../platform/kube/client.ts';
import { hasStatus } from '../../platform/kube/errors.ts';
import {
  controllerOf,
  createdAtMs,
  keyOf,
  NODES,
  PODS,
  type Key,
  type Pod,
} from '../../platform/kube/resources.ts';
import { log } from '../../platform/telemetry/log.ts';
import { helperServes, servedKeyOf } from '../mounts/helper.ts';
import {
  cannotHibernate,
  evacuationPatch,
  hasStateToKeep,
  isOptedOut,
  UNGUARD_PATCH,
} from '../sandbox/disruption.ts';
import type { AdmissionRequest, AdmissionResponse } from './review.ts';

/** How long an eviction's check may take. The API server waits 2 s, and then lets the pod go. */
const PATIENCE_MS = 1500;
/**
 * How long a new pod may be taken for the one that a drain evicted. `kubectl drain` asks again
 * every 5 s.
 */
const SUCCESSOR_MS = 30_000;

const GONE: AdmissionResponse = {
  refusal: {
    code: 404,
    reason: 'NotFound',
    message: 'That pod is gone. Its sandbox has a new one',
  },
};

/**
 * Answers a pod's delete or eviction. An eviction that cannot be checked in time is put off, not
 * let through.
 */
export function admitRemoval(
  kube: Kube,
  controller: string,
  review: AdmissionRequest<Pod>,
): Promise<AdmissionResponse> {
  const response = decideRemoval(kube, controller, review);
  if (review.kind.kind !== 'Eviction') return response;
  const unsure = (cause: string) =>
    askAgain(`Cannot tell yet whether a sandbox needs this pod: ${cause}`);
  return Promise.race([
    // Without its rights the controller is as good as down, and must block nothing.
    response.catch((error) =>
      hasStatus(error, 401, 403) ? Promise.reject(error) : unsure(messageOf(error)),
    ),
    sleep(PATIENCE_MS, unsure('the API server is slow'), { ref: false }),
  ]);
}

/**
 * Reads the pod and its Sandbox, and decides. An ordinary pod's eviction costs one read, which
 * finds nothing.
 */
async function decideRemoval(
  kube: Kube,
  controller: string,
  review: AdmissionRequest<Pod>,
): Promise<AdmissionResponse> {
  const { kind, namespace, name, oldObject, userInfo } = review;
  // The delete of a collection comes pod by pod, with no name in the request.
  const key = oldObject ? keyOf(oldObject) : `${namespace}/${name}`;
  if (!oldObject && name?.startsWith(NAMES.mountPrefix)) return admitHelperEviction(kube, key);
  const sandbox = await kube.get(SANDBOXES, key);
  const pod = sandbox && (oldObject ?? (await kube.get(PODS, key)));
  if (!pod) return {};
  const verb = kind.kind === 'Eviction' ? 'evict' : 'delete';
  const response = guardPod({ verb, username: userInfo.username, pod, sandbox }, controller);
  if (!response.refusal || (await hasLostItsNode(kube, pod))) {
    return verb === 'evict' ? letThrough(kube, review, pod) : {};
  }
  if (response.refusal.code !== 429 || cannotHibernate(sandbox)) return response;
  if (await hasMovedOn(kube, sandbox, pod)) return GONE;
  if (!isDryRun(review)) await evacuate(kube, sandbox, pod);
  return response;
}

/** Clears an eviction with the admission policy and the disruption budget, which are asked after us. */
async function letThrough(
  kube: Kube,
  review: AdmissionRequest,
  pod: Pod,
): Promise<AdmissionResponse> {
  const isInBudget = isGuarded(pod) && !pod.metadata.deletionTimestamp;
  if (isInBudget && !isDryRun(review)) await kube.patch(PODS, pod, UNGUARD_PATCH);
  const { metadata } = review.object as V1Eviction;
  const value = { ...metadata?.annotations, [ANNOTATION.unguarded]: 'true' };
  return { patch: [{ op: 'add', path: '/metadata/annotations', value }] };
}

/**
 * Whether a pod's Node is gone. Then nothing is left to guard, and a paused sandbox cannot resume
 * elsewhere until the pod is gone.
 */
const hasLostItsNode = async (kube: Kube, { spec }: Pod): Promise<boolean> =>
  !!spec?.nodeName && !(await kube.get(NODES, `/${spec.nodeName}`));

/**
 * Keeps a mount helper while its sandbox has a pod, which must not lose its volume. The controller
 * removes the helper afterwards.
 */
async function admitHelperEviction(kube: Kube, key: Key): Promise<AdmissionResponse> {
  const helper = await kube.get(PODS, key);
  const served = helper && servedKeyOf(helper);
  const isNeeded = served && helperServes(helper, await kube.get(PODS, served));
  return isNeeded ? askAgain(`It holds a volume until the sandbox ${served} gives up its pod`) : {};
}

/**
 * Whether the pod is the successor of one that was evicted. A drain asks again by name, and would
 * chase a sandbox that was resumed elsewhere meanwhile.
 */
async function hasMovedOn(kube: Kube, sandbox: Sandbox, pod: Pod): Promise<boolean> {
  const evicted = sandbox.metadata.annotations?.[ANNOTATION.evictedPod];
  const isSuccessor = evicted && evicted !== pod.metadata.uid;
  if (!isSuccessor || Date.now() - createdAtMs(pod) > SUCCESSOR_MS) return false;
  const node = pod.spec?.nodeName && (await kube.get(NODES, `/${pod.spec.nodeName}`));
  return !(node && node.spec?.unschedulable);
}

// `kubectl drain --dry-run=server` says so only inside the Eviction.
const isDryRun = ({ dryRun, object }: AdmissionRequest): boolean =>
  dryRun || !!(object as V1Eviction).deleteOptions?.dryRun?.length;

async function evacuate(kube: Kube, sandbox: Sandbox, pod: Pod): Promise<void> {
  const patch = evacuationPatch(sandbox, pod);
  if (!patch) return;
  await kube.patch(SANDBOXES, sandbox, patch).catch((err: unknown) => {
    log.debug(
      { err, sandbox: keyOf(sandbox) },
      'Cannot start an evacuation until it is asked again',
    );
  });
}

/** A request to delete or evict a sandbox's pod. */
interface Removal {
  readonly verb: 'delete' | 'evict';
  readonly username: string;
  readonly pod: Pod;
  /** The Sandbox of the pod's name, as it is now. */
  readonly sandbox: Sandbox;
}

const isKubernetes = (username: string): boolean =>
  CONTROL_PLANE_USERS.includes(username) || username.startsWith(KUBELET_USER_PREFIX);

/**
 * Whether a pod is going anyway. Whatever its name, a scheduler marks the pod that it preempts with
 * DisruptionTarget.
 */
const isLost = (pod: Pod): boolean =>
  !!pod.metadata.deletionTimestamp ||
  pod.status?.phase === 'Succeeded' ||
  pod.status?.phase === 'Failed' ||
  isDisruptionTarget(pod);

const needs = (sandbox: Sandbox, pod: Pod): boolean =>
  controllerOf(pod)?.uid === sandbox.metadata.uid &&
  !sandbox.metadata.deletionTimestamp &&
  !isFinished(sandbox);

/** Refuses with 429, which has `kubectl drain` and the autoscalers ask again. */
const askAgain = (message: string): AdmissionResponse => ({
  refusal: { code: 429, reason: 'TooManyRequests', message: message.trim() },
});

/** How a refusal begins. It has the phrases by which OpenKruise's clients know one. */
const GUARDED = 'cannot delete/evict this pod while its corresponding sandbox exists and needs it.';

/** Whether a pod may be taken from its Sandbox. `controller` is the controller's user name. */
export function guardPod(
  { verb, username, pod, sandbox }: Removal,
  controller: string,
): AdmissionResponse {
  if (username === controller || isKubernetes(username)) return {};
  if (!needs(sandbox, pod) || isLost(pod)) return {};
  if (isOptedOut(pod)) return {};

  const { namespace, name } = sandbox.metadata;
  if (verb === 'evict') {
    if (!hasStateToKeep(sandbox, pod, Date.now())) return {};
    const limitation = cannotHibernate(sandbox) && limitationOf(sandbox, 'pause');
    if (limitation) return askAgain(limitation.refusal(`move ${name}`).message);
    const cause = lifecycleOf(sandbox).pause?.saveError ?? sandbox.status?.message ?? '';
    return askAgain(
      `${GUARDED} The sandbox ${name} is being saved, and then gives up its pod. ${cause}`,
    );
  }
  const message = `${GUARDED} Delete the Sandbox instead: kubectl delete sbx ${name} -n ${namespace}`;
  return { refusal: { code: 403, reason: 'Forbidden', message } };
}
