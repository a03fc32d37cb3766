// Makes what the npm package holds. npm runs it before it packs, and on an install from git.
import { execFileSync } from 'node:child_process';
import { cpSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { bundleCli } from './bundle-cli.mjs';

// All that the command and the Dockerfile read. npm leaves a lockfile out of a package's top folder
// but not out of others, so the package carries these as a small checkout of its own.
const SOURCES = [
  'Dockerfile',
  '.dockerignore',
  'package.json',
  'package-lock.json',
  'tsconfig.json',
  'crds',
  'imports',
  'infra',
  'services',
  'scripts/bundle.mjs',
  'scripts/build-pages.ts',
];

for (const folder of ['build/lib', 'build/source'])
  rmSync(folder, { recursive: true, force: true });
for (const path of SOURCES) cpSync(path, `build/source/${path}`, { recursive: true });
await bundleCli('build/source/build/cli');

// The exports, as JavaScript and declarations.
const tsc = createRequire(import.meta.url).resolve('typescript/bin/tsc');
execFileSync(process.execPath, [tsc, '--project', 'tsconfig.package.json'], { stdio: 'inherit' });
