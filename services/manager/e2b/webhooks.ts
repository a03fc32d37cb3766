import { z } from 'zod';
import { e2bEventType, webhookHeaders, webhookPayload } from '../../domain/events/e2b-format.ts';
import { eventFolderOf, type LifecycleEvent } from '../../domain/events/event.ts';
import type { EventHistory } from '../../domain/events/history.ts';
import {
  addHourlyStats,
  type DeliveryAttempt,
  type EventWebhook,
  type HourlyStats,
} from '../../domain/events/webhook.ts';
import { DAY_MS, HOUR_MS } from '../../platform/duration.ts';
import { privateOwnersOf } from '../keys/api-key.ts';
import type { Webhooks } from '../webhooks.ts';
import { eventType, pageLimit, queryList } from './events.ts';
import { newRouter } from './router.ts';

const iso = (ms: number): string => new Date(ms).toISOString();

const Fields = z.strictObject({
  name: z.string().min(1).max(255),
  url: z
    .url({ protocol: /^https?$/, error: 'must be an http or https URL', abort: true })
    .max(2048)
    .refine((url) => {
      const { username, password } = new URL(url);
      return !username && !password;
    }, 'must have no user name or password'),
  events: z
    .array(eventType)
    .min(1)
    .transform((types) => [...new Set(types)]),
  enabled: z.boolean(),
  signatureSecret: z.string().min(1).max(1024),
});

const NewWebhook = Fields.extend({ enabled: z.boolean().default(true) }).transform(
  ({ signatureSecret, ...rest }) => ({ ...rest, secret: signatureSecret }),
);

const WebhookChange = Fields.partial().transform(({ signatureSecret, ...rest }) => ({
  ...rest,
  ...(signatureSecret && { secret: signatureSecret }),
}));

const presentWebhook = ({ id, teamId, name, createdAt, url, enabled, events }: EventWebhook) => ({
  id,
  teamId,
  name,
  createdAt,
  url,
  enabled,
  events: events.map(e2bEventType),
});

const time = z.iso.datetime({ offset: true }).transform(Date.parse).optional();

const Period = z.object({ start: time, end: time });

const DeliveryQuery = Period.extend({
  cursor: z.coerce.number('must be the nextCursor of an earlier page').int().optional(),
  limit: pageLimit.default(25),
  orderAsc: z.stringbool().default(false),
  deliveryStatus: queryList(z.enum(['success', 'failed'])),
  eventType: queryList(eventType),
});

const statusOf = ({ error }: DeliveryAttempt) => (error ? 'failed' : 'success');

const aboutEvent = ({ id, type, sandbox }: LifecycleEvent) => ({
  eventId: id,
  eventType: e2bEventType(type),
  sandboxId: sandbox.sandboxId,
});

function presentAttempt(
  { id: webhookId, teamId }: EventWebhook,
  event: LifecycleEvent,
  made: DeliveryAttempt,
) {
  const { id, url, atMs, durationMs, response, error } = made;
  return {
    id,
    teamId,
    webhookId,
    ...aboutEvent(event),
    status: statusOf(made),
    timestamp: iso(atMs),
    durationMs,
    requestUrl: url,
    requestHeaders: JSON.stringify(webhookHeaders(webhookId, id, '[redacted]')),
    requestBody: webhookPayload(event, teamId),
    responseHttpStatusCode: response?.status ?? null,
    responseHeaders: response?.headers ?? null,
    responseBody: response?.body ?? null,
    errorClass: error?.class ?? null,
    errorMessage: error?.message ?? null,
  };
}

