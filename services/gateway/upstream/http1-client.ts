import type { Socket } from 'node:net';
import { Readable, Writable } from 'node:stream';
import { finished } from 'node:stream/promises';
import {
  endToEnd,
  headerValue,
  headerValues,
  isHttpToken,
  withoutHeaders,
  type HeaderList,
} from '../../platform/http/headers.ts';
import { RECEIPTS_HEADER } from '../../protocol/runtime/receipts.ts';
import { copyBody, type MessageBody } from '../http/body.ts';
import {
  interimReplies,
  type Exchange,
  type GatewayReply,
  type GatewayRequest,
} from '../http/exchange.ts';
import { formatHeaderLines } from '../http/header-encoding.ts';
import { batchWrites } from '../http/tuning.ts';
import { CommandStream } from './command-stream.ts';
import type { Dial } from './dial.ts';
import { ReplyParser, type ReplyHead } from './reply-parser.ts';

/** A request with one of these and no body is sent again if an idle connection fails under it. */
const REPEATABLE_METHODS = ['GET', 'HEAD', 'OPTIONS'];

/**
 * Forwards requests to one destination over HTTP/1.1, on connections that it reuses. It is our own
 * for speed: the gateway serves markedly fewer requests with undici (see docs/performance.md), and
 * Node's client alone takes as much CPU as the whole gateway. undici also sends neither `Expect`
 * nor trailers.
 */
export class Http1Client {
  readonly #idle = new IdleConnections();

  /** `keepMsOf` gives the longest that an idle connection to a port is kept. */
  constructor(
    private readonly dial: Dial,
    private readonly keepMsOf: (port: number) => number,
  ) {}

  /** The reply goes to the exchange's caller, unless `onReply` takes it. */
  async forward(
    exchange: Exchange,
    request: GatewayRequest,
    port: number,
    onReply?: (reply: GatewayReply) => void,
  ): Promise<void> {
    const idle = this.#idle.take(port);
    if (idle) {
      try {
        return await this.#forwardOn(idle, exchange, request, port, onReply);
      } catch (error) {
        // The server may have closed the connection just as it was taken.
        const repeatable = !request.body && REPEATABLE_METHODS.includes(request.method);
        if (!repeatable || exchange.replied || exchange.signal.aborted) throw error;
      }
    }
    const connection = new Http1Connection(await this.dial(port, exchange.signal));
    await this.#forwardOn(connection, exchange, request, port, onReply);
  }

  close(): void {
    this.#idle.close();
  }

  async #forwardOn(
    connection: Http1Connection,
    exchange: Exchange,
    request: GatewayRequest,
    port: number,
    onReply?: (reply: GatewayReply) => void,
  ) {
    let keepMs = 0;
    try {
      exchange.onAbort(connection.close);
      const reply = await connection.send(request, exchange);
      if (onReply) onReply(reply);
      else if (hasReceipts(request, reply)) await forwardCommandStream(connection, exchange, reply);
      else await exchange.reply(reply);
      // Some servers take the body of a GET for another request, and answer that to the next caller.
      const hasUnusualBody = request.body && BODILESS_METHODS.includes(request.method);
      if (!hasUnusualBody) keepMs = Math.min(this.keepMsOf(port), connection.reusableMs);
    } finally {
      exchange.onAbort(undefined);
      this.#idle.keep(port, connection, keepMs);
    }
  }
}

const hasReceipts = (request: GatewayRequest, reply: GatewayReply): boolean =>
  !!request.offersReceipts && !!reply.body && !!headerValue(reply.headers, RECEIPTS_HEADER);

/** Passes on a command's output, and sends the runtime its receipts. */
async function forwardCommandStream(
  connection: Http1Connection,
  exchange: Exchange,
  reply: GatewayReply,
): Promise<void> {
  const body = new CommandStream(reply.body!, connection.sendReceipts);
  exchange.interrupt = (why) => body.interrupt(why);
  exchange.onAbort(() => body.stream.destroy());
  try {
    const headers = withoutHeaders(reply.headers, RECEIPTS_HEADER, 'content-length');
    await exchange.reply({ ...reply, headers, body });
  } finally {
    exchange.interrupt = undefined;
    body.settle();
  }
}

