// `GET S/overview`. It reads caches alone, and parses nothing twice, so that it can be polled.
import type { SandboxSet } from '../../../crds/sandbox-set.ts';
import { ANNOTATION, LABEL } from '../../../crds/labels.ts';
import { eventFolderOf, type LifecycleEvent } from '../../domain/events/event.ts';
import type { SandboxDeps } from '../../domain/sandbox/deps.ts';
import { readyConditionOf } from '../../domain/sandbox/disruption.ts';
import { BY_OWNER } from '../../domain/sandbox/owner-index.ts';
import { nativeSidecarsOf, podHasEnded, requestOf } from '../../domain/sandbox/pod.ts';
import { builderOf, isSnapshotPool, poolOwnerOf } from '../../domain/sandbox/pool.ts';
import { groupBy } from '../../platform/group-by.ts';
import type { Cache } from '../../platform/kube/cache.ts';
import { conditionOf } from '../../platform/kube/conditions.ts';
import { parseQuantity } from '../../platform/kube/quantity.ts';
import type { Node, Pod } from '../../platform/kube/resources.ts';
import type { Failure, NodeLoad, Overview, PoolFill } from '../../protocol/api/overview.ts';
import { MINUTE_MS, sumUp, WINDOW_MINUTES, type CreateSheets } from '../create-stats.ts';
import { isAdmin } from '../keys/api-key.ts';
import type { HistoryDeps } from './event-owners.ts';
import { describeEvent } from './events.ts';
import { entryOf } from './sandbox-entry.ts';
import { isInScope, newScopedRouter, type Scope } from './scope.ts';

const MAX_FAILURES = 20;

export interface OverviewDeps extends HistoryDeps, Pick<SandboxDeps, 'pools' | 'pods'> {
  readonly creates: CreateSheets;
  /** Starts to watch them when it is first called. */
  readonly nodes: () => Promise<Cache<Node>>;
}

function countSandboxes(
  { sandboxes }: OverviewDeps,
  scope: Scope,
  now: number,
): Overview['sandboxes'] {
  const counts = { starting: 0, running: 0, paused: 0, ended: 0 };
  const inReach =
    scope.name === 'admin'
      ? sandboxes.all()
      : [...new Set(scope.owners)].flatMap((owner) => [...sandboxes.find(BY_OWNER, owner)]);
  for (const sandbox of inReach) {
    const { row, listedUntilMs } = entryOf(sandbox);
    const isOfOtherTeam = scope.name === 'admin' && scope.team && scope.team !== row.team;
    if (now < listedUntilMs && !isOfOtherTeam) counts[row.state]++;
  }
  return counts;
}

/** A team has the pools in its namespace, but for other teams' builds and other keys' snapshots. */
function hasPool(scope: Scope, pool: SandboxSet): boolean {
  if (!scope.team) return true;
  if (scope.name === 'team' && isSnapshotPool(pool))
    return scope.owners.includes(poolOwnerOf(pool)!);
  const builder = builderOf(pool);
  if (builder) return builder === scope.team;
  return pool.metadata.namespace === scope.team || (scope.name === 'team' && isAdmin(scope.key));
}

function fillOf(pool: SandboxSet): PoolFill {
  const failure = conditionOf(pool, 'ReplicaFailure');
  const builtAs = pool.spec.template?.metadata?.annotations?.[ANNOTATION.templateId];
  const name: unknown = isSnapshotPool(pool) ? pool.spec.restoreFrom : builtAs;
  return {
    namespace: pool.metadata.namespace,
    name: typeof name === 'string' ? name : pool.metadata.name,
    wanted: pool.spec.replicas ?? 0,
    ready: pool.status?.availableReplicas ?? 0,
    problem: failure?.status === 'True' ? failure.message : undefined,
  };
}

// Cached objects never change.
const requests = new WeakMap<Pod, NodeLoad['requested']>();

function requestedBy(pod: Pod): NodeLoad['requested'] {
  const sum = (name: string): number =>
    [...pod.spec.containers, ...nativeSidecarsOf(pod.spec)].reduce(
      (total, each) => total + requestOf(each, name),
      0,
    );
  if (!requests.has(pod))
    requests.set(pod, { cpuMillicores: Math.round(sum('cpu') * 1000), memoryBytes: sum('memory') });
  return requests.get(pod)!;
}

