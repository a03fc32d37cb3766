import { createHash } from 'node:crypto';

/** One stream of choices. Streams of one seed do not disturb each other, however they interleave. */
export class Random {
  #drawn = 0;

  constructor(
    private readonly seed: number,
    private readonly stream: string,
  ) {}

  between(low: number, high: number): number {
    const hash = createHash('sha256').update(`${this.seed} ${this.stream} ${this.#drawn++}`);
    return low + (hash.digest().readUInt32BE() / 2 ** 32) * (high - low);
  }

  pick<T>(items: readonly T[]): T {
    return items[Math.floor(this.between(0, items.length))]!;
  }

  shuffle<T>(items: readonly T[]): T[] {
    const ranked = items.map((item) => ({ item, rank: this.between(0, 1) }));
    return ranked.sort((a, b) => a.rank - b.rank).map(({ item }) => item);
  }
}
