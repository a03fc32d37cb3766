import { z } from 'zod';
import { PORTS } from '../../../crds/ports.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { accessTokenOf } from '../../domain/sandbox/claim-record.ts';
import type { SandboxDeps } from '../../domain/sandbox/deps.ts';
import { idOf } from '../../domain/sandbox/id.ts';
import { stateOf } from '../../domain/sandbox/lifecycle.ts';
import { holdsAddress } from '../../domain/sandbox/pod.ts';
import type { SandboxCall } from '../../domain/sandbox/runtime-client.ts';
import { callPort } from '../../domain/sandbox/tunnel.ts';
import { DomainError, messageOf } from '../../platform/errors.ts';
import { keyOf } from '../../platform/kube/resources.ts';
import type { Owners } from '../keys/api-key.ts';
import { readLiveSandbox } from '../owned-sandboxes.ts';

const CALL_TIMEOUT_MS = 5000;

/** What reading from inside a sandbox takes. */
export type InspectDeps = Pick<SandboxDeps, 'sandboxes' | 'pods' | 'keyring'>;

/** GETs JSON from one of a running sandbox's ports. Nothing in the reply can be trusted. */
export async function fetchFromSandbox(
  { pods }: InspectDeps,
  sandbox: Sandbox,
  call: Pick<SandboxCall, 'port' | 'path' | 'headers'>,
): Promise<unknown> {
  if (stateOf(sandbox, Date.now()) === 'paused') {
    throw new DomainError('conflict', `Sandbox '${idOf(sandbox)}' is paused`);
  }
  try {
    const podInfo = sandbox.status?.podInfo;
    if (!podInfo || !holdsAddress(pods.get(keyOf(sandbox)), sandbox)) {
      throw new Error('its pod is not running');
    }
    const { status, text } = await callPort(podInfo, { ...call, timeoutMs: CALL_TIMEOUT_MS });
    if (status !== 200) throw new Error(`it answered with status ${status}`);
    return JSON.parse(text);
  } catch (error) {
    const target = `${call.path} on port ${call.port} of sandbox '${idOf(sandbox)}'`;
    throw new DomainError('unreachable', `Cannot read ${target}: ${messageOf(error)}`);
  }
}

/** GETs a path of a sandbox's runtime, and checks the reply against a schema. */
export async function fetchFromRuntime<Reply extends z.ZodType>(
  deps: InspectDeps,
  sandbox: Sandbox,
  path: string,
  reply: Reply,
): Promise<z.output<Reply>> {
  const token = accessTokenOf(deps.keyring, sandbox);
  const headers = token ? { 'x-access-token': token } : {};
  const call = { port: PORTS.sandbox.runtime, path, headers };
  const parsed = reply.safeParse(await fetchFromSandbox(deps, sandbox, call));
  if (parsed.success) return parsed.data;
  throw new DomainError('unreachable', `The runtime's reply to ${path} is malformed`);
}

/** Throws `unavailable` if a sandbox is running and its runtime does not answer. */
export async function requireAnsweringRuntime(
  deps: InspectDeps,
  owners: Owners,
  id: string,
): Promise<void> {
  const sandbox = await readLiveSandbox(deps, owners, id);
  if (stateOf(sandbox, Date.now()) !== 'running') return;
  await fetchFromRuntime(deps, sandbox, '/metrics', z.unknown()).catch((error: unknown) => {
    throw new DomainError('unavailable', `The runtime does not answer. ${messageOf(error)}`);
  });
}
