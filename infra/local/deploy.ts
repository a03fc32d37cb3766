import type { Config } from '../config/index.ts';
import { SHIPPED_TEMPLATES, type ImageTarget } from '../images/shipped.ts';
import { install, type Charts } from '../rollout/install.ts';
import { GVISOR, INGRESS_CLASS, STORAGE_CLASS } from './addons/addons.ts';
import type { Cluster } from './cluster.ts';
import { domainOf, TLS_SECRET, tlsSecret } from './domain.ts';
import { kubectlFor } from './kubernetes/kubectl.ts';
import { NETWORK, SYSTEM_NAMESPACE } from './kubernetes/network.ts';
import { LocalNode, runOnNode } from './node/node.ts';

const STORE_CLASS = 'sandbar-store';
const STORE_SIZE = '50Gi';
const FOLDER = '/var/lib/sandbar-store';

/** Provides a folder of the first node as the volume that the bundled store claims. */
async function ensureStoreVolume(cluster: Cluster): Promise<void> {
  const node = new LocalNode(cluster);
  const onFirstNode = { key: 'kubernetes.io/hostname', operator: 'In', values: [node.name] };
  const volume = {
    apiVersion: 'v1',
    kind: 'PersistentVolume',
    metadata: { name: STORE_CLASS },
    spec: {
      storageClassName: STORE_CLASS,
      capacity: { storage: STORE_SIZE },
      accessModes: ['ReadWriteOnce'],
      local: { path: FOLDER },
      nodeAffinity: { required: { nodeSelectorTerms: [{ matchExpressions: [onFirstNode] }] } },
    },
  };
  const kubectl = kubectlFor(cluster);
  const [found] = await kubectl.read<{ status: { phase: string } }>([volume]);
  if (found && found.status.phase !== 'Released') return;
  // Its claim was purged, and the states go with it.
  if (found) await kubectl.delete([volume]);
  await runOnNode(node, ['sh', '-c', 'rm -rf "$0" && mkdir "$0"', FOLDER]);
  await kubectl.apply([volume]);
}

/** How long pods on the embedded cluster get to be ready. */
export const ROLLOUT_TIMEOUT_MS = 180_000;

/** The reference of each image that an install on the embedded cluster runs. */
export type LocalImages = Readonly<
  Record<'sandbar' | 'base' | 'store', string> & Partial<Record<ImageTarget, string>>
>;

/** A pool for each shipped template whose image is there. */
const poolsOf = (images: LocalImages) =>
  SHIPPED_TEMPLATES.flatMap(({ target, repository: _, ...pool }) => {
    const image = images[target];
    return image ? [{ ...pool, image, replicas: target === 'base' ? 2 : 1 }] : [];
  });

/** Far above the default, so that dozens of sandboxes fit on two cores. */
const OVERCOMMIT = { cpu: 80, memory: 64, disk: 1000, defaultCpus: 0 };

/** The config of an embedded cluster, given a reference for each image. */
export const configFor = (cluster: Cluster, images: LocalImages) => ({
  domain: domainOf(cluster),
  image: { registry: 'localhost' },
  workloads: { image: images.sandbar },
  ingress: { className: INGRESS_CLASS, secretName: TLS_SECRET },
  state: {
    bundled: { image: images.store, storageClassName: STORE_CLASS, size: STORE_SIZE },
    insecureRegistries: [NETWORK.registry],
  },
  // Its kubelet evicts nobody over the disk, which is mostly the machine's own files.
  isolation: { overcommit: OVERCOMMIT, pressure: { diskPercent: 1, inodePercent: 1 } },
  agentless: { runtimeClasses: [GVISOR.metadata.name] },
  builds: {
    baseImage: images.base,
    localImages: ['localhost/*', ...(cluster.settings.offline ? ['docker.io/*'] : [])],
  },
  // The one in examples/kubernetes/security-profile.yaml.
  egress: { secrets: [{ namespace: 'default', name: 'example-api' }] },
  console: { replicas: 1 },
  volumes: { storageClassName: STORAGE_CLASS },
  // For examples/containers/pool.yaml. No pool here has that option.
  namespaces: [{ name: 'default', create: false, allow: ['containers' as const] }],
  pools: poolsOf(images),
  manager: {
    // Their images have references of their own, so they would not count as shipped ones.
    sharedPools: SHIPPED_TEMPLATES.map(({ name }) => `default/${name}`),
    sdkUrls: {
      api: `http://127.0.0.1:${cluster.settings.ports.api}`,
      sandbox: `http://127.0.0.1:${cluster.settings.ports.gateway}`,
    },
  },
});

/** Installs as on any cluster, then adds the domain's certificate. */
export async function deploy(cluster: Cluster, config: Config, charts: Charts) {
  const kubectl = kubectlFor(cluster);
  await ensureStoreVolume(cluster);
  await install(kubectl, config, charts, { timeoutMs: ROLLOUT_TIMEOUT_MS, fromFile: true });
  await kubectl.apply([await tlsSecret(cluster, SYSTEM_NAMESPACE)]);
}
