import type { Middleware } from 'koa';
import type { CreateSheets } from '../create-stats.ts';
import { presentError } from './errors.ts';
import type { RequestState } from './router.ts';

const CREATE_PATH = /^(\/v2)?\/sandboxes\/?$/;
const MAX_TEXT_CHARS = 512;
const HUNG_UP = { code: 499, message: 'The caller left before the sandbox was ready' };

/** Times each create for the overview, and notes why one failed. */
export const countCreates =
  (creates: CreateSheets): Middleware<RequestState> =>
  async (ctx, next) => {
    if (ctx.method !== 'POST' || !CREATE_PATH.test(ctx.path)) return next();
    const { key, signal } = ctx.state;
    const caller = { team: key.team.name, owner: key.id };
    const startMs = performance.now();
    try {
      await next();
      creates.succeeded(caller, performance.now() - startMs, Date.now());
    } catch (error) {
      const { code, message } = signal.aborted ? HUNG_UP : presentError(error);
      const { templateID } = (ctx.request.body ?? {}) as { templateID?: unknown };
      creates.failed({
        ...caller,
        atMs: Date.now(),
        template: typeof templateID === 'string' ? templateID.slice(0, MAX_TEXT_CHARS) : '',
        status: code,
        message: message.slice(0, MAX_TEXT_CHARS),
      });
      throw error;
    }
  };
