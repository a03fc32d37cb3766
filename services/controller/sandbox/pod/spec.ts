// The pod that a Sandbox's template becomes.
import type { V1Container, V1PodSpec } from '@kubernetes/client-node';
import { z } from 'zod';
import { ANNOTATION, LABEL } from '../../../../crds/labels.ts';
import { NAMES } from '../../../../crds/names.ts';
import type { Sandbox } from '../../../../crds/sandbox.ts';
import { SANDBOXES } from '../../../domain/kinds.ts';
import { CALLER_RULES } from '../../../domain/network/caller-rules.ts';
import { wasClaimedByOpenKruise } from '../../../domain/sandbox/claim-record.ts';
import {
  allowsContainers,
  hasOurRuntime,
  mainContainerOf,
  podLabels,
} from '../../../domain/sandbox/pod.ts';
import type { MasterKey } from '../../../platform/crypto/keyring.ts';
import { describeIssues } from '../../../platform/errors.ts';
import { controlledBy, type Draft, type Pod } from '../../../platform/kube/resources.ts';
import { encodeInitKey } from '../../../protocol/runtime/init.ts';
import {
  LAUNCHER,
  RUNTIME_DIR,
  RUNTIME_ENV,
  RUNTIME_VOLUME,
  STATE_DIR,
  STATE_VOLUME,
  VOLUME_FILES,
} from '../../../protocol/runtime/layout.ts';
import type { OwnImage } from '../../own-image.ts';
import { autoscalerHints } from '../disruption.ts';
import { addContainerSupport } from './containers.ts';
import { injectRuntimes, type PodTemplate, type Runtimes } from './injection.ts';
import { addCopiedLauncher, allowTimeToSave, markAgentless } from './launcher.ts';
import { prepareForFreezing } from './probes.ts';
import { addClaimedVolumes } from './volumes.ts';

// The API server checks a template only as a pod, and by then we have edited these.
const list = z.array(z.unknown()).nullish();
const Container = z.object({
  command: list,
  env: list,
  volumeMounts: list,
  securityContext: z
    .object({ capabilities: z.object({ add: list, drop: list }).nullish() })
    .nullish(),
});
const EditedFields = z.object({
  spec: z.object({
    containers: z.array(Container, 'must list at least one container').min(1),
    initContainers: z.array(Container).nullish(),
    volumes: list,
    tolerations: z.array(z.object({})).nullish(),
    securityContext: z
      .object({ sysctls: z.array(z.object({ name: z.string() })).nullish() })
      .nullish(),
  }),
});

/** The annotations that only the controller may put on a pod. */
const OWN_ANNOTATIONS: readonly string[] = [
  LABEL.createdBy,
  ANNOTATION.applied,
  ANNOTATION.claimLabels,
  ANNOTATION.adopted,
  ANNOTATION.initKeyVersion,
  ANNOTATION.mutualTls,
  ANNOTATION.noUserNamespace,
];

const omitOwn = (annotations: Record<string, string> | undefined) =>
  Object.fromEntries(
    Object.entries(annotations ?? {}).filter(([key]) => !OWN_ANNOTATIONS.includes(key)),
  );

/** The annotations that are copied from a Sandbox to its pod, where the node agent reads them. */
export const NETWORK_ANNOTATIONS: readonly string[] = [CALLER_RULES, ANNOTATION.claimLabels];

/** The annotations that a pod has from its template and its caller. */
export function podAnnotations(
  sandbox: Sandbox,
  template = sandbox.spec.template,
): Record<string, string> {
  const own = Object.entries(sandbox.metadata.annotations ?? {});
  return {
    ...omitOwn(template?.metadata?.annotations),
    ...Object.fromEntries(own.filter(([key]) => NETWORK_ANNOTATIONS.includes(key))),
  };
}

/** A template with its runtimes and our restrictions. Throws, with words for the user, if it cannot be used. */
export function templateFor(sandbox: Pick<Sandbox, 'spec'>, runtimes: Runtimes): PodTemplate {
  const { spec } = sandbox;
  const checked = EditedFields.safeParse(spec.template);
  if (!checked.success) throw new Error(`Bad template: ${describeIssues(checked.error)}`);

  const template = structuredClone(spec.template) as PodTemplate;
  const ours = hasOurRuntime(sandbox) ? [{ name: NAMES.agentRuntime }] : [];
  injectRuntimes(template, [...ours, ...(spec.runtimes ?? [])], runtimes);
  const pod = template.spec;
  addClaimedVolumes(pod, sandbox);
  addContainerSupport(template, spec.template);
  // Untrusted code learns nothing of the cluster unless its template says so.
  pod.automountServiceAccountToken ??= false;
  pod.enableServiceLinks ??= false;
  (pod.securityContext ??= {}).seccompProfile ??= { type: 'RuntimeDefault' };
  // The end of a crashed container's log then shows in the status.
  mainContainerOf(pod).terminationMessagePolicy ??= 'FallbackToLogsOnError';
  [...pod.containers, ...(pod.initContainers ?? [])].forEach(dropNetRaw);
  return template;
}

/**
 * A sandbox's pod, with the launcher and the runtime. With `copyFrom`, it needs no node agent, and
 * gets the runtime from that image.
 */
