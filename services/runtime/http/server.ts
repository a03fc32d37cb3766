import { createServer, type Server } from 'node:http';
import { sameSecret } from '../../platform/crypto/compare.ts';
import { createLimitedServer } from '../../platform/http/listeners.ts';
import { LISTENERS } from '../../protocol/listeners.ts';
import { TEMPLATE_START_PATH } from '../../protocol/runtime/build.ts';
import {
  controlPath,
  IDLE_AT_HEADER,
  type ControlCall,
  type ControlCalls,
} from '../../protocol/runtime/control.ts';
import {
  formatTiming,
  INIT_SIGNATURE_HEADER,
  LOOPBACK_HIDDEN_HEADER,
  TIMING_HEADER,
  type InitRequest,
} from '../../protocol/runtime/init.ts';
import {
  ONLOOKER_HEADER,
  PORTS_PATH,
  PROCESSES_PATH,
  SIGNAL_PATH,
} from '../../protocol/runtime/inspection.ts';
import { PASS_HEADER, PASS_PATH } from '../../protocol/runtime/interpreter-pass.ts';
import {
  findSignedUrlFlaw,
  parseSignedUrl,
  type FileOperation,
  type SignedUrlFlaw,
} from '../../protocol/runtime/signed-url.ts';
import { RuntimeError, toRuntimeError } from '../errors.ts';
import { composeFile } from '../files/compose.ts';
import { serveDownload } from '../files/download.ts';
import { serveUpload } from '../files/upload.ts';
import { listPorts } from '../inspection/ports.ts';
import { ProcessMonitor, signalProcess } from '../inspection/processes.ts';
import { parseJsonObject } from '../json.ts';
import type { Runtime } from '../runtime.ts';
import { header, readBody, sendJson, WIRE_STATUS, type RuntimeExchange } from './exchange.ts';
import { isRpc, rpcHandler } from './rpc.ts';
import { serveTemplateStart } from './template-start.ts';

const FLAW_MESSAGES: Record<SignedUrlFlaw, string> = {
  wrongSignature: 'the signature is wrong',
  malformedExpiry: 'signature_expiration must be in Unix seconds',
  expired: 'signature is already expired',
};

const refusal = (message: string) => new RuntimeError('unauthenticated', message);

/** Refuses a request without the sandbox's access token. A sandbox that has none is open to all. */
export function checkToken({ accessToken }: InitRequest, given: string | undefined): void {
  if (accessToken === undefined) return;
  if (!given) throw refusal('the X-Access-Token header is missing');
  if (!sameSecret(given, accessToken)) throw refusal('the access token is wrong');
}

/** Refuses a file request whose URL is not signed for that operation, or has expired. */
export function checkSignedUrl(
  { accessToken }: InitRequest,
  operation: FileOperation,
  query: URLSearchParams,
  nowMs: number,
): void {
  if (accessToken === undefined) return;
  const url = parseSignedUrl(query, operation);
  if (!url) throw refusal('the request needs an X-Access-Token header or a signature');
  const flaw = findSignedUrlFlaw(url, accessToken, nowMs);
  if (flaw) throw refusal(FLAW_MESSAGES[flaw]);
}

/** One plain HTTP route. */
interface RuntimeRoute {
  /**
   * `read` and `write` take the token, or a URL signed for that operation. `pass` takes the token,
   * or a pass for the interpreter.
   */
  readonly access: 'open' | 'token' | 'pass' | 'read' | 'write';
  /** Returns the JSON reply. Undefined is a 204, unless the handler has replied itself. */
  readonly handle: (exchange: RuntimeExchange) => unknown;
}

/** The runtime's plain HTTP routes, by method and path. The RPCs are in rpc.ts. */
function runtimeRoutes(runtime: Runtime): Record<string, RuntimeRoute> {
  const actingUserOf = ({ query }: RuntimeExchange) =>
    runtime.actingUser(query.get('username') || undefined);
  const processes = new ProcessMonitor();
  return {
    'GET /health': {
      access: 'open',
      handle: async ({ response }) => {
        const notReady = await runtime.whyNotReady();
        if (notReady) response.writeHead(notReady.code).end(notReady.message);
      },
    },
    'POST /init': {
      access: 'open',
      handle: async ({ request, response }) => {
        const start = performance.now();
        const body = await readBody(request);
        await runtime.attached();
        runtime.init(body, header(request, INIT_SIGNATURE_HEADER));
        if (!runtime.exposesLoopback) response.setHeader(LOOPBACK_HIDDEN_HEADER, 'true');
        response.setHeader(TIMING_HEADER, formatTiming(performance.now() - start));
      },
    },
    ...controlRoutes(runtime),
    [`POST ${TEMPLATE_START_PATH}`]: {
      access: 'token',
      handle: ({ response }) => serveTemplateStart(runtime, response),
    },
    [`GET ${PASS_PATH}`]: {
      access: 'token',
      handle: ({ response }) => void response.setHeader(PASS_HEADER, runtime.passes.issue()),
    },
    'GET /envs': { access: 'pass', handle: () => runtime.sandboxVariables },
    'GET /logs': { access: 'token', handle: () => runtime.log.entries },
    'GET /metrics': { access: 'token', handle: () => runtime.metrics.current() },
    'GET /metrics/history': { access: 'token', handle: () => runtime.metrics.history() },
    [`GET ${PROCESSES_PATH}`]: { access: 'token', handle: () => processes.list() },
    [`POST ${SIGNAL_PATH}`]: {
      access: 'token',
      handle: async ({ request }) => signalProcess(parseJsonObject(await readBody(request))),
    },
    [`GET ${PORTS_PATH}`]: { access: 'token', handle: listPorts },
    'GET /files': {
      access: 'read',
      handle: (exchange) => serveDownload(exchange, actingUserOf(exchange)),
    },
    'POST /files': {
      access: 'write',
      handle: (exchange) => serveUpload(exchange, actingUserOf(exchange)),
    },
    'POST /files/compose': {
      access: 'token',
      handle: async ({ request }) => composeFile(parseJsonObject(await readBody(request)), runtime),
    },
  };
}

