// Making, replacing and removing a sandbox's pod.
import { DEFAULT_USER_NAMESPACES } from '../../../../crds/isolation.ts';
import { ANNOTATION, LABEL } from '../../../../crds/labels.ts';
import type { Sandbox } from '../../../../crds/sandbox.ts';
import { SANDBOXES } from '../../../domain/kinds.ts';
import { callerRulesOf } from '../../../domain/network/caller-rules.ts';
import { findExcessPrivilege } from '../../../domain/network/privilege.ts';
import { resolveBlueprint } from '../../../domain/sandbox/blueprint.ts';
import { can, nextPodOf, podKindOf } from '../../../domain/sandbox/capabilities.ts';
import { stopSecondsOf } from '../../../domain/sandbox/disruption.ts';
import { confinePod } from '../../../domain/sandbox/mounts/placement.ts';
import { mainContainerOf, podHasEnded } from '../../../domain/sandbox/pod.ts';
import { DomainError, messageOf } from '../../../platform/errors.ts';
import { hasStatus, KubeError } from '../../../platform/kube/errors.ts';
import { createdAtMs, PODS, type Draft, type Pod } from '../../../platform/kube/resources.ts';
import { placementFor } from '../../mounts/readiness.ts';
import {
  awaitsProcesses,
  newBaseOf,
  restoredFrom,
  restoreInto,
  setNewBase,
} from '../../saved-state/restored-pod.ts';
import { emptyDirsIn, emptyDirsOf } from '../../saved-state/empty-dirs.ts';
import { adoptMounts } from '../adoption.ts';
import type { SandboxReconcilerDeps } from '../deps.ts';
import { causeOfEnd } from '../diagnosis.ts';
import { observePod, type ObserveDeps } from '../observe.ts';
import { NO_POD, type StatusChange } from '../status.ts';
import { admissionPolicyOf, whyBlueprintRefused } from './admission.ts';
import { addAgentLimits } from './agent-limits.ts';
import { hasCurrentRevision, podRevisionOf, wantedTemplateOf } from './applied.ts';
import { ensureEnforceable, weaknessOf } from './enforceable.ts';
import { InjectedLimits } from './injected-limits.ts';
import { addFirewallGate, refuseWithoutAgent } from './launcher.ts';
import { addProcessLimit } from './limits.ts';
import { addResources, requestRuleFor } from './resources.ts';
import { addMutualTls, awaitsCertificates } from './mutual-tls.ts';
import { addSharedMemory } from './shared-memory.ts';
import { addTrust, podFor } from './spec.ts';
import { placeByState } from './state-placement.ts';
import { addUserNamespace, type UserNamespaceFacts } from './user-namespace.ts';
import { ensureVolumeClaims } from './volumes.ts';

/**
 * When a pod that was refused is tried again. The cause may go away: a quota, another pod of that name,
 * a missing ServiceAccount or runtime.
 */
export const REFUSED_POD_RETRY_MS = 5000;

type NewPodDeps = Pick<
  SandboxReconcilerDeps,
  | 'templates'
  | 'keyring'
  | 'runtimes'
  | 'policies'
  | 'limitRanges'
  | 'nodes'
  | 'runtimeClasses'
  | 'servicesHaveCertificates'
  | 'image'
  | 'systemNamespace'
>;
export type CreatePodDeps = NewPodDeps &
  Pick<SandboxReconcilerDeps, 'kube' | 'sandboxes' | 'pods' | 'storage' | 'events' | 'machines'>;
export type ReplacePodDeps = CreatePodDeps & ObserveDeps;

/** Has the node agent restore the files that the status names, before the container starts. */
function addSavedFiles(pod: Draft<Pod>, { status }: Sandbox): void {
  const state = status?.restoredFrom;
  if (!state) return;
  const { image } = mainContainerOf(pod.spec);
  restoreInto(pod, state);
  if (image && state.formerImage && image !== state.formerImage) setNewBase(pod, state, image);
}

/**
 * Throws if the pod has no place for a saved emptyDir. A hibernated sandbox loses those files only
 * in an upgrade that was asked for.
 */
function refuseWithoutEmptyDirs(pod: Draft<Pod>, { spec, status }: Sandbox): void {
  if (!status?.pause || !status.savedState || spec.upgradePolicy?.type) return;
  // The first release recorded only the template.
  const saved = status.pause.emptyDirs ?? emptyDirsIn(status.pause.madeFrom?.template);
  const lost = saved.find((name) => !emptyDirsOf(pod).includes(name));
  if (!lost) return;
  throw new Error(
    `Its template no longer has the emptyDir "${lost}", whose files are saved. ` +
      'Put it back, or set upgradePolicy.type to CheckpointRestore to keep only the other files',
  );
}

