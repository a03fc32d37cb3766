// An install with a pile of simulated sandboxes, and the pool and the callers to measure it with.
import { SANDBOXES } from '../../services/domain/kinds.ts';
import { randomName } from '../../services/domain/sandbox/id.ts';
import { callersOf, type Callers } from './callers.ts';
import { addCopies } from './copies.ts';
import type { Install } from './install.ts';
import { openPool, type Pool } from './pool.ts';

export const POOL = 20;

export interface Rig extends Install {
  readonly pool: Pool;
  readonly callers: Callers;
}

/** The simulated nodes run only for as long as `use`, so that they leave copies alone. */
export async function withRig<T>(sandbar: Install, use: (rig: Rig) => Promise<T>): Promise<T> {
  const done = new AbortController();
  try {
    const pool = await openPool(sandbar, done.signal);
    return await use({ ...sandbar, pool, callers: callersOf(sandbar, done.signal) });
  } finally {
    done.abort();
  }
}

/** Claims one sandbox. The function that it gives copies that one until the install has `count`. */
export async function startPile(sandbar: Install): Promise<(count: number) => Promise<void>> {
  const [model] = await withRig(sandbar, async ({ pool, callers }) => {
    await pool.fill(POOL);
    await callers.create(randomName(8));
    return pool.settled();
  });
  return async (count) => {
    const { items } = await sandbar.kube.list(SANDBOXES);
    console.error(`Piling up ${count} sandboxes`);
    await sandbar.withoutServices(() => addCopies(sandbar, model!, count - items.length));
  };
}
