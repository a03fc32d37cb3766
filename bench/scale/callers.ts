import { Agent, request, type Dispatcher } from 'undici';
import { PORTS } from '../../crds/ports.ts';
import type { Install } from './install.ts';

const LIFE_SECONDS = 7200;

export type Callers = ReturnType<typeof callersOf>;

/** Calls the managers in turn, as an SDK would behind their Service. An unexpected status throws. */
export function callersOf({ managers, apiKey }: Install, signal: AbortSignal) {
  const dispatcher = new Agent({ keepAliveTimeout: 600_000 });
  signal.addEventListener('abort', () => void dispatcher.destroy());
  let calls = 0;

  async function call(method: Dispatcher.HttpMethod, path: string, status: number, json?: object) {
    const { ip } = managers[calls++ % managers.length]!.props;
    const { statusCode, headers, body } = await request(
      `http://${ip}:${PORTS.manager.api}${path}`,
      { method, dispatcher, headers: { 'x-api-key': apiKey }, body: json && JSON.stringify(json) },
    );
    const text = await body.text();
    if (statusCode !== status) throw new Error(`${method} ${path}: ${statusCode} ${text}`);
    return { headers, body: text && JSON.parse(text) };
  }

  return {
    /** Only from the pool: a cold start would be another measure. Returns the ID. */
    async create(job: string): Promise<string> {
      const metadata = { job, 'e2b.agents.kruise.io/create-on-no-stock': 'false' };
      const body = { templateID: 'base', timeout: LIFE_SECONDS, metadata };
      return (await call('POST', '/v2/sandboxes', 201, body)).body.sandboxID;
    },

    async list(query: Record<string, string>): Promise<{ count: number; nextToken?: string }> {
      const { headers, body } = await call(
        'GET',
        `/v2/sandboxes?${new URLSearchParams(query)}`,
        200,
      );
      return { count: body.length, nextToken: headers['x-next-token'] as string | undefined };
    },
  };
}

/** Counts the attempts that fail, and tells the first one's cause. */
export class Failures {
  count = 0;

  async of<T>(attempt: Promise<T>): Promise<T | undefined> {
    try {
      return await attempt;
    } catch (error) {
      if (this.count++ === 0) console.error(`bench: ${(error as Error).message}`);
    }
  }
}
