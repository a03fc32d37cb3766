import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { V1PodSpec } from '@kubernetes/client-node';
import pLimit from 'p-limit';
import type { ForcedPauseReason } from '../../../crds/pause.ts';
import { diskLimitOf } from '../../domain/sandbox/agent-limits.ts';
import { mainContainerOf } from '../../domain/sandbox/pod.ts';
import type { Pod } from '../../platform/kube/resources.ts';
import { log } from '../../platform/telemetry/log.ts';
import { DISK_FILE, type DiskUse } from '../../protocol/runtime/layout.ts';
import type { Freezer } from '../freezer.ts';
import type { RuntimeVolume } from '../runtime-volume/volumes.ts';
import {
  gaugesOf,
  measurePod,
  totalOf,
  type DiskGauge,
  type DiskUseDeps,
  type PodDiskUse,
} from './disk-use.ts';
import type { ForcedPauses } from './forced-pauses.ts';
import type { DiskAmount, NodeDisks } from './node-disks.ts';
import { replaceJsonFile } from '../json-file.ts';

const LOOK_MS = 250;
/** How often a sandbox is measured whatever the node's growth, which others' deletes can hide. */
const ROUTINE_MS = 25_000;
/** How much less often one is measured that stays paused, and only while someone looks. */
const PAUSED_RECOUNT_MS = 300_000;
const RETRY_MS = 2000;
const PARALLEL_WALKS = 4;
/** A tree with more than this takes seconds to walk. */
const MANY_INODES = 100_000;
/** The least that a sandbox may add after a pause at a limit. Deleting files takes some writes too. */
const LEAST_ROOM: DiskAmount = { bytes: 16 * 2 ** 20, inodes: 1000 };
const NOTHING: PodDiskUse = { containers: new Map(), emptyDirs: new Map() };

/**
 * When a sandbox is paused: at a limit, and again only if it then adds a tenth of that limit. In between
 * its owner has the time to delete files.
 */
export class DiskCeilings {
  /** By gauge, for those that have passed their limit. */
  readonly #raised = new Map<string, number>();

