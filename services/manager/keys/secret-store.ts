import { createHash } from 'node:crypto';
import { z } from 'zod';
import { NAMES } from '../../../crds/names.ts';
import { Quota } from '../../domain/quota/limits.ts';
import { SharedReads } from '../../platform/async/shared-reads.ts';
import { awaitSecret } from '../../platform/cluster.ts';
import { sameSecret } from '../../platform/crypto/compare.ts';
import { DomainError } from '../../platform/errors.ts';
import { groupBy } from '../../platform/group-by.ts';
import type { Kube } from '../../platform/kube/client.ts';
import { KubeError } from '../../platform/kube/errors.ts';
import { SECRETS, type Secret } from '../../platform/kube/resources.ts';
import { Store } from '../../platform/kube/store.ts';
import { log } from '../../platform/telemetry/log.ts';
import {
  ADMIN_TEAM,
  KeyMask,
  maskOf,
  oldestFirst,
  oldSecretsAfter,
  type ApiKey,
  type KeyChange,
  type KeyStore,
  type OldSecret,
} from './api-key.ts';

/**
 * One key in the Secret, in OpenKruise's shape. Its entries have no version, and the secret itself
 * in `key`. Ours keep a hash there, since OpenKruise would take an entry with no `key` for an empty
 * secret.
 */
const Entry = z.object({
  version: z.literal(1).optional(),
  key: z.string().min(1),
  name: z.string(),
  createdAt: z.string(),
  createdBy: z.object({ id: z.string() }).nullish(),
  team: z.object({ id: z.string(), name: z.string().min(1) }).nullish(),
  quota: Quota.nullish(),
  mask: KeyMask.optional().catch(undefined),
  oldSecrets: z.array(z.object({ hash: z.string(), expiresAtMs: z.number() })).optional(),
});

/** An entry, as read. */
interface StoredKey {
  readonly key: ApiKey;
  readonly hash: string;
  readonly oldSecrets?: readonly OldSecret[];
  /** Whether the entry holds the secret itself. */
  readonly isPlain?: boolean;
}

/** The hash that is stored. A secret is a random UUID, so it needs no salt and no slowness. */
const hashSecret = (secret: string): string =>
  `sha256:${createHash('sha256').update(secret).digest('hex')}`;

/**
 * Reads an entry. Undefined if it is unreadable: the parser's error is dropped, since it may quote
 * the secret.
 */
function readEntry(id: string, base64: string): StoredKey | undefined {
  try {
    const entry = Entry.parse(JSON.parse(Buffer.from(base64, 'base64').toString()));
    const { name, createdAt, createdBy, team, quota, oldSecrets } = entry;
    const key = { id, name, createdAt, createdBy: createdBy?.id, team: team ?? ADMIN_TEAM };
    const isPlain = entry.version === undefined;
    const hash = isPlain ? hashSecret(entry.key) : entry.key;
    const mask = isPlain ? maskOf(entry.key) : entry.mask;
    return { key: { ...key, limits: quota?.limits ?? [], mask }, hash, oldSecrets, isPlain };
  } catch {
    return undefined;
  }
}

function writeEntry({ key, hash, oldSecrets }: StoredKey): string {
  const { createdBy, limits, ...fields } = key;
  const entry = {
    version: 1,
    ...fields,
    key: hash,
    oldSecrets: oldSecrets?.length ? oldSecrets : undefined,
    createdBy: createdBy && { id: createdBy },
    quota: limits.length > 0 ? { limits } : undefined,
  };
  return Buffer.from(JSON.stringify(entry)).toString('base64');
}

/**
 * The least time between reads of the Secret, which bounds what a flood of wrong keys costs the API
 * server.
 */
const REREAD_SPACING_MS = 100;

type Entries = Record<string, string | null>;

