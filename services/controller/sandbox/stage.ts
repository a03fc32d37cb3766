import { ANNOTATION } from '../../../crds/labels.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { CALLER_RULES } from '../../domain/network/caller-rules.ts';
import { whyNotAdmitted, type AdmissionPolicy } from '../../domain/sandbox/admission.ts';
import { tryResolveBlueprint } from '../../domain/sandbox/blueprint.ts';
import { can, nextPodOf, runsOurRuntime } from '../../domain/sandbox/capabilities.ts';
import {
  accessTokenFor,
  claimOf,
  isHeldByHand,
  type ClaimRecord,
} from '../../domain/sandbox/claim-record.ts';
import { mustReleasePodFirst } from '../../domain/sandbox/forced-pause.ts';
import {
  hasReleasedPod,
  isChangingPods,
  isUnclaimed,
  lifecycleOf,
} from '../../domain/sandbox/lifecycle.ts';
import { hasOurRuntime } from '../../domain/sandbox/pod.ts';
import type { MasterKey } from '../../platform/crypto/keyring.ts';
import { requiredTls } from '../../platform/crypto/mutual-tls.ts';
import type { Patch } from '../../platform/kube/client.ts';
import { controllerOf, type Pod } from '../../platform/kube/resources.ts';
import { adoptionStep, plainSecretsOf, type AdoptionStep } from './adoption.ts';
import { isPausedCopy, statusBackupPatch } from './backup.ts';
import type { SandboxReconcilerDeps } from './deps.ts';
import { evacuationPatch, isLabelledClaimed, protectionDue, timeToSaveMs } from './disruption.ts';
import { endingOf } from './ending.ts';
import { podAnnotationsDue } from './in-place.ts';
import { canPause, inheritedPauseFields } from './pause.ts';
import { demandsTls } from './pod/mutual-tls.ts';
import { recyclingRejection } from './recycle.ts';
import { timerStep } from './timers.ts';
import { hasLeftoverPolicy } from './upgrade-policy.ts';
import { isUpgrading } from './upgrade.ts';

/**
 * The annotations that give a Sandbox which is held by hand a claim of its own. Nobody else
 * claims it, and an unclaimed runtime serves nobody. Undefined when it needs none.
 */
function ownClaimFor(sandbox: Sandbox, key: MasterKey): Record<string, string> | undefined {
  const { uid, annotations } = sandbox.metadata;
  if (!isHeldByHand(sandbox) || !hasOurRuntime(sandbox)) return undefined;
  // The annotations of a copy are the original's, and its token would not work.
  const isCopy = claimOf(sandbox)?.via === 'kubernetes' && claimOf(sandbox)?.id !== uid;
  if (annotations?.[ANNOTATION.claim] && !isCopy) return undefined;

  const claim: ClaimRecord = {
    version: 1,
    id: uid,
    via: 'kubernetes',
    keyVersion: key.version,
    metadata: {},
    init: true,
    secure: true,
    public: true,
  };
  return {
    [ANNOTATION.claim]: JSON.stringify(claim),
    [ANNOTATION.accessToken]: accessTokenFor(key, sandbox, claim),
  };
}

// What a Sandbox needs next. This file only decides; reconcile.ts acts.
/** The stages that carry a sandbox through its life. A sandbox is always at exactly one. */
export type MainStage =
  | 'run'
  | 'pause'
  | 'resume'
  | 'upgrade'
  | 'recycle'
  | 'rejectRecycling'
  /** Its pod is terminating, and there is time to save it. */
  | 'evacuate'
  /** Its frozen pod is lost, and its saved state is left. */
  | 'fallBack'
  /** Its pod is lost, and nothing is left. */
  | 'end'
  /** It has ended, and may still have a pod. */
  | 'clear';

/** Something that a Sandbox needs done. All but the main stages are one write. */
export type Stage =
  | { readonly name: 'adopt'; readonly step: AdoptionStep }
  | { readonly name: 'expire' | 'retireMember' | 'restoreCopy' | 'recordPodClaimed' }
  | {
      readonly name:
        | 'applyTimer'
        | 'backUpStatus'
        | 'giveOwnClaim'
        | 'inheritPauseFields'
        | 'dropLeftoverPolicy';
      readonly patch: Patch<Sandbox>;
    }
  | { readonly name: 'copyCallerRules' | 'protectPod'; readonly patch: Patch<Pod> }
  /** `againInMs` is when a deadline next calls for a look. */
  | { readonly name: MainStage; readonly againInMs: number };