  /** Why a sandbox with this use has to be paused, if it has to. */
  judge(gauges: readonly DiskGauge[]): ForcedPauseReason | undefined {
    for (const { name, used, limit } of gauges) if (used <= limit) this.#raised.delete(name);
    const over = gauges.filter((gauge) => this.roomIn(gauge) < 0);
    if (over.length === 0) return undefined;
    if (over.some(({ name }) => this.#raised.has(name))) return 'disk_overrun';
    return over.some(({ unit }) => unit === 'bytes') ? 'disk_limit' : 'inode_limit';
  }

  /** Gives room beyond each limit that has been passed. */
  raise(gauges: readonly DiskGauge[]): void {
    for (const { name, unit, used, limit } of gauges) {
      if (used > limit) this.#raised.set(name, used + Math.max(limit / 10, LEAST_ROOM[unit]));
    }
  }

  roomIn({ name, used, limit }: DiskGauge): number {
    return (this.#raised.get(name) ?? limit) - used;
  }
}

/** Bounds the walks that run at once. Large trees have a queue of their own, so that they hold up no other sandbox's limit. */
export class WalkQueues {
  readonly #small = pLimit(PARALLEL_WALKS);
  readonly #large = pLimit(PARALLEL_WALKS);

  /** Runs a walk in its turn. `inodes` is what the last one found. */
  run<T>(inodes: number, walk: () => Promise<T>): Promise<T> {
    return (inodes > MANY_INODES ? this.#large : this.#small)(walk);
  }
}

interface Watched {
  readonly ceilings: DiskCeilings;
  use: PodDiskUse;
  /** Whether it may have begun over a limit: with restored files, or under the last agent. */
  hasInheritedUse: boolean;
  /** Whether it was paused when it was last measured. */
  wasPaused?: boolean;
  /** The node's growth at which it could pass a limit. */
  suspectAt: DiskAmount;
  notBeforeMs: number;
  routineAtMs: number;
  measuring?: Promise<void>;
}

interface DiskGuardDeps extends DiskUseDeps {
  readonly nodeDisks: NodeDisks;
  readonly pauses: ForcedPauses;
  readonly freezer: Pick<Freezer, 'isPaused'>;
  readonly podOf: (podUid: string) => Pod | undefined;
}

/**
 * Has a sandbox paused at its limits on disk and inodes, and tells its runtime what it uses. A walk of
 * its files is costly, and a look at the node's free space is not. So it is measured as soon as the
 * node has grown by as much as the sandbox had left.
 */
export class DiskGuard {
  readonly #sandboxes = new WeakMap<RuntimeVolume, Watched>();
  readonly #walks = new WalkQueues();
  #free?: DiskAmount;
  /** All that the node's disks have grown by. What is freed does not count against it. */
  #growth: DiskAmount = { bytes: 0, inodes: 0 };

  constructor(private readonly deps: DiskGuardDeps) {}

  /** Takes up a sandbox that is about to start, so that its first sample has its limit. */
  begin(volume: RuntimeVolume): void {
    const spec = this.deps.podOf(volume.podUid)?.spec;
    if (!spec || existsSync(join(volume.path, DISK_FILE))) return;
    publish(volume, spec, NOTHING);
    const watched = this.#of(volume);
    watched.hasInheritedUse = !!volume.restore;
    if (!volume.restore) this.#plan(watched, gaugesOf(spec, NOTHING), this.#growth, 0);
    watched.notBeforeMs = performance.now() + LOOK_MS;
  }

  /** Measures a sandbox now. One that cannot be measured has its last figures. */
  async measure(volume: RuntimeVolume): Promise<DiskAmount> {
    const watched = this.#of(volume);
    await (watched.measuring ??= this.#check(volume, watched)
      .catch((err: unknown) => {
        watched.notBeforeMs = performance.now() + RETRY_MS;
        log.warn({ err, podUid: volume.podUid }, "Cannot check a sandbox's disk");
      })
      .finally(() => (watched.measuring = undefined)));
    return { bytes: totalOf(watched.use, 'bytes'), inodes: totalOf(watched.use, 'inodes') };
  }

  /**
   * What a sandbox had on the disk when it was last measured, if it has been. For one that is new, or
   * paused and so left out of the routine, this starts a walk that a later call profits from.
   */
  lastBytesOf(volume: RuntimeVolume): number | undefined {
    const { use, wasPaused, routineAtMs, notBeforeMs } = this.#of(volume);
    const now = performance.now();
    const isDue = use === NOTHING || now >= routineAtMs + (wasPaused ? PAUSED_RECOUNT_MS : 0);
    if (isDue && now >= notBeforeMs) void this.measure(volume);
    return use === NOTHING ? undefined : totalOf(use, 'bytes');
  }

  /** Watches the sandboxes until `signal` fires. */
  async run(volumes: () => readonly RuntimeVolume[], signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      const hasLooked = await this.#followGrowth().then(
        () => true,
        (err: unknown) => log.warn({ err }, "Cannot read the node's free disk space"),
      );
      const now = performance.now();
      for (const volume of volumes()) {
        const { measuring, notBeforeMs, routineAtMs, suspectAt } = this.#of(volume);
        const { bytes, inodes } = this.#growth;
        // A node may hold many paused sandboxes for days, and their files hardly change.
        const isRoutine = now >= routineAtMs && !this.deps.freezer.isPaused(volume);
        const isDue = isRoutine || bytes > suspectAt.bytes || inodes > suspectAt.inodes;
        if (isDue && !measuring && now >= notBeforeMs) void this.measure(volume);
      }
      await sleep(hasLooked ? LOOK_MS : RETRY_MS, null, { ref: false });
    }
  }

  async #followGrowth(): Promise<void> {
    const supplies = await this.deps.nodeDisks.supplies();
    const freeOf = (unit: keyof DiskAmount) =>
      supplies.reduce((sum, each) => sum + each[unit].free, 0);
    const free = { bytes: freeOf('bytes'), inodes: freeOf('inodes') };
    const grown = (unit: keyof DiskAmount) =>
      this.#growth[unit] + Math.max((this.#free ?? free)[unit] - free[unit], 0);
    this.#growth = { bytes: grown('bytes'), inodes: grown('inodes') };
    this.#free = free;
  }

  #of(volume: RuntimeVolume): Watched {
    const watched = this.#sandboxes.get(volume) ?? {
      ceilings: new DiskCeilings(),
      use: NOTHING,
      hasInheritedUse: true,
      suspectAt: this.#growth,
      // A new pod has no container yet.
      notBeforeMs: performance.now() + RETRY_MS,
      routineAtMs: 0,
    };
    this.#sandboxes.set(volume, watched);
    return watched;
  }

  async #check(volume: RuntimeVolume, watched: Watched): Promise<void> {
    const { pauses, podOf } = this.deps;
    const pod = podOf(volume.podUid);
    const growth = this.#growth;
    const startMs = performance.now();
    watched.notBeforeMs = startMs + RETRY_MS;
    if (!pod || pod.metadata.deletionTimestamp) return;
    watched.wasPaused = this.deps.freezer.isPaused(volume);
    const walk = async () => {
      const use = await this.#walks.run(totalOf(watched.use, 'inodes'), () =>
        measurePod(this.deps, volume, pod.spec),
      );
      watched.use = use ?? watched.use;
      return use && gaugesOf(pod.spec, use);
    };

    let gauges = await walk();
    if (!gauges) return;
    const tookMs = performance.now() - startMs;
    if (watched.hasInheritedUse) watched.ceilings.raise(gauges);
    watched.hasInheritedUse = false;
    const reason = watched.ceilings.judge(gauges);
    if (reason) {
      await pauses.demand(volume, reason);
      // Only now do its files stand still.
      gauges = (await walk()) ?? gauges;
      watched.ceilings.raise(gauges);
    }
    publish(volume, pod.spec, watched.use);
    this.#plan(watched, gauges, growth, tookMs);
  }

  /** Sets when a sandbox is measured next. `growth` is the node's from before the last walk. */
  #plan(watched: Watched, gauges: readonly DiskGauge[], growth: DiskAmount, tookMs: number): void {
    const suspectAt = (unit: keyof DiskAmount) => {
      const rooms = gauges
        .filter((each) => each.unit === unit)
        .map((each) => watched.ceilings.roomIn(each));
      return growth[unit] + Math.min(...rooms);
    };
    watched.suspectAt = { bytes: suspectAt('bytes'), inodes: suspectAt('inodes') };
    watched.notBeforeMs = performance.now() + tookMs;
    watched.routineAtMs = performance.now() + ROUTINE_MS;
  }
}

/** Tells a sandbox's runtime how much of its disk limit it uses. From inside, only the node's disk shows. */
function publish(
  { podUid, container, path }: RuntimeVolume,
  spec: V1PodSpec,
  use: PodDiskUse,
): void {
  const own = [use.containers.get(container), ...use.emptyDirs.values()];
  const told: DiskUse = {
    version: 1,
    usedBytes: own.reduce((sum, each) => sum + (each?.bytes ?? 0), 0),
    limitBytes: diskLimitOf(spec, mainContainerOf(spec)) || undefined,
  };
  const file = join(path, DISK_FILE);
  try {
    replaceJsonFile(file, told, 0o644);
  } catch (err) {
    log.debug({ err, podUid }, 'Cannot tell a sandbox its use of the disk');
  }
}
