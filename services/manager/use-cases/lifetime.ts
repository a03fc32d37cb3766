import type { Sandbox } from '../../../crds/sandbox.ts';
import { deadlineAt, deadlineMsOf } from '../../domain/sandbox/deadlines.ts';
import { killSandbox } from '../../domain/sandbox/kill.ts';
import { lifecycleOf } from '../../domain/sandbox/lifecycle.ts';
import { DomainError } from '../../platform/errors.ts';
import type { Patch } from '../../platform/kube/client.ts';
import { measureKill } from '../metrics.ts';
import {
  readLiveSandbox,
  readOwnSandbox,
  updateLiveSandbox,
  type LookupDeps,
  type Reach,
} from '../owned-sandboxes.ts';

interface TimeoutRequest {
  /** How long from now the sandbox is to run. */
  readonly timeoutMs: number;
  /** Whether a later deadline that it has already stays. */
  readonly onlyLonger: boolean;
}

/** Moves a running sandbox's deadline. */
export async function setSandboxTimeout(
  deps: LookupDeps,
  owners: Reach,
  id: string,
  request: TimeoutRequest,
): Promise<void> {
  await updateLiveSandbox(deps, await readLiveSandbox(deps, owners, id), (current) => {
    if (!lifecycleOf(current).wantsPause) return timeoutPatch(current, request);
    throw new DomainError('conflict', `Sandbox '${id}' is paused. Connect to it with the timeout`);
  });
}

/** The patch that moves a deadline, if it is to move. A sandbox that never times out stays so. */
export function timeoutPatch(
  sandbox: Sandbox,
  { timeoutMs, onlyLonger }: TimeoutRequest,
): Patch<Sandbox> | undefined {
  const deadline = deadlineMsOf(sandbox);
  const wanted = Date.now() + timeoutMs;
  const stays = deadline === Infinity || (onlyLonger && deadline >= wanted);
  return stays ? undefined : { spec: deadlineAt(sandbox, wanted) };
}

/** Kills a sandbox at its owner's request, or an operator's. */
export async function killOwnSandbox(deps: LookupDeps, owners: Reach, id: string): Promise<void> {
  const sandbox = await readOwnSandbox(deps, owners, id);
  await measureKill(sandbox, () => killSandbox(deps.sandboxes, sandbox));
}
