// Taking a used sandbox back into its pool: its pod goes, the Sandbox is written afresh, and a new pod starts.
import { ANNOTATION, LABEL } from '../../../crds/labels.ts';
import { IMAGE_ANNOTATION } from '../../../crds/names.ts';
import type { ReasonOf } from '../../../crds/reasons.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { SANDBOX_SETS } from '../../domain/kinds.ts';
import { tryResolveBlueprint } from '../../domain/sandbox/blueprint.ts';
import {
  asksForRecycling,
  conditionProgressOf,
  lifecycleOf,
  obstacleToRecycling,
  shutdownAtMs,
} from '../../domain/sandbox/lifecycle.ts';
import { isAtRevision, newSandbox, revisionOf, type Pool } from '../../domain/sandbox/pool.ts';
import type { ReconcileResult } from '../../platform/controller/queue.ts';
import { parseDurationMs } from '../../platform/duration.ts';
import { conditionOf } from '../../platform/kube/conditions.ts';
import { controlledBy, type Pod } from '../../platform/kube/resources.ts';
import { runtimeImage } from '../pool/runtime-image.ts';
import type { SandboxReconcilerDeps } from './deps.ts';
import { requirePod } from './diagnosis.ts';
import { endingOf } from './ending.ts';
import { removePod, replacePod, type ReplacePodDeps } from './pod/create.ts';
import {
  mergeChanges,
  NO_POD,
  notReady,
  writeStatus,
  type SandboxCondition,
  type StatusChange,
  type StatusDeps,
} from './status.ts';

/** How long the old pod may take to go, beyond its grace period, and the new one to be ready. */
const POD_TIMEOUT_MS = 60_000;
/** A century, so that any retention ends on a date that Kubernetes takes. */
const LONGEST_RETENTION_MS = 100 * 365 * 24 * 3_600_000;

type RecycleDeps = StatusDeps &
  ReplacePodDeps &
  Pick<SandboxReconcilerDeps, 'pools' | 'idPrefix' | 'systemNamespace'>;

type RecycleStep =
  | { readonly action: 'start' | 'startPod' }
  | { readonly action: 'reset'; readonly pool: Pool }
  | { readonly action: 'removePod'; readonly againInMs: number }
  | { readonly action: 'fail'; readonly reason: ReasonOf<'Recycling'>; readonly message: string }
  | { readonly action: 'retain'; readonly shutdownTime: string }
  | { readonly action: 'delete'; readonly inMs: number };

const fail = (message: string): RecycleStep => ({
  action: 'fail',
  reason: 'RecyclingFailed',
  message,
});

/** A sandbox whose recycling has failed is kept for as long as it asks, which its `shutdownTime` shows. */
function stepAfterFailure(sandbox: Sandbox, now: number): RecycleStep {
  const asked = sandbox.metadata.annotations?.[ANNOTATION.cleanupRetain] ?? '';
  const keepMs = Math.min(parseDurationMs(asked) || 0, LONGEST_RETENTION_MS);
  const failedAt = conditionOf(sandbox, 'Recycling')?.lastTransitionTime ?? '';
  const untilMs = Math.floor(Date.parse(failedAt) + keepMs);
  if (untilMs > now && shutdownAtMs(sandbox) !== untilMs) {
    return { action: 'retain', shutdownTime: new Date(untilMs).toISOString() };
  }
  return { action: 'delete', inMs: untilMs - now };
}

/**
 * Decides the next step of a recycling. `pool` is the SandboxSet that the sandbox's label names, if
 * there is one.
 */
export function recycleStep(
  sandbox: Sandbox,
  pod: Pod | undefined,
  pool: Pool | undefined,
  now: number,
): RecycleStep {
  const { reason } = conditionProgressOf(sandbox, 'Recycling');
  const isUnderWay = lifecycleOf(sandbox).kind === 'recycling';

  if (isUnderWay && (reason === 'RecyclingFailed' || reason === 'RecyclingTimeout')) {
    return stepAfterFailure(sandbox, now);
  }
  if (!pool) return fail('Its SandboxSet is gone, or it never had one');
  if (pool.spec.restoreFrom) return fail('A pool with restoreFrom takes no sandbox back');
  if (!isAtRevision(sandbox, revisionOf(pool))) return fail("Its pool's template has changed");

  if (!isUnderWay) {
    const ending = endingOf(sandbox, pod);
    return ending ? fail(ending.message) : { action: 'start' };
  }
  if (reason === 'RecyclingCompleted') return { action: 'startPod' };
  // The last owner's processes are gone before anything says that the sandbox is new.
  if (!pod) return { action: 'reset', pool };
  const againInMs =
    new Date(pod.metadata.deletionTimestamp ?? now).getTime() + POD_TIMEOUT_MS - now;
  if (againInMs > 0) return { action: 'removePod', againInMs };
  return { action: 'fail', reason: 'RecyclingTimeout', message: 'The old pod does not go away' };
}

/** The condition Recycling of a sandbox that was given back, but has to stay as it is. */
export function recyclingRejection(sandbox: Sandbox): SandboxCondition<'Recycling'> | undefined {
  const message = asksForRecycling(sandbox) && obstacleToRecycling(sandbox);
  return message ? { holds: false, reason: 'RecyclingRejected', message } : undefined;
}

