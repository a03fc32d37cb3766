// `sandbar keys`.
import type { Command } from 'commander';
import pLimit from 'p-limit';
import type {
  KeyInfo,
  KeyWithSecret,
  QuotaInfo,
  QuotaReport,
  QuotaUse,
} from '../../protocol/api/teams.ts';
import { withApi, type ApiClient, type ApiOptions } from '../api-client.ts';
import { apiCommand, outputOption, parseSeconds, teamOption } from '../options.ts';
import {
  formatDuration,
  printNote,
  printResult,
  printTable,
  shortKeyId,
  type Columns,
  type OutputOptions,
} from '../output.ts';
import { formatQuotaUse, quotaField, quotaOption } from '../quotas.ts';

interface Options extends ApiOptions, OutputOptions {
  readonly quota?: QuotaInfo;
  readonly rename?: string;
  readonly overlap?: number;
}

type KeyRow = KeyInfo & { readonly use?: QuotaUse };

const COLUMNS: Columns<KeyRow> = {
  ID: (key) => shortKeyId(key.id),
  TEAM: (key) => key.team.name,
  NAME: (key) => key.name,
  KEY: ({ mask }) =>
    mask.maskedValueSuffix && `${mask.prefix}${mask.maskedValuePrefix}…${mask.maskedValueSuffix}`,
  'LAST USED': ({ lastUsed }) =>
    lastUsed && `${formatDuration(Date.now() - Date.parse(lastUsed))} ago`,
  SANDBOXES: ({ use }) => use?.used.all['sandbox.count'] ?? 0,
  QUOTA: ({ use }) => (use ? formatQuotaUse(use) : null),
};

/** The keys of one team, or of all that the caller sees, each with its use. */
async function listKeys(api: ApiClient, team?: string): Promise<KeyRow[]> {
  const { items } = await api.view<QuotaReport>('/quotas', { team });
  const lists = await pLimit(8).map(items, async ({ team: teamName, owners }) => {
    const uses = new Map(owners.map(({ id, used, limits }) => [id, { used, limits }]));
    const keys = await api.json<KeyInfo[]>('GET', '/api-keys', { query: { teamName } });
    return keys.map((key) => ({ ...key, use: uses.get(key.id) }));
  });
  return lists.flat();
}

/** The one key that has this name or ID, or this ID as tables cut it. */
async function findKey(api: ApiClient, given: string, team?: string): Promise<KeyInfo> {
  const keys = (await listKeys(api, team)).filter(({ id, name }) =>
    [id, shortKeyId(id), name].includes(given),
  );
  if (keys.length > 1) {
    const all = keys.map((key) => `${key.id} of ${key.team.name}`).join(', ');
    throw new Error(`Several keys answer to "${given}": ${all}. Give its ID.`);
  }
  if (keys[0]) return keys[0];
  throw new Error(`There is no key "${given}"${team ? ` in the team ${team}` : ''}.`);
}

function printSecret(options: Options, made: KeyWithSecret): void {
  printResult(options, made, [made.key]);
  printNote(`This is the key ${made.team.name}/${made.name}. It is shown only now.`);
}

/** Makes the action of a subcommand whose argument is a key that exists. */
const onKey =
  (act: (api: ApiClient, key: KeyInfo, options: Options) => Promise<void>) =>
  (given: string, _: unknown, command: Command) => {
    const options = command.optsWithGlobals<Options>();
    return withApi(options, async (api) =>
      act(api, await findKey(api, given, options.team), options),
    );
  };

export function keysCommand() {
  const keys = apiCommand('keys', [
    'sandbar keys --team web',
    'key=$(sandbar keys create ci --team web --quota sandboxes=20)',
    'sandbar keys rotate ci --team web --overlap 1h',
  ])
    .addOption(teamOption("the keys' team"))
    .addOption(outputOption());
  keys.configureHelp({ showGlobalOptions: true });
  const withKey = (name: string, description: string) =>
    keys.command(name).description(description).argument('<key>', 'its name or ID');

  keys
    .command('ls', { isDefault: true })
    .description('list the keys (the default)')
    .action(async (_, command: Command) => {
      const options = command.optsWithGlobals<Options>();
      const rows = await withApi(options, (api) => listKeys(api, options.team));
      printTable(options, rows, { columns: COLUMNS, rows, what: 'keys' });
    });
  keys
    .command('create')
    .description('make a key, and print it')
    .argument('<name>', 'what it is for')
    .addOption(quotaOption())
    .action(async (name: string, _, command: Command) => {
      const options = command.optsWithGlobals<Options>();
      const body = { name, teamName: options.team, quota: quotaField(options.quota) };
      const made = await withApi(options, (api) => {
        // The API's default is the caller's team, which would make another admin by accident.
        if (api.scope === '/admin' && !options.team) throw new Error('Give --team.');
        return api.json<KeyWithSecret>('POST', '/api-keys', { body });
      });
      printSecret(options, made);
    });
  withKey('set', "change a key's name or quota")
    .option('--rename <name>', 'its new name')
    .addOption(quotaOption())
    .action(
      onKey(async (api, { id }, options) => {
        const { rename, quota } = options;
        if (rename === undefined && !quota) throw new Error('Give --rename or --quota.');
        const body = { name: rename, quota: quotaField(quota) };
        const changed = await api.json<KeyInfo>('PATCH', `/api-keys/${id}`, { body });
        printResult(options, changed, [`${id} changed`]);
      }),
    );
  withKey('rotate', 'give a key a new secret, and print it')
    .option(
      '--overlap <duration>',
      'how long the old secret still works (default: 0)',
      parseSeconds,
    )
    .action(
      onKey(async (api, { id }, options) => {
        const body = { overlapSeconds: options.overlap };
        printSecret(options, await api.json('POST', `/api-keys/${id}/rotate`, { body }));
      }),
    );
  withKey('delete', 'delete a key; its sandboxes and snapshots pass to its team').action(
    onKey(async (api, { id }, options) => {
      await api.text('DELETE', `/api-keys/${id}`);
      printResult(options, { deleted: id }, [`${id} deleted`]);
    }),
  );
  return keys;
}
