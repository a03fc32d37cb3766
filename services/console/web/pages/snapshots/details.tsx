import { ArrowRight, Plus, Trash2 } from 'lucide-preact';
import { path } from '../../api/client.ts';
import { Button, LinkButton } from '../../ui/button.tsx';
import { Facts } from '../../ui/figures.tsx';
import { Time } from '../../ui/time.tsx';
import { NodeMark, NodeState } from './looks.tsx';
import { kindOf, titleOf, type Row } from './rows.ts';

function noteOn({ state, snapshot, end }: Row['node']): string | undefined {
  if (state === 'deleted') return 'What was made from it keeps its files.';
  if (snapshot && !snapshot.isOwn) return 'Only its owner can create from it or delete it.';
  return end?.message;
}

/** All that is known of the selected node, and what can be done with it. */
export function Details(props: { row: Row; onCreate: () => void; onDelete: () => void }) {
  const { row, onCreate, onDelete } = props;
  const { node, parent } = row;
  const { snapshot, owner, createdAt, end } = node;
  const note = noteOn(node);
  return (
    <section class="card tree-details" aria-label="Selected">
      <header>
        <NodeMark row={row} />
        <div class="tree-text">
          <h2 class={`truncate ${snapshot?.name ? '' : 'mono'}`} title={titleOf(node)}>
            {titleOf(node)}
          </h2>
          <span class="muted small">{kindOf(row)}</span>
        </div>
        <NodeState node={node} />
      </header>
      <div class="wide-only">
        <Facts
          items={[
            ['ID', snapshot?.name && <span class="mono">{node.id}</span>],
            ['Holds', snapshot && (snapshot.hasMemory ? 'Files and memory' : 'Files')],
            [
              snapshot ? 'Taken of' : 'Made from',
              parent && <span class="mono">{titleOf(parent.node)}</span>,
            ],
            ['Template', node.template],
            ['Team', node.team],
            ['Owner', owner?.name ?? owner?.id],
            ['Created', createdAt && <Time value={createdAt} />],
            ['Ended', end && <Time value={end.at} />],
          ]}
        />
      </div>
      {note && <p class="muted small">{note}</p>}
      {node.kind === 'sandbox' && (
        <LinkButton icon={ArrowRight} href={path`/sandboxes/${node.id}`}>
          Open sandbox
        </LinkButton>
      )}
      {snapshot?.isOwn && (
        <div class="row">
          <Button variant="primary" icon={Plus} onClick={onCreate}>
            Create sandbox
          </Button>
          <Button icon={Trash2} onClick={onDelete}>
            Delete
          </Button>
        </div>
      )}
    </section>
  );
}
