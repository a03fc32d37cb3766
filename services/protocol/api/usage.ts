// `GET /team/usage` and `GET /admin/usage`: what was used, and what it cost.

/** What rows can be grouped by, in the order of their columns. */
export const USAGE_GROUPS = ['day', 'team', 'key', 'template', 'kind'] as const;
export type UsageGroup = (typeof USAGE_GROUPS)[number];

/** How many UTC days of usage are kept, today included. */
export const USAGE_KEEP_DAYS = 400;

/** What was running or stored. */
export type UsageKind =
  /** A sandbox that was made through the API. */
  | 'sandbox'
  /** The sandbox of a template's build. */
  | 'build'
  /** A member of a key's warm pool. */
  | 'pool'
  /** A sandbox that a SandboxClaim claimed, or that was written by hand. */
  | 'kubernetes'
  | 'saved-state'
  | 'volume'
  | 'upload';

/** The query's parameters. */
export interface UsageQuery {
  /** The first UTC day, as `2030-01-31`. @default 29 days before `to` */
  readonly from?: string;
  /** The last UTC day, which is included. @default today */
  readonly to?: string;
  /** Some of `USAGE_GROUPS`, joined by commas. @default 'team' */
  readonly by?: string;
  /** Under `/admin`: only this team. */
  readonly team?: string;
  /** @default 'json' */
  readonly format?: 'json' | 'csv';
}

/** The figures of a row. CPU and memory are what was allotted, whether or not it was busy. */
export interface UsageFigures {
  readonly sandboxSeconds: number;
  /** Cores times seconds. */
  readonly cpuSeconds: number;
  /** GiB of memory times seconds. */
  readonly gibSeconds: number;
  /** The same, of paused sandboxes that still held their memory on a node. */
  readonly frozenGibSeconds: number;
  /** What was stored at the end of the row's last day, or is now if that is today. */
  readonly storedBytes: number;
  /** Stored GiB times seconds. */
  readonly storedGibSeconds: number;
  /** In the report's `currency`. Absent if no prices are set. */
  readonly cost?: number;
}

/** One group's usage. It has the fields that `by` names. */
export interface UsageRow extends UsageFigures {
  readonly day?: string;
  readonly team?: string;
  /** The owner's ID. Empty for what belongs to no key, such as a volume. */
  readonly key?: string;
  /** With `key`, unless that has been deleted. */
  readonly keyName?: string;
  /** Empty for what has no template. */
  readonly template?: string;
  readonly kind?: UsageKind;
}

/** The answer as JSON. Rows are sorted by their groups, and a group that used nothing has none. */
export interface UsageReport {
  readonly from: string;
  readonly to: string;
  readonly by: readonly UsageGroup[];
  /** An ISO 4217 code. Absent if no prices are set. */
  readonly currency?: string;
  readonly items: readonly UsageRow[];
  /** All rows together. */
  readonly sum: UsageFigures;
}
