// Sandboxes' isolation has two layers. The node agent writes the first, from the settings in a
// ConfigMap. The CNI enforces the second, from policies that say the same.
import { ApiObject } from 'cdk8s';
import { k8s } from 'cdk8s-plus-29';
import { Construct } from 'constructs';
import {
  CALLER_APPS,
  DNS_APPS,
  JSON_ENTRY,
  outermost,
  type IsolationSettings,
} from '../../crds/isolation.ts';
import { LABEL } from '../../crds/labels.ts';
import { NAMES } from '../../crds/names.ts';
import { ANY_ACCOUNT, PRIVILEGES, type NamespaceGrant } from '../../crds/privileges.ts';
import {
  resolveProps,
  sandboxNamespaces,
  type Config,
  type ConfigPart,
  type ConfigProp,
} from '../config/index.ts';
import { ISOLATION_POLICY } from '../rollout/objects.ts';
import { APP_LABEL } from './components.ts';
import { addConfigMap, inNamespace, NAMESPACE_LABEL } from './objects.ts';

export interface IsolationProps {
  /** What sandboxes may reach, and be reached by. @default enforced, with NetworkPolicies */
  readonly isolation?: ConfigProp<'isolation'>;
  /** The platform, which may have more private ranges. @default none */
  readonly preset?: ConfigProp<'preset'>;
  /** Where the services run. @default 'sandbox-system' */
  readonly namespace?: string;
  /** The pools, for their namespaces. @default one in `default` */
  readonly pools?: ConfigProp<'pools'>;
  /** Sandboxes' namespaces besides those of `pools`. @default none */
  readonly namespaces?: ConfigProp<'namespaces'>;
}

interface IsolationConfigMapsProps extends IsolationProps {
  /** The node agent's section, for the nodes that have one. @default every Linux node */
  readonly nodeAgent?: ConfigProp<'nodeAgent'>;
  /** Which sandboxes run without the node agent. @default none */
  readonly agentless?: ConfigProp<'agentless'>;
}

/** The kind of policy for the CNI. A CNI cannot only report, so it gets none unless isolation is enforced. */
const secondLayerOf = ({ isolation: { mode, kind } }: ConfigPart<'isolation'>) =>
  mode === 'enforce' ? kind : 'none';

/** The node selector terms of the nodes that have an agent. Undefined where all do. */
function agentNodesOf({ nodeAgent: { nodeSelector, affinity } }: ConfigPart<'nodeAgent'>) {
  const required = affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution;
  const selected = Object.entries(nodeSelector ?? {}).map(([key, value]) => ({
    key,
    operator: 'In',
    values: [value],
  }));
  if (selected.length === 0) return required?.nodeSelectorTerms;
  return (required?.nodeSelectorTerms ?? [{}]).map((term) => ({
    ...term,
    matchExpressions: [...(term.matchExpressions ?? []), ...selected],
  }));
}

/** What each namespace's sandboxes may have beyond the usual. */
function grantsOf({ namespaces }: ConfigPart<'namespaces'>): NamespaceGrant[] {
  return namespaces
    .map(({ name, podSecurity, ...given }) => {
      const { allow = podSecurity === 'privileged' ? [...PRIVILEGES] : [] } = given;
      // `containers` gives nothing that `privileged` does not.
      const hasAll = PRIVILEGES.every((each) => each === 'containers' || allow.includes(each));
      const { serviceAccounts = hasAll ? [ANY_ACCOUNT] : [] } = given;
      return { namespace: name, allow, serviceAccounts };
    })
    .filter(({ allow, serviceAccounts }) => allow.length + serviceAccounts.length > 0);
}

function isolationSettings(config: ConfigPart<keyof IsolationConfigMapsProps>): IsolationSettings {
  const { mode, privateRanges, allowTo, allowFrom, resolvers } = config.isolation;
  const names = sandboxNamespaces(config).map(({ name }) => name);
  const places = { NetworkPolicy: names, Calico: 'everywhere' as const, none: [] };
  const secondLayer = places[secondLayerOf(config)];
  return {
    version: 1,
    mode,
    privateRanges,
    allowTo,
    allowFrom,
    resolvers,
    connectionsPerSecond: config.isolation.connectionsPerSecond,
    secondLayer,
    limits: config.isolation.limits,
    pressure: config.isolation.pressure,
    overcommit: config.isolation.overcommit,
    grants: grantsOf(config),
    userNamespaces: config.isolation.userNamespaces,
    agentless: { everywhere: !config.nodeAgent.enabled, ...config.agentless },
    agentNodes: agentNodesOf(config),
  };
}

