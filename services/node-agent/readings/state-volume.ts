// Reads the runtime's copy of its logs and metrics out of a pod's state volume, which is the sandbox's to write.
import { constants } from 'node:fs';
import { open, stat, type FileHandle } from 'node:fs/promises';
import { STATE_DIR } from '../../protocol/runtime/layout.ts';
import {
  olderFileOf,
  packReadings,
  READINGS_FILE_BYTES,
  READINGS_FILES,
  RUNTIME_STATE_FOLDER,
} from '../../protocol/runtime/readings.ts';

const { O_DIRECTORY, O_NOFOLLOW, O_NONBLOCK, O_RDONLY } = constants;
/** Names a file without opening it, so a device or a pipe does nothing. Node lacks the constant. */
const O_PATH = 0o10000000;

const pathOf = ({ fd }: FileHandle): string => `/proc/self/fd/${fd}`;

/** Opens a folder, unless it is missing or a link. */
export const openFolder = (path: string): Promise<FileHandle | undefined> =>
  open(path, O_PATH | O_DIRECTORY | O_NOFOLLOW).catch(() => undefined);

/**
 * Opens the state volume as a container has it mounted. That keeps its files after the container has
 * ended and the kubelet has unmounted it. A handle on the kubelet's own mount would make that fail.
 */
export async function openThroughContainer(pid: number, onNode: string) {
  const expected = await stat(onNode);
  const folder = await openFolder(`/proc/${pid}/root${STATE_DIR}`);
  const found = await folder?.stat();
  // A link on the way there may have led anywhere.
  if (found?.dev === expected.dev && found.ino === expected.ino) return folder;
  await folder?.close();
}

/** As much of a regular file as the runtime can have written. Anything else is empty. */
async function readRegular(folder: FileHandle, name: string): Promise<Buffer> {
  let named, file;
  try {
    named = await open(`${pathOf(folder)}/${name}`, O_PATH | O_NOFOLLOW);
    const found = await named.stat();
    if (!found.isFile()) return Buffer.alloc(0);
    // A lease on it would otherwise hold up the open.
    file = await open(pathOf(named), O_RDONLY | O_NONBLOCK);
    const { buffer, bytesRead } = await file.read(
      Buffer.alloc(Math.min(found.size, READINGS_FILE_BYTES)),
    );
    return buffer.subarray(0, bytesRead);
  } catch {
    return Buffer.alloc(0);
  } finally {
    await Promise.all([named?.close(), file?.close()]);
  }
}

/** The packed readings in a state volume. Undefined if it has none, as a pool's member has not. */
export async function readingsIn(volume: FileHandle): Promise<string | undefined> {
  const folder = await openFolder(`${pathOf(volume)}/${RUNTIME_STATE_FOLDER}`);
  if (!folder) return undefined;
  const textOf = async (name: string) =>
    Buffer.concat([await readRegular(folder, olderFileOf(name)), await readRegular(folder, name)]);
  try {
    const logs = await textOf(READINGS_FILES.logs);
    const metrics = await textOf(READINGS_FILES.metrics);
    return logs.length + metrics.length > 0 ? await packReadings({ logs, metrics }) : undefined;
  } finally {
    await folder.close();
  }
}
