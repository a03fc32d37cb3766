// Makes each sandbox look like a machine of its own size. docs/limits.md says what it then shows.
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { SHM_PATH } from '../../domain/sandbox/shared-memory.ts';
import { KeyedMutex } from '../../platform/async/keyed-mutex.ts';
import { log } from '../../platform/telemetry/log.ts';
import { launchersIn, readProc } from '../cgroups.ts';
import type { Containerd, ContainerDetails } from '../containerd/cri.ts';
import { findNewestContainer } from '../containerd/newest-container.ts';
import type { RuntimeVolume } from '../runtime-volume/volumes.ts';
import { MachineFolder, type Boot, type MachineRecord } from './folder.ts';
import { Machine, type MachineDeps } from './machine.ts';
import { NodeFiles } from './node.ts';
import { CpuLoads, isBusy, isPlaced } from './placement.ts';

const LOOK_MS = 200;
/** How often all is read anew. Nothing tells of a change in the CPUs that a container may have. */
const ROUTINE_MS = 20_000;
/** Bounds on the work of balancing. */
const LEAST_STAY_MS = 1000;
const MOVES_PER_LOOK = 4;

const newBoot = (): Boot => ({ id: randomUUID(), uptimeOffsetMs: 0 });

/** The tmpfs that containerd has made for a container's pod, if that is its /dev/shm. */
function ownShmOf({ runtimeSpec, sandboxID }: ContainerDetails): string | undefined {
  const mount = runtimeSpec.mounts.findLast(({ destination }) => destination === SHM_PATH);
  return mount?.source.endsWith(`/sandboxes/${sandboxID}/shm`) ? mount.source : undefined;
}

/**
 * Linux lets a new user namespace mount /proc only while nothing covers a file of it. A privileged container, or one
 * with `procMount: Unmasked`, may count on that. The option `containers` keeps a second /proc for it.
 */
const mayCoverFiles = (volume: RuntimeVolume, { runtimeSpec }: ContainerDetails): boolean =>
  !!volume.containers || !!runtimeSpec.linux.maskedPaths?.length;

interface Tended {
  readonly machine: Machine;
  routineAtMs: number;
}

/** The machines of this node's sandboxes. Only `resume` and `reboot` reject: a sandbox runs without one too. */
export class Machines {
  readonly #deps: MachineDeps;
  readonly #tended = new Map<RuntimeVolume, Tended>();
  readonly #byVolume = new KeyedMutex();
  readonly #warned = new WeakSet<RuntimeVolume>();

  constructor(
    private readonly containerd: Pick<
      Containerd,
      'runningPod' | 'containersNamed' | 'inspectContainer'
    >,
    tool: string,
  ) {
    this.#deps = { node: new NodeFiles(), tool };
  }

