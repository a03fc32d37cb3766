// `sandbar up` and `sandbar down`, on an embedded cluster or on a context.
import { Command, Option } from 'commander';
import { consoleUrl, parseConfig, readConfig, type Config } from '../../../infra/config/index.ts';
import { SHIPPED_TEMPLATES } from '../../../infra/images/shipped.ts';
import { DEFAULT_VERSION, VERSIONS } from '../../../infra/local/cluster.ts';
import { HOST } from '../../../infra/local/domain.ts';
import { invocation, invocationOn } from '../../../infra/local/host/command.ts';
import { say, step } from '../../../infra/local/host/progress.ts';
import { down, up, type ClusterEnv, type UpOptions } from '../../../infra/local/index.ts';
import { MAX_NODES } from '../../../infra/local/node/node.ts';
import {
  findInstall,
  forward,
  loopbackEnv,
  trySandbox,
  usableTemplates,
} from '../../../infra/rollout/client.ts';
import { checkCluster, openContext, refuseOthersInstall } from '../../../infra/rollout/context.ts';
import { install, synthesize } from '../../../infra/rollout/install.ts';
import type { Kubectl } from '../../../infra/rollout/kubectl.ts';
import { readInstallRecord } from '../../../infra/rollout/record.ts';
import { uninstall } from '../../../infra/rollout/uninstall.ts';
import {
  contextOption,
  integerBetween,
  nameOption,
  needContext,
  parseChoices,
  type ClusterChoice,
} from '../options.ts';
import { refuseStoreChange } from './store.ts';

interface Options extends ClusterChoice, UpOptions {
  readonly config?: string;
  readonly registry?: string;
  readonly tag?: string;
  readonly timeout?: number;
  readonly storeMoved?: boolean;
}

const DEFAULT_TIMEOUT_SECONDS = 600;
const SANDBOX_TARGETS = SHIPPED_TEMPLATES.map(({ target }) => target);

const embeddedOnly = (flags: string, description: string) =>
  new Option(flags, description).conflicts('context').helpGroup('On an embedded cluster:');
const contextOnly = (flags: string, description: string) =>
  new Option(flags, description).helpGroup('With --context:');

export const upCommand = () =>
  new Command('up')
    .addOption(nameOption())
    .addOption(contextOption())
    .addOption(embeddedOnly('--offline', 'give the cluster no route out'))
    .addOption(
      embeddedOnly('--kubernetes <version>', `${DEFAULT_VERSION} for a new cluster`).choices(
        Object.keys(VERSIONS),
      ),
    )
    .addOption(embeddedOnly('--no-interpreter', 'leave out the code interpreter'))
    .addOption(
      embeddedOnly(
        '--with <list>',
        `more images to keep a pool of: ${SANDBOX_TARGETS.join(',')}`,
      ).argParser(parseChoices(SANDBOX_TARGETS)),
    )
    .addOption(embeddedOnly('--full', 'give the images their heaviest parts, such as R and Java'))
    .addOption(
      embeddedOnly('--nodes <count>', 'as many as there are, or 1').argParser(
        integerBetween(1, MAX_NODES),
      ),
    )
    .addOption(contextOnly('--config <file>', 'the config').conflicts(['registry', 'tag']))
    .addOption(
      contextOnly('--registry <host/path>', 'where the images are, for defaults and no Ingress'),
    )
    .addOption(
      contextOnly(
        '--tag <tag>',
        "the images' tag (default: this version, and a hash of its sources)",
      ),
    )
    .addOption(
      contextOnly(
        '--timeout <seconds>',
        `for each wait (default: ${DEFAULT_TIMEOUT_SECONDS})`,
      ).argParser(integerBetween(1, 86_400)),
    )
    .addOption(
      contextOnly(
        '--store-moved',
        "the config's new store has all saved states, where that cannot be checked beforehand",
      ),
    )
    .action(async (options: Options) => {
      if (options.context !== undefined) return upOn(options.context, options);
      needContext(options, 'config', 'registry', 'tag', 'timeout');
      if (options.storeMoved) throw new Error('--store-moved needs --context.');
      console.log(howToConnect(await up(options)));
    });

