import type { Checkpoint } from '../../../crds/checkpoint.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import type { SavedState } from '../../../crds/saved-state.ts';
import { listSome } from '../../platform/errors.ts';
import { keyOf, type ConfigMap } from '../../platform/kube/resources.ts';
import { archiveFolderOf } from '../events/archive.ts';
import { isFinished } from '../sandbox/lifecycle.ts';
import type { StateStore } from './store.ts';
import { foldersOf } from './usage.ts';

/** An object that needs a saved state. */
export interface Dependent {
  /** Such as `Checkpoint team/prepared`. */
  readonly object: string;
  /** `<namespace>/<id>`, or a folder of archived events, which ends in `/`. */
  readonly state: string;
}

/** The objects that would lose their files with the store. */
export function dependentsAmong(
  sandboxes: readonly Sandbox[],
  checkpoints: readonly Checkpoint[],
  eventArchive?: ConfigMap,
): Dependent[] {
  const needing = (kind: string, object: Sandbox | Checkpoint, state?: SavedState): Dependent[] => {
    const { namespace, deletionTimestamp } = object.metadata;
    if (!state || deletionTimestamp) return [];
    return foldersOf(state).map(({ id }) => ({
      object: `${kind} ${keyOf(object)}`,
      state: `${namespace}/${id}`,
    }));
  };
  // One owner's folder stands for all. The archive's own would not do, since a manager that is set to a
  // new store writes its counts of creates there.
  const [folder] = Object.keys(eventArchive?.data ?? {});
  const archives = eventArchive && folder ? [eventArchive] : [];
  return [
    ...archives.map((each) => ({
      object: `ConfigMap ${keyOf(each)}`,
      state: `${archiveFolderOf(each)}${folder}/`,
    })),
    ...checkpoints.flatMap((each) => needing('Checkpoint', each, each.status?.savedState)),
    ...sandboxes
      .filter((each) => !isFinished(each))
      .flatMap((each) =>
        needing('Sandbox', each, each.status?.savedState ?? each.status?.restoredFrom),
      ),
  ];
}

/** The dependents whose state the store does not have. */
export async function findStranded(
  store: StateStore,
  dependents: readonly Dependent[],
): Promise<Dependent[]> {
  const complete = (await store.list()).filter((state) => state.complete);
  const there = new Set(complete.map(({ namespace, id }) => `${namespace}/${id}`));
  for (const { state } of dependents.filter((each) => each.state.endsWith('/'))) {
    if (!(await store.bucket.list(state).next()).done) there.add(state);
  }
  return dependents.filter(({ state }) => !there.has(state));
}

/** The message that names stranded objects, and says what to do about them. */
export const describeStranded = (address: string, stranded: readonly Dependent[]): string =>
  `The store ${address} lacks the saved files of ${listSome([...new Set(stranded.map(({ object }) => object))])}. Go back to the store that has them, copy all of that one there, or delete those objects.`;
