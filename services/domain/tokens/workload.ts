// Workload tokens: JWT-SVIDs that the egress service puts in a sandbox's requests, and that the sandbox never holds.
import type { Sandbox } from '../../../crds/sandbox.ts';
import { claimOf } from '../sandbox/claim-record.ts';
import { idOf } from '../sandbox/id.ts';
import { describeSandbox, type Issuer } from './issuer.ts';
import { TRAFFIC_AUDIENCE } from './traffic.ts';

/** Each request gets a new token, so this only has to cover the clocks' skew. */
const VALID_SECONDS = 300;

/** Whether a caller may ask for tokens with this audience. Ours could be exchanged for a traffic token. */
export const isCallersAudience = (audience: string): boolean => audience !== TRAFFIC_AUDIENCE;

/** A sandbox's SPIFFE ID. The trust domain is the issuer's host. */
function spiffeIdOf({ issuer }: Issuer, sandbox: Sandbox): string {
  const host = URL.parse(issuer)?.hostname || issuer;
  const trustDomain = host.toLowerCase().replace(/[^\w.-]/g, '-');
  return `spiffe://${trustDomain}/${sandbox.metadata.namespace}/${idOf(sandbox)}`;
}

/** Signs the token that a sandbox was given under this name. Undefined if it was given none. */
export async function signWorkloadToken(
  issuer: Issuer,
  sandbox: Sandbox,
  name: string,
): Promise<string | undefined> {
  const audiences = claimOf(sandbox)?.workloadTokens ?? {};
  const aud = Object.hasOwn(audiences, name) ? audiences[name] : undefined;
  if (!aud || !isCallersAudience(aud)) return undefined;
  const claims = { sub: spiffeIdOf(issuer, sandbox), aud, sandbar: describeSandbox(sandbox) };
  return issuer.sign(claims, VALID_SECONDS);
}
