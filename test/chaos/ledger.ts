import type { FaultName } from './plan.ts';

/** Checksums by name. */
export type Files = Readonly<Record<string, string>>;

/** What a command found in a sandbox, beside what had been acknowledged before it began. */
export interface Reading {
  /** The env var that its create gave it. */
  readonly ticket: string;
  readonly found: Files;
  readonly promised: Files;
}

/** One acknowledged create. */
export interface Grant {
  readonly id: string;
  /** Unique to that call. */
  readonly ticket: string;
  readonly keyId: string;
  /** Those that it started with, and each write that was acknowledged. */
  readonly files: Record<string, string>;
  readonly readings: Reading[];
  /** Set if it is left to time out. */
  readonly deadline?: { readonly atMs: number; readonly action: 'kill' | 'pause' };
  /** A call that failed may have had its effect. */
  kill?: 'asked' | 'acknowledged';
  /** Its pod was on the node that was lost, and its files were not saved. */
  isDoomed?: boolean;
}

/** One acknowledged snapshot. */
export interface Snapshot {
  readonly id: string;
  readonly keyId: string;
  readonly files: Files;
  removal?: 'asked' | 'acknowledged';
}

export interface Call {
  readonly verb: string;
  readonly error?: string;
}

/** A call that a fault makes while it holds. */
export interface Probe {
  readonly fault: FaultName;
  readonly kind: 'traffic' | 'api' | 'save';
  /** `ok`, an HTTP status, or an error. */
  readonly outcome: string;
  readonly ms: number;
}

/** What callers were told, and what was done to the cluster. */
export class Ledger {
  readonly grants: Grant[] = [];
  readonly snapshots: Snapshot[] = [];
  readonly calls: Call[] = [];
  readonly probes: Probe[] = [];
  /** The containers that a fault was meant to restart, as `<pod>/<container>`, once for each time. */
  readonly kills: string[] = [];
}

export interface Quota {
  readonly scope: string;
  /** How much more than its usage the key was allowed. */
  readonly room: number;
  /** How many creates then succeeded before one was refused. */
  readonly granted: number;
}

/** What was seen after the last fault. */
export interface Observed {
  /** The Sandboxes that have not ended. */
  readonly alive: readonly { readonly id: string; readonly isPaused: boolean }[];
  /** What each key's list has. */
  readonly listed: readonly { id: string; keyId: string; ticket?: string }[];
  /** Why a sandbox would not resume and run a command, by its ID. */
  readonly failures: Readonly<Record<string, string>>;
  /** The cause that the events API gives for a sandbox's end, by its ID. */
  readonly causes: Readonly<Record<string, string | undefined>>;
  /** The listed snapshots, with the files of a clone, or why there was none. */
  readonly snapshots: Readonly<Record<string, Files | string>>;
  readonly quotas: readonly Quota[];
  /** Restarts of the services' containers during the run. */
  readonly restarts: Readonly<Record<string, number>>;
}
