import { Gauge, KeyRound, RefreshCw, Trash2 } from 'lucide-preact';
import { useState } from 'preact/hooks';
import type { KeyInfo, KeyWithSecret, TeamQuotaUse } from '../../../../protocol/api/teams.ts';
import { api, path } from '../../api/client.ts';
import { useMe } from '../../api/me.ts';
import { Badge } from '../../ui/badge.tsx';
import { confirmThen } from '../../ui/dialog.tsx';
import { Menu, type MenuItem } from '../../ui/menu.tsx';
import { Empty } from '../../ui/states.tsx';
import { Table } from '../../ui/table.tsx';
import { Time } from '../../ui/time.tsx';
import { toast } from '../../ui/toast.tsx';
import { RotateKeyDialog } from './key-dialogs.tsx';
import { QuotaCell, QuotaDialog } from './quota.tsx';

/** The admin key alone is older than every install. It is changed only in its Secret. */
const isFromConfig = ({ createdAt }: KeyInfo) => Date.parse(createdAt) === 0;

function Mask({ mask }: Pick<KeyInfo, 'mask'>) {
  if (!mask.prefix) return <span class="muted small">Shown after its next use</span>;
  return (
    <span class="mono muted small">
      {mask.prefix}
      {mask.maskedValuePrefix}…{mask.maskedValueSuffix}
    </span>
  );
}

function confirmDelete({ id, name }: KeyInfo, isOwn: boolean) {
  const signsOut = isOwn ? ' You are signed in with it, and will be signed out.' : '';
  confirmThen({
    title: 'Delete this key?',
    description: `“${name}” stops working at once. Its sandboxes run on, and pass to the team with its snapshots, secrets and webhooks.${signsOut}`,
    submitLabel: 'Delete',
    onSubmit: () => api.delete(path`/api-keys/${id}`).then(() => toast('Key deleted')),
  });
}

interface KeyTableProps {
  keys: readonly KeyInfo[];
  use: TeamQuotaUse | undefined;
  /** Whether the caller may delete keys other than its own. */
  mayManage: boolean;
  onSecret: (key: KeyWithSecret) => void;
}

/** A team's keys, with what the caller may do to each. */
export function KeyTable({ keys, use, mayManage, onSecret }: KeyTableProps) {
  const me = useMe();
  const [rotating, setRotating] = useState<KeyInfo>();
  const [limiting, setLimiting] = useState<KeyInfo>();
  const uses = new Map(use?.owners.map((owner) => [owner.id, owner]));

  const actsOn = (key: KeyInfo): (MenuItem | false)[] => {
    const isOwn = key.id === me.id;
    if (isFromConfig(key)) return [];
    return [
      me.isAdmin && { label: 'Edit quota', icon: Gauge, onSelect: () => setLimiting(key) },
      (me.isAdmin || isOwn) && {
        label: 'Rotate',
        icon: RefreshCw,
        onSelect: () => setRotating(key),
      },
      (mayManage || isOwn) && {
        label: 'Delete',
        icon: Trash2,
        danger: true,
        onSelect: () => confirmDelete(key, isOwn),
      },
    ];
  };

  return (
    <>
      <Table
        label="API keys"
        rows={keys}
        rowKey={({ id }) => id}
        empty={
          <Empty icon={KeyRound} title="No keys yet">
            A key lets a program make sandboxes in this team.
          </Empty>
        }
        columns={[
          {
            header: 'Key',
            cell: ({ id, name, mask }) => (
              <div class="key-name">
                <div class="row">
                  <span class="truncate" title={name}>
                    {name}
                  </span>
                  {id === me.id && <Badge tone="accent">You</Badge>}
                </div>
                <Mask mask={mask} />
                <div class="narrow-only">
                  <QuotaCell use={uses.get(id)} />
                </div>
              </div>
            ),
          },
          { header: 'Last used', cell: ({ lastUsed }) => <Time value={lastUsed} /> },
          {
            header: 'Created',
            secondary: true,
            cell: (key) => <Time value={isFromConfig(key) ? null : key.createdAt} />,
          },
          {
            header: 'Use and quota',
            secondary: true,
            width: '18rem',
            cell: ({ id }) => <QuotaCell use={uses.get(id)} />,
          },
          {
            header: 'Actions',
            hideHeader: true,
            alignEnd: true,
            cell: (key) =>
              actsOn(key).some(Boolean) && (
                <Menu label={`Actions for ${key.name}`} items={actsOn(key)} />
              ),
          },
        ]}
      />
      {rotating && (
        <RotateKeyDialog of={rotating} onSecret={onSecret} onClose={() => setRotating(undefined)} />
      )}
      {limiting && (
        <QuotaDialog
          title={`Quota of “${limiting.name}”`}
          limits={limiting.quota?.limits}
          save={(quota) => api.patch(path`/api-keys/${limiting.id}`, { quota })}
          onClose={() => setLimiting(undefined)}
        />
      )}
    </>
  );
}
