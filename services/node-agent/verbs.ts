import { setTimeout as sleep } from 'node:timers/promises';
import { DomainError } from '../platform/errors.ts';
import type { Commits } from './commit/commit.ts';
import type { Containerd } from './containerd/cri.ts';
import type { VerbHandlers } from './control-server.ts';
import type { Drivers } from './drivers/driver.ts';
import type { Freezer } from './freezer.ts';
import type { InPlaceRestores } from './in-place/restore.ts';
import type { ForcedPauses } from './limits/forced-pauses.ts';
import type { Processes } from './memory/processes.ts';
import { countMemoryLeftOut } from './metrics.ts';
import type { NodeFirewall } from './network/node-firewall.ts';
import type { ReadingsKeeper } from './readings/keeper.ts';
import { markStopAction } from './runtime-volume/stop-marks.ts';
import type { SandboxMeter } from './sandbox-meter.ts';
import type { StateCache } from './saved-state/cache.ts';
import type { GrantRequests } from './saved-state/grants.ts';
import type { Restores } from './saved-state/restore.ts';
import type { Saves } from './saved-state/save.ts';

interface VerbDeps {
  readonly containerd: Containerd;
  readonly freezer: Freezer;
  readonly pauses: ForcedPauses;
  readonly firewall: NodeFirewall;
  readonly drivers: Drivers;
  readonly grants: GrantRequests;
  readonly saves: Saves;
  readonly cache: StateCache;
  readonly restores: Restores;
  readonly inPlace: InPlaceRestores;
  readonly commits: Commits;
  readonly processes: Processes;
  readonly readings: ReadingsKeeper;
  readonly meter: SandboxMeter;
}

/** What this agent does for each verb. protocol/agent/verbs.ts says what they mean. */
export function verbHandlers(deps: VerbDeps): VerbHandlers {
  const { containerd, freezer, pauses, firewall, drivers, saves, restores, commits } = deps;
  return {
    freeze: (volume) => freezer.freeze(volume),

    async thaw(volume, { containerID: id }) {
      const [podUid] = await Promise.all([
        id && containerd.podUidOfRunning(id),
        freezer.thaw(volume),
      ]);
      if (id && podUid !== volume.podUid) {
        throw new DomainError('notFound', 'its container has ended');
      }
    },

    pauseReason: async (volume) => pauses.answer(volume),

    async restartContainer(volume, { containerID: id, graceSeconds }) {
      const podUid = await containerd.podUidOfRunning(id);
      if (!podUid) return;
      if (podUid !== volume.podUid) {
        throw new DomainError('invalid', 'another pod has that container');
      }
      if (freezer.isPaused(volume)) throw new DomainError('conflict', 'the sandbox is frozen');
      markStopAction(volume, 'pass');
      await stopContainer(containerd, id, graceSeconds);
    },

    applyNetwork: ({ podUid }, update) => firewall.applyNetwork(podUid, update),
    confirmPolicy: ({ podUid }, { stamp }) => firewall.confirmPolicy(podUid, stamp),
    mount: async (volume, request) => (await drivers.forVolume(volume)).mount(volume, request),

    async save(volume, request, signal) {
      const state = await saves.save(volume, request, signal);
      if (state?.memoryLeftOut) countMemoryLeftOut('save');
      return state;
    },

    restore: (volume, request, signal) => deps.inPlace.restore(volume, request, signal),
    describeNode: () => deps.processes.describeNode(),
    measureSandboxes: () => deps.meter.measure(),
    readings: ({ podUid }) => deps.readings.read(podUid),
    collectReadings: ({ stored }) => deps.readings.spool.collect(stored),
    cancelSave: async (state) => saves.cancel(state),
    forgetState: (state) => deps.cache.forget(state),
    grant: (podUid, request, signal) => deps.grants.exchange(podUid, request, signal),
    commit: (volume, request, signal) => commits.commit(volume, request, signal),
    restoreObstacle: async (volume) => restores.restoreObstacle(volume),
  };
}

/** How long containerd may go on calling a container running after it has ended. */
const EXIT_NOTICED_MS = 5000;

/**
 * Stops a container. containerd answers with an error if the container ends just as its grace period does, since the
 * kill then finds the shim gone. Such a stop has worked, and must not pass for an unasked restart.
 */
async function stopContainer(containerd: Containerd, id: string, graceSeconds: number) {
  try {
    await containerd.stop(id, graceSeconds);
  } catch (error) {
    const deadlineMs = performance.now() + EXIT_NOTICED_MS;
    while (await containerd.podUidOfRunning(id)) {
      if (performance.now() > deadlineMs) throw error;
      await sleep(100);
    }
  }
}
