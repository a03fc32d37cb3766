import { basename, join } from 'node:path';
import { Counter } from 'prom-client';
import { OUT_OF_MEMORY } from '../../domain/events/event.ts';
import { log } from '../../platform/telemetry/log.ts';
import { describeOomKill, type MemoryCgroup } from '../../protocol/runtime/memory.ts';
import { readNow } from '../nonblocking-files.ts';
import type { RuntimeVolume } from '../runtime-volume/volumes.ts';
import type { SandboxWarning } from '../sandbox-events.ts';
import { replaceJsonFile } from '../json-file.ts';

/**
 * The least time between a sandbox's Events, since it can run out of memory as often as it likes.
 * Kills in between are told together.
 */
const EVENT_INTERVAL_MS = 30_000;

/**
 * The file that tells the next agent which kills were announced. It is in the runtime volume, which
 * the sandbox cannot change.
 */
const TOLD_FILE = 'oom-kills.json';

const killsTotal = new Counter({
  name: 'sandbar_agent_oom_kills_total',
  help: 'Processes in sandboxes that the kernel killed for lack of memory',
});

interface Count {
  /** The name of the container's cgroup. */
  readonly container: string;
  readonly kills: number;
}

/** The kills for lack of memory that one Event tells of. */
export interface OomKills {
  readonly count: number;
  readonly lastAtMs: number;
  readonly limitBytes: number;
}

type Announce = (kills: OomKills) => Promise<unknown>;

/** Follows the kernel's count of kills in one sandbox, and announces each once, at a bounded rate. */
export class OomKillCounter {
  readonly #toldFile: string;
  #seen: Count = { container: '', kills: 0 };
  #untold?: OomKills;
  #quietUntilMs = 0;

  constructor(
    private readonly volume: RuntimeVolume,
    private readonly announce: Announce,
  ) {
    this.#toldFile = join(volume.path, TOLD_FILE);
    try {
      this.#seen = JSON.parse(readNow(this.#toldFile) ?? '');
    } catch {
      // Nothing was told yet, or the node crashed, and its containers count from 0 again.
    }
  }

  /** Reads the count, and announces new kills if it is time. Does not reject. */
  async poll(cgroup: MemoryCgroup, nowMs: number): Promise<void> {
    const current = { container: basename(cgroup.folder), kills: cgroup.oomKills() };
    const count =
      current.kills - (current.container === this.#seen.container ? this.#seen.kills : 0);
    if (count > 0) {
      this.#seen = current;
      killsTotal.inc(count);
      this.#addUntold({ count, lastAtMs: nowMs, limitBytes: cgroup.limitBytes() });
    }
    if (!this.#untold || nowMs < this.#quietUntilMs) return;
    this.#quietUntilMs = nowMs + EVENT_INTERVAL_MS;
    await this.flush();
  }

  /** Announces what is waiting. Does not reject. */
  async flush(): Promise<void> {
    const { podUid } = this.volume;
    const kills = this.#untold;
    const told = this.#seen;
    if (!kills) return;
    this.#untold = undefined;
    try {
      await this.announce(kills);
    } catch (err) {
      this.#addUntold(kills);
      return log.warn({ err, podUid }, 'Cannot record that a sandbox ran out of memory');
    }
    log.info({ podUid, kills: kills.count }, 'A sandbox ran out of memory');
    try {
      replaceJsonFile(this.#toldFile, { ...told, version: 1 });
    } catch (err) {
      log.debug({ err, podUid }, 'Cannot note which kills were told');
    }
  }

  #addUntold(kills: OomKills): void {
    const waiting = this.#untold;
    const newer = waiting && waiting.lastAtMs > kills.lastAtMs ? waiting : kills;
    this.#untold = { ...newer, count: kills.count + (waiting?.count ?? 0) };
  }
}

/** The Kubernetes Event that tells of some kills. */
export const oomWarning = ({ count, lastAtMs, limitBytes }: OomKills): SandboxWarning => ({
  reason: OUT_OF_MEMORY,
  message: describeOomKill('a process', limitBytes),
  count,
  atMs: lastAtMs,
});
