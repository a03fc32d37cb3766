import { LABEL } from '../../crds/labels.ts';
import { NAMES } from '../../crds/names.ts';
import type { Sandbox } from '../../crds/sandbox.ts';
import type { SecurityProfile } from '../../crds/security-profile.ts';
import type { ControllerSettings } from '../../crds/settings.ts';
import type { TrafficPolicy } from '../../crds/traffic-policy.ts';
import { LOGIN_OWNER_LABEL } from '../domain/builds/build.ts';
import { BUILD_RECORDS } from '../domain/builds/records.ts';
import { OOM_EVENTS_SELECTOR } from '../domain/events/event.ts';
import { EventHistory } from '../domain/events/history.ts';
import { webhookAddressFilter, WEBHOOKS_SELECTOR } from '../domain/events/webhook.ts';
import {
  AUTOSCALERS,
  COMMITS,
  GLOBAL_SECURITY_PROFILES,
  GLOBAL_TRAFFIC_POLICIES,
  SANDBOX_CLAIMS,
  SECURITY_PROFILES,
  TRAFFIC_POLICIES,
  UPDATE_OPS,
} from '../domain/kinds.ts';
import { poolsBeside } from '../domain/quota/key-pools.ts';
import { PAUSE_NEEDED_SELECTOR } from '../domain/sandbox/forced-pause.ts';
import { BY_TEMPLATE } from '../domain/sandbox/blueprint.ts';
import { capabilitySettingsOf } from '../domain/sandbox/capabilities.ts';
import type { ResumeMetered } from '../domain/sandbox/metered-resume.ts';
import { NodeMachines } from '../domain/saved-state/node-machines.ts';
import { ALL_VOLUMES, VOLUMES } from '../domain/volume.ts';
import {
  changesOf,
  isAddition,
  isSpecChange,
  keysOf,
  type ControllerHost,
  type ObjectChange,
} from '../platform/controller/builder.ts';
import { Jobs } from '../platform/controller/jobs.ts';
import { Trigger } from '../platform/controller/queue.ts';
import {
  CONFIG_MAPS,
  DISRUPTION_BUDGETS,
  EVENTS,
  keyOf,
  LIMIT_RANGES,
  MUTATING_WEBHOOKS,
  NETWORK_POLICIES,
  NODES,
  PERSISTENT_VOLUMES,
  PODS,
  RUNTIME_CLASSES,
  SECRETS,
  VALIDATING_WEBHOOKS,
  VOLUME_CLAIMS,
  type Key,
  type KubeObject,
  type Secret,
  type Pod,
} from '../platform/kube/resources.ts';
import type { Store } from '../platform/kube/store.ts';
import {
  AFTER_CLAIM_MS,
  deferFreshClaims,
  isDeferrable,
  refillAfterClones,
  refillDelayMs,
} from './after-claim.ts';
import { AutoPauser } from './auto-pause/reconcile.ts';
import { DemandTracker } from './autoscaler/demand.ts';
import {
  autoscalerDelayMs,
  AUTOSCALERS_BY_POOL,
  reconcileAutoscaler,
  rivalsOf,
} from './autoscaler/reconcile.ts';
import { openBuildDeps, reconcileBuild } from './builds/reconcile.ts';
import {
  BY_BUILDING_TEAM,
  BY_CACHING_TEAM,
  expireCachedSteps,
  expireLogin,
  expireRecords,
} from './builds/retention.ts';
import { BY_AWAITED, BY_REFERENCE, clonesAwaiting } from './checkpoint/clones.ts';
import { reconcileCheckpoint, UNFINISHED_BY_SOURCE } from './checkpoint/reconcile.ts';
import { sandboxClaimReconciler } from './claim/reconcile.ts';
import { WHOLE_STORE, type StateCollector } from './collect/collector.ts';
import {
  newlySavedStates,
  onlyIn,
  STATES_OF_CHECKPOINT,
  STATES_OF_SANDBOX,
} from './collect/references.ts';
import { reconcileCommit, UNFINISHED_COMMITS_BY_POD } from './commit.ts';
import {
  helperBudgetKey,
  reconcileBudget,
  reconcileEvictionPolicy,
  sandboxBudgetKey,
} from './disruption/guards.ts';
import { forcedPauseReconciler } from './disruption/forced-pauses.ts';
import { evacuationReconciler, isDepartureChange } from './disruption/nodes.ts';
import { onNewEvents, webhookReconciler } from './event-journal/deliveries.ts';
import { ReadingsBudget } from './event-journal/readings-budget.ts';
import { ReadingsCollector } from './event-journal/readings-collector.ts';
import { LifecycleRecorder } from './event-journal/recorder.ts';
import { identityReconciler } from './identity-tokens.ts';
import { reconcileControlKeys, reconcileEgressCa } from './keys/published.ts';
import { keyRotationOf, reconcileSigningKeys } from './keys/rotation.ts';
import { measurePools } from './metrics/pools.ts';
import { measureSandboxes } from './metrics/sandboxes.ts';
import { servedKeyOf } from './mounts/helper.ts';
import { involvesMounts, podInvolvesMounts, reconcileMounts } from './mounts/reconcile.ts';
import { TWIN_LINGER_MS, VolumeTwins } from './mounts/twins.ts';
import {
  hasOpenAddress,
  isAddressChange,
  IsolationView,
  reconcileAddresses,
} from './network/addresses.ts';
import { PeerResolver } from './network/peers.ts';
import { refuseSecurityProfile } from './network/programmed.ts';
import {
  policiesSelecting,
  POLICY_GATHER_MS,
  reconcileTrafficPolicy,
} from './network/reconcile.ts';
import { networkPolicySync, POLICY_UID_LABEL } from './network/second-layer.ts';
import { gatherMs, owningPools, poolReconciler } from './pool/reconcile.ts';
import { reconcileReservations } from './reservations.ts';
import { reconcileRestore, RESTORE_LOOK_EVERY_MS } from './restore.ts';
import type { SandboxReconcilerDeps } from './sandbox/deps.ts';
import { reconcileSandbox } from './sandbox/reconcile.ts';
import { RestoreJobs } from './sandbox/restore-jobs.ts';
import { withCreateTrace } from './sandbox/trace.ts';
import { reconcileRestoreGrants } from './saved-state/grants.ts';
import {
  COPIES_OF_CHECKPOINT,
  COPIES_OF_SANDBOX,
  COPY_SETTLE_MS,
  NodeCopies,
} from './saved-state/node-copies.ts';
import { restoredFrom } from './saved-state/restored-pod.ts';
import { operationsAffectedBy, UPDATE_GATHER_MS, updateReconciler } from './update/reconcile.ts';
import { UsageRecorder } from './usage/recorder.ts';
import { involvesSavedState, storedBytesReconciler } from './usage/stored-bytes.ts';
import { reconcileCertificate } from './webhook/certificate.ts';

