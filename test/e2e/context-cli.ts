import path from 'node:path';
import type { Cluster } from '../../infra/local/cluster.ts';
import { run, type Argv } from '../../infra/local/host/command.ts';
import { condaPath } from '../../infra/local/parts/conda.ts';

/** Runs `sandbar` on an embedded cluster as on a user's own: by their kubeconfig and kubectl. */
export function asOwnCluster(cluster: Cluster) {
  const env = {
    KUBECONFIG: cluster.kubeconfig,
    KUBECACHEDIR: cluster.path('kubectl-cache'),
    PATH: [condaPath(cluster.kubernetesPart, 'bin'), process.env.PATH].join(path.delimiter),
  };
  const command = (...args: string[]): Argv => [
    process.execPath,
    'scripts/cli.mjs',
    ...args,
    `--context=sandbar-${cluster.name}`,
  ];
  return { env, command, run: (...args: string[]) => run(command(...args), { env }) };
}
