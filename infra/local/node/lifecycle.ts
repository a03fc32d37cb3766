// Starts and erases a node, with its cgroups and its credentials.
import { randomBytes } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { copyFile, mkdir, writeFile } from 'node:fs/promises';
import path from 'node:path';
import { STORAGE_FOLDER } from '../addons/addons.ts';
import { RELAYED_PORTS, VERSIONS, type Cluster, type ClusterChoices } from '../cluster.ts';
import { cacheFolder } from '../host/cache.ts';
import { lastLines } from '../host/command.ts';
import { freePorts } from '../host/ports.ts';
import { inTree, removeTree, runAsRoot } from '../host/root.ts';
import { eventually, PermanentError } from '../host/wait.ts';
import { LAYOUTS_ON_NODE } from '../images/load.ts';
import { issueControlPlane, localApi } from '../kubernetes/control-plane.ts';
import { ADMIN, clusterCredentials } from '../kubernetes/credentials.ts';
import { NETWORK } from '../kubernetes/network.ts';
import { condaPath } from '../parts/conda.ts';
import { containerd2Path, toolsPath } from '../parts/debian.ts';
import { CONTAINERD_2_ON_NODE } from './containerd.ts';
import { CONFIG, releaseKubelet, writeNodeFiles } from './files.ts';
import { API_PORT, relayConfig } from './network.ts';
import { identityFile, LocalNode, nodePid, runOnNode } from './node.ts';

/**
 * Where to make a cluster's cgroup in each hierarchy, from /proc/self/cgroup and
 * /proc/self/mountinfo. On cgroup v1 that is under the caller's own, so its limits hold. On v2 it
 * is the top, because a cgroup that holds processes cannot give controllers to a child.
 */
export function cgroupParents(membership: string, mountinfo: string): string[] {
  const mounts = mountinfo.split('\n').flatMap((line) => {
    const [, root, at, type, options] =
      /^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$/.exec(line) ?? [];
    return root && at && options ? [{ root, at, type, options: options.split(',') }] : [];
  });
  const top = '/sys/fs/cgroup';
  if (mounts.some(({ type, at }) => type === 'cgroup2' && at === top)) return [top];

  return membership.split('\n').flatMap((line) => {
    const [, controller, own] = /^\d+:([^:,]*)[^:]*:(.*)$/.exec(line) ?? [];
    const mount = mounts.find(({ type, options }) =>
      controller ? options.includes(controller) : type === 'cgroup2',
    );
    return own && mount ? [path.join(mount.at, path.relative(mount.root, own))] : [];
  });
}

const keysOf = (node: LocalNode) => node.path('config/keys');

/** Issues the credentials of every node that the cluster may get, into the first node's folder. */
async function issueCredentials(cluster: Cluster): Promise<void> {
  const folder = keysOf(new LocalNode(cluster));
  await mkdir(folder, { recursive: true });
  const credentials = await clusterCredentials(folder, `sandbar-${cluster.name}`);
  const api = `https://${NETWORK.node}:${API_PORT}`;
  await issueControlPlane(credentials, API_PORT);
  for (const { name, address } of LocalNode.allOf(cluster)) {
    const subject = `O=system:nodes, CN=system:node:${name}`;
    await credentials.pair(name, subject, [name, address]);
    await credentials.kubeconfig(`${name}.conf`, subject, api);
  }
  await credentials.kubeconfig('kube-proxy.conf', 'CN=system:kube-proxy', api);
  const published = localApi(cluster.settings.ports.kubernetes);
  await credentials.kubeconfig(cluster.kubeconfig, ADMIN, published);
}

/** Gives a further node its own credentials, and no others. */
export async function handOverCredentials(node: LocalNode): Promise<void> {
  const from = keysOf(new LocalNode(node.cluster));
  const to = keysOf(node);
  const own = ['crt', 'key', 'conf'].map((kind) => `${node.name}.${kind}`);
  await mkdir(to, { recursive: true });
  for (const file of ['ca.crt', 'kube-proxy.conf', ...own]) {
    await copyFile(path.join(from, file), path.join(to, file));
  }
}

const script = (name: string) => path.join(import.meta.dirname, name);
const read = (file: string) => readFileSync(file, 'utf8');

