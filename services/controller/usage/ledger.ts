import { isDeepStrictEqual } from 'node:util';
import { ADMIN_TEAM_NAME } from '../../../crds/names.ts';
import type { UsagePrices } from '../../../crds/settings.ts';
import { randomName } from '../../domain/sandbox/id.ts';
import {
  addAmounts,
  amountsByDay,
  dayOf,
  firstKeptDay,
  NO_AMOUNTS,
  type Account,
  type Amounts,
  type Reading,
} from '../../domain/usage/amounts.ts';
import type { Entry, LedgerHead, PageName, TeamCounter } from '../../domain/usage/ledger.ts';
import type { Observation } from '../../domain/usage/reading.ts';
import { DAY_MS } from '../../platform/duration.ts';
import type { UsageKind } from '../../protocol/api/usage.ts';
import { newCounter, raised } from './counters.ts';

/** How large the ledger may grow. */
export const LEDGER_LIMITS = {
  /** With this many entries of one team on one day, new ones lose their template, and with twice as many their key. */
  entriesPerTeamDay: 1000,
  /** The head gives up its entries of past days once it has this many of them. */
  pastEntries: 300,
  /** The most entries in a page. A head that has as many which no meter adds to gives up today's too. */
  pageEntries: 5000,
  adminKeys: 1000,
};

/** Stands for the templates or keys that a team's day has no room for. */
const OTHERS = '(others)';

interface Meter {
  readonly reading?: Reading;
  readonly sinceMs: number;
  /** The entries have its time up to this. */
  countedToMs: number;
}

/** A stretch of time for which a reading has been counted. */
export interface Stretch {
  readonly reading: Reading;
  readonly sinceMs: number;
  readonly untilMs: number;
}

/** What is to be stored: first the pages, and then the head that names them. */
export interface LedgerWrite {
  readonly head: LedgerHead;
  readonly newPages: ReadonlyMap<string, readonly Entry[]>;
}

/** The ledger in a leader's memory. It begins as a stored head, and knows no clock and no API server. */
export class Ledger {
  position: string;
  readonly #meters = new Map<string, Meter>();
  readonly #entries = new Map<string, Entry>();
  /** How many entries there are for each team and day. */
  readonly #counts = new Map<string, number>();
  readonly #counters: Map<string, TeamCounter>;
  readonly #adminKeys: Set<string>;
  #pages: PageName[];
  /** The pages that are not known to be stored. */
  readonly #newPages = new Map<string, readonly Entry[]>();

  constructor(
    head: LedgerHead,
    private readonly prices?: UsagePrices,
    private readonly limits = LEDGER_LIMITS,
  ) {
    this.position = head.position;
    for (const { reading, meters } of head.groups) {
      for (const [id, sinceMs] of meters) {
        this.#meters.set(id, { reading, sinceMs, countedToMs: head.asOfMs });
      }
    }
    this.#keep(head.entries);
    this.#counters = new Map(head.counters.map((counter) => [counter.team, counter]));
    this.#adminKeys = new Set(head.adminKeys);
    this.#pages = [...head.pages];
  }

