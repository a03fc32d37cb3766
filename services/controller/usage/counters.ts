// Usage as Prometheus counters. They are stored in the ledger, so a new leader's go on where the last one's were.
import { Counter } from 'prom-client';
import { ADMIN_TEAM_NAME } from '../../../crds/names.ts';
import type { UsagePrices } from '../../../crds/settings.ts';
import {
  addAmounts,
  amountsOver,
  costOf,
  dayOf,
  figuresOf,
  NO_AMOUNTS,
} from '../../domain/usage/amounts.ts';
import { holdingsOf, type LedgerHead, type TeamCounter } from '../../domain/usage/ledger.ts';
import { ComputedGauge } from '../../platform/telemetry/measure.ts';
import type { UsageFigures } from '../../protocol/api/usage.ts';

/**
 * How far behind the clock counters are while the head is not written. An end that a dying leader has
 * yet to store is younger than this, so it takes back nothing that was shown.
 */
const LAG_MS = 15_000;

export const newCounter = (team: string): TeamCounter => ({
  team,
  lastDay: 0,
  total: NO_AMOUNTS,
  highest: NO_AMOUNTS,
  cost: 0,
});

/** A counter that has risen to its total, wherever that is higher. The rise costs what it would on `day`. */
export function raised(counter: TeamCounter, day: number, prices?: UsagePrices): TeamCounter {
  const rise = counter.total.map((each, at) => Math.max(each - counter.highest[at]!, 0));
  const cost = counter.cost + costOf(rise, day, prices);
  return { ...counter, highest: addAmounts(counter.highest, rise), cost };
}

/** Each team's counter at `now`, from a stored head. */
export function countersAt(head: LedgerHead, now: number, prices?: UsagePrices): TeamCounter[] {
  const counters = new Map([[ADMIN_TEAM_NAME, newCounter(ADMIN_TEAM_NAME)]]);
  for (const counter of head.counters) counters.set(counter.team, counter);
  const openMs = Math.max(now - LAG_MS - head.asOfMs, 0);
  for (const { account, allotment } of holdingsOf(head)) {
    const counter = counters.get(account[0]) ?? newCounter(account[0]);
    const total = addAmounts(counter.total, amountsOver(allotment, openMs));
    counters.set(counter.team, { ...counter, total });
  }
  return [...counters.values()].map((counter) => raised(counter, dayOf(now), prices));
}

/** What a leader's metrics are worked out from. */
interface Source {
  /** The stored head. Undefined while that may lack what happened before this leader's term. */
  readonly head: () => LedgerHead | undefined;
  readonly prices?: UsagePrices;
}

let source: Source | undefined;

function teamCounter(name: string, help: string, valueOf: (counter: TeamCounter) => number) {
  const hasCurrency = name === 'cost';
  // While the head cannot be written, its meters run on for sandboxes that may have ended.
  const shown = new Map<string, number>();
  const metric: Counter = new Counter({
    name: `sandbar_usage_${name}_total`,
    help,
    labelNames: hasCurrency ? ['team', 'currency'] : ['team'],
    collect() {
      metric.reset();
      const head = source?.head();
      const prices = source?.prices;
      if (!head) return shown.clear();
      if (hasCurrency && !prices) return;
      for (const counter of countersAt(head, Date.now(), prices)) {
        const { team } = counter;
        shown.set(team, Math.max(valueOf(counter), shown.get(team) ?? 0));
        metric.inc(hasCurrency ? { team, currency: prices!.currency } : { team }, shown.get(team));
      }
    },
  });
}

const figure = (name: Exclude<keyof UsageFigures, 'cost'>) => (counter: TeamCounter) =>
  figuresOf(counter.highest)[name];

teamCounter('sandbox_seconds', "Time that a team's sandboxes ran", figure('sandboxSeconds'));
teamCounter('cpu_seconds', 'That time, times their cores', figure('cpuSeconds'));
teamCounter('gib_seconds', 'That time, times their GiB of memory', figure('gibSeconds'));
teamCounter('frozen_gib_seconds', 'The same of frozen sandboxes', figure('frozenGibSeconds'));
teamCounter('stored_gib_seconds', 'Stored GiB times seconds', figure('storedGibSeconds'));
teamCounter('cost', "What a team's usage has cost", ({ cost }) => cost);

const storedBytes = new ComputedGauge({
  name: 'sandbar_usage_stored_bytes',
  help: 'What a team stores',
  labelNames: ['team', 'kind'],
});

/** Serves the metrics of usage until the signal fires. */
export function measureUsage(given: Source, signal: AbortSignal): void {
  if (signal.aborted) return;
  source = given;
  signal.addEventListener('abort', () => source === given && (source = undefined));
  storedBytes.from((gauge) => {
    const head = given.head();
    if (!head) return;
    gauge.inc({ team: ADMIN_TEAM_NAME, kind: 'saved-state' }, 0);
    for (const { account, allotment } of holdingsOf(head)) {
      if (allotment[4] > 0) gauge.inc({ team: account[0], kind: account[3] }, allotment[4]);
    }
  }, signal);
}
