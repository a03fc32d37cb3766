// What becomes of each value of OpenKruise's two Helm charts.
import { MYSQL_ENTRIES } from '../../crds/names.ts';
import {
  alike,
  asAffinity,
  asGuaranteed,
  asIssuer,
  asNumber,
  asOidc,
  asResources,
  asSeconds,
  assuming,
  CHART_ISSUER,
  drop,
  fromEnvoyLevel,
  fromVerbosity,
  hasOwnIssuer,
  ifOn,
  map,
  onlyTrue,
  secretNames,
  type HelmChart,
  type HelmRule,
  type HelmRuleContext,
} from './rules.ts';

const OUR_IMAGES = "OpenKruise's images cannot run Sandbar. `--registry` says where ours are";
const FIXED_NAMES = 'A cluster has one install, so names are fixed';
const FIXED_PORTS = "Pods' ports are fixed at the charts' defaults";

const withTls = ifOn('enableTLS');

/** The rules for the values that both charts take. */
const sharedRules = (chart: HelmChart): HelmRule[] => [
  map('replicaCount', `${chart}.replicas`, asNumber),
  map('imagePullSecrets', 'image.pullSecrets', secretNames),
  ...alike('', `${chart}.`, 'podLabels', 'podAnnotations', 'podSecurityContext', 'securityContext'),
  ...alike('', `${chart}.`, 'nodeSelector', 'tolerations'),
  map('affinity', `${chart}.affinity`, asAffinity),
  ...alike('serviceAccount.', `${chart}.serviceAccount.`, 'create', 'name', 'annotations'),
  map('enableTLS', 'certManager.enabled', onlyTrue),
  map('tls.runtime.enabled', 'mutualTls', ifOn('enableTLS', onlyTrue)),
  map('tls.caCommonName', 'certManager.caCommonName', withTls),
  map('tls.caOrganization', 'certManager.organization', withTls),
  map('tls.certDuration', 'certManager.duration', withTls),
  map('tls.certRenewBefore', 'certManager.renewBefore', withTls),
  drop('image', OUR_IMAGES),
  drop(['nameOverride', 'fullnameOverride'], FIXED_NAMES),
  drop('serviceAccount.automount', 'A token is mounted exactly where one is needed'),
  drop('tls', 'One config owns the whole chain of certificates, and names its parts'),
  drop(
    'agentio',
    'There is no sidecar mesh. The node agent and the egress service enforce policies',
  ),
];

/** The rules for `agents-sandbox-controller` 0.6.0. */
export const CONTROLLER_CHART: readonly HelmRule[] = [
  ...sharedRules('controller'),
  map('namespace.name', 'namespace'),
  map('image.pullPolicy', 'controller.image.pullPolicy'),
  map('resources', 'controller.resources', asResources),
  map('controller.featureGates', 'featureGates'),
  map('controller.workers.sandboxWorkers', 'controller.sandboxWorkers', asNumber),
  map('controller.workers.sandboxsetWorkers', 'controller.sandboxSetWorkers', asNumber),
  map('controller.clientQPS', 'controller.kubeQps', asNumber),
  map('controller.clientBurst', 'controller.kubeBurst', ifOn('controller.clientQPS', asNumber)),
  map('rbac.create', 'createRbac'),
  map('tls.caDuration', 'certManager.caDuration', withTls),
  map('tls.bundle.enabled', 'certManager.bundle.enabled', withTls),
  map('tls.bundle.name', 'certManager.bundle.name', withTls),
  map('tls.bundle.configMapKey', 'certManager.bundle.key', withTls),
  map('tls.bundle.namespaceSelector', 'certManager.bundle.namespaceSelector', withTls),
  drop('agentRuntime', OUR_IMAGES),
  drop('commitJob', 'The node agent does commits, with no Job'),
  drop('controller.workers', 'The other kinds have a fixed number of workers'),
  drop(['webhook.port', 'healthProbe.port'], FIXED_PORTS),
  drop('metrics', 'Metrics are always at `/metrics` on port 8443, over TLS'),
];

