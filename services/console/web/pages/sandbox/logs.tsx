import { keepPreviousData, useQuery } from '@tanstack/preact-query';
import { ScrollText } from 'lucide-preact';
import { useState } from 'preact/hooks';
import type { LogEntry, LogPage } from '../../../../protocol/api/history.ts';
import { api } from '../../api/client.ts';
import { useAddressQuery } from '../../ui/address.ts';
import { Checkbox, SearchField, Select } from '../../ui/fields.tsx';
import { type LogLine, LogView } from '../../ui/log-view.tsx';
import { Card } from '../../ui/page.tsx';
import { Empty, Loaded, Notice } from '../../ui/states.tsx';
import type { TabProps } from './subject.ts';

const REFRESH_MS = 2000;
const KEPT_ENTRIES = 5000;

const LEVELS = [
  { value: '', label: 'All levels' },
  { value: 'warn', label: 'Warnings and errors' },
  { value: 'error', label: 'Errors' },
];
const TONES: Partial<Record<LogEntry['level'], LogLine['tone']>> = {
  warn: 'warning',
  error: 'danger',
};

const lineOf = ({ at, level, message, fields }: LogEntry): LogLine => ({
  time: at,
  tone: TONES[level],
  text: [message, ...Object.entries(fields).map(([name, value]) => `${name}=${value}`)].join('  '),
});

export function Logs({ sandbox }: TabProps) {
  const [{ search = '', level = '' }, change] = useAddressQuery();
  const [isFollowing, setIsFollowing] = useState(true);
  const route = `${sandbox.route}/logs`;
  const logs = useQuery<LogPage>({
    queryKey: [route, search, level],
    // Each round asks only for what is new.
    async queryFn({ client, queryKey, signal }) {
      const known = client.getQueryData<LogPage>(queryKey);
      const query = { search, level, limit: KEPT_ENTRIES, cursor: known?.follow };
      const page = await api.get<LogPage>(route, query, signal);
      return { ...page, items: [...(known?.items ?? []), ...page.items].slice(-KEPT_ENTRIES) };
    },
    refetchInterval: isFollowing && REFRESH_MS,
    refetchOnWindowFocus: isFollowing,
    placeholderData: keepPreviousData,
  });

  return (
    <>
      <div class="row">
        <SearchField
          label="Filter the log"
          value={search}
          onChange={(value) => change({ search: value })}
        />
        <Select
          label="Level"
          hideLabel
          options={LEVELS}
          value={level}
          onChange={(value) => change({ level: value })}
        />
        <span class="push-end">
          <Checkbox
            label="Follow"
            checked={isFollowing}
            onChange={() => setIsFollowing(!isFollowing)}
          />
        </span>
      </div>
      <Card flush>
        <Loaded query={logs}>
          {({ items, missing }) =>
            items.length > 0 ? (
              <>
                {missing && <Notice>{missing}</Notice>}
                <LogView label="Log" lines={items.map(lineOf)} />
              </>
            ) : (
              <Empty
                icon={ScrollText}
                title={search || level ? 'No lines match' : 'Nothing is logged'}
              >
                {missing}
              </Empty>
            )
          }
        </Loaded>
      </Card>
    </>
  );
}
