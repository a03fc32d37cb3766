import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import path from 'node:path';
import { cachePath, fingerprint, makeOnce } from '../host/cache.ts';
import { run } from '../host/command.ts';
import { step } from '../host/progress.ts';

/** The parts that come from conda-forge. Each is seen under /opt by whatever uses it. */
const CONDA_PARTS = {
  // This etcd serves the bare API server, which needs no root. A node has Debian's newer one.
  kubernetes: ['kubernetes=1.34.3', 'etcd=3.4.16'],
  'kubernetes-1.29': ['client', 'server', 'node'].map((part) => `kubernetes-${part}=1.29.4`),
  addons: ['cni-plugins=1.3.0', 'coredns=1.8.4', 'traefik=3.7.1'],
  store: ['seaweedfs=4.18'],
  node: ['nodejs=24.16.0'],
  // For the tests' Python clients. Harbor needs a newer Python than many hosts have.
  python: ['python=3.13.16', 'uv=0.12.21'],
  // The gateway's benchmark: its fastest peer, and the load.
  proxies: ['nginx=1.31.1', 'wrk=4.2.0'],
};

export type CondaPart = keyof typeof CONDA_PARTS;

/** A path within an installed part. */
export const condaPath = (name: CondaPart, ...segments: string[]) =>
  cachePath('parts', `${name}-${fingerprint(CONDA_PARTS[name])}`, ...segments);

/** Names the user's own settings files, such as the one with their mirror. */
const userSettings = () =>
  Object.fromEntries(
    ['CONDARC', 'MAMBARC']
      .map(
        (name) =>
          [name, process.env[name] ?? path.join(homedir(), `.${name.toLowerCase()}`)] as const,
      )
      .filter(([, file]) => existsSync(file)),
  );

/** Installs a part into the cache, unless it is there. */
export const installConda = (name: CondaPart) =>
  makeOnce(condaPath(name), (folder, scratch) =>
    step(`Installing ${CONDA_PARTS[name].join(', ')}`, () =>
      run(
        [
          // Pods run these files as other users.
          'sh',
          '-c',
          'umask 022; exec micromamba "$@"',
          'sh',
          'create',
          '--yes',
          '--override-channels',
          '--channel',
          'conda-forge',
          '--prefix',
          folder,
          '--relocate-prefix',
          `/opt/${name}`,
          ...CONDA_PARTS[name],
        ],
        {
          // micromamba writes to its home, so it gets one of its own.
          env: {
            ...userSettings(),
            HOME: scratch,
            XDG_CACHE_HOME: scratch,
            MAMBA_ROOT_PREFIX: path.join(scratch, 'mamba'),
          },
        },
      ),
    ),
  );