const ADMIN = { name: 'e2b-admin-key', key: 'keys.adminKeySecret' };
const MYSQL = { name: 'e2b-key-storage', key: 'keys.mysqlSecret' };

const usesMysql = ({ get }: HelmRuleContext) =>
  get('e2b.keyStorage.mode') === 'mysql' && get('e2b.enableAuth') !== false;
const secret = (
  from: string,
  of: typeof ADMIN,
  entry: string,
  when?: typeof usesMysql,
): HelmRule => ({
  from: [from],
  secret: { ...of, entry },
  when,
});

const ENVOY = 'gateway.envoy';
const PLUGIN = `${ENVOY}.pluginConfig`;
const withJwt = (inner?: Parameters<typeof ifOn>[1]) =>
  ifOn(`${PLUGIN}.enableJwtAuth`, ifOn('tls.oidc.discoveryUrl', inner));
const TIMING = ['initialDelaySeconds', 'periodSeconds', 'timeoutSeconds', 'failureThreshold'];

const API: HelmRule[] = [
  ...alike('e2b.', '', 'domain', 'extraDomains'),
  map('e2b.enableAuth', 'keys.auth'),
  map('e2b.maxTimeout', 'manager.maxTimeoutSeconds', asNumber),
  secret('e2b.adminApiKey', ADMIN, 'apiKey'),
  map(
    'e2b.keyStorage.mode',
    MYSQL.key,
    (_, context) => (usesMysql(context) ? MYSQL.name : undefined),
    'For `mysql`',
  ),
  secret('e2b.keyStorage.mysql.dsn', MYSQL, MYSQL_ENTRIES.dsn, usesMysql),
  secret('e2b.keyStorage.mysql.hashPepper', MYSQL, MYSQL_ENTRIES.pepper, usesMysql),
  drop(
    [
      'quota.enabled',
      'quota.redis.addr',
      'quota.redis.db',
      'quota.redis.username',
      'quota.redis.password',
    ],
    'Quotas always hold, and are exact without Redis',
  ),
  map('controller.pullPolicy', 'manager.image.pullPolicy'),
  map('controller.resources', 'manager.resources', asGuaranteed),
  map('controller.logLevel', 'manager.logLevel', fromVerbosity, '`debug` above 5'),
  map('controller.hostNetwork', 'manager.hostNetwork'),
  map('controller.maxClaimWorkers', 'manager.maxClaimWorkers', asNumber),
  map('controller.maxCreateQPS', 'manager.maxCreateQps', asNumber),
  map('controller.shortSandboxIdPrefix', 'sandboxIdPrefix'),
  map('service.type', 'manager.service.type'),
  map('gracefulShutdown.preStopSleepSeconds', 'manager.preStopSleepSeconds', onlyTrue),
  map('prometheus.enabled', 'monitoring.serviceMonitors', onlyTrue),
  drop(['controller.repository', 'controller.tag'], OUR_IMAGES),
  drop('controller.enableShortSandboxId', 'IDs are always short. `<namespace>--<name>` works too'),
  drop(
    ['controller.infra', 'controller.extProcMaxConcurrency', 'proxy', 'service.port'],
    'The manager has one backend, and no Envoy',
  ),
];

const INGRESS: HelmRule[] = [
  ...alike('ingress.', 'ingress.', 'className', 'annotations'),
  assuming(
    'sandbox-manager-tls',
    map(
      'ingress.certSecretName',
      'ingress.secretName',
      (name, { get }) => (get('enableTLS') ? undefined : name),
      'Without `enableTLS`',
    ),
  ),
  assuming(
    CHART_ISSUER,
    map(
      'tls.signingIssuerName',
      'ingress.issuer',
      ifOn('enableTLS', asIssuer),
      "Unless it is the chart's own",
    ),
  ),
  map('tls.signingIssuerKind', 'ingress.issuer.kind', (kind, at) =>
    at.get('enableTLS') && hasOwnIssuer(at) ? kind : undefined,
  ),
  drop('ingress.dataplaneService', FIXED_NAMES),
  drop('tls.peer', 'Replicas never talk to each other'),
];

