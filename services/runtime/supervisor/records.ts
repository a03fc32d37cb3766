// What the runtime leaves with the supervisor, for whichever runtime attaches next. Saved memory holds
// these for good, so only add optional fields and new kinds.
import type { RuntimeErrorCode } from '../errors.ts';
import type { ExitReport } from '../process/spawned.ts';
import type { OutputChannel } from '../process/stdio.ts';
import type { Variables } from '../variables.ts';

const VERSION = 1;

/** A command as its caller sent it, for `List`. */
export interface CommandConfig {
  readonly cmd: string;
  readonly args: string[];
  readonly envs: Variables;
  readonly cwd?: string;
}

/** A caller's command. Its key is its process's mark. */
export interface CommandRecord {
  readonly kind: 'command';
  readonly config: CommandConfig;
  readonly user: string;
  readonly tag?: string;
  readonly timeoutMs?: number;
}

/** What has changed of a command since its start. */
export interface ProgressRecord {
  readonly kind: 'progress';
  readonly timeoutLeftMs?: number;
  readonly hasTimedOut?: boolean;
  /** Whether a client may have had some of the output that is kept. */
  readonly mayRepeat?: boolean;
  /** The newest output that no client has had, in base64. Empty where the supervisor spools it. */
  readonly unread: readonly (readonly [OutputChannel, string])[];
  /** How much unread output was dropped before what is kept. */
  readonly lostBytes: number;
}

/** All that is left of a command once its output has been read, or dropped. */
export interface EndingRecord {
  readonly kind: 'ending';
  readonly pid: number;
  readonly tag?: string;
  readonly isTerminal: boolean;
  readonly report: ExitReport;
  /** How much of its output no client got. */
  readonly lostBytes: number;
  /** What a client is told of a command that its timeout ended. */
  readonly timeoutNotice?: string;
}

/** What a caller asks to watch, and how. */
export interface WatchOptions {
  readonly path: string;
  readonly recursive: boolean;
  readonly includeEntry: boolean;
  readonly allowNetworkMounts: boolean;
}

/** A polled watch. Its key is its ID. */
export interface WatcherRecord {
  readonly kind: 'watcher';
  readonly options: WatchOptions;
  /** What its next poll would return, and what it would throw after that. */
  readonly changes: readonly { readonly name: string; readonly type: number }[];
  readonly failure?: { readonly code: RuntimeErrorCode; readonly message: string };
}

export type SupervisorRecord =
  | CommandRecord
  | ProgressRecord
  | EndingRecord
  | WatcherRecord
  /** A template's start command, whose output goes to the container's log. */
  | { readonly kind: 'start' }
  /** A probe or a ready command, which is of no use to another runtime. */
  | { readonly kind: 'check' }
  /** That the template's start command has been run. */
  | { readonly kind: 'startup'; readonly isReady: boolean };

export const encodeRecord = (record: SupervisorRecord): string =>
  JSON.stringify({ version: VERSION, ...record });

/** Undefined for a record that is damaged, or of another version. */
export function decodeRecord(text: string): SupervisorRecord | undefined {
  try {
    const { version, ...record } = JSON.parse(text);
    return version === VERSION ? record : undefined;
  } catch {
    return undefined;
  }
}
