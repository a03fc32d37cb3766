// Serves what `scripts/build-pages.ts` made of `web/`.
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Middleware } from 'koa';
import { lookup } from 'mrmime';
import { DomainError } from '../platform/errors.ts';
import { pagePolicy } from './origin.ts';
import type { ConsoleContext, ConsoleState } from './state.ts';

/** The path of a built file. The name of one in `assets/` has a hash of its content. */
const FILE_PATH = /^(\/assets)?\/\w[\w-]{0,99}(\.[\w-]{1,30}){1,4}$/;
/** The paths that are never a view's address. */
const NOT_A_VIEW = /^\/(assets|api|inside|session)(\/|$)/;
const APP_PAGE = '/index.html';

/** The compressed copies that the build leaves beside a file, the smallest first. */
const ENCODINGS = [
  { encoding: 'br', suffix: '.br' },
  { encoding: 'gzip', suffix: '.gz' },
  { encoding: 'identity', suffix: '' },
];

function ignoreMissing(error: NodeJS.ErrnoException): undefined {
  if (error.code !== 'ENOENT') throw error;
}

/** Answers with a file, and says whether there is one. */
async function send(ctx: ConsoleContext, dir: string, path: string): Promise<boolean> {
  for (const { encoding, suffix } of ENCODINGS) {
    if (suffix && !ctx.acceptsEncodings(encoding)) continue;
    const content = await readFile(join(dir, path + suffix)).catch(ignoreMissing);
    if (!content) continue;
    ctx.body = content;
    ctx.type = lookup(path) ?? 'application/octet-stream';
    ctx.vary('Accept-Encoding');
    if (suffix) ctx.set('Content-Encoding', encoding);
    const isHashed = path.startsWith('/assets/');
    ctx.set('Cache-Control', isHashed ? 'public, max-age=31536000, immutable' : 'no-cache');
    if (path === APP_PAGE) ctx.set('Content-Security-Policy', pagePolicy(ctx.state.origin));
    return true;
  }
  return false;
}

/** Serves the files in `dir`, and the app's page at every view's address. It comes after all routes. */
export const servePages =
  (dir: string): Middleware<ConsoleState> =>
  async (ctx) => {
    const { method, path } = ctx;
    if (method === 'GET' || method === 'HEAD') {
      if (FILE_PATH.test(path) && (await send(ctx, dir, path))) return;
      if (!NOT_A_VIEW.test(path) && (await send(ctx, dir, APP_PAGE))) return;
    }
    throw new DomainError('notFound', `The console has no route ${method} ${path}`);
  };
