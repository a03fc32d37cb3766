// Runs `npm ci` when node_modules is missing or was installed from another lockfile.
import { spawnSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, lstatSync, readFileSync, writeFileSync } from 'node:fs';

const stamp = 'node_modules/.lockfile-hash';
const wanted = createHash('sha256').update(readFileSync('package-lock.json')).digest('hex');

const isCurrent = existsSync(stamp) && readFileSync(stamp, 'utf8') === wanted;
// `npm ci` would empty the folder that a link leads to, which is another checkout's.
const isLent = lstatSync('node_modules', { throwIfNoEntry: false })?.isSymbolicLink();

if (!isCurrent && !isLent) {
  console.error('Installing npm packages');
  // Without scripts: ours builds the package, and Pulumi's downloads a plugin. Neither is needed here.
  // npm's output goes to stderr, so that `eval "$(npm run -s sandbar -- env)"` reads only ours.
  const { status } = spawnSync(
    'npm',
    ['ci', '--include=dev', '--ignore-scripts', '--loglevel=error'],
    {
      stdio: ['ignore', 2, 2],
    },
  );
  if (status !== 0) process.exit(status ?? 1);
  writeFileSync(stamp, wanted);
}
