// Lifecycle events under `/team` and `/admin`: in words, with their team and owner, and with a cursor to follow.
import { z } from 'zod';
import type { LifecycleEvent } from '../../domain/events/event.ts';
import type { FiledEvent } from '../../domain/events/journal.ts';
import { withoutClientId } from '../../domain/sandbox/id.ts';
import {
  EVENT_TYPES,
  type EventPage,
  type SandboxEnd,
  type SandboxEvent,
  type SandboxEventPage,
  type SandboxRecord,
} from '../../protocol/api/history.ts';
import { commaList } from '../e2b/paging.ts';
import type { HistoryDeps, Ownership } from './event-owners.ts';
import { newScopedRouter } from './scope.ts';

const iso = (ms: number): string => new Date(ms).toISOString();

function describeUpdate({
  hasNewDeadline,
  network,
  sandbox: { deadlineMs },
}: LifecycleEvent): string {
  const deadline = deadlineMs
    ? `Its deadline moved to ${iso(deadlineMs)}`
    : 'It no longer times out';
  return [hasNewDeadline && deadline, network && 'Its network rules changed']
    .filter(Boolean)
    .join('. ');
}

/** What an event tells, in a word for programs and in a sentence. */
export function describeEvent(event: LifecycleEvent): Pick<SandboxEvent, 'reason' | 'message'> {
  const { sandbox, forced, loss, memoryLeftOut } = event;
  switch (event.type) {
    case 'created':
      return { message: `It was created from ${sandbox.parent ?? sandbox.template}` };
    case 'updated':
      return { message: describeUpdate(event) };
    case 'paused':
      return forced ?? { message: event.message ?? 'It was paused' };
    case 'resumed':
      return { message: 'It was resumed' };
    case 'moved':
      return {
        message: `It was moved to ${sandbox.pod ? `node ${sandbox.pod.node}` : 'a new pod'}`,
      };
    case 'checkpointed':
      return {
        message: memoryLeftOut
          ? `Its files were saved, but not its memory: ${memoryLeftOut}`
          : 'It was saved for a snapshot or a fork',
      };
    case 'out_of_memory':
      return { message: event.oom?.message ?? '' };
    case 'memory_lost':
    case 'files_lost':
      return { reason: loss?.reason, message: loss?.message ?? '' };
    case 'killed':
      return { reason: event.reason, message: event.message ?? 'It has ended' };
  }
}

/** How a sandbox ended, if this event is its end. */
export function endIn(event: LifecycleEvent): SandboxEnd | undefined {
  const { reason = '', message } = describeEvent(event);
  return event.type === 'killed' ? { at: iso(event.atMs), reason, message } : undefined;
}

const presentEvent = (event: FiledEvent, ownership: Ownership): SandboxEvent => ({
  id: event.id,
  type: event.type,
  at: iso(event.atMs),
  sandboxId: event.sandbox.sandboxId,
  template: event.sandbox.template,
  ...ownership,
  ...describeEvent(event),
});

function presentRecord(last: FiledEvent, ownership: Ownership): SandboxRecord {
  const {
    sandboxId,
    template,
    startedAtMs,
    pod,
    parent,
    metadata = {},
    cpus,
    memoryMb,
  } = last.sandbox;
  return {
    id: sandboxId,
    template,
    ...ownership,
    startedAt: iso(startedAtMs),
    node: pod?.node,
    parent,
    metadata,
    limits: {
      cpuMillicores: cpus * 1000 || undefined,
      memoryBytes: memoryMb * 2 ** 20 || undefined,
    },
    end: endIn(last),
  };
}

const EventQuery = z.object({
  sandbox: z.string().max(512).transform(withoutClientId).optional(),
  type: commaList.pipe(z.array(z.enum(EVENT_TYPES)).max(20)).default([]),
  order: z.enum(['asc', 'desc']).default('desc'),
  limit: z.coerce.number().int().min(1).max(1000).default(100),
  cursor: z
    .string()
    .regex(/^\d{0,16}$/, 'is not the `next` or the `follow` of a page')
    .default(''),
});

/** One page. A cursor is the sequence of the event after which it begins. */
async function readPage(
  { history, eventOwners }: HistoryDeps,
  readFolders: () => Promise<readonly string[]>,
  { sandbox, type, order, limit, cursor }: z.output<typeof EventQuery>,
): Promise<EventPage> {
  const oldestFirst = order === 'asc';
  // Before the folders are read, so that `follow` passes no event of a folder that is new.
  const newest = history.journal.head?.upTo ?? 0;
  const search = {
    sandboxId: sandbox || undefined,
    types: type.length > 0 ? type : undefined,
    oldestFirst,
    after: oldestFirst ? Number(cursor) : 0,
    before: (!oldestFirst && Number(cursor)) || newest + 1,
  };
  const found = await history.find(await readFolders(), search, limit + 1);
  const events = found.slice(0, limit);
  const next = found.length > limit ? `${events.at(-1)!.sequence}` : undefined;
  const ownershipOf = await eventOwners.ownersOf(events);
  return {
    items: events.map((event) => presentEvent(event, ownershipOf(event))),
    next,
    // Another replica may have given a cursor that this one's journal has yet to reach.
    follow: (oldestFirst && next) || `${Math.max(newest, search.after)}`,
  };
}

export const eventViewRoutes = (deps: HistoryDeps) =>
  newScopedRouter()
    .get('/events', async (ctx) => {
      const query = EventQuery.parse(ctx.query);
      ctx.body = await readPage(deps, () => deps.eventOwners.foldersOf(ctx.state.scope), query);
    })
    .get('/sandboxes/:id/events', async (ctx) => {
      const query = EventQuery.parse(ctx.query);
      const { id, folders, last } = await deps.eventOwners.find(ctx.state.scope, ctx.params.id);
      const page = await readPage(deps, async () => folders, { ...query, sandbox: id });
      const newest = last ? [last] : await deps.history.find(folders, { sandboxId: id }, 1);
      const ownershipOf = await deps.eventOwners.ownersOf(newest);
      const [sandbox] = newest.map((event) => presentRecord(event, ownershipOf(event)));
      ctx.body = { ...page, sandbox } satisfies SandboxEventPage;
    });
