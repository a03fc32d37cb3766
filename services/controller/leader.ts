import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { NAMES } from '../../crds/names.ts';
import type { Kube } from '../lib/kube/client.ts';
import { hasStatus, isOutage, isUnreachable } from '../lib/kube/errors.ts';
import { LEASES, microTime, type Lease } from '../lib/kube/resources.ts';
import { log } from '../lib/service/log.ts';
import { leading } from './metrics/queues.ts';

const LEASE_SECONDS = 15;
/** Shorter than the lease, so that a cut-off leader stops before the next one starts. */
const RENEW_DEADLINE_MS = 10_000;
const RENEW_MS = 2000;
const POLL_MS = 1000;
const LEASE_LABELS = { name: NAMES.leaderLease };

/** One candidate in the election of the controller that acts. */
export class Candidate {
  #seen = { version: '', at: 0 };

  constructor(
    private readonly kube: Kube,
    private readonly namespace: string,
    private readonly identity: string,
  ) {}

  /**
   * Calls `lead` at each election, with a signal that fires when that term ends. Stands again after
   * losing the Lease, and hands it back when `stopping` fires.
   */
  async run(lead: (term: AbortSignal) => Promise<void>, stopping: AbortSignal): Promise<void> {
    leading.from((gauge) => gauge.inc(LEASE_LABELS, 0), stopping);
    while (!stopping.aborted) {
      const askedAt = performance.now();
      if (await this.#hold()) await this.#serve(lead, askedAt, stopping);
      await sleep(POLL_MS, null, { signal: stopping }).catch(() => {});
    }
    await this.#release();
  }

  /** Resolves when the term is over. */
  async #serve(
    lead: (term: AbortSignal) => Promise<void>,
    electedAt: number,
    stopping: AbortSignal,
  ): Promise<void> {
    log.info({ identity: this.identity }, 'Elected');
    const lost = new AbortController();
    const term = AbortSignal.any([stopping, lost.signal]);
    setMaxListeners(0, term);
    leading.from((gauge) => gauge.inc(LEASE_LABELS), term);
    await Promise.all([lead(term), this.#renew(electedAt, lost, term)]).catch((error: unknown) => {
      if (term.aborted) return;
      lost.abort(error);
      if (!isOutage(error)) throw error;
    });
    if (lost.signal.aborted) log.warn({ err: lost.signal.reason }, 'No longer the leader');
  }

  async #renew(renewedAt: number, lost: AbortController, term: AbortSignal): Promise<never> {
    const expire = (): void => lost.abort(new Error('Could not renew the leader Lease'));
    const arm = (from: number) => setTimeout(expire, from + RENEW_DEADLINE_MS - performance.now());
    let deadline = arm(renewedAt);
    try {
      for (;;) {
        await sleep(RENEW_MS, null, { signal: term });
        const askedAt = performance.now();
        if (!(await this.#hold())) continue;
        clearTimeout(deadline);
        deadline = arm(askedAt);
      }
    } finally {
      clearTimeout(deadline);
    }
  }

  /** Takes or renews the Lease, if it can. */
  async #hold(): Promise<boolean> {
    const spec = {
      holderIdentity: this.identity,
      leaseDurationSeconds: LEASE_SECONDS,
      renewTime: microTime(Date.now()),
    };
    try {
      const lease = await this.#read();
      if (lease && !this.#mayTake(lease)) return false;
      const metadata = { namespace: this.namespace, name: NAMES.leaderLease };
      await (lease
        ? this.kube.patch(LEASES, lease, { spec })
        : this.kube.create(LEASES, { metadata, spec }));
      return true;
    } catch (err) {
      if (!hasStatus(err, 409) && !isUnreachable(err))
        log.warn({ err }, 'Cannot reach the leader Lease');
      return false;
    }
  }

  // Clocks differ between nodes, so a Lease has lapsed only when we saw it stand still.
  #mayTake({ metadata, spec }: Lease): boolean {
    const [version, now] = [metadata.resourceVersion!, performance.now()];
    if (version !== this.#seen.version) this.#seen = { version, at: now };
    const lapsed = now - this.#seen.at > (spec.leaseDurationSeconds ?? LEASE_SECONDS) * 1000;
    return lapsed || !spec.holderIdentity || spec.holderIdentity === this.identity;
  }

  async #release(): Promise<void> {
    const lease = await this.#read();
    if (lease?.spec.holderIdentity !== this.identity) return;
    await this.kube.patch(LEASES, lease, { spec: { holderIdentity: null } });
  }

  #read(): Promise<Lease | undefined> {
    return this.kube.get(LEASES, `${this.namespace}/${NAMES.leaderLease}`);
  }
}
