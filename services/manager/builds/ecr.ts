// Amazon ECR's GetAuthorizationToken, which gives a registry's password for 12 hours.
import { Hash } from '@smithy/core/serde';
import { SignatureV4 } from '@smithy/signature-v4';
import { request } from 'undici';
import { z } from 'zod';
import type { BuildSettings } from '../../../crds/settings.ts';
import type { AwsKeys, RegistryLogin } from '../../domain/builds/build.ts';
import { DomainError, messageOf } from '../../platform/errors.ts';

const TIMEOUT_MS = 10_000;
const MAX_QUOTED_CHARS = 300;
const BODY = '{}';

/** The call's headers, with AWS's Signature Version 4. */
export async function signedHeaders(host: string, keys: AwsKeys, signingDate: Date) {
  const { region, ...credentials } = keys;
  const signer = new SignatureV4({
    service: 'ecr',
    region,
    credentials,
    sha256: Hash.bind(null, 'sha256'),
    applyChecksum: false,
  });
  const headers = {
    'content-type': 'application/x-amz-json-1.1',
    host,
    'x-amz-target': 'AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken',
  };
  const call = {
    method: 'POST',
    protocol: 'https:',
    hostname: host,
    path: '/',
    headers,
    body: BODY,
  };
  return (await signer.sign(call, { signingDate })).headers;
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
    headers: await signedHeaders(url.host, keys, new Date()),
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
