// Why a sandbox's request is let through or stopped.

export const EXPLAINED_SCHEMES = ['http', 'https', 'tcp', 'udp'] as const;

/** The query of `GET S/sandboxes/{id}/network/explain`. */
export interface ExplainQuery {
  /** A name or an address. */
  readonly host: string;
  readonly port: number;
  /** @default 'http' on port 80, 'https' on 443, and otherwise 'tcp' */
  readonly scheme?: (typeof EXPLAINED_SCHEMES)[number];
  /** @default 'GET' */
  readonly method?: string;
  /** With its query. @default '/' */
  readonly path?: string;
}

/** Whether a request passes, and why. */
export interface NetworkExplanation {
  readonly passes: boolean;
  /** The rule that decides. */
  readonly by: string;
  readonly notes: readonly string[];
  /** What the host was taken to be. Absent if it has no address that the caller may know. */
  readonly address?: string;
}

/** For each URL scheme, the kind of traffic and its usual port. */
const SCHEMES = new Map<string, [NonNullable<ExplainQuery['scheme']>, number?]>([
  ['http:', ['http', 80]],
  ['ws:', ['http', 80]],
  ['https:', ['https', 443]],
  ['wss:', ['https', 443]],
  ['tcp:', ['tcp']],
  ['udp:', ['udp']],
]);

export const DESTINATION_HINT =
  'Give a URL such as https://host/path, tcp://host:22 or udp://host:53.';

/** Where a URL leads. Undefined unless it has a known scheme, a host and a port. */
export function destinationOf(text: string): Required<Omit<ExplainQuery, 'method'>> | undefined {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  const [scheme, usualPort] = SCHEMES.get(url?.protocol ?? '') ?? [];
  const port = Number(url?.port) || usualPort;
  if (!url?.hostname || !scheme || !port) return undefined;
  const host = url.hostname.replace(/^\[(.*)\]$/, '$1');
  return { scheme, host, port, path: (url.pathname || '/') + url.search };
}
