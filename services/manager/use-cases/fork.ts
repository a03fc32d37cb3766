import { randomUUID } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { ANNOTATION, STATE_ANNOTATION } from '../../../crds/labels.ts';
import type { SandboxTemplate } from '../../../crds/sandbox-template.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { DEFAULT_TAG } from '../../domain/builds/templates.ts';
import { readNetworkRequest } from '../../domain/network/network-request.ts';
import { resolveBlueprint } from '../../domain/sandbox/blueprint.ts';
import { requireClaim } from '../../domain/sandbox/claim-record.ts';
import { discardSandbox } from '../../domain/sandbox/claim/claims.ts';
import type { ClaimRequest } from '../../domain/sandbox/claim/request.ts';
import { templateOf } from '../../domain/sandbox/pool.ts';
import type { Keyring } from '../../platform/crypto/keyring.ts';
import { EXTENSION, readExtensions, readIdleTimeout } from '../extensions.ts';
import { namespaceOf, type ApiKey } from '../keys/api-key.ts';
import type { RequestLimiter } from '../request-limiter.ts';
import {
  newCloneTemplate,
  refuseEmptyClaims,
  toCloneRequest,
  type Snapshot,
} from '../snapshots.ts';
import { dropSnapshot, takeSnapshot, uploadSnapshot, type SaveRequest } from '../take-snapshot.ts';
import {
  autoPauseFields,
  claimSandbox,
  retentionSecondsOf,
  type CreateDeps,
  type SandboxAccess,
} from './create.ts';

/** How long the clean-up waits after a fork, to leave the CPU to its children's first commands. */
const DROP_AFTER_MS = 100;

/** What a fork works with. */
export interface ForkDeps extends CreateDeps {
  readonly limiter: RequestLimiter;
}

export interface ForkRequest extends Pick<SaveRequest, 'memory'> {
  /** How many children to make. */
  readonly count: number;
  /** How long each child lives. */
  readonly timeoutMs: number;
}

type Children = PromiseSettledResult<SandboxAccess>[];

/**
 * Makes new sandboxes that have a sandbox's files, processes and settings. It saves the source once, as a
 * snapshot that nobody else sees, and claims a clone of that for each child.
 *
 * It throws if the source cannot be saved. After that each child succeeds or fails by itself.
 */
export async function forkSandbox(
  deps: ForkDeps,
  key: ApiKey,
  source: Sandbox,
  request: ForkRequest,
  signal: AbortSignal,
): Promise<Children> {
  const { count, timeoutMs, memory } = request;
  const child = describeChild(deps.keyring, key, source, request);
  refuseEmptyClaims(resolveBlueprint(source, deps.templates).spec, child.metadata);
  // Every child listens to the one signal.
  setMaxListeners(0, signal);

  async function claimChildren(snapshot: Snapshot): Promise<Children> {
    let uploading: Promise<void> | undefined;
    const fork = {
      template: newCloneTemplate(deps, source, snapshot.checkpoint) as SandboxTemplate,
      upload: () => (uploading ??= uploadSnapshot(deps, snapshot, signal)),
      restoresMemory: memory || undefined,
    };
    async function claimChild(): Promise<SandboxAccess> {
      const clone = await toCloneRequest(deps, { ...child, id: randomUUID() }, snapshot, fork);
      // Each child counts as a request, so that one call cannot get round the key's limit.
      return deps.limiter.during(key, () => claimSandbox(deps, key, clone, signal));
    }
    const children = await Promise.allSettled(Array.from({ length: count }, claimChild));
    if (signal.aborted) {
      // Nobody would ever learn of them.
      const made = children.flatMap((each) => (each.status === 'fulfilled' ? each.value : []));
      await Promise.all(made.map(({ sandbox }) => discardSandbox(deps, sandbox, 0)));
      signal.throwIfAborted();
    }
    void sleep(DROP_AFTER_MS).then(() => dropSnapshot(deps, snapshot.checkpoint));
    return children;
  }
  const save = { owner: key.id, tag: DEFAULT_TAG, memory, isForFork: true };
  return takeSnapshot(
    deps,
    source,
    { ...save, details: { count, timeoutMs } },
    signal,
    claimChildren,
  );
}

/**
 * The extension keys that a child inherits. The others were about the source's own creation, or
 * are in its template by now.
 */
const INHERITED_KEYS = ['skip-init-runtime', 'return-sandbox-ip'].map((key) => EXTENSION + key);

const isInherited = (key: string): boolean =>
  key.startsWith(EXTENSION) ? INHERITED_KEYS.includes(key) : key !== STATE_ANNOTATION.restoreMemory;

/**
 * The request for one child: the source's metadata, privacy, network rules and way of pausing.
 * Its env vars and mounts come from the snapshot.
 */
export function describeChild(
  keyring: Keyring,
  key: ApiKey,
  source: Sandbox,
  { timeoutMs }: ForkRequest,
): Omit<ClaimRequest, 'id'> {
  const claim = requireClaim(source);
  const metadata = Object.fromEntries(
    Object.entries(claim.metadata).filter(([name]) => isInherited(name)),
  );
  const { keys, labels, annotations } = readExtensions(metadata);
  const init = !keys['skip-init-runtime'];
  const retentionSeconds = retentionSecondsOf(source);
  const autoPause = autoPauseFields(
    {
      pausesAtTimeout: !!source.spec.pauseTime,
      keepsMemory: source.metadata.annotations?.[ANNOTATION.autoPauseMemory] !== 'false',
      resumesOnTraffic: source.spec.autoPausePolicy?.resume?.onIngressTraffic !== undefined,
      retention: retentionSeconds === undefined ? undefined : `${retentionSeconds}s`,
      idleTimeout: readIdleTimeout(metadata),
    },
    timeoutMs,
  );
  return {
    via: 'e2b',
    owner: key.id,
    namespace: namespaceOf(key),
    template: templateOf(source),
    timeoutMs,
    ...autoPause,
    envVars: {},
    metadata,
    labels,
    annotations: { ...annotations, ...autoPause.annotations },
    init,
    secure: init && claim.secure,
    public: claim.public,
    hidesLoopback: claim.hidesLoopback,
    maskRequestHost: claim.maskRequestHost,
    httpsPorts: claim.httpsPorts,
    workloadTokens: claim.workloadTokens,
    network: readNetworkRequest(keyring, source),
    createOnNoStock: true,
    deadline: Infinity,
    waitReadyMs: Infinity,
    keepFailedMs: 0,
  };
}
