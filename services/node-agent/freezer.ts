import { existsSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import pLimit from 'p-limit';
import { DomainError } from '../platform/errors.ts';
import { log } from '../platform/telemetry/log.ts';
import { FreezerCgroup } from './cgroups.ts';
import { FrozenContainer } from './drivers/runc/frozen-container.ts';
import { usesFuse } from './nesting/fuse.ts';
import { setMark } from './nonblocking-files.ts';
import type { RuntimeVolume } from './runtime-volume/volumes.ts';
import { replaceJsonFile } from './json-file.ts';

/** How often a frozen sandbox is checked for new processes, and for the end of its launcher. */
const CHECK_INTERVAL_MS = 500;

/** Freezes and thaws this node's sandboxes. */
export class Freezer {
  readonly #sandboxes = new WeakMap<RuntimeVolume, SandboxFreezer>();

  constructor(
    private readonly findContainers: (volume: RuntimeVolume) => Promise<FrozenContainer[]>,
    /** Waits until what an earlier agent has lent a sandbox's cgroups to is done with them. */
    private readonly awaitEarlierLoan: (volume: RuntimeVolume) => Promise<void> = async () => {},
  ) {}

  /** Ends every freeze but those of paused sandboxes: for the agent's start, and its stop. */
  async thawUnlessPaused(volumes: Iterable<RuntimeVolume>): Promise<void> {
    for (const volume of volumes) {
      await this.#of(volume)
        .thawUnlessPaused()
        .catch((err: unknown) => log.error({ err, pod: volume.podUid }, 'Cannot thaw a sandbox'));
    }
  }

  /** Pauses the sandbox, until `thaw`. */
  freeze(volume: RuntimeVolume): Promise<void> {
    return this.#of(volume).pause();
  }

  /** Resumes a paused sandbox, and aborts the work of `whileFrozen` on it. */
  thaw(volume: RuntimeVolume): Promise<void> {
    return this.#of(volume).resume();
  }

  isPaused(volume: RuntimeVolume): boolean {
    return markedPaused(volume);
  }

  /**
   * Holds the sandbox still for `work`, and leaves it frozen afterwards only if it is paused then.
   * If it is resumed or ends meanwhile, `signal` fires, and this rejects whatever `work` returns.
   * With `onlyIfPaused`, work that comes too late for a pause never holds up the running sandbox.
   */
  async whileFrozen<T>(
    volume: RuntimeVolume,
    work: (signal: AbortSignal) => Promise<T>,
    { onlyIfPaused = false } = {},
  ): Promise<T> {
    const sandbox = this.#of(volume);
    const hold = new AbortController();
    if (!(await sandbox.hold(hold, onlyIfPaused))) {
      throw new DomainError('conflict', 'the sandbox is not paused');
    }
    try {
      const result = await work(hold.signal);
      hold.signal.throwIfAborted();
      return result;
    } catch (error) {
      throw hold.signal.aborted ? hold.signal.reason : error;
    } finally {
      await sandbox.release(hold);
    }
  }

  /**
   * Lends a frozen sandbox's cgroups to `work`, which thaws and freezes them by itself, as CRIU does.
   * All else waits for its end, and a thaw fires `signal` to hasten that.
   */
  lend<T>(volume: RuntimeVolume, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    return this.#of(volume).lend(work);
  }

  #of(volume: RuntimeVolume): SandboxFreezer {
    let sandbox = this.#sandboxes.get(volume);
    if (!sandbox) {
      sandbox = new SandboxFreezer(volume, () => this.findContainers(volume));
      sandbox.awaitFirst(() => this.awaitEarlierLoan(volume));
      this.#sandboxes.set(volume, sandbox);
    }
    return sandbox;
  }
}

/** One sandbox, which is frozen while it is paused or some work holds it. Changes take turns. */
class SandboxFreezer {
  readonly #oneAtATime = pLimit(1);
  readonly #holds = new Set<AbortController>();
  readonly #loans = new Set<AbortController>();
  readonly #options = { usesFuse: () => usesFuse(this.volume) };
  #frozen?: FrozenContainer[];
  #checkTimer?: NodeJS.Timeout;

  constructor(
    private readonly volume: RuntimeVolume,
    private readonly findContainers: () => Promise<FrozenContainer[]>,
  ) {}

  /** Makes all changes wait for `earlier`. */
  awaitFirst(earlier: () => Promise<void>): void {
    this.#inBackground(earlier);
  }

