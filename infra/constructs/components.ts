import { APPS } from '../../crds/names.ts';
import { PORTS } from '../../crds/ports.ts';
import type { ConfigPart } from '../config/index.ts';
import { mergeWorkloadConfig } from '../config/workload.ts';

/** Our services, by their keys in the config: the name of each program, and its pods' label. */
export const COMPONENTS = {
  controller: { service: 'controller', app: APPS.controller },
  manager: { service: 'manager', app: APPS.manager },
  gateway: { service: 'gateway', app: APPS.gateway },
  egress: { service: 'egress', app: APPS.egress },
  nodeAgent: { service: 'node-agent', app: APPS.nodeAgent },
  console: { service: 'console', app: APPS.console },
} as const;

/** One of our services. */
export type Component = keyof typeof COMPONENTS;

/** The services that an install has. Only node agents call the egress service, so it goes with them. */
export const componentsOf = (config: ConfigPart<'nodeAgent' | 'console'>): Component[] => [
  'controller',
  'manager',
  'gateway',
  ...(config.nodeAgent.enabled ? (['egress', 'nodeAgent'] as const) : []),
  ...(config.console.enabled ? (['console'] as const) : []),
];

/** Whether a service is a client of the API server. The console gets no token and no rights. */
export const callsKubernetes = (component: Component): boolean => component !== 'console';

/** The label that says which service a pod is. */
export const APP_LABEL = 'app.kubernetes.io/name';

/** The name of a service's Deployment or DaemonSet, and of the objects around that. */
export const workloadName = (component: Component): string =>
  `sandbox-${COMPONENTS[component].service}`;

/** The name of the Kubernetes Service for a service's metrics. */
export const metricsServiceOf = (component: Component): string =>
  `${workloadName(component)}-metrics`;

/** The labels that select a service's pods. A Deployment's selector cannot change, so neither can these. */
export const componentLabels = (component: Component) => ({
  [APP_LABEL]: COMPONENTS[component].app,
});

/** The name of a service's ServiceAccount. */
export const accountName = <C extends Component>(
  config: ConfigPart<NoInfer<C>>,
  component: C,
): string => config[component].serviceAccount.name ?? workloadName(component);

/** The name that the API server knows a service by. */
export const usernameOf = <C extends Component>(
  config: ConfigPart<'namespace' | NoInfer<C>>,
  component: C,
): string => `system:serviceaccount:${config.namespace}:${accountName<C>(config, component)}`;

/** A service's section of the config, merged over `workloads`. */
export function workloadConfigOf<C extends Component>(
  config: ConfigPart<'workloads' | NoInfer<C>>,
  component: C,
) {
  // The node agent has to run wherever a sandbox can, so it is not placed with the others.
  const placement = component === 'nodeAgent' && {
    nodeSelector: undefined,
    tolerations: undefined,
    affinity: undefined,
    priorityClassName: undefined,
  };
  return mergeWorkloadConfig({ ...config.workloads, ...placement }, config[component]);
}

/** Who calls a port. `anyone` covers callers that no selector can name: load balancers, and the API server. */
export type TrafficSource = 'anyone' | 'monitoring' | 'kubelet' | 'controlPlane' | 'nodeAgents';

/** What a port serves, and to whom. */
interface PortUse {
  readonly purpose: string;
  readonly from: TrafficSource;
}

const probes: PortUse = { purpose: '`/healthz` and `/readyz`', from: 'kubelet' };
const metrics: PortUse = { purpose: '`/metrics`', from: 'monitoring' };

/** Who calls each of our ports. A new port does not compile until it has a row here. */
const TRAFFIC: { [C in Component]: Record<keyof (typeof PORTS)[C], PortUse> } = {
  controller: {
    webhook: { purpose: 'The admission webhook, over TLS', from: 'anyone' },
    probes,
    metrics: { ...metrics, purpose: '`/metrics`, over TLS and with a token' },
  },
  manager: { api: { purpose: 'The E2B API, and `/health`', from: 'anyone' }, metrics },
  gateway: {
    traffic: { purpose: 'Traffic into sandboxes', from: 'anyone' },
    probes,
    metrics,
  },
  egress: {
    tunnel: { purpose: "Sandboxes' connections, over TLS", from: 'nodeAgents' },
    probes,
    metrics,
  },
  nodeAgent: {
    control: { purpose: 'The control API, over TLS', from: 'controlPlane' },
    probes,
    metrics,
  },
  console: { web: { purpose: 'The web console', from: 'anyone' }, probes, metrics },
};

/** Each port of a service, with its use. */
export function portUsesOf(component: Component): (PortUse & { port: number })[] {
  const ports: Record<string, number> = PORTS[component];
  return Object.entries<PortUse>(TRAFFIC[component]).map(([name, row]) => ({
    ...row,
    port: ports[name]!,
  }));
}
