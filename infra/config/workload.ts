import { z } from 'zod';
import { ImageOverride } from './image.ts';
import * as kubernetes from './kubernetes.ts';
import { annotations, count, labels, objectName, resources, seconds, section } from './values.ts';

/** An optional key that gets one row in docs/config.md, not one for each key within it. */
const whole = <T extends z.ZodType>(schema: T, description: string) =>
  schema.meta({ whole: true, description }).optional();

/** The keys that every workload takes: under `workloads` for all, and in its own section for one. */
export const WORKLOAD_KEYS = {
  image: whole(
    ImageOverride,
    'A whole reference, or any of `registry`, `repository`, `tag`, `digest` and `pullPolicy`.',
  ),
  logLevel: z.enum(['debug', 'info', 'warn', 'error']).optional().describe('`info` when unset.'),
  profiling: z
    .boolean()
    .optional()
    .describe('Lets `kubectl exec` take [profiles](tracing.md#profiles). Off when unset.'),
  resources: whole(
    resources,
    'When unset, no limits, and requests of 100m and 256Mi (192Mi for the gateway and egress), which hold about 2,000 sandboxes. The console requests 20m and 96Mi.',
  ),
  labels: labels.optional().describe('For the Deployment or DaemonSet.'),
  annotations: annotations.optional().describe('For the Deployment or DaemonSet.'),
  podLabels: labels.optional().describe('For its pods.'),
  podAnnotations: annotations.optional().describe('For its pods.'),
  podSecurityContext: whole(
    kubernetes.podSecurityContext,
    'Adds to non-root and the default seccomp profile.',
  ),
  securityContext: whole(
    kubernetes.securityContext,
    'Adds to a read-only root, no capabilities and no escalation.',
  ),
  livenessProbe: whole(
    kubernetes.probeTiming,
    '`initialDelaySeconds`, `periodSeconds`, `timeoutSeconds`, `failureThreshold`.',
  ),
  readinessProbe: whole(kubernetes.probeTiming, 'The same.'),
  nodeSelector: labels.optional().describe('Where it may run.'),
  tolerations: whole(kubernetes.tolerations, 'As in a pod.'),
  affinity: whole(
    kubernetes.affinity,
    'As in a pod. Its `podAntiAffinity` replaces `antiAffinity`.',
  ),
  priorityClassName: objectName
    .optional()
    .describe('When unset, [one that keeps its room](install.md#upgrade) and preempts nothing.'),
};

/** The keys that the Deployments take, besides those of every workload. */
export const REPLICA_KEYS = {
  replicas: count.optional().describe('2 when unset.'),
  antiAffinity: whole(
    section({
      type: z.enum(['soft', 'hard', 'none']),
      topologyKey: z.string(),
      weight: z.int().min(1).max(100),
    }).partial(),
    'How replicas keep apart: `type` (`soft`, `hard` or `none`), `topologyKey`, `weight`. Soft, by node, when unset.',
  ),
  maxUnavailable: count
    .optional()
    .describe('How many replicas a node drain may take at once. 1 when unset.'),
  preStopSleepSeconds: seconds
    .optional()
    .describe(
      "A wait before it is told to stop, for slow load balancers. The grace period grows by as much. When unset, 30 behind an ALB or GKE's Ingress, and otherwise 0.",
    ),
};

/** Those, and the keys of the Deployments that call the API server. */
export const DEPLOYMENT_KEYS = {
  ...REPLICA_KEYS,
  kubeQps: count.optional().describe('Its calls a second to the API server. No limit when unset.'),
  kubeBurst: count.optional().describe('How many it may make at once. Twice `kubeQps` when unset.'),
  kubeTimeoutSeconds: count
    .optional()
    .describe('How long it waits for the API server. 30 when unset.'),
};

export const WorkloadsSection = section({ ...WORKLOAD_KEYS, ...DEPLOYMENT_KEYS });
/** The keys that `workloads` and each service's own section have in common. */
export type WorkloadConfig = z.output<typeof WorkloadsSection>;

export const serviceAccount = section({
  create: z.boolean().default(true).describe('With `false`, it must exist.'),
  name: objectName.optional().describe("The workload's name when unset."),
  annotations: annotations.optional().describe("Such as a cloud's workload identity."),
}).prefault({});

const MERGED = [
  'labels',
  'annotations',
  'podLabels',
  'podAnnotations',
  'podSecurityContext',
  'securityContext',
] as const;

/**
 * Merges a service's section over `workloads`. Labels, annotations and security contexts merge by
 * key, and a pull policy alone keeps the shared image.
 */
export function mergeWorkloadConfig<Own extends WorkloadConfig>(
  shared: WorkloadConfig,
  own: Own,
): Own & WorkloadConfig {
  const merged = MERGED.map((key) => [
    key,
    (shared[key] ?? own[key]) && { ...shared[key], ...own[key] },
  ]);
  const keepsImage = Object.keys(own.image ?? {}).every((key) => key === 'pullPolicy');
  const image = keepsImage ? { ...shared.image, ...own.image } : own.image;
  return { ...shared, ...own, ...Object.fromEntries(merged), image };
}
