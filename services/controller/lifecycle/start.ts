import { z } from 'zod';
import type { Kube } from '../../lib/kube/client.ts';
import { Journal } from '../../lib/lifecycle/journal.ts';
import type { World } from '../../lib/sandbox/world.ts';
import { positive } from '../../lib/service/cluster.ts';
import { Recorder } from './record.ts';

export const LifecycleSettings = z.object({
  EVENTS_KEEP_DAYS: positive,
  EVENTS_MAX_BYTES: positive,
});

/** Records lifecycle events until `signal` fires. */
export async function startLifecycle(
  world: World & { readonly kube: Kube },
  env: z.output<typeof LifecycleSettings> & { readonly SYSTEM_NAMESPACE: string },
  signal: AbortSignal,
): Promise<void> {
  const journal = await Journal.watch(world.kube, env.SYSTEM_NAMESPACE, signal);
  const retention = { keepDays: env.EVENTS_KEEP_DAYS, maxBytes: env.EVENTS_MAX_BYTES };
  void new Recorder(world, journal, retention, signal).run();
}
