import type { V1PersistentVolumeClaim, V1PodTemplateSpec } from '@kubernetes/client-node';
import type { SandboxSet } from '../../../crds/sandbox-set.ts';
import type { SandboxTemplate } from '../../../crds/sandbox-template.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { DomainError } from '../../platform/errors.ts';
import type { Cache, Index } from '../../platform/kube/cache.ts';

/** What a sandbox is made of, with no reference left in it. */
export type Blueprint = SandboxTemplate['spec'];

/** An object whose `templateRef`, if it has one, has been looked up. */
export type Resolved<T> = T & { spec: Blueprint };

/** Where a `templateRef` is looked up. */
export type Templates = Pick<Cache<SandboxTemplate>, 'get'>;

/** Finds the Sandboxes or pools that go by a `templateRef`, by the key of that template. */
export const BY_TEMPLATE: Index<Sandbox | SandboxSet> = ({ metadata, spec }) =>
  spec.templateRef && !spec.template ? [`${metadata.namespace}/${spec.templateRef.name}`] : [];

/** The fields of a Sandbox's or a pool's spec that a SandboxTemplate has too. */
export function blueprintOf({ spec }: { spec: Blueprint }): Blueprint {
  const { template, volumeClaimTemplates, runtimes, persistentContents, pauseStrategy } = spec;
  const { hibernateAfter, probes, autoPausePolicy } = spec;
  return {
    template,
    volumeClaimTemplates,
    runtimes,
    persistentContents,
    pauseStrategy,
    hibernateAfter,
    probes,
    autoPausePolicy,
  };
}

/**
 * An object with its `templateRef` looked up, or undefined if there is no such template. The object's
 * own fields win over the template's.
 */
export function tryResolveBlueprint<T extends Sandbox | SandboxSet>(
  object: T,
  templates: Templates,
): Resolved<T> | undefined {
  if (object.spec.template) return object as Resolved<T>;
  const [found] = BY_TEMPLATE(object).map((key) => templates.get(key));
  return found && { ...object, spec: { ...found.spec, ...object.spec } };
}

/** As `tryResolveBlueprint`, but throws `invalid` if there is no template. */
export function resolveBlueprint<T extends Sandbox | SandboxSet>(
  object: T,
  templates: Templates,
): Resolved<T> {
  const resolved = tryResolveBlueprint(object, templates);
  if (resolved) return resolved;
  throw new DomainError('invalid', whyUnresolved(object));
}

/** The message for an object that has no template to be found. */
export const whyUnresolved = ({ metadata, spec }: Sandbox | SandboxSet): string =>
  spec.templateRef
    ? `There is no SandboxTemplate "${spec.templateRef.name}" in the namespace ${metadata.namespace}`
    : `"${metadata.name}" has neither a template nor a templateRef`;

const claimDefaults = (claim: V1PersistentVolumeClaim): V1PersistentVolumeClaim => ({
  ...claim,
  spec: { accessModes: ['ReadWriteOnce'], volumeMode: 'Filesystem', ...claim.spec },
});

const podDefaults = (template: V1PodTemplateSpec): V1PodTemplateSpec => ({
  ...template,
  spec: template.spec && { ...template.spec, automountServiceAccountToken: false },
});

/**
 * A pool's or a template's spec with the defaults that admission gives it. Pools apply them again, so
 * that neither their members nor their revision depend on whether the webhook was up.
 */
export function withDefaults<T extends Partial<Blueprint>>(spec: T): T {
  const { template, volumeClaimTemplates } = spec;
  return {
    ...spec,
    ...(template && { template: podDefaults(template) }),
    ...(volumeClaimTemplates && { volumeClaimTemplates: volumeClaimTemplates.map(claimDefaults) }),
  };
}
