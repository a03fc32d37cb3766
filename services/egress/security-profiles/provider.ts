import type { SecureContext } from 'node:tls';
import { LRUCache } from 'lru-cache';
import { Agent, request } from 'undici';
import { z } from 'zod';
import { LABEL } from '../../../crds/labels.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { claimOf } from '../../domain/sandbox/claim-record.ts';
import {
  CredentialUnavailable,
  type ProviderCall,
  type SecretEntries,
} from '../../domain/security-profile/request.ts';
import { errorCodeOf } from '../sockets.ts';

const TIMEOUT_MS = 10_000;
const API_KEY_MS = 15 * 60_000;
const STS_MARGIN_MS = 5 * 60_000;

const Answer = z.object({
  apiKey: z.string().nullish(),
  stsToken: z
    .object({
      accessKeyId: z.string(),
      accessKeySecret: z.string(),
      securityToken: z.string(),
      expiration: z.string().optional(),
    })
    .nullish(),
  cacheExpiresInSeconds: z.int().nullish(),
});

/** How long a provider's answer may be used again. */
function cacheLifeMs({
  apiKey,
  stsToken,
  cacheExpiresInSeconds: seconds,
}: z.output<typeof Answer>): number {
  const askedMs = seconds && seconds > 0 ? seconds * 1000 : undefined;
  if (!stsToken) return apiKey ? (askedMs ?? API_KEY_MS) : 0;
  const leftMs = Date.parse(stsToken.expiration ?? '') - STS_MARGIN_MS - Date.now();
  return Math.min(leftMs || 0, askedMs ?? Infinity);
}

interface CredentialProviderOptions {
  readonly url?: string;
  readonly identityTokenOf: (sandbox: Sandbox) => Promise<string>;
  /**
   * The TLS context for the provider. It is asked for at each call, so that a renewed certificate
   * is used.
   */
  readonly secureContext: () => SecureContext;
}

/** Trades a sandbox's identity token for a credential, by OpenKruise's GetResourceCredential. */
export class CredentialProvider {
  readonly #kept = new LRUCache<string, SecretEntries, [Sandbox, ProviderCall]>({
    max: 10_000,
    maxSize: 32 * 2 ** 20,
    sizeCalculation: (entries, key) => key.length + JSON.stringify(entries).length,
    ttl: API_KEY_MS,
    ignoreFetchAbort: true,
    fetchMethod: async (_key, _stale, { context, options }) => {
      const answer = await this.#ask(...context).catch((error: unknown) => {
        if (error instanceof CredentialUnavailable) throw error;
        throw new CredentialUnavailable(
          `the call to the credential provider failed: ${errorCodeOf(error)}`,
        );
      });
      // To the cache, 0 is for ever.
      options.ttl = Math.max(Math.floor(cacheLifeMs(answer)), 1);
      return { apiKey: answer.apiKey ?? undefined, ...answer.stsToken };
    },
  });

  constructor(private readonly settings: CredentialProviderOptions) {}

  credentialFor(sandbox: Sandbox, call: ProviderCall): Promise<SecretEntries> {
    // A recycled sandbox keeps its UID.
    const key = JSON.stringify([sandbox.metadata.uid, claimOf(sandbox)?.id, call]);
    return this.#kept.forceFetch(key, { context: [sandbox, call] });
  }

  async #ask(sandbox: Sandbox, call: ProviderCall): Promise<z.output<typeof Answer>> {
    const { url, identityTokenOf, secureContext } = this.settings;
    if (!url) throw new CredentialUnavailable('the config has no egress.credentialProvider');
    const token = await identityTokenOf(sandbox);
    const resourceId = sandbox.metadata.labels?.[LABEL.sandboxId] ?? sandbox.metadata.name;
    const connect = { secureContext: secureContext() };
    const dispatcher = new Agent({ connect, maxResponseSize: 65_536 });
    try {
      const { statusCode, body } = await request(url, {
        dispatcher,
        method: 'POST',
        signal: AbortSignal.timeout(TIMEOUT_MS),
        headers: {
          authorization: `Bearer ${token}`,
          'x-api-action-name': 'GetResourceCredential',
          'content-type': 'application/json',
        },
        body: JSON.stringify({ resourceId, ...call }),
      });
      const text = await body.text();
      if (statusCode !== 200)
        throw new CredentialUnavailable(`the credential provider answered ${statusCode}`);
      return Answer.parse(JSON.parse(text));
    } finally {
      await dispatcher.destroy();
    }
  }
}
