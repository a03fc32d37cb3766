import { useState } from 'preact/hooks';
import type { UsageReport, UsageRow } from '../../../../protocol/api/usage.ts';
import { formatNumber } from '../../ui/format.ts';
import { Table, type Sort } from '../../ui/table.tsx';
import { figuresIn, FROZEN, GROUPS, nameOf, type Group } from './figures.ts';

const MAX_ROWS = 200;

/** A report's rows, the largest first. Each team is a link to its own usage. */
export function Breakdown(props: {
  report: UsageReport;
  group: Group;
  hrefOfTeam: (team: string) => string;
}) {
  const { report, group, hrefOfTeam } = props;
  const figures = figuresIn(report.currency);
  const [main] = figures;
  if (report.sum.frozenGibSeconds > 0) figures.splice(-1, 0, FROZEN);
  const [sort, setSort] = useState<Sort>({ key: main.name, order: 'desc' });
  const { of } = figures.find(({ name }) => name === sort.key) ?? main;
  const direction = sort.order === 'asc' ? 1 : -1;
  const rows = [...report.items].sort((a, b) => direction * (of(a) - of(b)));

  function nameCell(row: UsageRow) {
    const name = nameOf(row, group);
    if (group === 'team') return <a href={hrefOfTeam(name)}>{name}</a>;
    return (
      <span class={row[group] ? 'truncate' : 'truncate muted'} title={row[group]}>
        {name}
      </span>
    );
  }
  return (
    <>
      <Table
        label={`Usage by ${group}`}
        rows={rows.slice(0, MAX_ROWS)}
        rowKey={(row) => `${row.team} ${row[group]}`}
        sort={sort}
        onSort={setSort}
        columns={[
          { header: GROUPS.find(({ value }) => value === group)!.label, cell: nameCell },
          group !== 'team' &&
            report.by.includes('team') && {
              header: 'Team',
              secondary: true,
              cell: (row) => row.team,
            },
          ...figures.map((figure) => ({
            header: figure.label,
            sortKey: figure.name,
            alignEnd: true,
            secondary: figure !== main,
            cell: (row: UsageRow) =>
              figure.of(row) > 0 ? figure.format(figure.of(row)) : <span class="muted">–</span>,
          })),
        ]}
      />
      {rows.length > MAX_ROWS && (
        <p class="card-footer muted small">
          The first {MAX_ROWS} of {formatNumber(rows.length)}. The CSV has all of them.
        </p>
      )}
    </>
  );
}
