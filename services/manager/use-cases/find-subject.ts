import type { Sandbox } from '../../../crds/sandbox.ts';
import { eventFolderOf } from '../../domain/events/event.ts';
import type { EventHistory } from '../../domain/events/history.ts';
import type { FiledEvent } from '../../domain/events/journal.ts';
import { ownerOf } from '../../domain/sandbox/claim-record.ts';
import { idOf } from '../../domain/sandbox/id.ts';
import { UnknownSandbox } from '../../domain/sandbox/wait.ts';

/** A sandbox that a caller may see: its Sandbox while that is there, and else its last event. */
export type Subject = {
  readonly id: string;
  /** Where its events are. Empty if nobody owns it. */
  readonly folders: readonly string[];
} & (
  | { readonly sandbox: Sandbox; readonly last?: undefined }
  | { readonly sandbox?: undefined; readonly last: FiledEvent }
);

/**
 * Finds a sandbox that may be gone. `reading` looks for its Sandbox, and `folders` gives those that
 * the caller may see. Another's answers as a missing one does.
 */
export async function findSubject(
  history: EventHistory,
  id: string,
  reading: Promise<Sandbox>,
  folders: () => Promise<readonly string[]> | readonly string[],
): Promise<Subject> {
  try {
    const sandbox = await reading;
    const owner = ownerOf(sandbox);
    return { id: idOf(sandbox), folders: owner ? [eventFolderOf(owner)] : [], sandbox };
  } catch (error) {
    if (!(error instanceof UnknownSandbox)) throw error;
    const [last] = await history.find(await folders(), { sandboxId: id }, 1);
    if (!last) throw error;
    return { id, folders: [last.folder], last };
  }
}
