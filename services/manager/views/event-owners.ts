// Whose lifecycle events are, and so which of them a scope has.
import { LRUCache } from 'lru-cache';
import { eventFolderOf } from '../../domain/events/event.ts';
import type { EventHistory } from '../../domain/events/history.ts';
import type { FiledEvent } from '../../domain/events/journal.ts';
import { BackgroundCache } from '../../platform/async/background-cache.ts';
import type { SandboxEvent } from '../../protocol/api/history.ts';
import { ADMIN_KEY, type ApiKey } from '../keys/api-key.ts';
import type { ApiKeys } from '../keys/api-keys.ts';
import { findSubject, type Subject } from '../use-cases/find-subject.ts';
import type { LookupDeps } from '../owned-sandboxes.ts';
import type { Scope } from './scope.ts';
import { readScopedSandbox } from './scoped-sandboxes.ts';

/** The team and the owner of something. */
export type Ownership = Pick<SandboxEvent, 'team' | 'owner'>;

const NOBODY: Ownership = { team: '', owner: { id: '' } };
const CACHING = { freshMs: 30_000, keepMs: 3_600_000, waitMs: 500, concurrency: 16 };

interface EventOwnersDeps extends LookupDeps {
  readonly history: EventHistory;
  /** Undefined when auth is off. */
  readonly keys?: ApiKeys;
}

/** Each key that is known, by its events' folder. */
async function keysByFolder(keys?: ApiKeys): Promise<Map<string, Ownership>> {
  const all = [{ id: ADMIN_KEY.id, team: ADMIN_KEY.team.name }, ...(keys?.deleted.all() ?? [])];
  for (const { name: team } of (await keys?.teams(ADMIN_KEY)) ?? []) {
    for (const { id } of await keys!.list(ADMIN_KEY, team)) all.push({ id, team });
  }
  return new Map(all.map(({ id, team }) => [eventFolderOf(id), { team, owner: { id } }]));
}

/** Tells whose events are, and finds a scope's. */
export class EventOwners {
  readonly #keys: BackgroundCache<ApiKey>;
  /** For the events of an earlier release, which say only their folder. */
  readonly #keysByFolder: BackgroundCache<Map<string, Ownership>>;
  /** A key never changes its team. */
  readonly #teamsByFolder = new LRUCache<string, string>({ max: 100_000 });

  constructor(private readonly deps: EventOwnersDeps) {
    this.#keys = new BackgroundCache(
      async (id) => (id === ADMIN_KEY.id ? ADMIN_KEY : deps.keys?.get(id)),
      CACHING,
    );
    this.#keysByFolder = new BackgroundCache(() => keysByFolder(deps.keys), CACHING);
  }

  /** The folders of a scope's events. */
  async foldersOf(scope: Scope): Promise<string[]> {
    if (scope.name === 'team') return scope.owners.map(eventFolderOf);
    const folders = [];
    for (const folder of this.deps.history.folders) {
      if (!scope.team || scope.team === (await this.#teamOf(folder))) folders.push(folder);
    }
    return folders;
  }

  /** Finds a sandbox within a scope, also one that is gone. */
  find(scope: Scope, id: string): Promise<Subject> {
    const reading = readScopedSandbox(this.deps, scope, id);
    return findSubject(this.deps.history, id, reading, () => this.foldersOf(scope));
  }

  /** Looks up these keys, and gives the function that tells what is known of one. */
  async keysOf(ids: Iterable<string>) {
    await this.#keys.refresh(new Set(ids));
    return (id: string) => {
      const key = this.#keys.get(id);
      return {
        team: key?.team.name ?? this.deps.keys?.deleted.get(id)?.team,
        owner: { id, name: key?.name },
      };
    };
  }

  /** Looks up these events' owners, and gives the function that tells one's. */
  async ownersOf(events: readonly FiledEvent[]): Promise<(event: FiledEvent) => Ownership> {
    if (events.some(({ sandbox }) => !sandbox.owner)) await this.#keysByFolder.refresh(['']);
    const unnamed = ({ folder, sandbox: { owner: id, team } }: FiledEvent): Ownership =>
      id && team ? { team, owner: { id } } : (this.#keysByFolder.get('')?.get(folder) ?? NOBODY);
    const keyOf = await this.keysOf(events.map((event) => unnamed(event).owner.id));
    return (event) => ({ team: unnamed(event).team, owner: keyOf(unnamed(event).owner.id).owner });
  }

  async #teamOf(folder: string): Promise<string | undefined> {
    if (!this.#teamsByFolder.has(folder)) {
      const newest = await this.deps.history.find([folder], {}, 1);
      const [team] = newest.map(await this.ownersOf(newest)).map((each) => each.team);
      if (team) this.#teamsByFolder.set(folder, team);
    }
    return this.#teamsByFolder.get(folder);
  }
}

export interface HistoryDeps extends LookupDeps {
  readonly history: EventHistory;
  readonly eventOwners: EventOwners;
}
