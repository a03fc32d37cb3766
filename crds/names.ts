/** Names that the install and the services must agree on. */
export const NAMES = {
  keysSecret: 'sandbar-keys',
  adminKeySecret: 'sandbar-admin-key',
  tokenKeysSecret: 'sandbar-token-keys',
  keyStore: 'e2b-key-store',
  leaderLease: 'sandbox-controller',
  injectionConfig: 'sandbox-injection-config',
  webhook: 'sandbar-validation',
  defaultsWebhook: 'sandbar-defaults',
  /** The ValidatingAdmissionPolicy that the controller keeps, and its binding. */
  evictionPolicy: 'sandbar-fresh-claims',
  webhookService: 'sandbox-controller',
  webhookSecret: 'sandbar-webhook-tls',
  /** The `app.kubernetes.io/name` of the managers' pods. */
  managerApp: 'agents-sandbox-manager',
  nodeAgent: 'sandbox-node-agent',
  /** The CA of `SERVER_CERTIFICATES`: a Secret with its key, and a ConfigMap with only `ca.crt`. */
  serverCa: 'sandbar-server-ca',
  /** The Secrets of the CAs for mutual TLS: one signs our services' certificates, and one only runtimes'. */
  servicesCa: 'sandbar-services-ca',
  runtimeCa: 'sandbar-runtime-ca',
  controlKeys: 'sandbar-control-keys',
  egress: 'sandbox-egress',
  /** The audience of the token that a node agent shows the egress service. */
  egressAudience: 'sandbar-egress',
  /** The egress service's CA: a Secret with its key, and a ConfigMap with only `ca.crt`. */
  egressCa: 'sandbar-egress-ca',
  isolationConfig: 'sandbar-isolation-settings',
  clusterAddresses: 'sandbar-addresses',
  /** A ConfigMap that the operator may make, with more CAs to check servers against. */
  egressTrust: 'sandbar-egress-trust',
  /** The ClusterRole of those who may scrape the controller. */
  metricsReader: 'sandbar-metrics-reader',
  store: 'sandbox-store',
  storeSecret: 'sandbar-store-keys',
  volumeServer: 'sandbox-volume-server',
  csiDriver: 'runtime.sandbar.dev',
  /** The seccomp profile of sandboxes that may run containers, in the kubelet's folder for those. */
  containersProfile: 'sandbar-containers.json',
  /** The emptyDir in which such a sandbox keeps its images and volumes. */
  containersVolume: 'sandbar-containers',
  /** Starts the names of the pods, claims and volumes that serve a mount. */
  mountPrefix: 'sandbar-mount-',
  agentRuntime: 'agent-runtime',
} as const;

/** The ID that OpenKruise gives the admin key, so sandboxes keep their owner across a switch. */
export const ADMIN_KEY_ID = '550e8400-e29b-41d4-a716-446655440000';

/** The team that the admin key belongs to. */
export const ADMIN_TEAM_NAME = 'admin';

/** The common name in each service's certificate for mutual TLS. */
export const TLS_NAMES = {
  controller: 'sandbox-controller',
  manager: 'sandbox-manager',
  gateway: 'sandbox-gateway',
  nodeAgent: 'sandbox-node-agent',
  egress: 'sandbox-egress',
} as const;

/** The Secret with each of those certificates, and which ends of a connection that is good for. */
export const MUTUAL_TLS_CERTIFICATES = {
  controller: { secret: 'sandbar-controller-mtls', usages: ['client auth'] },
  manager: { secret: 'sandbar-manager-mtls', usages: ['client auth'] },
  gateway: { secret: 'sandbar-gateway-mtls', usages: ['client auth'] },
  nodeAgent: { secret: 'sandbar-node-agent-mtls', usages: ['server auth', 'client auth'] },
  egress: { secret: 'sandbar-egress-mtls', usages: ['server auth'] },
} as const;

/** The Services that are served over TLS, each with the Secret in which the controller keeps its certificate. */
export const SERVER_CERTIFICATES = {
  manager: { service: 'sandbox-manager', secret: 'sandbar-manager-tls' },
  gateway: { service: 'sandbox-gateway', secret: 'sandbar-gateway-tls' },
  console: { service: 'sandbox-console', secret: 'sandbar-console-tls' },
  store: { service: NAMES.store, secret: 'sandbar-store-tls' },
} as const;

/** The entries of the Secret that leads to the MySQL key store. */
export const MYSQL_ENTRIES = { dsn: 'E2B_KEY_STORAGE_DSN', pepper: 'E2B_KEY_HASH_PEPPER' } as const;

/** The runtimes with which OpenKruise enforces policies and profiles. */
export const NETWORK_RUNTIMES: readonly string[] = ['traffic-proxy', 'egress-control'];

/**
 * The runtimes that need no entry in the injection ConfigMap. The node agent does the work of the
 * last three.
 */
export const BUILT_IN_RUNTIMES: readonly string[] = [
  NAMES.agentRuntime,
  'csi',
  ...NETWORK_RUNTIMES,
];

/** Who may remove a sandbox's pod. Not all of kube-system: an autoscaler or a descheduler often runs there too. */
export const CONTROL_PLANE_USERS: readonly string[] = [
  'system:kube-controller-manager',
  'system:kube-scheduler',
  ...[
    'generic-garbage-collector',
    'pod-garbage-collector',
    'namespace-controller',
    // The node lifecycle and taint eviction controllers share it.
    'node-controller',
  ].map((account) => `system:serviceaccount:kube-system:${account}`),
];

/** Starts the user name of each kubelet. */
export const KUBELET_USER_PREFIX = 'system:node:';

/** Where the controller serves each admission webhook. */
export const WEBHOOK_PATHS = {
  defaults: '/default',
  templates: '/validate',
  autoscalers: '/validate-autoscaler',
  updates: '/validate-update',
  pods: '/guard',
  othersPods: '/refuse-pod',
  owners: '/refuse-owner',
} as const;

/** The entries of the Secret with the store's keys. Only the bundled store's has `users`. */
export const STORE_KEYS = {
  id: 'AWS_ACCESS_KEY_ID',
  secret: 'AWS_SECRET_ACCESS_KEY',
  users: 's3.json',
} as const;

/** The `app.kubernetes.io/name` of each service's pods. OpenKruise's users' policies select the first three. */
export const APPS = {
  controller: 'agents-sandbox-controller',
  manager: NAMES.managerApp,
  gateway: 'sandbox-gateway',
  egress: NAMES.egress,
  nodeAgent: NAMES.nodeAgent,
  console: 'sandbox-console',
  store: NAMES.store,
} as const;

/** The services' image, as the config names it. On their pods, and on pools' members that have its runtime. */
export const IMAGE_ANNOTATION = 'sandbar.dev/services-image';

/**
 * Our PriorityClasses, highest first. None of them preempts. The node agent is above them all, as
 * `system-node-critical`. Room is reserved for a pod at the next class below its own, where only it
 * and those above it can take that room.
 */
export const PRIORITY_CLASSES = {
  store: { name: 'sandbar-storage', value: 900_000_002 },
  service: { name: 'sandbar-service', value: 900_000_001 },
  reservation: { name: 'sandbar-reservation', value: 900_000_000 },
} as const;
