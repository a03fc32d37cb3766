// What a sandbox's template may ask for. The controller makes pods with its own rights, so without this,
// whoever may write a template would have every pod that the namespace's Pod Security level lets in.
import type {
  V1Container,
  V1PodSecurityContext,
  V1PodSpec,
  V1PodTemplateSpec,
  V1SecurityContext,
  V1Volume,
} from '@kubernetes/client-node';
import type { IsolationSettings } from '../../../crds/isolation.ts';
import { ANNOTATION, LABEL } from '../../../crds/labels.ts';
import { NAMES, PRIORITY_CLASSES } from '../../../crds/names.ts';
import {
  ANY_ACCOUNT,
  closedNamespaces,
  OTHERS_IMAGE,
  type Privilege,
} from '../../../crds/privileges.ts';
import { allowsContainers, listed } from './pod.ts';

/** One use of a privilege. */
export interface PrivilegeUse {
  readonly privilege: Privilege;
  /** Says where, as in `the container "main" is privileged`. */
  readonly what: string;
}

/** What decides whether a template is admitted. */
export interface AdmissionPolicy {
  readonly isolation: IsolationSettings;
  readonly systemNamespace: string;
}

// These three lists are those of Pod Security's `baseline` level, in Kubernetes 1.34.
const USUAL_CAPABILITIES = new Set([
  'AUDIT_WRITE',
  'CHOWN',
  'DAC_OVERRIDE',
  'FOWNER',
  'FSETID',
  'KILL',
  'MKNOD',
  'NET_BIND_SERVICE',
  'SETFCAP',
  'SETGID',
  'SETPCAP',
  'SETUID',
  'SYS_CHROOT',
]);
const SAFE_SYSCTLS = new Set([
  'kernel.shm_rmid_forced',
  'net.ipv4.ip_local_port_range',
  'net.ipv4.ip_local_reserved_ports',
  'net.ipv4.ip_unprivileged_port_start',
  'net.ipv4.ping_group_range',
  'net.ipv4.tcp_fin_timeout',
  'net.ipv4.tcp_keepalive_intvl',
  'net.ipv4.tcp_keepalive_probes',
  'net.ipv4.tcp_keepalive_time',
  'net.ipv4.tcp_rmem',
  'net.ipv4.tcp_syncookies',
  'net.ipv4.tcp_wmem',
]);
const CONTAINER_SELINUX_TYPES = new Set([
  'container_t',
  'container_init_t',
  'container_kvm_t',
  'container_engine_t',
]);

/**
 * The kinds of volume that `restricted` allows. With another, such as `nfs` or `gitRepo`, a template
 * tells the node itself what to reach or to run, outside the sandbox's firewall.
 */
const USUAL_VOLUMES = new Set([
  'configMap',
  'csi',
  'downwardAPI',
  'emptyDir',
  'ephemeral',
  'image',
  'persistentVolumeClaim',
  'projected',
  'secret',
]);

const APPARMOR_ANNOTATION = 'container.apparmor.security.beta.kubernetes.io/';

/** How many faults a refusal names. It has to fit in a status. */
const MAX_NAMED = 10;

type Uses = Generator<PrivilegeUse, void>;

/** All of a pod's containers. A template is not checked yet, so nothing in it has a known shape. */
export const allContainersOf = (spec: Partial<V1PodSpec> | undefined): V1Container[] => [
  ...listed(spec?.containers),
  ...listed(spec?.initContainers),
  ...listed(spec?.ephemeralContainers),
];

/** The fields that a pod's security context shares with a container's. */
function* usesOfContext(owner: string, context?: V1PodSecurityContext | V1SecurityContext): Uses {
  if (context?.windowsOptions?.hostProcess)
    yield { privilege: 'privileged', what: `${owner} has hostProcess` };
  for (const field of ['seccompProfile', 'appArmorProfile'] as const) {
    if (context?.[field]?.type === 'Unconfined')
      yield { privilege: 'unconfined', what: `${owner} has an Unconfined ${field}` };
  }
  const { type, user, role } = context?.seLinuxOptions ?? {};
  if (user || role || (type && !CONTAINER_SELINUX_TYPES.has(type)))
    yield { privilege: 'unconfined', what: `${owner} has seLinuxOptions beyond a container's` };
}

function* usesOfContainer(container: V1Container): Uses {
  const { securityContext, lifecycle, livenessProbe, readinessProbe, startupProbe } = container;
  const owner = `the container "${container.name}"`;
  yield* usesOfContext(owner, securityContext);
  if (securityContext?.privileged)
    yield { privilege: 'privileged', what: `${owner} is privileged` };
  if ((securityContext?.procMount ?? 'Default') !== 'Default')
    yield { privilege: 'unconfined', what: `${owner} has a procMount` };
  for (const name of listed(securityContext?.capabilities?.add)) {
    if (!USUAL_CAPABILITIES.has(name))
      yield { privilege: 'capabilities', what: `${owner} adds ${name}` };
  }
  for (const { hostPort } of listed(container.ports)) {
    if (hostPort) yield { privilege: 'hostPorts', what: `${owner} has the hostPort ${hostPort}` };
  }
  const hooks = [lifecycle?.postStart, lifecycle?.preStop];
  const checks = [livenessProbe, readinessProbe, startupProbe, ...hooks];
  if (checks.some((check) => check?.httpGet?.host || check?.tcpSocket?.host))
    yield { privilege: 'hostProbes', what: `${owner} has a probe or a hook with a host` };
}

