// `sandbar cp`: copying files into a sandbox and out of one. What a sandbox says of its files is hostile.
import { randomUUID } from 'node:crypto';
import { createReadStream, createWriteStream, type Stats } from 'node:fs';
import {
  lstat,
  mkdir,
  readdir,
  readlink,
  realpath,
  rename,
  rm,
  stat,
  symlink,
} from 'node:fs/promises';
import { dirname, join, posix } from 'node:path';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { Code, ConnectError } from '@connectrpc/connect';
import pLimit from 'p-limit';
import { followProcess } from '../../domain/sandbox/command.ts';
import type { GatewayClient } from '../../domain/sandbox/gateway-client.ts';
import type { AccessRequest } from '../../protocol/api/sandboxes.ts';
import { FileType, type Entry } from '../../protocol/proto/gen/filesystem_pb.ts';
import { withRuntime } from '../gateway-client.ts';
import { interruptible } from '../interrupt.ts';
import { clusterCommand, outputOption, userOption } from '../options.ts';
import { printError, printNote, printResult, terminalSafe, type OutputOptions } from '../output.ts';
import { findSandbox } from '../sandboxes.ts';
import { openTarget, type TargetOptions } from '../target.ts';

type Options = TargetOptions & OutputOptions & { readonly user?: string };

export const cpCommand = () =>
  clusterCommand('cp', [
    'sandbar cp ./project ID:          # to ~/project',
    'sandbar cp ./project/. ID:/srv    # its contents',
    'sandbar cp ID:out/report.pdf .',
  ])
    .argument('<source>', 'a local path, or ID:PATH')
    .argument('<destination>', 'the other of the two; a folder that exists is copied into')
    .addOption(userOption())
    .addOption(outputOption())
    .action(async (source: string, destination: string, options: Options) => {
      const paths = parseCopyPaths(source, destination);
      const target = await openTarget(options);
      const sandbox = await findSandbox(target, paths.sandbox);
      const copy = paths.direction === 'in' ? copyIn : copyOut;
      const access = { user: options.user, ...accessFor(paths) };
      const progress = new CopyProgress();
      await interruptible(async (signal) => {
        const path = await withRuntime(target, sandbox, access, (runtime) =>
          copy(runtime, paths, progress, signal),
        );
        const { files, bytes, leftOut } = progress;
        printResult(options, { path, files, bytes, leftOut }, []);
        for (const each of leftOut)
          printError(terminalSafe(`Left out ${each.path}: ${each.reason}.`));
      });
    });

/** What to copy, where to, and which of the two paths is in the sandbox. */
interface CopyPaths {
  readonly direction: 'in' | 'out';
  readonly sandbox: string;
  readonly source: string;
  readonly destination: string;
}

/** A path in a sandbox, ID:PATH. `./a:b` and `/a:b` are local, as for scp. */
const REMOTE_PATH = /^([a-z0-9](?:[a-z0-9.-]*[a-z0-9])?):(.*)$/s;

/** Parses the two arguments, of which exactly one is in a sandbox. */
export function parseCopyPaths(source: string, destination: string): CopyPaths {
  const [, from, fromPath] = REMOTE_PATH.exec(source) ?? [];
  const [, to, toPath] = REMOTE_PATH.exec(destination) ?? [];
  if (!source || !destination) throw new Error('A path must not be empty.');
  if (from && !to) {
    return { direction: 'out', sandbox: from, source: fromPath || '.', destination };
  }
  if (to && !from) return { direction: 'in', sandbox: to, source, destination: toPath || '.' };
  throw new Error(
    'Write exactly one of the two paths as ID:PATH. Begin a local path that has a colon with "./".',
  );
}

/** A copy, as its audit record tells it. */
const accessFor = ({ direction, source, destination }: CopyPaths): AccessRequest =>
  direction === 'in'
    ? { purpose: 'change-files', target: destination }
    : { purpose: 'download', target: source };

/** What a source is called in a folder. Empty for one such as `dir/.`, which means its contents. */
function nameInFolder(source: string): string {
  const name = posix.basename(source);
  return source === '~' || source === '~/' || name === '.' || name === '..' ? '' : name;
}

/** Whether joining a name to a folder gives a child of that folder, on any system. */
export const isPlainName = (name: string, platform = process.platform): boolean =>
  !/^\.{0,2}$|[/\0]/.test(name) && !(platform === 'win32' && /[\\:]|[. ]$/.test(name));

/**
 * What a copied link is to hold, or undefined if it leads out of `root`. All three are paths in the
 * sandbox. The result climbs only at its start, so no chain of such links leads out either.
 */
export function linkWithin(root: string, link: string, target: string): string | undefined {
  const folder = posix.dirname(link);
  const resolved = posix.resolve('/', folder, target);
  const steps = posix.relative(root, resolved).split('/').filter(Boolean);
  if (!steps.every((step) => isPlainName(step))) return undefined;
  return posix.relative(folder, resolved) || '.';
}

