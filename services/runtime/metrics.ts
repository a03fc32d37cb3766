import { statfsSync } from 'node:fs';
import { availableParallelism, totalmem } from 'node:os';
import { CpuCgroup } from '../protocol/runtime/cpu.ts';
import { DISK_FILE, RUNTIME_DIR, type DiskUse } from '../protocol/runtime/layout.ts';
import { MemoryCgroup, type ReadFile } from '../protocol/runtime/memory.ts';
import { readOptional } from '../protocol/runtime/optional-file.ts';
import { RUNTIME_LIMITS } from './limits.ts';
import { Ring } from './ring.ts';

/** The limits of a container's cgroup, and what it has used. */
interface CgroupUsage {
  /** Infinite where there is no limit. */
  readonly cpuLimitCores: number;
  readonly cpuTimeMs: number;
  /** Infinite where there is no limit. */
  readonly memoryLimitBytes: number;
  /** What is used apart from the cache. */
  readonly memoryUsedBytes: number;
  /** What the kernel can drop. */
  readonly memoryCacheBytes: number;
}

/** The limits and use of a cgroup, v1 or v2. `membership` is the text of /proc/<pid>/cgroup. */
export function readCgroup(membership: string, readFile: ReadFile): CgroupUsage {
  const cpu = CpuCgroup.within(membership, readFile);
  const memory = MemoryCgroup.within(membership, readFile);
  const { usedBytes, cacheBytes } = memory.usage();
  return {
    cpuLimitCores: cpu.limitCores(),
    cpuTimeMs: cpu.usedMs(),
    memoryLimitBytes: memory.limitBytes(),
    memoryUsedBytes: usedBytes,
    memoryCacheBytes: cacheBytes,
  };
}

const INTERVAL_MS = 5000;
const MiB = 1024 * 1024;

/** One reading, with the field names of E2B's envd. */
export interface UsageSample {
  readonly ts: number;
  readonly cpu_count: number;
  readonly cpu_used_pct: number;
  /** Ours: what `cpu_used_pct` is a share of, before it is rounded up to `cpu_count`. */
  readonly cpu_millicores: number;
  readonly mem_total: number;
  readonly mem_used: number;
  readonly mem_cache: number;
  readonly mem_total_mib: number;
  readonly mem_used_mib: number;
  readonly disk_used: number;
  readonly disk_total: number;
}

// The launcher's cgroup is the container's. The runtime may be in a child of it.
const readUsage = () => ({
  ...readCgroup(readOptional(`/proc/${process.ppid}/cgroup`), readOptional),
  atMs: performance.now(),
});

/**
 * Reads what the node agent measured. Without one, there are only the figures of the filesystem
 * under `/`.
 */
function readDisk(): Pick<UsageSample, 'disk_used' | 'disk_total'> {
  const { blocks, bfree, bavail, bsize } = statfsSync('/');
  const measured = readOptional(`${RUNTIME_DIR}/${DISK_FILE}`);
  if (!measured) return { disk_used: (blocks - bfree) * bsize, disk_total: blocks * bsize };
  const { usedBytes, limitBytes } = JSON.parse(measured) as DiskUse;
  return { disk_used: usedBytes, disk_total: limitBytes ?? usedBytes + bavail * bsize };
}

/** Samples the sandbox's CPU, memory and disk, for `/metrics` and `/metrics/history`. */
export class UsageMetrics {
  readonly #samples = new Ring<UsageSample>(RUNTIME_LIMITS.metricSamples);
  #previous = readUsage();
  /** Is given each recorded sample too. */
  copy?: (sample: UsageSample) => void;

  /** Takes a sample now. Its CPU use is the mean since the last recorded one. */
  current(usage = readUsage()): UsageSample {
    const cores = Math.min(usage.cpuLimitCores, availableParallelism());
    const busyMs = usage.cpuTimeMs - this.#previous.cpuTimeMs;
    const busy = busyMs / ((usage.atMs - this.#previous.atMs) * cores);
    const memoryBytes = Math.min(usage.memoryLimitBytes, totalmem());
    return {
      ts: Math.floor(Date.now() / 1000),
      cpu_count: Math.ceil(cores),
      cpu_used_pct: Math.round(Math.min(busy, 1) * 10_000) / 100,
      cpu_millicores: Math.round(cores * 1000),
      mem_total: memoryBytes,
      mem_used: usage.memoryUsedBytes,
      mem_cache: usage.memoryCacheBytes,
      mem_total_mib: Math.floor(memoryBytes / MiB),
      mem_used_mib: Math.floor(usage.memoryUsedBytes / MiB),
      ...readDisk(),
    };
  }

  /** Takes a sample now and every five seconds, unless that has begun already. */
  record(): void {
    if (this.#samples.items.length > 0) return;
    const sample = () => {
      const usage = readUsage();
      const taken = this.current(usage);
      this.#samples.push(taken);
      this.copy?.(taken);
      this.#previous = usage;
    };
    sample();
    setInterval(sample, INTERVAL_MS).unref();
  }

  history(): readonly UsageSample[] {
    this.record();
    return this.#samples.items;
  }
}
