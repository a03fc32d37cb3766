import { existsSync } from 'node:fs';
import { readFile, writeFile } from 'node:fs/promises';
import { LOOPBACK_CONSOLE_HOST } from '../../crds/console.ts';
import type { Cluster } from './cluster.ts';
import { hostAuthorities } from './host/downloads.ts';
import { newAuthority } from './kubernetes/credentials.ts';

/**
 * The embedded cluster's host name. Names under `localhost` are reserved for loopback, and most
 * resolvers answer them so.
 */
export const HOST = 'sandbar.localhost';
/** The Secret with the domain's certificate. */
export const TLS_SECRET = 'sandbar-tls';

/** A cluster's E2B domain, with its Ingress's port. */
export const domainOf = (cluster: Cluster) => `${HOST}:${cluster.settings.ports.ingress}`;

/** A cluster's console. It is plain HTTP, so that a browser opens it with no warning of a certificate. */
export function consoleUrlOf({ name, settings }: Cluster): string {
  const host = name === 'default' ? LOOPBACK_CONSOLE_HOST : `${name}.${LOOPBACK_CONSOLE_HOST}`;
  return `http://${host}:${settings.ports.console}`;
}

/** The file of the authority behind the domain's certificate. */
export const caFile = (cluster: Cluster) => cluster.path('ca.crt');

/** A file with that authority and all of the host's, for clients whose setting replaces the system's list. */
export const caBundleFile = (cluster: Cluster) => cluster.path('ca-bundle.crt');

/** The Secret with the domain's wildcard certificate, which is made once for each cluster. */
export async function tlsSecret(cluster: Cluster, namespace: string): Promise<object> {
  const saved = cluster.path('tls.json');
  if (!existsSync(saved)) {
    const authority = await newAuthority(`Sandbar ${cluster.name} CA`);
    const credential = await authority.issue(`CN=${HOST}`, [HOST, `*.${HOST}`]);
    await writeFile(caFile(cluster), authority.cert);
    await writeFile(caBundleFile(cluster), `${await hostAuthorities()}\n${authority.cert}`);
    await writeFile(saved, JSON.stringify(credential), { mode: 0o600 });
  }
  const { cert, key } = JSON.parse(await readFile(saved, 'utf8'));
  return {
    apiVersion: 'v1',
    kind: 'Secret',
    type: 'kubernetes.io/tls',
    metadata: { name: TLS_SECRET, namespace },
    stringData: { 'tls.crt': cert, 'tls.key': key },
  };
}
