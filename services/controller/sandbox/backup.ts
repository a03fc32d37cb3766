// Letting a paused Sandbox be exported and applied again, which drops its status. The copy comes
// back with its files, or fails. It never starts empty.
import { z } from 'zod';
import { ANNOTATION, STATE_ANNOTATION } from '../../../crds/labels.ts';
import { KEPT_AT, pauseStatus } from '../../../crds/pause.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { savedState } from '../../../crds/saved-state.ts';
import { CALLER_RULES } from '../../domain/network/caller-rules.ts';
import { tryResolveBlueprint } from '../../domain/sandbox/blueprint.ts';
import {
  claimOf,
  isHeldByHand,
  wasClaimedByOpenKruise,
} from '../../domain/sandbox/claim-record.ts';
import { awaitsReplacement, hasFrozenPod, lifecycleOf } from '../../domain/sandbox/lifecycle.ts';
import { wantedDepthOf } from '../../domain/sandbox/pause-depth.ts';
import type { Patch } from '../../platform/kube/client.ts';
import { readBackup } from '../collect/backup.ts';
import type { SandboxReconcilerDeps } from './deps.ts';
import { endedStatus } from './ending.ts';
import { podReleasedStatus, sandboxForResume } from './pause.ts';
import { podRevisionOf } from './pod/applied.ts';
import { emptyClaimsOf } from './pod/volumes.ts';
import { recordedPauseOf, type StatusChange } from './status.ts';

const Backup = z.object({
  version: z.literal(1),
  status: z.object({ savedState, pause: pauseStatus.pick({ since: true, madeFrom: true }) }),
});

/** The part of a hibernated Sandbox's status that its annotation holds. */
export const sandboxBackupOf = (sandbox: Sandbox) => readBackup(sandbox, Backup)?.status;

/** What that annotation should hold now. */
function wantedBackup(sandbox: Sandbox): string | undefined {
  const { pause } = lifecycleOf(sandbox);
  // Nothing else would tell its copy from a new Sandbox that is to be paused.
  if (hasFrozenPod(sandbox) && !claimOf(sandbox)) return JSON.stringify({ version: 1 });
  if (!pause?.savedState || pause.keepsPod || !pause.keepsFiles) return undefined;
  const isEdited = sandboxForResume(sandbox) !== sandbox;
  const madeFrom = isEdited ? recordedPauseOf(sandbox).madeFrom : undefined;
  return JSON.stringify({
    version: 1,
    status: { savedState: pause.savedState, pause: { since: pause.since, madeFrom } },
  });
}

/** The write that brings that annotation up to date, if one is due. */
export function statusBackupPatch(sandbox: Sandbox): Patch<Sandbox> | undefined {
  const wanted = wantedBackup(sandbox);
  if (wanted === sandbox.metadata.annotations?.[STATE_ANNOTATION.statusBackup]) return undefined;
  return { metadata: { annotations: { [STATE_ANNOTATION.statusBackup]: wanted ?? null } } };
}

/** Whether it was paused with its files when it was exported, and has been applied again without them. */
export function isPausedCopy(sandbox: Sandbox): boolean {
  if (sandbox.status) return false;
  if (sandbox.metadata.annotations?.[STATE_ANNOTATION.statusBackup]) return true;
  const claim = claimOf(sandbox);
  const hasLived = claim && claim.id !== sandbox.metadata.uid;
  return !!hasLived && lifecycleOf(sandbox).wantsPause;
}

/** Whether its claim holds something that is sealed or signed for the original's UID. */
function isBoundToUid(sandbox: Sandbox): boolean {
  const { annotations } = sandbox.metadata;
  if (isHeldByHand(sandbox)) return false;
  const { envVars, mounts, sealedToken } = claimOf(sandbox) ?? {};
  const others = [annotations?.[CALLER_RULES], annotations?.[ANNOTATION.accessToken]];
  return [envVars, mounts, sealedToken, wasClaimedByOpenKruise(sandbox), ...others].some(Boolean);
}

/**
 * The status of such a copy: hibernated with its files, or failed. Undefined for a stopped one that has
 * its volume claims, which are all that it kept.
 */
export async function statusOfPausedCopy(
  {
    kube,
    templates,
    reclaimState,
  }: Pick<SandboxReconcilerDeps, 'kube' | 'templates' | 'reclaimState'>,
  sandbox: Sandbox,
): Promise<StatusChange | undefined> {
  const refuse = (cause: string) =>
    endedStatus({
      phase: 'Failed',
      reason: 'pod_deleted',
      message: `It is a copy of a paused Sandbox ${cause}`,
    });
  const [lost] = await emptyClaimsOf(kube, tryResolveBlueprint(sandbox, templates) ?? sandbox);
  if (lost) return refuse(`whose volume claim "${lost.name}" is not there`);
  const status = sandboxBackupOf(sandbox);
  if (!status && !KEPT_AT[wantedDepthOf(sandbox, Date.now())].files) return undefined;
  if (!status) return refuse('with no record of its files');
  if (isBoundToUid(sandbox)) {
    return refuse('whose env vars, mounts, network rules or token hold only for the original');
  }
  if (!(await reclaimState?.(sandbox.metadata.namespace, status.savedState))) {
    return refuse('whose files are not in the store');
  }
  return {
    ...podReleasedStatus({ ...sandbox, status }, 'Hibernated'),
    savedState: status.savedState,
    // Its own files are newer than those of the Checkpoint that its claim names.
    ...(awaitsReplacement(sandbox) && { replaced: true }),
    updateRevision: podRevisionOf(sandbox),
  };
}
