// A caller's half of a pause and a resume: write `spec.paused`, and wait for the controller to act.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { DomainError, quotaExceeded } from '../../platform/errors.ts';
import type { Store } from '../../platform/kube/store.ts';
import { demand } from './capabilities.ts';
import {
  deadlineAt,
  deadlineMsOf,
  pausePatch,
  resumePatch,
  type PauseOptions,
} from './deadlines.ts';
import { idOf } from './id.ts';
import { hasStalledUpgrade, lifecycleOf, stateOf } from './lifecycle.ts';
import { isFullyPaused, wantedDepthOf } from './pause-depth.ts';
import { awaitSandbox, requireLive } from './wait.ts';

/** Why the pause that is under way has failed, if it has. */
export function pauseFailureOf(sandbox: Sandbox): string | undefined {
  const lifecycle = lifecycleOf(sandbox);
  const hasFailed = lifecycle.kind === 'paused' && lifecycle.outcome === 'failed';
  return hasFailed ? lifecycle.message : undefined;
}

/**
 * Pauses a sandbox, or joins whoever is doing so. If that fails, a sandbox that was running runs on,
 * with the deadlines that it had.
 */
export async function pauseAndWait(
  sandboxes: Store<Sandbox>,
  sandbox: Sandbox,
  { waitMs, ...options }: PauseOptions & { readonly waitMs: number },
): Promise<Sandbox> {
  const id = idOf(sandbox);
  let before = sandbox;
  await sandboxes.update(sandbox, (current) => {
    before = requireLive(sandboxes, sandbox, current);
    if (wantedDepthOf(current, Date.now()) !== 'Stopped') demand(current, 'pause');
    const isBusy = lifecycleOf(current).kind === 'upgrading' && !hasStalledUpgrade(current);
    if (!isBusy) return pausePatch(current, Date.now(), options);
    throw new DomainError('invalid', `Sandbox '${id}' cannot be paused until its upgrade is done`);
  });

  let failure: string | undefined;
  const settled = await awaitSandbox(sandboxes, sandbox, Date.now() + waitMs, (current) => {
    if ((failure = pauseFailureOf(current))) return true;
    if (current.spec.paused) return isFullyPaused(current, Date.now());
    // Not a conflict, which the SDKs take to mean that it is paused.
    throw new DomainError('invalid', `Sandbox '${id}' was resumed before it had paused`);
  });
  if (!settled) {
    const { message = 'Is the controller running?' } = requireLive(sandboxes, sandbox).status ?? {};
    throw new DomainError('unreachable', `Sandbox '${id}' is still being paused. ${message}`);
  }
  if (!failure) return settled;

  const { paused, pauseTime, shutdownTime } = before.spec;
  await sandboxes.update(settled, (current) => {
    if (!current.spec.paused) return undefined;
    const { metadata } = resumePatch(current, undefined, Date.now());
    return { metadata, spec: { paused: paused ?? false, pauseTime, shutdownTime } };
  });
  const message = `Sandbox '${id}' is as it was. ${failure}`;
  throw settled.status?.pause?.overQuota
    ? quotaExceeded(message)
    : new DomainError('unreachable', message);
}

/** A sandbox gets this much on top of its timeout until it runs, so that a slow start is not charged to it. */
const RESUME_ALLOWANCE_MS = 10 * 60_000;

interface ResumeOptions {
  /** Counted from the moment that it runs. @default its deadlines stay */
  readonly timeoutMs?: number;
  /** How long this caller waits. The resume goes on after that. */
  readonly waitMs: number;
  readonly signal: AbortSignal;
  /** Makes the write that resumes, if there is room. It sees that through, also when the caller has left. */
  readonly admit?: (write: () => Promise<unknown>) => Promise<unknown>;
}

/** Resumes a paused sandbox, or joins whoever is doing so. The longest timeout that was asked for wins. */
export async function resumeAndWait(
  sandboxes: Store<Sandbox>,
  sandbox: Sandbox,
  { waitMs, signal, ...options }: ResumeOptions,
): Promise<Sandbox> {
  const done = new AbortController();
  const timeout = sleep(waitMs, undefined, { signal: AbortSignal.any([signal, done.signal]) });
  const resumed = await Promise.race([resume(sandboxes, sandbox, options), timeout]).finally(() =>
    done.abort(),
  );
  if (resumed) return resumed;
  const { message = 'Is the controller running?' } = requireLive(sandboxes, sandbox).status ?? {};
  throw new DomainError('startFailed', `Sandbox '${idOf(sandbox)}' is not awake yet. ${message}`);
}

/** Makes the write that resumes, waits until the sandbox runs, and only then starts its timeout. */
async function resume(
  sandboxes: Store<Sandbox>,
  sandbox: Sandbox,
  { timeoutMs, admit = (write) => write() }: Pick<ResumeOptions, 'timeoutMs' | 'admit'>,
): Promise<Sandbox | undefined> {
  const now = Date.now();
  const paddedMs = timeoutMs === undefined ? undefined : timeoutMs + RESUME_ALLOWANCE_MS;
  await admit(() =>
    sandboxes.update(requireLive(sandboxes, sandbox), (current) => {
      requireLive(sandboxes, sandbox, current);
      const isLonger = paddedMs !== undefined && deadlineMsOf(current) < now + paddedMs;
      return current.spec.paused || isLonger ? resumePatch(current, paddedMs, now) : undefined;
    }),
  );

  const running = await awaitSandbox(sandboxes, sandbox, now + RESUME_ALLOWANCE_MS, (current) => {
    if (!current.spec.paused) return stateOf(current, Date.now()) === 'running';
    throw new DomainError('conflict', `Sandbox '${idOf(sandbox)}' was paused again while it woke`);
  });
  if (!running || timeoutMs === undefined || paddedMs === undefined) return running;
  return sandboxes.update(running, (current) => {
    const isOurs = !current.spec.paused && deadlineMsOf(current) === now + paddedMs;
    return isOurs ? { spec: deadlineAt(current, Date.now() + timeoutMs) } : undefined;
  });
}
