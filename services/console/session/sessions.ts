import type { Middleware } from 'koa';
import type { Keyring } from '../../platform/crypto/keyring.ts';
import { HOUR_MS } from '../../platform/duration.ts';
import { log } from '../../platform/telemetry/log.ts';
import type { Me } from '../../protocol/api/session.ts';
import type { ConsoleContext, ConsoleState, Credential } from '../state.ts';
import { UpstreamError, type Upstream } from '../upstream.ts';
import { SealedCookie } from './cookie.ts';
import type { Grant } from './provider.ts';

/** How long after a sign-in its session ends. Neither use nor a refresh extends it. */
export const SESSION_MS = 12 * HOUR_MS;

interface KeySession {
  readonly kind: 'key';
  readonly endsAtMs: number;
  readonly apiKey: string;
}

export interface PersonSession {
  readonly kind: 'person';
  readonly endsAtMs: number;
  readonly grant: Grant;
  /** Unset only until the manager has named the person's first team. */
  readonly teamId?: string;
}

/** What a browser holds of a sign-in. The console stores nothing, so any replica serves it. */
export type Session = KeySession | PersonSession;

/** The headers by which the manager knows a session's caller. */
function credentialFor(session: Session): Credential {
  if (session.kind === 'key') return { 'x-api-key': session.apiKey };
  const { grant, teamId } = session;
  return { authorization: `Bearer ${grant.idToken}`, ...(teamId && { 'x-team-id': teamId }) };
}

/** Whether the manager refused a credential, as opposed to being unable to judge it. */
export const isRefusal = (error: unknown): error is UpstreamError =>
  error instanceof UpstreamError && (error.status === 401 || error.status === 403);

/** The browser's address. The last proxy wrote the last entry, and the caller any others. */
const addressOf = (ctx: ConsoleContext): string =>
  ctx.get('X-Forwarded-For').split(',').at(-1)!.trim().slice(0, 64) || ctx.ip;

/** Browsers' sessions, each in its sealed cookie. */
export class Sessions {
  readonly #cookie: SealedCookie<Session>;

  constructor(
    keyring: Keyring,
    private readonly manager: Upstream,
  ) {
    this.#cookie = new SealedCookie(keyring, 'sandbar-session', 'Strict');
  }

  of(ctx: ConsoleContext): Session | undefined {
    return this.#cookie.read(ctx);
  }

  /** Asks the manager whose session it is. Throws its refusal. */
  identify({ state }: ConsoleContext, session: Session): Promise<Me> {
    const headers = credentialFor(session);
    return this.manager.json({ path: '/team/me', headers, signal: state.signal });
  }

  /** Gives the browser a new session, if the manager takes its credential. */
  async start(ctx: ConsoleContext, session: Session): Promise<void> {
    const address = addressOf(ctx);
    const { id, name, team } = await this.identify(ctx, session).catch((error: unknown) => {
      if (isRefusal(error)) log.info({ address, problem: error.message }, 'Refused a sign-in');
      throw error;
    });
    this.save(ctx, session.kind === 'key' ? session : { ...session, teamId: team.id });
    log.info({ caller: { id, name }, team: team.name, address }, 'Signed in');
  }

  save(ctx: ConsoleContext, session: Session): void {
    this.#cookie.write(ctx, session, session.endsAtMs);
  }

  end(ctx: ConsoleContext): void {
    this.#cookie.clear(ctx);
  }

  /** Gives a request its session's credential, and cuts a stream or a terminal that outlasts the session. */
  readonly attach: Middleware<ConsoleState> = (ctx, next) => {
    const session = this.of(ctx);
    if (!session) return next();
    ctx.state.credential = credentialFor(session);
    const timer = setTimeout(() => ctx.req.socket.destroy(), session.endsAtMs - Date.now()).unref();
    ctx.res.once('close', () => clearTimeout(timer));
    return next();
  };
}
