import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Checkpoint } from '../../../crds/checkpoint.ts';
import { SESSION_SECRET } from '../../../crds/console.ts';
import { ANNOTATION, LABEL, SEALED_LABEL } from '../../../crds/labels.ts';
import { ADMIN_KEY_ID, NAMES, STORE_KEYS } from '../../../crds/names.ts';
import type { SandboxSet } from '../../../crds/sandbox-set.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import type { SavedState } from '../../../crds/saved-state.ts';
import { CHECKPOINTS, SANDBOX_SETS, SANDBOXES } from '../../domain/kinds.ts';
import { claimOf, isFromE2b, ownerOf } from '../../domain/sandbox/claim-record.ts';
import { isFinished } from '../../domain/sandbox/lifecycle.ts';
import type { Keyring } from '../../platform/crypto/keyring.ts';
import { listSome } from '../../platform/errors.ts';
import type { Kube, ListScope } from '../../platform/kube/client.ts';
import { ignoring, isOutage } from '../../platform/kube/errors.ts';
import {
  CONFIG_MAPS,
  keyOf,
  SECRETS,
  type KubeObject,
  type Resource,
} from '../../platform/kube/resources.ts';
import { log } from '../../platform/telemetry/log.ts';
import { publicKeyOf } from '../../protocol/agent/identity.ts';

const RETRY_MS = 500;

/** Which Secrets the controller is to make, since the user did not bring them. */
interface WantedKeys {
  readonly masterKey: boolean;
  readonly storeKeys: boolean;
  /** The one that the console seals its sessions with. */
  readonly sessionSecret?: boolean;
  /** The names of Secrets that are made empty, for other services to fill. */
  readonly empty: readonly string[];
  /** The Secret's entry for the admin key, if that is wanted. */
  readonly adminKeyEntry?: string;
}

function newStoreKeys(): Record<string, string> {
  const accessKey = randomBytes(10).toString('hex');
  const secretKey = randomBytes(32).toString('hex');
  const user = { name: 'sandbar', credentials: [{ accessKey, secretKey }], actions: ['Admin'] };
  return {
    [STORE_KEYS.id]: accessKey,
    [STORE_KEYS.secret]: secretKey,
    [STORE_KEYS.users]: JSON.stringify({ identities: [user] }),
  };
}

/** Repeats the work for as long as the API server is away. */
async function retryOutages<T>(signal: AbortSignal, work: () => Promise<T>): Promise<T> {
  for (; ; await sleep(RETRY_MS, null, { signal })) {
    try {
      return await work();
    } catch (error) {
      if (!isOutage(error)) throw error;
    }
  }
}

/** The kinds and names of the objects that match, but for those that are being deleted. */
async function listNames<T extends KubeObject>(
  kube: Kube,
  resource: Resource<T>,
  scope: ListScope,
  matches: (object: T) => unknown = () => true,
): Promise<string[]> {
  const { items } = await kube.list(resource, scope);
  return items
    .filter((object) => !object.metadata.deletionTimestamp && matches(object))
    .map((object) => `${resource.kind} ${keyOf(object)}`);
}

function snapshotKeyVersionOf({ metadata }: KubeObject): unknown {
  try {
    return JSON.parse(metadata.annotations![ANNOTATION.snapshot]!).keyVersion;
  } catch {
    return undefined;
  }
}

/** The saved memory that a sandbox has yet to get back. */
function awaitedMemoryOf({ status }: Sandbox): SavedState['memory'] {
  const { savedState, restoredFrom, restored } = status ?? {};
  return (savedState ?? (restored?.stateId === restoredFrom?.id ? undefined : restoredFrom))
    ?.memory;
}

/** The version of the master key that sealed a built template's variables, if it has any. */
export function variablesKeyVersionOf(
  { metadata, spec }: SandboxSet,
  checkpoints: readonly Checkpoint[],
): string | undefined {
  if (!spec.restoreFrom) return undefined;
  const files = checkpoints.find(
    (each) =>
      each.metadata.namespace === metadata.namespace &&
      each.status?.checkpointId === spec.restoreFrom,
  );
  return files?.metadata.annotations?.[ANNOTATION.variablesKeyVersion];
}

/**
 * The objects that only a lost version of the master key can open or reach. A runtime trusts the
 * version that its pod was made with.
 */
