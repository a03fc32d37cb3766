import { ANNOTATION } from '../../../crds/labels.ts';
import type { SandboxSet } from '../../../crds/sandbox-set.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { readNetworkRequest } from '../../domain/network/network-request.ts';
import { can } from '../../domain/sandbox/capabilities.ts';
import {
  accessTokenOf,
  claimedAtMs,
  contextsTokenOf,
  mountsOf,
  requireClaim,
} from '../../domain/sandbox/claim-record.ts';
import { deadlineMsOf } from '../../domain/sandbox/deadlines.ts';
import { isMoving } from '../../domain/sandbox/evacuation.ts';
import { forcedPauseOf } from '../../domain/sandbox/forced-pause.ts';
import { CLIENT_ID, idOf } from '../../domain/sandbox/id.ts';
import { lifecycleOf, shownStateOf } from '../../domain/sandbox/lifecycle.ts';
import { mountedVolumeName } from '../../domain/sandbox/mounts/mount.ts';
import { isFullyPaused } from '../../domain/sandbox/pause-depth.ts';
import { hasOurRuntime } from '../../domain/sandbox/pod.ts';
import { templateOf } from '../../domain/sandbox/pool.ts';
import type { Keyring } from '../../platform/crypto/keyring.ts';
import { parseQuantity } from '../../platform/kube/quantity.ts';
import { ENVD_VERSION } from '../../protocol/runtime/layout.ts';
import { EXTENSION } from '../extensions.ts';
import type { TrafficToken } from '../traffic-tokens.ts';
import { retentionSecondsOf, type SandboxAccess } from '../use-cases/create.ts';
import { presentEgress } from './network.ts';

/**
 * The end of a sandbox that never times out. `endAt` is required, and Python's dates stop in the
 * year 9999.
 */
const NEVER_MS = Date.UTC(9999, 0, 1);

/** Why it was paused if nobody asked, how deeply, and what is saved. */
function pauseMetadata(sandbox: Sandbox): Record<string, string> {
  if (isMoving(sandbox)) return { 'sandbar.dev/moving': 'true' };
  const memoryError = sandbox.status?.pause?.memoryError;
  const { pause, wantsPause } = lifecycleOf(sandbox);
  const savedState = pause?.savedState;
  const forced = wantsPause && forcedPauseOf(sandbox);
  return {
    ...(forced && { 'sandbar.dev/pause-reason': forced.reason }),
    ...(pause?.depth && { 'sandbar.dev/pause-depth': pause.depth }),
    ...(pause && { 'sandbar.dev/files-saved': String(savedState !== undefined) }),
    ...(pause && { 'sandbar.dev/memory-saved': String(savedState?.memory !== undefined) }),
    ...(memoryError && { 'sandbar.dev/memory-error': memoryError }),
    ...(savedState && { 'sandbar.dev/saved-at': savedState.savedAt }),
    ...(pause?.saveError && { 'sandbar.dev/save-error': pause.saveError }),
  };
}

/** When and why it last lost its memory or its files. */
function lossMetadata({ status }: Sandbox): Record<string, string> {
  return Object.fromEntries(
    Object.entries(status?.lost ?? {}).flatMap(([what, { reason, at, message }]) => [
      [`sandbar.dev/${what}-lost`, reason],
      [`sandbar.dev/${what}-lost-at`, at],
      [`sandbar.dev/${what}-lost-message`, message],
    ]),
  );
}

/**
 * The caller's metadata, with our own facts added: it is the one free field that the SDKs pass on.
 */
function presentMetadata(sandbox: Sandbox): Record<string, string> {
  const { metadata } = requireClaim(sandbox);
  const ip = metadata[`${EXTENSION}return-sandbox-ip`] === 'true' && sandbox.status?.sandboxIp;
  return {
    ...metadata,
    ...(ip && { [`${EXTENSION}sandbox-ip`]: ip }),
    ...pauseMetadata(sandbox),
    ...lossMetadata(sandbox),
  };
}

function presentRetention(sandbox: Sandbox) {
  const { shutdownTime } = sandbox.spec;
  const seconds = retentionSecondsOf(sandbox);
  return {
    pausedRetentionSeconds: seconds ?? null,
    expiresAt: seconds !== undefined && lifecycleOf(sandbox).wantsPause ? shutdownTime : null,
  };
}