// Every controller: what it watches, and which replicas may run it. The reconcilers are in the files
// beside this one.
//
// `watch` shares one cache for each kind and selector. Two groups of kinds have several selectors on
// purpose. ConfigMaps and Secrets are watched by name or label, so that we hold none of other people's
// and RBAC can grant just ours. Pods are watched by label or namespace, so that we hold only those of
// sandboxes, of mount helpers and of our own services, and not the whole cluster's.

/** All that the leader's controllers are given. Each passes on to its reconciler what that uses. */
interface LeaderDeps extends Omit<
  SandboxReconcilerDeps,
  | 'jobs'
  | 'restores'
  | 'limitRanges'
  | 'nodes'
  | 'machines'
  | 'runtimeClasses'
  | 'keepsPlainSecrets'
> {
  readonly resumeMetered: ResumeMetered;
  readonly settings: ControllerSettings;
  /** Holds the webhook's certificate. Every replica has this cache, so it outlives the term. */
  readonly certificates: Store<Secret>;
  /** Unset without node agents, where there is no state store. */
  readonly collector?: StateCollector;
}

/** Starts one or more controllers, and resolves once their caches are full. */
type Start = (host: ControllerHost, deps: LeaderDeps) => Promise<void> | void;

/** The controllers of sandboxes and of the kinds around them. They need nothing else of an install. */
export const RESOURCE_CONTROLLERS: readonly Start[] = [
  startPools,
  startSandboxes,
  startIdentityTokens,
  startAutoPause,
  startCheckpoints,
  startEvacuation,
  startForcedPauses,
  startMounts,
  startEvictionGuards,
  startSandboxClaims,
  startCommits,
  startAutoscalers,
  startUpdates,
];

