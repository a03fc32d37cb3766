import type { Context, Middleware } from 'koa';
import { DomainError } from '../../platform/errors.ts';
import { ADMIN_KEY, namespaceOf, ownersOf, type ApiKey } from '../keys/api-key.ts';
import type { ApiKeys } from '../keys/api-keys.ts';
import type { RequestLimiter } from '../request-limiter.ts';
import type { RequestState } from './router.ts';

export interface AuthenticateDeps {
  /** Undefined when auth is off. */
  readonly keys?: ApiKeys;
  readonly limiter: RequestLimiter;
}

/**
 * The secret of the caller's API key, or an empty text. `X-API-Key` wins over a bearer token: older
 * SDKs send both, and the token may be one that was left in their environment.
 */
export const givenSecretOf = (ctx: Pick<Context, 'get'>): string =>
  ctx.get('X-API-Key') || (/^Bearer +(\S.*)$/i.exec(ctx.get('Authorization'))?.[1] ?? '');

/** Throws unless `teamId` is the key's own team's. `source` is where the request named it. */
export function requireOwnTeam({ team }: ApiKey, teamId: string, source: string): void {
  if (teamId.toLowerCase() === team.id.toLowerCase()) return;
  const message = `${source} is not the ID of this API key's team, ${team.name}, which is ${team.id}`;
  throw new DomainError('forbidden', message);
}

/**
 * Finds the caller's API key or the person who calls, and counts the request against its limit. With
 * auth off, every caller is the admin.
 */
export const authenticate =
  ({ keys, limiter }: AuthenticateDeps): Middleware<RequestState> =>
  async (ctx, next) => {
    const given = givenSecretOf(ctx);
    if (keys && !given) {
      const message = 'The X-API-Key header is missing, and there is no bearer token in its place';
      throw new DomainError('unauthorized', message);
    }
    const teamId = ctx.get('X-Team-ID');
    const key = (await keys?.authenticate(given, teamId)) ?? ADMIN_KEY;
    if (teamId && !key.isPerson) requireOwnTeam(key, teamId, 'X-Team-ID');
    // Before anything can have a person as its owner, or that would pass for a deleted key's.
    if (key.isPerson && !['GET', 'HEAD'].includes(ctx.method)) await keys?.people?.record(key);
    Object.assign(ctx.state, { key, owners: ownersOf(key), namespace: namespaceOf(key) });
    await limiter.during(key, next);
  };
