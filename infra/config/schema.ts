import { z } from 'zod';
import { BuildsSection } from './builds.ts';
import {
  AgentlessSection,
  ConsoleSection,
  ControllerSection,
  EgressSection,
  GatewaySection,
  ManagerSection,
  NodeAgentSection,
} from './components.ts';
import { FeatureGates } from './feature-gates.ts';
import { ImageSection } from './image.ts';
import { KeysSection, QuotaSection, TokensSection } from './keys.ts';
import { CertManagerSection, IngressSection, IsolationSection } from './network.ts';
import { EventsSection, MonitoringSection, TracingSection } from './observability.ts';
import { OidcSection } from './oidc.ts';
import { NamespacesSection, PoolsSection, RuntimesSection } from './pools.ts';
import { PresetName } from './presets.ts';
import { StateSection, VolumesSection } from './storage.ts';
import { UsageSection } from './usage.ts';
import { domain, namespace, objectName, section } from './values.ts';
import { WorkloadsSection } from './workload.ts';

/** Where the services run unless the config says otherwise. */
export const DEFAULT_NAMESPACE = 'sandbox-system';

/** Every section of the config, each checked by itself. */
export const ConfigSections = section({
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
  image: ImageSection,
  ingress: IngressSection,
  keys: KeysSection.prefault({}),
  oidc: OidcSection,
  quota: QuotaSection.prefault({}),
  tokens: TokensSection.prefault({}),
  mutualTls: z
    .boolean()
    .default(false)
    .describe(
      '[Requires mutual TLS](mutual-tls.md#requiring-it): refuses the sandboxes that cannot speak it, and lets you bring the CAs. The others speak it either way.',
    ),
  caBundle: objectName
    .optional()
    .describe(
      'Your ConfigMap with [CAs for sandboxes to trust](mutual-tls.md#cas-for-sandboxes), beside the public ones.',
    ),
  pools: PoolsSection,
  namespaces: NamespacesSection,
  runtimes: RuntimesSection,
  state: StateSection.prefault({}),
  builds: BuildsSection.prefault({}),
  volumes: VolumesSection.prefault({}),
  events: EventsSection.prefault({}),
  usage: UsageSection.prefault({}),
  isolation: IsolationSection.prefault({}),
  certManager: CertManagerSection.prefault({}),
  monitoring: MonitoringSection.prefault({}),
  tracing: TracingSection,
  workloads: WorkloadsSection.prefault({}),
  controller: ControllerSection.prefault({}),
  manager: ManagerSection.prefault({}),
  gateway: GatewaySection.prefault({}),
  egress: EgressSection.prefault({}),
  console: ConsoleSection.prefault({}),
  nodeAgent: NodeAgentSection.prefault({}),
  agentless: AgentlessSection.prefault({}),
  featureGates: FeatureGates.optional(),
});

/** A config with its defaults filled in. */
export type Config = z.output<typeof ConfigSections>;
/** A config as it is written. It may leave out the Ingress class, since a preset names one. */
export type ConfigInput = Omit<z.input<typeof ConfigSections>, 'ingress'> & {
  ingress?: Partial<z.input<typeof IngressSection>>;
};
