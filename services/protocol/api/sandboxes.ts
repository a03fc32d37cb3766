// The sandboxes of `/team` and `/admin`, and the record of what operators did to them.

/** One page of a list. */
export interface Page<Item> {
  readonly items: readonly Item[];
  /** How many items match, over all pages. */
  readonly total?: number;
  /** The `cursor` of the next page, if there is one. */
  readonly next?: string;
}

/** The states that a list shows. `ended` is a Sandbox that has failed or exited, and is still there. */
export const SANDBOX_STATES = ['starting', 'running', 'paused', 'ended'] as const;
export type SandboxState = (typeof SANDBOX_STATES)[number];

export const SANDBOX_SORTS = ['start', 'cpu', 'memory', 'disk'] as const;
export type SandboxSort = (typeof SANDBOX_SORTS)[number];

/** Amounts of what a sandbox takes from its node. One that is not known is absent. */
export interface Amounts {
  readonly cpuMillicores?: number;
  readonly memoryBytes?: number;
  readonly diskBytes?: number;
}

/** A sandbox as `GET /team/sandboxes` and `GET /admin/sandboxes` list it. */
export interface SandboxRow {
  readonly id: string;
  /** Of its Sandbox object. */
  readonly namespace: string;
  readonly name: string;
  readonly team: string;
  /** Absent if it was claimed through Kubernetes. The name is absent once the key is deleted. */
  readonly owner?: { readonly id: string; readonly name?: string };
  /** Empty for a Sandbox that was written by hand. */
  readonly template: string;
  readonly state: SandboxState;
  /** Only while it is paused, and once the pause has reached a depth. */
  readonly pauseDepth?: 'Frozen' | 'Hibernated' | 'Stopped';
  /** Absent while it has no pod. */
  readonly node?: string;
  readonly startedAt: string;
  /** When it times out or, while it is paused, is deleted. Absent if never. */
  readonly deadline?: string;
  readonly metadata: Readonly<Record<string, string>>;
  /** Set if the row leaves out pairs beyond 4,096 characters. `GET S/sandboxes/{id}` has all. */
  readonly hasMoreMetadata?: true;
  /** As its node's agent measures it. */
  readonly inUse: Amounts;
  readonly limits: Amounts;
}

/** The query of `GET S/sandboxes`. With `watch=true`, each server-sent `message` is a whole page. */
export interface SandboxListQuery {
  /** Words that must each be part of the ID, name, template, owner or metadata (`key=value`). */
  readonly search?: string;
  /** One state, or several joined by commas. */
  readonly state?: string;
  readonly team?: string;
  /** A key's ID or name. */
  readonly owner?: string;
  readonly template?: string;
  readonly node?: string;
  /** @default 'start' */
  readonly sort?: SandboxSort;
  /** @default 'desc' */
  readonly order?: 'asc' | 'desc';
  /** At most 1,000, and 200 for a watch. @default 50 */
  readonly limit?: number;
  readonly cursor?: string;
}

export interface SandboxPage extends Page<SandboxRow> {
  readonly total: number;
}

/** `GET S/sandboxes/{id}`. */
export interface SandboxDetail extends SandboxRow {
  /** Why it has ended, cannot start, or was paused though nobody asked. */
  readonly message?: string;
  readonly onTimeout: 'kill' | 'pause';
  /** Whether a request wakes it. */
  readonly autoResume: boolean;
  /** Whether the caller may also use it through E2B's routes, as for a fork or a snapshot. */
  readonly isOwn: boolean;
  readonly network: {
    readonly allowInternetAccess: boolean;
    readonly allowOut: readonly string[];
    readonly denyOut: readonly string[];
    /** Whether its ports are open without a traffic token. */
    readonly allowPublicTraffic: boolean;
  };
  /** For a fork, its source. For a clone, its snapshot's ID, and the sandbox which that was taken of. */
  readonly parent?: { readonly checkpoint?: string; readonly sandboxId?: string };
  readonly volumeMounts: readonly { readonly name: string; readonly path: string }[];
}

export const ACCESS_PURPOSES = [
  'shell',
  'files',
  'download',
  'change-files',
  'processes',
  'kill-process',
  'ports',
] as const;
export type AccessPurpose = (typeof ACCESS_PURPOSES)[number];

export const MAX_TARGET_CHARS = 4096;

/** The body of `POST S/sandboxes/{id}/access`. */
export interface AccessRequest {
  readonly purpose: AccessPurpose;
  /** For the audit record: a path, a PID or a command. */
  readonly target?: string;
}

/** What it takes to reach a running sandbox's runtime through the gateway. */
export interface RuntimeAccess {
  readonly id: string;
  /** Of its Sandbox object. */
  readonly uid: string;
  /** For `X-Access-Token`. Absent if the sandbox was made insecure. */
  readonly accessToken?: string;
  /** Whether its other ports refuse a request that has no traffic token. */
  readonly portsNeedToken: boolean;
  /** Whether servers that listen only on loopback can be reached. */
  readonly exposesLoopback: boolean;
  /** Its ports are at `<port>-<id>.<domain>`. */
  readonly domain: string;
  readonly tls: boolean;
}

export type AuditAction = AccessPurpose | 'pause' | 'resume' | 'timeout' | 'kill' | 'logs';

/** An item of `GET S/audit`: an act on another's sandbox. It is written before the act, which may then fail. */
export interface AuditRecord {
  readonly id: string;
  readonly at: string;
  /** An API key, or a person who signed in. */
  readonly actor: {
    readonly kind: 'key' | 'person';
    readonly id: string;
    readonly name: string;
  };
  readonly action: AuditAction;
  /** The path, PID, command or timeout that the act was about. */
  readonly target?: string;
  readonly sandboxId: string;
  /** The sandbox's team. */
  readonly team: string;
  readonly requestId: string;
}

/** The query of `GET S/audit`. */
export interface AuditQuery {
  readonly team?: string;
  /** A sandbox's ID. */
  readonly sandbox?: string;
  /** At most 200. @default 50 */
  readonly limit?: number;
  readonly cursor?: string;
}