const GATEWAY: HelmRule[] = [
  map('gateway.replicaCount', 'gateway.replicas', asNumber),
  map('gateway.imagePullSecrets', 'image.pullSecrets', secretNames),
  map('gateway.resources', 'gateway.resources', asGuaranteed),
  map('gateway.affinity', 'gateway.affinity', asAffinity),
  map('gateway.podAntiAffinity', 'gateway.antiAffinity'),
  ...alike('gateway.', 'gateway.', 'podAnnotations', 'podSecurityContext', 'securityContext'),
  ...alike('gateway.', 'gateway.', 'nodeSelector', 'tolerations'),
  ...alike('gateway.serviceAccount.', 'gateway.serviceAccount.', 'create', 'name', 'annotations'),
  ...alike('gateway.', 'gateway.', 'image.pullPolicy', 'initContainer.enabled'),
  ...alike('gateway.service.', 'gateway.service.', 'type', 'annotations', 'labels'),
  map('gateway.service.port', 'gateway.service.port', asNumber),
  ...alike('gateway.livenessProbe.', 'gateway.livenessProbe.', ...TIMING),
  ...alike('gateway.readinessProbe.', 'gateway.readinessProbe.', ...TIMING),
  map(`${ENVOY}.logLevel`, 'gateway.logLevel', fromEnvoyLevel),
  map(`${ENVOY}.drainTimeSeconds`, 'gateway.drainSeconds', asNumber),
  map(`${ENVOY}.streamIdleTimeout`, 'gateway.idleTimeoutSeconds', asSeconds),
  map(`${ENVOY}.connectTimeout`, 'gateway.connectTimeoutSeconds', asSeconds),
  map(`${ENVOY}.circuitBreakers.maxRequests`, 'gateway.maxConnections', asNumber),
  assuming(true, map(`${PLUGIN}.enableAuth`, 'gateway.requireAccessToken')),
  map('tls.oidc.discoveryUrl', 'tokens.oidc', withJwt(asOidc), 'With `enableJwtAuth`'),
  map('tls.oidc.caConfigMapName', 'tokens.oidc.caConfigMap', withJwt()),
  map('tls.oidc.caConfigMapKey', 'tokens.oidc.caKey', withJwt()),
  map('tls.oidc.clockSkew', 'tokens.clockSkew'),
  drop('gateway.image', OUR_IMAGES),
  drop('gateway.nameOverride', FIXED_NAMES),
  drop('gateway.initContainer', "It runs in the gateway's image, with the rights that it needs"),
  drop(
    ['gateway.livenessProbe', 'gateway.readinessProbe'],
    'Only the timing of a probe can change',
  ),
  drop(['gateway.service.targetPort', `${ENVOY}.listener`], FIXED_PORTS),
  drop(`${ENVOY}.prometheus`, 'Metrics are always at `/metrics` on port 9902'),
  drop(
    `${PLUGIN}.enableJwtAuth`,
    'JWTs always work. It only decides whether `tls.oidc` is carried over',
  ),
  drop(`${PLUGIN}.wakeTimeoutSeconds`, 'A request is held for 60 s'),
  drop(PLUGIN, 'The E2B SDKs fix the headers and the default port'),
  drop(ENVOY, 'The gateway is not Envoy. It uses one core a replica, and never buffers or queues'),
];

/** The rules for `agents-sandbox-manager` 0.6.0. */
export const MANAGER_CHART: readonly HelmRule[] = [
  ...sharedRules('manager'),
  ...API,
  ...INGRESS,
  ...GATEWAY,
];
