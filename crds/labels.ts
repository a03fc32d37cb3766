/** The keys of labels. Those under `agents.kruise.io` mean what they do in OpenKruise Agents. */
export const LABEL = {
  sandboxId: 'agents.kruise.io/sandbox-id',
  pool: 'agents.kruise.io/sandbox-pool',
  template: 'agents.kruise.io/sandbox-template',
  templateHash: 'agents.kruise.io/template-hash',
  claimed: 'agents.kruise.io/sandbox-claimed',
  reservedFailed: 'agents.kruise.io/reserved-failed-sandbox',
  claimName: 'agents.kruise.io/claim-name',
  updateOps: 'agents.kruise.io/update-ops',
  upgradeFailed: 'agents.kruise.io/upgrade-failed',
  owner: 'agents.kruise.io/owner',
  claimId: 'sandbar.dev/claim-id',
  /** On a SandboxSet: the ID of the API key that has asked for its members, and whose quota they count against. */
  poolOwner: 'sandbar.dev/pool-owner',
  // On Checkpoints.
  checkpointId: 'agents.kruise.io/checkpoint-id',
  checkpointType: 'agents.kruise.io/checkpoint-type',
  sandboxUid: 'agents.kruise.io/sandbox-uid',
  /** What the owner of an E2B snapshot calls it: its name, or else its ID. */
  snapshot: 'sandbar.dev/snapshot',
  /** On the PersistentVolumeClaim of an E2B volume: the version of its record. */
  volume: 'sandbar.dev/volume',
  /** `true` on the Secrets and the ConfigMap that the controller makes under a name that others may use too. A purge takes them. */
  generated: 'sandbar.dev/generated',
  // On what template builds make.
  /** The team whose build it was. */
  builtBy: 'sandbar.dev/built-by',
  builtTemplate: 'sandbar.dev/built-template',
  builtTag: 'sandbar.dev/built-tag',
  /** `true` on each tag of a template that its team has published. */
  published: 'sandbar.dev/published',
  /** On a Checkpoint: which steps its files are the result of. */
  buildCache: 'sandbar.dev/build-cache',
  /** `true` on the pod that a build runs in. */
  building: 'sandbar.dev/building',
  // On pods.
  createdBy: 'agents.kruise.io/created-by',
  sandboxName: 'agents.kruise.io/sandbox-name',
  podTemplateHash: 'pod-template-hash',
  /** `true` on the pod of a sandbox in use that holds nothing to save. The controller keeps it. */
  unguarded: 'sandbar.dev/unguarded',
  /** On a Node: `true` or `false` says whether it has user namespaces, where its status misleads. */
  userNamespaces: 'sandbar.dev/user-namespaces',
  /** On a pod that holds a volume: the UID of the sandbox's pod that it is for. */
  mountHelper: 'sandbar.dev/mount-helper',
  /** On a PersistentVolume and its claim: the UID of the volume that they stand in for. */
  mountTwin: 'sandbar.dev/mount-twin',
  /** `true` on a Secret that the SandboxClaims of its namespace may name. */
  forClaims: 'sandbar.dev/for-claims',
  /** On the PodDisruptionBudgets that the controller keeps. */
  budget: 'sandbar.dev/budget',
} as const;

/**
 * The keys of annotations. Those under `agents.kruise.io` mean what they do in OpenKruise Agents.
 */
