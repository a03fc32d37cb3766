import { isDeepStrictEqual } from 'node:util';
import { consoleHostOf, isWithin, LOOPBACK_CONSOLE_HOST } from '../../crds/console.ts';
import { BUILT_IN_RUNTIMES } from '../../crds/names.ts';
import { BEYOND_BASELINE, closedNamespaces } from '../../crds/privileges.ts';
import { EgressSection } from './components.ts';
import type { ConfigProblem } from './problems.ts';
import type { Config } from './schema.ts';
import { BundledStoreSection } from './storage.ts';
import { inSeconds, resources } from './values.ts';

type Problems = Generator<[path: string, problem: string]>;

function* checkTls({ ingress, certManager }: Config): Problems {
  if (ingress.issuer && !certManager.enabled) yield ['ingress.issuer', 'needs certManager.enabled'];
  if (ingress.issuer && !ingress.enabled) yield ['ingress.issuer', 'needs ingress.enabled'];
  if (ingress.issuer && ingress.secretName)
    yield ['ingress.issuer', 'give either this or ingress.secretName'];
  if (!ingress.tls && (ingress.issuer ?? ingress.secretName))
    yield ['ingress.tls', 'is false, but a certificate is given'];
  if (inSeconds(certManager.renewBefore) >= inSeconds(certManager.duration)) {
    yield ['certManager.renewBefore', 'must be shorter than certManager.duration'];
  }
  if (inSeconds(certManager.renewBefore) < 300)
    yield ['certManager.renewBefore', 'must be at least 5m, as cert-manager demands'];
  for (const key of ['duration', 'caDuration'] as const) {
    if (inSeconds(certManager[key]) < 3600)
      yield [`certManager.${key}`, 'must be at least 1h, as cert-manager demands'];
  }
}

function* checkNetwork({ isolation, manager, monitoring, networkPolicies }: Config): Problems {
  if (manager.hostNetwork && isolation.kind !== 'none' && isolation.allowFrom.length === 0) {
    yield [
      'manager.hostNetwork',
      "needs the nodes' range in isolation.allowFrom, or it cannot reach sandboxes",
    ];
  }
  if (isolation.kind === 'none' && isolation.allowTo.length + isolation.allowFrom.length > 0) {
    yield ['isolation.kind', 'is none, but ranges are allowed as if the rest were closed'];
  }
  if (monitoring.namespace && !networkPolicies)
    yield ['monitoring.namespace', 'needs networkPolicies'];
  if (monitoring.serviceMonitors && networkPolicies && !monitoring.namespace) {
    yield [
      'monitoring.serviceMonitors',
      'needs monitoring.namespace, where Prometheus runs. The metrics are closed to all others',
    ];
  }
  if (monitoring.sandboxLabels && !monitoring.perObject)
    yield ['monitoring.sandboxLabels', 'needs monitoring.perObject'];
  if (inSeconds(monitoring.interval) === 0) yield ['monitoring.interval', 'must be at least 1s'];
  if (monitoring.alerts && inSeconds(monitoring.interval) > 120)
    yield ['monitoring.interval', 'must be at most 2m, since the alerts take rates over 5m'];
}

/** Finds domains under which sandboxes would share the console's cookies. The gateway refuses them. */
function* checkConsoleHosts({ domain, extraDomains, console }: Config): Problems {
  const taken = [LOOPBACK_CONSOLE_HOST, ...(console.enabled ? [consoleHostOf(domain)] : [])];
  for (const [path, domains] of Object.entries({ domain: [domain], extraDomains })) {
    const hosts = domains.map((each) => each.replace(/:\d+$/, ''));
    const shared = taken.find((own) => hosts.some((host) => isWithin(host, own)));
    if (shared) yield [path, `must not be at or below ${shared}, which is the console's`];
  }
}

/** How many signing keys fit in one Secret and one JWKS. Each is kept until its last token expires. */
const MAX_SIGNING_KEYS = 1300;

function* checkKeys({ keys, oidc, tokens, manager }: Config): Problems {
  if (!keys.auth && oidc) yield ['oidc', 'needs keys.auth, or everybody is the admin anyway'];
  if (!keys.auth && keys.mysqlSecret) yield ['keys.mysqlSecret', 'needs keys.auth'];
  if (manager.maxRequestsPerKey > manager.maxRequests) {
    yield ['manager.maxRequestsPerKey', 'must not be above manager.maxRequests'];
  }
  const traffic = inSeconds(tokens.trafficValidity);
  const identity = inSeconds(tokens.identityValidity);
  if (traffic < 300 || traffic > inSeconds('876600h')) {
    yield ['tokens.trafficValidity', 'must be from 5m to 100 years'];
  }
  if (identity < 60) yield ['tokens.identityValidity', 'must be at least 1m'];
  if (Math.max(traffic, identity) > inSeconds(tokens.rotateEvery) * MAX_SIGNING_KEYS) {
    yield ['tokens.rotateEvery', `must be at least 1/${MAX_SIGNING_KEYS} of the longest validity`];
  }
}

