// Merges the servers' lists of tools, prompts and resources, and finds the server that has one.
import { ErrorCode } from '@modelcontextprotocol/sdk/types.js';
import { z } from 'zod';
import { messageOf } from '../platform/errors.ts';
import { RpcError, type StdioServer } from './stdio-server.ts';

/** A server that is busy for longer is shown with its last list. */
const RELIST_TIMEOUT_MS = 5000;
const MAX_PAGES = 1000;

/** Each list's method, the capability that offers it, and the field that identifies an item. */
export const LISTS = {
  tools: { method: 'tools/list', capability: 'tools', key: 'name' },
  prompts: { method: 'prompts/list', capability: 'prompts', key: 'name' },
  resources: { method: 'resources/list', capability: 'resources', key: 'uri' },
  resourceTemplates: {
    method: 'resources/templates/list',
    capability: 'resources',
    key: 'uriTemplate',
  },
} as const;

/** A list, by the field of its result that has the items. */
export type ListKind = keyof typeof LISTS;

const Items = z.array(z.looseObject({ name: z.string() }));
type Item = z.output<typeof Items>[number];

/** An item as its server lists it. */
interface Listed {
  readonly server: StdioServer;
  readonly item: Item;
}

/** `<server>-<name>`, in the characters that models allow in a tool's name. */
const qualifiedName = ({ server, item }: Listed) =>
  `${server.name.replace(/^github\//, '').replace(/[^\w-]/g, '_')}-${item.name}`;

async function readList(server: StdioServer, kind: ListKind, timeout?: number): Promise<Item[]> {
  const { method, capability } = LISTS[kind];
  if (!server.capabilities[capability]) return [];
  const pages: Item[][] = [];
  let cursor: unknown;
  try {
    do {
      if (pages.length === MAX_PAGES) throw new Error(`it has over ${MAX_PAGES} pages`);
      const params = cursor ? { cursor } : {};
      const page = await server.request({ method, params }, timeout ? { timeout } : {});
      pages.push(Items.parse(page[kind]));
      cursor = page.nextCursor;
    } while (cursor);
  } catch (error) {
    // Many servers declare a capability, and have only some of its methods.
    if (!(error instanceof RpcError && error.code === ErrorCode.MethodNotFound)) throw error;
  }
  return pages.flat();
}

/** One kind of list, over all servers. */
export class Directory {
  private readonly lastLists = new Map<StdioServer, Item[]>();

  constructor(
    private readonly kind: ListKind,
    private readonly servers: readonly StdioServer[],
  ) {}

  /** Asks every server. One that cannot answer fails this, unless it has answered before. */
  async refresh(): Promise<void> {
    await Promise.all(this.servers.map((server) => this.refreshOne(server)));
  }

  /** The items as clients see them. A name that several servers have is qualified for each. */
  items(): Item[] {
    const all = this.all();
    if (LISTS[this.kind].key !== 'name') return all.map(({ item }) => item);
    const counts = new Map<string, number>();
    for (const { item } of all) counts.set(item.name, (counts.get(item.name) ?? 0) + 1);
    return all.map((listed) =>
      counts.get(listed.item.name) === 1
        ? listed.item
        : { ...listed.item, name: qualifiedName(listed) },
    );
  }

  /** The items with that name, qualified name or URI. If none is known, the servers are asked again. */
  async find(id: unknown): Promise<Listed[]> {
    const known = this.matching(id);
    if (known.length > 0) return known;
    // One server's failure must not hide another's item.
    await Promise.allSettled(this.servers.map((server) => this.refreshOne(server)));
    return this.matching(id);
  }

  /** The one tool or prompt that a client means by a name. */
  async named(name: unknown): Promise<Listed> {
    const found = await this.find(name);
    if (found.length === 1) return found[0]!;
    const problem =
      found.length === 0
        ? `None of the ${this.kind} is named ${JSON.stringify(name)}`
        : `Several servers have ${JSON.stringify(name)}. Use ${found.map(qualifiedName).join(' or ')}`;
    throw new RpcError(ErrorCode.InvalidParams, problem);
  }

  private async refreshOne(server: StdioServer): Promise<void> {
    const isKnown = this.lastLists.has(server);
    try {
      const timeoutMs = isKnown ? RELIST_TIMEOUT_MS : undefined;
      this.lastLists.set(server, await readList(server, this.kind, timeoutMs));
    } catch (error) {
      const problem = `failed ${LISTS[this.kind].method}: ${messageOf(error)}`;
      if (!isKnown) throw server.output.failure(problem);
      server.output.write(`(it ${problem})`);
    }
  }

  private all(): Listed[] {
    return this.servers.flatMap((server) =>
      (this.lastLists.get(server) ?? []).map((item) => ({ server, item })),
    );
  }

  private matching(id: unknown): Listed[] {
    const { key } = LISTS[this.kind];
    const all = this.all();
    const exact = all.filter(({ item }) => item[key] === id);
    return exact.length > 0 ? exact : all.filter((listed) => qualifiedName(listed) === id);
  }
}