const LEADER_CONTROLLERS: readonly Start[] = [
  // These come first, since other services wait for what they publish.
  startSigningKeys,
  startControlKeys,
  startEgressCa,
  // It accepts the state store, and must hear of each save, so it precedes all that saves.
  startStateCollector,
  startSecurityProfiles,
  startNetwork,
  startLifecycleEvents,
  startUsage,
  ...RESOURCE_CONTROLLERS,
  startRestores,
  startNodeCopies,
  startBuilds,
  startWebhookCertificate,
];

/** Starts a leader's controllers, one after another. They run until the host's signal fires. */
export async function startControllers(
  host: ControllerHost,
  deps: LeaderDeps,
  controllers = LEADER_CONTROLLERS,
): Promise<void> {
  for (const start of controllers) await start(host, deps);
}

/** Every replica runs this one, since the pod that is being replaced may be the leader's. */
export async function startReservations(
  { controller, watch }: ControllerHost<'everyReplica'>,
  namespace: string,
): Promise<void> {
  const pods = await watch(PODS, { namespace });
  controller('reservations', { scope: 'everyReplica' })
    .forKey(namespace)
    .resyncsOn(pods)
    .run(() => reconcileReservations(pods));
}

/** A pool's guard against overshoot rests on seeing its own writes, so each pool needs one owner. */
function startPools({ controller, signal }: ControllerHost, deps: LeaderDeps): void {
  const { pools, templates, sandboxes, settings } = deps;
  const gather = (pool: Key): number => gatherMs(pools.get(pool));
  const sharingRoom = (sandbox: Sandbox): Key[] => keysOf(poolsBeside(deps, sandbox));
  measurePools(deps, signal);
  controller('sandboxset', { scope: 'sharded', workers: settings.SANDBOX_SET_WORKERS })
    .for(pools, { afterMs: (change) => (isSpecChange(change) ? 0 : gatherMs(change.next)) })
    .watches(templates, (template) => keysOf(pools.find(BY_TEMPLATE, keyOf(template))))
    .watches(templates, (_, { previous }) => owningPools(previous), {
      afterMs: (_, pool) => gather(pool),
    })
    .watches(sandboxes, (_, { next, previous }) => owningPools(next, previous), {
      afterMs: (change, pool) => Math.max(gather(pool), refillDelayMs(change)),
    })
    .handles(sandboxes, refillAfterClones())
    // The sandboxes of a key and its team decide how much room its pools have.
    .watches(sandboxes, sharingRoom, { afterMs: AFTER_CLAIM_MS, replay: false })
    .run(poolReconciler(deps));
}

async function startSandboxes(
  { controller, watch, signal }: ControllerHost,
  given: LeaderDeps,
): Promise<void> {
  const [limitRanges, nodes, runtimeClasses] = await Promise.all([
    watch(LIMIT_RANGES),
    watch(NODES),
    watch(RUNTIME_CLASSES),
  ]);
  const deps = {
    ...given,
    jobs: new Jobs(signal),
    restores: new RestoreJobs(signal),
    limitRanges,
    nodes,
    machines: new NodeMachines(given.agents),
    runtimeClasses,
    keepsPlainSecrets: given.settings.KEEP_PLAIN_KEYS,
  };
  const { sandboxes, pods, templates, checkpoints, policies, jobs, settings } = deps;
  measureSandboxes(sandboxes, signal);
  controller('sandbox', { scope: 'sharded', workers: settings.SANDBOX_WORKERS })
    .for(sandboxes, { when: (change) => !isDeferrable(change) })
    .handles(sandboxes, deferFreshClaims())
    .for(pods)
    .watches(templates, (template) => keysOf(sandboxes.find(BY_TEMPLATE, keyOf(template))))
    .watches(checkpoints, (checkpoint) => keysOf(clonesAwaiting(deps, checkpoint)))
    .triggeredBy(jobs)
    .triggeredBy(deps.restores)
    .resyncsOn(changesOf(policies, () => capabilitySettingsOf(policies.isolation)))
    .run(withCreateTrace(deps, (key) => reconcileSandbox(deps, key)));
}

