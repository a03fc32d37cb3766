import { k8s } from 'cdk8s-plus-29';
import { Construct } from 'constructs';
import type { z } from 'zod';
import { PRIORITY_CLASSES } from '../../crds/names.ts';
import { PORTS } from '../../crds/ports.ts';
import type { EnvFor, KubeSettings } from '../../crds/settings.ts';
import type { ServiceConfig } from '../config/components.ts';
import type { WorkloadConfig } from '../config/workload.ts';
import type { ReadOnlyVolume } from './access.ts';
import { mutualTlsAccess } from './certificates.ts';
import {
  callsKubernetes,
  componentLabels,
  metricsServiceOf,
  workloadName,
  type Component,
} from './components.ts';
import { Identity, type Rights } from './identity.ts';
import { addService, type Endpoint } from './objects.ts';
import {
  identityProps,
  readOnlyMount,
  serviceContainer,
  servicePod,
  workloadMetadata,
  type ResolvedComponent,
} from './pod.ts';

/** The classes that put our services ahead of sandboxes that wait for room, and never evict one that has it. */
export class PriorityClasses extends Construct {
  constructor(scope: Construct, id: string) {
    super(scope, id);
    for (const { name, value } of Object.values(PRIORITY_CLASSES)) {
      new k8s.KubePriorityClass(this, name, {
        metadata: { name },
        value,
        preemptionPolicy: 'Never',
        description: "For Sandbar's own pods.",
      });
    }
  }

  /** Adds them unless the app has them, as one that is put together from single constructs may not. */
  static ensureIn(scope: Construct): void {
    const exists = scope.node.root.node.findAll().some((each) => each instanceof PriorityClasses);
    if (!exists) new PriorityClasses(scope, 'priority-classes');
  }
}

interface WorkloadProps<Settings extends z.ZodObject> extends Rights {
  readonly service: ResolvedComponent;
  /** Its settings, but for those that every Deployment gets. */
  readonly env: Omit<EnvFor<Settings>, 'SYSTEM_NAMESPACE'>;
  /** @default none, but for mutual TLS */
  readonly mounts?: readonly ReadOnlyVolume[];
  /** Whether it makes the Secrets for mutual TLS, and so cannot wait to mount them. @default false */
  readonly makesMutualTls?: boolean;
  /** How long it needs after SIGTERM. */
  readonly stopSeconds: number;
  /** How long a load balancer may send to a pod that is going. `preStopSleepSeconds` wins. @default 0 */
  readonly deregistrationSeconds?: number;
  /** Whether a moment without it is better than a rollout that waits for room. @default false */
  readonly mayBeDown?: boolean;
  /** What its pod has besides. @default nothing */
  readonly pod?: Pick<k8s.PodSpec, 'initContainers' | 'hostNetwork' | 'dnsPolicy'>;
}

const { fromNumber, fromString } = k8s.IntOrString;

/** The affinity that keeps a service's replicas apart. */
function spreadReplicas(
  component: Component,
  antiAffinity: WorkloadConfig['antiAffinity'] = {},
): k8s.Affinity | undefined {
  const { type = 'soft', topologyKey = 'kubernetes.io/hostname', weight = 100 } = antiAffinity;
  if (type === 'none') return undefined;
  const labelSelector = { matchLabels: componentLabels(component) };
  const podAffinityTerm = { topologyKey, labelSelector };
  return {
    podAntiAffinity:
      type === 'hard'
        ? { requiredDuringSchedulingIgnoredDuringExecution: [podAffinityTerm] }
        : { preferredDuringSchedulingIgnoredDuringExecution: [{ weight, podAffinityTerm }] },
  };
}

/**
 * A non-root Deployment of one service, with its ServiceAccount and its disruption budget.
 * `Settings` is the schema that the service parses its environment with.
 */
export class Workload<Settings extends z.ZodObject> extends Construct {
  readonly #service: ResolvedComponent;

