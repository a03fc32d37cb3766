import type { Terminal } from '@xterm/xterm';
import {
  MAX_TERMINAL_MESSAGE_BYTES,
  type TerminalNotice,
  type TerminalProof,
  type TerminalRequest,
} from '../../../../../protocol/api/inside.ts';
import { request } from '../../../api/client.ts';
import { insideUrl, type Subject } from '../subject.ts';

interface ShellOptions {
  /** Empty for the sandbox's default user. */
  readonly user: string;
  readonly onStarted: () => void;
  readonly onEnded: (message: string) => void;
}

/** Joins a terminal to a new shell in a sandbox. Returns the function that ends the shell. */
export function connectShell(
  terminal: Terminal,
  sandbox: Subject,
  { user, onStarted, onEnded }: ShellOptions,
): () => void {
  const { cols, rows } = terminal;
  const socket = new WebSocket(
    location.origin.replace(/^http/, 'ws') + insideUrl(sandbox, 'terminal', { cols, rows, user }),
  );
  socket.binaryType = 'arraybuffer';
  let ending = 'The terminal could not be opened';

  const send = (data: string | Uint8Array<ArrayBuffer>) =>
    socket.readyState === WebSocket.OPEN && socket.send(data);
  const ask = (message: TerminalRequest) => send(JSON.stringify(message));
  const resize = () => ask({ type: 'resize', cols: terminal.cols, rows: terminal.rows });
  function type(bytes: Uint8Array<ArrayBuffer>) {
    for (let at = 0; at < bytes.length; at += MAX_TERMINAL_MESSAGE_BYTES)
      send(bytes.subarray(at, at + MAX_TERMINAL_MESSAGE_BYTES));
  }

  function hear(notice: TerminalNotice) {
    if (notice.type === 'ended') ending = notice.message;
    else if (notice.type === 'started') onStarted();
    else {
      const url = insideUrl(sandbox, 'terminal/proof', { challenge: notice.challenge });
      // After a failure the server asks again, and in the end says why it gives up.
      request<TerminalProof>('GET', url).then(
        ({ proof }) => ask({ type: 'proof', proof }),
        () => {},
      );
    }
  }

  terminal.onData((text) => type(new TextEncoder().encode(text)));
  terminal.onBinary((text) => type(Uint8Array.from(text, (char) => char.charCodeAt(0))));
  terminal.onResize(resize);
  socket.onopen = () => {
    ending = 'The connection to the console was lost';
    resize();
  };
  socket.onmessage = ({ data }: MessageEvent<string | ArrayBuffer>) => {
    if (typeof data === 'string') hear(JSON.parse(data));
    else terminal.write(new Uint8Array(data), () => ask({ type: 'shown', bytes: data.byteLength }));
  };
  socket.onclose = () => onEnded(ending);

  return () => {
    socket.onmessage = socket.onclose = null;
    socket.close();
  };
}
