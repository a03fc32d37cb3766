import { isDeepStrictEqual } from 'node:util';
import type { V1PersistentVolumeClaim, V1PodTemplateSpec } from '@kubernetes/client-node';
import { ANNOTATION } from '../../../crds/labels.ts';
import { SANDBOX_SET, type SandboxSet } from '../../../crds/sandbox-set.ts';
import { SANDBOX, type Sandbox } from '../../../crds/sandbox.ts';
import { SANDBOX_TEMPLATES } from '../../domain/kinds.ts';
import type { AdmissionPolicy } from '../../domain/sandbox/admission.ts';
import {
  BY_TEMPLATE,
  tryResolveBlueprint,
  whyUnresolved,
  withDefaults,
  type Resolved,
} from '../../domain/sandbox/blueprint.ts';
import { messageOf } from '../../platform/errors.ts';
import type { Kube } from '../../platform/kube/client.ts';
import { hasStatus } from '../../platform/kube/errors.ts';
import {
  POD_TEMPLATES,
  VOLUME_CLAIMS,
  type Draft,
  type KubeObject,
  type Resource,
} from '../../platform/kube/resources.ts';
import { autoPauseFaults } from '../auto-pause/check.ts';
import { whyBlueprintRefused } from '../sandbox/pod/admission.ts';
import { injectionOf, type Runtimes } from '../sandbox/pod/injection.ts';
import { templateFor } from '../sandbox/pod/spec.ts';
import { refuseAsInvalid, type AdmissionRequest, type AdmissionResponse } from './review.ts';

type Spec = Partial<SandboxSet['spec']>;

const NO_TOKEN =
  'spec.template.spec.automountServiceAccountToken was set to false: use a projected volume for a token';

/** Fills in a SandboxSet or a SandboxTemplate. `persistentContents` is the operator's default. */
export function fillDefaults(
  { kind, object: { spec }, oldObject }: AdmissionRequest<{ spec?: Spec }>,
  persistentContents: readonly string[],
): AdmissionResponse {
  // Applying the same again changes nothing, even what was stored while the webhook was down.
  if (!spec || isDeepStrictEqual(spec, oldObject?.spec)) return {};

  const filled = withDefaults(spec);
  if (kind.kind === SANDBOX_SET.kind) {
    filled.updateStrategy = { maxUnavailable: '20%', ...spec.updateStrategy };
  }
  // A pool with a templateRef takes its template's, which a value of its own would hide.
  const takesContents = !oldObject && spec.template && !spec.persistentContents?.length;
  if (takesContents && persistentContents.length > 0) {
    filled.persistentContents = [...persistentContents];
  }
  return {
    patch: Object.entries(filled)
      .filter(([key, value]) => !isDeepStrictEqual(value, spec[key as keyof Spec]))
      .map(([key, value]) => ({ op: 'add', path: `/spec/${key}`, value })),
    warnings: spec.template?.spec?.automountServiceAccountToken ? [NO_TOKEN] : [],
  };
}

function podParts({ spec }: Sandbox): unknown[] {
  const { template, templateRef, volumeClaimTemplates, runtimes } = withDefaults(spec);
  return [template, templateRef, volumeClaimTemplates, runtimes];
}

/** Checks a Sandbox, a SandboxSet or a SandboxTemplate, which share the fields that make a pod. */
export async function admitTemplate(
  kube: Kube,
  runtimes: Runtimes,
  policy: AdmissionPolicy,
  { kind, object, oldObject }: AdmissionRequest<Sandbox>,
): Promise<AdmissionResponse> {
  // An object that is already stored can always be scaled, labelled or let go.
  if (oldObject && isDeepStrictEqual(podParts(object), podParts(oldObject))) return {};

  const { template, templateRef, volumeClaimTemplates = [] } = object.spec;
  if (!template && !templateRef) {
    return kind.kind === SANDBOX_SET.kind
      ? refuseAsInvalid(
          'spec.template: required: give a pod template, or name one in spec.templateRef',
        )
      : { warnings: [`${whyUnresolved(object)}, so it gets no pod`] };
  }
  const own = [...claimNameFaults(volumeClaimTemplates), ...runtimeFaults(object, runtimes)];
  if (own.length > 0) return refuseAsInvalid(own.join('; '));

  const [key] = BY_TEMPLATE(object);
  const named = key ? await kube.get(SANDBOX_TEMPLATES, key) : undefined;
  const resolved = tryResolveBlueprint(object, { get: () => named });
  if (!resolved) return { warnings: [`${whyUnresolved(object)} yet`] };

  const faults = await blueprintFaults(kube, runtimes, policy, resolved);
  const source = named ? `With the SandboxTemplate "${named.metadata.name}": ` : '';
  if (faults.length > 0) return refuseAsInvalid(source + faults.join('; '));

  const unused = unusedClaimFaults(resolved, runtimes);
  // OpenKruise checks this only in a pool or a template.
  if (unused.length > 0 && kind.kind !== SANDBOX.kind) {
    return refuseAsInvalid(source + unused.join('; '));
  }
  const warnings = [...unused, ...(template && templateRef ? [REFERENCE_UNUSED] : [])];
  return warnings.length > 0 ? { warnings } : {};
}

const REFERENCE_UNUSED = 'spec.templateRef has no effect, since spec.template is set';

