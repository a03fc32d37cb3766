// The ledger's state, as it is stored and read. The leading controller keeps it, in controller/usage/.
import {
  amountsByDay,
  amountsOver,
  dayOf,
  type Account,
  type Allotment,
  type Amounts,
  type Reading,
} from './amounts.ts';

/** Some of one account's usage on one day. Entries add up, so a day may have several for an account. */
export type Entry = readonly [day: number, account: Account, amounts: Amounts];

/** Names a page: entries that have left the head, and never change. */
export interface PageName {
  readonly name: string;
  readonly firstDay: number;
  readonly lastDay: number;
}

/** The meters that have one reading. A meter follows one Sandbox, or one account's stored bytes. */
export interface MeterGroup {
  /** Undefined for Sandboxes that count as nothing now. */
  readonly reading?: Reading;
  /** Each meter's ID, and since when it has had that reading. */
  readonly meters: readonly (readonly [id: string, sinceMs: number])[];
}

/** A team's usage since its first, for Prometheus. */
export interface TeamCounter {
  readonly team: string;
  readonly lastDay: number;
  readonly total: Amounts;
  /** The most that `total` has been. A correction lowers that, and a counter must never fall. */
  readonly highest: Amounts;
  /** What `highest` has cost. */
  readonly cost: number;
}

/**
 * All that changes, in one object. So the totals, the meters and the position that they follow from
 * are stored together or not at all, which is why no change is counted twice or left out.
 */
export interface LedgerHead {
  /** The resourceVersion of Sandboxes up to which all has been counted. Empty: it is not known. */
  readonly position: string;
  /** The entries have every meter's time up to this. Readers add the rest. */
  readonly asOfMs: number;
  readonly groups: readonly MeterGroup[];
  readonly entries: readonly Entry[];
  readonly pages: readonly PageName[];
  readonly counters: readonly TeamCounter[];
  /** The admin team's keys that have had a sandbox. Their pools and snapshots name only a namespace. */
  readonly adminKeys: readonly string[];
}

/** The ledger of an install that has counted nothing. */
export const EMPTY_HEAD: LedgerHead = {
  position: '',
  asOfMs: 0,
  groups: [],
  entries: [],
  pages: [],
  counters: [],
  adminKeys: [],
};

/** What each group's meters hold together. */
export const holdingsOf = ({ groups }: LedgerHead): Reading[] =>
  groups.flatMap(({ reading, meters }) => {
    if (!reading) return [];
    const allotment = reading.allotment.map((each) => each * meters.length);
    return { account: reading.account, allotment: allotment as unknown as Allotment };
  });

/** What the meters have run up since the head was written, and what is stored now. */
export function* openEntries(head: LedgerHead, now: number): Generator<Entry> {
  const untilMs = Math.max(now, head.asOfMs);
  for (const { account, allotment } of holdingsOf(head)) {
    for (const [day, amounts] of amountsByDay(allotment, head.asOfMs, untilMs)) {
      yield [day, account, amounts];
    }
    yield [dayOf(untilMs), account, amountsOver(allotment, 0, 1)];
  }
}