/** A Checkpoint writes its source's status, so it belongs on that Sandbox's shard. */
async function startCheckpoints(
  { controller, watch, signal }: ControllerHost,
  given: LeaderDeps,
): Promise<void> {
  const deps = { ...given, limitRanges: await watch(LIMIT_RANGES) };
  const { checkpoints, sandboxes, pods } = deps;
  const saves = new Jobs(signal);
  const unfinishedOf = (source: KubeObject) =>
    keysOf(checkpoints.find(UNFINISHED_BY_SOURCE, keyOf(source)));
  const awaitedBy = (clone: Sandbox) =>
    BY_AWAITED(clone).flatMap((reference) => keysOf(checkpoints.find(BY_REFERENCE, reference)));
  controller('checkpoint', { scope: 'sharded', workers: 20 })
    .for(checkpoints)
    .watches(pods, unfinishedOf)
    .watches(sandboxes, unfinishedOf)
    .watches(sandboxes, (_, { previous }) => (previous ? awaitedBy(previous) : []))
    .triggeredBy(saves)
    .run((key) => reconcileCheckpoint(deps, saves, key));
}

function startRestores({ controller, signal }: ControllerHost, deps: LeaderDeps): void {
  const { kube, agents, pods, stateStore } = deps;
  const jobs = new Jobs(signal);
  controller('restore-grants', { scope: 'sharded' })
    .for(pods, {
      when: ({ next, previous }) => [next, previous].some((pod) => pod && restoredFrom(pod)),
    })
    .run((key) => reconcileRestoreGrants({ agents, stateStore, pods, jobs }, key));
  controller('restore', { scope: 'sharded', workers: 20 })
    .for(pods, {
      when: ({ next }) => !!next && !!restoredFrom(next),
      afterMs: RESTORE_LOOK_EVERY_MS,
    })
    .run((key) => reconcileRestore({ kube, agents, pods }, key));
}

export function startIdentityTokens({ controller }: ControllerHost, deps: LeaderDeps): void {
  controller('identity-tokens', { scope: 'sharded', workers: 32 })
    .for(deps.sandboxes)
    .run(identityReconciler(deps));
}

function startAutoPause({ controller }: ControllerHost, deps: LeaderDeps): void {
  const pauser = new AutoPauser(deps);
  controller('sleep', { scope: 'sharded', workers: 64 })
    .watches(deps.sandboxes, (sandbox, change) => pauser.track(sandbox, change))
    .watches(deps.templates, (template) => pauser.trackUsersOf(template))
    .triggeredBy(pauser.probeEnded)
    .run((key) => pauser.reconcile(key));
}

/** A singleton, since a node has sandboxes of every shard. */
/** A singleton, since a copy may go only if no object at all has a use for it. */
function startNodeCopies(
  { controller }: ControllerHost,
  { sandboxes, checkpoints, agents }: LeaderDeps,
): void {
  const settled = { afterMs: COPY_SETTLE_MS, replay: false };
  const copies = new NodeCopies({ sandboxes, checkpoints, agents });
  controller('node-copy', { scope: 'singleton', workers: 8 })
    .watches(
      sandboxes,
      (_, { previous, next }) => onlyIn(COPIES_OF_SANDBOX, previous, next),
      settled,
    )
    .watches(
      checkpoints,
      (_, { previous, next }) => onlyIn(COPIES_OF_CHECKPOINT, previous, next),
      settled,
    )
    .run((key) => copies.reconcile(key));
}

async function startEvacuation(
  { controller, watch }: ControllerHost,
  { kube, pods, sandboxes, events }: LeaderDeps,
): Promise<void> {
  const nodes = await watch(NODES);
  controller('node-evacuation', { scope: 'singleton', workers: 8 })
    .for(nodes, { when: isDepartureChange })
    .run(evacuationReconciler({ kube, nodes, pods, sandboxes, events }));
}

async function startForcedPauses(
  { controller, watch }: ControllerHost,
  { kube, sandboxes, pods, agents }: LeaderDeps,
): Promise<void> {
  const requests = await watch(EVENTS, { fieldSelector: PAUSE_NEEDED_SELECTOR });
  controller('forced-pause', { scope: 'sharded', workers: 16 })
    .watches(requests, ({ metadata, involvedObject }) => [
      `${metadata.namespace}/${involvedObject.name}`,
    ])
    .run(forcedPauseReconciler({ kube, sandboxes, pods, agents }));
}