async function loadOfNodes({ nodes, pods }: OverviewDeps): Promise<NodeLoad[]> {
  const all = [...(await nodes()).all()];
  const podsByNode = groupBy(pods.all(), (pod) =>
    podHasEnded(pod) ? undefined : pod.spec.nodeName,
  );
  const loads = all.map((node): NodeLoad => {
    const { name } = node.metadata;
    const there = podsByNode.get(name) ?? [];
    const members = there.filter(
      ({ metadata }) => metadata.labels?.[LABEL.claimed] === 'false',
    ).length;
    const sum = (amount: keyof NodeLoad['requested']) =>
      there.reduce((total, pod) => total + requestedBy(pod)[amount], 0);
    const { cpu = 0, memory = 0 } = node.status?.allocatable ?? {};
    return {
      name,
      isReady: readyConditionOf(node)?.status === 'True',
      isSchedulable: !node.spec?.unschedulable,
      sandboxes: there.length - members,
      members,
      requested: { cpuMillicores: sum('cpuMillicores'), memoryBytes: sum('memoryBytes') },
      allocatable: {
        cpuMillicores: Math.round(parseQuantity(cpu) * 1000),
        memoryBytes: parseQuantity(memory),
      },
    };
  });
  return loads.sort((a, b) => a.name.localeCompare(b.name));
}

/** The kind of failure that an event is, if it is one. */
function failureKindOf({ type, reason }: LifecycleEvent): Failure['kind'] | undefined {
  if (type === 'out_of_memory' || type === 'memory_lost' || type === 'files_lost') return type;
  // A create that failed is told of by its manager.
  const isExpected = reason === 'request' || reason === 'timeout' || reason === 'start_failed';
  return type === 'killed' && !isExpected ? 'ended' : undefined;
}

export function overviewRoutes(deps: OverviewDeps) {
  const { history, eventOwners, creates, pools } = deps;
  const badEvents = history.journal.select(
    /"type":"(out_of_memory|\w+_lost)"|"reason":"(?!request"|timeout")/,
    (event) => failureKindOf(event) !== undefined,
  );

  async function failuresOfSandboxes(scope: Scope, fromMs: number): Promise<Failure[]> {
    const folders = scope.name === 'team' && new Set(scope.owners.map(eventFolderOf));
    const events = badEvents()
      .filter(({ atMs }) => atMs >= fromMs)
      .filter(({ folder, sandbox }) =>
        folders ? folders.has(folder) : !scope.team || scope.team === sandbox.team,
      )
      .slice(-MAX_FAILURES);
    const ownershipOf = await eventOwners.ownersOf(events);
    return events.map((event) => ({
      at: new Date(event.atMs).toISOString(),
      kind: failureKindOf(event)!,
      team: ownershipOf(event).team,
      template: event.sandbox.template,
      sandboxId: event.sandbox.sandboxId,
      ...describeEvent(event),
    }));
  }

  return newScopedRouter().get('/overview', async (ctx) => {
    const { scope } = ctx.state;
    const now = Date.now();
    const fromMs = now - (now % MINUTE_MS) - (WINDOW_MINUTES - 1) * MINUTE_MS;

    const { sheets, missing } = await creates.all(now);
    const counts = sheets
      .flatMap((sheet) => Object.values(sheet.counts))
      .filter((each) => each.minuteMs >= fromMs && isInScope(scope, each.team, each.owner));
    const byMinute = groupBy(counts, ({ minuteMs }) => minuteMs);
    const minutes = Array.from({ length: WINDOW_MINUTES }, (_, index) => {
      const minuteMs = fromMs + index * MINUTE_MS;
      return { at: new Date(minuteMs).toISOString(), ...sumUp(byMinute.get(minuteMs) ?? []) };
    });
    const failedCreates = sheets
      .flatMap((sheet) => Object.values(sheet.failures).flat())
      .filter((each) => each.atMs >= fromMs && isInScope(scope, each.team, each.owner))
      .map(({ atMs, team, template, status, message }): Failure => ({
        at: new Date(atMs).toISOString(),
        kind: 'create_failed',
        team,
        template,
        reason: `${status}`,
        message,
      }));

    ctx.body = {
      sandboxes: countSandboxes(deps, scope, now),
      pools: [...pools.all()]
        .filter((pool) => pool.spec.replicas && hasPool(scope, pool))
        .map(fillOf)
        .sort((a, b) => a.namespace.localeCompare(b.namespace) || a.name.localeCompare(b.name)),
      creates: { ...sumUp(counts), minutes, missing },
      failures: [...failedCreates, ...(await failuresOfSandboxes(scope, fromMs))]
        .sort((a, b) => b.at.localeCompare(a.at))
        .slice(0, MAX_FAILURES),
      nodes: scope.name === 'admin' ? await loadOfNodes(deps) : undefined,
    } satisfies Overview;
  });
}
