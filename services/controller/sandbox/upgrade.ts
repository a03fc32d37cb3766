// Giving a sandbox a new pod for a changed template: run a hook, save the files, replace the pod, and run
// another hook.
import { ANNOTATION, LABEL } from '../../../crds/labels.ts';
import type { ReasonOf } from '../../../crds/reasons.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import type { SavedState } from '../../../crds/saved-state.ts';
import type { Hook } from '../../../crds/upgrade.ts';
import { RESTART_WAIT_MS } from '../../domain/restart-wait.ts';
import { withoutMemory } from '../../domain/sandbox/checkpoint.ts';
import { isMoving } from '../../domain/sandbox/evacuation.ts';
import {
  conditionProgressOf,
  isChangingPods,
  isUnclaimed,
  lifecycleOf,
} from '../../domain/sandbox/lifecycle.ts';
import { revisionHash } from '../../domain/sandbox/pool.ts';
import type { ReconcileResult } from '../../platform/controller/queue.ts';
import { messageOf } from '../../platform/errors.ts';
import { keyOf, type Pod } from '../../platform/kube/resources.ts';
import { newStateId } from '../../protocol/saved-state.ts';
import { restoredFrom } from '../saved-state/restored-pod.ts';
import { saveState } from '../saved-state/save.ts';
import { requirePod } from './diagnosis.ts';
import { inPlaceFailed, inPlaceUpdating, restartsMainContainer } from './in-place.ts';
import { lossStatus } from './loss.ts';
import { observePod } from './observe.ts';
import { appliedTemplateOf, hasCurrentRevision, podRevisionOf } from './pod/applied.ts';
import { dryRunPod, replacePod, type Replacement } from './pod/create.ts';
import { leavingPause, resumePod, type ResumeStepDeps } from './resume.ts';
import { mergeChanges, NO_POD, notReady, writeStatus, type StatusChange } from './status.ts';
import { runHook } from './upgrade-hook.ts';
import { cannotKeepFiles, correctedPolicy, whyUnsavable } from './upgrade-policy.ts';

/** The stages of an upgrade, in order, with the reason that says that each has failed. */
const FAILURE_OF = {
  Resuming: 'ResumeFailed',
  PreUpgrade: 'PreUpgradeFailed',
  Checkpointing: 'CheckpointFailed',
  UpgradePod: 'UpgradePodFailed',
  PostUpgrade: 'PostUpgradeFailed',
} as const satisfies Partial<Record<ReasonOf<'Upgrading'>, ReasonOf<'Upgrading'>>>;

type WorkingStage = keyof typeof FAILURE_OF;
type UpgradeStage = WorkingStage | 'Succeeded';

type UpgradeStep =
  | { readonly action: 'enter'; readonly stage: UpgradeStage }
  /** Check that the new pod can be made, and run the hook. */
  | { readonly action: 'prepare'; readonly hook?: Hook }
  | { readonly action: 'resume' | 'cancel' | 'save' | 'replacePod' }
  | { readonly action: 'finish'; readonly hook: Hook }
  /** It has failed, and waits for an edit. */
  | { readonly action: 'hold' };

/** Whether the first container has files that a new one would lack. */
function holdsFiles(sandbox: Sandbox, pod: Pod): boolean {
  const { metadata, status } = sandbox;
  if (restoredFrom(pod)) return true;
  // A claim is one write, and may bring its own image. Its caller waits until that runs.
  const isBeingClaimed =
    pod.metadata.labels?.[LABEL.claimed] === 'false' &&
    metadata.generation === (status?.observedGeneration ?? 0) + 1;
  return !!status?.podInfo?.containerID && !isUnclaimed(sandbox) && !isBeingClaimed;
}

/**
 * Whether an edit takes a new pod. With no policy, it does only where applying it in place would
 * erase files.
 */
function needsNewPod(sandbox: Sandbox, pod: Pod): boolean {
  if (hasCurrentRevision(pod, sandbox)) return false;
  if (sandbox.spec.upgradePolicy?.type) return true;
  return holdsFiles(sandbox, pod) && restartsMainContainer(sandbox, pod);
}

/** Whether the next step of a sandbox is one of an upgrade. */
export function isUpgrading(sandbox: Sandbox, pod: Pod | undefined): boolean {
  const { metadata, spec, status } = sandbox;
  const { kind, wantsPause, pause } = lifecycleOf(sandbox);
  // One that has stalled can be paused or moved, and is still stalled afterwards.
  const mayRest = wantsPause || isMoving(sandbox);
  if (kind === 'upgrading') return !(mayRest && upgradeStep(sandbox, pod).action === 'hold');
  if (!pause) return !!pod && needsNewPod(sandbox, pod);
  if (!spec.upgradePolicy?.type) return false;
  const mayResume =
    kind === 'paused' && metadata.annotations?.[ANNOTATION.upgradeResume] === 'true';
  return mayResume && status?.updateRevision !== podRevisionOf(sandbox);
}