/** The ConfigMaps with isolation's settings and the cluster's addresses. The services watch them, so a change needs no restart. */
export class IsolationConfigMaps extends Construct {
  constructor(scope: Construct, id: string, props: IsolationConfigMapsProps) {
    super(scope, id);
    const config = resolveProps(props);
    const { namespace } = config;
    addConfigMap(this, 'settings', {
      metadata: { name: NAMES.isolationConfig, namespace },
      data: { [JSON_ENTRY]: JSON.stringify(isolationSettings(config), null, 2) },
    });
    addConfigMap(this, 'addresses', {
      metadata: { name: NAMES.clusterAddresses, namespace },
    });
  }
}

const DNS_PROTOCOLS = ['UDP', 'TCP'];

/** Every address of each IP family, with the private ranges of that family. */
const publicRanges = ({ privateRanges }: Config['isolation']) =>
  ['0.0.0.0/0', '::/0'].flatMap((cidr) => {
    const except = outermost(privateRanges).filter(
      (range) => range.includes(':') === cidr.includes(':'),
    );
    if (except.some((range) => range.endsWith('/0'))) return [];
    return [{ cidr, except: except.length > 0 ? except : undefined }];
  });

function networkPolicySpec({
  isolation,
  namespace,
}: ConfigPart<'isolation' | 'namespace'>): k8s.NetworkPolicySpec {
  const blocks = (ranges: string[]) => outermost(ranges).map((cidr) => ({ ipBlock: { cidr } }));
  const callers = {
    ...inNamespace(namespace),
    podSelector: { matchExpressions: [{ key: APP_LABEL, operator: 'In', values: CALLER_APPS }] },
  };
  const clusterDns = {
    ...inNamespace('kube-system'),
    podSelector: { matchExpressions: [{ key: 'k8s-app', operator: 'In', values: DNS_APPS }] },
  };
  const dnsPorts = DNS_PROTOCOLS.map((protocol) => ({
    protocol,
    port: k8s.IntOrString.fromNumber(53),
  }));
  // In rules of their own, since they overlap.
  const outside = [
    publicRanges(isolation).map((ipBlock) => ({ ipBlock })),
    blocks(isolation.allowTo),
  ];
  return {
    podSelector: { matchLabels: { [LABEL.createdBy]: 'sandbox' } },
    policyTypes: ['Ingress', 'Egress'],
    ingress: [{ from: [callers, ...blocks(isolation.allowFrom)] }],
    egress: [
      { to: [clusterDns, ...blocks(isolation.resolvers)], ports: dnsPorts },
      // A rule with no peers would allow everything.
      ...outside.filter((to) => to.length > 0).map((to) => ({ to })),
    ],
  };
}

// Calico refuses a rule that mixes IP families, so each range has its own.
function calicoSpec({ isolation, namespace }: ConfigPart<'isolation' | 'namespace'>): object {
  const allow = (rule: object) => ({ action: 'Allow', ...rule });
  const oneOf = (key: string, values: string[]) => `${key} in {'${values.join("', '")}'}`;
  const within = (name: string, selector: string) => ({
    namespaceSelector: `${NAMESPACE_LABEL} == '${name}'`,
    selector,
  });
  const callers = within(namespace, oneOf(APP_LABEL, CALLER_APPS));
  const resolvers = [
    within('kube-system', oneOf('k8s-app', DNS_APPS)),
    ...isolation.resolvers.map((cidr) => ({ nets: [cidr] })),
  ];
  return {
    selector: `${LABEL.createdBy} == 'sandbox'`,
    types: ['Ingress', 'Egress'],
    ingress: [callers, ...isolation.allowFrom.map((cidr) => ({ nets: [cidr] }))].map((source) =>
      allow({ source }),
    ),
    egress: [
      ...resolvers.flatMap((to) =>
        DNS_PROTOCOLS.map((protocol) => allow({ protocol, destination: { ...to, ports: [53] } })),
      ),
      ...isolation.allowTo.map((cidr) => allow({ destination: { nets: [cidr] } })),
      ...publicRanges(isolation).map(({ cidr, except }) =>
        allow({ destination: { nets: [cidr], notNets: except } }),
      ),
    ],
  };
}

/** The second layer, behind the node agent's rules: the CNI is told the same. */
export class Isolation extends Construct {
  constructor(scope: Construct, id: string, props: IsolationProps) {
    super(scope, id);
    const config = resolveProps(props);
    if (secondLayerOf(config) === 'Calico') {
      const type = { apiVersion: 'projectcalico.org/v3', kind: 'GlobalNetworkPolicy' };
      new ApiObject(this, 'calico', {
        ...type,
        metadata: { name: ISOLATION_POLICY },
        spec: calicoSpec(config),
      });
    }
    if (secondLayerOf(config) === 'NetworkPolicy') {
      for (const { name: namespace } of sandboxNamespaces(config)) {
        new k8s.KubeNetworkPolicy(this, namespace, {
          metadata: { name: ISOLATION_POLICY, namespace },
          spec: networkPolicySpec(config),
        });
      }
    }
  }
}
