// The units in which usage is counted, and what it costs.
import type { UsagePrices } from '../../../crds/settings.ts';
import { DAY_MS, HOUR_MS } from '../../platform/duration.ts';
import { USAGE_KEEP_DAYS, type UsageFigures, type UsageKind } from '../../protocol/api/usage.ts';

/** Whose usage it is. `key` and `template` are empty where there is none. */
export type Account = readonly [team: string, key: string, template: string, kind: UsageKind];

/** What is held at one moment. */
export type Allotment = readonly [
  sandboxes: number,
  millicores: number,
  mebibytes: number,
  frozenMebibytes: number,
  storedBytes: number,
];

/** What something holds, and for whom. */
export interface Reading {
  readonly account: Account;
  readonly allotment: Allotment;
}

/**
 * Each part of an allotment times milliseconds, and then the bytes that were stored when the day ended.
 * They are whole numbers, so a correction takes off exactly what was added.
 */
export type Amounts = readonly number[];

export const NO_AMOUNTS: Amounts = [0, 0, 0, 0, 0, 0];

export const addAmounts = (a: Amounts, b: Amounts): Amounts => a.map((each, at) => each + b[at]!);

/** What an allotment comes to over some time within one day. */
export const amountsOver = (allotment: Allotment, ms: number, daysEnded = 0): Amounts => [
  ...allotment.map((each) => each * ms),
  allotment[4] * daysEnded,
];

/** The number of a moment's UTC day, counted from 1970. */
export const dayOf = (ms: number): number => Math.floor(ms / DAY_MS);

/** A day's number as `2030-01-31`. */
export const dateOf = (day: number): string => new Date(day * DAY_MS).toISOString().slice(0, 10);

/** The oldest day whose usage is kept. */
export const firstKeptDay = (now: number): number => dayOf(now) - USAGE_KEEP_DAYS + 1;

/** Cuts an allotment's time at each midnight. If `toMs` is the earlier, the amounts are negative. */
export function* amountsByDay(
  allotment: Allotment,
  fromMs: number,
  toMs: number,
): Generator<[day: number, amounts: Amounts]> {
  const sign = Math.sign(toMs - fromMs);
  const endMs = Math.max(fromMs, toMs);
  for (let atMs = Math.min(fromMs, toMs); atMs < endMs;) {
    const day = dayOf(atMs);
    const nextMs = Math.min((day + 1) * DAY_MS, endMs);
    yield [day, amountsOver(allotment, sign * (nextMs - atMs), sign * (dayOf(nextMs) - day))];
    atMs = nextMs;
  }
}

/** Amounts in the API's units. */
export function figuresOf(amounts: Amounts): UsageFigures {
  const [sandboxes = 0, millicores = 0, mebibytes = 0, frozen = 0, bytes = 0, atEnd = 0] = amounts;
  return {
    sandboxSeconds: sandboxes / 1000,
    cpuSeconds: millicores / 1e6,
    gibSeconds: mebibytes / 1024 / 1000,
    frozenGibSeconds: frozen / 1024 / 1000,
    storedBytes: atEnd,
    storedGibSeconds: bytes / 2 ** 30 / 1000,
  };
}

const HOUR_SECONDS = HOUR_MS / 1000;
const MONTH_SECONDS = 30 * 24 * HOUR_SECONDS;

/** What amounts cost at the prices of a day. A day before the first prices costs nothing. */
export function costOf(amounts: Amounts, day: number, prices: UsagePrices | undefined): number {
  const date = dateOf(day);
  const price = prices?.periods.findLast(({ from = '' }) => from <= date);
  if (!price) return 0;
  const used = figuresOf(amounts);
  const hourly =
    used.sandboxSeconds * price.sandboxHour +
    used.cpuSeconds * price.cpuHour +
    used.gibSeconds * price.gibHour +
    used.frozenGibSeconds * price.frozenGibHour;
  return hourly / HOUR_SECONDS + (used.storedGibSeconds * price.storedGibMonth) / MONTH_SECONDS;
}
