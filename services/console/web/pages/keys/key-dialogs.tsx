// Making a key or a new secret for one, and showing that secret once.
import type { KeyInfo, KeyWithSecret } from '../../../../protocol/api/teams.ts';
import { api, path } from '../../api/client.ts';
import { useMe } from '../../api/me.ts';
import { Button } from '../../ui/button.tsx';
import { CodeBlock } from '../../ui/code.tsx';
import { Dialog, FormDialog } from '../../ui/dialog.tsx';
import { Select, TextField } from '../../ui/fields.tsx';
import { Notice } from '../../ui/states.tsx';
import { QuotaFields, readQuota } from './quota.tsx';

interface SecretSource {
  onSecret: (key: KeyWithSecret) => void;
  onClose: () => void;
}

/** With no `team`, an admin types one, which is how a team gets its first key. */
export function CreateKeyDialog({ team, onSecret, onClose }: SecretSource & { team?: string }) {
  const { isAdmin } = useMe();
  const create = async (form: FormData) => {
    const teamName = team ?? form.get('team');
    const quota = readQuota(form) ?? undefined;
    onSecret(await api.post('/api-keys', { name: form.get('name'), teamName, quota }));
  };
  return (
    <FormDialog
      title={team ? 'Create a key' : 'Add a team'}
      description={team ? `It acts in the team ${team}.` : 'A team begins with its first key.'}
      submitLabel="Create key"
      onClose={onClose}
      onSubmit={create}
    >
      {!team && (
        <TextField label="Team" name="team" required hint="The name of a namespace that exists." />
      )}
      <TextField label="Key name" name="name" required maxLength={255} placeholder="ci" />
      {isAdmin && (
        <details class="key-quota">
          <summary>Give the key a quota</summary>
          <QuotaFields />
        </details>
      )}
    </FormDialog>
  );
}

const OVERLAPS = [
  { value: '0', label: 'At once' },
  { value: '3600', label: 'In an hour' },
  { value: '86400', label: 'In a day' },
  { value: '604800', label: 'In a week' },
];

/** The shortest overlap for the key of this session, which must last until the secret is copied. */
const OWN_OVERLAP = { value: '300', label: 'In 5 minutes' };

export function RotateKeyDialog({ of, onSecret, onClose }: SecretSource & { of: KeyInfo }) {
  const isOwn = useMe().id === of.id;
  const rotate = async (form: FormData) => {
    const overlapSeconds = Number(form.get('overlap'));
    onSecret(await api.post(path`/api-keys/${of.id}/rotate`, { overlapSeconds }));
  };
  return (
    <FormDialog
      danger
      title="Rotate this key?"
      description={`“${of.name}” gets a new secret, and keeps its sandboxes and its quota.`}
      submitLabel="Rotate"
      onClose={onClose}
      onSubmit={rotate}
    >
      <Select
        label="The old secret stops working"
        name="overlap"
        options={isOwn ? [OWN_OVERLAP, ...OVERLAPS.slice(1)] : OVERLAPS}
        hint={
          isOwn
            ? 'You are signed in with it, and will then have to sign in with the new one.'
            : 'After a leak, stop it at once.'
        }
      />
    </FormDialog>
  );
}

export function SecretDialog({ of, onClose }: { of: KeyWithSecret; onClose: () => void }) {
  return (
    <Dialog
      title="Copy the key"
      description={`This is the secret of “${of.name}”.`}
      onClose={onClose}
    >
      <div class="stack key-secret">
        <CodeBlock label="API key" text={of.key} />
        <Notice tone="warning">It is not stored, so it cannot be shown again.</Notice>
        <div class="dialog-actions">
          <Button variant="primary" onClick={onClose}>
            Done
          </Button>
        </div>
      </div>
    </Dialog>
  );
}
