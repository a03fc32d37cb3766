// What a claim leaves on its Sandbox, and all that is read or derived from it.
import { createHmac } from 'node:crypto';
import { z } from 'zod';
import { ANNOTATION, LABEL } from '../../../crds/labels.ts';
import { ADMIN_TEAM_NAME } from '../../../crds/names.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import type { Keyring, MasterKey } from '../../platform/crypto/keyring.ts';
import { canonicalJson } from '../../platform/json.ts';
import type { Index } from '../../platform/kube/cache.ts';
import { Mount } from './mounts/mount.ts';

const ClaimRecord = z.object({
  version: z.literal(1),
  id: z.string(),
  /** Which API its owner uses. One who uses Kubernetes reads the token from an annotation. */
  via: z.enum(['e2b', 'kubernetes']),
  /** The team of the API key that owns it. Older claims lack it. */
  ownerTeam: z.string().optional(),
  /** The master key that seals `envVars` and derives the access token. */
  keyVersion: z.int(),
  /** The owner's env vars, as sealed JSON. */
  envVars: z.string().optional(),
  /** An access token that derives from its owner's key, and not from ours. */
  sealedToken: z.string().optional(),
  metadata: z.record(z.string(), z.string()),
  /** Whether the runtime is sent `/init`. */
  init: z.boolean(),
  /** Whether the runtime demands the access token. */
  secure: z.boolean(),
  /** Whether ports are open without the traffic token. */
  public: z.boolean(),
  /** Whether servers that listen only on loopback are kept from the outside. */
  hidesLoopback: z.boolean().optional(),
  /** Whether its owner was given a token for the interpreter's contexts. Older claims lack it. */
  guardsContexts: z.boolean().optional(),
  maskRequestHost: z.string().optional(),
  /** The ports whose servers speak TLS. */
  httpsPorts: z.array(z.int()).optional(),
  /** The audience of each workload token that its header rules may send, by the token's name. */
  workloadTokens: z.record(z.string(), z.string()).optional(),
  mounts: z.array(Mount).optional(),
  /** The team whose grants the mounts need. Unset for the admin. */
  team: z.string().optional(),
  mountsMac: z.string().optional(),
  /** Only for a member that was taken for a clone: the Checkpoint whose files and processes replace its own. */
  replacedFrom: z.string().optional(),
  /** Only for a clone: the IDs of the snapshots and sandboxes that it comes from, its parent first. */
  ancestors: z.array(z.string()).optional(),
  /** Only for a claim that OpenKruise made, whose token and ID cannot be derived. */
  adopted: z
    .object({ sealedToken: z.string().optional(), idMac: z.string().optional() })
    .optional(),
});
/** What is stored of a claim, as JSON in one annotation of its Sandbox. */
export type ClaimRecord = z.output<typeof ClaimRecord>;

// Cached objects never change, and the gateway asks on every request.
const parsed = new WeakMap<Sandbox, ClaimRecord | 'unreadable'>();

function parse(sandbox: Sandbox): ClaimRecord | 'unreadable' | undefined {
  const text = sandbox.metadata.annotations?.[ANNOTATION.claim];
  if (text === undefined) return undefined;
  if (!parsed.has(sandbox)) {
    try {
      parsed.set(sandbox, ClaimRecord.parse(JSON.parse(text)));
    } catch {
      parsed.set(sandbox, 'unreadable');
    }
  }
  return parsed.get(sandbox);
}

/** A sandbox's claim record. Undefined if nobody has claimed it, or the record is unreadable. */
export function claimOf(sandbox: Sandbox): ClaimRecord | undefined {
  const record = parse(sandbox);
  return record === 'unreadable' ? undefined : record;
}

/** The claim record of a sandbox that is known to be claimed. Throws if it has none. */
export function requireClaim(sandbox: Sandbox): ClaimRecord {
  const record = claimOf(sandbox);
  if (!record) throw new Error(`Sandbox ${sandbox.metadata.name} has no claim record`);
  return record;
}

/** Whether its record cannot be parsed. It may have been private, so it must not pass for one with no claim. */
export const hasUnreadableClaim = (sandbox: Sandbox): boolean => parse(sandbox) === 'unreadable';

/** Whether it was claimed through the E2B API, and not by a SandboxClaim. */
export const isFromE2b = (sandbox: Sandbox): boolean => claimOf(sandbox)?.via === 'e2b';

/** The ID of the API key that owns a sandbox, or of its SandboxClaim. */
export const ownerOf = ({ metadata }: Sandbox): string | undefined =>
  metadata.annotations?.[ANNOTATION.owner];

/**
 * The team of a sandbox's owner. Whoever edits a Sandbox can write any team into it, so only one that
 * can claim in its namespace counts.
 */
export function ownerTeamOf(sandbox: Sandbox): string | undefined {
  const team = claimOf(sandbox)?.ownerTeam;
  return team === ADMIN_TEAM_NAME || team === sandbox.metadata.namespace ? team : undefined;
}

/** When a sandbox was claimed, or 0. */
export const claimedAtMs = ({ metadata }: Sandbox): number =>
  Date.parse(metadata.annotations?.[ANNOTATION.claimedAt] ?? '') || 0;

