import { NAMES } from '../../crds/names.ts';
import { Cluster, type ClusterOptions } from './cluster.ts';
import { caBundleFile, caFile, consoleUrlOf, domainOf } from './domain.ts';
import { shellQuote } from './host/command.ts';
import { kubectlFor } from './kubernetes/kubectl.ts';
import { SYSTEM_NAMESPACE } from './kubernetes/network.ts';
import { requireRunning } from './node/node.ts';

export type ClusterEnv = Awaited<ReturnType<typeof env>>;

/** The environment variables that point the E2B SDKs and kubectl at a running cluster. */
export async function env(options: ClusterOptions = {}) {
  const cluster = requireRunning(new Cluster(options));
  const { ports } = cluster.settings;
  const key = await kubectlFor(cluster).run([
    'get',
    'secret',
    NAMES.adminKeySecret,
    `--namespace=${SYSTEM_NAMESPACE}`,
    '--ignore-not-found',
    '--output=jsonpath={.data.apiKey}',
  ]);
  if (!key)
    throw new Error(`Cluster "${cluster.name}" has no API key yet: \`up\` has not finished.`);
  return {
    E2B_API_KEY: Buffer.from(key, 'base64').toString(),
    E2B_API_URL: `http://127.0.0.1:${ports.api}`,
    E2B_SANDBOX_URL: `http://127.0.0.1:${ports.gateway}`,
    E2B_VOLUME_API_URL: `http://127.0.0.1:${ports.api}`,
    E2B_DOMAIN: domainOf(cluster),
    KUBECONFIG: cluster.kubeconfig,
    SANDBAR_CLUSTER: cluster.name,
    ...(ports.console > 0 && { SANDBAR_CONSOLE_URL: consoleUrlOf(cluster) }),
    SANDBAR_CA: caFile(cluster),
    SANDBAR_CA_BUNDLE: caBundleFile(cluster),
  };
}

/** Variables as lines for a POSIX shell's `eval`. */
export const asExports = (variables: Readonly<Record<string, string>>) =>
  Object.entries(variables)
    .map(([name, value]) => `export ${name}=${shellQuote(value)}`)
    .join('\n');
