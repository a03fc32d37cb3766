// The text of the kernel's files about CPUs and memory, as a machine of a sandbox's size would have it.
import type { CpuTimes } from '../../protocol/runtime/cpu.ts';
import type { MemoryBreakdown } from '../../protocol/runtime/memory.ts';

/** /proc/stat counts in these steps on every architecture that we run on. */
const TICK_MS = 10;

/** /sys/devices/system/cpu/online, from which glibc counts CPUs. */
export const formatOnline = (cpus: number): string => (cpus === 1 ? '0\n' : `0-${cpus - 1}\n`);

/** /proc/cpuinfo: the node's first CPUs, as cores of one chip. */
export function formatCpuinfo(ofNode: string, cpus: number): string {
  const blocks = ofNode.split('\n\n').filter((block) => block.trim());
  const isCpu = (block: string) => /^processor\s*:/.test(block);
  const own = blocks
    .filter(isCpu)
    .slice(0, cpus)
    .map((block, index) =>
      block
        .replace(/^((?:processor|core id|apicid|initial apicid)\s*: )\d+$/gm, `$1${index}`)
        .replace(/^((?:siblings|cpu cores)\s*: )\d+$/gm, `$1${cpus}`)
        .replace(/^(physical id\s*: )\d+$/gm, (_, label: string) => `${label}0`),
    );
  return [...own, ...blocks.filter((block) => !isCpu(block))]
    .map((block) => `${block.trimEnd()}\n\n`)
    .join('');
}

/** A number from /proc/meminfo, in bytes. */
export const meminfoBytes = (meminfo: string, name: string): number =>
  1024 * Number(new RegExp(`^${name}: +(\\d+)`, 'm').exec(meminfo)?.[1] ?? 0);

/** The lines of /proc/meminfo that describe the kernel, and not anybody's use. */
const KERNEL_FACTS = ['VmallocTotal', 'Hugepagesize'];

/**
 * /proc/meminfo: the node's lines, with the sandbox's amounts or else 0. For one `totalBytes` every
 * number has the same place, so a read that races with a write is still well formed.
 */
export function formatMeminfo(ofNode: string, totalBytes: number, use: MemoryBreakdown): string {
  const amounts: Record<string, number> = {
    MemTotal: totalBytes,
    MemFree: totalBytes - use.usedBytes - use.cacheBytes,
    MemAvailable: totalBytes - use.usedBytes,
    Cached: use.fileBytes,
    Active: use.activeAnonBytes + use.activeFileBytes,
    Inactive: use.inactiveAnonBytes + use.inactiveFileBytes,
    'Active(anon)': use.activeAnonBytes,
    'Inactive(anon)': use.inactiveAnonBytes,
    'Active(file)': use.activeFileBytes,
    'Inactive(file)': use.inactiveFileBytes,
    Dirty: use.dirtyBytes,
    AnonPages: use.anonBytes,
    Mapped: use.mappedBytes,
    Shmem: use.sharedBytes,
    KReclaimable: use.reclaimableSlabBytes,
    Slab: use.reclaimableSlabBytes,
    SReclaimable: use.reclaimableSlabBytes,
    CommitLimit: totalBytes,
    Committed_AS: use.usedBytes,
  };
  const kibibytes = (bytes: number) =>
    `${Math.floor(Math.min(Math.max(bytes, 0), totalBytes) / 1024)}`;
  const width = Math.max(8, kibibytes(totalBytes).length);
  return ofNode.replace(/^([^:\n]+): *\d+/gm, (line, name: string) =>
    KERNEL_FACTS.includes(name)
      ? line
      : `${`${name}:`.padEnd(15)} ${kibibytes(amounts[name] ?? 0).padStart(width)}`,
  );
}

/** What /proc/stat tells of one sandbox. */
interface CpuActivity extends CpuTimes {
  readonly cpus: number;
  /** The node's uptime, and how far the sandbox's is ahead of that. */
  readonly uptimeMs: number;
  readonly uptimeOffsetMs: number;
}

/**
 * /proc/stat: the sandbox's CPU time, spread evenly over its CPUs, which were idle for the rest of its uptime.
 * The counts of interrupts and processes are the node's.
 */
export function formatStat(ofNode: string, activity: CpuActivity): string {
  const { cpus, userMs, systemMs, uptimeMs, uptimeOffsetMs } = activity;
  const idleMs = Math.max((uptimeMs + uptimeOffsetMs) * cpus - userMs - systemMs, 0);
  const times = (share: number) =>
    [userMs, 0, systemMs, idleMs, 0, 0, 0, 0, 0, 0]
      .map((ms) => Math.floor(ms / share / TICK_MS))
      .join(' ');
  const perCpu = Array.from({ length: cpus }, (_, index) => `cpu${index} ${times(cpus)}\n`);
  const rest = ofNode
    .replace(/^cpu.*\n/gm, '')
    .replace(/^(intr \d+).*/m, '$1')
    // `ps` adds a process's start to this, and the kernel shifts both in a time namespace.
    .replace(
      /^btime (\d+)/m,
      (_, at: string) => `btime ${Math.round(+at - uptimeOffsetMs / 1000)}`,
    );
  return `cpu  ${times(1)}\n${perCpu.join('')}${rest}`;
}