/**
 * The routes of the control plane's calls. The signature vouches for each body, so none is checked
 * further.
 */
function controlRoutes(runtime: Runtime): Record<string, RuntimeRoute> {
  const { activity, credentials } = runtime;
  const signed = <C extends ControlCall>(
    call: C,
    handle: (body: ControlCalls[C], exchange: RuntimeExchange) => unknown,
  ): Record<string, RuntimeRoute> => ({
    [`POST ${controlPath(call)}`]: {
      access: 'open',
      handle: async (exchange) => {
        const body = await readBody(exchange.request);
        runtime.verify(call, body, header(exchange.request, INIT_SIGNATURE_HEADER));
        return handle(JSON.parse(body.toString()), exchange);
      },
    },
  });
  return {
    ...signed('probe', (probe) => runtime.probe(probe)),
    ...signed('idle', (question) => activity.answerIdle(question)),
    ...signed('requests', () => activity.answerRequests()),
    ...signed('use', (_, { response }) => {
      if (!response.closed) response.once('close', activity.beginRequest({ isLasting: true }));
      response.writeHead(200, { [IDLE_AT_HEADER]: activity.idleAt ?? '0' }).flushHeaders();
    }),
    ...(credentials && signed('key', () => credentials.offerKey())),
    ...(credentials && signed('certificate', (given) => credentials.accept(given))),
  };
}

/**
 * Lets any origin in, since access rests on tokens and not cookies. Returns true if it has answered
 * a preflight.
 */
function answerCors({ request, response }: RuntimeExchange): boolean {
  if (!header(request, 'origin')) return false;
  response.setHeader('access-control-allow-origin', '*');
  response.setHeader('access-control-expose-headers', '*');
  if (request.method !== 'OPTIONS') return false;
  response.writeHead(204, {
    'access-control-allow-methods': 'GET, HEAD, POST',
    // A wildcard would not cover Authorization.
    'access-control-allow-headers': header(request, 'access-control-request-headers') ?? '',
    'access-control-max-age': '7200',
  });
  response.end();
  return true;
}

/**
 * TCP keep-alive finds the peers that are gone, since neither a body nor an idle connection has a
 * deadline.
 */
const KEEP_ALIVE = { keepAlive: true, keepAliveInitialDelay: 60_000 };

function authorize(
  runtime: Runtime,
  access: RuntimeRoute['access'],
  { request, query }: RuntimeExchange,
): void {
  if (access === 'open') return;
  const claim = runtime.claims.current;
  const token = header(request, 'x-access-token');
  if (access === 'pass' && token && runtime.passes.use(token)) return;
  if (access === 'token' || access === 'pass' || token) checkToken(claim, token);
  else checkSignedUrl(claim, access, query, Date.now());
}

function sendError({ request, response }: RuntimeExchange, path: string, error: unknown): void {
  if (response.headersSent) return void response.destroy();
  const { code, message } = toRuntimeError(error);
  const status = WIRE_STATUS[code].http;
  // An RPC gets here only when it is refused, and Connect spells its codes out.
  sendJson(response, { code: isRpc(path) ? code : status, message }, status);
  // A client that is still sending may read no reply until it is done.
  request.unpipe().resume();
}

/**
 * Makes the runtime's HTTP server, which authorizes each request and hands it to a route or an RPC.
 */
export function createRuntimeServer(runtime: Runtime): Server {
  const table = runtimeRoutes(runtime);
  const rpc = rpcHandler(runtime);

  async function serve(exchange: RuntimeExchange, path: string): Promise<void> {
    const { request, response } = exchange;
    if (answerCors(exchange)) return;
    const name = `${request.method === 'HEAD' ? 'GET' : request.method} ${path}`;
    const route = table[name];
    authorize(runtime, route?.access ?? 'token', exchange);
    // Health checks, metrics and the control plane's calls are not somebody using the sandbox.
    const isUse = isRpc(path) || path.startsWith('/files') || path === SIGNAL_PATH;
    if (isUse && !header(request, ONLOOKER_HEADER))
      response.once('close', runtime.activity.beginRequest());
    if (isRpc(path)) return rpc(request, response);
    if (!route) throw new RuntimeError('notFound', `the runtime has no route ${name}`);

    const body = await route.handle(exchange);
    if (body !== undefined) sendJson(response, body);
    else if (!response.headersSent) response.writeHead(204).end();
  }

  const server = createLimitedServer(LISTENERS.runtime, (options) =>
    createServer({ ...options, ...KEEP_ALIVE }),
  );
  return server.on('request', (request, response) => {
    const url = request.url ?? '';
    const [path = ''] = url.split('?', 1);
    const exchange = { request, response, query: new URLSearchParams(url.slice(path.length)) };
    serve(exchange, path).catch((error: unknown) => sendError(exchange, path, error));
  });
}
