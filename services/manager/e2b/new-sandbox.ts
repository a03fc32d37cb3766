import { z } from 'zod';
import { PORTS } from '../../../crds/ports.ts';
import { hasNetworkRules } from '../../domain/network/network-request.ts';
import { EnvVars } from '../../domain/sandbox/annotation-limits.ts';
import { changesAnything } from '../../domain/sandbox/claim/override.ts';
import type { ClaimRequest } from '../../domain/sandbox/claim/request.ts';
import { DomainError } from '../../platform/errors.ts';
import { MAX_MOUNTS, MountPath } from '../../protocol/agent/mounts.ts';
import { EXTENSION, readExtensions, readIdleTimeout, readMounts } from '../extensions.ts';
import { autoPauseFields } from '../use-cases/create.ts';
import type { VolumeMount } from '../volumes/volumes.ts';
import {
  refuseUnread,
  retentionSeconds,
  templateName,
  WAIT_MS,
  type TimeoutRule,
} from './fields.ts';
import { IamField } from './iam.ts';
import { readEgress, readSecurityRules, SECURITY_RULES } from './network.ts';

/** Metadata is kept in annotations, of which an object may have 256 KiB. */
const MAX_METADATA_KIB = 32;

const Metadata = z
  .record(z.string(), z.string())
  .refine(
    (map) => Buffer.byteLength(JSON.stringify(map)) <= MAX_METADATA_KIB * 1024,
    `must be at most ${MAX_METADATA_KIB} KiB`,
  );

const MAX_HTTPS_PORTS = 128;

const HttpsPorts = z
  .array(
    z
      .int()
      .min(1)
      .max(65535)
      .refine((port) => port !== PORTS.sandbox.runtime, "cannot be the runtime's own port"),
  )
  .max(MAX_HTTPS_PORTS)
  .transform((ports) => (ports.length > 0 ? [...new Set(ports)] : undefined));

const NewSandbox = z.looseObject({
  templateID: z.string().min(1).max(512),
  timeout: z.int().min(0).nullish(),
  cpuCount: z.int().min(1).nullish(),
  memoryMB: z.int().min(1).nullish(),
  metadata: Metadata.nullish(),
  envVars: EnvVars.nullish(),
  secure: z.boolean().nullish(),
  iam: IamField.nullish(),
  allow_internet_access: z.boolean().nullish(),
  network: z
    .looseObject({
      allowPublicTraffic: z.boolean().nullish(),
      exposeLocalhostPorts: z.boolean().nullish(),
      httpsPorts: HttpsPorts.nullish(),
      maskRequestHost: z
        .string()
        .max(300)
        .regex(/^([\w.:[\]-]|\$\{PORT\})*$/, 'must be a host, with an optional port or ${PORT}')
        .nullish(),
    })
    .nullish(),
  volumeMounts: z
    .array(z.strictObject({ name: z.string().min(1).max(253), path: MountPath }))
    .max(MAX_MOUNTS)
    .nullish(),
  autoPause: z.boolean().nullish(),
  autoPauseMemory: z.boolean().nullish(),
  autoResume: z.strictObject({ enabled: z.boolean().nullish() }).nullish(),
  pausedRetentionSeconds: retentionSeconds.nullish(),
  // The SDKs start these servers themselves, by a command. The options hold credentials, and are dropped here.
  mcp: z
    .record(z.string(), z.unknown())
    .nullish()
    .transform(() => undefined),
});

/** How `POST /sandboxes` and `POST /v2/sandboxes` differ. */
export const CREATE_RULES = {
  v1: { defaultTimeoutSeconds: 15, alwaysSecure: false },
  v2: { defaultTimeoutSeconds: 300, alwaysSecure: true },
} as const;

