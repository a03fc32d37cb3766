import type { LabelSelector } from '../../../crds/fields.ts';
import {
  DEFAULT_CONNECTIONS_PER_SECOND,
  type ClusterAddresses,
  type IsolationSettings,
} from '../../../crds/isolation.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import type { TrafficPolicy } from '../../../crds/traffic-policy.ts';
import { selects } from '../../platform/kube/labels.ts';
import type { Draft, KubeObject, Pod } from '../../platform/kube/resources.ts';
import type { CallerRules } from '../../protocol/agent/caller-rules.ts';
import { podLabels } from '../sandbox/pod.ts';
import { profilesFor, type ProfileVersion } from '../security-profile/version.ts';
import { callerRulesOf } from './caller-rules.ts';
import { announcedLabelsOf } from './claim-labels.ts';
import { domainCovers, plainName } from './hosts.ts';
import {
  blocksAround,
  closedRanges,
  DNS_PORTS,
  egressIsolation,
  ingressIsolation,
  portsCover,
  trafficPolicyLayer,
  type FirewallLayer,
  type FirewallRule,
  type IpProtocol,
  type PolicyInForce,
  type TrafficDirection,
} from './layers.ts';
import { filtersStopping, trafficPolicyNameFilters, type NameFilter } from './name-filters.ts';
import { NO_HTTP3, profileDatagramLayers, profileNameFilters } from './profile-rules.ts';
import {
  EVERYWHERE,
  parseRange,
  parseRanges,
  rangesCover,
  withNat64,
  type IpRange,
} from './ranges.ts';

/** Which pods a policy or a security profile is for. A global one has no namespace. */
interface PodSelection {
  readonly namespace?: string;
  readonly selector: LabelSelector;
}

/** Everything in the cluster that a pod's rules are computed from. */
export interface RuleSources {
  readonly isolation: IsolationSettings;
  readonly cluster: ClusterAddresses;
  /** The addresses of our pods that call sandboxes. */
  readonly components: readonly string[];
  /** The addresses of the egress service's pods. */
  readonly egressService: readonly string[];
  readonly trafficPolicies: readonly TrafficPolicy[];
  /** The pods that security profiles select, or are about to. */
  readonly profiles: readonly PodSelection[];
  /** The version of each security profile that is in force. */
  readonly profileVersions: readonly ProfileVersion[];
}

/** A sandbox's pod, as far as its rules depend on it. */
export interface RuleSubject {
  readonly namespace: string;
  readonly labels: Readonly<Record<string, string>>;
  readonly caller?: CallerRules;
  /**
   * Its addresses. Without them, a rule that names the sandbox's own end applies only if it
   * rejects.
   */
  readonly addresses?: readonly string[];
  /** Its name servers, besides the cluster's. */
  readonly resolvers?: readonly string[];
  /** Where the kubelet calls from, and the TCP ports that it calls. */
  readonly probes?: { readonly from: readonly string[]; readonly ports: readonly number[] };
}

/**
 * All the firewall rules of one pod. A flow out has to pass `operator`, `isolation` and `caller`.
 */
export interface EffectiveRules {
  readonly ingress: FirewallLayer;
  readonly operator: FirewallLayer;
  readonly isolation: FirewallLayer;
  readonly caller: FirewallLayer;
  readonly resolvers: readonly IpRange[];
  /** Whether the egress service gets all TCP that passes, but DNS. */
  readonly inspectsAll: boolean;
  /** How fast the pod may open connections to the node agent's listener. */
  readonly connectionsPerSecond: number;
  /** The further layers for what it cannot read: all but TCP and DNS. */
  readonly datagrams: readonly FirewallLayer[];
  /** With any, DNS goes to the node agent, which asks only for the names that pass them all. */
  readonly nameFilters: readonly NameFilter[];
}

/**
 * The domains that the caller allows. With any, TCP that the caller denies by address goes to the
 * egress service, which knows its name.
 */
export const allowedDomainsOf = ({ caller }: EffectiveRules): string[] =>
  caller.flatMap(({ names }) => names ?? []);