  /** Gives a container its machine while its launcher waits. Anything in a sandbox can ask again. */
  start(volume: RuntimeVolume): Promise<void> {
    return this.#inTurn(volume, async () => {
      const container = await findNewestContainer(this.containerd, volume);
      const folder = new MachineFolder(volume);
      if (!container || folder.readRecord()?.containerId === container.id) return;
      const [pid, ...others] = await launchersIn(container.memoryCgroup);
      if (!pid || others.length > 0) return;
      const [details] = await Promise.all([
        this.containerd.inspectContainer(container.id),
        folder.create(),
      ]);
      const record = { containerId: container.id, pid, shm: ownShmOf(details), boot: newBoot() };
      const machine = await this.#tend(volume, folder, record);
      if (!machine) return;
      // It is about to start its runtime, and the next to start should keep out of its way.
      machine.use = 1;
      const mounted = machine
        .showAll()
        .then(() => (mayCoverFiles(volume, details) ? machine.mountFiles() : undefined));
      const steps = [mounted, machine.sizeShm(), this.#place(machine)];
      await Promise.allSettled(steps);
      folder.writeRecord(record);
      await Promise.all(steps);
    });
  }

  /** Takes up the containers that the last agent started. */
  async adopt(volumes: readonly RuntimeVolume[]): Promise<void> {
    for (const volume of volumes) {
      await this.#inTurn(volume, async () => {
        const folder = new MachineFolder(volume);
        const record = folder.readRecord();
        if (record && !this.#tended.has(volume)) await this.#tend(volume, folder, record);
      });
      const tended = this.#tended.get(volume);
      if (tended) tended.routineAtMs = 0;
    }
  }

  forget(volume: RuntimeVolume): void {
    this.#tended.get(volume)?.machine.close();
    this.#tended.delete(volume);
  }

  /** The boot ID that a sandbox sees. */
  bootIdOf(volume: RuntimeVolume): string {
    return this.#tended.get(volume)?.machine.bootId ?? this.#deps.node.bootId;
  }

  /** Goes on with the boot of saved processes. Those that an earlier release saved saw the node's ID. */
  async resume(volume: RuntimeVolume, { id, uptimeOffsetMs = 0 }: Partial<Boot>): Promise<void> {
    const boot = { id: id ?? this.#deps.node.bootId, uptimeOffsetMs };
    await this.#tended.get(volume)?.machine.setBoot(boot);
  }

  /** Begins a new boot, in a container whose processes start afresh. */
  async reboot(volume: RuntimeVolume): Promise<void> {
    await this.#tended.get(volume)?.machine.setBoot(newBoot());
  }

  /** Keeps the figures current, and busy sandboxes apart, until `signal` fires. */
  async run(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      for (const [volume, { machine, routineAtMs }] of this.#tended) {
        const nowMs = performance.now();
        const isStale = machine.sample(nowMs);
        if (nowMs >= routineAtMs) await this.#followSize(volume);
        else if (isStale) await machine.showUse().catch((err: unknown) => this.#warn(volume, err));
      }
      await this.#balance();
      await sleep(LOOK_MS, null, { ref: false });
    }
  }

  /** Takes up a container, unless it has ended. */
  async #tend(volume: RuntimeVolume, folder: MachineFolder, record: MachineRecord) {
    this.forget(volume);
    const membership = await readProc(record.pid, 'cgroup');
    if (!membership.includes(record.containerId)) return undefined;
    const machine = new Machine(this.#deps, folder, record, membership);
    if (!(await machine.measure())) return undefined;
    this.#tended.set(volume, { machine, routineAtMs: performance.now() + ROUTINE_MS });
    try {
      machine.watchLimits(() => void this.#followSize(volume));
    } catch (err) {
      // The node is out of watches, so only the routine finds a resize.
      this.#warn(volume, err);
    }
    return machine;
  }

  #followSize(volume: RuntimeVolume): Promise<void> {
    return this.#inTurn(volume, async () => {
      const tended = this.#tended.get(volume);
      if (!tended) return;
      const { machine } = tended;
      tended.routineAtMs = performance.now() + ROUTINE_MS;
      if (!(await machine.measure())) return this.forget(volume);
      await Promise.all([machine.showAll(), machine.sizeShm(), this.#place(machine)]);
    });
  }

  async #place(machine: Machine): Promise<void> {
    const cpus = isPlaced(machine) ? undefined : this.#loads().move(machine);
    if (cpus) await machine.pin(cpus);
  }

  /** Moves busy sandboxes to CPUs that have less to do, those that have stayed longest first. */
  async #balance(): Promise<void> {
    const settledAtMs = performance.now() - LEAST_STAY_MS;
    const movable = [...this.#tended]
      .filter(([, { machine }]) => isBusy(machine) && machine.count < machine.allowed.length)
      .filter(([, { machine }]) => machine.pinnedAtMs <= settledAtMs)
      .sort(([, a], [, b]) => a.machine.pinnedAtMs - b.machine.pinnedAtMs);
    if (movable.length === 0) return;
    const loads = this.#loads();
    const moves: Promise<void>[] = [];
    for (const [volume, { machine }] of movable) {
      const cpus = moves.length < MOVES_PER_LOOK ? loads.move(machine) : undefined;
      if (!cpus) continue;
      // A resize may come first.
      const move = async () => (cpus.length === machine.count ? machine.pin(cpus) : undefined);
      moves.push(this.#inTurn(volume, move));
    }
    await Promise.all(moves);
  }

  #loads(): CpuLoads {
    const machines = [...this.#tended.values()].map(({ machine }) => machine);
    return new CpuLoads(machines, this.#deps.node.siblings);
  }

  #inTurn(volume: RuntimeVolume, work: () => Promise<void>): Promise<void> {
    return this.#byVolume.run(volume.id, work).catch((err: unknown) => this.#warn(volume, err));
  }

  #warn(volume: RuntimeVolume, err: unknown): void {
    if (this.#warned.has(volume)) return;
    this.#warned.add(volume);
    log.warn({ err, podUid: volume.podUid }, 'Cannot show a sandbox its own size');
  }
}
