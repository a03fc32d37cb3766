/** What the command line gives to a benchmark that needs no cluster. Each has its own defaults. */
export interface Run {
  /** Fires when the benchmark has ended. */
  readonly signal: AbortSignal;
  readonly rounds?: number;
  /** How many of what it piles up: sandboxes, claims or streams. */
  readonly size?: number;
}
