// A mount of a volume into a sandbox: its schema, and OpenKruise's spelling of it.
import { z } from 'zod';
import { nameField } from '../../../platform/name-rules.ts';
import { ANNOTATION } from '../../../../crds/labels.ts';
import type { Sandbox } from '../../../../crds/sandbox.ts';
import { describeIssues, DomainError } from '../../../platform/errors.ts';
import { isWithin, MAX_MOUNTS, MountPath, SubPath } from '../../../protocol/agent/mounts.ts';

/**
 * The limit on all mounts as JSON. Sealed beside the largest env vars, they still fit in a snapshot's
 * annotation.
 */
const MAX_KIB = 64;

/** The schema of a Kubernetes object's name. */
export const kubeName = nameField({ maxLength: 253, allowsUpperCase: false, signs: '-.' });

/** One volume, and where a sandbox has it. */
export const Mount = z
  .object({
    /** A PersistentVolume. Callers name it, and the operator's grants say which they may. */
    pvName: kubeName.optional(),
    /** A PersistentVolumeClaim, bound or not. No grant is asked for, so it never comes from a caller. */
    claim: z.object({ namespace: kubeName, name: kubeName }).optional(),
    mountPath: MountPath,
    subPath: SubPath.optional(),
    readOnly: z.boolean().optional(),
    /** What its owner calls the volume. */
    name: z.string().max(256).optional(),
  })
  .refine(({ pvName, claim }) => !pvName !== !claim, 'must name one volume');
export type Mount = z.output<typeof Mount>;

const Mounts = z
  .array(Mount)
  .max(MAX_MOUNTS, `a sandbox can have at most ${MAX_MOUNTS}`)
  .refine(
    (mounts) => Buffer.byteLength(JSON.stringify(mounts)) <= MAX_KIB * 1024,
    `must be at most ${MAX_KIB} KiB as JSON`,
  )
  .superRefine((mounts, context) => {
    for (const [index, { mountPath }] of mounts.entries()) {
      const other = mounts.find((each, at) => at !== index && isWithin(mountPath, each.mountPath));
      if (other) return context.addIssue(`${mountPath} overlaps ${other.mountPath}`);
    }
  });

/** A sandbox's mounts with their paths in normal form. Throws `invalid` if one is bad, or two overlap. */
export function checkMounts(mounts: readonly Mount[]): Mount[] {
  const { data, error } = z.object({ mounts: Mounts }).safeParse({ mounts });
  if (error) throw new DomainError('invalid', describeIssues(error));
  return data.mounts;
}

/** What messages call a mount's volume. */
export const mountedVolumeName = ({ name, pvName, claim }: Mount): string =>
  name ?? pvName ?? claim!.name;

/** A mount as OpenKruise's callers write it, in E2B metadata or in a SandboxClaim. */
export const OpenKruiseMount = z
  .strictObject({
    pvName: kubeName,
    mountPath: MountPath,
    subPath: SubPath.nullish(),
    readOnly: z.boolean().nullish(),
    // The caller's own label for it.
    mountID: z.string().nullish(),
    attributes: z
      .record(z.string(), z.string())
      .refine(
        (given) => Object.keys(given).length === 0,
        "Sandbar does not support it. Put the driver's settings in the PersistentVolume",
      )
      .nullish(),
  })
  .transform(({ pvName, mountPath, subPath, readOnly }): Mount => ({
    pvName,
    mountPath,
    ...(subPath && { subPath }),
    ...(readOnly && { readOnly }),
  }));

const badAnnotation = (why: string) =>
  new DomainError('invalid', `The annotation ${ANNOTATION.csiVolumes} cannot be used: ${why}`);

/** What OpenKruise mounted into a sandbox. Throws, with the cause, if we could not mount the same. */
export function parseOpenKruiseMounts({ metadata }: Sandbox): Mount[] {
  let list: unknown;
  try {
    list = JSON.parse(metadata.annotations?.[ANNOTATION.csiVolumes] || 'null');
  } catch {
    throw badAnnotation('it is not JSON');
  }
  const { data, error } = OpenKruiseMount.array().safeParse(list ?? []);
  if (error) throw badAnnotation(describeIssues(error));
  return checkMounts(data);
}
