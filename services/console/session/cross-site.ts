// SameSite protects nothing here: what sandboxes serve is on the same site as the console. So each
// request is judged by its origin.
import type { IncomingHttpHeaders } from 'node:http';
import type { Middleware } from 'koa';
import { DomainError } from '../../platform/errors.ts';
import type { ConsoleState } from '../state.ts';
import { isPagePath } from './return-address.ts';

/** Where the OIDC provider sends the browser back to. */
export const CALLBACK_PATH = '/session/oidc/callback';

interface Request {
  readonly method: string;
  readonly path: string;
  readonly headers: IncomingHttpHeaders;
}

/** Whether a page of another origin made the request, as far as a browser says so. */
function isFromElsewhere({ headers }: Request, ours: string): boolean {
  const { origin, referer, 'sec-fetch-site': site } = headers;
  // Chromium sends only `Origin` with a WebSocket's handshake.
  if (origin !== undefined && origin !== ours) return true;
  // `none` is an address that the user typed.
  if (site !== undefined) return site !== 'same-origin' && site !== 'none';
  return referer !== undefined && !referer.startsWith(`${ours}/`);
}

/** Whether it opens one of our pages in a tab, as a link does, or returns from the OIDC provider. */
function isVisit({ method, path, headers }: Request): boolean {
  const opensTab = (headers['sec-fetch-dest'] ?? 'document') === 'document' && !headers.upgrade;
  return method === 'GET' && opensTab && (path === CALLBACK_PATH || isPagePath(path));
}

/** Whether a request to the origin `ours` must be refused. */
export const isCrossSite = (request: Request, ours: string): boolean =>
  isFromElsewhere(request, ours) && !isVisit(request);

/** Lets other origins link to our pages, and do nothing else. */
export const refuseCrossSite: Middleware<ConsoleState> = (ctx, next) => {
  if (!isCrossSite(ctx, ctx.state.origin.origin)) return next();
  throw new DomainError('forbidden', 'The console refuses requests from other sites');
};
