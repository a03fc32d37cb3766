import { z } from 'zod';
import { DEFAULT_TAG } from '../../domain/builds/templates.ts';
import { isCheckpointId } from '../../domain/sandbox/checkpoint.ts';
import { withoutClientId } from '../../domain/sandbox/id.ts';
import { parseDurationMs } from '../../platform/duration.ts';
import { DomainError } from '../../platform/errors.ts';
import { LABEL_NAME, nameProblem } from '../../platform/name-rules.ts';
import { log } from '../../platform/telemetry/log.ts';
import { readLiveSandbox } from '../owned-sandboxes.ts';
import { listSnapshots, parseReference, removeSnapshots } from '../snapshot-catalog.ts';
import type { Snapshot } from '../snapshots.ts';
import { forkSandbox, type ForkDeps, type ForkRequest } from '../use-cases/fork.ts';
import { createSnapshot, type SnapshotRequest } from '../use-cases/snapshot.ts';
import { presentError } from './errors.ts';
import { domainFor, refuseUnread, timeoutRule, type TimeoutRule } from './fields.ts';
import { commaList, pageBy, Paging, setNextToken } from './paging.ts';
import { newRouter, type ApiSettings } from './router.ts';
import { presentAccess } from './sandbox-info.ts';

const HEADER = 'x-e2b-kruise-snapshot-';
const MAX_FORKS = 100;
const FORK_TIMEOUT_SECONDS = 15;

const Name = z
  .string()
  .superRefine((text, context) => {
    const [name = '', ...rest] = text.split(':');
    const ofTag = rest.length > 0 ? nameProblem(rest.join(':'), LABEL_NAME) : undefined;
    const problem = nameProblem(name, LABEL_NAME) ?? (ofTag && `its tag ${ofTag}`);
    if (problem) context.addIssue(problem);
  })
  .transform(parseReference)
  .refine(({ name }) => !isCheckpointId(name), "cannot have the form of a snapshot's ID");

const NewSnapshot = z.looseObject({ name: Name.nullish(), memory: z.boolean().nullish() });

/** OpenKruise's options for a snapshot, which travel in headers. */
const SnapshotHeaders = z.object({
  [`${HEADER}keep-running` as const]: z.enum(['true', 'false']).default('true'),
  [`${HEADER}ttl` as const]: z
    .string()
    .refine((text) => parseDurationMs(text) > 0, 'must be a positive duration, such as 90m or 720h')
    // Go takes `.5h` and `1.h`, but a Checkpoint does not.
    .transform((text) => text.replace(/(?<!\d)\./g, '0.').replace(/\.(?!\d)/g, ''))
    .pipe(z.string().max(64))
    .optional(),
  [`${HEADER}persistent-contents` as const]: commaList
    .pipe(
      z.array(
        z
          .string()
          .trim()
          .pipe(z.enum(['memory', 'filesystem'])),
      ),
    )
    .default([]),
  [`${HEADER}wait-success-seconds` as const]: z
    .string()
    .regex(/^\d{1,9}$/, 'must be a whole number of seconds')
    .transform(Number)
    .default(0),
});

function readNewSnapshot(body: unknown, headers: unknown, now: number): SnapshotRequest {
  const { name, memory, ...unread } = NewSnapshot.parse(body);
  refuseUnread(unread);
  const given = SnapshotHeaders.parse(headers);
  const contents = given[`${HEADER}persistent-contents`];
  const inHeader = contents.length > 0 ? contents.includes('memory') : undefined;
  if (memory != null && (inHeader ?? memory) !== memory) {
    throw new DomainError(
      'invalid',
      `memory and ${HEADER}persistent-contents contradict each other`,
    );
  }
  return {
    name: name?.name,
    tag: name?.tag ?? DEFAULT_TAG,
    ttl: given[`${HEADER}ttl`],
    keepRunning: given[`${HEADER}keep-running`] === 'true',
    memory: memory ?? inHeader,
    deadline: now + (given[`${HEADER}wait-success-seconds`] * 1000 || Infinity),
  };
}

const SnapshotQuery = Paging.extend({
  sandboxID: z.string().transform(withoutClientId).optional(),
  name: z.string().optional(),
});

function presentSnapshot({ id, name, tag, checkpoint }: Snapshot) {
  const memoryLeftOut = checkpoint.status?.savedState?.memoryLeftOut;
  const snapshotID = `${name ?? id}:${tag}`;
  return { snapshotID, names: name ? [snapshotID] : [], memoryLeftOut };
}

const Fork = z.looseObject({
  count: z.int().min(1).max(MAX_FORKS).nullish(),
  timeout: z.int().min(0).nullish(),
  /** Ours, with the meaning that it has for a snapshot. */
  memory: z.boolean().nullish(),
});

/** Reads the body of a fork. */
export function readFork(body: unknown, timeoutMs: TimeoutRule): ForkRequest {
  const { count, timeout, memory, ...unread } = Fork.parse(body);
  refuseUnread(unread);
  return {
    count: count ?? 1,
    timeoutMs: timeoutMs(timeout || undefined, FORK_TIMEOUT_SECONDS),
    memory: memory ?? undefined,
  };
}

/** Snapshots and forks. */
export function snapshotRoutes(deps: ForkDeps & ApiSettings) {
  const timeoutMs = timeoutRule(deps.maxTimeoutSeconds);

  return (
    newRouter()
      .post('/sandboxes/:id/snapshots', async (ctx) => {
        const { key, owners, signal } = ctx.state;
        const request = readNewSnapshot(ctx.request.body, ctx.headers, Date.now());
        const source = await readLiveSandbox(deps, owners, ctx.params.id);
        ctx.body = presentSnapshot(await createSnapshot(deps, key, source, request, signal));
        ctx.status = 201;
      })
      .get('/snapshots', (ctx) => {
        const { sandboxID, name, ...paging } = SnapshotQuery.parse(ctx.query);
        const filter = { sandboxId: sandboxID, reference: name ? parseReference(name) : undefined };
        const found = listSnapshots(deps, ctx.state.key, filter);
        const { items, next } = pageBy(found, (each) => [each.takenAtMs, each.id], 'desc', paging);
        setNextToken(ctx, next);
        ctx.body = items.map(presentSnapshot);
      })
      // E2B deletes a snapshot as a template. Any other name is left to the templates' route.
      .delete('/templates/:id', async (ctx, next) => {
        const reference = parseReference(ctx.params.id);
        if (!(await removeSnapshots(deps, ctx.state.key, reference))) return next();
        ctx.status = 204;
      })
      .post('/sandboxes/:id/fork', async (ctx) => {
        const { key, owners, signal } = ctx.state;
        const source = await readLiveSandbox(deps, owners, ctx.params.id);
        const request = readFork(ctx.request.body, timeoutMs);
        const children = await forkSandbox(deps, key, source, request, signal);
        const domain = domainFor(ctx.host, deps.domains);
        ctx.body = children.map((child) => {
          if (child.status === 'fulfilled') {
            return { sandbox: { ...presentAccess(deps.keyring, child.value), domain } };
          }
          const error = presentError(child.reason);
          if (error.code >= 500 && !signal.aborted)
            log.error({ err: child.reason }, 'A fork failed');
          return { error };
        });
        ctx.status = 201;
      })
  );
}