const MOUNT_HELPERS = { labelSelector: LABEL.mountHelper };

/** Singletons, since sandboxes share twins and ask for them in memory. */
async function startMounts(
  { controller, watch }: ControllerHost,
  given: LeaderDeps,
): Promise<void> {
  const { kube, sandboxes, pods, systemNamespace: namespace } = given;
  const [helpers, volumes, claims] = await Promise.all([
    watch(PODS, MOUNT_HELPERS),
    watch(PERSISTENT_VOLUMES, { labelSelector: LABEL.mountTwin }),
    watch(VOLUME_CLAIMS, { namespace, labelSelector: LABEL.mountTwin }),
  ]);
  const twins = new VolumeTwins(kube, namespace, volumes, claims, helpers);
  const twinName = ({ metadata }: KubeObject) => [metadata.name];
  // A new leader waits for the sandboxes to ask for their twins again.
  const afterMs = ({ isReplay }: ObjectChange<KubeObject>) => (isReplay ? TWIN_LINGER_MS : 0);
  controller('volume-twins', { scope: 'singleton', workers: 10 })
    .watches(volumes, twinName, { afterMs })
    .watches(claims, twinName, { afterMs })
    .watches(helpers, (helper) => twins.mountedBy(helper), { when: ({ next }) => !next })
    .triggeredBy(twins.requested)
    .run((name) => twins.reconcile(name));

  const deps = { ...given, helpers, twins };
  // Each worker spends most of its time waiting for a node.
  controller('mounts', { scope: 'singleton', workers: 500 })
    .for(sandboxes, { when: ({ next }) => involvesMounts(next) })
    .for(pods, { when: ({ object }) => podInvolvesMounts(deps, object) })
    .watches(helpers, (helper) => [servedKeyOf(helper) ?? []].flat())
    .run((key) => reconcileMounts(deps, key));
}

/** Singletons, since each guard covers a whole namespace or the whole cluster. */
async function startEvictionGuards(
  { controller, watch }: ControllerHost,
  { kube, sandboxes, systemNamespace }: LeaderDeps,
): Promise<void> {
  const [mountHelpers, webhooks, budgets] = await Promise.all([
    watch(PODS, MOUNT_HELPERS),
    watch(VALIDATING_WEBHOOKS, { name: NAMES.webhook }),
    watch(DISRUPTION_BUDGETS, { labelSelector: LABEL.budget }),
  ]);
  const deps = { kube, systemNamespace, webhooks, budgets, sandboxes, mountHelpers };
  controller('disruption-budget', { scope: 'singleton', workers: 2 })
    .for(budgets, { when: isSpecChange, replay: false })
    .watches(sandboxes, (sandbox) => [sandboxBudgetKey(sandbox)], { when: isAddition })
    .watches(mountHelpers, (helper) => [helperBudgetKey(helper)], { when: isAddition })
    .resyncsOn(webhooks)
    .run((key) => reconcileBudget(deps, key));

  controller('eviction-policy', { scope: 'singleton' })
    .forKey(`/${NAMES.webhook}`)
    .resyncsOn(webhooks)
    .run(() => reconcileEvictionPolicy(deps));
}

async function startSandboxClaims(
  { controller, watch, signal }: ControllerHost,
  deps: LeaderDeps,
): Promise<void> {
  const sandboxClaims = await watch(SANDBOX_CLAIMS);
  const attemptEnded = new Trigger();
  controller('sandboxclaim', { scope: 'sharded', workers: 50 })
    .for(sandboxClaims)
    .triggeredBy(attemptEnded)
    .run(sandboxClaimReconciler({ ...deps, sandboxClaims, attemptEnded }, signal));
}

async function startCommits(
  { controller, watch, signal }: ControllerHost,
  { kube, sandboxes, pods, agents, events }: LeaderDeps,
): Promise<void> {
  const commits = await watch(COMMITS);
  const pushes = new Jobs(signal);
  controller('commit', { scope: 'sharded', workers: 10 })
    .for(commits)
    .watches(pods, (pod) => keysOf(commits.find(UNFINISHED_COMMITS_BY_POD, keyOf(pod))))
    .triggeredBy(pushes)
    .run((key) => reconcileCommit({ kube, commits, pushes, sandboxes, pods, agents, events }, key));
}