export const ANNOTATION = {
  owner: 'agents.kruise.io/owner',
  lock: 'agents.kruise.io/lock',
  claimedAt: 'agents.kruise.io/claim-timestamp',
  accessToken: 'agents.kruise.io/runtime-access-token',
  /** In place of that: the `<Secret>/<entry>` that the token derives from. */
  accessTokenKey: 'sandbar.dev/access-token-key',
  /** What OpenKruise sent to `/init`, as JSON. */
  initRequest: 'agents.kruise.io/init-runtime-request',
  cleanupEnabled: 'agents.kruise.io/cleanup-enabled',
  cleanup: 'agents.kruise.io/cleanup',
  cleanupRetain: 'agents.kruise.io/cleanup-retain-on-failure',
  retention: 'agents.kruise.io/reserve-paused-sandbox-duration',
  /** `true` makes the gateway demand a traffic token on every port. */
  jwtAuth: 'security.agents.kruise.io/enable-jwt-auth',
  /** A number that goes into each traffic token. Raising it revokes those that have a lower one. */
  trafficTokenSerial: 'sandbar.dev/traffic-token-serial',
  /** A name that goes into the sandbox's identity token. */
  agentName: 'security.agents.kruise.io/agent-name',
  /** The claim's record, as JSON. */
  claim: 'sandbar.dev/claim',
  /** On a sandbox that was started for one claim, and its pod: the labels that the claim will add, as JSON. */
  claimLabels: 'sandbar.dev/claim-labels',
  /** `true` on such a sandbox if that claim brings network rules or mounts, which restored processes need. */
  awaitsClaim: 'sandbar.dev/awaits-claim',
  /** A W3C `traceparent`: the trace that the object's creation belongs to. */
  traceContext: 'agents.kruise.io/trace-context',
  /** The UID of the last pod whose eviction began a hibernation. */
  evictedPod: 'sandbar.dev/evicted-pod',
  /** `move` or `release`: what becomes of the sandbox of that pod. It goes once that is done. */
  evacuation: 'sandbar.dev/evacuation',
  /** `true` makes this pause release the pod, and keep only the files. */
  hibernate: 'sandbar.dev/hibernate',
  /** Why Sandbar paused it to keep its files: a key of `FORCED_PAUSES`. It goes after the resume. */
  pauseReason: 'sandbar.dev/pause-reason',
  /** `pause` or `kill`, and the sandbox's ID, if an operator did that to another key's sandbox. */
  byOperator: 'sandbar.dev/by-operator',
  /** The seconds that it had left when it was paused under `/team` or `/admin`, for a resume there. */
  timeLeft: 'sandbar.dev/time-left',
  /** `false`, in each pause that nobody asks for, releases the pod and keeps only the files. */
  autoPauseMemory: 'sandbar.dev/auto-pause-memory',
  /** When it was last used. A gateway writes it to head off an idle pause, and a build to keep what it reuses. */
  usedAt: 'sandbar.dev/used-at',
  /** That this was the nth sandbox that its SandboxClaim delivered. */
  delivery: 'sandbar.dev/delivery',
  /** What makes the ID of a recycled sandbox differ from its last. */
  idSalt: 'sandbar.dev/id-salt',
  /** The IDs of containers to restart, joined by commas. */
  restart: 'sandbar.dev/restart',
  /** How many members in a row died young in this member's place. */
  failedStarts: 'sandbar.dev/failed-starts',
  /** The SandboxUpdateOps that last began on it. Its label has only the name, which can be reused. */
  updateUid: 'sandbar.dev/update-uid',
  /** `Succeeded`, or why that operation's patch was refused. */
  updateOutcome: 'sandbar.dev/update-outcome',
  /** `true` lets an upgrade resume a paused sandbox. */
  upgradeResume: 'agents.kruise.io/upgrade-resume-trigger',
  /** OpenKruise's own record of a caller's rules. It is refused, since nothing would enforce it. */
  securityRules: 'agents.kruise.io/security-rules',
  /** The Checkpoint, by ID or name, whose files the sandbox starts with. */
  restoreFrom: 'agents.kruise.io/restore-from',
  /** OpenKruise's own record of a claim's mounts. It is refused too. */
  csiVolumes: 'e2b.agents.kruise.io/csi-volume-config',
  /** A node selector for a sandbox that is made for a claim with volumes. */
  placement: 'sandbar.dev/placement',
  // On Checkpoints.
  sandboxId: 'agents.kruise.io/sandbox-id',
  snapshot: 'sandbar.dev/snapshot',
  /** On the SandboxSet of a built template. */
  build: 'sandbar.dev/build',
  /** On a SandboxSet that an API key has sized: its record, as JSON. */
  keyPool: 'sandbar.dev/key-pool',
  /** On a team's warm pool of a shared template: which one it follows, as JSON. */
  sharedTemplate: 'sandbar.dev/shared-template',
  /** On a cached step: the ID of the build that saved it. */
  savedByBuild: 'sandbar.dev/saved-by-build',
  /** On a build's finished files: the version of the master key that sealed its variables. */
  variablesKeyVersion: 'sandbar.dev/variables-key-version',
  /** On a build's finished files: `true` or `false` says whether they have a start or a ready command. */
  hasStart: 'sandbar.dev/has-start',
  // On pods and their templates.
  /** The E2B template, where that is not the pool's name. */
  templateId: 'sandbar.dev/template-id',
  initKeyVersion: 'sandbar.dev/init-key-version',
  /** `true` if its runtime speaks mutual TLS. */
  mutualTls: 'sandbar.dev/mutual-tls',
  /** `true` lets anyone delete or evict the pod. */
  unguarded: 'sandbar.dev/unguarded',
  /** The most processes and threads in the pod. */
  maxProcesses: 'sandbar.dev/max-processes',
  /** The most files, folders and links that the pod may make. */
  maxInodes: 'sandbar.dev/max-inodes',
  /** `true` lets the sandbox run containers and mount FUSE. It takes the privilege `containers`. */
  containers: 'sandbar.dev/containers',
  envdVersion: 'sandbar.dev/envd-version',
  /** Which template the pod was last given, as JSON. */
  applied: 'sandbar.dev/applied',
  /** On a Secret: the SHA-256 of the certificate that the controller last put in it. */
  issuedDigest: 'sandbar.dev/issued-digest',
  // On mount helpers.
  /** The `<namespace>/<name>` of the sandbox. */
  mountsFor: 'sandbar.dev/mounts-for',
  mountMac: 'sandbar.dev/mount-mac',
  /** On a PersistentVolume: the teams that may mount it. */
  mountableBy: 'sandbar.dev/mountable-by',
  /** Why the pod has no user namespace. */
  noUserNamespace: 'sandbar.dev/no-user-namespace',
  /** `true` if OpenKruise made the pod. */
  adopted: 'sandbar.dev/adopted',
} as const;

