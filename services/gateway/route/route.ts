import { isLoopbackConsoleHost, isWithin } from '../../../crds/console.ts';
import { PORTS } from '../../../crds/ports.ts';
import { withoutClientId } from '../../domain/sandbox/id.ts';
import { headerValue, headerValues } from '../../platform/http/headers.ts';
import {
  parseSignedUrl,
  SIGNED_URL_PARAMETERS,
  type FileOperation,
  type SignedUrl,
} from '../../protocol/runtime/signed-url.ts';
import type { RequestHead } from '../http/exchange.ts';
import { GatewayRefusal } from '../refusals.ts';
import type { SharedOrigin } from './shared-origin.ts';

/** How a request says which sandbox it is for. */
export type SandboxIdentifier =
  /** The first of `ids` that exists is meant. */
  | { readonly by: 'id'; readonly ids: readonly [string, ...string[]] }
  | { readonly by: 'token'; readonly token: string }
  | { readonly by: 'signature'; readonly url: SignedUrl };

/** The route of a request that is for a port of a sandbox. */
export interface SandboxRoute {
  readonly to: 'sandbox';
  readonly name: SandboxIdentifier;
  readonly port: number;
  /** The path and query that the sandbox is asked for. */
  readonly path: string;
  /** Set if a browser could make the request, at an origin that is not the sandbox's own. */
  readonly sharedOrigin?: SharedOrigin;
}

type GatewayRoute = SandboxRoute | { readonly to: 'manager' };

export const ACCESS_TOKEN_HEADER = 'x-access-token';
export const TRAFFIC_TOKEN_HEADER = 'e2b-traffic-access-token';

const MANAGER: GatewayRoute = { to: 'manager' };

/** `<port>-<sandbox ID>.<domain>`. */
const HOST_FORM = /^(\d+)-([^.]*)\../;
/**
 * A host such as `10-0-0-1.nip.io`, which looks like the host form but is the gateway's own name.
 */
const DASHED_ADDRESS = /^\d{1,3}(-\d{1,3}){3}\./;
/**
 * Any client ID, ours or one that a client has kept from elsewhere. It is shorter than the random part
 * of an ID, so that no ID is mistaken for its own prefix.
 */
const ANY_CLIENT_ID = /-[a-z0-9]{1,12}$/;
/** `/kruise/<sandbox ID>/<port>/<rest>`. */
const PATH_FORM = /^\/kruise\/([^/?]*)\/([^/?]*)\/?(.*)$/s;
const API_PATH = /^\/kruise\/api([/?]|$)/;

const malformed = (message: string) => new GatewayRefusal(400, message);

function byId(
  [id, ...others]: readonly [string, ...string[]],
  port: string,
  path: string,
): SandboxRoute {
  const ids = [withoutClientId(id), ...others] as const;
  if (!/^[a-z0-9][a-z0-9.-]{0,317}$/.test(ids[0])) throw malformed('Invalid sandbox ID');
  if (!/^\d{1,5}$/.test(port) || Number(port) < 1 || Number(port) > 65535) {
    throw malformed('Invalid sandbox port');
  }
  return { to: 'sandbox', name: { by: 'id', ids }, port: Number(port), path };
}

function fromHost(host: string, path: string): SandboxRoute | undefined {
  const [, port, id] = HOST_FORM.exec(host) ?? [];
  if (port === undefined || id === undefined || DASHED_ADDRESS.test(host)) return undefined;
  // `<namespace>--<name>` less its last part could be another Sandbox's name.
  const mayEndInAnother =
    withoutClientId(id) === id && ANY_CLIENT_ID.test(id) && !id.includes('--');
  return byId(mayEndInAnother ? [id, id.replace(ANY_CLIENT_ID, '')] : [id], port, path);
}

function fromPath(path: string): SandboxRoute | undefined {
  const [, id, port = '', rest] = PATH_FORM.exec(path) ?? [];
  if (id === undefined) return undefined;
  return { ...byId([id], port, `/${rest}`), sharedOrigin: { basePath: `/kruise/${id}/${port}` } };
}