  constructor(scope: Construct, id: string, props: WorkloadProps<Settings>) {
    super(scope, id);
    const { service, stopSeconds, deregistrationSeconds = 0, pod } = props;
    const { component, namespace, workload } = (this.#service = service);
    const {
      replicas = 2,
      maxUnavailable = 1,
      preStopSleepSeconds = deregistrationSeconds,
      antiAffinity,
    } = workload;
    PriorityClasses.ensureIn(this);
    new Identity(this, 'identity', identityProps(service, props));

    const kubeEnv: Omit<EnvFor<typeof KubeSettings>, 'MASTER_KEY_SECRET'> = {
      SYSTEM_NAMESPACE: namespace,
      KUBE_QPS: workload.kubeQps,
      KUBE_BURST: workload.kubeBurst,
      KUBE_TIMEOUT_SECONDS: workload.kubeTimeoutSeconds,
    };
    const tls = props.makesMutualTls
      ? { env: { REQUIRE_MUTUAL_TLS: service.mutualTls }, mounts: [] }
      : mutualTlsAccess(service);
    const mounts = [...tls.mounts, ...(props.mounts ?? [])];
    const preStop = { exec: { command: ['sleep', `${preStopSleepSeconds}`] } };
    const container = {
      ...serviceContainer(service, {
        ...(callsKubernetes(component) && kubeEnv),
        ...tls.env,
        ...props.env,
      }),
      volumeMounts: mounts.length > 0 ? mounts.map(readOnlyMount) : undefined,
      lifecycle: preStopSleepSeconds > 0 ? { preStop } : undefined,
    };

    // On full nodes a new replica fits only once an old one has gone. A single one stays until
    // its successor is ready, unless a node cannot hold both in any case.
    const mayGoFirst =
      replicas > 1 || props.mayBeDown || antiAffinity?.type === 'hard' || pod?.hostNetwork;
    const rollingUpdate = {
      maxSurge: fromString('100%'),
      maxUnavailable: fromNumber(mayGoFirst ? 1 : 0),
    };
    const labels = componentLabels(component);
    new k8s.KubeDeployment(this, 'deployment', {
      metadata: workloadMetadata(service),
      spec: {
        replicas,
        selector: { matchLabels: labels },
        strategy: { rollingUpdate },
        template: servicePod(service, container, {
          volumes: container.volumeMounts && mounts.map(({ volume }) => volume),
          terminationGracePeriodSeconds: stopSeconds + preStopSleepSeconds,
          priorityClassName: PRIORITY_CLASSES.service.name,
          affinity: spreadReplicas(component, antiAffinity),
          ...pod,
        }),
      },
    });
    new k8s.KubePodDisruptionBudget(this, 'budget', {
      metadata: { name: workloadName(component), namespace, labels },
      spec: {
        selector: { matchLabels: labels },
        maxUnavailable: fromNumber(maxUnavailable),
        unhealthyPodEvictionPolicy: 'AlwaysAllow',
      },
    });
  }

  /** Adds a Service for one of the container's ports. It has the workload's name unless it is given one. */
  protected expose(
    portName: string,
    targetPort: number,
    options: Partial<ServiceConfig> & { readonly name?: string } = {},
  ): Endpoint {
    const { component, namespace } = this.#service;
    const {
      name = workloadName(component),
      port = targetPort,
      type,
      labels,
      annotations,
    } = options;
    const selector = componentLabels(component);
    return addService(this, `${portName}-service`, {
      metadata: { name, namespace, labels: { ...labels, ...selector }, annotations },
      selector,
      port: { name: portName, port, targetPort },
      type,
    });
  }

  /** Adds a Service of their own for the metrics, since the main one may be a public load balancer. */
  protected exposeMetrics(): void {
    const { component } = this.#service;
    this.expose('metrics', PORTS[component].metrics, { name: metricsServiceOf(component) });
  }
}
