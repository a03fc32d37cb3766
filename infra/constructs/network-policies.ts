import type { k8s } from 'cdk8s-plus-29';
import { Construct } from 'constructs';
import { resolveProps, type ConfigProp } from '../config/index.ts';
import {
  componentLabels,
  componentsOf,
  portUsesOf,
  workloadName,
  type TrafficSource,
} from './components.ts';
import { addInboundPolicy, inNamespace, podsWith } from './objects.ts';

export interface NetworkPoliciesProps {
  /** Where the services run. @default 'sandbox-system' */
  readonly namespace?: string;
  /** The node agent's section, for whether it is `enabled`. @default it is */
  readonly nodeAgent?: ConfigProp<'nodeAgent'>;
  /** The console's section, for whether it is `enabled`. @default it is */
  readonly console?: ConfigProp<'console'>;
  /** Its `namespace` is the only one that may reach the metrics. @default the services' own */
  readonly monitoring?: ConfigProp<'monitoring'>;
}

/** Closes all ports of our services but those that are in use. A NetworkPolicy never stops the kubelet's probes. */
export class NetworkPolicies extends Construct {
  constructor(scope: Construct, id: string, props: NetworkPoliciesProps) {
    super(scope, id);
    const config = resolveProps(props);
    const { namespace, monitoring } = config;
    const peers: Partial<Record<TrafficSource, k8s.NetworkPolicyPeer[]>> = {
      monitoring: [inNamespace(monitoring.namespace ?? namespace)],
      controlPlane: [podsWith(componentLabels('controller')), podsWith(componentLabels('manager'))],
      nodeAgents: [podsWith(componentLabels('nodeAgent'))],
    };
    for (const component of componentsOf(config)) {
      addInboundPolicy(this, component, {
        metadata: { name: workloadName(component), namespace },
        selector: componentLabels(component),
        open: portUsesOf(component)
          .filter(({ from }) => from !== 'kubelet')
          .map(({ port, from }) => ({ port, from: peers[from] })),
      });
    }
  }
}
