import type { Sandbox } from '../../../crds/sandbox.ts';
import { BY_OWNER } from '../../domain/sandbox/owner-index.ts';
import { BackgroundCache } from '../../platform/async/background-cache.ts';
import {
  compareSortKeys,
  countBefore,
  type SortedEntry,
  type SortKey,
} from '../../platform/kube/sorted.ts';
import type {
  Amounts,
  SandboxPage,
  SandboxRow,
  SandboxSort,
  SandboxState,
} from '../../protocol/api/sandboxes.ts';
import type { ApiKeys } from '../keys/api-keys.ts';
import { ADMIN_KEY } from '../keys/api-key.ts';
import type { LookupDeps } from '../owned-sandboxes.ts';
import type { InUseByNode } from './in-use.ts';
import { entryOf, type SandboxEntry } from './sandbox-entry.ts';
import type { Scope } from './scope.ts';
import { uniqueIdOf } from './scoped-sandboxes.ts';

/** Which sandboxes to list, and which page of them. An empty filter lets all through. */
export interface ListQuery {
  /** In lower case. A sandbox must have each. */
  readonly words: readonly string[];
  readonly states: readonly SandboxState[];
  /** A key's ID or name. */
  readonly owner?: string;
  readonly template?: string;
  readonly node?: string;
  readonly sort: SandboxSort;
  readonly order: 'asc' | 'desc';
  readonly limit: number;
  /** The sort key of the last row on the page before. */
  readonly after?: SortKey;
}

const AMOUNT_BY_SORT = {
  cpu: 'cpuMillicores',
  memory: 'memoryBytes',
  disk: 'diskBytes',
} as const satisfies Record<Exclude<SandboxSort, 'start'>, keyof Amounts>;

/** The rank of a sandbox whose use is not known, which so comes last in either order. */
const UNKNOWN_RANK = Number.MAX_SAFE_INTEGER;

interface SandboxListDeps extends LookupDeps {
  readonly inUse: InUseByNode;
  /** Undefined when auth is off. */
  readonly keys?: Pick<ApiKeys, 'get'>;
}

/** A page from what is known now. `refreshed` settles once a second try could know more. */
interface Listing {
  readonly page: SandboxPage;
  readonly refreshed: Promise<unknown>;
}

/** Filters, sorts and pages the cached sandboxes, in one pass that parses nothing. */
export class SandboxList {
  #changes = 0;
  readonly #keyNames: BackgroundCache<string>;

  constructor(private readonly deps: SandboxListDeps) {
    const { sandboxes, keys } = deps;
    sandboxes.onChange(() => this.#changes++);
    this.#keyNames = new BackgroundCache(
      async (id) => (id === ADMIN_KEY.id ? ADMIN_KEY : await keys?.get(id))?.name,
      { freshMs: 30_000, keepMs: 3_600_000, waitMs: 500, concurrency: 256 },
    );
  }

  /** Grows whenever a page may have changed, except by the passing of time. */
  get version(): number {
    return this.#changes + this.deps.inUse.version + this.#keyNames.version;
  }

  /** One page. It waits briefly for names, and for nodes, that have not been asked for lately. */
  async page(scope: Scope, query: ListQuery): Promise<SandboxPage> {
    let { version } = this;
    let { page, refreshed } = this.look(scope, query);
    // Names and use can change which sandboxes the page has, and those may need more of either.
    for (let round = 0; round < 2; round++) {
      await refreshed;
      if (version === this.version) break;
      ({ version } = this);
      ({ page, refreshed } = this.look(scope, query));
    }
    return page;
  }

  /** One sandbox's row. It waits as `page` does. */
  async row(sandbox: Sandbox): Promise<SandboxRow> {
    const entry = entryOf(sandbox);
    await this.#refresh([entry], [entry]);
    return this.#rowOf(entry);
  }

