import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect } from 'chai';
import fc from 'fast-check';
import { ImageOverride, imageReference } from '../../../infra/config/image.ts';
import { parseConfig, readConfig } from '../../../infra/config/index.ts';
import { CHARTS } from '../../../infra/helm/translate.ts';
import { configRows, referencePages } from '../../../infra/reference.ts';

const MINIMAL = {
  domain: 'a.test',
  ingress: { className: 'nginx' },
  image: { registry: 'r.test/team' },
};
const DIGEST = `sha256:${'a'.repeat(64)}`;

describe('the config', () => {
  it('needs only the domain, the Ingress class and the image location', () => {
    expect(() => parseConfig({ ingress: {}, image: {} })).to.throw(
      'domain: is required\nimage.registry: is required\ningress.className: is required',
    );
    expect(parseConfig(MINIMAL).pools.map(({ name }) => name)).to.eql(['base']);
  });

  it('makes a pool of a shipped template from its name alone', () => {
    const name = 'code-interpreter-v1';
    const poolOf = (keys = {}) => parseConfig({ ...MINIMAL, pools: [{ name, ...keys }] }).pools[0];
    const image = { repository: 'sandbar-code-interpreter' };
    expect(poolOf()).to.eql(poolOf({ image, replicas: 2, readyPort: 49999 }));
    expect(poolOf({ replicas: 0 }).replicas).to.equal(0);
    expect(poolOf({ autoscaled: true }).replicas).to.equal(undefined);
    // A new probe would replace the members of a pool that names its own image.
    expect(poolOf({ image, replicas: 2 }).readyPort).to.equal(undefined);
  });

  it('takes a Redis for quotas, which need none', () => {
    const redis = { host: 'valkey.data.svc', credentialsSecret: 'valkey' };
    expect(parseConfig({ ...MINIMAL, quota: { redis } }).quota.redis).to.include(redis);
  });

  it('means the same when it is parsed again', () => {
    const config = readConfig('examples/everything.yaml');
    expect(JSON.parse(JSON.stringify(parseConfig(config)))).to.eql(
      JSON.parse(JSON.stringify(config)),
    );
  });

  it("takes OpenKruise's feature gates as its flag spells them, or as a map", () => {
    const gates = { Commit: true, KruiseIntegration: false, SandboxMultiClusterNaming: true };
    const flag = 'Commit=true, KruiseIntegration = False,,SandboxMultiClusterNaming=1';
    for (const featureGates of [gates, flag])
      expect(parseConfig({ ...MINIMAL, featureGates }).featureGates).to.eql(gates);
  });

  const pool = { name: 'p', image: 'python', replicas: 1 };
  const memory = ({ requests, limits }) => ({
    gateway: {
      resources: {
        requests: requests && { memory: requests },
        limits: limits && { memory: limits },
      },
    },
  });
  for (const [wrong, message] of [
    [{ gatway: {} }, 'config: unknown key "gatway"; the nearest is "gateway"'],
    [
      { gateway: { replicaCount: 1 } },
      'gateway: unknown key "replicaCount"; the nearest is "replicas"',
    ],
    [
      { workloads: { tolerations: [{ efect: 'x' }] } },
      'workloads.tolerations.0: unknown key "efect"; the nearest is "effect"',
    ],
    [
      { pools: [{ ...pool, image: { tags: 'x' } }] },
      'pools.0.image: unknown key "tags"; the nearest is "tag"',
    ],
    [{ tracing: { endpoint: 'collector:4318' } }, 'tracing.endpoint: must be an http or https URL'],
    [
      { tracing: { endpoint: 'http://c:4317' } },
      'tracing.endpoint: has the port of OTLP over gRPC',
    ],
    [{ tracing: { endpoint: 'https://me:pw@c' } }, 'tracing.endpoint: must have no login'],
    [{ domain: 'https://a.test' }, 'domain: must be a lowercase host name'],
    [{ image: { registry: 'r.test', tag: 1.1 } }, 'image.tag: must be a string'],
    [
      { manager: { resources: { limits: { memory: '2GB' } } } },
      'manager.resources.limits.memory: must be a quantity',
    ],
    [
      { manager: { podLabels: { 'a b': 'c' } } },
      'manager.podLabels.a b: must be a Kubernetes label',
    ],
    [{ isolation: { allowTo: ['10.0.0.1'] } }, 'isolation.allowTo.0: must be a CIDR'],
    [
      { pools: [{ ...pool, autoscaled: true }] },
      'pools.0.replicas: give either this or autoscaled',
    ],
    [
      {
        pools: [
          {
            ...pool,
            replicas: undefined,
            autoscaler: { maxReplicas: 2, capacityPolicy: { targetAvailable: 1, scaleup: {} } },
          },
        ],
      },
      'pools.0.autoscaler.capacityPolicy: unknown key "scaleup"',
    ],
    [{ pools: [pool, pool] }, 'pools.1.name: "p" is already a pool'],
    [{ pools: [{ ...pool, runtimes: ['gpu'] }] }, 'pools.0.runtimes: "gpu" is not under runtimes'],
    [
      { ingress: { className: 'c', issuer: { name: 'i' } } },
      'ingress.issuer: needs certManager.enabled',
    ],
    [{ certManager: { duration: '24h' } }, 'certManager.renewBefore: must be shorter'],
    [{ pools: [{ ...pool, env: { A: null } }] }, 'pools.0.env.A: '],
    [{ pools: [{ ...pool, image: { tag: 'v2' } }] }, 'pools.0.image.repository: is required'],
    [
      { pools: [pool], namespaces: [{ name: 'default', podSecurity: 'restricted' }] },
      'pools.0.namespace: is restricted',
    ],
    [{ namespaces: [{ name: 'a', allow: ['hostPaths'] }] }, '"hostPaths" needs podSecurity'],
    [{ pools: [{ ...pool, containers: true }] }, 'allow: [containers]} under namespaces'],
    [{ pools: [{ ...pool, containers: true, hostUsers: true }] }, 'needs a user namespace'],
    [{ builds: { namespace: 'kube-system' } }, 'builds.namespace: must not be'],
    [{ isolation: { overcommit: { cpu: 0.5 } } }, 'isolation.overcommit.cpu: '],
    [{ workloads: { kubeBurst: 5 } }, 'controller.kubeBurst: needs kubeQps'],
    [{ networkPolicies: false, monitoring: { namespace: 'm' } }, 'monitoring.namespace: needs'],
    [{ monitoring: { serviceMonitors: true } }, 'needs monitoring.namespace'],
    [{ monitoring: { sandboxLabels: ['app'] } }, 'monitoring.sandboxLabels: needs'],
    [{ monitoring: { alerts: true, interval: '3m' } }, 'monitoring.interval: must be at most'],
    [{ featureGates: 'Comit=true' }, 'featureGates: unknown key "Comit"; the nearest is "Commit"'],
    [{ featureGates: 'Commit' }, 'featureGates.Commit: must be true or false'],
    [{ featureGates: { Commit: false } }, 'featureGates.Commit: cannot be false. Commits are'],
    [
      { featureGates: { SandboxCreatePodRateLimitGate: true } },
      'featureGates.SandboxCreatePodRateLimitGate: cannot be true',
    ],
    [memory({ limits: '512m' }), 'limits.memory: is in thousandths of a byte'],
    [memory({ requests: 512 }), 'requests.memory: must be from 1Mi'],
    [memory({ requests: '4Gi', limits: '512Mi' }), 'requests.memory: is above its limit of 512Mi'],
    [{ pools: [{ ...pool, resources: { limits: { cpu: '500M' } } }] }, 'cpu: must be from 1m'],
    [{ volumes: { resources: { requests: { cpu: 250 } } } }, 'cpu: must be from 1m'],
    [{ egress: { resources: { requests: { 'a.test/gpu': 1 } } } }, 'needs a limit of the same'],
    [
      { runtimes: { a: { containers: [{ name: 'a', ...memory({ limits: '64m' }).gateway }] } } },
      'runtimes.a.containers.0.resources.limits.memory: is in thousandths',
    ],
    [{ state: { s3: { bucket: 'mine', endpoint: 'https://s3.test/mine' } } }, 'without the bucket'],
    [{ namespace: null }, 'namespace: has no value'],
    [{ keys: { adminKeyEntry: 'api key' } }, 'keys.adminKeyEntry: must be the key of an entry'],
    [{ state: { s3: { bucket: 's3://mine/x' } } }, 'state.s3.bucket: must be only the name'],
    [{ state: { s3: { bucket: 'mine', prefix: '../' } } }, 'state.s3.prefix: must be folders'],
    [
      { state: { s3: { bucket: 'mine', endpoint: 'minio:9000' } } },
      'endpoint: must be an http or https URL',
    ],
    [
      { state: { s3: { bucket: 'mine', endpoint: 'https://me:pw@s3.test' } } },
      'endpoint: must have no login',
    ],
    [{ pools: null }, 'pools: has no entries. Write [] for none'],
    [{ builds: { images: null } }, 'builds.images: has no entries'],
    [{ domain: 'a.test:99999' }, 'domain: must have a port from 1'],
    [{ image: { registry: 'r.test/team:v1' } }, 'image.registry: must have no tag'],
    [{ tokens: { issuer: 'https://a.test?x' } }, 'tokens.issuer: must have no query'],
    [{ monitoring: { interval: '0s' } }, 'monitoring.interval: must be at least 1s'],
    [{ manager: { hostNetwork: true } }, 'manager.hostNetwork: needs'],
  ]) {
    it(`is refused with "${message}"`, () => {
      expect(() => parseConfig({ ...MINIMAL, ...wrong })).to.throw(message);
    });
  }

  it('takes a request that equals its limit, in whatever unit', () => {
    fc.assert(
      fc.property(fc.integer({ min: 1, max: 64_000 }), (millicores) => {
        const resources = {
          requests: { cpu: `${millicores}m` },
          limits: { cpu: millicores / 1000 },
        };
        parseConfig({ ...MINIMAL, gateway: { resources } });
      }),
      { seed: 1, numRuns: 200 },
    );
  });

  it('reads the same from a file however it was saved', () => {
    const text = readFileSync('sandbar.yaml', 'utf8');
    const folder = mkdtempSync(join(tmpdir(), 'sandbar-config-'));
    const windows = `\ufeff\n${text}\n\ngateway:\n  # replicas: 3\n`.replaceAll('\n', '\r\n');
    for (const encoding of ['utf8', 'utf16le']) {
      writeFileSync(join(folder, encoding), windows, encoding);
      expect(readConfig(join(folder, encoding))).to.eql(readConfig('sandbar.yaml'));
    }
    writeFileSync(join(folder, 'cr'), text.replaceAll('\n', '\r'));
    expect(readConfig(join(folder, 'cr'))).to.eql(readConfig('sandbar.yaml'));
    rmSync(folder, { recursive: true });
  });
});

