// The overview's lists: failures, nodes and quotas.
import { CircleCheck, Gauge } from 'lucide-preact';
import type { Failure, NodeLoad } from '../../../../protocol/api/overview.ts';
import type { QuotaReport } from '../../../../protocol/api/teams.ts';
import { path, withQuery } from '../../api/client.ts';
import { useGet } from '../../api/hooks.ts';
import { useMe, useScope } from '../../api/me.ts';
import { Badge } from '../../ui/badge.tsx';
import { LinkButton } from '../../ui/button.tsx';
import { Meter } from '../../ui/figures.tsx';
import { formatBytes, formatCpu, formatNumber } from '../../ui/format.ts';
import { Card } from '../../ui/page.tsx';
import { Empty, Loaded } from '../../ui/states.tsx';
import { Table } from '../../ui/table.tsx';
import { Time } from '../../ui/time.tsx';
import { QuotaMeter } from '../keys/quota.tsx';

const FAILURE_LABELS: Record<Failure['kind'], string> = {
  create_failed: 'Create failed',
  ended: 'Ended',
  out_of_memory: 'Out of memory',
  memory_lost: 'Memory lost',
  files_lost: 'Files lost',
};

export function FailuresCard({ failures }: { failures: readonly Failure[] }) {
  const { isAdmin } = useMe();
  return (
    <Card title="Recent failures" flush>
      <Table
        label="Recent failures"
        rows={failures}
        rowKey={(failure) => String(failures.indexOf(failure))}
        firstRows={5}
        empty={<Empty icon={CircleCheck} title="Nothing has failed in the last hour" />}
        columns={[
          {
            header: 'What',
            width: '8rem',
            cell: ({ kind }) => <Badge tone="danger">{FAILURE_LABELS[kind]}</Badge>,
          },
          {
            header: 'Cause',
            cell: ({ message, sandboxId, template }) => (
              <div class="cell-text">
                {message}
                <div class="muted small">
                  {sandboxId && (
                    <a class="mono" href={path`/sandboxes/${sandboxId}`}>
                      {sandboxId}
                    </a>
                  )}
                  {sandboxId && template && ' · '}
                  {template}
                </div>
              </div>
            ),
          },
          isAdmin && {
            header: 'Team',
            secondary: true,
            cell: ({ team }) => <span class="truncate">{team}</span>,
          },
          {
            header: 'When',
            secondary: true,
            alignEnd: true,
            cell: ({ at }) => (
              <span class="muted">
                <Time value={at} />
              </span>
            ),
          },
        ]}
      />
    </Card>
  );
}

function NodeState({ node: { isReady, isSchedulable } }: { node: NodeLoad }) {
  if (!isReady)
    return (
      <Badge tone="danger" dot>
        Not ready
      </Badge>
    );
  if (!isSchedulable)
    return (
      <Badge tone="warning" dot>
        Cordoned
      </Badge>
    );
  return (
    <Badge tone="success" dot>
      Ready
    </Badge>
  );
}

const reservedColumn = (
  header: string,
  amount: keyof NodeLoad['requested'],
  format: (value: number) => string,
) => ({
  header,
  secondary: true,
  width: '20%',
  cell: ({ requested, allocatable }: NodeLoad) => (
    <Meter
      label={header}
      value={requested[amount]}
      max={allocatable[amount]}
      text={`${format(requested[amount])} of ${format(allocatable[amount])}`}
    />
  ),
});

export function NodesCard({ nodes }: { nodes: readonly NodeLoad[] }) {
  const troubledFirst = nodes.toSorted(
    (a, b) => Number(a.isReady) - Number(b.isReady) || b.sandboxes - a.sandboxes,
  );
  return (
    <Card title="Nodes" flush>
      <Table
        label="Nodes"
        rows={troubledFirst}
        rowKey={({ name }) => name}
        firstRows={10}
        empty={<Empty title="No nodes" />}
        columns={[
          {
            header: 'Node',
            cell: ({ name }) => (
              <a class="truncate" href={withQuery('/sandboxes', { node: name })}>
                {name}
              </a>
            ),
          },
          { header: 'State', cell: (node) => <NodeState node={node} /> },
          { header: 'Sandboxes', alignEnd: true, cell: ({ sandboxes }) => formatNumber(sandboxes) },
          {
            header: 'Warm',
            alignEnd: true,
            secondary: true,
            cell: ({ members }) => formatNumber(members),
          },
          reservedColumn('CPU reserved', 'cpuMillicores', formatCpu),
          reservedColumn('Memory reserved', 'memoryBytes', formatBytes),
        ]}
      />
    </Card>
  );
}

/** Every limit of every team and key, the fullest first. */
function fullestLimits({ items }: QuotaReport) {
  const holders = items.flatMap(({ team, limits, owners }) => [
    { id: team, name: team, kind: 'Team', limits },
    ...owners.map(({ id, name = id, limits }) => ({ id, name, kind: `Key of ${team}`, limits })),
  ]);
  const fullness = ({ used, limit }: { used: number; limit: number }) => (limit ? used / limit : 1);
  return holders
    .flatMap(({ limits, ...holder }) => limits.map((limit) => ({ ...holder, ...limit })))
    .sort((a, b) => fullness(b) - fullness(a));
}

export function QuotasCard({ team }: { team?: string }) {
  const quotas = useGet<QuotaReport>(`${useScope()}/quotas`, { team }, { refreshMs: 10_000 });
  return (
    <Card
      title="Quotas"
      flush
      actions={
        <LinkButton small variant="ghost" href="/keys">
          Manage
        </LinkButton>
      }
    >
      <Loaded query={quotas}>
        {(report) => (
          <Table
            label="Quotas"
            rows={fullestLimits(report)}
            rowKey={({ id, dimension, scope }) => `${id} ${dimension} ${scope}`}
            firstRows={5}
            empty={<Empty icon={Gauge} title="No quota is set" />}
            columns={[
              {
                header: 'Team or key',
                cell: ({ name, kind }) => (
                  <div class="cell-fill">
                    <span class="truncate" title={name}>
                      {name}
                    </span>
                    <span class="muted small truncate">{kind}</span>
                  </div>
                ),
              },
              {
                header: 'In use',
                width: '55%',
                cell: (limit) => <QuotaMeter of={limit} />,
              },
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}