  thawUnlessPaused(): Promise<void> {
    this.#recallLoans('the node agent is stopping');
    return this.#oneAtATime(async () => {
      this.#frozen ??= markedFrozen(this.volume);
      if (!markedPaused(this.volume)) return this.#thaw('the node agent is stopping');
      // The last agent may have died during the moment in which a whole container is frozen.
      this.#scheduleCheck();
      for (const container of this.#frozen ?? []) await container.freeze(this.#options);
    });
  }

  pause(): Promise<void> {
    return this.#oneAtATime(async () => {
      await this.#freeze();
      markPaused(this.volume);
    });
  }

  resume(): Promise<void> {
    if (markedPaused(this.volume)) this.#recallLoans('the sandbox was resumed');
    return this.#oneAtATime(async () => {
      // With no pause and no hold, this finishes a thaw that failed halfway.
      if (markedPaused(this.volume) || this.#holds.size === 0) {
        await this.#thaw('the sandbox was resumed');
      }
    });
  }

  /**
   * Freezes the sandbox until `release`. A thaw before that aborts `hold`. False if `onlyIfPaused`
   * rules it out.
   */
  hold(hold: AbortController, onlyIfPaused: boolean): Promise<boolean> {
    return this.#oneAtATime(async () => {
      if (onlyIfPaused && !markedPaused(this.volume)) return false;
      await this.#freeze();
      this.#holds.add(hold);
      return true;
    });
  }

  release(hold: AbortController): Promise<void> {
    return this.#oneAtATime(async () => {
      const wasLast = this.#holds.delete(hold) && this.#holds.size === 0;
      if (wasLast && !markedPaused(this.volume)) await this.#thaw();
    });
  }

  lend<T>(work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const loan = new AbortController();
    this.#loans.add(loan);
    return this.#oneAtATime(async () => {
      loan.signal.throwIfAborted();
      const containers = this.#frozen;
      if (!containers) throw new DomainError('conflict', 'the sandbox is not frozen');
      try {
        return await work(loan.signal);
      } finally {
        for (const container of containers) await container.refreeze(this.#options);
      }
    }).finally(() => this.#loans.delete(loan));
  }

  #recallLoans(cause: string): void {
    for (const loan of this.#loans) loan.abort(new DomainError('conflict', cause));
  }

  async #freeze(): Promise<void> {
    await this.#check();
    if (this.#frozen) return;
    const containers = await this.findContainers();
    markFrozen(this.volume, containers);
    this.#frozen = containers;
    this.#scheduleCheck();
    try {
      for (const container of containers) await container.freeze(this.#options);
    } catch (error) {
      await this.#thaw();
      throw error;
    }
  }

  async #thaw(cause = 'the sandbox was thawed'): Promise<void> {
    for (const hold of this.#holds) hold.abort(new DomainError('conflict', cause));
    this.#holds.clear();
    unmark(this.volume, 'paused');
    const containers = this.#frozen ?? [];
    for (const container of containers) await container.thaw();
    unmark(this.volume, 'frozen');
    this.#frozen = undefined;
    clearTimeout(this.#checkTimer);
    // Moving processes takes the kernel some milliseconds, which the caller need not wait for.
    this.#inBackground(async () => {
      if (!this.#frozen) for (const container of containers) await container.tidy();
    });
  }

  /** Thaws a sandbox whose launcher has ended, and freezes new processes in any other. */
  async #check(): Promise<void> {
    const containers = this.#frozen ?? [];
    if ((await Promise.all(containers.map((each) => each.lostLauncher()))).includes(true)) {
      // A paused sandbox does not wake to handle its stop signal, and its sidecars get no grace period.
      if (markedPaused(this.volume)) for (const container of containers) await container.kill();
      return this.#thaw('the sandbox ended');
    }
    for (const container of containers)
      if (await container.hasStrays()) await container.freeze(this.#options);
  }

  #scheduleCheck(): void {
    clearTimeout(this.#checkTimer);
    const check = () => this.#check().finally(() => this.#frozen && this.#scheduleCheck());
    this.#checkTimer = setTimeout(() => this.#inBackground(check), CHECK_INTERVAL_MS).unref();
  }

  #inBackground(work: () => Promise<unknown>): void {
    this.#oneAtATime(work).catch((err: unknown) =>
      log.warn({ err, pod: this.volume.podUid }, "Cannot update a sandbox's cgroups"),
    );
  }
}

// Two files in the runtime volume, which the sandbox can read but not change. The launcher has the
// same names. `frozen` makes probes pass, and tells the next agent what to thaw. `paused` says that
// the freeze lasts until a `thaw`.

const RECORD_VERSION = 1;

interface FrozenRecord {
  readonly containers: { cgroup: Pick<FreezerCgroup, 'version' | 'path'>; launcher?: number }[];
}

function markFrozen({ path }: RuntimeVolume, containers: readonly FrozenContainer[]): void {
  const file = join(path, 'frozen');
  replaceJsonFile(file, { version: RECORD_VERSION, containers });
}

function markedFrozen({ path }: RuntimeVolume): FrozenContainer[] | undefined {
  const file = join(path, 'frozen');
  if (!existsSync(file)) return undefined;
  const { containers }: FrozenRecord = JSON.parse(readFileSync(file, 'utf8'));
  return containers.map(
    ({ cgroup, launcher }) =>
      new FrozenContainer(new FreezerCgroup(cgroup.version, cgroup.path), launcher),
  );
}

const markPaused = ({ path }: RuntimeVolume): void => setMark(join(path, 'paused'));

const markedPaused = ({ path }: RuntimeVolume): boolean => existsSync(join(path, 'paused'));

const unmark = ({ path }: RuntimeVolume, mark: 'frozen' | 'paused'): void =>
  rmSync(join(path, mark), { force: true });
