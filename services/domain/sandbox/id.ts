// A sandbox's ID: making one, and finding the sandbox that rightly has it.
import { createHash, randomInt } from 'node:crypto';
import { ANNOTATION, LABEL } from '../../../crds/labels.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import type { Keyring, MasterKey } from '../../platform/crypto/keyring.ts';
import type { Cache, Index } from '../../platform/kube/cache.ts';
import { keyOf, type NewObject } from '../../platform/kube/resources.ts';
import { recordedIdMacOf } from './claim-record.ts';

const BASE32 = 'abcdefghijklmnopqrstuvwxyz234567';

/** Random lower-case letters and digits, five bits each, for a name. */
export const randomName = (length: number): string =>
  Array.from({ length }, () => BASE32[randomInt(BASE32.length)]).join('');

/** What makes the ID of a recycled or renamed sandbox differ from that of an earlier one of its name. */
const saltOf = ({ metadata }: NewObject): string | undefined =>
  metadata.annotations?.[ANNOTATION.idSalt];

/** 65 bits of a hash of the namespace and name. Nobody can pick a name whose hash is another sandbox's. */
function proofOf(sandbox: NewObject): string {
  const salt = saltOf(sandbox);
  const named = salt ? `${keyOf(sandbox)}/${salt}` : keyOf(sandbox);
  const digest = createHash('sha256').update(named).digest();
  return Array.from(digest.subarray(0, 13), (byte) => BASE32[byte % BASE32.length]).join('');
}

/**
 * Makes a new sandbox's ID. It is as hard to guess as the sandbox's random name, since whoever knows
 * an ID can reach its public ports.
 */
export const shortIdFor = (sandbox: NewObject, prefix: string): string => prefix + proofOf(sandbox);

/** Whether a text can be a short ID: a DNS label without the `--` of the long form. */
export const isShortId = (id: string): boolean =>
  /^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/.test(id) && !id.includes('--');

/**
 * What the E2B API gives as each sandbox's `clientID`, which older clients append to its ID. It is
 * random, so that no name ends in it by chance.
 */
export const CLIENT_ID = '7c41e9b6';

/** A sandbox's ID, from either that or `<ID>-<client ID>`. */
export const withoutClientId = (text: string): string =>
  text.endsWith(`-${CLIENT_ID}`) ? text.slice(0, -CLIENT_ID.length - 1) : text;

/** The form of ID that any Sandbox has, unless it was recycled. */
export const longId = ({ metadata }: Sandbox): string => `${metadata.namespace}--${metadata.name}`;

/** A sandbox's ID: the short one, or `<namespace>--<name>` for a Sandbox that has none. */
export function idOf(sandbox: Sandbox): string {
  const id = sandbox.metadata.labels?.[LABEL.sandboxId];
  return id && isShortId(id) ? id : longId(sandbox);
}

/** Whether `current` is still the sandbox that was seen. A recycled one keeps its UID, but not its ID. */
export const isSameSandbox = (current: Sandbox | undefined, seen: Sandbox): boolean =>
  current !== undefined &&
  current.metadata.uid === seen.metadata.uid &&
  idOf(current) === idOf(seen);

/** Finds sandboxes by either form of ID. A recycled one has only the short form, since its last owner knows its name. */
export const BY_ID: Index<Sandbox> = (sandbox) =>
  saltOf(sandbox) ? [idOf(sandbox)] : [idOf(sandbox), longId(sandbox)];

/**
 * The MAC by which the controller vouches for an ID. One from OpenKruise is no hash, so the first
 * Sandbox that has it gets this.
 */
export const idMac = (key: MasterKey, sandbox: Sandbox): string =>
  key.mac('id', sandbox.metadata.uid, idOf(sandbox));

function isVouchedFor({ all }: Keyring, sandbox: Sandbox): boolean {
  const given = recordedIdMacOf(sandbox);
  return given !== undefined && all.some((key) => given === idMac(key, sandbox));
}

/**
 * The sandbox with an ID. Anyone who writes a Sandbox can copy another's ID into it, and then only one
 * that proves it is found.
 */
export function findById(
  sandboxes: Cache<Sandbox>,
  id: string,
  keyring: Keyring,
): Sandbox | undefined {
  const holders = [...sandboxes.find(BY_ID, id)];
  if (holders.length === 1) return holders[0];
  const vouched = holders.filter((each) => idOf(each) === id && isVouchedFor(keyring, each));
  return (
    holders.find((each) => id.endsWith(proofOf(each))) ??
    (vouched.length === 1 ? vouched[0] : undefined)
  );
}
