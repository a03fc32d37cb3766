// `sandbar kill`.
import { ADMIN_KEY_ID } from '../../../crds/names.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { SANDBOXES } from '../../domain/kinds.ts';
import { isFromE2b, ownerOf } from '../../domain/sandbox/claim-record.ts';
import { idOf } from '../../domain/sandbox/id.ts';
import { killSandbox } from '../../domain/sandbox/kill.ts';
import { messageOf } from '../../platform/errors.ts';
import { Store } from '../../platform/kube/store.ts';
import { withApi } from '../api-client.ts';
import { clusterCommand, outputOption, sandboxesArgument } from '../options.ts';
import { actOnEach, printNote, type OutputOptions } from '../output.ts';
import { findSandbox } from '../sandboxes.ts';
import { openTarget, type TargetOptions } from '../target.ts';

/**
 * Kills another key's sandbox through the API, which writes an audit record. It returns false where
 * that cannot be done, since Kubernetes' rights are enough for a kill, also while no manager runs.
 */
async function killOnRecord(options: TargetOptions, sandbox: Sandbox): Promise<boolean> {
  if (!isFromE2b(sandbox) || ownerOf(sandbox) === ADMIN_KEY_ID) return false;
  const { namespace, name } = sandbox.metadata;
  try {
    await withApi(options, (api) => api.text('DELETE', `/admin/sandboxes/${namespace}--${name}`));
    return true;
  } catch (error) {
    printNote(
      `Only Kubernetes' audit log will have the kill of ${idOf(sandbox)}. ${messageOf(error)}`,
    );
    return false;
  }
}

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
        if (!(await killOnRecord(options, sandbox))) {
          await killSandbox(new Store(target.kube, SANDBOXES), sandbox);
        }
        return idOf(sandbox);
      });
    });