/** What builds delete depends on every pool and sandbox. */
export async function startBuilds(host: ControllerHost, given: LeaderDeps): Promise<void> {
  const { controller } = host;
  const { settings } = given;
  if (!settings.BUILDS) return;
  const deps = await openBuildDeps(host, given, settings, settings.BUILDS);
  controller('build', { scope: 'singleton', workers: 10 })
    .for(deps.builds)
    .triggeredBy(deps.jobs)
    .run((key) => reconcileBuild(deps, key));

  // A run looks at all that a team has, and nothing here is urgent.
  const gathered = { afterMs: 5000 };
  controller('build-records', { scope: 'singleton' })
    .watches(deps.builds, BY_BUILDING_TEAM, gathered)
    .run((team) => expireRecords(deps, team, Date.now()));
  controller('build-cache', { scope: 'singleton' })
    .watches(deps.checkpoints, BY_CACHING_TEAM, gathered)
    .run((team) => expireCachedSteps(deps, team, Date.now()));
  controller('registry-login', { scope: 'singleton' })
    .for(deps.templates, { when: ({ next }) => !!next?.metadata.labels?.[LOGIN_OWNER_LABEL] })
    .run((key) => expireLogin(deps, key, Date.now()));
}

/** An autoscaler counts its pool's members, so it belongs on that pool's shard. */
async function startAutoscalers(
  { controller, watch }: ControllerHost,
  { pools, sandboxes, events }: LeaderDeps,
): Promise<void> {
  const autoscalers = await watch(AUTOSCALERS);
  const demands = new DemandTracker({ pools, sandboxes });
  controller('poolautoscaler', { scope: 'sharded', workers: 4 })
    .watches(autoscalers, (_, change) => rivalsOf(autoscalers, change), {
      when: (change) => isSpecChange(change) || !change.next?.status,
    })
    .watches(pools, (pool) => keysOf(autoscalers.find(AUTOSCALERS_BY_POOL, keyOf(pool))), {
      afterMs: autoscalerDelayMs,
    })
    .run((key) => reconcileAutoscaler({ autoscalers, pools, demands, events }, key));
}

/** A singleton, since an operation counts all sandboxes of its namespace. */
async function startUpdates(
  { controller, watch }: ControllerHost,
  { sandboxes, templates, events }: LeaderDeps,
): Promise<void> {
  const operations = await watch(UPDATE_OPS);
  controller('sandboxupdateops', { scope: 'singleton', workers: 4 })
    .for(operations)
    .watches(sandboxes, (sandbox) => operationsAffectedBy(operations, sandbox), {
      afterMs: UPDATE_GATHER_MS,
    })
    .run(updateReconciler({ operations, sandboxes, templates, events }));
}

/** Singletons, since a state may go only if no object at all refers to it. Shards would lose data. */
export async function startStateCollector(
  { controller, signal }: ControllerHost,
  { collector, sandboxes, checkpoints }: LeaderDeps,
): Promise<void> {
  if (!collector) return;
  await collector.binding.accept(signal);
  // The sweep finds the states that are there already.
  controller('hold', { scope: 'singleton', workers: 4 })
    .watches(sandboxes, newlySavedStates, { replay: false })
    .watches(checkpoints, newlySavedStates, { replay: false })
    .triggeredBy(collector.holds)
    .run((state) => collector.holdIfReferred(state));

  controller('collect', { scope: 'singleton', workers: 4 })
    .handles(sandboxes, (change) => collector.proposeDropped(STATES_OF_SANDBOX, change))
    .handles(checkpoints, (change) => collector.proposeDropped(STATES_OF_CHECKPOINT, change))
    .triggeredBy(collector.releases)
    .run((namespace) => collector.releaseDue(namespace));

  controller('sweep', { scope: 'singleton' })
    .forKey(WHOLE_STORE)
    .triggeredBy(collector.sweeps)
    .run(() => collector.sweep());

  controller('store-heartbeat', { scope: 'singleton' })
    .forKey(WHOLE_STORE)
    .run(() => collector.heartbeat());
}

