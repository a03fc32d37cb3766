import { execFile } from 'node:child_process';
import { existsSync, watch, writeFileSync, type FSWatcher } from 'node:fs';
import { readFile, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { log } from '../../platform/telemetry/log.ts';
import { MemoryCgroup } from '../../protocol/runtime/memory.ts';
import { ignoringGone, launchersIn, readProc } from '../cgroups.ts';
import type { Containerd } from '../containerd/cri.ts';
import { findNewestContainer } from '../containerd/newest-container.ts';
import type { RuntimeVolume } from '../runtime-volume/volumes.ts';
import { OomKillCounter, type OomKills } from './oom-kills.ts';

const POLL_MS = 500;
/** How often a container is sought that the agent has not found or could not protect. */
const RETRY_MS = 10_000;

/**
 * The launcher's `oom_score_adj`. Commands have 1000, and the kubelet gives a container that requests little memory 999. From here,
 * the runtime or the container's command dies first only if it outweighs every command by half the limit.
 */
const LAUNCHER_OOM_SCORE = 500;
const SYSTEMD_TIMEOUT_MS = 10_000;

interface Guarded {
  readonly kills: OomKillCounter;
  cgroup?: MemoryCgroup;
  watcher?: FSWatcher;
  /** Absent once the container is protected. */
  retryAtMs?: number;
  hasWarned?: boolean;
}

/** Keeps a sandbox alive when one of its processes runs out of memory, and announces that one did. */
export class MemoryGuard {
  readonly #sandboxes = new WeakMap<RuntimeVolume, Guarded>();

  constructor(
    private readonly containerd: Pick<Containerd, 'runningPod' | 'containersNamed'>,
    private readonly announce: (volume: RuntimeVolume, kills: OomKills) => Promise<void>,
  ) {}

  /**
   * Protects a container, best while its launcher waits. Does not reject: the sandbox runs, and
   * `doctor` says what it lacks.
   */
  async protect(volume: RuntimeVolume): Promise<void> {
    const guarded = this.#of(volume);
    guarded.retryAtMs = performance.now() + RETRY_MS;
    try {
      const container = await findNewestContainer(this.containerd, volume);
      if (!container) return;
      const cgroup = new MemoryCgroup(container.memoryCgroup);
      guarded.cgroup = cgroup;
      stopGroupKills(cgroup);
      const spared = Promise.all([spareLauncher(cgroup), stopSystemdKills(cgroup)]);
      await spared.finally(() => this.#watch(volume, cgroup));
      guarded.retryAtMs = undefined;
    } catch (err) {
      this.#warn(volume, err);
    }
  }

  /** Takes up the sandboxes that already run, and polls all until `signal` fires. */
  async run(volumes: () => readonly RuntimeVolume[], signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      for (const volume of volumes()) {
        const { retryAtMs = Infinity } = this.#of(volume);
        if (retryAtMs <= performance.now()) void this.protect(volume);
        this.#poll(volume);
      }
      await sleep(POLL_MS, null, { ref: false });
    }
  }

  forget(volume: RuntimeVolume): void {
    const { watcher, kills } = this.#of(volume);
    watcher?.close();
    void kills.flush();
  }

  #of(volume: RuntimeVolume): Guarded {
    const known = this.#sandboxes.get(volume);
    if (known) return known;
    const kills = new OomKillCounter(volume, (oomKills) => this.announce(volume, oomKills));
    const guarded = { kills, retryAtMs: 0 };
    this.#sandboxes.set(volume, guarded);
    return guarded;
  }

  /**
   * Undoes group kills as soon as they are set. The kubelet asks for them again with each resize,
   * and a lower limit is when memory runs out.
   */
  #watch(volume: RuntimeVolume, cgroup: MemoryCgroup): void {
    const guarded = this.#of(volume);
    guarded.watcher?.close();
    guarded.watcher = undefined;
    if (!existsSync(groupKillFile(cgroup))) return;
    guarded.watcher = watch(groupKillFile(cgroup), { persistent: false }, () => this.#poll(volume));
    guarded.watcher.on('error', (err) => this.#warn(volume, err));
  }

  #poll(volume: RuntimeVolume): void {
    const { cgroup, kills } = this.#of(volume);
    if (!cgroup) return;
    void kills.poll(cgroup, Date.now());
    try {
      stopGroupKills(cgroup);
    } catch (err) {
      this.#warn(volume, err);
    }
  }

  #warn(volume: RuntimeVolume, err: unknown): void {
    const guarded = this.#of(volume);
    if (guarded.hasWarned) return;
    guarded.hasWarned = true;
    log.warn({ err, podUid: volume.podUid }, 'Cannot protect a sandbox from running out of memory');
  }
}

const groupKillFile = ({ folder }: MemoryCgroup): string => join(folder, 'memory.oom.group');

/**
 * Has the kernel kill one process when memory runs out. On cgroup v2 the kubelet asks it to kill
 * the whole container.
 */
function stopGroupKills(cgroup: MemoryCgroup): void {
  try {
    if (cgroup.killsWholeGroup()) writeFileSync(groupKillFile(cgroup), '0', { flag: 'r+' });
  } catch (error) {
    ignoringGone(error as NodeJS.ErrnoException);
  }
}

/**
 * Lowers a launcher's `oom_score_adj`. Done while it still waits, the runtime and the container's
 * command inherit that.
 */
async function spareLauncher({ folder }: MemoryCgroup): Promise<void> {
  for (const pid of await launchersIn(folder)) {
    if (Number(await readProc(pid, 'oom_score_adj')) <= LAUNCHER_OOM_SCORE) continue;
    await writeFile(`/proc/${pid}/oom_score_adj`, `${LAUNCHER_OOM_SCORE}`).catch(ignoringGone);
  }
}

/**
 * Keeps systemd from stopping a container when one process in it is killed.
 * A new runc turns the kubelet's request into `OOMPolicy=kill` on the container's scope, and systemd
 * then stops the scope at any kill in it. The policy of a running scope cannot be changed, but
 * systemd does not apply it to an abandoned one, which otherwise works as before.
 */
async function stopSystemdKills({ folder }: MemoryCgroup): Promise<void> {
  const scope = basename(folder);
  if (!scope.endsWith('.scope')) return;
  const unitFile = `/proc/1/root/run/systemd/transient/${scope}`;
  const unit = await readFile(unitFile, 'utf8').catch(ignoringGone);
  if (!/^OOMPolicy=(kill|stop)$/m.test(unit ?? '')) return;
  const manager = [
    'org.freedesktop.systemd1',
    '/org/freedesktop/systemd1',
    'org.freedesktop.systemd1.Manager',
  ];
  await promisify(execFile)(
    'nsenter',
    ['--target=1', '--mount', 'busctl', 'call', ...manager, 'AbandonScope', 's', scope],
    { timeout: SYSTEMD_TIMEOUT_MS },
  );
}
