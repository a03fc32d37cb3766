import { existsSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { stringify } from 'yaml';
import { parseConfig } from '../config/index.ts';
import type { ImageTarget } from '../images/shipped.ts';
import { trySandbox } from '../rollout/client.ts';
import { synthesize } from '../rollout/install.ts';
import { isWorkload, type ObjectRef } from '../rollout/objects.ts';
import { waitForRollouts } from '../rollout/readiness.ts';
import { dnsObjects, GVISOR, ingressObjects, storageObjects } from './addons/addons.ts';
import {
  Cluster,
  DEFAULT_VERSION,
  VERSIONS,
  type ClusterChoices,
  type ClusterOptions,
  type KubernetesVersion,
} from './cluster.ts';
import { configFor, deploy, ROLLOUT_TIMEOUT_MS } from './deploy.ts';
import { env, type ClusterEnv } from './env.ts';
import { allFinished, say, step } from './host/progress.ts';
import { eventually, PermanentError } from './host/wait.ts';
import { imageRef, loadImage } from './images/load.ts';
import {
  buildDebian,
  buildPause,
  buildProduct,
  buildSeaweed,
  PAUSE_IMAGE,
} from './images/product.ts';
import { DEFAULT_ACCOUNT, kubectlFor } from './kubernetes/kubectl.ts';
import { addMissingPorts, eraseNode, startFirstNode } from './node/lifecycle.ts';
import { isRunning, LocalNode, MAX_NODES, nodePid } from './node/node.ts';
import { joinNode, planNodes } from './nodes.ts';
import { installConda, type CondaPart } from './parts/conda.ts';
import { installContainerd2, installTools } from './parts/debian.ts';
import { checkHost } from './preflight.ts';

export interface UpOptions extends ClusterOptions {
  /** Gives the cluster no route out. It holds until `down`. @default false */
  readonly offline?: boolean;
  /** The version of Kubernetes. It holds until `down`. @default '1.34' */
  readonly kubernetes?: KubernetesVersion;
  /** Whether to build the code interpreter and keep a pool of it. @default true */
  readonly interpreter?: boolean;
  /** Further images to build and keep a pool of, such as `desktop`. @default none */
  readonly with?: readonly ImageTarget[];
  /** Whether the sandboxes' images get their heaviest parts, as published ones do. @default false */
  readonly full?: boolean;
  /** @default as many as there are, or 1 */
  readonly nodes?: number;
}

const partsFor = ({ kubernetes }: ClusterChoices): CondaPart[] => [
  VERSIONS[kubernetes].part,
  'addons',
  'node',
  'store',
];

/** Brings a cluster to run the checkout's code, doing only what is not done yet. */
export async function up(options: UpOptions = {}): Promise<ClusterEnv> {
  const cluster = new Cluster(options);
  const { nodes } = options;
  if (nodes !== undefined && !(Number.isInteger(nodes) && nodes >= 1 && nodes <= MAX_NODES)) {
    throw new Error(`A cluster has from 1 to ${MAX_NODES} nodes, not ${nodes}.`);
  }
  const expected = choose(cluster, options);
  checkHost(expected.offline, partsFor(expected));

  return cluster.exclusively(async () => {
    const choices = choose(cluster, options);
    say(`Bringing up cluster "${cluster.name}"${choices.offline ? ', offline' : ''}`);
    await allFinished([
      installTools(),
      VERSIONS[choices.kubernetes].containerd === 2 && installContainerd2(),
      ...partsFor(choices).map(installConda),
    ]);
    await ensureNode(cluster, choices);
    const furtherNodes = await planNodes(cluster, nodes);

    const [, { config, charts }] = await allFinished([
      ensureKubernetes(cluster),
      prepareInstall(cluster, options),
    ]);
    await deploy(cluster, config, charts);
    // Afterwards, so that a new cluster has Sandbar's own pods and their data on its first node.
    for (const node of furtherNodes) if (!nodePid(node)) await joinNode(node);
    const variables = await env(cluster);
    await step('Trying a sandbox with the E2B SDK', async () => {
      await waitForRelays(cluster);
      await trySandbox(variables, 'base');
    });
    return variables;
  });
}

/**
 * The choices for this run. What is not asked for stays as it was, and what a running cluster cannot
 * change is refused.
 */
function choose(cluster: Cluster, asked: UpOptions): ClusterChoices {
  const before = cluster.saved;
  const offline = asked.offline || before?.offline === true;
  const kubernetes = asked.kubernetes ?? before?.kubernetes ?? DEFAULT_VERSION;
  if (before && isRunning(cluster)) {
    const refuse = (has: string, flag: string) =>
      new Error(`Cluster "${cluster.name}" runs ${has}. Take it down to use ${flag}.`);
    if (offline !== before.offline) throw refuse('with an uplink', '--offline');
    if (kubernetes !== before.kubernetes) {
      throw refuse(`Kubernetes ${before.kubernetes}`, `--kubernetes ${kubernetes}`);
    }
  }
  return { offline, kubernetes };
}

/** Waits until the host's ports answer. A relay finds a new Service within a second or two. */
async function waitForRelays({ settings: { ports } }: Cluster): Promise<void> {
  for (const port of [ports.api, ports.gateway, ports.console]) {
    const url = `http://127.0.0.1:${port}`;
    await eventually(30_000, async () => {
      await (await fetch(url, { signal: AbortSignal.timeout(5000) })).arrayBuffer();
    });
  }
}

/** Starts the first node unless it runs. What a dead one left behind is cleared first. */
async function ensureNode(cluster: Cluster, choices: ClusterChoices): Promise<void> {
  if (isRunning(cluster)) {
    // The API server is reached through the relay too.
    if (await addMissingPorts(cluster)) await waitForApi(cluster);
    return;
  }
  if (existsSync(cluster.path())) {
    say(`Cluster "${cluster.name}" had stopped without \`down\`, so it starts afresh.`);
    await eraseNode(new LocalNode(cluster));
  }
  await startFirstNode(cluster, choices);
}

/** Takes a started node to a working Kubernetes, with DNS, storage and an Ingress controller. */
const ensureKubernetes = (cluster: Cluster) =>
  step('Waiting for Kubernetes', async () => {
    const [image] = await allFinished([loadSystemImages(cluster), waitForApi(cluster)]);
    const { offline } = cluster.settings;
    const addons: ObjectRef[] = [
      ...dnsObjects(image, offline),
      ...ingressObjects(image),
      ...storageObjects(image),
      GVISOR,
    ];
    const kubectl = kubectlFor(cluster);
    await kubectl.apply(addons);
    await waitForRollouts(kubectl, addons.filter(isWorkload), ROLLOUT_TIMEOUT_MS);
  });

/** Loads what every pod needs, and returns the image that the add-ons run in. */
async function loadSystemImages(cluster: Cluster): Promise<string> {
  const [pause, debian] = await allFinished([buildPause(), buildDebian()]);
  await loadImage(cluster, pause, PAUSE_IMAGE);
  return loadImage(cluster, debian, imageRef('debian', debian));
}

async function waitForApi(cluster: Cluster): Promise<void> {
  try {
    await eventually(120_000, () => {
      if (!isRunning(cluster)) throw new PermanentError('The node has stopped.');
      return kubectlFor(cluster).raw(DEFAULT_ACCOUNT);
    });
  } catch (cause) {
    throw new Error(`${(cause as Error).message}\nLogs are in ${cluster.path('logs')}`, { cause });
  }
}

/** Builds and loads the images, and synthesizes the objects that name them. */
async function prepareInstall(cluster: Cluster, options: UpOptions) {
  const { interpreter = true, full } = options;
  const further = new Set(options.with);
  if (interpreter) further.add('code-interpreter');

  // These go first, so that the add-ons start while the large images load.
  const system = loadSystemImages(cluster);
  async function load(name: string, build: Promise<string>) {
    const [id] = await allFinished([build, system]);
    return loadImage(cluster, id, imageRef(name, id));
  }

  const builds = [buildProduct('base'), buildProduct('sandbar')] as const;
  // Last, because they reuse stages of both.
  const buildLater = (target: ImageTarget) =>
    Promise.all(builds).then(() => buildProduct(target, { full }));
  const [base, sandbar, store, others] = await allFinished([
    load('base', full ? buildLater('base') : builds[0]),
    load('sandbar', builds[1]),
    load('seaweedfs', buildSeaweed()),
    allFinished(
      [...further].map(async (target) => [target, await load(target, buildLater(target))]),
    ),
  ]);

  const input = configFor(cluster, { ...Object.fromEntries(others), base, sandbar, store });
  await writeFile(cluster.path('sandbar.yaml'), stringify(input));
  const config = parseConfig(input);
  return { config, charts: await synthesize(config) };
}

/** Removes a cluster and all that is in it, running or crashed. Downloads and images stay cached. */
export async function down(options: ClusterOptions = {}): Promise<void> {
  const cluster = new Cluster(options);
  await cluster.exclusively(async () => {
    if (!existsSync(cluster.path())) return say(`There is no cluster "${cluster.name}".`);
    await step(`Removing cluster "${cluster.name}"`, () => eraseNode(new LocalNode(cluster)));
  });
}
