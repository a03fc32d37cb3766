import { setTimeout as sleep } from 'node:timers/promises';
import type { Sandbox } from '../../../crds/sandbox.ts';
import type { ControllerSettings, UsagePrices } from '../../../crds/settings.ts';
import { SANDBOXES } from '../../domain/kinds.ts';
import type { Account } from '../../domain/usage/amounts.ts';
import type { LedgerHead } from '../../domain/usage/ledger.ts';
import { meterIdOf, observe, type Observation } from '../../domain/usage/reading.ts';
import { LedgerStore } from '../../domain/usage/store.ts';
import type { Cache } from '../../platform/kube/cache.ts';
import type { Kube } from '../../platform/kube/client.ts';
import { hasStatus, isUnreachable } from '../../platform/kube/errors.ts';
import { keyOf } from '../../platform/kube/resources.ts';
import { log } from '../../platform/telemetry/log.ts';
import type { UsageKind } from '../../protocol/api/usage.ts';
import { measureUsage } from './counters.ts';
import { Ledger, type Stretch } from './ledger.ts';

const RETRY_MS = 1000;
/** How long a manager may take to store an end that is overdue. There may have been none to see it. */
const WITNESS_MS = 5000;
const WITNESS_POLL_MS = 50;

interface RecorderDeps {
  readonly kube: Kube;
  readonly sandboxes: Cache<Sandbox>;
  readonly store: LedgerStore;
  readonly prices?: UsagePrices;
}

/**
 * Keeps the ledger. Like the recorder of lifecycle events it has a watch of its own, whose position
 * is stored with what followed from it. Those events would not do: they tell only of keys' sandboxes,
 * and of no resize, and they are written at other moments than the ledger.
 */
export class UsageRecorder {
  readonly ledger: Ledger;
  #stored: LedgerHead;
  #isChanged = false;
  #isWriting = false;
  /** The pages that the head had when those beside them were last removed. */
  #sweptPages?: string;
  /** The version of Sandboxes when this term began. This leader sees all changes up to it late. */
  readonly #firstVersion: bigint;
  /** By meter: what has been counted until this leader came to see an end that was before its term. */
  readonly #endedEarlier = new Map<string, Stretch>();

  private constructor(
    private readonly deps: RecorderDeps,
    head: LedgerHead,
    private readonly signal: AbortSignal,
  ) {
    this.#firstVersion = BigInt(deps.sandboxes.resourceVersion);
    // One from the future is another cluster's, restored from a backup.
    const isOurs = BigInt(head.position) <= this.#firstVersion;
    this.ledger = new Ledger(isOurs ? head : { ...head, position: '' }, deps.prices);
    this.#stored = head;
  }

  /** Undefined if the ledger cannot be read. Sandboxes matter more, so the other controllers start all the same. */
  static async open(
    {
      kube,
      sandboxes,
      settings,
    }: Pick<RecorderDeps, 'kube' | 'sandboxes'> & { settings: ControllerSettings },
    signal: AbortSignal,
  ): Promise<UsageRecorder | undefined> {
    const store = await LedgerStore.watch(kube, settings.SYSTEM_NAMESPACE, signal);
    const deps = { kube, sandboxes, store, prices: settings.USAGE_PRICES };
    try {
      return new UsageRecorder(deps, await store.head(), signal);
    } catch (err) {
      log.error({ err }, 'Usage is not counted, since its ledger cannot be read');
      return undefined;
    }
  }

  /** Records until the signal fires. */
  async run(): Promise<void> {
    const { store, prices } = this.deps;
    // By then it has read what the last leader missed.
    const caughtUpAtMs = Date.now() + 2 * store.writeIntervalMs;
    const inherited = this.#stored;
    const isBehind = () =>
      Date.now() < caughtUpAtMs || (this.#isWriting && this.#stored === inherited);
    const head = () => (isBehind() ? undefined : this.#stored);
    measureUsage({ head, prices }, this.signal);
    while (!this.signal.aborted) {
      await this.#attempt('follow Sandboxes for usage', () =>
        this.ledger.position ? this.#follow() : this.#compare(),
      );
    }
  }

  /** Sets all that is stored of one kind. */
  setStored(kind: UsageKind, stored: Iterable<readonly [Account, number]>): void {
    if (this.ledger.setStored(kind, stored, Date.now())) this.#changed();
  }

  async #follow(): Promise<void> {
    try {
      const changes = this.deps.kube.watch(SANDBOXES, {}, this.ledger.position, this.signal);
      for await (const { type, object } of changes) {
        this.ledger.position = object.metadata.resourceVersion;
        if (type === 'BOOKMARK') continue;
        this.#see(object, type === 'DELETED', BigInt(this.ledger.position) <= this.#firstVersion);
        // Also if no meter changed: the API server would soon have forgotten the stored position.
        this.#changed();
      }
    } catch (error) {
      if (!hasStatus(error, 410)) throw error;
      log.warn(
        'The API server has forgotten some changes, so usage may lack short-lived sandboxes',
      );
      this.ledger.position = '';
    }
  }

