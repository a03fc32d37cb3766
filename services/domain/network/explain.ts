// Whether a sandbox's request would pass, and which rule decides, worked out with the services' own code.
import { isIP } from 'node:net';
import type { Sandbox } from '../../../crds/sandbox.ts';
import type { SecurityProfile } from '../../../crds/security-profile.ts';
import type { Keyring } from '../../platform/crypto/keyring.ts';
import { DomainError } from '../../platform/errors.ts';
import type { Pod } from '../../platform/kube/resources.ts';
import type { NetworkExplanation } from '../../protocol/api/network.ts';
import { limitationOf } from '../sandbox/capabilities.ts';
import { findBlockingRule, predictRequest, type RuleChain } from '../security-profile/chain.ts';
import { describeRule, securityRulesFor, type CompiledRule } from '../security-profile/compile.ts';
import { compileInspection, openInspection } from '../security-profile/inspection.ts';
import type { HttpRequest } from '../security-profile/request.ts';
import {
  computeEffectiveRules,
  decideFlow,
  ruleSubjectOf,
  type EffectiveRules,
  type RuleSources,
} from './effective-rules.ts';

/** The request to explain. */
export interface ExplainedRequest extends Omit<HttpRequest, 'scheme'> {
  readonly scheme: HttpRequest['scheme'] | 'udp';
  /** What `host` resolves to. */
  readonly address: string;
}

/** All the rules that a request meets. */
export interface AppliedRules {
  readonly policy: EffectiveRules;
  readonly chain: RuleChain;
  /** Where the address is another sandbox's: its policy, and the address that it would see. */
  readonly peer?: {
    readonly policy: EffectiveRules;
    readonly from: string;
    /** Whether its rules are not the caller's to know. */
    readonly isHidden?: boolean;
  };
}

/** Throws for a sandbox whose pod has no firewall, since no rule that we could name holds there. */
export function demandExplainable(sandbox: Sandbox): void {
  const refusal = limitationOf(sandbox, 'networkRules')?.refusal('apply rules');
  if (refusal)
    throw new DomainError('unsupported', `${refusal.message}. Only NetworkPolicies hold for it`);
}

/** What the cluster's rules are read from. */
interface ClusterRules {
  readonly sources: RuleSources & { securityProfiles(): SecurityProfile[] };
  /** It is asked for only if the sandbox has sealed rules. */
  readonly keyring: () => Keyring | Promise<Keyring>;
}

/** The sandbox's pod that a request goes to. */
interface Peer {
  readonly address: string;
  readonly pod: Pod;
  readonly sandbox?: Sandbox;
  readonly isHidden?: boolean;
}

/** All that the firewall and the egress service would apply to a call from a sandbox. */
export async function appliedRulesOf(
  { sources, keyring }: ClusterRules,
  { sandbox, pod }: { readonly sandbox: Sandbox; readonly pod?: Pod },
  peer?: Peer,
): Promise<AppliedRules> {
  const { namespace, uid } = sandbox.metadata;
  // One that is hibernated has no pod, and will get one with these labels.
  const subject = ruleSubjectOf(pod ?? { metadata: { namespace } }, sandbox);
  const sealed = subject.caller?.inspection;
  const own = sealed && openInspection(await keyring(), uid, sealed);
  return {
    policy: computeEffectiveRules(sources, subject),
    chain: {
      caller: own ? compileInspection(own) : [],
      ...securityRulesFor(sources.securityProfiles(), subject),
    },
    peer: peer && {
      policy: computeEffectiveRules(sources, ruleSubjectOf(peer.pod, peer.sandbox)),
      from: subject.addresses?.find((each) => isIP(each) === isIP(peer.address)) ?? '',
      isHidden: peer.isHidden,
    },
  };
}

/** What a rule does to a request that it lets pass, as notes. */
function effectsOf(rule: CompiledRule): string[] {
  const names = [...rule.edits].map(([name]) => name).join(', ');
  return [
    ...(rule.mcp ? ['may still stop it, by the MCP tool that its body calls'] : []),
    ...(names ? [`edits the headers ${names}`] : []),
    ...(rule.token ? ['adds a credential'] : []),
    ...(rule.audits.length > 0 ? ['is audited'] : []),
  ].map((effect) => `${describeRule(rule)} ${effect}`);
}

/** Judges a request by each layer of rules, in the order in which a real one meets them. */
export function explainRequest(
  { policy, chain, peer }: AppliedRules,
  request: ExplainedRequest,
): NetworkExplanation {
  const { scheme, host, address, port } = request;
  const flow = { protocol: scheme === 'udp' ? 'UDP' : 'TCP', port } as const;
  // Only HTTP and TLS say whom they are for.
  const name = scheme.startsWith('http') && !isIP(host) ? host : undefined;
  const out = decideFlow(policy, { ...flow, direction: 'egress', address, name });
  const notes = out.reported ? ['Isolation would stop it, but only reports'] : [];
  const stopped = (by: string): NetworkExplanation => ({ passes: false, by, notes });
  if (!out.allowed) return stopped(out.by);

  const into =
    peer && decideFlow(peer.policy, { ...flow, direction: 'ingress', address: peer.from });
  if (into && !into.allowed)
    return stopped(
      peer.isHidden ? 'the rules at that address' : `${into.by}, at the other sandbox`,
    );
  if (!out.inspected || scheme === 'udp') return { passes: true, by: out.by, notes };

  notes.push('It goes through the egress service');
  if (scheme === 'tcp') {
    const blocker = findBlockingRule(chain, { scheme, host: address, port });
    if (blocker === 'webPort')
      return stopped(`the egress service: only HTTP and TLS pass on port ${port}`);
    return blocker ? stopped(describeRule(blocker)) : { passes: true, by: out.by, notes };
  }
  const { passes, decidedBy, rules } = predictRequest(chain, { ...request, scheme });
  const by = decidedBy && describeRule(decidedBy);
  if (!passes)
    return stopped(by ?? 'the egress service: rules cannot judge a path with "." or ".."');
  return { passes, by: by ?? out.by, notes: [...notes, ...rules.flatMap(effectsOf)] };
}
