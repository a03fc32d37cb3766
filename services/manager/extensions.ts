// The options that a sandbox's metadata can carry, most of them OpenKruise's. A claim's record keeps
// the metadata, so a snapshot or a fork reads them again from there.
import { z } from 'zod';
import { ANNOTATION, LABEL, STATE_ANNOTATION } from '../../crds/labels.ts';
import { FOREVER_MS, parseRetentionMs } from '../domain/sandbox/deadlines.ts';
import { kubeName, OpenKruiseMount, type Mount } from '../domain/sandbox/mounts/mount.ts';
import { isReservedKey } from '../domain/sandbox/pool.ts';
import { parseDurationMs } from '../platform/duration.ts';
import { DomainError } from '../platform/errors.ts';
import { isQualifiedName, labelProblem } from '../platform/kube/labels.ts';
import { parseQuantity } from '../platform/kube/quantity.ts';
import { DNS_LABEL, nameField } from '../platform/name-rules.ts';
import { MountPath, SubPath } from '../protocol/agent/mounts.ts';

/** The prefix of OpenKruise's keys. */
export const EXTENSION = 'e2b.agents.kruise.io/';
/** Our own key, which has a sandbox paused after so long without activity. */
const IDLE_TIMEOUT = 'sandbar.dev/idle-timeout';
const LABEL_PREFIX = 'label:';

/** How long a paused sandbox is kept, as OpenKruise writes it. */
export const retention = z
  .string()
  .max(64)
  .refine(
    (text) => parseRetentionMs(text) > 0,
    'must be forever, or a positive duration such as 72h',
  );

const json = z.string().transform((text, context): unknown => {
  try {
    return JSON.parse(text.trim() || 'null');
  } catch {
    context.addIssue('must be a JSON list, such as [{"pvName": "data", "mountPath": "/data"}]');
  }
});

/** OpenKruise's metadata keys for mounts. */
const MOUNT_KEYS = {
  'csi-volume-config': json.pipe(z.array(OpenKruiseMount).nullable()).optional(),
  'csi-volume-name': kubeName.optional(),
  'csi-mount-point': MountPath.optional(),
  'csi-subpath': SubPath.optional(),
};

/** The mounts that the metadata asks for. The keys for a single mount win over the list. */
export function readMounts({
  'csi-volume-config': list,
  'csi-volume-name': pvName,
  'csi-mount-point': mountPath,
  'csi-subpath': subPath,
}: z.output<z.ZodObject<typeof MOUNT_KEYS>>): Mount[] | undefined {
  if (pvName && mountPath) return [{ pvName, mountPath, ...(subPath && { subPath }) }];
  if (!pvName && !mountPath && !subPath) return list ?? undefined;
  throw new DomainError('invalid', 'One mount takes both csi-volume-name and csi-mount-point');
}

const flag = z.enum(['true', 'false']).transform((text) => text === 'true');

/** A wait in seconds, where 0 or less is no limit. */
const waitMs = z
  .string()
  .regex(/^-?\d{1,9}$/, 'must be a whole number of seconds')
  .transform((text) => (Number(text) > 0 ? Number(text) * 1000 : Infinity));

/** How long a failed sandbox is kept. */
const keepMs = z
  .string()
  .transform((text) =>
    text === 'never' ? 0 : text === 'forever' ? Infinity : parseDurationMs(text),
  )
  .refine((ms) => ms >= 0, 'must be never, forever, or a duration such as 30m')
  .transform((ms) => (ms > FOREVER_MS ? Infinity : ms));

const amount = z
  .string()
  .refine((text) => parseQuantity(text) > 0, 'must be a positive quantity, such as 500m or 2Gi')
  .optional();

/** OpenKruise's keys, without their prefix. */
const Keys = z.object({
  'create-on-no-stock': flag.default(true),
  'claim-timeout-seconds': waitMs.optional(),
  'wait-ready-timeout-seconds': waitMs.optional(),
  'never-timeout': flag.default(false),
  'skip-init-runtime': flag.default(false),
  'return-sandbox-ip': flag.default(false),
  'reserve-failed-sandbox': flag.default(false),
  'reserve-failed-sandbox-for': keepMs.optional(),
  'reserve-paused-sandbox-duration': retention.optional(),
  'reserve-paused-sandbox-for': retention.optional(),
  'sandbox-name': nameField(DNS_LABEL).optional(),
  'sandbox-generate-name': nameField({ ...DNS_LABEL, plainEnds: ['start'] }).optional(),
  image: z.string().optional(),
  'cpu-request': amount,
  'cpu-limit': amount,
  'memory-request': amount,
  'memory-limit': amount,
  ...MOUNT_KEYS,
});