function* checkState({ state: { s3, bundled } }: Config): Problems {
  if (s3 && !isDeepStrictEqual(bundled, BundledStoreSection.parse({})))
    yield ['state.bundled', 'is not deployed, since state.s3 is given'];
  if (!s3?.endpoint) return;
  // The client adds the bucket itself, so it would be named twice.
  const { hostname, pathname } = new URL(s3.endpoint);
  const inHost = !s3.pathStyle && hostname.startsWith(`${s3.bucket}.s3`);
  if (inHost || pathname.split('/').includes(s3.bucket))
    yield ['state.s3.endpoint', "must be the service's address, without the bucket"];
}

function* checkWorkloads(config: Config): Problems {
  for (const name of ['controller', 'manager', 'gateway', 'egress'] as const) {
    const { kubeQps, kubeBurst } = { ...config.workloads, ...config[name] };
    if (kubeBurst && !kubeQps) yield [`${name}.kubeBurst`, 'needs kubeQps'];
  }
  for (const name of [
    'controller',
    'manager',
    'gateway',
    'egress',
    'console',
    'nodeAgent',
  ] as const) {
    const { create, annotations } = config[name].serviceAccount;
    if (annotations && !create) yield [`${name}.serviceAccount.annotations`, 'needs create'];
  }
}

/** The annotations by which EKS, GKE, AKS and ACK give a ServiceAccount a role of their cloud. */
const CLOUD_ROLES = [
  'eks.amazonaws.com/role-arn',
  'iam.gke.io/gcp-service-account',
  'azure.workload.identity/client-id',
  'pod-identity.alibabacloud.com/role-name',
];

/** Finds what would let one node's agent reach every team's saved state. */
function* checkAgentAccount(config: Config): Problems {
  const { name, annotations } = config.nodeAgent.serviceAccount;
  const role = CLOUD_ROLES.find((key) => annotations?.[key]);
  if (role) {
    yield [
      'nodeAgent.serviceAccount.annotations',
      `remove ${role}: the agent needs no role of the cloud, and every node would have it`,
    ];
  }
  for (const other of ['controller', 'manager', 'gateway', 'egress'] as const) {
    if (name !== (config[other].serviceAccount.name ?? `sandbox-${other}`)) continue;
    yield ['nodeAgent.serviceAccount.name', `must not be that of ${other}, which reads Secrets`];
  }
}

function* checkPools({ pools, namespaces, runtimes: added }: Config): Problems {
  for (const [index, { name, namespace, image, runtimes }] of pools.entries()) {
    const at = (key: string): string => `pools.${index}.${key}`;
    if (pools.findIndex((other) => other.name === name && other.namespace === namespace) < index) {
      yield [at('name'), `"${name}" is already a pool in ${namespace}`];
    }
    if (!image.repository) yield [at('image.repository'), 'is required'];
    if (namespaces.some((each) => each.name === namespace && each.podSecurity === 'restricted')) {
      yield [
        at('namespace'),
        'is restricted, and a pool of the config runs as root. Write that SandboxSet yourself',
      ];
    }
    const unknown = runtimes.find(
      (each) => !BUILT_IN_RUNTIMES.includes(each) && !Object.hasOwn(added, each),
    );
    if (unknown) yield [at('runtimes'), `"${unknown}" is not under runtimes`];
  }
}

/** Checks injected containers' resources, since Kubernetes would take any quantity. It checks the rest itself. */
function* checkRuntimes({ runtimes }: Config): Problems {
  for (const [name, injection] of Object.entries(runtimes)) {
    for (const list of ['containers', 'initContainers', 'csiSidecar'] as const) {
      for (const [index, container] of (injection[list] ?? []).entries()) {
        const { requests, limits } = container.resources ?? {};
        const { issues = [] } = resources.safeParse({ requests, limits }).error ?? {};
        for (const { path, message } of issues)
          yield [['runtimes', name, list, index, 'resources', ...path].join('.'), message];
      }
    }
  }
}

