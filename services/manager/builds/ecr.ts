// Amazon ECR's GetAuthorizationToken, which gives a registry's password for 12 hours.
import { createHash, createHmac } from 'node:crypto';
import { request } from 'undici';
import { z } from 'zod';
import type { BuildSettings } from '../../../crds/settings.ts';
import type { AwsKeys, RegistryLogin } from '../../domain/builds/build.ts';
import { DomainError, messageOf } from '../../platform/errors.ts';

const TIMEOUT_MS = 10_000;
const MAX_QUOTED_CHARS = 300;
const ALGORITHM = 'AWS4-HMAC-SHA256';
const BODY = '{}';

const sha256 = (text: string): string => createHash('sha256').update(text).digest('hex');
const hmac = (key: Buffer, text: string): Buffer => createHmac('sha256', key).update(text).digest();

/** The call's headers, with AWS's Signature Version 4. */
export function signedHeaders(host: string, keys: AwsKeys, now: Date): Record<string, string> {
  const time = now.toISOString().replace(/[-:]|\.\d+/g, '');
  // In the order of their names, as the signature has them.
  const headers = {
    'content-type': 'application/x-amz-json-1.1',
    host,
    'x-amz-date': time,
    'x-amz-target': 'AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken',
  };
  const names = Object.keys(headers).join(';');
  const lines = Object.entries(headers).map(([name, value]) => `${name}:${value}`);
  const canonical = ['POST', '/', '', ...lines, '', names, sha256(BODY)].join('\n');
  const scope = [time.slice(0, 8), keys.region, 'ecr', 'aws4_request'];
  const signingKey = scope.reduce(hmac, Buffer.from(`AWS4${keys.secretAccessKey}`) as Buffer);
  const signed = [ALGORITHM, time, scope.join('/'), sha256(canonical)].join('\n');
  const credential = [keys.accessKeyId, ...scope].join('/');
  const signature = hmac(signingKey, signed).toString('hex');
  return {
    ...headers,
    authorization: `${ALGORITHM} Credential=${credential}, SignedHeaders=${names}, Signature=${signature}`,
  };
}

const Grant = z.object({ authorizationToken: z.base64(), expiresAt: z.number() });
const Granted = z.object({ authorizationData: z.tuple([Grant], Grant) });
const Refused = z.object({ __type: z.string(), message: z.string().default('') });

/** A registry's login that stops working. */
export interface ExpiringLogin extends RegistryLogin {
  readonly expiresAtMs: number;
}

/** Asks ECR for a login with these keys alone. The manager's own AWS identity takes no part. */
export async function fetchEcrLogin(
  { ecrEndpoint }: BuildSettings,
  keys: AwsKeys,
): Promise<ExpiringLogin> {
  const url = new URL(ecrEndpoint.replace('{region}', keys.region));
  const { statusCode, body } = await request(url, {
    method: 'POST',
    headers: signedHeaders(url.host, keys, new Date()),
    body: BODY,
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch((error: unknown) => {
    throw new DomainError('unreachable', `ECR at ${url.host} did not answer: ${messageOf(error)}`);
  });
  const reply: unknown = await body.json().catch(() => undefined);
  const [grant] = Granted.safeParse(reply).data?.authorizationData ?? [];
  if (!grant) {
    const { data } = Refused.safeParse(reply);
    const cause = data ? `${data.__type}: ${data.message}` : `its status is ${statusCode}`;
    const code = statusCode >= 400 && statusCode < 500 ? 'invalid' : 'unreachable';
    throw new DomainError(
      code,
      `ECR gave no login for these keys. ${cause.slice(0, MAX_QUOTED_CHARS)}`,
    );
  }
  const [username = '', ...password] = atob(grant.authorizationToken).split(':');
  return { username, password: password.join(':'), expiresAtMs: grant.expiresAt * 1000 };
}
