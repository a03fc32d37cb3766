import { watch, type FSWatcher } from 'node:fs';
import { uptime } from 'node:os';
import { join } from 'node:path';
import pLimit from 'p-limit';
import { shmBytesFor } from '../../domain/sandbox/shared-memory.ts';
import { CpuCgroup } from '../../protocol/runtime/cpu.ts';
import { MemoryCgroup } from '../../protocol/runtime/memory.ts';
import { readOptional } from '../../protocol/runtime/optional-file.ts';
import { containerCgroupOf, hasCgroupV2, openOfContainer, readProc } from '../cgroups.ts';
import { nodePath } from '../containerd/api.ts';
import { runTool } from '../node-tool.ts';
import type { Boot, MachineFolder, MachineRecord } from './folder.ts';
import type { NodeFiles } from './node.ts';
import { isBusy, parseCpuList, type Tenant } from './placement.ts';
import {
  formatCpuinfo,
  formatMeminfo,
  formatOnline,
  formatStat,
  meminfoBytes,
} from './proc-files.ts';

/** The CPU time between two samples that shows that something has run. An idle runtime takes less. */
const NOTABLE_CPU_MS = 3;
/** The time over which the use of CPUs is averaged. */
const USE_WINDOW_MS = 400;

/** What a machine is made with. */
export interface MachineDeps {
  readonly node: NodeFiles;
  readonly tool: string;
}

/** What one container sees of CPUs and memory, and its boot ID. */
export class Machine implements Tenant {
  allowed: readonly number[] = [];
  count = 1;
  cpus: readonly number[] = [];
  use = 0;
  /** When its threads were last given CPUs. */
  pinnedAtMs = -Infinity;

  readonly #cpu: CpuCgroup;
  readonly #memory: MemoryCgroup;
  readonly #cpuFolder: string;
  readonly #cpusetFile?: string;
  readonly #oneAtATime = pLimit(1);
  #watchers: FSWatcher[] = [];
  #memoryBytes = 0;
  #shmBytes?: number;
  #sampled?: { atMs: number; cpuMs: number };

  /** `membership` is the text of the launcher's /proc/<pid>/cgroup. */
  constructor(
    private readonly deps: MachineDeps,
    private readonly folder: MachineFolder,
    private record: MachineRecord,
    membership: string,
  ) {
    const find = (controller: string) =>
      containerCgroupOf(record.containerId, controller, membership);
    const [cpu, cpuacct, memory, cpuset] = ['cpu', 'cpuacct', 'memory', 'cpuset'].map(find);
    if (!cpu || !cpuacct || !memory)
      throw new Error("the node agent cannot see the container's cgroups");
    const isV2 = hasCgroupV2();
    this.#cpuFolder = cpu;
    this.#cpu = new CpuCgroup(isV2 ? cpu : { cpu, cpuacct });
    this.#memory = new MemoryCgroup(memory);
    this.#cpusetFile =
      cpuset && join(cpuset, isV2 ? 'cpuset.cpus.effective' : 'cpuset.effective_cpus');
  }

  get containerId(): string {
    return this.record.containerId;
  }

  get bootId(): string {
    return this.record.boot.id;
  }

  /** Calls back as soon as a limit is written, which is before the kubelet reports the resize. */
  watchLimits(onChange: () => void): void {
    this.#watchers = [this.#cpu.limitFile, this.#memory.limitFile].map((file) =>
      watch(file, { persistent: false }, onChange).on('error', () => {}),
    );
  }

  close(): void {
    for (const watcher of this.#watchers) watcher.close();
  }

  /** Reads the container's limits and CPUs. False if it has ended. */
  async measure(): Promise<boolean> {
    const { node } = this.deps;
    const { pid, containerId } = this.record;
    const status = await readProc(pid, 'status');
    if (!(await readProc(pid, 'cgroup')).includes(containerId)) return false;
    this.allowed = node.cpusFor(this.#cpusetFile ? readOptional(this.#cpusetFile) : '');
    this.count = Math.min(Math.ceil(this.#cpu.limitCores()), this.allowed.length);
    const affinity = parseCpuList(/\nCpus_allowed_list:(.*)/.exec(status)?.[1] ?? '');
    this.cpus = affinity.filter((cpu) => this.allowed.includes(cpu));
    this.#memoryBytes = Math.min(this.#memory.limitBytes(), meminfoBytes(node.meminfo, 'MemTotal'));
    return true;
  }

  /** Takes one cheap reading, and tells whether the files are out of date. Memory changes only with work. */
  sample(atMs: number): boolean {
    const last = this.#sampled;
    this.#sampled = { atMs, cpuMs: this.#cpu.usedMs() };
    if (!last) return true;
    const workedMs = Math.max(this.#sampled.cpuMs - last.cpuMs, 0);
    const elapsedMs = Math.max(atMs - last.atMs, 1);
    this.use += (workedMs / elapsedMs - this.use) * Math.min(elapsedMs / USE_WINDOW_MS, 1);
    return workedMs >= NOTABLE_CPU_MS || isBusy(this);
  }

  /** Writes the files that follow the container's use. */
  showUse(): Promise<void> {
    return this.#oneAtATime(async () => {
      const { meminfo, stat } = this.deps.node;
      const memory = this.#memory.breakdown();
      const activity = {
        ...this.#cpu.times(),
        cpus: this.count,
        uptimeMs: uptime() * 1000,
        uptimeOffsetMs: this.record.boot.uptimeOffsetMs,
      };
      await this.folder.write('stat', formatStat(stat, activity));
      await this.folder.write('meminfo', formatMeminfo(meminfo, this.#memoryBytes, memory));
    });
  }

  /** Writes all of the files. */
  async showAll(): Promise<void> {
    await this.#oneAtATime(async () => {
      await this.folder.write('boot_id', `${this.bootId}\n`);
      await this.folder.write('online', formatOnline(this.count));
      await this.folder.write('cpuinfo', formatCpuinfo(this.deps.node.cpuinfo, this.count));
    });
    await this.showUse();
  }

  /** Mounts the files into the container. They must have been written. */
  async mountFiles(): Promise<void> {
    const { containerId: id, pid } = this.record;
    const namespace = await openOfContainer({ id, name: id, pid }, 'ns/mnt');
    await runTool(this.deps.tool, ['cover', ...this.folder.mounts], namespace.fd).finally(() =>
      namespace.close(),
    );
  }

  async sizeShm(): Promise<void> {
    const { shm } = this.record;
    const bytes = shmBytesFor(this.#memoryBytes);
    if (!shm || bytes === this.#shmBytes) return;
    await runTool(this.deps.tool, ['resize', nodePath(shm), `${bytes}`]);
    this.#shmBytes = bytes;
  }

  /** Moves all of the container's threads. */
  async pin(cpus: readonly number[]): Promise<void> {
    this.cpus = cpus;
    this.pinnedAtMs = performance.now();
    await runTool(this.deps.tool, ['pin', this.#cpuFolder, ...cpus.map(String)]);
  }

  async setBoot(boot: Boot): Promise<void> {
    this.record = { ...this.record, boot };
    this.folder.writeRecord(this.record);
    await this.showAll();
  }
}
