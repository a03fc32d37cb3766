// The days that the page shows, from its address.
const DAY_MS = 86_400_000;

/** UTC days such as `2030-01-31`. Both are included. */
export interface Period {
  readonly from: string;
  readonly to: string;
}

export const PERIODS = [
  { value: '7', label: 'Last 7 days' },
  { value: '30', label: 'Last 30 days' },
  { value: '90', label: 'Last 90 days' },
  { value: 'this-month', label: 'This month' },
  { value: 'last-month', label: 'Last month' },
  { value: 'custom', label: 'Other days' },
] as const;
export type PeriodName = (typeof PERIODS)[number]['value'];

const dateOf = (ms: number) => new Date(ms).toISOString().slice(0, 10);

/** The date of so many days before today. */
export const daysAgo = (days: number) => dateOf(Date.now() - days * DAY_MS);

/** A named period's days. `custom` has those of the address. */
export function periodOf(name: PeriodName, given: Partial<Period>): Period {
  const today = daysAgo(0);
  const firstOfMonth = (date: string) => `${date.slice(0, 8)}01`;
  if (name === 'custom') return { from: given.from ?? daysAgo(29), to: given.to ?? today };
  if (name === 'this-month') return { from: firstOfMonth(today), to: today };
  if (name !== 'last-month') return { from: daysAgo(Number(name) - 1), to: today };
  const to = dateOf(Date.parse(firstOfMonth(today)) - DAY_MS);
  return { from: firstOfMonth(to), to };
}

/** The start of each of a period's days, up to today. */
export function daysOf({ from, to }: Period): number[] {
  const first = Date.parse(from);
  const count = Math.floor((Math.min(Date.parse(to), Date.now()) - first) / DAY_MS) + 1;
  return Array.from({ length: count }, (_, index) => first + index * DAY_MS);
}
