import { setTimeout as sleep } from 'node:timers/promises';
import { Counter } from 'prom-client';
import { RECORD_LABEL } from '../../../crds/labels.ts';
import { DomainError } from '../../platform/errors.ts';
import { hasStatus } from '../../platform/kube/errors.ts';
import type { ConfigMap } from '../../platform/kube/resources.ts';
import type { Store } from '../../platform/kube/store.ts';
import { log } from '../../platform/telemetry/log.ts';
import { pruneHolds, SETTLED_MS, type QuotaHold, type SharedHolds } from './holds.ts';

const quotaBackendErrors = new Counter({
  name: 'sandbox_manager_quota_backend_errors_total',
  help: "Reads and writes of a team's holds that failed",
  labelNames: ['operation'],
});

/** Selects every team's ledger. The label's value is the format's version. */
export const LEDGERS = `${RECORD_LABEL.quotaHolds}=1`;

/** How long the room of a replica that died stays taken. */
const LEASE_MS = 15_000;
const RENEW_MS = 4000;
/** The most holds of one team, which then fill half of a ConfigMap. */
const MAX_HOLDS = 2000;
/** The longest pause between one replica's writes in a burst. */
const MAX_REST_MS = 500;

/** A hold, before the ledger has given it its time. */
type WantedHold = Omit<QuotaHold, 'untilMs'>;

/** A request for room. `judge` gives the reason why the hold does not fit beside those, if there is one. */
interface HoldRequest<Refusal> {
  readonly hold: WantedHold;
  readonly judge: (shared: SharedHolds) => Refusal | undefined;
  /** Whether a refusal will be final, and so must not rest on a cached ledger. */
  readonly isFinal: boolean;
}

/** What one write is to do, and how each request fared in it. */
interface Batch<Refusal> {
  readonly requests: HoldRequest<Refusal>[];
  readonly outcomes: Promise<(Refusal | DomainError | undefined)[]>;
}

/**
 * One team's holds, in a ConfigMap that each replica writes only if it is as that replica read it. So
 * all decisions are in one order, and each sees those before it. What comes during a write goes
 * into the next one together.
 */
export class HoldLedger<Refusal> {
  /** This process's holds that are under way. Each write renews them. */
  readonly #open = new Map<string, WantedHold>();
  /** Its holds that have ended, until the ConfigMap says so. */
  readonly #ended = new Map<string, WantedHold>();
  readonly #name: string;
  #next?: Batch<Refusal>;
  /** Settles when the next batch may begin. */
  #turn: Promise<unknown> = Promise.resolve();
  #lastWriteMs = 0;
  #renewal?: NodeJS.Timeout;

  constructor(
    private readonly maps: Store<ConfigMap>,
    private readonly namespace: string,
    private readonly team: string,
    private readonly signal: AbortSignal,
  ) {
    this.#name = `sandbar-quota-holds-${team}`;
  }

  /** Resolves once the hold is stored, or with the reason why it is not. */
  async add(request: HoldRequest<Refusal>): Promise<Refusal | undefined> {
    const { requests, outcomes } = this.#nextBatch();
    const index = requests.push(request) - 1;
    const outcome = (await outcomes)[index];
    if (outcome instanceof DomainError) throw outcome;
    return outcome;
  }

  /**
   * Ends a hold: with the resourceVersion that shows what came of it, or with none if nothing did.
   * It never rejects, since what was held for is done. A write that fails is made again later.
   */
  async settle(hold: WantedHold, shownAt?: string): Promise<void> {
    this.#open.delete(hold.id);
    this.#ended.set(hold.id, { ...hold, shownAt });
    await this.#flush();
  }

