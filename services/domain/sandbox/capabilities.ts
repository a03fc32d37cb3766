// What a sandbox can do, or why it cannot. Features ask here, and never look at the kind of its pod.
import type { IsolationSettings } from '../../../crds/isolation.ts';
import { ANNOTATION } from '../../../crds/labels.ts';
import { NAMES, NETWORK_RUNTIMES } from '../../../crds/names.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { DomainError } from '../../platform/errors.ts';
import type { Pod } from '../../platform/kube/resources.ts';
import { RUNTIME_ENV } from '../../protocol/runtime/layout.ts';
import { allowsContainers, hasOurRuntime, listed, mainContainerOf } from './pod.ts';

/** Something that a sandbox may be unable to do, by the kind of its pod or by its spec. */
export type Capability =
  /** To keep its processes or its files through a pause. Any sandbox can be stopped. */
  | 'pause'
  | 'freeze'
  /** To save its files to the state store, and to start from saved ones. */
  | 'saveFiles'
  /** To have a firewall, on which network rules, policies and security profiles all rest. */
  | 'networkRules'
  | 'mounts'
  /** To run containers and mount FUSE, if its template allows that. */
  | 'containers'
  /** To restart one container in the same pod. */
  | 'restart'
  /** To have its processes counted, and killed one at a time when memory runs out. */
  | 'processLimits'
  /** To have a certificate from its start, as it must where mutual TLS is required. */
  | 'mutualTls'
  /** To run our runtime if its template asks for it, and so to obey signed calls. */
  | 'ownRuntime'
  | 'logs';

/** Why a sandbox lacks a capability. */
export interface Limitation {
  /** A short sentence with no full stop, for a status. */
  readonly cause: string;
  /** Whether it ends with the sandbox's present pod. */
  readonly isTemporary?: boolean;
  /** The error for a caller. `action` completes "Cannot …", and each capability has a default. */
  refusal(action?: string): DomainError;
}

/**
 * - `managed`: we made it, and its node's agent serves it.
 * - `agentless`: we made it to run without the node agent, so it has only what Kubernetes can give.
 * - `adopted`: OpenKruise Agents made it, and we took it over. Its node's agent does not know it.
 */
type PodKind = 'managed' | 'agentless' | 'adopted';

const unsupported = (message: string) => new DomainError('unsupported', message);

const noAgent = (usualAction: string, advice?: string): Limitation => ({
  cause: 'It runs without the node agent',
  refusal: (action = usualAction) =>
    unsupported(
      `Cannot ${action}: that takes the node agent, which this sandbox runs without${advice ? `. ${advice}` : ''}`,
    ),
});

const noLauncher = (usualAction: string): Limitation => ({
  cause: 'OpenKruise made its pod',
  isTemporary: true,
  refusal: (action = usualAction) =>
    unsupported(
      `Cannot ${action}: OpenKruise made this sandbox's pod, so it lacks Sandbar's launcher and runtime. ` +
        'Its next pod will have them: a pause with `pauseStrategy: {type: Stop}` gives it one, and keeps only its volumes',
    ),
});

const STOP_ADVICE =
  'With `pauseStrategy: {type: Stop}` in its template, a pause deletes the pod and keeps only its volume claims';

/** For each kind of pod, the capabilities that it lacks. */
const LACKED_BY_KIND: Record<PodKind, Partial<Record<Capability, Limitation>>> = {
  managed: {},
  agentless: {
    pause: noAgent('keep processes or files through a pause', STOP_ADVICE),
    freeze: noAgent('freeze', STOP_ADVICE),
    saveFiles: noAgent('save'),
    networkRules: noAgent('set network rules'),
    mounts: noAgent('mount'),
    containers: noAgent('allow containers and FUSE'),
    restart: noAgent('restart'),
    processLimits: noAgent('limit its processes'),
    mutualTls: noAgent('speak mutual TLS'),
  },
  adopted: {
    pause: noLauncher('keep its files through a pause'),
    freeze: noLauncher('freeze'),
    saveFiles: noLauncher('save'),
    networkRules: noLauncher('set network rules'),
    mounts: noLauncher('mount'),
    containers: noLauncher('allow containers and FUSE'),
    restart: noLauncher('restart'),
    processLimits: noLauncher('limit its processes'),
    mutualTls: noLauncher('speak mutual TLS'),
    ownRuntime: noLauncher('call the runtime'),
    logs: noLauncher('read logs'),
  } satisfies Record<Capability, Limitation>,
};