/**
 * A hash of what an upgrade is asked to do. A failed one waits for that to change: a new timeout is
 * an edit too, but asks for no retry.
 */
export const upgradeHashOf = (sandbox: Sandbox): string => {
  const { lifecycle, upgradePolicy } = sandbox.spec;
  return revisionHash({ revision: podRevisionOf(sandbox), lifecycle, upgradePolicy });
};

const upgradeKeepsFiles = ({ spec }: Sandbox): boolean => spec.upgradePolicy?.type !== 'Recreate';

/** Decides the next step of an upgrade. */
export function upgradeStep(sandbox: Sandbox, pod: Pod | undefined): UpgradeStep {
  const { spec, status } = sandbox;
  const lifecycle = lifecycleOf(sandbox);
  const enter = (stage: UpgradeStage): UpgradeStep => ({ action: 'enter', stage });
  const isEdited = status?.upgradeHash !== upgradeHashOf(sandbox);
  // While the old pod is whole, an upgrade that is no longer wanted is called off.
  const isWanted = pod ? needsNewPod(sandbox, pod) : spec.upgradePolicy?.type;
  const { preUpgrade, postUpgrade } = spec.lifecycle ?? {};

  switch (lifecycle.kind === 'upgrading' && lifecycle.reason) {
    case 'ResumeFailed':
    case 'Resuming':
      return { action: 'resume' };
    case 'Checkpointing':
      return { action: isWanted ? 'save' : 'cancel' };
    case 'CheckpointFailed':
    case 'PreUpgradeFailed':
      return isEdited || !isWanted ? enter('PreUpgrade') : { action: 'hold' };
    case 'PreUpgrade':
      return isWanted ? { action: 'prepare', hook: preUpgrade } : { action: 'cancel' };
    case 'UpgradePodFailed':
      // A pod that starts after all, as after a slow pull, needs no edit.
      return isEdited ? enter('UpgradePod') : { action: 'replacePod' };
    case 'UpgradePod':
      return { action: 'replacePod' };
    case 'PostUpgradeFailed':
      return isEdited ? enter('PostUpgrade') : { action: 'hold' };
    case 'PostUpgrade':
      // Not from the start: the first hook would save an empty sandbox over what it saved before.
      if (isWanted) return enter(upgradeKeepsFiles(sandbox) ? 'Checkpointing' : 'UpgradePod');
      return postUpgrade ? { action: 'finish', hook: postUpgrade } : enter('Succeeded');
    default:
      if (lifecycle.kind === 'paused') return enter('Resuming');
      // A pod that never ran has nothing for a hook to save.
      return enter(lifecycle.kind === 'running' ? 'PreUpgrade' : 'UpgradePod');
  }
}

/** The status of a sandbox at a stage of its upgrade. */
function upgradeStatus(sandbox: Sandbox, stage: WorkingStage, failure?: string): StatusChange {
  // Whoever edits a sandbox that has no policy follows that condition.
  const inPlace = failure
    ? inPlaceFailed(failure)
    : inPlaceUpdating('Moving its files to a new pod');
  return {
    phase: 'Upgrading',
    // Until it has resumed, this is how we know that a paused sandbox is outdated.
    ...(stage !== 'Resuming' && { updateRevision: podRevisionOf(sandbox) }),
    upgradeHash: upgradeHashOf(sandbox),
    conditions: {
      Ready: notReady('Upgrading', failure ?? 'The sandbox is being upgraded'),
      Upgrading: { holds: false, reason: failure ? FAILURE_OF[stage] : stage, message: failure },
      InplaceUpdate: sandbox.spec.upgradePolicy?.type ? null : inPlace,
    },
  };
}

/** How long the old pod may take to go, and the new one to be ready. */
const POD_TIMEOUT_MS = 10 * 60_000;