/**
 * The version that is given for an image's own envd. SDKs then use only what every release of it
 * has.
 */
const UNKNOWN_ENVD_VERSION = '0.2.10';

function envdVersionOf(object: Sandbox | SandboxSet): string {
  if (!can(object, 'ownRuntime')) return UNKNOWN_ENVD_VERSION;
  if (hasOurRuntime(object)) return ENVD_VERSION;
  return (
    object.spec.template?.metadata?.annotations?.[ANNOTATION.envdVersion] ?? UNKNOWN_ENVD_VERSION
  );
}

/**
 * The size and the envd version of a sandbox, or of a pool's members. Each amount is the first
 * container's limit, else its request, else 0. A default limit shows only in a pod.
 */
export function presentMachine(object: Sandbox | SandboxSet) {
  const { limits, requests } = object.spec.template?.spec?.containers?.[0]?.resources ?? {};
  const amounts = { ...requests, ...(object as Sandbox).status?.limits, ...limits };
  const amount = (name: string, unit: number): number =>
    Math.ceil(parseQuantity(amounts[name] ?? 0) / unit) || 0;
  return {
    cpuCount: amount('cpu', 1),
    memoryMB: amount('memory', 2 ** 20),
    diskSizeMB: amount('ephemeral-storage', 2 ** 20),
    envdVersion: envdVersionOf(object),
  };
}

/**
 * A sandbox as a list shows it. Python's SDK raises on a missing field, even one that it never
 * uses.
 */
export function presentListed(sandbox: Sandbox) {
  return {
    sandboxID: idOf(sandbox),
    templateID: templateOf(sandbox),
    alias: templateOf(sandbox),
    clientID: CLIENT_ID,
    state: shownStateOf(sandbox, Date.now()) === 'paused' ? 'paused' : 'running',
    startedAt: new Date(claimedAtMs(sandbox)).toISOString(),
    endAt: new Date(Math.min(deadlineMsOf(sandbox), NEVER_MS)).toISOString(),
    metadata: presentMetadata(sandbox),
    volumeMounts: mountsOf(sandbox).map((mount) => ({
      name: mountedVolumeName(mount),
      path: mount.mountPath,
    })),
    ...presentRetention(sandbox),
    ...presentMachine(sandbox),
  };
}

/** What a pause has kept, once it is finished. */
function pauseModeOf(sandbox: Sandbox): 'full' | 'filesystem' | undefined {
  if (!isFullyPaused(sandbox, Date.now())) return undefined;
  return lifecycleOf(sandbox).pause?.keepsMemory ? 'full' : 'filesystem';
}

/** A sandbox in full, with its access token. */
export function presentSandbox(keyring: Keyring, sandbox: Sandbox) {
  const claim = requireClaim(sandbox);
  const rules = readNetworkRequest(keyring, sandbox);
  return {
    ...presentListed(sandbox),
    envdAccessToken: accessTokenOf(keyring, sandbox),
    allowInternetAccess: rules?.allowInternetAccess ?? true,
    network: {
      allowPublicTraffic: claim.public,
      exposeLocalhostPorts: claim.hidesLoopback ? false : undefined,
      maskRequestHost: claim.maskRequestHost,
      httpsPorts: claim.httpsPorts,
      ...presentEgress(rules),
    },
    pauseMode: pauseModeOf(sandbox),
    lifecycle: {
      onTimeout: sandbox.spec.pauseTime ? 'pause' : 'kill',
      autoResume: sandbox.spec.autoPausePolicy?.resume?.onIngressTraffic !== undefined,
    },
  };
}

/** The two fields that carry a private sandbox's traffic token. */
export const presentTrafficToken = ({ token, expiresAtMs }: TrafficToken) => ({
  trafficAccessToken: token,
  trafficAccessTokenExpiration: new Date(expiresAtMs).toISOString(),
});

/** A sandbox as create, connect and fork answer with it: with the token that the SDKs send to its ports. */
export const presentAccess = (keyring: Keyring, { sandbox, trafficToken }: SandboxAccess) => ({
  ...presentSandbox(keyring, sandbox),
  ...(trafficToken
    ? presentTrafficToken(trafficToken)
    : { trafficAccessToken: contextsTokenOf(keyring, sandbox) }),
});
