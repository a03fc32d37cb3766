import {
  Download,
  File as FileIcon,
  Folder,
  FolderOpen,
  FolderPlus,
  RefreshCw,
  Trash2,
  Upload,
} from 'lucide-preact';
import { useRef } from 'preact/hooks';
import type { FileEntry, FolderListing } from '../../../../protocol/api/inside.ts';
import { path as safePath, request, withQuery } from '../../api/client.ts';
import { useAddressQuery } from '../../ui/address.ts';
import { Button, IconButton } from '../../ui/button.tsx';
import { askThen, confirmThen } from '../../ui/dialog.tsx';
import { SearchField, TextField } from '../../ui/fields.tsx';
import { formatBytes, formatCount, formatNumber } from '../../ui/format.ts';
import { Card } from '../../ui/page.tsx';
import { Empty, Loaded } from '../../ui/states.tsx';
import { Table } from '../../ui/table.tsx';
import { Time } from '../../ui/time.tsx';
import { insideUrl, type Subject, type TabProps, useInside } from './subject.ts';
import { childOf, UploadProgress, useUploads } from './upload.tsx';

const addressOf = ({ id }: Subject, folder: string) =>
  withQuery(safePath`/sandboxes/${id}/files`, { path: folder });

function Breadcrumbs({ sandbox, folder }: { sandbox: Subject; folder: string }) {
  const names = folder.split('/').filter(Boolean);
  return (
    <nav class="breadcrumbs mono" aria-label="Folder">
      <a href={addressOf(sandbox, '/')} aria-label="Root folder">
        /
      </a>
      {names.map((name, index) => (
        <span key={index}>
          {index > 0 && <span class="muted">/</span>}
          <a
            href={addressOf(sandbox, `/${names.slice(0, index + 1).join('/')}`)}
            aria-current={index === names.length - 1 ? 'location' : undefined}
          >
            {name}
          </a>
        </span>
      ))}
    </nav>
  );
}

function askToDelete(sandbox: Subject, path: string, { isFolder, linkTarget }: FileEntry) {
  const kind = linkTarget ? 'link' : isFolder ? 'folder' : 'file';
  confirmThen({
    title: `Delete this ${kind}?`,
    description: `${path} is lost for good${kind === 'folder' ? ', with all that is in it' : ''}.`,
    submitLabel: 'Delete',
    onSubmit: () => request('DELETE', insideUrl(sandbox, 'files', { path })),
  });
}

function askForFolder(sandbox: Subject, folder: string) {
  askThen({
    title: 'New folder',
    description: `In ${folder}`,
    submitLabel: 'Create',
    children: <TextField label="Name" name="name" required />,
    onSubmit: (form) =>
      request(
        'POST',
        insideUrl(sandbox, 'folders', { path: childOf(folder, String(form.get('name'))) }),
      ),
  });
}

function Entries({
  sandbox,
  listing,
  search,
}: {
  sandbox: Subject;
  listing: FolderListing;
  search: string;
}) {
  const { items, total } = listing;
  const pathOf = ({ name }: FileEntry) => childOf(listing.path, name);
  return (
    <>
      <Table
        label="Files"
        rows={items}
        rowKey={({ name }) => name}
        empty={
          <Empty icon={FolderOpen} title={search ? 'No names match' : 'This folder is empty'} />
        }
        columns={[
          {
            header: 'Name',
            width: '100%',
            cell: (entry) => (
              <span class="fill-cell">
                {entry.isFolder ? <Folder class="folder-icon" /> : <FileIcon class="muted" />}
                {entry.isFolder ? (
                  <a class="truncate" title={entry.name} href={addressOf(sandbox, pathOf(entry))}>
                    {entry.name}
                  </a>
                ) : (
                  <span class="truncate" title={entry.name}>
                    {entry.name}
                  </span>
                )}
                {entry.linkTarget && (
                  <span class="truncate muted" title={entry.linkTarget}>
                    → {entry.linkTarget}
                  </span>
                )}
              </span>
            ),
          },
          {
            header: 'Size',
            alignEnd: true,
            cell: ({ isFolder, linkTarget, bytes }) => (
              <span class="figure-cell">{isFolder || linkTarget ? '–' : formatBytes(bytes)}</span>
            ),
          },
          {
            header: 'Owner',
            secondary: true,
            cell: ({ owner }) => <span class="truncate">{owner}</span>,
          },
          {
            header: 'Mode',
            secondary: true,
            cell: ({ permissions }) => <span class="truncate mono muted">{permissions}</span>,
          },
          {
            header: 'Changed',
            secondary: true,
            cell: ({ modifiedAt }) => <Time value={modifiedAt} />,
          },
          {
            header: 'Actions',
            hideHeader: true,
            alignEnd: true,
            cell: (entry) => (
              <span class="row">
                {!entry.isFolder && (
                  <a
                    class="button button-ghost button-small button-square"
                    href={insideUrl(sandbox, 'files/content', { path: pathOf(entry) })}
                    download=""
                    aria-label={`Download ${entry.name}`}
                    title="Download"
                  >
                    <Download />
                  </a>
                )}
                <IconButton
                  icon={Trash2}
                  label={`Delete ${entry.name}`}
                  onClick={() => askToDelete(sandbox, pathOf(entry), entry)}
                />
              </span>
            ),
          },
        ]}
      />
      {total > items.length && (
        <div class="card-footer">
          The first {formatNumber(items.length)} of {formatCount(total, 'entry', 'entries')}. Filter
          by name to find the others.
        </div>
      )}
    </>
  );
}

export function Files({ sandbox }: TabProps) {
  const [{ path, search = '' }, change] = useAddressQuery();
  const listing = useInside<FolderListing>(sandbox, 'files', { path, search });
  const { upload, progress } = useUploads(sandbox);
  const picker = useRef<HTMLInputElement>(null);
  const shown = listing.data;
  const send = (files: Iterable<File>) =>
    shown &&
    !progress &&
    void upload(shown.path, [...files], new Set(shown.items.map(({ name }) => name)));

  return (
    <div
      class="stack"
      onDragOver={(event) => event.preventDefault()}
      onDrop={(event) => {
        event.preventDefault();
        send(event.dataTransfer?.files ?? []);
      }}
    >
      <div class="row">
        <Breadcrumbs sandbox={sandbox} folder={shown?.path ?? path ?? ''} />
        <div class="row push-end">
          <SearchField
            label="Filter by name"
            value={search}
            onChange={(value) => change({ search: value })}
          />
          <IconButton icon={RefreshCw} label="Refresh" onClick={() => void listing.refetch()} />
          <Button
            icon={FolderPlus}
            disabled={!shown}
            onClick={() => askForFolder(sandbox, shown!.path)}
          >
            New folder
          </Button>
          <Button
            icon={Upload}
            disabled={!shown}
            busy={!!progress}
            onClick={() => picker.current!.click()}
          >
            Upload
          </Button>
        </div>
        <input
          ref={picker}
          type="file"
          multiple
          hidden
          onChange={({ currentTarget }) => {
            send(currentTarget.files ?? []);
            currentTarget.value = '';
          }}
        />
      </div>
      {progress && <UploadProgress progress={progress} />}
      <Card flush>
        <Loaded query={listing}>
          {(data) => <Entries sandbox={sandbox} listing={data} search={search} />}
        </Loaded>
      </Card>
    </div>
  );
}
