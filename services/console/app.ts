import Koa, { type Middleware } from 'koa';
import { log } from '../platform/telemetry/log.ts';
import { proxyApi } from './api-proxy.ts';
import { handleErrors } from './errors.ts';
import { requireOwnHost, setSecurityHeaders } from './origin.ts';
import { servePages } from './pages.ts';
import type { ConsoleDeps, ConsoleState } from './state.ts';
import { observeRequests } from './telemetry.ts';

/** The console's routes. `signIn` finds a request's credential. */
export function createConsoleApp(deps: ConsoleDeps, signIn?: Middleware<ConsoleState>) {
  const app = new Koa<ConsoleState>();
  app.on('error', (error) => log.debug({ problem: String(error) }, 'A connection broke'));
  app.use(observeRequests).use(setSecurityHeaders).use(handleErrors);
  app.use(requireOwnHost(deps.settings.CONSOLE_URL));

  if (signIn) app.use(signIn);

  app.use(proxyApi(deps));

  return app.use(servePages(deps.settings.PAGES_DIR));
}
