import { createHash } from 'node:crypto';
import { z } from 'zod';
import { ADMIN_KEY_ID, ADMIN_TEAM_NAME } from '../../../crds/names.ts';
import type { QuotaLimit } from '../../domain/quota/limits.ts';
import { DomainError } from '../../platform/errors.ts';

/** A group of API keys, which share their templates and volumes. */
export interface Team {
  readonly id: string;
  /** Its namespace, unless it is the admin team. */
  readonly name: string;
}

/** An API key, without its secret. Its ID is the owner of its sandboxes. */
export interface ApiKey {
  readonly id: string;
  readonly name: string;
  readonly team: Team;
  readonly createdAt: string;
  /** The ID of the key that made it. */
  readonly createdBy?: string;
  /** Its quota. With none, it is unlimited. */
  readonly limits: readonly QuotaLimit[];
  /** Undefined for an older key, until it is used. */
  readonly mask?: KeyMask;
  /** Whether it stands for a person who has signed in, and is in no store of keys. */
  readonly isPerson?: boolean;
  /** On a caller who is a person: every team that they may act in. */
  readonly teams?: readonly Team[];
  /** On a caller's key: the IDs of its team's deleted keys, the last deleted first. */
  readonly inherits?: readonly string[];
  /** On a caller's key: the IDs of the others in its team who share their sandboxes and snapshots with it. */
  readonly teammates?: readonly string[];
}

/** The ends of a secret as its holder has it, after `e2b_`, and the length of that part. */
export const KeyMask = z.object({ start: z.string(), end: z.string(), length: z.int() });
export type KeyMask = z.output<typeof KeyMask>;

/** The IDs of the keys whose things a caller may use. Its own is the first, and wins a shared name. */
export type Owners = readonly string[];

/** Whose secrets and webhooks a key may use: its own, and those of the deleted keys that it inherits from. */
export const privateOwnersOf = ({ id, inherits = [] }: ApiKey): Owners => [id, ...inherits];

/** Whose sandboxes, snapshots and events a key may use: those too, and what its teammates share. */
export const ownersOf = (key: ApiKey): Owners => [
  ...privateOwnersOf(key),
  ...(key.teammates ?? []),
];

export type KeyChange = Partial<Pick<ApiKey, 'name' | 'limits'>>;

/** Where every key but the configured admin key is kept. Only a hash and a mask of each secret are. */
export interface KeyStore {
  /**
   * The key that has this secret. It knows a new key at once, and forgets a deleted or replaced
   * secret within a second.
   */
  authenticate(secret: string): Promise<ApiKey | undefined>;
  get(id: string): Promise<ApiKey | undefined>;
  /** The keys of one team, or of all. */
  list(team?: string): Promise<ApiKey[]>;
  /** The IDs of a team's keys, oldest first. It is cheap enough for each request, and up to a second behind. */
  recentIds(team: string): Promise<readonly string[]>;
  /** The ID of every key, usable or not, read from the source. Throws where it cannot tell. */
  ids(): Promise<string[]>;
  /**
   * Stores a key, and returns it as stored: a team that the store knows keeps the ID that it has
   * there.
   */
  add(key: ApiKey, secret: string): Promise<ApiKey>;
  change(id: string, change: KeyChange): Promise<void>;
  /** Gives a key a new secret. False if the key is gone. */
  rotate(id: string, secret: string, overlapMs: number): Promise<boolean>;
  /** Gives a key that has no mask that of this secret, unless the secret has been replaced. */
  learnMask(id: string, secret: string): Promise<void>;
  remove(id: string): Promise<void>;
}

/** The team whose keys reach every namespace, and manage other teams' keys. */
export const ADMIN_TEAM: Team = {
  id: '550e8400-e29b-41d4-a716-446655449999',
  name: ADMIN_TEAM_NAME,
};

/** The key whose secret is in the config. With auth off, every caller has it. */
export const ADMIN_KEY: ApiKey = {
  id: ADMIN_KEY_ID,
  name: 'admin',
  team: ADMIN_TEAM,
  createdAt: new Date(0).toISOString(),
  limits: [],
};

