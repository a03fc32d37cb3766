// The node agent's control API: `POST /v1/pods/<pod UID>/<container>/<wire name>`, with JSON both ways.
// Old and new versions talk during an upgrade, so a wire name or a field is never renamed or removed.
import { z } from 'zod';
import { forcedPauseReason } from '../../../crds/pause.ts';
import { machine, savedState } from '../../../crds/saved-state.ts';
import type { ErrorCode } from '../../platform/errors.ts';
import { MAX_PACKED_BYTES } from '../runtime/readings.ts';
import { Digest, DnsLabel, StateId } from '../saved-state.ts';
import { CallerRules } from './caller-rules.ts';
import { Grant, MAX_NEEDS, Need } from './grants.ts';
import { MAX_MOUNTS, MountPath, SubPath } from './mounts.ts';

const NoRequest = z.object({});
/** Accepts anything, so that a later agent may begin to say more. */
const NoReply = z.custom<void>();

/** A container's ID as a pod's status has it. Parsing gives containerd's own, without the scheme. */
const ContainerId = z
  .string()
  .regex(/^containerd:\/\/[0-9a-f]{64}$/)
  .transform((id) => id.slice('containerd://'.length));

/** A pod's labels and network rules, which its agent is told ahead of the controller's patch. */
export const NetworkUpdate = z.object({
  labels: z.record(z.string(), z.string()),
  rules: CallerRules.optional(),
});
export type NetworkUpdate = z.output<typeof NetworkUpdate>;

const RestoreObstacle = z.object({
  message: z.string(),
  /** The image that the node has to pull first. */
  missingImage: z.string().optional(),
});
/** What holds up a pod's restore. */
export type RestoreObstacle = z.output<typeof RestoreObstacle>;

/** The key that a team's memory images are encrypted with, and the master key that it comes from. */
export const MemoryKey = z.object({ version: z.int(), secret: z.base64() });
export type MemoryKey = z.output<typeof MemoryKey>;

const StateName = z.object({ namespace: DnsLabel, id: StateId });

/** The pod's, which tell the kubelet's lines of /etc/hosts from the sandbox's own. */
const HostAliases = z
  .array(z.object({ ip: z.string(), hostnames: z.array(z.string()).optional() }))
  .default([]);

/** The most pods in one reply of `collectReadings`. */
export const MAX_COLLECTED_PODS = 1000;
const PodUid = z.string().max(64);
/** What `packReadings` has made. */
const PackedReadings = z.string().max(2 * MAX_PACKED_BYTES);

