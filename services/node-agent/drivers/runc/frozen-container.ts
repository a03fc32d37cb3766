import { setTimeout as sleep } from 'node:timers/promises';
import { LAUNCHER } from '../../../protocol/runtime/layout.ts';
import {
  commandLineOf,
  ignoringGone,
  readProc,
  statusNumbers,
  type FreezerCgroup,
} from '../../cgroups.ts';

const FREEZE_TIMEOUT_MS = 10_000;
/** How long a sandbox that uses FUSE has to stop. */
const FUSE_PATIENCE_MS = 500;
/** How often `tidy` empties a frozen child, whose thawed processes may fork meanwhile. */
const TIDY_ROUNDS = 20;

/**
 * Whether a process is a probe or `runc init`, which are left awake.
 * A probe has to answer, and a frozen `runc init` would hold up containerd. Any process can take
 * those names, but only one that containerd started has its parent outside the container.
 */
export async function isVisitor(pid: number, inside: readonly number[]): Promise<boolean> {
  // First, since a process that waits for a FUSE server can hold up whoever reads its command line.
  const [parent = 0] = statusNumbers(await readProc(pid, 'status'), 'PPid');
  if (inside.includes(parent)) return false;
  const command = await commandLineOf(pid);
  return command.startsWith(`${LAUNCHER}\0probe\0`) || /^[^\0]*runc\0init\0$/.test(command);
}

/** What a freeze must know of its sandbox. */
export interface FreezeOptions {
  /**
   * A process that waits for a frozen FUSE server never counts as frozen. It is as good as that, since it
   * would freeze on its way out of the kernel.
   */
  usesFuse(): boolean;
}

/**
 * One container's processes, for the length of one freeze. They move into a child cgroup, and only
 * that is frozen, so containerd and the kubelet still see a running container.
 */
export class FrozenContainer {
  /**
   * The PIDs that have been moved. A thread group whose leader has exited is still listed where it
   * was.
   */
  readonly #moved = new Set<number>();

  constructor(
    readonly cgroup: FreezerCgroup,
    /** The one process that stays awake. A sidecar has none. */
    readonly launcher?: number,
  ) {}

  /** Resolves once nothing runs. Calling it again catches what `kubectl exec` has started since. */
  async freeze(options?: FreezeOptions): Promise<void> {
    // For a moment the whole container stands still, so that nothing can outrun us by forking.
    await this.cgroup.setFrozen(true);
    try {
      for (let strays; (strays = await this.#strays()).length > 0;) {
        for (const { frozenChild, pids } of strays) {
          await frozenChild.create();
          await frozenChild.setFrozen(true);
          await frozenChild.admit(pids);
          for (const pid of pids) this.#moved.add(pid);
        }
      }
    } finally {
      await this.cgroup.setFrozen(false);
    }
    await this.refreeze(options);
  }

  /** Resolves once nothing runs that has been moved. */
  async refreeze(options?: FreezeOptions): Promise<void> {
    for (const { frozenChild } of await this.cgroup.tree()) await freezeFully(frozenChild, options);
  }

  /** Whether a process runs that should be frozen. */
  async hasStrays(): Promise<boolean> {
    return (await this.#strays()).length > 0;
  }

  /**
   * Whether the launcher has ended, or begun to. On v1, PID 1 cannot finish until a thaw, but a process
   * loses its command line as it starts to exit.
   */
  async lostLauncher(): Promise<boolean> {
    if (!this.launcher) return false;
    const members = await Promise.all((await this.cgroup.tree()).map((each) => each.processes()));
    return !members.flat().includes(this.launcher) || !(await commandLineOf(this.launcher));
  }

  async thaw(): Promise<void> {
    await this.cgroup.setFrozen(false);
    for (const { frozenChild } of await this.cgroup.tree()) await frozenChild.setFrozen(false);
  }

  /** Kills the frozen processes. That takes effect at the thaw, and before any of them runs again. */
  async kill(): Promise<void> {
    for (const { frozenChild } of await this.cgroup.tree()) {
      for (const pid of await frozenChild.processes()) {
        await Promise.resolve()
          .then(() => process.kill(pid, 'SIGKILL'))
          .catch(ignoringGone);
      }
    }
  }

  /** Moves the thawed processes back, since on v2 programs look for their limits in their own cgroup. */
  async tidy(): Promise<void> {
    for (const cgroup of await this.cgroup.tree()) {
      for (let round = 0; round < TIDY_ROUNDS && !(await cgroup.frozenChild.remove()); round++) {
        await cgroup.admit(await cgroup.frozenChild.processes());
      }
    }
  }

  /** The processes that have yet to be frozen, by the cgroup that they are to move to. */
  async #strays(): Promise<{ frozenChild: FreezerCgroup; pids: number[] }[]> {
    const tree = await this.cgroup.tree();
    const members = await Promise.all(tree.map((cgroup) => cgroup.processes()));
    const inside = [...members.flat(), ...this.#moved];
    const strays = [];
    for (const [index, { frozenChild }] of tree.entries()) {
      const pids = [];
      for (const pid of members[index] ?? []) {
        if (pid === this.launcher || this.#moved.has(pid)) continue;
        if (!(await isVisitor(pid, inside))) pids.push(pid);
      }
      if (pids.length > 0) strays.push({ frozenChild, pids });
    }
    return strays;
  }
}

/** Freezes a cgroup, and waits until all of its processes have stopped. */
async function freezeFully(cgroup: FreezerCgroup, options?: FreezeOptions): Promise<void> {
  const startMs = performance.now();
  // v1 can stay in FREEZING until it is asked again.
  for (await cgroup.setFrozen(true); await cgroup.isFreezing(); await cgroup.setFrozen(true)) {
    const waitedMs = performance.now() - startMs;
    if (waitedMs > FUSE_PATIENCE_MS && options?.usesFuse()) return;
    if (waitedMs > FREEZE_TIMEOUT_MS) {
      throw new Error(`a process has been stuck in the kernel for ${FREEZE_TIMEOUT_MS} ms`);
    }
    await sleep(1);
  }
}
