import type { V1Pod } from '@kubernetes/client-node';
import type { Sandbox } from 'e2b';
import type { Sandbox as SandboxObject } from '../../../crds/sandbox.ts';
import type { Kubectl } from '../../../infra/rollout/kubectl.ts';
import { hasAgentlessPod } from '../../lib/sandbox/agentless.ts';
import { bySandboxId } from './isolation.ts';
import { ok, unavailable, type Verdict } from './report.ts';
import { nodeCommand } from './use.ts';

const READ_PIDS_MAX = `for (const folder of ['', '/pids']) {
    const file = '/sys/fs/cgroup' + folder + '/pids.max';
    if (fs.existsSync(file)) fs.writeSync(1, fs.readFileSync(file));
  }`;

/** `pidsMax` is what the sandbox reads in its own cgroup. */
export function limitsVerdict({ spec }: V1Pod, pidsMax: string, isAgentless: boolean): Verdict {
  const limits = { ...spec?.resources?.limits, ...spec?.containers[0]?.resources?.limits };
  const { memory, 'ephemeral-storage': disk } = limits;
  const processes = isAgentless ? undefined : /^\d+$/.exec(pidsMax.trim())?.[0];
  const gaps = [
    !memory && 'Nothing limits its memory',
    !disk && 'Nothing limits its disk',
    !processes &&
      (isAgentless
        ? "Without the node agent, only the kubelet's podPidsLimit bounds its processes"
        : "It sees no limit on its processes: look at the node agent's log, or set the kubelet's podPidsLimit"),
  ].filter(Boolean);
  if (gaps.length > 0) return unavailable(gaps.join('. '));
  return ok(`${memory} of memory, ${disk} of disk and ${processes} processes`);
}

export async function limits(kubectl: Kubectl, sandbox: Sandbox): Promise<Verdict> {
  const [object] = await kubectl.list<SandboxObject>(...bySandboxId(sandbox.sandboxId));
  const { namespace, name } = object!.metadata;
  const [[pod], { stdout }] = await Promise.all([
    kubectl.list<V1Pod>(
      'pods',
      `--namespace=${namespace}`,
      `--field-selector=metadata.name=${name}`,
    ),
    sandbox.commands.run(nodeCommand(READ_PIDS_MAX)),
  ]);
  return limitsVerdict(pod!, stdout, hasAgentlessPod(object!));
}
