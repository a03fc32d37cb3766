import { createHmac, randomUUID } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import type { RowDataPacket } from 'mysql2/promise';
import pLimit from 'p-limit';
import { ADMIN_KEY_ID, MYSQL_ENTRIES } from '../../../crds/names.ts';
import { Quota } from '../../domain/quota/limits.ts';
import { within } from '../../platform/async/deadline.ts';
import { SharedReads } from '../../platform/async/shared-reads.ts';
import { sameSecret } from '../../platform/crypto/compare.ts';
import { DomainError } from '../../platform/errors.ts';
import { log } from '../../platform/telemetry/log.ts';
import {
  KeyMask,
  maskOf,
  oldSecretsAfter,
  type ApiKey,
  type KeyChange,
  type KeyStore,
  type OldSecret,
} from './api-key.ts';
import { Mysql, type RunSql } from './mysql.ts';

/** How long a confirmed key is trusted without asking again. */
const FRESH_MS = 500;
/**
 * How long a request waits for that answer. With `FRESH_MS`, it is under the second within which a
 * deleted key must stop working.
 */
const RECHECK_WAIT_MS = 400;
/** How long a key outlives its last confirmation, while the database is away. */
const OUTAGE_MS = 3_600_000;
/**
 * Limits on looking up unknown keys. They get fewer than the pool's connections, so that a flood of
 * wrong keys leaves some for known ones.
 */
const UNKNOWN_KEYS = { atOnce: 4, waiting: 500, waitMs: 3000 };

/** A key, with the end of the overlap if it was found by an old secret. */
type FoundKey = ApiKey & { readonly expiresAtMs?: number };

/** The keys that a database has lately confirmed, by hash. */
export class RecentKeys {
  readonly #known = new Map<string, { key: FoundKey; askedAt: number }>();
  readonly #unknown = pLimit(UNKNOWN_KEYS.atOnce);
  readonly #reads = new SharedReads((hash) => this.#read(hash), 0);

  constructor(private readonly lookUp: (hash: string) => Promise<FoundKey | undefined>) {}

  /** The key that has this hash. If the database is slow or away, its last answer stands. */
  async get(hash: string): Promise<FoundKey | undefined> {
    const known = this.#known.get(hash);
    const ageMs = known ? performance.now() - known.askedAt : Infinity;
    if (known && ageMs < FRESH_MS) return known.key;
    const reading = this.#reads.fresh(hash);
    if (!known || ageMs >= OUTAGE_MS) return reading;
    return within(RECHECK_WAIT_MS, reading).catch(() => known.key);
  }

