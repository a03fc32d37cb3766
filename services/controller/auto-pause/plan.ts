import { z } from 'zod';
import { GROUP } from '../../../crds/kind.ts';
import { ANNOTATION, LABEL } from '../../../crds/labels.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import type { Probe, Schedule } from '../../../crds/sleep.ts';
import { claimedAtMs, claimOf, isHeldByHand } from '../../domain/sandbox/claim-record.ts';
import { isReady, lifecycleOf, stateOf } from '../../domain/sandbox/lifecycle.ts';
import { parseDurationMs } from '../../platform/duration.ts';
import { conditionOf, withConditions, type Condition } from '../../platform/kube/conditions.ts';
import type { ProbeReply } from '../../protocol/runtime/control.ts';
import { autoPauseFaults, matchesPattern, probeFault } from './check.ts';

const PREFIX = `${GROUP}/`;
const FAILURE_THRESHOLD = 3;

/** The type of the condition that holds a probe's last result. */
export const probeConditionType = (probeName: string): string => PREFIX + probeName;

/** The result of one run of a probe. */
interface ProbeRun extends ProbeReply {
  /** How many runs have failed in a row, with this one. */
  readonly failures: number;
}

/**
 * A probe's condition after a run. The time of the transition moves with the output, except from
 * one idle message to another.
 */
export function conditionAfter(
  { spec }: Sandbox,
  probe: Probe,
  previous: Condition | undefined,
  { outcome, message, failures }: ProbeRun,
  now: number,
): Condition {
  const status = outcome === 'Succeeded' ? 'True' : 'False';
  const reason = failures >= (probe.failureThreshold || FAILURE_THRESHOLD) ? 'Unhealthy' : outcome;
  const rule = spec.autoPausePolicy?.pause?.whenProbedIdleState;
  const isIdle = (text: string) =>
    rule?.probe === probe.name && matchesPattern(rule.messageRegex, text);
  const isSame =
    previous?.status === status &&
    (status === 'False' ||
      previous.message === message ||
      [previous.message, message].every(isIdle));
  const lastTransitionTime = isSame ? previous.lastTransitionTime : new Date(now).toISOString();
  return { type: probeConditionType(probe.name), status, reason, message, lastTransitionTime };
}

/** Whether anything in the spec takes a call into the sandbox. */
export const needsRuntimeCalls = ({
  probes,
  autoPausePolicy: { pause, resume } = {},
}: Sandbox['spec']) =>
  Boolean(
    probes?.length ||
    pause?.whenIdle ||
    pause?.whenProbedIdleState ||
    resume?.whenProbedScheduleTime,
  );

/** The sandbox's probes that have no fault. */
export const runnableProbes = ({ spec }: Sandbox): Probe[] =>
  spec.probes?.filter((probe) => !probeFault(spec, probe)) ?? [];

/** All the sandbox's conditions: ours as they should be, and the others as they are. */
export function withProbeConditions(
  sandbox: Sandbox,
  results: ReadonlyMap<string, Condition>,
  now: number,
): Condition[] {
  const faults = autoPauseFaults(sandbox.spec);
  const holds = faults.length === 0;
  const reason = holds ? 'ValidationPassed' : 'ValidationFailed';
  const ProbeValid = needsRuntimeCalls(sandbox.spec)
    ? { holds, reason, message: faults.join('; ') }
    : null;
  const stored = withConditions(sandbox.status?.conditions, { ProbeValid }, now);
  const byType = new Map(stored.map((condition) => [condition.type, condition]));

  const wanted = runnableProbes(sandbox).map(({ name }) => probeConditionType(name));
  for (const { type } of stored)
    if (type.startsWith(PREFIX) && !wanted.includes(type)) byType.delete(type);
  // What its last owner's probes printed must not go back into the pool.
  const isWiped = lifecycleOf(sandbox).kind === 'recycling';
  for (const type of wanted) {
    const known = results.get(type) ?? byType.get(type);
    byType.set(
      type,
      known && (!isWiped || known.status === 'Unknown') ? known : pending(type, now),
    );
  }
  return [...byType.values()];
}

function pending(type: string, now: number): Condition {
  const lastTransitionTime = new Date(now).toISOString();
  return { type, status: 'Unknown', reason: 'Pending', message: '', lastTransitionTime };
}

const PERIOD_SECONDS = 10;
/** Kubernetes takes no time outside these years. */
const FIRST_MS = 0;
const LAST_MS = Date.parse('9999-01-01T00:00:00Z');

const Rfc3339 = z.iso.datetime({ offset: true });

/**
 * When a sandbox is to be paused or resumed. Times are in epoch milliseconds, and Infinity is
 * never.
 */
