// `sandbar teams`.
import { Option } from 'commander';
import type { QuotaInfo, QuotaReport, TeamInfo, TeamQuotaUse } from '../../protocol/api/teams.ts';
import { withApi, type ApiOptions } from '../api-client.ts';
import { apiCommand, outputOption, parseObjectName } from '../options.ts';
import { printResult, printTable, type Columns, type OutputOptions } from '../output.ts';
import { formatQuotaUse, quotaField, quotaOption } from '../quotas.ts';

interface Options extends ApiOptions, OutputOptions {
  readonly quota?: QuotaInfo;
  readonly sharing?: 'on' | 'off';
}

const COLUMNS: Columns<TeamQuotaUse> = {
  TEAM: (row) => row.team,
  KEYS: (row) => row.owners.filter(({ kind }) => kind === 'key').length,
  SANDBOXES: (row) => row.used.all['sandbox.count'],
  RUNNING: (row) => row.used.running['sandbox.count'],
  SHARING: (row) => (row.sharing ? 'on' : 'off'),
  QUOTA: formatQuotaUse,
};

async function listTeams(options: Options): Promise<void> {
  const { items } = await withApi(options, (api) => api.view<QuotaReport>('/quotas'));
  printTable(options, items, { columns: COLUMNS, rows: items, what: 'teams' });
}

async function changeTeam(team: string, options: Options): Promise<void> {
  const { quota, sharing } = options;
  if (!quota && !sharing) throw new Error('Give --quota or --sharing.');
  const body = { quota: quotaField(quota), sharing: sharing && sharing === 'on' };
  const changed = await withApi({ ...options, team }, (api) => {
    const path = api.scope === '/admin' ? `/admin/teams/${team}` : '/team/settings';
    return api.json<TeamInfo>('PATCH', path, { body });
  });
  printResult(options, changed, [`${team} changed`]);
}

export function teamsCommand() {
  const teams = apiCommand('teams', [
    'sandbar teams',
    'sandbar teams set web --quota sandboxes=200,running-memory=256Gi --sharing on',
  ]).addOption(outputOption());
  teams.configureHelp({ showGlobalOptions: true });
  teams
    .command('ls', { isDefault: true })
    .description('list the teams (the default)')
    .action((_, command) => listTeams(command.optsWithGlobals()));
  teams
    .command('set')
    .description("change a team's quota, or whether its keys share sandboxes and snapshots")
    .argument('<team>', 'its name', parseObjectName)
    .addOption(quotaOption())
    .addOption(new Option('--sharing <state>', 'among its keys').choices(['on', 'off']))
    .action((team: string, _, command) => changeTeam(team, command.optsWithGlobals()));
  return teams;
}