/** Takes the next step of an upgrade. */
export async function advanceUpgrade(
  deps: ResumeStepDeps,
  sandbox: Sandbox,
  pod: Pod | undefined,
): Promise<ReconcileResult | void> {
  const step = upgradeStep(sandbox, pod);
  const key = keyOf(sandbox);
  // Not while it holds, since any edit of the policy tries a failed upgrade again.
  const upgradePolicy = step.action !== 'hold' && (await correctedPolicy(deps, sandbox));
  if (upgradePolicy) {
    await deps.sandboxes.patch(sandbox, { spec: { upgradePolicy } });
    return;
  }

  async function enter(stage: UpgradeStage, saved?: SavedState | void): Promise<void> {
    const change =
      stage === 'UpgradePod'
        ? leavingPod(sandbox, pod, saved ?? sandbox.status?.restoredFrom)
        : await entering(deps, sandbox, pod, stage);
    await writeStatus(deps, sandbox, change);
    deps.jobs.drop(key);
  }

  /** Runs a stage's work in the background. A save answers with the files for the new pod. */
  async function attempt(
    stage: WorkingStage,
    next: UpgradeStage,
    work: (signal: AbortSignal) => Promise<SavedState | void>,
  ) {
    const outcome = deps.jobs.poll(key, `${stage} ${upgradeHashOf(sandbox)}`, work);
    if (outcome?.status === 'fulfilled') return enter(next, outcome.value);
    if (!outcome) return;
    let failure = messageOf(outcome.reason);
    if (stage === 'Checkpointing') {
      await deps.agents.thaw(requirePod(pod));
      failure = cannotKeepFiles(failure);
    }
    await writeStatus(deps, sandbox, upgradeStatus(sandbox, stage, failure));
  }

  /** Records how far the pod has got, and goes on to the next stage once that is ready. */
  async function follow(
    stage: WorkingStage,
    next: WorkingStage,
    { change, isReady, failure, againInMs }: Replacement,
  ) {
    await writeStatus(
      deps,
      sandbox,
      mergeChanges(change, upgradeStatus(sandbox, isReady ? next : stage, failure)),
    );
    return { requeueAfterMs: againInMs };
  }

  switch (step.action) {
    case 'enter':
      return enter(step.stage);
    case 'resume':
      return follow('Resuming', 'PreUpgrade', await resumePod(deps, sandbox, pod));
    case 'cancel':
      deps.jobs.drop(key);
      if (conditionProgressOf(sandbox, 'Upgrading').reason === 'Checkpointing')
        await deps.agents.thaw(requirePod(pod));
      return writeStatus(deps, sandbox, { phase: 'Running', conditions: { Upgrading: null } });
    case 'prepare':
      return attempt(
        'PreUpgrade',
        upgradeKeepsFiles(sandbox) ? 'Checkpointing' : 'UpgradePod',
        async (signal) => {
          const refusal =
            (upgradeKeepsFiles(sandbox) && whyUnsavable(sandbox)) ||
            (await dryRunPod(deps, sandbox));
          if (refusal) throw new Error(refusal);
          if (step.hook) await runHook(deps, sandbox, step.hook, signal);
        },
      );
    case 'save':
      return attempt('Checkpointing', 'UpgradePod', async (signal) => {
        // It stays frozen, so that nothing is written after the save.
        await deps.agents.freeze(requirePod(pod), { signal, waitMs: RESTART_WAIT_MS });
        return deps.stateQuota.within(requirePod(pod), { signal, replaces: true }, (maxBytes) =>
          saveState(deps, requirePod(pod), newStateId(), signal, { maxBytes }),
        );
      });
    case 'replacePod':
      return follow(
        'UpgradePod',
        'PostUpgrade',
        await replacePod(deps, sandbox, pod, POD_TIMEOUT_MS),
      );
    case 'finish':
      return attempt('PostUpgrade', 'Succeeded', (signal) =>
        runHook(deps, sandbox, step.hook, signal),
      );
    case 'hold': {
      const { change, againInMs } = await observePod(deps, sandbox, requirePod(pod));
      const Ready = notReady('Upgrading', conditionProgressOf(sandbox, 'Upgrading').message);
      await writeStatus(deps, sandbox, mergeChanges(change, { conditions: { Ready } }));
      return { requeueAfterMs: againInMs };
    }
  }
}

/** The status that releases the old pod. It says which files the new one gets, and what is lost. */
function leavingPod(
  sandbox: Sandbox,
  pod: Pod | undefined,
  files: SavedState | undefined,
): StatusChange {
  const change = { ...upgradeStatus(sandbox, 'UpgradePod'), ...NO_POD };
  const hasServed = lifecycleOf(sandbox).kind !== 'starting' && !isChangingPods(sandbox);
  if (!upgradeKeepsFiles(sandbox)) {
    const message = 'An upgrade with the strategy Recreate gave it a new pod';
    const loss =
      (hasServed || files) && lossStatus(sandbox, 'files', { reason: 'upgrade', message });
    return { ...change, ...loss, restoredFrom: undefined };
  }
  const message = 'An upgrade gave it a new pod, with its files';
  const hadProcesses = hasServed || files?.memory;
  const loss = hadProcesses && lossStatus(sandbox, 'memory', { reason: 'upgrade', message });
  // Files that have been through here before keep the image that they first had.
  const formerImage = pod && appliedTemplateOf(pod)?.image;
  const restoredFrom = files && { formerImage, ...withoutMemory(files) };
  return { ...change, ...loss, restoredFrom };
}

/** The status that begins any other stage. */
async function entering(
  deps: ResumeStepDeps,
  sandbox: Sandbox,
  pod: Pod | undefined,
  stage: UpgradeStage,
): Promise<StatusChange> {
  switch (stage) {
    case 'Resuming':
      return mergeChanges(upgradeStatus(sandbox, stage), leavingPause(sandbox));
    case 'Succeeded': {
      const conditions = { Upgrading: { holds: true, reason: stage } };
      return mergeChanges((await observePod(deps, sandbox, requirePod(pod))).change, {
        phase: 'Running',
        conditions,
      });
    }
    default:
      return upgradeStatus(sandbox, stage);
  }
}
