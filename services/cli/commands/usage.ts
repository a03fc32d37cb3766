// `sandbar usage`.
import { formatBytes } from '../../platform/kube/quantity.ts';
import {
  USAGE_GROUPS,
  type UsageGroup,
  type UsageReport,
  type UsageRow,
} from '../../protocol/api/usage.ts';
import { withApi, type ApiOptions } from '../api-client.ts';
import { apiCommand, outputOption, parseChoices, teamOption } from '../options.ts';
import {
  ownerLabel,
  printCsv,
  printNote,
  printTable,
  type Columns,
  type OutputOptions,
} from '../output.ts';

interface Options extends ApiOptions, OutputOptions {
  readonly from?: string;
  readonly to?: string;
  readonly by?: string[];
}

const groupCell = (group: UsageGroup) => (row: UsageRow) =>
  group === 'key' && row.key
    ? ownerLabel({ id: row.key, name: row.keyName })
    : (row[group] ?? null);

const columnsOf = ({ by, currency }: UsageReport): Columns<UsageRow> => ({
  ...Object.fromEntries(by.map((group) => [group.toUpperCase(), groupCell(group)])),
  'SANDBOX-SECONDS': (row) => Math.round(row.sandboxSeconds),
  'CPU-SECONDS': (row) => Math.round(row.cpuSeconds),
  'GIB-SECONDS': (row) => Math.round(row.gibSeconds),
  STORED: (row) => formatBytes(row.storedBytes),
  ...(currency && { [`COST (${currency})`]: (row: UsageRow) => row.cost?.toFixed(2) ?? null }),
});

export const usageCommand = () =>
  apiCommand('usage', [
    'sandbar usage',
    'sandbar usage --team web --by key,template',
    'sandbar usage --from 2030-01-01 --to 2030-01-31 --by team,day -o csv >january.csv',
  ])
    .option('--from <day>', 'the first UTC day, as 2030-01-31 (default: 29 days before --to)')
    .option('--to <day>', 'the last UTC day (default: today)')
    .option(
      '--by <groups>',
      `some of ${USAGE_GROUPS.join(', ')} (default: team)`,
      parseChoices(USAGE_GROUPS),
    )
    .addOption(teamOption())
    .addOption(outputOption('csv'))
    .action((options: Options) =>
      withApi(options, async (api) => {
        const { from, to, by, team, output } = options;
        const query = { from, to, team, by: by?.join() };
        if (output === 'csv') {
          const csv = await api.text('GET', `${api.scope}/usage`, {
            query: { ...query, format: 'csv' },
          });
          return printCsv(csv);
        }
        const report = await api.view<UsageReport>('/usage', query);
        const period = `${report.from} to ${report.to}, UTC`;
        const [first] = report.by;
        const total: UsageRow = { ...report.sum, ...(first && { [first]: '(all)' }) };
        const rows = report.items.length > 1 ? [...report.items, total] : report.items;
        printTable(options, report, {
          columns: columnsOf(report),
          rows,
          what: `usage from ${period}`,
        });
        if (rows.length > 0 && !output) printNote(`From ${period}.`);
      }),
    );