describe('a config file', () => {
  let folder;
  before(() => (folder = mkdtempSync(join(tmpdir(), 'sandbar-config-'))));
  after(() => rmSync(folder, { recursive: true }));

  /** What is given starts in line 4. */
  function read(more: string) {
    const start = 'domain: a.test\ningress: {className: nginx}\nimage: {registry: r.test/team}\n';
    writeFileSync(join(folder, 'sandbar.yaml'), start + more);
    return readConfig(join(folder, 'sandbar.yaml'));
  }

  it('may end in ---', () => {
    for (const end of ['---', '---\n# nothing\n---\n', '...\n']) expect(read(end)).to.eql(read(''));
  });

  for (const [more, message] of [
    [
      'gateway:\n  replicas: two',
      'line 5: gateway.replicas: must be a number, with no quotes or unit (it is "two")',
    ],
    ['mutualTls: yes', 'line 4: mutualTls: must be true or false, with no quotes (it is "yes")'],
    ['gateway:\n  logLevel: info\n  replica: 1', 'line 6: gateway: unknown key "replica"'],
    ['pools:\n  - name: a\n    replicas: 1', 'line 5: pools.0.image: is required'],
    ['pools:\n#  - name: a', 'line 4: pools: has no entries'],
    ['tracing: {endpoint: "https://me:hush@c"}', 'Secret (it is "https://***@c")'],
    ['---\nmutualTls: true', 'line 4: a second document starts'],
    ['domain: b.test', 'line 4: that key is already there'],
    ['gateway: &a\n  labels: *a', 'line 5: an alias lies within its anchor'],
    [`a: ${'['.repeat(200)}${']'.repeat(200)}`, 'line 4: it is nested more than 64'],
    [`a: ${'['.repeat(20_000)}${']'.repeat(20_000)}`, 'it is nested more than 64'],
  ]) {
    it(`is refused with "${message}"`, () => expect(() => read(more)).to.throw(message));
  }
});

