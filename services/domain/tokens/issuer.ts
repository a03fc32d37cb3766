// Our own issuer of JWTs, its signing keys, and the identity tokens that it signs.
import {
  createPrivateKey,
  generateKeyPairSync,
  randomBytes,
  randomUUID,
  type KeyObject,
} from 'node:crypto';
import { SignJWT, type JSONWebKeySet, type JWK, type JWTPayload } from 'jose';
import { z } from 'zod';
import { ANNOTATION } from '../../../crds/labels.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import type { TokenSettings } from '../../../crds/settings.ts';
import { DomainError } from '../../platform/errors.ts';
import type { Kube } from '../../platform/kube/client.ts';
import { sharedStore } from '../../platform/kube/registry.ts';
import { SECRETS, type Secret } from '../../platform/kube/resources.ts';
import { ownerOf } from '../sandbox/claim-record.ts';
import { templateOf } from '../sandbox/pool.ts';
import { tokenBindingOf, type KeySource } from './verifier.ts';

/** The JWS algorithm of all our tokens. */
export const SIGNING_ALGORITHM = 'ES256';

/** One entry of the Secret. Its name is the key's `kid`. */
const Entry = z.object({ version: z.literal(1), signsFrom: z.iso.datetime(), pem: z.string() });

/** One of the issuer's keys. */
export interface SigningKey {
  readonly kid: string;
  /** When it begins to sign. It is published before that, so that verifiers know it by then. */
  readonly signsFromMs: number;
  readonly privateKey: KeyObject;
}

/** A new key, as an entry for the Secret's `data`. */
export function newSigningKey(signsFromMs: number): Record<string, string> {
  const { privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const signsFrom = new Date(signsFromMs).toISOString();
  const entry = { version: 1, signsFrom, pem: privateKey.export({ type: 'pkcs8', format: 'pem' }) };
  const kid = `${signsFrom.slice(0, 10)}-${randomBytes(4).toString('hex')}`;
  return { [kid]: Buffer.from(JSON.stringify(entry)).toString('base64') };
}

/** The keys in the Secret, oldest first, without those that are unreadable. */
export function signingKeysIn(secret: Pick<Secret, 'data'> | undefined): SigningKey[] {
  const keys = Object.entries(secret?.data ?? {}).flatMap(([kid, data]) => {
    try {
      const { signsFrom, pem } = Entry.parse(JSON.parse(Buffer.from(data, 'base64').toString()));
      return { kid, signsFromMs: Date.parse(signsFrom), privateKey: createPrivateKey(pem) };
    } catch {
      return [];
    }
  });
  return keys.sort((a, b) => a.signsFromMs - b.signsFromMs);
}

/**
 * The key that signs now: the newest whose time has come. If an operator has deleted all of those, the
 * next one.
 */
export const currentSigningKey = (
  keys: readonly SigningKey[],
  now: number,
): SigningKey | undefined => keys.findLast(({ signsFromMs }) => signsFromMs <= now) ?? keys[0];

/** A key's public half, as it is published. */
function publicJwkOf({ kid, privateKey }: SigningKey): JWK {
  const { kty, crv, x, y } = privateKey.export({ format: 'jwk' });
  return { kid, kty, crv, x, y, alg: SIGNING_ALGORITHM, use: 'sig' };
}

/** The built-in issuer. Every service has one, on the keys that the controller keeps in a Secret. */
export class Issuer implements KeySource {
  #keys: readonly SigningKey[] = [];
  jwks: JSONWebKeySet = { keys: [] };

  constructor(
    readonly settings: TokenSettings,
    readonly refresh: () => Promise<unknown>,
  ) {}

  /** Follows the Secret until `signal` fires. On a new install it has no key at first. */
  static async watch(
    kube: Kube,
    settings: TokenSettings & { SYSTEM_NAMESPACE: string },
    signal: AbortSignal,
  ): Promise<Issuer> {
    const { SYSTEM_NAMESPACE: namespace, TOKEN_KEYS_SECRET: name } = settings;
    const secrets = await sharedStore(kube, SECRETS, { namespace, name }, signal);
    const issuer = new Issuer(settings, () => secrets.read(`${namespace}/${name}`));
    issuer.use(secrets.get(`${namespace}/${name}`));
    secrets.onChange((secret) => issuer.use(secret));
    return issuer;
  }

  get issuer(): string {
    return this.settings.TOKEN_ISSUER;
  }

  /** Takes its keys from this version of the Secret. */
  use(secret: Pick<Secret, 'data'> | undefined): void {
    this.#keys = signingKeysIn(secret);
    this.jwks = { keys: this.#keys.map(publicJwkOf) };
  }

  /** Signs claims with the current key, and adds the issuer, the times and a unique ID. */
  async sign(claims: JWTPayload, validSeconds: number, now = Date.now()): Promise<string> {
    const key = currentSigningKey(this.#keys, now);
    if (!key) {
      const message = `The Secret ${this.settings.TOKEN_KEYS_SECRET} has no key. Is the controller running?`;
      throw new DomainError('unavailable', message);
    }
    const iat = Math.floor(now / 1000);
    const times = { iat, nbf: iat, exp: iat + validSeconds };
    return new SignJWT({ ...claims, ...times, iss: this.issuer, jti: randomUUID() })
      .setProtectedHeader({ alg: SIGNING_ALGORITHM, typ: 'JWT', kid: key.kid })
      .sign(key.privateKey);
  }
}

/** The claim `sandbar` of the tokens that tell outside services which sandbox is calling. */
export function describeSandbox(sandbox: Sandbox) {
  const { namespace, name, annotations } = sandbox.metadata;
  return {
    ...tokenBindingOf(sandbox),
    namespace,
    name,
    template: templateOf(sandbox),
    owner: ownerOf(sandbox),
    agentName: annotations?.[ANNOTATION.agentName],
  };
}

/** Signs a short-lived token by which outside services know a sandbox. It opens nothing of ours. */
export function signIdentityToken(issuer: Issuer, sandbox: Sandbox): Promise<string> {
  const sandbar = describeSandbox(sandbox);
  const claims = {
    sub: `sandbox:${sandbar.namespace}:${sandbar.sandboxId}`,
    aud: issuer.settings.IDENTITY_AUDIENCE,
    sandbar,
  };
  return issuer.sign(claims, issuer.settings.IDENTITY_TOKEN_SECONDS);
}