  /** The IDs of the meters that follow Sandboxes. */
  sandboxMeters(): string[] {
    return [...this.#meters.keys()].filter((id) => !id.includes(' '));
  }

  /** Since when a meter has had its reading. */
  sinceMsOf(id: string): number | undefined {
    return this.#meters.get(id)?.sinceMs;
  }

  /**
   * Takes in one version of a Sandbox. Its meter stays until it is `forget`ed, also while it counts as
   * nothing, so that an old time in the object is never counted from again. Returns the stretch that
   * this version ends.
   */
  observe(id: string, seen: Observation, now: number): Stretch | undefined {
    const meter = this.#meters.get(id);
    const reading = seen.reading && this.#withTeam(seen.reading);
    if (isDeepStrictEqual(reading, meter?.reading)) return undefined;
    const earliestMs = Math.min(meter?.sinceMs ?? firstKeptDay(now) * DAY_MS, now);
    const isResize =
      isDeepStrictEqual(reading?.account, meter?.reading?.account) &&
      reading?.allotment[0] === meter?.reading?.allotment[0];
    const toldMs = (isResize ? seen.resizedAtMs : seen.sinceMs) ?? now;
    // A time that is no later than the last change's is that of an earlier change.
    const isStale = meter && !seen.hasEnded && toldMs <= earliestMs;
    const atMs = isStale ? now : Math.min(Math.max(toldMs, earliestMs), now);
    if (meter) this.#count(meter, atMs);
    this.#meters.set(id, { reading, sinceMs: atMs, countedToMs: atMs });
    return meter?.reading && { reading: meter.reading, sinceMs: meter.sinceMs, untilMs: atMs };
  }

  /** Takes off what a stretch was counted beyond `endMs`. */
  shorten({ reading, sinceMs, untilMs }: Stretch, endMs: number): void {
    if (endMs < untilMs) this.#count({ reading, sinceMs, countedToMs: untilMs }, endMs);
  }

  /** Drops the meter of a Sandbox whose deletion has been observed. */
  forget(id: string): void {
    this.#meters.delete(id);
  }

  /** Sets all that is stored of one kind, as of `now`. Returns whether that is any different. */
  setStored(kind: UsageKind, stored: Iterable<readonly [Account, number]>, now: number): boolean {
    const readings = new Map<string, Reading>();
    for (const [given, bytes] of stored) {
      const { account } = this.#withTeam({ account: given, allotment: [0, 0, 0, 0, 0] });
      const id = `${kind} ${JSON.stringify(account)}`;
      const sum = Math.round(bytes) + (readings.get(id)?.allotment[4] ?? 0);
      if (sum > 0) readings.set(id, { account, allotment: [0, 0, 0, 0, sum] });
    }
    const known = [...this.#meters.keys()].filter((id) => id.startsWith(`${kind} `));
    const changed = [...new Set([...known, ...readings.keys()])].filter(
      (id) => !isDeepStrictEqual(readings.get(id), this.#meters.get(id)?.reading),
    );
    for (const id of changed) {
      const meter = this.#meters.get(id);
      if (meter) this.#count(meter, now);
      const reading = readings.get(id);
      if (reading) this.#meters.set(id, { reading, sinceMs: now, countedToMs: now });
      else this.#meters.delete(id);
    }
    return changed.length > 0;
  }

  /** The teams that store something of a kind. */
  teamsStoring(kind: UsageKind): string[] {
    return [...this.#meters.values()].flatMap(({ reading }) =>
      reading?.account[3] === kind ? reading.account[0] : [],
    );
  }

  /** Counts every meter up to `now`, lets go of what has expired, and returns what is to be stored. */
  settle(now: number): LedgerWrite {
    const groups = new Map<string, { reading?: Reading; meters: [string, number][] }>();
    for (const [id, meter] of this.#meters) {
      this.#count(meter, now);
      const name = JSON.stringify(meter.reading ?? null);
      if (!groups.has(name)) groups.set(name, { reading: meter.reading, meters: [] });
      groups.get(name)!.meters.push([id, meter.sinceMs]);
    }
    for (const [team, counter] of this.#counters) {
      if (counter.lastDay < firstKeptDay(now)) this.#counters.delete(team);
      else this.#counters.set(team, raised(counter, dayOf(now), this.prices));
    }
    const accounts = [...groups.values()].flatMap(({ reading }) =>
      reading ? [this.#accountWithRoom(dayOf(now), reading.account)] : [],
    );
    this.#turnPages(now, new Set(accounts.map((account) => JSON.stringify(account))));
    const head = {
      position: this.position,
      asOfMs: now,
      groups: [...groups.values()],
      entries: [...this.#entries.values()],
      pages: [...this.#pages],
      counters: [...this.#counters.values()],
      adminKeys: [...this.#adminKeys].slice(-this.limits.adminKeys),
    };
    return { head, newPages: new Map(this.#newPages) };
  }

  /** Tells it that a page has been stored. */
  pageStored(name: string): void {
    this.#newPages.delete(name);
  }

  /** Gives the admin team what one of its keys holds in another's namespace. */
  #withTeam(reading: Reading): Reading {
    const [team, key, template, kind] = reading.account;
    if (team === ADMIN_TEAM_NAME && key) this.#adminKeys.add(key);
    // A claim names its team, and a meter whose account changed by itself would lose its times.
    if (kind === 'sandbox' || kind === 'build' || !this.#adminKeys.has(key)) return reading;
    return { ...reading, account: [ADMIN_TEAM_NAME, key, template, kind] };
  }

  /** Brings a meter's entries to a time. For one that they have passed, it takes the excess off. */
  #count(meter: Meter, toMs: number): void {
    const { reading, countedToMs } = meter;
    meter.countedToMs = toMs;
    if (!reading) return;
    const [team] = reading.account;
    for (const [day, amounts] of amountsByDay(reading.allotment, countedToMs, toMs)) {
      this.#add(day, this.#accountWithRoom(day, reading.account), amounts);
      const counter = this.#counters.get(team) ?? newCounter(team);
      const lastDay = Math.max(counter.lastDay, day);
      this.#counters.set(team, { ...counter, lastDay, total: addAmounts(counter.total, amounts) });
    }
  }

  #accountWithRoom(day: number, account: Account): Account {
    const [team, key, , kind] = account;
    const fullness = (this.#counts.get(`${day} ${team}`) ?? 0) / this.limits.entriesPerTeamDay;
    const has = (each: Account) => this.#entries.has(JSON.stringify([day, each]));
    if (fullness < 1 || has(account)) return account;
    const ofKey: Account = [team, key, OTHERS, kind];
    return fullness < 2 || has(ofKey) ? ofKey : [team, OTHERS, OTHERS, kind];
  }

  #add(day: number, account: Account, amounts: Amounts): void {
    const name = JSON.stringify([day, account]);
    const known = this.#entries.get(name)?.[2];
    this.#entries.set(name, [day, account, addAmounts(known ?? NO_AMOUNTS, amounts)]);
    const teamDay = `${day} ${account[0]}`;
    if (!known) this.#counts.set(teamDay, (this.#counts.get(teamDay) ?? 0) + 1);
  }

  /** Makes these the head's only entries. */
  #keep(entries: readonly Entry[]): void {
    this.#entries.clear();
    this.#counts.clear();
    for (const entry of entries) this.#add(...entry);
  }

  /**
   * Moves entries into pages once there are enough, so that the head stays small. Today's entries of
   * the `metered` accounts stay: they would be back by the next write, and fill a page at each.
   */
  #turnPages(now: number, metered: ReadonlySet<string>): void {
    const { pastEntries, pageEntries } = this.limits;
    const firstDay = firstKeptDay(now);
    const all = [...this.#entries.values()].filter(([day]) => day >= firstDay);
    all.sort(([a], [b]) => a - b);
    const past = all.filter(([day]) => day < dayOf(now));
    const still = all.slice(past.length).filter((each) => !metered.has(JSON.stringify(each[1])));
    const enoughPast = past.length >= pastEntries ? past : [];
    const leaving = still.length >= pageEntries ? [...past, ...still] : enoughPast;
    const left = new Set(leaving);
    if (all.length - left.size < this.#entries.size)
      this.#keep(all.filter((each) => !left.has(each)));
    this.#pages = this.#pages.filter(({ lastDay }) => lastDay >= firstDay);
    while (leaving.length > 0) {
      const entries = leaving.splice(0, pageEntries);
      const name = `sandbar-usage-${randomName(13)}`;
      this.#pages.push({ name, firstDay: entries[0]![0], lastDay: entries.at(-1)![0] });
      this.#newPages.set(name, entries);
    }
  }
}