interface AutoPausePlan {
  /** When a probe will have said for long enough that it is idle. */
  readonly pauseAt: number;
  /** The soonest that it can have been unused for long enough. Only its runtime knows if it was. */
  readonly unusedAt: number;
  readonly resumeAt: number;
}

const NOTHING: AutoPausePlan = { pauseAt: Infinity, unusedAt: Infinity, resumeAt: Infinity };

export const periodMsOf = (probe?: Probe): number =>
  (probe?.periodSeconds || PERIOD_SECONDS) * 1000;

/** Reads a probe's output as a time, or gives NaN. */
export function parseTimeMs(text: string, format: 'unix' | 'datetime'): number {
  const ms =
    format === 'unix'
      ? Number(/^\d+$/.exec(text)?.[0]) * 1000
      : Date.parse(Rfc3339.safeParse(text).data ?? '');
  return ms > FIRST_MS && ms < LAST_MS ? ms : NaN;
}

/** A probe's condition, if its last run succeeded. */
function outputOf(sandbox: Sandbox, probe: string) {
  const condition = conditionOf(sandbox, probeConditionType(probe));
  return condition?.status === 'True' ? condition : undefined;
}

/**
 * Whether a sandbox is in somebody's hands. A pool's member has no owner yet, and neither has one
 * that a SandboxClaim has still to deliver.
 */
function hasOwner(sandbox: Sandbox): boolean {
  const { labels, annotations } = sandbox.metadata;
  const isOnItsWay = claimOf(sandbox)?.via === 'kubernetes' && !annotations?.[ANNOTATION.delivery];
  return isHeldByHand(sandbox) || (labels?.[LABEL.claimed] === 'true' && !isOnItsWay);
}

/**
 * Applies a sandbox's `autoPausePolicy` to its probes' results. `lastChangedAt` is when it was last
 * seen to be resumed, or to get another policy.
 */
export function planAutoPause(sandbox: Sandbox, lastChangedAt: number, now: number): AutoPausePlan {
  const { kind, wantsPause } = lifecycleOf(sandbox);
  const { probes, autoPausePolicy: { pause, resume } = {} } = sandbox.spec;
  const state = stateOf(sandbox, now);
  if (state === 'dead' || !hasOwner(sandbox)) return NOTHING;

  const readyChangedAt = Date.parse(conditionOf(sandbox, 'Ready')?.lastTransitionTime ?? '');
  const task = resume?.whenProbedScheduleTime;
  const taskOutput = task && outputOf(sandbox, task.probe);
  const taskAt = (taskOutput && parseTimeMs(taskOutput.message, task.timeFormat)) || Infinity;
  const wakeAt = Math.max(taskAt - parseDurationMs(task?.leadTime ?? '0'), FIRST_MS);
  // A task that fell due while it was awake has had its turn, and must not undo a later pause.
  const resumeAt = taskAt > (isReady(sandbox) ? now : readyChangedAt) ? wakeAt : Infinity;
  if (wantsPause) return { ...NOTHING, resumeAt };
  if (state !== 'running' || kind !== 'running' || !isReady(sandbox)) return NOTHING;

  const idle = pause?.whenProbedIdleState;
  const idleOutput = idle && outputOf(sandbox, idle.probe);
  const isValid = conditionOf(sandbox, 'ProbeValid')?.status === 'True';
  if (!isValid || (idle && !idleOutput) || (task && !taskOutput) || wakeAt <= now)
    return { ...NOTHING, resumeAt };

  // Time asleep or in the pool is not time spent idle.
  const awakeAt = Math.max(readyChangedAt, claimedAtMs(sandbox), lastChangedAt);
  const unusedAt = pause?.whenIdle ? awakeAt + parseDurationMs(pause.whenIdle.after) : Infinity;
  if (!idleOutput || !matchesPattern(idle.messageRegex, idleOutput.message))
    return { ...NOTHING, unusedAt, resumeAt };

  const idleSince = Math.max(Date.parse(idleOutput.lastTransitionTime), awakeAt);
  // However short the threshold, whatever woke it gets one period to show in the probe.
  const periodMs = periodMsOf(probes?.find(({ name }) => name === idle.probe));
  const pauseAt = Math.max(idleSince + parseDurationMs(idle.thresholdDuration), awakeAt + periodMs);
  return { pauseAt, unusedAt, resumeAt };
}

/** A plan as `status.schedules` shows it. */
export function schedulesOf({ pauseAt, resumeAt }: AutoPausePlan): Schedule[] | undefined {
  const at = (ms: number) => new Date(ms).toISOString();
  const schedules = [
    ...(pauseAt < LAST_MS ? [{ reason: 'probedIdle', nextPauseTime: at(pauseAt) }] : []),
    ...(resumeAt < LAST_MS ? [{ reason: 'probedSchedule', nextResumeTime: at(resumeAt) }] : []),
  ];
  return schedules.length > 0 ? schedules : undefined;
}
