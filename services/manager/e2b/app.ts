import Koa, { type Middleware } from 'koa';
import type { CallerSecrets } from '../../domain/caller-secrets.ts';
import { withoutClientId } from '../../domain/sandbox/id.ts';
import { DomainError } from '../../platform/errors.ts';
import { jsonBody } from '../../platform/http/json-body.ts';
import { log } from '../../platform/telemetry/log.ts';
import type { ForkDeps } from '../use-cases/fork.ts';
import type { PoolDeps } from '../use-cases/pool.ts';
import type { StorageUsageDeps } from '../use-cases/storage-usage.ts';
import type { TeamActivityDeps } from '../use-cases/team-activity.ts';
import { buildViewRoutes } from '../views/builds.ts';
import { auditRoutes } from '../views/audit.ts';
import type { InUseByNode } from '../views/in-use.ts';
import { sandboxActRoutes, type SandboxActDeps } from '../views/sandbox-acts.ts';
import { sandboxViewRoutes, type SandboxViewDeps } from '../views/sandboxes.ts';
import { requireAdmin, type ScopedRouter } from '../views/scope.ts';
import { networkViewRoutes } from '../views/network.ts';
import { quotaRoutes, teamRoutes, teamSettingRoutes } from '../views/teams.ts';
import { usageViews, type UsageViewDeps } from '../views/usage.ts';
import { eventViewRoutes } from '../views/events.ts';
import { lineageRoutes } from '../views/lineage.ts';
import { overviewRoutes, type OverviewDeps } from '../views/overview.ts';
import { readingsRoutes } from '../views/readings.ts';
import { authenticate } from './authenticate.ts';
import { browserRoutes } from './browser.ts';
import { buildRoutes, uploadRoutes } from './builds.ts';
import { countCreates } from './count-creates.ts';
import { discoveryRoutes } from './discovery.ts';
import { handleErrors } from './errors.ts';
import { eventRoutes, explainEndedSandboxes } from './events.ts';
import { keyRoutes } from './keys.ts';
import { lifetimeRoutes, resumeRoutes, type LifetimeRouteDeps } from './lifetimes.ts';
import { meRoutes } from './me.ts';
import { networkRoutes } from './network.ts';
import { poolRoutes } from './pools.ts';
import { newRouter, PATH_PREFIX, type RequestState } from './router.ts';
import { sandboxRoutes, type SandboxRouteDeps } from './sandboxes.ts';
import { secretRoutes } from './secrets.ts';
import { snapshotRoutes } from './snapshots.ts';
import { teamMetricRoutes } from './team-metrics.ts';
import { identify, measureRequests, trace } from './telemetry-middleware.ts';
import { telemetryRoutes } from './telemetry.ts';
import { tagChangeRoutes, tagRoutes } from './template-tags.ts';
import { templateRoutes, type TemplateRouteDeps } from './templates.ts';
import { usageRoutes } from './usage.ts';
import { volumeContentRoutes, volumeRoutes, type VolumeRouteDeps } from './volumes.ts';
import { webhookRoutes, type WebhookRouteDeps } from './webhooks.ts';

/** All that the routes work with. Each router takes its own part of it. */
export interface ApiDeps
  extends
    SandboxActDeps,
    SandboxRouteDeps,
    SandboxViewDeps,
    ForkDeps,
    LifetimeRouteDeps,
    OverviewDeps,
    PoolDeps,
    StorageUsageDeps,
    TeamActivityDeps,
    TemplateRouteDeps,
    UsageViewDeps,
    VolumeRouteDeps,
    WebhookRouteDeps {
  readonly secrets: CallerSecrets;
  readonly inUse: InUseByNode;
}

