import type { Middleware } from 'koa';
import { folderOf } from '../../lib/lifecycle/event.ts';
import { presentEvent } from '../../lib/lifecycle/wire.ts';
import { hasEnded, notFound } from '../../lib/sandbox/wait.ts';
import { DomainError } from '../../lib/service/errors.ts';
import { newRouter, type Api, type Call } from '../context.ts';
import { EventQuery } from '../wire/events.ts';

/** Another's sandbox has no events, as a missing one has none. */
export const eventRoutes = ({ journal }: Api) =>
  newRouter().get(['/events/sandboxes', '/events/sandboxes/:id'], (ctx) => {
    const { offset, limit, orderAsc, types } = EventQuery.parse(ctx.query);
    const search = { sandboxId: ctx.params.id, types, oldestFirst: orderAsc };
    const page = [];
    let skipped = 0;
    for (const event of journal.find(folderOf(ctx.state.owner), search)) {
      if (skipped++ < offset) continue;
      if (page.push(presentEvent(event, ctx.state.key.team.id)) === limit) break;
    }
    ctx.body = page;
  });

/** Adds the cause to the 404 for a sandbox of the caller's that is gone. */
export const explainEnds =
  ({ journal }: Api): Middleware<Call, { params?: Record<string, string> }> =>
  (ctx, next) =>
    next().catch((error: unknown) => {
      const sandboxId = ctx.params?.id;
      const isBare = sandboxId && error instanceof DomainError;
      if (!isBare || error.message !== notFound(sandboxId).message) throw error;
      const [last] = journal.find(folderOf(ctx.state.owner), { sandboxId });
      throw last?.type === 'killed' ? hasEnded(sandboxId, last.message) : error;
    });
