// The config's sections for pools, their namespaces, and what is injected into their pods.
import { z } from 'zod';
import { Injection } from '../../crds/injection.ts';
import { capacityPolicy, cronPolicy, scalingFields } from '../../crds/pool-autoscaler.ts';
import { ANY_ACCOUNT, PRIVILEGES } from '../../crds/privileges.ts';
import { SHIPPED_TEMPLATES } from '../images/shipped.ts';
import { ImageOverride } from './image.ts';
import { affinity, tolerations } from './kubernetes.ts';
import { annotations, labels, namespace, objectName, port, resources, section } from './values.ts';

const pace = section(capacityPolicy.shape.scaleUp.unwrap().shape).optional();

/**
 * A pool's autoscaler: the CRD's own fields, but a misspelled key is refused. The API server checks
 * how they combine.
 */
const Autoscaler = section({
  ...scalingFields,
  cronPolicies: z.array(section(cronPolicy.shape)).optional(),
  capacityPolicy: section({ ...capacityPolicy.shape, scaleUp: pace, scaleDown: pace }).optional(),
}).meta({
  whole: true,
  description: 'The spec of a [PoolAutoscaler](autoscaling.md) for it, without `scaleTargetRef`.',
});

const DEFAULT_REPLICAS = 2;
const DEFAULT_RESOURCES: z.output<typeof resources> = { limits: { cpu: '2', memory: '2Gi' } };
const SHIPPED_NAMES = SHIPPED_TEMPLATES.map(({ name }) => name);

const PoolKeys = section({
  name: namespace.describe('The E2B template ID.'),
  namespace: namespace
    .default('default')
    .describe(
      'Made and labelled for you, unless it is `default`. List one that is already yours under `namespaces`, with `create: false`.',
    ),
  image: ImageOverride.optional().describe(
    "A whole reference, or parts such as `{repository: sandbar-base}`. Without it, the pool is [the template of that name](images.md#templates) that Sandbar ships, with that one's `readyPort` and `resources`.",
  ),
  replicas: z
    .int()
    .min(0)
    .max(100_000)
    .optional()
    .describe(
      'How many stay warm. Required with `image`, and otherwise 2, unless `autoscaler` or `autoscaled` is set.',
    ),
  autoscaler: Autoscaler.optional(),
  autoscaled: z
    .boolean()
    .default(false)
    .describe('Leaves `replicas` out of the SandboxSet, for a scaler that you apply yourself.'),
  command: z
    .array(z.string())
    .optional()
    .describe("Replaces the image's, which must otherwise keep running."),
  env: z.record(z.string(), z.string()).optional().describe('For the container.'),
  readyPort: port
    .optional()
    .describe(
      'A member is handed out only once `/health` answers there: 49999 for the code interpreter.',
    ),
  resources: resources.optional().meta({
    whole: true,
    description:
      'Of the container. Limits of 2 and 2Gi when unset. A request that is left out [follows its limit](limits.md#requests).',
  }),
  runtimes: z.array(z.string()).default(['agent-runtime']).describe('What is injected into it.'),
  runtimeClassName: objectName.optional().describe('As in a pod.'),
  hostUsers: z
    .boolean()
    .optional()
    .describe(
      '`true` does without a user namespace, for [volumes such as NFS](user-namespaces.md#volumes).',
    ),
  containers: z
    .boolean()
    .optional()
    .describe(
      '`true` lets its sandboxes [run containers and mount FUSE](containers.md). Its namespace must allow `containers`.',
    ),
  nodeSelector: labels.optional().describe('As in a pod.'),
  tolerations: tolerations.meta({ whole: true, description: 'As in a pod.' }).optional(),
  affinity: affinity.meta({ whole: true, description: 'As in a pod.' }).optional(),
  podLabels: labels.optional().describe('For its pods.'),
  podAnnotations: annotations.optional().describe('For its pods.'),
});

/** Fills in what a pool leaves out. One with no image takes the shipped template of its name. */
function withPoolDefaults(pool: z.output<typeof PoolKeys>, context: z.RefinementCtx) {
  const { image, replicas, autoscaler, autoscaled, readyPort, resources } = pool;
  if (image) return { ...pool, image, resources: resources ?? DEFAULT_RESOURCES };

  const template = SHIPPED_TEMPLATES.find(({ name }) => name === pool.name);
  if (!template) {
    const message = `is required, unless the pool is one of ${SHIPPED_NAMES.join(', ')}`;
    context.addIssue({ code: 'custom', path: ['image'], message });
    return z.NEVER;
  }
  return {
    ...pool,
    image: ImageOverride.parse({ repository: template.repository }),
    replicas: replicas ?? (autoscaler || autoscaled ? undefined : DEFAULT_REPLICAS),
    readyPort: readyPort ?? template.readyPort,
    resources: resources ?? template.resources ?? DEFAULT_RESOURCES,
  };
}

/** One entry of `pools`. */
export const PoolSection = PoolKeys.transform(withPoolDefaults).refine(
  ({ replicas, autoscaler, autoscaled }) =>
    [replicas !== undefined, autoscaler, autoscaled].filter(Boolean).length === 1,
  {
    path: ['replicas'],
    error: 'give either this or autoscaled: true or an autoscaler',
  },
);

export const PoolsSection = z
  .array(PoolSection)
  .prefault([{ name: 'base' }])
  .meta({
    hideDefault: true,
    description: 'Warm pools. When unset: `base`, with 2 of `sandbar-base`.',
  });

export const NamespacesSection = z
  .array(
    section({
      name: namespace.describe('A namespace that has sandboxes.'),
      create: z
        .boolean()
        .default(true)
        .describe('With `false`, it must exist, and its labels stay yours.'),
      podSecurity: z
        .enum(['baseline', 'restricted', 'privileged'])
        .default('baseline')
        .describe('The Pod Security level that it enforces.'),
      allow: z
        .array(z.enum(PRIVILEGES))
        .optional()
        .describe(
          'The [privileges](admission.md#privileges) that its sandboxes may have. When unset: none, or all with `podSecurity: privileged`.',
        ),
      serviceAccounts: z
        .array(z.union([objectName, z.literal(ANY_ACCOUNT)], 'must be a name, or "*"'))
        .optional()
        .describe(
          'Those that its sandboxes may name besides `default`, or `*`. When unset: none, or all if every privilege is allowed.',
        ),
    }),
  )
  .default([])
  .describe("Sandboxes' namespaces besides those of `pools`, or other settings for those.");

export const RuntimesSection = z.record(namespace, section(Injection.shape)).default({}).meta({
  whole: true,
  description: 'Entries of `sandbox-injection-config`, by [runtime](runtimes.md) name.',
});
