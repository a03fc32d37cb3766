import type { Construct } from 'constructs';
import { MUTUAL_TLS_CERTIFICATES, NAMES, SERVER_CERTIFICATES } from '../../crds/names.ts';
import { PORTS } from '../../crds/ports.ts';
import type { ControllerSettings } from '../../crds/settings.ts';
import { imageReference } from '../config/image.ts';
import {
  egressCaSecret,
  hasBundledStore,
  makesSessionSecret,
  masterKeySecret,
  resolveProps,
  usesKeySecret,
  type ConfigProp,
} from '../config/index.ts';
import { usagePricesOf } from '../config/usage.ts';
import { inSeconds } from '../config/values.ts';
import {
  buildSettingsOf,
  may,
  POLICY_RIGHTS,
  storeAccess,
  tokenAccess,
  tracingAccess,
  WATCH,
} from './access.ts';
import { usesCertManagerForMutualTls } from './certificates.ts';
import { usernameOf, workloadConfigOf } from './components.ts';
import { addConfigMap, type Endpoint } from './objects.ts';
import { resolveComponent, type ComponentProps } from './pod.ts';
import { stateLimitsOf } from './store.ts';
import { Workload } from './workload.ts';

export interface ControllerProps extends ComponentProps {
  /** The API is at `api.<domain>`, and sandboxes at `<port>-<id>.<domain>`. */
  readonly domain: string;
  /** How the install is reached from outside. */
  readonly ingress: ConfigProp<'ingress'>;
  /** The platform, which has an Ingress class of its own. @default none */
  readonly preset?: ConfigProp<'preset'>;
  /** Its replicas and its workers. @default 2 replicas, of which one leads */
  readonly controller?: ConfigProp<'controller'>;
  /** Where the master key and the API keys are. @default Secrets that the controller makes */
  readonly keys?: ConfigProp<'keys'>;
  /** How tokens are signed and checked. @default by our own issuer */
  readonly tokens?: ConfigProp<'tokens'>;
  /** Where saved state is kept. @default the bundled store */
  readonly state?: ConfigProp<'state'>;
  /** Sandboxes' disk limit, for a team's default limit on saved state. @default the usual limit */
  readonly isolation?: ConfigProp<'isolation'>;
  /** The pools, whose disk limits count too. @default one with the usual limit */
  readonly pools?: ConfigProp<'pools'>;
  /** How templates are built. @default on, from any image */
  readonly builds?: ConfigProp<'builds'>;
  /** Has no effect, since quotas need no Redis. */
  readonly quota?: ConfigProp<'quota'>;
  /** How lifecycle events are kept and sent. @default 7 days, to public addresses */
  readonly events?: ConfigProp<'events'>;
  /** What usage costs. @default no prices */
  readonly usage?: ConfigProp<'usage'>;
  /** What may be injected into sandboxes, besides our runtime. @default nothing */
  readonly runtimes?: ConfigProp<'runtimes'>;
  /** What each new sandbox ID starts with. @default '' */
  readonly sandboxIdPrefix?: string;
  /** Whether cert-manager issues the certificates. @default it does not */
  readonly certManager?: ConfigProp<'certManager'>;
  /** The node agent's section, for its image and whether it is `enabled`. @default it is */
  readonly nodeAgent?: ConfigProp<'nodeAgent'>;
  /** The console's section, for its sessions' Secret. @default one that the controller makes */
  readonly console?: ConfigProp<'console'>;
  /** The egress service's section, for its CA. @default one that the controller makes */
  readonly egress?: ConfigProp<'egress'>;
  /** Which metrics it has for single objects. @default none */
  readonly monitoring?: ConfigProp<'monitoring'>;
  /** Where spans are sent. @default nowhere */
  readonly tracing?: ConfigProp<'tracing'>;
}

const MUTUAL_TLS_SECRETS = [
  NAMES.servicesCa,
  NAMES.runtimeCa,
  ...Object.values(MUTUAL_TLS_CERTIFICATES).map(({ secret }) => secret),
];

/** Carries out what every custom resource asks for, and answers the admission webhook. */
export class Controller extends Workload<typeof ControllerSettings> {
  /** Where the admission webhook is served. */
  readonly webhook: Endpoint;

