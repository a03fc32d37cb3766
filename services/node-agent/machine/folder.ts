// The files that stand in for the kernel's in one sandbox. They are plain files in its runtime volume,
// so a sandbox reads on while the agent is away.
import { constants } from 'node:fs';
import { mkdir, open } from 'node:fs/promises';
import { join } from 'node:path';
import { z } from 'zod';
import { replaceJsonFile } from '../json-file.ts';
import { readNow } from '../nonblocking-files.ts';
import type { RuntimeVolume } from '../runtime-volume/volumes.ts';
import { BOOT_ID_PATH } from './node.ts';

/** Where a sandbox has each file. */
const TARGETS = {
  cpuinfo: '/proc/cpuinfo',
  meminfo: '/proc/meminfo',
  stat: '/proc/stat',
  boot_id: BOOT_ID_PATH,
  online: '/sys/devices/system/cpu/online',
} as const;
type FileName = keyof typeof TARGETS;

const RECORD_VERSION = 1;

/** What tells one boot of a sandbox from another. */
export const Boot = z.object({
  id: z.string(),
  /** How far its uptime is ahead of the node's. */
  uptimeOffsetMs: z.number(),
});
export type Boot = z.output<typeof Boot>;

/** What the next agent needs to go on with a container. */
const MachineRecord = z.object({
  containerId: z.string(),
  /** The node's PID of its launcher. */
  pid: z.int(),
  /** The node's path of its /dev/shm, unless that is a volume or the node's own. */
  shm: z.string().optional(),
  boot: Boot,
});
export type MachineRecord = z.output<typeof MachineRecord>;
const StoredRecord = MachineRecord.extend({ version: z.literal(RECORD_VERSION) });

// Root in a sandbox can take a lease on a file, and a plain open would wait for that.
const OVERWRITE =
  constants.O_WRONLY | constants.O_CREAT | constants.O_NONBLOCK | constants.O_NOFOLLOW;

/** One sandbox's files, and its record. */
export class MachineFolder {
  readonly #path: string;
  readonly #written = new Map<FileName, string>();

  constructor({ path }: RuntimeVolume) {
    this.#path = join(path, 'machine');
  }

  /** Each file's path on the node, followed by its path in the sandbox. */
  get mounts(): string[] {
    return Object.entries(TARGETS).flatMap(([name, target]) => [join(this.#path, name), target]);
  }

  async create(): Promise<void> {
    await mkdir(this.#path, { recursive: true });
  }

  /** Overwrites a file in place, since a mount holds on to the file and not to its name. */
  async write(name: FileName, text: string): Promise<void> {
    const last = this.#written.get(name);
    if (text === last) return;
    this.#written.delete(name);
    const file = await open(join(this.#path, name), OVERWRITE, 0o444);
    try {
      const { bytesWritten } = await file.write(text, 0);
      if (last === undefined || text.length < last.length) await file.truncate(bytesWritten);
      this.#written.set(name, text);
    } finally {
      await file.close();
    }
  }

  /** Undefined for a pod that has yet to start, or that an earlier release started. */
  readRecord(): MachineRecord | undefined {
    const text = readNow(join(this.#path, 'record.json')) ?? '';
    try {
      return StoredRecord.parse(JSON.parse(text));
    } catch {
      return undefined;
    }
  }

  writeRecord(record: MachineRecord): void {
    replaceJsonFile(join(this.#path, 'record.json'), { ...record, version: RECORD_VERSION }, 0o600);
  }
}