/** Whether a pod is in a selection's namespace, if it has one, and matches its selector. */
export const isSelected = ({ namespace, selector }: PodSelection, subject: RuleSubject): boolean =>
  (!namespace || namespace === subject.namespace) && selects(selector, subject.labels);

/** The pods that a policy or a security profile selects with this spec. */
export const selectionOf = (
  { metadata }: KubeObject,
  { selector }: PodSelection,
): PodSelection => ({
  namespace: metadata.namespace,
  selector,
});

const policiesOn = (sources: RuleSources, subject: RuleSubject): PolicyInForce[] =>
  sources.trafficPolicies.flatMap((policy) => {
    const resolved = policy.status?.resolved;
    const applies = resolved?.spec && isSelected(selectionOf(policy, resolved.spec), subject);
    return applies ? [{ policy, resolved }] : [];
  });

/** Whether a TrafficPolicy for this pod has a spec that the controller has not looked at. */
export const awaitsController = (sources: RuleSources, subject: RuleSubject): boolean =>
  sources.trafficPolicies.some(
    (policy) =>
      policy.status?.observedGeneration !== policy.metadata.generation &&
      isSelected(selectionOf(policy, policy.spec), subject),
  );

const allowAll = (by: string): FirewallRule => ({ action: 'allow', by, ranges: EVERYWHERE });

const domainsIn = (entries: readonly string[]): string[] =>
  entries.filter((entry) => !parseRange(entry)).map(plainName);

/**
 * The name server that E2B's sandboxes are set up with. Whoever lists it in `dnsServers` wants the
 * sandbox's own to go on working.
 */
const E2B_NAME_SERVER = '8.8.8.8';

/** The addresses that a caller allows: those in `allowOut` and, if that has domains, its name servers. */
const addressesAllowedBy = ({ allowOut, dnsServers = [] }: CallerRules): IpRange[] =>
  parseRanges(domainsIn(allowOut).length > 0 ? [...allowOut, ...dnsServers] : allowOut);

function callerLayer(rules: CallerRules | undefined, resolvers: readonly IpRange[]): FirewallLayer {
  const rest = allowAll("the caller's rules do not deny it");
  if (!rules) return [rest];
  const names = domainsIn(rules.allowOut);
  const denied = parseRanges(rules.denyOut);
  // E2B's spelling of all traffic is 0.0.0.0/0, which must not leave IPv6 open.
  const deniesAll = rules.denyOut.includes('0.0.0.0/0');
  const keepsResolvers = names.length > 0 && (rules.dnsServers?.includes(E2B_NAME_SERVER) ?? true);
  const by = (field: string): string => `the caller's ${field}`;
  return [
    { action: 'allow', by: by('allowOut'), ranges: addressesAllowedBy(rules), names },
    {
      action: 'allow',
      by: by('domains'),
      ranges: keepsResolvers ? resolvers : [],
      ports: DNS_PORTS,
    },
    { action: 'reject', by: by('denyOut'), ranges: deniesAll ? EVERYWHERE : withNat64(denied) },
    rules.allowInternetAccess
      ? rest
      : { action: 'reject', by: by('allowInternetAccess'), ranges: EVERYWHERE },
  ];
}

/** The filter of a caller who allows domains, unless it also allows a resolver by its address. */
function callerNameFilters(rules: CallerRules | undefined, resolvers: readonly IpRange[]) {
  if (!rules) return [];
  const domains = domainsIn(rules.allowOut);
  const allowed = addressesAllowedBy(rules);
  const opensDns = resolvers.some((each) => rangesCover(allowed, each));
  return domains.length > 0 && !opensDns ? [{ layer: 'caller', domains } as const] : [];
}

/**
 * Puts Sandbar's services and the kubelet ahead of a pod's ingress rules. The egress service calls
 * on behalf of other sandboxes, and itself checks `rules` against their addresses.
 */
