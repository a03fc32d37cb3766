import { z } from 'zod';
import { demand, runsOurRuntime } from '../../domain/sandbox/capabilities.ts';
import { idOf, withoutClientId } from '../../domain/sandbox/id.ts';
import type { Owners } from '../keys/api-key.ts';
import { liveSandboxesOf, readSettledSandbox } from '../owned-sandboxes.ts';
import { fetchFromRuntime, type InspectDeps } from '../use-cases/inspect.ts';
import { WAIT_MS } from './fields.ts';
import { commaList } from './paging.ts';
import { newRouter } from './router.ts';

const count = z.number().nonnegative().transform(Math.round).default(0);

/** One sample from envd, as the API presents it. */
const MetricSample = z
  .object({
    ts: z
      .int()
      .min(0)
      .max(2 ** 33),
    cpu_count: count,
    cpu_used_pct: z.number(),
    mem_total: count,
    mem_used: count,
    mem_cache: count,
    disk_total: count,
    disk_used: count,
  })
  .transform((sample) => ({
    timestamp: new Date(sample.ts * 1000).toISOString(),
    timestampUnix: sample.ts,
    cpuCount: sample.cpu_count,
    cpuUsedPct: sample.cpu_used_pct,
    memTotal: sample.mem_total,
    memUsed: sample.mem_used,
    memCache: sample.mem_cache,
    diskTotal: sample.disk_total,
    diskUsed: sample.disk_used,
  }));

const isTextMap = (value: unknown): boolean =>
  typeof value === 'object' &&
  value !== null &&
  Object.values(value).every((each) => typeof each === 'string');

/**
 * A list in a sandbox's reply. Its check stops at the first bad element, where `z.array` would
 * describe each, at a cost that the sandbox chooses.
 */
export const untrustedList = <Element extends z.ZodType>(element: Element) =>
  z
    .custom<unknown[]>(
      (list) => Array.isArray(list) && list.every((each) => element.safeParse(each).success),
    )
    .pipe(z.array(element));

const LOG_LEVELS = ['debug', 'info', 'warn', 'error'] as const;

/** One entry of the runtime's log. */
export const SandboxLogEntry = z.object({
  timestamp: z.iso.datetime({ offset: true }),
  level: z.enum(LOG_LEVELS),
  message: z.string(),
  fields: z.custom<Record<string, string>>(isTextMap),
});
export type SandboxLogEntry = z.output<typeof SandboxLogEntry>;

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

async function readLogs(deps: InspectDeps, owners: Owners, id: string): Promise<SandboxLogEntry[]> {
  const sandbox = await readSettledSandbox(deps, owners, id, WAIT_MS);
  demand(sandbox, 'logs');
  return fetchFromRuntime(deps, sandbox, '/logs', untrustedList(SandboxLogEntry));
}

/** A sandbox's metrics and logs. Its runtime keeps them, so they end with it. */
export function telemetryRoutes(deps: InspectDeps) {
  return newRouter()
    .get('/sandboxes/metrics', async (ctx) => {
      const { sandbox_ids: ids } = ManyQuery.parse(ctx.query);
      const asked = liveSandboxesOf(deps, ctx.state.owners).filter((sandbox) =>
        ids.includes(idOf(sandbox)),
      );
      // As at E2B, a sandbox with no sample is left out.
      const samples = asked.map(async (sandbox) => [
        idOf(sandbox),
        await fetchFromRuntime(deps, sandbox, '/metrics', MetricSample).catch(() => undefined),
      ]);
      ctx.body = { sandboxes: Object.fromEntries(await Promise.all(samples)) };
    })
    .get('/sandboxes/:id/metrics', async (ctx) => {
      const { start, end } = MetricsQuery.parse(ctx.query);
      const sandbox = await readSettledSandbox(deps, ctx.state.owners, ctx.params.id, WAIT_MS);
      const samples = runsOurRuntime(sandbox)
        ? await fetchFromRuntime(deps, sandbox, '/metrics/history', untrustedList(MetricSample))
        : [await fetchFromRuntime(deps, sandbox, '/metrics', MetricSample)];
      ctx.body = samples.filter(
        ({ timestampUnix }) => start <= timestampUnix && timestampUnix <= end,
      );
    })
    .get('/sandboxes/:id/logs', async (ctx) => {
      const { start, limit } = LogsQuery.parse(ctx.query);
      const all = await readLogs(deps, ctx.state.owners, ctx.params.id);
      const logEntries = all
        .filter(({ timestamp }) => Date.parse(timestamp) >= start)
        .slice(0, limit);
      ctx.body = { logs: logEntries.map(presentLine), logEntries };
    })
    .get('/v2/sandboxes/:id/logs', async (ctx) => {
      const { cursor, limit, direction, level, search } = LogsV2Query.parse(ctx.query);
      const sign = direction === 'forward' ? 1 : -1;
      const logs = (await readLogs(deps, ctx.state.owners, ctx.params.id))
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
