// A memory image: CRIU's files as it wrote them, `sandbar.json`, protection keys, and an archive of /dev/shm.
import {
  copyFile,
  link,
  mkdir,
  readdir,
  readFile,
  stat,
  unlink,
  writeFile,
} from 'node:fs/promises';
import { join } from 'node:path';
import { fromBinary, toBinary, type DescMessage, type MessageShape } from '@bufbuild/protobuf';
import pLimit from 'p-limit';
import { z } from 'zod';
import { DomainError } from '../../platform/errors.ts';
import type { Process } from '../proto/gen/criu_pb.ts';
import { Clocks } from './clocks.ts';

const RECORD_FILE = 'sandbar.json';
const RECORD_VERSION = 1;

/** Each of CRIU's files but the inventory has this number before its own. */
const COMMON_MAGIC = 0x54564319;

const FILES_AT_ONCE = 16;

/** For one of the files that the agent reads whole. The sandbox decides how large they are. */
const MAX_FILE_BYTES = 16 * 2 ** 20;
const MAX_ENTRIES = 200_000;

const tooLarge = (name: string) =>
  new DomainError('unsupported', `its processes hold too much: ${name}.img is over the limit`);

/** What a restore must know of the source, and CRIU does not record. */
const SourceRecord = z.object({
  version: z.literal(RECORD_VERSION),
  supervisorPid: z.int(),
  lastPid: z.int(),
  clocks: Clocks,
  /** The boot ID that its processes saw. Earlier releases did not record it. */
  bootId: z.uuid().optional(),
  /** What the launcher's descriptors 0, 1 and 2 were, such as `pipe:[123]`. */
  stdio: z.array(z.string()),
  /** The container's user, and how many seccomp filters all of its processes had. */
  uid: z.int(),
  gid: z.int(),
  groups: z.array(z.int()).default([]),
  filterCount: z.int(),
  /** Where other things than its root were mounted. */
  mountPoints: z.array(z.string()),
  launcherCopies: z.array(z.int()),
  pipeOwners: z.array(z.object({ pid: z.int(), fd: z.int(), uid: z.int(), gid: z.int() })),
});
export type SourceRecord = z.output<typeof SourceRecord>;

/** One of CRIU's files: magic numbers, then messages that each follow their size. */
export interface ImageFile<T> {
  readonly name: string;
  readonly magic: Buffer;
  entries: T[];
  /** What follows the messages that were read. */
  rest: Buffer;
}

/** The IDs of a saved process's threads. For a zombie, CRIU leaves the first of its list undefined. */
export const threadsOf = ({ pid, threads }: Process): number[] => [pid, ...threads.slice(1)];

/** Runs `work` for each item, a few at a time. */
export const inBatches = <T, R>(items: Iterable<T>, work: (item: T) => Promise<R>): Promise<R[]> =>
  pLimit(FILES_AT_ONCE).map(items, work);

/** The folder of a memory image. */
export class MemoryImage {
  constructor(readonly folder: string) {}

  /** A copy to edit. It shares the content of its files until they are replaced. */
  async copyTo(folder: string): Promise<MemoryImage> {
    await mkdir(folder);
    await inBatches(await readdir(this.folder), async (name) => {
      const from = this.pathOf(name);
      const to = join(folder, name);
      await link(from, to).catch((error: NodeJS.ErrnoException) => {
        if (error.code !== 'EXDEV' && error.code !== 'EMLINK') throw error;
        return copyFile(from, to);
      });
    });
    return new MemoryImage(folder);
  }

  pathOf(name: string): string {
    return join(this.folder, name);
  }

  /** Reads at most `count` messages of `<name>.img`. CRIU writes no file that would have none. */
  async read<S extends DescMessage>(
    name: string,
    schema: S,
    count = Infinity,
  ): Promise<ImageFile<MessageShape<S>>> {
    const path = this.pathOf(`${name}.img`);
    const found = await stat(path).catch((error) => {
      if (error.code !== 'ENOENT') throw error;
    });
    if (found && found.size > MAX_FILE_BYTES) throw tooLarge(name);
    const bytes = found ? await readFile(path) : Buffer.alloc(4);
    const start = bytes.readUInt32LE() === COMMON_MAGIC ? 8 : 4;
    const entries: MessageShape<S>[] = [];
    let offset = start;
    while (offset < bytes.length && entries.length < count) {
      if (entries.length === MAX_ENTRIES) throw tooLarge(name);
      const end = offset + 4 + bytes.readUInt32LE(offset);
      entries.push(fromBinary(schema, bytes.subarray(offset + 4, end)));
      offset = end;
    }
    return { name, magic: bytes.subarray(0, start), entries, rest: bytes.subarray(offset) };
  }

  /** Reads a file that starts with one message. */
  async readOne<S extends DescMessage>(name: string, schema: S) {
    const file = await this.read(name, schema, 1);
    const [entry] = file.entries;
    if (!entry) throw new DomainError('unsupported', `the memory image lacks ${name}.img`);
    return { file, entry };
  }

  async replace<S extends DescMessage>(schema: S, file: ImageFile<MessageShape<S>>): Promise<void> {
    const framed = file.entries.flatMap((entry) => {
      const bytes = toBinary(schema, entry);
      const size = Buffer.alloc(4);
      size.writeUInt32LE(bytes.length);
      return [size, bytes];
    });
    const path = this.pathOf(`${file.name}.img`);
    await unlink(path);
    await writeFile(path, Buffer.concat([file.magic, ...framed, file.rest]));
  }

  async readRecord(): Promise<SourceRecord> {
    const text = await readFile(this.pathOf(RECORD_FILE), 'utf8');
    const { data } = SourceRecord.safeParse(JSON.parse(text));
    if (!data) throw new DomainError('unsupported', 'a later release of Sandbar saved the memory');
    return data;
  }

  writeRecord(record: Omit<SourceRecord, 'version'>): Promise<void> {
    const text = JSON.stringify({ version: RECORD_VERSION, ...record });
    return writeFile(this.pathOf(RECORD_FILE), text);
  }
}
