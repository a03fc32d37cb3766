// What a caller asks of a claim, and the one write that records it on a Sandbox.
import { ANNOTATION, LABEL, STATE_ANNOTATION } from '../../../../crds/labels.ts';
import type { SandboxTemplate } from '../../../../crds/sandbox-template.ts';
import type { Sandbox } from '../../../../crds/sandbox.ts';
import type { SavedState } from '../../../../crds/saved-state.ts';
import type { Keyring } from '../../../platform/crypto/keyring.ts';
import type { Patch } from '../../../platform/kube/client.ts';
import { networkRulesAnnotation, type NetworkRequest } from '../../network/network-request.ts';
import { traceAnnotation } from '../../trace-annotation.ts';
import { checkAnnotationsFit } from '../annotation-limits.ts';
import {
  accessTokenFor,
  accessTokenFrom,
  mountsMac,
  tokenContext,
  type AccessTokenKey,
  type ClaimRecord,
} from '../claim-record.ts';
import type { Mount } from '../mounts/mount.ts';
import type { VolumeNodes } from '../mounts/volumes.ts';
import { templatePodSpecOf } from '../pod.ts';
import type { Pool } from '../pool.ts';
import { applyOverride, type ContainerOverride } from './override.ts';

/** The longest that a sandbox may take to become ready, whatever its request says. */
const LONGEST_START_MS = 3_600_000;

/** What a clone is made from. A clone is a sandbox that starts from a Checkpoint. */
export interface CloneSource {
  /** With none, as for a build's first step, it starts with only its image. */
  readonly checkpointId?: string;
  readonly template: SandboxTemplate;
  readonly ancestors?: ClaimRecord['ancestors'];
  /** The snapshot's own pool, whose members have been restored already. */
  readonly warmPool?: Pool;
  /** `true` demands the Checkpoint's processes, and `false` takes only its files. @default if they can be had */
  readonly restoresMemory?: boolean;
  /** The Checkpoint's state. With it, a member of the source's pool may become the clone. */
  readonly state?: SavedState;
  /** For a state that is only on its node: resolves once it is in the store too. */
  readonly upload?: () => Promise<void>;
}

/** The name that a caller wants for a clone's Sandbox, or the start of that name. */
export interface CloneNaming {
  readonly name?: string;
  readonly prefix?: string;
}

/** What a caller asks a claim for. */
export interface ClaimRequest {
  /** Names this claim, so that its outcome can be looked up when a reply is lost. */
  readonly id: string;
  /** The API through which it is asked. */
  readonly via: ClaimRecord['via'];
  /** The ID of the API key, or of the SandboxClaim, that will own the sandbox. */
  readonly owner: string;
  /** The owner's team, if the owner is an API key. */
  readonly ownerTeam?: string;
  /** The name of a SandboxSet. */
  readonly template: string;
  /** The one pool to serve it from, as that was when the name was looked up. @default those named `template` */
  readonly pool?: Pool;
  /** Whether the caller wrote `:default` after it, as in the ID of a snapshot. */
  readonly hasDefaultTag?: boolean;
  /** The namespace in which to look for the template. @default all */
  readonly namespace?: string;
  /** Makes the sandbox from a Checkpoint, and not from `template`. */
  readonly clone?: CloneSource;
  readonly naming?: CloneNaming;
  /** Whether the member is to become the clone, and has yet to be restored. The claim works it out. */
  readonly replacesMember?: boolean;
  /** How long the sandbox lives. Infinity for one that never times out. */
  readonly timeoutMs: number;
  /** Makes the timeout a pause, after which the sandbox is kept this long. */
  readonly keepPausedMs?: number;
  /** Whether its sandbox will be given a `pauseTime` after the claim. */
  readonly pausesLater?: boolean;
  /** Further fields of the Sandbox. */
  readonly spec?: Patch<Sandbox['spec']>;
  readonly envVars: Readonly<Record<string, string>>;
  /** What the access token derives from. @default the master key */
  readonly accessTokenKey?: AccessTokenKey;
  readonly metadata: Readonly<Record<string, string>>;
  /** Labels for the Sandbox and its pod. */
  readonly labels: Readonly<Record<string, string>>;
  /** Annotations for the Sandbox alone. */
  readonly annotations: Readonly<Record<string, string>>;
  readonly podAnnotations?: Readonly<Record<string, string>>;
  readonly override?: ContainerOverride;
  /** Whether a member will do even if Kubernetes does not resize it. Its condition InplaceUpdate then says so. */
  readonly acceptsOldSize?: boolean;
  /** This and the next six are stored as they are: see ClaimRecord. */
  readonly init: boolean;
  readonly secure: boolean;
  readonly public: boolean;
  readonly hidesLoopback?: boolean;
  readonly maskRequestHost?: string;
  readonly httpsPorts?: ClaimRecord['httpsPorts'];
  readonly workloadTokens?: ClaimRecord['workloadTokens'];
  readonly network?: NetworkRequest;
  /** Volumes to mount. The claim checks their paths and their number. */
  readonly mounts?: readonly Mount[];
  /** The nodes that can mount those volumes. The claim works it out. */
  readonly volumeNodes?: VolumeNodes;
  /** Whether to pass over members that were made from an older version of the template. */
  readonly currentOnly?: boolean;
  /** What to do if the pool is empty: true makes a sandbox, and false waits for a member. */
  readonly createOnNoStock: boolean;
  /** When to stop waiting for a sandbox, in epoch milliseconds. */
  readonly deadline: number;
  /** How long a sandbox that was made or changed for this request may take to become ready. */
  readonly waitReadyMs: number;
  /** How long a sandbox that failed is kept, so that it can be inspected. */
  readonly keepFailedMs: number;
  /** Labels by which such a sandbox can be found. */
  readonly failedLabels?: Readonly<Record<string, string>>;
}

