import { hash, randomUUID } from 'node:crypto';
import type { DeletedKeys } from '../../domain/deleted-keys.ts';
import { Quota, type QuotaLimit } from '../../domain/quota/limits.ts';
import type { TeamSettings } from '../../domain/teams.ts';
import { FairQueue } from '../../platform/async/fair-queue.ts';
import { sameSecret } from '../../platform/crypto/compare.ts';
import { DomainError, messageOf } from '../../platform/errors.ts';
import type { Kube } from '../../platform/kube/client.ts';
import { NAMESPACES } from '../../platform/kube/resources.ts';
import { log } from '../../platform/telemetry/log.ts';
import type { People } from '../people/people.ts';
import { isJwt } from '../people/tokens.ts';
import {
  ADMIN_KEY,
  ADMIN_TEAM,
  decodeKey,
  isAdmin,
  maskOf,
  namespaceOf,
  oldestFirst,
  teamNamed,
  type ApiKey,
  type KeyChange,
  type KeyStore,
  type Team,
} from './api-key.ts';
import type { LastUsed } from './last-used.ts';

/** Beyond this only an admin adds to a team, so that no team can fill the store. */
const MAX_OWN_KEYS = 100;

/**
 * The form of a key's ID: what a Secret takes as an entry's name. MySQL can fail on comparing other
 * text with its columns.
 */
const KEY_ID = /^[\w.-]{1,253}$/;

const notFound = (id: string) => new DomainError('notFound', `API key '${id}' was not found`);
const forbidden = (message: string) => new DomainError('forbidden', message);

interface NewKey {
  readonly name: string;
  /** @default the caller's */
  readonly teamName?: string;
  readonly limits?: readonly QuotaLimit[];
}

/** Who a caller is, and what it may do with keys. */
export class ApiKeys {
  /**
   * Makes keys one after another, so that no two of a team's are counted against the same total.
   */
  readonly #oneAtATime = new FairQueue(1);
  /** The hashes of the secrets whose masks have been offered to the store. */
  readonly #offeredMasks = new Set<string>();

  constructor(
    private readonly kube: Kube,
    private readonly store: KeyStore,
    private readonly adminSecret: string,
    readonly deleted: DeletedKeys,
    private readonly settings: TeamSettings,
    /** Undefined in an install that has no state store. */
    readonly lastUsed?: LastUsed,
    /** Undefined in an install that has no OIDC provider for people. */
    readonly people?: People,
  ) {}

  /**
   * The key or the person that a secret stands for, as a caller. It counts as a use of that key.
   * `wantedTeam` picks among a person's teams.
   */
  async authenticate(given: string, wantedTeam = ''): Promise<ApiKey> {
    const secret = decodeKey(given);
    const isAdminKey = sameSecret(secret, this.adminSecret);
    if (this.people && !isAdminKey && isJwt(secret)) {
      return this.asCaller(await this.people.tokens.authenticate(secret, wantedTeam));
    }
    const key = isAdminKey ? ADMIN_KEY : await this.store.authenticate(secret);
    // OpenKruise stored its admin key with the others, where no change of ours would end it.
    const isOldAdminKey = !isAdminKey && key?.id === ADMIN_KEY.id;
    // While MySQL is away, its store goes by what it confirmed last.
    if (!key || isOldAdminKey || this.deleted.get(key.id))
      throw new DomainError('unauthorized', 'Invalid API key');
    this.lastUsed?.record(key);
    if (!isAdminKey && !key.mask) this.#offerMask(key, secret);
    return this.asCaller(key);
  }

  /** A key or a person, with the IDs of all others whose things it may use. */
  async asCaller(key: ApiKey): Promise<ApiKey> {
    const team = key.team.name;
    // A person who was removed can come back.
    const inherits = this.deleted.idsOf(team).filter((id) => id !== key.id);
    if (!key.isPerson && !this.settings.isSharing(team)) return { ...key, inherits };
    const stored = [...(await this.store.recentIds(team)), ...(this.people?.idsOf(team) ?? [])];
    const members = new Set(team === ADMIN_TEAM.name ? [ADMIN_KEY.id, ...stored] : stored);
    for (const id of [key.id, ...inherits]) members.delete(id);
    return { ...key, inherits, teammates: [...members] };
  }

  /** Has an older key learn its mask, beside the request. Each secret is tried once. */
  #offerMask({ id }: ApiKey, secret: string): void {
    const offer = hash('sha256', secret);
    if (this.#offeredMasks.has(offer)) return;
    this.#offeredMasks.add(offer);
    this.store.learnMask(id, secret).catch((error: unknown) => {
      log.warn({ keyId: id, problem: messageOf(error) }, "Cannot store a key's mask");
    });
  }

  /** A key or a person by its ID. Undefined if it has been deleted. */
  async get(id: string): Promise<ApiKey | undefined> {
    return id === ADMIN_KEY.id ? ADMIN_KEY : (this.people?.get(id) ?? this.store.get(id));
  }

  /** A deleted key, as far as its quota needs it. */
  getDeleted(id: string): ApiKey | undefined {
    const record = this.deleted.get(id);
    if (!record) return undefined;
    const { limits } = Quota.parse(JSON.parse(record.quota));
    return { id, name: '', team: teamNamed(record.team), createdAt: record.since, limits };
  }

  /** The ID of every key and person that exists. Throws if the store cannot be read. */
  async storedIds(): Promise<Set<string>> {
    const [keys, people = []] = await Promise.all([this.store.ids(), this.people?.ids()]);
    return new Set([ADMIN_KEY.id, ...keys, ...people]);
  }

  /** A team's keys, oldest first. */
  async list(caller: ApiKey, team = caller.team.name): Promise<ApiKey[]> {
    requireAuthority(caller, team);
    return this.#list(team);
  }

