// The agent's side of a sandbox's FUSE broker, tool/fuse-broker.c. They talk by marks in the runtime volume.
import { lstatSync, readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { log } from '../../platform/telemetry/log.ts';
import type { Containerd } from '../containerd/cri.ts';
import { setMark } from '../nonblocking-files.ts';
import type { RuntimeVolume } from '../runtime-volume/volumes.ts';

/** A link to the launcher's PID, for as long as the sandbox has a FUSE connection. */
const IN_USE_MARK = 'fuse-in-use';
/** Has the broker abort them all. */
const ABORT_MARK = 'fuse-abort';

const LOOK_MS = 1000;
/** For how many looks a thread of ours may wait for one lock. */
const PATIENCE_LOOKS = 10;

/** Whether a sandbox has a FUSE filesystem, also one that is unmounted but still open. */
export const usesFuse = ({ containers, path }: RuntimeVolume): boolean =>
  !!containers && !!lstatSync(join(path, IN_USE_MARK), { throwIfNoEntry: false });

/** Gives undefined if the process or the file has gone. */
function unlessGone<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

// All here is synchronous, since the threads that would do the reading may be the ones that wait.
const readText = (path: string): string => unlessGone(() => readFileSync(path, 'utf8')) ?? '';

/** The folders in /proc of a process's threads, and of its descendants'. */
function threadsOf(pid: number | string): string[] {
  const ids = unlessGone(() => readdirSync(`/proc/${pid}/task`)) ?? [];
  return ids
    .map((id) => `/proc/${pid}/task/${id}`)
    .flatMap((thread) => {
      const children = readText(`${thread}/children`).match(/\d+/g) ?? [];
      return [thread, ...children.flatMap(threadsOf)];
    });
}

/** The threads of ours that wait for a lock, each by a key that changes once it has run, with the file in its call. */
function findLockWaits(): Map<string, string> {
  const waits = new Map<string, string>();
  for (const thread of threadsOf(process.pid)) {
    const status = readText(`${thread}/status`);
    if (
      !status.includes('\nState:\tD') ||
      /io_schedule|folio_wait/.test(readText(`${thread}/wchan`))
    )
      continue;
    const fd = Number(readText(`${thread}/syscall`).split(' ')[1]);
    const file = unlessGone(() => readlinkSync(`${thread}/fd/${fd}`));
    if (file) waits.set(`${thread} ${/\nvoluntary_ctxt_switches:.*/.exec(status)}`, file);
  }
  return waits;
}

/**
 * The part of a path on the node that tells whose it is: a container's layer, containerd's or the kubelet's
 * folder for a pod, or a process. It is the first, since a sandbox chooses the names below.
 */
const OWNER = /\/snapshots\/\d+\/fs(?=\/|$)|\/(?:sandboxes|pods)\/[\da-f-]{36,64}|^\/proc\/\d+/;

async function owns(
  containerd: Pick<Containerd, 'runningPod'>,
  volume: RuntimeVolume,
  file: string,
) {
  const [owner] = OWNER.exec(file) ?? [];
  if (!owner) return false;
  if (owner.startsWith('/proc/'))
    return readText(`${owner}/cgroup`).replaceAll('_', '-').includes(volume.podUid);
  if (owner.startsWith('/snapshots/')) {
    const launcher = unlessGone(() => readlinkSync(join(volume.path, IN_USE_MARK)));
    const upper = /,upperdir=([^,]+)/.exec(readText(`/proc/${launcher}/mountinfo`))?.[1];
    return !!upper?.endsWith(owner);
  }
  if (owner === `/pods/${volume.podUid}`) return true;
  return owner === `/sandboxes/${(await containerd.runningPod(volume.podUid))?.id}`;
}

/**
 * Aborts the FUSE connections of a sandbox that holds the agent up. The agent never enters such a mount. But a
 * process can wait for one while it has an ordinary file or folder locked, which a save or `du` then waits for.
 */
export async function guardAgainstFuse(
  containerd: Pick<Containerd, 'runningPod'>,
  volumes: () => RuntimeVolume[],
  signal: AbortSignal,
): Promise<void> {
  let looks = new Map<string, number>();
  while (await sleep(LOOK_MS, true, { signal }).catch(() => false)) {
    const users = volumes().filter(usesFuse);
    const waits = users.length > 0 ? findLockWaits() : new Map<string, string>();
    looks = new Map([...waits.keys()].map((key) => [key, (looks.get(key) ?? 0) + 1]));
    for (const [key, file] of waits) {
      if (looks.get(key) !== PATIENCE_LOOKS) continue;
      for (const volume of users) {
        const pod = volume.podUid;
        try {
          if (!(await owns(containerd, volume, file))) continue;
          log.warn({ pod }, "Aborting a sandbox's FUSE mounts, which hold up the agent");
          setMark(join(volume.path, ABORT_MARK));
        } catch (err) {
          log.warn({ err, pod }, "Cannot abort a sandbox's FUSE mounts");
        }
      }
    }
  }
}
