// Traffic tokens, which open a private sandbox's ports, and the outside provider that may issue them.
import { readFile } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import type { JSONWebKeySet } from 'jose';
import { Agent, request } from 'undici';
import { z } from 'zod';
import { ANNOTATION } from '../../../crds/labels.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import type { TokenSettings } from '../../../crds/settings.ts';
import { messageOf } from '../../platform/errors.ts';
import { log } from '../../platform/telemetry/log.ts';
import { claimOf } from '../sandbox/claim-record.ts';
import type { Issuer } from './issuer.ts';
import { TrafficTokenVerifier, type KeySource } from './verifier.ts';

/**
 * The audience of our traffic tokens. It keeps an identity token, which the same keys sign, from
 * opening ports.
 */
export const TRAFFIC_AUDIENCE = 'sandbar-traffic';

/** Whether a sandbox has OpenKruise's opt-in to traffic tokens, which covers the runtime's port too. */
export const hasJwtAuth = ({ metadata }: Sandbox): boolean =>
  metadata.annotations?.[ANNOTATION.jwtAuth] === 'true';

/** Whether a sandbox's ports demand a traffic token. */
export const hasTrafficToken = (sandbox: Sandbox): boolean =>
  hasJwtAuth(sandbox) || claimOf(sandbox)?.public === false;

/**
 * The verifier of traffic tokens, and the outside provider if there is one. Without one, our own
 * issuer vouches for them.
 */
export function trafficAuthority(issuer: Issuer, signal: AbortSignal) {
  const { OIDC_DISCOVERY_URL, OIDC_AUDIENCE, CLOCK_SKEW_SECONDS: skewSeconds } = issuer.settings;
  const provider = OIDC_DISCOVERY_URL ? new OidcProvider(issuer.settings) : undefined;
  void provider?.follow(signal);
  const audience = provider ? OIDC_AUDIENCE : TRAFFIC_AUDIENCE;
  // Our issuer's name follows the domain, and its tokens outlive a change of that.
  const rules = { audience, skewSeconds, hasOwnKeys: !provider };
  return { provider, verifier: new TrafficTokenVerifier(provider ?? issuer, rules) };
}

const TIMEOUT_MS = 5000;
const MAX_REPLY_BYTES = 1024 * 1024;
const REFRESH_MS = { usual: 300_000, afterFailure: 1000 };
const JWT_TOKEN_TYPE = 'urn:ietf:params:oauth:token-type:jwt';

const httpsUrl = z.url({ protocol: /^https$/ });
const Discovery = z.object({
  issuer: z.string().min(1),
  jwks_uri: httpsUrl,
  token_endpoint: httpsUrl.optional(),
});
const KeySet = z.object({ keys: z.array(z.looseObject({ kty: z.string() })) });
const Exchanged = z.object({ access_token: z.string() });

/** The manager's login at the provider. */
export interface OidcClient {
  readonly id: string;
  readonly secret: string;
}

/** An outside OIDC provider. Its last keys stay in use while it cannot be reached. */
export class OidcProvider implements KeySource {
  issuer = '';
  jwks: JSONWebKeySet = { keys: [] };
  #tokenEndpoint?: string;

  constructor(
    private readonly settings: Pick<
      TokenSettings,
      'OIDC_DISCOVERY_URL' | 'OIDC_AUDIENCE' | 'OIDC_CA_FILE'
    >,
  ) {}

  /** Keeps the keys current until `signal` fires. */
  async follow(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      const waitMs = await this.refresh().then(
        () => REFRESH_MS.usual,
        (error: unknown) => {
          log.warn({ problem: messageOf(error) }, 'Cannot read the OIDC provider');
          return REFRESH_MS.afterFailure;
        },
      );
      await sleep(waitMs, null, { signal }).catch(() => {});
    }
  }

  async refresh(): Promise<void> {
    const found = await this.#call(Discovery, this.settings.OIDC_DISCOVERY_URL!);
    const jwks = await this.#call(KeySet, found.jwks_uri);
    this.issuer = found.issuer;
    this.jwks = jwks;
    this.#tokenEndpoint = found.token_endpoint;
  }

  /** Trades a token of ours for one of the provider's, as RFC 8693 has it. */
  async exchange(token: string, { id, secret }: OidcClient): Promise<string> {
    if (!this.#tokenEndpoint) await this.refresh();
    if (!this.#tokenEndpoint) throw new Error('its discovery document has no token_endpoint');
    const { OIDC_AUDIENCE: audience } = this.settings;
    const form = new URLSearchParams({
      grant_type: 'urn:ietf:params:oauth:grant-type:token-exchange',
      subject_token: token,
      subject_token_type: JWT_TOKEN_TYPE,
      ...(audience && { audience }),
    });
    const login = btoa(`${encodeURIComponent(id)}:${encodeURIComponent(secret)}`);
    const { access_token } = await this.#call(Exchanged, this.#tokenEndpoint, {
      method: 'POST',
      headers: {
        authorization: `Basic ${login}`,
        'content-type': 'application/x-www-form-urlencoded',
      },
      body: form.toString(),
    });
    return access_token;
  }

  /** Fetches JSON from the provider. No error quotes the reply, which may hold a token. */
  async #call<T>(schema: z.ZodType<T>, url: string, post?: object): Promise<T> {
    const { OIDC_CA_FILE: caFile } = this.settings;
    const ca = caFile && (await readFile(caFile));
    const dispatcher = new Agent({ connect: { ca }, maxResponseSize: MAX_REPLY_BYTES });
    try {
      const signal = AbortSignal.timeout(TIMEOUT_MS);
      const { statusCode, body } = await request(url, { ...post, dispatcher, signal });
      const { data } = schema.safeParse(await body.json().catch(() => undefined));
      if (statusCode !== 200) throw new Error(`${url} answered with status ${statusCode}`);
      if (!data) throw new Error(`${url} did not answer as OIDC over HTTPS has it`);
      return data;
    } finally {
      await dispatcher.destroy();
    }
  }
}
