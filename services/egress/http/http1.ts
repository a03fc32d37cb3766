import {
  Agent,
  createServer,
  IncomingMessage,
  request as send,
  ServerResponse,
  type ClientRequest,
} from 'node:http';
import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import pLimit from 'p-limit';
import type { Reply } from '../../../crds/security-profile.ts';
import type { HttpRequest } from '../../domain/security-profile/request.ts';
import { headerPairs } from '../../platform/http/headers.ts';
import { EgressRefusal } from '../refusal.ts';
import { errorCodeOf } from '../sockets.ts';
import { spliceStreams, type Tunnel } from '../tunnel/tunnel.ts';
import type { InspectedConnection } from './connection.ts';
import {
  forwardedHeaders,
  InspectedBody,
  joinRepeatedHeaders,
  type InspectedExchange,
} from './exchange.ts';

const MAX_PIPELINED = 16;

/**
 * A request that Node upgrades only if it asks for a WebSocket. After any other upgrade, such as to
 * h2c, requests could go on where no rule sees them.
 */
class WebSocketOnlyMessage extends IncomingMessage {
  declare private asksUpgrade: boolean;

  set upgrade(value: boolean) {
    this.asksUpgrade = value;
  }

  get upgrade(): boolean {
    if (!this.asksUpgrade || this.method !== 'GET') return this.method === 'CONNECT';
    const { upgrade, 'content-length': length = '0', 'transfer-encoding': coding } = this.headers;
    return upgrade?.toLowerCase() === 'websocket' && length === '0' && !coding;
  }
}

/** Keeps the one connection to the server that an inspected connection has. */
class UpstreamAgent extends Agent {
  constructor(private readonly connection: InspectedConnection) {
    super({ keepAlive: true });
  }

  override createConnection(_: unknown, done: (error: Error | null, socket: Duplex) => void) {
    this.connection
      .connect('http/1.1')
      .then((socket) => done(null, socket), done as (error: Error) => void);
    return undefined;
  }
}

/** Serves the HTTP/1.1 requests that a sandbox sends on `stream`. */
export function serveHttp1(stream: Duplex, connection: InspectedConnection): void {
  const { tunnel } = connection;
  const route = { agent: new UpstreamAgent(connection), tunnel };
  const oneAtATime = pLimit(1);
  let open = 0;
  const endIfIdle = () => void (tunnel.draining.aborted && open === 0 && stream.end());
  const close = () => tunnel.close();

  /** Serves requests one after another, so that one connection never needs two to the server. */
  function enqueue(start: () => Http1Exchange): void {
    if (++open > MAX_PIPELINED) return close();
    void oneAtATime(async () => {
      try {
        if (!tunnel.closed.aborted) await connection.serve(start());
      } catch {
        close();
      }
      open--;
      endIfIdle();
    });
  }

  /**
   * Serves an upgrade or a CONNECT, for which Node has let go of the connection and made no
   * response.
   */
  function takeOver(incoming: IncomingMessage, _socket: Duplex, head: Buffer): void {
    stream.on('error', close).pause().unshift(head);
    enqueue(() => {
      const response = new ServerResponse(incoming);
      response.shouldKeepAlive = false;
      response.assignSocket(stream as Socket);
      response.on('finish', () => stream.end());
      stream.on('drain', () => response.emit('drain'));
      return new Http1Exchange(incoming, response, route, stream);
    });
  }

  const server = createServer({
    IncomingMessage: WebSocketOnlyMessage,
    keepAliveTimeout: 0,
    requestTimeout: 0,
  });
  // Node drops the rest in silence, even a body's length. One more shows that there were too many.
  server.maxHeadersCount = MAX_HEADERS + 1;
  server.on('request', (incoming, response) =>
    enqueue(() => new Http1Exchange(incoming, response, route)),
  );
  server.on('upgrade', takeOver).on('connect', takeOver).emit('connection', stream);
  stream.on('finish', close).resume();
  tunnel.onDrain(endIfIdle);
}

const MAX_HEADERS = 256;
const MAX_ANSWER_HEAD_BYTES = 128 * 1024;

class Http1Exchange implements InspectedExchange {
  readonly method: string;
  readonly target: string;
  readonly headers: Map<string, string>;
  readonly body: InspectedBody;
  status?: number;

