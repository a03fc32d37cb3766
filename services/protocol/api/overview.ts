// `GET /team/overview` and `GET /admin/overview?team=`: how things stand, cheap enough to poll.

/** A warm pool, and how full it is. */
export interface PoolFill {
  readonly namespace: string;
  /** The template's name, or the snapshot's ID. */
  readonly name: string;
  readonly wanted: number;
  readonly ready: number;
  /** Why it cannot make members. */
  readonly problem?: string;
}

/** Calls of `POST /sandboxes`, on all replicas. The times are of those that succeeded, right to within 5%. */
export interface CreateStats {
  readonly succeeded: number;
  readonly failed: number;
  readonly p50Ms?: number;
  readonly p95Ms?: number;
  readonly p99Ms?: number;
}

/** A create that failed, or something bad that happened to a sandbox. */
export interface Failure {
  readonly at: string;
  readonly kind: 'create_failed' | 'ended' | 'out_of_memory' | 'memory_lost' | 'files_lost';
  readonly team: string;
  readonly template: string;
  /** A failed create has none. */
  readonly sandboxId?: string;
  /** The cause in a word: an event's reason, or a failed create's HTTP status. */
  readonly reason?: string;
  readonly message: string;
}

/** A node, and what its sandboxes' pods have reserved of it. */
export interface NodeLoad {
  readonly name: string;
  readonly isReady: boolean;
  readonly isSchedulable: boolean;
  /** Claimed sandboxes that have a pod there. */
  readonly sandboxes: number;
  /** Pools' unclaimed members. */
  readonly members: number;
  readonly requested: { readonly cpuMillicores: number; readonly memoryBytes: number };
  readonly allocatable: { readonly cpuMillicores: number; readonly memoryBytes: number };
}

export interface Overview {
  /** How many are in each state of `GET S/sandboxes`. */
  readonly sandboxes: Readonly<Record<'starting' | 'running' | 'paused' | 'ended', number>>;
  readonly pools: readonly PoolFill[];
  /** The last hour's. A create shows within about five seconds. */
  readonly creates: CreateStats & {
    /** Each of its 60 minutes, oldest first. */
    readonly minutes: readonly (CreateStats & { readonly at: string })[];
    /** Why some replicas' creates may be left out. */
    readonly missing?: string;
  };
  /** The last hour's newest 20, newest first. */
  readonly failures: readonly Failure[];
  /** Only under `/admin`. */
  readonly nodes?: readonly NodeLoad[];
}
