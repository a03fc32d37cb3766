import type { Me } from '../../protocol/api/session.ts';
import { isAdmin } from '../keys/api-key.ts';
import { newRouter, type ApiSettings } from './router.ts';

/** The settings, and the optional features, each of which is undefined when it is off. */
type MeRouteDeps = ApiSettings & Partial<Record<keyof Me['install']['features'], object>>;

function sdkEnvOf(domain: string, { tls, sdkUrls }: Pick<ApiSettings, 'tls' | 'sdkUrls'>) {
  // The SDKs assume TLS unless they are given URLs.
  const api = sdkUrls?.api ?? (tls ? undefined : `http://api.${domain}`);
  const sandbox = sdkUrls?.sandbox ?? (tls ? undefined : `http://${domain}`);
  return {
    E2B_DOMAIN: domain,
    ...(api && { E2B_API_URL: api, E2B_VOLUME_API_URL: api }),
    ...(sandbox && { E2B_SANDBOX_URL: sandbox }),
  };
}

/** Tells a caller who it is, and what the install offers. */
export const meRoutes = ({ domains, tls, sdkUrls, volumes, builds, keys }: MeRouteDeps) =>
  newRouter().get('/team/me', (ctx) => {
    const { key } = ctx.state;
    const domain = domains[0]!;
    const features = { volumes: !!volumes, builds: !!builds, keys: !!keys };
    ctx.body = {
      kind: key.isPerson ? 'person' : 'key',
      id: key.id,
      name: key.name,
      team: key.team,
      teams: key.teams ?? [key.team],
      isAdmin: isAdmin(key),
      install: { domain, tls, sdkEnv: sdkEnvOf(domain, { tls, sdkUrls }), features },
    } satisfies Me;
  });