function podWithAgent(deps: NewPodDeps, sandbox: Sandbox): Draft<Pod> {
  const { keyring, runtimes, policies } = deps;
  const pod = podFor(sandbox, keyring.current, runtimes());
  addMutualTls(deps, pod, sandbox);
  addTrust(pod);
  addSavedFiles(pod, sandbox);
  refuseWithoutEmptyDirs(pod, sandbox);
  addFirewallGate(pod.spec);
  confinePod(pod.spec, policies.isolation.agentNodes);
  const weakness = callerRulesOf(pod) && findExcessPrivilege(pod.spec);
  if (weakness) throw new Error(`Network rules would not hold: ${weakness}`);
  return pod;
}

function agentlessPod(deps: NewPodDeps, sandbox: Sandbox): Draft<Pod> {
  const { keyring, runtimes, policies, image } = deps;
  refuseWithoutAgent(sandbox, policies.isolation);
  const pod = podFor(sandbox, keyring.current, runtimes(), image);
  addMutualTls(deps, pod, sandbox);
  return pod;
}

const userNamespaceFacts = (deps: NewPodDeps, { spec }: Draft<Pod>): UserNamespaceFacts => ({
  mode: deps.policies.isolation.userNamespaces ?? DEFAULT_USER_NAMESPACES,
  nodes: [...deps.nodes.all()],
  awaitsServices: awaitsCertificates(deps),
  runtimeClass: spec.runtimeClassName
    ? (deps.runtimeClasses.get(`/${spec.runtimeClassName}`) ?? { handler: spec.runtimeClassName })
    : undefined,
});

/** The whole pod for a Sandbox. Throws, with words for the user, if it cannot have one. */
function newPod(deps: NewPodDeps, sandbox: Sandbox): Draft<Pod> {
  const resolved = resolveBlueprint(sandbox, deps.templates);
  const kind = podKindOf(nextPodOf(deps.policies.isolation, resolved));
  const make = kind === 'agentless' ? agentlessPod : podWithAgent;
  const pod = make(deps, resolved);
  const refusal = whyBlueprintRefused(admissionPolicyOf(deps), deps.runtimes(), resolved);
  if (refusal) throw new Error(refusal);
  const { namespace } = sandbox.metadata;
  const requestRule = requestRuleFor(deps, namespace, pod.spec);
  addResources(deps, namespace, pod.spec, requestRule);
  if (kind === 'agentless') addSharedMemory(pod.spec);
  addProcessLimit(deps, pod);
  addAgentLimits(deps, pod);
  const applied = {
    ...wantedTemplateOf(sandbox, requestRule),
    image: wantedTemplateOf(resolved).image,
    emptyDirs: emptyDirsIn(resolved.spec.template),
  };
  const { metadata } = pod;
  metadata.labels = { ...metadata.labels, [LABEL.podTemplateHash]: podRevisionOf(sandbox) };
  metadata.annotations = { ...metadata.annotations, [ANNOTATION.applied]: JSON.stringify(applied) };
  return pod;
}

const injectedLimits = new InjectedLimits();

/**
 * Makes a sandbox's pod and its volume claims. Returns why it cannot, unless that is worth a retry
 * at once.
 */
export async function createPod(
  deps: CreatePodDeps,
  sandbox: Sandbox,
): Promise<string | undefined> {
  let pod: Draft<Pod> | undefined;
  try {
    pod = newPod(deps, sandbox);
    // That write brings the reconciler back.
    if (await adoptMounts(deps, sandbox)) return undefined;
    confinePod(pod.spec, await placementFor(deps, sandbox));
    await placeByState(deps, pod.spec, sandbox);
    addUserNamespace(pod, sandbox, userNamespaceFacts(deps, pod));
    await ensureEnforceable(deps, pod);
    await ensureVolumeClaims(deps.kube, resolveBlueprint(sandbox, deps.templates));
    await injectedLimits.allowFor(pod, (draft) => deps.kube.create(PODS, draft, { dryRun: true }));
    const made = await deps.pods.create(pod);
    const weakness = can(made, 'networkRules')
      ? weaknessOf(made.spec)
      : findExcessPrivilege(made.spec);
    const warning = { reason: 'NotIsolated', message: `Isolation does not hold: ${weakness}` };
    if (weakness) deps.events.record(SANDBOXES, sandbox, { ...warning, warning: true });
  } catch (error) {
    if (pod && (await isTransient(deps, error, sandbox))) throw error;
    return `Cannot create the pod: ${messageOf(error)}`;
  }
}

