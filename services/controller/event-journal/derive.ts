import type { CoreV1Event } from '@kubernetes/client-node';
import type { Checkpoint } from '../../../crds/checkpoint.ts';
import { LABEL } from '../../../crds/labels.ts';
import type { Loss, Sandbox } from '../../../crds/sandbox.ts';
import type { LifecycleEvent, SandboxSummary } from '../../domain/events/event.ts';
import { callerRulesOf } from '../../domain/network/caller-rules.ts';
import { claimedAtMs, claimOf, ownerOf, requireClaim } from '../../domain/sandbox/claim-record.ts';
import { deadlineMsOf } from '../../domain/sandbox/deadlines.ts';
import { forcedPauseOf } from '../../domain/sandbox/forced-pause.ts';
import { idOf } from '../../domain/sandbox/id.ts';
import {
  hasSettledPause,
  isRecycling,
  lifecycleOf,
  shutdownAtMs,
} from '../../domain/sandbox/lifecycle.ts';
import { isByOperator } from '../../domain/sandbox/operator-mark.ts';
import { teamOfSandbox } from '../../domain/sandbox/owner-index.ts';
import { limitOf, requestOf } from '../../domain/sandbox/pod.ts';
import { templateOf } from '../../domain/sandbox/pool.ts';
import { conditionOf } from '../../platform/kube/conditions.ts';

/** Larger metadata is left out, since each event repeats it. */
const MAX_METADATA_BYTES = 4096;
const MAX_TEXT_CHARS = 1024;
/** The longest name in Kubernetes. */
const MAX_NAME_CHARS = 253;

/** An event before it is recorded. */
export type EventDraft = Omit<LifecycleEvent, 'sequence' | 'id' | 'keepDays'>;

type Ending = Pick<EventDraft, 'atMs' | 'reason' | 'message'>;

const onRequest = (atMs: number, sandbox?: Sandbox): Ending => ({
  atMs,
  reason: 'request',
  message: sandbox && isByOperator(sandbox, 'kill') ? 'An operator killed it' : 'It was killed',
});
const timedOut = (atMs: number): Ending => ({ atMs, reason: 'timeout', message: 'It timed out' });

/** When a condition last changed. */
function sinceMs(sandbox: Sandbox, condition: string, now: number): number {
  return Date.parse(conditionOf(sandbox, condition)?.lastTransitionTime ?? '') || now;
}

function deadlineOf(sandbox: Sandbox) {
  const deadlineMs = deadlineMsOf(sandbox);
  if (deadlineMs === Infinity) return { deadlineMs: undefined, endsAtDeadline: undefined };
  return { deadlineMs, endsAtDeadline: shutdownAtMs(sandbox) <= deadlineMs };
}

/** Whose a sandbox is, and where it comes from. Whoever edits a Sandbox can write anything there. */
const originOf = (sandbox: Sandbox) => ({
  owner: ownerOf(sandbox)?.slice(0, MAX_NAME_CHARS),
  team: teamOfSandbox(sandbox),
  parent: claimOf(sandbox)?.ancestors?.[0]?.slice(0, MAX_NAME_CHARS),
});

/** A summary with the pod that its sandbox has now, if it has one. */
function withPod(summary: SandboxSummary, { status }: Sandbox): SandboxSummary {
  const { podUID: uid, nodeName: node } = status?.podInfo ?? {};
  const isNamed = uid && node && Math.max(uid.length, node.length) <= MAX_NAME_CHARS;
  return isNamed ? { ...summary, pod: { uid, node } } : summary;
}

