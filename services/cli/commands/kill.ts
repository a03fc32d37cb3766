// `sandbar kill`.
import { SANDBOXES } from '../../domain/kinds.ts';
import { idOf } from '../../domain/sandbox/id.ts';
import { killSandbox } from '../../domain/sandbox/kill.ts';
import { Store } from '../../platform/kube/store.ts';
import { clusterCommand, outputOption, sandboxesArgument } from '../options.ts';
import { actOnEach, type OutputOptions } from '../output.ts';
import { findSandbox } from '../sandboxes.ts';
import { openTarget, type TargetOptions } from '../target.ts';

export const killCommand = () =>
  clusterCommand('kill', [
    'sandbar kill ID',
    'sandbar kill $(sandbar ls -l app=web -o json | jq -r ".[].id")',
  ])
    .addArgument(sandboxesArgument('IDs, or names of Sandboxes'))
    .addOption(outputOption())
    .action(async (ids: string[], options: TargetOptions & OutputOptions) => {
      const target = await openTarget(options);
      await actOnEach(options, ids, 'killed', async (id) => {
        const sandbox = await findSandbox(target, id);
        await killSandbox(new Store(target.kube, SANDBOXES), sandbox);
        return idOf(sandbox);
      });
    });
