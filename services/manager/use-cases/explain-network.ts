import { isIP } from 'node:net';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { podAddressesOf } from '../../domain/network/effective-rules.ts';
import {
  appliedRulesOf,
  demandExplainable,
  explainRequest,
  type ExplainedRequest,
} from '../../domain/network/explain.ts';
import { closedRanges, isOpen } from '../../domain/network/layers.ts';
import type { SandboxDeps } from '../../domain/sandbox/deps.ts';
import { askDns } from '../../platform/dns.ts';
import { keyOf } from '../../platform/kube/resources.ts';
import type { NetworkExplanation } from '../../protocol/api/network.ts';

/** Stands in for a name that has no address. It is reserved for examples, so no rule is meant for it. */
const SOME_PUBLIC_ADDRESS = '192.0.2.1';

export type ExplainDeps = Pick<SandboxDeps, 'policies' | 'pods' | 'sandboxes' | 'keyring'>;

interface NetworkQuestion {
  readonly request: Omit<ExplainedRequest, 'address'>;
  /** Whether the caller may learn of other teams' rules, and of the cluster's names. */
  readonly seesAll: boolean;
}

/** Says whether a sandbox's request would pass. Nothing is sent to the host, and nothing is woken. */
export async function explainNetwork(
  { policies, pods, sandboxes, keyring }: ExplainDeps,
  sandbox: Sandbox,
  { request, seesAll }: NetworkQuestion,
  resolve = askDns,
): Promise<NetworkExplanation> {
  demandExplainable(sandbox);
  async function explainAt(address: string): Promise<NetworkExplanation> {
    const pod = [...pods.all()].find((each) => podAddressesOf(each).includes(address));
    const rules = await appliedRulesOf(
      { sources: policies, keyring: () => keyring },
      { sandbox, pod: pods.get(keyOf(sandbox)) },
      pod && {
        address,
        pod,
        sandbox: sandboxes.get(keyOf(pod)),
        isHidden: !seesAll && pod.metadata.namespace !== sandbox.metadata.namespace,
      },
    );
    return explainRequest(rules, { ...request, address });
  }

  const { host } = request;
  if (isIP(host)) return { ...(await explainAt(host)), address: host };
  const [address] = await resolve(host);
  if (address) {
    const explanation = await explainAt(address);
    const isPublic = isOpen(address, closedRanges(policies.isolation, policies.cluster));
    if (seesAll || isPublic || explanation.passes) return { ...explanation, address };
  }

  // A team gets one answer for a closed address and for none, or it could list the cluster's Services.
  const lack = seesAll
    ? `${host} has no address`
    : `${host} has no public address, nor one that is open to this sandbox`;
  const { passes, by } = await explainAt(SOME_PUBLIC_ADDRESS);
  return passes
    ? { passes: false, by: lack, notes: ['At a public address it would pass'] }
    : { passes: false, by, notes: [lack] };
}