describe("an image's reference", () => {
  const resolve = (override, shared = {}) =>
    imageReference(
      parseConfig({ ...MINIMAL, image: { ...MINIMAL.image, tag: 'v1', ...shared } }).image,
      ImageOverride.parse(override),
    );

  it('is made of the registry, the repository and the tag', () => {
    expect(resolve({})).to.equal('r.test/team/sandbar:v1');
    expect(resolve({ repository: 'other', tag: 'v2' })).to.equal('r.test/team/other:v2');
  });

  it('drops the registry for a repository that starts with a host', () => {
    expect(resolve({ repository: 'mirror.test:5000/sandbar' })).to.equal(
      'mirror.test:5000/sandbar:v1',
    );
  });

  it('prefers a digest, but only for the image that it was given for', () => {
    expect(resolve({}, { digest: DIGEST })).to.equal(`r.test/team/sandbar@${DIGEST}`);
    expect(resolve({ repository: 'other' }, { digest: DIGEST })).to.equal('r.test/team/other:v1');
  });

  it('is kept as it is when it is given whole', () => {
    const whole = fc.tuple(
      fc.constantFrom('', 'h.test/', 'h:5000/a/'),
      fc.constantFrom('python', 'a-b_c'),
      fc.constantFrom(':3.13', `@${DIGEST}`),
    );
    fc.assert(
      fc.property(whole, (parts) => resolve(parts.join('')) === parts.join('')),
      { seed: 1, numRuns: 30 },
    );
  });
});

describe('the reference pages', () => {
  it('are what `npm run generate` makes', () => {
    for (const [file, text] of Object.entries(referencePages()))
      expect(readFileSync(file, 'utf8')).to.equal(text);
  });

  it('map Helm values only to keys that exist', () => {
    const keys = configRows().map(([key]) => key.replaceAll('`', ''));
    const exists = (key) =>
      [key, key.replace(/^(controller|manager|gateway|nodeAgent)\./, 'workloads.')].some((each) =>
        keys.some(
          (known) =>
            `${known}.`.startsWith(`${each}.`) ||
            known === each.replace(/(image|Probe|issuer)\.\w+$/, '$1'),
        ),
      );
    const ours = Object.values(CHARTS).flatMap((rules) =>
      rules.flatMap(({ to, secret }) => to ?? secret?.key ?? []),
    );
    expect(ours.length).to.be.above(50);
    expect(ours.filter((key) => !exists(key))).to.eql([]);
  });
});
