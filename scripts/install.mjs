// Runs `npm ci` when node_modules is missing or was installed from another lockfile.
import { spawnSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, lstatSync, readFileSync, writeFileSync } from 'node:fs';
import path from 'node:path';

// Not the current folder, which is the user's own where the command starts itself again.
const TOP = path.resolve(import.meta.dirname, '..');
const modules = path.join(TOP, 'node_modules');
const stamp = path.join(modules, '.lockfile-hash');
const lockfile = readFileSync(path.join(TOP, 'package-lock.json'));
const wanted = createHash('sha256').update(lockfile).digest('hex');

const isCurrent = existsSync(stamp) && readFileSync(stamp, 'utf8') === wanted;
// `npm ci` would empty the folder that a link leads to, which is another checkout's.
const isLent = lstatSync(modules, { throwIfNoEntry: false })?.isSymbolicLink();

if (!isCurrent && !isLent) {
  console.error('Installing npm packages');
  // Without scripts: ours builds the package, and Pulumi's downloads a plugin. Neither is needed here.
  // npm's output goes to stderr, so that `eval "$(npm run -s sandbar -- env)"` reads only ours.
  const { status } = spawnSync(
    'npm',
    ['ci', '--include=dev', '--ignore-scripts', '--loglevel=error'],
    { cwd: TOP, stdio: ['ignore', 2, 2] },
  );
  if (status !== 0) process.exit(status ?? 1);
  writeFileSync(stamp, wanted);
}
