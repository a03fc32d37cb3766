import { NOT_IN_TEAM, TOKEN_EXPIRED, type SessionInfo } from '../../../protocol/api/session.ts';

export const SIGN_IN_PATH = '/sign-in';

/** A query string's values. Those that are empty or undefined are left out. */
export type Query = Record<string, string | number | boolean | undefined>;

type ErrorBody = Partial<Record<'message' | 'error_code' | 'request_id', string>>;

/** A call that failed. The status is 0 if no answer came. */
export class ApiError extends Error {
  constructor(
    readonly status: number,
    message: string,
    readonly requestId?: string,
  ) {
    super(message);
  }
}

export const hasStatus = (error: unknown, status: number) =>
  error instanceof ApiError && error.status === status;

/** A tag for templates that keeps each value within its own segment of a path. */
export function path(parts: TemplateStringsArray, ...values: string[]): string {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

export function withQuery(address: string, query: Query = {}): string {
  const search = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) {
    if (value !== undefined && value !== '') search.set(name, String(value));
  }
  return search.size ? `${address}?${search}` : address;
}

/** Where the browser reaches one of the API's routes, for a download or a stream. */
export const apiUrl = (route: string, query?: Query) => withQuery(`/api${route}`, query);

/** Loads the sign-in page afresh, so that nothing of the last session stays in memory. */
function signInAndReturn(): Promise<never> {
  const here = location.pathname + location.search;
  location.replace(withQuery(SIGN_IN_PATH, { return: here === '/' ? undefined : here }));
  // The page is going away, and should show no error meanwhile.
  return new Promise(() => {});
}

/** Changes the session's cookie while no other tab does. A refresh token may be spent only once. */
export const inTurn = <T>(change: () => Promise<T>): Promise<T> =>
  navigator.locks.request('sandbar-session', change) as Promise<T>;

/** Has the server get a person a new token, if that is due. */
export const refreshSession = () => inTurn(() => request<SessionInfo>('POST', '/session/refresh'));

/** `fetch` for the console's own server. A failure throws an `ApiError`; a 401 leads to signing in. */
export async function send(url: string, init?: RequestInit, mayRefresh = true): Promise<Response> {
  const response = await fetch(url, init).catch((error: unknown) => {
    if (init?.signal?.aborted) throw error;
    throw new ApiError(0, 'The console cannot be reached. Check your connection.');
  });
  if (response.ok) return response;

  const body: ErrorBody = await response.json().catch(() => ({}));
  // Calls to `/session` have the turn already, and would wait for themselves.
  if (body.error_code === TOKEN_EXPIRED && mayRefresh && !url.startsWith('/session')) {
    await refreshSession();
    return send(url, init, false);
  }
  const isSignedOut = response.status === 401 || body.error_code === NOT_IN_TEAM;
  if (isSignedOut && location.pathname !== SIGN_IN_PATH) return signInAndReturn();
  const message = body.message ?? `The server answered with status ${response.status}.`;
  throw new ApiError(response.status, message, body.request_id);
}

/** Sends JSON to any address of the console's server, and reads the JSON that comes back. */
export async function request<T = void>(
  method: string,
  url: string,
  { body, signal }: { body?: unknown; signal?: AbortSignal } = {},
): Promise<T> {
  const headers = new Headers({ accept: 'application/json' });
  if (body !== undefined) headers.set('content-type', 'application/json');
  const response = await send(url, { method, headers, signal, body: JSON.stringify(body) });
  const isJson = response.headers.get('content-type')?.includes('json');
  const text = await response.text();
  return (isJson && text ? JSON.parse(text) : undefined) as T;
}

const withBody =
  (method: string) =>
  <T = void>(route: string, body?: unknown) =>
    request<T>(method, apiUrl(route), { body });

/** Sandbar's API, called as whoever is signed in. */
export const api = {
  get: <T>(route: string, query?: Query, signal?: AbortSignal) =>
    request<T>('GET', apiUrl(route, query), { signal }),
  post: withBody('POST'),
  put: withBody('PUT'),
  patch: withBody('PATCH'),
  delete: withBody('DELETE'),
};
