import { FINALIZER } from '../../../crds/labels.ts';
import type { SandboxUpdateOps, SandboxUpdateOpsStatus } from '../../../crds/sandbox-update-ops.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { UPDATE_OPS } from '../../domain/kinds.ts';
import type { SandboxDeps } from '../../domain/sandbox/deps.ts';
import type { EventRecorder } from '../../platform/controller/events.ts';
import type { Reconciler, ReconcileResult } from '../../platform/controller/queue.ts';
import { DomainError, messageOf } from '../../platform/errors.ts';
import { BY_NAMESPACE, type Cache } from '../../platform/kube/cache.ts';
import { conditionOf } from '../../platform/kube/conditions.ts';
import { checkSelector } from '../../platform/kube/labels.ts';
import { createdAtMs, keyOf, type Key } from '../../platform/kube/resources.ts';
import { saveStatus, type Store } from '../../platform/kube/store.ts';
import { strategicMerge } from './patch.ts';
import { isBegunBy, isHalted, planUpdate, updateStatus } from './plan.ts';
import { beginUpdate, recordOutcomes, refreshTargets, releaseTargets } from './targets.ts';

/** How long an operation gathers changes of sandboxes. A pass reads every sandbox of a namespace. */
export const UPDATE_GATHER_MS = 200;

/** The keys of the operations that a sandbox matters to: those under way in its namespace, and the one that updated it. */
export const operationsAffectedBy = (
  operations: Cache<SandboxUpdateOps>,
  sandbox: Sandbox,
): Key[] =>
  [...operations.find(BY_NAMESPACE, sandbox.metadata.namespace)]
    .filter((ops) => !isUpdateOver(ops) || isBegunBy(ops, sandbox))
    .map(keyOf);

/** How often a running operation is looked at, since no event tells that a deadline has passed. */
const LOOK_AGAIN_MS = 10_000;

interface UpdateDeps extends Pick<SandboxDeps, 'sandboxes' | 'templates'> {
  readonly operations: Store<SandboxUpdateOps>;
  readonly events: EventRecorder;
}

/** Makes the reconciler that carries out SandboxUpdateOps. */
export function updateReconciler(deps: UpdateDeps): Reconciler {
  const { operations, sandboxes, templates } = deps;
  const controllerStartedAt = Date.now();
  // A write that failed may still have begun an upgrade, and the watch may not have told us yet.
  const miscounted = new Set<Key>();

  const planFor = (ops: SandboxUpdateOps) =>
    planUpdate(ops, {
      sandboxes: sandboxes.find(BY_NAMESPACE, ops.metadata.namespace),
      templates,
      controllerStartedAt,
      hasSuccessor: hasSuccessor(ops, operations),
      now: Date.now(),
    });

  async function advance(key: Key, ops: SandboxUpdateOps): Promise<ReconcileResult> {
    let plan = planFor(ops);
    // The cache may lack a sandbox that was made just before the operation.
    if (
      miscounted.has(key) ||
      ops.status?.phase === 'Pending' ||
      isUpdateOver({ ...ops, ...plan })
    ) {
      await refreshTargets(deps, ops);
      miscounted.delete(key);
      plan = planFor(ops);
    }
    // Whoever sees a final phase finds the sandboxes settled, yet a refused write cannot hold it up.
    await recordOutcomes(deps, ops).finally(() => report(deps, ops, plan.status));
    for (const sandbox of plan.begin) {
      await beginUpdate(deps, ops, sandbox).catch((error: unknown) => {
        miscounted.add(key);
        throw error;
      });
    }
    return { requeueAfterMs: LOOK_AGAIN_MS };
  }

  return async (key) => {
    const ops = operations.get(key);
    if (!ops) return {};
    const { deletionTimestamp, finalizers = [] } = ops.metadata;
    const isProtected = finalizers.includes(FINALIZER.updateOps);
    if (deletionTimestamp) {
      if (!isProtected) return {};
      await releaseTargets(deps, ops);
      const others = finalizers.filter((each) => each !== FINALIZER.updateOps);
      await operations.patch(ops, { metadata: { finalizers: others } });
      miscounted.delete(key);
    } else if (isUpdateOver(ops)) await recordOutcomes(deps, ops);
    else if (!ops.status?.phase) await report(deps, ops, admit(deps, ops));
    else if (isProtected) return advance(key, ops);
    else
      await operations.patch(ops, {
        metadata: { finalizers: [...finalizers, FINALIZER.updateOps] },
      });
    return {};
  };
}

/**
 * The first status of an operation. It repeats the webhook's check, since that fails open. Of two
 * new operations, the earlier write wins.
 */
function admit({ operations }: UpdateDeps, ops: SandboxUpdateOps): SandboxUpdateOpsStatus {
  const { namespace, resourceVersion } = ops.metadata;
  const earlier = [...operations.find(BY_NAMESPACE, namespace)].filter(
    ({ metadata, status }) =>
      status?.phase || Number(metadata.resourceVersion) < Number(resourceVersion),
  );
  try {
    checkUpdate(ops, undefined, earlier);
    return updateStatus(ops, 'Pending', { reason: 'Accepted' }, Date.now());
  } catch (error) {
    return updateStatus(
      ops,
      'Failed',
      { reason: 'Refused', message: messageOf(error) },
      Date.now(),
    );
  }
}

async function report(
  { operations, events }: UpdateDeps,
  ops: SandboxUpdateOps,
  status: SandboxUpdateOpsStatus,
) {
  await saveStatus(operations, ops, status);
  const { phase } = status;
  if (phase === ops.status?.phase || phase === 'Pending') return;
  const { message } = conditionOf({ status }, 'Progressing')!;
  events.record(UPDATE_OPS, ops, { reason: phase!, message, warning: phase === 'Failed' });
}

/** Whether an operation has completed or failed. */
const isUpdateOver = ({ status }: SandboxUpdateOps): boolean =>
  status?.phase === 'Completed' || status?.phase === 'Failed';

/** Whether the namespace has a later operation than this one. */
function hasSuccessor(ops: SandboxUpdateOps, operations: Cache<SandboxUpdateOps>): boolean {
  const isLater = (other: SandboxUpdateOps): boolean =>
    other.metadata.uid !== ops.metadata.uid &&
    // Creation times are whole seconds, and of two that are as old, the later has not halted yet.
    (createdAtMs(other) > createdAtMs(ops) || (!isUpdateOver(other) && !isHalted(other)));
  return [...operations.find(BY_NAMESPACE, ops.metadata.namespace)].some(isLater);
}

/** Throws for the faults that the CRD's own rules cannot see. */
export function checkUpdate(
  { metadata, spec }: SandboxUpdateOps,
  old: SandboxUpdateOps | undefined,
  othersInNamespace: Iterable<SandboxUpdateOps>,
): void {
  // The CRD keeps what is checked here from changing, and a faulty operation must stay deletable.
  if (old) return;
  checkSelector(spec.selector);
  const stray = Object.keys(spec.patch ?? {}).find((key) => !/^(metadata$|spec$|\$)/.test(key));
  if (stray) {
    throw new DomainError(
      'invalid',
      `spec.patch.${stray}: the patch is for a pod template, so put it under "metadata" or "spec"`,
    );
  }
  strategicMerge({}, spec.patch ?? {});
  for (const other of othersInNamespace) {
    const { name, deletionTimestamp } = other.metadata;
    if (name === metadata.name || deletionTimestamp || isUpdateOver(other) || isHalted(other))
      continue;
    throw new DomainError(
      'conflict',
      `metadata.namespace: the SandboxUpdateOps "${name}" has not finished there. Wait for it, or delete it`,
    );
  }
}
