import { isDeepStrictEqual } from 'node:util';
import pLimit from 'p-limit';
import type { Index } from '../../lib/kube/cache.ts';
import { keyOf, type Key } from '../../lib/kube/resources.ts';
import type { Store } from '../../lib/kube/store.ts';
import type { MayCall } from '../../lib/lifecycle/destination.ts';
import { folderOf, type LifecycleEvent } from '../../lib/lifecycle/event.ts';
import type { Journal } from '../../lib/lifecycle/journal.ts';
import {
  progressIn,
  sealEntry,
  WEBHOOK_LABELS,
  webhookIn,
  type Attempt,
  type WebhookMap,
} from '../../lib/lifecycle/webhook.ts';
import type { Keyring } from '../../lib/secrets/keyring.ts';
import { Queue, type Result } from '../queue.ts';
import { Courier } from './courier.ts';
import { attemptsTotal } from './metrics.ts';
import { afterAttempts, dueIn, withNewEvents, without } from './progress.ts';

/** For each webhook. */
const CONNECTIONS = 8;

export interface DeliveryWorld {
  readonly webhooks: Store<WebhookMap>;
  readonly journal: Journal;
  readonly keyring: Keyring;
  readonly mayCall: MayCall;
  readonly signal: AbortSignal;
}

const BY_FOLDER: Index<WebhookMap> = ({ metadata }) => [metadata.labels![WEBHOOK_LABELS.folder]!];

/** Sends each webhook its owner's events, until the signal fires. */
export function startDeliveries(world: DeliveryWorld): void {
  const { webhooks, journal, signal } = world;
  // A worker for each, so that none waits for another's receiver.
  const queue = new Queue('webhook', (key) => deliverRound(world, key), Infinity, signal);
  webhooks.onChange((next) => next && queue.add(keyOf(next)));
  journal.onChange((folder) => {
    for (const map of webhooks.find(BY_FOLDER, folder)) queue.add(keyOf(map));
  });
  for (const map of webhooks.all()) queue.add(keyOf(map));
}

/** Sends what is due, and only then stores that. The write wakes us for the next round. */
async function deliverRound(world: DeliveryWorld, key: Key): Promise<Result> {
  const { webhooks, journal, keyring, signal } = world;
  const map = webhooks.get(key);
  const webhook = map && webhookIn(keyring, map);
  if (!webhook?.enabled) return {};

  const [stored, folder] = [progressIn(keyring, map!), folderOf(webhook.owner)];
  let progress = withNewEvents(stored, webhook, (after) =>
    journal.find(folder, { after, oldestFirst: true }),
  );
  const events: LifecycleEvent[] = [];
  for (const { sequence } of dueIn(progress, Date.now())) {
    const event = journal.get(folder, sequence);
    if (event) events.push(event);
    else progress = without(progress, sequence);
  }
  const isWanted = () => !signal.aborted && webhooks.get(key)?.data?.webhook === map!.data!.webhook;
  const attempts = await sendAll(new Courier(webhook, world.mayCall), events, isWanted);
  for (const { error } of attempts) attemptsTotal.inc({ result: error?.class ?? 'success' });
  progress = afterAttempts(progress, attempts, Date.now());

  if (!signal.aborted && !isDeepStrictEqual(progress, stored)) {
    const data = sealEntry(keyring, webhook.id, 'progress', progress);
    await webhooks.update(map!, () => ({ data }));
  }
  const dueAtMs = Math.min(...progress.pending.map((each) => each.dueAtMs));
  return { requeueAfterMs: Math.max(dueAtMs - Date.now(), 0) };
}

/** One sandbox's events go in turn, and different sandboxes' side by side. */
async function sendAll(
  courier: Courier,
  events: readonly LifecycleEvent[],
  isWanted: () => boolean,
): Promise<Attempt[]> {
  const attempts: Attempt[] = [];
  const sandboxIds = new Set(events.map(({ sandbox }) => sandbox.sandboxId));
  await pLimit(CONNECTIONS).map(sandboxIds, async (id) => {
    for (const event of events) {
      if (event.sandbox.sandboxId === id && isWanted()) attempts.push(await courier.send(event));
    }
  });
  await courier.close();
  return attempts;
}
