// Taking over the Sandboxes and pods that OpenKruise Agents left behind.
import { z } from 'zod';
import { ANNOTATION, FINALIZER, LABEL } from '../../../crds/labels.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { SANDBOXES } from '../../domain/kinds.ts';
import { tryResolveBlueprint } from '../../domain/sandbox/blueprint.ts';
import { isOfOurMaking, podKindOf } from '../../domain/sandbox/capabilities.ts';
import {
  awaitsAdoption,
  claimOf,
  isFromE2b,
  isHeldByHand,
  mountsMac,
  tokenContext,
  wasClaimedByOpenKruise,
  type ClaimRecord,
} from '../../domain/sandbox/claim-record.ts';
import { BY_ID, idMac, idOf } from '../../domain/sandbox/id.ts';
import { isFinished, isReady, isUnclaimed, lifecycleOf } from '../../domain/sandbox/lifecycle.ts';
import { parseOpenKruiseMounts } from '../../domain/sandbox/mounts/mount.ts';
import { hasOurRuntime } from '../../domain/sandbox/pod.ts';
import { isReservedKey } from '../../domain/sandbox/pool.ts';
import type { MasterKey } from '../../platform/crypto/keyring.ts';
import type { Cache } from '../../platform/kube/cache.ts';
import { conditionOf } from '../../platform/kube/conditions.ts';
import type { NewObject, Pod } from '../../platform/kube/resources.ts';
import type { SandboxReconcilerDeps } from './deps.ts';
import { requirePod } from './diagnosis.ts';
import { podFieldsOf } from './observe.ts';
import { podRevisionOf, wantedTemplateOf } from './pod/applied.ts';
import { NO_POD, writeStatus, type StatusChange, type StatusDeps } from './status.ts';

/** One write of an adoption. */
export type AdoptionStep =
  | { readonly action: 'dropFinalizer' | 'recordClaim' | 'dropPlainSecrets' }
  | { readonly action: 'markPod'; readonly metadata: NewObject['metadata'] }
  | { readonly action: 'report'; readonly change: StatusChange };

/** Whether OpenKruise paused it. A pause of ours always has `status.pause`. */
function wasPausedByOthers(sandbox: Sandbox): boolean {
  const { kind, pause } = lifecycleOf(sandbox);
  return (kind === 'paused' || kind === 'resuming') && !pause;
}

/**
 * Whether OpenKruise left the sandbox with this pod. Whoever writes pods can give one a Sandbox's
 * name and owner. So a pod counts only if the status names it, or if OpenKruise was stopped while
 * it waited for that pod.
 */
function wasLeftWith(sandbox: Sandbox, pod: Pod): boolean {
  const { metadata, status } = sandbox;
  const { kind, pause } = lifecycleOf(sandbox);
  if (isOfOurMaking(pod) || pod.metadata.annotations?.[ANNOTATION.applied] || pause) return false;
  if (status?.podInfo?.podUID === pod.metadata.uid) return true;
  const isUnread = !metadata.annotations?.[ANNOTATION.claim] && podKindOf(sandbox) !== 'adopted';
  const awaitsPod =
    kind === 'starting' ? !status?.podInfo?.podUID : kind === 'resuming' || kind === 'upgrading';
  return isUnread && awaitsPod;
}

/**
 * The metadata that makes a pod ours. It takes the pod to be what its template says now, unless an
 * upgrade is on its way to replace it.
 */
function marksFor(sandbox: Sandbox, pod: Pod): NewObject['metadata'] {
  const revision = pod.metadata.labels?.[LABEL.podTemplateHash];
  const isOutdated =
    lifecycleOf(sandbox).kind === 'upgrading' && revision !== sandbox.status?.updateRevision;
  const applied = { ...wantedTemplateOf(sandbox), ...(isOutdated && { fixed: '' }) };
  return {
    labels: isOutdated ? {} : { [LABEL.podTemplateHash]: podRevisionOf(sandbox) },
    annotations: { [ANNOTATION.adopted]: 'true', [ANNOTATION.applied]: JSON.stringify(applied) },
  };
}

/**
 * The status that records an adopted pod. One that outlived its pause, or came with a resume, is
 * kept. If it is to go, our own pause sees to that.
 */
