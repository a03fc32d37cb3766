// The two prefixes of our own routes. `/team` shows what its caller owns, and `/admin` what every team does.
import type { Middleware } from 'koa';
import { z } from 'zod';
import { DomainError } from '../../platform/errors.ts';
import { createRouter, type RouteContext } from '../../platform/http/router.ts';
import type { RequestState } from '../e2b/router.ts';
import { isAdmin, type ApiKey, type Owners } from '../keys/api-key.ts';

/** What a request may see. */
export type Scope =
  /** The things of `owners`, which are keys of `team`. */
  | { readonly name: 'team'; readonly key: ApiKey; readonly team: string; readonly owners: Owners }
  /** Everything, or all of one team's if the query names it. */
  | { readonly name: 'admin'; readonly key: ApiKey; readonly team?: string };

export interface ScopedState extends RequestState {
  scope: Scope;
}

/** The context of a request under `/team` or `/admin`. */
export type ScopedContext<Path extends string = string> = RouteContext<ScopedState, Path>;

/** Whether a scope has something of this team and this key. */
export const isInScope = (scope: Scope, team: string | undefined, ownerId = ''): boolean =>
  scope.name === 'team' ? scope.owners.includes(ownerId) : !scope.team || scope.team === team;

/** Throws unless the key is an admin's. */
export function requireAdmin(key: ApiKey): void {
  if (isAdmin(key)) return;
  throw new DomainError('forbidden', "Only an admin can use /admin. Your team's is under /team");
}

const TeamQuery = z.object({ team: z.string().max(253).optional() });

function scopeOf(name: Scope['name'], { key, owners }: RequestState, query: unknown): Scope {
  if (name === 'admin') requireAdmin(key);
  const team = TeamQuery.parse(query).team || undefined;
  if (name === 'admin') return { name, key, team };
  if (team && team !== key.team.name) {
    throw new DomainError('forbidden', `/team shows only your own team, ${key.team.name}`);
  }
  return { name, key, team: key.team.name, owners };
}

const enter =
  (name: Scope['name']): Middleware<ScopedState> =>
  (ctx, next) => {
    ctx.state.scope = scopeOf(name, ctx.state, ctx.query);
    return next();
  };

const METHODS = ['get', 'post', 'put', 'patch', 'delete'] as const;

/**
 * A router that serves each route under `/team` and `/admin`, or only under the one that is given.
 * Paths are written without the prefix, and a handler reads `ctx.state.scope`.
 */
export function newScopedRouter(only?: Scope['name']) {
  const router = createRouter<ScopedState>();
  for (const method of METHODS) {
    const add = router[method].bind(router);
    router[method] = (paths, ...handlers) => {
      for (const name of only ? [only] : (['team', 'admin'] as const)) {
        const prefixed = [paths].flat().map((path) => `/${name}${path}`);
        add(prefixed, enter(name), ...(handlers as Middleware<ScopedState>[]));
      }
      return router;
    };
  }
  return router;
}

export type ScopedRouter = ReturnType<typeof newScopedRouter>;