/** Starts a new cluster's first node, which outlives this process. */
export async function startFirstNode(cluster: Cluster, choices: ClusterChoices): Promise<void> {
  await cacheFolder('clusters', cluster.name);
  const parents = cgroupParents(read('/proc/self/cgroup'), read('/proc/self/mountinfo'));
  const cgroup = `sandbar-${cluster.name}-${randomBytes(4).toString('hex')}`;
  const cgroups = parents.map((parent) => path.join(parent, cgroup));
  const ports = await freePorts(...RELAYED_PORTS);
  // Saved before anything exists, so that `down` finds all of it after any crash.
  await cluster.save({ ...choices, ports, cgroups });

  const node = new LocalNode(cluster);
  await issueCredentials(cluster);
  await releaseKubelet(node);
  await boot(node);
}

/**
 * Gives a running cluster the ports that it lacks because it started before we had them. Says whether
 * it lacked any, in which case all its ports are closed for a second.
 */
export async function addMissingPorts(cluster: Cluster): Promise<boolean> {
  const { settings } = cluster;
  const missing = RELAYED_PORTS.filter((name) => !settings.ports[name]);
  if (missing.length === 0) return false;
  const ports = { ...settings.ports, ...(await freePorts(...missing)) };
  const node = new LocalNode(cluster);
  await writeFile(node.path('config/relay.cfg'), relayConfig(ports));
  // The node starts it again.
  await runOnNode(node, ['bash', '-c', 'kill "$(</run/relay.pid)"']);
  await cluster.save({ ...settings, ports });
  return true;
}

/** Starts a node whose host, as far as the network goes, is the first. Its kubelet waits. */
export async function startFurtherNode(node: LocalNode): Promise<void> {
  const first = new LocalNode(node.cluster);
  const ip = (line: string) => runOnNode(first, ['ip', ...line.split(' ')]);
  await ip(`link delete ${node.name}`).catch(() => 'only a namesake that has just gone leaves one');
  await handOverCredentials(node);
  await boot(node, ['nsenter', `--target=${nodePid(first)}`, '--net']);
  await ip(`link set ${node.name} master node up`);
}

async function boot(node: LocalNode, from: readonly string[] = []): Promise<void> {
  const { cluster, cgroups } = node;
  await writeNodeFiles(node);
  for (const folder of ['data', 'logs']) await mkdir(node.path(folder));
  const storage = new LocalNode(cluster).path('data', path.basename(STORAGE_FOLDER));
  if (node.isFirst) await mkdir(storage);
  const log = node.path('logs/init.log');
  for (const file of [log, identityFile(node)]) await writeFile(file, '');

  const version = path.dirname(cgroups[0]!) === '/sys/fs/cgroup' ? 'v2' : 'v1';
  const hasContainerd2 = VERSIONS[cluster.settings.kubernetes].containerd === 2;
  const init = inTree(
    {
      tree: toolsPath(),
      via: ['bash', script('boot.sh'), identityFile(node), ...cgroups, '--'],
      mounts: [
        { from: node.path('config'), to: CONFIG },
        { from: node.path('data'), to: '/var/lib', writable: true },
        { from: storage, to: STORAGE_FOLDER, writable: true },
        { from: node.path('logs'), to: '/var/log', writable: true },
        { from: condaPath(cluster.kubernetesPart), to: '/opt/kubernetes' },
        { from: condaPath('addons'), to: '/opt/addons' },
        { from: await cacheFolder('images', 'layouts'), to: LAYOUTS_ON_NODE },
        ...(hasContainerd2 ? [{ from: containerd2Path(), to: CONTAINERD_2_ON_NODE }] : []),
      ],
    },
    ['bash', `${CONFIG}/init.sh`, node.name, version],
  );
  // The first setsid is waited for, so the node has left sudo's terminal before that closes.
  const detach = 'log=$1; shift; setsid --wait setsid --fork "$@" </dev/null >>"$log" 2>&1';
  await runAsRoot(['sh', '-c', detach, 'sh', log, ...from, ...init], { cwd: '/' });

  await eventually(30_000, async () => {
    if (existsSync(node.path('logs/containerd.log'))) return;
    const failure = lastLines(read(log), 10);
    if (failure && !nodePid(node)) throw new PermanentError(`The node did not start:\n${failure}`);
    throw new Error(`the node has not started. ${failure}`);
  });
}

/** Ends whatever runs of a node, however it was left, and removes its folder. The first takes all with it. */
export async function eraseNode(node: LocalNode): Promise<void> {
  const nodes = node.isFirst ? LocalNode.allOf(node.cluster) : [node];
  const cgroups = nodes.flatMap((each) => each.cgroups).filter(existsSync);
  if (cgroups.length > 0) await runAsRoot(['bash', script('stop.sh'), ...cgroups]);
  await removeTree(node.path());
}
