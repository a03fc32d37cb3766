// How the gateway tells the runtime which of a command's messages its caller has, since E2B's protocol
// has no acknowledgements. It offers by a header of the request, and the runtime accepts by the same
// header in its reply. The gateway then writes one empty line on that connection for each message of
// the reply, in order. An HTTP/1.1 server skips empty lines before a request, so the connection stays usable.

export const RECEIPTS_HEADER = 'sandbar-output-receipts';

/** The receipt for one message. */
export const RECEIPT = '\n';

/** Begins a receipt that is held back: its message has left, but the client may not have read it. */
export const MORE_WERE_SENT = '\r';

/** The largest message of such a reply. It has room for 64 KiB of output, in base64. */
export const MAX_COMMAND_MESSAGE_BYTES = 128 * 1024;

/** Whether a path is that of a call whose reply is a command's output. */
export const isCommandStream = (path: string): boolean =>
  /^\/process\.Process\/(Start|Connect)(\?|$)/.test(path);
