// Running an upgrade's hook in its sandbox.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { hookTimeoutMs, type Hook } from '../../../crds/upgrade.ts';
import { tryResolveBlueprint } from '../../domain/sandbox/blueprint.ts';
import { runsOurRuntime } from '../../domain/sandbox/capabilities.ts';
import { claimOf } from '../../domain/sandbox/claim-record.ts';
import { runInSandbox } from '../../domain/sandbox/command.ts';
import { initializeRuntime } from '../../domain/sandbox/initialize.ts';
import { expectsRuntime } from '../../domain/sandbox/pod.ts';
import { messageOf } from '../../platform/errors.ts';
import { conditionOf } from '../../platform/kube/conditions.ts';
import { runProbe } from '../auto-pause/probes.ts';
import { checkHealth, type ObserveDeps } from './observe.ts';

const LOOK_AGAIN_MS = 100;

/** Waits until the runtime listens and knows its token, which is a moment after its pod runs. */
async function awaitRuntime(
  deps: ObserveDeps,
  sandbox: Sandbox,
  timeoutMs: number,
  signal: AbortSignal,
) {
  const pod = sandbox.status?.podInfo;
  const deadline = Date.now() + timeoutMs;
  if (!pod?.podIP || !expectsRuntime(sandbox)) return;
  while (!(await checkHealth(deps, sandbox, pod)).serves && Date.now() < deadline)
    await sleep(LOOK_AGAIN_MS, null, { signal });
  if (claimOf(sandbox)?.init && conditionOf(sandbox, 'RuntimeInitialized')?.status !== 'True')
    await initializeRuntime(deps, sandbox);
}

/** Runs a hook's command. Resolves with how it failed, if it did, and rejects if it had no result. */
async function runCommand(
  deps: ObserveDeps,
  sandbox: Sandbox,
  command: { argv: string[]; timeoutMs: number; signal: AbortSignal },
): Promise<string | undefined> {
  const { argv, timeoutMs, signal } = command;
  await awaitRuntime(deps, sandbox, timeoutMs, signal);

  // With no token, as after `skipInitRuntime`, our runtime takes only the controller's signed calls.
  if (runsOurRuntime(sandbox) && !claimOf(sandbox)?.init) {
    const probe = { exec: { command: argv }, timeoutSeconds: timeoutMs / 1000 };
    const { outcome, message } = await runProbe(deps.keyring, sandbox, probe);
    return outcome === 'Succeeded' ? undefined : `failed: ${message}`;
  }
  const { exitCode, stdout, stderr } = await runInSandbox(deps.keyring, sandbox, command);
  if (exitCode === 0) return undefined;
  const output = stderr.trim() || stdout.trim();
  return `exited with code ${exitCode}${output ? `: ${output}` : ''}`;
}

/** Runs a hook, unless it has no command. If it fails, this throws with some of what it wrote. */
export async function runHook(
  deps: ObserveDeps,
  sandbox: Sandbox,
  hook: Hook,
  signal: AbortSignal,
): Promise<void> {
  const argv = hook.exec?.command ?? [];
  if (argv.length === 0) return;
  const resolved = tryResolveBlueprint(sandbox, deps.templates) ?? sandbox;
  const command = { argv, timeoutMs: hookTimeoutMs(hook), signal };
  const failure = await runCommand(deps, resolved, command).catch((cause: unknown) => {
    throw new Error(`The hook did not finish: ${messageOf(cause)}`, { cause });
  });
  if (failure) throw new Error(`The hook ${failure}`);
}
