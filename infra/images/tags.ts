// Which build of our images an install uses: the default tag, and the pins that stand in for a tag.
import { createHash } from 'node:crypto';
import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { z } from 'zod';
import packageJson from '../../package.json' with { type: 'json' };

const TOP = path.resolve(import.meta.dirname, '../..');
/** Where the images' sources are. A package has its exports in `build/lib`, and its sources beside that. */
const SOURCE_ROOT = existsSync(path.join(TOP, 'Dockerfile')) ? TOP : path.join(TOP, '../source');

/** The Dockerfile, and what `.dockerignore` lets it read. */
const SOURCES = [
  'Dockerfile',
  'package.json',
  'package-lock.json',
  'tsconfig.json',
  'scripts/bundle.mjs',
  'scripts/build-pages.ts',
  'crds',
  'services',
];
const IGNORED = /^services\/cli$|\/\.[^/]*$/;

/** The version with a hash of the images' sources, so that changed code never has an old tag. */
export function tagOfSources(root: string): string {
  const hash = createHash('sha256');
  function add(file: string): void {
    const full = path.join(root, file);
    if (IGNORED.test(file)) return;
    if (statSync(full).isDirectory()) {
      for (const name of readdirSync(full).sort()) add(`${file}/${name}`);
      return;
    }
    // Git on Windows checks out the same commit with other line ends.
    hash.update(JSON.stringify([file, readFileSync(full, 'latin1').replaceAll('\r\n', '\n')]));
  }
  SOURCES.forEach(add);
  return `${packageJson.version}-${hash.digest('hex').slice(0, 12)}`;
}

let ownTag: string | undefined;

/** The tag of this checkout's or package's sources. */
export const defaultTag = (): string => (ownTag ??= tagOfSources(SOURCE_ROOT));

/**
 * The file of pins. A tag can be pushed again, and nodes keep what they first pulled under it. So
 * `sandbar images` notes a name for each image that is that build's alone, and an install uses it in
 * place of the tag.
 */
export const PINS_FILE = 'sandbar-images.json';

const PinsFile = z.object({ version: z.literal(1), images: z.record(z.string(), z.string()) });
type Pins = z.output<typeof PinsFile>['images'];

/**
 * Looks for the pins in the working directory and above it, since Pulumi runs a program in the
 * folder of its `main`.
 */
function findFile(folder = process.cwd()): string | undefined {
  const file = path.join(folder, PINS_FILE);
  if (existsSync(file)) return file;
  return path.dirname(folder) === folder ? undefined : findFile(path.dirname(folder));
}

/** The pinned build of each reference. Empty where there is no file. */
export function readPins(): Pins {
  const file = findFile();
  try {
    return file ? PinsFile.parse(JSON.parse(readFileSync(file, 'utf8'))).images : {};
  } catch (cause) {
    throw new Error(`${file} is damaged. Delete it, and run \`sandbar images\` again.`, { cause });
  }
}

/** Notes which build a reference stands for, and returns the file that it wrote. */
export function pin(reference: string, build: string): string {
  const file = findFile() ?? path.resolve(PINS_FILE);
  const images = { ...readPins(), [reference]: build };
  writeFileSync(file, `${JSON.stringify({ version: 1, images }, null, 2)}\n`);
  return file;
}
