// Lifecycle events as E2B's API and its webhooks give them.
import { createHash } from 'node:crypto';
import { parseRange } from '../network/ranges.ts';
import type { EventType, LifecycleEvent } from './event.ts';

/** E2B's full name for a type of event. */
export const e2bEventType = (type: EventType) => `sandbox.lifecycle.${type}` as const;

/** The values of `eventLabel`. E2B has deprecated them, but still sends them. */
const LABELS: Record<EventType, string> = {
  created: 'create',
  updated: 'update',
  paused: 'pause',
  resumed: 'resume',
  moved: 'move',
  checkpointed: 'checkpoint',
  out_of_memory: 'out_of_memory',
  memory_lost: 'memory_lost',
  files_lost: 'files_lost',
  killed: 'kill',
};

const toSecond = (ms: number): string => new Date(ms).toISOString().replace(/\.\d+/, '');

/** An event's `eventData`. */
function dataOf(event: LifecycleEvent) {
  const { type, atMs, sandbox, hasNewDeadline, network, oom, forced, loss, reason, message } =
    event;
  const { metadata, startedAtMs, deadlineMs, isPaused } = sandbox;
  const endsARun = type === 'paused' || (type === 'killed' && !isPaused);
  return {
    ...(metadata ? { sandbox_metadata: metadata } : { sandbox_metadata_omitted: true }),
    ...(hasNewDeadline && deadlineMs && { set_timeout: toSecond(deadlineMs) }),
    ...(network && {
      network_egress: {
        allowed_cidrs: network.allowOut.filter((each) => parseRange(each)),
        denied_cidrs: network.denyOut,
        allowed_domains: network.allowOut.filter((each) => !parseRange(each)),
      },
    }),
    ...(endsARun && {
      execution: {
        started_at: toSecond(startedAtMs),
        vcpu_count: sandbox.cpus,
        memory_mb: sandbox.memoryMb,
        execution_time: Math.max(atMs - startedAtMs, 0),
      },
    }),
    ...(oom && { oom_kills: oom.kills, oom_message: oom.message }),
    ...(type === 'paused' && message && { pause_reason: 'operator', pause_message: message }),
    ...(forced && { pause_reason: forced.reason, pause_message: forced.message }),
    ...(loss && { loss_reason: loss.reason, loss_message: loss.message }),
    ...(event.memoryLeftOut && { memory_left_out: event.memoryLeftOut }),
    ...(reason && { kill_reason: reason, kill_message: message }),
  };
}

/** A UUID for one run: from a create or a resume to the next pause. */
const executionIdOf = ({ sandbox: { uid, startedAtMs } }: LifecycleEvent): string =>
  createHash('sha256')
    .update(`${uid} ${startedAtMs}`)
    .digest('hex')
    .replace(/^(.{8})(.{4})(.{3})(.{3})(.{12}).*/, '$1-$2-8$3-8$4-$5');

/** An event as the API gives it. */
export const presentEvent = (event: LifecycleEvent, teamId: string) => ({
  id: event.id,
  version: 'v2',
  type: e2bEventType(event.type),
  timestamp: new Date(event.atMs).toISOString(),
  eventCategory: 'lifecycle',
  eventLabel: LABELS[event.type],
  eventData: dataOf(event),
  sandboxId: event.sandbox.sandboxId,
  sandboxExecutionId: executionIdOf(event),
  sandboxTemplateId: event.sandbox.template,
  sandboxBuildId: '',
  sandboxTeamId: teamId,
});

/** The body that a webhook is sent. E2B spells the same fields in snake case there. */
export function webhookPayload(event: LifecycleEvent, teamId: string): string {
  const fields = Object.entries({ ...presentEvent(event, teamId), eventsTtlDays: event.keepDays });
  const snake = (name: string) => name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
  return JSON.stringify(Object.fromEntries(fields.map(([name, value]) => [snake(name), value])));
}

/**
 * A payload's signature, in E2B's scheme: a plain hash, not an HMAC, in standard base64 with no
 * padding.
 */
export const signWebhookPayload = (secret: string, payload: string): string =>
  createHash('sha256').update(secret).update(payload).digest('base64').replace(/=+$/, '');

/** The headers of one attempt to deliver an event. */
export const webhookHeaders = (webhookId: string, attemptId: string, signature: string) => ({
  'content-type': 'application/json',
  'e2b-webhook-id': webhookId,
  'e2b-delivery-id': attemptId,
  'e2b-signature-version': 'v1',
  'e2b-signature': signature,
});