/** Unseals the env vars that a claimed sandbox's owner gave it. */
export function openEnvVars(keyring: Keyring, sandbox: Sandbox): Record<string, string> {
  const { keyVersion, envVars: sealed } = requireClaim(sandbox);
  return sealed ? JSON.parse(keyring.get(keyVersion).open(sealed, sandbox.metadata.uid)) : {};
}

/** The access token that a claim will have, once it is written. It is derived, for one sandbox and owner. */
export const accessTokenFor = (key: MasterKey, sandbox: Sandbox, claim: ClaimRecord): string =>
  key.mac('access', sandbox.metadata.uid, claim.id);

/** A key of a SandboxClaim's owner, and the `<Secret>/<entry>` that it is from. */
export interface AccessTokenKey {
  readonly source: string;
  readonly bytes: Buffer;
}

/**
 * The access token that an owner's key gives. The claim's ID is in the Sandbox's label, but can be
 * copied, so the UID counts too.
 */
export const accessTokenFrom = (key: Buffer, { metadata }: Sandbox, claimId: string): string =>
  createHmac('sha256', key).update(`${metadata.uid} ${claimId}`).digest('hex');

/** What the runtime demands in `X-Access-Token`, unless the sandbox was made insecure. */
export function accessTokenOf(keyring: Keyring, sandbox: Sandbox): string | undefined {
  const claim = claimOf(sandbox);
  if (!claim?.secure) return undefined;
  const key = keyring.get(claim.keyVersion);
  const sealed = claim.sealedToken ?? claim.adopted?.sealedToken;
  return sealed ? key.open(sealed, tokenContext(sandbox)) : accessTokenFor(key, sandbox, claim);
}

/**
 * What opens the interpreter's contexts while the ports are public. The SDKs send those routes no
 * access token, only what they were given as the traffic token, so this is given as that.
 */
export function contextsTokenOf(keyring: Keyring, sandbox: Sandbox): string | undefined {
  const claim = claimOf(sandbox);
  if (!claim?.guardsContexts) return undefined;
  return keyring.get(claim.keyVersion).mac('contexts', sandbox.metadata.uid, claim.id);
}

/** The mounts that a sandbox was given, whether it runs or is paused. */
export const mountsOf = (sandbox: Sandbox): readonly Mount[] => claimOf(sandbox)?.mounts ?? [];

/** Finds sandboxes by the `<namespace>/<name>` of a PersistentVolumeClaim that they mount. */
export const BY_MOUNTED_CLAIM: Index<Sandbox> = (sandbox) =>
  mountsOf(sandbox).flatMap(({ claim }) => (claim ? [`${claim.namespace}/${claim.name}`] : []));

/** Finds sandboxes by the name of a PersistentVolume that they mount. */
export const BY_MOUNTED_VOLUME: Index<Sandbox> = (sandbox) =>
  mountsOf(sandbox).flatMap(({ pvName }) => pvName ?? []);

/** The signature of a record's mounts, which holds for one Sandbox, claim and team. */
export const mountsMac = (
  key: MasterKey,
  { metadata }: Sandbox,
  { id, team, mounts }: Pick<ClaimRecord, 'id' | 'team' | 'mounts'>,
): string => key.mac('mounts', metadata.uid, id, canonicalJson({ team, mounts }));

/** Whether a claim wrote the record's mounts. Whoever may edit a Sandbox can write its record, but cannot sign. */
export function hasSignedMounts(keyring: Keyring, sandbox: Sandbox): boolean {
  const record = claimOf(sandbox);
  const key = keyring.all.find(({ version }) => version === record?.keyVersion);
  return !!record && !!key && record.mountsMac === mountsMac(key, sandbox, record);
}

/**
 * Whether it is in use, though no claim took it: its author wrote it, or labelled a pool's member as
 * claimed. OpenKruise's users set that label themselves, since its updates select on it.
 */
export function isHeldByHand(sandbox: Sandbox): boolean {
  const { [LABEL.claimed]: claimed, [LABEL.claimId]: claimId } = sandbox.metadata.labels ?? {};
  return !claimed || (claimed !== 'false' && !claimId && ownerOf(sandbox) === undefined);
}

/** Whether OpenKruise claimed it, and our controller has yet to write its record. Until then, who may reach it is unknown. */
export const awaitsAdoption = ({ metadata: { labels, annotations } }: Sandbox): boolean =>
  labels?.[LABEL.claimed] === 'true' &&
  annotations?.[ANNOTATION.owner] !== undefined &&
  annotations[ANNOTATION.claim] === undefined;

/** Whether its record was written for a claim that OpenKruise made. That stays so in later pods. */
export const wasClaimedByOpenKruise = (sandbox: Sandbox): boolean =>
  claimOf(sandbox)?.adopted !== undefined;

/** Whether its access token is one that OpenKruise gave out, and not one that we derive. */
export const hasOpenKruiseToken = (sandbox: Sandbox): boolean =>
  !!claimOf(sandbox)?.adopted?.sealedToken;

/** What binds a sealed token to its Sandbox. */
export const tokenContext = ({ metadata }: Sandbox): string => `token ${metadata.uid}`;

/** The MAC by which the controller has vouched for an ID that OpenKruise gave out. */
export const recordedIdMacOf = (sandbox: Sandbox): string | undefined =>
  claimOf(sandbox)?.adopted?.idMac;
