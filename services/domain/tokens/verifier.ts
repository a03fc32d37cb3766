import {
  createLocalJWKSet,
  decodeJwt,
  errors,
  jwtVerify,
  type JSONWebKeySet,
  type JWTPayload,
} from 'jose';
import { z } from 'zod';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { SharedReads } from '../../platform/async/shared-reads.ts';
import { messageOf } from '../../platform/errors.ts';
import { log } from '../../platform/telemetry/log.ts';
import { idOf } from '../sandbox/id.ts';
import { isRevoked } from './revocation.ts';

/** Whoever publishes the keys that sign tokens. */
export interface KeySource {
  readonly issuer: string;
  /** The public keys. It is another object after each change. */
  readonly jwks: JSONWebKeySet;
  refresh(): Promise<unknown>;
}

/** The signatures that only the holder of a private key can make. */
export const ASYMMETRIC = [
  ...['RS', 'PS', 'ES'].flatMap((family) => [256, 384, 512].map((bits) => family + bits)),
  'EdDSA',
  'Ed25519',
];
/**
 * The least time between two reads of the keys. It bounds what tokens with made-up key IDs cost the
 * source.
 */
export const REFRESH_SPACING_MS = 500;
/** How many verified tokens are remembered before all are forgotten. */
const MAX_REMEMBERED = 10_000;

const TokenClaims = z.object({
  exp: z.number(),
  sandbox: z.object({
    sandboxId: z.string(),
    sandboxUid: z.string(),
    serial: z.string().optional(),
  }),
});
type TokenClaims = z.output<typeof TokenClaims>;

/**
 * The JWT claim that binds a token to one sandbox. A namesake has another UID, and a recycled sandbox
 * another ID.
 */
export const tokenBindingOf = (sandbox: Sandbox): TokenClaims['sandbox'] => ({
  sandboxId: idOf(sandbox),
  sandboxUid: sandbox.metadata.uid,
});

/** Whether a token that was let in has been revoked since. It checks no signature. */
export function isRevokedToken(token: string, sandbox: Sandbox): boolean {
  try {
    return isRevoked(TokenClaims.parse(decodeJwt(token)).sandbox.serial, sandbox);
  } catch {
    // It went to a port that demands none.
    return false;
  }
}

/** Why a traffic token is refused. */
type TokenFlaw = 'invalid' | 'expired' | 'revoked' | 'for another sandbox';

interface VerifierRules {
  readonly audience?: string;
  readonly skewSeconds: number;
  /** Whether the source's keys sign for nobody else, so that a token is its own under any `iss`. */
  readonly hasOwnKeys: boolean;
}

/** Checks traffic tokens. A signature is checked once for each set of keys. */
export class TrafficTokenVerifier {
  #state?: ReturnType<typeof newKeySetCache>;
  readonly #refreshes = new SharedReads(async () => {
    await this.source.refresh().catch((error: unknown) => {
      log.warn({ problem: messageOf(error) }, 'Cannot read the keys of traffic tokens');
    });
  }, REFRESH_SPACING_MS);

  constructor(
    private readonly source: KeySource,
    private readonly rules: VerifierRules,
  ) {}

  /** Whether it has any key yet. */
  get isReady(): boolean {
    return this.source.jwks.keys.length > 0;
  }

  /**
   * What is wrong with a token for this sandbox, if anything. An unknown key ID makes it read the keys
   * again.
   */
  async findFlaw(
    token: string,
    sandbox: Sandbox,
    now = Date.now(),
  ): Promise<TokenFlaw | undefined> {
    let claims;
    try {
      claims = await this.#read(token, now).catch(async (error: unknown) => {
        if (!(error instanceof errors.JWKSNoMatchingKey)) throw error;
        await this.#refreshes.fresh();
        return this.#read(token, now);
      });
    } catch (error) {
      return error instanceof errors.JWTExpired ? 'expired' : 'invalid';
    }
    if (now >= (claims.exp + this.rules.skewSeconds) * 1000) return 'expired';
    const { sandboxId, sandboxUid } = tokenBindingOf(sandbox);
    const isBound =
      claims.sandbox.sandboxId === sandboxId && claims.sandbox.sandboxUid === sandboxUid;
    if (!isBound) return 'for another sandbox';
    return isRevoked(claims.sandbox.serial, sandbox) ? 'revoked' : undefined;
  }

  async #read(token: string, now: number): Promise<TokenClaims> {
    const { issuer, jwks } = this.source;
    if (this.#state?.jwks !== jwks) this.#state = newKeySetCache(jwks);
    const { keyFor, verified } = this.#state;
    const known = verified.get(token);
    if (known) return known;

    const { payload } = await jwtVerify<JWTPayload>(token, keyFor, {
      issuer: this.rules.hasOwnKeys ? undefined : issuer,
      audience: this.rules.audience,
      algorithms: ASYMMETRIC,
      currentDate: new Date(now),
      clockTolerance: this.rules.skewSeconds,
      requiredClaims: ['iss', 'sub', 'exp', 'iat', 'nbf'],
    });
    const claims = TokenClaims.parse(payload);
    if (verified.size >= MAX_REMEMBERED) verified.clear();
    verified.set(token, claims);
    return claims;
  }
}

const newKeySetCache = (jwks: JSONWebKeySet) => ({
  jwks,
  keyFor: createLocalJWKSet(jwks),
  verified: new Map<string, TokenClaims>(),
});
