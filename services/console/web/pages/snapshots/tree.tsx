import { ChevronRight } from 'lucide-preact';
import { useRef } from 'preact/hooks';
import { Time } from '../../ui/time.tsx';
import { NodeMark, NodeState } from './looks.tsx';
import { kindOf, titleOf, type Row } from './rows.ts';

/** Deeper lines are indented no further, so that they still have room for their names. */
const MAX_INDENTS = 7;

interface TreeProps {
  rows: readonly Row[];
  selected: Row;
  onSelect: (row: Row) => void;
  onToggle: (row: Row) => void;
  /** Enter, or a double click. */
  onOpen: (row: Row) => void;
  onDelete: (row: Row) => void;
}

/** The lines to the left of a node: its own branch, and those that pass it on the way to its uncles. */
function Branches({ row }: { row: Row }) {
  const lines = [];
  for (let each = row; each.parent && lines.length < MAX_INDENTS; each = each.parent) {
    const goesOn = each.position < each.siblings;
    lines.unshift(
      <span
        key={each.level}
        class={`tree-line${goesOn ? ' tree-trunk' : ''}${each === row ? ' tree-branch' : ''}`}
      />,
    );
  }
  return <>{lines}</>;
}

/** Families as a tree, with the keys of the ARIA pattern. The selection follows the focus. */
export function Tree({ rows, selected, onSelect, onToggle, onOpen, onDelete }: TreeProps) {
  const tree = useRef<HTMLDivElement>(null);
  const focus = (row?: Row) =>
    row && (tree.current!.children[rows.indexOf(row)] as HTMLElement).focus();

  function press(event: KeyboardEvent, row: Row) {
    const at = rows.indexOf(row);
    const act = {
      ArrowDown: () => focus(rows[at + 1]),
      ArrowUp: () => focus(rows[at - 1]),
      Home: () => focus(rows[0]),
      End: () => focus(rows.at(-1)),
      ArrowRight: () => (row.isOpen ? focus(rows[at + 1]) : row.children > 0 && onToggle(row)),
      ArrowLeft: () => (row.isOpen ? onToggle(row) : focus(row.parent)),
      Enter: () => onOpen(row),
      Delete: () => onDelete(row),
    }[event.key];
    if (!act || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    act();
  }

  return (
    <div ref={tree} class="tree" role="tree" aria-label="Snapshots, clones and forks">
      {rows.map((row) => {
        const { node, children, isOpen } = row;
        const detail = [
          kindOf(row),
          node.snapshot?.hasMemory && 'with memory',
          !row.parent && node.template,
        ];
        return (
          <div
            key={node.id}
            class="tree-row"
            role="treeitem"
            tabIndex={row === selected ? 0 : -1}
            aria-level={row.level}
            aria-posinset={row.position}
            aria-setsize={row.siblings}
            aria-expanded={children > 0 ? isOpen : undefined}
            aria-selected={row === selected}
            onFocus={() => onSelect(row)}
            onDblClick={() => onOpen(row)}
            onKeyDown={(event) => press(event, row)}
          >
            <Branches row={row} />
            <span class="tree-node">
              <NodeMark row={row} />
            </span>
            <span class="tree-text">
              <span class={`truncate ${node.snapshot?.name ? 'tree-name' : 'mono'}`}>
                {titleOf(node)}
              </span>
              <span class="truncate muted small">{detail.filter(Boolean).join(' · ')}</span>
            </span>
            <span class="muted small wide-only">
              {node.createdAt && <Time value={node.createdAt} />}
            </span>
            <span class="tree-state">
              <NodeState node={node} />
            </span>
            <span
              class="tree-toggle muted small"
              aria-hidden="true"
              onClick={() => children > 0 && onToggle(row)}
              onDblClick={(event) => event.stopPropagation()}
            >
              {children > 0 && !isOpen && children}
              {children > 0 && <ChevronRight />}
            </span>
          </div>
        );
      })}
    </div>
  );
}
