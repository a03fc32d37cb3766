// Writes the memory image of a frozen sandbox.
import { existsSync } from 'node:fs';
import { readdir, readlink, rm, statfs } from 'node:fs/promises';
import { totalmem } from 'node:os';
import { DomainError } from '../../platform/errors.ts';
import { MemoryCgroup } from '../../protocol/runtime/memory.ts';
import {
  cgroupsBesidePods,
  commandLineOf,
  podCgroupOf,
  readProc,
  readProcStart,
} from '../cgroups.ts';
import { nodePath } from '../containerd/api.ts';
import type { Machines } from '../machine/machines.ts';
import { demandNoNesting } from '../nesting/memory.ts';
import { OpenFileSchema } from '../proto/gen/criu_pb.ts';
import type { RuntimeVolume } from '../runtime-volume/volumes.ts';
import { clocksOf, nodeClocks } from './clocks.ts';
import {
  confinementOf,
  demandHarmlessFiles,
  demandSameNamespaces,
  type Confinement,
} from './confinement.ts';
import { FEATURES_FILE, RUNNER_FDS, type Criu } from './criu.ts';
import { refusalFor, refusalOf } from './failures.ts';
import type { MemoryImage } from './image.ts';
import { mountsOf, type ContainerMounts } from './mounts.ts';
import { findPipeOwners } from './pipes.ts';
import { findLauncherCopies } from './programs.ts';
import { SharedMemory } from './shared-memory.ts';
import { hasLostBytes } from './sockets.ts';
import type { ContainerProcess, Tree } from './tree.ts';

const TIMEOUT_MINUTES = 10;
const RESCUE_MS = 10_000;
/** An image has a copy of a page for each process that shares it since a fork. */
const MAX_TIMES_MEMORY_LIMIT = 4;
/** Room for about 50,000 Unix sockets, each of which may take a word on CRIU's command line. */
const MAX_SOCKET_LIST_BYTES = 3 * 2 ** 20;

/** The kernel goes on with a frozen sandbox's connections, and so can change one while CRIU reads it. */
const ATTEMPTS = 3;
const CHANGED_MEANWHILE = /soccr|Socket state \d+ obtained|Unknown inet socket/;

/** Where CRIU searches for a watched file whose handle leads nowhere, as after a rename. */
const WATCHED_FOLDERS = '/home /root /tmp /app /workspace /srv /opt /var /usr'.split(' ');

const SOCKET_CONNECTED = '03';

const unsupported = (cause: string) => new DomainError('unsupported', cause);

interface DumpDeps {
  readonly criu: Criu;
  readonly machines: Pick<Machines, 'bootIdOf'>;
  readonly tool: string;
}

/** A frozen container, as it is just before a dump. */
interface Source {
  readonly volume: RuntimeVolume;
  readonly tree: Tree;
  readonly supervisor: ContainerProcess;
  readonly confinement: Confinement;
  readonly mounts: ContainerMounts;
}

async function stdioOf(launcher: number): Promise<string[]> {
  const stdio = await Promise.all([0, 1, 2].map((fd) => readlink(`/proc/${launcher}/fd/${fd}`)));
  if (stdio.some((name) => name.startsWith('/dev/pts/'))) {
    throw unsupported('its container has tty: true');
  }
  return stdio;
}

/** The inodes of the pod's connected Unix sockets. CRIU refuses one with a peer outside the tree, unless it is named. */
async function connectedUnixSockets(launcher: number): Promise<string[]> {
  const list = await readProcStart(launcher, 'net/unix', MAX_SOCKET_LIST_BYTES);
  if (Buffer.byteLength(list) >= MAX_SOCKET_LIST_BYTES) {
    throw unsupported('its pod has too many Unix sockets');
  }
  const rows = list.split('\n').map((row) => row.split(/ +/));
  return rows.flatMap(([, , , , , state, inode = '']) =>
    state === SOCKET_CONNECTED && /^\d+$/.test(inode) ? [inode] : [],
  );
}

