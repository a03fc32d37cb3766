import type { Socket } from 'node:net';
import type { ConnectionOptions, TLSSocket } from 'node:tls';
import { PORTS } from '../../../crds/ports.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { runsOurRuntime } from '../../domain/sandbox/capabilities.ts';
import { claimOf } from '../../domain/sandbox/claim-record.ts';
import { isMoving } from '../../domain/sandbox/evacuation.ts';
import { idOf } from '../../domain/sandbox/id.ts';
import { lifecycleOf, shownStateOf, stateOf } from '../../domain/sandbox/lifecycle.ts';
import { holdsAddress, type PodInfo } from '../../domain/sandbox/pod.ts';
import { sandboxAddress } from '../../domain/sandbox/runtime-client.ts';
import { awaitTunnel } from '../../domain/sandbox/tunnel.ts';
import { tokenSerialOf } from '../../domain/tokens/revocation.ts';
import { isRevokedToken } from '../../domain/tokens/verifier.ts';
import { headerValue, withoutHeaders } from '../../platform/http/headers.ts';
import type { Cache } from '../../platform/kube/cache.ts';
import { keyOf, type Key, type Pod } from '../../platform/kube/resources.ts';
import { log } from '../../platform/telemetry/log.ts';
import { logFieldsOf } from '../../platform/telemetry/request.ts';
import { PASS_HEADER, PASS_PATH } from '../../protocol/runtime/interpreter-pass.ts';
import { isCommandStream } from '../../protocol/runtime/receipts.ts';
import { tunnelProtocol } from '../../protocol/runtime/tunnel.ts';
import {
  requestIdsOf,
  type CommandInterruption,
  type Exchange,
  type GatewayRequest,
} from '../http/exchange.ts';
import {
  badReply,
  GatewayRefusal,
  noSuchSandbox,
  noTlsReply,
  podUnreadable,
  PortClosed,
  SandboxMoved,
} from '../refusals.ts';
import { ACCESS_TOKEN_HEADER, TRAFFIC_TOKEN_HEADER } from '../route/route.ts';
import { AddressCheck } from './address-check.ts';
import { CONNECT_TIMEOUT_MS, DialError, dialWithRetries, redial, startTls } from './dial.ts';
import { Http1Client } from './http1-client.ts';
import { forwardHttp2, Http2Sessions } from './http2-client.ts';

/** How long an idle connection to the runtime is kept. */
const KEEP_RUNTIME_MS = 60_000;
/**
 * The same for other ports: under gunicorn's 2 s, the shortest that a common server allows
 * unannounced.
 */
const KEEP_OTHERS_MS = 1500;

interface SandboxClientOptions {
  readonly id: string;
  readonly pod: PodInfo;
  readonly addressCheck: AddressCheck;
  readonly connectTimeoutMs?: number;
  /** Ports that are known not to speak HTTP/2. */
  readonly http1Ports: readonly number[];
  /** Ports whose servers speak TLS. @default none */
  readonly httpsPorts?: readonly number[];
}

const isGrpc = ({ method, headers }: GatewayRequest): boolean =>
  method === 'POST' &&
  /^application\/grpc($|[+;])/.test(headerValue(headers, 'content-type') ?? '');

/**
 * Forwards requests to one run of one sandbox's container. Its connections are never used for
 * another.
 */
