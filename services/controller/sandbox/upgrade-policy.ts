// An upgrade erases files only where a user wrote `Recreate`, and only for the edit that it was meant for.
import type { V1ManagedFieldsEntry } from '@kubernetes/client-node';
import { z } from 'zod';
import { ANNOTATION } from '../../../crds/labels.ts';
import type { SandboxUpdateOps } from '../../../crds/sandbox-update-ops.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { SANDBOXES, UPDATE_OPS } from '../../domain/kinds.ts';
import { limitationOf } from '../../domain/sandbox/capabilities.ts';
import { claimOf, wasClaimedByOpenKruise } from '../../domain/sandbox/claim-record.ts';
import { keyOf } from '../../platform/kube/resources.ts';
import type { SandboxReconcilerDeps } from './deps.ts';

type Policy = NonNullable<Sandbox['spec']['upgradePolicy']>;

const ATTEMPT_PREFIX = 'update-';
/** Marks an operation's policy whose type the sandbox's owner chose. */
const OWNERS_ATTEMPT_PREFIX = `${ATTEMPT_PREFIX}own-`;
/** The API server names a field's writer after its User-Agent. */
const OUR_FIELD_MANAGER = 'sandbar';

/** The failure of an upgrade that was to keep the sandbox's files, and cannot. */
export const cannotKeepFiles = (cause: string): string =>
  `Its files cannot be kept, and only the strategy Recreate gives them up. ${cause}`;

/** Why a sandbox's files cannot get into a new pod, as far as that is known before a save. */
export function whyUnsavable(sandbox: Sandbox): string | undefined {
  const limitation = limitationOf(sandbox, 'saveFiles');
  return limitation && cannotKeepFiles(limitation.cause);
}

/** The policy that the SandboxUpdateOps with that UID puts on its sandboxes. */
const upgradePolicyFor = (uid: string, spec?: SandboxUpdateOps['spec']): Policy => ({
  type: spec?.updateStrategy?.type ?? 'CheckpointRestore',
  attempt: ATTEMPT_PREFIX + uid,
});

/**
 * Whether a sandbox's owner has given its files up for any upgrade. An operation of OpenKruise's
 * leaves `Recreate` behind unasked, so only a sandbox whose claim began here counts. Nor does one
 * with hooks: they may be what carries its files across, and an operation replaces them.
 */
function ownerChoseRecreate(sandbox: Sandbox): boolean {
  const { upgradePolicy, lifecycle = {} } = sandbox.spec;
  if (upgradePolicy?.type !== 'Recreate') return false;
  if (upgradePolicy.attempt) return upgradePolicy.attempt.startsWith(OWNERS_ATTEMPT_PREFIX);
  const beganHere = !!claimOf(sandbox) && !wasClaimedByOpenKruise(sandbox);
  return beganHere && Object.keys(lifecycle).length === 0;
}

/** The policy with which an operation begins on a sandbox. One that names no strategy follows its owner's `Recreate`. */
export const upgradePolicyOn = (sandbox: Sandbox, { metadata, spec }: SandboxUpdateOps): Policy =>
  !spec.updateStrategy?.type && ownerChoseRecreate(sandbox)
    ? { type: 'Recreate', attempt: OWNERS_ATTEMPT_PREFIX + metadata.uid }
    : upgradePolicyFor(metadata.uid, spec);

/** Whether the policy is that of a deleted operation, and would now apply to the owner's own edits. */
export const hasLeftoverPolicy = ({ metadata, spec }: Sandbox): boolean =>
  !!spec.upgradePolicy?.attempt?.startsWith(ATTEMPT_PREFIX) &&
  !metadata.annotations?.[ANNOTATION.updateUid];

const TypeField = z.object({
  'f:spec': z.object({ 'f:upgradePolicy': z.object({ 'f:type': z.object({}) }) }),
});

/** Whether Sandbar alone wrote `upgradePolicy.type`, by a Sandbox's `managedFields`. */
export function isTypeWrittenByUs(entries: readonly V1ManagedFieldsEntry[] = []): boolean {
  const writers = entries.filter(({ fieldsV1 }) => TypeField.safeParse(fieldsV1).success);
  return writers.length > 0 && writers.every(({ manager }) => manager === OUR_FIELD_MANAGER);
}

/**
 * The policy that an operation asked for, where the first release wrote another. That wrote
 * `Recreate` for an operation that named no strategy too, with the bare UID as the attempt.
 */
export async function correctedPolicy(
  { kube }: Pick<SandboxReconcilerDeps, 'kube'>,
  sandbox: Sandbox,
): Promise<Policy | undefined> {
  const { type, attempt } = sandbox.spec.upgradePolicy ?? {};
  const uid = z.uuid().safeParse(attempt).data;
  if (type !== 'Recreate' || !uid) return undefined;
  // The cache drops `managedFields`.
  const stored = await kube.get(SANDBOXES, keyOf(sandbox));
  if (!isTypeWrittenByUs(stored?.metadata.managedFields)) return undefined;
  const { items } = await kube.list(UPDATE_OPS, { namespace: sandbox.metadata.namespace });
  return upgradePolicyFor(uid, items.find(({ metadata }) => metadata.uid === uid)?.spec);
}
