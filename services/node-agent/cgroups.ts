import { existsSync, mkdirSync } from 'node:fs';
import { mkdir, open, readdir, rmdir, writeFile, type FileHandle } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { DomainError } from '../platform/errors.ts';
import { FROZEN_CGROUP, LAUNCHER } from '../protocol/runtime/layout.ts';

/** Where the DaemonSet mounts the node's /sys/fs/cgroup. */
const CGROUP_MOUNT = '/host/cgroup';

/** Whether the node has only cgroup v2. */
export const hasCgroupV2 = (mount = CGROUP_MOUNT): boolean =>
  existsSync(join(mount, 'cgroup.controllers'));

/** For `catch`: gives undefined if the cgroup or process has gone, as it can at any moment. */
export function ignoringGone(error: NodeJS.ErrnoException): undefined {
  if (!['ENOENT', 'ENODEV', 'ESRCH'].includes(error.code ?? '')) throw error;
}

const PAGE_BYTES = 4096;

/**
 * Reads a file that the kernel makes up, and that so has no size. `readFile` would take 64 KiB for each,
 * and a fork reads enough of them to cause a full garbage collection.
 */
async function readKernelFile(path: string, maxBytes = Infinity): Promise<string> {
  const file = await open(path);
  try {
    let bytes = Buffer.allocUnsafe(PAGE_BYTES);
    let size = 0;
    while (size < maxBytes) {
      if (size === bytes.length) bytes = Buffer.concat([bytes], 2 * size);
      const { bytesRead } = await file.read(bytes, size, Math.min(bytes.length, maxBytes) - size);
      if (bytesRead === 0) break;
      size += bytesRead;
    }
    return bytes.toString('utf8', 0, size);
  } finally {
    await file.close();
  }
}

/** Reads a file of /proc/<pid>. It is empty if the process has gone. */
export const readProc = async (pid: number, file: string): Promise<string> =>
  (await readKernelFile(`/proc/${pid}/${file}`).catch(ignoringGone)) ?? '';

/** The same, for the start of a file whose size a sandbox decides. */
export const readProcStart = async (pid: number, file: string, bytes: number): Promise<string> =>
  (await readKernelFile(`/proc/${pid}/${file}`, bytes).catch(ignoringGone)) ?? '';

/** The start of a process's command line. It can make that as large as its memory. */
export const commandLineOf = (pid: number): Promise<string> => readProcStart(pid, 'cmdline', 4096);

/**
 * The numbers on one line of /proc/<pid>/status. The first line has a name that the process chose,
 * in which Linux escapes `\n` but not what else a regular expression takes for the end of a line.
 */
export const statusNumbers = (status: string, name: string): number[] =>
  new RegExp(`\\n${name}:\\t(.*)`).exec(status)?.[1]?.trim().split(/\s+/).map(Number) ?? [];

/** Whether a process has the command line of a container's launcher. */
export const isLauncher = async (pid: number): Promise<boolean> =>
  (await commandLineOf(pid)).startsWith(`${LAUNCHER}\0start\0`);

/** The launchers among a cgroup's first few processes. A sandbox must not make us go through thousands. */
export async function launchersIn(cgroup: string): Promise<number[]> {
  const members = await readKernelFile(join(cgroup, 'cgroup.procs'));
  const pids = members.split('\n').map(Number).filter(Boolean).slice(0, 8);
  const found = await Promise.all(pids.map(isLauncher));
  return pids.filter((_, index) => found[index]);
}

/** A container, with the node's PID of its first process. */
export interface FirstProcess {
  readonly id: string;
  readonly name: string;
  readonly pid: number;
}

/** Throws if a container has ended. Its PID may have gone to another process since. */
export async function assertRunning({ id, name, pid }: FirstProcess): Promise<void> {
  if ((await readProc(pid, 'cgroup')).includes(id)) return;
  throw new DomainError('conflict', `container "${name}" has ended`);
}

