import { eventFolderOf, type LifecycleEvent } from '../../domain/events/event.ts';
import type { EventHistory } from '../../domain/events/history.ts';
import { claimedAtMs } from '../../domain/sandbox/claim-record.ts';
import type { SandboxDeps } from '../../domain/sandbox/deps.ts';
import { idOf } from '../../domain/sandbox/id.ts';
import { hasSettledPause } from '../../domain/sandbox/lifecycle.ts';
import { FairQueue } from '../../platform/async/fair-queue.ts';
import { DAY_MS } from '../../platform/duration.ts';
import { DomainError } from '../../platform/errors.ts';
import { sampleActivity, type ActivitySample, type Period, type Runs } from '../activity.ts';
import { ownersOf, type ApiKey, type Owners } from '../keys/api-key.ts';
import type { ApiKeys } from '../keys/api-keys.ts';
import { liveSandboxesOf } from '../owned-sandboxes.ts';

/** The most kills, pauses and resumes that one request takes in. */
const MAX_EVENTS = 1_000_000;
/**
 * How long one request may read, while all others wait. MAX_EVENTS does not bound that: batches may be
 * many and small, or full of other events.
 */
const MAX_SCAN_SECONDS = 20;

/** What a team's activity is worked out from. */
export interface TeamActivityDeps extends Pick<SandboxDeps, 'sandboxes'> {
  /** Undefined when auth is off. */
  readonly keys?: ApiKeys;
  readonly history: EventHistory;
  readonly eventsKeepDays: number;
}

/** A request holds a number or two for each event, so this bounds the memory of all. */
const oneAtATime = new FairQueue(1);

/** The activity of all keys and people of the caller's team, for as much of a period as its events are kept. */
export async function teamActivityOf(
  deps: TeamActivityDeps,
  caller: ApiKey,
  { stepMs, ...asked }: Period & { readonly stepMs: number },
  signal: AbortSignal,
): Promise<Iterable<ActivitySample>> {
  const keys = (await deps.keys?.list(caller)) ?? [];
  const people = deps.keys?.people?.idsOf(caller.team.name) ?? [];
  const owners = [...new Set([...ownersOf(caller), ...keys.map(({ id }) => id), ...people])];
  const fromMs = Math.max(asked.fromMs, Date.now() - deps.eventsKeepDays * DAY_MS);
  const read = () => runsSince(deps, owners, fromMs, signal);
  const runs = await oneAtATime.run([caller.team.name, caller.id], read, signal);
  return sampleActivity(runs, { fromMs, toMs: Math.min(asked.toMs, Date.now()) }, stepMs);
}

/**
 * The runs that had not ended by `fromMs`. The event that ends a run tells its start too, and one that
 * goes on is in the cache.
 */
async function runsSince(
  deps: TeamActivityDeps,
  owners: Owners,
  fromMs: number,
  signal: AbortSignal,
): Promise<Runs> {
  const now = Date.now();
  const running = liveSandboxesOf(deps, owners).filter((each) => !hasSettledPause(each));
  const lastEvents = new Map<string, LifecycleEvent | undefined>(
    running.map((sandbox) => [idOf(sandbox), undefined]),
  );
  const runs: Runs = { startsMs: [], endsMs: [] };
  function take(event: LifecycleEvent): void {
    const { type, atMs, sequence, sandbox } = event;
    const { sandboxId, startedAtMs, isPaused } = sandbox;
    if (lastEvents.has(sandboxId) && sequence > (lastEvents.get(sandboxId)?.sequence ?? 0))
      lastEvents.set(sandboxId, event);
    if (type === 'resumed' || (type === 'killed' && isPaused)) return;
    runs.startsMs.push(startedAtMs);
    // The start and the end may be by different clocks.
    runs.endsMs.push(Math.max(atMs, startedAtMs + 1));
  }

  const search = { after: fromMs * 1000, types: ['paused', 'resumed', 'killed'] } as const;
  const giveUpAt = performance.now() + MAX_SCAN_SECONDS * 1000;
  let count = 0;
  for (const owner of owners) {
    for await (const events of deps.history.scan(eventFolderOf(owner), search)) {
      signal.throwIfAborted();
      if ((count += events.length) > MAX_EVENTS) {
        const message = `The team has had over ${MAX_EVENTS} kills, pauses and resumes since then. Give a later start`;
        throw new DomainError('invalid', message);
      }
      if (performance.now() > giveUpAt) {
        const message = `The team's events since then take over ${MAX_SCAN_SECONDS} s to read. Give a later start`;
        throw new DomainError('invalid', message);
      }
      events.forEach(take);
    }
  }
  for (const sandbox of running) {
    const last = lastEvents.get(idOf(sandbox));
    if (!last) runs.startsMs.push(claimedAtMs(sandbox));
    // After a pause, it has only just resumed, and that event is still to come.
    else if (last.type !== 'killed') runs.startsMs.push(last.type === 'resumed' ? last.atMs : now);
  }
  return runs;
}
