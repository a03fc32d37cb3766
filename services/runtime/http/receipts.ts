import type { Socket } from 'node:net';
import { createContextKey, type HandlerContext } from '@connectrpc/connect';
import { RECEIPT, RECEIPTS_HEADER } from '../../protocol/runtime/receipts.ts';

/** The connection that an RPC came on. */
export const CONNECTION = createContextKey<Socket | undefined>(undefined);

/** Announces the next message of a reply, with what to do once the client has it. */
export type ExpectReceipt = (onReceipt?: () => void) => void;

/**
 * Accepts a caller's offer of receipts. Call it once the request has been read. Without an offer,
 * each message counts as received when it is sent.
 */
export function acceptReceipts(context: HandlerContext): ExpectReceipt {
  const socket = context.values.get(CONNECTION);
  if (!socket || !context.requestHeader.has(RECEIPTS_HEADER)) return (onReceipt) => onReceipt?.();
  context.responseHeader.set(RECEIPTS_HEADER, 'true');

  const expected: Parameters<ExpectReceipt>[0][] = [];
  // The last receipts come after the reply has ended, so only the next request ends this.
  function take(bytes: Buffer): void {
    for (const byte of bytes) {
      if (byte !== RECEIPT.charCodeAt(0)) return void socket!.off('data', take);
      expected.shift()?.();
    }
  }
  socket.on('data', take);
  return (onReceipt) => void expected.push(onReceipt);
}
