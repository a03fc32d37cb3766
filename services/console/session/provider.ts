// The console's side of OIDC's code flow. It only fetches a person's token: the manager judges it.
import { readFile } from 'node:fs/promises';
import { LRUCache } from 'lru-cache';
import * as oidc from 'openid-client';
import { Agent, fetch, type RequestInit } from 'undici';
import type { SignInProvider } from '../../../crds/settings.ts';
import { DomainError, messageOf } from '../../platform/errors.ts';
import { log } from '../../platform/telemetry/log.ts';

const TIMEOUT_SECONDS = 10;
const MAX_REPLY_BYTES = 1024 * 1024;
/** How long what was read of the provider, its CA and our secret is used. */
const REREAD_MS = 60_000;
/** How long a refresh's result is kept for a browser that missed it. */
const REPEAT_MS = 60_000;
/** Providers refuse a scope that they do not know, so each is asked for only if they list it. */
const USUAL_SCOPES = ['email', 'profile', 'groups', 'offline_access'];

/** What binds the provider's answer to the browser that asked. */
export interface FlowSecrets {
  readonly state: string;
  readonly nonce: string;
  readonly codeVerifier: string;
}

/** What the provider has given for a person. */
export interface Grant {
  readonly subject: string;
  readonly idToken: string;
  readonly refreshToken?: string;
  /** By our clock, whatever the provider's says. */
  readonly issuedAtMs: number;
  readonly expiresAtMs: number;
}

/** The files that the provider's settings point to. */
interface ProviderFiles {
  readonly caFile?: string;
  readonly secretFile?: string;
}

function grantOf(reply: oidc.TokenEndpointResponse & oidc.TokenEndpointResponseHelpers): Grant {
  const claims = reply.claims();
  if (!claims || !reply.id_token) throw new Error('it gave no ID token');
  const issuedAtMs = Date.now();
  return {
    subject: claims.sub,
    idToken: reply.id_token,
    refreshToken: reply.refresh_token,
    issuedAtMs,
    expiresAtMs: issuedAtMs + (claims.exp - claims.iat) * 1000,
  };
}

/** OAuth's default is HTTP Basic, whose encoding many providers get wrong. So the form is used where it may be. */
const loginWith =
  (secret: string): oidc.ClientAuth =>
  (server, ...rest) => {
    const takesForm = server.token_endpoint_auth_methods_supported?.includes('client_secret_post');
    return (takesForm ? oidc.ClientSecretPost : oidc.ClientSecretBasic)(secret)(server, ...rest);
  };

/** The error of a provider that did not answer, or answered that it is broken. */
class ProviderDown extends Error {}

/** Why a call failed, without the reply, which may hold a token. */
function describe(error: unknown): string {
  if (!(error instanceof Error)) return messageOf(error);
  const { error: code, error_description: words } = error as Partial<oidc.ResponseBodyError>;
  const cause = error.cause instanceof Error ? describe(error.cause) : undefined;
  return [messageOf(error), code, words, cause].filter(Boolean).join(': ').slice(0, 500);
}

const isDown = (error: unknown): boolean =>
  error instanceof ProviderDown || (error instanceof Error && isDown(error.cause));

/** Throws `unavailable` if the call may work later, and else `unauthorized`. The cause is only logged. */
function explain(error: unknown): never {
  log.warn({ problem: describe(error) }, 'A call to the OIDC provider failed');
  throw isDown(error)
    ? new DomainError('unavailable', 'The console cannot reach the OIDC provider')
    : new DomainError('unauthorized', 'The OIDC provider did not confirm the sign-in');
}

/** The OIDC provider that people sign in with. Nothing asks it until somebody does. */
export class Provider {
  #read?: { readonly atMs: number; readonly client: oidc.Configuration };
  /** The latest refreshes, by the ID token that each replaced. */
  readonly #refreshes = new LRUCache<string, Promise<Grant>>({ max: 1000, ttl: REPEAT_MS });

  constructor(
    readonly settings: SignInProvider,
    private readonly files: ProviderFiles,
  ) {}

