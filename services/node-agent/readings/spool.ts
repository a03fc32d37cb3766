import { mkdir, readdir, readFile, rename, rm, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { DAY_MS } from '../../platform/duration.ts';
import { log } from '../../platform/telemetry/log.ts';
import { MAX_COLLECTED_PODS, type VerbReply } from '../../protocol/agent/verbs.ts';

/** With `MAX_PACKED_BYTES` for each, this bounds the folder. */
const MAX_PODS = 4000;
/** A reply of this size, and one pod more, is within what the controller reads. */
const REPLY_CHARS = 700_000;
const DRAFT = '.draft';

/** The readings of pods that are gone, on the node's disk until the controller has stored them. */
export class ReadingsSpool {
  private constructor(
    private readonly folder: string,
    /** When each pod's file was written, oldest first. */
    private readonly writtenMs: Map<string, number>,
  ) {}

  static async open(folder: string): Promise<ReadingsSpool> {
    await mkdir(folder, { recursive: true, mode: 0o700 });
    const found: [string, number][] = [];
    for (const name of await readdir(folder)) {
      if (name.endsWith(DRAFT)) await rm(join(folder, name));
      else found.push([name, (await stat(join(folder, name))).mtimeMs]);
    }
    return new ReadingsSpool(folder, new Map(found.sort((a, b) => a[1] - b[1])));
  }

  /** Adds a pod's, and drops those that have waited for a day or are too many. */
  async add(podUid: string, packed: string, now: number): Promise<void> {
    const path = join(this.folder, podUid);
    await writeFile(path + DRAFT, Buffer.from(packed, 'base64'));
    await rename(path + DRAFT, path);
    this.writtenMs.set(podUid, now);
    for (const [oldest, writtenMs] of this.writtenMs) {
      if (this.writtenMs.size <= MAX_PODS && writtenMs > now - DAY_MS) break;
      log.warn(
        { podUid: oldest },
        "Dropped a pod's last logs, which the controller has not stored",
      );
      await this.#remove(oldest);
    }
  }

  async get(podUid: string): Promise<string | undefined> {
    if (!this.writtenMs.has(podUid)) return undefined;
    return readFile(join(this.folder, podUid), 'base64').catch(() => undefined);
  }

  /** Removes those that are `stored`, and gives the oldest of the rest. */
  async collect(stored: readonly string[]): Promise<VerbReply<'collectReadings'>> {
    for (const podUid of stored) await this.#remove(podUid);
    const pods = [];
    let size = 0;
    for (const uid of this.writtenMs.keys()) {
      if (size > REPLY_CHARS || pods.length === MAX_COLLECTED_PODS) return { pods, hasMore: true };
      const packed = await this.get(uid);
      if (packed) pods.push({ uid, packed });
      else await this.#remove(uid);
      size += packed?.length ?? 0;
    }
    return { pods, hasMore: false };
  }

  async #remove(podUid: string): Promise<void> {
    if (this.writtenMs.delete(podUid)) await rm(join(this.folder, podUid), { force: true });
  }
}
