import type { Key } from '../../lib/kube/resources.ts';
import type { World } from '../../lib/sandbox/world.ts';
import type { StateStore, StoredState } from '../../lib/state/store.ts';
import { Queue, type Result } from '../queue.ts';
import {
  collectStep,
  inherited,
  isIdle,
  released,
  STATES_OF_CHECKPOINT,
  STATES_OF_SANDBOX,
} from './references.ts';

const WORKERS = 4;
const SWEEP_EVERY_MS = 3_600_000;
/** A new leader first takes up the saves that the last one left. */
const FIRST_SWEEP_MS = 600_000;

/**
 * Removes the saved states that nothing refers to, until `signal` fires. Only the leader writes
 * references, and its caches show its own writes at once, so they miss none.
 */
export function startCollecting(
  { sandboxes, checkpoints }: World,
  store: Pick<StateStore, 'list' | 'remove'>,
  installedAtMs: number,
  signal: AbortSignal,
  firstSweepMs = FIRST_SWEEP_MS,
): void {
  const doubted = new Map<Key, number>();

  async function collect(key: Key): Promise<Result> {
    const [sandbox] = sandboxes.find(STATES_OF_SANDBOX, key);
    const [checkpoint] = checkpoints.find(STATES_OF_CHECKPOINT, key);
    const isReferred = !!(sandbox ?? checkpoint);
    const step = collectStep({ isReferred, doubtedAtMs: doubted.get(key) }, Date.now());
    if (step.action === 'wait') return { requeueAfterMs: step.ms };
    if (step.action === 'remove') await store.remove(...(key.split('/') as [string, string]));
    doubted.delete(key);
    return {};
  }
  const queue = new Queue('collect', collect, WORKERS, signal);
  const doubt = (keys: Key[]): void => {
    for (const key of keys) {
      doubted.set(key, Date.now());
      queue.add(key);
    }
  };
  sandboxes.onChange((...change) => doubt(released(STATES_OF_SANDBOX, ...change)));
  checkpoints.onChange((...change) => doubt(released(STATES_OF_CHECKPOINT, ...change)));

  const doubtAll = (states: StoredState[]) =>
    doubt(states.map(({ namespace, id }) => `${namespace}/${id}`));

  // The last leader's doubts went with it, and references may have gone since.
  const past = { fromMs: installedAtMs, toMs: Date.now() };
  async function takeOver(): Promise<Result> {
    doubtAll(inherited(await store.list(), sandboxes.all(), past));
    return {};
  }
  new Queue('take-over', takeOver, 1, signal).add('saved states');

  async function sweep(): Promise<Result> {
    doubtAll((await store.list()).filter((state) => isIdle(state, Date.now())));
    return { requeueAfterMs: SWEEP_EVERY_MS };
  }
  new Queue('sweep', sweep, 1, signal).add('saved states', firstSweepMs);
}
