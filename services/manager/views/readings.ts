// A sandbox's logs and metrics under `/team` and `/admin`, whether it runs, is paused or has ended.
import { z } from 'zod';
import { teamOfSandbox } from '../../domain/sandbox/owner-index.ts';
import {
  LOG_LEVELS,
  type LogEntry,
  type LogPage,
  type MetricPage,
  type MetricPoint,
} from '../../protocol/api/history.ts';
import type { SandboxLogEntry, UsageSample } from '../runtime-replies.ts';
import type { Subject } from '../use-cases/find-subject.ts';
import { LOGS, METRICS, readReadings, type ReadingsDeps } from '../use-cases/readings.ts';
import type { AuditDeps } from './audit.ts';
import type { HistoryDeps } from './event-owners.ts';
import { newScopedRouter } from './scope.ts';
import { owningKeyOf } from './scoped-sandboxes.ts';

const LogQuery = z.object({
  level: z.enum(LOG_LEVELS).default('debug'),
  search: z.string().max(1024).default(''),
  limit: z.coerce.number().int().min(1).max(5000).default(1000),
  cursor: z
    .string()
    .regex(/^(-?\d{1,16}_\d{1,6})?$/, 'is not the `follow` of an answer')
    .default(''),
});

/**
 * The entries that a query asks for. A cursor is the time of the last that was given, and how many of
 * that very millisecond were.
 */
export function pageOfLog(
  all: readonly SandboxLogEntry[],
  { level, search, limit, cursor }: z.output<typeof LogQuery>,
): Pick<LogPage, 'items' | 'follow'> {
  const wanted = search.toLowerCase();
  const matches = all
    .filter((entry) => LOG_LEVELS.indexOf(entry.level) >= LOG_LEVELS.indexOf(level))
    .filter(({ message, fields }) =>
      [message, ...Object.values(fields)].some((text) => text.toLowerCase().includes(wanted)),
    )
    .map((entry) => ({ ...entry, atMs: Date.parse(entry.timestamp) }))
    .sort((a, b) => a.atMs - b.atMs);
  const countBefore = (ms: number) => matches.filter(({ atMs }) => atMs < ms).length;
  const [afterMs = 0, given = 0] = cursor.split('_').map(Number);
  const start = cursor
    ? Math.min(countBefore(afterMs) + given, countBefore(afterMs + 1))
    : Math.max(matches.length - limit, 0);
  const page = matches.slice(start, start + limit);
  const lastMs = page.at(-1)?.atMs;
  return {
    items: page.map(({ atMs, level, message, fields }): LogEntry => ({
      at: new Date(atMs).toISOString(),
      level,
      message,
      fields,
    })),
    follow:
      lastMs === undefined
        ? cursor || '0_0'
        : `${lastMs}_${start + page.length - countBefore(lastMs)}`,
  };
}

const time = z.iso.datetime({ offset: true }).transform(Date.parse);
const MetricQuery = z.object({ from: time.default(0), to: time.default(Infinity) });

function presentPoint(sample: UsageSample): MetricPoint {
  const cpuLimitMillicores = sample.cpu_millicores ?? sample.cpu_count * 1000;
  return {
    at: new Date(sample.ts * 1000).toISOString(),
    cpuMillicores: Math.round((sample.cpu_used_pct / 100) * cpuLimitMillicores),
    cpuLimitMillicores,
    memoryBytes: sample.mem_used,
    memoryLimitBytes: sample.mem_total,
    diskBytes: sample.disk_used,
    diskLimitBytes: sample.disk_total,
  };
}

export function readingsRoutes(deps: HistoryDeps & ReadingsDeps & AuditDeps) {
  const { eventOwners, audit } = deps;

  async function whoOwns({ sandbox, last }: Subject) {
    if (sandbox) return { team: teamOfSandbox(sandbox), ownerId: owningKeyOf(sandbox) };
    const { team, owner } = (await eventOwners.ownersOf([last]))(last);
    return { team, ownerId: owner.id };
  }

  return newScopedRouter()
    .get('/sandboxes/:id/logs', async (ctx) => {
      const query = LogQuery.parse(ctx.query);
      const subject = await eventOwners.find(ctx.state.scope, ctx.params.id);
      await audit.record(ctx.state, {
        action: 'logs',
        sandboxId: subject.id,
        ...(await whoOwns(subject)),
      });
      const { items, state, missing } = await readReadings(deps, subject, LOGS);
      ctx.body = { ...pageOfLog(items, query), state, missing } satisfies LogPage;
    })
    .get('/sandboxes/:id/metrics', async (ctx) => {
      const { from, to } = MetricQuery.parse(ctx.query);
      const subject = await eventOwners.find(ctx.state.scope, ctx.params.id);
      const { items, state, missing } = await readReadings(deps, subject, METRICS);
      const inRange = items.filter(({ ts }) => from <= ts * 1000 && ts * 1000 <= to);
      ctx.body = { items: inRange.map(presentPoint), state, missing } satisfies MetricPage;
    });
}
