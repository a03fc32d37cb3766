import { LRUCache } from 'lru-cache';
import { DomainError } from '../../platform/errors.ts';

export const MAX_FAILURES = 20;
const WINDOW_MS = 60_000;
const MAX_ADDRESSES = 10_000;

/** Limits the failed sign-ins of each address, within one replica. */
export class SignInAttempts {
  readonly #windows = new LRUCache<string, { count: number; endsAtMs: number }>({
    max: MAX_ADDRESSES,
  });

  /**
   * Counts an attempt as failed, or throws if the address has none left. It counts from its start, so
   * that many at once gain nothing. The function that it returns takes it back.
   */
  begin(address: string, now: number): () => void {
    const known = this.#windows.get(address);
    const window = known && now < known.endsAtMs ? known : { count: 0, endsAtMs: now + WINDOW_MS };
    if (window.count >= MAX_FAILURES) {
      const seconds = Math.ceil((window.endsAtMs - now) / 1000);
      throw new DomainError('overloaded', `Too many failed sign-ins. Try again in ${seconds} s`);
    }
    window.count++;
    this.#windows.set(address, window);
    return () => void window.count--;
  }
}
