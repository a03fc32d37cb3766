// Each service's settings, which are its environment variables. The service parses them with its
// schema, and infra's constructs type their `env` from the same schema, so the two cannot drift apart.
import type { V1Pod, V1Toleration } from '@kubernetes/client-node';
import { z } from 'zod';
import { SESSION_SECRET } from './console.ts';

/** Node's timers fire at once when they are set any later. */
const MAX_TIMER_SECONDS = 2_000_000;

const name = z.string().min(1);
const flag = z.stringbool();
const positive = z.coerce.number().int().positive();
const timeoutSeconds = positive.max(MAX_TIMER_SECONDS);
const waitSeconds = z.coerce.number().int().min(0).max(MAX_TIMER_SECONDS);
const requiredList = z.string().transform((text) => text.split(',').filter(Boolean));
const list = requiredList.prefault('');
const httpUrl = z.url({ protocol: /^https?$/ }).transform((url) => new URL(url));
/** JSON that infra made from a checked config, so it is not checked again. */
const json = <T>() => z.string().transform((text): T => JSON.parse(text));

/** What may be given for a setting that is parsed into a `T`. */
type Given<T> = T extends URL ? string : T extends string[] ? readonly string[] : T;

/** The values of a schema's variables, before `encodeEnv` makes text of them. */
export type EnvFor<Schema extends z.ZodObject> = {
  readonly [Name in keyof z.input<Schema>]: Given<z.output<Schema>[Name & keyof z.output<Schema>]>;
};

function encodeValue(value: unknown): string {
  if (Array.isArray(value)) return value.join();
  return typeof value === 'object' ? JSON.stringify(value) : String(value ?? '');
}

/** A container's `env`, as the schemas read it. What is undefined or empty is left out. */
export const encodeEnv = (values: object): { name: string; value: string }[] =>
  Object.entries(values)
    .map(([name, value]) => ({ name, value: encodeValue(value) }))
    .filter(({ value }) => value !== '');

// The parts that several services have.

/** What every service is told. */
export const ProcessSettings = z.object({
  LOG_LEVEL: z.string().optional(),
  /** Where it serves CPU and heap profiles. Without it, profiling is off. */
  PROFILE_SOCKET: z.string().optional(),
  /** The folder of its certificate, its key and the CAs, for mutual TLS. */
  MUTUAL_TLS_DIR: z.string().optional(),
  /** Whether to refuse every peer that has no certificate. */
  REQUIRE_MUTUAL_TLS: flag.optional(),
});

/** What a service that has one of `SERVER_CERTIFICATES` is told. */
export const ServerTlsSettings = z.object({
  /** Where that certificate's Secret is mounted. Without it, only plain HTTP is served. */
  SERVER_TLS_DIR: z.string().optional(),
});

/** What the Deployments are told of the API server, and of where their keys are. */
export const KubeSettings = z.object({
  SYSTEM_NAMESPACE: name,
  MASTER_KEY_SECRET: name,
  KUBE_QPS: positive.optional(),
  KUBE_BURST: positive.optional(),
  KUBE_TIMEOUT_SECONDS: positive.optional(),
});
export type KubeSettings = z.output<typeof KubeSettings>;

/** The options for `connectKube`. */
export const kubeLimitsOf = (settings: KubeSettings) => ({
  qps: settings.KUBE_QPS,
  burst: settings.KUBE_BURST,
  timeoutSeconds: settings.KUBE_TIMEOUT_SECONDS,
});

/** The Secret for `loadKeyring`. */
export const masterKeySecretOf = (settings: KubeSettings) => ({
  namespace: settings.SYSTEM_NAMESPACE,
  name: settings.MASTER_KEY_SECRET,
});

/** What a service that sends spans is told. */
export const TracingSettings = z.object({
  /** Without it, tracing is off. */
  TRACING_ENDPOINT: z.url({ protocol: /^https?$/ }).optional(),
  TRACING_SAMPLE_RATIO: z.coerce.number().min(0).max(1).default(1),
  /** Each file in it is a header. */
  TRACING_HEADERS_DIR: z.string().optional(),
  TRACING_CA_FILE: z.string().optional(),
});

/** The options for `startTracing`. */
export const tracingOptionsOf = (settings: z.output<typeof TracingSettings>) => ({
  endpoint: settings.TRACING_ENDPOINT,
  sampleRatio: settings.TRACING_SAMPLE_RATIO,
  headersDir: settings.TRACING_HEADERS_DIR,
  caFile: settings.TRACING_CA_FILE,
});

