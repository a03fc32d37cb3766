// Reaching a sandbox's runtime from this machine, through the gateway.
import { request } from 'undici';
import { ADMIN_KEY_ID } from '../../crds/names.ts';
import type { Sandbox } from '../../crds/sandbox.ts';
import { claimOf, ownerOf } from '../domain/sandbox/claim-record.ts';
import { errorFromReply, GatewayClient } from '../domain/sandbox/gateway-client.ts';
import { idOf } from '../domain/sandbox/id.ts';
import { lifecycleOf, shownStateOf } from '../domain/sandbox/lifecycle.ts';
import { expectsRuntime, hasOurRuntime } from '../domain/sandbox/pod.ts';
import {
  MAX_TARGET_CHARS,
  type AccessRequest,
  type RuntimeAccess,
} from '../protocol/api/sandboxes.ts';
import { withEndpoints, type Endpoints } from './endpoints.ts';
import type { CliTarget } from './target.ts';

/** Why commands and files cannot work in a sandbox, if that can be told without trying. */
function whyClosed(sandbox: Sandbox, now: number): string | undefined {
  const state = shownStateOf(sandbox, now);
  const detail = sandbox.status?.message ? `: ${sandbox.status.message}` : '.';
  if (state === 'dead') return `has ended${detail}`;
  if (state === 'available') return 'is waiting in its pool. Take one with `create`.';
  if (state === 'creating') return `is not running yet${detail}`;
  if (lifecycleOf(sandbox).wantsPause && ownerOf(sandbox) !== ADMIN_KEY_ID)
    return 'is paused. Set its spec.paused to false.';
  if (sandbox.spec.template && !expectsRuntime(sandbox)) {
    return 'has no runtime for commands and files: its `runtimes` lack agent-runtime.';
  }
}

/**
 * A sandbox's access token, from the API. For one that is not the admin key's own, the API first
 * writes an audit record.
 */
async function findAccessToken(
  sandbox: Sandbox,
  access: AccessRequest,
  { E2B_API_URL, E2B_API_KEY }: Endpoints,
): Promise<string | undefined> {
  async function post<Reply>(path: string, body: object): Promise<Reply> {
    const headers = { 'x-api-key': E2B_API_KEY, 'content-type': 'application/json' };
    const options = { method: 'POST', headers, body: JSON.stringify(body) } as const;
    const reply = await request(E2B_API_URL + path, options);
    if (reply.statusCode >= 300) throw await errorFromReply(reply);
    return (await reply.body.json()) as Reply;
  }

  const id = idOf(sandbox);
  if (!claimOf(sandbox) && hasOurRuntime(sandbox))
    throw new Error(`Sandbox ${id} has no token yet.`);
  // A connect resumes it, or waits for the resume that is under way.
  if (ownerOf(sandbox) === ADMIN_KEY_ID && shownStateOf(sandbox, Date.now()) === 'paused') {
    await post(`/sandboxes/${id}/connect`, {});
  }
  const target = access.target?.slice(0, MAX_TARGET_CHARS);
  const granted = await post<RuntimeAccess>(`/admin/sandboxes/${id}/access`, { ...access, target });
  if (granted.uid !== sandbox.metadata.uid) throw new Error(`Another Sandbox has the ID ${id}.`);
  return granted.accessToken;
}

/** Runs `work` with a client of a sandbox's runtime. Throws first if the sandbox cannot take commands. */
export async function withRuntime<T>(
  target: CliTarget,
  sandbox: Sandbox,
  { user, ...access }: AccessRequest & { readonly user?: string },
  work: (runtime: GatewayClient) => Promise<T>,
): Promise<T> {
  const id = idOf(sandbox);
  const closed = whyClosed(sandbox, Date.now());
  if (closed) throw new Error(`Sandbox ${id} ${closed}`);
  return withEndpoints(target, async (endpoints) => {
    const token = await findAccessToken(sandbox, access, endpoints);
    return work(new GatewayClient({ gateway: endpoints.E2B_SANDBOX_URL, id, token, user }));
  });
}
