// `sandbar restart`: asks the controller to restart a sandbox's containers, and follows each.
import { Option } from 'commander';
import { ANNOTATION } from '../../../crds/labels.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { SANDBOXES } from '../../domain/kinds.ts';
import { canEver, demand } from '../../domain/sandbox/capabilities.ts';
import { isFinished, isReady } from '../../domain/sandbox/lifecycle.ts';
import { mainContainerStatusOf } from '../../domain/sandbox/pod.ts';
import { conditionOf } from '../../platform/kube/conditions.ts';
import { ignoring } from '../../platform/kube/errors.ts';
import { EVENTS, PODS, type Pod } from '../../platform/kube/resources.ts';
import {
  clusterCommand,
  KIND_SPELLINGS,
  kindArgument,
  outputOption,
  parseObjectName,
  timeoutOption,
} from '../options.ts';
import { pollUntil, printError, printResult, type OutputOptions } from '../output.ts';
import { findSandbox } from '../sandboxes.ts';
import { openTarget, readObject, type CliTarget, type TargetOptions } from '../target.ts';
import { requireContainers } from '../updates.ts';

interface Options extends TargetOptions, OutputOptions {
  readonly container?: string[];
  readonly all?: boolean;
  readonly failurePolicy: 'Fail' | 'Ignore';
  readonly timeout: number;
}

export const restartCommand = () =>
  clusterCommand('restart', [
    'sandbar restart sbx ID -c main',
    'sandbar restart sbx my-sandbox --all --failure-policy=Ignore',
  ])
    .description(
      "restart a sandbox's containers, one by one, in the same pod. A restarted container loses its processes, and all files outside its volumes.",
    )
    .addArgument(kindArgument(...KIND_SPELLINGS.sandbox))
    .argument('<sandbox>', 'its ID, or the name of its Sandbox', parseObjectName)
    .option(
      '-c, --container <name>',
      'a container to restart; may be repeated',
      (name, earlier: string[] = []) => [...earlier, name],
    )
    .addOption(new Option('--all', 'every container of its template').conflicts('container'))
    .addOption(
      new Option('--failure-policy <policy>', 'after a failure, Ignore goes on to the next')
        .choices(['Fail', 'Ignore'])
        .default('Fail'),
    )
    .addOption(timeoutOption('how long each may take'))
    .addOption(outputOption())
    .action(async (_kind: string, id: string, options: Options) => {
      const target = await openTarget(options);
      const sandbox = await findSandbox(target, id);
      const { namespace, name } = sandbox.metadata;
      const phase = sandbox.status?.phase ?? 'Pending';
      if (phase !== 'Running') throw new Error(`Sandbox ${name} is ${phase}, not Running.`);
      // What only its present pod cannot do is refused by the controller, container by container.
      if (!canEver(sandbox, 'restart')) demand(sandbox, 'restart', 'restart a container');
      const pod = await readObject({ ...target, namespace }, PODS, name);

      const restarted: string[] = [];
      const failed: { container: string; message: string }[] = [];
      for (const container of chooseContainers(sandbox, pod, options)) {
        try {
          await restartContainer(target, sandbox, container, options.timeout);
          restarted.push(container);
        } catch (error) {
          failed.push({ container, message: (error as Error).message });
          if (options.failurePolicy === 'Fail') break;
        }
      }
      const lines = restarted.map((each) => `sandbox.agents.kruise.io/${name} restarted (${each})`);
      printResult(options, { namespace, name, restarted, failed }, lines);
      for (const each of failed) printError(`Cannot restart ${each.container}: ${each.message}`);
    });

const statusesOf = ({ status }: Pod) => status?.containerStatuses ?? [];

const statusOf = (pod: Pod, container: string) =>
  statusesOf(pod).find(({ name }) => name === container);

