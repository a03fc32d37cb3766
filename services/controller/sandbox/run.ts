import { ANNOTATION } from '../../../crds/labels.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { SANDBOXES } from '../../domain/kinds.ts';
import { isFromE2b } from '../../domain/sandbox/claim-record.ts';
import { awaitsReplacement, lifecycleOf } from '../../domain/sandbox/lifecycle.ts';
import type { ReconcileResult } from '../../platform/controller/queue.ts';
import { DomainError, messageOf } from '../../platform/errors.ts';
import { keyOf, type Pod } from '../../platform/kube/resources.ts';
import { statusBeforeFirstPod } from '../checkpoint/clones.ts';
import type { SandboxReconcilerDeps } from './deps.ts';
import { endedStatus } from './ending.ts';
import { updateInPlace } from './in-place.ts';
import { observePod, type ObserveDeps } from './observe.ts';
import { podRevisionOf, requestedRestartsOf } from './pod/applied.ts';
import { createPod, REFUSED_POD_RETRY_MS, type CreatePodDeps } from './pod/create.ts';
import { recyclingDisabled } from './recycle.ts';
import { advanceRestore } from './restore-processes.ts';
import { mergeChanges, notReady, writeStatus } from './status.ts';

type RunDeps = CreatePodDeps & ObserveDeps & Pick<SandboxReconcilerDeps, 'checkpoints' | 'jobs'>;

/** The ordinary life of a sandbox: it gets a pod, and its status follows that. */
export async function followPod(
  deps: RunDeps,
  sandbox: Sandbox,
  found: Pod | undefined,
): Promise<ReconcileResult> {
  if (!found) return startFirstPod(deps, sandbox);

  // A caller waits for this, so it starts ahead of the pod's new labels.
  if (awaitsReplacement(sandbox)) advanceRestore(deps, sandbox, found);
  const { pod, condition: InplaceUpdate, awaitsResize } = await updateInPlace(deps, sandbox, found);
  // The edit is not observed until all of it is written. The kubelet's report brings us back.
  if (awaitsResize) return {};
  const { change, ready, isRestoring, againInMs } = await observePod(deps, sandbox, pod);
  if (ready.reason === 'RestoreRefused' && isFromE2b(sandbox)) {
    // Its caller will never see it, and its manager may have died.
    const ended = endedStatus({ phase: 'Failed', reason: 'exited', message: ready.message ?? '' });
    await writeStatus(deps, sandbox, mergeChanges(ended, { conditions: { Ready: ready } }));
    return {};
  }
  const hasRun = pod.status?.phase === 'Running' || lifecycleOf(sandbox).kind === 'running';
  const phase = hasRun ? 'Running' : 'Pending';
  await writeStatus(
    deps,
    sandbox,
    mergeChanges(change, {
      phase: isRestoring ? (sandbox.status?.phase ?? 'Pending') : phase,
      updateRevision: podRevisionOf(sandbox),
      conditions: { InplaceUpdate, Recycling: recyclingDisabled(sandbox) },
    }),
  );
  await restartContainers(deps, sandbox, pod);
  return { requeueAfterMs: againInMs };
}

/**
 * Makes a sandbox's first pod. A clone first learns, in a write of its own, which files it starts
 * with.
 */
async function startFirstPod(deps: RunDeps, sandbox: Sandbox): Promise<ReconcileResult> {
  const beforePod = await statusBeforeFirstPod(deps, sandbox);
  if (beforePod) {
    await writeStatus(deps, sandbox, beforePod);
    // No watch tells of a volume claim that is made for it.
    return { requeueAfterMs: REFUSED_POD_RETRY_MS };
  }
  const refusal = await createPod(deps, sandbox);
  if (!refusal) return {};
  const Ready = notReady('PodCreateFailed', refusal);
  await writeStatus(deps, sandbox, { phase: 'Pending', conditions: { Ready } });
  return { requeueAfterMs: REFUSED_POD_RETRY_MS };
}

/** Has the node stop the containers that the Sandbox's annotation names. The kubelet starts new ones. */
async function restartContainers(
  { agents, events, jobs, sandboxes }: RunDeps,
  sandbox: Sandbox,
  pod: Pod,
): Promise<void> {
  const asked = requestedRestartsOf(sandbox);
  const due = (pod.status?.containerStatuses ?? []).flatMap(({ containerID }) =>
    containerID && asked.includes(containerID) ? [containerID] : [],
  );
  if (due.length === 0) return;

  const outcome = jobs.poll(keyOf(sandbox), `restart ${asked}`, async () => {
    const policy = pod.spec?.restartPolicy ?? 'Always';
    if (policy !== 'Always')
      throw new Error(`The pod's restartPolicy is ${policy}, so it might end`);
    await Promise.all(due.map((id) => agents.restartContainer(pod, id)));
  });
  if (outcome?.status !== 'rejected') return;
  // With no answer the stop may be under way. Withdrawn now, it would pass for an unasked restart.
  if (outcome.reason instanceof DomainError && outcome.reason.code === 'unreachable') {
    jobs.drop(keyOf(sandbox));
    throw outcome.reason;
  }
  await sandboxes.update(sandbox, () => ({
    metadata: { annotations: { [ANNOTATION.restart]: null } },
  }));
  jobs.drop(keyOf(sandbox));
  const message = messageOf(outcome.reason);
  events.record(SANDBOXES, sandbox, { reason: 'RestartFailed', message, warning: true });
}
