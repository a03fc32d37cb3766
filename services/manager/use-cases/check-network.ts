import { isIP } from 'node:net';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { couldBeOpen } from '../../domain/network/egress-proxy.ts';
import type { NetworkRequest } from '../../domain/network/network-request.ts';
import { ownerOf, type ClaimRecord } from '../../domain/sandbox/claim-record.ts';
import type { SandboxDeps } from '../../domain/sandbox/deps.ts';
import { workloadTokensIn } from '../../domain/security-profile/inspection.ts';
import { askDns } from '../../platform/dns.ts';
import { DomainError } from '../../platform/errors.ts';
import { privateOwnersOf, type ApiKey } from '../keys/api-key.ts';

/** The sandbox that rules are for, which may not exist yet. */
interface RuledSandbox extends Pick<ClaimRecord, 'workloadTokens'> {
  /** Undefined if it may be any. */
  readonly namespace?: string;
}

/** Refuses rules that could never work: with a workload token that the sandbox lacks, or a proxy out of its reach. */
export async function checkNetworkRequest(
  { policies }: Pick<SandboxDeps, 'policies'>,
  { transforms, proxy }: Pick<NetworkRequest, 'transforms' | 'proxy'>,
  { workloadTokens = {}, namespace }: RuledSandbox,
): Promise<void> {
  const values = Object.values(transforms).flatMap((headers) => Object.values(headers));
  const unknown = workloadTokensIn(values).find((name) => !Object.hasOwn(workloadTokens, name));
  if (unknown) {
    const message = `rules: the token "${unknown}" is not in the iam.tokens that the sandbox is created with`;
    throw new DomainError('invalid', message);
  }

  if (!proxy) return;
  const { host, port } = proxy;
  const addresses = isIP(host) ? [host] : await askDns(host);
  if (addresses.some((address) => couldBeOpen(policies, namespace, { address, port }))) return;
  // One message for both, or it would tell which Services the cluster has.
  const message = `egressProxy.address: ${host} has no public address, nor one that the operator has opened to sandboxes`;
  throw new DomainError('invalid', message);
}

/**
 * Refuses rules that name a secret for a teammate's sandbox. There the name would mean the
 * teammate's secret, which the caller could then send anywhere.
 */
export function refuseOthersSecrets(
  caller: ApiKey,
  sandbox: Sandbox,
  { transforms }: Pick<NetworkRequest, 'transforms'>,
): void {
  if (privateOwnersOf(caller).some((owner) => owner === ownerOf(sandbox))) return;
  if (!JSON.stringify(transforms).includes('${e2b.secrets.')) return;
  const message =
    "Only the key that owns a sandbox can name secrets in its rules, since they are that key's";
  throw new DomainError('forbidden', message);
}
