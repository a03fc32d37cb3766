// What `import ... from 'sandbar'` gives. Pulumi is behind `sandbar/pulumi`, so only its users load it.
export {
  adminKeyRef,
  apiUrl,
  type Config,
  type ConfigInput,
  consoleUrl,
  parseConfig,
  readConfig,
} from './config/index.ts';
export { Certificates, type CertificatesProps } from './constructs/certificates.ts';
export { Console, type ConsoleProps } from './constructs/console.ts';
export { Controller, type ControllerProps } from './constructs/controller.ts';
export { Gateway, type GatewayProps } from './constructs/gateway.ts';
export { Ingress, type IngressProps } from './constructs/ingress.ts';
export { Isolation, type IsolationProps } from './constructs/isolation.ts';
export { Manager, type ManagerProps } from './constructs/manager.ts';
export { Monitoring, type MonitoringProps } from './constructs/monitoring.ts';
export { Namespaces, type NamespacesProps } from './constructs/namespaces.ts';
export { NetworkPolicies, type NetworkPoliciesProps } from './constructs/network-policies.ts';
export { NodeAgent, type NodeAgentProps } from './constructs/node-agent.ts';
export { WarmPool, type WarmPoolProps } from './constructs/warm-pool.ts';
export { Webhook, type WebhookProps } from './constructs/webhook.ts';
export { manifestsOf, Sandbar } from './sandbar.ts';
export { writeManifests } from './sandbar.ts';
export type { Endpoint } from './constructs/objects.ts';
