import { z } from 'zod';
import { Builds } from './builds.ts';
import { Agentless, Controller, Gateway, Manager, NodeAgent } from './components.ts';
import { contradictions } from './contradictions.ts';
import { Egress } from './egress.ts';
import { Events } from './events.ts';
import { FeatureGates } from './feature-gates.ts';
import { Images } from './image.ts';
import { Monitoring } from './monitoring.ts';
import { CertManager, Ingress, Isolation } from './network.ts';
import { Namespaces, Pools, Runtimes } from './pools.ts';
import { PresetName } from './presets.ts';
import { State } from './state.ts';
import { Keys, Quota, Tokens } from './tenancy.ts';
import { Tracing } from './tracing.ts';
import { domain, namespace, objectName, section } from './values.ts';
import { Volumes } from './volumes.ts';
import { Workloads } from './workload.ts';

export const DEFAULT_NAMESPACE = 'sandbox-system';

const Sections = section({
  preset: PresetName.optional().describe('Defaults for [a platform](presets.md).'),
  domain: domain.describe(
    'The API is at `api.<domain>`, and sandboxes at `<port>-<id>.<domain>`. It may end in `:port`.',
  ),
  extraDomains: z
    .array(domain)
    .default([])
    .describe('Served too. An answer names the domain that was called.'),
  namespace: namespace.default(DEFAULT_NAMESPACE).describe('Where the services run.'),
  createNamespace: z
    .boolean()
    .default(true)
    .describe('With `false`, it must exist, and allow host paths for the node agent.'),
  createRbac: z
    .boolean()
    .default(true)
    .describe('With `false`, you grant [the rights](install.md#rights) yourself.'),
  networkPolicies: z
    .boolean()
    .default(true)
    .describe('Closes all but [the listed ports](ports.md) of our own pods.'),
  sandboxIdPrefix: z
    .string()
    .regex(
      /^(?!.*--)([a-z0-9][a-z0-9-]{0,43})?$/,
      'must be at most 44 of a-z, 0-9 and "-", with no "--"',
    )
    .default('')
    .describe('Starts each new sandbox ID.'),
  image: Images,
  ingress: Ingress,
  keys: Keys.prefault({}),
  quota: Quota.prefault({}),
  tokens: Tokens.prefault({}),
  mutualTls: z
    .boolean()
    .default(false)
    .describe(
      '[Mutual TLS](mutual-tls.md) from our services to runtimes, node agents and the egress service.',
    ),
  caBundle: objectName
    .optional()
    .describe(
      'Your ConfigMap with [CAs for sandboxes to trust](mutual-tls.md#cas-for-sandboxes), beside the public ones.',
    ),
  pools: Pools,
  namespaces: Namespaces,
  runtimes: Runtimes,
  state: State.prefault({}),
  builds: Builds.prefault({}),
  volumes: Volumes.prefault({}),
  events: Events.prefault({}),
  isolation: Isolation.prefault({}),
  certManager: CertManager.prefault({}),
  monitoring: Monitoring.prefault({}),
  tracing: Tracing,
  workloads: Workloads.prefault({}),
  controller: Controller.prefault({}),
  manager: Manager.prefault({}),
  gateway: Gateway.prefault({}),
  egress: Egress.prefault({}),
  nodeAgent: NodeAgent.prefault({}),
  agentless: Agentless.prefault({}),
  featureGates: FeatureGates.optional(),
});

export type Config = z.output<typeof Sections>;
/** A preset names the Ingress class. */
export type ConfigInput = Omit<z.input<typeof Sections>, 'ingress'> & {
  ingress?: Partial<z.input<typeof Ingress>>;
};

export const ConfigSchema = Sections.superRefine(
  (config, context) => {
    for (const [path, message] of contradictions(config)) {
      context.addIssue({ code: 'custom', path: path.split('.'), message });
    }
  },
  { when: ({ issues }) => issues.length === 0 },
);
