// The limits on processes and on disk I/O, which Kubernetes cannot set for one pod.
import { readdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { agentLimitsOf, type AgentLimits } from '../../domain/sandbox/agent-limits.ts';
import type { Pod } from '../../platform/kube/resources.ts';
import { log } from '../../platform/telemetry/log.ts';
import {
  hasCgroupV2,
  ignoringGone,
  podCgroupOf,
  readProc,
  type PodController,
} from '../cgroups.ts';
import type { Containerd } from '../containerd/cri.ts';
import type { RuntimeVolume } from '../runtime-volume/volumes.ts';
import type { NodeDisks } from './node-disks.ts';

const RENEW_MS = 10_000;

/**
 * Lowers a cgroup's limit on processes. It never raises it, so a lower `podPidsLimit` of the
 * kubelet's holds.
 */
async function limitProcesses(cgroup: string, limit: number): Promise<void> {
  const file = join(cgroup, 'pids.max');
  if (Number(await readFile(file, 'utf8')) <= limit) return;
  await writeFile(file, `${limit}`, { flag: 'r+' });
}

/** The lines that throttle one disk, by the cgroup's file that takes each. */
export function throttleLines(
  version: 1 | 2,
  device: string,
  { diskBytesPerSecond: bps, diskIops: iops }: AgentLimits,
): Record<string, string> {
  if (version === 2) {
    const [bytes, operations] = [bps, iops].map((each) => each ?? 'max');
    return {
      'io.max': `${device} rbps=${bytes} wbps=${bytes} riops=${operations} wiops=${operations}`,
    };
  }
  const amounts = { read_bps: bps, write_bps: bps, read_iops: iops, write_iops: iops };
  return Object.fromEntries(
    Object.entries(amounts)
      .filter(([, amount]) => amount)
      .map(([name, amount]) => [`blkio.throttle.${name}_device`, `${device} ${amount}`]),
  );
}

async function limitIo(cgroup: string, devices: readonly string[], limits: AgentLimits) {
  if (devices.length === 0) throw new Error("no block device is known for the node's file systems");
  const version = hasCgroupV2() ? 2 : 1;
  for (const device of devices) {
    for (const [name, line] of Object.entries(throttleLines(version, device, limits))) {
      const file = join(cgroup, name);
      // A write starts the kernel's count afresh.
      if ((await readFile(file, 'utf8')).split('\n').includes(line)) continue;
      await writeFile(file, line, { flag: 'r+' });
    }
  }
}

/**
 * Sets a limit on a pod's cgroup, and on each container's. A container sees only its own, and
 * v1's throttling does not reach the cgroups below.
 */
async function applyToPod(cgroup: string, apply: (cgroup: string) => Promise<void>): Promise<void> {
  await apply(cgroup);
  for (const entry of await readdir(cgroup, { withFileTypes: true })) {
    if (entry.isDirectory()) await apply(join(cgroup, entry.name)).catch(ignoringGone);
  }
}

/** Bounds the processes and the disk I/O of each sandbox's pod. */
export class CgroupLimits {
  /** The text of /proc/<pid>/cgroup for a process of each pod. */
  readonly #memberships = new WeakMap<RuntimeVolume, string>();
  readonly #reported = new WeakMap<RuntimeVolume, Set<string>>();

  constructor(
    private readonly containerd: Pick<Containerd, 'runningPod'>,
    private readonly nodeDisks: NodeDisks,
    private readonly podOf: (podUid: string) => Pod | undefined,
  ) {}

  /**
   * Sets a pod's limits. Does not reject: a node that lacks a controller still runs sandboxes, and
   * the log says so.
   */
  async impose(volume: RuntimeVolume): Promise<void> {
    const { podUid, maxProcesses } = volume;
    const limits = agentLimitsOf(this.podOf(podUid)?.spec);
    if (maxProcesses) {
      await this.#set(volume, 'pids', (cgroup) => limitProcesses(cgroup, maxProcesses));
    }
    if (limits.diskBytesPerSecond || limits.diskIops) {
      await this.#set(volume, 'blkio', async (cgroup) =>
        limitIo(cgroup, await this.nodeDisks.devices(), limits),
      );
    }
  }

  /**
   * Sets the limits again until `signal` fires, since systemd puts its own values back whenever it
   * reloads or the pod is resized.
   */
  async run(volumes: () => readonly RuntimeVolume[], signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      for (const volume of volumes()) await this.impose(volume);
      await sleep(RENEW_MS, null, { ref: false });
    }
  }

  /** A pod's cgroup for one controller, once the pod is up. */
  async cgroupOf(volume: RuntimeVolume, controller: PodController): Promise<string | undefined> {
    let membership = this.#memberships.get(volume);
    if (!membership) {
      const pod = await this.containerd.runningPod(volume.podUid);
      membership = pod && (await readProc(pod.pid, 'cgroup'));
      if (!membership) return undefined;
      this.#memberships.set(volume, membership);
    }
    return podCgroupOf(volume.podUid, controller, membership);
  }

  async #set(
    volume: RuntimeVolume,
    controller: 'pids' | 'blkio',
    apply: (cgroup: string) => Promise<void>,
  ): Promise<void> {
    const { podUid } = volume;
    try {
      const cgroup = await this.cgroupOf(volume, controller);
      if (cgroup) await applyToPod(cgroup, apply);
    } catch (err) {
      const reported = this.#reported.get(volume) ?? new Set();
      if (reported.has(controller) || this.podOf(podUid)?.metadata.deletionTimestamp) return;
      this.#reported.set(volume, reported.add(controller));
      const what = controller === 'pids' ? 'processes' : 'disk I/O';
      log.warn({ err, podUid }, `Cannot limit a sandbox's ${what}`);
    }
  }
}
