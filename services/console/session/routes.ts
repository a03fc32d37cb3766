import type { Middleware } from 'koa';
import { z } from 'zod';
import { Keyring } from '../../platform/crypto/keyring.ts';
import { DomainError } from '../../platform/errors.ts';
import { jsonBody } from '../../platform/http/json-body.ts';
import { createRouter } from '../../platform/http/router.ts';
import { log } from '../../platform/telemetry/log.ts';
import type { Me, SessionInfo } from '../../protocol/api/session.ts';
import type { ConsoleContext, ConsoleDeps, ConsoleState } from '../state.ts';
import { UpstreamError } from '../upstream.ts';
import { SignInAttempts } from './attempts.ts';
import { credentialFor, SESSION_MS, Sessions, type Session } from './sessions.ts';

const KeySignIn = z.object({
  apiKey: z
    .string()
    .trim()
    .regex(/^[ -~]{1,2048}$/, 'is not an API key'),
});

const json = jsonBody({ kibibytes: 16 }, (message) => new DomainError('invalid', message));

/** The browser's address. The last proxy wrote the last entry, and the caller any others. */
const addressOf = (ctx: ConsoleContext): string =>
  ctx.get('X-Forwarded-For').split(',').at(-1)!.trim().slice(0, 64) || ctx.ip;

const isRefusal = (error: unknown): boolean =>
  error instanceof UpstreamError && (error.status === 401 || error.status === 403);

/** Gives a request its session's credential, and cuts a stream or a terminal that outlasts the session. */
const useSession =
  (sessions: Sessions): Middleware<ConsoleState> =>
  (ctx, next) => {
    const session = sessions.of(ctx);
    if (!session) return next();
    ctx.state.credential = credentialFor(session);
    const timer = setTimeout(() => ctx.req.socket.destroy(), session.endsAtMs - Date.now()).unref();
    ctx.res.once('close', () => clearTimeout(timer));
    return next();
  };

/** The routes under `/session`, and the middleware that gives later routes the session's credential. */
export function signInRoutes({ manager, sessionSecret }: ConsoleDeps) {
  const sessions = new Sessions(new Keyring({ v1: sessionSecret }));
  const attempts = new SignInAttempts();

  const identify = (ctx: ConsoleContext, session: Session) =>
    manager.json<Me>({
      path: '/team/me',
      headers: credentialFor(session),
      signal: ctx.state.signal,
    });

  const present = (session?: Session): SessionInfo => ({ signedIn: !!session });

  const router = createRouter<ConsoleState>()
    .get('/session', async (ctx) => {
      let session = sessions.of(ctx);
      try {
        if (session) await identify(ctx, session);
      } catch (error) {
        if (!isRefusal(error)) throw error;
        sessions.end(ctx);
        session = undefined;
      }
      ctx.body = present(session);
    })
    .post('/session', json, async (ctx) => {
      const session = { ...KeySignIn.parse(ctx.request.body), endsAtMs: Date.now() + SESSION_MS };
      const address = addressOf(ctx);
      const forgive = attempts.begin(address, Date.now());
      const me = await identify(ctx, session).catch((error: unknown) => {
        if (isRefusal(error)) log.info({ address }, 'Refused a sign-in');
        else forgive();
        throw error;
      });
      forgive();
      log.info({ keyId: me.id, team: me.team.name, address }, 'Signed in');
      sessions.save(ctx, session);
      ctx.body = present(session);
    })
    .delete('/session', (ctx) => {
      sessions.end(ctx);
      ctx.status = 204;
    });

  return { router, useSession: useSession(sessions) };
}
