import { z } from 'zod';
import { idOf, withoutClientId } from '../../domain/sandbox/id.ts';
import { LOG_LEVELS } from '../../protocol/api/history.ts';
import type { Owners } from '../keys/api-key.ts';
import { liveSandboxesOf } from '../owned-sandboxes.ts';
import { UsageSample, type SandboxLogEntry } from '../runtime-replies.ts';
import { fetchFromRuntime } from '../use-cases/inspect.ts';
import { LOGS, METRICS, readOwnReadings, type ReadingsDeps } from '../use-cases/readings.ts';
import { WAIT_MS } from './fields.ts';
import { commaList } from './paging.ts';
import { newRouter } from './router.ts';

const presentSample = (sample: UsageSample) => ({
  timestamp: new Date(sample.ts * 1000).toISOString(),
  timestampUnix: sample.ts,
  cpuCount: sample.cpu_count,
  cpuUsedPct: sample.cpu_used_pct,
  memTotal: sample.mem_total,
  memUsed: sample.mem_used,
  memCache: sample.mem_cache,
  diskTotal: sample.disk_total,
  diskUsed: sample.disk_used,
});

/** The older form of an entry, which the `e2b` CLI parses. */
const presentLine = ({ timestamp, level, message, fields }: SandboxLogEntry) => ({
  timestamp,
  line: JSON.stringify({ ...fields, level, message }),
});

const whole = z.coerce.number().int().min(0);
/** A time in a query. Older Python SDKs send milliseconds. */
export const unixSeconds = whole.transform((time) =>
  time > 1e11 ? Math.floor(time / 1000) : time,
);

const MetricsQuery = z.object({
  start: unixSeconds.default(0),
  end: unixSeconds.default(Infinity),
});
const ManyQuery = z.object({
  sandbox_ids: commaList.pipe(z.array(z.string().transform(withoutClientId)).max(100)),
});
const LogsQuery = z.object({ start: whole.default(0), limit: whole.default(1000) });
const LogsV2Query = z.object({
  cursor: whole.optional(),
  limit: whole.max(1000).default(1000),
  direction: z.enum(['forward', 'backward']).default('forward'),
  level: z.enum(LOG_LEVELS).default('debug'),
  search: z.string().default(''),
});

/** A sandbox's metrics and logs, also once it is paused or has ended. */
export function telemetryRoutes(deps: ReadingsDeps) {
  const readLogs = (owners: Owners, id: string) => readOwnReadings(deps, owners, id, LOGS, WAIT_MS);

  return newRouter()
    .get('/sandboxes/metrics', async (ctx) => {
      const { sandbox_ids: ids } = ManyQuery.parse(ctx.query);
      const asked = liveSandboxesOf(deps, ctx.state.owners).filter((sandbox) =>
        ids.includes(idOf(sandbox)),
      );
      // As at E2B, a sandbox with no sample is left out.
      const samples = asked.map(async (sandbox) => [
        idOf(sandbox),
        await fetchFromRuntime(deps, sandbox, '/metrics', UsageSample).then(
          presentSample,
          () => undefined,
        ),
      ]);
      ctx.body = { sandboxes: Object.fromEntries(await Promise.all(samples)) };
    })
    .get('/sandboxes/:id/metrics', async (ctx) => {
      const { start, end } = MetricsQuery.parse(ctx.query);
      const samples = await readOwnReadings(
        deps,
        ctx.state.owners,
        ctx.params.id,
        METRICS,
        WAIT_MS,
      );
      ctx.body = samples.filter(({ ts }) => start <= ts && ts <= end).map(presentSample);
    })
    .get('/sandboxes/:id/logs', async (ctx) => {
      const { start, limit } = LogsQuery.parse(ctx.query);
      const all = await readLogs(ctx.state.owners, ctx.params.id);
      const logEntries = all
        .filter(({ timestamp }) => Date.parse(timestamp) >= start)
        .slice(0, limit);
      ctx.body = { logs: logEntries.map(presentLine), logEntries };
    })
    .get('/v2/sandboxes/:id/logs', async (ctx) => {
      const { cursor, limit, direction, level, search } = LogsV2Query.parse(ctx.query);
      const sign = direction === 'forward' ? 1 : -1;
      const logs = (await readLogs(ctx.state.owners, ctx.params.id))
        .filter(
          ({ timestamp }) => cursor === undefined || sign * (Date.parse(timestamp) - cursor) >= 0,
        )
        .filter(
          (entry) =>
            LOG_LEVELS.indexOf(entry.level) >= LOG_LEVELS.indexOf(level) &&
            entry.message.includes(search),
        );
      ctx.body = { logs: (sign > 0 ? logs : logs.reverse()).slice(0, limit) };
    });
}
