import { unescape } from 'node:querystring';
import { PORTS } from '../../../crds/ports.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { runsOurRuntime } from '../../domain/sandbox/capabilities.ts';
import { accessTokenOf, claimOf, contextsTokenOf } from '../../domain/sandbox/claim-record.ts';
import { idOf } from '../../domain/sandbox/id.ts';
import { hasJwtAuth, hasTrafficToken } from '../../domain/tokens/traffic.ts';
import type { TrafficTokenVerifier } from '../../domain/tokens/verifier.ts';
import { sameSecret } from '../../platform/crypto/compare.ts';
import type { Keyring } from '../../platform/crypto/keyring.ts';
import {
  headerValue,
  headerValues,
  withoutHeaders,
  type HeaderList,
} from '../../platform/http/headers.ts';
import { ONLOOKER_HEADER } from '../../protocol/runtime/inspection.ts';
import { PASS_PREFIX } from '../../protocol/runtime/interpreter-pass.ts';
import { findSignedUrlFlaw } from '../../protocol/runtime/signed-url.ts';
import type { GatewayReply, RequestHead } from '../http/exchange.ts';
import { GatewayRefusal } from '../refusals.ts';
import { ACCESS_TOKEN_HEADER, signedUrlOf, TRAFFIC_TOKEN_HEADER } from './route.ts';

/** The routes of the runtime, and of E2B's envd, that only the platform may call. */
const CONTROL_WORDS = new Set([
  'init',
  'control',
  'freeze',
  'unfreeze',
  'fsfreeze',
  'fsthaw',
  'collapse',
]);
/** The interpreter's routes that check no token themselves. */
const CONTEXT_WORDS = new Set(['contexts']);
const MAX_DECODINGS = 3;

/** Where a request is going, with the keys that the sandbox's tokens derive from. */
interface SandboxPort {
  readonly sandbox: Sandbox;
  readonly port: number;
  readonly keyring: Keyring;
}

/**
 * Whether a path could reach a route with one of these names. Servers differ in how they decode and
 * tidy a path, so such a word anywhere in it counts. No other route has one: the names of files
 * travel in the query or the body.
 */
function couldReach(routes: ReadonlySet<string>, target: string): boolean {
  let path = target.split('?', 1)[0]!;
  for (let i = 0; i < MAX_DECODINGS; i++) path = unescape(path);
  const words = path.toLowerCase().split(/[^a-z]+/);
  return path.includes('%') || words.some((word) => routes.has(word));
}

/** Whether it asks for the runtime's `/health`, which needs no token and does not count as use. */
export const isHealthCheck = ({ path }: Pick<RequestHead, 'path'>, port: number): boolean =>
  port === PORTS.sandbox.runtime && /^\/health(\?|$)/.test(path);

/** Whether it is for the runtime, and asks neither to wake the sandbox nor to count as use. */
export const isOnlooker = ({ headers }: Pick<RequestHead, 'headers'>, port: number): boolean =>
  port === PORTS.sandbox.runtime && !!headerValue(headers, ONLOOKER_HEADER);

/** Whether it asks the code interpreter to run code, which checks the access token for that. */
export const isExecution = ({ path }: Pick<RequestHead, 'path'>, port: number): boolean =>
  port === PORTS.sandbox.interpreter && /^\/execute\/?(\?|$)/i.test(path);

function isOwnToken(value: string, { keyring, sandbox }: SandboxPort): boolean {
  const token = accessTokenOf(keyring, sandbox);
  return token !== undefined && sameSecret(value, token);
}

/** Whether an admitted request has the access token, which has to be traded for a pass. */
export const needsPass = (request: RequestHead, to: SandboxPort): boolean =>
  isExecution(request, to.port) &&
  runsOurRuntime(to.sandbox) &&
  headerValues(request.headers, ACCESS_TOKEN_HEADER).some((value) => isOwnToken(value, to));

/**
 * Takes our own credentials out of `X-Access-Token`, since what a server has seen is in its memory,
 * and so in every fork. An app's own use of that header stays.
 */
function withoutOwnToken(request: RequestHead, to: SandboxPort): HeaderList {
  const isOurs = (value: string): boolean =>
    value.startsWith(PASS_PREFIX) || (!isExecution(request, to.port) && isOwnToken(value, to));
  return headerValues(request.headers, ACCESS_TOKEN_HEADER).some(isOurs)
    ? withoutHeaders(request.headers, ACCESS_TOKEN_HEADER)
    : request.headers;
}

/**
 * Gives a request as the sandbox is to see it: without the tokens that its server has no use for, and
 * with its host masked if the claim asks for that. Throws a refusal for one that may not reach the runtime.
 */
export function admitRequest<R extends RequestHead>(request: R, to: SandboxPort, now: number): R {
  if (to.port === PORTS.sandbox.runtime) {
    guardRuntime(request, to, now);
    return { ...request, headers: withoutHeaders(request.headers, TRAFFIC_TOKEN_HEADER) };
  }
  const headers = withoutHeaders(withoutOwnToken(request, to), TRAFFIC_TOKEN_HEADER);
  const mask = claimOf(to.sandbox)?.maskRequestHost?.replaceAll('${PORT}', `${to.port}`);
  return { ...request, headers: mask ? maskHost(headers, mask) : headers };
}

