import { PORTS } from '../../crds/ports.ts';
import type { Component } from './components.ts';

/** `anyone` covers callers that no selector can name: load balancers, and the API server. */
export type Source = 'anyone' | 'monitoring' | 'kubelet' | 'controlPlane' | 'nodeAgents';

export interface Traffic {
  readonly purpose: string;
  readonly from: Source;
}

const probes: Traffic = { purpose: '`/healthz` and `/readyz`', from: 'kubelet' };
const metrics: Traffic = { purpose: '`/metrics`', from: 'monitoring' };

/** Who calls each of our ports. A new port does not compile until it has a row here. */
const TRAFFIC: { [C in Component]: Record<keyof (typeof PORTS)[C], Traffic> } = {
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
};

export function trafficOf(component: Component): (Traffic & { port: number })[] {
  const ports: Record<string, number> = PORTS[component];
  return Object.entries<Traffic>(TRAFFIC[component]).map(([name, row]) => ({
    ...row,
    port: ports[name]!,
  }));
}