  /** Goes by how things stand: at the first start, and when the API server no longer has the changes. */
  async #compare(): Promise<void> {
    const unseen = new Set(this.ledger.sandboxMeters());
    let position = '';
    for await (const { items, resourceVersion } of this.deps.kube.pages(SANDBOXES, {})) {
      for (const sandbox of items) {
        unseen.delete(meterIdOf(sandbox));
        this.#see(sandbox, false, true);
      }
      position = resourceVersion;
    }
    for (const id of unseen) {
      this.#observe(id, (sinceMs) => ({ sinceMs, hasEnded: true }), true);
      this.ledger.forget(id);
    }
    this.ledger.position = position;
    this.#changed();
  }

  #see(sandbox: Sandbox, isDeleted: boolean, isLate: boolean): void {
    const id = meterIdOf(sandbox);
    try {
      this.#observe(id, (seenAtMs) => observe(sandbox, isDeleted, seenAtMs), isLate);
    } catch (err) {
      // A template has no schema, and one that cannot be read must not hold up all others.
      log.warn({ err, sandbox: keyOf(sandbox) }, "Cannot tell a sandbox's usage");
    }
    if (isDeleted) this.ledger.forget(id);
  }

  /** An end counts from when it was first seen: by a manager, if no leader was there to store it, or else now. */
  #observe(id: string, read: (seenAtMs: number) => Observation | undefined, isLate: boolean): void {
    const now = Date.now();
    const seen = read(this.#witnessedMs(id, this.ledger.sinceMsOf(id)) ?? now);
    const ended = seen && this.ledger.observe(id, seen, now);
    if (isLate && seen?.hasEnded && ended?.untilMs === now) this.#endedEarlier.set(id, ended);
  }

  /** When a manager saw a sandbox end. A time before `sinceMs` is that of its life before a recycling. */
  #witnessedMs(id: string, sinceMs = 0): number | undefined {
    const [atMs = 0] = this.deps.store.seenEnd(id) ?? [];
    return atMs > sinceMs ? atMs : undefined;
  }

  /**
   * Waits for the times of the ends just before this term. Managers store those only once they are
   * overdue, so the head must not be written meanwhile.
   */
  async #correctEarlierEnds(): Promise<void> {
    while (this.#endedEarlier.size > 0 && !this.signal.aborted) {
      const hopelessMs = Date.now() - this.deps.store.overdueMs - WITNESS_MS;
      for (const [id, stretch] of this.#endedEarlier) {
        const atMs = this.#witnessedMs(id, stretch.sinceMs);
        if (atMs) this.ledger.shorten(stretch, atMs);
        if (atMs || stretch.untilMs < hopelessMs) this.#endedEarlier.delete(id);
      }
      await sleep(WITNESS_POLL_MS, null, { ref: false });
    }
  }

  #changed(): void {
    this.#isChanged = true;
    if (!this.#isWriting) void this.#writeWhileChanged();
  }

  async #writeWhileChanged(): Promise<void> {
    this.#isWriting = true;
    while (this.#isChanged && !this.signal.aborted) {
      await sleep(this.deps.store.writeIntervalMs, null, { ref: false });
      await this.#correctEarlierEnds();
      this.#isChanged = false;
      if (!(await this.#attempt('store usage', () => this.#write()))) this.#isChanged = true;
    }
    this.#isWriting = false;
  }

  async #write(): Promise<void> {
    const { store } = this.deps;
    const { head, newPages } = this.ledger.settle(Date.now());
    for (const [name, entries] of newPages) {
      this.signal.throwIfAborted();
      await store.addPage(name, entries);
      this.ledger.pageStored(name);
    }
    this.signal.throwIfAborted();
    await store.writeHead(head);
    this.#stored = head;
    const pages = head.pages.map(({ name }) => name).join();
    if (pages === this.#sweptPages) return;
    await store.removeUnnamedPages();
    this.#sweptPages = pages;
  }

  /** Does the work, and after a failure logs it, pauses and returns false. */
  async #attempt(what: string, work: () => Promise<void>): Promise<boolean> {
    try {
      await work();
      return true;
    } catch (err) {
      if (this.signal.aborted) return false;
      log[isUnreachable(err) ? 'debug' : 'warn']({ err }, `Cannot ${what}`);
      await sleep(RETRY_MS, null, { ref: false });
      return false;
    }
  }
}
