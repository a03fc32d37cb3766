// The two pages that a person's browser passes through on its way to the provider and back.
import type { Middleware } from 'koa';
import type { Keyring } from '../../platform/crypto/keyring.ts';
import { DomainError } from '../../platform/errors.ts';
import { createRouter } from '../../platform/http/router.ts';
import { log } from '../../platform/telemetry/log.ts';
import type { SignInFailure } from '../../protocol/api/session.ts';
import type { ConsoleContext, ConsoleState } from '../state.ts';
import { UpstreamError } from '../upstream.ts';
import { SealedCookie } from './cookie.ts';
import { CALLBACK_PATH } from './cross-site.ts';
import type { FlowSecrets, Provider } from './provider.ts';
import { returnAddress } from './return-address.ts';
import { SESSION_MS, type Sessions } from './sessions.ts';

/** How long a person may take at the provider. */
const FLOW_MS = 15 * 60_000;
/** The manager takes 16 KiB of headers. */
export const MAX_TOKEN_BYTES = 15_000;

/** A sign-in that is under way. */
interface Flow extends FlowSecrets {
  readonly returnTo: string;
}

function failureOf(error: unknown): SignInFailure {
  if (error instanceof UpstreamError && error.status === 403) return 'no-team';
  if (error instanceof UpstreamError) return error.status === 401 ? 'refused' : 'unavailable';
  if (!(error instanceof DomainError)) throw error;
  if (error.code === 'tooLarge') return 'too-large';
  return error.code === 'unavailable' ? 'unavailable' : 'refused';
}

/** Sends the browser to the sign-in page. That has the words for each failure, so no link can put others there. */
function fail(ctx: ConsoleContext, failure: SignInFailure, returnTo = '/'): void {
  ctx.redirect(`/sign-in?${new URLSearchParams({ failure, return: returnTo })}`);
}

/** The routes that start and finish a sign-in with the provider. */
export function oidcRoutes(provider: Provider, sessions: Sessions, keyring: Keyring) {
  // Lax, since the browser comes back from another site.
  const flows = new SealedCookie<Flow>(keyring, 'sandbar-sign-in', 'Lax');

  const begin: Middleware<ConsoleState> = async (ctx) => {
    const { origin } = ctx.state.origin;
    const returnTo = returnAddress(ctx.query.return, origin);
    try {
      const { url, secrets } = await provider.begin(origin + CALLBACK_PATH);
      flows.write(ctx, { ...secrets, returnTo }, Date.now() + FLOW_MS);
      ctx.redirect(url.href);
    } catch (error) {
      fail(ctx, failureOf(error), returnTo);
    }
  };

  const finish: Middleware<ConsoleState> = async (ctx) => {
    const flow = flows.read(ctx);
    // Any site can send a browser here. That must not spoil a sign-in that is under way.
    if (!flow || ctx.query.state !== flow.state) return fail(ctx, 'expired');
    flows.clear(ctx);
    try {
      const callbackUrl = new URL(CALLBACK_PATH + ctx.search, ctx.state.origin);
      const grant = await provider.finish(callbackUrl, flow);
      if (grant.idToken.length > MAX_TOKEN_BYTES) {
        log.warn({ bytes: grant.idToken.length }, "A person's token is too large");
        return fail(ctx, 'too-large', flow.returnTo);
      }
      const endsAtMs = Math.min(
        Date.now() + SESSION_MS,
        grant.refreshToken ? Infinity : grant.expiresAtMs,
      );
      await sessions.start(ctx, { kind: 'person', grant, endsAtMs });
      ctx.redirect(flow.returnTo);
    } catch (error) {
      fail(ctx, failureOf(error), flow.returnTo);
    }
  };

  return createRouter<ConsoleState>().get('/session/oidc', begin).get(CALLBACK_PATH, finish);
}