function* usesOfVolume({ name, ...sources }: V1Volume): Uses {
  for (const [kind, source] of Object.entries(sources)) {
    if (!source || USUAL_VOLUMES.has(kind)) continue;
    const privilege = kind === 'hostPath' ? 'hostPaths' : 'nodeVolumes';
    yield { privilege, what: `the volume "${name}" is of the kind ${kind}` };
  }
}

const isSystemPriority = (name: unknown): boolean =>
  `${name}`.startsWith('system-') ||
  Object.values(PRIORITY_CLASSES).some((each) => each.name === name);

/** Every privilege that a template uses. */
export function* privilegesOf({ metadata, spec }: V1PodTemplateSpec): Uses {
  for (const field of ['hostNetwork', 'hostPID', 'hostIPC'] as const) {
    if (spec?.[field]) yield { privilege: 'hostNamespaces', what: `the pod has ${field}` };
  }
  yield* usesOfContext('the pod', spec?.securityContext);
  for (const { name } of listed(spec?.securityContext?.sysctls)) {
    if (!SAFE_SYSCTLS.has(name)) yield { privilege: 'sysctls', what: `the pod sets ${name}` };
  }
  for (const [key, profile] of Object.entries(metadata?.annotations ?? {})) {
    if (key.startsWith(APPARMOR_ANNOTATION) && !/^(runtime\/default$|localhost\/|$)/.test(profile))
      yield { privilege: 'unconfined', what: `the annotation ${key} is "${profile}"` };
  }
  if (allowsContainers({ metadata }))
    yield { privilege: 'containers', what: `the pod has the annotation ${ANNOTATION.containers}` };
  if (isSystemPriority(spec?.priorityClassName)) {
    const what = `the pod has the PriorityClass ${spec?.priorityClassName}`;
    yield { privilege: 'systemPriority', what };
  }
  for (const container of allContainersOf(spec)) yield* usesOfContainer(container);
  for (const volume of listed(spec?.volumes)) yield* usesOfVolume(volume);
}

/** Whether an image's name reaches what a node holds for others, such as a restored sandbox's files. */
export const isOthersImage = (image: string | undefined): boolean =>
  new RegExp(OTHERS_IMAGE).test(image ?? '');

/** What no config allows, since it would pass for Sandbar's own work. */
function* forgeriesIn({ metadata, spec }: V1PodTemplateSpec): Generator<string, void> {
  const volumes = listed(spec?.volumes);
  const images = [
    ...allContainersOf(spec).map(({ image }) => image),
    ...volumes.map(({ image }) => image?.reference),
  ];
  for (const image of images.filter(isOthersImage))
    yield `"${image}" is not the name of an image in a registry`;
  for (const { name, csi } of volumes) {
    if (csi?.driver === NAMES.csiDriver)
      yield `the volume "${name}" names the driver ${NAMES.csiDriver}, which only Sandbar may`;
  }
  const profiles = [spec, ...allContainersOf(spec)].map(
    (each) => `${each?.securityContext?.seccompProfile?.localhostProfile}`,
  );
  if (profiles.some((path) => path.includes(NAMES.containersProfile)))
    yield `the seccomp profile ${NAMES.containersProfile} comes only with the annotation ${ANNOTATION.containers}`;
  if (metadata?.labels?.[LABEL.mountHelper] !== undefined)
    yield `only Sandbar may set the label ${LABEL.mountHelper}`;
}

/**
 * Why a template gets no pod in a namespace, if it does not. It names each fault with the config key that
 * would allow it. `borrowed` are the privileges that it would get from its runtimes.
 */
export function whyNotAdmitted(
  { isolation, systemNamespace }: AdmissionPolicy,
  namespace: string,
  template: V1PodTemplateSpec = {},
  borrowed: readonly PrivilegeUse[] = [],
): string | undefined {
  if (closedNamespaces(systemNamespace).includes(namespace))
    return `No sandbox may run in ${namespace}, whose Secrets and accounts open the cluster. Use another namespace`;

  const grant = isolation.grants?.find((each) => each.namespace === namespace);
  const needs = (value: string, key: string) =>
    `which needs "${value}" in the config's namespaces[].${key}`;
  const accounts = ['default', ...(grant?.serviceAccounts ?? [])];
  // Kubernetes still reads the field's old name.
  const account = template.spec?.serviceAccountName || template.spec?.serviceAccount || 'default';
  const faults = [
    ...[...privilegesOf(template), ...borrowed]
      .filter(({ privilege }) => !grant?.allow.includes(privilege))
      .map(({ privilege, what }) => `${what}, ${needs(privilege, 'allow')}`),
    ...(accounts.includes(account) || accounts.includes(ANY_ACCOUNT)
      ? []
      : [`the pod has a ServiceAccount, ${needs(account, 'serviceAccounts')}`]),
    ...forgeriesIn(template),
  ];
  if (faults.length === 0) return undefined;
  return `Not allowed in the namespace ${namespace}: ${faults.slice(0, MAX_NAMED).join('; ')}`;
}
