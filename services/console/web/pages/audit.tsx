import { ScrollText } from 'lucide-preact';
import type { AuditAction, AuditRecord, Page as Records } from '../../../protocol/api/sandboxes.ts';
import { path } from '../api/client.ts';
import { useGet } from '../api/hooks.ts';
import { useMe, useScope } from '../api/me.ts';
import { useAddressQuery } from '../ui/address.ts';
import { SearchField } from '../ui/fields.tsx';
import { TeamFilter } from '../ui/filters.tsx';
import { Card, Page } from '../ui/page.tsx';
import { Pager } from '../ui/pager.tsx';
import { Empty, Loaded } from '../ui/states.tsx';
import { Table } from '../ui/table.tsx';
import { Time } from '../ui/time.tsx';

const ACTIONS: Record<AuditAction, string> = {
  shell: 'Open a shell',
  files: 'List files',
  download: 'Download a file',
  'change-files': 'Change files',
  processes: 'List processes',
  'kill-process': 'Kill a process',
  ports: 'List ports',
  logs: 'Read logs',
  pause: 'Pause',
  resume: 'Resume',
  timeout: 'Change the timeout',
  kill: 'Kill',
};

const ACTORS = { key: 'API key', person: 'Person', kubernetes: 'Kubernetes user' };

export function Audit() {
  const { isAdmin } = useMe();
  const [{ team, sandbox, cursor }, change] = useAddressQuery();
  const records = useGet<Records<AuditRecord>>(
    `${useScope()}/audit`,
    { team, sandbox, cursor },
    { refreshMs: 10_000, keepPrevious: true },
  );
  return (
    <Page
      title="Audit log"
      description={`What operators did to ${isAdmin ? "others'" : "your team's"} sandboxes. Each record is written before the action, which may then fail.`}
    >
      <div class="row" role="search">
        <SearchField
          label="Sandbox ID"
          placeholder="A sandbox's whole ID"
          value={sandbox ?? ''}
          onChange={(id) => change({ sandbox: id.trim(), cursor: undefined })}
        />
        <TeamFilter />
      </div>
      <Card flush>
        <Loaded query={records}>
          {({ items, next }) => (
            <>
              <Table
                label="Audit log"
                rows={items}
                rowKey={({ id }) => id}
                empty={
                  <Empty
                    icon={ScrollText}
                    title={team || sandbox ? 'No record matches' : 'No records yet'}
                  >
                    A record is made when an operator pauses, kills or looks into another's sandbox.
                  </Empty>
                }
                columns={[
                  {
                    header: 'When',
                    width: '7rem',
                    secondary: true,
                    cell: ({ at }) => (
                      <span class="muted">
                        <Time value={at} />
                      </span>
                    ),
                  },
                  {
                    header: 'Who',
                    secondary: true,
                    cell: ({ actor }) => (
                      <div class="cell-fill" title={actor.id}>
                        <span class="truncate">{actor.name}</span>
                        <span class="muted small truncate">{ACTORS[actor.kind]}</span>
                      </div>
                    ),
                  },
                  {
                    header: 'Action',
                    cell: ({ action, target, actor, at }) => (
                      <div class="cell-fill">
                        <span class="truncate">{ACTIONS[action]}</span>
                        {target && <span class="mono muted cell-text">{target}</span>}
                        <span class="muted small cell-text narrow-only">
                          {actor.name} · <Time value={at} />
                        </span>
                      </div>
                    ),
                  },
                  {
                    header: 'Sandbox',
                    cell: ({ sandboxId }) => (
                      <a class="mono truncate" href={path`/sandboxes/${sandboxId}`}>
                        {sandboxId}
                      </a>
                    ),
                  },
                  isAdmin && {
                    header: 'Team',
                    secondary: true,
                    cell: ({ team }) => <span class="truncate">{team}</span>,
                  },
                ]}
              />
              <Pager next={next} />
            </>
          )}
        </Loaded>
      </Card>
    </Page>
  );
}