/**
 * The condition Recycling of a sandbox that has only half of the request. That stays, since the other
 * annotation may follow.
 */
export function recyclingDisabled({
  metadata,
}: Sandbox): SandboxCondition<'Recycling'> | undefined {
  const { [ANNOTATION.cleanup]: asked, [ANNOTATION.cleanupEnabled]: enabled } =
    metadata.annotations ?? {};
  if (asked !== 'true' || enabled === 'true') return undefined;
  const message = `Recycling also takes the annotation ${ANNOTATION.cleanupEnabled}: "true"`;
  return { holds: false, reason: 'RecyclingRejected', message };
}

/** The status of a sandbox whose recycling has got that far. */
const recyclingStatus = (reason: ReasonOf<'Recycling'>, failure?: string): StatusChange => ({
  phase: 'Recycling',
  conditions: {
    Ready: notReady('Recycling', failure ?? 'The sandbox is going back to its pool'),
    Recycling: { holds: false, reason, message: failure, isStep: true },
  },
});

function poolOf({ pools, templates }: RecycleDeps, { metadata }: Sandbox): Pool | undefined {
  const pool = pools.get(`${metadata.namespace}/${metadata.labels?.[LABEL.pool]}`);
  return pool && !pool.metadata.deletionTimestamp
    ? tryResolveBlueprint(pool, templates)
    : undefined;
}

/**
 * The Sandbox as a new member. All is written afresh from the pool, so nothing depends on knowing
 * what an owner may have changed. Its phase keeps it from being claimed until its new pod is ready.
 */
function asNew(sandbox: Sandbox, pool: Pool, idPrefix: string, image?: string): Sandbox {
  const { namespace, name, uid, resourceVersion, finalizers } = sandbox.metadata;
  const { metadata, spec } = newSandbox(pool, idPrefix, name);
  metadata.ownerReferences = controlledBy(SANDBOX_SETS, pool);
  if (image) metadata.annotations[IMAGE_ANNOTATION] = image;
  return {
    ...sandbox,
    metadata: { ...metadata, namespace, name, uid, resourceVersion, finalizers },
    spec,
  };
}

/** Takes the next step of a recycling. */
export async function advanceRecycling(
  deps: RecycleDeps,
  sandbox: Sandbox,
  pod: Pod | undefined,
): Promise<ReconcileResult | void> {
  const step = recycleStep(sandbox, pod, poolOf(deps, sandbox), Date.now());
  switch (step.action) {
    case 'start':
      return writeStatus(deps, sandbox, {
        ...recyclingStatus('RecyclingStarted'),
        ...NO_POD,
        restoredFrom: undefined,
        restored: undefined,
      });
    case 'removePod':
      await removePod(deps, requirePod(pod));
      return { requeueAfterMs: step.againInMs };
    case 'reset': {
      const image = await runtimeImage(deps);
      const reset = await deps.sandboxes.replace(asNew(sandbox, step.pool, deps.idPrefix, image));
      const conditions = {
        RuntimeInitialized: null,
        InplaceUpdate: null,
        Upgrading: null,
        SandboxResumed: null,
      };
      return writeStatus(
        deps,
        reset,
        mergeChanges(recyclingStatus('RecyclingCompleted'), {
          lost: undefined,
          moved: undefined,
          conditions,
        }),
      );
    }
    case 'startPod':
      return startPod(deps, sandbox, pod);
    case 'retain': {
      const spec = { shutdownTime: step.shutdownTime };
      // The status only has to say that it has seen this generation.
      return writeStatus(deps, await deps.sandboxes.patch(sandbox, { spec }), {});
    }
    case 'fail':
      return writeStatus(deps, sandbox, recyclingStatus(step.reason, step.message));
    case 'delete':
      return step.inMs > 0 ? { requeueAfterMs: step.inMs } : deps.sandboxes.delete(sandbox);
  }
}

/**
 * Turns a request for recycling down for good. Left standing, it would wipe a paused sandbox when
 * that is resumed.
 */
export async function rejectRecycling(deps: StatusDeps, sandbox: Sandbox): Promise<void> {
  const { observedGeneration } = sandbox.status ?? {};
  await writeStatus(deps, sandbox, {
    observedGeneration,
    conditions: { Recycling: recyclingRejection(sandbox) },
  });
  await deps.sandboxes.update(sandbox, () => ({
    metadata: { annotations: { [ANNOTATION.cleanup]: null } },
  }));
}

async function startPod(deps: RecycleDeps, sandbox: Sandbox, pod: Pod | undefined) {
  const { change, isReady, failure, isLate, againInMs } = await replacePod(
    deps,
    sandbox,
    pod,
    POD_TIMEOUT_MS,
  );
  const next: StatusChange = isReady
    ? {
        phase: 'Running',
        recycledCount: (sandbox.status?.recycledCount ?? 0) + 1,
        conditions: { Recycling: { holds: true, reason: 'RecyclingSucceeded' } },
      }
    : recyclingStatus(
        isLate ? 'RecyclingTimeout' : failure ? 'RecyclingFailed' : 'RecyclingCompleted',
        failure,
      );
  await writeStatus(deps, sandbox, mergeChanges(change, next));
  return { requeueAfterMs: againInMs };
}