  /** Where to send a browser that wants to sign in, and what it must bring back. */
  async begin(redirectUri: string): Promise<{ url: URL; secrets: FlowSecrets }> {
    const client = await this.#client();
    const listed = client.serverMetadata().scopes_supported ?? ['email', 'profile'];
    const scopes = this.settings.scopes ?? USUAL_SCOPES.filter((scope) => listed.includes(scope));
    const secrets = {
      state: oidc.randomState(),
      nonce: oidc.randomNonce(),
      codeVerifier: oidc.randomPKCECodeVerifier(),
    };
    const url = oidc.buildAuthorizationUrl(client, {
      redirect_uri: redirectUri,
      scope: [...new Set(['openid', ...scopes])].join(' '),
      state: secrets.state,
      nonce: secrets.nonce,
      code_challenge: await oidc.calculatePKCECodeChallenge(secrets.codeVerifier),
      code_challenge_method: 'S256',
    });
    return { url, secrets };
  }

  /** Trades the code in the address that the browser came back to. */
  async finish(callbackUrl: URL, { state, nonce, codeVerifier }: FlowSecrets): Promise<Grant> {
    const checks = { expectedState: state, expectedNonce: nonce, pkceCodeVerifier: codeVerifier };
    const client = await this.#client();
    return oidc.authorizationCodeGrant(client, callbackUrl, checks).then(grantOf).catch(explain);
  }

  /**
   * A new token for the same person, with today's groups. A page that is left meanwhile loses the
   * reply, so a repeat gets the same result and does not spend the refresh token again.
   */
  refresh({ subject, idToken, refreshToken = '' }: Grant): Promise<Grant> {
    const known = this.#refreshes.get(idToken);
    if (known) return known;
    const result = this.#refresh(subject, refreshToken);
    this.#refreshes.set(idToken, result);
    result.catch(() => this.#refreshes.delete(idToken));
    return result;
  }

  async #refresh(subject: string, refreshToken: string): Promise<Grant> {
    const client = await this.#client();
    try {
      const grant = grantOf(await oidc.refreshTokenGrant(client, refreshToken));
      if (grant.subject !== subject) throw new Error("it gave another person's token");
      return { ...grant, refreshToken: grant.refreshToken ?? refreshToken };
    } catch (error) {
      explain(error);
    }
  }

  /** Ends a refresh token, if the provider has a way to. */
  async revoke(refreshToken: string): Promise<void> {
    const client = await this.#client();
    if (!client.serverMetadata().revocation_endpoint) return;
    const hint = { token_type_hint: 'refresh_token' };
    await oidc.tokenRevocation(client, refreshToken, hint).catch(explain);
  }

  async #client(): Promise<oidc.Configuration> {
    if (this.#read && Date.now() - this.#read.atMs < REREAD_MS) return this.#read.client;
    const client = await this.#discover().catch((cause: unknown) =>
      explain(new ProviderDown('Cannot read its configuration', { cause })),
    );
    this.#read = { atMs: Date.now(), client };
    return client;
  }

  async #discover(): Promise<oidc.Configuration> {
    const { caFile, secretFile } = this.files;
    const ca = caFile && (await readFile(caFile));
    const login = secretFile ? loginWith((await readFile(secretFile, 'utf8')).trim()) : oidc.None();
    const dispatcher = new Agent({ connect: { ca }, maxResponseSize: MAX_REPLY_BYTES });
    const call: oidc.CustomFetch = async (url, options) => {
      try {
        const reply = await fetch(url, { ...(options as RequestInit), dispatcher });
        const { status, headers } = reply;
        const body = await reply.arrayBuffer();
        if (status >= 500 || status === 429) throw new Error(`it answered with status ${status}`);
        return new Response(body.byteLength > 0 ? body : null, { status, headers: [...headers] });
      } catch (cause) {
        throw new ProviderDown(`Cannot call ${url}`, { cause });
      }
    };
    const options = { [oidc.customFetch]: call, timeout: TIMEOUT_SECONDS };
    return oidc.discovery(
      new URL(this.settings.issuer),
      this.settings.clientId,
      {},
      login,
      options,
    );
  }
}
