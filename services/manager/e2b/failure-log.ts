// The line that a failed call leaves in the log.
import type { ParameterizedContext } from 'koa';
import { log } from '../../platform/telemetry/log.ts';
import { currentScope } from '../../platform/telemetry/request.ts';
import type { RequestState } from './router.ts';

/** A caller chooses these texts, so they are cut. */
const MAX_FIELD_CHARS = 512;

const cut = (value: unknown): string | undefined =>
  typeof value === 'string' && value ? value.slice(0, MAX_FIELD_CHARS) : undefined;

type FailedContext = ParameterizedContext<
  Partial<RequestState>,
  { _matchedRoute?: string; params?: Record<string, string> }
>;

/** Who called and about what: from the work that was done, or else as the request names it. */
function subjectOf({ state: { key }, request, params, _matchedRoute = '' }: FailedContext) {
  const noted = currentScope()?.request.subject;
  const idOf = (kind: RegExp) => (kind.test(_matchedRoute) ? params?.id : undefined);
  const { templateID } = (request.body ?? {}) as { templateID?: unknown };
  return {
    team: key?.team.name,
    keyId: key?.id,
    keyName: cut(key?.name),
    template: cut(noted?.template ?? templateID ?? idOf(/\/templates\/:id/)),
    sandboxId: cut(idOf(/\/(sandboxes|browser)\/:id/) ?? noted?.sandboxId),
  };
}

/** Logs a call whose status has been set. `message` is what its caller is told. */
export function logFailure(ctx: FailedContext, err: unknown, message: string): void {
  const { method, status } = ctx;
  const call = { method, path: cut(ctx.path), status, ...subjectOf(ctx) };
  if (status === 500) return log.error({ err, ...call }, 'A request failed');
  // The answer to bad input may quote it, and so a secret.
  const line = { ...call, problem: status === 400 ? undefined : cut(message) };
  // Repeats of a warning are only counted, which an outage or an overload needs.
  const isBusy = status === 503 || ctx.res.hasHeader('Retry-After');
  if (isBusy) log.warn(line, 'Could not serve a request');
  // A stranger must not be able to fill the log.
  else log[ctx.state.key ? 'info' : 'debug'](line, 'Refused a request');
}