/** Why a new pod would be refused, asked while the old one still has its name and its quota. */
export async function dryRunPod(
  deps: CreatePodDeps,
  sandbox: Sandbox,
): Promise<string | undefined> {
  let pod: Draft<Pod> | undefined;
  try {
    pod = newPod(deps, sandbox);
    addUserNamespace(pod, sandbox, userNamespaceFacts(deps, pod));
    await ensureEnforceable(deps, pod);
    await deps.kube.create(PODS, pod, { dryRun: true });
  } catch (error) {
    if (pod && !(error instanceof DomainError) && !hasStatus(error, 400, 403, 409, 422))
      throw error;
    if (error instanceof KubeError && (error.status === 409 || error.exceedsQuota))
      return undefined;
    return `Cannot create the new pod: ${messageOf(error)}`;
  }
}

/**
 * Whether a failure to create the pod passes by itself. A conflict is a race over a quota, or our
 * own pod after a lost reply, unless a stranger has the name.
 */
async function isTransient(
  { pods }: CreatePodDeps,
  error: unknown,
  sandbox: Sandbox,
): Promise<boolean> {
  if (error instanceof DomainError) return false;
  if (!(error instanceof KubeError) || error.status >= 500 || error.status === 429) return true;
  if (error.status !== 409) return false;
  if (error.reason !== 'AlreadyExists') return true;
  const { namespace, name } = sandbox.metadata;
  return (
    (await pods.search({ namespace, labelSelector: `${LABEL.sandboxName}=${name}` })).length > 0
  );
}

/** Deletes a pod. It stays in the cache until it is gone, since only then is its name free. */
export async function removePod(
  { kube }: Pick<SandboxReconcilerDeps, 'kube'>,
  pod: Pod,
): Promise<void> {
  // Nothing is left to save, so it gets only its template's grace period.
  const gracePeriodSeconds = stopSecondsOf(pod);
  const { deletionTimestamp, deletionGracePeriodSeconds = 0 } = pod.metadata;
  if (deletionTimestamp && deletionGracePeriodSeconds <= (gracePeriodSeconds ?? Infinity)) return;
  await kube.delete(PODS, pod, { evenIfChanged: true, gracePeriodSeconds });
}

/** How far a sandbox has got towards a ready pod. */
export interface Replacement {
  readonly change: StatusChange;
  readonly isReady?: boolean;
  /** Why the new pod is not coming. It may still. */
  readonly failure?: string;
  /** Whether that is only because time is up. */
  readonly isLate?: boolean;
  readonly againInMs?: number;
}

/** One step towards a ready pod of the current template, for a sandbox that has released its last. */
export async function replacePod(
  deps: ReplacePodDeps,
  sandbox: Sandbox,
  pod: Pod | undefined,
  timeoutMs: number,
): Promise<Replacement> {
  if (!pod) {
    const failure = await createPod(deps, sandbox);
    return { change: NO_POD, failure, againInMs: failure ? REFUSED_POD_RETRY_MS : undefined };
  }
  const state = sandbox.status?.restoredFrom;
  const waitsInVain = awaitsProcesses(pod) && !state?.memory;
  const hasItsState = restoredFrom(pod) === state?.id && !waitsInVain;
  if (pod.metadata.deletionTimestamp || !hasCurrentRevision(pod, sandbox) || !hasItsState) {
    await removePod(deps, pod);
    const dueAt = new Date(pod.metadata.deletionTimestamp ?? Date.now()).getTime();
    return { change: NO_POD, ...waitUntil(dueAt + timeoutMs, 'The old pod does not go away') };
  }

  const { change, ready, againInMs = Infinity } = await observePod(deps, sandbox, pod);
  if (ready.holds) return { change, isReady: true };
  if (podHasEnded(pod)) return { change, failure: causeOfEnd(pod) ?? 'The new pod has ended' };
  if (ready.reason === 'StartContainerFailed') return { change, failure: ready.message };
  if (ready.reason === 'RestoreRefused') {
    const leftMs = createdAtMs(pod) + REFUSED_POD_RETRY_MS - Date.now();
    if (leftMs <= 0) await removePod(deps, pod);
    return { change, failure: ready.message, againInMs: leftMs > 0 ? leftMs : undefined };
  }
  // The kubelet would report an image that cannot be pulled, but here the restore waits for it.
  if (ready.reason === 'RestoreFailed' && newBaseOf(pod)) return { change, failure: ready.message };
  const wait = waitUntil(
    createdAtMs(pod) + timeoutMs,
    `The new pod is not ready. ${ready.message}`,
  );
  return { change, ...wait, againInMs: Math.min(againInMs, wait.againInMs ?? Infinity) };
}

function waitUntil(deadline: number, failure: string): Omit<Replacement, 'change'> {
  const leftMs = deadline - Date.now();
  return leftMs > 0 ? { againInMs: leftMs } : { failure, isLate: true };
}
