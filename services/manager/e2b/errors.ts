import { STATUS_CODES } from 'node:http';
import type { Middleware } from 'koa';
import { z } from 'zod';
import { describeIssues, DomainError, type ErrorCode } from '../../platform/errors.ts';
import { hasStatus, isOutage, KubeError } from '../../platform/kube/errors.ts';
import { logFailure } from './failure-log.ts';
import type { RequestState } from './router.ts';

/** Each error's status. SDKs repeat a request that gets 502, 503 or 504, which would not help a failed start. */
const STATUS: Record<ErrorCode, number> = {
  invalid: 400,
  unauthorized: 401,
  forbidden: 403,
  notFound: 404,
  conflict: 409,
  tooLarge: 413,
  overQuota: 429,
  overloaded: 429,
  startFailed: 500,
  unreachable: 500,
  unsupported: 501,
  noStock: 503,
  unavailable: 503,
  storeFull: 507,
};

const RETRY_SOON = { 'Retry-After': '1' };
/** Headers that tell the SDKs whether to repeat a request. */
const RETRY_ADVICE: Partial<Record<ErrorCode, Record<string, string>>> = {
  overQuota: { 'Should-Retry': 'false' },
  noStock: { 'Should-Retry': 'false' },
  overloaded: RETRY_SOON,
  unavailable: RETRY_SOON,
};

/** An error as E2B's JSON, whose `code` is the status. An unknown error's message is not shown. */
export function presentError(error: unknown): {
  code: number;
  message: string;
  error_code?: string;
} {
  if (error instanceof DomainError) {
    return { code: STATUS[error.code], message: error.message, error_code: error.reason };
  }
  if (error instanceof z.ZodError) {
    return { code: 400, message: describeIssues(error) };
  }
  if (isOutage(error)) {
    const message = `Kubernetes is unavailable. ${error.message}`;
    return { code: 503, message, error_code: 'kubernetes_unavailable' };
  }
  // Our writes differ only in what the caller sent, so one that is invalid is the caller's fault.
  if (hasStatus(error, 413, 422)) {
    return { code: 400, message: `Kubernetes refused the request: ${error.message}` };
  }
  if (error instanceof KubeError)
    return { code: 500, message: `Kubernetes answered: ${error.message}` };
  return {
    code: 500,
    message: "Internal error. The manager's log has the cause, under this request_id",
  };
}

/** The one way out for errors: it answers with their JSON, and logs them. */
export const handleErrors: Middleware<RequestState> = (ctx, next) =>
  next().catch((err: unknown) => {
    const { requestId, signal } = ctx.state;
    const body = (ctx.body = { ...presentError(err), request_id: requestId });
    ctx.status = body.code;
    if (err instanceof DomainError) ctx.set(RETRY_ADVICE[err.code] ?? {});
    if (isOutage(err)) ctx.set(RETRY_SOON);
    if (!signal.aborted) logFailure(ctx, err, body.message);
  });

/** The same for the routes of volumes' content, where `code` is a word such as `not_found`. */
export const handleContentErrors: Middleware<RequestState> = async (ctx, next) => {
  await handleErrors(ctx, next);
  if (!ctx.body) return;
  const code = STATUS_CODES[ctx.status]?.toLowerCase().replaceAll(' ', '_');
  ctx.body = { ...ctx.body, code };
};
