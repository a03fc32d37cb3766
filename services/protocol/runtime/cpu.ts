import { CGROUP_ROOT, cgroupField, cgroupPath, type ReadFile } from './memory.ts';
import { readOptional } from './optional-file.ts';

/** The CPU time that a container has used, in its programs and in the kernel. */
export interface CpuTimes {
  readonly userMs: number;
  readonly systemMs: number;
}

/** v1's `cpuacct.stat` counts in these steps. */
const V1_TICK_MS = 10;

/** A container's CPU controller, v1 or v2. One that is gone has no limit or use. */
export class CpuCgroup {
  constructor(
    /** Its folder on v2, or its two on v1. */
    private readonly folders: string | { readonly cpu: string; readonly cpuacct: string },
    private readonly readFile: ReadFile = readOptional,
  ) {}

  /**
   * Finds a process's cgroup from inside its container. `membership` is the text of
   * /proc/<pid>/cgroup.
   */
  static within(membership: string, readFile: ReadFile = readOptional): CpuCgroup {
    // A container usually has its own cgroup at the mount point; a privileged one sees the node's.
    const find = (controller: string, file: string) => {
      const mount = `${CGROUP_ROOT}/${controller}`;
      const below = mount + (cgroupPath(membership, controller) ?? '');
      return readFile(`${below}/${file}`) ? below : mount;
    };
    if (cgroupPath(membership, 'memory') === undefined) {
      return new CpuCgroup(find('', 'cpu.stat'), readFile);
    }
    const folders = {
      cpu: find('cpu', 'cpu.cfs_quota_us'),
      cpuacct: find('cpuacct', 'cpuacct.usage'),
    };
    return new CpuCgroup(folders, readFile);
  }

  /** The file that a resize writes. */
  get limitFile(): string {
    const { folders } = this;
    return typeof folders === 'string' ? `${folders}/cpu.max` : `${folders.cpu}/cpu.cfs_quota_us`;
  }

  /** The limit in CPUs, or Infinity where there is none. */
  limitCores(): number {
    const { folders, readFile } = this;
    const [quota, period] =
      typeof folders === 'string'
        ? readFile(this.limitFile).split(' ')
        : [readFile(this.limitFile), readFile(`${folders.cpu}/cpu.cfs_period_us`)];
    const cores = Number(quota) / Number(period);
    return cores > 0 ? cores : Infinity;
  }

  /** All of the CPU time that it has used. */
  usedMs(): number {
    const { folders, readFile } = this;
    return typeof folders === 'string'
      ? cgroupField(readFile(`${folders}/cpu.stat`), 'usage_usec') / 1e3
      : Number(readFile(`${folders.cpuacct}/cpuacct.usage`)) / 1e6;
  }

  /** The same time by its kind, which v1 counts less exactly. */
  times(): CpuTimes {
    const { folders, readFile } = this;
    const isV2 = typeof folders === 'string';
    const stat = readFile(isV2 ? `${folders}/cpu.stat` : `${folders.cpuacct}/cpuacct.stat`);
    const msOf = (kind: string) =>
      isV2 ? cgroupField(stat, `${kind}_usec`) / 1e3 : cgroupField(stat, kind) * V1_TICK_MS;
    return { userMs: msOf('user'), systemMs: msOf('system') };
  }
}
