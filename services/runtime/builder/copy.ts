import * as fs from 'node:fs';
import { basename, dirname, join, relative, resolve } from 'node:path';
import { list, type ReadEntry } from 'tar';
import { errnoOf } from '../errors.ts';
import { makeOwnedFolder, type FileOwner } from './owners.ts';

/** The owner and the mode that unpacked files get. */
interface UnpackOptions {
  readonly owner: FileOwner;
  /** @default each entry's own */
  readonly mode?: number;
}

/**
 * Unpacks a tar, gzipped or not, into a new folder, but for its symlinks. Without those, no entry can
 * reach a place outside it. Returns the target of each symlink, by its path.
 */
function unpack(file: string, root: string, { owner, mode }: UnpackOptions): Map<string, string> {
  const made = new Map<string, string>();
  const links = new Map<string, string>();

  /** Notes a path's kind, and tells whether it is new. */
  function isNew(path: string, kind: 'folder' | 'file'): boolean {
    const known = made.get(path);
    if (known && known !== kind) {
      throw new Error(
        `the archive's entry '${relative(root, path)}' is both a ${known} and a ${kind}`,
      );
    }
    made.set(path, kind);
    return !known;
  }
  function pathInside(name: string): string {
    if (name.startsWith('/') || name.split('/').includes('..')) {
      throw new Error(`the archive's entry '${name}' leads outside it`);
    }
    return resolve(root, name);
  }
  function setOwnerAndMode(path: string, ownMode = 0o755): void {
    fs.chownSync(path, owner.uid, owner.gid);
    fs.chmodSync(path, mode ?? ownMode);
  }
  function folder(path: string): void {
    if (!isNew(path, 'folder')) return;
    if (path !== root) folder(dirname(path));
    fs.mkdirSync(path);
    setOwnerAndMode(path);
  }
  function add(entry: ReadEntry): void {
    const path = pathInside(entry.path);
    if (entry.type === 'Directory') {
      folder(path);
      return setOwnerAndMode(path, entry.mode);
    }
    folder(dirname(path));
    if (entry.type === 'SymbolicLink') return void links.set(path, entry.linkpath!);
    // Patterns that overlap list a file twice.
    if (!isNew(path, 'file')) return;
    if (entry.type === 'Link' && made.get(pathInside(entry.linkpath!)) === 'file') {
      fs.linkSync(pathInside(entry.linkpath!), path);
    } else if (['File', 'OldFile', 'ContiguousFile'].includes(entry.type)) {
      const descriptor = fs.openSync(path, 'wx');
      entry.on('data', (bytes) => fs.writeFileSync(descriptor, bytes));
      entry.on('end', () => {
        if (entry.mtime) fs.futimesSync(descriptor, entry.mtime, entry.mtime);
        fs.closeSync(descriptor);
        setOwnerAndMode(path, entry.mode);
      });
    } else {
      throw new Error(
        `the archive's entry '${entry.path}' is not a file, a folder or a link to one`,
      );
    }
  }

  folder(root);
  // What it unpacks to is bounded as a RUN's files are, and a file of zeros is no attack.
  list({ file, sync: true, strict: true, maxDecompressionRatio: Infinity, onReadEntry: add });
  return links;
}

/**
 * Makes the symlinks at and under `source`. The SDKs' globs also list what is inside a link to a
 * folder, so a link replaces the folder that was unpacked in its place. Only a source that names a
 * link's content, as `link/**` does, stays that folder.
 */
function makeLinks(links: ReadonlyMap<string, string>, source: string, owner: FileOwner): void {
  const made = new Set<string>();
  const isInLink = (path: string): boolean =>
    path !== source && (made.has(dirname(path)) || isInLink(dirname(path)));
  // A link comes before all that is inside it.
  for (const path of [...links.keys()].sort()) {
    const isCopied = path === source || path.startsWith(`${source}/`);
    if (!isCopied || isInLink(path)) continue;
    const unpacked = fs.lstatSync(path, { throwIfNoEntry: false });
    if (unpacked?.isDirectory() && path === source) continue;
    if (unpacked?.isFile()) {
      throw new Error(`the archive's entry '${basename(path)}' is both a file and a link`);
    }
    fs.rmSync(path, { recursive: true, force: true });
    fs.symlinkSync(links.get(path)!, path);
    fs.lchownSync(path, owner.uid, owner.gid);
    made.add(path);
  }
}

/** A COPY step, with its variables filled in. */
interface CopyStep extends UnpackOptions {
  readonly source: string;
  readonly target: string;
  /** What a relative target starts from. */
  readonly workdir: string;
}

const isFolder = (path: string, look = fs.statSync): boolean =>
  look(path, { throwIfNoEntry: false })?.isDirectory() ?? false;

/**
 * The part of a pattern before its first glob. The SDK has applied the pattern, so all that the
 * archive has under that part is copied.
 */
function withoutGlob(source: string): string {
  const parts = source.split('/');
  const first = parts.findIndex((part) => /[*?[{]/.test(part));
  return (first < 0 ? parts : parts.slice(0, first)).join('/');
}

/**
 * Moves `from` to `to`. Folders are merged, also through a link to one. Anything else is replaced,
 * and never written through.
 */
function mergeInto(from: string, to: string, owner: FileOwner): void {
  const stats = fs.lstatSync(from);
  if (stats.isDirectory()) {
    if (!isFolder(to)) {
      fs.rmSync(to, { force: true });
      makeOwnedFolder(to, owner);
      fs.chmodSync(to, stats.mode);
    }
    for (const name of fs.readdirSync(from)) mergeInto(join(from, name), join(to, name), owner);
    return;
  }
  try {
    fs.renameSync(from, to);
  } catch (error) {
    if (errnoOf(error) === 'EISDIR') throw new Error(`${to} is a folder`, { cause: error });
    if (errnoOf(error) !== 'EXDEV') throw error;
    fs.rmSync(to, { force: true });
    if (stats.isSymbolicLink()) fs.symlinkSync(fs.readlinkSync(from), to);
    else fs.cpSync(from, to, { preserveTimestamps: true });
    fs.lchownSync(to, owner.uid, owner.gid);
    if (stats.isFile()) fs.chmodSync(to, stats.mode);
  }
}

/**
 * Does what Docker's COPY does, from an archive in a folder of its own, which is removed
 * afterwards.
 */
export function copyFromArchive(
  archive: string,
  { source, target, workdir, ...attributes }: CopyStep,
): void {
  const unpacked = join(dirname(archive), 'files');
  const from = resolve(join(unpacked, resolve('/', withoutGlob(source))));
  makeLinks(unpack(archive, unpacked, attributes), from, attributes.owner);
  if (!fs.lstatSync(from, { throwIfNoEntry: false })) {
    throw new Error(`the uploaded files have no '${source}'`);
  }
  let to = resolve(workdir, target);
  if (!isFolder(from, fs.lstatSync) && (target.endsWith('/') || isFolder(to))) {
    to = join(to, basename(from));
  }
  makeOwnedFolder(dirname(to), attributes.owner);
  mergeInto(from, to, attributes.owner);
  fs.rmSync(dirname(archive), { recursive: true });
}
