import { ANNOTATION, LABEL, STATE_ANNOTATION } from '../../../crds/labels.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { DEFAULT_TAG } from '../../domain/builds/templates.ts';
import { selectedKeys } from '../../domain/network/selected-keys.ts';
import type { Quotas } from '../../domain/quota/quotas.ts';
import { isCheckpointId } from '../../domain/sandbox/checkpoint.ts';
import { discardSandbox, type Claims } from '../../domain/sandbox/claim/claims.ts';
import type { ClaimRequest } from '../../domain/sandbox/claim/request.ts';
import { FOREVER_MS, parseRetentionMs, retentionMsOf } from '../../domain/sandbox/deadlines.ts';
import { stateOf } from '../../domain/sandbox/lifecycle.ts';
import { holdsAddress } from '../../domain/sandbox/pod.ts';
import { isTemplate } from '../../domain/sandbox/pool.ts';
import { DomainError } from '../../platform/errors.ts';
import type { Cache, Index } from '../../platform/kube/cache.ts';
import type { Service } from '../../platform/kube/resources.ts';
import { keyOf } from '../../platform/kube/resources.ts';
import type { PrivateImages } from '../builds/images.ts';
import { resolveBuiltTemplate } from '../builds/resolve.ts';
import { EXTENSION } from '../extensions.ts';
import type { ApiKey } from '../keys/api-key.ts';
import { measureCreate } from '../metrics.ts';
import { resolveShared } from '../shared-templates/resolve.ts';
import type { SharingDeps } from '../shared-templates/warm-pools.ts';
import {
  findSnapshots,
  knownSnapshot,
  parseReference,
  refuseAmbiguous,
} from '../snapshot-catalog.ts';
import { poolOfSnapshot, toCloneRequest } from '../snapshots.ts';
import type { TrafficToken, TrafficTokens } from '../traffic-tokens.ts';
import { whileVolumesHeld, type Volumes } from '../volumes/volumes.ts';
import { requireStateRoom, type StorageUsageDeps } from './storage-usage.ts';

/** What a create works with. */
export interface CreateDeps extends SharingDeps, Pick<StorageUsageDeps, 'stateLimits'> {
  readonly claims: Claims;
  readonly quotas: Quotas;
  readonly trafficTokens: TrafficTokens;
  readonly privateImages: PrivateImages;
  /** Undefined when the config names no StorageClass for them. */
  readonly volumes?: Volumes;
  /** The cluster's Services, which a team's sandbox must not join. */
  readonly services: Cache<Service>;
  /** Label keys that teams may set though network rules or Services select on them. */
  readonly teamLabels: readonly string[];
}

/** A sandbox for its owner, with a new token for its ports if they are private. */
export interface SandboxAccess {
  readonly sandbox: Sandbox;
  readonly trafficToken?: TrafficToken;
}

/** Makes a sandbox from the pool, the built template, the snapshot or the shared template that the request names. */
export async function createSandbox(
  deps: CreateDeps,
  key: ApiKey,
  request: ClaimRequest,
  signal: AbortSignal,
): Promise<SandboxAccess> {
  const resolved = await resolveOtherwise(
    deps,
    key,
    await resolveBuiltTemplate(deps, key, request),
  );
  return claimSandbox(deps, key, resolved, signal);
}

/**
 * Claims a sandbox for a request whose pool or snapshot is settled. Meanwhile it holds the request's
 * volumes, and room in the key's quota.
 */
export async function claimSandbox(
  deps: CreateDeps,
  key: ApiKey,
  request: ClaimRequest,
  signal: AbortSignal,
): Promise<SandboxAccess> {
  const { claims, quotas, volumes } = deps;
  refuseSelectedLabels(deps, request);
  requireStateRoom(deps, key);
  const claimWithinQuota = () =>
    quotas.creating(key, request, (admitted) =>
      claims.claim({ ...admitted, ownerTeam: key.team.name }, signal),
    );
  const sandbox = await measureCreate(request, () =>
    whileVolumesHeld(volumes, request, signal, claimWithinQuota),
  );
  return grantAccess(deps, sandbox);
}

/** Finishes a create whose manager died after the claim's write. Undefined if it never got that far. */
export async function recoverSandbox(
  deps: CreateDeps,
  request: ClaimRequest,
  signal: AbortSignal,
): Promise<SandboxAccess | undefined> {
  const found = await deps.sandboxes.search({ labelSelector: `${LABEL.claimId}=${request.id}` });
  const sandbox = found.find(
    (each) =>
      stateOf(each, Date.now()) !== 'dead' &&
      (request.override || holdsAddress(deps.pods.get(keyOf(each)), each)),
  );
  return sandbox && grantAccess(deps, await deps.claims.finish(sandbox, request, signal));
}

/**
 * Leaves a request for a pool as it is, and turns one for a snapshot's name or ID into one for a clone.
 * A name that the team has for neither may be a shared template's.
 */
