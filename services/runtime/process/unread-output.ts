import { RUNTIME_LIMITS } from '../limits.ts';

/** One piece of a command's output. */
export interface OutputChunk<T> {
  readonly item: T;
  /** Its place in the output, from 1. */
  readonly order: number;
  /** How many of the command's bytes it holds. */
  readonly bytes: number;
  /** The memory that it takes. */
  readonly weight: number;
}

interface BudgetHolder {
  dropOldest(): void;
}

/**
 * The memory that all commands share for output that nobody is reading. When it is full, the
 * command that holds most loses its oldest chunk.
 */
export class UnreadBudget {
  readonly #weights = new Map<BudgetHolder, number>();
  #total = 0;
  #isDropping = false;

  constructor(private readonly maxWeight: number = RUNTIME_LIMITS.unreadOutputBytes) {}

  /** Takes note of how much `holder` has now. */
  charge(holder: BudgetHolder, weight: number): void {
    this.#total += weight - (this.#weights.get(holder) ?? 0);
    if (weight > 0) this.#weights.set(holder, weight);
    else this.#weights.delete(holder);
    if (this.#isDropping) return;
    this.#isDropping = true;
    while (this.#total > this.maxWeight) {
      const [largest] = [...this.#weights].reduce((a, b) => (b[1] > a[1] ? b : a));
      largest.dropOldest();
    }
    this.#isDropping = false;
  }
}

/** The output of one command that no client is known to have, oldest first. */
export class UnreadOutput<T> implements BudgetHolder {
  readonly #chunks: OutputChunk<T>[] = [];
  #weight = 0;
  #loss = { bytes: 0, order: 0 };
  #isCharged = true;

  constructor(
    private readonly budget: UnreadBudget,
    /** Called for each chunk that leaves, whether it was delivered or dropped. */
    private readonly onGone: (chunk: OutputChunk<T>, wasDropped: boolean) => void,
    private readonly onLossChange: () => void,
  ) {}

  get chunks(): readonly OutputChunk<T>[] {
    return this.#chunks;
  }

  get weight(): number {
    return this.#weight;
  }

  /** How much was dropped before the first chunk, and the place of the last that was. */
  get loss(): { readonly bytes: number; readonly order: number } {
    return this.#loss;
  }

  /** Says whether it counts toward the budget, and so can lose chunks. */
  setCharged(isCharged: boolean): void {
    this.#isCharged = isCharged;
    this.#grow(0);
  }

  add(chunk: OutputChunk<T>): void {
    this.#chunks.push(chunk);
    this.#grow(chunk.weight);
  }

  /** Puts a chunk in the place of the newest, which it includes. */
  replaceNewest(chunk: OutputChunk<T>): void {
    this.#weight -= this.#chunks.pop()!.weight;
    this.add(chunk);
  }

  addLoss(bytes: number, order = 0): void {
    this.#loss = { bytes: this.#loss.bytes + bytes, order };
  }

  dropOldest(): void {
    const { bytes, order } = this.#chunks[0]!;
    this.addLoss(bytes, order);
    this.#removeOldest(true);
    this.onLossChange();
  }

  /** Lets go of all up to a place in the output, and of the loss before it. */
  removeThrough(order: number): void {
    if (this.#loss.bytes > 0 && this.#loss.order <= order) {
      this.#loss = { bytes: 0, order };
      this.onLossChange();
    }
    while (this.#chunks[0] && this.#chunks[0].order <= order) this.#removeOldest(false);
  }

  /** The newest items that fit in `maxBytes`, and how much there was before them. */
  newest(maxBytes: number): { items: T[]; lostBytes: number } {
    const items: T[] = [];
    let bytes = 0;
    let lostBytes = this.#loss.bytes;
    for (const chunk of this.#chunks.toReversed()) {
      bytes += chunk.bytes;
      if (bytes <= maxBytes) items.push(chunk.item);
      else lostBytes += chunk.bytes;
    }
    return { items: items.reverse(), lostBytes };
  }

  #removeOldest(wasDropped: boolean): void {
    const chunk = this.#chunks.shift()!;
    this.#grow(-chunk.weight);
    this.onGone(chunk, wasDropped);
  }

  #grow(weight: number): void {
    this.#weight += weight;
    this.budget.charge(this, this.#isCharged ? this.#weight : 0);
  }
}
