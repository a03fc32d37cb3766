// What the pods of all services have in common.
import { k8s } from 'cdk8s-plus-29';
import { IMAGE_ANNOTATION } from '../../crds/names.ts';
import { PORTS } from '../../crds/ports.ts';
import { encodeEnv, type EnvFor, type ProcessSettings } from '../../crds/settings.ts';
import { imageReference, pullPolicyOf, pullSecretsOf } from '../config/image.ts';
import type { Config, ConfigPart, ConfigProp } from '../config/index.ts';
import type { WorkloadConfig } from '../config/workload.ts';
import type { ReadOnlyVolume } from './access.ts';
import {
  accountName,
  callsKubernetes,
  componentLabels,
  COMPONENTS,
  workloadConfigOf,
  workloadName,
  type Component,
} from './components.ts';
import type { IdentityProps, Rights } from './identity.ts';
import { resourceRequirements } from './objects.ts';

/** The props that the construct of each service takes. */
export interface ComponentProps {
  /** Where our images are. */
  readonly image: ConfigProp<'image'>;
  /** Where it runs. @default 'sandbox-system' */
  readonly namespace?: string;
  /** Keys for all services, over which a service's own section wins. @default none */
  readonly workloads?: ConfigProp<'workloads'>;
  /** Whether its Roles are made. @default true */
  readonly createRbac?: boolean;
  /** Whether it refuses the peers that have no certificate for mutual TLS. @default false */
  readonly mutualTls?: boolean;
}

/** One service of an install, with its own keys merged over those of `workloads`. */
export interface ResolvedComponent {
  readonly component: Component;
  readonly namespace: string;
  readonly images: Config['image'];
  readonly workload: WorkloadConfig;
  readonly account: IdentityProps['account'];
  readonly createRbac: boolean;
  readonly mutualTls: boolean;
}

/** Gathers what the config says of one service. */
export function resolveComponent<C extends Component>(
  config: ConfigPart<keyof ComponentProps | NoInfer<C>>,
  component: C,
): ResolvedComponent {
  return {
    component,
    namespace: config.namespace,
    images: config.image,
    workload: workloadConfigOf<C>(config, component),
    account: { ...config[component].serviceAccount, name: accountName<C>(config, component) },
    createRbac: config.createRbac,
    mutualTls: config.mutualTls,
  };
}

/** The props of a service's `Identity`. */
export function identityProps(service: ResolvedComponent, rights: Rights): IdentityProps {
  const { component, namespace, account, createRbac } = service;
  return {
    name: workloadName(component),
    namespace,
    account,
    rights: createRbac && callsKubernetes(component) ? rights : undefined,
  };
}

/** The metadata of a service's Deployment or DaemonSet. */
export const workloadMetadata = ({ component, namespace, workload }: ResolvedComponent) => ({
  name: workloadName(component),
  namespace,
  labels: { ...workload.labels, ...componentLabels(component) },
  annotations: workload.annotations,
});

export const readOnlyMount = ({ path, volume }: ReadOnlyVolume): k8s.VolumeMount => ({
  name: volume.name,
  mountPath: path,
  readOnly: true,
});

/** The settings for logs and profiles. `/dev/shm` is the pod's own, and writable under a read-only root. */
export const diagnosticsEnv = (workload: WorkloadConfig): EnvFor<typeof ProcessSettings> => ({
  LOG_LEVEL: workload.logLevel ?? 'info',
  PROFILE_SOCKET: workload.profiling ? '/dev/shm/profile.sock' : undefined,
});

/**
 * Node's flags for a small heap. On a large node V8 would keep 192 MB for new objects, and let the
 * rest grow fourfold between collections.
 */
const SMALL_HEAP = ['--max-semi-space-size=8', '--heap-growing-percent=40'];

/**
 * Node's flags for work that comes in bursts. V8 leaves an idle process so little room to grow that
 * the node agent would collect its whole heap during each save and each restore.
 */
const STEADY_HEAP = [
  '--min-semi-space-size=8',
  '--max-semi-space-size=8',
  '--heap-growing-percent=100',
];