/** Opens a file of /proc/<pid>, such as `root`, and makes sure that it is the container's. */
export async function openOfContainer(container: FirstProcess, file: string): Promise<FileHandle> {
  const opening = open(`/proc/${container.pid}/${file}`);
  const handle = await opening.catch(() => undefined);
  await assertRunning(container).catch(async (error: unknown) => {
    await handle?.close();
    throw error;
  });
  return opening;
}

/**
 * Finds the cgroup whose name passes `isWanted`, at or above a process's own in one controller's
 * hierarchy. `membership` is the text of the process's /proc/<pid>/cgroup.
 */
function findAncestor(
  controller: string,
  membership: string,
  mount: string,
  isWanted: (name: string) => boolean,
) {
  const isV2 = hasCgroupV2(mount);
  const v1Line = new RegExp(`^\\d+:((?:\\w+,)*${controller}(?:,\\w+)*):(.*)$`, 'm');
  const v1 = isV2 ? null : v1Line.exec(membership);
  const names = (v1?.[2] ?? /^0::(.*)$/m.exec(membership)?.[1] ?? '').split('/');
  const index = names.findIndex(isWanted);
  if (index < 0 || names.includes('..')) return undefined;
  const path = join(mount, v1?.[1] ?? '', ...names.slice(0, index + 1));
  return { version: v1 ? 1 : 2, path } as const;
}

/** The controllers in which the agent looks for a whole pod. */
export type PodController = 'pids' | 'memory' | 'blkio' | 'cpuacct';

/** A pod's folder in the hierarchy of one controller, from /proc/<pid>/cgroup of one of its processes. */
export function podCgroupOf(
  podUid: string,
  controller: PodController,
  membership: string,
  mount = CGROUP_MOUNT,
): string {
  // A systemd slice has underscores for the UID's dashes, since a dash in its name means a parent.
  const isPod = (name: string) => name.replaceAll('_', '-').includes(`pod${podUid}`);
  const found = findAncestor(controller, membership, mount, isPod);
  if (!found) throw new Error("the node agent cannot see the pod's cgroup");
  return found.path;
}

/** The same for a container, by its ID. Undefined if the node lacks that controller. */
export function containerCgroupOf(id: string, controller: string, membership: string) {
  const found = findAncestor(controller, membership, CGROUP_MOUNT, (name) => name.includes(id));
  return found && (found.version === 1 || hasCgroupV2()) ? found.path : undefined;
}

/**
 * The file to which a program with one thread writes `0`, so that its memory counts as a container's. On v1
 * that is `tasks`, which takes no lock that every fork on the node waits for.
 */
export function memoryJoinFile(id: string, membership: string, mount = CGROUP_MOUNT): string {
  const found = findAncestor('memory', membership, mount, (name) => name.includes(id));
  if (!found) throw new Error(`the node agent cannot see a memory cgroup of container ${id}`);
  return join(found.path, found.version === 1 ? 'tasks' : 'cgroup.procs');
}

/** The memory cgroups of the whole node, and of all its pods. The agent is one of those. */
export async function nodeMemoryCgroups(): Promise<{ root: string; pods?: string }> {
  const membership = await readProc(process.pid, 'cgroup');
  const find = (isWanted: (name: string) => boolean) =>
    findAncestor('memory', membership, CGROUP_MOUNT, isWanted)?.path;
  return {
    root: find(() => true) ?? CGROUP_MOUNT,
    pods: find((name) => name.includes('kubepods')),
  };
}

/** A process's folders in each hierarchy that the agent has, from its /proc/<pid>/cgroup. */
export function cgroupFolders(membership: string, mount = CGROUP_MOUNT): string[] {
  const unnamed = hasCgroupV2(mount) ? '' : 'unified';
  return [...membership.matchAll(/^\d+:(?:name=)?([^:]*):(.*)$/gm)]
    .filter(([, , path = '']) => !path.includes('/..'))
    .map(([, hierarchy, path = '']) => join(mount, hierarchy || unnamed, path))
    .filter((folder) => existsSync(folder));
}

