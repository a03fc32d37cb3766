import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { release } from 'node:os';
import { join } from 'node:path';
import { machineMismatch, machineOf } from '../../domain/saved-state/machine.ts';
import { DomainError } from '../../platform/errors.ts';
import { log } from '../../platform/telemetry/log.ts';
import type { VerbReply } from '../../protocol/agent/verbs.ts';
import type { Containerd } from '../containerd/cri.ts';
import type { Drivers } from '../drivers/driver.ts';
import type { Freezer } from '../freezer.ts';
import type { Machines } from '../machine/machines.ts';
import type { RuntimeVolume } from '../runtime-volume/volumes.ts';
import type { Criu } from './criu.ts';
import { dumpTree } from './dump.ts';
import { MemoryImage } from './image.ts';
import type { Processes, SavedProcesses } from './processes.ts';
import { restoreTree } from './restore.ts';
import { markLaunch, Tree } from './tree.ts';

interface ProcessesDeps {
  readonly containerd: Containerd;
  readonly drivers: Drivers;
  readonly freezer: Freezer;
  readonly criu: Criu;
  readonly machines: Machines;
  /** The node's tool, for archives. */
  readonly tool: string;
  /** A folder for temporary files, best on the filesystem of the images. */
  readonly scratch: string;
}

/** Saves and restores sandboxes' processes with CRIU. docs/memory.md says how. */
export class CriuProcesses implements Processes {
  readonly #machine = machineOf(
    readFileSync('/proc/cpuinfo', 'utf8'),
    release(),
    readFileSync('/proc/self/smaps', 'utf8'),
  );

  constructor(private readonly deps: ProcessesDeps) {}

  async describeNode(): Promise<VerbReply<'describeNode'>> {
    try {
      await this.deps.criu.demandSupport();
      return { machine: this.#machine };
    } catch (error) {
      if (!(error instanceof DomainError)) throw error;
      return { machine: this.#machine, whyNoMemory: error.message };
    }
  }

  async prepareLaunch(volume: RuntimeVolume, { awaitsRestore }: { awaitsRestore: boolean }) {
    const [newest] = await this.deps.containerd.containersNamed(volume.podUid, volume.container);
    markLaunch(volume, newest?.id ?? '', awaitsRestore);
  }

  async dump(volume: RuntimeVolume, folder: string): Promise<SavedProcesses> {
    const [tree] = await Promise.all([this.#treeOf(volume), this.deps.criu.demandSupport()]);
    const image = new MemoryImage(folder);
    await this.deps.freezer.lend(volume, (signal) =>
      dumpTree(this.deps, { volume, tree, image }, signal),
    );
    return { machine: this.#machine };
  }

  async empty(volume: RuntimeVolume): Promise<void> {
    const tree = await this.#treeOf(volume);
    await tree.empty();
    // Read while the files are replaced. The restore reports a failure.
    this.deps.criu.filtersOf(tree.container).catch(() => {});
  }

  async restore(volume: RuntimeVolume, folder: string, saved: SavedProcesses): Promise<void> {
    const mismatch = machineMismatch(saved.machine, this.#machine);
    if (mismatch) throw new DomainError('unsupported', mismatch);
    await this.deps.criu.demandSupport();
    const copy = join(this.deps.scratch, `restore-${randomUUID()}`);
    try {
      const copying = new MemoryImage(folder).copyTo(copy);
      const [tree, image] = await Promise.all([this.#treeOf(volume), copying]);
      if (!tree.isHeld) throw new DomainError('conflict', 'its container has not been emptied');
      await restoreTree(this.deps, { volume, tree, image });
    } finally {
      rm(copy, { recursive: true, force: true, maxRetries: 5 }).catch((err: unknown) =>
        log.warn({ err }, 'Cannot remove the copy of a memory image'),
      );
    }
  }

  async startAfresh(volume: RuntimeVolume): Promise<void> {
    await this.deps.machines.reboot(volume);
    (await this.#treeOf(volume)).release();
  }

  async #treeOf(volume: RuntimeVolume): Promise<Tree> {
    const driver = await this.deps.drivers.forVolume(volume);
    return Tree.of(volume, await driver.findContainer(volume));
  }
}
