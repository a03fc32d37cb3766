import type { Socket } from 'node:net';
import { createContextKey, type HandlerContext } from '@connectrpc/connect';
import { MORE_WERE_SENT, RECEIPT, RECEIPTS_HEADER } from '../../protocol/runtime/receipts.ts';
import type { OutputReader } from '../process/output.ts';

/** The connection that an RPC came on. */
export const CONNECTION = createContextKey<Socket | undefined>(undefined);

/** Announces the next message of a reply, with what to do once the client has it. */
type ExpectReceipt = (onReceipt?: () => void) => void;

/**
 * Accepts a caller's offer of receipts. Call it once the request has been read. Without an offer,
 * each message counts as received when it is sent. While the caller holds receipts back, its client may
 * have more than was confirmed: `reader` is told of that, and gets a doubt if the caller goes meanwhile.
 */
export function acceptReceipts(
  context: HandlerContext,
  reader: Pick<OutputReader<unknown>, 'doubt' | 'setAhead'>,
): ExpectReceipt {
  const socket = context.values.get(CONNECTION);
  if (!socket || !context.requestHeader.has(RECEIPTS_HEADER)) return (onReceipt) => onReceipt?.();
  context.responseHeader.set(RECEIPTS_HEADER, 'true');

  const expected: Parameters<ExpectReceipt>[0][] = [];
  let last: string | undefined;
  const onClose = (): void => {
    if (last === MORE_WERE_SENT) reader.doubt();
    reader.setAhead(false);
  };
  // The last receipts come after the reply has ended, so only the next request ends this.
  const take = (bytes: Buffer): void => {
    for (const byte of bytes) {
      last = String.fromCharCode(byte);
      if (last === RECEIPT) expected.shift()?.();
      else if (last !== MORE_WERE_SENT) {
        socket.off('data', take).off('close', onClose);
        break;
      }
    }
    reader.setAhead(last === MORE_WERE_SENT);
  };
  socket.on('data', take).on('close', onClose);
  return (onReceipt) => void expected.push(onReceipt);
}
