// Runs the `sandbar` command of a checkout, from a bundle that is made again when a source changes.
import './install.mjs';
import { createHash } from 'node:crypto';
import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
} from 'node:fs';
import path from 'node:path';
import { pathToFileURL } from 'node:url';

const TOP = path.resolve(import.meta.dirname, '..');
const BUILD = path.join(TOP, 'build');
const SOURCES = ['crds', 'imports', 'infra', 'services', 'scripts'];
/** A command that still runs loads its chunks late, so an old bundle stays this long. */
const KEEP_MS = 86_400_000;

function fingerprintSources() {
  const hash = createHash('sha256').update(readFileSync(path.join(TOP, 'package.json')));
  for (const folder of SOURCES) {
    for (const name of readdirSync(path.join(TOP, folder), { recursive: true })) {
      if (!/\.(ts|mjs)$/.test(name)) continue;
      hash.update(
        `${name} ${statSync(`${TOP}/${folder}/${name}`, { throwIfNoEntry: false })?.ctimeMs}\n`,
      );
    }
  }
  return hash.digest('hex').slice(0, 12);
}

async function makeBundle(target) {
  mkdirSync(BUILD, { recursive: true });
  for (const name of readdirSync(BUILD).filter((each) => each.startsWith('cli-'))) {
    const old = path.join(BUILD, name);
    const isOld = statSync(old, { throwIfNoEntry: false })?.mtimeMs < Date.now() - KEEP_MS;
    if (isOld) rmSync(old, { recursive: true, force: true });
  }
  const unfinished = mkdtempSync(`${target}-`);
  const { bundleCli } = await import('./bundle-cli.mjs');
  // esbuild has printed what is wrong.
  await bundleCli(unfinished).catch(() => process.exit(1));
  try {
    renameSync(unfinished, target);
  } catch (error) {
    // Another command made it meanwhile.
    if (!existsSync(target)) throw error;
    rmSync(unfinished, { recursive: true });
  }
}

const bundle = path.join(BUILD, `cli-${fingerprintSources()}`);
if (!existsSync(bundle)) await makeBundle(bundle);
await import(pathToFileURL(path.join(bundle, 'main.js')).href);