  async #flush(): Promise<void> {
    await this.#nextBatch().outcomes.catch((err: unknown) => {
      log.warn({ err, team: this.team }, "Cannot write a team's holds");
    });
  }

  #nextBatch(): Batch<Refusal> {
    if (this.#next) return this.#next;
    const requests: HoldRequest<Refusal>[] = [];
    const outcomes = this.#turn.then(() => {
      this.#next = undefined;
      return this.#commit(requests);
    });
    this.#turn = Promise.allSettled([outcomes]).then(async () => {
      this.#renewLater();
      // A replica that lost a race has to read and write in a gap, so one that is busy must leave some.
      const isBusy = this.#next || requests.length > 1;
      if (isBusy) await sleep(Math.random() * Math.min(4 * this.#lastWriteMs, MAX_REST_MS));
    });
    return (this.#next = { requests, outcomes });
  }

  #renewLater(): void {
    if (this.#renewal || this.#open.size + this.#ended.size === 0) return;
    this.#renewal = setTimeout(() => {
      this.#renewal = undefined;
      if (this.#open.size + this.#ended.size > 0 && !this.signal.aborted) void this.#flush();
    }, RENEW_MS).unref();
  }

  async #commit(requests: readonly HoldRequest<Refusal>[]) {
    const key = `${this.namespace}/${this.#name}`;
    let admitted: WantedHold[] = [];
    try {
      for (let isFresh = requests.some(({ isFinal }) => isFinal); ; isFresh = true) {
        const map = isFresh ? await this.maps.read(key) : this.maps.get(key);
        const ended = [...this.#ended.keys()];
        const { shared, outcomes } = this.#decide(holdsIn(map), requests, Date.now());
        admitted = requests.filter((_, index) => !outcomes[index]).map(({ hold }) => hold);
        const hasNews = admitted.length + ended.length > 0 || this.#isDueForRenewal(map);
        if (hasNews && !(await this.#write(map, shared))) continue;
        for (const id of ended) this.#ended.delete(id);
        for (const hold of admitted) this.#open.set(hold.id, hold);
        return outcomes;
      }
    } catch (error) {
      quotaBackendErrors.inc({ operation: requests.length > 0 ? 'acquire' : 'update' });
      // The write may have happened all the same.
      for (const hold of admitted) this.#ended.set(hold.id, hold);
      throw error;
    }
  }

  /** The stored holds with this process's brought up to date, and with each wanted one that fits. */
  #decide(stored: SharedHolds, requests: readonly HoldRequest<Refusal>[], now: number) {
    // A write that seemed to lose a race may have been sent twice, and have stored the wanted ones.
    const wanted = new Set(requests.map(({ hold }) => hold.id));
    const isOurs = (id: string) => wanted.has(id) || this.#open.has(id) || this.#ended.has(id);
    const until = (untilMs: number) => (hold: WantedHold) => ({ ...hold, untilMs });
    const current = [
      ...stored.holds.filter(({ id }) => !isOurs(id)),
      ...[...this.#open.values()].map(until(now + LEASE_MS)),
      ...[...this.#ended.values()].filter(({ shownAt }) => shownAt).map(until(now + SETTLED_MS)),
    ];
    let shared = pruneHolds({ ...stored, holds: current }, now);

    const outcomes = requests.map(({ hold, judge }) => {
      const refusal = shared.holds.length < MAX_HOLDS ? judge(shared) : this.#overloaded();
      if (!refusal) shared = { ...shared, holds: [...shared.holds, until(now + LEASE_MS)(hold)] };
      return refusal;
    });
    return { shared, outcomes };
  }

  #overloaded(): DomainError {
    const message = `The team "${this.team}" has ${MAX_HOLDS} creates and resumes under way. Try again`;
    return new DomainError('overloaded', message);
  }

  #isDueForRenewal(map: ConfigMap | undefined): boolean {
    const freshUntilMs = Date.now() + LEASE_MS - RENEW_MS / 2;
    const fresh = holdsIn(map).holds.filter(
      ({ id, untilMs }) => this.#open.has(id) && untilMs > freshUntilMs,
    );
    return fresh.length < this.#open.size;
  }

  /** False if another replica wrote first. */
  async #write(map: ConfigMap | undefined, { holds, floor }: SharedHolds): Promise<boolean> {
    const data = { holds: JSON.stringify(holds), floor, uid: map?.metadata.uid ?? '' };
    const labels = { [RECORD_LABEL.quotaHolds]: '1' };
    const metadata = { namespace: this.namespace, name: this.#name, labels };
    const startedAtMs = performance.now();
    try {
      await (map ? this.maps.patch(map, { data }) : this.maps.create({ metadata, data }));
      this.#lastWriteMs = performance.now() - startedAtMs;
      return true;
    } catch (error) {
      if (hasStatus(error, 409, ...(map ? [404] : []))) return false;
      throw error;
    }
  }
}

/**
 * The holds in a ConfigMap. One that was restored from a backup has another UID than it names, and
 * resourceVersions that mean nothing in this cluster, so it counts as empty.
 */
function holdsIn(map: ConfigMap | undefined): SharedHolds {
  const { holds = '[]', floor = '0', uid } = map?.data ?? {};
  if (uid && uid !== map?.metadata.uid) return { holds: [], floor: '0' };
  return { holds: JSON.parse(holds), floor };
}