/**
 * Cgroups for a process that has to outlive the agent's container. They are those of all pods
 * together, or on v2, where a cgroup with children holds no process, one made below that.
 */
export async function cgroupsBesidePods(): Promise<string[]> {
  const membership = await readProc(process.pid, 'cgroup');
  const ofAllPods = membership.match(/^.*?kubepods[^/\n]*/gm) ?? [];
  return cgroupFolders(ofAllPods.join('\n')).map((folder) => {
    if (!hasCgroupV2(folder)) return folder;
    const below = join(folder, 'sandbar-criu');
    mkdirSync(below, { recursive: true });
    return below;
  });
}

/** A cgroup in the hierarchy that can freeze: v1's `freezer`, or the only one of v2. */
export class FreezerCgroup {
  constructor(
    readonly version: 1 | 2,
    readonly path: string,
  ) {}

  /** A container's own cgroup, from /proc/<pid>/cgroup of a process in it or below it. */
  static ofContainer(id: string, membership: string, mount = CGROUP_MOUNT): FreezerCgroup {
    const found = findAncestor('freezer', membership, mount, (name) => name.includes(id));
    if (!found) throw new Error(`the node agent cannot see a freezer cgroup of container ${id}`);
    return new FreezerCgroup(found.version, found.path);
  }

  /**
   * The child that holds its frozen processes. That gets no controllers, so v2 lets the parent keep
   * processes, and limits stay the parent's.
   */
  get frozenChild(): FreezerCgroup {
    return new FreezerCgroup(this.version, join(this.path, FROZEN_CGROUP));
  }

  /**
   * This cgroup and all below, but for frozen children. A privileged sandbox can make cgroups of
   * its own.
   */
  async tree(): Promise<FreezerCgroup[]> {
    if (basename(this.path) === FROZEN_CGROUP) return [];
    const entries = await readdir(this.path, { withFileTypes: true }).catch(ignoringGone);
    const below = (entries ?? [])
      .filter((entry) => entry.isDirectory())
      .map(({ name }) => new FreezerCgroup(this.version, join(this.path, name)).tree());
    return [this, ...(await Promise.all(below)).flat()];
  }

  async processes(): Promise<number[]> {
    return ((await this.#read('cgroup.procs')) ?? '').split('\n').map(Number).filter(Boolean);
  }

  /** Moves processes into this cgroup. */
  async admit(pids: readonly number[]): Promise<void> {
    for (const pid of pids) await this.#write('cgroup.procs', `${pid}`);
  }

  setFrozen(frozen: boolean): Promise<void> {
    return this.version === 1
      ? this.#write('freezer.state', frozen ? 'FROZEN' : 'THAWED')
      : this.#write('cgroup.freeze', frozen ? '1' : '0');
  }

  /** Whether a process has yet to stop, after `setFrozen`. */
  async isFreezing(): Promise<boolean> {
    const state = await this.#read(this.version === 1 ? 'freezer.state' : 'cgroup.events');
    return /^(FREEZING|frozen 0)$/m.test(state ?? '');
  }

  async create(): Promise<void> {
    await mkdir(this.path).catch((error) => error.code === 'EEXIST' || ignoringGone(error));
  }

  /** Removes the cgroup. False if it still has processes. */
  remove(): Promise<boolean> {
    return rmdir(this.path).then(
      () => true,
      (error) => error.code !== 'EBUSY' && (ignoringGone(error) ?? true),
    );
  }

  #read(file: string): Promise<string | undefined> {
    return readKernelFile(join(this.path, file)).catch(ignoringGone);
  }

  #write(file: string, text: string): Promise<void> {
    return writeFile(join(this.path, file), text, { flag: 'r+' }).catch(ignoringGone);
  }
}
