// The config's section for each of our services.
import { z } from 'zod';
import { SESSION_SECRET } from '../../crds/console.ts';
import { NAMES } from '../../crds/names.ts';
import {
  DEFAULT_LEASE,
  DEFAULT_LINGER_SECONDS,
  DEFAULT_START_DELAY_SECONDS,
} from '../../crds/settings.ts';
import { ImageOverride } from './image.ts';
import { securityContext } from './kubernetes.ts';
import {
  absolutePath,
  annotations,
  count,
  httpUrl,
  labels,
  namespace,
  objectName,
  port,
  qualifiedName,
  seconds,
  section,
} from './values.ts';
import { DEPLOYMENT_KEYS, REPLICA_KEYS, serviceAccount, WORKLOAD_KEYS } from './workload.ts';

const DEPLOYMENT = { ...WORKLOAD_KEYS, ...DEPLOYMENT_KEYS, serviceAccount };

const service = section({
  type: z
    .enum(['ClusterIP', 'NodePort', 'LoadBalancer'])
    .default('ClusterIP')
    .describe('As in a Service.'),
  port: port.optional().describe("The container's when unset."),
  labels: labels.optional().describe('For the Service.'),
  annotations: annotations.optional().describe('For the Service.'),
}).prefault({});
/** The keys for the Kubernetes Service of the manager, the gateway or the console. */
export type ServiceConfig = z.output<typeof service>;

const wait = z.int().min(0).max(60).optional();

const lingerSeconds = (unset: number) =>
  wait.describe(
    `How long a stopping replica still takes new connections, while its Service catches up. ${unset} when unset.`,
  );

const startDelaySeconds = wait.describe(
  `The least time before a new replica is ready, in which node agents let it into sandboxes. ${DEFAULT_START_DELAY_SECONDS} when unset.`,
);

const leasePause = z.number().min(0.1).max(60).optional();

const Lease = section({
  seconds: z
    .int()
    .min(3)
    .max(300)
    .optional()
    .describe(
      `How long the leader's Lease lasts, and so a failover after a crash. ${DEFAULT_LEASE.seconds} when unset.`,
    ),
  renewSeconds: leasePause.describe(
    `The pause between its renewals: at most a third of the Lease. ${DEFAULT_LEASE.renewSeconds} when unset.`,
  ),
  retrySeconds: leasePause.describe(
    `The pause between a standby's tries to take it. ${DEFAULT_LEASE.retrySeconds} when unset.`,
  ),
}).refine(
  // A leader acts for two thirds of its Lease, which must leave room for a second try.
  ({ seconds = DEFAULT_LEASE.seconds, renewSeconds = DEFAULT_LEASE.renewSeconds }) =>
    renewSeconds <= seconds / 3,
  { path: ['renewSeconds'], error: 'must be at most a third of controller.lease.seconds' },
);

export const ControllerSection = section({
  ...DEPLOYMENT,
  sandboxWorkers: count.default(200).describe('How many Sandboxes it reconciles at once.'),
  sandboxSetWorkers: count.default(10).describe('How many SandboxSets.'),
  lease: Lease.prefault({}),
  registrySecrets: z
    .array(z.string().min(1))
    .default(['sandbar-registry'])
    .describe('The names of the Secrets that it may read in every namespace, for a Commit.'),
  defaultPersistentContents: z
    .array(z.enum(['ip', 'memory', 'filesystem']))
    .min(1)
    .optional()
    .describe(
      'The `persistentContents` of `pools`, and of each new pool or template that has none.',
    ),
});

export const ManagerSection = section({
  ...DEPLOYMENT,
  service,
  hostNetwork: z
    .boolean()
    .default(false)
    .describe("Listens on the node's address. Isolation then needs `isolation.allowFrom`."),
  maxClaimWorkers: count
    .default(100)
    .describe('How many claims each replica writes at once. Teams take turns.'),
  maxCreateQps: count
    .default(200)
    .describe('How many sandboxes each replica starts a second for empty pools. Teams take turns.'),
  maxRequestsPerKey: count
    .default(1000)
    .describe('How many requests one key may have under way on each replica. More get 429.'),
  maxRequests: count
    .default(5000)
    .describe('Beyond this many, a team that has its share of them gets 429.'),
  maxPoolMembersPerKey: count
    .default(50)
    .describe(
      "How many members [a key's warm pools](quotas.md#warm-pools) may have in all, unless its quota limits `sandbox.count`.",
    ),
  sharedPools: z
    .array(z.string().regex(/^[a-z0-9-]+\/[a-z0-9-]+$/, 'must be <namespace>/<name>'))
    .refine(
      (keys) => new Set(keys.map((key) => key.split('/')[1])).size === keys.length,
      'cannot have two pools of one name',
    )
    .optional()
    .describe(
      'The pools that [every team may use](templates.md#sharing), each as `<namespace>/<name>`. When unset: those in `default` that are a shipped template, unchanged.',
    ),
  sdkUrls: z
    .strictObject({
      api: httpUrl('http://127.0.0.1:8080').describe('The value of `E2B_API_URL`.'),
      sandbox: httpUrl('http://127.0.0.1:8081').describe('The value of `E2B_SANDBOX_URL`.'),
    })
    .optional()
    .describe(
      'Where SDKs reach the manager and the gateway, if not by the domain. The console shows these to new users.',
    ),
  teamLabels: z
    .array(qualifiedName)
    .default([])
    .describe(
      "Label keys that [a team's create](network.md#labels) may set though network rules or Services select on them.",
    ),
  maxTimeoutSeconds: z
    .int()
    .min(1)
    .max(3_000_000_000)
    .default(2_592_000)
    .describe('The longest life that a caller may ask for.'),
  startDelaySeconds,
  lingerSeconds: lingerSeconds(DEFAULT_LINGER_SECONDS.manager),
});

