import type { Socket } from 'node:net';
import { Readable } from 'node:stream';
import type { Exchange, Reply, Request } from '../http/exchange.ts';
import { endToEnd, valueOf, type Headers } from '../http/headers.ts';
import { interimReplies } from './replies.ts';
import { ReplyParser, type ReplyHead } from './reply-parser.ts';
import { writeRequest } from './request-writer.ts';

/** A request whose reply is not whole yet. */
interface Call {
  readonly parser: ReplyParser;
  readonly mayUpgrade: boolean;
  readonly resolve: (reply: Reply) => void;
  readonly reject: (error: unknown) => void;
  /** For a body that did not all come with its head. */
  stream?: Readable;
}

/** How long the server says that it keeps an idle connection, less a margin. */
function keepAliveMsOf(headers: Headers): number {
  const seconds = /timeout=(\d+)/.exec(valueOf(headers, 'keep-alive') ?? '')?.[1];
  return seconds ? (Number(seconds) - 1) * 1000 : Infinity;
}

/** An HTTP/1.1 connection to a server, which carries one request at a time. */
export class Connection {
  #call?: Call;
  #isSending = false;
  #keepAliveMs = 0;

  constructor(private readonly socket: Socket) {
    socket.on('data', this.#read).on('end', this.#end).on('close', this.#fail);
  }

  /** How long it may wait for another request. Zero unless the last one and its reply were whole. */
  get reusableMs(): number {
    return this.#call || this.#isSending || !this.socket.writable ? 0 : this.#keepAliveMs;
  }

  readonly close = (): void => void this.socket.destroy();

  /** Resolves at the head of the reply. */
  send(request: Request, exchange: Exchange): Promise<Reply> {
    return new Promise((resolve, reject) => {
      if (this.socket.destroyed) throw new Error('The server hung up');
      const parser = new ReplyParser(request.method, interimReplies(exchange, this.close));
      this.#call = { parser, mayUpgrade: request.upgrade !== undefined, resolve, reject };
      const sending = writeRequest(request, this.socket);
      this.#isSending = sending !== undefined;
      sending?.then(() => (this.#isSending = false), this.close);
    });
  }

  readonly #read = (bytes: Buffer): void => {
    // Bytes that nobody asked for would be taken for the reply to the next caller.
    if (!this.#call) return this.close();
    try {
      this.#deliver(this.#call, this.#call.parser.feed(bytes));
    } catch (error) {
      this.#call?.reject(error);
      this.close();
    }
  };

  readonly #end = (): void => {
    this.#call?.parser.finish();
    if (this.#call?.parser.trailers) this.#deliver(this.#call, Buffer.alloc(0));
    this.close();
  };

  readonly #fail = (): void => {
    this.#call?.reject(this.socket.errored ?? new Error('No reply'));
    this.#call?.stream?.destroy();
  };

  #deliver(call: Call, bytes: Buffer): void {
    const { head, trailers, keepsAlive, rest } = call.parser;
    if (!head) return;
    if (head.status === 101) return call.resolve(this.#tunnel(call, head));
    if (trailers) {
      this.#call = undefined;
      this.#keepAliveMs = keepsAlive && rest.length === 0 ? keepAliveMsOf(head.headers) : 0;
    }
    if (!call.stream) {
      const body = trailers?.length === 0 ? bytes : this.#streamed(call);
      const { status, statusText } = head;
      call.resolve({ status, statusText, headers: endToEnd(head.headers), body });
    }
    if (bytes.length > 0 && call.stream?.push(bytes) === false && !trailers) this.socket.pause();
    if (trailers) call.stream?.push(null);
  }

  #streamed(call: Call): Reply['body'] {
    const { parser } = call;
    call.stream = new Readable({ read: () => this.socket.resume() });
    return { stream: call.stream, trailers: () => parser.trailers && endToEnd(parser.trailers) };
  }

  #tunnel({ mayUpgrade, parser }: Call, head: ReplyHead): Reply {
    const { socket } = this;
    if (!mayUpgrade || !valueOf(head.headers, 'upgrade')) throw new Error('An unasked upgrade');
    socket.pause().off('data', this.#read).off('end', this.#end).unshift(parser.rest);
    socket.allowHalfOpen = true;
    return { ...head, tunnel: socket };
  }
}
