// Adds up the ledger's entries for a period.
import { setImmediate } from 'node:timers/promises';
import type { UsagePrices } from '../../../crds/settings.ts';
import {
  addAmounts,
  costOf,
  dateOf,
  dayOf,
  figuresOf,
  NO_AMOUNTS,
  type Amounts,
} from '../../domain/usage/amounts.ts';
import { openEntries, type Entry } from '../../domain/usage/ledger.ts';
import type { LedgerStore } from '../../domain/usage/store.ts';
import { DomainError } from '../../platform/errors.ts';
import type { UsageFigures, UsageGroup, UsageReport, UsageRow } from '../../protocol/api/usage.ts';

const MAX_ROWS = 100_000;

/** Which usage to add up, and how. */
export interface UsageRequest {
  readonly firstDay: number;
  readonly lastDay: number;
  readonly by: readonly UsageGroup[];
  /** @default every team */
  readonly team?: string;
}

interface Sum {
  readonly amounts: Amounts;
  readonly cost: number;
}

const NOTHING: Sum = { amounts: NO_AMOUNTS, cost: 0 };

const plus = (sum: Sum, amounts: Amounts, cost: number): Sum => ({
  amounts: addAmounts(sum.amounts, amounts),
  cost: sum.cost + cost,
});

/** Six decimals are a millisecond of a millicore. Clocks that differ can leave a figure just below zero. */
const rounded = (value: number): number => Math.max(Number(value.toFixed(6)), 0);

function figuresFrom({ amounts, cost }: Sum, prices?: UsagePrices): UsageFigures {
  const figures = Object.entries({ ...figuresOf(amounts), ...(prices && { cost }) });
  return Object.fromEntries(figures.map(([name, value]) => [name, rounded(value)])) as never;
}

/** The usage of a period, up to `now`. It has keys' IDs, and not their names. */
export async function usageReport(
  store: Pick<LedgerStore, 'head' | 'page'>,
  { firstDay, lastDay, by, team: onlyTeam }: UsageRequest,
  prices: UsagePrices | undefined,
  now: number,
): Promise<UsageReport> {
  const head = await store.head();
  const closingDay = Math.min(lastDay, dayOf(Math.max(now, head.asOfMs)));
  const sums = new Map<string, Sum>();
  let total = NOTHING;
  function take(entries: Iterable<Entry>): void {
    for (const [day, [team, key, template, kind], amounts] of entries) {
      if (day < firstDay || day > lastDay || (onlyTeam && team !== onlyTeam)) continue;
      const groups = { day: dateOf(day), team, key, template, kind };
      const name = JSON.stringify(by.map((group) => groups[group]));
      const cost = costOf(amounts, day, prices);
      // Stored bytes do not add up over days.
      const overDays = day === closingDay ? amounts : amounts.with(-1, 0);
      sums.set(
        name,
        plus(sums.get(name) ?? NOTHING, by.includes('day') ? amounts : overDays, cost),
      );
      total = plus(total, overDays, cost);
    }
    if (sums.size <= MAX_ROWS) return;
    const message = `That is over ${MAX_ROWS} rows. Ask for fewer days, or group by less`;
    throw new DomainError('invalid', message);
  }

  for (const page of head.pages) {
    if (page.lastDay < firstDay || page.firstDay > lastDay) continue;
    take(await store.page(page));
    // A page that is cached is read without a turn for other requests.
    await setImmediate();
  }
  take(head.entries);
  take(openEntries(head, now));

  const items = [...sums.keys()].sort().flatMap((name): UsageRow[] => {
    const figures = figuresFrom(sums.get(name)!, prices);
    if (Object.values(figures).every((value) => value === 0)) return [];
    const values: string[] = JSON.parse(name);
    return [{ ...Object.fromEntries(by.map((group, at) => [group, values[at]])), ...figures }];
  });
  return {
    from: dateOf(firstDay),
    to: dateOf(lastDay),
    by,
    currency: prices?.currency,
    items,
    sum: figuresFrom(total, prices),
  };
}