/** What every service that signs or verifies tokens is told. */
export const TokenSettings = z.object({
  TOKEN_KEYS_SECRET: name,
  TOKEN_ISSUER: z.url(),
  TRAFFIC_TOKEN_SECONDS: positive,
  IDENTITY_TOKEN_SECONDS: positive,
  IDENTITY_AUDIENCE: name,
  CLOCK_SKEW_SECONDS: z.coerce.number().int().min(0),
  /** With these, traffic tokens come from an outside provider. */
  OIDC_DISCOVERY_URL: z.url().optional(),
  OIDC_AUDIENCE: z.string().optional(),
  OIDC_CA_FILE: z.string().optional(),
});
export type TokenSettings = z.output<typeof TokenSettings>;

/** The OIDC provider that people sign in with: the config's `oidc`, but for its Secret and its CA. */
export interface SignInProvider {
  readonly issuer: string;
  readonly name: string;
  readonly clientId: string;
  /** The groups of each team, by its name. */
  readonly teams: Readonly<Record<string, readonly string[]>>;
  readonly groupsClaim: string;
  readonly scopes?: readonly string[];
  readonly audiences: readonly string[];
}

/** What the console and the manager are told of that provider, if there is one. */
export const SignInSettings = z.object({
  SIGN_IN: json<SignInProvider>().optional(),
  SIGN_IN_CA_FILE: z.string().optional(),
});

/** Where the state store is. */
export const StoreSettings = z.object({
  SYSTEM_NAMESPACE: name,
  STORE_BUCKET: name,
  STORE_REGION: name,
  STORE_PREFIX: z.string().default(''),
  STORE_ENDPOINT: z.url().optional(),
  STORE_PATH_STYLE: flag,
  /** The Secret with its keys. With none, the SDK finds the pod's workload identity. */
  STORE_SECRET: z.string().optional(),
  STORE_IS_BUNDLED: flag.optional(),
  /** Whether to act for the install: to mark what is written as its own, and only in its store. */
  STORE_IS_BOUND: flag.optional(),
});
export type StoreSettings = z.output<typeof StoreSettings>;

/** The same for a service that also runs without the node agent, where there is no store. */
const OptionalStoreSettings = StoreSettings.omit({ SYSTEM_NAMESPACE: true }).partial();

/** The store of such a service. Throws if it was told of none. */
export function requireStoreSettings(
  settings: Pick<StoreSettings, 'SYSTEM_NAMESPACE'> & Partial<StoreSettings>,
): StoreSettings {
  const { STORE_BUCKET, STORE_REGION, STORE_PATH_STYLE, STORE_PREFIX = '' } = settings;
  if (!STORE_BUCKET || !STORE_REGION || STORE_PATH_STYLE === undefined) {
    throw new Error('The state store needs STORE_BUCKET, STORE_REGION and STORE_PATH_STYLE');
  }
  return { ...settings, STORE_BUCKET, STORE_REGION, STORE_PATH_STYLE, STORE_PREFIX };
}

/** How long a stopping replica still takes new connections, while Services stop sending them. */
export const DEFAULT_LINGER_SECONDS = { manager: 5, gateway: 5, egress: 2, console: 2 } as const;

/**
 * The least time from a replica's start until it is ready. In that time a node agent lets the new
 * pod into about a hundred sandboxes, on top of the kubelet's report of its address.
 */
export const DEFAULT_START_DELAY_SECONDS = 4;

/** How long the controller's leader Lease lasts, and the pauses between renewals and between a standby's tries. */
export const DEFAULT_LEASE = { seconds: 15, renewSeconds: 2, retrySeconds: 1 };

// One schema for each service.

/** How templates are built: the config's `builds`, with its image and its size resolved. */
export interface BuildSettings {
  readonly namespace: string;
  readonly base: {
    readonly image: string;
    readonly pullPolicy: string;
    readonly pullSecrets: readonly string[];
  };
  readonly images: readonly string[];
  readonly localImages: readonly string[];
  /** The address of ECR's API, where `{region}` stands for the caller's. */
  readonly ecrEndpoint: string;
  readonly nodeSelector?: Record<string, string>;
  readonly tolerations?: V1Toleration[];
  readonly hostUsers?: boolean;
  readonly maxCpuCount: number;
  readonly maxMemoryMB: number;
  readonly maxParallel: number;
  readonly maxUploadBytes: number;
  readonly maxUploadBytesPerTeam: number;
  readonly timeoutMinutes: number;
  readonly cacheDays: number;
}

/** The most bytes of saved state that a team may have. */
export interface StateLimits {
  readonly perTeam: number;
  /** Exceptions, by namespace. */
  readonly byTeam: Readonly<Record<string, number>>;
}

/** What usage costs. */
export interface UsagePrices {
  readonly currency: string;
  /** Oldest first. Each holds from its UTC day until the next one's. */
  readonly periods: readonly {
    readonly from?: string;
    readonly sandboxHour: number;
    readonly cpuHour: number;
    readonly gibHour: number;
    readonly frozenGibHour: number;
    readonly storedGibMonth: number;
  }[];
}

