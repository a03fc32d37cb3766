import { z } from 'zod';
import {
  PROOF_HEADER,
  proofOf,
  RESUME_PATH,
  ResumeRequest,
} from '../../domain/sandbox/metered-resume.ts';
import { sameSecret } from '../../platform/crypto/compare.ts';
import { DomainError } from '../../platform/errors.ts';
import { retention } from '../extensions.ts';
import type { TrafficTokens } from '../traffic-tokens.ts';
import { requireAnsweringRuntime, type InspectDeps } from '../use-cases/inspect.ts';
import { setSandboxTimeout } from '../use-cases/lifetime.ts';
import {
  beginResume,
  connectSandbox,
  pauseSandbox,
  setPausedRetention,
  type ResumeDeps,
} from '../use-cases/pause.ts';
import { domainFor, refuseUnread, retentionSeconds, timeoutRule, WAIT_MS } from './fields.ts';
import { newRouter, type ApiContext, type ApiSettings } from './router.ts';
import { presentAccess } from './sandbox-info.ts';

const seconds = z.int().min(0);
const Connect = z.looseObject({ timeout: seconds.nullish(), memory: z.boolean().nullish() });
const Pause = z.looseObject({
  memory: z.boolean().nullish(),
  requireHealthyGuest: z.boolean().nullish(),
});
/** OpenKruise's header for how long a paused sandbox is kept, in both of its spellings. */
const PauseHeaders = z
  .object({
    'x-e2b-kruise-reserve-paused-sandbox-duration': retention.optional(),
    'x-e2b-kruise-reserve-paused-sandbox-for': retention.optional(),
  })
  .transform((spellings) => Object.values(spellings).find(Boolean));
const SetRetention = z.object({ pausedRetentionSeconds: retentionSeconds.nullable() });
const SetTimeout = z.object({ timeout: seconds });
const Refresh = z.object({ duration: seconds.nullish() });

/** The default timeout of each route, as at E2B. */
const CONNECT_SECONDS = 300;
const RESUME_SECONDS = 15;
const REFRESH_SECONDS = 15;

export interface LifetimeRouteDeps extends ResumeDeps, InspectDeps, ApiSettings {
  readonly trafficTokens: TrafficTokens;
}

/** Pausing and resuming sandboxes, and their timeouts. */
export function lifetimeRoutes(deps: LifetimeRouteDeps) {
  const timeoutMs = timeoutRule(deps.maxTimeoutSeconds);

  /** Answers with the running sandbox, and says whether it had to be resumed. */
  async function connect(ctx: ApiContext<'/:id'>, defaultSeconds: number): Promise<boolean> {
    const { key, signal } = ctx.state;
    const { timeout, memory, ...unread } = Connect.parse(ctx.request.body);
    refuseUnread(unread);
    const request = {
      timeoutMs: timeoutMs(timeout, defaultSeconds),
      memory: memory ?? true,
      waitMs: WAIT_MS,
    };
    const { sandbox, wasPaused } = await connectSandbox(deps, key, ctx.params.id, request, signal);
    const trafficToken = await deps.trafficTokens.issue(sandbox);
    ctx.body = {
      ...presentAccess(deps.keyring, { sandbox, trafficToken }),
      domain: domainFor(ctx.host, deps.domains),
    };
    return wasPaused;
  }

  return newRouter()
    .post(['/sandboxes/:id/connect', '/v2/sandboxes/:id/connect'], async (ctx) => {
      ctx.status = (await connect(ctx, CONNECT_SECONDS)) ? 201 : 200;
    })
    .post('/sandboxes/:id/resume', async (ctx) => {
      await connect(ctx, RESUME_SECONDS);
      ctx.status = 201;
    })
    .post('/sandboxes/:id/pause', async (ctx) => {
      const { memory, requireHealthyGuest, ...unread } = Pause.parse(ctx.request.body);
      refuseUnread(unread);
      const request = {
        memory: memory ?? true,
        retention: PauseHeaders.parse(ctx.headers),
        waitMs: WAIT_MS,
      };
      if (requireHealthyGuest) await requireAnsweringRuntime(deps, ctx.state.owners, ctx.params.id);
      await pauseSandbox(deps, ctx.state.owners, ctx.params.id, request);
      ctx.status = 204;
    })
    .put('/sandboxes/:id/paused-retention', async (ctx) => {
      const { pausedRetentionSeconds: given } = SetRetention.parse(ctx.request.body);
      await setPausedRetention(deps, ctx.state.owners, ctx.params.id, given ?? 'forever');
      ctx.status = 204;
    })
    .post('/sandboxes/:id/timeout', async (ctx) => {
      const { timeout } = SetTimeout.parse(ctx.request.body);
      const request = { timeoutMs: timeoutMs(timeout, 0), onlyLonger: false };
      await setSandboxTimeout(deps, ctx.state.owners, ctx.params.id, request);
      ctx.status = 204;
    })
    .post('/sandboxes/:id/refreshes', async (ctx) => {
      const { duration } = Refresh.parse(ctx.request.body);
      const request = { timeoutMs: timeoutMs(duration, REFRESH_SECONDS), onlyLonger: true };
      await setSandboxTimeout(deps, ctx.state.owners, ctx.params.id, request);
      ctx.status = 204;
    });
}

const PROOF_MAX_AGE_MS = 60_000;

/**
 * The route that a gateway or the controller calls when a rule wakes a sandbox whose owner may have
 * a quota. In place of an API key, it takes a MAC of its query.
 */
export const resumeRoutes = (deps: ResumeDeps) =>
  newRouter().post(RESUME_PATH, async (ctx) => {
    const { keyring } = deps;
    const { data: asked } = ResumeRequest.safeParse(ctx.query);
    const isProven =
      asked &&
      Math.abs(Date.now() - asked.sentAtMs) < PROOF_MAX_AGE_MS &&
      keyring.all.some(({ version }) => version === asked.keyVersion) &&
      sameSecret(ctx.get(PROOF_HEADER), proofOf(keyring, asked.keyVersion, ctx.querystring));
    if (!isProven) throw new DomainError('unauthorized', "This route is for Sandbar's services");

    await beginResume(deps, asked);
    ctx.status = 204;
  });
