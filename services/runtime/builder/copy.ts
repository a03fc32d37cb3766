import * as fs from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import { errnoOf } from '../errors.ts';
import { makeFolder, type Owner } from './owners.ts';
import { unpack, type Attributes } from './unpack.ts';

export interface Copy extends Attributes {
  readonly source: string;
  readonly target: string;
  /** What a relative target starts from. */
  readonly workdir: string;
}

const isFolder = (path: string, look = fs.statSync): boolean =>
  look(path, { throwIfNoEntry: false })?.isDirectory() ?? false;

/** The SDK has applied the pattern. What is copied is all that it found under the part with no glob. */
function withoutGlob(source: string): string {
  const parts = source.split('/');
  const first = parts.findIndex((part) => /[*?[{]/.test(part));
  return (first < 0 ? parts : parts.slice(0, first)).join('/');
}

/** Folders are merged, also through a link to one. Anything else is replaced, and never written through. */
function move(from: string, to: string, owner: Owner): void {
  const stats = fs.lstatSync(from);
  if (stats.isDirectory()) {
    if (!isFolder(to)) {
      fs.rmSync(to, { force: true });
      makeFolder(to, owner);
      fs.chmodSync(to, stats.mode);
    }
    for (const name of fs.readdirSync(from)) move(join(from, name), join(to, name), owner);
    return;
  }
  try {
    fs.renameSync(from, to);
  } catch (error) {
    if (errnoOf(error) === 'EISDIR') throw new Error(`${to} is a folder`, { cause: error });
    if (errnoOf(error) !== 'EXDEV') throw error;
    fs.rmSync(to, { force: true });
    fs.cpSync(from, to, { verbatimSymlinks: true, preserveTimestamps: true });
    fs.lchownSync(to, owner.uid, owner.gid);
    if (stats.isFile()) fs.chmodSync(to, stats.mode);
  }
}

/** Docker's COPY, from an archive in a folder of its own, which goes afterwards. */
export function copy(archive: string, { source, target, workdir, ...attributes }: Copy): void {
  const unpacked = join(dirname(archive), 'files');
  unpack(archive, unpacked, attributes);
  const from = join(unpacked, resolve('/', withoutGlob(source)));
  if (!fs.lstatSync(from, { throwIfNoEntry: false })) {
    throw new Error(`the uploaded files have no '${source}'`);
  }
  let to = resolve(workdir, target);
  if (!isFolder(from, fs.lstatSync) && (target.endsWith('/') || isFolder(to))) {
    to = join(to, basename(from));
  }
  makeFolder(dirname(to), attributes.owner);
  move(from, to, attributes.owner);
  fs.rmSync(dirname(archive), { recursive: true });
}