/** The stages that are due for a Sandbox, the most urgent first. The reconciler takes one. */
export function* dueStages(
  {
    templates,
    keyring,
    policies,
    systemNamespace,
    keepsPlainSecrets,
  }: Pick<
    SandboxReconcilerDeps,
    'templates' | 'keyring' | 'policies' | 'systemNamespace' | 'keepsPlainSecrets'
  >,
  sandbox: Sandbox,
  pod: Pod | undefined,
  now: number,
): Generator<Stage, void> {
  const step = adoptionStep(sandbox, pod, now);
  if (step) return yield { name: 'adopt', step };
  if (sandbox.metadata.deletionTimestamp) return;
  if (!keepsPlainSecrets && plainSecretsOf(sandbox).length > 0)
    return yield { name: 'adopt', step: { action: 'dropPlainSecrets' } };

  const timer = timerStep(sandbox, now);
  if (timer.action === 'delete') return yield { name: 'expire' };
  if (timer.action === 'patch') return yield { name: 'applyTimer', patch: timer.patch };
  if (pod && isOutdatedMember(sandbox, pod, { isolation: policies.isolation, systemNamespace }))
    return yield { name: 'retireMember' };

  // Before it gets a claim of its own, which would hide that it is a copy.
  if (isPausedCopy(sandbox)) yield { name: 'restoreCopy' };
  const backup = statusBackupPatch(sandbox);
  if (backup) yield { name: 'backUpStatus', patch: backup };

  const resolved = tryResolveBlueprint(sandbox, templates) ?? sandbox;
  const annotations = ownClaimFor(resolved, keyring.current);
  if (annotations) yield { name: 'giveOwnClaim', patch: { metadata: { annotations } } };

  const name = mainStageOf(sandbox, pod, now);
  const spec = name === 'pause' && inheritedPauseFields(sandbox, templates);
  if (spec) yield { name: 'inheritPauseFields', patch: { spec } };
  if (name === 'run' && hasLeftoverPolicy(sandbox)) {
    yield { name: 'dropLeftoverPolicy', patch: { spec: { upgradePolicy: null } } };
  }
  // `run` sees to a pod's metadata itself, in the one patch that also brings its labels.
  if (name !== 'run' && pod) yield* podMetadataStages(sandbox, resolved, pod, now);
  yield { name, againInMs: Math.min(timer.ms, timeToSaveMs(sandbox, pod, now) || Infinity) };
}

function* podMetadataStages(
  sandbox: Sandbox,
  resolved: Sandbox,
  pod: Pod,
  now: number,
): Generator<Stage, void> {
  // A frozen sandbox must resume under its newest rules.
  const rules = podAnnotationsDue(sandbox, pod)[CALLER_RULES];
  if (rules) {
    yield {
      name: 'copyCallerRules',
      patch: { metadata: { annotations: { [CALLER_RULES]: rules } } },
    };
  }
  const metadata = protectionDue(resolved, pod, now);
  if (metadata) yield { name: 'protectPod', patch: { metadata } };

  const { podInfo, podClaimed } = sandbox.status ?? {};
  const isUnrecorded = podInfo?.podUID === pod.metadata.uid && !podClaimed;
  if (isUnrecorded && isLabelledClaimed(pod)) yield { name: 'recordPodClaimed' };
}

/** Which main stage a sandbox is at, by its lifecycle and what has become of its pod. */
export function mainStageOf(sandbox: Sandbox, pod: Pod | undefined, now: number): MainStage {
  const { kind, wantsPause, pause } = lifecycleOf(sandbox);
  if (kind === 'ended') return 'clear';
  if (kind === 'givenBack' || kind === 'recycling') return 'recycle';
  if (recyclingRejection(sandbox)) return 'rejectRecycling';

  const dependsOnPod = !hasReleasedPod(sandbox) && !isChangingPods(sandbox);
  if (dependsOnPod && endingOf(sandbox, pod)) {
    if (!pod || timeToSaveMs(sandbox, pod, now) === 0)
      return pause?.savedState ? 'fallBack' : 'end';
    if (evacuationPatch(sandbox, pod)) return 'evacuate';
    return kind === 'resuming' ? 'resume' : 'pause';
  }
  if (isUpgrading(sandbox, pod)) return 'upgrade';

  if (kind === 'paused') return wantsPause || mustReleasePodFirst(sandbox) ? 'pause' : 'resume';
  // A thaw may have happened, so it is finished first. A new pod has served nobody, and can just go.
  if (kind === 'resuming') return wantsPause && !dependsOnPod ? 'pause' : 'resume';
  if (canPause(sandbox, pod, now)) return 'pause';
  return kind === 'upgrading' ? 'upgrade' : 'run';
}

/**
 * Whether it is a pool's member from before mutual TLS was required or the node agent switched on or
 * off, or with a privilege that is no longer allowed. A pod cannot change any of these.
 */
function isOutdatedMember(sandbox: Sandbox, pod: Pod, policy: AdmissionPolicy): boolean {
  const isMember = isUnclaimed(sandbox) && controllerOf(sandbox);
  if (!isMember || !can(pod, 'ownRuntime')) return false;
  if (whyNotAdmitted(policy, sandbox.metadata.namespace, sandbox.spec.template)) return true;
  const lacksTls = runsOurRuntime(sandbox) && !demandsTls(pod) && requiredTls() !== undefined;
  return (
    lacksTls ||
    can(pod, 'networkRules') !== can(nextPodOf(policy.isolation, sandbox), 'networkRules')
  );
}
