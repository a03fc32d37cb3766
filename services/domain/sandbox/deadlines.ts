// A sandbox's `pauseTime` and `shutdownTime`, and the writes that move them with a pause and a resume.
import { ANNOTATION } from '../../../crds/labels.ts';
import type { ForcedPauseReason } from '../../../crds/pause.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { parseDurationMs } from '../../platform/duration.ts';
import type { Patch } from '../../platform/kube/client.ts';
import { isFromE2b } from './claim-record.ts';
import { hasSpentPauseReason } from './forced-pause.ts';
import { isByOperator, NO_OPERATOR_MARK } from './operator-mark.ts';

type Spec = Patch<Sandbox['spec']>;

/**
 * What `forever` stands for, as in OpenKruise. A deadline that is merely far off still tells how
 * the sandbox times out.
 */
export const FOREVER_MS = 100 * 365 * 86_400_000;

/** The least that a sandbox runs for after a rule has resumed it. */
const SHORTEST_TIMEOUT_MS = 300_000;

const at = (ms: number): string => new Date(ms).toISOString();

const notedSecondsOf = ({ metadata }: Sandbox) => metadata.annotations?.[ANNOTATION.timeLeft];

/** Reads a retention: `forever`, or a positive Go duration. Anything else gives NaN. */
export const parseRetentionMs = (text: string): number =>
  text === 'forever' ? FOREVER_MS : Math.min(parseDurationMs(text), FOREVER_MS) || NaN;

/** How long a sandbox lives once paused. Undefined if its `shutdownTime` holds, paused or not. */
export function retentionMsOf(sandbox: Sandbox): number | undefined {
  const text = sandbox.metadata.annotations?.[ANNOTATION.retention];
  if (text === undefined && !isFromE2b(sandbox)) return undefined;
  // A typing mistake must not delete anything.
  return parseRetentionMs(text ?? 'forever') || FOREVER_MS;
}

/** When a sandbox pauses or ends by itself. */
export function deadlineMsOf({ spec }: Sandbox): number {
  const time = spec.pauseTime ?? spec.shutdownTime;
  return time ? Date.parse(time) : Infinity;
}

/** The fields of a spec that move that time to `ms`. A sandbox that has no deadline gets none. */
export function deadlineAt(sandbox: Sandbox, ms: number): Spec {
  const { pauseTime, shutdownTime } = sandbox.spec;
  if (!pauseTime) return shutdownTime ? { shutdownTime: at(ms) } : {};
  const retentionMs = shutdownTime && retentionMsOf(sandbox);
  return { pauseTime: at(ms), ...(retentionMs && { shutdownTime: at(ms + retentionMs) }) };
}

/**
 * How long a sandbox runs that was resumed by a rule, and not by a caller with a timeout. Undefined
 * if its deadlines stay. Those of an E2B sandbox cannot, since its pause has moved them to the end
 * of its retention.
 */
export function timeoutAfterAutoResume(sandbox: Sandbox, pauseTimeout = '0'): number | undefined {
  const ms = parseDurationMs(pauseTimeout);
  const applies = isFromE2b(sandbox) || (sandbox.spec.pauseTime && ms > 0);
  return applies ? Math.min(Math.max(ms, SHORTEST_TIMEOUT_MS), FOREVER_MS) : undefined;
}

/** The timeout of a resume that names none: the time that its pause noted, but no less than a rule gives. */
export const timeoutAfterResume = (sandbox: Sandbox): number | undefined =>
  timeoutAfterAutoResume(sandbox, `${Number(notedSecondsOf(sandbox)) || 0}s`);

export interface PauseOptions {
  /** Notes how long it had left, since whoever resumes it may not be the one who chose that. */
  readonly notesTimeLeft?: boolean;
  /** False releases the pod, and keeps only the files. @default as was chosen for pauses that nobody asks for */
  readonly memory?: boolean;
  /** How long it lives once paused. This replaces the stored retention. */
  readonly retention?: string;
  /** Why it has to pause. Its owner is told, and it keeps its files whatever its strategy. */
  readonly forcedBy?: ForcedPauseReason;
}

/**
 * The one write that pauses. It moves the deadlines, which would otherwise end the sandbox while it
 * is paused.
 */
export function pausePatch(
  sandbox: Sandbox,
  now: number,
  options: PauseOptions = {},
): Patch<Sandbox> {
  const { pauseTime, shutdownTime } = sandbox.spec;
  const { retention, forcedBy } = options;
  const memory =
    options.memory ?? sandbox.metadata.annotations?.[ANNOTATION.autoPauseMemory] !== 'false';
  const retentionMs = retention ? parseRetentionMs(retention) : retentionMsOf(sandbox);
  const end = shutdownTime && retentionMs ? at(now + retentionMs) : undefined;
  const leftMs =
    options.notesTimeLeft && end && !sandbox.spec.paused ? deadlineMsOf(sandbox) - now : 0;
  const annotations = {
    ...(leftMs > 0 && { [ANNOTATION.timeLeft]: `${Math.ceil(leftMs / 1000)}` }),
    [ANNOTATION.retention]: retention,
    [ANNOTATION.hibernate]: memory ? undefined : 'true',
    ...(hasSpentPauseReason(sandbox) && { [ANNOTATION.pauseReason]: null }),
    ...(forcedBy && { [ANNOTATION.pauseReason]: forcedBy }),
  };
  return {
    metadata: { annotations },
    spec: { paused: true, shutdownTime: end, pauseTime: pauseTime && end },
  };
}

/** The one write that resumes, so that the new state and the new deadline take effect together. */
export function resumePatch(
  sandbox: Sandbox,
  timeoutMs: number | undefined,
  now: number,
): Patch<Sandbox> {
  return {
    metadata: {
      annotations: {
        [ANNOTATION.hibernate]: null,
        ...(notedSecondsOf(sandbox) && { [ANNOTATION.timeLeft]: null }),
        ...(isByOperator(sandbox, 'pause') && NO_OPERATOR_MARK.metadata.annotations),
      },
    },
    spec: { paused: false, ...(timeoutMs !== undefined && deadlineAt(sandbox, now + timeoutMs)) },
  };
}