export class SandboxClient {
  readonly #exchanges = new Set<Exchange>();
  #openToRuntime = 0;
  readonly #http1 = new Http1Client(
    (port, signal) => this.#dialServer(port, ['http/1.1'], signal),
    (port) => (port === PORTS.sandbox.runtime ? KEEP_RUNTIME_MS : KEEP_OTHERS_MS),
  );
  readonly #sessions = new Http2Sessions((port, signal) =>
    this.#dialServer(port, ['h2', 'http/1.1'], signal),
  );
  /** Ports that turned down HTTP/2. */
  readonly #declined = new Set<number>();
  /** From a handshake in which the pod proved itself. It makes the next ones cheaper. */
  #tlsSession?: Buffer;

  constructor(private readonly options: SandboxClientOptions) {}

  get id(): string {
    return this.options.id;
  }

  /** How many requests and tunnels are under way. */
  get open(): number {
    return this.#exchanges.size;
  }

  /**
   * How many open requests share a limit with this port. The runtime's are counted apart, so that a
   * busy app cannot lock its owner out.
   */
  openSharingLimit(port: number): number {
    return port === PORTS.sandbox.runtime ? this.#openToRuntime : this.open - this.#openToRuntime;
  }

  /**
   * Forwards a request, over HTTP/2 if it came that way and the port speaks it. Failures are thrown
   * as refusals.
   */
  async forward(
    exchange: Exchange,
    given: GatewayRequest,
    port: number,
    { needsPass = false } = {},
  ): Promise<void> {
    const toRuntime = Number(port === PORTS.sandbox.runtime);
    this.#exchanges.add(exchange);
    this.#openToRuntime += toRuntime;
    try {
      const request = needsPass ? await this.#tradeTokenForPass(exchange, given) : given;
      if (this.#suitsHttp2(request, port) && (await this.#tryHttp2(exchange, request, port)))
        return;
      const offersReceipts = port === PORTS.sandbox.runtime && isCommandStream(request.path);
      await this.#http1.forward(
        exchange,
        offersReceipts ? { ...request, offersReceipts } : request,
        port,
      );
    } catch (error) {
      if (error instanceof GatewayRefusal || exchange.replied || exchange.signal.aborted)
        throw error;
      // Another server may have taken the port.
      this.#declined.delete(port);
      const { code } = error as NodeJS.ErrnoException;
      log.debug(
        { ...logFieldsOf(requestIdsOf(exchange)), sandbox: this.id, port, code },
        'A sandbox did not reply',
      );
      // After a failed dial nothing has been sent, so the request can follow the sandbox to a new pod.
      await this.#confirmAddress(error instanceof DialError ? undefined : noSuchSandbox);
      throw error instanceof DialError ? new PortClosed(this.id, port) : badReply(this.id, port);
    } finally {
      this.#exchanges.delete(exchange);
      this.#openToRuntime -= toRuntime;
    }
  }

  /**
   * Cuts every stream, and answers those who are still waiting. With `interruption`, commands' streams
   * end with that instead.
   */
  close(interruption?: CommandInterruption): void {
    for (const exchange of this.#exchanges) {
      if (interruption && exchange.interrupt) exchange.interrupt(interruption);
      else exchange.abort(noSuchSandbox(this.id));
    }
    this.#http1.close();
    this.#sessions.close();
  }

  /** Cuts the requests and streams that were opened with a traffic token which is revoked now. */
  closeRevoked(sandbox: Sandbox): void {
    const message = 'The traffic access token has been revoked';
    for (const exchange of this.#exchanges) {
      const token = headerValue(exchange.request.headers, TRAFFIC_TOKEN_HEADER);
      if (token && isRevokedToken(token, sandbox))
        exchange.abort(new GatewayRefusal(403, message, { sandboxId: this.id }));
    }
  }

  /** Has the runtime issue a pass for the request's access token, and puts it in the token's place. */
  async #tradeTokenForPass(exchange: Exchange, request: GatewayRequest): Promise<GatewayRequest> {
    const token = headerValue(request.headers, ACCESS_TOKEN_HEADER) ?? '';
    const question: GatewayRequest = {
      method: 'GET',
      path: PASS_PATH,
      headers: [[ACCESS_TOKEN_HEADER, token]],
      acceptsTrailers: false,
    };
    const others = withoutHeaders(request.headers, ACCESS_TOKEN_HEADER);
    // With no pass, the interpreter refuses as it would have refused the token.
    let headers = others;
    await this.#http1.forward(exchange, question, PORTS.sandbox.runtime, (reply) => {
      const pass = headerValue(reply.headers, PASS_HEADER);
      if (pass) headers = [...others, [ACCESS_TOKEN_HEADER, pass]];
      // A runtime from before there were passes. Its pod's memory cannot be saved.
      else if (reply.status === 404) headers = request.headers;
    });
    return { ...request, headers };
  }

  #suitsHttp2(request: GatewayRequest, port: number): boolean {
    if (this.options.http1Ports.includes(port)) return false;
    // gRPC needs HTTP/2 even when an Ingress controller has brought it here as HTTP/1.1.
    return isGrpc(request) || (!!request.scheme && !this.#declined.has(port));
  }

  async #tryHttp2(exchange: Exchange, request: GatewayRequest, port: number): Promise<boolean> {
    const served = await this.#sessions.use(port, (session) => {
      this.#declined.delete(port);
      return forwardHttp2(session, exchange, request, this.#speaksTls(port) ? 'https' : undefined);
    });
    if (!served) this.#declined.add(port);
    return served;
  }

  #speaksTls(port: number): boolean {
    return this.options.httpsPorts?.includes(port) ?? false;
  }

  /**
   * Opens a connection to a port's server, with TLS and these ALPN protocols if it speaks that. Its
   * certificate is not checked: `#dial` has made sure whose the address is.
   */
  async #dialServer(port: number, protocols: string[], signal: AbortSignal): Promise<Socket> {
    const socket = await this.#dial(port, signal);
    if (!this.#speaksTls(port)) return socket;
    const options = { ALPNProtocols: protocols, rejectUnauthorized: false };
    const secure = await startTls(socket, options, signal).catch(() => {
      signal.throwIfAborted();
      throw noTlsReply(this.id, port);
    });
    // Or a hostile server could keep the gateway busy with handshakes.
    secure.disableRenegotiation();
    return secure;
  }

  /** Opens a connection to a port: over the runtime's TLS, if the pod has that. */
  async #dial(port: number, signal: AbortSignal): Promise<Socket> {
    const { tls } = sandboxAddress(this.options.pod);
    if (!tls) return this.#connect(port, signal);
    const open = async (): Promise<Socket> => {
      if (port === PORTS.sandbox.runtime) return this.#handshake(tls, signal);
      const socket = await this.#handshake(
        { ...tls, ALPNProtocols: [tunnelProtocol(port)] },
        signal,
      );
      if (!socket.alpnProtocol) {
        // A runtime from before there were tunnels. It has at least proved whose the address is.
        socket.destroy();
        return this.#connect(port, signal);
      }
      await awaitTunnel(socket, signal, this.options.connectTimeoutMs ?? CONNECT_TIMEOUT_MS);
      return socket;
    };
    return redial(open, signal);
  }

  /** Opens TLS to the runtime, which has to prove that it is in the sandbox's pod. */
  async #handshake(tls: ConnectionOptions, signal: AbortSignal): Promise<TLSSocket> {
    const plain = await this.#connect(PORTS.sandbox.runtime, signal);
    try {
      const socket = await startTls(plain, { ...tls, session: this.#tlsSession }, signal);
      return socket.on('session', (session: Buffer) => (this.#tlsSession = session));
    } catch (error) {
      const { code } = error as NodeJS.ErrnoException;
      throw code === 'ERR_TLS_CERT_ALTNAME_INVALID' ? new SandboxMoved(this.id) : error;
    }
  }

  /** Opens a TCP connection to the pod's address, once that is known to be still the pod's. */
  async #connect(port: number, signal: AbortSignal): Promise<Socket> {
    const { pod, connectTimeoutMs } = this.options;
    const dialling = dialWithRetries(pod.podIP!, port, signal, connectTimeoutMs);
    try {
      // The check that counts is the one after the dial. Starting one beside the dial saves time,
      // since its read is still trusted then unless the dial is slow.
      const [socket] = await Promise.all([dialling, this.#confirmAddress()]);
      await this.#confirmAddress();
      if (socket.destroyed) throw new Error('The server hung up');
      return socket;
    } catch (error) {
      dialling.then((socket) => socket.destroy()).catch(() => {});
      throw error;
    }
  }

  /** Throws unless the sandbox's pod still has the address that is dialled. */
  async #confirmAddress(
    lost = (id: string): GatewayRefusal => new SandboxMoved(id),
  ): Promise<void> {
    const status = await this.options.addressCheck.check();
    if (status === 'lost') throw lost(this.id);
    if (status === 'forbidden') throw podUnreadable(this.id);
  }
}

/**
 * A cache of `containerRunKey`. Every request looks a key up, and a new string would have to be
 * hashed again.
 */
const runKeys = new WeakMap<Sandbox, string>();

/**
 * Identifies one run of a sandbox's container. An address alone would not: it passes from pod to
 * pod.
 */
export function containerRunKey(sandbox: Sandbox): string {
  let key = runKeys.get(sandbox);
  if (key === undefined) {
    const { podUID, containerID, podIP } = sandbox.status?.podInfo ?? {};
    key = `${sandbox.metadata.uid} ${podUID} ${containerID} ${podIP}`;
    runKeys.set(sandbox, key);
  }
  return key;
}

interface SandboxClientsOptions {
  readonly connectTimeoutMs?: number;
  /** Whether the sandbox's own pod answers at its address, if that can be told. */
  readonly recognize?: (sandbox: Sandbox) => Promise<boolean | undefined>;
}

/** A sandbox that is being moved gets no new request, but may finish those that it has until it is frozen. */
const stillAnswers = (sandbox: Sandbox): boolean =>
  shownStateOf(sandbox, Date.now()) === 'running' &&
  !(isMoving(sandbox) && lifecycleOf(sandbox).pause?.depth);

/** What the clients of a sandbox's commands are told when it stops answering, unless it has ended. */
function interruptionOf(sandbox: Sandbox | undefined): CommandInterruption | undefined {
  if (!sandbox || stateOf(sandbox, Date.now()) !== 'paused') return undefined;
  const message = 'The sandbox was paused. Resume it, and connect to the command again';
  return isMoving(sandbox) ? {} : { error: { code: 'unavailable', message } };
}

/** Keeps a client to each sandbox that has had traffic, and closes it when the sandbox ends or pauses. */
export class SandboxClients {
  readonly #byRun = new Map<string, SandboxClient>();

  constructor(
    private readonly sandboxes: Cache<Sandbox>,
    private readonly readPod: (sandbox: Sandbox) => Promise<Pod | undefined>,
    reread: (key: Key) => Promise<void>,
    private readonly options: SandboxClientsOptions = {},
  ) {
    sandboxes.onChange((next, previous) => {
      if (!previous) return;
      const key = keyOf(previous);
      const run = containerRunKey(previous);
      if (next && tokenSerialOf(next) !== tokenSerialOf(previous))
        this.#byRun.get(run)?.closeRevoked(next);
      // News of a pause can come after the resume, and must not cut what has been opened since.
      const mayBeOver =
        next && containerRunKey(next) === run && stateOf(next, Date.now()) === 'paused';
      if (mayBeOver && this.#byRun.get(run)?.open)
        void reread(key).then(() => this.#closeUnlessRunning(key, run));
      else this.#closeUnlessRunning(key, run);
    });
  }

  #closeUnlessRunning(key: Key, run: string): void {
    const current = this.sandboxes.get(key);
    if (current && containerRunKey(current) === run && stillAnswers(current)) return;
    this.#byRun.get(run)?.close(interruptionOf(current));
    this.#byRun.delete(run);
  }

  /** The client for a running sandbox. */
  to(sandbox: Sandbox): SandboxClient {
    const run = containerRunKey(sandbox);
    let client = this.#byRun.get(run);
    if (!client) this.#byRun.set(run, (client = this.#open(sandbox)));
    return client;
  }

  #open(sandbox: Sandbox): SandboxClient {
    const id = idOf(sandbox);
    const pod = sandbox.status?.podInfo;
    // Nothing would ever close a client to a run that the cache has already left behind.
    const current = this.sandboxes.get(keyOf(sandbox));
    if (!pod?.podIP || !current || containerRunKey(current) !== containerRunKey(sandbox))
      throw noSuchSandbox(id);
    const holds = async () => holdsAddress(await this.readPod(sandbox), sandbox);
    const askPod = async () => this.options.recognize?.(sandbox);
    return new SandboxClient({
      id,
      pod,
      connectTimeoutMs: this.options.connectTimeoutMs,
      addressCheck: new AddressCheck(holds, { askPod }),
      http1Ports: runsOurRuntime(sandbox) ? [PORTS.sandbox.runtime] : [],
      httpsPorts: claimOf(sandbox)?.httpsPorts,
    });
  }
}