/** A page of events, each with its attempts. The cursor is the last event's sequence. */
function presentDeliveries(
  webhook: EventWebhook,
  attempts: readonly DeliveryAttempt[],
  eventAt: (sequence: number) => LifecycleEvent | undefined,
  query: z.output<typeof DeliveryQuery>,
) {
  const { start = 0, end = Infinity, cursor, deliveryStatus, eventType } = query;
  const direction = query.orderAsc ? 1 : -1;
  const matching = attempts
    .filter(({ atMs }) => start <= atMs && atMs < end)
    .filter((attempt) => deliveryStatus?.includes(statusOf(attempt)) ?? true)
    .filter(({ sequence }) => !cursor || (sequence - cursor) * direction > 0);
  const events = [...new Set(matching.map(({ sequence }) => sequence))]
    .sort((a, b) => (a - b) * direction)
    .flatMap((sequence) => eventAt(sequence) ?? [])
    .filter(({ type }) => eventType?.includes(type) ?? true);
  const page = events.slice(0, query.limit);
  const last = page.at(-1);
  return {
    data: page.map((event) => ({
      ...aboutEvent(event),
      attempts: matching
        .filter(({ sequence }) => sequence === event.sequence)
        .map((attempt) => presentAttempt(webhook, event, attempt)),
    })),
    nextCursor: last && events.length > page.length ? `${last.sequence}` : null,
  };
}

const NO_ATTEMPTS: HourlyStats = { hourMs: 0, total: 0, failed: 0, sumMs: 0, minMs: 0, maxMs: 0 };

const presentTally = ({ total, failed, sumMs, minMs, maxMs }: HourlyStats) => ({
  total,
  failed,
  durationMs: { minimum: minMs, average: total && sumMs / total, maximum: maxMs },
});

/** A webhook's deliveries, counted for each hour that the period touches and in all. */
function presentStats(
  tallies: readonly HourlyStats[],
  period: z.output<typeof Period>,
  now: number,
) {
  const { start = now - DAY_MS, end = now } = period;
  const hours = tallies.filter(({ hourMs }) => start < hourMs + HOUR_MS && hourMs < end);
  return {
    buckets: hours.map((tally) => ({ timestamp: iso(tally.hourMs), ...presentTally(tally) })),
    ...presentTally(hours.length > 0 ? hours.reduce(addHourlyStats) : NO_ATTEMPTS),
  };
}

export interface WebhookRouteDeps {
  readonly webhooks: Webhooks;
  readonly history: EventHistory;
}

/** A key's webhooks, and their deliveries. No route gives a signing secret back. */
export const webhookRoutes = ({ webhooks, history }: WebhookRouteDeps) =>
  newRouter()
    .post('/events/webhooks', async (ctx) => {
      const wanted = NewWebhook.parse(ctx.request.body);
      ctx.body = presentWebhook(await webhooks.create(ctx.state.key, wanted));
      ctx.status = 201;
    })
    .get('/events/webhooks', async (ctx) => {
      ctx.body = (await webhooks.list(privateOwnersOf(ctx.state.key))).map(presentWebhook);
    })
    .get('/events/webhooks/:id', async (ctx) => {
      ctx.body = presentWebhook(
        (await webhooks.get(privateOwnersOf(ctx.state.key), ctx.params.id)).webhook,
      );
    })
    .patch('/events/webhooks/:id', async (ctx) => {
      const change = WebhookChange.parse(ctx.request.body);
      ctx.body = presentWebhook(
        await webhooks.change(privateOwnersOf(ctx.state.key), ctx.params.id, change),
      );
    })
    .delete('/events/webhooks/:id', async (ctx) => {
      await webhooks.delete(privateOwnersOf(ctx.state.key), ctx.params.id);
      ctx.body = '';
    })
    .get('/events/webhooks/:id/deliveries', async (ctx) => {
      const query = DeliveryQuery.parse(ctx.query);
      const { webhook, progress } = await webhooks.get(
        privateOwnersOf(ctx.state.key),
        ctx.params.id,
      );
      const events = new Map<number, LifecycleEvent | undefined>();
      for (const { sequence } of progress.attempts) {
        events.set(sequence, await history.get(eventFolderOf(webhook.owner), sequence));
      }
      const eventAt = (sequence: number) => events.get(sequence);
      ctx.body = presentDeliveries(webhook, progress.attempts, eventAt, query);
    })
    .get('/events/webhooks/:id/stats', async (ctx) => {
      const period = Period.parse(ctx.query);
      const { progress } = await webhooks.get(privateOwnersOf(ctx.state.key), ctx.params.id);
      ctx.body = presentStats(progress.tallies, period, Date.now());
    });
