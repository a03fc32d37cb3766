// A container's tree: the supervisor and all below it. The agent swaps it by marks that the launcher reads.
import { existsSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import pLimit from 'p-limit';
import { DomainError } from '../../platform/errors.ts';
import { RUNTIME_DIR, SUPERVISOR_NAME, TREE_FILES } from '../../protocol/runtime/layout.ts';
import {
  commandLineOf,
  FreezerCgroup,
  ignoringGone,
  isLauncher,
  readProc,
  statusNumbers,
} from '../cgroups.ts';
import type { RunningContainer } from '../containerd/cri.ts';
import { containerNotRunning } from '../drivers/driver.ts';
import { isVisitor } from '../drivers/runc/frozen-container.ts';
import { readNow, setMark, writeNow } from '../nonblocking-files.ts';
import type { RuntimeVolume } from '../runtime-volume/volumes.ts';

const KILL_TIMEOUT_MS = 10_000;
const SUPERVISOR_WAIT_MS = 1000;
const READS_AT_ONCE = 16;

/** The file in the runtime volume with the ID of the last container whose launcher asked to be released. */
const LAUNCHED = 'launched';

/**
 * Sets the marks for a launcher that asks to be released. Anything in a sandbox can ask at any time,
 * and only a pod's first launcher waits for a restore.
 */
export function markLaunch({ path }: RuntimeVolume, containerId: string, awaitsRestore: boolean) {
  const record = join(path, LAUNCHED);
  const last = readNow(record);
  if (last === containerId) return;
  if (last === undefined && awaitsRestore) setMark(join(path, TREE_FILES.restoring));
  rmSync(join(path, TREE_FILES.restoredPid), { force: true });
  writeNow(record, containerId);
}

/** Sends a signal to a process, unless that has gone. */
function signalProcess(pid: number, signal: NodeJS.Signals): void {
  try {
    process.kill(pid, signal);
  } catch (error) {
    ignoringGone(error as NodeJS.ErrnoException);
  }
}

/** A process of a container. Its `pid` and `parent` are the node's numbers. */
export interface ContainerProcess {
  readonly pid: number;
  readonly parent: number;
  /** Its PID as the container sees it. */
  readonly ownPid: number;
  readonly name: string;
  readonly leadsSession: boolean;
  readonly isTraced: boolean;
}

/** The processes of a container that runs, and the marks that its launcher reads. */
export class Tree {
  private constructor(
    private readonly volume: RuntimeVolume,
    readonly container: RunningContainer,
    readonly cgroup: FreezerCgroup,
    /** Which of a process's PIDs, from the node's inwards, is the one in the container. */
    private readonly depth: number,
  ) {}

  static async of(volume: RuntimeVolume, container: RunningContainer): Promise<Tree> {
    const { id, pid } = container;
    const cgroup = FreezerCgroup.ofContainer(id, await readProc(pid, 'cgroup'));
    const depth = statusNumbers(await readProc(pid, 'status'), 'NSpid').length - 1;
    return new Tree(volume, container, cgroup, depth);
  }

  /** All of the container's processes but its launcher, frozen or not. */
  async processes(): Promise<ContainerProcess[]> {
    const cgroups = (await this.cgroup.tree()).flatMap((each) => [each, each.frozenChild]);
    const pids = (await Promise.all(cgroups.map((each) => each.processes()))).flat();
    const found = await pLimit(READS_AT_ONCE).map(new Set(pids), async (pid) => {
      const status = await readProc(pid, 'status');
      const ownPid = statusNumbers(status, 'NSpid')[this.depth];
      if (pid === this.container.pid || ownPid === undefined) return [];
      return {
        pid,
        ownPid,
        parent: statusNumbers(status, 'PPid')[0] ?? 0,
        name: /^Name:\t([^\n]*)/.exec(status)?.[1] ?? '',
        leadsSession: statusNumbers(status, 'NSsid')[0] === pid,
        isTraced: statusNumbers(status, 'TracerPid')[0] !== 0,
      };
    });
    return found.flat();
  }

  /** Throws if there is none. */
  supervisorAmong(processes: readonly ContainerProcess[]): ContainerProcess {
    const supervisor = processes.find(
      ({ parent, name, leadsSession }) =>
        parent === this.container.pid && name === SUPERVISOR_NAME && leadsSession,
    );
    if (supervisor) return supervisor;
    throw new DomainError(
      'unsupported',
      'its container has no supervisor, as in a pod that an earlier release started',
    );
  }

  /** The runtime, and the helpers that it started itself. */
  async runtimeAmong(processes: readonly ContainerProcess[]): Promise<ContainerProcess[]> {
    for (const candidate of processes.filter(({ parent }) => parent === this.container.pid)) {
      const words = (await commandLineOf(candidate.pid)).split('\0');
      if (words[0]?.startsWith(RUNTIME_DIR) && words.includes(`${RUNTIME_DIR}/runtime.mjs`)) {
        return [candidate, ...processes.filter(({ parent }) => parent === candidate.pid)];
      }
    }
    return [];
  }

  /** Throws if the container has ended. */
  async demandRunning(): Promise<void> {
    const { pid, name } = this.container;
    if (!(await isLauncher(pid))) throw containerNotRunning(name);
  }

  /** Whether the launcher is held back from starting a supervisor. */
  get isHeld(): boolean {
    return existsSync(this.#mark('restoring'));
  }

  /** Holds the launcher back, and kills all but it, the runtime and probes. */
  async empty({ restartsRuntime = false } = {}): Promise<void> {
    // An older launcher would exit with its command.
    let processes = this.isHeld ? await this.processes() : await this.#awaitSupervisor();
    setMark(this.#mark('restoring'));
    rmSync(this.#mark('restoredPid'), { force: true });

    const deadline = performance.now() + KILL_TIMEOUT_MS;
    const killed = new Set<number>();
    const oldRuntime = restartsRuntime ? await this.runtimeAmong(processes) : [];
    for (const { pid } of oldRuntime) {
      signalProcess(pid, 'SIGKILL');
      killed.add(pid);
    }
    for (; ; processes = await this.processes()) {
      const inside = [this.container.pid, ...processes.map(({ pid }) => pid)];
      const runtime = await this.runtimeAmong(processes);
      for (const { pid } of processes.filter((each) => !runtime.includes(each))) {
        if (await isVisitor(pid, inside)) continue;
        signalProcess(pid, 'SIGKILL');
        killed.add(pid);
      }
      if (killed.size === 0) return;
      if (performance.now() > deadline) throw new Error('a process does not end when killed');
      await sleep(1);
      // A process keeps its PID until it is reaped, which is after it has left its cgroup.
      for (const pid of killed) if (!existsSync(`/proc/${pid}`)) killed.delete(pid);
    }
  }

  /** Lets the launcher go on: with a restored supervisor, by its PID in the container, or else a new one. */
  release(restoredPid?: number): void {
    if (restoredPid) writeNow(this.#mark('restoredPid'), `${restoredPid}`);
    rmSync(this.#mark('restoring'), { force: true });
    signalProcess(this.container.pid, 'SIGCHLD');
  }

  /** The processes, once a supervisor is among them. A launcher starts its runtime first. */
  async #awaitSupervisor(): Promise<ContainerProcess[]> {
    for (const deadline = performance.now() + SUPERVISOR_WAIT_MS; ; await sleep(20)) {
      const processes = await this.processes();
      try {
        this.supervisorAmong(processes);
        return processes;
      } catch (error) {
        if (performance.now() > deadline) throw error;
      }
    }
  }

  #mark(name: keyof typeof TREE_FILES): string {
    return join(this.volume.path, TREE_FILES[name]);
  }
}