/** The config in `--config`, or else the defaults with no Ingress. */
function chooseConfig({ config, registry, tag }: Options): Config {
  if (config !== undefined) return readConfig(config);
  if (registry === undefined) {
    throw new Error(
      'Give --config FILE, or --registry to say where `sandbar images` put the images.',
    );
  }
  const ingress = { enabled: false, className: 'none' };
  return parseConfig({ domain: HOST, ingress, image: { registry, tag } });
}

/** Installs or upgrades on one of the user's own clusters, and then tries a sandbox there. */
async function upOn(context: string, options: Options): Promise<void> {
  const config = chooseConfig(options);
  const kubectl = await openContext(context);
  say(`Installing on context ${context}, in namespace ${config.namespace}`);
  const charts = await synthesize(config);
  await checkCluster(kubectl, charts);
  await refuseStoreChange(kubectl, config, { isMoved: options.storeMoved ?? false });
  const timeoutMs = (options.timeout ?? DEFAULT_TIMEOUT_SECONDS) * 1000;
  await install(kubectl, config, charts, { timeoutMs, fromFile: options.config !== undefined });

  const usable = await usableTemplates(kubectl);
  const template = usable.find((name) => config.pools.some((pool) => pool.name === name));
  if (template)
    await step(`Trying a sandbox of ${template} by port-forward`, () => tryOn(kubectl, template));
  else say('No sandbox was tried: the config has no pool that runs commands.');
  console.log(howToConnectTo(context, config));
}

/** Creates and uses one sandbox through a port-forward. */
async function tryOn(kubectl: Kubectl, template: string): Promise<void> {
  const installed = await findInstall(kubectl);
  const { port, close } = await forward(kubectl, installed);
  await trySandbox(loopbackEnv(installed, port), template).finally(close);
}

/**
 * What `up` ends with on an embedded cluster. It leaves out the API key, which has no place in a build
 * log.
 */
function howToConnect({
  SANDBAR_CLUSTER,
  E2B_API_URL,
  E2B_SANDBOX_URL,
  SANDBAR_CONSOLE_URL,
}: ClusterEnv): string {
  const command = (name: string) => invocation(name, SANDBAR_CLUSTER);
  return `
Sandbar is running. The API is at ${E2B_API_URL}, and sandboxes at ${E2B_SANDBOX_URL}.

  Point the E2B SDKs at it:  eval "$(${command('env')})"
  Open the console:          ${SANDBAR_CONSOLE_URL}
  Its key to sign in with:   echo $E2B_API_KEY
  Look inside:               ${command('kubectl')} get sandboxes
  Remove it:                 ${command('down')}
`;
}

/** What `up` ends with on a context. */
function howToConnectTo(context: string, config: Config): string {
  const command = (name: string) => invocationOn(name, context);
  const hasPublicConsole = config.console.enabled && config.ingress.enabled && config.ingress.tls;
  const where = hasPublicConsole ? ` Its console is at ${consoleUrl(config)}.` : '';
  return `
Sandbar is running.${where} To use it with no DNS:

  In a terminal of its own:  ${command('forward')}
  Point the E2B SDKs at it:  eval "$(${command('env')})"
  Check it and its domain:   ${command('doctor')}
  Remove it:                 ${command('down')}
`;
}

export const downCommand = () =>
  new Command('down')
    .addOption(nameOption())
    .addOption(contextOption())
    .option(
      '--purge',
      'with --context: also delete the CRDs, namespaces, keys, volumes and every sandbox',
    )
    .action(async (options: ClusterChoice & { purge?: boolean }) => {
      if (options.context !== undefined) return downOn(options.context, options.purge ?? false);
      needContext(options, 'purge');
      await down(options);
    });

/** Uninstalls from one of the user's own clusters. */
async function downOn(context: string, purge: boolean): Promise<void> {
  const kubectl = await openContext(context);
  await refuseOthersInstall(kubectl);
  const record = await readInstallRecord(kubectl);
  if (!record) return say(`\`up\` has installed nothing on context ${context}.`);
  await uninstall(kubectl, record, purge);
  if (purge) return;
  say(
    'The CRDs, namespaces, keys, volumes and claimed sandboxes are still there. To delete them too:',
  );
  say(`  ${invocationOn('down', context)} --purge`);
}
