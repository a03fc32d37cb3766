// Which of the manager's routes a browser may call, and what it must not see of their replies.

/** Routes that pass. */
interface ApiRoute {
  readonly path: RegExp;
  /** Fields of their replies that hold a credential. */
  readonly hidden?: readonly string[];
}

const SANDBOX_TOKENS = ['envdAccessToken', 'trafficAccessToken', 'trafficAccessTokenExpiration'];

/**
 * A route that is not listed is refused, so that a new one cannot hand a credential to a page. Left
 * out on purpose are `/api-keys/compatible`, which repeats the caller's key, the routes that make
 * tokens and upload tickets, and the content of volumes and browsers.
 */
const API_ROUTES: readonly ApiRoute[] = [
  { path: /^\/(team|admin)\/(?!sandboxes\/[^/]+\/access$)/i },
  { path: /^(\/v2)?\/sandboxes(\/[^/]+(\/(connect|resume|fork))?)?$/, hidden: SANDBOX_TOKENS },
  { path: /^(\/v2)?\/sandboxes\/[^/]+\/(pause|paused-retention|timeout|network|snapshots)$/ },
  { path: /^(\/v2)?\/sandboxes\/[^/]+\/(logs|metrics)$/ },
  { path: /^(\/v[23])?\/templates(\/[^/]+(\/(builds|pool|tags)(\/.+)?)?)?$/ },
  { path: /^\/volumes(\/[^/]+)?$/, hidden: ['token'] },
  { path: /^\/api-keys(\/[\da-f-]{36}(\/rotate)?)?$/ },
  { path: /^\/teams$/, hidden: ['apiKey'] },
  { path: /^\/teams\/[^/]+\/metrics(\/max)?$/ },
  { path: /^\/(snapshots|default-templates|usage)$/ },
  { path: /^\/events\/sandboxes(\/[^/]+)?$/ },
];

/** Segments that every parser reads alike: none is empty or only dots. */
const PLAIN_PATH = /^(\/(?!\.+(\/|$))[\w.~%:@!*'()-]+)+$/;

/** The rule for a path of the manager's, or undefined if browsers may not call it. */
export const apiRouteFor = (path: string): ApiRoute | undefined =>
  PLAIN_PATH.test(path) ? API_ROUTES.find((route) => route.path.test(path)) : undefined;

/** A reply without the `hidden` fields. Its `metadata` stays whole, since users choose those names. */
export function withoutFields(value: unknown, hidden: readonly string[]): unknown {
  if (Array.isArray(value)) return value.map((item) => withoutFields(item, hidden));
  if (typeof value !== 'object' || value === null) return value;
  return Object.fromEntries(
    Object.entries(value)
      .filter(([name]) => !hidden.includes(name))
      .map(([name, field]) => [name, name === 'metadata' ? field : withoutFields(field, hidden)]),
  );
}
