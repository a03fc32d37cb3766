// Which template a pod was given, so that an edit of its Sandbox can be told from what the pod has.
import type { V1Container } from '@kubernetes/client-node';
import { z } from 'zod';
import { ANNOTATION, LABEL } from '../../../../crds/labels.ts';
import type { Sandbox } from '../../../../crds/sandbox.ts';
import { allowsContainers, listed, RESIZABLE } from '../../../domain/sandbox/pod.ts';
import { revisionHash } from '../../../domain/sandbox/pool.ts';
import { RequestRule, withRequests } from '../../../domain/sandbox/requests.ts';
import type { Pod } from '../../../platform/kube/resources.ts';

const Amounts = z.record(z.string(), z.union([z.string(), z.number()]));

/** The parts of a container that can change in place. */
const MutableFields = z.object({
  image: z.string().optional(),
  requests: Amounts,
  limits: Amounts,
});
export type MutableFields = z.output<typeof MutableFields>;

/**
 * Which template a pod was last given, as JSON in one annotation. The pod itself cannot tell, since
 * defaults and others' webhooks have changed it.
 */
const AppliedTemplate = z.object({
  version: z.literal(1),
  /** A hash of all that cannot change in place. */
  fixed: z.string(),
  containers: z.record(z.string(), MutableFields),
  /** Of the first container, also where that came from a SandboxTemplate. */
  image: z.string().optional(),
  /** Those that the template had when the pod was made, also where that was a SandboxTemplate. */
  emptyDirs: z.array(z.string()).optional(),
  /** How the first container's requests follow its limits. Without it they equal them, as in Kubernetes. */
  requestRule: RequestRule.optional(),
  labels: z.array(z.string()),
  annotations: z.array(z.string()),
  /** By name, the containers that the last change ended. Absent until there has been a change. */
  retired: z
    .record(z.string(), z.object({ id: z.string(), image: z.string().optional() }))
    .optional(),
});
export type AppliedTemplate = z.output<typeof AppliedTemplate>;

/**
 * A hash of what a Sandbox's pod is made from. A `templateRef` counts by its name: an edit of the
 * SandboxTemplate does not reach a pod that exists.
 */
export const podRevisionOf = ({ spec }: Sandbox): string => {
  const { template, templateRef, runtimes, volumeClaimTemplates } = spec;
  return revisionHash({ template, templateRef: templateRef?.name, runtimes, volumeClaimTemplates });
};

/** Whether a pod has been given all of its Sandbox's template. */
export const hasCurrentRevision = (pod: Pod, sandbox: Sandbox): boolean =>
  pod.metadata.labels?.[LABEL.podTemplateHash] === podRevisionOf(sandbox);

const amounts = (list: Record<string, string> | undefined, resizable: boolean) =>
  Object.fromEntries(
    Object.entries(list ?? {}).filter(([name]) => RESIZABLE.includes(name) === resizable),
  );

const resourcesOf = ({ resources }: V1Container, resizable: boolean) => ({
  requests: amounts(resources?.requests, resizable),
  limits: amounts(resources?.limits, resizable),
});

/**
 * A container's mutable fields. Kubernetes fills a missing request from the limit, but only when
 * the pod is made.
 */
function mutableFieldsOf(container: V1Container): MutableFields {
  const { requests, limits } = resourcesOf(container, true);
  return { image: container.image, requests: { ...limits, ...requests }, limits };
}

const fixedPartOf = (container: V1Container) => ({
  ...container,
  image: undefined,
  resources: { ...container.resources, ...resourcesOf(container, false) },
});

/** What a pod made now, by that rule, would record. A template may be malformed, and then only differs. */
export function wantedTemplateOf({ spec }: Sandbox, requestRule?: RequestRule): AppliedTemplate {
  const { template, templateRef, runtimes, volumeClaimTemplates } = spec;
  const containers = listed(template?.spec?.containers);
  const sized = containers.map((each, at) =>
    at === 0 && requestRule ? withRequests(each, requestRule) : each,
  );
  return {
    version: 1,
    fixed: revisionHash({
      pod: { ...template?.spec, containers: containers.map(fixedPartOf) },
      maxProcesses: template?.metadata?.annotations?.[ANNOTATION.maxProcesses],
      maxInodes: template?.metadata?.annotations?.[ANNOTATION.maxInodes],
      containers: allowsContainers(template) || undefined,
      templateRef: templateRef?.name,
      runtimes,
      volumeClaimTemplates,
    }),
    containers: Object.fromEntries(sized.map((each) => [each.name, mutableFieldsOf(each)])),
    requestRule,
    image: containers[0]?.image,
    labels: Object.keys(template?.metadata?.labels ?? {}),
    annotations: Object.keys(template?.metadata?.annotations ?? {}),
  };
}

/** What a pod has recorded. Undefined if that is missing or cannot be read. */
export function appliedTemplateOf(pod: Pod): AppliedTemplate | undefined {
  try {
    return AppliedTemplate.parse(JSON.parse(pod.metadata.annotations?.[ANNOTATION.applied] ?? ''));
  } catch {
    return undefined;
  }
}

/** The IDs of the containers that a Sandbox's annotation asks to have restarted. */
export const requestedRestartsOf = ({ metadata }: Sandbox): string[] =>
  metadata.annotations?.[ANNOTATION.restart]?.split(',') ?? [];

/** The IDs of containers that someone asked to have replaced. Their end is no failure. */
export const retiredContainers = (sandbox: Sandbox, pod: Pod): Set<string | undefined> =>
  new Set([
    ...requestedRestartsOf(sandbox),
    ...Object.values(appliedTemplateOf(pod)?.retired ?? {}).map(({ id }) => id),
  ]);