/** Every call that the control plane can make to a node agent. */
export const VERBS = {
  /** Pauses every process, until `thaw`. */
  freeze: { wireName: 'freeze', request: NoRequest, reply: NoReply },

  /** Undoes `freeze`, and ends any save of the paused sandbox. */
  thaw: {
    wireName: 'thaw',
    request: z.object({
      /** If given, the call fails unless this container still runs. */
      containerID: ContainerId.optional(),
    }),
    reply: NoReply,
  },

  /**
   * Tells why the sandbox has to be paused, if it has to. The agent holds it frozen meanwhile.
   * `node_low` is for one that is paused already, and asks it to hibernate if that loses nothing.
   */
  pauseReason: {
    wireName: 'reason',
    request: NoRequest,
    reply: z.enum([...forcedPauseReason.options, 'node_low']).optional(),
  },

  /** Stops a container, unless it has ended already. The pod's `restartPolicy` does the rest. */
  restartContainer: {
    wireName: 'restart',
    request: z.object({ containerID: ContainerId, graceSeconds: z.int().min(0) }),
    reply: NoReply,
  },

  /**
   * Answers once the pod's firewall is that for these labels and rules, or for newer ones. With
   * `rules`, a pod in which they would not hold is refused as `unsupported`.
   */
  applyNetwork: { wireName: 'network', request: NetworkUpdate, reply: NoReply },

  /** Answers once this version of a TrafficPolicy holds for the pod. `unsupported` if it cannot. */
  confirmPolicy: { wireName: 'enforce', request: z.object({ stamp: z.string() }), reply: NoReply },

  /** Mounts helper pods' volumes into the running container. A mount that is there already stays. */
  mount: {
    wireName: 'mount',
    request: z.object({
      containerID: z.string(),
      mounts: z
        .array(
          z.object({
            helperUid: z.string().min(1),
            mountPath: MountPath,
            subPath: SubPath.optional(),
            readOnly: z.boolean().optional(),
          }),
        )
        .max(MAX_MOUNTS),
    }),
    reply: z.object({
      /** The UID of a helper that does not run yet. Without one, all is mounted. */
      waitingFor: z.string().optional(),
    }),
  },

  /**
   * Saves the sandbox to the state store, with what `grant` brings meanwhile. An ID that is
   * complete gives that state again, and one that is under way is joined. It goes on for a while after
   * its caller has hung up.
   */
  save: {
    wireName: 'save',
    request: z.object({
      namespace: DnsLabel,
      id: StateId,
      /** The container's image, as its pod names it. */
      image: z.string(),
      emptyDirs: z.array(DnsLabel),
      hostAliases: HostAliases,
      /** The pod's limit on ephemeral storage, in bytes. */
      diskLimit: z.number().optional(),
      /** Refuses as `overQuota`, and keeps nothing, if the state would be larger once compressed. */
      maxBytes: z.number().optional(),
      /** Refuses a sandbox that is not paused, in place of freezing it. */
      onlyIfPaused: z.boolean(),
      /** Saves nothing, and gives no reply, unless a file was written after this time. */
      onlyIfChangedSince: z.iso.datetime().optional(),
      /** Saves the processes too. If they cannot be, `isRequired` refuses as `unsupported`. */
      memory: z.object({ key: MemoryKey, isRequired: z.boolean() }).optional(),
      /** Answers once the node has its copy, and uploads nothing. A later call without it uploads that copy. */
      onlyOnNode: z.boolean().default(false),
      /** Earlier states of the namespace whose chunks it may use, also those that they have from their own donors. */
      offeredStates: z.array(z.object({ id: StateId, digest: Digest })).default([]),
      /** The states that count towards `maxBytes` if it makes them its donors, since they would otherwise go. */
      chargedStates: z.array(StateId).default([]),
    }),
    reply: savedState.optional(),
  },

  /**
   * Brings a state's processes back in the pod's container, once that runs, with what `grant` brings
   * meanwhile. A second call joins the first, or gives its answer again. It may come before
   * the pod's volume does. Two refusals are final: `unsupported`, and `invalid` for a pod that cannot
   * take this state, such as a member with another image. Any other failure is worth another call.
   */
  restore: {
    wireName: 'restore-processes',
    request: z.object({
      namespace: DnsLabel,
      id: StateId,
      digest: Digest,
      /** Unset if its master key is gone. The memory is then left out. */
      key: MemoryKey.optional(),
      /** Refuses as `unsupported` where the command would otherwise start afresh on the files. */
      requiresMemory: z.boolean(),
      /** Set for a pool's member, which did not start from the state. Its own files and processes are replaced. */
      replaceFiles: z.object({ image: z.string(), emptyDirs: z.array(DnsLabel) }).optional(),
    }),
    reply: z.object({
      /** Why the container's command was started afresh. */
      memoryLeftOut: z.string().optional(),
    }),
  },

  /** Tells what kind of machine the node is, and whether it can save memory. It is for no one pod. */
  describeNode: {
    wireName: 'node',
    request: NoRequest,
    reply: z.object({ machine, whyNoMemory: z.string().optional() }),
  },

  /**
   * Tells what each sandbox on the node uses, by its pod's UID. An amount that is not known yet is
   * absent. It is for no one pod.
   */
  measureSandboxes: {
    wireName: 'measure',
    request: NoRequest,
    reply: z.object({
      pods: z.record(
        z.string(),
        z.object({ cpuMillicores: z.int(), memoryBytes: z.int(), diskBytes: z.int() }).partial(),
      ),
    }),
  },

  /** Gives a pod's logs and metrics, also once it is frozen or gone, until the controller has stored them. */
  readings: {
    wireName: 'readings',
    request: z.object({ podUid: PodUid }),
    reply: PackedReadings.optional(),
  },

  /** Forgets the logs and metrics that are `stored`, and gives those of other pods that are gone. It is for no one pod. */
  collectReadings: {
    wireName: 'collect-readings',
    request: z.object({ stored: z.array(PodUid).max(MAX_COLLECTED_PODS) }),
    reply: z.object({
      pods: z.array(z.object({ uid: PodUid, packed: PackedReadings })).max(MAX_COLLECTED_PODS),
      hasMore: z.boolean(),
    }),
  },

  /** Stops a save as soon as its caller has hung up, where it would wait for another. It is for no one pod. */
  cancelSave: { wireName: 'cancel-save', request: StateName, reply: NoReply },

  /** Removes the node's copies of a state, once no restore is using them. It is for no one pod. */
  forgetState: { wireName: 'forget-state', request: StateName, reply: NoReply },

  /**
   * Answers the last reply's needs for a save or a restore of this state, and waits for the next.
   * It may come before the pod's volume does. After a while it replies with none.
   */
  grant: {
    wireName: 'grant',
    request: z.object({ stateId: StateId, grants: z.array(Grant).max(MAX_NEEDS) }),
    reply: z.object({ needs: z.array(Need).max(MAX_NEEDS) }),
  },

  /** Pushes a container's image, with its changes as one more layer, to a registry. */
  commit: {
    wireName: 'commit',
    request: z.object({
      namespace: DnsLabel,
      container: DnsLabel,
      /** The container's image, as its pod names it. */
      image: z.string(),
      /** The pod's limit on ephemeral storage, in bytes. */
      diskLimit: z.number().optional(),
      /** The name to push. */
      target: z.string(),
      /** A dockerconfigjson. */
      auth: z.string().optional(),
    }),
    reply: z.union([z.object({ digest: z.string() }), z.object({ pushFailure: z.string() })]),
  },

  /** Tells what holds up the restore of a pod that starts from a saved state, if anything does. */
  restoreObstacle: { wireName: 'obstacle', request: NoRequest, reply: RestoreObstacle.optional() },
} as const satisfies Record<string, { wireName: string; request: z.ZodType; reply: z.ZodType }>;

