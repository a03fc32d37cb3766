import type { V1PodTemplateSpec } from '@kubernetes/client-node';
import { ANNOTATION, LABEL } from '../../../crds/labels.ts';
import type { SandboxUpdateOps } from '../../../crds/sandbox-update-ops.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { resolveBlueprint, type Templates } from '../../domain/sandbox/blueprint.ts';
import type { SandboxDeps } from '../../domain/sandbox/deps.ts';
import { lifecycleOf } from '../../domain/sandbox/lifecycle.ts';
import { messageOf } from '../../platform/errors.ts';
import type { Index } from '../../platform/kube/cache.ts';
import type { Patch } from '../../platform/kube/client.ts';
import { hasStatus, ignoring } from '../../platform/kube/errors.ts';
import { upgradePolicyOn, whyUnsavable } from '../sandbox/upgrade-policy.ts';
import { emptyDirsIn } from '../saved-state/empty-dirs.ts';
import { patchTemplate, strategicMerge } from './patch.ts';
import {
  classifyTarget,
  isBegunBy,
  outcomeOn,
  UPDATE_SUCCEEDED,
  type TargetState,
} from './plan.ts';

type TargetDeps = Pick<SandboxDeps, 'sandboxes' | 'templates'>;

const BY_UPDATE: Index<Sandbox> = ({ metadata }) => {
  const uid = metadata.annotations?.[ANNOTATION.updateUid];
  return uid ? [uid] : [];
};

const begunBy = ({ sandboxes }: TargetDeps, { metadata }: SandboxUpdateOps): Sandbox[] => [
  ...sandboxes.find(BY_UPDATE, metadata.uid),
];

/** Brings the cache up to date for the operation's namespace. An uninstall may have taken the kind. */
export async function refreshTargets(
  { sandboxes }: TargetDeps,
  { metadata }: SandboxUpdateOps,
): Promise<void> {
  await sandboxes.search({ namespace: metadata.namespace }).catch(ignoring(404));
}

/**
 * Begins a sandbox's update, or notes on it why that was refused. The write requires the version
 * that the plan was made from.
 */
export async function beginUpdate(
  { sandboxes, templates }: TargetDeps,
  ops: SandboxUpdateOps,
  sandbox: Sandbox,
) {
  const refuse = (error: unknown) => sandboxes.patch(sandbox, refusalPatch(ops, messageOf(error)));
  let next;
  try {
    next = withUpdateBegun(ops, sandbox, templates);
  } catch (error) {
    return refuse(error);
  }
  return sandboxes.replace(next).catch((error: unknown) => {
    if (hasStatus(error, 400, 403, 413, 422)) return refuse(error);
    throw error;
  });
}

/** Writes down the outcome on each sandbox that has one. */
export async function recordOutcomes(deps: TargetDeps, ops: SandboxUpdateOps): Promise<void> {
  for (const sandbox of begunBy(deps, ops)) {
    await deps.sandboxes.update(sandbox, (current) =>
      outcomePatch(current, classifyTarget(ops, current, deps.templates, Date.now())),
    );
  }
}

/** Takes a deleted operation's marks off its sandboxes. An upgrade that is under way goes on. */
export async function releaseTargets(deps: TargetDeps, ops: SandboxUpdateOps): Promise<void> {
  await refreshTargets(deps, ops);
  await recordOutcomes(deps, ops);
  for (const sandbox of begunBy(deps, ops))
    await deps.sandboxes.update(sandbox, (current) =>
      isBegunBy(ops, current) ? RELEASE_PATCH : undefined,
    );
}

const MAX_REFUSAL_CHARS = 1024;

/** The labels and annotations that tie a sandbox to an operation. */
function marksOf({ metadata }: SandboxUpdateOps, refusal?: string) {
  return {
    labels: { [LABEL.updateOps]: metadata.name, [LABEL.upgradeFailed]: refusal ? 'true' : null },
    annotations: {
      [ANNOTATION.updateUid]: metadata.uid,
      [ANNOTATION.updateOutcome]: refusal?.slice(0, MAX_REFUSAL_CHARS) ?? null,
    },
  };
}

/**
 * Why a patch would lose an emptyDir's files. An operation that names no strategy has not said that
 * any file may go.
 */
function whyVolumeIsLost(before: V1PodTemplateSpec, after: V1PodTemplateSpec): string | undefined {
  const kept = emptyDirsIn(after);
  const lost = emptyDirsIn(before).find((name) => !kept.includes(name));
  return (
    lost &&
    `The patch drops the emptyDir "${lost}" with its files. To keep all others, name the strategy CheckpointRestore`
  );
}

/** The Sandbox as it is written to begin its update. Throws if the patch does not fit, or would lose files unasked. */
export function withUpdateBegun(
  ops: SandboxUpdateOps,
  sandbox: Sandbox,
  templates: Templates,
): Sandbox {
  const { patch, lifecycle, updateStrategy } = ops.spec;
  const spec = { ...resolveBlueprint(sandbox, templates).spec, lifecycle };
  const patched = patchTemplate(spec.template, patch);
  const policy = upgradePolicyOn(sandbox, ops);
  const refusal =
    policy.type !== 'Recreate' &&
    (whyUnsavable(sandbox) || (!updateStrategy?.type && whyVolumeIsLost(spec.template, patched)));
  if (refusal) throw new Error(refusal);
  spec.template = patched;
  spec.upgradePolicy = policy;
  delete spec.templateRef;
  if (!lifecycle) delete spec.lifecycle;

  const metadata = marksOf(ops);
  const wake = lifecycleOf(sandbox).kind === 'paused' && { [ANNOTATION.upgradeResume]: 'true' };
  Object.assign(metadata.annotations, wake);
  return { ...strategicMerge(sandbox, { metadata }), spec };
}

/** Counts a Sandbox as failed, and leaves its spec as it is. */
export const refusalPatch = (ops: SandboxUpdateOps, why: string): Patch<Sandbox> => ({
  metadata: marksOf(ops, why),
});

/** What is still to be written to a Sandbox that has the operation's marks. */
export function outcomePatch(sandbox: Sandbox, state: TargetState): Patch<Sandbox> | undefined {
  if (state === 'updated' && !outcomeOn(sandbox)) {
    const labels = { [LABEL.upgradeFailed]: null };
    const annotations = {
      [ANNOTATION.updateOutcome]: UPDATE_SUCCEEDED,
      [ANNOTATION.upgradeResume]: null,
    };
    return { metadata: { labels, annotations }, spec: { upgradePolicy: null } };
  }
  if (state === 'failed' && !sandbox.metadata.labels?.[LABEL.upgradeFailed])
    return { metadata: { labels: { [LABEL.upgradeFailed]: 'true' } } };
}

/** Takes a deleted operation's marks off a sandbox. */
const RELEASE_PATCH: Patch<Sandbox> = {
  metadata: {
    labels: { [LABEL.updateOps]: null },
    annotations: { [ANNOTATION.updateUid]: null, [ANNOTATION.updateOutcome]: null },
  },
};
