import type { ComponentChildren } from 'preact';
import { useRef } from 'preact/hooks';
import type { Amounts, SandboxRow } from '../../../../protocol/api/sandboxes.ts';
import { path, withQuery } from '../../api/client.ts';
import { useMe } from '../../api/me.ts';
import { useAddressQuery } from '../../ui/address.ts';
import { Meter } from '../../ui/figures.tsx';
import { formatBytes, formatCpu } from '../../ui/format.ts';
import { useIsMenuOpen } from '../../ui/menu.tsx';
import { SandboxState } from '../../ui/sandbox-state.tsx';
import { type Column, type Sort, Table } from '../../ui/table.tsx';
import { Time } from '../../ui/time.tsx';
import { SandboxMenu } from '../sandbox/actions.tsx';

/** Metadata can have 32 KiB, and a row has room for a few words. */
const MAX_SUMMARY_CHARS = 300;

function Name({ sandbox: { id, template, metadata, inUse } }: { sandbox: SandboxRow }) {
  const { cpuMillicores, memoryBytes } = inUse;
  const pairs = Object.entries(metadata).map(([key, value]) => `${key}=${value}`);
  const summary = [template, ...pairs].filter(Boolean).join(' · ').slice(0, MAX_SUMMARY_CHARS);
  return (
    <div class="cell-fill cell-main">
      <a class="mono truncate" href={path`/sandboxes/${id}`}>
        {id}
      </a>
      <span class="muted small truncate" title={summary}>
        {summary}
      </span>
      {cpuMillicores !== undefined && memoryBytes !== undefined && (
        <span class="muted small truncate narrow-only">
          {formatCpu(cpuMillicores)} · {formatBytes(memoryBytes)}
        </span>
      )}
    </div>
  );
}

/** A link to the list, narrowed to one more value. */
function Narrow({ name, value, text = value }: { name: string; value: string; text?: string }) {
  const [query] = useAddressQuery();
  const href = withQuery('/sandboxes', { ...query, [name]: value, cursor: undefined });
  return (
    <a class="quiet truncate" href={href} title={`Show only ${text}`}>
      {text}
    </a>
  );
}

const amountColumn = (
  header: string,
  amount: keyof Amounts,
  format: (value: number) => string,
): Column<SandboxRow> => ({
  header,
  sortKey: header.toLowerCase(),
  secondary: true,
  width: '6.25rem',
  cell: ({ inUse, limits }) => {
    const value = inUse[amount];
    const max = limits[amount];
    if (value === undefined) return <span class="muted">–</span>;
    return (
      <div title={max ? `${format(value)} of ${format(max)}` : 'No limit'}>
        <Meter label={header} value={value} max={max} text={format(value)} />
      </div>
    );
  },
});

export function SandboxTable(props: {
  rows: readonly SandboxRow[];
  empty: ComponentChildren;
  sort: Sort;
  onSort: (sort: Sort) => void;
}) {
  const { isAdmin } = useMe();
  // The rows hold still while a menu is open, or its row could move away with it.
  const rows = useRef(props.rows);
  if (!useIsMenuOpen()) rows.current = props.rows;

  const columns: (Column<SandboxRow> | false)[] = [
    { header: 'Sandbox', cell: (sandbox) => <Name sandbox={sandbox} /> },
    { header: 'State', width: '7rem', cell: (sandbox) => <SandboxState brief sandbox={sandbox} /> },
    {
      header: 'Owner',
      secondary: true,
      width: '13%',
      cell: ({ owner, team }) => (
        <div class="cell-fill">
          {owner ? (
            <Narrow name="owner" value={owner.id} text={owner.name ?? owner.id} />
          ) : (
            'Kubernetes'
          )}
          {isAdmin && (
            <span class="muted small truncate" title={`Team ${team}`}>
              {team}
            </span>
          )}
        </div>
      ),
    },
    isAdmin && {
      header: 'Node',
      secondary: true,
      width: '9%',
      cell: ({ node }) => (
        <div class="cell-fill">
          {node ? <Narrow name="node" value={node} /> : <span class="muted">–</span>}
        </div>
      ),
    },
    amountColumn('CPU', 'cpuMillicores', formatCpu),
    amountColumn('Memory', 'memoryBytes', formatBytes),
    amountColumn('Disk', 'diskBytes', formatBytes),
    {
      header: 'Started',
      sortKey: 'start',
      secondary: true,
      width: '6rem',
      cell: ({ startedAt }) => (
        <span class="muted">
          <Time value={startedAt} />
        </span>
      ),
    },
    {
      header: 'Actions',
      hideHeader: true,
      alignEnd: true,
      width: '2.5rem',
      cell: (sandbox) => <SandboxMenu sandbox={sandbox} />,
    },
  ];
  return (
    <Table
      label="Sandboxes"
      columns={columns}
      rowKey={({ id }) => id}
      {...props}
      rows={rows.current}
    />
  );
}
