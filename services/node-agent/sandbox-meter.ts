import { existsSync } from 'node:fs';
import { setImmediate, setTimeout as sleep } from 'node:timers/promises';
import { log } from '../platform/telemetry/log.ts';
import type { VerbReply } from '../protocol/agent/verbs.ts';
import { CpuCgroup } from '../protocol/runtime/cpu.ts';
import { MemoryCgroup } from '../protocol/runtime/memory.ts';
import type { RuntimeVolume } from './runtime-volume/volumes.ts';

/** How long one measurement answers every caller. */
const SHARED_MS = 1000;
/** CPU use is the average since the last measurement, unless that is older than this or lacks the pod. */
const MAX_INTERVAL_MS = 15_000;
/** It is then the average over this time. */
const FIRST_INTERVAL_MS = 200;

type Measurement = VerbReply<'measureSandboxes'>;

interface Sample {
  readonly atMs: number;
  readonly cpuMs: number;
  readonly memoryBytes: number;
}

interface SandboxMeterDeps {
  readonly volumes: () => readonly RuntimeVolume[];
  /** A pod's cgroup for one controller, once the pod is up. */
  readonly cgroupOf: (
    volume: RuntimeVolume,
    controller: 'cpuacct' | 'memory',
  ) => Promise<string | undefined>;
  readonly diskBytesOf: (volume: RuntimeVolume) => number | undefined;
}

/** Measures what each sandbox's pod uses. It does nothing unless it is asked, and waits for no walk of files. */
export class SandboxMeter {
  #samples = new Map<RuntimeVolume, Sample>();
  #shared?: Promise<Measurement>;

  constructor(private readonly deps: SandboxMeterDeps) {}

  measure(): Promise<Measurement> {
    return (this.#shared ??= this.#measure().finally(() =>
      setTimeout(() => (this.#shared = undefined), SHARED_MS).unref(),
    ));
  }

  async #measure(): Promise<Measurement> {
    const volumes = this.deps.volumes();
    const oldestMs = performance.now() - MAX_INTERVAL_MS;
    const recent = new Map([...this.#samples].filter(([, { atMs }]) => atMs > oldestMs));
    const first = await this.#sampleAll(volumes.filter((volume) => !recent.has(volume)));
    if (first.size > 0) await sleep(FIRST_INTERVAL_MS);
    this.#samples = await this.#sampleAll(volumes);

    const pods: Measurement['pods'] = {};
    for (const [volume, { atMs, cpuMs, memoryBytes }] of this.#samples) {
      const before = recent.get(volume) ?? first.get(volume);
      const cores = before && Math.max(cpuMs - before.cpuMs, 0) / (atMs - before.atMs);
      pods[volume.podUid] = {
        cpuMillicores: cores && Math.round(1000 * cores),
        memoryBytes,
        diskBytes: this.deps.diskBytesOf(volume),
      };
    }
    return { pods };
  }

  async #sampleAll(volumes: readonly RuntimeVolume[]): Promise<Map<RuntimeVolume, Sample>> {
    const samples = new Map<RuntimeVolume, Sample>();
    for (const volume of volumes) {
      const sample = await this.#sample(volume).catch((err: unknown) =>
        log.debug({ err, podUid: volume.podUid }, 'Cannot measure a sandbox'),
      );
      if (sample) samples.set(volume, sample);
      // The files are read without a turn for other work, and a node may have hundreds of pods.
      await setImmediate();
    }
    return samples;
  }

  async #sample(volume: RuntimeVolume): Promise<Sample | undefined> {
    const cpuacct = await this.deps.cgroupOf(volume, 'cpuacct');
    const memory = await this.deps.cgroupOf(volume, 'memory');
    if (!cpuacct || !memory) return undefined;
    // Only v2 has both controllers in one folder.
    const cpu = new CpuCgroup(cpuacct === memory ? cpuacct : { cpu: cpuacct, cpuacct });
    const sample = {
      atMs: performance.now(),
      cpuMs: cpu.usedMs(),
      memoryBytes: new MemoryCgroup(memory).usage().usedBytes,
    };
    // A cgroup that has gone reads as zeros.
    return existsSync(memory) ? sample : undefined;
  }
}
