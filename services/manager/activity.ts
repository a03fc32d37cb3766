// How many sandboxes ran at once and how fast they started, worked out from when each one ran.

/** The time from `fromMs` to `toMs`, both included. */
export interface Period {
  readonly fromMs: number;
  readonly toMs: number;
}

/**
 * Some runs, each from a create or a resume to the next pause or kill. Which start belongs to which
 * end does not matter, and a run that goes on has none.
 */
export interface Runs {
  readonly startsMs: number[];
  readonly endsMs: number[];
}

/** What happened in one step of a period. */
export interface ActivitySample {
  /** When the step begins. */
  readonly atMs: number;
  /** The most sandboxes that ran at one moment. */
  readonly concurrent: number;
  readonly startsPerSecond: number;
}

/**
 * A sample for each step of a period in which anything ran, oldest first. Steps begin at multiples of
 * `stepMs`. An end counts before a start of the same millisecond.
 */
export function* sampleActivity(
  { startsMs, endsMs }: Runs,
  { fromMs, toMs }: Period,
  stepMs: number,
): Generator<ActivitySample> {
  const starts = Float64Array.from(startsMs).sort();
  const ends = Float64Array.from(endsMs).sort();
  let started = 0;
  let ended = 0;
  const endRunsUpTo = (atMs: number): void => {
    while (ended < ends.length && ends[ended]! <= atMs) ended++;
  };
  while (started < starts.length && starts[started]! < fromMs) started++;
  if (fromMs > toMs) return;

  for (let atMs = fromMs - (fromMs % stepMs); atMs <= toMs; atMs += stepMs) {
    const lastMs = Math.min(atMs + stepMs - 1, toMs);
    const startedBefore = started;
    endRunsUpTo(Math.max(atMs, fromMs));
    let concurrent = started - ended;
    while (started < starts.length && starts[started]! <= lastMs) {
      endRunsUpTo(starts[started++]!);
      concurrent = Math.max(concurrent, started - ended);
    }
    const startsPerSecond = (started - startedBefore) / (stepMs / 1000);
    if (concurrent > 0) yield { atMs, concurrent, startsPerSecond };
  }
}
