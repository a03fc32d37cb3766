import { existsSync } from 'node:fs';
import { readdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { log } from '../lib/service/log.ts';
import type { Containerd } from './containerd.ts';
import { CGROUP_MOUNT, ignoringGone } from './freeze/cgroup.ts';
import { readProc } from './freeze/container.ts';
import type { Volume } from './volumes.ts';

const RENEW_MS = 10_000;

/** A pod's folder in the hierarchy that counts processes, from /proc/<pid>/cgroup of one of them. */
export function pidsCgroupOf(podUid: string, membership: string, mount = CGROUP_MOUNT): string {
  const isV2 = existsSync(join(mount, 'cgroup.controllers'));
  const v1 = isV2 ? null : /^\d+:((?:\w+,)*pids(?:,\w+)*):(.*)$/m.exec(membership);
  const names = (v1?.[2] ?? /^0::(.*)$/m.exec(membership)?.[1] ?? '').split('/');
  // In the name of a systemd slice, a dash means a parent.
  const own = names.findIndex((name) => name.replaceAll('_', '-').includes(`pod${podUid}`));
  if (own < 0 || names.includes('..'))
    throw new Error("the node agent cannot see the pod's cgroup");
  return join(mount, v1?.[1] ?? '', ...names.slice(0, own + 1));
}

/** Never raises it, so a lower `podPidsLimit` of the kubelet's holds. */
async function lower(cgroup: string, limit: number): Promise<void> {
  const file = join(cgroup, 'pids.max');
  if (Number(await readFile(file, 'utf8')) <= limit) return;
  await writeFile(file, `${limit}`, { flag: 'r+' });
}

/** Bounds the processes and threads of each sandbox's pod, which Kubernetes can do only node by node. */
export class ProcessLimits {
  readonly #cgroups = new WeakMap<Volume, string>();
  readonly #reported = new WeakSet<Volume>();

  constructor(private readonly containerd: Pick<Containerd, 'podNetwork'>) {}

  /** Does not reject: a node that cannot count processes still runs sandboxes, and `doctor` says so. */
  async impose(volume: Volume): Promise<void> {
    const { podUid, maxProcesses } = volume;
    try {
      const pod = maxProcesses && (await this.containerd.podNetwork(podUid));
      if (!pod) return;
      const cgroup = pidsCgroupOf(podUid, await readProc(pod.pid, 'cgroup'));
      await lower(cgroup, maxProcesses);
      this.#cgroups.set(volume, cgroup);
      // A container sees only its own cgroup, and should be able to read its limit there.
      for (const entry of await readdir(cgroup, { withFileTypes: true })) {
        if (entry.isDirectory())
          await lower(join(cgroup, entry.name), maxProcesses).catch(ignoringGone);
      }
    } catch (err) {
      this.#report(volume, err);
    }
  }

  /** systemd puts its own value back whenever it reloads or the pod is resized. */
  async keep(volumes: () => readonly Volume[], signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      for (const volume of volumes()) {
        const cgroup = this.#cgroups.get(volume);
        if (!cgroup) await this.impose(volume);
        else
          await lower(cgroup, volume.maxProcesses!)
            .catch(ignoringGone)
            .catch((err: unknown) => this.#report(volume, err));
      }
      await sleep(RENEW_MS, null, { ref: false });
    }
  }

  #report(volume: Volume, err: unknown): void {
    if (this.#reported.has(volume)) return;
    this.#reported.add(volume);
    log.warn({ err, podUid: volume.podUid }, "Cannot limit a sandbox's processes");
  }
}
