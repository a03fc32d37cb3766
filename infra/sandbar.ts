import { mkdirSync, readdirSync, renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { ApiObject, App, Chart, Names } from 'cdk8s';
import { Construct } from 'constructs';
import { KINDS } from '../crds/index.ts';
import { customResourceDefinition } from '../crds/kind.ts';
import { hasBundledStore, parseConfig, type Config, type ConfigInput } from './config/index.ts';
import {
  Certificates,
  MutualTlsCertificates,
  usesCertManagerForMutualTls,
} from './constructs/certificates.ts';
import { Console } from './constructs/console.ts';
import { Controller } from './constructs/controller.ts';
import { Egress } from './constructs/egress.ts';
import { Gateway } from './constructs/gateway.ts';
import { Ingress } from './constructs/ingress.ts';
import { Isolation, IsolationConfigMaps } from './constructs/isolation.ts';
import { Manager } from './constructs/manager.ts';
import { Monitoring } from './constructs/monitoring.ts';
import { Namespaces } from './constructs/namespaces.ts';
import { NetworkPolicies } from './constructs/network-policies.ts';
import { NodeAgent } from './constructs/node-agent.ts';
import { NEVER_PRUNED, type Endpoint } from './constructs/objects.ts';
import { BundledStore, StoreClaim } from './constructs/store.ts';
import { VolumeServerPolicy } from './constructs/volumes.ts';
import { WarmPool } from './constructs/warm-pool.ts';
import { Webhook } from './constructs/webhook.ts';
import { PriorityClasses } from './constructs/workload.ts';

/** Adds the definition of each of our kinds. */
function addCrds(chart: Chart): void {
  for (const kind of KINDS) {
    const crd = customResourceDefinition(kind);
    new ApiObject(chart, kind.plural, {
      ...crd,
      metadata: { ...crd.metadata, annotations: NEVER_PRUNED },
    });
  }
}

/** Adds the services and all that they need. Returns where the webhook is served. */
function addSystem(chart: Chart, config: Config): Endpoint {
  new PriorityClasses(chart, 'priority-classes');
  if (config.certManager.enabled) new Certificates(chart, 'certificates', config);
  if (usesCertManagerForMutualTls(config)) new MutualTlsCertificates(chart, 'mutual-tls', config);
  if (config.networkPolicies) new NetworkPolicies(chart, 'policies', config);
  if (config.networkPolicies && config.volumes.storageClassName)
    new VolumeServerPolicy(chart, 'volumes', config);
  if (hasBundledStore(config)) new BundledStore(chart, 'store', config);
  new IsolationConfigMaps(chart, 'isolation', config);
  if (config.nodeAgent.enabled) {
    new NodeAgent(chart, 'node-agent', config);
    new Egress(chart, 'egress', config);
  }
  const api = new Manager(chart, 'manager', config).endpoint;
  const { webhook } = new Controller(chart, 'controller', config, api);
  const sandboxes = new Gateway(chart, 'gateway', config, api).endpoint;
  const console = config.console.enabled
    ? new Console(chart, 'console', config, { api, sandboxes }).endpoint
    : undefined;
  if (config.ingress.enabled) new Ingress(chart, 'ingress', config, { api, sandboxes, console });
  new Monitoring(chart, 'monitoring', config);
  return webhook;
}

/** A whole install, as charts whose files apply in order. */
export class Sandbar extends Construct {
  readonly config: Config;
  readonly charts: Chart[] = [];

  constructor(scope: Construct, id: string, input: ConfigInput) {
    super(scope, id);
    const config = (this.config = parseConfig(input));
    // The first four outlive an uninstall, as users' sandboxes do.
    this.#chart('crds', addCrds);
    this.#chart('namespaces', (chart) => new Namespaces(chart, 'namespaces', config));
    this.#chart('isolation', (chart) => new Isolation(chart, 'isolation', config));
    this.#chart(
      'data',
      (chart) => hasBundledStore(config) && new StoreClaim(chart, 'store', config),
    );
    const webhook = this.#chart('system', (chart) => addSystem(chart, config));
    this.#chart('webhooks', (chart) => new Webhook(chart, 'webhook', config, webhook));
    this.#chart('pools', (chart) =>
      config.pools.map(
        (pool) => new WarmPool(chart, `${pool.namespace}.${pool.name}`, config, pool),
      ),
    );
  }

  /** Adds a chart that applies after the last. An empty one is left out, since kubectl refuses a file with no object in it. */
  #chart<T>(name: string, fill: (chart: Chart) => T): T {
    const chart = new Chart(this, name, { disableResourceNameHashes: true });
    const made = fill(chart);
    if (chart.node.findAll().some(ApiObject.isApiObject)) {
      chart.addDependency(...this.charts.slice(-1));
      this.charts.push(chart);
    } else {
      this.node.tryRemoveChild(name);
    }
    return made;
  }
}

/** The objects that `cdk8s synth` writes: a list for each file, in order. */
export function manifestsOf(config: ConfigInput): object[][] {
  return new Sandbar(new App(), 'sandbar', config).charts.map((chart) => chart.toJson());
}

/**
 * Does what `app.synth()` does, but moves the chart of our namespaces into a folder of its own,
 * which `kubectl delete -f dist/` does not read. YAML cannot tell whether one was there before.
 */
export function writeManifests(app: App): void {
  const folder = join(app.outdir, 'namespaces');
  rmSync(folder, { recursive: true, force: true });
  app.synth();
  for (const namespaces of app.node.findAll().filter((each) => each instanceof Namespaces)) {
    const chart = Names.toDnsLabel(Chart.of(namespaces));
    const file = readdirSync(app.outdir).find((name) => name.includes(chart));
    if (!file) throw new Error('writeManifests needs an App that writes a file for each chart.');
    mkdirSync(folder, { recursive: true });
    renameSync(join(app.outdir, file), join(folder, file));
  }
}