  /** A key that was confirmed lately, for when the database is away. */
  byId(id: string): ApiKey | undefined {
    const oldest = performance.now() - OUTAGE_MS;
    return [...this.#known.values()].find(({ key, askedAt }) => key.id === id && askedAt > oldest)
      ?.key;
  }

  forget(id: string): void {
    for (const [hash, { key }] of this.#known) if (key.id === id) this.#known.delete(hash);
  }

  async #read(hash: string): Promise<FoundKey | undefined> {
    const askedAt = performance.now();
    const key = await (this.#known.has(hash) ? this.lookUp(hash) : this.#lookUpUnknown(hash));
    if (key) this.#known.set(hash, { key, askedAt });
    else this.#known.delete(hash);
    return key;
  }

  async #lookUpUnknown(hash: string): Promise<FoundKey | undefined> {
    const overloaded = new DomainError(
      'overloaded',
      'Too many unknown keys are waiting to be checked',
    );
    if (this.#unknown.pendingCount >= UNKNOWN_KEYS.waiting) throw overloaded;
    const deadline = performance.now() + UNKNOWN_KEYS.waitMs;
    return this.#unknown(() =>
      performance.now() < deadline ? this.lookUp(hash) : Promise.reject(overloaded),
    );
  }
}

/**
 * A row that counts as a deleted key, and has a known secret. Its hash shows which pepper the
 * others have.
 */
const PEPPER_CHECK = {
  id: '00000000-0000-8000-8000-000000000001',
  secret: 'sandbar pepper check 1',
};

const FROM_LIVE_KEYS = `FROM team_api_keys k JOIN teams t ON t.id = k.team_id
  WHERE k.deleted_at IS NULL AND t.deleted_at IS NULL`;
const LIVE_KEYS = `SELECT k.*, t.uid AS team_uid, t.name AS team_name,
  (SELECT m.quota FROM team_api_keys m WHERE m.key_hash = REVERSE(k.key_hash)) AS mask
  ${FROM_LIVE_KEYS}`;
const INSERT_KEY = `INSERT INTO team_api_keys
  (uid, name, key_hash, created_by_uid, quota, created_at, updated_at, deleted_at, team_id)`;

/**
 * An old secret is a row of no team that counts as deleted, so the tables stay OpenKruise's. Its
 * `created_by_uid` is its key's ID, and its `deleted_at` the end of its overlap.
 */
const OLD_SECRETS = `team_api_keys WHERE team_id = 0 AND name = 'old secret'`;

/**
 * A mask is such a row too, with the mask in `quota`. Its hash is its secret's backwards, so the
 * index finds it, and it never passes for that of a later secret.
 */
const maskHashOf = (hash: string): string => [...hash].reverse().join('');

async function putMask(run: RunSql, keyId: string, hash: string, mask: KeyMask): Promise<void> {
  const now = new Date();
  const insert = `${INSERT_KEY} VALUES (?, 'mask', ?, ?, ?, ?, ?, ?, 0)
    ON DUPLICATE KEY UPDATE key_hash = key_hash`;
  await run(insert, randomUUID(), maskHashOf(hash), keyId, JSON.stringify(mask), now, now, now);
}

const dropMask = (run: RunSql, hash: string) =>
  run('DELETE FROM team_api_keys WHERE key_hash = ?', maskHashOf(hash));

/** Deletes a key's old secrets, and returns them. */
async function takeOldSecrets(run: RunSql, keyId: string): Promise<OldSecret[]> {
  const rows = await run(`SELECT * FROM ${OLD_SECRETS} AND created_by_uid = ?`, keyId);
  for (const { id } of rows) await run('DELETE FROM team_api_keys WHERE id = ?', id);
  return rows.map((row) => ({ hash: row.key_hash, expiresAtMs: row.deleted_at.getTime() }));
}

/** The key in a row, or none if its quota is unreadable: it must not pass for one with no quota. */
function keysIn(row: RowDataPacket): ApiKey[] {
  const quota = Quota.safeParse(JSON.parse(row.quota ?? 'null') ?? {});
  if (!quota.success) {
    log.warn({ keyId: row.uid }, 'A key cannot be used, since its quota is unreadable');
    return [];
  }
  const team = { id: row.team_uid, name: row.team_name };
  const made = { createdAt: new Date(row.created_at).toISOString(), createdBy: row.created_by_uid };
  const mask = KeyMask.safeParse(JSON.parse(row.mask ?? 'null')).data;
  return [{ id: row.uid, name: row.name, team, ...made, limits: quota.data.limits, mask }];
}

const toQuotaColumn = (limits: ApiKey['limits']) =>
  limits.length > 0 ? JSON.stringify({ limits }) : null;

interface MysqlLogin {
  readonly dsn: string;
  readonly pepper: string;
  readonly adminSecret: string;
}

/** Keys in MySQL or MariaDB. */
export class MysqlKeyStore implements KeyStore {
  readonly #recent = new RecentKeys((hash) => this.#lookUp(hash));
  /** Each team's IDs. While the database is slow or away, its last answer stands. */
  readonly #idsByTeam = new LRUCache<string, string[]>({
    max: 10_000,
    ttl: FRESH_MS,
    allowStaleOnFetchRejection: true,
    noDeleteOnStaleGet: true,
    fetchMethod: (team) => this.#readIds(team),
  });

  private constructor(
    private readonly db: Mysql,
    private readonly pepper: string,
  ) {}

  /**
   * Connects to the database. Throws unless it answers, and its keys may have been hashed with this
   * pepper.
   */
  static async open(
    { dsn, pepper, adminSecret }: MysqlLogin,
    signal: AbortSignal,
  ): Promise<MysqlKeyStore> {
    const store = new MysqlKeyStore(await Mysql.open(dsn, signal), pepper);
    await store.#checkPepper(adminSecret);
    return store;
  }

  async authenticate(secret: string): Promise<ApiKey | undefined> {
    const key = await this.#recent.get(this.#hashOf(secret));
    return Date.now() < (key?.expiresAtMs ?? Infinity) ? key : undefined;
  }

  async get(id: string): Promise<ApiKey | undefined> {
    try {
      return await this.#read(id);
    } catch (error) {
      return this.#recent.byId(id) ?? Promise.reject(error);
    }
  }

  async list(team?: string): Promise<ApiKey[]> {
    const rows = team ? this.db.run(`${LIVE_KEYS} AND t.name = ?`, team) : this.db.run(LIVE_KEYS);
    return (await rows).flatMap(keysIn);
  }

  async recentIds(team: string): Promise<readonly string[]> {
    const known = this.#idsByTeam.peek(team, { allowStale: true });
    const reading = this.#idsByTeam.forceFetch(team);
    return known ? within(RECHECK_WAIT_MS, reading).catch(() => known) : reading;
  }

  async #readIds(team: string): Promise<string[]> {
    const query = `SELECT k.uid ${FROM_LIVE_KEYS} AND t.name = ? ORDER BY k.created_at, k.uid`;
    return (await this.db.run(query, team)).map(({ uid }) => uid);
  }

  async ids(): Promise<string[]> {
    const rows = await this.db.run(`SELECT k.uid ${FROM_LIVE_KEYS}`);
    return rows.map(({ uid }) => uid);
  }

  async add(key: ApiKey, secret: string): Promise<ApiKey> {
    const now = new Date(key.createdAt);
    await this.db.run(
      `INSERT INTO teams (uid, name, created_at, updated_at) VALUES (?, ?, ?, ?)
       ON DUPLICATE KEY UPDATE deleted_at = NULL`,
      key.team.id,
      key.team.name,
      now,
      now,
    );
    const [team] = await this.db.run('SELECT id, uid FROM teams WHERE name = ?', key.team.name);
    if (!team) throw new Error(`MySQL has lost the team ${key.team.name}`);
    await putMask(this.db.run, key.id, this.#hashOf(secret), maskOf(secret));
    await this.db.run(
      `${INSERT_KEY} VALUES (?, ?, ?, ?, ?, ?, ?, NULL, ?)`,
      key.id,
      key.name,
      this.#hashOf(secret),
      key.createdBy ?? null,
      toQuotaColumn(key.limits),
      now,
      now,
      team.id,
    );
    return { ...key, team: { ...key.team, id: team.uid } };
  }

  async change(id: string, { name, limits }: KeyChange): Promise<void> {
    const set = (column: string, value: string | null) =>
      this.db.run(
        `UPDATE team_api_keys SET ${column} = ?, updated_at = ? WHERE uid = ?`,
        value,
        new Date(),
        id,
      );
    if (name) await set('name', name);
    if (limits) await set('quota', toQuotaColumn(limits));
    this.#recent.forget(id);
  }

  async rotate(id: string, secret: string, overlapMs: number): Promise<boolean> {
    // Rows are locked by their primary keys, since the gap locks of any other index lead to deadlocks.
    const [found] = await this.db.run(`${LIVE_KEYS} AND k.uid = ?`, id);
    if (!found) return false;
    const replacedHash = await this.db.transaction(async (run) => {
      const lock = 'SELECT key_hash FROM team_api_keys WHERE id = ? FOR UPDATE';
      const [row] = await run(lock, found.id);
      if (!row) return undefined;
      const now = new Date();
      const earlier = await takeOldSecrets(run, id);
      const oldSecrets = oldSecretsAfter(row.key_hash, earlier, overlapMs, now.getTime());

      const update = 'UPDATE team_api_keys SET key_hash = ?, updated_at = ? WHERE id = ?';
      await run(update, this.#hashOf(secret), now, found.id);
      for (const { hash, expiresAtMs } of oldSecrets) {
        const insert = `${INSERT_KEY} VALUES (?, 'old secret', ?, ?, NULL, ?, ?, ?, 0)`;
        await run(insert, randomUUID(), hash, id, now, now, new Date(expiresAtMs));
      }
      await putMask(run, id, this.#hashOf(secret), maskOf(secret));
      return row.key_hash as string;
    });
    this.#recent.forget(id);
    // The new secret is in force, so its holder must get it even if this fails.
    if (replacedHash) await dropMask(this.db.run, replacedHash).catch(() => {});
    return !!replacedHash;
  }

  async learnMask(id: string, secret: string): Promise<void> {
    const hash = this.#hashOf(secret);
    const [current] = await this.db.run(`${LIVE_KEYS} AND k.key_hash = ?`, hash);
    if (current) await putMask(this.db.run, id, hash, maskOf(secret));
  }

  async remove(id: string): Promise<void> {
    const [row] = await this.db.run('SELECT key_hash FROM team_api_keys WHERE uid = ?', id);
    if (row) await dropMask(this.db.run, row.key_hash);
    await takeOldSecrets(this.db.run, id);
    await this.db.run('DELETE FROM team_api_keys WHERE uid = ?', id);
    this.#recent.forget(id);
  }

  async #read(id: string): Promise<ApiKey | undefined> {
    return (await this.db.run(`${LIVE_KEYS} AND k.uid = ?`, id)).flatMap(keysIn)[0];
  }

  async #lookUp(hash: string): Promise<FoundKey | undefined> {
    const hasHash = (row: RowDataPacket) => sameSecret(hash, row.key_hash);
    const current = (await this.db.run(`${LIVE_KEYS} AND k.key_hash = ?`, hash)).find(hasHash);
    if (current) return keysIn(current)[0];
    const rows = await this.db.run(`SELECT * FROM ${OLD_SECRETS} AND key_hash = ?`, hash);
    const old = rows.find(hasHash);
    const key = old && (await this.#read(old.created_by_uid));
    return key && { ...key, expiresAtMs: old.deleted_at.getTime() };
  }

  /**
   * Throws if the keys are known to have another pepper. A pepper is recorded only once it is sure
   * to be right: there are no keys, or it gives the hash of OpenKruise's admin key.
   */
  async #checkPepper(adminSecret: string): Promise<void> {
    const rowOf = async (id: string) =>
      (await this.db.run('SELECT key_hash FROM team_api_keys WHERE uid = ?', id))[0];
    const check = await rowOf(PEPPER_CHECK.id);
    const admin = await rowOf(ADMIN_KEY_ID);
    const hash = this.#hashOf(PEPPER_CHECK.secret);
    if (check?.key_hash === hash) return;
    const hasKeys = (await this.db.run(`${LIVE_KEYS} LIMIT 1`)).length > 0;
    if (hasKeys && check)
      throw new Error(`${MYSQL_ENTRIES.pepper} is not the pepper that the keys in MySQL have`);
    if (hasKeys && admin?.key_hash !== this.#hashOf(adminSecret)) {
      return log.warn(
        'Cannot tell whether the keys in MySQL have this pepper. If not, each gets 401',
      );
    }
    const now = new Date();
    await this.db.run(
      `${INSERT_KEY} VALUES (?, 'pepper check', ?, NULL, NULL, ?, ?, ?, 0)
       ON DUPLICATE KEY UPDATE key_hash = VALUES(key_hash)`,
      PEPPER_CHECK.id,
      hash,
      now,
      now,
      now,
    );
  }

  #hashOf(secret: string): string {
    return createHmac('sha256', this.pepper).update(secret).digest('hex');
  }
}
