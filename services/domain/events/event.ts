import { createHash } from 'node:crypto';
import type { ForcedPauseReason } from '../../../crds/pause.ts';
import type { EndReason, Loss } from '../../../crds/sandbox.ts';
import type { Keyring } from '../../platform/crypto/keyring.ts';
import { DAY_MS } from '../../platform/duration.ts';
import type { EventType } from '../../protocol/api/history.ts';

export { EVENT_TYPES, type EventType } from '../../protocol/api/history.ts';

/** Why a sandbox ended. */
type KillReason = EndReason | 'timeout' | 'start_failed';

/** A pod that a sandbox has had. Its last logs and metrics are kept under these two. */
export interface PodRef {
  readonly uid: string;
  readonly node: string;
}

/** A sandbox as an event left it. Its next event follows from how it differs from this. */
export interface SandboxSummary {
  /** The Sandbox's UID, which stays the same after recycling. */
  readonly uid: string;
  readonly sandboxId: string;
  readonly template: string;
  /** The ID of its API key, and that key's team. Older events lack both. */
  readonly owner?: string;
  readonly team?: string;
  /** The ID of the sandbox that it was forked from, or of the snapshot that it started from. */
  readonly parent?: string;
  /** The last pod that it had. */
  readonly pod?: PodRef;
  /** Left out when it is too large. */
  readonly metadata?: Readonly<Record<string, string>>;
  /** What is stored in place of `metadata`, as `<key version>.<sealed JSON>`. Older events lack it. */
  readonly sealedMetadata?: string;
  readonly cpus: number;
  readonly memoryMb: number;
  /** When it was created, or last resumed. */
  readonly startedAtMs: number;
  readonly deadlineMs?: number;
  readonly endsAtDeadline?: boolean;
  readonly isPaused?: boolean;
  readonly networkRevision?: number;
  readonly checkpointedAtMs?: number;
  readonly movedAtMs?: number;
  readonly lostAtMs?: number;
  readonly outOfMemoryAtMs?: number;
}

/** One thing that happened to a sandbox, as it is stored in the journal and the archive. */
export interface LifecycleEvent {
  /** Unique, and growing: when it was recorded, in microseconds. */
  readonly sequence: number;
  readonly id: string;
  readonly type: EventType;
  readonly atMs: number;
  /** How long after `sequence` the event expires. */
  readonly keepDays: number;
  readonly sandbox: SandboxSummary;
  /** For `updated`: whether the deadline moved, and the new rules. */
  readonly hasNewDeadline?: boolean;
  readonly network?: { readonly allowOut: string[]; readonly denyOut: string[] };
  /** For `paused`, if a node agent asked for that. */
  readonly forced?: { readonly reason: ForcedPauseReason; readonly message: string };
  /** For `memory_lost` and `files_lost`. */
  readonly loss?: Omit<Loss, 'at'>;
  /** For `checkpointed`: why the snapshot or the fork has only the files, though memory was wanted. */
  readonly memoryLeftOut?: string;
  /** For `out_of_memory`: how many processes were killed since the last such event. */
  readonly oom?: { readonly kills: number; readonly message: string };
  /** For `killed`. */
  readonly reason?: KillReason;
  /** For `killed`, and for `paused` if an operator did that. */
  readonly message?: string;
}

const sealingContext = ({ uid }: SandboxSummary): string => `event metadata ${uid}`;

/** A summary as it is stored. Events outlive their sandbox, so they must not show what its owner wrote. */
export function sealSummary(keyring: Keyring, summary: SandboxSummary): SandboxSummary {
  const { metadata, ...rest } = summary;
  if (!metadata || Object.keys(metadata).length === 0) return summary;
  const sealedMetadata = keyring.seal(JSON.stringify(metadata), sealingContext(summary));
  return { ...rest, sealedMetadata };
}

/** A stored event with its metadata, or without it if the master key that sealed that is gone. */
export function openEvent<Event extends LifecycleEvent>(keyring: Keyring, event: Event): Event {
  const { sealedMetadata, ...sandbox } = event.sandbox;
  if (!sealedMetadata) return event;
  try {
    const text = keyring.open(sealedMetadata, sealingContext(sandbox));
    return { ...event, sandbox: { ...sandbox, metadata: JSON.parse(text) } };
  } catch {
    return { ...event, sandbox };
  }
}

/** When an event is no longer kept. */
export const expiryMsOf = ({ sequence, keepDays }: LifecycleEvent): number =>
  sequence / 1000 + keepDays * DAY_MS;

/** Whether an event is past the time for which it is kept. */
export const hasExpired = (event: LifecycleEvent, now: number): boolean => now >= expiryMsOf(event);

/** The folder that an owner's events are filed under. It suits a label, and a key of a ConfigMap. */
export const eventFolderOf = (owner: string): string =>
  createHash('sha256').update(owner).digest('hex').slice(0, 32);

/**
 * The reason of the Kubernetes Event that a node agent leaves on a Sandbox when the kernel has killed
 * in it. `count` is how many processes, and `lastTimestamp` when the last. The controller makes the
 * lifecycle event from it, so agents need no right to write anything else.
 */
export const OUT_OF_MEMORY = 'OutOfMemory';

/** The field selector of those Kubernetes Events. */
export const OOM_EVENTS_SELECTOR = `reason=${OUT_OF_MEMORY},involvedObject.kind=Sandbox`;