function statusWithPod(sandbox: Sandbox, pod: Pod): StatusChange {
  const place = podFieldsOf(sandbox, pod);
  const isInUse = isReady(sandbox) && !isUnclaimed(sandbox);
  const needsNoInit = isInUse && conditionOf(sandbox, 'RuntimeInitialized')?.status !== 'False';
  return {
    ...place,
    podInfo: { ...place.podInfo, adopted: true },
    ...(wasPausedByOthers(sandbox) && { phase: 'Running' }),
    conditions: {
      SandboxPaused: null,
      RuntimeInitialized: needsNoInit ? { holds: true, reason: 'Succeeded' } : undefined,
    },
  };
}

/** OpenKruise's pause deletes the pod, so it is recorded as a stop. */
function statusAsStopped(sandbox: Sandbox, now: number): StatusChange {
  const since = conditionOf(sandbox, 'SandboxPaused')?.lastTransitionTime;
  return {
    ...NO_POD,
    updateRevision: podRevisionOf(sandbox),
    pause: { since: since ?? new Date(now).toISOString(), depth: 'Stopped' },
  };
}

/** The next write that makes OpenKruise's Sandbox ours, if one is due. */
export function adoptionStep(
  sandbox: Sandbox,
  found: Pod | undefined,
  now: number,
): AdoptionStep | undefined {
  const { finalizers, deletionTimestamp, annotations } = sandbox.metadata;
  if (finalizers?.includes(FINALIZER.paused)) return { action: 'dropFinalizer' };
  if (deletionTimestamp) return undefined;

  const isLive = found && !found.metadata.deletionTimestamp && !isFinished(sandbox);
  const pod = isLive && wasLeftWith(sandbox, found) ? found : undefined;
  if (pod && podKindOf(sandbox) !== 'adopted')
    return { action: 'report', change: statusWithPod(sandbox, pod) };

  const isStopped = !pod && wasPausedByOthers(sandbox);
  // Written by hand, it shows whose it was only until the steps below. Later it would get a new token.
  const isBare = isHeldByHand(sandbox) && !annotations?.[ANNOTATION.claim];
  if (isBare && (pod || isStopped)) return { action: 'recordClaim' };
  if (pod) return { action: 'markPod', metadata: marksFor(sandbox, pod) };
  if (isStopped) return { action: 'report', change: statusAsStopped(sandbox, now) };
  // Last, since this opens the sandbox to its owner.
  return awaitsAdoption(sandbox) ? { action: 'recordClaim' } : undefined;
}

const ADOPTED_POD_WARNING =
  "OpenKruise made its pod, which Sandbar's firewall does not cover, and which cannot be frozen or saved";

/** Makes the write that `adoptionStep` chose. */
export async function advanceAdoption(
  deps: StatusDeps & Pick<SandboxReconcilerDeps, 'pods' | 'templates' | 'keyring'>,
  sandbox: Sandbox,
  pod: Pod | undefined,
  step: AdoptionStep,
): Promise<void> {
  const { sandboxes, pods, templates, keyring, events } = deps;
  switch (step.action) {
    case 'dropFinalizer': {
      const finalizers = sandbox.metadata.finalizers?.filter((each) => each !== FINALIZER.paused);
      await sandboxes.patch(sandbox, { metadata: { finalizers } });
      return;
    }
    case 'dropPlainSecrets': {
      const annotations = Object.fromEntries(plainSecretsOf(sandbox).map((key) => [key, null]));
      await sandboxes.patch(sandbox, { metadata: { annotations } });
      return;
    }
    case 'report':
      return writeStatus(deps, sandbox, step.change);
    case 'markPod':
      await pods.patch(requirePod(pod), { metadata: step.metadata });
      return events.record(SANDBOXES, sandbox, {
        reason: 'Adopted',
        message: ADOPTED_POD_WARNING,
        warning: true,
      });
    case 'recordClaim': {
      const claim = adoptedClaim(
        tryResolveBlueprint(sandbox, templates) ?? sandbox,
        keyring.current,
        sandboxes,
      );
      const annotations = { [ANNOTATION.claim]: JSON.stringify(claim) };
      await sandboxes.patch(sandbox, { metadata: { annotations } });
    }
  }
}

