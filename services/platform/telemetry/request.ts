import { AsyncLocalStorage } from 'node:async_hooks';
import { randomUUID } from 'node:crypto';
import type { Span } from '@opentelemetry/api';

export const REQUEST_ID_HEADER = 'x-request-id';

const REQUEST_ID = /^[\x21-\x7e]{1,128}$/;
const TRACEPARENT =
  /^(?!ff)([\da-f]{2})-(?!0{32})([\da-f]{32})-(?!0{16})([\da-f]{16})-([\da-f]{2})(-|$)/;

/** A place in a trace, as W3C's `traceparent` gives it. */
export interface TraceContext {
  readonly traceId: string;
  readonly spanId: string;
  readonly traceFlags: number;
}

/** What ties a piece of work to the request that it is for. */
interface RequestIds {
  readonly requestId?: string;
  trace?: TraceContext;
}

/** What a request is about, as fields of a log line. */
type Subject = Readonly<Record<string, string>>;

/** A span that has begun and not ended. */
export interface OpenSpan {
  readonly span: Span;
  /** One clock for a request's spans, finer than the SDK's whole milliseconds. */
  readonly now: () => number;
  readonly startedAt: number;
  hasChildren: boolean;
}

/** The request, and the span within it, that the running code works for. */
interface RequestScope {
  /** Timers and sockets keep the scope that made them, so it has to say when it is over. */
  readonly request: RequestIds & { isOver: boolean; subject?: Subject };
  readonly span?: OpenSpan;
}

const scopes = new AsyncLocalStorage<RequestScope | undefined>();

/** Reads a `traceparent` header. A malformed one counts as none, as the standard says. */
export function parseTraceparent(text = ''): TraceContext | undefined {
  const [, version, traceId, spanId, flags, more] = TRACEPARENT.exec(text) ?? [];
  if (!traceId || (version === '00' && more)) return undefined;
  return { traceId, spanId: spanId!, traceFlags: parseInt(flags!, 16) & 1 };
}

export const formatTraceparent = ({ traceId, spanId, traceFlags }: TraceContext): string =>
  `00-${traceId}-${spanId}-0${traceFlags}`;

/**
 * Reads a request's IDs from its headers. It makes a request ID unless the caller's is fit for a
 * header and a log.
 */
export function idsFrom(
  header: (name: string) => string | undefined,
): RequestIds & { requestId: string } {
  const given = header(REQUEST_ID_HEADER) ?? '';
  const requestId = REQUEST_ID.test(given) ? given : randomUUID();
  return { requestId, trace: parseTraceparent(header('traceparent')) };
}

export const logFieldsOf = ({ requestId, trace }: RequestIds) => ({
  requestId,
  traceId: trace?.traceId,
});

/**
 * Runs `work` as a request: each line that is logged on its behalf, until it settles, has these
 * IDs.
 */
export async function duringRequest<T>(ids: RequestIds, work: () => Promise<T>): Promise<T> {
  const request = { ...ids, isOver: false };
  try {
    return await scopes.run({ request }, work);
  } finally {
    request.isOver = true;
  }
}

/** Koa middleware that runs a request under the IDs that its caller sent with `onwardHeaders`. */
export function withCallersIds(ctx: { get(name: string): string }, next: () => Promise<unknown>) {
  const ids = idsFrom((name) => ctx.get(name));
  return duringRequest(ids, next);
}

/** Runs work that a request happened to set off, but that is not its own, with no IDs. */
export const outsideRequest = <T>(work: () => T): T => scopes.run(undefined, work);

/** Runs `work` within a request and a span. */
export const inScope = <T>(scope: RequestScope, work: () => T): T => scopes.run(scope, work);

/** The scope of the running code, unless it has no request or that is over. */
export function currentScope(): RequestScope | undefined {
  const scope = scopes.getStore();
  return scope?.request.isOver ? undefined : scope;
}

/** Adds to what the current request is known to be about, for the log if it fails. */
export function noteSubject(fields: Subject): void {
  const request = currentScope()?.request;
  if (request) request.subject = { ...request.subject, ...fields };
}

/**
 * The headers that carry the current request's IDs to another of our services. Send them to no
 * untrusted peer.
 */
export function onwardHeaders(): Record<string, string> {
  const { requestId, trace } = currentScope()?.request ?? {};
  return {
    ...(requestId && { [REQUEST_ID_HEADER]: requestId }),
    ...(trace && { traceparent: formatTraceparent(trace) }),
  };
}
