import { NAMES } from '../../crds/names.ts';
import type { Config } from '../config/index.ts';
import { settingsFor } from '../config/workload.ts';

/** `app` is the `app.kubernetes.io/name` that OpenKruise's users' policies select. */
export const COMPONENTS = {
  controller: { service: 'controller', app: 'agents-sandbox-controller' },
  manager: { service: 'manager', app: NAMES.managerApp },
  gateway: { service: 'gateway', app: 'sandbox-gateway' },
  egress: { service: 'egress', app: NAMES.egress },
  nodeAgent: { service: 'node-agent', app: NAMES.nodeAgent },
} as const;

export type Component = keyof typeof COMPONENTS;

/** Those that an install has. Only node agents call the egress service. */
export const componentsOf = ({ nodeAgent }: Config): Component[] =>
  nodeAgent.enabled
    ? (Object.keys(COMPONENTS) as Component[])
    : ['controller', 'manager', 'gateway'];

export const APP_LABEL = 'app.kubernetes.io/name';

/** Of its Deployment or DaemonSet, and of the objects around that. */
export const nameOf = (component: Component): string => `sandbox-${COMPONENTS[component].service}`;

export const metricsServiceOf = (component: Component): string => `${nameOf(component)}-metrics`;

export const selectorOf = (component: Component) => ({ [APP_LABEL]: COMPONENTS[component].app });

export function settingsOf<C extends Component>(config: Config, component: C) {
  // The node agent has to run wherever a sandbox can, so it is not placed with the others.
  const placement = component === 'nodeAgent' && {
    nodeSelector: undefined,
    tolerations: undefined,
    affinity: undefined,
    priorityClassName: undefined,
  };
  return settingsFor({ ...config.workloads, ...placement }, config[component]);
}
