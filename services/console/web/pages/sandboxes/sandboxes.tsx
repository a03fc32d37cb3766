import { Box, Plus, SearchX } from 'lucide-preact';
import { useState } from 'preact/hooks';
import type { SandboxPage } from '../../../../protocol/api/sandboxes.ts';
import type { TemplateInfo } from '../../../../protocol/api/templates.ts';
import { useGet } from '../../api/hooks.ts';
import { useScope } from '../../api/me.ts';
import { useWatch } from '../../api/watch.ts';
import { useAddressQuery } from '../../ui/address.ts';
import { Badge } from '../../ui/badge.tsx';
import { Button, LinkButton } from '../../ui/button.tsx';
import { SearchField, Select } from '../../ui/fields.tsx';
import { FilterChip, FilterSelect, TeamFilter } from '../../ui/filters.tsx';
import { formatCount, formatNumber } from '../../ui/format.ts';
import { Card, Page } from '../../ui/page.tsx';
import { Pager } from '../../ui/pager.tsx';
import { STATE_LOOKS } from '../../ui/sandbox-state.tsx';
import { Empty, Loaded } from '../../ui/states.tsx';
import { Segmented } from '../../ui/tabs.tsx';
import { CreateSandbox } from './create.tsx';
import { SandboxTable } from './table.tsx';

const STATES = [
  { value: '', label: 'All' },
  ...Object.entries(STATE_LOOKS).map(([value, { label }]) => ({ value, label })),
];

/** For a narrow window, which hides the headers that sort. */
const SORTS = [
  { value: 'start', label: 'Newest' },
  { value: 'cpu', label: 'Most CPU' },
  { value: 'memory', label: 'Most memory' },
  { value: 'disk', label: 'Most disk' },
];

/** The live list. The API filters, sorts and pages it, so the browser holds one page, whatever the total. */
export function Sandboxes() {
  const [query, change] = useAddressQuery();
  const { search, state, team, owner, template, node, sort = 'start', order, cursor } = query;
  const filters = { search, state, team, owner, template, node };
  const list = useWatch<SandboxPage>(`${useScope()}/sandboxes`, {
    ...filters,
    sort,
    order,
    cursor,
  });
  const templates = useGet<TemplateInfo[]>('/templates').data ?? [];
  const [isCreating, setIsCreating] = useState(false);
  const rows = list.data?.items ?? [];

  const empty =
    cursor || Object.values(filters).some(Boolean) ? (
      <Empty
        icon={SearchX}
        title="No sandbox matches"
        action={<LinkButton href="/sandboxes">Clear filters</LinkButton>}
      />
    ) : (
      <Empty
        icon={Box}
        title="No sandboxes right now"
        action={<LinkButton href="/start">Create one from code</LinkButton>}
      >
        A sandbox shows here as soon as it is created.
      </Empty>
    );

  return (
    <Page
      title="Sandboxes"
      status={
        list.data && (
          <Badge tone={list.error ? 'warning' : 'accent'} dot>
            {list.error ? 'Reconnecting' : 'Live'}
          </Badge>
        )
      }
      actions={
        <Button variant="primary" icon={Plus} onClick={() => setIsCreating(true)}>
          Create sandbox
        </Button>
      }
    >
      <div class="row" role="search">
        <SearchField
          label="Search sandboxes"
          placeholder="Search by ID, owner or metadata"
          value={search ?? ''}
          onChange={(search) => change({ search, cursor: undefined })}
        />
        <Segmented
          label="State"
          options={STATES}
          value={state ?? ''}
          onChange={(state) => change({ state, cursor: undefined })}
        />
        <FilterSelect
          name="template"
          label="Template"
          all="All templates"
          values={templates.map(({ templateID }) => templateID)}
        />
        <TeamFilter />
        <div class="narrow-only">
          <Select
            label="Sort"
            hideLabel
            options={SORTS}
            value={sort}
            onChange={(sort) => change({ sort, order: undefined, cursor: undefined })}
          />
        </div>
        <FilterChip
          name="owner"
          label="Owner"
          text={rows.find((row) => row.owner?.id === owner)?.owner?.name}
        />
        <FilterChip name="node" label="Node" />
      </div>
      <Card flush>
        <Loaded query={list}>
          {({ items, total, next }) => (
            <div aria-busy={!list.isCurrent}>
              <SandboxTable
                rows={items}
                empty={empty}
                sort={{ key: sort, order: order === 'asc' ? 'asc' : 'desc' }}
                onSort={({ key, order }) => change({ sort: key, order, cursor: undefined })}
              />
              {total > 0 && (
                <Pager next={next}>
                  {items.length < total && `${formatNumber(items.length)} of `}
                  {formatCount(total, 'sandbox', 'sandboxes')}
                </Pager>
              )}
            </div>
          )}
        </Loaded>
      </Card>
      {isCreating && <CreateSandbox template={template} onClose={() => setIsCreating(false)} />}
    </Page>
  );
}
