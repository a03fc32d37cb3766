// What of a shared template's pod goes into another team's namespace, and what keeps it from being shared.
import type { V1Container, V1PodSpec } from '@kubernetes/client-node';
import { ANNOTATION } from '../../../crds/labels.ts';
import { NAMES } from '../../../crds/names.ts';
import type { BuildSettings } from '../../../crds/settings.ts';
import { privilegesOf } from '../../domain/sandbox/admission.ts';
import type { Blueprint } from '../../domain/sandbox/blueprint.ts';
import {
  limitOf,
  listed,
  mainContainerOf,
  podContainersOf,
  templatePodSpecOf,
} from '../../domain/sandbox/pod.ts';
import { isListed } from '../builds/images.ts';

/**
 * The parts of a pod that name an object of its namespace. Elsewhere such a name means nothing, or
 * that team's object, which the template's code would then read.
 */
function* namespacedPartsOf(blueprint: Blueprint): Generator<string> {
  const pod = templatePodSpecOf({ spec: blueprint });
  const account = pod.serviceAccountName ?? pod.serviceAccount;
  if (account && account !== 'default') yield `the service account "${account}"`;
  for (const { name, emptyDir, downwardAPI } of listed(pod.volumes)) {
    if (!emptyDir && !downwardAPI) yield `the volume "${name}"`;
  }
  for (const { name } of listed(pod.resourceClaims)) yield `the resource claim "${name}"`;
  for (const { metadata, spec } of blueprint.volumeClaimTemplates ?? []) {
    if (spec?.dataSource ?? spec?.dataSourceRef) yield `a data source for "${metadata?.name}"`;
  }
  for (const { env, envFrom } of podContainersOf(pod)) {
    if (listed(envFrom).length > 0) yield 'envFrom';
    for (const { name, valueFrom } of listed(env)) {
      if (valueFrom?.secretKeyRef ?? valueFrom?.configMapKeyRef)
        yield `the variable ${name} from a Secret or a ConfigMap`;
    }
  }
}

/** The fields of a pod that a published template keeps. */
const KEPT: readonly string[] = [
  'containers',
  'volumes',
  'restartPolicy',
  'terminationGracePeriodSeconds',
];
/** Those that it does without, or gets as a build from an image does. */
const REPLACED: readonly string[] = [
  'affinity',
  'automountServiceAccountToken',
  'hostUsers',
  'imagePullSecrets',
  'nodeSelector',
  'priorityClassName',
  'runtimeClassName',
  'tolerations',
  'topologySpreadConstraints',
];
const USUAL_RESOURCES: readonly string[] = ['cpu', 'memory', 'ephemeral-storage'];

const keysBeyond = (fields: object | undefined, known: readonly string[]): string[] =>
  Object.entries(fields ?? {}).flatMap(([key, value]) =>
    value === undefined || known.includes(key) ? [] : key,
  );

/** What bounds a team's published template. */
export interface PublishingRules {
  readonly settings: BuildSettings;
  /** The images of the pools that the operator shares. */
  readonly sharedImages: readonly (string | undefined)[];
}

function* grantedPartsOfContainer(main: V1Container, settings: BuildSettings): Generator<string> {
  const { securityContext, resources } = main;
  for (const key of keysBeyond(securityContext, ['runAsUser', 'runAsGroup']))
    yield `securityContext.${key}`;
  for (const key of keysBeyond({ ...resources?.requests, ...resources?.limits }, USUAL_RESOURCES))
    yield `the resource ${key}`;
  if (limitOf(main, 'cpu') > settings.maxCpuCount) yield 'more CPUs than builds.maxCpuCount';
  if (limitOf(main, 'memory') > settings.maxMemoryMB * 2 ** 20)
    yield 'more memory than builds.maxMemoryMB';
}

/** The parts of a team's template that another team could not have given a build of its own. */
function* grantedPartsOf(blueprint: Blueprint, rules: PublishingRules): Generator<string> {
  const { settings } = rules;
  const pod = templatePodSpecOf({ spec: blueprint });
  const main = mainContainerOf(pod);
  yield* keysBeyond(pod, [...KEPT, ...REPLACED]);
  for (const { name } of pod.containers.slice(1)) yield `the sidecar "${name}"`;
  for (const { metadata } of blueprint.volumeClaimTemplates ?? [])
    yield `the volume claim "${metadata?.name}"`;
  for (const { name } of blueprint.runtimes ?? []) {
    if (name !== NAMES.agentRuntime) yield `the runtime "${name}"`;
  }
  yield* grantedPartsOfContainer(main, settings);
  // The pod's own fields and the security context are named above.
  const spec = { containers: [{ ...main, securityContext: undefined }] };
  for (const { privilege } of privilegesOf({ metadata: blueprint.template.metadata, spec }))
    yield `the privilege ${privilege}`;
  if (isOperatorsImage(main, rules)) return;
  if (listed(pod.imagePullSecrets).length > 0)
    yield "an image that is pulled with a registry's login";
  if (!isListed(settings, main.image ?? '')) yield 'an image that builds.images does not allow';
}

const isOperatorsImage = ({ image }: V1Container, { settings, sharedImages }: PublishingRules) =>
  image === settings.base.image || sharedImages.includes(image);

/** What keeps an operator's pool from being shared, or with `rules`, a team's template. */
export const unshareablePartsOf = (blueprint: Blueprint, rules?: PublishingRules): string[] => [
  ...namespacedPartsOf(blueprint),
  ...(rules ? grantedPartsOf(blueprint, rules) : []),
];

/** Where a shared template is used. */
interface Destination {
  /** What its sandboxes give as their template. */
  readonly templateId: string;
  /** The class that they run under. */
  readonly runtimeClassName?: string;
}

/** An operator's pool as a team gets it: whole, but for its runtime class. */
export function blueprintOfSharedPool(blueprint: Blueprint, to: Destination): Blueprint {
  const { metadata } = blueprint.template;
  const pod = templatePodSpecOf({ spec: blueprint });
  // It was never in the pool that its labels name, so it cannot go back there.
  const { [ANNOTATION.cleanupEnabled]: _recycles, ...annotations } = metadata?.annotations ?? {};
  return {
    ...blueprint,
    template: {
      metadata: {
        ...metadata,
        annotations: { ...annotations, [ANNOTATION.templateId]: to.templateId },
      },
      spec: { ...pod, runtimeClassName: to.runtimeClassName },
    },
  };
}

/**
 * A team's template as another gets it. Its pods' labels stay behind, since the operator's rules may
 * select on them, and so do the nodes and the runtime class that the operator gave its team.
 */
export function blueprintOfPublished(
  blueprint: Blueprint,
  { templateId, runtimeClassName }: Destination,
  rules: PublishingRules,
): Blueprint {
  const { nodeSelector, tolerations, hostUsers, base } = rules.settings;
  const pod = templatePodSpecOf({ spec: blueprint });
  const kept = Object.fromEntries(Object.entries(pod).filter(([key]) => KEPT.includes(key)));
  const needsSecrets = isOperatorsImage(mainContainerOf(pod), rules) && base.pullSecrets.length > 0;
  const imagePullSecrets = needsSecrets ? base.pullSecrets.map((name) => ({ name })) : undefined;
  const placement = { runtimeClassName, nodeSelector, tolerations, hostUsers };
  return {
    ...blueprint,
    template: {
      metadata: { annotations: { [ANNOTATION.templateId]: templateId } },
      spec: { ...kept, ...placement, imagePullSecrets } as V1PodSpec,
    },
  };
}