/** The name of a call to the node agent. */
export type Verb = keyof typeof VERBS;
/** The verbs that act on a node, and on no one pod. */
export const NODE_VERBS = [
  'describeNode',
  'measureSandboxes',
  'readings',
  'collectReadings',
  'cancelSave',
  'forgetState',
] as const;
export type NodeVerb = (typeof NODE_VERBS)[number];
/** A verb that acts on one sandbox's pod. */
export type PodVerb = Exclude<Verb, NodeVerb>;
/** A verb's request as its caller writes it. */
export type VerbInput<V extends Verb> = z.input<(typeof VERBS)[V]['request']>;
/** A verb's request as its handler gets it: checked, and with its defaults. */
export type VerbRequest<V extends Verb> = z.output<(typeof VERBS)[V]['request']>;
/** What a verb's handler returns, and its caller gets. */
export type VerbReply<V extends Verb> = z.output<(typeof VERBS)[V]['reply']>;

/** The body of a response: `result` with the status 200, and else `message`, with a refusal's `code`. */
export interface VerbResponse {
  readonly result?: unknown;
  readonly code?: ErrorCode;
  readonly message?: string;
}

/** The path of a verb on one container of a pod. */
export const verbPath = (podUid: string, container: string, verb: PodVerb): string =>
  `/v1/pods/${podUid}/${container}/${VERBS[verb].wireName}`;

/** The path of a verb on a node. */
export const nodeVerbPath = (verb: NodeVerb): string => `/v1/${VERBS[verb].wireName}`;
