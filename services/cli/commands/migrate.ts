// `sandbar migrate`: a config from OpenKruise's Helm values, or a dry run of the takeover.
import { Command, Option } from 'commander';
import { parseConfig, readConfig } from '../../../infra/config/index.ts';
import { PresetName } from '../../../infra/config/presets.ts';
import { DEFAULT_NAMESPACE } from '../../../infra/config/schema.ts';
import { openContext } from '../../../infra/rollout/context.ts';
import { forecastTakeover, formatForecast, hasObstacles } from '../migrate/dry-run.ts';
import {
  configProblems,
  configText,
  conversionNotes,
  convertHelmValues,
  writeSecrets,
  type HelmSources,
} from '../migrate/helm-values.ts';
import { surveyCluster } from '../migrate/survey.ts';
import { printError, printNote, printResult, type OutputOptions } from '../output.ts';

interface Options extends HelmSources, OutputOptions {
  readonly secrets?: string;
  readonly dryRun?: boolean;
  readonly context?: string;
  readonly config?: string;
}

/** The options from which a config is made, and which `--config` replaces. */
const HELM_OPTIONS = ['controllerValues', 'managerValues', 'registry', 'namespace', 'preset'];

const forDryRun = (flags: string, description: string) =>
  new Option(flags, description).helpGroup('For a dry run:');

export const migrateCommand = () =>
  new Command('migrate')
    .option('--controller-values <file>', 'the values of agents-sandbox-controller')
    .option('--manager-values <file>', 'the values of agents-sandbox-manager')
    .option('--registry <host/path>', "where Sandbar's images are")
    .option('-n, --namespace <name>', `the releases' namespace (default: ${DEFAULT_NAMESPACE})`)
    .addOption(new Option('--preset <name>', 'the platform').choices(PresetName.options))
    .option('--secrets <file>', "a new file for the values' secrets, as Kubernetes Secrets")
    .addOption(forDryRun('--dry-run', 'read a cluster, and change nothing').conflicts('secrets'))
    .addOption(forDryRun('--context <name>', 'that cluster, by its context in your kubeconfig'))
    .addOption(
      forDryRun('--config <file>', 'a config, in place of the values').conflicts(HELM_OPTIONS),
    )
    .addOption(forDryRun('-o, --output <format>', 'every object, for scripts').choices(['json']))
    .action((options: Options) => (options.dryRun ? dryRun(options) : writeConfig(options)));

/** Prints the config on stdout, and what the user must know or mend on stderr. */
function writeConfig(options: Options): void {
  const stray = (['context', 'config', 'output'] as const).find((name) => name in options);
  if (stray) throw new Error(`--${stray} needs --dry-run.`);
  const translation = convertHelmValues(options);
  const { config, secrets } = translation;
  const names = Object.keys(secrets).join(', ');
  const namespace = String(config.namespace ?? DEFAULT_NAMESPACE);
  if (options.secrets !== undefined) writeSecrets(options.secrets, namespace, secrets);
  process.stdout.write(configText(translation));

  conversionNotes(translation).forEach(printNote);
  if (names && options.secrets === undefined)
    printNote(
      `The config needs these Secrets: ${names}. To have them written, give --secrets FILE.`,
    );
  const problems = configProblems(translation).map((line) => `  ${line}`);
  if (problems.length > 0)
    printError(['Mend the config before you use it:', ...problems].join('\n'));
}

/** Prints what a takeover would change, and fails if something is in its way. */
async function dryRun(options: Options): Promise<void> {
  if (options.context === undefined) throw new Error('--dry-run needs --context.');
  const config =
    options.config === undefined
      ? parseConfig(convertHelmValues(options).config)
      : readConfig(options.config);
  const found = forecastTakeover(
    await surveyCluster(await openContext(options.context), config),
    config,
  );
  const asObjects = Object.entries(found).flatMap(([section, findings]) =>
    findings.map(([text, subjects]) => ({ section, text, subjects })),
  );
  printResult(options, asObjects, formatForecast(found));
  if (hasObstacles(found)) process.exitCode = 1;
}
