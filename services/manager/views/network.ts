import { z } from 'zod';
import { normalizeHost } from '../../domain/network/hosts.ts';
import { EXPLAINED_SCHEMES } from '../../protocol/api/network.ts';
import type { LookupDeps } from '../owned-sandboxes.ts';
import { explainNetwork, type ExplainDeps } from '../use-cases/explain-network.ts';
import { newScopedRouter } from './scope.ts';
import { readScopedSandbox } from './scoped-sandboxes.ts';

const SCHEME_BY_PORT: Partial<Record<number, 'http' | 'https'>> = { 80: 'http', 443: 'https' };

const ExplainQuery = z.object({
  host: z.string().transform(normalizeHost).pipe(z.string('must be a host name or an IP address')),
  port: z.coerce.number().int().min(1).max(65_535),
  scheme: z.enum(EXPLAINED_SCHEMES).optional(),
  method: z
    .string()
    .regex(/^[a-z-]{1,32}$/i, 'must be an HTTP method')
    .toUpperCase()
    .default('GET'),
  path: z.string().startsWith('/').max(8192).default('/'),
});

export const networkViewRoutes = (deps: ExplainDeps & LookupDeps) =>
  newScopedRouter().get('/sandboxes/:id/network/explain', async (ctx) => {
    const { scope } = ctx.state;
    const sandbox = await readScopedSandbox(deps, scope, ctx.params.id);
    const { host, port, scheme, method, path } = ExplainQuery.parse(ctx.query);
    const request = {
      scheme: scheme ?? SCHEME_BY_PORT[port] ?? 'tcp',
      host,
      port,
      method,
      target: path,
      headers: new Map([['host', host]]),
    } as const;
    ctx.body = await explainNetwork(deps, sandbox, { request, seesAll: scope.name === 'admin' });
  });
