import { FolderOpen, HardDrive, Plus, Trash2 } from 'lucide-preact';
import { useState } from 'preact/hooks';
import { api, path } from '../api/client.ts';
import { useGet } from '../api/hooks.ts';
import { useMe } from '../api/me.ts';
import { Button, IconButton } from '../ui/button.tsx';
import { confirmThen, FormDialog } from '../ui/dialog.tsx';
import { TextField } from '../ui/fields.tsx';
import { Card, Page } from '../ui/page.tsx';
import { Empty, Loaded } from '../ui/states.tsx';
import { Table } from '../ui/table.tsx';
import { CreateSandbox } from './sandboxes/create.tsx';

/** An item of E2B's `GET /volumes`. */
interface Volume {
  volumeID: string;
  name: string;
}

const remove = ({ volumeID, name }: Volume) =>
  confirmThen({
    title: `Delete the volume ${name}?`,
    description: 'Your team loses all the files in it. This cannot be undone.',
    submitLabel: 'Delete',
    onSubmit: () => api.delete(path`/volumes/${volumeID}`),
  });

export function Volumes() {
  const isOn = useMe().install.features.volumes;
  const [isCreating, setIsCreating] = useState(false);
  return (
    <Page
      title="Volumes"
      description="Your team's folders that outlive sandboxes. Several can mount one at once."
      actions={
        isOn && (
          <Button variant="primary" icon={Plus} onClick={() => setIsCreating(true)}>
            Create volume
          </Button>
        )
      }
    >
      <Card flush>
        {isOn ? (
          <VolumeTable />
        ) : (
          <Empty icon={HardDrive} title="Volumes are off on this install">
            The operator turns them on with <code>volumes.storageClassName</code>.
          </Empty>
        )}
      </Card>
      {isCreating && (
        <FormDialog
          title="Create a volume"
          submitLabel="Create"
          onClose={() => setIsCreating(false)}
          onSubmit={(form) => api.post('/volumes', { name: form.get('name') })}
        >
          <TextField
            label="Name"
            name="name"
            hint="Letters, digits, - and _."
            maxLength={128}
            required
          />
        </FormDialog>
      )}
    </Page>
  );
}

function VolumeTable() {
  const volumes = useGet<Volume[]>('/volumes', {}, { refreshMs: 15_000 });
  const [opened, setOpened] = useState<string>();
  return (
    <>
      <Loaded query={volumes}>
        {(rows) => (
          <Table
            label="Volumes"
            rows={rows}
            rowKey={({ volumeID }) => volumeID}
            empty={
              <Empty icon={HardDrive} title="No volumes yet">
                Create one, and name it in a sandbox's <code>volumeMounts</code>.
              </Empty>
            }
            columns={[
              { header: 'Name', cell: ({ name }) => <span class="cell-text">{name}</span> },
              {
                header: 'ID',
                secondary: true,
                cell: ({ volumeID }) => <span class="mono muted">{volumeID}</span>,
              },
              {
                header: 'Actions',
                hideHeader: true,
                alignEnd: true,
                cell: (volume) => (
                  <div class="row">
                    <Button small icon={FolderOpen} onClick={() => setOpened(volume.name)}>
                      Open in a sandbox
                    </Button>
                    <IconButton
                      icon={Trash2}
                      label={`Delete ${volume.name}`}
                      onClick={() => remove(volume)}
                    />
                  </div>
                ),
              },
            ]}
          />
        )}
      </Loaded>
      {opened && <CreateSandbox volume={opened} onClose={() => setOpened(undefined)} />}
    </>
  );
}