export const isAdmin = ({ team }: ApiKey): boolean => team.name === ADMIN_TEAM.name;

/** The namespace of a key's templates and sandboxes. Undefined for an admin, who reaches all. */
export const namespaceOf = (key: ApiKey): string | undefined =>
  isAdmin(key) ? undefined : key.team.name;

/**
 * The team of that name. Its ID follows from the name, so replicas that each make its first key
 * agree.
 */
export function teamNamed(name: string): Team {
  if (name === ADMIN_TEAM.name) return ADMIN_TEAM;
  const hex = createHash('sha256').update(name).digest('hex');
  return { name, id: hex.replace(/^(.{8})(.{4})(.{3})(.{3})(.{12}).*/, '$1-$2-8$3-8$4-$5') };
}

/** The start of an encoded secret: `e2b_`, OpenKruise's mark, and the version of its encoding. */
const ENCODED_PREFIX = 'e2b_6f6b616701';
const LENGTH_DIGITS = 8;
const CHECKSUM_DIGITS = 16;
const CHECKSUM_SALT = 'openkruise-agents/e2b-key-compat/v1';

/** Writes any secret in the shape that some SDK releases insist on: `e2b_` and lowercase hex. */
export function encodeKey(raw: string): string {
  const bytes = Buffer.from(raw);
  const length = bytes.length.toString(16).padStart(LENGTH_DIGITS, '0');
  const checksum = createHash('sha256').update(CHECKSUM_SALT).update(bytes).digest('hex');
  return ENCODED_PREFIX + length + bytes.toString('hex') + checksum.slice(0, CHECKSUM_DIGITS);
}

/** Undoes `encodeKey`. What does not decode is a secret as it stands. */
export function decodeKey(given: string): string {
  const hex = given.slice(ENCODED_PREFIX.length + LENGTH_DIGITS, -CHECKSUM_DIGITS);
  const raw = Buffer.from(hex, 'hex').toString();
  return encodeKey(raw) === given ? raw : given;
}

/** What every secret begins with, as the SDKs take it. */
export const KEY_PREFIX = 'e2b_';

/**
 * The mask of a secret. Any but a long one in E2B's own shape is masked in its encoded form, whose
 * ends are a constant and a checksum.
 */
export function maskOf(secret: string): KeyMask {
  const shown = /^e2b_[\da-f]{32,}$/.test(secret) ? secret : encodeKey(secret);
  const value = shown.slice(KEY_PREFIX.length);
  return { start: value.slice(0, 2), end: value.slice(-4), length: value.length };
}

/** Sorts keys by their age. */
export const oldestFirst = (a: ApiKey, b: ApiKey): number =>
  Date.parse(a.createdAt) - Date.parse(b.createdAt) || a.id.localeCompare(b.id);

const MAX_OLD_SECRETS = 5;

/** A secret that a rotation has replaced, and that works until its overlap ends. */
export interface OldSecret {
  readonly hash: string;
  readonly expiresAtMs: number;
}

/**
 * The secrets that work beside a new one. None outlasts the overlap, and none gets more time than it
 * had, so a rotation with no overlap ends them all.
 */
export function oldSecretsAfter(
  replacedHash: string,
  earlier: readonly OldSecret[],
  overlapMs: number,
  now: number,
): OldSecret[] {
  const kept = [...earlier, { hash: replacedHash, expiresAtMs: Infinity }]
    .map(({ hash, expiresAtMs }) => ({ hash, expiresAtMs: Math.min(expiresAtMs, now + overlapMs) }))
    .filter(({ expiresAtMs }) => expiresAtMs > now);
  if (kept.length <= MAX_OLD_SECRETS) return kept;
  throw new DomainError(
    'conflict',
    `${MAX_OLD_SECRETS} old secrets of this key still work. Wait for one to expire, or rotate with no overlap`,
  );
}
