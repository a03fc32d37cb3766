import type { Construct } from 'constructs';
import { NAMES } from '../../crds/names.ts';
import { PORTS } from '../../crds/ports.ts';
import { DEFAULT_LINGER_SECONDS, type ManagerSettings } from '../../crds/settings.ts';
import { imageReference } from '../config/image.ts';
import {
  adminKeyRef,
  domainsOf,
  masterKeySecret,
  resolveProps,
  sandboxNamespaces,
  usesKeySecret,
  type ConfigPart,
  type ConfigProp,
} from '../config/index.ts';
import { usagePricesOf } from '../config/usage.ts';
import { SHIPPED_TEMPLATES } from '../images/shipped.ts';
import {
  buildSettingsOf,
  may,
  oidcAccess,
  POLICY_RIGHTS,
  signInAccess,
  storeAccess,
  tokenAccess,
  tracingAccess,
  WATCH,
} from './access.ts';
import { serverTlsAccess } from './certificates.ts';
import { behindIngress } from './ingress.ts';
import type { Endpoint } from './objects.ts';
import { resolveComponent, type ComponentProps } from './pod.ts';
import { stateLimitsOf } from './store.ts';
import { volumeAccess } from './volumes.ts';
import { Workload } from './workload.ts';

export interface ManagerProps extends ComponentProps {
  /** The API is at `api.<domain>`, and sandboxes at `<port>-<id>.<domain>`. */
  readonly domain: string;
  /** Domains that are served too. @default none */
  readonly extraDomains?: string[];
  /** How the install is reached from outside. */
  readonly ingress: ConfigProp<'ingress'>;
  /** The platform, which has an Ingress class of its own. @default none */
  readonly preset?: ConfigProp<'preset'>;
  /** Its replicas, its Service and its limits. @default 2 replicas, behind a ClusterIP */
  readonly manager?: ConfigProp<'manager'>;
  /** Where the master key and the API keys are. @default Secrets that the controller makes */
  readonly keys?: ConfigProp<'keys'>;
  /** Has no effect, since quotas need no Redis. */
  readonly quota?: ConfigProp<'quota'>;
  /** The provider that people sign in with. @default none, so only API keys are taken */
  readonly oidc?: ConfigProp<'oidc'>;
  /** How tokens are signed and checked. @default by our own issuer */
  readonly tokens?: ConfigProp<'tokens'>;
  /** Where saved state is kept. @default the bundled store */
  readonly state?: ConfigProp<'state'>;
  /** Sandboxes' disk limit, for a team's default limit on saved state. @default the usual limit */
  readonly isolation?: ConfigProp<'isolation'>;
  /** How templates are built. @default on, from any image */
  readonly builds?: ConfigProp<'builds'>;
  /** How E2B volumes are provided. @default off */
  readonly volumes?: ConfigProp<'volumes'>;
  /** How lifecycle events are kept and sent. @default 7 days, to public addresses */
  readonly events?: ConfigProp<'events'>;
  /** What usage costs. @default no prices */
  readonly usage?: ConfigProp<'usage'>;
  /** What each new sandbox ID starts with. @default '' */
  readonly sandboxIdPrefix?: string;
  /** The pools, for their namespaces. @default one in `default` */
  readonly pools?: ConfigProp<'pools'>;
  /** Sandboxes' namespaces besides those of `pools`. @default none */
  readonly namespaces?: ConfigProp<'namespaces'>;
  /** The node agent's section, for whether it is `enabled`. @default it is */
  readonly nodeAgent?: ConfigProp<'nodeAgent'>;
  /** Where spans are sent. @default nowhere */
  readonly tracing?: ConfigProp<'tracing'>;
}

/**
 * The manager's rights for built templates' tags and for builds' logins. With builds off, teams can
 * still delete their templates.
 */
function buildAccess(config: ConfigPart<'builds' | 'pools' | 'namespaces'>) {
  const { enabled } = config.builds;
  const teams = enabled ? sandboxNamespaces(config) : [];
  return {
    clusterRules: [
      may(['get', 'create', 'update', 'delete'], 'sandboxsets'),
      ...(enabled ? [may(['patch', 'delete'], 'sandboxtemplates')] : []),
    ],
    // A registry's login, for the kubelet. It cannot read one back, and each goes with its owner.
    rulesIn: new Map(teams.map(({ name }) => [name, [may(['create'], 'secrets')]])),
  };
}

/**
 * The pools that are shared unless the config says otherwise. Each is a shipped template under its own
 * name, with nothing added that could hold a secret or weaken its isolation, or that the operator's rules could select on.
 */
function stockPoolsOf({ pools, image: images }: ConfigPart<'pools' | 'image'>): string[] {
  return pools
    .filter((pool) => {
      const { name, namespace, image, command, env, podLabels, podAnnotations, runtimes } = pool;
      const shipped = SHIPPED_TEMPLATES.find((each) => each.name === name);
      const isShipped =
        shipped &&
        imageReference(images, image) ===
          imageReference(images, { repository: shipped.repository });
      const hasAdditions =
        (command ?? env ?? podLabels ?? podAnnotations) ||
        pool.containers ||
        pool.hostUsers ||
        runtimes.some((each) => each !== NAMES.agentRuntime);
      return namespace === 'default' && isShipped && !hasAdditions;
    })
    .map(({ namespace, name }) => `${namespace}/${name}`);
}