  /** One page at once, from what is known. It starts to refresh what the page rests on. */
  look(scope: Scope, query: ListQuery): Listing {
    const filtered = this.#filter(scope, query);
    const goesByName = query.words.length > 0 || query.owner !== undefined;
    const matches = goesByName ? filtered.filter(this.#searchFor(query)) : filtered;
    const first = this.#firstOf(matches, query);
    const shown = first.slice(0, query.limit);
    const entries = shown.map(({ item }) => item);
    return {
      page: {
        items: entries.map((entry) => this.#rowOf(entry)),
        total: matches.length,
        next: first.length > shown.length ? shown.at(-1)!.place.join('_') : undefined,
      },
      refreshed: this.#refresh(
        goesByName ? filtered : entries,
        query.sort === 'start' ? entries : matches,
      ),
    };
  }

  /** The scope's sandboxes that pass the filters which need no key's name. */
  #filter(scope: Scope, { states, template, node }: ListQuery): SandboxEntry[] {
    const { sandboxes } = this.deps;
    const team = scope.name === 'admin' ? scope.team : undefined;
    const groups =
      scope.name === 'admin'
        ? [sandboxes.all()]
        : [...new Set(scope.owners)].map((owner) => sandboxes.find(BY_OWNER, owner));
    const now = Date.now();
    const found = [];
    for (const group of groups) {
      for (const sandbox of group) {
        const entry = entryOf(sandbox);
        const { row } = entry;
        const passes =
          now < entry.listedUntilMs &&
          (!team || row.team === team) &&
          (states.length === 0 || states.includes(row.state)) &&
          (!template || row.template === template) &&
          (!node || row.node === node);
        if (passes) found.push(entry);
      }
    }
    return found;
  }

  #searchFor({ words, owner }: ListQuery): (entry: SandboxEntry) => boolean {
    const nameOf = once((id) => this.#keyNames.get(id));
    const lowerNameOf = once((id) => nameOf(id)?.toLowerCase());
    return ({ text, ownerId = '' }) =>
      (!owner || owner === ownerId || owner === nameOf(ownerId)) &&
      words.every((word) => text.includes(word) || lowerNameOf(ownerId)?.includes(word));
  }

  /** The first matches after the cursor, in order: one more than a page. */
  #firstOf(matches: readonly SandboxEntry[], { sort, order, limit, after }: ListQuery) {
    const sign = order === 'asc' ? 1 : -1;
    const podsOn = once((node) => this.deps.inUse.get(node));
    const rankOf = ({ row, podUid = '', startedAtMs }: SandboxEntry): number => {
      if (sort === 'start') return sign * startedAtMs;
      const amount = podsOn(row.node ?? '')?.get(podUid)?.[AMOUNT_BY_SORT[sort]];
      return amount === undefined ? UNKNOWN_RANK : sign * amount;
    };
    const first: SortedEntry<SandboxEntry>[] = [];
    for (const item of matches) {
      const place: SortKey = [rankOf(item), item.row.id];
      if (after && compareSortKeys(place, after) <= 0) continue;
      if (first.length > limit && compareSortKeys(place, first[limit]!.place) >= 0) continue;
      first.splice(countBefore(first, place), 0, { place, item });
      if (first.length > limit + 1) first.pop();
    }
    return first;
  }

  #refresh(named: readonly SandboxEntry[], measured: readonly SandboxEntry[]): Promise<unknown> {
    const owners = new Set<string>();
    const nodes = new Set<string>();
    for (const { ownerId } of named) if (ownerId) owners.add(ownerId);
    for (const { row } of measured) if (row.node) nodes.add(row.node);
    return Promise.all([this.#keyNames.refresh(owners), this.deps.inUse.refresh(nodes)]);
  }

  #rowOf({ sandbox, row, ownerId, podUid = '' }: SandboxEntry): SandboxRow {
    return {
      ...row,
      id: uniqueIdOf(this.deps, sandbox),
      owner: ownerId ? { id: ownerId, name: this.#keyNames.get(ownerId) } : undefined,
      inUse: this.deps.inUse.get(row.node ?? '')?.get(podUid) ?? {},
    };
  }
}

/** Remembers a lookup's answers, for one pass over many sandboxes that share few keys. */
function once<Value>(lookUp: (key: string) => Value): (key: string) => Value {
  const answers = new Map<string, Value>();
  return (key) => {
    if (!answers.has(key)) answers.set(key, lookUp(key));
    return answers.get(key)!;
  };
}