function created(sandbox: Sandbox): EventDraft {
  const { metadata } = requireClaim(sandbox);
  const main = sandbox.spec.template?.spec?.containers?.[0];
  const size = (name: string, unit: number): number =>
    (main && Math.ceil((limitOf(main, name) || requestOf(main, name)) / unit)) || 0;
  // A Sandbox's template has no schema, and one event that cannot be stored would hold up all.
  const template =
    JSON.stringify(templateOf(sandbox)).length <= MAX_TEXT_CHARS ? templateOf(sandbox) : '';
  const fits = Buffer.byteLength(JSON.stringify(metadata)) <= MAX_METADATA_BYTES;
  const summary: SandboxSummary = {
    uid: sandbox.metadata.uid,
    sandboxId: idOf(sandbox),
    template,
    ...originOf(sandbox),
    cpus: size('cpu', 1),
    memoryMb: size('memory', 2 ** 20),
    startedAtMs: claimedAtMs(sandbox),
    ...deadlineOf(sandbox),
    metadata: fits ? metadata : undefined,
    networkRevision: callerRulesOf(sandbox)?.revision,
  };
  return { type: 'created', atMs: summary.startedAtMs, sandbox: summary };
}

/** How a sandbox ended, if it has. */
function endOf(sandbox: Sandbox, isDeleted: boolean, now: number): Ending | undefined {
  const { metadata } = sandbox;
  const lifecycle = lifecycleOf(sandbox);
  if (metadata.labels?.[LABEL.reservedFailed]) {
    return { atMs: now, reason: 'start_failed', message: 'Its create failed' };
  }
  if (lifecycle.kind === 'ended') {
    const atMs = sinceMs(sandbox, 'Ready', now);
    const { reason, message } = lifecycle;
    return { atMs, reason, message: message?.slice(0, MAX_TEXT_CHARS) };
  }
  if (isRecycling(sandbox)) return onRequest(now, sandbox);
  if (!isDeleted && !metadata.deletionTimestamp) return undefined;
  return shutdownAtMs(sandbox) <= now ? timedOut(shutdownAtMs(sandbox)) : onRequest(now, sandbox);
}

/**
 * The event of a resume, a pause, a new deadline or new network rules, if there was one since
 * `last`.
 */
function changeOf(last: SandboxSummary, sandbox: Sandbox, now: number): EventDraft | undefined {
  const { kind, wantsPause } = lifecycleOf(sandbox);
  const deadline = deadlineOf(sandbox);
  if (last.isPaused) {
    if (kind !== 'running') return undefined;
    const atMs = sinceMs(sandbox, 'SandboxResumed', now);
    const resumed = { ...last, ...deadline, isPaused: undefined, startedAtMs: atMs };
    return { type: 'resumed', atMs, sandbox: resumed };
  }
  if (hasSettledPause(sandbox)) {
    const atMs = sinceMs(sandbox, 'SandboxPaused', now);
    const forced = forcedPauseOf(sandbox);
    return {
      type: 'paused',
      atMs,
      sandbox: { ...last, ...deadline, isPaused: true },
      ...(forced && { forced: { reason: forced.reason, message: forced.message } }),
      ...(isByOperator(sandbox, 'pause') && { message: 'An operator paused it' }),
    };
  }
  // A pause moves the deadline too.
  if (wantsPause) return undefined;
  const rules = callerRulesOf(sandbox);
  const hasNewDeadline = deadline.deadlineMs !== last.deadlineMs || undefined;
  const hasNewRules = rules?.revision !== last.networkRevision;
  if (!hasNewDeadline && !hasNewRules) return undefined;
  const { allowOut = [], denyOut = [] } = rules ?? {};
  return {
    type: 'updated',
    atMs: now,
    hasNewDeadline,
    sandbox: { ...last, ...deadline, networkRevision: rules?.revision },
    network: hasNewRules ? { allowOut, denyOut } : undefined,
  };
}

/**
 * The event of a new loss of files or memory. Lost files imply lost memory, so one event tells
 * both.
 */