/** How long a runtime has to read the last receipts of a reply that is broken off. */
const LAST_RECEIPTS_MS = 2000;
/** A runtime that sends on, and leaves this many unread, is not ours. */
const MAX_UNREAD_RECEIPTS = 16 * 1024;

/** A request whose reply is not whole yet. */
interface Call {
  readonly parser: ReplyParser;
  readonly mayUpgrade: boolean;
  readonly resolve: (reply: GatewayReply) => void;
  readonly reject: (error: unknown) => void;
  /** The body, if it did not all come with its head. */
  stream?: Readable;
}

/** How long the server says that it keeps an idle connection, less a margin. */
function keepAliveMsOf(headers: HeaderList): number {
  const seconds = /timeout=(\d+)/.exec(headerValue(headers, 'keep-alive') ?? '')?.[1];
  return seconds ? (Number(seconds) - 1) * 1000 : Infinity;
}

/** An HTTP/1.1 connection to a server, which carries one request at a time. */
class Http1Connection {
  #call?: Call;
  #isSending = false;
  #keepAliveMs = 0;
  #hasSentReceipts = false;

  constructor(private readonly socket: Socket) {
    socket.on('data', this.#read).on('end', this.#end).on('close', this.#fail);
  }

  /** How long it may wait for another request. Zero unless the last one and its reply were whole. */
  get reusableMs(): number {
    return this.#call || this.#isSending || !this.socket.writable ? 0 : this.#keepAliveMs;
  }

  readonly close = (): void => {
    const { socket } = this;
    if (!this.#call || !this.#hasSentReceipts || !socket.writable) return void socket.destroy();
    // Closing with bytes unread would reset the connection, and the last receipts could be lost.
    this.#fail();
    socket.off('data', this.#read).resume().end();
    setTimeout(() => socket.destroy(), LAST_RECEIPTS_MS).unref();
  };

  readonly sendReceipts = (receipts: string): void => {
    const { socket } = this;
    if (socket.writableLength > MAX_UNREAD_RECEIPTS) socket.destroy();
    else if (socket.writable) socket.write(receipts);
    this.#hasSentReceipts = true;
  };

  /** Sends a request, and resolves at the head of its reply. */
  send(request: GatewayRequest, exchange: Exchange): Promise<GatewayReply> {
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

  #streamed(call: Call): GatewayReply['body'] {
    const { parser } = call;
    call.stream = new Readable({ read: () => this.socket.resume() });
    return { stream: call.stream, trailers: () => parser.trailers && endToEnd(parser.trailers) };
  }

  #tunnel({ mayUpgrade, parser }: Call, head: ReplyHead): GatewayReply {
    const { socket } = this;
    if (!mayUpgrade || !headerValue(head.headers, 'upgrade')) throw new Error('An unasked upgrade');
    socket.pause().off('data', this.#read).off('end', this.#end).unshift(parser.rest);
    socket.allowHalfOpen = true;
    return { ...head, tunnel: socket };
  }
}

const MAX_IDLE_CONNECTIONS = 64;
const SWEEP_MS = 500;

interface IdleConnection {
  readonly port: number;
  readonly connection: Http1Connection;
  readonly untilMs: number;
}

const isUsable = ({ connection, untilMs }: IdleConnection): boolean =>
  connection.reusableMs > 0 && performance.now() < untilMs;

/** The idle HTTP/1.1 connections to one destination. */
class IdleConnections {
  readonly #entries: IdleConnection[] = [];
  /** One timer for them all, since a timer for each would be set and cleared on every request. */
  #sweeper?: NodeJS.Timeout;
  #closed = false;

  /** Keeps a connection for another request, or closes it if `forMs` is zero. */
  keep(port: number, connection: Http1Connection, forMs: number): void {
    if (this.#closed || forMs <= 0) return connection.close();
    const count = this.#entries.push({ port, connection, untilMs: performance.now() + forMs });
    if (count > MAX_IDLE_CONNECTIONS) this.#entries.shift()?.connection.close();
    this.#sweeper ??= setInterval(() => this.#sweep(), SWEEP_MS);
  }

  /** Takes out the most recently used connection to a port. */
  take(port: number): Http1Connection | undefined {
    const index = this.#entries.findLastIndex((each) => each.port === port && isUsable(each));
    return index < 0 ? undefined : this.#entries.splice(index, 1)[0]?.connection;
  }

  close(): void {
    this.#closed = true;
    this.#sweep();
  }

  #sweep(): void {
    for (const entry of this.#entries.splice(0)) {
      if (!this.#closed && isUsable(entry)) this.#entries.push(entry);
      else entry.connection.close();
    }
    if (this.#entries.length > 0) return;
    clearInterval(this.#sweeper);
    this.#sweeper = undefined;
  }
}

/** The methods that usually have no body. Servers demand a length of every other. */
const BODILESS_METHODS = ['GET', 'HEAD', 'OPTIONS', 'DELETE', 'TRACE'];

/**
 * Joins the cookies into one header. HTTP/2 lets a caller send them one by one, and HTTP/1.1 does
 * not.
 */
function withOneCookie(headers: HeaderList): HeaderList {
  const cookies = headerValues(headers, 'cookie');
  if (cookies.length < 2) return headers;
  return [...withoutHeaders(headers, 'cookie'), ['cookie', cookies.join('; ')]];
}

function headOf(request: GatewayRequest, hasLength: boolean): string {
  const { method, path, body, upgrade, transferEncoding = 'chunked' } = request;
  if (!isHttpToken(method) || !/^[\x21-\xff]+$/.test(path)) throw new Error('Invalid request line');
  const chunked = body !== undefined && !hasLength;
  const given = request.scheme ? withOneCookie(request.headers) : request.headers;
  const headers = [...(chunked ? given : withoutHeaders(given, 'trailer'))];
  if (headerValue(headers, 'host') === undefined) headers.unshift(['Host', '']);
  if (chunked) headers.push(['Transfer-Encoding', transferEncoding]);
  else if (!hasLength && !BODILESS_METHODS.includes(method)) headers.push(['Content-Length', '0']);
  if (request.offersReceipts) headers.push([RECEIPTS_HEADER, 'true']);
  if (request.acceptsTrailers) headers.push(['TE', 'trailers']);
  if (upgrade) headers.push(['Upgrade', upgrade]);
  headers.push(['Connection', upgrade ? 'Upgrade' : 'keep-alive']);
  return `${method} ${path} HTTP/1.1\r\n${formatHeaderLines(headers)}\r\n`;
}

/**
 * Sends a body of exactly `length` bytes. More would be taken for another request, which nobody has
 * checked.
 */
async function writeSized(body: MessageBody, socket: Socket, length: number): Promise<void> {
  let left = length;
  const sink = new Writable({
    write(chunk: Buffer, _encoding, done) {
      left -= chunk.length;
      if (left < 0) done(new Error('The body is longer than it says'));
      else socket.write(chunk, done);
    },
  });
  await Promise.all([copyBody(body, sink, socket).then(() => sink.end()), finished(sink)]);
  if (left > 0) throw new Error('The body is shorter than it says');
}

async function writeChunked(body: MessageBody, socket: Socket): Promise<void> {
  const sink = new Writable({
    write(chunk: Buffer, _encoding, done) {
      if (chunk.length === 0) return done();
      socket.cork();
      socket.write(`${chunk.length.toString(16)}\r\n`);
      socket.write(chunk);
      socket.write('\r\n', done);
      socket.uncork();
    },
  });
  const copied = copyBody(body, sink, socket).finally(() => sink.end());
  const [trailers] = await Promise.all([copied, finished(sink)]);
  socket.write(`0\r\n${formatHeaderLines(trailers)}\r\n`, 'latin1');
}

/** Sends a request as HTTP/1.1. It gives a promise only if some of the body is yet to come. */
export function writeRequest(request: GatewayRequest, socket: Socket): Promise<void> | undefined {
  const { body } = request;
  const length = headerValue(request.headers, 'content-length');
  const head = headOf(request, length !== undefined);
  if (!body && Number(length) > 0) throw new Error('The body is shorter than it says');
  batchWrites(socket);
  if (!body) return void socket.write(head, 'latin1');
  const hasArrived = Number(length) > 0 && body.stream.readableLength === Number(length);
  if (hasArrived) {
    return void socket.write(head + (body.stream.read() as Buffer).toString('latin1'), 'latin1');
  }
  socket.write(head, 'latin1');
  return length === undefined
    ? writeChunked(body, socket)
    : writeSized(body, socket, Number(length));
}