const runtimeFaults = ({ spec }: Sandbox, runtimes: Runtimes): string[] =>
  (spec.runtimes ?? []).flatMap(({ name }) => {
    try {
      injectionOf(name, runtimes);
      return [];
    } catch (error) {
      return messageOf(error);
    }
  });

/** All that would keep a pod from being made of a resolved template. */
async function blueprintFaults(
  kube: Kube,
  runtimes: Runtimes,
  policy: AdmissionPolicy,
  object: Resolved<Sandbox>,
): Promise<string[]> {
  const claims = withDefaults(object.spec).volumeClaimTemplates ?? [];
  const misnamed = claimNameFaults(claims);
  if (misnamed.length > 0) return misnamed;
  let template: V1PodTemplateSpec;
  try {
    template = templateFor(object, runtimes);
    const refusal = whyBlueprintRefused(policy, runtimes, object);
    if (refusal) return [refusal];
  } catch (error) {
    return [messageOf(error)];
  }

  // A PodTemplate, as a Pod would first have to get past what may change: accounts, quotas, policies.
  const namespace = object.metadata.namespace;
  const [ofPod, ...ofClaims] = await Promise.all([
    complaintAbout(kube, POD_TEMPLATES, namespace, { template }),
    ...claims.map((claim) => complaintAbout(kube, VOLUME_CLAIMS, namespace, claim)),
  ]);
  return [
    ...(ofPod ? [ofPod.replace(/(?<=^|[\s["])template\./g, 'spec.template.')] : []),
    ...ofClaims.flatMap((fault, at) => (fault ? `spec.volumeClaimTemplates[${at}]: ${fault}` : [])),
    ...reservedKeyFaults(object.spec.template),
  ];
}

const RESERVED = 'e2b.agents.kruise.io/';
const NOT_YOURS = `${RESERVED} is reserved for the E2B API: use another prefix`;
const MISPLACED = "has no effect here: put it in a Sandbox's own metadata";

const reservedKeyFaults = ({ metadata }: V1PodTemplateSpec): string[] =>
  (['labels', 'annotations'] as const).flatMap((field) =>
    Object.keys(metadata?.[field] ?? {})
      .filter((key) => key.startsWith(RESERVED) || key === ANNOTATION.restoreFrom)
      .map(
        (key) =>
          `spec.template.metadata.${field}[${key}]: ${key.startsWith(RESERVED) ? NOT_YOURS : MISPLACED}`,
      ),
  );

function claimNameFaults(claims: readonly V1PersistentVolumeClaim[]): string[] {
  const names = claims.map(({ metadata }) => metadata?.name);
  return names.flatMap((name, index) => {
    const field = `spec.volumeClaimTemplates[${index}].metadata.name`;
    if (!name) return `${field}: required: give the name that a volumeMount uses`;
    return names.indexOf(name) < index ? `${field}: "${name}" is used twice: rename one` : [];
  });
}

/** Finds the volume claims that no container mounts, not even one of a runtime. */
function unusedClaimFaults(object: Resolved<Sandbox>, runtimes: Runtimes): string[] {
  const claims = object.spec.volumeClaimTemplates ?? [];
  const { spec } = templateFor(object, runtimes);
  const used = [...spec!.containers, ...(spec!.initContainers ?? [])]
    .flatMap(({ volumeMounts, volumeDevices }) => [volumeMounts, volumeDevices].flat())
    .map((use) => use?.name);
  return claims.flatMap(({ metadata }, index) =>
    used.includes(metadata!.name)
      ? []
      : `spec.volumeClaimTemplates[${index}]: no container mounts "${metadata!.name}": add a volumeMount of that name, or remove the claim`,
  );
}

/** What Kubernetes' own validation has against an object. Nothing is stored. */
async function complaintAbout<T extends KubeObject>(
  kube: Kube,
  resource: Resource<T>,
  namespace: string,
  fields: Partial<Draft<T>>,
): Promise<string | undefined> {
  const metadata = { ...fields.metadata, namespace, name: undefined, generateName: 'dry-run-' };
  try {
    await kube.create(resource, { ...fields, metadata } as T, { dryRun: true });
  } catch (error) {
    if (!hasStatus(error, 400, 403, 422)) throw error;
    return error.validationFault;
  }
}

const autoPauseParts = ({ spec }: Sandbox) => [
  spec.probes,
  spec.autoPausePolicy,
  spec.runtimes,
  spec.template,
  spec.templateRef,
];

/**
 * Checks an object's probes and `autoPausePolicy`. As in OpenKruise, a Sandbox is let in with
 * faulty probes, and its condition ProbeValid tells of them.
 */
export async function admitAutoPause(
  kube: Kube,
  { kind, object, oldObject }: AdmissionRequest<Sandbox>,
): Promise<AdmissionResponse> {
  if (oldObject && isDeepStrictEqual(autoPauseParts(object), autoPauseParts(oldObject))) return {};
  const [key] = BY_TEMPLATE(object);
  const named = key ? await kube.get(SANDBOX_TEMPLATES, key) : undefined;
  const resolved = tryResolveBlueprint(object, { get: () => named });
  const faults = resolved ? autoPauseFaults(resolved.spec) : [];
  if (faults.length === 0) return {};
  return kind.kind === SANDBOX.kind ? { warnings: faults } : refuseAsInvalid(faults.join('; '));
}