/** Singletons, since a policy is confirmed for all the pods that it selects. */
export async function startNetwork(
  { controller, watch, signal }: ControllerHost,
  { kube, agents, pods, systemNamespace }: LeaderDeps,
): Promise<void> {
  const namespace = systemNamespace;
  const [settingsMaps, addressMaps, nodes, networkPolicies, policies, globalPolicies] =
    await Promise.all([
      watch(CONFIG_MAPS, { namespace, name: NAMES.isolationConfig }),
      watch(CONFIG_MAPS, { namespace, name: NAMES.clusterAddresses }),
      watch(NODES),
      watch(NETWORK_POLICIES, { labelSelector: POLICY_UID_LABEL }),
      watch<TrafficPolicy>(TRAFFIC_POLICIES),
      watch<TrafficPolicy>(GLOBAL_TRAFFIC_POLICIES),
    ]);
  const isolation = new IsolationView(settingsMaps, addressMaps);
  const addressKey = `${namespace}/${NAMES.clusterAddresses}`;
  const ownPods = await watch(PODS, { namespace });
  const whenOpen = { when: (change: ObjectChange<Pod>) => hasOpenAddress(isolation, change) };
  const dnsPeers = new PeerResolver(kube, 0, signal);
  controller('addresses', { scope: 'singleton' })
    .forKey(addressKey)
    .watches(nodes, () => [addressKey], { when: isAddressChange })
    .watches(pods, () => [addressKey], whenOpen)
    .watches(ownPods, () => [addressKey], whenOpen)
    .triggeredBy(dnsPeers.changed)
    .resyncsOn(settingsMaps, addressMaps)
    .run((key) =>
      reconcileAddresses({ kube, isolation, nodes, pods: [pods, ownPods], peers: dnsPeers }, key),
    );

  const deps = {
    systemNamespace,
    agents,
    pods,
    policies,
    globalPolicies,
    isolation,
    syncNetworkPolicies: networkPolicySync(networkPolicies),
    confirmations: new Map(),
    peers: new PeerResolver(kube, POLICY_GATHER_MS, signal),
  };
  controller('trafficpolicy', { scope: 'singleton', workers: 10 })
    .for(policies)
    .for(globalPolicies)
    .watches(pods, (_, change) => policiesSelecting(deps, change), {
      afterMs: POLICY_GATHER_MS,
      replay: false,
    })
    .triggeredBy(deps.peers.changed)
    .resyncsOn(settingsMaps, addressMaps)
    .run((key) => reconcileTrafficPolicy(deps, key));
}

/**
 * Runs only without node agents. With them it is the egress service that reports on security
 * profiles.
 */
export async function startSecurityProfiles(
  { controller, watch }: ControllerHost,
  { settings }: LeaderDeps,
): Promise<void> {
  if (settings.NODE_AGENT) return;
  for (const resource of [SECURITY_PROFILES, GLOBAL_SECURITY_PROFILES]) {
    const profiles = await watch<SecurityProfile>(resource);
    controller('securityprofile', { scope: 'singleton' })
      .for(profiles)
      .run((key) => refuseSecurityProfile(profiles, key));
  }
}

/** The journal has one writer and one position. Webhooks only read it, each with its own cursor. */
export async function startLifecycleEvents(
  { controller, watch, signal }: ControllerHost,
  { kube, keyring, policies, sandboxes, checkpoints, pods, agents, settings }: LeaderDeps,
): Promise<void> {
  const namespace = settings.SYSTEM_NAMESPACE;
  const [history, webhooks, oomReports] = await Promise.all([
    EventHistory.watch(kube, keyring, settings, signal),
    watch(CONFIG_MAPS, { namespace, labelSelector: WEBHOOKS_SELECTOR }),
    watch(EVENTS, { fieldSelector: OOM_EVENTS_SELECTOR }),
  ]);
  const { journal, archive } = history;
  const retention = {
    keepDays: settings.EVENTS_KEEP_DAYS,
    maxBytes: settings.EVENTS_MAX_BYTES,
    archive,
  };
  // A singleton with no queue. It needs every version of each Sandbox, from where the last leader
  // stopped, so it has a watch of its own.
  void new LifecycleRecorder(
    { kube, keyring, sandboxes, checkpoints, oomReports },
    journal,
    retention,
    signal,
  ).run();

  const { readings } = history;
  if (archive && readings) {
    const { keepDays } = retention;
    const budget = new ReadingsBudget(settings.STATE_LIMITS, keepDays);
    void new ReadingsCollector({ agents, pods, archive, readings, budget, keepDays }, signal).run();
  }

  const mayCall = webhookAddressFilter(settings.WEBHOOK_RANGES, policies);
  const deps = { webhooks, history, keyring, mayCall, signal };
  // A worker for each webhook, so that none waits for another's receiver.
  controller('webhook', { scope: 'sharded', workers: Infinity })
    .for(webhooks)
    .triggeredBy(onNewEvents(deps))
    .run(webhookReconciler(deps));
}

