// `sandbar env` and `sandbar forward`, which connect the E2B SDKs on this machine to an install.
import { Command, Option } from 'commander';
import { PORTS } from '../../../crds/ports.ts';
import { invocationOn } from '../../../infra/local/host/command.ts';
import { say } from '../../../infra/local/host/progress.ts';
import { eventually } from '../../../infra/local/host/wait.ts';
import { asExports, env } from '../../../infra/local/index.ts';
import { findInstall, forward, loopbackEnv } from '../../../infra/rollout/client.ts';
import { openContext } from '../../../infra/rollout/context.ts';
import {
  contextOption,
  integerBetween,
  nameOption,
  needContext,
  type ClusterChoice,
} from '../options.ts';

const DEFAULT_PORT = PORTS.gateway.traffic;

const portOption = () =>
  new Option(
    '--port <port>',
    `the loopback port that \`forward\` listens on (default: ${DEFAULT_PORT})`,
  ).argParser(integerBetween(1, 65_535));

export const envCommand = () =>
  new Command('env')
    .addOption(nameOption())
    .addOption(contextOption())
    .addOption(portOption())
    .option('--json', 'as JSON, not as shell exports')
    .action(async (options: ClusterChoice & { port?: number; json?: boolean }) => {
      const { context, port, json } = options;
      if (context === undefined) needContext(options, 'port');
      const variables = await (context === undefined ? env(options) : envOn(context, port));
      console.log(json ? JSON.stringify(variables, null, 2) : asExports(variables));
    });

/** The variables for one of the user's own clusters, which lead to the port of `forward`. */
async function envOn(context: string, port?: number) {
  const installed = await findInstall(await openContext(context));
  say(
    `These work while this runs: ${invocationOn('forward', context)}${port ? ` --port ${port}` : ''}`,
  );
  return loopbackEnv(installed, port ?? DEFAULT_PORT);
}

export const forwardCommand = () =>
  new Command('forward')
    .addOption(contextOption().makeOptionMandatory())
    .addOption(portOption())
    .action(async ({ context, port = DEFAULT_PORT }: { context: string; port?: number }) => {
      const kubectl = await openContext(context);
      const installed = await findInstall(kubectl);
      // An ordinary exit ends kubectl too, which death by a signal would not.
      for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'])
        process.once(signal, () => process.exit());
      let current = await forward(kubectl, installed, port);
      say(`Sandbar is at http://127.0.0.1:${port}. Ctrl-C ends this.`);
      for (;;) {
        say(`kubectl ended, so it is started again. ${await current.ended}`.trim());
        current = await eventually(120_000, () => forward(kubectl, installed, port));
      }
    });
