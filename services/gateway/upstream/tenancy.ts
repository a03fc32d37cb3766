import { hasStatus, isUnreachable } from '../../lib/kube/errors.ts';
import { log } from '../../lib/service/log.ts';

/** No pod can give up its address and have another listen there within this time. */
const TRUST_MS = 250;
const PATIENCE_MS = 2000;

export type Verdict = 'holds' | 'lost' | 'forbidden';

interface Timing {
  /** How long the API server gets to answer. */
  readonly patienceMs?: number;
  readonly now?: () => number;
}

interface Reading {
  readonly startedAt: number;
  /** Settles with the read, or when the API server has been silent for too long. */
  readonly over: Promise<void>;
  pending: boolean;
}

/** Whether a sandbox's pod still has the address in the Sandbox's status. */
export class Tenancy {
  #reading?: Reading;
  /**
   * Stands while the API server cannot be reached. No pod is scheduled without it, so that is when
   * an address is least likely to change hands.
   */
  #verdict: Verdict = 'holds';

  constructor(
    private readonly readHolds: () => Promise<boolean>,
    private readonly timing: Timing = {},
  ) {}

  /** Speaks for connections that are open by now. Only one read is under way at a time. */
  async check(): Promise<Verdict> {
    const oldest = this.#now() - TRUST_MS;
    const isStale = (): boolean => !this.#reading || this.#reading.startedAt < oldest;
    if (isStale() && this.#reading?.pending) await this.#reading.over;
    if (isStale() && !this.#reading?.pending) this.#reading = this.#read();
    await this.#reading!.over;
    return this.#verdict;
  }

  #now(): number {
    return this.timing.now?.() ?? performance.now();
  }

  #read(): Reading {
    const startedAt = this.#now();
    const over = new Promise<void>((resolve) => {
      const timer = setTimeout(() => {
        log.warn('The API server is slow to confirm an address, so the last answer stands');
        resolve();
      }, this.timing.patienceMs ?? PATIENCE_MS);
      void this.#learn().then(() => {
        clearTimeout(timer);
        reading.pending = false;
        resolve();
      });
    });
    const reading = { startedAt, over, pending: true };
    return reading;
  }

  async #learn(): Promise<void> {
    try {
      this.#verdict = (await this.readHolds()) ? 'holds' : 'lost';
    } catch (err) {
      // That is no outage, and would switch the check off for good.
      if (hasStatus(err, 403)) this.#verdict = 'forbidden';
      if (!isUnreachable(err)) log.warn({ err }, 'Cannot confirm an address');
    }
  }
}
