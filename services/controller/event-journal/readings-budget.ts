import { LRUCache } from 'lru-cache';
import type { StateLimits } from '../../../crds/settings.ts';
import type { PackedReadings } from '../../domain/events/readings-archive.ts';
import { stateLimitOf } from '../../domain/saved-state/usage.ts';
import { RateLimit } from '../../platform/async/rate-limit.ts';
import { DAY_MS } from '../../platform/duration.ts';

/** The part of a team's limit on saved state that its last logs and metrics may take besides. */
const SHARE = 0.1;
const REMEMBERED_PODS = 50_000;

/**
 * Keeps one team from filling the store with last logs, which its sandboxes can forge. A team's share
 * is spread over the days that they are kept, and a day's worth can come at once.
 */
export class ReadingsBudget {
  /** By the UID of a pod that has gone. Those that went under another leader share the name "". */
  readonly #namespaces = new LRUCache<string, string>({ max: REMEMBERED_PODS });
  readonly #rates = new Map<string, RateLimit>();

  constructor(
    private readonly limits: StateLimits,
    private readonly keepDays: number,
  ) {}

  remember({ uid, namespace }: { uid: string; namespace: string }): void {
    this.#namespaces.set(uid, namespace);
  }

  hasRoomFor({ pod }: PackedReadings, now: number): boolean {
    return this.#rateOf(pod.uid).reserve(now, 0) === 0;
  }

  /** Counts readings that are in the store now. */
  charge({ pod, packed }: PackedReadings, now: number): void {
    this.#rateOf(pod.uid).reserve(now, packed.length);
  }

  #rateOf(uid: string): RateLimit {
    const namespace = this.#namespaces.get(uid) ?? '';
    if (!this.#rates.has(namespace)) {
      const perDay = (stateLimitOf(this.limits, namespace) * SHARE) / Math.max(this.keepDays, 1);
      this.#rates.set(namespace, new RateLimit(Math.max(perDay, 1) / (DAY_MS / 1000), perDay));
    }
    return this.#rates.get(namespace)!;
  }
}
