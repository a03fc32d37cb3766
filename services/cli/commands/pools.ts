// `sandbar scale`, `sandbar set` and `sandbar status`.
import { Argument, type Command } from 'commander';
import type { SandboxSet } from '../../../crds/sandbox-set.ts';
import { SANDBOX_SETS } from '../../domain/kinds.ts';
import type { Patch } from '../../platform/kube/client.ts';
import { hasStatus } from '../../platform/kube/errors.ts';
import {
  clusterCommand,
  integerBetween,
  KIND_SPELLINGS,
  kindArgument,
  outputOption,
  parseObjectName,
  timeoutOption,
} from '../options.ts';
import { formatTable, printResult, type Columns, type OutputOptions } from '../output.ts';
import { openTarget, readObject, type TargetOptions } from '../target.ts';
import {
  blockerLines,
  parseImages,
  POOL_COLUMNS,
  readPoolStatus,
  readUpdateStatus,
  UPDATE_COLUMNS,
  waitForPool,
  withImages,
  type Blocker,
} from '../updates.ts';

interface Options extends TargetOptions, OutputOptions {
  readonly wait?: boolean;
  readonly timeout: number;
}

const MAX_CONFLICTS = 20;

/** Adds the arguments and options of a verb that changes a pool. */
const onPool = (command: Command) =>
  command
    .addArgument(kindArgument(...KIND_SPELLINGS.pool))
    .argument('<pool>', 'the name of the SandboxSet', parseObjectName)
    .option('-w, --wait', 'wait until the pool is full of ready members of its template')
    .addOption(timeoutOption('how long --wait waits'))
    .addOption(outputOption());

export const scaleCommand = () =>
  onPool(
    clusterCommand('scale', [
      'sandbar scale sbs base --replicas=5 --wait',
      'sandbar --context prod -n team scale sandboxset python --replicas=0',
    ]),
  )
    .requiredOption('--replicas <count>', 'how many', integerBetween(0, 2 ** 31 - 1))
    .action((_kind: string, name: string, options: Options & { replicas: number }) => {
      const { replicas } = options;
      return patchPool(name, options, `scaled to ${replicas}`, () => ({ spec: { replicas } }));
    });

export const setCommand = () =>
  onPool(
    clusterCommand('set', [
      'sandbar set image sbs python main=python:3.14',
      'sandbar set image sbs web app=web:2 proxy=envoy:1.36 --wait --timeout=10m',
    ]).addArgument(new Argument('<field>', 'what to change').choices(['image'])),
  )
    .argument('<images...>', 'CONTAINER=IMAGE')
    .action((_field: string, _kind: string, name: string, words: string[], options: Options) => {
      const images = parseImages(words);
      const done = `image updated (${[...images.keys()].join(', ')})`;
      return patchPool(name, options, done, ({ spec: { template, templateRef } }) => {
        if (templateRef) {
          throw new Error(
            `SandboxSet ${name} takes its images from the SandboxTemplate ${templateRef.name}. Change them there.`,
          );
        }
        return {
          spec: { template: { spec: withImages(template?.spec, images, `SandboxSet ${name}`) } },
        };
      });
    });

/** Patches a pool, again after a conflict, and prints its status. `done` says what was done. */
async function patchPool(
  name: string,
  options: Options,
  done: string,
  patchFor: (pool: SandboxSet) => Patch<SandboxSet>,
): Promise<void> {
  const target = await openTarget(options);
  for (let conflicts = 0; ; conflicts++) {
    const pool = await readObject(target, SANDBOX_SETS, name);
    try {
      await target.kube.patch(SANDBOX_SETS, pool, patchFor(pool));
      break;
    } catch (error) {
      if (!hasStatus(error, 409) || conflicts === MAX_CONFLICTS) throw error;
    }
  }
  const status = await (options.wait
    ? waitForPool(target, name, options.timeout)
    : readPoolStatus(target, name));
  printResult(options, status, [`sandboxset.agents.kruise.io/${name} ${done}`]);
}

export const statusCommand = () =>
  clusterCommand('status', ['sandbar status sbs base', 'sandbar status suo suo-x7k2p -o json'])
    .addArgument(kindArgument(...KIND_SPELLINGS.pool, ...KIND_SPELLINGS.update))
    .argument('<object>', 'the name of the SandboxSet or SandboxUpdateOps', parseObjectName)
    .addOption(outputOption())
    .action(async (kind: string, name: string, options: TargetOptions & OutputOptions) => {
      const target = await openTarget(options);
      if (KIND_SPELLINGS.pool.includes(kind))
        printStatus(options, await readPoolStatus(target, name), POOL_COLUMNS);
      else printStatus(options, await readUpdateStatus(target, name), UPDATE_COLUMNS);
    });

function printStatus<Row extends { causes: Blocker[] }>(
  options: OutputOptions,
  row: Row,
  columns: Columns<Row>,
) {
  const causes = blockerLines(row.causes).map((line) => `  ${line}`);
  printResult(options, row, [...formatTable(columns, [row]), ...causes]);
}