function* checkNamespaces({ namespaces, namespace: system, egress }: Config): Problems {
  if (egress.secrets.some(({ namespace }) => namespace === system))
    yield ['egress.secrets', "must not have one in the services' namespace, which has their keys"];
  if (egress.secretNamespaces.includes(system))
    yield ['egress.secretNamespaces', "must not have the services' own, which has their keys"];
  for (const [index, { name, create, podSecurity, allow }] of namespaces.entries()) {
    if (name === system || namespaces.findIndex((other) => other.name === name) < index) {
      yield [`namespaces.${index}.name`, `"${name}" is already in use`];
    }
    if (!create && podSecurity !== 'baseline')
      yield [`namespaces.${index}.podSecurity`, 'needs create'];
    const refused = BEYOND_BASELINE.find((privilege) => allow?.includes(privilege));
    if (refused && create && podSecurity !== 'privileged')
      yield [`namespaces.${index}.allow`, `"${refused}" needs podSecurity: privileged`];
  }
}

/** Finds pools that are to run containers, and whose pods the controller would refuse. */
function* checkContainers({ pools, namespaces, nodeAgent, agentless }: Config): Problems {
  for (const [index, { containers, namespace, hostUsers, runtimeClassName }] of pools.entries()) {
    if (!containers) continue;
    const at = `pools.${index}.containers`;
    const { allow, podSecurity } = namespaces.find(({ name }) => name === namespace) ?? {};
    if (!(allow?.includes('containers') ?? podSecurity === 'privileged')) {
      const level = namespace === 'default' ? 'create: false' : 'podSecurity: privileged';
      yield [at, `needs {name: ${namespace}, ${level}, allow: [containers]} under namespaces`];
    }
    if (hostUsers) yield [at, 'needs a user namespace, which hostUsers: true does without'];
    const isAgentless =
      agentless.namespaces.includes(namespace) ||
      agentless.runtimeClasses.includes(runtimeClassName ?? '');
    if (isAgentless || !nodeAgent.enabled)
      yield [at, 'needs the node agent, which this pool runs without'];
  }
}

/** Finds keys that would put sandboxes where the controller starts none. */
function* checkClosedNamespaces({ pools, builds, namespace: system }: Config): Problems {
  const places: [string, string][] = pools.map(({ namespace }, index) => [
    `pools.${index}.namespace`,
    namespace,
  ]);
  if (builds.enabled) places.push(['builds.namespace', builds.namespace]);
  for (const [path, namespace] of places) {
    if (closedNamespaces(system).includes(namespace))
      yield [path, "must not be the services' own or kube-system, which have the cluster's keys"];
  }
}

/** Finds what an install with no node agent at all cannot provide. */
function* checkWithoutAgent({ builds, volumes, state, egress }: Config): Problems {
  const given = {
    'builds.enabled': builds.enabled,
    'volumes.storageClassName': volumes.storageClassName,
    'state.s3': state.s3,
    egress: !isDeepStrictEqual(egress, EgressSection.parse({})),
  };
  for (const [path, isGiven] of Object.entries(given)) {
    if (isGiven) yield [path, 'needs nodeAgent.enabled'];
  }
}

/** Finds keys that would not hold for the sandboxes that run without the node agent. */
function* checkAgentless(config: Config): Problems {
  const { nodeAgent, agentless, pools, namespaces, isolation } = config;
  if (!nodeAgent.enabled) yield* checkWithoutAgent(config);
  const hasSome =
    !nodeAgent.enabled ||
    agentless.namespaces.length > 0 ||
    pools.some((pool) => agentless.runtimeClasses.includes(pool.runtimeClassName ?? ''));
  if (!hasSome) return;

  const problem = 'needs the node agent, which some sandboxes run without';
  if (config.mutualTls) yield ['mutualTls', problem];
  if (config.caBundle) yield ['caBundle', problem];
  if (isolation.mode === 'report') yield ['isolation.mode', `report ${problem}`];
  if (isolation.mode === 'enforce' && isolation.kind === 'none') {
    yield ['isolation.kind', 'is none, so nothing would isolate a sandbox without the node agent'];
  }
  const known = [...pools.map(({ namespace }) => namespace), ...namespaces.map(({ name }) => name)];
  const unknown = agentless.namespaces.find((name) => !known.includes(name));
  if (unknown) yield ['agentless.namespaces', `"${unknown}" is in neither pools nor namespaces`];
}

/** Finds keys that are each valid, but that cannot hold together or would have no effect. */
export const findContradictions = (config: Config): ConfigProblem[] =>
  [
    checkTls,
    checkNetwork,
    checkConsoleHosts,
    checkKeys,
    checkState,
    checkWorkloads,
    checkAgentAccount,
    checkPools,
    checkRuntimes,
    checkNamespaces,
    checkContainers,
    checkClosedNamespaces,
    checkAgentless,
  ]
    .flatMap((check) => [...check(config)])
    .map(([path, message]) => ({ path: path.split('.'), message }));