/** How E2B volumes and their servers are made. */
export interface VolumeSettings {
  readonly storageClassName: string;
  readonly accessMode: string;
  readonly bytes: number;
  readonly maxPerTeam: number;
  readonly tokenSeconds: number;
  /** A volume's server, but for its name, its key and its volume. */
  readonly pod: Required<Pick<V1Pod, 'metadata' | 'spec'>>;
}

export const ManagerSettings = z.object({
  ...ProcessSettings.shape,
  ...ServerTlsSettings.shape,
  ...KubeSettings.shape,
  ...TracingSettings.shape,
  ...TokenSettings.shape,
  ...SignInSettings.shape,
  ...OptionalStoreSettings.shape,
  STATE_LIMITS: json<StateLimits>(),
  /** Without it, builds are off. */
  BUILDS: json<BuildSettings>().optional(),
  /** Without it, volumes are off. */
  VOLUMES: json<VolumeSettings>().optional(),
  AUTH: flag,
  ADMIN_KEY_SECRET: z.string(),
  ADMIN_KEY_ENTRY: z.string(),
  MYSQL_SECRET: z.string().optional(),
  KEEP_PLAIN_KEYS: flag,
  OIDC_CLIENT_SECRET: z.string().optional(),
  DOMAINS: requiredList,
  TLS: flag,
  SDK_API_URL: httpUrl.optional(),
  SDK_SANDBOX_URL: httpUrl.optional(),
  SANDBOX_ID_PREFIX: z.string().default(''),
  MAX_TIMEOUT_SECONDS: positive,
  MAX_CLAIM_WORKERS: positive,
  MAX_CREATE_QPS: positive,
  MAX_REQUESTS: positive,
  MAX_REQUESTS_PER_KEY: positive,
  MAX_POOL_MEMBERS_PER_KEY: positive,
  /** Private ranges that webhooks may be sent to. */
  WEBHOOK_RANGES: list,
  USAGE_PRICES: json<UsagePrices>().optional(),
  EVENTS_KEEP_DAYS: positive,
  TEAM_LABELS: list,
  /** The pools that every team may use, each as `<namespace>/<name>`. */
  SHARED_POOLS: list,
  START_DELAY_SECONDS: waitSeconds.default(DEFAULT_START_DELAY_SECONDS),
  LINGER_SECONDS: waitSeconds.default(DEFAULT_LINGER_SECONDS.manager),
});
export type ManagerSettings = z.output<typeof ManagerSettings>;

export const GatewaySettings = z.object({
  ...ProcessSettings.shape,
  ...ServerTlsSettings.shape,
  ...KubeSettings.shape,
  ...TokenSettings.shape,
  REQUIRE_ACCESS_TOKEN: flag.default(false),
  /** The console's host name, at which no sandbox may be served. */
  CONSOLE_HOST: name.optional(),
  MANAGER_URL: z.url({ protocol: /^http$/ }).transform((url) => new URL(url)),
  IDLE_TIMEOUT_SECONDS: timeoutSeconds.default(620),
  CONNECT_TIMEOUT_SECONDS: timeoutSeconds.default(5),
  MAX_CONNECTIONS: positive.default(10_000),
  MAX_CONNECTIONS_PER_SANDBOX: positive.default(1024),
  DRAIN_SECONDS: waitSeconds.default(30),
  COMMAND_DRAIN_SECONDS: waitSeconds.default(3600),
  START_DELAY_SECONDS: waitSeconds.default(DEFAULT_START_DELAY_SECONDS),
  LINGER_SECONDS: waitSeconds.default(DEFAULT_LINGER_SECONDS.gateway),
});
export type GatewaySettings = z.output<typeof GatewaySettings>;

