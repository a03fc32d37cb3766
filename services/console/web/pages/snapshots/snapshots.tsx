import { GitFork, SearchX } from 'lucide-preact';
import { useLocation } from 'preact-iso';
import { useEffect, useMemo, useState } from 'preact/hooks';
import type { Lineage, LineageNode } from '../../../../protocol/api/history.ts';
import { api, path } from '../../api/client.ts';
import { useGet } from '../../api/hooks.ts';
import { useScope } from '../../api/me.ts';
import { useAddressQuery } from '../../ui/address.ts';
import { LinkButton } from '../../ui/button.tsx';
import { confirmThen } from '../../ui/dialog.tsx';
import { SearchField } from '../../ui/fields.tsx';
import { TeamFilter } from '../../ui/filters.tsx';
import { formatNumber } from '../../ui/format.ts';
import { Card, Page } from '../../ui/page.tsx';
import { Empty, Loaded } from '../../ui/states.tsx';
import { CreateSandbox } from '../sandboxes/create.tsx';
import { Details } from './details.tsx';
import { titleOf, visibleRows, type Row } from './rows.ts';
import { Tree } from './tree.tsx';
import './snapshots.css';

/** Browsers limit how often the address may change, and a held arrow key would pass that. */
const ADDRESS_DELAY_MS = 300;

/** What names this very snapshot to E2B's routes. Its name may pass to a newer one. */
const referenceOf = ({ id, snapshot }: LineageNode): string => `${id}:${snapshot?.tag}`;

function remove({ node }: Row) {
  if (!node.snapshot?.isOwn) return;
  confirmThen({
    title: `Delete the snapshot ${titleOf(node)}?`,
    description:
      'No more sandboxes can be created from it. Those that were keep their files. This cannot be undone.',
    submitLabel: 'Delete',
    onSubmit: () => api.delete(path`/templates/${referenceOf(node)}`),
  });
}

function Families({ items, total }: Lineage) {
  const { route } = useLocation();
  const [query, change] = useAddressQuery();
  const [selectedId, setSelectedId] = useState(query.selected);
  const [closed, setClosed] = useState<ReadonlySet<string>>(new Set());
  const [source, setSource] = useState<LineageNode>();
  const rows = useMemo(() => visibleRows(items, closed), [items, closed]);
  const selected = rows.find(({ node }) => node.id === selectedId) ?? rows[0]!;

  useEffect(() => {
    const timer = setTimeout(
      () => selectedId && change({ selected: selectedId }),
      ADDRESS_DELAY_MS,
    );
    return () => clearTimeout(timer);
  }, [selectedId]);

  function toggle({ node: { id } }: Row) {
    const next = new Set(closed);
    if (!next.delete(id)) next.add(id);
    setClosed(next);
  }

  function open({ node }: Row) {
    if (node.kind === 'sandbox') route(path`/sandboxes/${node.id}`);
    else if (node.snapshot?.isOwn) setSource(node);
  }

  return (
    <div class="families">
      <Card flush>
        <Tree
          rows={rows}
          selected={selected}
          onSelect={({ node }) => setSelectedId(node.id)}
          onToggle={toggle}
          onOpen={open}
          onDelete={remove}
        />
        {total > items.length && (
          <p class="card-footer muted small">
            The first {formatNumber(items.length)} of {formatNumber(total)}. Search to see other
            families.
          </p>
        )}
      </Card>
      <Details row={selected} onCreate={() => open(selected)} onDelete={() => remove(selected)} />
      {source && (
        <CreateSandbox template={referenceOf(source)} onClose={() => setSource(undefined)} />
      )}
    </div>
  );
}

function NoFamilies({ isFiltered }: { isFiltered: boolean }) {
  return (
    <Card flush>
      {isFiltered ? (
        <Empty
          icon={SearchX}
          title="Nothing matches"
          action={<LinkButton href="/snapshots">Clear the filters</LinkButton>}
        />
      ) : (
        <Empty
          icon={GitFork}
          title="No snapshots or forks yet"
          action={<LinkButton href="/sandboxes">Go to sandboxes</LinkButton>}
        >
          Take a snapshot of a sandbox or fork it, and its family grows here.
        </Empty>
      )}
    </Card>
  );
}

export function Snapshots() {
  const [{ search, team }, change] = useAddressQuery();
  const lineage = useGet<Lineage>(
    `${useScope()}/lineage`,
    { search, team },
    { refreshMs: 3000, keepPrevious: true },
  );
  return (
    <Page title="Snapshots" description="Each snapshot, clone and fork, under what it came from.">
      <div class="row">
        <SearchField
          label="Search families"
          placeholder="Search by name, ID or template"
          value={search ?? ''}
          onChange={(text) => change({ search: text })}
        />
        <TeamFilter />
      </div>
      <Loaded query={lineage}>
        {(found) =>
          found.items.length > 0 ? (
            <Families {...found} />
          ) : (
            <NoFamilies isFiltered={!!(search || team)} />
          )
        }
      </Loaded>
    </Page>
  );
}