/** The containers that `-c` or `--all` mean. `--all` leaves out those that a runtime added. */
export function chooseContainers(
  sandbox: Sandbox,
  pod: Pod,
  { container = [], all = false }: { container?: readonly string[]; all?: boolean },
): string[] {
  const owner = `Sandbox ${sandbox.metadata.name}`;
  const policy = pod.spec?.restartPolicy ?? 'Always';
  if (policy !== 'Always') {
    throw new Error(`${owner} has restartPolicy ${policy}, so a container might stay stopped.`);
  }
  const own = (sandbox.spec.template ?? pod).spec?.containers.map(({ name }) => name) ?? [];
  if (all) return own;
  if (container.length === 0) throw new Error(`Give --all, or -c with one of: ${own.join(', ')}.`);
  const init = pod.spec?.initContainers?.find(({ name }) => container.includes(name));
  if (init) throw new Error(`"${init.name}" is an init container, which cannot be restarted.`);
  requireContainers(container, statusesOf(pod), owner);
  return [...new Set(container)];
}

/** What a restart of the container that had `oldId` is still waiting for, if anything. */
export function restartProgress(sandbox: Sandbox, pod: Pod, container: string, oldId: string) {
  const { containerID, state } = statusOf(pod, container) ?? {};
  if (containerID === oldId && state?.running) return 'stopping';
  if (containerID === oldId || !state?.running) return state?.waiting?.message ?? 'starting';
  const isCurrent =
    sandbox.status?.podInfo?.containerID === mainContainerStatusOf(pod)?.containerID;
  const isInitialized = (conditionOf(sandbox, 'RuntimeInitialized')?.status ?? 'True') === 'True';
  return isCurrent && isReady(sandbox) && isInitialized ? undefined : 'getting ready';
}

/** Asks the controller to restart one container, and waits until the sandbox is ready again. */
async function restartContainer(
  { kube }: CliTarget,
  { metadata }: Sandbox,
  container: string,
  timeoutMs: number,
): Promise<void> {
  const { namespace, name, uid } = metadata;
  const fieldSelector = `involvedObject.uid=${uid},reason=RestartFailed`;
  const look = async () => {
    // The pod goes first: a Sandbox read before it could still be ready from before the restart.
    const pod = await readObject({ kube, namespace }, PODS, name);
    const sandbox = await readObject({ kube, namespace }, SANDBOXES, name);
    const { items: failures } = await kube.list(EVENTS, { namespace, fieldSelector });
    if (isFinished(sandbox)) throw new Error(`The sandbox has ended: ${sandbox.status?.message}`);
    return { pod, sandbox, failures };
  };

  /** Names the container's ID in the Sandbox's annotation. `known` has the failures from before that. */
  const ask = async (): Promise<{ oldId: string; known: Set<unknown> }> => {
    const { pod, sandbox, failures } = await look();
    const { containerID: oldId, state } = statusOf(pod, container) ?? {};
    if (!oldId || !state?.running) throw new Error('It is not running.');
    // Another's request that is still to be carried out stays.
    const asked = sandbox.metadata.annotations?.[ANNOTATION.restart]?.split(',') ?? [];
    const ids = statusesOf(pod).flatMap(({ containerID: id }) =>
      id && (id === oldId || asked.includes(id)) ? [id] : [],
    );
    const patch = { metadata: { annotations: { [ANNOTATION.restart]: ids.join() } } };
    if (!(await kube.patch(SANDBOXES, sandbox, patch).catch(ignoring(409)))) return ask();
    return { oldId, known: new Set(failures.map((event) => event.metadata.resourceVersion)) };
  };

  const { oldId, known } = await ask();
  await pollUntil({
    async look() {
      const { pod, sandbox, failures } = await look();
      const failure = failures.find((event) => !known.has(event.metadata.resourceVersion));
      if (failure) throw new Error(failure.message);
      return restartProgress(sandbox, pod, container, oldId);
    },
    isOver: (step) => step === undefined,
    progress: (step) => [`${container}: ${step}`],
    timeoutMs,
  });
}
