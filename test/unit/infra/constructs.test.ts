import { Testing } from 'cdk8s';
import { expect } from 'chai';
import {
  ConsoleSettings,
  ControllerSettings,
  EgressSettings,
  GatewaySettings,
  ManagerSettings,
  NodeAgentSettings,
  StoreRelaySettings,
  VolumeServerSettings,
} from '../../../crds/settings.ts';
import { Gateway, manifestsOf, parseConfig, readConfig, WarmPool } from '../../../infra/index.ts';

const MINIMAL = {
  domain: 'a.test',
  ingress: { className: 'other' },
  image: { registry: 'r.test' },
};

const SCHEMAS = {
  manager: ManagerSettings,
  gateway: GatewaySettings,
  controller: ControllerSettings,
  egress: EgressSettings,
  'node-agent': NodeAgentSettings,
  relay: StoreRelaySettings,
};

const podsOf = (config) =>
  manifestsOf(config)
    .flat()
    .filter(({ kind }) => ['Deployment', 'DaemonSet'].includes(kind))
    .map(({ spec }) => spec.template.spec);

/** Parses a container's variables as its service would, and fails on one that it would not read. */
function parseEnv(schema, { env }, more = {}) {
  const given = Object.fromEntries(
    env.map(({ name, value = 'from-the-kubelet' }) => [name, value]),
  );
  return schema.strict().parse({ ...given, ...more });
}

/** The settings of each service of an install, by its container's name. */
const settingsOf = (config) =>
  Object.fromEntries(
    podsOf(config)
      .flatMap(({ containers }) => containers)
      .filter(({ name }) => name in SCHEMAS)
      .map((container) => [container.name, parseEnv(SCHEMAS[container.name], container)]),
  );

describe("a service's variables", () => {
  it('pass its schema, in the smallest install and in the largest', () => {
    expect(settingsOf(MINIMAL)).to.have.keys(Object.keys(SCHEMAS));
    expect(settingsOf({ ...MINIMAL, nodeAgent: { enabled: false } })).to.have.keys(
      'manager',
      'gateway',
      'controller',
    );
    const { manager, controller } = settingsOf(readConfig('examples/everything.yaml'));
    expect(manager.DOMAINS).to.eql(['sandbox.example.com', 'sandbox.example.org']);
    expect(controller).to.deep.include({ PULL_SECRETS: ['registry-login'], WEBHOOK_RANGES: [] });
  });

  it('share only the shipped templates that nothing was added to, unless the config lists others', () => {
    const namespaces = [{ name: 'default', create: false, allow: ['containers'] }];
    const shared = (config) =>
      settingsOf({ ...MINIMAL, namespaces, ...config }).manager.SHARED_POOLS;
    const pools = [
      { name: 'base' },
      { name: 'base', namespace: 'team' },
      { name: 'mcp-gateway', containers: true },
      { name: 'code-interpreter-v1', env: { TOKEN: 'hush' } },
      { name: 'desktop', image: 'r.test/own/sandbar-desktop:1', replicas: 1 },
    ];
    expect(shared({ pools })).to.eql(['default/base']);
    expect(shared({ pools, manager: { sharedPools: [] } })).to.eql([]);
  });

  it("name people's provider to the console and the manager, and its secret only to the console", () => {
    const provider = {
      issuer: 'https://id.test',
      clientId: 'c',
      teams: { b: ['x'], admin: ['y'] },
    };
    const oidc = { ...provider, clientSecret: 'login', caConfigMap: 'id-ca' };
    const pods = podsOf({ ...MINIMAL, oidc });
    /** What a service is told, with the Secret or ConfigMap that each of its files comes from. */
    function toldTo(name, schema) {
      const { containers, volumes } = pods.find((pod) => pod.containers[0].name === name);
      const sourceOf = (file) => {
        const mount = containers[0].volumeMounts.find((each) =>
          file?.startsWith(`${each.mountPath}/`),
        );
        const volume = volumes.find((each) => each.name === mount?.name);
        return volume?.secret?.secretName ?? volume?.configMap?.name;
      };
      const env = parseEnv(schema, containers[0]);
      expect(env.SIGN_IN).to.deep.include(provider);
      expect(Object.keys(env.SIGN_IN.teams)).to.eql(['b', 'admin']);
      return [env.SIGN_IN_CA_FILE, env.SIGN_IN_SECRET_FILE].map(sourceOf);
    }
    expect(toldTo('console', ConsoleSettings)).to.eql(['id-ca', 'login']);
    expect(toldTo('manager', ManagerSettings)).to.eql(['id-ca', undefined]);
    expect(() => podsOf({ ...MINIMAL, oidc, keys: { auth: false } })).to.throw('needs keys.auth');
    expect(() => podsOf({ ...MINIMAL, oidc: { ...oidc, issuer: 'http://id.test' } })).to.throw(
      'https',
    );
  });

  it("pass the volume server's, with what the manager adds", () => {
    const { manager } = settingsOf({ ...MINIMAL, volumes: { storageClassName: 'shared' } });
    const added = { ROOT: '/volume', KEY: 'a'.repeat(64), BYTES: '1' };
    const [container] = manager.VOLUMES.pod.spec.containers;
    expect(parseEnv(VolumeServerSettings, container, added).IDLE_SECONDS).to.equal(300);
  });

  it("carry the times of the controller's Lease, which must leave room for a second renewal", () => {
    const timesIn = (lease) => {
      const { controller } = settingsOf({ ...MINIMAL, controller: { lease } });
      return [
        controller.LEASE_SECONDS,
        controller.LEASE_RENEW_SECONDS,
        controller.LEASE_RETRY_SECONDS,
      ];
    };
    expect(timesIn({})).to.eql([15, 2, 1]);
    expect(timesIn({ seconds: 4, renewSeconds: 0.5, retrySeconds: 0.25 })).to.eql([4, 0.5, 0.25]);
    expect(() => timesIn({ seconds: 4 })).to.throw('at most a third');
  });

  it('carry the waits at its start and its stop', () => {
    const waitsIn = (config) => {
      const { manager, gateway, egress } = settingsOf({ ...MINIMAL, ...config });
      return [manager, gateway, egress].map((each) => [
        each.START_DELAY_SECONDS,
        each.LINGER_SECONDS,
      ]);
    };
    expect(waitsIn({})).to.eql([
      [4, 5],
      [4, 5],
      [undefined, 2],
    ]);
    const config = {
      manager: { startDelaySeconds: 0, lingerSeconds: 1 },
      gateway: { startDelaySeconds: 9, lingerSeconds: 0 },
      egress: { lingerSeconds: 7 },
    };
    expect(waitsIn(config)).to.eql([
      [0, 1],
      [9, 0],
      [undefined, 7],
    ]);
  });
});

