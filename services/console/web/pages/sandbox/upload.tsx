// Sending files into a folder, one after another, with their progress.
import { useEffect, useRef, useState } from 'preact/hooks';
import { FILE_EXISTS } from '../../../../protocol/api/inside.ts';
import { refresh } from '../../api/hooks.ts';
import { Button } from '../../ui/button.tsx';
import { confirmThen } from '../../ui/dialog.tsx';
import { Meter } from '../../ui/figures.tsx';
import { formatBytes, formatCount } from '../../ui/format.ts';
import { toast } from '../../ui/toast.tsx';
import { insideUrl, type Subject } from './subject.ts';

export const childOf = (folder: string, name: string) => `${folder.replace(/\/$/, '')}/${name}`;

class NameTaken extends Error {}

/** `fetch` tells nothing of an upload's progress. */
function put(url: string, file: File, signal: AbortSignal, onSent: (bytes: number) => void) {
  return new Promise<void>((resolve, reject) => {
    const call = new XMLHttpRequest();
    call.open('PUT', url);
    call.responseType = 'json';
    call.upload.onprogress = ({ loaded }) => onSent(loaded);
    call.onloadend = () => {
      if (call.status === 204) return resolve();
      if (call.response?.error_code === FILE_EXISTS) return reject(new NameTaken());
      reject(new Error(call.response?.message ?? 'The upload was cut off.'));
    };
    signal.addEventListener('abort', () => call.abort());
    call.send(file);
  });
}

interface Progress {
  readonly file: File;
  readonly sentBytes: number;
  readonly cancel: () => void;
}

/** Uploads, which last while the component that calls this is shown. */
export function useUploads(sandbox: Subject) {
  const [progress, setProgress] = useState<Progress>();
  const current = useRef<AbortController | undefined>(undefined);
  useEffect(() => () => current.current?.abort(), []);

  /** Sends files, and then asks about those whose names were taken. `known` saves sending those twice. */
  async function upload(folder: string, files: File[], known: ReadonlySet<string> | 'overwrite') {
    const stop = (current.current = new AbortController());
    const overwrite = known === 'overwrite';
    const taken: File[] = [];
    let sent = 0;
    for (const file of files) {
      if (!overwrite && known.has(file.name)) {
        taken.push(file);
        continue;
      }
      const url = insideUrl(sandbox, 'files/content', {
        path: childOf(folder, file.name),
        overwrite,
      });
      const show = (sentBytes: number) =>
        setProgress({ file, sentBytes, cancel: () => stop.abort() });
      show(0);
      try {
        await put(url, file, stop.signal, show);
        sent++;
      } catch (error) {
        const { message } = error as Error;
        if (error instanceof NameTaken) taken.push(file);
        else
          toast(
            stop.signal.aborted ? `The upload stopped at ${file.name}` : `${file.name}: ${message}`,
            'danger',
          );
        if (stop.signal.aborted) break;
      }
    }
    setProgress(undefined);
    void refresh();
    if (sent > 0) toast(`Uploaded ${formatCount(sent, 'file')}`);
    if (taken.length === 0 || stop.signal.aborted) return;
    confirmThen({
      title: `Replace ${formatCount(taken.length, 'file')}?`,
      description: `${folder} already has ${taken.map(({ name }) => name).join(', ')}.`,
      submitLabel: 'Replace',
      onSubmit: async () => void upload(folder, taken, 'overwrite'),
    });
  }
  return { upload, progress };
}

export function UploadProgress({ progress: { file, sentBytes, cancel } }: { progress: Progress }) {
  return (
    <div class="upload-progress">
      <Meter
        label={`Uploading ${file.name}`}
        showLabel
        fullIsGood
        value={sentBytes}
        max={file.size}
        text={`${formatBytes(sentBytes)} of ${formatBytes(file.size)}`}
      />
      <Button small onClick={cancel}>
        Cancel
      </Button>
    </div>
  );
}
