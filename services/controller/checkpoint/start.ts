import type { Checkpoint } from '../../../crds/checkpoint.ts';
import type { Index } from '../../lib/kube/cache.ts';
import { keyOf, type Key, type KubeObject } from '../../lib/kube/resources.ts';
import { hasFinished, sourceKeyOf } from '../../lib/sandbox/checkpoint.ts';
import { Jobs } from '../jobs.ts';
import { Queue } from '../queue.ts';
import type { ControllerWorld } from '../world.ts';
import { reconcileCheckpoint } from './reconcile.ts';
import { awaiting, BY_AWAITED, BY_REFERENCE } from './restore.ts';

const WORKERS = 20;

const UNFINISHED_BY_SOURCE: Index<Checkpoint> = (checkpoint) =>
  hasFinished(checkpoint) ? [] : [sourceKeyOf(checkpoint)];

/** Serves Checkpoints until `signal` fires, and wakes the Sandboxes that wait for one. */
export function startCheckpoints(
  world: ControllerWorld,
  wakeSandbox: (key: Key) => void,
  signal: AbortSignal,
): void {
  const { checkpoints, sandboxes, pods } = world;
  const saves = new Jobs(signal);
  const queue = new Queue(
    'checkpoint',
    (key) => reconcileCheckpoint(world, saves, key),
    WORKERS,
    signal,
  );
  const wake = (found: Iterable<Checkpoint>): void => {
    for (const checkpoint of found) queue.add(keyOf(checkpoint));
  };
  const wakeThoseOf = (source: KubeObject) =>
    wake(checkpoints.find(UNFINISHED_BY_SOURCE, keyOf(source)));

  saves.on('settled', (key) => queue.add(key));
  checkpoints.onChange((next, previous) => {
    const checkpoint = (next ?? previous)!;
    wake([checkpoint]);
    for (const sandbox of awaiting(world, checkpoint)) wakeSandbox(keyOf(sandbox));
  });
  pods.onChange((next, previous) => wakeThoseOf((next ?? previous)!));
  sandboxes.onChange((next, previous) => {
    wakeThoseOf((next ?? previous)!);
    for (const reference of previous ? BY_AWAITED(previous) : []) {
      wake(checkpoints.find(BY_REFERENCE, reference));
    }
  });
  wake(checkpoints.all());
}
