// Templates, with their builds and pools, as far as the console reads them.

export type BuildState = 'waiting' | 'building' | 'ready' | 'error';

/** An item of `GET /team/builds`. */
export interface RecentBuild {
  readonly id: string;
  readonly templateId: string;
  readonly status: BuildState;
  /** The tags that move to it when it succeeds. */
  readonly tags: readonly string[];
  readonly createdAt: string;
  readonly finishedAt?: string;
}

/** `GET /team/builds`: the builds whose logs are still kept, newest first. */
export interface RecentBuilds {
  readonly items: readonly RecentBuild[];
}

/** An item of E2B's `GET /templates`. A size of 0 is one that the template leaves open. */
export interface TemplateInfo {
  readonly templateID: string;
  readonly public: boolean;
  /** The team that alone can read its logs and delete it. An operator's pool has none. */
  readonly builtByTeam?: string;
  readonly cpuCount: number;
  readonly memoryMB: number;
  readonly diskSizeMB: number;
  /** How many of the caller's sandboxes came from it. */
  readonly spawnCount: number;
  readonly updatedAt: string;
  readonly buildStatus: BuildState;
}

/** An item of E2B's `GET /templates/{name}/builds`. */
export interface TemplateBuildInfo {
  readonly buildID: string;
  readonly status: BuildState;
  readonly tags: readonly string[];
  readonly createdAt: string;
  readonly finishedAt?: string;
}

/** E2B's `GET /templates/{name}/builds/{build}/status`. */
export interface BuildProgress {
  readonly status: BuildState;
  readonly logEntries: readonly {
    readonly timestamp: string;
    readonly level: 'debug' | 'info' | 'warn' | 'error';
    readonly message: string;
  }[];
  readonly reason?: { readonly message: string };
}

/** `GET /templates/{name}/pool`: how far the pool of a snapshot or a template is. With no pool, its size is 0. */
export interface PoolReport {
  readonly size: number;
  /** How many members a create can have now. */
  readonly ready: number;
  /** What keeps it from filling. */
  readonly message?: string;
}
