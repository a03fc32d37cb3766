// `sandbar top`.
import { Option } from 'commander';
import { formatBytes } from '../../platform/kube/quantity.ts';
import {
  SANDBOX_SORTS,
  type Amounts,
  type SandboxPage,
  type SandboxRow,
} from '../../protocol/api/sandboxes.ts';
import { withApi, type ApiOptions } from '../api-client.ts';
import { apiCommand, limitOption, outputOption, teamOption } from '../options.ts';
import { ownerLabel, printNote, printTable, type Columns, type OutputOptions } from '../output.ts';

interface Options extends ApiOptions, OutputOptions {
  readonly sort: string;
  readonly limit: number;
  readonly node?: string;
  readonly template?: string;
  readonly owner?: string;
}

/** A cell with what is in use, over its limit. */
const useOf = (amount: keyof Amounts, format: (value: number) => string) => (row: SandboxRow) =>
  [row.inUse[amount], row.limits[amount]]
    .map((value) => (value === undefined ? '-' : format(value)))
    .join('/');

const COLUMNS: Columns<SandboxRow> = {
  ID: (row) => row.id,
  TEAM: (row) => row.team,
  OWNER: (row) => (row.owner ? ownerLabel(row.owner) : null),
  TEMPLATE: (row) => row.template,
  STATE: (row) => row.state,
  NODE: (row) => row.node ?? null,
  CPU: useOf('cpuMillicores', (millicores) => `${Math.round(millicores)}m`),
  MEMORY: useOf('memoryBytes', formatBytes),
  DISK: useOf('diskBytes', formatBytes),
};

export const topCommand = () =>
  apiCommand('top', ['sandbar top', 'sandbar top --node worker-3 --sort memory'])
    .addOption(
      new Option('--sort <by>', 'the greatest first').choices(SANDBOX_SORTS).default('cpu'),
    )
    .addOption(teamOption())
    .option('--owner <key>', "only this key's, by its name or ID")
    .option('--template <name>', 'only those of this template')
    .option('--node <name>', 'only those on this node')
    .addOption(limitOption(20, 1000))
    .addOption(outputOption())
    .action(async (options: Options) => {
      const { sort, limit, team, owner, template, node } = options;
      const query = { sort, limit, team, owner, template, node };
      const { items, total } = await withApi(options, (api) =>
        api.view<SandboxPage>('/sandboxes', query),
      );
      printTable(options, items, { columns: COLUMNS, rows: items, what: 'sandboxes' });
      if (total > items.length) printNote(`These are ${items.length} of ${total}. See --limit.`);
    });