function guardRuntime(request: RequestHead, to: SandboxPort, now: number): void {
  const refusal = (status: number, message: string) =>
    new GatewayRefusal(status, message, { sandboxId: idOf(to.sandbox) });
  if (couldReach(CONTROL_WORDS, request.path)) throw refusal(404, 'Not found');
  if (headerValue(request.headers, ACCESS_TOKEN_HEADER)?.startsWith(PASS_PREFIX)) {
    throw refusal(401, 'The X-Access-Token header is missing or wrong');
  }

  // Our runtime obeys nobody until it has its token. An image's own envd obeys anybody.
  if (runsOurRuntime(to.sandbox) || isHealthCheck(request, to.port) || isPreflight(request)) return;
  const reason = runtimeAuthFailure(request, to, now);
  if (reason) throw refusal(401, reason);
}

/** What is wrong with the request's access token or signature, if the sandbox demands one. */
export function runtimeAuthFailure(
  request: RequestHead,
  to: SandboxPort,
  now: number,
): string | undefined {
  const token = accessTokenOf(to.keyring, to.sandbox);
  if (!token || sameSecret(headerValue(request.headers, ACCESS_TOKEN_HEADER) ?? '', token)) return;
  const url = signedUrlOf(request);
  if (!url) return 'The X-Access-Token header is missing or wrong';
  const flaw = findSignedUrlFlaw(url, token, now);
  if (flaw) return flaw === 'wrongSignature' ? 'invalid signature' : 'signature is already expired';
}

/** Whether it is a CORS preflight, with which a browser sends no token. */
export const isPreflight = ({ method, headers }: RequestHead): boolean =>
  method === 'OPTIONS' && headerValue(headers, 'access-control-request-method') !== undefined;

/** The answer to a CORS preflight, as the runtime would give it. */
export const preflightReply = ({ headers }: RequestHead): GatewayReply => ({
  status: 204,
  headers: [
    ['Access-Control-Allow-Origin', '*'],
    ['Access-Control-Allow-Methods', 'GET, HEAD, POST'],
    ['Access-Control-Allow-Headers', headerValue(headers, 'access-control-request-headers') ?? ''],
  ],
});

function maskHost(headers: HeaderList, mask: string): HeaderList {
  return [
    ['Host', mask],
    ...withoutHeaders(headers, 'host', 'x-forwarded-host'),
    ['X-Forwarded-Host', headerValue(headers, 'host') ?? ''],
  ];
}

/**
 * Whether a request has the access token and no traffic token. The SDKs send a runtime only the
 * first, so it stands in for the second.
 */
const isFromOwner = (request: RequestHead, to: SandboxPort): boolean =>
  headerValue(request.headers, TRAFFIC_TOKEN_HEADER) === undefined &&
  accessTokenOf(to.keyring, to.sandbox) !== undefined &&
  runtimeAuthFailure(request, to, Date.now()) === undefined;

/** Throws if a request for a public sandbox's code contexts has neither of its owner's tokens. */
function guardContexts(request: RequestHead, { sandbox, port, keyring }: SandboxPort): void {
  if (port !== PORTS.sandbox.interpreter || isPreflight(request)) return;
  const token = couldReach(CONTEXT_WORDS, request.path) && contextsTokenOf(keyring, sandbox);
  if (!token) return;
  const has = (header: string, secret: string | undefined): boolean =>
    secret !== undefined && sameSecret(headerValue(request.headers, header) ?? '', secret);
  if (has(TRAFFIC_TOKEN_HEADER, token)) return;
  // A SandboxClaim's owner has only the access token, and gives an SDK that as its traffic token.
  const accessToken = accessTokenOf(keyring, sandbox);
  if (has(ACCESS_TOKEN_HEADER, accessToken) || has(TRAFFIC_TOKEN_HEADER, accessToken)) return;
  const message = `Code contexts need X-Access-Token, or the sandbox's trafficAccessToken, and the ${TRAFFIC_TOKEN_HEADER} header is missing or wrong`;
  throw new GatewayRefusal(401, message, { sandboxId: idOf(sandbox) });
}

/**
 * Demands the traffic token of a private sandbox, and the access token if the operator requires
 * that on every port.
 */
export class TokenGuard {
  constructor(
    private readonly verifier: TrafficTokenVerifier,
    private readonly requiresAccessToken: boolean,
  ) {}

  get isReady(): boolean {
    return this.verifier.isReady;
  }

  /** Throws a refusal for a request that lacks one. */
  async check(request: RequestHead, to: SandboxPort): Promise<void> {
    const { sandbox, port, keyring } = to;
    const isRuntime = port === PORTS.sandbox.runtime;
    const needsJwt = isRuntime
      ? hasJwtAuth(sandbox) && !isFromOwner(request, to)
      : hasTrafficToken(sandbox);
    if (needsJwt) await this.#demandJwt(request, to);
    else guardContexts(request, to);
    if (isRuntime || !this.requiresAccessToken || hasJwtAuth(sandbox)) return;

    const token = accessTokenOf(keyring, sandbox);
    if (token && !sameSecret(headerValue(request.headers, ACCESS_TOKEN_HEADER) ?? '', token)) {
      const sandboxId = idOf(sandbox);
      throw new GatewayRefusal(401, 'The X-Access-Token header is missing or wrong', { sandboxId });
    }
  }

  async #demandJwt({ headers }: RequestHead, { sandbox }: SandboxPort): Promise<void> {
    const subject = { sandboxId: idOf(sandbox) };
    if (!this.isReady)
      throw new GatewayRefusal(503, 'The gateway has no key to verify tokens', subject);
    const given = headerValue(headers, TRAFFIC_TOKEN_HEADER);
    const flaw = given ? await this.verifier.findFlaw(given, sandbox) : 'missing';
    if (!flaw) return;
    const message = `The sandbox is secured with a traffic access token, and the ${TRAFFIC_TOKEN_HEADER} header is ${flaw}`;
    throw new GatewayRefusal(403, message, subject);
  }
}
