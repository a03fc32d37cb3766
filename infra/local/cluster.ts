import { existsSync, readFileSync } from 'node:fs';
import { rename, writeFile } from 'node:fs/promises';
import path from 'node:path';
import { cachePath, locked } from './host/cache.ts';
import { invocation } from './host/command.ts';
import type { CondaPart } from './parts/conda.ts';

/** The releases that a cluster can run: the newest that we test, and the oldest that we support. */
export const VERSIONS = {
  '1.34': { part: 'kubernetes', containerd: 2, proxyFlags: {} },
  '1.29': {
    part: 'kubernetes-1.29',
    containerd: 1,
    proxyFlags: { 'feature-gates': 'NFTablesProxyMode=true' },
  },
} as const satisfies Record<string, { part: CondaPart; containerd: 1 | 2; proxyFlags: object }>;

export type KubernetesVersion = keyof typeof VERSIONS;

export const DEFAULT_VERSION: KubernetesVersion = '1.34';

/** What the user chooses when a cluster starts. */
export interface ClusterChoices {
  readonly offline: boolean;
  readonly kubernetes: KubernetesVersion;
}

/** What a cluster serves on the host's loopback. */
export const RELAYED_PORTS = ['api', 'gateway', 'console', 'ingress', 'kubernetes'] as const;

/** What is fixed when a cluster starts. */
export interface ClusterSettings extends ClusterChoices {
  /** The ports that it has on the host's loopback. */
  readonly ports: Readonly<Record<(typeof RELAYED_PORTS)[number], number>>;
  /** The cgroup folders that hold every process of the first node. */
  readonly cgroups: readonly string[];
}

export interface ClusterOptions {
  /** @default $SANDBAR_CLUSTER, or `default` */
  readonly name?: string;
}

/** A named cluster's folder, whether or not it runs. */
export class Cluster {
  readonly name: string;

  constructor({ name = process.env.SANDBAR_CLUSTER || 'default' }: ClusterOptions = {}) {
    if (!/^[a-z0-9][a-z0-9-]{0,39}$/.test(name)) {
      throw new Error(
        `${JSON.stringify(name)} cannot name a cluster: use up to 40 lower-case letters, digits and hyphens, with no hyphen first.`,
      );
    }
    this.name = name;
  }

  path(...segments: string[]): string {
    return path.join(cachePath('clusters', this.name), ...segments);
  }

  get kubeconfig(): string {
    return this.path('kubeconfig');
  }

  get kubernetesPart() {
    return VERSIONS[this.settings.kubernetes].part;
  }

  /** Its settings. Undefined if it never started, or was taken down. */
  get saved(): ClusterSettings | undefined {
    const file = this.path('settings.json');
    if (!existsSync(file)) return undefined;
    return { kubernetes: DEFAULT_VERSION, ...JSON.parse(readFileSync(file, 'utf8')) };
  }

  get settings(): ClusterSettings {
    const { saved } = this;
    if (!saved) throw this.notRunning();
    return saved;
  }

  async save(settings: ClusterSettings): Promise<void> {
    await writeFile(this.path('settings.new'), JSON.stringify(settings, null, 2));
    await rename(this.path('settings.new'), this.path('settings.json'));
  }

  notRunning(): Error {
    const start = invocation('up', this.name);
    return new Error(`Cluster "${this.name}" is not running. Start it with: ${start}`);
  }

  /** Runs `work` while no other process starts, changes or stops this cluster. */
  exclusively<T>(work: () => Promise<T>): Promise<T> {
    const waiting = `Waiting for another command on cluster "${this.name}" to finish`;
    return locked(`cluster-${this.name}`, work, waiting);
  }
}
