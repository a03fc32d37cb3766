// Calls to the manager's API, for the verbs that work through it.
import { messageOf } from '../platform/errors.ts';
import type { Me } from '../protocol/api/session.ts';
import type { TargetOptions } from './target.ts';

/** The options that choose an install's API. */
export interface ApiOptions extends Omit<TargetOptions, 'namespace'> {
  readonly api?: string;
  readonly team?: string;
}

type Query = Readonly<Record<string, string | number | undefined>>;

interface Call {
  readonly query?: Query;
  readonly body?: object;
  readonly signal?: AbortSignal;
}

/** A reply that is no success. */
export class ApiRefusal extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

async function refusalIn(reply: Response): Promise<ApiRefusal> {
  const body = (await reply.json().catch(() => undefined)) as { message?: unknown } | undefined;
  const message = typeof body?.message === 'string' ? body.message : undefined;
  return new ApiRefusal(reply.status, message ?? `${reply.url} answered ${reply.status}.`);
}

/** One install's API, with one key. */
export class ApiClient {
  /** The prefix of the routes that show all that the key may see. */
  scope: '/admin' | '/team' = '/admin';

  constructor(
    private readonly url: string,
    private readonly key: string,
  ) {}

  /** Makes a call, and returns the reply's text. */
  async text(method: string, path: string, { query = {}, body, signal }: Call = {}) {
    const url = new URL(this.url + path);
    for (const [name, value] of Object.entries(query)) {
      if (value !== undefined) url.searchParams.set(name, `${value}`);
    }
    const reply = await fetch(url, {
      method,
      headers: { authorization: `Bearer ${this.key}`, 'content-type': 'application/json' },
      body: body && JSON.stringify(body),
      redirect: 'manual',
      signal,
    }).catch((cause: Error) => {
      throw new Error(`Cannot reach ${this.url}: ${messageOf(cause.cause ?? cause)}`, { cause });
    });
    if (!reply.ok) throw await refusalIn(reply);
    return reply.text();
  }

  /** Makes a call, and returns the reply's JSON. */
  async json<Reply>(method: string, path: string, call?: Call): Promise<Reply> {
    return JSON.parse(await this.text(method, path, call));
  }

  /** GETs one of the routes that both `/team` and `/admin` have. */
  view<Reply>(path: string, query?: Query, signal?: AbortSignal): Promise<Reply> {
    return this.json('GET', this.scope + path, { query, signal });
  }
}

async function connectWithOwnKey(url: string, team?: string): Promise<ApiClient> {
  const key = process.env.E2B_API_KEY?.trim() ?? '';
  // Checked here, since fetch's complaint would quote the key.
  if (!/^[ -~]+$/.test(key)) throw new Error('--api needs an API key in $E2B_API_KEY.');
  const api = new ApiClient(url, key);
  const me = await api.json<Me>('GET', '/team/me');
  if (me.isAdmin) return api;
  if ((team ?? me.team.name) !== me.team.name) {
    throw new Error(`This key is of the team ${me.team.name}. Only an admin sees ${team}.`);
  }
  api.scope = '/team';
  return api;
}

/** Runs `work` with the API that `--api` names, or else with a cluster's, as its admin. */
export async function withApi<T>(
  options: ApiOptions,
  work: (api: ApiClient) => Promise<T>,
): Promise<T> {
  if (options.api) return work(await connectWithOwnKey(options.api, options.team));
  // Kubernetes' client takes most of the command's start, and `--api` has no use for it.
  const [{ openTarget }, { withEndpoints }] = await Promise.all([
    import('./target.ts'),
    import('./endpoints.ts'),
  ]);
  return withEndpoints(await openTarget(options), ({ E2B_API_URL, E2B_API_KEY }) =>
    work(new ApiClient(E2B_API_URL, E2B_API_KEY)),
  );
}
