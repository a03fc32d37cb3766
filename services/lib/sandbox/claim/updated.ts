import type { Sandbox } from '../../../../crds/sandbox.ts';
import { conditionOf } from '../../kube/conditions.ts';
import { keyOf } from '../../kube/resources.ts';
import { DomainError } from '../../service/errors.ts';
import { isFinished, isReady } from '../state.ts';
import type { World } from '../world.ts';
import { changesOf, whenSeen } from '../wait.ts';

const failure = (cause?: string) =>
  new DomainError('startFailed', `The sandbox could not be changed as asked. ${cause}`);

/** Resolves once the controller has carried a claim's new image or resources to the pod. */
export async function awaitUpdated(
  world: World,
  claimed: Sandbox,
  readyBy: number,
  signal: AbortSignal,
): Promise<Sandbox> {
  const latest = () => world.sandboxes.get(keyOf(claimed));
  const look = (): Sandbox | undefined => {
    const current = latest();
    if (!current || isFinished(current))
      throw failure(current?.status?.message ?? 'It was deleted');
    if ((current.status?.observedGeneration ?? 0) < claimed.metadata.generation!) return undefined;
    const update = conditionOf(current, 'InplaceUpdate');
    if (update?.reason === 'InplaceUpdating') return undefined;
    if (update?.status === 'False') throw failure(update.message);
    return isReady(current) ? current : undefined;
  };
  const updated = await whenSeen(changesOf(world, claimed), look, readyBy, signal);
  if (updated) return updated;
  const current = latest()!;
  const cause = conditionOf(current, 'InplaceUpdate')?.message || current.status?.message;
  throw failure(`It was not ready in time. ${cause ?? 'Is the controller running?'}`);
}