/** Serves the E2B REST API. */
export class Manager extends Workload<typeof ManagerSettings> {
  readonly endpoint: Endpoint;

  constructor(scope: Construct, id: string, props: ManagerProps) {
    const config = resolveProps(props);
    const {
      manager,
      keys,
      tokens: { oidc },
    } = config;
    const tokens = tokenAccess(config);
    const provider = oidcAccess(config);
    const signIn = signInAccess(config);
    const tracing = tracingAccess(config);
    const credentials = [keys.mysqlSecret, oidc?.clientSecret].flatMap((name) => name ?? []);
    const builds = buildAccess(config);
    const store = storeAccess(config);
    const volumes = volumeAccess(config);
    const adminKey = adminKeyRef(config);
    const tls = serverTlsAccess('manager');
    const backend = behindIngress(config, 'manager', manager.service);
    const { lingerSeconds = DEFAULT_LINGER_SECONDS.manager } = manager;
    super(scope, id, {
      service: resolveComponent(config, 'manager'),
      deregistrationSeconds: backend.deregistrationSeconds,
      // Enough for a create that began just before the stop.
      stopSeconds: lingerSeconds + 65,
      pod: manager.hostNetwork ? { hostNetwork: true, dnsPolicy: 'ClusterFirstWithHostNet' } : {},
      mounts: [...tls.mounts, ...tracing.mounts, ...provider.mounts, ...signIn.mounts],
      env: {
        ...tls.env,
        ...tracing.env,
        ...tokens.env,
        ...provider.env,
        ...signIn.env,
        ...store.env,
        STATE_LIMITS: stateLimitsOf(config),
        BUILDS: buildSettingsOf(config),
        VOLUMES: volumes.settings,
        OIDC_CLIENT_SECRET: oidc?.clientSecret,
        MASTER_KEY_SECRET: masterKeySecret(config),
        AUTH: keys.auth,
        ADMIN_KEY_SECRET: adminKey.name,
        ADMIN_KEY_ENTRY: adminKey.key,
        MYSQL_SECRET: keys.mysqlSecret,
        KEEP_PLAIN_KEYS: keys.keepPlainKeys,
        DOMAINS: domainsOf(config),
        TLS: config.ingress.tls,
        SDK_API_URL: manager.sdkUrls?.api,
        SDK_SANDBOX_URL: manager.sdkUrls?.sandbox,
        SANDBOX_ID_PREFIX: config.sandboxIdPrefix,
        MAX_TIMEOUT_SECONDS: manager.maxTimeoutSeconds,
        MAX_CLAIM_WORKERS: manager.maxClaimWorkers,
        MAX_CREATE_QPS: manager.maxCreateQps,
        WEBHOOK_RANGES: config.events.webhookRanges,
        USAGE_PRICES: usagePricesOf(config.usage),
        EVENTS_KEEP_DAYS: config.events.keepDays,
        TEAM_LABELS: manager.teamLabels,
        SHARED_POOLS: manager.sharedPools ?? stockPoolsOf(config),
        MAX_REQUESTS: manager.maxRequests,
        MAX_REQUESTS_PER_KEY: manager.maxRequestsPerKey,
        MAX_POOL_MEMBERS_PER_KEY: manager.maxPoolMembersPerKey,
        START_DELAY_SECONDS: manager.startDelaySeconds,
        LINGER_SECONDS: manager.lingerSeconds,
      },
      clusterRules: [
        may(WATCH, 'sandboxsets'),
        may([...WATCH, 'get', 'create'], 'sandboxtemplates'),
        may([...WATCH, 'get', 'create', 'patch', 'delete'], 'checkpoints'),
        may([...WATCH, 'get', 'create', 'patch', 'delete'], 'sandboxes'),
        may(WATCH, 'pods'),
        // To refuse a team the labels that they select on.
        may(WATCH, 'services'),
        may(['get'], 'namespaces'),
        // To check a mount, and to choose a member that can have it.
        may(['get'], 'persistentvolumes'),
        may(['get'], 'persistentvolumeclaims'),
        may(WATCH, 'nodes'),
        ...POLICY_RIGHTS.clusterRules,
        ...builds.clusterRules,
      ],
      rules: [
        may(['get'], 'secrets', [masterKeySecret(config), adminKey.name, ...credentials]),
        ...(usesKeySecret(config)
          ? [may([...WATCH, 'get', 'patch'], 'secrets', [NAMES.keyStore])]
          : []),
        ...tokens.rules,
        ...volumes.rules,
        ...POLICY_RIGHTS.rules,
        ...store.rules,
        // Callers' sealed secrets, the records of builds, and lifecycle events.
        may([...WATCH, 'get', 'create', 'patch', 'delete'], 'configmaps'),
        may(['get', 'list', 'create', 'patch', 'delete'], 'leases'),
      ],
      rulesIn: builds.rulesIn,
    });
    this.endpoint = this.expose('api', PORTS.manager.api, backend.service);
    this.exposeMetrics();
  }
}
