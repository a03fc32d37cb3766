import { connect, constants, type ClientHttp2Session, type IncomingHttpHeaders } from 'node:http2';
import type { Socket } from 'node:net';
import { Duplex } from 'node:stream';
import { endToEnd, headerValue, withoutHeaders } from '../../platform/http/headers.ts';
import { copyToHttp2, http2Body } from '../http/body.ts';
import {
  interimReplies,
  type Exchange,
  type GatewayReply,
  type GatewayRequest,
} from '../http/exchange.ts';
import { regularHeaders, sendHttp2Headers } from '../http/header-encoding.ts';
import { HTTP2_CONNECTION_WINDOW, HTTP2_OPTIONS } from '../http/tuning.ts';
import type { Dial } from './dial.ts';

/**
 * Reframes an HTTP/2 reply for an HTTP/1 caller. Only chunks can be followed by trailers, and only
 * a length shows that nothing follows a head.
 */
function forHttp1(reply: GatewayReply): GatewayReply {
  const headers = withoutHeaders(reply.headers, 'content-length');
  return { ...reply, headers: reply.body ? headers : [...headers, ['content-length', '0']] };
}

/** Forwards one request as a stream of `session`, by default under the scheme that it came with. */
export async function forwardHttp2(
  session: ClientHttp2Session,
  exchange: Exchange,
  request: GatewayRequest,
  scheme = request.scheme ?? 'http',
): Promise<void> {
  const { method, path, headers, body, acceptsTrailers } = request;
  exchange.signal.throwIfAborted();
  // An AbortSignal is Node's only way to cancel a stream without first ending its body.
  const cancelling = new AbortController();
  const cancel = (): void => cancelling.abort();
  const stream = sendHttp2Headers(withoutHeaders(headers, 'host'), (fields) =>
    session.request(
      {
        ':method': method,
        ':scheme': scheme,
        ':authority': headerValue(headers, 'host'),
        ':path': path,
        ...fields,
        ...(acceptsTrailers && { te: 'trailers' }),
      },
      { endStream: !body, waitForTrailers: body !== undefined, signal: cancelling.signal },
    ),
  );
  exchange.signal.addEventListener('abort', cancel);
  try {
    const replyBody = http2Body(stream);
    const interim = interimReplies(exchange, cancel);
    stream.on('headers', (fields: IncomingHttpHeaders) => interim(Number(fields[':status'])));
    if (body) copyToHttp2(body, stream).catch(cancel);
    const reply = await new Promise<GatewayReply>((resolve, reject) => {
      stream.on('error', reject).on('close', () => reject(new Error('No reply')));
      stream.on('response', (fields: IncomingHttpHeaders, flags: number, raw: string[]) =>
        resolve({
          status: Number(fields[':status']),
          headers: endToEnd(regularHeaders(raw)),
          body: flags & constants.NGHTTP2_FLAG_END_STREAM ? undefined : replyBody,
        }),
      );
    });
    if (!(reply.status >= 200 && reply.status <= 599)) throw new Error('Invalid status');
    await exchange.reply(request.scheme ? reply : forHttp1(reply));
  } finally {
    exchange.signal.removeEventListener('abort', cancel);
    if (stream.closed) stream.destroy();
    else cancel();
  }
}

const HANDSHAKE_TIMEOUT_MS = 2000;
const IDLE_SESSION_MS = 30_000;
const MAX_IDLE_SESSIONS = 16;

/**
 * Opens an HTTP/2 session on a connection. Resolves to nothing if the server does not speak HTTP/2.
 */
function handshake(socket: Socket): Promise<ClientHttp2Session | undefined> {
  return new Promise((resolve) => {
    // Given the socket itself, Node 24 stops reading at a protocol error and never sees it close.
    const carrier = Duplex.from({ readable: socket, writable: socket });
    const session = connect('http://sandbox', {
      ...HTTP2_OPTIONS,
      createConnection: () => carrier,
    });
    const fail = (): void => {
      clearTimeout(timer);
      resolve(undefined);
      // Without an error, Node would end the open streams as if they were whole.
      session.destroy(new Error('The connection is closed'));
      socket.destroy();
    };
    const timer = setTimeout(fail, HANDSHAKE_TIMEOUT_MS);
    socket.on('close', fail);
    session.on('error', fail).on('close', fail);
    session.once('remoteSettings', () => {
      clearTimeout(timer);
      if (!session.destroyed) session.setLocalWindowSize(HTTP2_CONNECTION_WINDOW);
      resolve(session);
    });
  });
}

/** One port's session, and how many requests are using it. */
interface SharedSession {
  readonly opening: Promise<ClientHttp2Session | undefined>;
  readonly abandon: AbortController;
  session?: ClientHttp2Session;
  users: number;
  idle?: NodeJS.Timeout;
}

/** The HTTP/2 connections to one destination: one to each port, shared by its callers. */
export class Http2Sessions {
  readonly #byPort = new Map<number, SharedSession>();

  constructor(private readonly dial: Dial) {}

  /**
   * Runs `work` on the port's session. Resolves to false, without running it, if the port does not
   * speak HTTP/2.
   */
  async use(port: number, work: (session: ClientHttp2Session) => Promise<void>): Promise<boolean> {
    const shared = this.#sharedFor(port);
    shared.users++;
    clearTimeout(shared.idle);
    try {
      shared.session = await shared.opening;
      if (shared.session) await work(shared.session);
      return shared.session !== undefined;
    } finally {
      if (--shared.users === 0) this.#release(port, shared);
    }
  }

  close(): void {
    for (const [port, shared] of this.#byPort) this.#drop(port, shared);
  }

  #sharedFor(port: number): SharedSession {
    const known = this.#byPort.get(port);
    if (known && !known.session?.closed && !known.session?.destroyed) return known;
    if (known?.users === 0) this.#drop(port, known);
    const abandon = new AbortController();
    const shared = { opening: this.dial(port, abandon.signal).then(handshake), abandon, users: 0 };
    this.#byPort.set(port, shared);
    return shared;
  }

  #release(port: number, shared: SharedSession): void {
    const worthKeeping =
      shared.session && this.#byPort.get(port) === shared && this.#byPort.size <= MAX_IDLE_SESSIONS;
    if (worthKeeping) shared.idle = setTimeout(() => this.#drop(port, shared), IDLE_SESSION_MS);
    else this.#drop(port, shared);
  }

  #drop(port: number, shared: SharedSession): void {
    if (this.#byPort.get(port) === shared) this.#byPort.delete(port);
    clearTimeout(shared.idle);
    shared.abandon.abort();
    shared.session?.destroy();
  }
}