/** The annotations that node autoscalers read on a pod. */
export const AUTOSCALER_HINT = {
  /** Without `true`, the Cluster Autoscaler keeps the node of any pod that a custom resource owns. */
  safeToEvict: 'cluster-autoscaler.kubernetes.io/safe-to-evict',
  doNotDisrupt: 'karpenter.sh/do-not-disrupt',
} as const;

/** The annotation for a pod of ours that is made again when it is needed. */
export const SAFE_TO_EVICT = { [AUTOSCALER_HINT.safeToEvict]: 'true' };

/** The names of finalizers. */
export const FINALIZER = {
  checkpoint: 'agents.kruise.io/checkpoint',
  updateOps: 'agents.kruise.io/sandboxupdateops-protection',
  // Only OpenKruise sets these.
  paused: 'agents.kruise.io/sandbox',
  commit: 'agents.kruise.io/commit',
} as const;

/** Selects every sandbox's pod. */
export const SANDBOX_PODS = `${LABEL.createdBy}=sandbox`;

/** The ConfigMap that ties an install to its store. */
export const STORE_BINDING = 'sandbar-store';

/** Annotations about saved state. */
export const STATE_ANNOTATION = {
  /** On a Checkpoint or a hibernated Sandbox: what it needs of its status to come back from an export. */
  statusBackup: 'sandbar.dev/status-backup',
  /** `true` on a snapshot's Checkpoint whose source is to end once the snapshot is kept. */
  endsSource: 'sandbar.dev/ends-source',
  /** `true` on the template of a volume claim, or in a create's metadata: a clone may get it empty. */
  emptyInClones: 'sandbar.dev/empty-in-clones',
  /** On a clone, or in its create's metadata: `true` demands its Checkpoint's processes, and `false` takes only the files. */
  restoreMemory: 'sandbar.dev/restore-memory',
  /** `true` on a fork's Checkpoint, which is then not uploaded. Taking it off has it uploaded after all. */
  onlyOnNode: 'sandbar.dev/only-on-node',
  /** On a Sandbox: the name of the Checkpoint of a slow fork or snapshot, which a retry may join. */
  slowSave: 'sandbar.dev/slow-save',
  /** On that Checkpoint: a hash of the call that made it. */
  call: 'sandbar.dev/call',
  /** `true` on that Checkpoint once its caller has hung up. */
  abandoned: 'sandbar.dev/abandoned',
} as const;

/**
 * The labels of the ConfigMaps that record what happened in an install. Each has its format's version.
 * A purge takes them, or the next install in that namespace would take them for its own.
 */
export const RECORD_LABEL = {
  events: 'sandbar.dev/events',
  eventArchive: 'sandbar.dev/event-archive',
  build: 'sandbar.dev/build-record',
  deletedKey: 'sandbar.dev/deleted-key',
  person: 'sandbar.dev/person',
  team: 'sandbar.dev/team-settings',
  quotaHolds: 'sandbar.dev/quota-holds',
  audit: 'sandbar.dev/audit',
  usage: 'sandbar.dev/usage',
} as const;

/**
 * The labels of the ConfigMaps that keep users' data sealed with the master key. Each has its format's
 * version. No new master key is made while one of these exists, so a purge takes them with the key.
 */
export const SEALED_LABEL = {
  callerSecret: 'sandbar.dev/caller-secret',
  webhook: 'sandbar.dev/webhook',
} as const;
