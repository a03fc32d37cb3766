import http2, {
  type ClientHttp2Session,
  type ClientHttp2Stream,
  type Http2Stream,
  type IncomingHttpHeaders,
  type ServerHttp2Stream,
} from 'node:http2';
import type { Duplex } from 'node:stream';
import type { Reply } from '../../../crds/security-profile.ts';
import type { HttpRequest } from '../../domain/security-profile/request.ts';
import { EgressRefusal } from '../refusal.ts';
import { errorCodeOf } from '../sockets.ts';
import type { InspectedConnection } from './connection.ts';
import {
  forwardedHeaders,
  InspectedBody,
  joinRepeatedHeaders,
  pipeBody,
  type InspectedExchange,
} from './exchange.ts';

const SETTINGS = { maxConcurrentStreams: 100, maxHeaderListSize: 16_384 };

/** Serves the HTTP/2 streams that a sandbox opens on `socket`, over one session to the server. */
export function serveHttp2(socket: Duplex, inspected: InspectedConnection): void {
  const { tunnel } = inspected;
  const session = http2.performServerHandshake(socket, { settings: SETTINGS });
  let opening: Promise<ClientHttp2Session> | undefined;

  async function open(): Promise<ClientHttp2Session> {
    const connection = await inspected.connect('h2');
    if ('alpnProtocol' in connection && connection.alpnProtocol !== 'h2') {
      connection.destroy();
      throw new EgressRefusal(502, 'The server does not speak HTTP/2');
    }
    const options = { createConnection: () => connection, settings: { enablePush: false } };
    const upstream = http2.connect('http://upstream', options);
    // The client then makes a new connection, as it would to the server.
    const retire = () => session.close();
    return upstream.on('goaway', retire).on('close', retire).on('error', retire);
  }

  const upstream = () =>
    (opening ??= open().catch((error: unknown) => {
      opening = undefined;
      throw error;
    }));

  session.on('stream', (stream: ServerHttp2Stream, _: unknown, __: unknown, raw?: string[]) => {
    stream.on('error', () => {});
    try {
      const release = tunnel.source.slots.take();
      const exchange = new Http2Exchange(stream, raw!, inspected, upstream);
      void inspected.serve(exchange).finally(release);
    } catch {
      stream.close(http2.constants.NGHTTP2_REFUSED_STREAM);
    }
  });
  session.on('error', () => tunnel.close());
  socket.on('finish', () => tunnel.close());
  tunnel.closed.addEventListener('abort', () => session.destroy());
  tunnel.onDrain(() => session.close());
}

const { NGHTTP2_FLAG_END_STREAM } = http2.constants;

/** Copies a stream's trailers, in which gRPC sends its status. */
function passTrailers(from: Http2Stream, to: Http2Stream): void {
  let trailers: IncomingHttpHeaders = {};
  from.on('trailers', (received) => (trailers = received));
  to.on('wantTrailers', () => attempt(to, () => to.sendTrailers(trailers)));
}

/** Destroys the stream if `work` throws, as Node does on some headers that it has itself let in. */
function attempt(stream: Http2Stream, work: () => void): void {
  try {
    work();
  } catch (error) {
    stream.destroy(error as Error);
  }
}

class Http2Exchange implements InspectedExchange {
  readonly method: string;
  readonly target: string;
  readonly headers: Map<string, string>;
  readonly body: InspectedBody;
  status?: number;

  constructor(
    private readonly stream: ServerHttp2Stream,
    raw: string[],
    private readonly inspected: InspectedConnection,
    private readonly upstream: () => Promise<ClientHttp2Session>,
  ) {
    const all = joinRepeatedHeaders(forwardedHeaders(raw));
    this.method = all.get(':method')!.toUpperCase();
    this.target = all.get(':path') ?? '';
    this.headers = new Map([...all].filter(([name]) => !name.startsWith(':')));
    this.headers.set('host', all.get(':authority') ?? all.get('host') ?? '');
    this.body = new InspectedBody(stream, inspected.tunnel.source);
  }

  reply({ statusCode, body }: Reply): void {
    const { stream } = this;
    attempt(stream, () => {
      stream.respond({ ':status': statusCode, 'content-type': 'text/plain; charset=utf-8' });
      if (stream.writable) stream.end(body);
      stream.resume();
    });
  }

  async forward({ method, target, headers }: HttpRequest): Promise<void> {
    const session = await this.upstream();
    const { stream } = this;
    if (stream.destroyed) return;
    const { host, ...rest } = Object.fromEntries(headers);
    const { scheme } = this.inspected;
    const head = { ':method': method, ':scheme': scheme, ':authority': host, ':path': target };
    // `close` would end the body before it cancels.
    const cancel = new AbortController();
    const options = { endStream: stream.endAfterHeaders, signal: cancel.signal };
    const outgoing = session.request({ ...head, ...rest }, options);
    if (!stream.endAfterHeaders) await this.body.sendTo(outgoing);

    await new Promise<void>((resolve, reject) => {
      let failure = new Error();
      outgoing.on('error', (error) => (failure = error));
      outgoing.on('response', (answer, flags) =>
        attempt(stream, () => this.#relay(outgoing, answer, flags)),
      );
      outgoing.on('close', () => {
        if (!this.status)
          reject(new EgressRefusal(502, `The server did not answer: ${errorCodeOf(failure)}`));
        else if (outgoing.rstCode || !outgoing.readableEnded) stream.destroy(failure);
        else stream.unpipe().resume();
      });
      stream.on('close', () => {
        cancel.abort();
        resolve();
      });
    });
  }

  #relay(outgoing: ClientHttp2Stream, answer: IncomingHttpHeaders, flags: number): void {
    const { stream } = this;
    const endStream = Boolean(flags & NGHTTP2_FLAG_END_STREAM);
    this.status = Number(answer[':status']);
    stream.respond(answer, { endStream, waitForTrailers: !endStream });
    if (!stream.writable) return void outgoing.resume();
    passTrailers(outgoing, stream);
    pipeBody(outgoing, stream);
  }
}
