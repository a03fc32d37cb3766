// `sandbar store`, and the check of the state store that `up` makes before it changes that.
import type { V1Deployment, V1Secret } from '@kubernetes/client-node';
import { Command } from 'commander';
import { CHECKPOINT, type Checkpoint } from '../../../crds/checkpoint.ts';
import { GROUP } from '../../../crds/kind.ts';
import { STORE_BINDING } from '../../../crds/labels.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { StoreSettings } from '../../../crds/settings.ts';
import type { Config } from '../../../infra/config/index.ts';
import { storeAccess } from '../../../infra/constructs/access.ts';
import { Cluster } from '../../../infra/local/cluster.ts';
import { kubectlFor } from '../../../infra/local/kubernetes/kubectl.ts';
import { requireRunning } from '../../../infra/local/node/node.ts';
import { componentSelectorFlag } from '../../../infra/rollout/client.ts';
import { openContext } from '../../../infra/rollout/context.ts';
import type { Kubectl } from '../../../infra/rollout/kubectl.ts';
import { KUBECTL_SANDBOXES } from '../../../infra/rollout/pools.ts';
import { ARCHIVE_INDEX } from '../../domain/events/archive.ts';
import { addressOf } from '../../domain/saved-state/bucket.ts';
import {
  dependentsAmong,
  describeStranded,
  type Dependent,
} from '../../domain/saved-state/dependents.ts';
import type { InstallSummary } from '../../domain/saved-state/installs.ts';
import { bindingIn } from '../../domain/saved-state/store.ts';
import { listSome, messageOf } from '../../platform/errors.ts';
import type { ConfigMap } from '../../platform/kube/resources.ts';
import { contextOption, nameOption, outputOption, type ClusterChoice } from '../options.ts';
import { formatDuration, formatTable, printResult, type OutputOptions } from '../output.ts';
import { askStoreTool } from '../store-tool.ts';

const subcommand = (name: string, description: string) =>
  new Command(name)
    .description(description)
    .addOption(nameOption())
    .addOption(contextOption())
    .addOption(outputOption());

const kubectlOn = async (where: ClusterChoice) =>
  where.context === undefined
    ? kubectlFor(requireRunning(new Cluster(where)))
    : openContext(where.context);

async function showInstalls(options: ClusterChoice & OutputOptions): Promise<void> {
  const kubectl = await kubectlOn(options);
  const installs = await askStoreTool<InstallSummary[]>(kubectl, { verb: 'installs' });
  const lines = formatTable<InstallSummary>(
    {
      INSTALL: ({ install, isThis }) => (isThis ? `${install} (this one)` : install),
      STATES: ({ states }) => states,
      'LAST SEEN': ({ lastSeenMs }) =>
        lastSeenMs ? `${formatDuration(Date.now() - lastSeenMs)} ago` : null,
    },
    installs,
  );
  printResult(options, installs, lines);
}

async function takeOver(
  from: string,
  options: ClusterChoice & OutputOptions & { force?: boolean },
) {
  const request = { verb: 'takeOver' as const, from, force: options.force ?? false };
  const states = await askStoreTool<number>(await kubectlOn(options), request);
  printResult(options, { from, states }, [
    `Took over ${states} saved states from ${from}. Those that no object here refers to are removed in a week, unless another install holds them.`,
  ]);
}

export const storeCommand = () =>
  new Command('store')
    .addCommand(
      subcommand('installs', 'list the installs that hold saved states').action(showInstalls),
    )
    .addCommand(
      subcommand('take-over', 'make this install the holder of all that another one holds')
        .argument('<install>', 'its ID, or "unknown" for states that have no mark')
        .option('--force', 'also if it has used the store in the last ten minutes')
        .action(takeOver),
    );

/** The address of the store that a service with these variables would use. */
function addressIn(env: Readonly<Record<string, unknown>>): string | undefined {
  const { data } = StoreSettings.safeParse(env);
  return data && addressOf(data);
}

/**
 * The address of the store that the install uses now. One from before the binding shows it only in its
 * controller's variables.
 */
async function currentAddress(kubectl: Kubectl, namespace: string): Promise<string | undefined> {
  const inside = `--namespace=${namespace}`;
  const [map] = await kubectl.list<ConfigMap>('configmap', STORE_BINDING, inside);
  if (map) return bindingIn(map).address;
  const [found] = await kubectl.list<V1Deployment>(
    'deployments',
    inside,
    componentSelectorFlag('controller'),
  );
  const env = found?.spec?.template.spec?.containers[0]?.env ?? [];
  const variables = Object.fromEntries(env.map(({ name, value }) => [name, value]));
  return addressIn({ ...variables, SYSTEM_NAMESPACE: namespace });
}

/** The objects that have files in the store. */
async function findDependents(kubectl: Kubectl, namespace: string): Promise<Dependent[]> {
  const checkpoints = `${CHECKPOINT.plural}.${GROUP}`;
  // A purge leaves the binding in a namespace that was there before us.
  if ((await kubectl.list('customresourcedefinitions', checkpoints)).length === 0) return [];
  const inside = `--namespace=${namespace}`;
  const [eventArchive] = await kubectl.list<ConfigMap>('configmap', ARCHIVE_INDEX, inside);
  return dependentsAmong(
    await kubectl.list<Sandbox>(KUBECTL_SANDBOXES, '--all-namespaces'),
    await kubectl.list<Checkpoint>(checkpoints, '--all-namespaces'),
    eventArchive,
  );
}

/**
 * Refuses a config whose store lacks a state that some object needs. `isMoved` is the user's word
 * that it has them all, for when the running controller cannot look. The new one checks in any case.
 */
export async function refuseStoreChange(
  kubectl: Kubectl,
  config: Config,
  { isMoved }: { isMoved: boolean },
): Promise<void> {
  const { namespace } = config;
  const given = Object.entries(storeAccess(config).env).filter(([, value]) => value !== undefined);
  const env = Object.fromEntries(given.map(([name, value]) => [name, String(value)]));
  env.SYSTEM_NAMESPACE = namespace;
  const before = await currentAddress(kubectl, namespace);
  const after = addressIn(env);
  if (!before || before === after) return;
  const dependents = await findDependents(kubectl, namespace);
  if (dependents.length === 0) return;

  const needs = `${listSome(dependents.map(({ object }) => object))} saved files in ${before}`;
  if (!after) throw new Error(`Without the node agent there is no store, but ${needs}.`);
  const [secret] = env.STORE_SECRET
    ? await kubectl.list<V1Secret>('secret', env.STORE_SECRET, `--namespace=${namespace}`)
    : [];
  const request = { verb: 'stranded' as const, env, keys: secret?.data, dependents };
  const stranded = await askStoreTool<Dependent[]>(kubectl, request).catch((cause: unknown) => {
    if (isMoved) return [];
    throw new Error(
      `The config changes the store to ${after}, but ${needs}. The running controller cannot check that the new store has them:\n${messageOf(cause)}\nIf it does, give --store-moved.`,
      { cause },
    );
  });
  if (stranded.length > 0) throw new Error(describeStranded(after, stranded));
}