  constructor(
    private readonly incoming: IncomingMessage,
    private readonly response: ServerResponse,
    private readonly route: { readonly agent: Agent; readonly tunnel: Tunnel },
    /** The sandbox's connection, if it asks for a WebSocket. */
    private readonly upgrading?: Duplex,
  ) {
    this.method = incoming.method!;
    this.target = incoming.url!;
    this.headers = joinRepeatedHeaders(forwardedHeaders(incoming.rawHeaders));
    if (upgrading) this.headers.set('upgrade', 'websocket');
    this.body = new InspectedBody(incoming, route.tunnel.source);
  }

  reply({ statusCode, body }: Reply): void {
    this.response.statusCode = statusCode;
    this.response.setHeader('content-type', 'text/plain; charset=utf-8').end(body);
    this.incoming.resume();
  }

  async forward(request: HttpRequest): Promise<void> {
    const { response, route, upgrading } = this;
    route.tunnel.closed.throwIfAborted();
    const headers = this.#headersFor(request);
    const { method, target: path } = request;
    const outgoing = send({
      agent: route.agent,
      method,
      path,
      headers,
      setHost: false,
      maxHeaderSize: MAX_ANSWER_HEAD_BYTES,
    });
    if (headers['Transfer-Encoding']) outgoing.flushHeaders();
    if (upgrading) outgoing.end();
    else await this.body.sendTo(outgoing);

    await new Promise<void>((resolve, reject) => {
      const end = () => {
        route.tunnel.closed.removeEventListener('abort', end);
        // A server may answer before it has the whole body, whose rest then has nowhere to go.
        if (!outgoing.writableFinished) outgoing.destroy();
        this.incoming.unpipe().resume();
        resolve();
      };
      route.tunnel.closed.addEventListener('abort', end);
      outgoing.on('response', (answer) => this.#relay(answer));
      outgoing.on('error', (error) => {
        if (this.status) return;
        reject(this.#failureOf(outgoing, error));
        end();
      });
      outgoing.on('upgrade', (answer, socket, head) => this.#switch(answer, socket, head));
      response.on('finish', end);
    });
  }

  #headersFor({ headers }: HttpRequest): Record<string, string> {
    if (this.incoming.rawHeaders.length > 2 * MAX_HEADERS)
      throw new EgressRefusal(431, `A request may have ${MAX_HEADERS} headers`);
    const coding = this.incoming.headers['transfer-encoding'];
    if (coding && coding.toLowerCase() !== 'chunked')
      throw new EgressRefusal(501, 'The only transfer coding is chunked');
    const spellings = new Map(
      headerPairs(this.incoming.rawHeaders).map(([name]) => [name.toLowerCase(), name]),
    );
    return {
      ...Object.fromEntries(
        [...headers].map(([name, value]) => [spellings.get(name) ?? name, value]),
      ),
      // Node would send the body of a GET with no framing, as if it were the next request.
      ...(coding && { 'Transfer-Encoding': 'chunked' }),
      ...(this.upgrading && { Connection: 'Upgrade' }),
    };
  }

  #failureOf(outgoing: ClientRequest, error: Error): EgressRefusal {
    if (error instanceof EgressRefusal) return error;
    // The server dropped an idle connection. Clients try again when they see that for themselves.
    if (outgoing.reusedSocket) this.route.tunnel.close();
    return new EgressRefusal(502, `The server did not answer: ${errorCodeOf(error)}`);
  }

  #relay(answer: IncomingMessage): void {
    const { response, route } = this;
    this.status = answer.statusCode!;
    answer.on('error', () => route.tunnel.close());
    response.sendDate = false;
    if (route.tunnel.draining.aborted) response.shouldKeepAlive = false;
    try {
      const fields = forwardedHeaders(answer.rawHeaders);
      response.writeHead(this.status, answer.statusMessage, fields.flat());
    } catch {
      return route.tunnel.close();
    }
    if (!answer.headers['content-length']) response.flushHeaders();
    answer.on('end', () => response.addTrailers(headerPairs(answer.rawTrailers))).pipe(response);
  }

  /** Passes on a 101, and joins the two connections. */
  #switch(answer: IncomingMessage, upstream: Duplex, head: Buffer): void {
    const { upgrading, route } = this;
    if (!upgrading) return route.tunnel.close();
    this.status = answer.statusCode;
    const lines = headerPairs(answer.rawHeaders).map(([name, value]) => `${name}: ${value}\r\n`);
    upgrading.write(`HTTP/1.1 101 Switching Protocols\r\n${lines.join('')}\r\n`, 'latin1');
    upstream.unshift(head);
    spliceStreams(upgrading, upstream, route.tunnel);
  }
}
