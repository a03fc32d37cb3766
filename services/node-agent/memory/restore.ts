// Brings the processes of a memory image back in an emptied container.
import { once } from 'node:events';
import { DomainError } from '../../platform/errors.ts';
import { cgroupFolders } from '../cgroups.ts';
import type { Containerd } from '../containerd/cri.ts';
import type { Freezer } from '../freezer.ts';
import type { Machines } from '../machine/machines.ts';
import { NetworkNamespace } from '../network/namespace.ts';
import { CoreSchema, ProcessSchema, type Process } from '../proto/gen/criu_pb.ts';
import type { RuntimeVolume } from '../runtime-volume/volumes.ts';
import { formatOffsets, nodeClocks, offsetsFor } from './clocks.ts';
import {
  confinementOf,
  demandFit,
  demandSamePlace,
  labelRequestFor,
  type Confinement,
} from './confinement.ts';
import { RUNNER_FDS, type Criu } from './criu.ts';
import { refusalFor } from './failures.ts';
import { fitImage } from './fit.ts';
import { threadsOf, type MemoryImage, type SourceRecord } from './image.ts';
import { mountsOf } from './mounts.ts';
import { restorePipeOwners } from './pipes.ts';
import { SharedMemory } from './shared-memory.ts';
import type { ConnectionLock } from './sockets.ts';
import type { Tree } from './tree.ts';

const TIMEOUT_MINUTES = 10;

/** Linux gives out the PIDs below this one only once, and CRIU's helpers take none of them. */
const FIRST_REUSED_PID = 300;
const PID_IS_TAKEN = /Can't fork for \d+: File exists|Unable to create a thread: -17/;

interface RestoreDeps {
  readonly criu: Criu;
  readonly freezer: Freezer;
  readonly machines: Pick<Machines, 'resume'>;
  readonly tool: string;
  readonly containerd: Pick<Containerd, 'runningPod'>;
}

/** An image that has been fitted to a container. */
interface Restore {
  readonly volume: RuntimeVolume;
  readonly tree: Tree;
  readonly image: MemoryImage;
  readonly source: SourceRecord;
  readonly processes: readonly Process[];
  readonly confinement: Confinement;
  readonly connectionLock?: ConnectionLock;
}

/** Where new PIDs go on from: past all that the source has used, and those of CRIU's helpers. */
function lastPidFor({ source, processes }: Restore): number {
  const used = processes.flatMap((each) => [...threadsOf(each), each.group, each.session]);
  const highest = used.reduce((a, b) => Math.max(a, b), Math.max(source.lastPid, FIRST_REUSED_PID));
  return highest + processes.length + 1;
}

async function runNft({ container }: Tree, script: string | undefined): Promise<void> {
  if (!script) return;
  const network = await NetworkNamespace.ofProcess(container.pid);
  await network.nft(script).finally(() => network.close());
}

/** The last steps, while all processes exist and none has run. */
async function finish({ tree, source, confinement, connectionLock }: Restore): Promise<void> {
  const processes = await tree.processes();
  const supervisor = processes.find(({ ownPid }) => ownPid === source.supervisorPid);
  if (!supervisor) throw new DomainError('unsupported', 'the restored supervisor has ended');
  await Promise.all([
    demandSamePlace(supervisor.pid, tree.container.pid),
    restorePipeOwners(source.pipeOwners, processes, confinement),
    runNft(tree, connectionLock?.unlock),
  ]);
}

/** Runs CRIU once, and gives its log if it fails. */
async function runCriu(
  { criu, machines }: RestoreDeps,
  restore: Restore,
): Promise<string | undefined> {
  const { volume, tree, image, source, confinement } = restore;
  const offsets = offsetsFor(source.clocks, nodeClocks());
  await machines.resume(volume, { id: source.bootId, uptimeOffsetMs: offsets?.bootMs });
  const { channel, failure } = await criu.restore({
    container: tree.container,
    folder: image.folder,
    cgroups: cgroupFolders(confinement.membership),
    settings: {
      LAST_PID: lastPidFor(restore),
      CLOCK_OFFSETS: offsets && formatOffsets(offsets),
      SECURITY_LABEL: await labelRequestFor(confinement),
    },
    options: [
      '--restore-detached',
      '--skip-file-rwx-check',
      ...source.stdio.flatMap((name, fd) =>
        name.startsWith('pipe:') ? [`--inherit-fd=fd[${RUNNER_FDS.stdio + fd}]:${name}`] : [],
      ),
    ],
  });
  const hang = Promise.withResolvers<never>();
  const late = new DomainError('unsupported', `it took over ${TIMEOUT_MINUTES} minutes`);
  const timer = setTimeout(hang.reject, TIMEOUT_MINUTES * 60_000, late);
  try {
    const asked = once(channel, 'data').then(
      () => true,
      () => false,
    );
    if (await Promise.race([asked, failure.then(() => false), hang.promise])) {
      await finish(restore);
      channel.write('\n');
    } else if (!(await failure)) {
      throw new DomainError(
        'unsupported',
        'this version of CRIU does not wait for the last checks',
      );
    }
    return await Promise.race([failure, hang.promise]);
  } finally {
    clearTimeout(timer);
    channel.destroy();
  }
}

async function nameOf(image: MemoryImage, pid: number): Promise<string | undefined> {
  const [core] = (await image.read(`core-${pid}`, CoreSchema)).entries;
  return core?.task && Buffer.from(core.task.name).toString();
}

/** Restores `image`, which it edits, and releases the launcher. After a failure the container is empty. */
export async function restoreTree(
  deps: RestoreDeps,
  { volume, tree, image }: { volume: RuntimeVolume; tree: Tree; image: MemoryImage },
): Promise<void> {
  const { container } = tree;
  const [source, confinement, mounts, { entries: processes }] = await Promise.all([
    image.readRecord(),
    confinementOf(container),
    mountsOf(container),
    image.read('pstree', ProcessSchema),
  ]);
  demandFit(source, confinement);
  const sharedMemory = new SharedMemory(deps, container, mounts);
  const connectionLock = await fitImage(image, source, processes, {
    confinement,
    mountPoints: mounts.points,
    filters: () => deps.criu.filtersOf(container),
    addresses: async () => (await deps.containerd.runningPod(volume.podUid))?.addresses ?? [],
  });
  const restore = { volume, tree, image, source, processes, confinement, connectionLock };

  const attempt = async () => {
    await sharedMemory.restoreFrom(image, confinement);
    await runNft(tree, connectionLock?.lock);
    // CRIU suspends the new processes' seccomp filters until its end, and the runtime can be running the
    // sandbox's code, by /etc/ld.so.preload. The loan keeps the freezer from catching CRIU itself.
    const { freezer } = deps;
    return freezer.whileFrozen(volume, () => freezer.lend(volume, () => runCriu(deps, restore)));
  };
  try {
    let log = await attempt();
    // A runtime that has been restarted can have any PID. Its successor's come after the image's.
    if (log && PID_IS_TAKEN.test(log)) {
      await tree.empty({ restartsRuntime: true });
      log = await attempt();
    }
    if (log) throw await refusalFor(log, (pid) => nameOf(image, pid));
  } catch (error) {
    await tree.demandRunning();
    await tree.empty();
    await Promise.all([sharedMemory.clear(confinement), runNft(tree, connectionLock?.unlock)]);
    throw error;
  }
  tree.release(source.supervisorPid);
}
