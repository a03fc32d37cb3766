// What the console's routes are given.
import type { ParameterizedContext } from 'koa';
import type { ConsoleSettings } from '../../crds/settings.ts';
import { DomainError } from '../platform/errors.ts';
import type { Upstream } from './upstream.ts';

/** All that the routes work with. None of it gives the console any right of its own. */
export interface ConsoleDeps {
  readonly settings: ConsoleSettings;
  readonly manager: Upstream;
  readonly gateway: Upstream;
  /** Random bytes that every replica has, from which the keys of sessions are derived. */
  readonly sessionSecret: Buffer;
}

/** The headers that tell the manager whose session a request is for. */
export type Credential = Readonly<Record<string, string>>;

/** What is known of a request. */
export interface ConsoleState {
  requestId: string;
  /** Fires when the browser hangs up. */
  signal: AbortSignal;
  /** Where the browser has the console. Its host has been checked. */
  origin: URL;
  /** Undefined unless the browser is signed in. */
  credential?: Credential;
}

export type ConsoleContext = ParameterizedContext<ConsoleState>;

/** The session's credential. Throws if the browser is not signed in. */
export function credentialOf({ state }: { readonly state: ConsoleState }): Credential {
  if (!state.credential) throw new DomainError('unauthorized', 'You are not signed in');
  return state.credential;
}
