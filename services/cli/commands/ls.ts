// `sandbar ls`.
import { Argument, Option } from 'commander';
import { SANDBOX_SETS, SANDBOXES } from '../../domain/kinds.ts';
import type { ListScope } from '../../platform/kube/client.ts';
import { clusterCommand, KIND_SPELLINGS, outputOption } from '../options.ts';
import { formatDuration, printTable, type Columns, type OutputOptions } from '../output.ts';
import { isInUse, sandboxColumns, sandboxRow, WIDE_COLUMNS } from '../sandboxes.ts';
import { openTarget, type CliTarget, type TargetOptions } from '../target.ts';
import { POOL_COLUMNS, poolRow } from '../updates.ts';

interface Options extends TargetOptions, OutputOptions {
  readonly all?: boolean;
  readonly allNamespaces?: boolean;
  readonly selector?: string;
}

const POOLS = ['pools', ...KIND_SPELLINGS.pool];

export const lsCommand = () =>
  clusterCommand('ls', [
    'sandbar ls',
    'sandbar ls -A -l app=web -o wide',
    'sandbar ls pools --context prod -n team',
  ])
    .addArgument(
      new Argument('[kind]', 'what to list').choices([
        'sandboxes',
        ...KIND_SPELLINGS.sandbox,
        ...POOLS,
      ]),
    )
    .option('-a, --all', "also the pools' members, and sandboxes that are being deleted")
    .addOption(new Option('-A, --all-namespaces', 'in every namespace').conflicts('namespace'))
    .option('-l, --selector <labels>', 'only those with these labels, as for kubectl')
    .addOption(outputOption('wide'))
    .action(async (kind: string = 'sandboxes', options: Options) => {
      const target = await openTarget(options);
      const namespace = options.allNamespaces ? undefined : target.namespace;
      const list = POOLS.includes(kind) ? listPools : listSandboxes;
      await list(target, { namespace, labelSelector: options.selector }, options);
    });

async function listSandboxes(
  { kube }: CliTarget,
  scope: ListScope,
  options: Options,
): Promise<void> {
  const { items } = await kube.list(SANDBOXES, scope);
  const now = Date.now();
  const rows = items
    .filter((sandbox) => options.all || isInUse(sandbox))
    .map((sandbox) => sandboxRow(sandbox, now))
    .sort((a, b) => a.startedAt.localeCompare(b.startedAt));
  const columns = { ...sandboxColumns(now), ...(options.output === 'wide' && WIDE_COLUMNS) };
  printList(options.all ? 'sandboxes' : 'sandboxes in use', scope, options, columns, rows);
}

async function listPools({ kube }: CliTarget, scope: ListScope, options: Options): Promise<void> {
  const rows = (await kube.list(SANDBOX_SETS, scope)).items.map(poolRow);
  const columns: typeof POOL_COLUMNS = {
    ...POOL_COLUMNS,
    AGE: (row) => formatDuration(Date.now() - Date.parse(row.createdAt)),
    ...(options.output === 'wide' && { MESSAGE: (row) => row.message }),
  };
  printList('pools', scope, options, columns, rows);
}

/** Prints the rows, with their namespaces if they are from all, or else a note that there are none. */
function printList<Row extends { namespace: string }>(
  what: string,
  { namespace }: ListScope,
  options: OutputOptions,
  columns: Columns<Row>,
  rows: readonly Row[],
): void {
  const all: Columns<Row> = namespace ? columns : { NAMESPACE: (row) => row.namespace, ...columns };
  const where = namespace ? `the namespace ${namespace}` : 'any namespace';
  printTable(options, rows, { columns: all, rows, what: `${what} in ${where}` });
}
