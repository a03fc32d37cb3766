// Saves and restores a sandbox's edits to /etc/hosts, /etc/resolv.conf and /etc/hostname. Those are
// mounts, so no layer has them.
import { createReadStream, createWriteStream, existsSync, type Stats } from 'node:fs';
import { chmod, chown, link, mkdir, readFile, rename, rm, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { isDeepStrictEqual } from 'node:util';
import { DomainError } from '../../platform/errors.ts';
import { nodePath } from '../containerd/api.ts';
import type { Containerd, ContainerDetails } from '../containerd/cri.ts';
import { awaitContainer } from '../containerd/newest-container.ts';
import { readNow } from '../nonblocking-files.ts';
import type { RuntimeVolume } from '../runtime-volume/volumes.ts';
import type { SaveLimits } from './archive.ts';
import {
  ETC_FILES,
  givenLines,
  linesOf,
  mergeEdits,
  type EtcFile,
  type PodSettings,
} from './etc-merge.ts';
import type { SavedEtc, StateManifest } from './format.ts';

/** Only so much of a file is read as lines. The rest, as of a long block list, is copied as it is. */
const HEAD_BYTES = 256 * 2 ** 10;

/** The mode and owner of a file as the pod was given it. */
const GIVEN_ACCESS = { mode: 0o644, uid: 0, gid: 0 };

/** Whom to ask where a pod's files in /etc are. */
export interface EtcDeps {
  readonly containerd: Containerd;
  readonly kubeletDir: string;
}

/** One of a container's files in /etc, and where the node has it. */
export interface EtcFileOnNode {
  readonly name: EtcFile;
  readonly path: string;
}

/**
 * The node's file that is mounted at /etc/<file> in a container, unless the template mounts its own there. No
 * part of this path is the sandbox's to change, as the container's /etc is.
 */
function sourceOf(
  file: EtcFile,
  { sandboxID, runtimeSpec }: ContainerDetails,
  kubeletDir: string,
  { podUid }: RuntimeVolume,
): string | undefined {
  const source = runtimeSpec.mounts.findLast((each) => each.destination === `/etc/${file}`)?.source;
  if (file !== 'hosts') {
    return source?.endsWith(`/sandboxes/${sandboxID}/${file}`) ? nodePath(source) : undefined;
  }
  const ofKubelet = join('pods', podUid, 'etc-hosts');
  return source?.endsWith(ofKubelet) ? join(kubeletDir, ofKubelet) : undefined;
}

/**
 * Where a restore keeps these files: in the runtime volume, which the sandbox can read but not
 * change.
 */
const etcFolderOf = ({ path }: RuntimeVolume): string => join(path, 'etc');

/** A restored container's /etc/hosts, once that is split off from the kubelet's file. */
const ownHostsOf = (volume: RuntimeVolume, containerId: string): string =>
  join(etcFolderOf(volume), `hosts-${containerId}`);

/** The whole lines within `HEAD_BYTES`, a byte a character. */
async function readHead(path: string): Promise<string> {
  const head = (await buffer(createReadStream(path, { end: HEAD_BYTES - 1 }))).toString('latin1');
  return head.length < HEAD_BYTES ? head : head.slice(0, head.lastIndexOf('\n') + 1);
}

const accessOf = ({ mode, uid, gid }: Stats) => ({ mode: mode & 0o777, uid, gid });

async function isAsGiven(path: string, given: readonly string[]): Promise<boolean> {
  const stats = await stat(path);
  return (
    stats.size < HEAD_BYTES &&
    isDeepStrictEqual(accessOf(stats), GIVEN_ACCESS) &&
    isDeepStrictEqual(linesOf(await readHead(path)), given)
  );
}

/** Where the node has the files that a running container sees in /etc. */
export function findEtcFiles(
  kubeletDir: string,
  volume: RuntimeVolume,
  info: ContainerDetails,
): EtcFileOnNode[] {
  const ownHosts = ownHostsOf(volume, info.id);
  const isSplit = (file: EtcFile) => file === 'hosts' && existsSync(ownHosts);
  return ETC_FILES.flatMap((name) => {
    const path = isSplit(name) ? ownHosts : sourceOf(name, info, kubeletDir, volume);
    return path ? [{ name, path }] : [];
  });
}

/** Gives `write` the files that the sandbox has edited. Undefined if it has edited none. */
export async function saveEtc(
  etcFiles: readonly EtcFileOnNode[],
  pod: PodSettings,
  limits: SaveLimits,
  write: (name: EtcFile, bytes: AsyncIterable<Buffer>) => Promise<void>,
): Promise<SavedEtc | undefined> {
  const files: SavedEtc['files'] = [];
  for (const { name, path } of etcFiles) {
    const stats = await stat(path);
    const given = givenLines(name, pod);
    if (await isAsGiven(path, given)) continue;
    if (stats.size > limits.maxHoleBytes) {
      throw new DomainError('unsupported', `/etc/${name} has over ${limits.maxHoleBytes} bytes`);
    }
    await write(name, createReadStream(path, { end: stats.size }));
    files.push({ name, given, access: accessOf(stats) });
  }
  const { hostname, addresses } = pod;
  return files.length > 0 ? { pod: { hostname, addresses: [...addresses] }, files } : undefined;
}

// A pod's own files exist only once its container does. So the saved ones wait in the runtime
// volume, and are merged in when the launcher asks to be released.

type Pending = Pick<StateManifest, 'etc' | 'rootMode'>;

const doneMarkOf = (volume: RuntimeVolume): string => join(etcFolderOf(volume), 'applied-to');
const pendingOf = (volume: RuntimeVolume): string => join(etcFolderOf(volume), 'pending.json');

/** Downloads what `applyEtc` needs, also for a container that restarts while the store is away. */
export async function fetchEtc(
  volume: RuntimeVolume,
  { etc, rootMode }: Pending,
  read: (name: EtcFile) => AsyncIterable<Buffer>,
) {
  if (!etc && rootMode === undefined) return;
  await mkdir(etcFolderOf(volume), { recursive: true, mode: 0o700 });
  for (const { name } of etc?.files ?? []) {
    await pipeline(read(name), createWriteStream(join(etcFolderOf(volume), name)));
  }
  await writeFile(pendingOf(volume), JSON.stringify({ version: 1, etc, rootMode }));
}

/**
 * Splits the container's /etc/hosts off from the kubelet's, and returns its new path.
 * The kubelet writes its hosts file anew for each container that it starts, which would undo the edits.
 * So it gets a copy, and the file that is mounted here lives on under our name.
 */
async function splitHosts(volume: RuntimeVolume, id: string, source: string, text: string) {
  // A second attempt must not take the copy for the mounted file.
  const mounted = ownHostsOf(volume, id);
  if (!existsSync(mounted)) await link(source, mounted);
  const copy = join(etcFolderOf(volume), 'kubelet-hosts');
  await writeFile(copy, text, { encoding: 'latin1', mode: 0o644 });
  await rename(copy, source);
  return mounted;
}

/**
 * Gives a restored container its edits to /etc and the mode of its root, once, before its command
 * runs.
 */
export async function applyEtc(
  { containerd, kubeletDir }: EtcDeps,
  volume: RuntimeVolume,
): Promise<void> {
  if (!existsSync(pendingOf(volume))) return;
  const id = await awaitContainer(containerd, volume);
  const doneMark = doneMarkOf(volume);
  const last = readNow(doneMark);
  if (!id || id === last) return;
  if (last) await rm(ownHostsOf(volume, last), { force: true });

  const { etc, rootMode }: Pending = JSON.parse(await readFile(pendingOf(volume), 'utf8'));
  const info = await containerd.inspectContainer(id);
  if (rootMode !== undefined && !info.runtimeSpec.root.readonly) {
    await chmod(`/proc/${info.pid}/root`, rootMode);
  }
  if (etc) await mergeEtc({ containerd, kubeletDir }, volume, info, etc);
  await writeFile(doneMark, id);
}

async function mergeEtc(
  { containerd, kubeletDir }: EtcDeps,
  volume: RuntimeVolume,
  info: ContainerDetails,
  etc: SavedEtc,
): Promise<void> {
  const pod = await containerd.inspectPod(info.sandboxID);
  for (const { name, given, access } of etc.files) {
    const source = sourceOf(name, info, kubeletDir, volume);
    if (!source) continue;
    const fresh = await readHead(source);
    if (name === 'hosts' && !fresh) throw new Error('the kubelet is writing /etc/hosts');
    const target = name === 'hosts' ? await splitHosts(volume, info.id, source, fresh) : source;

    const saved = join(etcFolderOf(volume), name);
    const text = await readHead(saved);
    const head = mergeEdits(name, { pod: etc.pod, given, text }, { pod, text: fresh });
    await writeFile(target, head, 'latin1');
    await pipeline(
      createReadStream(saved, { start: text.length }),
      createWriteStream(target, { flags: 'a' }),
    );
    await chown(target, access.uid, access.gid);
    await chmod(target, access.mode);
  }
}

/** Undoes a running container's edits, also those that it was restored with, so that it can take another state's. */
export async function resetEtc(
  volume: RuntimeVolume,
  etcFiles: readonly EtcFileOnNode[],
  pod: PodSettings,
): Promise<void> {
  await rm(pendingOf(volume), { force: true });
  await rm(doneMarkOf(volume), { force: true });
  await Promise.all(
    etcFiles.map(async ({ name, path }) => {
      const given = givenLines(name, pod);
      if (await isAsGiven(path, given)) return;
      await writeFile(path, given.map((line) => `${line}\n`).join(''));
      await chown(path, GIVEN_ACCESS.uid, GIVEN_ACCESS.gid);
      await chmod(path, GIVEN_ACCESS.mode);
    }),
  );
}
