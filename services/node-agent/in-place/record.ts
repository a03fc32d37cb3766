// How far the restore of a pod's processes has come. The record is in the runtime volume, which the
// sandbox cannot write, so it also holds for the next agent.
import { EventEmitter, once } from 'node:events';
import { join } from 'node:path';
import { z } from 'zod';
import type { VerbReply, VerbRequest } from '../../protocol/agent/verbs.ts';
import { readNow } from '../nonblocking-files.ts';
import type { RuntimeVolume } from '../runtime-volume/volumes.ts';
import { replaceJsonFile } from '../json-file.ts';

const RECORD_VERSION = 1;

const ofState = { stateId: z.string(), replacesFiles: z.boolean() };
const RestoreRecord = z.discriminatedUnion('step', [
  // A new pod's launcher has all that it needs, and waits.
  z.object({ step: z.literal('awaited') }),
  // The container may have been changed since `atMs`. It has served nobody since.
  z.object({ step: z.literal('begun'), ...ofState, atMs: z.number() }),
  z.object({ step: z.literal('done'), ...ofState, memoryLeftOut: z.string().optional() }),
]);
export type RestoreRecord = z.output<typeof RestoreRecord>;

const pathOf = ({ path }: RuntimeVolume): string => join(path, 'restore.json');

/** The records of this node's pods. */
export class RestoreRecords {
  /** Emits a volume's ID when its record is written. */
  readonly #written = new EventEmitter().setMaxListeners(0);

  read(volume: RuntimeVolume): RestoreRecord | undefined {
    const text = readNow(pathOf(volume));
    if (text === undefined) return undefined;
    const stored: unknown = JSON.parse(text);
    z.object({ version: z.literal(RECORD_VERSION) }).parse(stored);
    return RestoreRecord.parse(stored);
  }

  write(volume: RuntimeVolume, record: RestoreRecord): void {
    replaceJsonFile(pathOf(volume), { version: RECORD_VERSION, ...record }, 0o600);
    this.#written.emit(volume.id);
  }

  /** Whether a pod was made to wait for its processes, and has yet to get them. */
  awaitsRestore(volume: RuntimeVolume): boolean {
    return !!volume.restore?.awaitsProcesses && this.read(volume)?.step !== 'done';
  }

  /** Notes that the launcher of a pod that awaits its processes is about to be released. */
  noteLaunch(volume: RuntimeVolume): void {
    if (!this.read(volume)) this.write(volume, { step: 'awaited' });
  }

  /** Resolves once `noteLaunch` has been called, by this agent or an earlier one. */
  async whenLaunched(volume: RuntimeVolume, signal: AbortSignal): Promise<void> {
    if (!this.read(volume)) await once(this.#written, volume.id, { signal });
  }
}

/** What to do about a call of the verb `restore`. */
export type RestoreStep =
  | { readonly action: 'restore' }
  | { readonly action: 'answer'; readonly reply: VerbReply<'restore'> }
  | { readonly action: 'refuse'; readonly cause: string };

/**
 * A pod gets the processes of the state that it was made for, once. While it is a pool's member, it can
 * then be given another state, once.
 */
export function restoreStep(
  { restore: madeFor }: Pick<RuntimeVolume, 'restore'>,
  record: RestoreRecord | undefined,
  { id, replaceFiles }: Pick<VerbRequest<'restore'>, 'id' | 'replaceFiles'>,
): RestoreStep {
  const refuse = (cause: string): RestoreStep => ({ action: 'refuse', cause });
  if (record?.step === 'done' && record.stateId === id) {
    return { action: 'answer', reply: { memoryLeftOut: record.memoryLeftOut } };
  }
  if (record && record.step !== 'awaited' && record.replacesFiles) {
    const isRetry = replaceFiles && record.stateId === id;
    return isRetry ? { action: 'restore' } : refuse('the pod has been given another saved state');
  }
  if (replaceFiles) {
    const isWaiting = madeFor?.awaitsProcesses && record?.step !== 'done';
    return isWaiting ? refuse('the pod still awaits its own processes') : { action: 'restore' };
  }
  const isExpected = madeFor?.awaitsProcesses && madeFor.id === id;
  return isExpected ? { action: 'restore' } : refuse('the pod does not await these processes');
}
