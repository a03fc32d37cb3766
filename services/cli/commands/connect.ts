// `sandbar env` and `sandbar forward`, which connect the E2B SDKs on this machine to an install.
import { createHash } from 'node:crypto';
import { Command, Option } from 'commander';
import { LOOPBACK_CONSOLE_HOST } from '../../../crds/console.ts';
import { PORTS } from '../../../crds/ports.ts';
import { invocationOn } from '../../../infra/local/host/command.ts';
import { say } from '../../../infra/local/host/progress.ts';
import { eventually } from '../../../infra/local/host/wait.ts';
import { asExports, env } from '../../../infra/local/index.ts';
import {
  findConsole,
  findInstall,
  forward,
  forwardService,
  loopbackEnv,
  type Forward,
} from '../../../infra/rollout/client.ts';
import { openContext } from '../../../infra/rollout/context.ts';
import {
  contextOption,
  integerBetween,
  nameOption,
  needContext,
  type ClusterChoice,
} from '../options.ts';
import { printError } from '../output.ts';

const DEFAULT_PORT = PORTS.gateway.traffic;

const portOption = () =>
  new Option(
    '--port <port>',
    `the loopback port that \`forward\` listens on (default: ${DEFAULT_PORT})`,
  ).argParser(integerBetween(1, 65_535));

const consolePortOption = () =>
  new Option(
    '--console-port <port>',
    'the same for the console (default: 1000 above --port)',
  ).argParser(integerBetween(1, 65_535));

/** The loopback ports of `forward`. */
interface ForwardedPorts {
  readonly port?: number;
  readonly consolePort?: number;
}

/** The console's port follows the gateway's, so that `--port` alone keeps two forwards apart. */
const consolePortOf = ({ port = DEFAULT_PORT, consolePort }: ForwardedPorts): number =>
  consolePort ?? (port > 64_535 ? port - 1000 : port + 1000);

/** Cookies ignore ports, so each context's console has a host name of its own. */
function forwardedConsoleUrl(context: string, ports: ForwardedPorts): string {
  const label = createHash('sha256').update(context).digest('hex').slice(0, 8);
  return `http://${label}.${LOOPBACK_CONSOLE_HOST}:${consolePortOf(ports)}`;
}

export const envCommand = () =>
  new Command('env')
    .addOption(nameOption())
    .addOption(contextOption())
    .addOption(portOption())
    .addOption(consolePortOption())
    .option('--json', 'as JSON, not as shell exports')
    .action(async (options: ClusterChoice & ForwardedPorts & { json?: boolean }) => {
      const { context, json } = options;
      if (context === undefined) needContext(options, 'port');
      if (context === undefined && options.consolePort)
        throw new Error('--console-port needs --context.');
      const variables = await (context === undefined ? env(options) : envOn(context, options));
      console.log(json ? JSON.stringify(variables, null, 2) : asExports(variables));
    });

/** The variables for one of the user's own clusters, which lead to the ports of `forward`. */
async function envOn(context: string, ports: ForwardedPorts) {
  const { port, consolePort } = ports;
  const kubectl = await openContext(context);
  const installed = await findInstall(kubectl);
  const hasConsole = await findConsole(kubectl, installed);
  const command = [
    invocationOn('forward', context),
    ...(port ? ['--port', port] : []),
    ...(consolePort ? ['--console-port', consolePort] : []),
  ];
  say(`These work while this runs: ${command.join(' ')}`);
  return {
    ...loopbackEnv(installed, port ?? DEFAULT_PORT),
    ...(hasConsole && { SANDBAR_CONSOLE_URL: forwardedConsoleUrl(context, ports) }),
  };
}

/** Opens a forward again each time that it ends. Throws once it cannot. */
async function keepOpen(first: Forward, open: () => Promise<Forward>): Promise<never> {
  for (let current = first; ;) {
    say(`kubectl ended, so it is started again. ${await current.ended}`.trim());
    current = await eventually(120_000, open);
  }
}

export const forwardCommand = () =>
  new Command('forward')
    .addOption(contextOption().makeOptionMandatory())
    .addOption(portOption())
    .addOption(consolePortOption())
    .action(async ({ context, ...ports }: { context: string } & ForwardedPorts) => {
      const { port = DEFAULT_PORT } = ports;
      const kubectl = await openContext(context);
      const installed = await findInstall(kubectl);
      const consoleService = await findConsole(kubectl, installed);
      // An ordinary exit ends kubectl too, which death by a signal would not.
      for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'])
        process.once(signal, () => process.exit());

      const toGateway = () => forward(kubectl, installed, port);
      const gateway = await toGateway();
      say(`Sandbar is at http://127.0.0.1:${port}. Ctrl-C ends this.`);
      if (consoleService) {
        const toConsole = () => forwardService(kubectl, consoleService, consolePortOf(ports));
        toConsole()
          .then((opened) => {
            say(`The console is at ${forwardedConsoleUrl(context, ports)}`);
            return keepOpen(opened, toConsole);
          })
          // The SDKs do without it, so their forward goes on.
          .catch((error: Error) => say(`The console is not forwarded. ${error.message}`));
      }
      await keepOpen(gateway, toGateway).catch((error: Error) => {
        printError(error.message);
        // The console's kubectl would keep this process alive.
        process.exit();
      });
    });