/** Keys that are kept as annotations of the same name, unless the template has its own. */
const Security = z.object({
  [ANNOTATION.jwtAuth]: z.enum(['true', 'false']).optional(),
  [ANNOTATION.agentName]: z.string().min(1).max(256).optional(),
});

/** Keys that are read when a clone is made, from the metadata that its claim keeps. */
const Cloning = z.object({
  [STATE_ANNOTATION.emptyInClones]: flag.optional(),
  [STATE_ANNOTATION.restoreMemory]: flag.optional(),
});

/** Parses part of the metadata, and names the key at fault. */
function parseKeys<T>(schema: z.ZodType<T>, given: object, prefix = ''): T {
  const { data, error } = schema.safeParse(given);
  if (!error) return data;
  const {
    path: [key, ...inner],
    message,
  } = error.issues[0]!;
  const where = inner.length > 0 ? `${inner.join('.')}: ` : '';
  throw new DomainError('invalid', `metadata "${prefix}${String(key)}": ${where}${message}`);
}

/** Whether callers are denied a key: Services and policies select on such, and Kubernetes acts on some. */
const isReserved = (key: string): boolean =>
  isReservedKey(key) ||
  /^([^/]+\.)?(kubernetes|k8s)\.io\//.test(key) ||
  key === LABEL.podTemplateHash;

function checkLabel([key, value]: [string, string]): void {
  const problem = isReserved(key) ? 'that label is reserved' : labelProblem(key, value);
  if (problem) throw new DomainError('invalid', `metadata "${LABEL_PREFIX}${key}": ${problem}`);
}

/** Checks a sandbox's metadata, and gives the options, labels and annotations that it asks for. */
export function readExtensions(metadata: Readonly<Record<string, string>>) {
  const entries = Object.entries(metadata);
  const under = (prefix: string): [string, string][] =>
    entries
      .filter(([key]) => key.startsWith(prefix))
      .map(([key, value]) => [key.slice(prefix.length), value]);

  const isKnown = (key: string) =>
    key === IDLE_TIMEOUT ||
    Object.hasOwn(Cloning.shape, key) ||
    Object.hasOwn(Security.shape, key) ||
    (key.startsWith(EXTENSION) && Object.hasOwn(Keys.shape, key.slice(EXTENSION.length)));
  const unknown = Object.keys(metadata).find(
    (key) => isReservedKey(key) && !isKnown(key) && !key.startsWith(LABEL_PREFIX),
  );
  if (unknown) {
    throw new DomainError('invalid', `Sandbar does not support the metadata key ${unknown}`);
  }

  const keys = parseKeys(Keys, Object.fromEntries(under(EXTENSION)), EXTENSION);
  parseKeys(Cloning, metadata);
  const labels = under(LABEL_PREFIX);
  labels.forEach(checkLabel);
  // Any key is kept in the claim's record. Those that Kubernetes allows also show as annotations.
  const annotations = entries.filter(([key]) => isQualifiedName(key) && !isReserved(key));
  return {
    keys,
    labels: Object.fromEntries(labels),
    annotations: { ...Object.fromEntries(annotations), ...parseKeys(Security, metadata) },
  };
}

/** The idle timeout that the metadata asks for, as a Sandbox's `autoPausePolicy` writes it. */
export function readIdleTimeout(metadata: Readonly<Record<string, string>>): string | undefined {
  const text = metadata[IDLE_TIMEOUT];
  if (text === undefined) return undefined;
  const ms = parseDurationMs(text);
  if (ms >= 1000 && ms <= FOREVER_MS) return `${Math.round(ms) / 1000}s`;
  throw new DomainError(
    'invalid',
    `metadata "${IDLE_TIMEOUT}": must be a duration from 1s to 100 years, such as 10m`,
  );
}
