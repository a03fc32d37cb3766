import { z } from 'zod';
import { Keyring } from '../../platform/crypto/keyring.ts';
import { DomainError } from '../../platform/errors.ts';
import { jsonBody } from '../../platform/http/json-body.ts';
import { createRouter } from '../../platform/http/router.ts';
import { TOKEN_EXPIRED, type SessionInfo } from '../../protocol/api/session.ts';
import type { ConsoleContext, ConsoleDeps, ConsoleState } from '../state.ts';
import { oidcRoutes } from './oidc-routes.ts';
import { Provider } from './provider.ts';
import { isRefusal, SESSION_MS, Sessions, type Session } from './sessions.ts';

/** The part of a token's life after which it is refreshed. */
const REFRESH_AFTER = 0.75;

const KeySignIn = z.object({
  apiKey: z
    .string()
    .trim()
    .regex(/^[ -~]{1,2048}$/, 'is not an API key'),
});
const TeamChange = z.object({ team: z.string().regex(/^[\w-]{1,63}$/, 'is not a team') });

const json = jsonBody({ kibibytes: 16 }, (message) => new DomainError('invalid', message));

/** How long until a session's token should be refreshed. Undefined if it cannot be. */
function refreshInMs(session?: Session): number | undefined {
  if (session?.kind !== 'person' || !session.grant.refreshToken) return undefined;
  const { issuedAtMs, expiresAtMs } = session.grant;
  const dueAtMs = issuedAtMs + (expiresAtMs - issuedAtMs) * REFRESH_AFTER;
  return Math.max(0, Math.ceil(dueAtMs - Date.now()));
}

/** The routers of `/session`, and the sessions that they make. */
export function signInRoutes({ settings, manager, sessionSecret }: ConsoleDeps) {
  const keyring = new Keyring({ v1: sessionSecret });
  const sessions = new Sessions(keyring, manager);
  const files = { caFile: settings.SIGN_IN_CA_FILE, secretFile: settings.SIGN_IN_SECRET_FILE };
  const provider = settings.SIGN_IN && new Provider(settings.SIGN_IN, files);

  const present = (session?: Session): SessionInfo => ({
    signedIn: !!session,
    oidc: provider && { name: provider.settings.name },
    refreshInMs: refreshInMs(session),
  });

  function requireSession(ctx: ConsoleContext): Session {
    const session = sessions.of(ctx);
    if (!session) throw new DomainError('unauthorized', 'You are not signed in');
    return session;
  }

  /** The request's session, unless the manager no longer takes it and a refresh would not help. */
  async function confirmed(ctx: ConsoleContext): Promise<Session | undefined> {
    const session = sessions.of(ctx);
    try {
      if (session) await sessions.identify(ctx, session);
    } catch (error) {
      if (!isRefusal(error)) throw error;
      if (error.reason === TOKEN_EXPIRED && refreshInMs(session) === 0) return session;
      sessions.end(ctx);
      return undefined;
    }
    return session;
  }

  /**
   * Only a page asks for this, and its tabs take turns. If any request refreshed, several replicas
   * would spend one refresh token at once, which many providers take for theft.
   */
  async function refresh(ctx: ConsoleContext): Promise<Session> {
    const session = requireSession(ctx);
    if (!provider || session.kind !== 'person' || refreshInMs(session) !== 0) return session;
    try {
      const grant = await provider.refresh(session.grant);
      const refreshed = { ...session, grant };
      sessions.save(ctx, refreshed);
      return refreshed;
    } catch (error) {
      if (error instanceof DomainError && error.code === 'unauthorized') sessions.end(ctx);
      throw error;
    }
  }

  const router = createRouter<ConsoleState>()
    .get('/session', async (ctx) => {
      ctx.body = present(await confirmed(ctx));
    })
    .post('/session', json, async (ctx) => {
      const { apiKey } = KeySignIn.parse(ctx.request.body);
      const session = { kind: 'key', apiKey, endsAtMs: Date.now() + SESSION_MS } as const;
      await sessions.start(ctx, session);
      ctx.body = present(session);
    })
    .patch('/session', json, async (ctx) => {
      const session = requireSession(ctx);
      if (session.kind === 'key') throw new DomainError('invalid', 'An API key has only one team');
      const changed = { ...session, teamId: TeamChange.parse(ctx.request.body).team };
      await sessions.identify(ctx, changed);
      sessions.save(ctx, changed);
      ctx.body = present(changed);
    })
    .post('/session/refresh', async (ctx) => {
      ctx.body = present(await refresh(ctx));
    })
    .delete('/session', (ctx) => {
      const session = sessions.of(ctx);
      const token = session?.kind === 'person' ? session.grant.refreshToken : undefined;
      // A provider that is down must not keep anyone from signing out. Its failure is logged.
      if (token) provider?.revoke(token).catch(() => {});
      sessions.end(ctx);
      ctx.status = 204;
    });

  return {
    sessions,
    routers: [router, ...(provider ? [oidcRoutes(provider, sessions, keyring)] : [])],
  };
}