function fromHeaders({ headers, path }: RequestHead): SandboxRoute | undefined {
  const id = headerValue(headers, 'e2b-sandbox-id');
  const port = headerValue(headers, 'e2b-sandbox-port');
  if (id === undefined && port === undefined) return undefined;
  if (id === undefined || port === undefined) {
    throw malformed('E2b-Sandbox-Id and E2b-Sandbox-Port must be sent together');
  }
  // An SDK that is patched for the path form sends the headers too, for the same sandbox.
  const [, pathId, pathPort = ''] = PATH_FORM.exec(path) ?? [];
  return pathId === id && /^\d+$/.test(pathPort) ? fromPath(path) : byId([id], port, path);
}

/** Linux's PATH_MAX and some room. It bounds the work of checking one signature. */
const MAX_SIGNED_LENGTH = 4400;
const OPERATIONS = new Map<string, FileOperation>([
  ['GET', 'read'],
  ['HEAD', 'read'],
  ['POST', 'write'],
]);

/** The request as a signed URL. Undefined unless it has the shape of an SDK's upload or download. */
export function signedUrlOf({ method, path: target, headers }: RequestHead): SignedUrl | undefined {
  if (!target.startsWith('/files?')) return undefined;
  const query = new URLSearchParams(target.slice('/files'.length));
  // With two values, the gateway could check one and the runtime use the other.
  if (SIGNED_URL_PARAMETERS.some((name) => query.getAll(name).length > 1)) return undefined;
  // A browser's preflight has the URL of the request that it asks about.
  const asked =
    method === 'OPTIONS' ? headerValue(headers, 'access-control-request-method') : method;
  const operation = OPERATIONS.get(asked ?? '');
  const url = operation && parseSignedUrl(query, operation);
  if (!url) return undefined;
  const length = Buffer.byteLength(url.path + url.username + (url.expiration ?? ''));
  return length > MAX_SIGNED_LENGTH ? undefined : url;
}

/**
 * The route to the runtime of whichever sandbox has the request's token or made its signature.
 * Older SDKs, and signed URLs, do not name the sandbox.
 */
function fromCredentials(request: RequestHead): SandboxRoute | undefined {
  const token = headerValue(request.headers, ACCESS_TOKEN_HEADER);
  const url = token ? undefined : signedUrlOf(request);
  const name: SandboxIdentifier | undefined = token
    ? { by: 'token', token }
    : url && { by: 'signature', url };
  return name && { to: 'sandbox', name, port: PORTS.sandbox.runtime, path: request.path };
}

/**
 * Marks a route that goes by headers or credentials, if a browser can reach its URL. A page's script
 * can send such headers too, but only to a URL whose preflight finds a sandbox without them.
 */
function markSharedOrigin(route: SandboxRoute, path: string): SandboxRoute {
  const isReachable = PATH_FORM.test(path) || path.startsWith('/files?');
  return isReachable ? { sharedOrigin: {}, ...route } : route;
}

/**
 * Throws for the console's host names, and those below them. Cookies ignore ports, so a sandbox that
 * was served there would be sent the console's, or could set them.
 */
function refuseConsoleHost(host: string, consoleHost?: string): void {
  const hostname = host.replace(/:\d*$/, '');
  if (isLoopbackConsoleHost(hostname) || (consoleHost && isWithin(hostname, consoleHost)))
    throw new GatewayRefusal(421, "This host is the console's, and the gateway does not serve it");
}

/** Decides where a request goes, from its head alone. Throws a refusal if it names nothing. */
export function routeRequest(request: RequestHead, consoleHost?: string): GatewayRoute {
  const { method, path, headers } = request;
  if (!path.startsWith('/') && !(method === 'OPTIONS' && path === '*')) {
    throw malformed('The request target must be a path');
  }
  const [host = '', secondHost] = headerValues(headers, 'host').map((each) => each.toLowerCase());
  if (secondHost !== undefined) throw malformed('Invalid host');
  refuseConsoleHost(host, consoleHost);

  const hosted = fromHost(host, path);
  if (hosted) return hosted;
  const named = fromHeaders(request);
  if (named) return markSharedOrigin(named, path);
  if (API_PATH.test(path)) return MANAGER;
  const route = fromPath(path) ?? (host.startsWith('api.') ? MANAGER : fromCredentials(request));
  if (route) return route.to === 'manager' ? route : markSharedOrigin(route, path);
  throw malformed(
    'Invalid host: use <port>-<sandbox ID>.<domain>, or send E2b-Sandbox-Id and E2b-Sandbox-Port',
  );
}