  /** All keys that the caller may see, oldest first. */
  listAll(caller: ApiKey): Promise<ApiKey[]> {
    return this.#list(namespaceOf(caller));
  }

  async #list(team: string | undefined): Promise<ApiKey[]> {
    const stored = (await this.store.list(team)).filter(({ id }) => id !== ADMIN_KEY.id);
    stored.sort(oldestFirst);
    if (team && team !== ADMIN_TEAM.name) return stored;
    return [{ ...ADMIN_KEY, mask: maskOf(this.adminSecret) }, ...stored];
  }

  /** Whether a team can have this name, which it takes from a namespace. */
  async isTeamName(name: string): Promise<boolean> {
    return name === ADMIN_TEAM.name || !!(await this.kube.get(NAMESPACES, `/${name}`));
  }

  /** The teams that the caller may see, by name. */
  async teams(caller: ApiKey): Promise<Team[]> {
    const keys = [...(await this.store.list(namespaceOf(caller))), caller];
    const teams = new Map(keys.map(({ team }) => [team.name, team]));
    return [...teams.values()].sort((a, b) => a.name.localeCompare(b.name));
  }

  /** Makes a key, and returns it with its secret, which is not kept. */
  async create(caller: ApiKey, wanted: NewKey, signal: AbortSignal) {
    const { team, id } = caller;
    requireAuthority(caller, wanted.teamName ?? team.name, wanted.limits);
    if (isAdmin(caller)) return this.#add(caller, wanted);
    const addOwn = () => this.#requireRoomInTeam(caller).then(() => this.#add(caller, wanted));
    return this.#oneAtATime.run([team.name, id], addOwn, signal);
  }

  async #add(caller: ApiKey, { name, teamName = caller.team.name, limits }: NewKey) {
    if (!(await this.isTeamName(teamName))) {
      throw new DomainError('invalid', `teamName: there is no namespace "${teamName}"`);
    }
    const id = randomUUID();
    const secret = randomUUID();
    const team = teamNamed(teamName);
    const made = {
      createdAt: new Date().toISOString(),
      createdBy: caller.id,
      mask: maskOf(secret),
    };
    const key = await this.store.add({ id, name, team, ...made, limits: limits ?? [] }, secret);
    log.info({ keyId: id, team: teamName, by: caller.id }, 'Made a key');
    return { key, secret };
  }

  async change(caller: ApiKey, id: string, change: KeyChange): Promise<ApiKey> {
    const key = await this.#findManaged(caller, id, change.limits);
    await this.store.change(key.id, change);
    log.info({ keyId: key.id, limits: change.limits, by: caller.id }, 'Changed a key');
    return { ...key, ...change };
  }

  /**
   * Gives a key a new secret. Whoever gets the secret is that key, so only an admin may rotate
   * another.
   */
  async rotate(caller: ApiKey, id: string, overlapMs: number) {
    const key = await this.#findManaged(caller, id);
    if (key.id !== caller.id && !isAdmin(caller)) {
      throw forbidden('Only the key itself, or an admin, can rotate it');
    }
    const secret = randomUUID();
    if (!(await this.store.rotate(key.id, secret, overlapMs))) throw notFound(id);
    log.info({ keyId: key.id, overlapMs, by: caller.id }, 'Rotated a key');
    return { key: { ...key, mask: maskOf(secret) }, secret };
  }

  /**
   * Deletes a key, whose things pass to its team. The team and the quota are recorded first, since
   * the store forgets them with the key. An admin can do the same to a person.
   */
  async remove(caller: ApiKey, id: string): Promise<void> {
    const person = isAdmin(caller) ? this.people?.get(id) : undefined;
    const key = person ?? (await this.#findManaged(caller, id));
    if (key.id !== caller.id && !isAdmin(caller) && caller.limits.length > 0) {
      throw forbidden('A key with a quota cannot delete another, whose sandboxes it would inherit');
    }
    const quota = JSON.stringify({ limits: key.limits });
    const record = { id: key.id, team: key.team.name, quota };
    await this.deleted.put({ ...record, state: 'deleting' });
    await (person ? this.people!.remove(id) : this.store.remove(key.id));
    await this.deleted.put({ ...record, state: 'deleted' });
    this.lastUsed?.forget(key);
    log.info({ keyId: key.id, by: caller.id }, 'Deleted a key');
  }

  /** The key that the caller wants to change, if it may. */
  async #findManaged(caller: ApiKey, id: string, limits?: readonly QuotaLimit[]): Promise<ApiKey> {
    const key = KEY_ID.test(id) ? await this.get(id) : undefined;
    if (!key || key.isPerson) throw notFound(id);
    if (key.id === ADMIN_KEY.id) throw forbidden('The admin key is changed only in its Secret');
    requireAuthority(caller, key.team.name, limits);
    return key;
  }

  async #requireRoomInTeam({ limits, team }: ApiKey): Promise<void> {
    if (limits.length > 0) {
      throw forbidden('A key with a quota cannot make keys, since they would escape that quota');
    }
    if ((await this.store.list(team.name)).length >= MAX_OWN_KEYS) {
      throw forbidden(`The team has ${MAX_OWN_KEYS} keys. Only an admin can make more`);
    }
  }
}

/** Throws unless the caller may manage that team's keys, and set `limits` if there are any. */
function requireAuthority(caller: ApiKey, team: string, limits?: readonly QuotaLimit[]): void {
  if (isAdmin(caller)) return;
  if (team !== caller.team.name) throw forbidden("Only an admin can manage another team's keys");
  if (limits) throw forbidden('Only an admin can set a quota');
}
