// Bundles the `sandbar` command, which takes seconds to start from its sources.
import { readFile } from 'node:fs/promises';
import path from 'node:path';
import { build } from 'esbuild';

const TOP = path.resolve(import.meta.dirname, '..');

/** Keeps `import.meta.dirname` at each source's own folder, where its scripts and Dockerfiles are. */
const sourceFolders = {
  name: 'source-folders',
  setup: ({ onLoad }) =>
    onLoad({ filter: /\.ts$/ }, async ({ path: file }) => {
      const folder = JSON.stringify(path.relative(TOP, path.dirname(file)));
      const contents = (await readFile(file, 'utf8')).replaceAll(
        'import.meta.dirname',
        `resolveFromBundle(import.meta.dirname, '../..', ${folder})`,
      );
      return { contents, loader: 'ts' };
    }),
};

/** Writes `main.js`, and a chunk for each verb, to a folder that is two levels below the sources' top. */
export const bundleCli = (outdir) =>
  build({
    entryPoints: [path.join(TOP, 'services/cli/main.ts')],
    outdir,
    plugins: [sourceFolders],
    bundle: true,
    splitting: true,
    packages: 'external',
    platform: 'node',
    target: 'node20',
    format: 'esm',
    banner: { js: "import { resolve as resolveFromBundle } from 'node:path';" },
    logLevel: 'error',
  });
