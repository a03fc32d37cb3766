import { z } from 'zod';
import { DAY_MS } from '../../platform/duration.ts';
import { DomainError } from '../../platform/errors.ts';
import type { Period } from '../activity.ts';
import { teamActivityOf, type TeamActivityDeps } from '../use-cases/team-activity.ts';
import { requireOwnTeam } from './authenticate.ts';
import { newRouter, type ApiContext } from './router.ts';
import { unixSeconds } from './telemetry.ts';

const DEFAULT_PERIOD_MS = 7 * DAY_MS;
const HOUR_MS = 3_600_000;
const SHORTEST_STEP_MS = 5000;

/** E2B's time between samples, for periods that are shorter than so many hours. */
const STEPS = [
  { belowHours: 1, stepMs: SHORTEST_STEP_MS },
  { belowHours: 6, stepMs: 30_000 },
  { belowHours: 12, stepMs: 60_000 },
  { belowHours: 24, stepMs: 120_000 },
  { belowHours: 7 * 24, stepMs: 300_000 },
  { belowHours: Infinity, stepMs: 900_000 },
];

const PeriodQuery = z.object({ start: unixSeconds.optional(), end: unixSeconds.optional() });
const MaxQuery = z.object({ metric: z.enum(['concurrent_sandboxes', 'sandbox_start_rate']) });

/** Reads the period that a request is about, if it is for the caller's own team. */
function readPeriod(ctx: ApiContext<'/:team'>): Period {
  requireOwnTeam(ctx.state.key, ctx.params.team, 'teamID');
  const { start, end } = PeriodQuery.parse(ctx.query);
  const now = Date.now();
  const fromMs = start === undefined ? now - DEFAULT_PERIOD_MS : start * 1000;
  const toMs = end === undefined ? now : end * 1000 + 999;
  if (fromMs <= toMs) return { fromMs, toMs };
  throw new DomainError(
    'invalid',
    'start cannot be after end. They default to 7 days ago, and now',
  );
}

const presentTime = (atMs: number) => ({
  timestamp: new Date(atMs).toISOString(),
  timestampUnix: Math.floor(atMs / 1000),
});

/** How many sandboxes a team has run at once, and how fast it has started them. */
export const teamMetricRoutes = (deps: TeamActivityDeps) =>
  newRouter()
    .get('/teams/:team/metrics', async (ctx) => {
      const { key, signal } = ctx.state;
      const period = readPeriod(ctx);
      const hours = (period.toMs - period.fromMs) / HOUR_MS;
      const { stepMs } = STEPS.find(({ belowHours }) => hours < belowHours)!;
      const samples = await teamActivityOf(deps, key, { ...period, stepMs }, signal);
      ctx.body = Array.from(samples, ({ atMs, concurrent, startsPerSecond }) => ({
        ...presentTime(atMs),
        concurrentSandboxes: concurrent,
        sandboxStartRate: startsPerSecond,
      }));
    })
    .get('/teams/:team/metrics/max', async (ctx) => {
      const { key, signal } = ctx.state;
      const period = { ...readPeriod(ctx), stepMs: SHORTEST_STEP_MS };
      const { metric } = MaxQuery.parse(ctx.query);
      const field = metric === 'concurrent_sandboxes' ? 'concurrent' : 'startsPerSecond';
      let most = { atMs: period.toMs, value: 0 };
      for (const { atMs, [field]: value } of await teamActivityOf(deps, key, period, signal)) {
        if (value > most.value) most = { atMs, value };
      }
      ctx.body = { ...presentTime(most.atMs), value: most.value };
    });
