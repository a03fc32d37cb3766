// `/api/<path>`: the manager's `/<path>`, called with the session's credential.
import type { IncomingHttpHeaders } from 'node:http';
import { pipeline } from 'node:stream/promises';
import type { Middleware } from 'koa';
import { DomainError } from '../platform/errors.ts';
import { onwardHeaders } from '../platform/telemetry/request.ts';
import { apiRouteFor, withoutFields } from './api-routes.ts';
import { credentialOf, type ConsoleDeps, type ConsoleState } from './state.ts';

const PREFIX = '/api';

// No other header passes, so neither cookies nor anything that names a key or a team.
const REQUEST_HEADERS = ['accept', 'content-length', 'content-type', 'idempotency-key'];
const REPLY_HEADERS = ['content-disposition', 'retry-after', 'x-next-token'];

/** The types that a browser never runs. Any other reply becomes a download. */
const INERT_TYPE = /^(application\/json|text\/(csv|event-stream|plain))(; ?charset=[\w-]+)?$/;

const pick = (headers: IncomingHttpHeaders, names: readonly string[]): Record<string, string> =>
  Object.fromEntries(
    names.filter((name) => headers[name]).map((name) => [name, String(headers[name])]),
  );

function replyHeaders(headers: IncomingHttpHeaders): Record<string, string> {
  const type = headers['content-type'] ?? '';
  const passed = pick(headers, REPLY_HEADERS);
  // Else nginx, which many an Ingress is, would hold a stream's events back.
  if (INERT_TYPE.test(type)) return { ...passed, 'content-type': type, 'x-accel-buffering': 'no' };
  const download = { 'content-type': 'application/octet-stream' };
  return { ...passed, ...download, 'content-disposition': 'attachment' };
}

/** Passes calls on to the manager. Replies stream, but for those that credentials are cut from. */
export const proxyApi =
  ({ manager }: Pick<ConsoleDeps, 'manager'>): Middleware<ConsoleState> =>
  async (ctx, next) => {
    if (!ctx.path.startsWith(`${PREFIX}/`)) return next();
    const credential = credentialOf(ctx);
    const path = ctx.path.slice(PREFIX.length);
    const route = apiRouteFor(path);
    if (!route) throw new DomainError('forbidden', `The console does not pass on ${path}`);

    const hasBody = Boolean(ctx.request.length || ctx.get('Transfer-Encoding'));
    const { statusCode, headers, body } = await manager.request({
      method: ctx.method,
      path: path + ctx.search,
      headers: { ...pick(ctx.headers, REQUEST_HEADERS), ...onwardHeaders(), ...credential },
      body: hasBody ? ctx.req : undefined,
      signal: ctx.state.signal,
    });
    if (route.hidden) {
      const text = await body.text();
      ctx.set(pick(headers, REPLY_HEADERS));
      ctx.body = text ? (withoutFields(JSON.parse(text), route.hidden) as object) : '';
      ctx.status = statusCode;
      return;
    }
    ctx.respond = false;
    ctx.res.writeHead(statusCode, replyHeaders(headers)).flushHeaders();
    // If either end breaks off, so does the other, and nobody is left to tell.
    pipeline(body, ctx.res).catch(() => {});
  };