/** Singletons, since the ledger has one writer and one position. */
export async function startUsage(
  { controller, watch, signal }: ControllerHost,
  deps: LeaderDeps,
): Promise<void> {
  const { sandboxes, checkpoints, settings } = deps;
  const namespace = settings.SYSTEM_NAMESPACE;
  const [recorder, volumes, builds] = await Promise.all([
    UsageRecorder.open(deps, signal),
    watch(VOLUMES, { namespace, labelSelector: ALL_VOLUMES }),
    watch(CONFIG_MAPS, { namespace, labelSelector: BUILD_RECORDS }),
  ]);
  if (!recorder) return;
  void recorder.run();

  // A run looks at all that is stored of a kind, so one serves many changes.
  const afterMs = 1000;
  controller('stored-bytes', { scope: 'singleton', workers: 3 })
    .forKey('saved-state')
    .forKey('volume')
    .forKey('upload')
    .watches(checkpoints, () => ['saved-state'], { afterMs })
    .watches(sandboxes, () => ['saved-state'], { afterMs, when: involvesSavedState })
    .watches(volumes, () => ['volume'], { afterMs })
    .watches(builds, () => ['upload'], { afterMs: 30 * afterMs })
    .run(storedBytesReconciler({ ...deps, recorder, volumes, builds }));
}

export async function startSigningKeys(
  { controller, watch }: ControllerHost,
  { settings }: LeaderDeps,
): Promise<void> {
  const { SYSTEM_NAMESPACE: namespace, TOKEN_KEYS_SECRET: name } = settings;
  const secrets = await watch(SECRETS, { namespace, name });
  controller('signing-keys', { scope: 'singleton' })
    .for(secrets)
    .run((key) => reconcileSigningKeys(secrets, keyRotationOf(settings), key));
}

async function startControlKeys(
  { controller, watch }: ControllerHost,
  { keyring, settings }: LeaderDeps,
): Promise<void> {
  if (!settings.NODE_AGENT) return;
  const maps = await watch(CONFIG_MAPS, {
    namespace: settings.SYSTEM_NAMESPACE,
    name: NAMES.controlKeys,
  });
  controller('control-keys', { scope: 'singleton' })
    .for(maps)
    .run((key) => reconcileControlKeys({ maps, keyring }, key));
}

export async function startEgressCa(
  { controller, watch }: ControllerHost,
  { settings }: LeaderDeps,
): Promise<void> {
  if (!settings.NODE_AGENT) return;
  const { SYSTEM_NAMESPACE: namespace, OWN_EGRESS_CA_SECRET: usersOwn } = settings;
  const name = usersOwn ?? NAMES.egressCa;
  const [secrets, maps] = await Promise.all([
    watch(SECRETS, { namespace, name }),
    watch(CONFIG_MAPS, { namespace, name: NAMES.egressCa }),
  ]);
  controller('egress-ca', { scope: 'singleton' })
    .forKey(`${namespace}/${name}`)
    .resyncsOn(secrets, maps)
    .run((key) => reconcileEgressCa({ secrets, maps, isUsersOwn: !!usersOwn }, key));
}

export async function startWebhookCertificate(
  { controller, watch }: ControllerHost,
  { certificates, settings }: LeaderDeps,
): Promise<void> {
  if (!settings.MAKE_WEBHOOK_CERTIFICATE) return;
  const configurations = await Promise.all([
    watch(VALIDATING_WEBHOOKS, { name: NAMES.webhook }),
    watch(MUTATING_WEBHOOKS, { name: NAMES.defaultsWebhook }),
  ]);
  controller('webhook-certificate', { scope: 'singleton' })
    .forKey(`${settings.SYSTEM_NAMESPACE}/${NAMES.webhookSecret}`)
    .resyncsOn(certificates, ...configurations)
    .run((key) => reconcileCertificate(certificates, configurations, key));
}
