import type { Middleware } from 'koa';
import { z } from 'zod';
import { describeIssues, DomainError, type ErrorCode } from '../platform/errors.ts';
import { log } from '../platform/telemetry/log.ts';
import type { ConsoleState } from './state.ts';
import { UpstreamError } from './upstream.ts';

/** The statuses of the errors that the console raises itself. */
const STATUS: Partial<Record<ErrorCode, number>> = {
  invalid: 400,
  unauthorized: 401,
  forbidden: 403,
  notFound: 404,
  conflict: 409,
  tooLarge: 413,
  overloaded: 429,
  unsupported: 501,
  unreachable: 502,
  unavailable: 503,
};

function presentError(error: unknown): { code: number; message: string; error_code?: string } {
  if (error instanceof DomainError)
    return { code: STATUS[error.code] ?? 500, message: error.message, error_code: error.reason };
  if (error instanceof UpstreamError)
    return { code: error.status, message: error.message, error_code: error.reason };
  if (error instanceof z.ZodError) return { code: 400, message: describeIssues(error) };
  const message = "Internal error. The console's log has the cause, under this request_id";
  return { code: 500, message };
}

/** The one way out for errors. They have the shape of the API's, so that pages read one kind. */
export const handleErrors: Middleware<ConsoleState> = (ctx, next) =>
  next().catch((err: unknown) => {
    const { requestId, signal } = ctx.state;
    const body = (ctx.body = { ...presentError(err), request_id: requestId });
    ctx.status = body.code;
    ctx.type = 'json';
    if (body.code === 500 && !signal.aborted)
      log.error({ err, path: ctx.path }, 'A request failed');
  });
