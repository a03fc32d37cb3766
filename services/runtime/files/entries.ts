import { constants, type Stats } from 'node:fs';
import { lstat, opendir, readlink, realpath, stat } from 'node:fs/promises';
import { basename } from 'node:path';
import { create } from '@bufbuild/protobuf';
import { timestampFromMs } from '@bufbuild/protobuf/wkt';
import { EntrySchema, FileType, type Entry } from '../../protocol/proto/gen/filesystem_pb.ts';
import { readGroups, userNames } from '../accounts.ts';
import { ignoreMissingPath, RuntimeError } from '../errors.ts';
import { RUNTIME_LIMITS } from '../limits.ts';
import { pathNotFound, requireDirectory } from './directories.ts';
import { readMetadata } from './metadata.ts';

const KINDS: Record<number, string> = {
  [constants.S_IFDIR]: 'd',
  [constants.S_IFLNK]: 'L',
  [constants.S_IFIFO]: 'p',
  [constants.S_IFSOCK]: 'S',
  [constants.S_IFBLK]: 'D',
  [constants.S_IFCHR]: 'Dc',
};

const letters = (alphabet: string, bits: number, unset: string) =>
  [...alphabet].map((letter, i) => ((bits >> (alphabet.length - 1 - i)) & 1 ? letter : unset));

/** A mode as E2B's envd prints it: like `ls`, but a link is `L` and the special bits come first. */
export function formatPermissions(mode: number): string {
  const prefix = (KINDS[mode & constants.S_IFMT] ?? '') + letters('ugt', mode >> 9, '').join('');
  return (prefix || '-') + letters('rwxrwxrwx', mode, '-').join('');
}

/** A path. It is a Buffer where the name may not be UTF-8. */
type Path = string | Buffer;

const STATS_AT_ONCE = 64;

/** Keeps a time within the years 1 to 9999, outside which a protobuf Timestamp has no JSON form. */
const clampTime = (ms: number) => Math.min(Math.max(ms, -62135596800000), 253402300799000);

function typeOf(stats: Stats): FileType {
  if (stats.isDirectory()) return FileType.DIRECTORY;
  // Sockets, pipes and devices count as files, since the JS SDK hides an entry without a type.
  return stats.isSymbolicLink() ? FileType.SYMLINK : FileType.FILE;
}

async function followLink(path: Path, link: Stats) {
  try {
    return { stats: await stat(path), path: await realpath(path) };
  } catch {
    return { stats: link, path: await readlink(path).catch(ignoreMissingPath) };
  }
}

function ownerNames() {
  const nameOf = userNames();
  const groups = readGroups();
  return ({ uid, gid }: Stats) => ({
    owner: nameOf(uid),
    group: groups.find((group) => group.gid === gid)?.name ?? String(gid),
  });
}

async function describe(path: Path, namesOf: ReturnType<typeof ownerNames>) {
  const stats = await lstat(path).catch(ignoreMissingPath);
  if (!stats) return undefined;
  const target = stats.isSymbolicLink() ? await followLink(path, stats) : undefined;
  return create(EntrySchema, {
    name: basename(path.toString()) || '/',
    path: path.toString(),
    type: typeOf(target?.stats ?? stats),
    size: BigInt(stats.size),
    mode: (target?.stats ?? stats).mode & 0o777,
    permissions: formatPermissions(stats.mode),
    ...namesOf(stats),
    modifiedTime: timestampFromMs(clampTime(Math.floor(stats.mtimeMs))),
    isSymlink: target !== undefined,
    symlinkTarget: target?.path,
  });
}

/** Describes each path, in order, with undefined for a path that is gone. */
export async function readFileEntries(paths: readonly Path[]): Promise<(Entry | undefined)[]> {
  const namesOf = ownerNames();
  const entries: (Entry | undefined)[] = [];
  for (let at = 0; at < paths.length; at += STATS_AT_ONCE) {
    const batch = paths.slice(at, at + STATS_AT_ONCE);
    entries.push(...(await Promise.all(batch.map((path) => describe(path, namesOf)))));
  }
  const found = entries.filter((entry) => entry !== undefined);
  const metadata = await readMetadata(found.map(({ path }) => path));
  found.forEach((entry, i) => (entry.metadata = metadata[i] ?? {}));
  return entries;
}

/** Describes one path, and throws if it is not there. */
export async function readFileEntry(path: string): Promise<Entry> {
  const [entry] = await readFileEntries([path]);
  if (!entry) throw pathNotFound(path);
  return entry;
}

// Latin-1 keeps every byte of a name that is not UTF-8, and sorts by bytes.
const RAW = 'latin1';

async function childrenOf(directory: string, room: number) {
  const children: { path: string; isDirectory: boolean }[] = [];
  const options = { encoding: RAW, bufferSize: 256 } as const;
  const opened = await opendir(Buffer.from(directory, RAW), options).catch(ignoreMissingPath);
  for await (const child of opened ?? []) {
    const path = `${directory}/${child.name}`;
    if (children.push({ path, isDirectory: child.isDirectory() }) <= room) continue;
    throw new RuntimeError(
      'invalid',
      `the listing has over ${RUNTIME_LIMITS.listedEntries} entries: ask for less depth, or use a command`,
    );
  }
  return children.sort((a, b) => (a.path < b.path ? -1 : 1));
}

/**
 * Lists a directory to some depth, depth-first and by name. A link is followed only if it is the
 * root.
 */
export async function listDirectory(root: string, depth: number): Promise<Entry[]> {
  await requireDirectory(root);
  const paths: Buffer[] = [];
  let room: number = RUNTIME_LIMITS.listedEntries;

  async function visit(directory: string, levels: number): Promise<void> {
    const children = await childrenOf(directory, room);
    room -= children.length;
    for (const { path, isDirectory } of children) {
      paths.push(Buffer.from(path.replace(/^\/\//, '/'), RAW));
      if (isDirectory && levels > 1) await visit(path, levels - 1);
    }
  }

  await visit(Buffer.from(root).toString(RAW), depth);
  return (await readFileEntries(paths)).filter((entry) => entry !== undefined);
}
