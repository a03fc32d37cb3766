import Koa from 'koa';
import { log } from '../platform/telemetry/log.ts';
import { proxyApi } from './api-proxy.ts';
import { handleErrors } from './errors.ts';
import { insideRoutes } from './inside/routes.ts';
import { requireOwnHost, setSecurityHeaders } from './origin.ts';
import { servePages } from './pages.ts';
import { refuseCrossSite } from './session/cross-site.ts';
import { signInRoutes } from './session/routes.ts';
import type { ConsoleDeps, ConsoleState } from './state.ts';
import { observeRequests } from './telemetry.ts';

/** The console's routes. */
export function createConsoleApp(deps: ConsoleDeps) {
  const app = new Koa<ConsoleState>();
  app.on('error', (error) => log.debug({ problem: String(error) }, 'A connection broke'));
  app.use(observeRequests).use(setSecurityHeaders).use(handleErrors);
  app.use(requireOwnHost(deps.settings.CONSOLE_URL));

  app.use(refuseCrossSite);
  const { routers, sessions } = signInRoutes(deps);
  for (const router of routers) app.use(router.routes());
  app.use(sessions.attach);

  app.use(proxyApi(deps));
  for (const routes of insideRoutes(deps)) app.use(routes);

  return app.use(servePages(deps.settings.PAGES_DIR));
}