const NO_RUNTIME: Limitation = {
  cause: 'Its template has no agent-runtime',
  refusal: () => unsupported("Logs need Sandbar's agent-runtime in the template"),
};

const unmountable = (setting: string): Limitation => ({
  cause: `Its pod has ${setting}`,
  refusal: () => unsupported(`Volumes cannot be mounted into a running pod with ${setting}`),
});

/** What a pod's own spec rules out. The agent's driver refuses what only the node can see. */
function lackedByPodSpec(pod: Pod, capability: Capability): Limitation | undefined {
  if (capability !== 'mounts') return undefined;
  // The mount would spread to the node, where the kubelet would empty it with the pod's folder.
  const spreadsMounts = listed(mainContainerOf(pod.spec).volumeMounts).some(
    ({ mountPropagation }) => mountPropagation === 'Bidirectional',
  );
  return spreadsMounts ? unmountable('mountPropagation: Bidirectional') : undefined;
}

/** A pod that is yet to be made: the next one of a Sandbox, a pool or a blueprint. */
interface NextPod {
  readonly isolation: IsolationSettings;
  readonly namespace?: string;
  readonly blueprint: Pick<
    Sandbox['spec'],
    'template' | 'runtimes' | 'pauseStrategy' | 'pauseTime' | 'autoPausePolicy'
  >;
}

/** The pod that a Sandbox or a pool would get now, under the install's settings. */
export const nextPodOf = (
  isolation: IsolationSettings,
  { metadata, spec }: { metadata: { namespace?: string }; spec: NextPod['blueprint'] },
): NextPod => ({ isolation, namespace: metadata.namespace, blueprint: spec });

/** What has capabilities. A Sandbox has those of the pod in its status, and all while it has none. */
type CapabilitySubject = Pod | Pick<Sandbox, 'spec' | 'status'> | NextPod;

const isNextPod = (subject: CapabilitySubject): subject is NextPod => 'isolation' in subject;

const isPod = (subject: CapabilitySubject): subject is Pod =>
  Array.isArray((subject as Partial<Pod>).spec?.containers);

const hasAgentVolume = ({ spec }: Pod): boolean =>
  spec?.volumes?.some(({ csi }) => csi?.driver === NAMES.csiDriver) ?? false;

const hasAgentlessVariable = ({ spec }: Pod): boolean =>
  spec?.containers[0]?.env?.some(({ name }) => name === RUNTIME_ENV.agentless) ?? false;

/** Whether our controller built the pod. Unlike an annotation, volumes and variables cannot be edited. */
export const isOfOurMaking = (pod: Pod): boolean =>
  hasAgentVolume(pod) || hasAgentlessVariable(pod);

/** The kind of a pod. It is for the code that builds or adopts one: a feature asks `can` or `demand`. */
export function podKindOf(subject: CapabilitySubject): PodKind {
  if (isNextPod(subject)) {
    // Only the operator's config can take the agent away.
    const { isolation, namespace = '', blueprint } = subject;
    const { everywhere, namespaces, runtimeClasses } = isolation.agentless ?? {};
    const runtimeClass = blueprint.template?.spec?.runtimeClassName ?? '';
    const isListed = namespaces?.includes(namespace) || runtimeClasses?.includes(runtimeClass);
    return everywhere || isListed ? 'agentless' : 'managed';
  }
  if (isPod(subject)) {
    if (hasAgentVolume(subject)) return 'managed';
    if (hasAgentlessVariable(subject)) return 'agentless';
    return subject.metadata.annotations?.[ANNOTATION.adopted] === 'true' ? 'adopted' : 'managed';
  }
  const podInfo = subject.status?.podInfo;
  if (podInfo?.adopted) return 'adopted';
  return podInfo?.agentless ? 'agentless' : 'managed';
}

/** The fields of a Sandbox's `status.podInfo` that record the kind of its pod. */
export function podKindFields(pod: Pod) {
  const kind = podKindOf(pod);
  return { adopted: kind === 'adopted' || undefined, agentless: kind === 'agentless' || undefined };
}

