import { once } from 'node:events';
import http, { type IncomingMessage, type ServerResponse } from 'node:http';
import http2, { type IncomingHttpHeaders, type ServerHttp2Stream } from 'node:http2';
import type { AddressInfo, Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import type { OwnCertificate } from '../../platform/crypto/tls-files.ts';
import { acceptTlsToo } from '../../platform/http/optional-tls.ts';
import { log } from '../../platform/telemetry/log.ts';
import { logFieldsOf, REQUEST_ID_HEADER } from '../../platform/telemetry/request.ts';
import { exchangeCounts, refusalsTotal } from '../metrics.ts';
import { GatewayRefusal, refusalReply } from '../refusals.ts';
import { callerLeft, requestIdsOf, type Exchange } from './exchange.ts';
import { Http1Exchange, mayUpgrade } from './http1-exchange.ts';
import { Http2Exchange } from './http2-exchange.ts';
import { HTTP2_CONNECTION_WINDOW, HTTP2_OPTIONS, MAX_HEAD_BYTES } from './tuning.ts';

const HEAD_TIMEOUT_MS = 60_000;
const DRAIN_POLL_MS = 250;
/** How long the end of the last command's stream has to leave. */
const LAST_BYTES_MS = 2000;
/** Room for idle connections, and for those that are about to be told 429. */
const SPARE_SOCKETS = 10_000;

/** How long a gateway that stops waits for each thing. */
interface DrainLimits {
  readonly requestsMs: number;
  /** For running commands. They get at least as long as other requests. */
  readonly commandsMs?: number;
  /** It takes new connections for this long, and for at most half of `requestsMs`. */
  readonly lingerMs?: number;
}

async function pollWhile(condition: () => boolean, deadline: number): Promise<void> {
  while (Date.now() < deadline && condition()) {
    await sleep(Math.min(DRAIN_POLL_MS, deadline - Date.now()));
  }
}

export interface GatewayListenerOptions {
  /** How long a request or a connection may go without a byte. */
  readonly idleMs: number;
  /** How many requests and tunnels may be open at once. */
  readonly maxConnections: number;
  /** With it, the same port takes TLS too. */
  readonly certificate?: () => OwnCertificate;
}

/**
 * Serves HTTP/1.1 and HTTP/2 on one port. A GatewayRefusal that `serve` throws is the
 * reply.
 */
export class GatewayListener {
  readonly #http1: http.Server;
  readonly #sockets = new Set<Socket>();
  readonly #sessions = new Set<http2.Http2Session>();
  readonly #open = new Set<Exchange>();
  #draining = false;

  constructor(
    private readonly serve: (exchange: Exchange) => Promise<void>,
    private readonly options: GatewayListenerOptions,
  ) {
    const server = (this.#http1 = this.#http1Server());
    const http2Server = this.#http2Server();
    // The HTTP/1 server owns the port, since it times out and closes connections only if it does.
    const [serveHttp1] = server.listeners('connection') as [(socket: Socket) => void];
    server.removeAllListeners('connection').on('connection', (socket: Socket) => {
      this.#sockets.add(socket);
      socket.on('close', () => this.#sockets.delete(socket)).on('error', () => socket.destroy());
      socket.setMaxListeners(0).setTimeout(Math.min(HEAD_TIMEOUT_MS, options.idleMs));
      detectHttp2(socket, (isHttp2) => {
        socket.allowHalfOpen = !isHttp2;
        if (isHttp2) return void http2Server.emit('connection', socket);
        serveHttp1.call(server, socket);
        socket.resume();
      });
    });
    if (options.certificate) acceptTlsToo(server, options.certificate, ['h2', 'http/1.1']);
  }

  /** Resolves to the port. */
  async listen(port: number, host?: string): Promise<number> {
    await once(this.#http1.listen({ port, host, backlog: 4096 }), 'listening');
    this.#http1.on('error', (err) => log.error({ err }, 'Cannot accept a connection'));
    return (this.#http1.address() as AddressInfo).port;
  }

  /** Stops within the longest of the limits, and resolves to the number of requests that it had to cut. */
  async drain({ requestsMs, commandsMs = 0, lingerMs = requestsMs }: DrainLimits): Promise<number> {
    const start = Date.now();
    // From here each reply closes its connection, so that no busy caller has one closed under it.
    this.#draining = true;
    // Time for Services and Ingress controllers to stop sending new connections here.
    await sleep(Math.min(lingerMs, requestsMs / 2));
    this.#http1.close();
    for (const session of this.#sessions) session.close();

    await this.#whileBusy(start + requestsMs);
    const others = [...this.#open].filter(({ isCommand }) => !isCommand);
    for (const exchange of others)
      exchange.abort(new GatewayRefusal(503, 'The gateway is restarting'));
    const hasCommands = () => [...this.#open].some(({ isCommand }) => isCommand);
    const hadCommands = hasCommands();
    await pollWhile(hasCommands, start + commandsMs);

    const commands = [...this.#open].filter(({ isCommand }) => isCommand);
    for (const exchange of commands) exchange.interrupt?.({});
    if (hadCommands) await this.#whileBusy(Date.now() + LAST_BYTES_MS);
    for (const socket of this.#sockets) socket.destroy();
    return others.length + commands.length;
  }

  /** Waits until all replies have left, or until `deadline`. */
  async #whileBusy(deadline: number): Promise<void> {
    let quietPolls = 0;
    await pollWhile(() => {
      const flushing = [...this.#sockets].some((socket) => socket.writableLength > 0);
      quietPolls = this.#open.size > 0 || this.#sessions.size > 0 || flushing ? 0 : quietPolls + 1;
      // A reply that began before the drain promised to keep its connection: allow for one more call.
      return this.#sockets.size > 0 && quietPolls <= 5;
    }, deadline);
  }

  #http1Server(): http.Server {
    const { idleMs, maxConnections } = this.options;
    const options = {
      requestTimeout: 0,
      headersTimeout: HEAD_TIMEOUT_MS,
      keepAliveTimeout: idleMs,
      keepAlive: true,
      keepAliveInitialDelay: 60_000,
      maxHeaderSize: MAX_HEAD_BYTES,
      shouldUpgradeCallback: mayUpgrade,
    };
    const onRequest = (message: IncomingMessage, response: ServerResponse): void =>
      void this.#answer(new Http1Exchange(message, response, () => this.#draining));
    const server = http.createServer(options, onRequest).setTimeout(idleMs);
    // Node would drop the headers beyond its count without a word.
    server.maxHeadersCount = 0;
    server.maxConnections = maxConnections + SPARE_SOCKETS;
    return server
      .on('checkContinue', onRequest)
      .on('checkExpectation', onRequest)
      .on('upgrade', (message, socket, early) => {
        try {
          void this.#answer(Http1Exchange.upgrading(message, early, idleMs));
        } catch {
          socket.destroy();
        }
      });
  }

  #http2Server(): http2.Http2Server {
    const { idleMs } = this.options;
    return http2
      .createServer(HTTP2_OPTIONS)
      .on('session', (session) => {
        this.#sessions.add(session);
        session.on('close', () => this.#sessions.delete(session));
        session.setLocalWindowSize(HTTP2_CONNECTION_WINDOW);
        session.removeAllListeners('timeout').setTimeout(idleMs, () => session.close());
      })
      .on(
        'stream',
        (stream: ServerHttp2Stream, fields: IncomingHttpHeaders, _flags: number, raw: string[]) =>
          void this.#answer(new Http2Exchange(stream, fields, raw, idleMs)),
      );
  }

  async #answer(exchange: Exchange): Promise<void> {
    exchangeCounts.begun++;
    try {
      if (this.#open.add(exchange).size > this.options.maxConnections) {
        throw new GatewayRefusal(429, 'The gateway has too many open connections');
      }
      await this.serve(exchange);
    } catch (error) {
      await refuse(exchange, exchange.signal.reason ?? error).catch(() => exchange.cut());
    } finally {
      this.#open.delete(exchange);
      exchangeCounts.ended++;
    }
  }
}

/** Answers a request that failed, or breaks it off if its reply has begun. */
async function refuse(exchange: Exchange, reason: unknown): Promise<void> {
  if (exchange.replied || reason === callerLeft) return exchange.cut();
  const ids = requestIdsOf(exchange);
  if (!(reason instanceof GatewayRefusal))
    log.error({ ...logFieldsOf(ids), err: reason }, 'Cannot serve a request');
  const refusal =
    reason instanceof GatewayRefusal ? reason : new GatewayRefusal(500, 'Internal error');
  refusalsTotal.inc({ code: refusal.status });
  const { status, message, subject } = refusal;
  log.debug({ ...logFieldsOf(ids), ...subject, status, why: message }, 'Refused a request');
  const reply = refusalReply(refusal, exchange.request);
  await exchange.reply({
    ...reply,
    headers: [...reply.headers, [REQUEST_ID_HEADER, ids.requestId]],
  });
}

/** Enough of HTTP/2's preface to tell it from every HTTP/1 request. */
const PREFACE = 'PRI * HTTP/2';

/** Calls back with whether the caller speaks HTTP/2, and puts back the bytes that showed it. */
function detectHttp2(socket: Socket, decided: (isHttp2: boolean) => void): void {
  let seen = Buffer.alloc(0);
  const close = (): void => void socket.destroy();
  const look = (chunk: Buffer): void => {
    seen = Buffer.concat([seen, chunk]);
    const start = seen.toString('latin1', 0, PREFACE.length);
    if (start !== PREFACE && PREFACE.startsWith(start)) return;
    socket.off('data', look).off('end', close).off('timeout', close).setTimeout(0);
    socket.pause().unshift(seen);
    decided(start === PREFACE);
  };
  socket.on('data', look).on('end', close).on('timeout', close);
}