/** When a sandbox that is made or changed for the request now must be ready. */
export const readyByMs = ({ deadline, waitReadyMs }: ClaimRequest): number =>
  Math.min(deadline, Date.now() + Math.min(waitReadyMs, LONGEST_START_MS));

/**
 * The time `ms` after `now`, for a `shutdownTime` or a `pauseTime`. For Infinity it is null, which
 * removes the field.
 */
export const timeAfter = (now: number, ms: number): string | null =>
  ms === Infinity ? null : new Date(now + ms).toISOString();

/** The deadlines of a sandbox whose timeout starts at `now`. */
export const deadlinesOf = ({ timeoutMs, keepPausedMs }: ClaimRequest, now: number) => ({
  pauseTime: keepPausedMs === undefined ? undefined : timeAfter(now, timeoutMs),
  shutdownTime: timeAfter(now, timeoutMs + (keepPausedMs ?? 0)),
});

/** The annotation that says how much a clone asks for its processes, if it does. */
export const restoreMemoryAnnotation = ({ restoresMemory }: CloneSource): Record<string, string> =>
  restoresMemory === undefined ? {} : { [STATE_ANNOTATION.restoreMemory]: `${restoresMemory}` };

const unlessEmpty = <T extends object>(entries: T | undefined): T | undefined =>
  Object.values(entries ?? {}).some((value) => value !== undefined) ? entries : undefined;

/** What the claim changes in the pod's template, if anything. */
function templatePatch(member: Sandbox, { labels, podAnnotations, override }: ClaimRequest) {
  const containers = override && applyOverride(templatePodSpecOf(member), override).containers;
  return unlessEmpty({
    metadata: unlessEmpty({
      labels: unlessEmpty(labels),
      annotations: unlessEmpty(podAnnotations),
    }),
    spec: containers && { containers },
  });
}

/** The labels that a claim adds to a sandbox's pod. */
export const podLabelsOfClaim = ({ labels, owner }: ClaimRequest): Record<string, string> => ({
  ...labels,
  [LABEL.claimed]: 'true',
  [LABEL.owner]: owner,
});

/** The one write of a claim. Throws if what the caller gave does not fit on a Sandbox. */
export function claimPatch(
  member: Sandbox,
  request: ClaimRequest,
  keyring: Keyring,
  now: number,
): Patch<Sandbox> {
  const { network, accessTokenKey } = request;
  const clone = request.replacesMember ? request.clone : undefined;
  const key = keyring.current;
  const envVars = unlessEmpty(request.envVars);
  const record: ClaimRecord = {
    version: 1,
    id: request.id,
    via: request.via,
    ownerTeam: request.ownerTeam,
    keyVersion: key.version,
    envVars: envVars && key.seal(JSON.stringify(envVars), member.metadata.uid),
    sealedToken:
      accessTokenKey &&
      key.seal(accessTokenFrom(accessTokenKey.bytes, member, request.id), tokenContext(member)),
    metadata: request.metadata,
    init: request.init,
    secure: request.secure,
    public: request.public,
    hidesLoopback: request.hidesLoopback,
    guardsContexts: (request.via === 'e2b' || !!accessTokenKey) && request.secure,
    maskRequestHost: request.maskRequestHost,
    httpsPorts: request.httpsPorts,
    workloadTokens: request.workloadTokens,
    replacedFrom: clone?.checkpointId,
    ancestors: request.clone?.ancestors,
    ...(request.mounts?.length && { mounts: [...request.mounts], team: request.namespace }),
  };
  if (record.mounts) record.mountsMac = mountsMac(key, member, record);
  const isTrusted = request.via === 'kubernetes';
  const tokenAnnotation = (): Record<string, string> =>
    accessTokenKey
      ? { [ANNOTATION.accessTokenKey]: accessTokenKey.source }
      : { [ANNOTATION.accessToken]: accessTokenFor(key, member, record) };
  const patch = {
    metadata: {
      // The pool now sees a gap to fill, and the sandbox outlives it.
      ownerReferences: null,
      labels: {
        ...request.labels,
        [LABEL.claimed]: 'true',
        [LABEL.claimId]: request.id,
        [LABEL.owner]: request.owner,
        ...(clone && { [LABEL.checkpointId]: clone.checkpointId }),
      },
      annotations: {
        ...request.annotations,
        // An E2B caller may add annotations, but not change the member's.
        ...(!isTrusted && member.metadata.annotations),
        // A request to recycle that was not enabled on the member must not give the sandbox back at once.
        [ANNOTATION.cleanup]: null,
        [ANNOTATION.claimLabels]: null,
        [ANNOTATION.awaitsClaim]: null,
        // These are as `markAsClone` leaves a new clone.
        ...(clone && {
          [ANNOTATION.restoreFrom]: clone.checkpointId,
          [ANNOTATION.cleanupEnabled]: null,
          ...restoreMemoryAnnotation(clone),
        }),
        [ANNOTATION.owner]: request.owner,
        [ANNOTATION.lock]: request.id,
        [ANNOTATION.claimedAt]: new Date(now).toISOString(),
        [ANNOTATION.claim]: JSON.stringify(record),
        ...traceAnnotation(),
        ...(network && networkRulesAnnotation(keyring, member, network)),
        ...(isTrusted && request.secure && tokenAnnotation()),
      },
    },
    spec: {
      ...deadlinesOf(request, now),
      ...request.spec,
      template: templatePatch(member, request),
    },
  };
  checkAnnotationsFit(member, patch.metadata.annotations);
  return patch;
}
