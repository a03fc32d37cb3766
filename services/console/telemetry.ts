import type { Middleware } from 'koa';
import { Counter, Histogram } from 'prom-client';
import { log } from '../platform/telemetry/log.ts';
import { CALL_BUCKETS, secondsSince } from '../platform/telemetry/measure.ts';
import { duringRequest, idsFrom, REQUEST_ID_HEADER } from '../platform/telemetry/request.ts';
import type { ConsoleState } from './state.ts';

const requests = new Counter({
  name: 'sandbar_console_requests_total',
  help: 'Requests to the console. The code is 499 if the browser left first',
  labelNames: ['part', 'code'],
});

const requestDurations = new Histogram({
  name: 'sandbar_console_request_duration_seconds',
  help: "Time until the console's answer began",
  labelNames: ['part'],
  buckets: CALL_BUCKETS,
});

/** Gives a request its ID and its signal, and then counts, times and logs it. */
export const observeRequests: Middleware<ConsoleState> = (ctx, next) => {
  const ids = idsFrom((name) => ctx.get(name));
  ctx.set(REQUEST_ID_HEADER, (ctx.state.requestId = ids.requestId));
  const hangUp = new AbortController();
  ctx.res.once('close', () => ctx.res.writableFinished || hangUp.abort());
  ctx.state.signal = hangUp.signal;

  return duringRequest(ids, async () => {
    const startMs = performance.now();
    await next();
    const { method, path, status } = ctx;
    const part = /^\/(api|inside|session)(\/|$)/.exec(path)?.[1] ?? 'pages';
    const seconds = secondsSince(startMs);
    requests.inc({ part, code: hangUp.signal.aborted ? 499 : status });
    requestDurations.observe({ part }, seconds);
    log.debug({ method, path, status, ms: Math.round(seconds * 1000) }, 'Answered');
  });
};
