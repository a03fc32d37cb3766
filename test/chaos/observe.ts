import { setTimeout as sleep } from 'node:timers/promises';
import { RateLimitError, Sandbox } from 'e2b';
import pLimit from 'p-limit';
import { SYSTEM_NAMESPACE } from '../../infra/local/kubernetes/network.ts';
import type { QuotaHold } from '../../services/domain/quota/holds.ts';
import { idOf } from '../../services/domain/sandbox/id.ts';
import { isFinished } from '../../services/domain/sandbox/lifecycle.ts';
import { messageOf } from '../../services/platform/errors.ts';
import { CONFIG_MAPS } from '../../services/platform/kube/resources.ts';
import { api } from '../support/api.ts';
import { kube } from '../support/cluster.ts';
import type { Cloned, Grant, Ledger, Observed, Quota } from './ledger.ts';
import type { Key, Site } from './site.ts';
import { LIFE_MS, look, lossOf, recall } from './user.ts';

const AT_ONCE = 4;
const ROOM = 2;
/** A replica goes by a key's new quota only once its watch shows that. */
const WATCH_LAG_MS = 1000;

async function everyPage<T>(pages: { hasNext: boolean; nextItems(): Promise<T[]> }): Promise<T[]> {
  const items: T[] = [];
  while (pages.hasNext) items.push(...(await pages.nextItems()));
  return items;
}

export const sandboxesOf = ({ key: apiKey }: Key) => everyPage(Sandbox.list({ apiKey }));
export const snapshotsOf = ({ key: apiKey }: Key) => everyPage(Sandbox.listSnapshots({ apiKey }));

/** Looks at a cluster that has settled. Each sandbox is resumed, and adds a last reading to the ledger. */
export async function observe(site: Site, ledger: Ledger): Promise<Omit<Observed, 'restarts'>> {
  const keyOf = ({ keyId }: { keyId: string }) => site.keys.find(({ id }) => id === keyId)!;
  const alive = (await site.objects()).sandboxes
    .filter((sandbox) => !isFinished(sandbox))
    .map((sandbox) => ({ id: idOf(sandbox), isPaused: sandbox.status?.phase === 'Paused' }));
  const listed = [];
  for (const key of site.keys) {
    for (const { sandboxId: id, metadata } of await sandboxesOf(key))
      listed.push({ id, keyId: key.id, ticket: metadata.ticket });
  }
  await outwaitHolds(site);
  const quotas = await Promise.all(site.keys.map((key) => tryQuota(site, key)));

  const failures = {};
  const causes = {};
  const snapshots = {};
  await pLimit(AT_ONCE).map(ledger.grants, async (grant) => {
    if (alive.some(({ id }) => id === grant.id)) {
      await read(grant, keyOf(grant)).catch((error) => (failures[grant.id] = messageOf(error)));
    } else if (grant.kill !== 'acknowledged') {
      causes[grant.id] = await causeOf(grant, keyOf(grant));
    }
  });
  for (const key of site.keys) {
    await pLimit(AT_ONCE).map(await snapshotsOf(key), async ({ snapshotId }) => {
      snapshots[snapshotId] = await cloneOf(snapshotId, key).catch(messageOf);
    });
  }
  return { alive, listed, failures, causes, snapshots, quotas };
}

async function read(grant: Grant, { key: apiKey }: Key): Promise<void> {
  const sandbox = await Sandbox.connect(grant.id, { apiKey, timeoutMs: LIFE_MS });
  const seen = await look(sandbox);
  grant.readings.push({ ...seen, promised: grant.files });
  await recall(grant, sandbox, seen.word);
}

async function cloneOf(snapshotId: string, { key: apiKey }: Key): Promise<Cloned> {
  const clone = await Sandbox.create(snapshotId, { apiKey, timeoutMs: LIFE_MS });
  const { found, word } = await look(clone);
  return { files: found, word, told: (await lossOf(clone)).reason };
}

async function causeOf({ id }: Grant, { key }: Key): Promise<string | undefined> {
  const { status, body } = await api('GET', `/events/sandboxes/${id}`, { key });
  if (status !== 200) return undefined;
  return body.find(({ type }) => type === 'sandbox.lifecycle.killed')?.eventData.kill_reason;
}

/** Lets the holds of a manager that was killed lapse. One that is still renewed fails `tryQuota`. */
async function outwaitHolds({ namespace }: Site): Promise<void> {
  const map = await kube.get(CONFIG_MAPS, `${SYSTEM_NAMESPACE}/sandbar-quota-holds-${namespace}`);
  const holds: QuotaHold[] = JSON.parse(map?.data?.holds ?? '[]');
  await sleep(Math.max(0, ...holds.map(({ untilMs }) => untilMs - Date.now())));
}

/** Leaves a key a little room, and counts how many sandboxes it gets. */
async function tryQuota(site: Site, key: Key): Promise<Quota> {
  const { scope, key: apiKey } = key;
  const used = (await sandboxesOf(key)).filter(({ state }) => scope === 'all' || state === scope);
  await site.limit(key, used.length + ROOM);
  let granted = 0;
  try {
    for (; granted <= ROOM; granted++) {
      await sleep(WATCH_LAG_MS);
      await Sandbox.create('near', { apiKey, timeoutMs: LIFE_MS });
    }
  } catch (error) {
    if (!(error instanceof RateLimitError)) throw error;
  }
  await site.limit(key);
  return { scope, room: ROOM, granted };
}