/** Routes of E2B's that Sandbar lacks, each with the words for what is missing. */
const MISSING_FEATURES: readonly (readonly [RegExp, string])[] = [
  [
    /^\/templates\b/,
    'this route of templates: build with `Template.build` or `e2b template create`',
  ],
  [/^\/access-tokens\b/, 'making access tokens: an API key works as a bearer token'],
  [/^\/unstable\/teams\//, "a team's limits and status: see `GET /api-keys` and `GET /usage`"],
  [/^\/unstable\/sandboxes\//, "a sandbox's record: see `GET /events/sandboxes/{id}`"],
  [
    /^\/admin\/sandboxes\/running-counts$/,
    "this count of teams' sandboxes: see `GET /admin/quotas`",
  ],
  [/^\/nodes\b/, "E2B's routes for nodes: see `GET /admin/overview`, and use `kubectl`"],
  [/^\/admin\/teams\/[^/]+\/api-keys\b/, 'this route of keys: use `/api-keys` with `teamName`'],
  [
    /^\/admin\/teams\/[^/]+\/(sandboxes|builds)\b/,
    "ending all of a team's work in one call: see `GET /admin/sandboxes?team=`",
  ],
];

/** Answers every request that no route took. A missing feature is 501, since SDKs hide a 404. */
const answerUnrouted: Middleware<RequestState> = (ctx) => {
  const path = ctx.path.replace(/^\/v\d+(?=\/)/, '');
  if (/^\/admin(\/|$)/.test(path)) requireAdmin(ctx.state.key);
  const feature = MISSING_FEATURES.find(([pattern]) => pattern.test(path))?.[1];
  if (feature) throw new DomainError('unsupported', `Sandbar does not support ${feature}`);
  throw new DomainError('notFound', `Sandbar has no route ${ctx.method} ${ctx.path}`);
};

/** A path up to the end of the sandbox's ID in it. */
const UP_TO_SANDBOX_ID = /^(\/v2|\/events|\/team|\/admin)?\/(sandboxes|browser)\/[^/]+/;

/** Gives a request its signal, and takes OpenKruise's prefix and the client ID off its path. */
const prepareState: Middleware<RequestState> = (ctx, next) => {
  const hangUp = new AbortController();
  ctx.res.once('close', () => ctx.res.writableFinished || hangUp.abort());
  ctx.state.signal = hangUp.signal;

  ctx.state.prefixed = ctx.path.startsWith(`${PATH_PREFIX}/`);
  if (ctx.state.prefixed) ctx.path = ctx.path.slice(PATH_PREFIX.length);
  ctx.path = ctx.path.replace(UP_TO_SANDBOX_ID, withoutClientId);
  return next();
};

const json = jsonBody({ kibibytes: 1024 }, (message) => new DomainError('invalid', message));

/**
 * Every router: those that take no API key, and those that do. Of two that match, the first
 * answers.
 */
export const routersOf = (deps: ApiDeps) => ({
  open: [
    newRouter().get('/health', (ctx) => (ctx.body = { status: 'ok' })),
    discoveryRoutes(deps),
    resumeRoutes(deps),
    uploadRoutes(deps),
    volumeContentRoutes(deps),
  ],
  keyed: [
    telemetryRoutes(deps),
    sandboxRoutes(deps),
    lifetimeRoutes(deps),
    networkRoutes(deps),
    eventRoutes(deps),
    webhookRoutes(deps),
    secretRoutes(deps),
    tagChangeRoutes(deps),
    snapshotRoutes(deps),
    templateRoutes(deps),
    tagRoutes(deps),
    poolRoutes(deps),
    buildRoutes(deps),
    browserRoutes(deps),
    volumeRoutes(deps),
    usageRoutes(deps),
    meRoutes(deps),
    teamMetricRoutes(deps),
    ...(deps.keys ? [keyRoutes(deps.keys)] : []),
  ],
});

/** Makes each router under `/team` and `/admin`. */
export const VIEW_ROUTERS: readonly ((deps: ApiDeps) => ScopedRouter)[] = [
  // One on each line.
  usageViews,
  eventViewRoutes,
  readingsRoutes,
  overviewRoutes,
  lineageRoutes,
  networkViewRoutes,
  buildViewRoutes,
  teamRoutes,
  teamSettingRoutes,
  quotaRoutes,
  sandboxViewRoutes,
  sandboxActRoutes,
  auditRoutes,
];

/** The E2B REST API. */
export function createE2bApp(deps: ApiDeps) {
  const { open, keyed } = routersOf(deps);
  const app = new Koa<RequestState>()
    .use(identify)
    .use(prepareState)
    .use(measureRequests)
    .use(handleErrors);
  for (const router of open) app.use(router.routes());
  app
    .use(authenticate(deps))
    .use(trace)
    .use(json)
    .use(countCreates(deps.creates))
    .use(explainEndedSandboxes(deps.history));
  for (const router of keyed) app.use(router.routes());
  for (const routerOf of VIEW_ROUTERS) app.use(routerOf(deps).routes() as Middleware);
  app.on('error', (error) => log.debug({ problem: String(error) }, 'A connection broke'));
  return app.use(answerUnrouted);
}