function withOwnCallers(
  sources: RuleSources,
  { probes }: RuleSubject,
  rules: FirewallLayer,
): FirewallLayer {
  const relayed = { by: 'the egress service', ranges: parseRanges(sources.egressService) };
  const ports = probes?.ports.map((port) => ({ protocol: 'TCP', span: [port, port] }) as const);
  return [
    { action: 'allow', by: "one of Sandbar's services", ranges: parseRanges(sources.components) },
    { action: 'allow', by: "the kubelet's probes", ranges: parseRanges(probes?.from ?? []), ports },
    ...rules
      .filter(({ action, ranges }) => action === 'allow' && ranges.length > 0)
      .map((rule) => ({ ...rule, ...relayed })),
    ...rules,
  ];
}

/** Computes the rules of one pod. */
export function computeEffectiveRules(sources: RuleSources, subject: RuleSubject): EffectiveRules {
  const { isolation, cluster, profiles } = sources;
  const { caller, addresses } = subject;
  const known = closedRanges(isolation, cluster);
  // The controller closes a new block too, but may hear of it after the pod has started.
  const closed = [...known, ...parseRanges(blocksAround(addresses ?? [], known))];
  const resolvers = parseRanges(
    [isolation, cluster, subject].flatMap((each) => each.resolvers ?? []),
  );
  const selected = policiesOn(sources, subject);
  const own = addresses && parseRanges(addresses);
  // No policy overrules this: it is how a gateway behind an overlay's own address gets in.
  const allowFrom = parseRanges(isolation.allowFrom);
  const ingress: FirewallLayer = [
    { action: 'allow', by: 'isolation.allowFrom', ranges: allowFrom },
    ...(trafficPolicyLayer(selected, 'ingress', { closed, own }) ?? ingressIsolation(isolation)),
  ];
  const { namespaced, global } = profilesFor(sources.profileVersions, subject);
  const datagrams = [namespaced, global].flatMap(profileDatagramLayers);
  return {
    ingress: withOwnCallers(sources, subject, ingress),
    operator: trafficPolicyLayer(selected, 'egress', { closed, own }) ?? [
      allowAll('no TrafficPolicy'),
    ],
    isolation: egressIsolation(isolation, closed, resolvers),
    caller: callerLayer(caller, resolvers),
    resolvers,
    inspectsAll:
      !!(caller?.inspection ?? caller?.proxy) || profiles.some((each) => isSelected(each, subject)),
    connectionsPerSecond: isolation.connectionsPerSecond ?? DEFAULT_CONNECTIONS_PER_SECOND,
    datagrams: caller?.inspection ? [NO_HTTP3, ...datagrams] : datagrams,
    nameFilters: [
      ...trafficPolicyNameFilters(selected, { closed, own }),
      ...callerNameFilters(caller, resolvers),
      ...[namespaced, global].flatMap(profileNameFilters),
    ],
  };
}

/**
 * A pod's addresses. One that has ended has none: it still shows them, but another may have them by
 * now.
 */
export const podAddressesOf = ({ status }: Pick<Pod, 'status'>): string[] =>
  status?.phase === 'Succeeded' || status?.phase === 'Failed'
    ? []
    : (status?.podIPs ?? []).map(({ ip }) => ip);

/**
 * A pod as the subject of rules. A claim's labels count at once, though the pod gets them a little
 * later.
 */
export const ruleSubjectOf = (
  pod: Omit<Draft<Pod>, 'spec'> & Partial<Pick<Pod, 'spec'>>,
  sandbox: Sandbox | undefined,
): RuleSubject => ({
  namespace: pod.metadata.namespace!,
  labels: {
    ...pod.metadata.labels,
    ...(sandbox && podLabels(sandbox)),
    ...(sandbox && announcedLabelsOf(sandbox)),
  },
  caller: sandbox && callerRulesOf(sandbox),
  addresses: pod.status?.podIP ? podAddressesOf(pod) : undefined,
  resolvers: pod.spec?.dnsConfig?.nameservers,
});

/** A connection or a packet, into or out of a pod. */
export interface NetworkFlow {
  readonly direction: TrafficDirection;
  readonly protocol: IpProtocol;
  /** The address of the other end. */
  readonly address: string;
  /** The port that is called. ICMP has none. */
  readonly port?: number;
  /**
   * The other end's domain. Set it only if you yourself resolved it to `address`: a sandbox can
   * claim any.
   */
  readonly name?: string;
}

