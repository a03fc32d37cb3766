// Why the memory of a sandbox that runs containers, or has FUSE mounts, cannot be saved.
import { readlink } from 'node:fs/promises';
import { DomainError } from '../../platform/errors.ts';
import { ignoringGone, type FirstProcess } from '../cgroups.ts';
import { refusalOf } from '../memory/failures.ts';
import type { ContainerProcess } from '../memory/tree.ts';
import type { RuntimeVolume } from '../runtime-volume/volumes.ts';
import { usesFuse } from './fuse.ts';

/** The process that keeps a user's namespaces from one `podman` command to the next. */
const PODMAN_PAUSE = /^(catatonit|podman pause)$/;

const userNamespaceOf = (pid: number) => readlink(`/proc/${pid}/ns/user`).catch(ignoringGone);

/** Throws for a frozen sandbox that CRIU must not be let at: it would wait for ever for a frozen FUSE server. */
export async function demandNoNesting(
  volume: RuntimeVolume,
  launcher: FirstProcess,
  processes: readonly ContainerProcess[],
): Promise<void> {
  if (usesFuse(volume)) {
    throw new DomainError('unsupported', 'it has a FUSE mount. Unmount it first');
  }
  // Any other namespace takes a user namespace first.
  const own = await userNamespaceOf(launcher.pid);
  const namespaces = await Promise.all(processes.map(({ pid }) => userNamespaceOf(pid)));
  const nested = processes.filter((_, at) => namespaces[at] && namespaces[at] !== own);
  const [first] = nested;
  if (!first) return;
  const other = nested.find(({ name }) => !PODMAN_PAUSE.test(name));
  throw other
    ? refusalOf(other.ownPid, other.name, 'it belongs to a container, or has namespaces of its own')
    : refusalOf(
        first.ownPid,
        first.name,
        "it holds Podman's namespaces. `podman system migrate` ends it",
      );
}