  constructor(scope: Construct, id: string, props: ControllerProps, manager: Endpoint) {
    const config = resolveProps(props);
    const { controller, keys, namespace, nodeAgent } = config;
    const ownsCertificate = !config.certManager.enabled;
    const store = storeAccess(config);
    const ownsStore = hasBundledStore(config);
    const tokens = tokenAccess(config);
    const tracing = tracingAccess(config);
    const builds = buildSettingsOf(config);
    const emptySecrets = [
      ...(config.tokens.keysSecret ? [] : [NAMES.tokenKeysSecret]),
      ...(usesKeySecret(config) ? [NAMES.keyStore] : []),
    ];
    const makesMutualTls = !usesCertManagerForMutualTls(config);
    const certificateSecrets = [
      NAMES.serverCa,
      ...Object.values(SERVER_CERTIFICATES).map(({ secret }) => secret),
      ...(makesMutualTls ? MUTUAL_TLS_SECRETS : []),
    ];
    super(scope, id, {
      service: resolveComponent(config, 'controller'),
      stopSeconds: 30,
      makesMutualTls,
      mounts: tracing.mounts,
      env: {
        ...tracing.env,
        MASTER_KEY_SECRET: masterKeySecret(config),
        MAKE_MASTER_KEY: !keys.masterKeySecret,
        MAKE_SESSION_SECRET: makesSessionSecret(config),
        MAKE_ADMIN_KEY_ENTRY: keys.adminKeySecret ? undefined : keys.adminKeyEntry,
        MAKE_EMPTY_SECRETS: emptySecrets,
        KEEP_PLAIN_KEYS: keys.keepPlainKeys,
        ...tokens.env,
        TOKEN_ROTATION_SECONDS: inSeconds(config.tokens.rotateEvery),
        MANAGER_URL: `http://${manager.name}:${manager.port}`,
        MAKE_MUTUAL_TLS: makesMutualTls,
        MAKE_WEBHOOK_CERTIFICATE: ownsCertificate,
        USERNAME: usernameOf(config, 'controller'),
        DEFAULT_PERSISTENT_CONTENTS: controller.defaultPersistentContents,
        OWN_EGRESS_CA_SECRET: config.egress.caSecret,
        NODE_AGENT: nodeAgent.enabled,
        MAKE_STORE_KEYS: ownsStore,
        ...store.env,
        STATE_LIMITS: stateLimitsOf(config),
        BUILDS: builds,
        SANDBOX_ID_PREFIX: config.sandboxIdPrefix,
        OWN_IMAGE: imageReference(config.image, workloadConfigOf(config, 'nodeAgent').image),
        PULL_SECRETS: config.image.pullSecrets,
        USAGE_PRICES: usagePricesOf(config.usage),
        EVENTS_KEEP_DAYS: config.events.keepDays,
        EVENTS_MAX_BYTES: config.events.maxMebibytes * 2 ** 20,
        WEBHOOK_RANGES: config.events.webhookRanges,
        SANDBOX_WORKERS: controller.sandboxWorkers,
        SANDBOX_SET_WORKERS: controller.sandboxSetWorkers,
        LEASE_SECONDS: controller.lease.seconds,
        LEASE_RENEW_SECONDS: controller.lease.renewSeconds,
        LEASE_RETRY_SECONDS: controller.lease.retrySeconds,
        PER_OBJECT_METRICS: config.monitoring.perObject,
        METRIC_LABELS: config.monitoring.sandboxLabels,
      },
      clusterRules: [
        ...POLICY_RIGHTS.clusterRules,
        may([...WATCH, 'get', 'patch'], 'sandboxsets'),
        may(['patch'], 'sandboxsets/status'),
        may([...WATCH, 'create', 'delete'], 'sandboxtemplates'),
        may([...WATCH, 'get', 'create', 'update', 'patch', 'delete'], 'sandboxes'),
        may(['patch'], 'sandboxes/status'),
        may(WATCH, 'poolautoscalers'),
        may(['patch'], 'poolautoscalers/status'),
        may([...WATCH, 'patch'], 'sandboxupdateops'),
        may(['patch'], 'sandboxupdateops/status'),
        // Some clusters demand these of whoever sets blockOwnerDeletion.
        may(['update'], 'sandboxsets/finalizers'),
        may(['update'], 'sandboxes/finalizers'),
        may(['patch'], 'pods/resize'),
        may(['get', 'create'], 'persistentvolumeclaims'),
        may([...WATCH, 'get', 'create', 'patch', 'delete'], 'pods'),
        may(['patch'], 'pods/status'),
        may([...WATCH, 'get', 'create', 'delete'], 'persistentvolumes'),
        may([...WATCH, 'create'], 'events'),
        may([...WATCH, 'get'], 'nodes'),
        may(['list'], 'servicecidrs'),
        may(WATCH, 'limitranges'),
        may(WATCH, 'runtimeclasses'),
        ...['services', 'endpointslices'].map((plural) => may(WATCH, plural)),
        ...['trafficpolicies', 'globaltrafficpolicies'].flatMap((plural) => [
          may(WATCH, plural),
          may(['patch'], `${plural}/status`),
        ]),
        ...(nodeAgent.enabled ? [] : ['securityprofiles', 'globalsecurityprofiles']).map((plural) =>
          may(['patch'], `${plural}/status`),
        ),
        may([...WATCH, 'create', 'update', 'delete'], 'networkpolicies'),
        may([...WATCH, 'delete'], 'sandboxclaims'),
        may(['patch'], 'sandboxclaims/status'),
        may([...WATCH, 'patch', 'delete'], 'checkpoints'),
        may(['patch'], 'checkpoints/status'),
        may([...WATCH, 'patch', 'delete'], 'commits'),
        may(['patch'], 'commits/status'),
        // A build saves its steps as Checkpoints, and ends as a SandboxSet for each tag.
        ...(builds
          ? [may(['get', 'create'], 'checkpoints'), may(['create', 'update'], 'sandboxsets')]
          : []),
        // With no names, the rule would cover every Secret.
        ...(controller.registrySecrets.length > 0
          ? [may(['get'], 'secrets', controller.registrySecrets)]
          : []),
        // For the webhook, which reads live and has the API server check a template in a dry run.
        may(['get'], 'pods'),
        may(['get'], 'sandboxtemplates'),
        may(['create'], 'podtemplates'),
        // To check who asks for its metrics.
        may(['create'], 'tokenreviews'),
        may(['create'], 'subjectaccessreviews'),
        // For what guards sandboxes while the webhook does not answer.
        may([...WATCH, 'create', 'update'], 'poddisruptionbudgets'),
        ...['validatingadmissionpolicies', 'validatingadmissionpolicybindings'].flatMap(
          (plural) => [
            may(['create'], plural),
            may(['get', 'update'], plural, [NAMES.evictionPolicy]),
          ],
        ),
        may(WATCH, 'validatingwebhookconfigurations', [NAMES.webhook]),
        ...(ownsCertificate
          ? [
              may(['patch'], 'validatingwebhookconfigurations', [NAMES.webhook]),
              may([...WATCH, 'patch'], 'mutatingwebhookconfigurations', [NAMES.defaultsWebhook]),
            ]
          : []),
      ],
      // RBAC cannot limit `create` to a name.
      rules: [
        may(['create'], 'secrets'),
        may(['get', 'patch'], 'secrets', certificateSecrets),
        may(['get'], 'secrets', [masterKeySecret(config)]),
        ...tokens.rules,
        may(['patch'], 'secrets', [tokens.env.TOKEN_KEYS_SECRET]),
        ...store.rules,
        may(ownsCertificate ? [...WATCH, 'patch'] : WATCH, 'secrets', [NAMES.webhookSecret]),
        // The ConfigMaps of lifecycle events and of builds have no fixed names.
        may([...WATCH, 'get', 'create', 'update', 'patch', 'delete'], 'configmaps'),
        may(WATCH, 'secrets', [egressCaSecret(config)]),
        may([...WATCH, 'patch', 'delete'], 'persistentvolumeclaims'),
        may(['create'], 'leases'),
        may(['get', 'patch'], 'leases', [NAMES.leaderLease]),
      ],
    });
    this.webhook = this.expose('webhook', PORTS.controller.webhook, { name: NAMES.webhookService });
    this.exposeMetrics();

    const runtimes = Object.entries({ [NAMES.agentRuntime]: {}, ...config.runtimes });
    addConfigMap(this, 'injection', {
      metadata: { name: NAMES.injectionConfig, namespace },
      data: Object.fromEntries(
        runtimes.map(([name, adds]) => [name, JSON.stringify(adds, null, 2)]),
      ),
    });
  }
}
