import { join } from 'node:path';
import { cachePath, fingerprint, makeOnce } from '../../../infra/local/host/cache.ts';
import { run } from '../../../infra/local/host/command.ts';
import { condaPath, installConda } from '../../../infra/local/parts/conda.ts';

/** Installs the packages into an environment in the cache, once, and returns its Python. */
export async function pythonWith(...packages: string[]) {
  const base = condaPath('python', 'bin/python');
  const folder = await makeOnce(
    cachePath('parts', `python-${fingerprint([base, packages])}`),
    async (venv) => {
      await installConda('python');
      const uv = (...args: string[]) =>
        run([condaPath('python', 'bin/uv'), '--quiet', ...args], {
          env: { UV_CACHE_DIR: cachePath('parts', 'uv'), UV_SYSTEM_CERTS: '1' },
        });
      await uv('venv', '--relocatable', '--python', base, venv);
      await uv('pip', 'install', '--python', venv, ...packages);
    },
  );
  return join(folder, 'bin/python');
}

export const NEWEST = { e2b: '2.68.0', interpreter: '2.11.15' };

export const newestPython = () =>
  pythonWith(`e2b==${NEWEST.e2b}`, `e2b-code-interpreter==${NEWEST.interpreter}`);
