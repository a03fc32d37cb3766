// The options, arguments and value parsers that several verbs share.
import { Argument, Command, InvalidArgumentError, Option } from 'commander';
import { parseDurationMs } from '../platform/duration.ts';

const YEAR_MS = 365 * 86_400_000;

/** Which cluster a command is for: an embedded one, unless `context` is given. */
export interface ClusterChoice {
  readonly name?: string;
  readonly context?: string;
}

/** `--name`, which picks an embedded cluster. */
export const nameOption = () =>
  new Option('--name <name>', 'an embedded cluster (default: $SANDBAR_CLUSTER, or "default")');

/** `--context`, which picks one of the user's own clusters. */
export const contextOption = () =>
  new Option(
    '--context <name>',
    'a cluster of your own, by its context in your kubeconfig',
  ).conflicts('name');

/** Refuses options that mean nothing on an embedded cluster. */
export function needContext(options: object, ...names: string[]): void {
  const given = names.find((name) => name in options);
  if (given) throw new Error(`--${given} needs --context.`);
}

/** Makes a parser of a whole number within these bounds. */
export const integerBetween = (least: number, most: number) => (value: string) => {
  if (/^\d+$/.test(value) && Number(value) >= least && Number(value) <= most) return Number(value);
  throw new InvalidArgumentError(`Give a whole number from ${least} to ${most}.`);
};

/** Makes a parser of a list of these choices, with commas between. */
export const parseChoices = (choices: readonly string[]) => (value: string) => {
  const chosen = [...new Set(value.split(','))];
  if (chosen.every((each) => choices.includes(each))) return chosen;
  throw new InvalidArgumentError(`Give one or more of ${choices.join(', ')}, with commas between.`);
};

/** Parses one NAME=VALUE of a repeatable option, and adds it to those before. */
export function addPair(pair: string, pairs: Record<string, string> = {}) {
  const [, key, value] = /^([^=]+)=(.*)$/s.exec(pair) ?? [];
  if (!key) throw new InvalidArgumentError('Give NAME=VALUE.');
  return { ...pairs, [key]: value ?? '' };
}

/** `--build-arg`, for a verb that builds an image. */
export const buildArgOption = () =>
  new Option('--build-arg <NAME=VALUE>', 'a build argument; may be repeated').argParser(addPair);

/** Parses a sandbox's ID, or the name of a Kubernetes object. */
export function parseObjectName(text: string): string {
  if (/^[a-z0-9]([a-z0-9.-]{0,316}[a-z0-9])?$/.test(text)) return text;
  throw new InvalidArgumentError('A name has only lower-case letters, digits, "-" and ".".');
}

/** Parses a duration into whole seconds, as the API takes them. */
export function parseSeconds(text: string): number {
  const ms = parseDurationMs(text);
  if (ms <= YEAR_MS) return Math.ceil(ms / 1000);
  throw new InvalidArgumentError('Give a duration such as 90s or 1h30m, up to a year.');
}

/** Parses a duration into milliseconds, with Infinity for `0`. */
export function parseTimeLimit(text: string): number {
  const ms = parseDurationMs(text);
  if (ms <= YEAR_MS) return ms || Infinity;
  throw new InvalidArgumentError('Give a duration such as 90s or 1h30m, up to a year, or 0.');
}

/** Begins a verb on one cluster, with its examples and the options that say where. */
const commandWith = (where: () => Option[]) => (name: string, examples: readonly string[]) => {
  const command = new Command(name)
    .optionsGroup('Options:')
    .helpOption('-h, --help', 'show this')
    .addHelpText('after', `\nExamples:\n${examples.map((line) => `  ${line}`).join('\n')}`);
  for (const option of where()) command.addOption(option.helpGroup('Where:'));
  return command;
};

const clusterOptions = () => [
  contextOption(),
  new Option('--kubeconfig <file>', 'where --context is (default: $KUBECONFIG, ~/.kube/config)'),
  nameOption(),
];

/** Begins a verb that works on Kubernetes objects. */
export const clusterCommand = commandWith(() => [
  new Option('-n, --namespace <name>', "the namespace (default: the context's)").argParser(
    parseObjectName,
  ),
  ...clusterOptions(),
]);

function parseApiUrl(text: string): string {
  if (URL.canParse(text) && /^https?:\/\/[^?#@]+$/.test(text)) return text.replace(/\/+$/, '');
  throw new InvalidArgumentError('Give an address such as https://api.sandbar.example.com.');
}

/** Begins a verb that works through the manager's API. */
export const apiCommand = commandWith(() => [
  ...clusterOptions(),
  new Option('--api <url>', 'the API of an install, with the key in $E2B_API_KEY')
    .argParser(parseApiUrl)
    .conflicts(['context', 'kubeconfig', 'name']),
]);

/** `--team`, which narrows a verb to one team. */
export const teamOption = (meaning = "only this team's") =>
  new Option('--team <name>', meaning).argParser(parseObjectName);

/** `--limit`, for a verb that lists. */
export const limitOption = (byDefault: number, most: number) =>
  new Option('--limit <count>', `how many to show, up to ${most}`)
    .argParser(integerBetween(1, most))
    .default(byDefault);

/** The arguments of a verb that acts on each of several sandboxes. */
export const sandboxesArgument = (meaning: string) =>
  new Argument('<sandboxes...>', meaning).argParser((word, earlier: string[] = []) => [
    ...earlier,
    parseObjectName(word),
  ]);

/** What a user may call each kind of object, as with kubectl. */
export const KIND_SPELLINGS = {
  pool: ['sbs', 'sandboxset'],
  sandbox: ['sbx', 'sandbox'],
  update: ['suo', 'sandboxupdateops'],
};

/** The argument that names a kind of object. */
export const kindArgument = (...spellings: string[]) =>
  new Argument('<kind>', 'the kind of object').choices(spellings);

/** `-o`, which takes `json` and any of `more`. */
export const outputOption = (...more: string[]) =>
  new Option('-o, --output <format>', 'json is for scripts').choices(['json', ...more]);

/** `--timeout`, in milliseconds. `meaning` is its help. */
export const timeoutOption = (meaning: string) =>
  new Option('--timeout <duration>', `${meaning}; 0 for no limit`)
    .argParser(parseTimeLimit)
    .default(300_000, '5m');

/** `-u`, for a verb that acts inside a sandbox. */
export const userOption = () =>
  new Option('-u, --user <name>', "the sandbox's user to act as (default: its default user)");
