import { X } from 'lucide-preact';
import { useState } from 'preact/hooks';
import type { ProcessListing, SandboxProcessInfo } from '../../../../protocol/api/inside.ts';
import { request } from '../../api/client.ts';
import { Badge } from '../../ui/badge.tsx';
import { IconButton } from '../../ui/button.tsx';
import { askThen } from '../../ui/dialog.tsx';
import { Checkbox } from '../../ui/fields.tsx';
import { formatBytes, formatCount, formatNumber, formatPercent } from '../../ui/format.ts';
import { Card } from '../../ui/page.tsx';
import { Loaded, Notice } from '../../ui/states.tsx';
import { type Sort, Table } from '../../ui/table.tsx';
import { toast } from '../../ui/toast.tsx';
import { insideUrl, type Subject, type TabProps, useInside } from './subject.ts';

const REFRESH_MS = 3000;

function askToKill(sandbox: Subject, { pid, startTicks, command, isMain }: SandboxProcessInfo) {
  askThen({
    title: `Kill process ${pid}?`,
    description: <span class="mono">{command}</span>,
    submitLabel: 'Kill',
    danger: true,
    children: (
      <>
        {isMain && (
          <Notice tone="warning">
            This is the container's own command. All other processes end with it, and the sandbox
            may too.
          </Notice>
        )}
        <Checkbox
          name="force"
          label="Force"
          hint="SIGKILL in place of SIGTERM, so it cannot clean up or refuse."
        />
      </>
    ),
    async onSubmit(form) {
      const signal = form.has('force') ? 'SIGKILL' : 'SIGTERM';
      await request('DELETE', insideUrl(sandbox, 'processes', { pid, startTicks, signal }));
      toast(`Sent ${signal} to process ${pid}`);
    },
  });
}

function sorted(rows: readonly SandboxProcessInfo[], { key, order }: Sort) {
  const field = key as 'pid' | 'cpuMillicores' | 'memoryBytes';
  return rows.toSorted((a, b) => (a[field] - b[field]) * (order === 'asc' ? 1 : -1));
}

export function Processes({ sandbox }: TabProps) {
  const processes = useInside<ProcessListing>(sandbox, 'processes', {}, REFRESH_MS);
  const [sort, setSort] = useState<Sort>({ key: 'cpuMillicores', order: 'desc' });
  return (
    <Card flush>
      <Loaded query={processes}>
        {({ items, total }) => (
          <>
            <Table
              label="Processes"
              rows={sorted(items, sort)}
              rowKey={({ pid, startTicks }) => `${pid} ${startTicks}`}
              sort={sort}
              onSort={setSort}
              columns={[
                {
                  header: 'PID',
                  sortKey: 'pid',
                  width: '5rem',
                  secondary: true,
                  cell: ({ pid }) => <span class="mono">{pid}</span>,
                },
                {
                  header: 'Command',
                  cell: ({ command, isSystem, isMain }) => (
                    <span class="fill-cell">
                      <span class={`truncate mono${isSystem ? ' muted' : ''}`} title={command}>
                        {command}
                      </span>
                      {(isSystem || isMain) && (
                        <span class="wide-only">
                          <Badge>{isSystem ? 'Sandbar' : 'Main'}</Badge>
                        </span>
                      )}
                    </span>
                  ),
                  width: '100%',
                },
                {
                  header: 'User',
                  secondary: true,
                  cell: ({ user }) => <span class="truncate">{user}</span>,
                },
                {
                  header: 'CPU',
                  sortKey: 'cpuMillicores',
                  alignEnd: true,
                  cell: (row) => (
                    <span class="figure-cell">{formatPercent(row.cpuMillicores / 1000)}</span>
                  ),
                },
                {
                  header: 'Memory',
                  sortKey: 'memoryBytes',
                  alignEnd: true,
                  cell: (row) => <span class="figure-cell">{formatBytes(row.memoryBytes)}</span>,
                },
                {
                  header: 'Actions',
                  hideHeader: true,
                  alignEnd: true,
                  cell: (row) =>
                    !row.isSystem && (
                      <IconButton
                        icon={X}
                        label={`Kill process ${row.pid}`}
                        onClick={() => askToKill(sandbox, row)}
                      />
                    ),
                },
              ]}
            />
            <div class="card-footer">
              {total > items.length && `The busiest ${formatNumber(items.length)} of `}
              {formatCount(total, 'process', 'processes')}. 100% is one CPU.
            </div>
          </>
        )}
      </Loaded>
    </Card>
  );
}