/** Keys in one watched Secret, an entry for each. */
export class SecretKeyStore implements KeyStore {
  #keys: readonly ApiKey[] = [];
  #byTeam = new Map<string, ApiKey[]>();
  #byHash = new Map<string, { key: ApiKey; hash: string; expiresAtMs: number }>();
  readonly #rereads = new SharedReads(
    () => this.secrets.read(`${this.metadata.namespace}/${this.metadata.name}`),
    REREAD_SPACING_MS,
  );

  private constructor(
    private readonly secrets: Store<Secret>,
    private readonly metadata: { namespace: string; name: string },
  ) {
    secrets.onChange((secret) => this.#index(secret));
  }

  static async open(kube: Kube, namespace: string, signal: AbortSignal): Promise<SecretKeyStore> {
    const metadata = { namespace, name: NAMES.keyStore };
    await awaitSecret(kube, namespace, metadata.name, signal);
    const store = new SecretKeyStore(new Store(kube, SECRETS, metadata), metadata);
    await store.secrets.sync(signal);
    return store;
  }

  /** Replaces each secret that OpenKruise left in plain text by its hash. */
  async hashPlainKeys(): Promise<void> {
    await this.#rewrite((stored) => stored.isPlain && stored);
  }

  async authenticate(secret: string): Promise<ApiKey | undefined> {
    const hash = hashSecret(secret);
    // It may have been made through another replica a moment ago.
    if (!this.#byHash.has(hash)) await this.#rereads.fresh();
    const found = this.#byHash.get(hash);
    const works = found && sameSecret(hash, found.hash) && Date.now() < found.expiresAtMs;
    return works ? found.key : undefined;
  }

  async get(id: string): Promise<ApiKey | undefined> {
    return (await this.list()).find((key) => key.id === id);
  }

  async list(team?: string): Promise<ApiKey[]> {
    await this.#rereads.fresh();
    return this.#cached(team);
  }

  async recentIds(team: string): Promise<string[]> {
    return this.#cached(team).map(({ id }) => id);
  }

  async ids(): Promise<string[]> {
    const secret = await this.#rereads.fresh();
    if (!secret) throw new DomainError('unavailable', `The Secret ${NAMES.keyStore} is missing`);
    return Object.keys(secret.data ?? {});
  }

  async add(wanted: ApiKey, secret: string): Promise<ApiKey> {
    const key = { ...wanted, team: this.#cached(wanted.team.name)[0]?.team ?? wanted.team };
    await this.#write({ [key.id]: writeEntry({ key, hash: hashSecret(secret) }) });
    return key;
  }

  async change(id: string, change: KeyChange): Promise<void> {
    await this.#rewrite(
      (stored) => stored.key.id === id && { ...stored, key: { ...stored.key, ...change } },
    );
  }

  async rotate(id: string, secret: string, overlapMs: number): Promise<boolean> {
    const written = await this.#rewrite(({ key, hash, oldSecrets: earlier = [] }) => {
      if (key.id !== id) return undefined;
      const oldSecrets = oldSecretsAfter(hash, earlier, overlapMs, Date.now());
      return { key: { ...key, mask: maskOf(secret) }, hash: hashSecret(secret), oldSecrets };
    });
    return readAll(written).some(({ hash }) => hash === hashSecret(secret));
  }

  async learnMask(id: string, secret: string): Promise<void> {
    await this.#rewrite((stored) => {
      const { key, hash } = stored;
      const isIt = key.id === id && !key.mask && hash === hashSecret(secret);
      return isIt && { ...stored, key: { ...key, mask: maskOf(secret) } };
    });
  }

  async remove(id: string): Promise<void> {
    await this.#write({ [id]: null });
  }

  #cached(team?: string): ApiKey[] {
    return [...(team ? (this.#byTeam.get(team) ?? []) : this.#keys)];
  }

  /**
   * Sets or removes entries. It names no resourceVersion, so the API server merges parallel writes
   * to different entries.
   */
  async #write(data: Entries): Promise<void> {
    await this.secrets.patch({ metadata: this.metadata }, { data }).catch(explainFull);
  }

  /**
   * Replaces each entry for which `change` gives another. It requires the version that was read, so
   * that it never brings a deleted key back.
   */
  async #rewrite(change: (stored: StoredKey) => StoredKey | false | undefined) {
    const secret = await this.#rereads.fresh();
    if (!secret) return undefined;
    const patchFor = (current: Secret) => {
      const changed = readAll(current).flatMap((stored) => change(stored) || []);
      const entries = changed.map((stored) => [stored.key.id, writeEntry(stored)]);
      return entries.length > 0 ? { data: Object.fromEntries(entries) as Entries } : undefined;
    };
    return this.secrets.update(secret, patchFor).catch(explainFull);
  }

  #index(secret: Secret | undefined): void {
    const all = readAll(secret);
    const secrets = all.flatMap(({ key, hash, oldSecrets = [] }) => [
      { key, hash, expiresAtMs: Infinity },
      ...oldSecrets.map((old) => ({ key, ...old })),
    ]);
    this.#keys = all.map(({ key }) => key).sort(oldestFirst);
    this.#byTeam = groupBy(this.#keys, ({ team }) => team.name);
    this.#byHash = new Map(secrets.map((each) => [each.hash, each]));
    const unreadable = Object.keys(secret?.data ?? {}).length - all.length;
    if (unreadable > 0) log.warn({ unreadable }, `Some keys in ${NAMES.keyStore} cannot be used`);
  }
}

const readAll = (secret: Secret | undefined): StoredKey[] =>
  Object.entries(secret?.data ?? {}).flatMap(([id, data]) => readEntry(id, data) ?? []);

function explainFull(error: unknown): never {
  if (!(error instanceof KubeError && error.isTooLong)) throw error;
  throw new DomainError(
    'storeFull',
    `The Secret ${NAMES.keyStore} is full, at 1 MiB. Delete keys, or keep them in MySQL`,
  );
}
