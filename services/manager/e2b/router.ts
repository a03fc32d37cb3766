import { createRouter, type RouteContext } from '../../platform/http/router.ts';
import type { ApiKey, Owners } from '../keys/api-key.ts';

/** OpenKruise serves the same API under this prefix, for installs that have no wildcard domain. */
export const PATH_PREFIX = '/kruise/api';

/** What middleware learns about a request. A route that takes no API key gets only the first three. */
export interface RequestState {
  requestId: string;
  /** Fires when the caller hangs up. */
  signal: AbortSignal;
  /** Whether its path began with `PATH_PREFIX`. */
  prefixed: boolean;
  /** The caller's API key. */
  key: ApiKey;
  owners: Owners;
  /** The namespace of the key's team. An admin has none, and finds templates everywhere. */
  namespace?: string;
}

/** The context of a request to one of the API's routes. */
export type ApiContext<Path extends string = string> = RouteContext<RequestState, Path>;

/** The settings that decide what routes accept, and which addresses they give out. */
export interface ApiSettings {
  /** The domains that sandboxes are served under. The first is the default. Each may end in a port. */
  readonly domains: readonly string[];
  /** Whether the domains are served over TLS. */
  readonly tls: boolean;
  /** Where SDKs reach the manager and the gateway, if not by the domain. */
  readonly sdkUrls?: { readonly api?: string; readonly sandbox?: string };
  /** The longest timeout that a caller may give a sandbox. */
  readonly maxTimeoutSeconds: number;
}

export const newRouter = () => createRouter<RequestState>();
