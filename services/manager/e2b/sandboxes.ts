import { z } from 'zod';
import { revocationPatch } from '../../domain/tokens/revocation.ts';
import { hasTrafficToken } from '../../domain/tokens/traffic.ts';
import { DomainError } from '../../platform/errors.ts';
import { AbandonedClaims } from '../abandoned-claims.ts';
import type { Idempotency, IdempotentWork } from '../idempotency.ts';
import { readLiveSandbox, updateLiveSandbox } from '../owned-sandboxes.ts';
import { checkNetworkRequest } from '../use-cases/check-network.ts';
import { createSandbox, recoverSandbox, type CreateDeps } from '../use-cases/create.ts';
import { killOwnSandbox } from '../use-cases/lifetime.ts';
import { countRunningSandboxes, listSandboxes, type SandboxQuery } from '../use-cases/list.ts';
import { resolveVolumeMounts } from '../volumes/volumes.ts';
import { domainFor, templateName, timeoutRule } from './fields.ts';
import { CREATE_RULES, readNewSandbox } from './new-sandbox.ts';
import { commaList, Paging, setNextToken } from './paging.ts';
import { newRouter, type ApiContext, type ApiSettings } from './router.ts';
import {
  presentAccess,
  presentListed,
  presentSandbox,
  presentTrafficToken,
} from './sandbox-info.ts';

/** SDKs encode each key and value once more than the form does. Other clients may not have. */
function decodeOnce(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** Reads a list's `metadata` parameter, which is itself a query string. */
export const parseMetadataFilter = (text: string): [string, string][] =>
  [...new URLSearchParams(text)].map(([key, value]) => [decodeOnce(key), decodeOnce(value)]);

/** The query of a list of sandboxes. */
export const ListQuery = z
  .object({
    metadata: z.string().default('').transform(parseMetadataFilter),
    state: commaList.pipe(z.array(z.enum(['running', 'paused']))).default([]),
    template: z.string().transform(templateName).optional(),
    startedAfter: z.iso.datetime({ offset: true }).transform(Date.parse).optional(),
    order: z.enum(['asc', 'desc']).default('desc'),
    ...Paging.shape,
  })
  .transform(({ nextToken, ...rest }): SandboxQuery => ({ ...rest, after: nextToken }));

const IdempotencyKey = z.object({ 'idempotency-key': z.string().min(1).max(255).optional() });

const hasNoTrafficToken = () =>
  new DomainError('conflict', "The sandbox's ports are public, so it has no traffic token");

export interface SandboxRouteDeps extends CreateDeps, ApiSettings {
  readonly idempotency: Idempotency;
}

/** Creating, listing, reading and killing sandboxes. */
export function sandboxRoutes(deps: SandboxRouteDeps) {
  const { sandboxes, keyring, idempotency, trafficTokens, domains } = deps;
  const timeoutMs = timeoutRule(deps.maxTimeoutSeconds);
  const abandoned = new AbandonedClaims(sandboxes);

  const create = (version: keyof typeof CREATE_RULES) => async (ctx: ApiContext) => {
    const { key, namespace, signal } = ctx.state;
    const { body } = ctx.request;
    const rules = CREATE_RULES[version];
    const { volumeMounts, ...asked } = readNewSandbox(body, rules, timeoutMs, Date.now());
    const named = await resolveVolumeMounts(deps.volumes, key, volumeMounts);
    // Mounts that are left undefined are those of the snapshot.
    const mounts = named.length > 0 ? [...(asked.mounts ?? []), ...named] : asked.mounts;
    const request = { ...asked, mounts, owner: key.id, namespace };
    if (request.network) await checkNetworkRequest(deps, request.network, request);
    const idempotencyKey = IdempotencyKey.parse(ctx.headers)['idempotency-key'];

    // The work includes presenting, since a repeat gets the very answer that was stored.
    const work: IdempotentWork<object> = {
      run: async (id, stop) =>
        presentAccess(keyring, await createSandbox(deps, key, { ...request, id }, stop)),
      async recover(id, stop) {
        const recovered = await recoverSandbox(deps, { ...request, id }, stop);
        return recovered && presentAccess(keyring, recovered);
      },
    };
    const answer = await (idempotencyKey
      ? idempotency.once(`${key.id}/${idempotencyKey}`, { version, body }, work, signal)
      : abandoned.guard((id) => work.run(id, signal)));
    ctx.body = { ...answer, domain: domainFor(ctx.host, domains) };
    ctx.status = 201;
  };

  return newRouter()
    .post('/sandboxes', create('v1'))
    .post('/v2/sandboxes', create('v2'))
    .get('/sandboxes', (ctx) => {
      const query = { ...ListQuery.parse(ctx.query), state: ['running' as const], limit: Infinity };
      const { items } = listSandboxes(sandboxes, ctx.state.owners, query, Date.now());
      ctx.body = items.map(presentListed);
    })
    .get('/v2/sandboxes', (ctx) => {
      const { owners } = ctx.state;
      const query = ListQuery.parse(ctx.query);
      const now = Date.now();
      const { items, next } = listSandboxes(sandboxes, owners, query, now);
      ctx.set('X-Total-Running', `${countRunningSandboxes(sandboxes, owners, query, now)}`);
      setNextToken(ctx, next);
      ctx.body = items.map(presentListed);
    })
    .get('/sandboxes/:id', async (ctx) => {
      const sandbox = await readLiveSandbox(deps, ctx.state.owners, ctx.params.id);
      ctx.body = { ...presentSandbox(keyring, sandbox), domain: domainFor(ctx.host, domains) };
    })
    .post('/sandboxes/:id/traffic-access-token', async (ctx) => {
      const sandbox = await readLiveSandbox(deps, ctx.state.owners, ctx.params.id);
      const token = await trafficTokens.issue(sandbox);
      if (!token) throw hasNoTrafficToken();
      ctx.body = presentTrafficToken(token);
    })
    .delete('/sandboxes/:id/traffic-access-token', async (ctx) => {
      const sandbox = await readLiveSandbox(deps, ctx.state.owners, ctx.params.id);
      if (!hasTrafficToken(sandbox)) throw hasNoTrafficToken();
      await updateLiveSandbox(deps, sandbox, (current) => revocationPatch(current, Date.now()));
      ctx.status = 204;
    })
    .delete('/sandboxes/:id', async (ctx) => {
      await killOwnSandbox(deps, ctx.state.owners, ctx.params.id);
      ctx.status = 204;
    });
}
