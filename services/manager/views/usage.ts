// `GET /team/usage` and `GET /admin/usage`, as JSON or CSV.
import { stringify } from 'csv-stringify/sync';
import { z } from 'zod';
import type { UsagePrices } from '../../../crds/settings.ts';
import { dateOf, dayOf, firstKeptDay } from '../../domain/usage/amounts.ts';
import type { LedgerStore } from '../../domain/usage/store.ts';
import { DomainError } from '../../platform/errors.ts';
import {
  USAGE_GROUPS,
  USAGE_KEEP_DAYS,
  type UsageReport,
  type UsageRow,
} from '../../protocol/api/usage.ts';
import { ADMIN_KEY } from '../keys/api-key.ts';
import type { ApiKeys } from '../keys/api-keys.ts';
import { usageReport } from '../usage/report.ts';
import { newScopedRouter, type Scope } from './scope.ts';

const DEFAULT_DAYS = 30;

export interface UsageViewDeps {
  readonly ledger: LedgerStore;
  readonly prices?: UsagePrices;
  /** Undefined when auth is off. */
  readonly keys?: ApiKeys;
}

const Day = z.iso
  .date('must be a day such as 2030-01-31')
  .transform((date) => dayOf(Date.parse(date)));

const Query = z.object({
  from: Day.optional(),
  to: Day.optional(),
  by: z
    .string()
    .default('team')
    .transform((text) => text.split(',').filter(Boolean))
    .pipe(z.array(z.enum(USAGE_GROUPS)))
    .transform((asked) => USAGE_GROUPS.filter((group) => asked.includes(group))),
  format: z.enum(['json', 'csv']).default('json'),
});

/** The days that a query asks for. It refuses those that are no longer kept, which would pass for unused. */
function periodOf({ from, to }: z.output<typeof Query>, now: number) {
  const oldest = firstKeptDay(now);
  const lastDay = to ?? dayOf(now);
  const firstDay = from ?? Math.max(lastDay - DEFAULT_DAYS + 1, oldest);
  if (Math.min(firstDay, lastDay) < oldest) {
    const message = `Usage is kept for ${USAGE_KEEP_DAYS} days, so the earliest is ${dateOf(oldest)}`;
    throw new DomainError('invalid', message);
  }
  if (firstDay > lastDay) throw new DomainError('invalid', '`from` must not be after `to`');
  return { firstDay, lastDay };
}

/** Adds the name of each key that still exists. */
async function withKeyNames(
  rows: readonly UsageRow[],
  scope: Scope,
  keys?: ApiKeys,
): Promise<UsageRow[]> {
  const names = new Map<string | undefined, string | undefined>();
  for (const { key } of rows) {
    if (!key || names.has(key)) continue;
    const found = key === ADMIN_KEY.id ? ADMIN_KEY : await keys?.get(key);
    // Whoever may edit a Sandbox can write any owner into it.
    const mayTell = scope.name === 'admin' || found?.team.name === scope.team;
    names.set(key, mayTell ? found?.name : undefined);
  }
  return rows.map((row) => ({ ...row, keyName: names.get(row.key) }));
}

/** A report as CSV. A cell that a spreadsheet would run as a formula gets a leading apostrophe. */
function csvOf({ by, currency, items, sum }: UsageReport): string {
  const columns = [
    ...by.flatMap((group) => (group === 'key' ? ['key', 'keyName'] : group)),
    ...Object.keys(sum),
    ...(currency ? ['currency'] : []),
  ];
  return stringify(
    items.map((row) => ({ ...row, currency })),
    { header: true, columns, escape_formulas: true, quoted_match: /[;\t\r]/ },
  );
}

/** A team's usage is its budget's, so each of its keys sees all of it. */
export const usageViews = ({ ledger, prices, keys }: UsageViewDeps) =>
  newScopedRouter().get('/usage', async (ctx) => {
    const query = Query.parse(ctx.query);
    const now = Date.now();
    const request = { ...periodOf(query, now), by: query.by, team: ctx.state.scope.team };
    const counted = await usageReport(ledger, request, prices, now);
    const report = { ...counted, items: await withKeyNames(counted.items, ctx.state.scope, keys) };
    if (query.format === 'csv') ctx.attachment(`usage-${report.from}-to-${report.to}.csv`);
    ctx.body = query.format === 'csv' ? csvOf(report) : report;
  });
