// Gives a sandbox what containers and FUSE take, before its command runs. docs/containers.md says how.
import { readlinkSync, rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { messageOf } from '../../platform/errors.ts';
import { cgroupsBesidePods, openOfContainer } from '../cgroups.ts';
import type { Containerd } from '../containerd/cri.ts';
import { awaitContainer } from '../containerd/newest-container.ts';
import { runTool } from '../node-tool.ts';
import type { RuntimeVolume } from '../runtime-volume/volumes.ts';
import type { SandboxWarning } from '../sandbox-events.ts';

/** A link in the runtime volume to the ID of the last container that was prepared. */
const PREPARED_MARK = 'nesting';

function lastPrepared(mark: string): string | undefined {
  try {
    return readlinkSync(mark);
  } catch {
    return undefined;
  }
}

interface NestingDeps {
  readonly containerd: Containerd;
  readonly tool: string;
}

async function prepareOnce({ containerd, tool }: NestingDeps, volume: RuntimeVolume) {
  const id = await awaitContainer(containerd, volume);
  const mark = join(volume.path, PREPARED_MARK);
  if (!id || id === lastPrepared(mark)) return;

  const { pid, runtimeSpec } = await containerd.inspectContainer(id);
  const [uids] = runtimeSpec.linux.uidMappings;
  const [gids] = runtimeSpec.linux.gidMappings;
  // An API server without the feature drops `hostUsers`, and keeps the wider seccomp profile.
  if (!uids || !gids) throw new Error('containers need a user namespace, and the pod has none');

  const launcher = await openOfContainer({ id, name: volume.container, pid }, '');
  try {
    await runTool(tool, ['allow-nesting', `${uids.hostID}`, `${gids.hostID}`], launcher.fd);
    const cgroups = await cgroupsBesidePods();
    await runTool(tool, ['fuse-broker', volume.path, `${pid}`, ...cgroups], launcher.fd);
  } finally {
    await launcher.close();
  }
  rmSync(mark, { force: true });
  symlinkSync(id, mark);
}

const warned = new WeakSet<RuntimeVolume>();

/** Runs each time a launcher asks to be released, and acts once for each container. Throws if it must not start. */
export async function prepareNesting(
  deps: NestingDeps,
  volume: RuntimeVolume,
  warn: (warning: SandboxWarning) => Promise<void>,
): Promise<void> {
  if (!volume.containers) return;
  try {
    await prepareOnce(deps, volume);
  } catch (error) {
    const message = `Its node cannot allow containers and FUSE: ${messageOf(error)}`;
    if (warned.has(volume)) throw error;
    await warn({ reason: 'NoContainers', message, atMs: Date.now() });
    warned.add(volume);
    throw error;
  }
}