async function needingMasterKey(
  kube: Kube,
  namespace: string,
  isLost: (version: number) => boolean,
): Promise<string[]> {
  const anyLost = (...versions: unknown[]) =>
    versions.some((version) => Number(version) > 0 && isLost(Number(version)));
  const sealed = (labelSelector: string) => ({ namespace, labelSelector });
  const built = await kube.list(CHECKPOINTS, { labelSelector: LABEL.builtBy });
  const found = await Promise.all([
    listNames(kube, SANDBOX_SETS, { labelSelector: LABEL.builtBy }, (each) =>
      anyLost(variablesKeyVersionOf(each, built.items)),
    ),
    listNames(
      kube,
      SANDBOXES,
      {},
      (each) =>
        !isFinished(each) &&
        anyLost(
          claimOf(each)?.keyVersion,
          each.status?.podInfo?.initKeyVersion,
          awaitedMemoryOf(each)?.keyVersion,
        ),
    ),
    listNames(kube, CHECKPOINTS, {}, (each) =>
      anyLost(snapshotKeyVersionOf(each), each.status?.savedState?.memory?.keyVersion),
    ),
    listNames(kube, CONFIG_MAPS, sealed(SEALED_LABEL.callerSecret), ({ data }) =>
      anyLost(data?.keyVersion),
    ),
    // Each entry is `<version>.<sealed>`.
    listNames(kube, CONFIG_MAPS, sealed(SEALED_LABEL.webhook), ({ data = {} }) =>
      anyLost(...Object.values(data).map((entry) => entry.split('.')[0])),
    ),
  ]);
  return found.flat();
}

/** The objects that belong to API keys other than the admin's, which is kept apart. */
const needingKeyStore = async (kube: Kube): Promise<string[]> => [
  ...(await listNames(
    kube,
    SANDBOXES,
    {},
    (each) => !isFinished(each) && isFromE2b(each) && ownerOf(each) !== ADMIN_KEY_ID,
  )),
  ...(await listNames(kube, CHECKPOINTS, {
    labelSelector: `${LABEL.snapshot},${LABEL.owner}!=${ADMIN_KEY_ID}`,
  })),
];

/**
 * Makes, once, the keys that the user did not bring, so that no manifest has to hold them. Throws
 * where a key is missing that something still needs, since a new one would strand that for good.
 */
export async function ensureKeys(
  kube: Kube,
  namespace: string,
  { masterKey, storeKeys, sessionSecret, empty, adminKeyEntry }: WantedKeys,
  signal: AbortSignal,
): Promise<void> {
  async function make(
    name: string,
    stringData: Record<string, string>,
    findDependents = async (): Promise<string[]> => [],
  ): Promise<void> {
    // OpenKruise has a key store of the same name, which a purge must leave.
    const labels = name === NAMES.keyStore ? { [LABEL.generated]: 'true' } : undefined;
    const secret = { metadata: { namespace, name, labels }, stringData };
    await retryOutages(signal, async () => {
      // The controller may not read all of these. A conflict shows that one is there.
      await kube.create(SECRETS, secret, { dryRun: true });
      const dependents = await findDependents();
      if (dependents.length > 0) {
        throw new Error(
          `The Secret ${namespace}/${name} is missing, and a new one would strand ${listSome(dependents)}. Restore it from a backup, or delete those objects.`,
        );
      }
      await kube.create(SECRETS, secret);
      log.info({ secret: name }, 'Made a Secret');
    }).catch(ignoring(409));
  }
  if (sessionSecret)
    await make(SESSION_SECRET.name, { [SESSION_SECRET.entry]: randomBytes(32).toString('hex') });
  if (masterKey) {
    const keys = { v1: randomBytes(32).toString('hex') };
    await make(NAMES.keysSecret, keys, () => needingMasterKey(kube, namespace, () => true));
  }
  for (const name of empty) {
    await make(name, {}, name === NAMES.keyStore ? () => needingKeyStore(kube) : undefined);
  }
  if (storeKeys) await make(NAMES.storeSecret, newStoreKeys());
  // Some SDK releases refuse a key of any other shape.
  if (adminKeyEntry)
    await make(NAMES.adminKeySecret, { [adminKeyEntry]: `e2b_${randomBytes(20).toString('hex')}` });
}

/**
 * Throws if a master key that the last leader had is gone or replaced, while something needs it. The
 * public keys that it gave the node agents tell which it had.
 */
export async function refuseLostMasterKey(
  kube: Kube,
  namespace: string,
  keyring: Keyring,
  signal: AbortSignal,
): Promise<void> {
  const map = await retryOutages(signal, () =>
    kube.get(CONFIG_MAPS, `${namespace}/${NAMES.controlKeys}`),
  );
  const published = map?.data ?? {};
  const isThere = (name: string) =>
    keyring.all.some(
      ({ version, controlKey }) =>
        name === `v${version}` && published[name] === publicKeyOf(controlKey),
    );
  const lost = Object.keys(published).filter((name) => !isThere(name));
  if (lost.length === 0) return;
  const dependents = await needingMasterKey(kube, namespace, (version) =>
    lost.includes(`v${version}`),
  );
  if (dependents.length === 0) return;
  throw new Error(
    `The master key ${lost.join(', ')} is missing or is not the one it was, which strands ${listSome(dependents)}. Put it back, or delete those objects. A new key goes beside the old, under the next version.`,
  );
}