const LEGACY_TOKEN = 'e2b.agents.kruise.io/envd-access-token';
const RETURN_IP = 'e2b.agents.kruise.io/return-sandbox-ip';
const LAST_APPLIED = 'kubectl.kubernetes.io/last-applied-configuration';

/**
 * OpenKruise's annotations whose tokens and env vars are sealed in our record by now. Who claimed
 * through Kubernetes still reads its token there, and a Sandbox that was written by hand is its author's.
 */
export function plainSecretsOf(sandbox: Sandbox): string[] {
  const { annotations = {} } = sandbox.metadata;
  if (!wasClaimedByOpenKruise(sandbox) || isHeldByHand(sandbox)) return [];
  const tokens = isFromE2b(sandbox) ? [ANNOTATION.accessToken, LEGACY_TOKEN] : [];
  return [ANNOTATION.initRequest, ...tokens].filter((key) => key in annotations);
}

const InitRequest = z.object({
  envVars: z.record(z.string(), z.string()).optional(),
  accessToken: z.string().optional(),
});

function initRequestOf(text = '{}'): z.output<typeof InitRequest> {
  try {
    return InitRequest.parse(JSON.parse(text));
  } catch {
    // OpenKruise could not have read it either.
    return {};
  }
}

/**
 * A sandbox's E2B metadata. OpenKruise gives a caller every label and annotation that is not its
 * own.
 */
const metadataOf = ({ metadata: { labels, annotations } }: Sandbox): Record<string, string> =>
  Object.fromEntries(
    Object.entries({ ...labels, ...annotations }).filter(
      ([key]) => key === RETURN_IP || !(isReservedKey(key) || key === LAST_APPLIED),
    ),
  );

/** Our record of what OpenKruise wrote into a Sandbox. */
export function adoptedClaim(sandbox: Sandbox, key: MasterKey, all: Cache<Sandbox>): ClaimRecord {
  const { uid, labels = {}, annotations = {} } = sandbox.metadata;
  const { envVars = {}, accessToken } = initRequestOf(annotations[ANNOTATION.initRequest]);
  const token = annotations[ANNOTATION.accessToken] || annotations[LEGACY_TOKEN] || accessToken;
  const viaE2b = annotations[ANNOTATION.owner] !== undefined && !labels[LABEL.claimName];
  const hasEnvVars = Object.keys(envVars).length > 0;
  const isOnlyHolder = [...all.find(BY_ID, idOf(sandbox))].length === 1;
  return {
    version: 1,
    id: uid,
    via: viaE2b ? 'e2b' : 'kubernetes',
    keyVersion: key.version,
    envVars: hasEnvVars ? key.seal(JSON.stringify(envVars), uid) : undefined,
    metadata: viaE2b ? metadataOf(sandbox) : {},
    // An envd that was never sent `/init` serves anybody. Our runtime must be told to.
    init: !!token || hasEnvVars || hasOurRuntime(sandbox),
    secure: !!token,
    public: true,
    adopted: {
      sealedToken: token ? key.seal(token, tokenContext(sandbox)) : undefined,
      idMac: isOnlyHolder ? idMac(key, sandbox) : undefined,
    },
  };
}

/**
 * Writes OpenKruise's mounts into the claim's record, before a sandbox's first pod of ours. Returns
 * whether it wrote. Whoever edits the Sandbox chooses the list, so its namespace needs the grants.
 */
export async function adoptMounts(
  { sandboxes, storage, keyring }: Pick<SandboxReconcilerDeps, 'sandboxes' | 'storage' | 'keyring'>,
  sandbox: Sandbox,
): Promise<boolean> {
  const before = claimOf(sandbox);
  if (!before?.adopted || before.mounts) return false;
  const mounts = parseOpenKruiseMounts(sandbox);
  if (mounts.length === 0) return false;
  const record = { ...before, mounts, team: sandbox.metadata.namespace };
  await storage.findPlacement(mounts, record.team);
  record.mountsMac = mountsMac(keyring.get(record.keyVersion), sandbox, record);
  const annotations = { [ANNOTATION.claim]: JSON.stringify(record) };
  await sandboxes.patch(sandbox, { metadata: { annotations } });
  return true;
}