/** Runs CRIU once. Gives its log if it fails, and the last PID that the container has used. */
async function runCriu({ criu }: DumpDeps, source: Source, image: MemoryImage, stop: AbortSignal) {
  const { volume, tree, supervisor, confinement, mounts } = source;
  const [disk, unixSockets, cgroups] = await Promise.all([
    statfs(image.folder),
    connectedUnixSockets(tree.container.pid),
    cgroupsBesidePods(),
  ]);
  const memory = new MemoryCgroup(podCgroupOf(volume.podUid, 'memory', confinement.membership));
  const maxBytes = Math.floor((disk.bavail * disk.bsize) / 2);
  const { channel, failure } = await criu.dump(volume, {
    container: tree.container,
    folder: image.folder,
    cgroups,
    settings: {
      FREEZER: tree.cgroup.frozenChild.path,
      LAYERS: mounts.upperLayer && nodePath(mounts.upperLayer),
      TIME_NAMESPACE: `/proc/${supervisor.pid}/ns/time`,
      MAX_BYTES: maxBytes,
      MAX_PAGE_BYTES: MAX_TIMES_MEMORY_LIMIT * Math.min(memory.limitBytes(), totalmem()),
    },
    options: [
      `--tree=${supervisor.ownPid}`,
      '--leave-running',
      `--freeze-cgroup=/proc/self/fd/${RUNNER_FDS.freezer}`,
      '--network-lock=skip',
      '--skip-in-flight',
      '--link-remap',
      `--ghost-limit=${maxBytes}`,
      '--force-irmap',
      ...WATCHED_FOLDERS.map((folder) => `--irmap-scan-path=${folder}`),
      ...unixSockets.map((inode) => `--external=unix[${inode}]`),
    ],
  });
  let lastPid = 0;
  channel.once('data', (line: Buffer) => (lastPid = Number(line)));
  let rescue: NodeJS.Timeout | undefined;
  const cancel = () => {
    channel.destroy();
    // Should CRIU be waiting for a frozen process, a thaw frees it. The sandbox is frozen again afterwards.
    rescue = setTimeout(() => tree.cgroup.frozenChild.setFrozen(false).catch(() => {}), RESCUE_MS);
  };
  stop.addEventListener('abort', cancel);
  if (stop.aborted) cancel();
  const log = await failure.finally(() => {
    stop.removeEventListener('abort', cancel);
    clearTimeout(rescue);
  });
  return { log, lastPid };
}

async function readOpenFiles(image: MemoryImage) {
  const { entries } = await image.read('files', OpenFileSchema);
  demandHarmlessFiles(entries);
  return entries;
}

/** Fills an empty image. The caller has lent it the frozen cgroup, and `signal` asks for that back. */
export async function dumpTree(
  deps: DumpDeps,
  { volume, tree, image }: { volume: RuntimeVolume; tree: Tree; image: MemoryImage },
  signal: AbortSignal,
): Promise<void> {
  const { container } = tree;
  if (tree.isHeld) throw new DomainError('conflict', 'its processes are being restored');
  const [processes, confinement, mounts, stdio] = await Promise.all([
    tree.processes(),
    confinementOf(container),
    mountsOf(container),
    stdioOf(container.pid),
  ]);
  if (volume.containers) await demandNoNesting(volume, container, processes);
  const supervisor = tree.supervisorAmong(processes);
  // Its last word is the PID of the container's command.
  if ((await commandLineOf(supervisor.pid)).endsWith('\u00000\0')) {
    throw unsupported(`its supervisor was killed, so its processes are no longer one tree`);
  }
  await demandSameNamespaces(supervisor.pid, container.pid);
  // CRIU would find this out only after ten seconds.
  const traced = processes.find(({ isTraced }) => isTraced);
  if (traced) throw refusalOf(traced.ownPid, traced.name, 'it is being traced, as by a debugger');
  const sharedMemory = new SharedMemory(deps, container, mounts);
  await sharedMemory.demandSavable();

  const source = { volume, tree, supervisor, confinement, mounts };
  const deadline = AbortSignal.timeout(TIMEOUT_MINUTES * 60_000);
  const nameOf = (pid: number) => processes.find(({ ownPid }) => ownPid === pid)?.name;
  try {
    for (let attempt = 1; ; attempt++) {
      await sharedMemory.removeTemporaryNames();
      const stop = AbortSignal.any([signal, deadline]);
      const { log, lastPid } = await runCriu(deps, source, image, stop);
      signal.throwIfAborted();
      if (log && deadline.aborted) throw unsupported(`it took over ${TIMEOUT_MINUTES} minutes`);
      if (log) await tree.demandRunning();
      if (log && (attempt === ATTEMPTS || !CHANGED_MEANWHILE.test(log))) {
        throw await refusalFor(log, nameOf);
      }

      const files = log ? undefined : await readOpenFiles(image);
      if (files && !(await hasLostBytes(image, files))) {
        const dumped = processes.filter(({ ownPid }) =>
          existsSync(image.pathOf(`mm-${ownPid}.img`)),
        );
        const [pipeOwners, launcherCopies, offsets] = await Promise.all([
          findPipeOwners(image, files, dumped, { stdio, confinement }),
          findLauncherCopies(dumped),
          readProc(supervisor.pid, 'timens_offsets'),
          sharedMemory.saveTo(image),
          ...[FEATURES_FILE, 'stats-dump'].map((name) => rm(image.pathOf(name), { force: true })),
        ]);
        const { uid, gid, groups, filterCount } = confinement;
        return await image.writeRecord({
          supervisorPid: supervisor.ownPid,
          lastPid,
          clocks: clocksOf(offsets, nodeClocks()),
          bootId: deps.machines.bootIdOf(volume),
          stdio,
          uid,
          gid,
          groups: [...groups],
          filterCount,
          mountPoints: mounts.points,
          launcherCopies,
          pipeOwners,
        });
      }
      if (attempt === ATTEMPTS) throw unsupported('a connection within it does not come to rest');
      for (const name of await readdir(image.folder)) await rm(image.pathOf(name));
    }
  } finally {
    await sharedMemory.removeTemporaryNames();
  }
}