/** The services that keep every sandbox's pod in memory. */
const CACHES_PODS: Component[] = ['manager', 'controller', 'egress'];

/** Requests for about 2,000 sandboxes. There are no limits, since the caches grow with the cluster. */
const DEFAULT_REQUESTS: Record<Component, { cpu: string; memory: string }> = {
  controller: { cpu: '100m', memory: '256Mi' },
  manager: { cpu: '100m', memory: '256Mi' },
  gateway: { cpu: '100m', memory: '192Mi' },
  egress: { cpu: '100m', memory: '192Mi' },
  nodeAgent: { cpu: '100m', memory: '256Mi' },
  console: { cpu: '20m', memory: '96Mi' },
};

/** A service's container. Its `image` is always set. */
type ServiceContainer = k8s.Container & { readonly image: string; readonly env: k8s.EnvVar[] };

/** The container of a service, with a read-only root and no capabilities. */
export function serviceContainer(service: ResolvedComponent, env: object): ServiceContainer {
  const { component, images, workload } = service;
  const name = COMPONENTS[component].service;
  const ports = PORTS[component];
  const probe = (path: string): k8s.HttpGetAction =>
    'probes' in ports
      ? { path, port: k8s.IntOrString.fromNumber(ports.probes) }
      : { path: '/health', port: k8s.IntOrString.fromNumber(ports.api) };

  return {
    name,
    image: imageReference(images, workload.image),
    imagePullPolicy: pullPolicyOf(images, workload.image),
    command: [
      'node',
      ...(CACHES_PODS.includes(component) ? SMALL_HEAP : []),
      ...(component === 'nodeAgent' ? STEADY_HEAP : []),
      `/opt/sandbar/${name}.mjs`,
    ],
    env: encodeEnv({ ...diagnosticsEnv(workload), ...env }),
    ports: Object.entries(ports).map(([name, containerPort]) => ({ name, containerPort })),
    startupProbe: { httpGet: probe('/readyz'), periodSeconds: 1, failureThreshold: 300 },
    readinessProbe: {
      httpGet: probe('/readyz'),
      timeoutSeconds: 5,
      periodSeconds: 5,
      ...workload.readinessProbe,
    },
    livenessProbe: {
      httpGet: probe('/healthz'),
      timeoutSeconds: 10,
      failureThreshold: 6,
      ...workload.livenessProbe,
    },
    resources: resourceRequirements(
      workload.resources ?? { requests: DEFAULT_REQUESTS[component] },
    ),
    securityContext: {
      readOnlyRootFilesystem: true,
      allowPrivilegeEscalation: false,
      ...workload.securityContext,
      capabilities: { drop: ['ALL'], ...workload.securityContext?.capabilities },
    },
    terminationMessagePolicy: 'FallbackToLogsOnError',
  };
}

/** The pod of a service. The config's placement and priority replace those in `spec`. */
export function servicePod(
  { component, images, workload, account }: ResolvedComponent,
  container: ServiceContainer,
  spec: Omit<k8s.PodSpec, 'containers'>,
): k8s.PodTemplateSpec {
  const affinity = (spec.affinity ?? workload.affinity) && {
    ...spec.affinity,
    ...workload.affinity,
  };
  return {
    metadata: {
      labels: { ...workload.podLabels, ...componentLabels(component) },
      // An admission webhook may rewrite the container's own image.
      annotations: { ...workload.podAnnotations, [IMAGE_ANNOTATION]: container.image },
    },
    spec: {
      ...spec,
      containers: [container],
      serviceAccountName: account.name,
      automountServiceAccountToken: callsKubernetes(component),
      enableServiceLinks: false,
      imagePullSecrets: pullSecretsOf(images),
      securityContext: {
        runAsNonRoot: true,
        seccompProfile: { type: 'RuntimeDefault' },
        ...workload.podSecurityContext,
        ...spec.securityContext,
      },
      nodeSelector: { 'kubernetes.io/os': 'linux', ...workload.nodeSelector },
      tolerations: workload.tolerations ?? spec.tolerations,
      affinity,
      priorityClassName: workload.priorityClassName ?? spec.priorityClassName,
    },
  };
}
