import type { Keyring } from '../../platform/crypto/keyring.ts';
import { HOUR_MS } from '../../platform/duration.ts';
import type { ConsoleContext, Credential } from '../state.ts';
import { SealedCookie } from './cookie.ts';

/** How long after a sign-in its session ends. Neither use nor a refresh extends it. */
export const SESSION_MS = 12 * HOUR_MS;

/** What a browser holds of a sign-in. The console stores nothing, so any replica serves it. */
export interface Session {
  readonly endsAtMs: number;
  readonly apiKey: string;
}

/** The headers by which the manager knows a session's caller. */
export const credentialFor = (session: Session): Credential => ({ 'x-api-key': session.apiKey });

/** Browsers' sessions, each in its sealed cookie. */
export class Sessions {
  readonly #cookie: SealedCookie<Session>;

  constructor(keyring: Keyring) {
    this.#cookie = new SealedCookie(keyring, 'sandbar-session', 'Strict');
  }

  of(ctx: ConsoleContext): Session | undefined {
    return this.#cookie.read(ctx);
  }

  save(ctx: ConsoleContext, session: Session): void {
    this.#cookie.write(ctx, session, session.endsAtMs);
  }

  end(ctx: ConsoleContext): void {
    this.#cookie.clear(ctx);
  }
}