const MAX_ENTRIES = 1_000_000;
const PROGRESS_EVERY_MS = 2000;

/** How many files are under way at once, which hides the round trip of each. */
const FILES_AT_ONCE = 8;

/** What a copy has done so far. */
export class CopyProgress {
  files = 0;
  bytes = 0;
  readonly leftOut: { path: string; reason: string }[] = [];
  #entries = 0;
  #shownAt = Date.now();

  /** Counts a folder's entries. Throws at the limit, since a sandbox can make up a tree without end. */
  countEntries(entries: number): void {
    this.#entries += entries;
    if (this.#entries > MAX_ENTRIES) throw new Error(`A copy has at most ${MAX_ENTRIES} entries.`);
  }

  leaveOut(path: string, reason: string): void {
    this.leftOut.push({ path, reason });
  }

  /** Passes one file's content on, and counts it. */
  async *count(content: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    for await (const chunk of content) {
      this.bytes += chunk.length;
      if (Date.now() - this.#shownAt >= PROGRESS_EVERY_MS) {
        this.#shownAt = Date.now();
        printNote(`  … ${this.files} files, ${(this.bytes / 2 ** 20).toFixed(1)} MiB`);
      }
      yield chunk;
    }
    this.files++;
  }
}

const PATHS_IN_A_COMMAND = 200;
const MAX_QUOTED_CHARS = 1000;

const ignoringCode = (code: Code) => (error: unknown) => {
  if (ConnectError.from(error).code !== code) throw error;
  return undefined;
};

/**
 * Where the copy goes in the sandbox. It is absolute, since the protocol's relative paths start at
 * home and a command's at its workdir.
 */
async function remoteDestination(
  { files }: GatewayClient,
  { source, destination }: CopyPaths,
  signal: AbortSignal,
) {
  const look = async (path: string) => (await files.stat({ path }, { signal })).entry;
  const home = destination.startsWith('/') ? undefined : await look('~');
  const path = posix.resolve(home?.path ?? '/', destination.replace(/^~(?=\/|$)/, '.'));
  const found = await look(path).catch(ignoringCode(Code.NotFound));
  const isFolder = found?.type === FileType.DIRECTORY || destination.endsWith('/');
  return isFolder ? posix.join(path, nameInFolder(source)) : path;
}

/** Runs one of the image's own programs, since the protocol has no call for a mode or a link. */
async function runTool(
  runtime: GatewayClient,
  [cmd, ...args]: readonly string[],
  signal: AbortSignal,
) {
  const start = { process: { cmd, args, cwd: '/' }, stdin: false };
  let said = '';
  const end = await followProcess(runtime.process.start(start, { signal }), {
    onOutput: (_stream, bytes) => (said = (said + Buffer.from(bytes)).slice(-MAX_QUOTED_CHARS)),
  });
  if (end?.exitCode === 0) return;
  throw new Error(`${cmd} failed in the sandbox: ${said.trim()}`);
}

/** Copies a file or folder into a sandbox, and returns where it is now. */
async function copyIn(
  runtime: GatewayClient,
  paths: CopyPaths,
  progress: CopyProgress,
  signal: AbortSignal,
) {
  const top = await stat(paths.source);
  const place = await remoteDestination(runtime, paths, signal);
  const limit = pLimit(FILES_AT_ONCE);
  const executables: string[] = [];

  async function copyFile(local: string, remote: string, mode: number): Promise<void> {
    const content = Readable.from(progress.count(createReadStream(local)), { objectMode: false });
    await runtime.upload(remote, content, signal);
    if (mode & 0o100) executables.push(remote);
  }

  async function copyOther(local: string, remote: string): Promise<void> {
    const stats = await lstat(local);
    if (stats.isFile()) return copyFile(local, remote, stats.mode);
    if (!stats.isSymbolicLink()) return progress.leaveOut(local, 'it is a special file');
    await runTool(runtime, ['ln', '-sfT', '--', await readlink(local), remote], signal);
  }

  async function copyFolder(local: string, remote: string): Promise<void> {
    await runtime.files
      .makeDir({ path: remote }, { signal })
      .catch(ignoringCode(Code.AlreadyExists));
    const entries = await readdir(local, { withFileTypes: true });
    progress.countEntries(entries.length);
    const pathsOf = (name: string) => [join(local, name), posix.join(remote, name)] as const;
    const others = entries.filter((entry) => !entry.isDirectory());
    await limit.map(others, ({ name }) => copyOther(...pathsOf(name)));
    for (const entry of entries) if (entry.isDirectory()) await copyFolder(...pathsOf(entry.name));
  }

  try {
    if (top.isDirectory()) await copyFolder(paths.source, place);
    else await copyFile(paths.source, place, top.mode);
  } finally {
    limit.clearQueue();
  }
  while (executables.length > 0) {
    await runTool(runtime, ['chmod', 'a+x', ...executables.splice(0, PATHS_IN_A_COMMAND)], signal);
  }
  return place;
}

/** The mode of a device, a pipe or a socket, in Go's spelling. */
const SPECIAL_FILE_MODE = /^[DpS]/;

/**
 * Where the copy goes on this machine. Only the user's own arguments decide that, never the sandbox. A
 * link that they name is followed.
 */
async function localDestination({ source, destination }: CopyPaths): Promise<string> {
  if (destination.endsWith('/')) await mkdir(destination, { recursive: true });
  const found = await stat(destination).catch(ignoreMissing);
  if (found?.isDirectory()) return join(await realpath(destination), nameInFolder(source));
  await mkdir(dirname(destination), { recursive: true });
  return found?.isFile() ? realpath(destination) : destination;
}

/** Copies a file or folder out of a sandbox, and returns where it is now. */
export async function copyOut(
  runtime: GatewayClient,
  paths: CopyPaths,
  progress: CopyProgress,
  signal: AbortSignal,
) {
  const { entry: top } = await runtime.files.stat({ path: paths.source }, { signal });
  if (!top) throw new Error(`The sandbox says nothing of ${paths.source}.`);
  const root = posix.resolve('/', top.symlinkTarget ?? top.path);
  const place = await localDestination(paths);
  const limit = pLimit(FILES_AT_ONCE);

  async function* contentOf(path: string) {
    yield* progress.count((await runtime.download(path, signal)).content);
  }

  async function copyOther(entry: Entry, remote: string, local: string): Promise<void> {
    if (entry.symlinkTarget !== undefined) {
      const target = linkWithin(root, remote, entry.symlinkTarget);
      if (target) await putLink(local, target);
      else progress.leaveOut(remote, `it is a link to ${entry.symlinkTarget}, outside the copy`);
    } else if (SPECIAL_FILE_MODE.test(entry.permissions))
      progress.leaveOut(remote, 'it is a special file');
    else await putFile(local, entry.mode, contentOf(remote));
  }

  async function copyFolder(remote: string, local: string): Promise<void> {
    await putFolder(local);
    const { entries } = await runtime.files.listDir({ path: remote, depth: 1 }, { signal });
    progress.countEntries(entries.length);
    const odd = entries.find(({ name }) => !isPlainName(name));
    if (odd) throw new Error(`${remote} lists ${JSON.stringify(odd.name)}, which is no file name.`);
    const pathsOf = ({ name }: Entry) => [posix.join(remote, name), join(local, name)] as const;
    const isFolder = (entry: Entry) =>
      entry.type === FileType.DIRECTORY && entry.symlinkTarget === undefined;
    const others = entries.filter((entry) => !isFolder(entry));
    await limit.map(others, (entry) => copyOther(entry, ...pathsOf(entry)));
    for (const entry of entries.filter(isFolder)) await copyFolder(...pathsOf(entry));
  }

  try {
    if (top.type === FileType.DIRECTORY) await copyFolder(root, place);
    else await putFile(place, top.mode, contentOf(paths.source));
  } finally {
    limit.clearQueue();
  }
  return place;
}

// The writes below a local destination. None goes to or through a link, whoever made that.

function ignoreMissing(error: NodeJS.ErrnoException): undefined {
  if (error.code !== 'ENOENT') throw error;
}

function kindOf(stats: Stats) {
  if (stats.isSymbolicLink()) return 'link';
  return stats.isDirectory() ? 'folder' : stats.isFile() ? 'file' : 'special file';
}

/** Whether a file of that kind is there already. One of another kind is an error. */
async function isThere(path: string, kind: ReturnType<typeof kindOf>): Promise<boolean> {
  const found = await lstat(path).catch(ignoreMissing);
  if (!found || kindOf(found) === kind) return found !== undefined;
  throw new Error(`${path} is a ${kindOf(found)}, and is not replaced with a ${kind}.`);
}

async function putFolder(path: string): Promise<void> {
  if (!(await isThere(path, 'folder'))) await mkdir(path);
}

async function putLink(path: string, target: string): Promise<void> {
  if (await isThere(path, 'link')) await rm(path);
  await symlink(target, path);
}

/** Writes a file, which appears whole or not at all. It gets no setuid bit, and the umask applies. */
async function putFile(path: string, mode: number, content: AsyncIterable<Buffer>) {
  await isThere(path, 'file');
  const partial = join(dirname(path), `.sandbar-${randomUUID()}`);
  const file = createWriteStream(partial, { flags: 'wx', mode: (mode & 0o777) | 0o600 });
  const closed = new Promise<void>((resolve) => file.once('close', resolve));
  try {
    await pipeline(content, file);
    await rename(partial, path);
  } catch (error) {
    await closed;
    await rm(partial, { force: true });
    throw error;
  }
}
