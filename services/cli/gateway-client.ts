// Reaching a sandbox's runtime from this machine, through the gateway.
import { request } from 'undici';
import { ANNOTATION, LABEL } from '../../crds/labels.ts';
import { ADMIN_KEY_ID } from '../../crds/names.ts';
import type { Sandbox } from '../../crds/sandbox.ts';
import {
  accessTokenFrom,
  accessTokenOf,
  claimOf,
  isFromE2b,
  ownerOf,
  requireClaim,
} from '../domain/sandbox/claim-record.ts';
import { errorFromReply, GatewayClient } from '../domain/sandbox/gateway-client.ts';
import { idOf } from '../domain/sandbox/id.ts';
import { lifecycleOf, shownStateOf } from '../domain/sandbox/lifecycle.ts';
import { expectsRuntime, hasOurRuntime } from '../domain/sandbox/pod.ts';
import { SECRETS } from '../platform/kube/resources.ts';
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

/** The access token that a SandboxClaim's key gives. `source` is `<Secret>/<entry>`. */
async function deriveAccessToken(
  kube: CliTarget['kube'],
  sandbox: Sandbox,
  source: string,
): Promise<string> {
  const [name, entry = ''] = source.split('/');
  const secret = await kube.get(SECRETS, `${sandbox.metadata.namespace}/${name}`);
  // Whoever edits the Sandbox chooses the source, and must not get a hash of any other Secret.
  const key = secret?.metadata.labels?.[LABEL.forClaims] === 'true' && secret.data?.[entry];
  if (!key)
    throw new Error(
      `The key of sandbox ${idOf(sandbox)}'s token, ${source}, is gone or lacks its label.`,
    );
  return accessTokenFrom(Buffer.from(key, 'base64'), sandbox, requireClaim(sandbox).id);
}

/** A sandbox's access token: from its annotation, from its claim's key, from the master key, or from the API. */
async function findAccessToken(
  { kube }: CliTarget,
  sandbox: Sandbox,
  endpoints: Endpoints,
): Promise<string | undefined> {
  const written = sandbox.metadata.annotations?.[ANNOTATION.accessToken];
  if (written) return written;
  const keySource = sandbox.metadata.annotations?.[ANNOTATION.accessTokenKey];
  if (keySource && claimOf(sandbox)?.sealedToken)
    return deriveAccessToken(kube, sandbox, keySource);
  if (!claimOf(sandbox)) {
    if (hasOurRuntime(sandbox)) throw new Error(`Sandbox ${idOf(sandbox)} has no token yet.`);
    return undefined;
  }
  // The API shows the admin key no other key's sandbox.
  if (isFromE2b(sandbox) && ownerOf(sandbox) !== ADMIN_KEY_ID) {
    const { findSystem } = await import('./system.ts');
    return accessTokenOf(await (await findSystem(kube)).keyring(), sandbox);
  }
  // A get leaves the timeout alone. Only a paused sandbox needs the connect, which resumes it.
  const url = `${endpoints.E2B_API_URL}/sandboxes/${idOf(sandbox)}`;
  const headers = { 'x-api-key': endpoints.E2B_API_KEY, 'content-type': 'application/json' };
  const reply = await (shownStateOf(sandbox, Date.now()) === 'running'
    ? request(url, { headers })
    : request(`${url}/connect`, { method: 'POST', headers, body: '{}' }));
  if (reply.statusCode >= 300) throw await errorFromReply(reply);
  return ((await reply.body.json()) as { envdAccessToken?: string }).envdAccessToken;
}

/** Runs `work` with a client of a sandbox's runtime. Throws first if the sandbox cannot take commands. */
export async function withRuntime<T>(
  target: CliTarget,
  sandbox: Sandbox,
  user: string | undefined,
  work: (runtime: GatewayClient) => Promise<T>,
): Promise<T> {
  const id = idOf(sandbox);
  const closed = whyClosed(sandbox, Date.now());
  if (closed) throw new Error(`Sandbox ${id} ${closed}`);
  return withEndpoints(target, async (endpoints) => {
    const token = await findAccessToken(target, sandbox, endpoints);
    return work(new GatewayClient({ gateway: endpoints.E2B_SANDBOX_URL, id, token, user }));
  });
}
