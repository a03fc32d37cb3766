import { Counter, exponentialBuckets, Histogram } from 'prom-client';
import { countResult, measured, Reading } from '../lib/service/measure.ts';

const operations = new Counter({
  name: 'sandbar_agent_operations_total',
  help: 'Restores, and calls of the control API such as freeze, thaw and save',
  labelNames: ['operation', 'result'],
});

const durations = new Histogram({
  name: 'sandbar_agent_operation_duration_seconds',
  help: 'Time of an operation that succeeded',
  labelNames: ['operation'],
  buckets: exponentialBuckets(0.005, 3, 11),
});

export const servedPods = new Reading({
  name: 'sandbar_agent_sandboxes',
  help: "Sandboxes' pods on this node",
});

/** A resume cuts a save short, and that is no failure. */
export const measureOperation = <T>(
  operation: string,
  work: () => Promise<T>,
  signal: AbortSignal,
): Promise<T> =>
  measured(work, (result, seconds) => {
    if (result === 'success') durations.observe({ operation }, seconds);
    const isCanceled = result === 'failure' && signal.aborted;
    countResult(operations, { operation }, isCanceled ? 'canceled' : result);
  });
