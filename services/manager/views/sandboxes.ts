// Listing, watching and reading the sandboxes of a scope.
import { z } from 'zod';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { readNetworkRequest } from '../../domain/network/network-request.ts';
import { isCheckpointId } from '../../domain/sandbox/checkpoint.ts';
import { claimOf, mountsOf } from '../../domain/sandbox/claim-record.ts';
import { forcedPauseOf } from '../../domain/sandbox/forced-pause.ts';
import { mountedVolumeName } from '../../domain/sandbox/mounts/mount.ts';
import { sandboxNotFound } from '../../domain/sandbox/wait.ts';
import { hasTrafficToken } from '../../domain/tokens/traffic.ts';
import type { SortKey } from '../../platform/kube/sorted.ts';
import { SANDBOX_SORTS, SANDBOX_STATES, type SandboxDetail } from '../../protocol/api/sandboxes.ts';
import { authenticate, type AuthenticateDeps } from '../e2b/authenticate.ts';
import { templateName } from '../e2b/fields.ts';
import { commaList } from '../e2b/paging.ts';
import { isAdmin } from '../keys/api-key.ts';
import type { LookupDeps } from '../owned-sandboxes.ts';
import { isAnothers } from './audit.ts';
import type { ListQuery, SandboxList } from './sandbox-list.ts';
import { newScopedRouter, type ScopedContext } from './scope.ts';
import { owningKeyOf, readScopedSandbox } from './scoped-sandboxes.ts';
import type { Watches } from './watches.ts';

const MAX_PAGE = 1000;
const MAX_WATCHED_PAGE = 200;
const MAX_SEARCH_WORDS = 10;

/** A filter. A form sends one that is not set as an empty text. */
const filter = z
  .string()
  .max(512)
  .transform((text) => text || undefined)
  .optional();

const Cursor = z
  .string()
  .regex(/^(-?\d{1,16}_[a-z0-9.-]+)?$/, 'is not the `next` of a page')
  .transform((text): SortKey | undefined => {
    const [rank, id] = text.split('_');
    return id ? [Number(rank), id] : undefined;
  });

const SandboxesQuery = z
  .object({
    search: z
      .string()
      .max(512)
      .default('')
      .transform((text) => text.toLowerCase().split(/\s+/).filter(Boolean))
      .refine((words) => words.length <= MAX_SEARCH_WORDS, `has over ${MAX_SEARCH_WORDS} words`),
    state: commaList.pipe(z.array(z.enum(SANDBOX_STATES)).max(10)).default([]),
    owner: filter,
    template: filter,
    node: filter,
    sort: z.enum(SANDBOX_SORTS).default('start'),
    order: z.enum(['asc', 'desc']).default('desc'),
    limit: z.coerce.number().int().min(1).max(MAX_PAGE).default(50),
    cursor: Cursor.optional(),
    watch: z.stringbool().default(false),
  })
  .refine(({ watch, limit }) => !watch || limit <= MAX_WATCHED_PAGE, {
    path: ['limit'],
    message: `is at most ${MAX_WATCHED_PAGE} for a watch`,
  });

export interface SandboxViewDeps extends LookupDeps, AuthenticateDeps {
  readonly sandboxList: SandboxList;
  readonly watches: Watches;
}

function parentOf(sandbox: Sandbox): SandboxDetail['parent'] {
  const [parent, grandparent] = claimOf(sandbox)?.ancestors ?? [];
  if (!parent) return undefined;
  return isCheckpointId(parent)
    ? { checkpoint: parent, sandboxId: grandparent }
    : { sandboxId: parent };
}

/** What a sandbox's own page has beyond its row. */
function detailsOf({ keyring }: LookupDeps, sandbox: Sandbox) {
  const { spec, status } = sandbox;
  const rules = readNetworkRequest(keyring, sandbox);
  return {
    metadata: claimOf(sandbox)?.metadata ?? {},
    hasMoreMetadata: undefined,
    message: (spec.paused && forcedPauseOf(sandbox)?.message) || status?.message,
    onTimeout: spec.pauseTime ? 'pause' : 'kill',
    autoResume: spec.autoPausePolicy?.resume?.onIngressTraffic !== undefined,
    network: {
      allowInternetAccess: rules?.allowInternetAccess ?? true,
      allowOut: rules?.allowOut ?? [],
      denyOut: rules?.denyOut ?? [],
      allowPublicTraffic: !hasTrafficToken(sandbox),
    },
    parent: parentOf(sandbox),
    volumeMounts: mountsOf(sandbox).map((mount) => ({
      name: mountedVolumeName(mount),
      path: mount.mountPath,
    })),
  } satisfies Partial<SandboxDetail>;
}

/** The list of sandboxes, its watch, and one of them. */
export function sandboxViewRoutes(deps: SandboxViewDeps) {
  const { sandboxList, watches } = deps;

  function watch(ctx: ScopedContext, query: ListQuery): void {
    const { scope, key } = ctx.state;
    const rights = () => JSON.stringify([ctx.state.key.team.name, ctx.state.owners.toSorted()]);
    const rightsAtStart = rights();
    const seen = scope.name === 'team' ? rightsAtStart : scope.team;
    const request = {
      name: JSON.stringify([scope.name, seen, query]),
      render: () => sandboxList.look(scope, query).page,
      team: key.team.name,
      isAdmin: isAdmin(key),
      async isAllowed() {
        await authenticate(deps)(ctx, async () => {});
        return rights() === rightsAtStart;
      },
    };
    watches.open(request, ctx.res);
    ctx.respond = false;
  }

  return newScopedRouter()
    .get('/sandboxes', async (ctx) => {
      const {
        search,
        state,
        template,
        cursor,
        watch: isWatch,
        ...rest
      } = SandboxesQuery.parse(ctx.query);
      const query = {
        ...rest,
        words: search,
        states: state,
        template: template && templateName(template),
        after: cursor,
      };
      if (isWatch && ctx.method === 'GET') watch(ctx, query);
      else ctx.body = await sandboxList.page(ctx.state.scope, query);
    })
    .get('/sandboxes/:id', async (ctx, next) => {
      // That is a route of E2B's, and no sandbox's ID.
      if (ctx.path === '/admin/sandboxes/running-counts') return next();
      const sandbox = await readScopedSandbox(deps, ctx.state.scope, ctx.params.id);
      if (sandbox.metadata.deletionTimestamp) throw sandboxNotFound(ctx.params.id, sandbox);
      ctx.body = {
        ...(await sandboxList.row(sandbox)),
        ...detailsOf(deps, sandbox),
        isOwn: !isAnothers(ctx.state, owningKeyOf(sandbox)),
      } satisfies SandboxDetail;
    });
}
