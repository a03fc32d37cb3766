import type { Me } from '../../protocol/api/session.ts';
import { isAdmin } from '../keys/api-key.ts';
import { newRouter, type ApiSettings } from './router.ts';

/** The settings, and the optional features, each of which is undefined when it is off. */
type MeRouteDeps = ApiSettings & Partial<Record<keyof Me['install']['features'], object>>;

/** Tells a caller who it is, and what the install offers. */
export const meRoutes = ({ domains, tls, volumes, builds, keys }: MeRouteDeps) =>
  newRouter().get('/team/me', (ctx) => {
    const { key } = ctx.state;
    const features = { volumes: !!volumes, builds: !!builds, keys: !!keys };
    ctx.body = {
      kind: 'key',
      id: key.id,
      name: key.name,
      team: key.team,
      teams: [key.team],
      isAdmin: isAdmin(key),
      install: { domain: domains[0]!, tls, features },
    } satisfies Me;
  });
