import { ArrowDown, ArrowUp } from 'lucide-preact';
import type { ComponentChildren } from 'preact';
import { useState } from 'preact/hooks';
import { Button } from './button.tsx';
import { formatNumber } from './format.ts';

export interface Column<Row> {
  header: string;
  cell: (row: Row) => ComponentChildren;
  /** For figures and actions. */
  alignEnd?: boolean;
  /** Left out of a narrow window. */
  secondary?: boolean;
  /** Only screen readers get the header, as for a column of actions. */
  hideHeader?: boolean;
  /** A CSS width, which keeps a live table's columns still. */
  width?: string;
  /** Makes the header a button that sorts by this key. */
  sortKey?: string;
}

export interface Sort {
  key: string;
  order: 'asc' | 'desc';
}

interface TableProps<Row> {
  /** The table's name, for screen readers. */
  label: string;
  /** `false` stands for a column that does not apply. */
  columns: (Column<Row> | false)[];
  rows: readonly Row[];
  rowKey: (row: Row) => string;
  /** Shown instead of a table with no rows. */
  empty?: ComponentChildren;
  /** Shows only this many rows until the reader asks for all. */
  firstRows?: number;
  sort?: Sort;
  onSort?: (sort: Sort) => void;
}

const classOf = ({ alignEnd, secondary }: Pick<Column<unknown>, 'alignEnd' | 'secondary'>) =>
  [alignEnd && 'align-end', secondary && 'wide-only'].filter(Boolean).join(' ') || undefined;

export function Table<Row>({ label, rows, rowKey, empty, sort, onSort, ...rest }: TableProps<Row>) {
  const [showsAll, setShowsAll] = useState(false);
  if (!rows.length && empty) return <>{empty}</>;
  const columns = rest.columns.filter((column) => column !== false);
  const { firstRows = Infinity } = rest;
  const shown = showsAll ? rows : rows.slice(0, firstRows);
  return (
    <>
      <div class="table-scroll" role="group" aria-label={label} tabIndex={0}>
        <table aria-label={label}>
          <thead>
            <tr>
              {columns.map((column) => (
                <Header key={column.header} column={column} sort={sort} onSort={onSort} />
              ))}
            </tr>
          </thead>
          <tbody>
            {shown.map((row) => (
              <tr key={rowKey(row)}>
                {columns.map((column) => (
                  <td key={column.header} class={classOf(column)}>
                    {column.cell(row)}
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      {rows.length > firstRows && (
        <div class="card-footer">
          {formatNumber(shown.length)} of {formatNumber(rows.length)}
          <Button small variant="ghost" onClick={() => setShowsAll(!showsAll)}>
            {showsAll ? 'Show fewer' : 'Show all'}
          </Button>
        </div>
      )}
    </>
  );
}

function Header<Row>(props: { column: Column<Row> } & Pick<TableProps<Row>, 'sort' | 'onSort'>) {
  const { column, sort, onSort } = props;
  const { header, hideHeader, sortKey, width } = column;
  const order = sortKey && sort?.key === sortKey ? sort.order : undefined;
  return (
    <th
      scope="col"
      class={classOf(column)}
      style={{ width }}
      aria-sort={order && (order === 'asc' ? 'ascending' : 'descending')}
    >
      {sortKey && onSort ? (
        <button
          type="button"
          onClick={() => onSort({ key: sortKey, order: order === 'desc' ? 'asc' : 'desc' })}
        >
          {header}
          {order && (order === 'asc' ? <ArrowUp /> : <ArrowDown />)}
        </button>
      ) : (
        <span class={hideHeader ? 'visually-hidden' : undefined}>{header}</span>
      )}
    </th>
  );
}
