import type { EndingRecord, ProgressRecord } from '../supervisor/records.ts';
import { Mailbox } from '../mailbox.ts';
import type { OutputReader } from './output.ts';
import type { ExitReport } from './spawned.ts';
import type { OutputChannel } from './stdio.ts';
import type { OutputChunk } from './unread-output.ts';

/** What a command's readers get: its output, and last its end. */
export type CommandEvent =
  | { case: 'data'; value: { output: { case: OutputChannel; value: Uint8Array } } }
  | { case: 'end'; value: ExitReport };

export const dataEvent = (channel: OutputChannel, bytes: Uint8Array): CommandEvent => ({
  case: 'data',
  value: { output: { case: channel, value: bytes } },
});

/**
 * A line of our own among the output. It goes to stderr, which is all that the Python SDK shows
 * of a failed command.
 */
export const noticeEvent = (message: string, isTerminal: boolean): CommandEvent =>
  isTerminal
    ? dataEvent('pty', Buffer.from(`\r\nsandbar: ${message}\r\n`))
    : dataEvent('stderr', Buffer.from(`sandbar: ${message}\n`));

export const lossEvent = (bytes: number, isTerminal: boolean): CommandEvent =>
  noticeEvent(`${bytes} bytes of output were dropped while no client was connected`, isTerminal);

export const repeatEvent = (isTerminal: boolean): CommandEvent =>
  noticeEvent('a connection broke, so the output that follows may repeat some', isTerminal);

/** Small enough to copy again for each write that is added. */
const MAX_JOINED_BYTES = 8192;

/** Makes one event of two small writes to one channel, so that lines cost no more than their bytes. */
export function joinOutput(
  earlier: OutputChunk<CommandEvent>,
  later: OutputChunk<CommandEvent>,
): CommandEvent | undefined {
  if (earlier.item.case !== 'data' || later.item.case !== 'data') return undefined;
  const first = earlier.item.value.output;
  const second = later.item.value.output;
  const hasNotice = earlier.bytes === 0 || later.bytes === 0;
  const size = earlier.bytes + later.bytes;
  if (first.case !== second.case || hasNotice || size > MAX_JOINED_BYTES) return undefined;
  // Not from Node's pool, of which one small buffer would keep a whole slab alive.
  const bytes = Buffer.allocUnsafeSlow(size);
  bytes.set(first.value);
  bytes.set(second.value, earlier.bytes);
  return dataEvent(first.case, bytes);
}

/** The output among `events`, with what follows on one channel joined, in base64. */
export function encodeOutput(events: readonly CommandEvent[]): ProgressRecord['unread'] {
  const runs: { channel: OutputChannel; pieces: Uint8Array[] }[] = [];
  for (const event of events) {
    if (event.case !== 'data') continue;
    const { case: channel, value } = event.value.output;
    const last = runs.at(-1);
    if (last?.channel === channel) last.pieces.push(value);
    else runs.push({ channel, pieces: [value] });
  }
  return runs.map(({ channel, pieces }) => [channel, Buffer.concat(pieces).toString('base64')]);
}

/** A reader of a command of which only the ending is left. */
export function readEnding(ending: EndingRecord): OutputReader<CommandEvent> {
  const { report, lostBytes, isTerminal, timeoutNotice } = ending;
  const events = new Mailbox<CommandEvent>();
  if (lostBytes > 0) events.put(lossEvent(lostBytes, isTerminal));
  if (timeoutNotice) events.put(noticeEvent(timeoutNotice, isTerminal));
  events.put({ case: 'end', value: report });
  events.end();
  return { events, confirm: () => {}, doubt: () => {}, setAhead: () => {} };
}