describe('a single construct', () => {
  const manager = { name: 'api', port: 80 };
  function synth(Construct, ...args) {
    const chart = Testing.chart();
    new Construct(chart, 'one', ...args);
    return chart.toJson();
  }

  it('makes the same of its own props as of a whole config', () => {
    const props = { ...MINIMAL, gateway: { replicas: 3 } };
    const objects = synth(Gateway, props, manager);
    expect(objects).to.eql(synth(Gateway, parseConfig(props), manager));
    const { metadata, spec } = objects.find(({ kind }) => kind === 'Deployment');
    expect([metadata.namespace, spec.replicas]).to.eql(['sandbox-system', 3]);
  });

  it('needs no prop that it does not read', () => {
    const pool = { name: 'mine', image: { repository: 'mine', tag: '1' }, replicas: 1 };
    const [{ metadata, spec }] = synth(WarmPool, { image: MINIMAL.image }, pool);
    expect(metadata.namespace).to.equal('default');
    expect(spec.template.spec.containers[0].image).to.equal('r.test/mine:1');
  });

  it('refuses a misspelled prop', () => {
    expect(() => synth(Gateway, { ...MINIMAL, gateway: { replica: 3 } }, manager)).to.throw(
      'gateway: unknown key "replica"; the nearest is "replicas"',
    );
  });
});

describe("a workload's selector", () => {
  // It cannot be changed, so an upgrade would not apply with any other.
  it('is its one label', () => {
    const workloads = manifestsOf(MINIMAL)
      .flat()
      .filter(({ kind }) => ['Deployment', 'DaemonSet'].includes(kind));
    expect(workloads).to.have.length(7);
    for (const { spec } of workloads) {
      expect(spec.selector).to.have.keys('matchLabels');
      expect(spec.selector.matchLabels).to.have.keys('app.kubernetes.io/name');
    }
  });
});
