import { readOptional } from '../../protocol/runtime/optional-file.ts';
import { parseCpuList } from './placement.ts';

const CPU_FOLDER = '/sys/devices/system/cpu';
/** The kernel goes through every CPU and interrupt for each read of /proc/stat. */
const STAT_KEPT_MS = 2000;

/** The path of the kernel's boot ID, on the node and in a sandbox. */
export const BOOT_ID_PATH = '/proc/sys/kernel/random/boot_id';

/** The node's own files about its CPUs and memory, from which sandboxes' are made. */
export class NodeFiles {
  readonly cpuinfo = readOptional('/proc/cpuinfo');
  readonly meminfo = readOptional('/proc/meminfo');
  readonly bootId = readOptional(BOOT_ID_PATH).trim();
  readonly #online = parseCpuList(readOptional(`${CPU_FOLDER}/online`));
  /** Those that the node's `isolcpus` keeps for work of its own. */
  readonly #isolated = parseCpuList(readOptional(`${CPU_FOLDER}/isolated`));
  /** The other threads of each CPU's core. */
  readonly siblings = new Map(
    this.#online.map((cpu) => {
      const list = readOptional(`${CPU_FOLDER}/cpu${cpu}/topology/thread_siblings_list`);
      return [cpu, parseCpuList(list).filter((each) => each !== cpu)];
    }),
  );
  #stat = { text: '', readAtMs: -Infinity };

  get stat(): string {
    const nowMs = performance.now();
    if (nowMs - this.#stat.readAtMs > STAT_KEPT_MS) {
      this.#stat = { text: readOptional('/proc/stat'), readAtMs: nowMs };
    }
    return this.#stat.text;
  }

  /** The CPUs that a container may be given. `cpuset` is its cgroup's list, or empty without one. */
  cpusFor(cpuset: string): number[] {
    const listed = cpuset.trim() ? parseCpuList(cpuset) : this.#online;
    const shared = listed.filter((cpu) => !this.#isolated.includes(cpu));
    return shared.length > 0 ? shared : listed;
  }
}
