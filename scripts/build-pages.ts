// Builds the console's pages with Vite. Run as a program, it builds them as the image has them.
import { readdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { brotliCompress, constants, gzip } from 'node:zlib';
import { build } from 'vite';

const ROOT = join(import.meta.dirname, '..');
export const PAGES_DIR = join(ROOT, 'build/console');

/** Builds the pages into `outDir`, an absolute path. With `watch`, it does so again at each change. */
export async function buildPages(outDir: string, { watch = false } = {}): Promise<void> {
  await build({
    configFile: join(ROOT, 'services/console/web/vite.config.ts'),
    logLevel: 'warn',
    build: { outDir, emptyOutDir: true, watch: watch ? {} : null },
  });
}

/** Brotli's best quality, 11, takes many times as long, and gains little. */
const BROTLI = { params: { [constants.BROTLI_PARAM_QUALITY]: 9 } };

/** Leaves a `.br` and a `.gz` beside each text file, for the console to serve in its place. */
export async function compressPages(outDir: string): Promise<void> {
  const names = await readdir(outDir, { recursive: true });
  const texts = names.filter((name) => /\.(html|js|css|svg)$/.test(name));
  await Promise.all(
    texts.map(async (name) => {
      const path = join(outDir, name);
      const content = await readFile(path);
      await writeFile(`${path}.br`, await promisify(brotliCompress)(content, BROTLI));
      await writeFile(`${path}.gz`, await promisify(gzip)(content, { level: 9 }));
    }),
  );
}

if (process.argv[1] === import.meta.filename) {
  await buildPages(PAGES_DIR);
  await compressPages(PAGES_DIR);
}
