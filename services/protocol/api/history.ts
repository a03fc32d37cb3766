// What outlives a sandbox, as `/team` and `/admin` show it: its events, logs, metrics and family.

/** The types of lifecycle event, without E2B's prefix. */
export const EVENT_TYPES = [
  'created',
  'updated',
  'paused',
  'resumed',
  'moved',
  'checkpointed',
  'out_of_memory',
  'memory_lost',
  'files_lost',
  'killed',
] as const;
export type EventType = (typeof EVENT_TYPES)[number];

/** One thing that happened to a sandbox. */
export interface SandboxEvent {
  readonly id: string;
  readonly type: EventType;
  readonly at: string;
  readonly sandboxId: string;
  readonly template: string;
  readonly team: string;
  /** The name is absent once the key is deleted. */
  readonly owner: { readonly id: string; readonly name?: string };
  /** The cause in a word for programs, such as `timeout`. Ends, losses and forced pauses have one. */
  readonly reason?: string;
  /** What happened, for people. It can quote the sandbox's own output. */
  readonly message: string;
}

/** The query of `GET S/events`. `GET S/sandboxes/{id}/events` takes the same, without `sandbox`. */
export interface EventQuery {
  readonly team?: string;
  readonly sandbox?: string;
  /** One type, or several joined by commas. */
  readonly type?: string;
  /** @default 'desc' */
  readonly order?: 'asc' | 'desc';
  /** At most 1,000. @default 100 */
  readonly limit?: number;
  readonly cursor?: string;
}

export interface EventPage {
  readonly items: readonly SandboxEvent[];
  /** The `cursor` of the next page, if there is one. */
  readonly next?: string;
  /** To follow, ask with `order=asc` and this as the `cursor`, and go on with each answer's `follow`. */
  readonly follow: string;
}

/** How a sandbox ended. docs/events.md lists the reasons. */
export interface SandboxEnd {
  readonly at: string;
  readonly reason: string;
  readonly message: string;
}

/** A sandbox as its last event left it. It is there for one that has ended too. */
export interface SandboxRecord extends Pick<SandboxEvent, 'template' | 'team' | 'owner'> {
  readonly id: string;
  /** When it was created, or last resumed. */
  readonly startedAt: string;
  readonly node?: string;
  /** The ID of the sandbox that it was forked from, or of the snapshot that it started from. */
  readonly parent?: string;
  readonly metadata: Readonly<Record<string, string>>;
  readonly limits: { readonly cpuMillicores?: number; readonly memoryBytes?: number };
  readonly end?: SandboxEnd;
}

/** `GET S/sandboxes/{id}/events`. It is 404 for a sandbox that the caller cannot see. */
export interface SandboxEventPage extends EventPage {
  /** Absent in its first half second, and for one that was not made through the E2B API. */
  readonly sandbox?: SandboxRecord;
}

export const LOG_LEVELS = ['debug', 'info', 'warn', 'error'] as const;
export type LogLevel = (typeof LOG_LEVELS)[number];

/** One line of a sandbox's log. All of it is the sandbox's own word. */
export interface LogEntry {
  readonly at: string;
  readonly level: LogLevel;
  readonly message: string;
  readonly fields: Readonly<Record<string, string>>;
}

/** One reading of a sandbox's use. There is one every five seconds while it runs. */
export interface MetricPoint {
  readonly at: string;
  readonly cpuMillicores: number;
  readonly cpuLimitMillicores: number;
  readonly memoryBytes: number;
  readonly memoryLimitBytes: number;
  readonly diskBytes: number;
  readonly diskLimitBytes: number;
}

/** A sandbox's logs or metrics, oldest first. */
export interface Readings<Item> {
  readonly items: readonly Item[];
  /** What the sandbox is doing. Once it has ended, nothing more comes after its pod has stopped. */
  readonly state: 'running' | 'paused' | 'ended';
  /** Why some or all of them cannot be had, in words for people. */
  readonly missing?: string;
}

/** The query of `GET S/sandboxes/{id}/logs`. Without a `cursor`, `limit` takes the newest. */
export interface LogQuery {
  /** The least level. */
  readonly level?: LogLevel;
  /** Part of the message, or of a field's value. */
  readonly search?: string;
  /** At most 5,000. @default 1000 */
  readonly limit?: number;
  /** An earlier answer's `follow`, for what was logged since. */
  readonly cursor?: string;
}

export interface LogPage extends Readings<LogEntry> {
  readonly follow: string;
}

/** `GET S/sandboxes/{id}/metrics`, which takes the times `from` and `to`. */
export type MetricPage = Readings<MetricPoint>;

/** A sandbox or a snapshot in a family tree. */
export interface LineageNode {
  /** A sandbox's ID, or a snapshot's `cp-...`. Either of `<id>` and `<id>:<tag>` names a snapshot to E2B's routes. */
  readonly id: string;
  readonly kind: 'sandbox' | 'snapshot';
  /** A sandbox under a sandbox is a fork, and one under a snapshot a clone. The parent is in `items` too. */
  readonly parent?: string;
  /** An ancestor that is `ended` or `deleted` may have none of the fields below. */
  readonly state: 'running' | 'paused' | 'ended' | 'saved' | 'deleted';
  readonly createdAt?: string;
  readonly team?: string;
  readonly owner?: SandboxEvent['owner'];
  readonly template?: string;
  readonly end?: SandboxEnd;
  readonly snapshot?: {
    readonly name?: string;
    readonly tag: string;
    readonly bytes?: number;
    readonly hasMemory: boolean;
    /** Whether the caller may create from it and delete it. */
    readonly isOwn: boolean;
  };
}

/**
 * `GET S/lineage`: each snapshot, clone and fork, with its ancestors. It takes `team`, `search` (part
 * of an ID, a name or a template, which keeps whole families) and `limit` (1,000, and 5,000 at most).
 */
export interface Lineage {
  /** Each parent before its children, and the family with the newest member first. */
  readonly items: readonly LineageNode[];
  /** How many there would be with no limit. */
  readonly total: number;
}
