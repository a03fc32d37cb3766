// What is set for a whole team: its quota, and whether its keys share.
import { useState } from 'preact/hooks';
import type { TeamChange, TeamQuotaUse } from '../../../../protocol/api/teams.ts';
import { api, path } from '../../api/client.ts';
import { useAction } from '../../api/hooks.ts';
import { useMe } from '../../api/me.ts';
import { Badge } from '../../ui/badge.tsx';
import { Button } from '../../ui/button.tsx';
import { confirmThen } from '../../ui/dialog.tsx';
import { Checkbox } from '../../ui/fields.tsx';
import { formatBytes, formatCount, formatCpu, formatNumber } from '../../ui/format.ts';
import { Card } from '../../ui/page.tsx';
import { Table } from '../../ui/table.tsx';
import { toast } from '../../ui/toast.tsx';
import { QuotaCell, QuotaDialog, QuotaMeters } from './quota.tsx';

function useChangeTeam(team: string) {
  const route = useMe().isAdmin ? path`/admin/teams/${team}` : '/team/settings';
  return (change: TeamChange) => api.patch(route, change);
}

function describeUse({ used: { all, running } }: TeamQuotaUse): string {
  const paused = all['sandbox.count'] - running['sandbox.count'];
  return [
    `${formatNumber(running['sandbox.count'])} running`,
    `${formatNumber(paused)} paused`,
    formatCpu(running['limits.cpu']),
    formatBytes(running['limits.memory'] * 2 ** 20),
  ].join(' · ');
}

export function TeamQuotaCard({ use }: { use: TeamQuotaUse }) {
  const [isEditing, setIsEditing] = useState(false);
  const change = useChangeTeam(use.team);
  const { isAdmin } = useMe();
  const mayEdit = isAdmin && use.team !== 'admin';
  return (
    <Card
      title="Team quota"
      description={describeUse(use)}
      actions={
        mayEdit && (
          <Button small onClick={() => setIsEditing(true)}>
            Edit team quota
          </Button>
        )
      }
    >
      {use.limits.length > 0 ? (
        <QuotaMeters use={use} />
      ) : (
        <p class="muted">
          This team has no quota, so only each key’s own applies.
          {!isAdmin && ' An admin can set one.'}
        </p>
      )}
      {isEditing && (
        <QuotaDialog
          title={`Quota of the team ${use.team}`}
          limits={use.limits}
          save={(quota) => change({ quota })}
          onClose={() => setIsEditing(false)}
        />
      )}
    </Card>
  );
}

export function SharingCard({ use, maySwitch }: { use: TeamQuotaUse; maySwitch: boolean }) {
  const change = useChangeTeam(use.team);
  const stop = useAction(() => change({ sharing: false }), 'Sharing is off');
  const start = () =>
    confirmThen({
      title: 'Share among all keys?',
      description: `Every key of ${use.team} will be able to open, change and delete the others’ sandboxes and snapshots, those that exist now included.`,
      submitLabel: 'Share',
      onSubmit: () => change({ sharing: true }).then(() => toast('Sharing is on')),
    });
  return (
    <Card title="Sharing" description="Secrets and webhooks always stay each key’s own.">
      <Checkbox
        label="Keys share sandboxes and snapshots"
        hint={
          maySwitch
            ? 'Without this, each key sees only what it made.'
            : 'A key that has a quota cannot switch this.'
        }
        checked={use.sharing}
        disabled={!maySwitch}
        onClick={(event) => {
          // The box shows what the API has, and so moves only once the change is made.
          event.preventDefault();
          if (use.sharing) stop.mutate();
          else start();
        }}
      />
    </Card>
  );
}

/** Every team, for an admin. */
export function TeamTable({ teams }: { teams: readonly TeamQuotaUse[] }) {
  return (
    <Table
      label="Teams"
      rows={teams}
      rowKey={({ team }) => team}
      columns={[
        {
          header: 'Team',
          cell: ({ team }) => (
            <a class="truncate" href={path`/keys/${team}`}>
              {team}
            </a>
          ),
        },
        {
          header: 'Keys',
          secondary: true,
          cell: ({ owners }) =>
            formatCount(owners.filter(({ kind }) => kind === 'key').length, 'key'),
        },
        {
          header: 'Sharing',
          secondary: true,
          cell: ({ sharing }) => (sharing ? <Badge tone="accent">On</Badge> : <Badge>Off</Badge>),
        },
        { header: 'Use and quota', width: '18rem', cell: (use) => <QuotaCell use={use} /> },
      ]}
    />
  );
}