/** Why the subject lacks a capability. Undefined if it has it. */
export function limitationOf(
  subject: CapabilitySubject,
  capability: Capability,
): Limitation | undefined {
  const byKind = LACKED_BY_KIND[podKindOf(subject)][capability];
  if (byKind) return byKind;
  if (isPod(subject)) return lackedByPodSpec(subject, capability);
  if (capability !== 'logs') return undefined;
  const spec = isNextPod(subject) ? subject.blueprint : subject.spec;
  return hasOurRuntime({ spec }) ? undefined : NO_RUNTIME;
}

/** Whether the subject has a capability now. */
export const can = (subject: CapabilitySubject, capability: Capability): boolean =>
  limitationOf(subject, capability) === undefined;

/** Whether the subject has a capability now, or lacks it only until its next pod. */
export function canEver(subject: CapabilitySubject, capability: Capability): boolean {
  const limitation = limitationOf(subject, capability);
  return !limitation || limitation.isTemporary === true;
}

/** Throws an `unsupported` DomainError unless the subject has a capability. `action` completes "Cannot …". */
export function demand(subject: CapabilitySubject, capability: Capability, action?: string): void {
  const limitation = limitationOf(subject, capability);
  if (limitation) throw limitation.refusal(action);
}

/** Whether our runtime answers in the sandbox, and not E2B's envd or nothing. */
export const runsOurRuntime = (sandbox: Pick<Sandbox, 'spec' | 'status'>): boolean =>
  hasOurRuntime(sandbox) && can(sandbox, 'ownRuntime');

/** Whether the table may promise too much: only the node knows which container runtime a runtime class means. */
export const needsDriverCheck = (pod: Pod): boolean =>
  !!pod.spec.runtimeClassName && hasAgentVolume(pod);

/** Whether the install runs node agents at all. */
export const hasNodeAgents = ({ agentless }: IsolationSettings): boolean => !agentless?.everywhere;

/** The part of the install's settings that decides what new pods can do. */
export const capabilitySettingsOf = ({ agentless, grants }: IsolationSettings): unknown => ({
  agentless,
  grants,
});

/** What is asked of a new pod besides its blueprint. Any truthy value counts. */
export type PodNeeds = Partial<
  Record<'mutualTls' | 'savedFiles' | 'networkRules' | 'mounts' | 'pauses', unknown>
>;

/** Why a pod must not be made: it would lack a capability that it needs, or nothing would isolate it. */
export function whyCannotStart(pod: NextPod, needs: PodNeeds = {}): DomainError | undefined {
  if (podKindOf(pod) === 'managed') return undefined;
  const { runtimes, pauseTime, autoPausePolicy, pauseStrategy } = pod.blueprint;
  const proxy = runtimes?.find(({ name }) => NETWORK_RUNTIMES.includes(name));
  const pauses = needs.pauses || pauseTime || autoPausePolicy?.pause;
  const demands: [isNeeded: unknown, Capability, action?: string][] = [
    [needs.mutualTls, 'mutualTls'],
    [needs.savedFiles, 'saveFiles', 'start from saved files'],
    [needs.networkRules, 'networkRules'],
    [needs.mounts, 'mounts', 'mount volumes'],
    [allowsContainers(pod.blueprint.template), 'containers'],
    [proxy, 'networkRules', `add the runtime "${proxy?.name}"`],
    [pauses && pauseStrategy?.type !== 'Stop', 'pause', 'pause by itself'],
  ];
  for (const [isNeeded, capability, action] of demands) {
    const limitation = isNeeded ? limitationOf(pod, capability) : undefined;
    if (limitation) return limitation.refusal(action);
  }

  const { mode, secondLayer } = pod.isolation;
  const hasPolicy = secondLayer === 'everywhere' || secondLayer.includes(pod.namespace ?? '');
  if (mode !== 'enforce' || hasPolicy) return undefined;
  return unsupported(
    `Without the node agent only a NetworkPolicy isolates a sandbox, and the install has none for the namespace ${pod.namespace}. List that under \`namespaces\` in the config`,
  );
}
