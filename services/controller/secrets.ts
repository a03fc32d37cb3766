import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { NAMES, STORE_KEYS } from '../../crds/names.ts';
import type { Kube } from '../lib/kube/client.ts';
import { hasStatus, isOutage } from '../lib/kube/errors.ts';
import { SECRETS } from '../lib/kube/resources.ts';

const RETRY_MS = 500;

export interface WantedKeys {
  readonly masterKey: boolean;
  readonly storeKeys: boolean;
  /** Secrets that others fill. */
  readonly empty: readonly string[];
  /** The Secret's entry for the admin key, if that is wanted. */
  readonly adminKeyEntry?: string;
}

function newStoreKeys(): Record<string, string> {
  const [accessKey, secretKey] = [randomBytes(10).toString('hex'), randomBytes(32).toString('hex')];
  const user = { name: 'sandbar', credentials: [{ accessKey, secretKey }], actions: ['Admin'] };
  return {
    [STORE_KEYS.id]: accessKey,
    [STORE_KEYS.secret]: secretKey,
    [STORE_KEYS.users]: JSON.stringify({ identities: [user] }),
  };
}

/** Makes, once, the keys that the user did not bring, so that no manifest has to hold them. */
export async function ensureKeys(
  kube: Kube,
  namespace: string,
  { masterKey, storeKeys, empty, adminKeyEntry }: WantedKeys,
  signal: AbortSignal,
): Promise<void> {
  async function make(name: string, stringData: Record<string, string>): Promise<void> {
    for (; ; await sleep(RETRY_MS, null, { signal })) {
      try {
        await kube.create(SECRETS, { metadata: { namespace, name }, stringData });
        return;
      } catch (error) {
        if (hasStatus(error, 409)) return;
        if (!isOutage(error)) throw error;
      }
    }
  }
  for (const name of empty) await make(name, {});
  if (masterKey) await make(NAMES.keysSecret, { v1: randomBytes(32).toString('hex') });
  if (storeKeys) await make(NAMES.storeSecret, newStoreKeys());
  // Some SDK releases refuse a key of any other shape.
  if (adminKeyEntry)
    await make(NAMES.adminKeySecret, { [adminKeyEntry]: `e2b_${randomBytes(20).toString('hex')}` });
}
