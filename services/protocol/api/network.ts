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
