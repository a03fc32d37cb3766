import { createLocalJWKSet, errors, jwtVerify, type JWTVerifyOptions } from 'jose';
import type { ManagerSettings, SignInProvider } from '../../../crds/settings.ts';
import { OidcProvider } from '../../domain/tokens/traffic.ts';
import { ASYMMETRIC, REFRESH_SPACING_MS, type KeySource } from '../../domain/tokens/verifier.ts';
import { SharedReads } from '../../platform/async/shared-reads.ts';
import { DomainError, messageOf } from '../../platform/errors.ts';
import { TOKEN_EXPIRED } from '../../protocol/api/session.ts';
import type { ApiKey } from '../keys/api-key.ts';
import { PersonClaims, personFrom } from './person.ts';

/** Whether a secret has the form of a JWT, which no API key that we make has. */
export const isJwt = (token: string): boolean => /^eyJ[\w-]*\.[\w-]*\.[\w-]*$/.test(token);

/** Checks the tokens that the OIDC provider gives people. It asks the provider only for its keys. */
export class PersonTokens {
  readonly #rules: JWTVerifyOptions;
  readonly #refreshes = new SharedReads(() => this.source.refresh(), REFRESH_SPACING_MS);
  readonly #finders = new WeakMap<object, ReturnType<typeof createLocalJWKSet>>();

  private constructor(
    private readonly source: KeySource,
    private readonly provider: SignInProvider,
    skewSeconds: number,
  ) {
    this.#rules = {
      issuer: provider.issuer,
      audience: [provider.clientId, ...provider.audiences],
      algorithms: ASYMMETRIC,
      clockTolerance: skewSeconds,
      requiredClaims: ['sub', 'exp'],
    };
  }

  /** Keeps the provider's keys current until `signal` fires. It does not wait for a provider that is down. */
  static follow(
    provider: SignInProvider,
    env: Pick<ManagerSettings, 'SIGN_IN_CA_FILE' | 'CLOCK_SKEW_SECONDS'>,
    signal: AbortSignal,
  ): PersonTokens {
    const source = new OidcProvider({
      OIDC_DISCOVERY_URL: `${provider.issuer.replace(/\/$/, '')}/.well-known/openid-configuration`,
      OIDC_CA_FILE: env.SIGN_IN_CA_FILE,
    });
    void source.follow(signal);
    return new PersonTokens(source, provider, env.CLOCK_SKEW_SECONDS);
  }

  /** The person whose token it is, in the team that is wanted or else their first. */
  async authenticate(token: string, wantedTeam: string): Promise<ApiKey> {
    return personFrom(await this.#verify(token), this.provider, wantedTeam);
  }

  /** A token's claims. Throws what is wrong with it. An unknown key ID has the keys read again. */
  async #verify(token: string): Promise<PersonClaims> {
    try {
      return await this.#read(token).catch(async (error: unknown) => {
        if (!(error instanceof errors.JWKSNoMatchingKey)) throw error;
        await this.#refreshKeys();
        return this.#read(token);
      });
    } catch (error) {
      if (error instanceof DomainError) throw error;
      const reason = error instanceof errors.JWTExpired ? TOKEN_EXPIRED : undefined;
      const problem = reason ? 'has expired' : `is not valid: ${messageOf(error)}`;
      throw new DomainError('unauthorized', `The bearer token ${problem}`, reason);
    }
  }

  /** Without the keys the token may well be good, and a 401 would end its session. */
  async #refreshKeys(): Promise<void> {
    await this.#refreshes.fresh().catch(() => {
      throw new DomainError('unavailable', "The manager cannot read the OIDC provider's keys");
    });
  }

  async #read(token: string): Promise<PersonClaims> {
    const { jwks } = this.source;
    if (!this.#finders.has(jwks)) this.#finders.set(jwks, createLocalJWKSet(jwks));
    const { payload } = await jwtVerify(token, this.#finders.get(jwks)!, this.#rules);
    const { data } = PersonClaims.safeParse(payload);
    if (!data) throw new Error('its "sub" claim is not a text');
    return data;
  }
}
