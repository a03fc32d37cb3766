// Which of a node's CPUs each sandbox runs on. Many programs count CPUs by their affinity, so a sandbox
// has as many as its limit. The kernel cannot balance such threads, so these rules do.

/** The kernel's list of CPUs, such as `0-3,8`. */
export function parseCpuList(list: string): number[] {
  return [...list.matchAll(/(\d+)(?:-(\d+))?/g)].flatMap(([, first, last = first]) =>
    Array.from({ length: Number(last) - Number(first) + 1 }, (_, index) => Number(first) + index),
  );
}

/** A sandbox, as far as its place goes. */
export interface Tenant {
  /** The CPUs that it may be given, and how many of them it should have. */
  readonly allowed: readonly number[];
  readonly count: number;
  /** The CPUs that it has. */
  readonly cpus: readonly number[];
  /** How many CPUs' worth of time it has lately used. */
  readonly use: number;
}

/** Below this use a sandbox is idle: its runtime alone takes a little. */
const IDLE_USE = 0.02;
/** What an idle sandbox weighs, so that those are spread too. */
const IDLE_WEIGHT = 0.005;
/** How much a CPU is slowed by work on another thread of its core. */
const SIBLING_SHARE = 0.3;
/** A move costs a process, and the sandbox's caches. */
const LEAST_GAIN = 0.05;

export const isBusy = ({ use }: Tenant): boolean => use >= IDLE_USE;

/**
 * What a sandbox puts on each of its CPUs. Its use understates what it wants where it has to share: five
 * on one CPU use no more than one alone. The root makes the five weigh more.
 */
const weightOf = (tenant: Tenant): number =>
  isBusy(tenant) ? Math.sqrt(Math.min(tenant.use / tenant.count, 1)) : IDLE_WEIGHT;

/** Whether a sandbox has the right number of CPUs, and only such as it may have. */
export const isPlaced = ({ allowed, count, cpus }: Tenant): boolean =>
  cpus.length === count && cpus.every((cpu) => allowed.includes(cpu));

/** The load that sandboxes put on each CPU. The kernel moves all other work out of their way. */
export class CpuLoads {
  readonly #loads = new Map<number, number>();

  constructor(
    tenants: Iterable<Tenant>,
    /** The other threads of each CPU's core. */
    private readonly siblings: ReadonlyMap<number, readonly number[]> = new Map(),
  ) {
    for (const tenant of tenants) this.#add(tenant, tenant.cpus, 1);
  }

  /**
   * The CPUs that one of the tenants should move to, or undefined if it should stay. From then on it
   * counts as being there.
   */
  move(tenant: Tenant): number[] | undefined {
    const { allowed, count, cpus } = tenant;
    this.#add(tenant, cpus, -1);
    const costs = new Map(allowed.map((cpu) => [cpu, this.#costOf(cpu)]));
    const costOf = (cpu: number) => costs.get(cpu) ?? 0;
    const meanCost = (some: readonly number[]) =>
      some.reduce((sum, cpu) => sum + costOf(cpu), 0) / count;
    const best = allowed.toSorted((a, b) => costOf(a) - costOf(b)).slice(0, count);
    const gain = (meanCost(cpus) - meanCost(best)) * weightOf(tenant);
    const stays = isPlaced(tenant) && gain < LEAST_GAIN;
    this.#add(tenant, stays ? cpus : best, 1);
    return stays ? undefined : best.sort((a, b) => a - b);
  }

  #costOf(cpu: number): number {
    const loadOf = (each: number) => this.#loads.get(each) ?? 0;
    const siblings = this.siblings.get(cpu) ?? [];
    return siblings.reduce((sum, each) => sum + SIBLING_SHARE * loadOf(each), loadOf(cpu));
  }

  #add(tenant: Tenant, cpus: readonly number[], sign: 1 | -1): void {
    // One that has every CPU loads them all alike.
    if (cpus.length >= tenant.allowed.length) return;
    const weight = sign * weightOf(tenant);
    for (const cpu of cpus) this.#loads.set(cpu, (this.#loads.get(cpu) ?? 0) + weight);
  }
}
