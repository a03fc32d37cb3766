import { X } from 'lucide-preact';
import type { TeamList } from '../../../protocol/api/teams.ts';
import { useGet } from '../api/hooks.ts';
import { useMe } from '../api/me.ts';
import { useAddressQuery } from './address.ts';
import { Button } from './button.tsx';
import { Select } from './fields.tsx';

/** A choice among `values` that is kept in the address, under `name`. */
export function FilterSelect(props: {
  name: string;
  label: string;
  all: string;
  values: string[];
}) {
  const { name, label, all, values } = props;
  const [query, change] = useAddressQuery();
  const chosen = query[name] ?? '';
  const options = [...new Set(['', ...values, chosen])].map((value) => ({
    value,
    label: value || all,
  }));
  return (
    <Select
      label={label}
      hideLabel
      options={options}
      value={chosen}
      onChange={(value) => change({ [name]: value, cursor: undefined })}
    />
  );
}

/** Lets an admin narrow a page to one team. Others see nothing. */
export function TeamFilter() {
  const { isAdmin } = useMe();
  const teams = useGet<TeamList>('/admin/teams', {}, { enabled: isAdmin });
  const names = teams.data?.items.map(({ name }) => name) ?? [];
  return isAdmin && <FilterSelect name="team" label="Team" all="All teams" values={names} />;
}

/** Shows a filter that a link has put in the address, and takes it away. */
export function FilterChip({ name, label, text }: { name: string; label: string; text?: string }) {
  const [query, change] = useAddressQuery();
  if (!query[name]) return null;
  return (
    <Button
      title="Remove this filter"
      onClick={() => change({ [name]: undefined, cursor: undefined })}
    >
      <span class="muted">{label}</span> <span class="truncate">{text ?? query[name]}</span>
      <X />
    </Button>
  );
}