/** What a pod's rules do with a flow. */
export interface FlowDecision {
  readonly allowed: boolean;
  /** The rule that decided, for people. */
  readonly by: string;
  /** Whether the firewall hands the flow to the egress service, which then has the last word. */
  readonly inspected: boolean;
  /** Whether it is DNS that the firewall hands to the node agent, for the name filters. */
  readonly filtered: boolean;
  /** Whether isolation would have stopped it, were it not only reporting. */
  readonly reported: boolean;
}

function matches(
  { ranges, names, ports }: Pick<FirewallRule, 'ranges' | 'names' | 'ports'>,
  flow: NetworkFlow,
  address: IpRange,
): boolean {
  const { name, protocol, port } = flow;
  const isPeer =
    rangesCover(ranges, address) ||
    (!!name && !!names?.some((each) => domainCovers(each, plainName(name))));
  return isPeer && (!ports || portsCover(ports, protocol, port));
}

const stopped = (by: string): FlowDecision => ({
  allowed: false,
  by,
  inspected: false,
  filtered: false,
  reported: false,
});

/** Decides a flow as the pod's nftables rules would. */
export function decideFlow(policy: EffectiveRules, flow: NetworkFlow): FlowDecision {
  const address = flow.address.includes('/') ? undefined : parseRange(flow.address);
  if (!address) return stopped('it is no IP address');
  const ruleIn = (layer: FirewallLayer, of = flow): FirewallRule =>
    layer.find((rule) => matches(rule, of, address))!;

  if (flow.direction === 'ingress') {
    const { action, by } = ruleIn(policy.ingress);
    return { ...stopped(by), allowed: action !== 'reject', reported: action === 'report' };
  }
  const operator = ruleIn(policy.operator);
  const isolation = operator.action === 'allow' ? ruleIn(policy.isolation) : operator;
  if (isolation.action === 'reject') return stopped(isolation.by);

  const caller = ruleIn(policy.caller);
  const isDenied = ruleIn(policy.caller, { ...flow, name: undefined }).action === 'reject';
  const isDns = matches({ ranges: policy.resolvers, ports: DNS_PORTS }, flow, address);
  if (flow.protocol !== 'TCP' && !isDns && !isDenied) {
    const ban = policy.datagrams.map((each) => ruleIn(each)).find((it) => it.action === 'reject');
    if (ban) return stopped(ban.by);
  }
  const needsLook = isDenied ? allowedDomainsOf(policy).length > 0 : policy.inspectsAll && !isDns;
  // A layer of one rule says only that there are none.
  const passedBy = policy.operator.length > 1 ? operator : isolation;
  return {
    allowed: caller.action === 'allow',
    by: caller.action === 'allow' && caller === policy.caller.at(-1) ? passedBy.by : caller.by,
    inspected: flow.protocol === 'TCP' && needsLook,
    filtered: isDns && !isDenied && policy.nameFilters.length > 0,
    reported: isolation.action === 'report',
  };
}

/**
 * Whether a name may be looked up for a pod. It has to pass the name filters, and each layer has to
 * allow either DNS or that name. `dns` is the resolver's setup in a pod of this cluster.
 */
export function mayResolve(
  policy: EffectiveRules,
  name: string,
  dns: { readonly servers: readonly string[]; readonly searches: readonly string[] },
): boolean {
  if (filtersStopping(policy.nameFilters, name, dns.searches).length > 0) return false;
  const servers = [...policy.resolvers, ...parseRanges(dns.servers)];
  const question = { direction: 'egress', protocol: 'UDP', address: '', port: 53 } as const;
  const allowsDns = (layer: FirewallLayer): boolean =>
    servers.some((each) => layer.find((it) => matches(it, question, each))?.action !== 'reject');
  const allowsName = (layer: FirewallLayer, of: NameFilter['layer']): boolean =>
    policy.nameFilters.some((each) => each.layer === of) ||
    layer.some(({ action, names }) => action === 'allow' && names?.includes(name));
  return (['operator', 'caller'] as const).every(
    (layer) => allowsDns(policy[layer]) || allowsName(policy[layer], layer),
  );
}