function lossOf(last: SandboxSummary, { status }: Sandbox): EventDraft | undefined {
  const { files, memory } = status?.lost ?? {};
  const isNews = (loss?: Loss) => loss && Date.parse(loss.at) > (last.lostAtMs ?? 0);
  const loss = [files, memory].find(isNews);
  if (!loss) return undefined;
  const atMs = Date.parse(loss.at);
  return {
    type: loss === files ? 'files_lost' : 'memory_lost',
    atMs,
    sandbox: { ...last, lostAtMs: atMs },
    loss: { reason: loss.reason, message: loss.message.slice(0, MAX_TEXT_CHARS) },
  };
}

/** The event of a move that has ended since `last`. */
function moveOf(last: SandboxSummary, { status }: Sandbox): EventDraft | undefined {
  const atMs = Date.parse(status?.moved?.at ?? '');
  if (!(atMs > (last.movedAtMs ?? 0))) return undefined;
  return { type: 'moved', atMs, sandbox: { ...last, movedAtMs: atMs } };
}

/**
 * The events of an E2B sandbox since `last`, its last event's summary. With no `last` it is new, or
 * its end has been recorded.
 */
export function deriveEvents(
  last: SandboxSummary | undefined,
  sandbox: Sandbox,
  isDeleted: boolean,
  now: number,
): EventDraft[] {
  const end = endOf(sandbox, isDeleted, now);
  if (end) return last ? [{ type: 'killed', ...end, sandbox: withPod(last, sandbox) }] : [];
  // A clone is claimed before its restore, and its caller may yet get another in its place.
  if (!last && lifecycleOf(sandbox).kind === 'starting') return [];
  const drafts = last ? [] : [created(sandbox)];
  for (const nextOf of [lossOf, moveOf, changeOf]) {
    const draft = nextOf(drafts.at(-1)?.sandbox ?? last!, sandbox, now);
    if (draft) drafts.push(draft);
  }
  return drafts.map((draft) => ({ ...draft, sandbox: withPod(draft.sandbox, sandbox) }));
}

/** The last event of a sandbox whose deletion nobody saw. */
export function vanishedEvent(last: SandboxSummary, now: number): EventDraft {
  const { endsAtDeadline, deadlineMs = Infinity } = last;
  const ending = endsAtDeadline && deadlineMs <= now ? timedOut(deadlineMs) : onRequest(now);
  return { type: 'killed', ...ending, sandbox: last };
}

/** The event of a Checkpoint that has succeeded, unless that has been recorded. */
export function checkpointEvents(last: SandboxSummary, { status }: Checkpoint): EventDraft[] {
  const atMs = status?.phase === 'Succeeded' ? Date.parse(status.completionTime!) : 0;
  if (!(atMs > (last.checkpointedAtMs ?? 0))) return [];
  const memoryLeftOut = status?.savedState?.memoryLeftOut?.slice(0, MAX_TEXT_CHARS);
  const sandbox = { ...last, checkpointedAtMs: atMs };
  return [{ type: 'checkpointed', atMs, sandbox, ...(memoryLeftOut && { memoryLeftOut }) }];
}

/**
 * The events of new kills for memory, from the Kubernetes Events that node agents have left on a
 * Sandbox. Those of an earlier claim do not count.
 */
export function outOfMemoryEvents(
  last: SandboxSummary,
  sandbox: Sandbox,
  reports: CoreV1Event[],
): EventDraft[] {
  // An Event's time has whole seconds.
  const afterMs = last.outOfMemoryAtMs ?? claimedAtMs(sandbox) - 1000;
  return reports
    .map(({ lastTimestamp, count = 1, message = '' }) => ({
      atMs: new Date(lastTimestamp ?? 0).getTime(),
      oom: { kills: count, message: message.slice(0, MAX_TEXT_CHARS) },
    }))
    .filter(({ atMs }) => atMs > afterMs)
    .sort((a, b) => a.atMs - b.atMs)
    .map(({ atMs, oom }) => ({
      type: 'out_of_memory',
      atMs,
      oom,
      sandbox: { ...last, outOfMemoryAtMs: atMs },
    }));
}