export const ControllerSettings = z.object({
  ...ProcessSettings.shape,
  ...KubeSettings.shape,
  ...TracingSettings.shape,
  ...TokenSettings.shape,
  ...OptionalStoreSettings.shape,
  STATE_LIMITS: json<StateLimits>(),
  /** Without it, builds are off. */
  BUILDS: json<BuildSettings>().optional(),
  /** Whether the install has node agents. Without them there is no store and no egress service. */
  NODE_AGENT: flag,
  TOKEN_ROTATION_SECONDS: positive,
  MANAGER_URL: z.url().transform((url) => new URL(url)),
  /** Each `MAKE_` names what the controller makes, since the operator does not bring it. */
  MAKE_EMPTY_SECRETS: list,
  MAKE_STORE_KEYS: flag,
  MAKE_MASTER_KEY: flag,
  MAKE_SESSION_SECRET: flag.optional(),
  MAKE_ADMIN_KEY_ENTRY: z.string().optional(),
  MAKE_WEBHOOK_CERTIFICATE: flag,
  /** Whether OpenKruise's annotations with tokens and env vars stay, for the way back. */
  KEEP_PLAIN_KEYS: flag.default(false),
  /** The CAs and certificates for mutual TLS. It then takes its own from there, and mounts none. */
  MAKE_MUTUAL_TLS: flag.optional(),
  /** The operator's Secret with the egress service's CA. */
  OWN_EGRESS_CA_SECRET: z.string().optional(),
  /** What the API server calls the controller. */
  USERNAME: name,
  DEFAULT_PERSISTENT_CONTENTS: list,
  SANDBOX_ID_PREFIX: z.string().default(''),
  /** The services' image, as the node agent has it. */
  OWN_IMAGE: name,
  PULL_SECRETS: list,
  USAGE_PRICES: json<UsagePrices>().optional(),
  EVENTS_KEEP_DAYS: positive,
  EVENTS_MAX_BYTES: positive,
  /** Private ranges that webhooks may be sent to. */
  WEBHOOK_RANGES: list,
  SANDBOX_WORKERS: positive,
  SANDBOX_SET_WORKERS: positive,
  LEASE_SECONDS: positive.default(DEFAULT_LEASE.seconds),
  LEASE_RENEW_SECONDS: z.coerce.number().positive().default(DEFAULT_LEASE.renewSeconds),
  LEASE_RETRY_SECONDS: z.coerce.number().positive().default(DEFAULT_LEASE.retrySeconds),
  PER_OBJECT_METRICS: flag,
  METRIC_LABELS: list,
});
export type ControllerSettings = z.output<typeof ControllerSettings>;

export const EgressSettings = z.object({
  ...ProcessSettings.shape,
  ...KubeSettings.shape,
  ...TokenSettings.shape,
  /** What the API server calls the node agents. */
  AGENT_USERNAME: name,
  CA_SECRET: name,
  CONNECT_TIMEOUT_SECONDS: positive.default(10),
  MAX_CONNECTIONS: positive.default(10_000),
  MAX_CONNECTIONS_PER_SANDBOX: positive.default(256),
  DRAIN_SECONDS: positive.default(30),
  LINGER_SECONDS: waitSeconds.default(DEFAULT_LINGER_SECONDS.egress),
  AUDIT_HOSTS: list,
  /** The credential provider. */
  PROVIDER_URL: z.url({ protocol: /^https?$/ }).optional(),
  PROVIDER_TLS_SECRET: z.string().optional(),
});
export type EgressSettings = z.output<typeof EgressSettings>;

export const ConsoleSettings = z.object({
  ...ProcessSettings.shape,
  ...ServerTlsSettings.shape,
  ...SignInSettings.shape,
  /** Has the console's secret at the OIDC provider. Without it, the console is a public client. */
  SIGN_IN_SECRET_FILE: z.string().optional(),
  /** Its public address. Without one, it is reached only through a forwarded port. */
  CONSOLE_URL: httpUrl.optional(),
  MANAGER_URL: httpUrl,
  GATEWAY_URL: httpUrl,
  PAGES_DIR: name.default('/opt/sandbar/console'),
  SESSION_SECRET_FILE: name.default(`${SESSION_SECRET.dir}/${SESSION_SECRET.entry}`),
  LINGER_SECONDS: waitSeconds.default(DEFAULT_LINGER_SECONDS.console),
});
export type ConsoleSettings = z.output<typeof ConsoleSettings>;

export const NodeAgentSettings = z.object({
  ...ProcessSettings.shape,
  SYSTEM_NAMESPACE: name,
  NODE_NAME: z.string(),
  /** Mounted at the same path as on the node, so the kubelet's paths hold in the agent's container. */
  KUBELET_DIR: z.string(),
  CONTAINERD_SOCKET: z.string(),
  /** The ConfigMaps with the CAs that sandboxes trust. */
  CA_CONFIG_MAPS: requiredList,
  EGRESS_TOKEN_FILE: z.string(),
  STATE_MAX_BYTES: positive.optional(),
  STATE_MAX_FILES: positive.optional(),
  STATE_CACHE_BYTES: positive,
  INSECURE_REGISTRIES: list,
});
export type NodeAgentSettings = z.output<typeof NodeAgentSettings>;

export const StoreRelaySettings = z.object({
  ...ProcessSettings.shape,
  ...ServerTlsSettings.shape,
  /** Where SeaweedFS's volume is mounted. */
  VOLUME: z.string(),
});

export const VolumeServerSettings = z.object({
  ...ProcessSettings.shape,
  IDLE_SECONDS: z.coerce.number().positive(),
  // The manager adds the rest, for each volume.
  ROOT: z.string(),
  KEY: z.hex().length(64),
  BYTES: z.coerce.number().positive(),
});
export type VolumeServerSettings = z.output<typeof VolumeServerSettings>;