const TUNE_NETWORK =
  'echo 65535 > /proc/sys/net/core/somaxconn && echo 10240 65535 > /proc/sys/net/ipv4/ip_local_port_range';

export const GatewaySection = section({
  ...DEPLOYMENT,
  service,
  requireAccessToken: z
    .boolean()
    .default(false)
    .describe(
      "Demands a sandbox's access token on [every port](tokens.md#the-access-token-on-every-port).",
    ),
  idleTimeoutSeconds: count.default(620).describe('How long a connection may be silent.'),
  connectTimeoutSeconds: count.default(5).describe('How long a sandbox may take to accept one.'),
  maxConnections: count.default(10_000).describe('Open requests for each replica. More get 429.'),
  maxConnectionsPerSandbox: count.default(1024).describe('The same, for one sandbox.'),
  drainSeconds: count.default(30).describe('How long open requests get when a replica stops.'),
  commandDrainSeconds: seconds
    .default(3600)
    .describe(
      'The same for running commands, terminals and code, if it is longer. A replica exits once it has none.',
    ),
  startDelaySeconds,
  lingerSeconds: lingerSeconds(DEFAULT_LINGER_SECONDS.gateway),
  initContainer: section({
    enabled: z
      .boolean()
      .default(false)
      .describe("Runs a container first, to tune the pod's network."),
    image: ImageOverride.optional().describe("The gateway's when unset."),
    command: z.array(z.string()).min(1).default(['sh', '-c', TUNE_NETWORK]).meta({
      hideDefault: true,
      description: 'Raises `somaxconn` and widens the local port range when unset.',
    }),
    securityContext: securityContext.default({ privileged: true }).meta({
      whole: true,
      description:
        'It runs as root unless this says otherwise. The default command needs `privileged`.',
    }),
  }).prefault({}),
});

export const ConsoleSection = section({
  enabled: z
    .boolean()
    .default(true)
    .describe('Serves [the web console](console.md) at `console.<domain>`.'),
  ...WORKLOAD_KEYS,
  ...REPLICA_KEYS,
  serviceAccount,
  service,
  sessionSecret: objectName
    .optional()
    .describe(
      `Your Secret with 32 or more random bytes as \`${SESSION_SECRET.entry}\`, which seal sessions. When unset, \`${SESSION_SECRET.name}\` is made at first start.`,
    ),
  lingerSeconds: lingerSeconds(DEFAULT_LINGER_SECONDS.console),
});

export const AgentlessSection = section({
  namespaces: z
    .array(namespace)
    .default([])
    .describe('Their sandboxes run [without the node agent](agentless.md), and so on any node.'),
  runtimeClasses: z
    .array(objectName)
    .default([])
    .describe(
      'The same for sandboxes of these classes, such as gVisor and Kata, in any namespace.',
    ),
});

export const NodeAgentSection = section({
  enabled: z
    .boolean()
    .default(true)
    .describe(
      'With `false`, [every sandbox does without](agentless.md), and no store or egress service is deployed.',
    ),
  ...WORKLOAD_KEYS,
  serviceAccount,
  kubeletDir: absolutePath
    .default('/var/lib/kubelet')
    .describe("It must be one mount, since the runtime is hard-linked into pods' folders."),
  containerdSocket: absolutePath
    .default('/run/containerd/containerd.sock')
    .describe('On the node.'),
});

const host = z
  .string()
  .regex(/^(\*\.)?[a-z0-9]([a-z0-9.-]*[a-z0-9])?$/, 'must be a lowercase host name, or *.<domain>');

export const EgressSection = section({
  ...DEPLOYMENT,
  connectTimeoutSeconds: count.default(10).describe('How long a server may take to accept.'),
  maxConnections: count.default(10_000).describe('Open connections for each replica.'),
  maxConnectionsPerSandbox: count.default(256).describe('The same, for one sandbox.'),
  drainSeconds: count.default(30).describe('How long open connections get when a replica stops.'),
  lingerSeconds: lingerSeconds(DEFAULT_LINGER_SECONDS.egress),
  caSecret: objectName
    .optional()
    .describe(
      `Your Secret with a P-256 CA as \`tls.crt\` and \`tls.key\`. When unset, \`${NAMES.egressCa}\` is made at first start.`,
    ),
  secrets: z
    .array(section({ namespace, name: objectName }))
    .default([])
    .describe('The Secrets that [profiles](security-profiles.md#credentials) may read.'),
  secretNamespaces: z
    .array(namespace)
    .default([])
    .describe('Where they may read every Secret and ConfigMap. These namespaces must exist.'),
  auditHosts: z
    .array(host)
    .default([])
    .describe('Hosts that every audit webhook may call, even if its sandbox may not.'),
  credentialProvider: section({
    url: httpUrl('https://credentials.internal/token').describe(
      "Is sent sandboxes' identity tokens.",
    ),
    tlsSecret: objectName
      .optional()
      .describe('Your Secret with a client certificate for it, as `tls.crt` and `tls.key`.'),
  })
    .optional()
    .describe("The service behind profiles' `credentialProvider`."),
});