/** Reads the body of a create. The volumes that it names are still to be looked up. */
export function readNewSandbox(
  body: unknown,
  rules: (typeof CREATE_RULES)[keyof typeof CREATE_RULES],
  timeoutMs: TimeoutRule,
  now: number,
): Omit<ClaimRequest, 'id' | 'owner'> & { volumeMounts: VolumeMount[] } {
  const {
    templateID,
    timeout,
    cpuCount,
    memoryMB,
    metadata: given,
    envVars,
    secure,
    iam,
    allow_internet_access,
    network,
    volumeMounts,
    autoPause,
    autoPauseMemory,
    autoResume,
    pausedRetentionSeconds,
    ...unread
  } = NewSandbox.parse(body);
  const { allowPublicTraffic, exposeLocalhostPorts, maskRequestHost, httpsPorts, ...egress } =
    network ?? {};
  refuseUnread(unread);

  // The rules may hold credentials, so they are sealed, and not kept with the other metadata.
  const { [SECURITY_RULES]: securityRules, ...metadata } = given ?? {};
  const networkRules = {
    ...readEgress(egress, allow_internet_access, 'network.'),
    securityRules: readSecurityRules(securityRules),
  };
  const { keys, labels, annotations } = readExtensions(metadata);
  const init = !keys['skip-init-runtime'];
  const isSecure = init && (rules.alwaysSecure || secure !== false);
  if (!init && Object.keys(envVars ?? {}).length > 0) {
    throw new DomainError(
      'invalid',
      `envVars cannot be delivered with ${EXTENSION}skip-init-runtime`,
    );
  }
  if (!init && exposeLocalhostPorts === false) {
    throw new DomainError(
      'invalid',
      `exposeLocalhostPorts: false cannot be delivered with ${EXTENSION}skip-init-runtime`,
    );
  }
  if (allowPublicTraffic === false && !isSecure) {
    throw new DomainError(
      'invalid',
      'allowPublicTraffic: false needs a secure sandbox, or its runtime would be open to all',
    );
  }

  const { 'sandbox-name': name, 'sandbox-generate-name': prefix } = keys;
  if (name && prefix) {
    throw new DomainError('invalid', 'sandbox-name and sandbox-generate-name exclude each other');
  }

  const { 'claim-timeout-seconds': claimMs, 'wait-ready-timeout-seconds': waitReadyMs } = keys;
  const hasOwnLimit = claimMs !== undefined || waitReadyMs !== undefined;
  if ((cpuCount && keys['cpu-limit']) || (memoryMB && keys['memory-limit'])) {
    const message =
      'cpuCount and cpu-limit exclude each other, and so do memoryMB and memory-limit';
    throw new DomainError('invalid', message);
  }
  const override = {
    image: keys.image,
    requests: { cpu: keys['cpu-request'], memory: keys['memory-request'] },
    limits: {
      cpu: cpuCount ? `${cpuCount}` : keys['cpu-limit'],
      memory: memoryMB ? `${memoryMB}Mi` : keys['memory-limit'],
    },
  };
  const lifeMs = keys['never-timeout']
    ? Infinity
    : timeoutMs(timeout || undefined, rules.defaultTimeoutSeconds);
  const retention =
    keys['reserve-paused-sandbox-duration'] ??
    keys['reserve-paused-sandbox-for'] ??
    pausedRetentionSeconds;
  const pausing = autoPauseFields(
    {
      pausesAtTimeout: autoPause === true,
      keepsMemory: autoPauseMemory !== false,
      resumesOnTraffic: autoResume?.enabled === true,
      retention: retention ?? undefined,
      idleTimeout: readIdleTimeout(metadata),
    },
    lifeMs,
  );
  return {
    via: 'e2b',
    template: templateName(templateID),
    hasDefaultTag: templateName(templateID) !== templateID,
    naming: (name ?? prefix) ? { name, prefix } : undefined,
    timeoutMs: lifeMs,
    ...pausing,
    envVars: envVars ?? {},
    metadata,
    labels,
    annotations: { ...annotations, ...pausing.annotations },
    override: changesAnything(override) ? override : undefined,
    init,
    secure: isSecure,
    public: allowPublicTraffic ?? true,
    hidesLoopback: exposeLocalhostPorts === false || undefined,
    maskRequestHost: maskRequestHost || undefined,
    httpsPorts: httpsPorts ?? undefined,
    workloadTokens: iam ?? undefined,
    network: hasNetworkRules(networkRules) ? networkRules : undefined,
    mounts: readMounts(keys),
    volumeMounts: volumeMounts ?? [],
    createOnNoStock: keys['create-on-no-stock'],
    deadline: now + (claimMs ?? (hasOwnLimit ? Infinity : WAIT_MS)),
    waitReadyMs: waitReadyMs ?? Infinity,
    keepFailedMs:
      keys['reserve-failed-sandbox-for'] ?? (keys['reserve-failed-sandbox'] ? Infinity : 0),
  };
}
