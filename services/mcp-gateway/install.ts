// Puts each server in a folder of its own, so that no two share a dependency.
import { existsSync } from 'node:fs';
import { mkdir, readFile, rename, rm, writeFile } from 'node:fs/promises';
import path from 'node:path';
import pLimit from 'p-limit';
import type { CatalogEntry } from './catalog.ts';
import type { ServerConfig, Source } from './config.ts';
import { runStep, type Command, type Output } from './program.ts';

const SERVERS_FOLDER = '/opt/mcp-servers';

/** apt fails where another holds its lock. */
const oneAptAtATime = pLimit(1);

function folderOf(name: string, source: Source): string {
  return path.join(SERVERS_FOLDER, 'entry' in source ? `${name}@${source.entry.version}` : name);
}

async function clone(repository: string, folder: string, output: Output): Promise<void> {
  if (existsSync(folder)) return;
  // No repository's name has a `~`.
  const partial = `${folder}~partial`;
  await rm(partial, { recursive: true, force: true });
  const url = `https://github.com/${repository}`;
  const argv = ['git', 'clone', '--quiet', '--depth=1', url, partial] as const;
  await runStep('git clone', { argv, env: { GIT_TERMINAL_PROMPT: '0' } }, output);
  await rename(partial, folder);
}

async function installDebian(packages: readonly string[], output: Output): Promise<void> {
  const env = { DEBIAN_FRONTEND: 'noninteractive' };
  const argv = ['apt-get', 'install', '--yes', '--no-install-recommends', ...packages] as const;
  await runStep('apt-get update', { argv: ['apt-get', 'update'] }, output);
  await runStep('apt-get install', { argv, env }, output);
}

async function installPackage(entry: CatalogEntry, folder: string, output: Output): Promise<void> {
  // A virtual environment cannot be moved, so a mark tells a whole install from one that was cut short.
  const mark = path.join(folder, '.installed');
  if (existsSync(mark)) return;
  await rm(folder, { recursive: true, force: true });
  await mkdir(folder, { recursive: true });

  const run = (step: string, ...argv: [string, ...string[]]) =>
    runStep(step, { argv, cwd: folder, env: entry.env }, output);
  const { debian, version, needsMcp1 } = entry;
  if (debian) await oneAptAtATime(() => installDebian(debian, output));
  if ('npm' in entry) {
    const flags = ['--prefix=.', '--no-audit', '--no-fund', '--loglevel=error'];
    await run('npm install', 'npm', 'install', ...flags, `${entry.npm}@${version}`);
  } else {
    const wanted = [`${entry.pypi}==${version}`, ...(needsMcp1 ? ['mcp<2'] : [])];
    await run('uv venv', 'uv', 'venv', '--quiet', 'venv');
    await run('uv pip install', 'uv', 'pip', 'install', '--quiet', '--python=venv', ...wanted);
  }
  await writeFile(mark, '');
}

/** Downloads a server, unless it is here already, as in a template that was built with `addMcpServer`. */
export function pull(name: string, source: Source, output: Output): Promise<void> {
  const folder = folderOf(name, source);
  return 'entry' in source
    ? installPackage(source.entry, folder, output)
    : clone(source.repository, folder, output);
}

async function programOf(entry: CatalogEntry, folder: string): Promise<string> {
  if ('pypi' in entry) return path.join(folder, 'venv/bin', entry.program ?? entry.pypi);
  const root = path.join(folder, 'node_modules', entry.npm);
  const manifest = await readFile(path.join(root, 'package.json'), 'utf8');
  const { bin } = JSON.parse(manifest) as { bin: string | Record<string, string> };
  if (typeof bin === 'string') return path.join(root, bin);
  return path.join(root, bin[entry.program ?? Object.keys(bin)[0]!]!);
}

/** Installs a server, and returns the command that runs it. */
export async function install(server: ServerConfig, output: Output): Promise<Command> {
  const { name, source, installCmd, runCmd, args, env, folders } = server;
  const cwd = folderOf(name, source);
  await pull(name, source, output);
  for (const folder of folders) await mkdir(folder, { recursive: true });
  if ('entry' in source) return { argv: [await programOf(source.entry, cwd), ...args], cwd, env };

  const shell = (script: string): Command => ({ argv: ['bash', '-c', script], cwd, env });
  if (installCmd) await runStep('installCmd', shell(installCmd), output);
  return shell(runCmd!);
}
