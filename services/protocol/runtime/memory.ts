import { STATE_DIR } from './layout.ts';
import { readOptional } from './optional-file.ts';

/** Reads a file's text, and gives the empty string for a file that is not there. */
export type ReadFile = (path: string) => string;

export const CGROUP_ROOT = '/sys/fs/cgroup';

/**
 * The file that counts the processes which the runtime has killed in the kernel's place. The
 * interpreter reads it.
 */
export const EARLY_KILLS_FILE = `${STATE_DIR}/early-oom-kills`;

/** A number from a cgroup's file of `name value` lines. */
export const cgroupField = (text: string, name: string): number =>
  Number(new RegExp(`^${name} (\\d+)$`, 'm').exec(text)?.[1] ?? 0);

/** Where /proc/<pid>/cgroup puts a process under a v1 controller, or with `''` under v2. */
export function cgroupPath(membership: string, controller: string): string | undefined {
  const rows = membership.split('\n').map((line) => /^\d+:([^:]*):(.*)$/.exec(line) ?? []);
  return rows.find(([, controllers]) => controllers?.split(',').includes(controller))?.[2];
}

/** v1 shows "no limit" as a number near 2^63. */
const NO_LIMIT_FROM_BYTES = 2 ** 62;

/** `cacheBytes` is what the kernel can drop, and `usedBytes` the rest. */
interface MemoryUsage {
  readonly usedBytes: number;
  readonly cacheBytes: number;
}

/** A container's memory, by the kinds that /proc/meminfo tells apart. */
export interface MemoryBreakdown extends MemoryUsage {
  readonly anonBytes: number;
  /** The page cache, which has shared memory in it. */
  readonly fileBytes: number;
  readonly sharedBytes: number;
  readonly mappedBytes: number;
  readonly dirtyBytes: number;
  readonly activeAnonBytes: number;
  readonly inactiveAnonBytes: number;
  readonly activeFileBytes: number;
  readonly inactiveFileBytes: number;
  /** Only v2 tells this. */
  readonly reclaimableSlabBytes: number;
}

/** A container's memory controller, v1 or v2. One that is gone has no limit, use or kills. */
export class MemoryCgroup {
  readonly #isV2: boolean;

  constructor(
    readonly folder: string,
    private readonly readFile: ReadFile = readOptional,
  ) {
    this.#isV2 = this.#read('memory.max') !== '';
  }

  /**
   * Finds a process's cgroup from inside its container. `membership` is the text of
   * /proc/<pid>/cgroup.
   */
  static within(membership: string, readFile: ReadFile = readOptional): MemoryCgroup {
    const v1Path = cgroupPath(membership, 'memory');
    const mount = v1Path === undefined ? CGROUP_ROOT : `${CGROUP_ROOT}/memory`;
    // A container usually has its own cgroup at the mount point; a privileged one sees the node's.
    const below = mount + (v1Path ?? cgroupPath(membership, '') ?? '');
    return new MemoryCgroup(readFile(`${below}/memory.stat`) ? below : mount, readFile);
  }

  /** The file that a resize writes. */
  get limitFile(): string {
    return `${this.folder}/${this.#isV2 ? 'memory.max' : 'memory.limit_in_bytes'}`;
  }

  /** The memory limit, or Infinity where there is none. */
  limitBytes(): number {
    const bytes = Number(this.readFile(this.limitFile));
    return bytes > 0 && bytes < NO_LIMIT_FROM_BYTES ? bytes : Infinity;
  }

  usage(stat = this.#read('memory.stat')): MemoryUsage {
    const field = (name: string) => cgroupField(stat, name);
    const droppable = this.#isV2
      ? field('file') - field('shmem') + field('slab_reclaimable')
      : field('total_cache') - field('total_shmem');
    const cacheBytes = Math.max(droppable, 0);
    const allBytes = Number(this.#read(this.#isV2 ? 'memory.current' : 'memory.usage_in_bytes'));
    return { usedBytes: Math.max(allBytes - cacheBytes, 0), cacheBytes };
  }

  breakdown(): MemoryBreakdown {
    const stat = this.#read('memory.stat');
    const field = (name: string, v1Name = name) =>
      cgroupField(stat, this.#isV2 ? name : `total_${v1Name}`);
    return {
      ...this.usage(stat),
      anonBytes: field('anon', 'rss'),
      fileBytes: field('file', 'cache'),
      sharedBytes: field('shmem'),
      mappedBytes: field('file_mapped', 'mapped_file'),
      dirtyBytes: field('file_dirty', 'dirty'),
      activeAnonBytes: field('active_anon'),
      inactiveAnonBytes: field('inactive_anon'),
      activeFileBytes: field('active_file'),
      inactiveFileBytes: field('inactive_file'),
      reclaimableSlabBytes: field('slab_reclaimable'),
    };
  }

  /** How many of its processes the kernel has killed. It counts each before it sends the signal. */
  oomKills(): number {
    return cgroupField(this.#read(this.#isV2 ? 'memory.events' : 'memory.oom_control'), 'oom_kill');
  }

  /** Whether the kernel would kill all of its processes in place of one. */
  killsWholeGroup(): boolean {
    return this.#isV2 && this.#read('memory.oom.group').trim() === '1';
  }

  #read(file: string): string {
    return this.readFile(`${this.folder}/${file}`);
  }
}

/** The message that tells a sandbox's owner of a kill for memory. `victim` is as in "a process". */
export function describeOomKill(victim: string, limitBytes: number): string {
  const limit = Number.isFinite(limitBytes)
    ? `The sandbox's memory limit is ${Math.round(limitBytes / 2 ** 20)} MiB`
    : 'The sandbox has no memory limit, so its node ran short';
  return `out of memory: ${victim} was killed. ${limit}`;
}
