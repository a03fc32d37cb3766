// Who a caller is, and the console's sessions.

/** A team that a caller can act in. */
export interface TeamChoice {
  readonly id: string;
  readonly name: string;
}

/** The answer to `GET /team/me`. */
export interface Me {
  readonly kind: 'key' | 'person';
  /** The owner ID of what the caller creates. */
  readonly id: string;
  /** The key's name, or the person's. */
  readonly name: string;
  readonly team: TeamChoice;
  /** The teams that `X-Team-ID` may name. A key has only its own. */
  readonly teams: readonly TeamChoice[];
  /** Whether the routes under `/admin` answer the caller. */
  readonly isAdmin: boolean;
  readonly install: {
    /** The default domain of sandboxes. It may end in a port. */
    readonly domain: string;
    readonly tls: boolean;
    /** The variables, besides `E2B_API_KEY`, that point the SDKs at this install. */
    readonly sdkEnv: Readonly<Record<string, string>>;
    /** The optional features, and whether each is on. */
    readonly features: {
      readonly volumes: boolean;
      readonly builds: boolean;
      readonly keys: boolean;
    };
  };
}

/** The answer of the console's `/session`. An API key is always a way to sign in. */
export interface SessionInfo {
  readonly signedIn: boolean;
  /** The OIDC provider, if there is one. */
  readonly oidc?: { readonly name: string };
  /** For a person: how long until the browser should call `POST /session/refresh`. */
  readonly refreshInMs?: number;
}

/** The `error_code` of the 401 for a person's token that was good until it expired. */
export const TOKEN_EXPIRED = 'token_expired';

/** The `error_code` of the 403 for a person who is not in the team, or in none. */
export const NOT_IN_TEAM = 'not_in_team';

/** Why a sign-in with the OIDC provider failed, in the `failure` of the sign-in page's address. */
export type SignInFailure = 'unavailable' | 'expired' | 'refused' | 'no-team' | 'too-large';
