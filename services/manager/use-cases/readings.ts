// A sandbox's logs and metrics: from its runtime while that runs, and else from what was kept of its pods.
import type { z } from 'zod';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { eventFolderOf, type EventType, type PodRef } from '../../domain/events/event.ts';
import type { EventHistory } from '../../domain/events/history.ts';
import { demand, runsOurRuntime } from '../../domain/sandbox/capabilities.ts';
import type { SandboxDeps } from '../../domain/sandbox/deps.ts';
import { isMoving } from '../../domain/sandbox/evacuation.ts';
import { shownStateOf, stateOf } from '../../domain/sandbox/lifecycle.ts';
import { awaitMove, sandboxEnded } from '../../domain/sandbox/wait.ts';
import { within } from '../../platform/async/deadline.ts';
import { DomainError, messageOf } from '../../platform/errors.ts';
import { conditionOf } from '../../platform/kube/conditions.ts';
import type { Readings } from '../../protocol/api/history.ts';
import { unpackReadings, type ReadingsKind } from '../../protocol/runtime/readings.ts';
import type { Owners } from '../keys/api-key.ts';
import { readOwnSandbox } from '../owned-sandboxes.ts';
import { SandboxLogEntry, untrustedList, UsageSample } from '../runtime-replies.ts';
import { findSubject, type Subject } from './find-subject.ts';
import { fetchFromRuntime, type InspectDeps } from './inspect.ts';

/** How many of a sandbox's last pods are read. */
const MAX_PODS = 4;
/** The events that can be the only ones to name a pod, and how many of them are searched. */
const POD_EVENTS: EventType[] = [
  'created',
  'paused',
  'resumed',
  'moved',
  'memory_lost',
  'files_lost',
  'killed',
];
const MAX_POD_EVENTS = 100;
/** How many lines of a pod are parsed. The runtime itself never writes as many. */
const MAX_LINES = 4000;
/** How long a read waits for the store, or for a node. */
const SOURCE_WAIT_MS = 3000;

export interface ReadingsDeps extends InspectDeps, Pick<SandboxDeps, 'agents'> {
  readonly history: EventHistory;
}

/** How to read one kind. */
interface Reader<Item> {
  readonly kind: ReadingsKind;
  readonly item: z.ZodType<Item>;
  readonly fromRuntime: (deps: InspectDeps, sandbox: Sandbox) => Promise<Item[]>;
}

export const LOGS: Reader<SandboxLogEntry> = {
  kind: 'logs',
  item: SandboxLogEntry,
  async fromRuntime(deps, sandbox) {
    demand(sandbox, 'logs');
    return fetchFromRuntime(deps, sandbox, '/logs', untrustedList(SandboxLogEntry));
  },
};

export const METRICS: Reader<UsageSample> = {
  kind: 'metrics',
  item: UsageSample,
  fromRuntime: async (deps, sandbox) =>
    runsOurRuntime(sandbox)
      ? fetchFromRuntime(deps, sandbox, '/metrics/history', untrustedList(UsageSample))
      : [await fetchFromRuntime(deps, sandbox, '/metrics', UsageSample)],
};

/** A pod's packed readings. Throws, in words for the caller, if they cannot be had. */
async function fetchPacked({ history, agents }: ReadingsDeps, pod: PodRef): Promise<string> {
  if (!history.readings) throw new Error('this install has no node agent, which would keep them');
  let problem: string | undefined;
  const fromStore = () =>
    history.readings!.get(pod, AbortSignal.timeout(SOURCE_WAIT_MS)).catch(() => {
      problem = 'the state store does not answer';
    });
  const fromNode = () =>
    agents
      .callNode(pod.node, 'readings', { podUid: pod.uid }, { timeoutMs: SOURCE_WAIT_MS })
      .catch(() => {
        problem ??= `they had not reached the store, and no agent answers on node ${pod.node}`;
      });
  // They may move from the node to the store between the first two looks.
  const packed = (await fromStore()) ?? (await fromNode()) ?? (!problem && (await fromStore()));
  if (packed) return packed;
  throw new Error(
    problem ??
      `node ${pod.node} has none. The pod ran without the node agent or with an older or another runtime, the node or its agent restarted as the pod ended, its team was over its share of the store, or they have expired`,
  );
}