export function podFor(
  sandbox: Sandbox,
  key: MasterKey,
  runtimes: Runtimes,
  copyFrom?: OwnImage,
): Draft<Pod> {
  const template = templateFor(sandbox, runtimes);
  if (
    [sandbox, template].some(({ metadata }) => metadata?.annotations?.[ANNOTATION.securityRules])
  ) {
    throw new Error(
      `Sandbar does not support the annotation ${ANNOTATION.securityRules}. Write a SecurityProfile`,
    );
  }
  if (sandbox.metadata.annotations?.[ANNOTATION.csiVolumes] && !wasClaimedByOpenKruise(sandbox)) {
    throw new Error(
      `Sandbar does not support the annotation ${ANNOTATION.csiVolumes}. Use a SandboxClaim's dynamicVolumesMount`,
    );
  }
  const spec = template.spec;
  const withRuntime = hasOurRuntime(sandbox);
  const main = mainContainerOf(spec);
  if (copyFrom) {
    markAgentless(main);
    if (withRuntime) addCopiedLauncher(spec, main, copyFrom);
  } else {
    addLauncher(template, main, withRuntime);
    prepareForFreezing(spec, RUNTIME_VOLUME);
    allowTimeToSave(spec);
  }
  if (withRuntime) addRuntime(spec, main, key);

  return {
    metadata: {
      namespace: sandbox.metadata.namespace,
      name: sandbox.metadata.name,
      labels: {
        ...template.metadata?.labels,
        ...podLabels(sandbox),
      },
      annotations: {
        ...autoscalerHints(sandbox),
        ...podAnnotations(sandbox, template),
        [LABEL.createdBy]: 'sandbox',
        ...(withRuntime && { [ANNOTATION.initKeyVersion]: String(key.version) }),
      },
      ownerReferences: controlledBy(SANDBOXES, sandbox),
    },
    spec,
  };
}

/** Raw sockets would let a sandbox forge its address and slip past the firewall in its namespace. */
function dropNetRaw(container: V1Container): void {
  const capabilities = ((container.securityContext ??= {}).capabilities ??= {});
  if (capabilities.add?.some((name) => /^(CAP_)?NET_RAW$/i.test(name))) {
    throw new Error(`Container "${container.name}" adds NET_RAW, which no sandbox may have`);
  }
  capabilities.drop = [...new Set([...(capabilities.drop ?? []), 'NET_RAW'])];
}

/** Makes the launcher PID 1. It comes from a volume that the node agent serves. */
function addLauncher(template: PodTemplate, main: V1Container, withRuntime: boolean): void {
  const own = main.command?.length ? ['command', ...main.command] : ['args'];
  main.command = [LAUNCHER, 'start', withRuntime ? 'with-runtime' : 'no-runtime', ...own];
  (main.volumeMounts ??= []).push({ name: RUNTIME_VOLUME, mountPath: RUNTIME_DIR, readOnly: true });
  const volumeAttributes = {
    container: main.name,
    ...(allowsContainers(template) && { containers: 'true' }),
  };
  (template.spec.volumes ??= []).push({
    name: RUNTIME_VOLUME,
    csi: { driver: NAMES.csiDriver, readOnly: true, volumeAttributes },
  });
}

/** Gives the runtime what it needs to check `/init`, and a place for what that tells it. */
function addRuntime(spec: V1PodSpec, main: V1Container, key: MasterKey): void {
  (main.env ??= []).push(
    { name: RUNTIME_ENV.podUid, valueFrom: { fieldRef: { fieldPath: 'metadata.uid' } } },
    { name: RUNTIME_ENV.initKey, value: encodeInitKey(key.initKey) },
  );
  (main.volumeMounts ??= []).push({ name: STATE_VOLUME, mountPath: STATE_DIR });
  (spec.volumes ??= []).push({
    name: STATE_VOLUME,
    emptyDir: { medium: 'Memory', sizeLimit: '8Mi' },
  });
}

const ALL_CAS = `${RUNTIME_DIR}/${VOLUME_FILES.allCas}`;

/** Where OpenSSL and Go, Python's requests and pip, curl, git and Node look for whom to trust. */
const TRUST = {
  SSL_CERT_FILE: ALL_CAS,
  REQUESTS_CA_BUNDLE: ALL_CAS,
  CURL_CA_BUNDLE: ALL_CAS,
  GIT_SSL_CAINFO: ALL_CAS,
  NODE_EXTRA_CA_CERTS: `${RUNTIME_DIR}/${VOLUME_FILES.extraCas}`,
};

/** Points the first container at the node agent's CA bundle, where its template does not say otherwise. */
export function addTrust(pod: Draft<Pod>): void {
  const env = (mainContainerOf(pod.spec).env ??= []);
  for (const [name, value] of Object.entries(TRUST)) {
    if (!env.some((each) => each?.name === name)) env.push({ name, value });
  }
}

/** What a pod tells the node agent with its runtime volume. Undefined for a pod that does without the agent. */
export const runtimeVolumeAttributes = ({ volumes }: V1PodSpec) =>
  volumes?.find(({ name }) => name === RUNTIME_VOLUME)?.csi?.volumeAttributes;