async function resolveOtherwise(
  deps: CreateDeps,
  key: ApiKey,
  request: ClaimRequest,
): Promise<ClaimRequest> {
  const { template, owner } = request;
  // `<name>:default` is the very ID that the snapshot was given, and a pool has no tags.
  const isSnapshotId = request.hasDefaultTag && knownSnapshot(deps, owner, { name: template });
  if (request.pool || (isTemplate(deps, template, request.namespace) && !isSnapshotId)) {
    refuseAmbiguous(deps, owner, { name: template });
    return withoutCloneOptions(request);
  }
  const { name, tag = DEFAULT_TAG } = parseReference(template);
  // A name may have just gone to a newer snapshot, so only an ID is taken from the cache.
  const known = isCheckpointId(name) ? knownSnapshot(deps, owner, { name, tag }) : undefined;
  const [snapshot] =
    known && poolOfSnapshot(deps, known) ? [known] : await findSnapshots(deps, key, { name, tag });
  if (snapshot) return toCloneRequest(deps, request, snapshot);
  const shared = await resolveShared(deps, key, request);
  if (shared) return withoutCloneOptions(shared);
  const message = `Template '${template}' not found: no SandboxSet or snapshot has that name, and none is shared under it`;
  throw new DomainError('notFound', message);
}

/** Refuses what only a request for a clone may have. */
function withoutCloneOptions(request: ClaimRequest): ClaimRequest {
  const { metadata, naming } = request;
  if (STATE_ANNOTATION.restoreMemory in metadata) {
    const message = `${STATE_ANNOTATION.restoreMemory} is only for a sandbox that is made from a snapshot`;
    throw new DomainError('invalid', message);
  }
  if (!naming) return request;
  const field = naming.name ? 'sandbox-name' : 'sandbox-generate-name';
  const message = `${EXTENSION}${field} is only for a sandbox that is made from a snapshot`;
  throw new DomainError('invalid', message);
}

/**
 * Refuses a team the labels that network rules or Services select on. One could open a private range
 * to its sandbox, or bring it a security profile's credentials or a Service's traffic.
 */
function refuseSelectedLabels(
  { policies, services, teamLabels }: CreateDeps,
  { namespace, labels }: ClaimRequest,
): void {
  const wanted = Object.keys(labels).filter((key) => !teamLabels.includes(key));
  if (!namespace || wanted.length === 0) return;
  const selected = selectedKeys(policies, namespace);
  for (const key of wanted) {
    const [service] = services.find(BY_SELECTED_LABEL, `${namespace} ${key}=${labels[key]}`);
    if (!service && !selected.has(key)) continue;
    const who = service ? 'A Service selects' : 'Network rules select';
    const message = `${who} on the label "${key}". A team can set it only if it is in manager.teamLabels`;
    throw new DomainError('forbidden', message);
  }
}

const BY_SELECTED_LABEL: Index<Service> = ({ metadata, spec }) =>
  Object.entries(spec?.selector ?? {}).map((label) => `${metadata.namespace} ${label.join('=')}`);

/** Issues a new sandbox's traffic token. If that fails, the sandbox is discarded. */
async function grantAccess(deps: CreateDeps, sandbox: Sandbox): Promise<SandboxAccess> {
  try {
    return { sandbox, trafficToken: await deps.trafficTokens.issue(sandbox) };
  } catch (error) {
    await discardSandbox(deps, sandbox, 0);
    throw error;
  }
}

/** When a new sandbox pauses and resumes by itself. */
interface AutoPauseOptions {
  /** Whether its timeout pauses it, and does not kill it. */
  readonly pausesAtTimeout: boolean;
  /** Whether such a pause keeps its processes. */
  readonly keepsMemory: boolean;
  /** Whether traffic to its ports resumes it. */
  readonly resumesOnTraffic: boolean;
  /** How long it is kept while paused: a Go duration, or `forever`. @default forever */
  readonly retention?: string;
  /** How long it may be idle before it is paused, as a Go duration. @default no limit */
  readonly idleTimeout?: string;
}

/** The fields of a claim's request that carry those options. */
export function autoPauseFields(
  { pausesAtTimeout, keepsMemory, resumesOnTraffic, retention, idleTimeout }: AutoPauseOptions,
  timeoutMs: number,
): Pick<ClaimRequest, 'keepPausedMs' | 'annotations' | 'spec'> {
  const pauseTimeout = timeoutMs === Infinity ? undefined : `${timeoutMs / 1000}s`;
  const autoPausePolicy = {
    ...(idleTimeout && { pause: { whenIdle: { after: idleTimeout } } }),
    ...(resumesOnTraffic && { resume: { onIngressTraffic: { pauseTimeout } } }),
  };
  return {
    keepPausedMs: pausesAtTimeout ? parseRetentionMs(retention ?? 'forever') : undefined,
    annotations: {
      ...(retention && { [ANNOTATION.retention]: retention }),
      ...(!keepsMemory && { [ANNOTATION.autoPauseMemory]: 'false' }),
    },
    spec: Object.keys(autoPausePolicy).length > 0 ? { autoPausePolicy } : undefined,
  };
}

/** How long a sandbox is kept while it is paused. Undefined is for ever. */
export function retentionSecondsOf(sandbox: Sandbox): number | undefined {
  const ms = retentionMsOf(sandbox) ?? FOREVER_MS;
  const isLimited = sandbox.spec.shutdownTime !== undefined && ms < FOREVER_MS;
  return isLimited ? Math.ceil(ms / 1000) : undefined;
}