/** The items that are well formed. A file that was cut begins with half a line. */
async function readPod<Item>(deps: ReadingsDeps, pod: PodRef, { kind, item }: Reader<Item>) {
  const lines = await unpackReadings(await fetchPacked(deps, pod), kind);
  return lines.slice(-MAX_LINES).flatMap((line) => {
    try {
      return item.safeParse(JSON.parse(line)).data ?? [];
    } catch {
      return [];
    }
  });
}

function currentPodOf(sandbox?: Sandbox): PodRef | undefined {
  const { podUID: uid, nodeName: node } = sandbox?.status?.podInfo ?? {};
  return uid && node ? { uid, node } : undefined;
}

/** The last pods that a sandbox's events name, oldest first. */
async function recordedPodsOf({ history }: ReadingsDeps, { id, folders, sandbox, last }: Subject) {
  const search = { sandboxId: id, types: POD_EVENTS };
  const events = await within(SOURCE_WAIT_MS, history.find(folders, search, MAX_POD_EVENTS));
  const uid = sandbox?.metadata.uid ?? last?.sandbox.uid;
  return events
    .flatMap((event) => (event.sandbox.uid === uid && event.sandbox.pod) || [])
    .reverse();
}

/** Whether it can have had a pod before the one that it has. */
const mayHaveEarlierPods = (sandbox: Sandbox): boolean =>
  !!(conditionOf(sandbox, 'SandboxResumed') ?? sandbox.status?.moved ?? sandbox.status?.lost);

/** The same as `Readings`, with the error of a running sandbox's runtime. */
type FoundReadings<Item> = Readings<Item> & { readonly failure?: unknown };

/** All that can be had of one kind, oldest first, over the sandbox's last pods. */
export async function readReadings<Item>(
  deps: ReadingsDeps,
  subject: Subject,
  reader: Reader<Item>,
): Promise<FoundReadings<Item>> {
  const { sandbox, last } = subject;
  const shown = sandbox ? shownStateOf(sandbox, Date.now()) : 'dead';
  const state = shown === 'dead' ? 'ended' : shown === 'paused' ? 'paused' : 'running';
  const problems: string[] = [];
  let live: Item[] | undefined;
  let failure: unknown;
  if (sandbox && state === 'running') {
    live = await reader
      .fromRuntime(deps, sandbox)
      .catch((error: unknown) => void (failure = error));
    if (live && !mayHaveEarlierPods(sandbox)) return { items: live, state };
  }

  const recorded = await recordedPodsOf(deps, subject).catch(() => {
    problems.push('its events cannot be read, since the state store does not answer');
    return [];
  });
  const current = currentPodOf(sandbox) ?? last?.sandbox.pod;
  const byUid = new Map([...recorded, ...(current ? [current] : [])].map((pod) => [pod.uid, pod]));
  const pods = [...byUid.values()].slice(-MAX_PODS).filter((pod) => !live || pod !== current);
  if (pods.length === 0 && !live) problems.push('no pod of it is on record');
  const kept = await Promise.all(
    pods.map((pod) =>
      readPod(deps, pod, reader).catch((error: unknown) => (problems.push(messageOf(error)), [])),
    ),
  );

  const items = [...kept.flat(), ...(live ?? [])];
  const which = items.length > 0 ? 'Some of its' : 'Its';
  const missing = problems[0] && `${which} ${reader.kind} cannot be had: ${problems[0]}`;
  return {
    items,
    state,
    failure,
    missing: failure && items.length === 0 ? messageOf(failure) : missing,
  };
}

/**
 * The same for E2B's routes, whose answers have no place to say what is missing. So it throws if nothing
 * can be had. It waits for a sandbox that is being moved.
 */
export async function readOwnReadings<Item>(
  deps: ReadingsDeps,
  owners: Owners,
  id: string,
  reader: Reader<Item>,
  waitMs: number,
): Promise<readonly Item[]> {
  const reading = readOwnSandbox(deps, owners, id).then((sandbox) =>
    isMoving(sandbox) && stateOf(sandbox, Date.now()) !== 'dead'
      ? awaitMove(deps.sandboxes, sandbox, waitMs)
      : sandbox,
  );
  const subject = await findSubject(deps.history, id, reading, () => owners.map(eventFolderOf));
  const { items, state, missing, failure } = await readReadings(deps, subject, reader);
  if (failure) throw failure;
  if (items.length > 0 || !missing || state === 'running') return items;
  if (state === 'paused')
    throw new DomainError('conflict', `Sandbox '${id}' is paused. ${missing}`);
  const cause = subject.last?.message ?? subject.sandbox?.status?.message;
  throw sandboxEnded(id, [cause, missing].filter(Boolean).join('. '));
}
