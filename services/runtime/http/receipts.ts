import type { Socket } from 'node:net';
import { createContextKey, type HandlerContext } from '@connectrpc/connect';
import { MORE_WERE_SENT, RECEIPT, RECEIPTS_HEADER } from '../../protocol/runtime/receipts.ts';

/** The connection that an RPC came on. */
export const CONNECTION = createContextKey<Socket | undefined>(undefined);

/** Announces the next message of a reply, with what to do once the client has it. */
type ExpectReceipt = (onReceipt?: () => void) => void;

/**
 * Accepts a caller's offer of receipts. Call it once the request has been read. Without an offer,
 * each message counts as received when it is sent. `onDoubt` is called if the caller goes while it
 * holds receipts back, so that its client may have more than was confirmed.
 */
export function acceptReceipts(context: HandlerContext, onDoubt: () => void): ExpectReceipt {
  const socket = context.values.get(CONNECTION);
  if (!socket || !context.requestHeader.has(RECEIPTS_HEADER)) return (onReceipt) => onReceipt?.();
  context.responseHeader.set(RECEIPTS_HEADER, 'true');

  const expected: Parameters<ExpectReceipt>[0][] = [];
  let last: string | undefined;
  const onClose = () => last === MORE_WERE_SENT && onDoubt();
  // The last receipts come after the reply has ended, so only the next request ends this.
  const take = (bytes: Buffer): void => {
    for (const byte of bytes) {
      last = String.fromCharCode(byte);
      if (last === RECEIPT) expected.shift()?.();
      else if (last !== MORE_WERE_SENT) return void socket.off('data', take).off('close', onClose);
    }
  };
  socket.on('data', take).on('close', onClose);
  return (onReceipt) => void expected.push(onReceipt);
}
