import { mkdtempSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect } from 'chai';
import { parse } from 'yaml';
import {
  configProblems,
  configText,
  conversionNotes,
  convertHelmValues,
  writeSecrets,
} from '../../../services/cli/migrate/helm-values.ts';
import { unlistedSecrets } from '../../../services/cli/migrate/profile-secrets.ts';

const CONTROLLER = `
replicaCount: "3"
image: {tag: v0.6.0}
resources: {limits: {cpu: 4, memory: null}}
controller:
  featureGates: Commit=true
  workers: {sandboxWorkers: "50", commitWorkers: 9}
`;
const MANAGER = `
e2b:
  domain: sandbox.example.com
  adminApiKey: hush-admin
  keyStorage: {mysql: {dsn: hush-dsn}}
ingress: {className: nginx}
podAnnotations: {at: 1:30}
quota:
  enabled: true
  redis: {addr: "redis.data:6379", password: "0123"}
nodeSelector: {pool: system, since: 2026-01-01}
gateway:
  nodeSelector: {pool: system, since: 2026-01-01}
  envoy: {streamIdleTimeout: 10m, concurrency: 4}
  serviceAccount: {name: "", annotations: {}}
  replicas: 5
`;

describe('`sandbar migrate`', () => {
  let folder;
  before(() => (folder = mkdtempSync(join(tmpdir(), 'sandbar-migrate-'))));
  after(() => rmSync(folder, { recursive: true }));

  function migrate(manager: string | Buffer = MANAGER, controller = CONTROLLER) {
    const managerValues = join(folder, 'm.yaml');
    const controllerValues = join(folder, 'c.yaml');
    writeFileSync(managerValues, manager);
    writeFileSync(controllerValues, controller);
    return convertHelmValues({
      managerValues,
      controllerValues,
      registry: 'registry.test/sandbar',
    });
  }

  it("turns both charts' values into a config that is valid", () => {
    const translation = migrate();
    const nodeSelector = { pool: 'system', since: '2026-01-01' };
    expect(configProblems(translation)).to.eql([]);
    expect(parse(configText(translation))).to.eql({
      domain: 'sandbox.example.com',
      image: { registry: 'registry.test/sandbar' },
      ingress: { className: 'nginx', secretName: 'sandbox-manager-tls' },
      featureGates: 'Commit=true',
      keys: { adminKeySecret: 'e2b-admin-key', keepPlainKeys: true },
      controller: {
        replicas: 3,
        sandboxWorkers: 50,
        resources: { requests: { cpu: '2', memory: '4Gi' }, limits: { cpu: 4 } },
      },
      manager: { nodeSelector, podAnnotations: { at: '1:30' } },
      gateway: { nodeSelector, idleTimeoutSeconds: 600, requireAccessToken: true },
      pools: [],
    });
  });

  it('names each value that it drops', () => {
    expect(migrate().dropped.map(({ chart, path }) => `${chart} ${path}`)).to.have.members([
      'controller image.tag',
      'controller controller.workers.commitWorkers',
      'manager e2b.keyStorage.mysql.dsn',
      'manager quota.enabled',
      'manager quota.redis.addr',
      'manager quota.redis.password',
      'manager gateway.envoy.concurrency',
      'manager gateway.replicas',
    ]);
  });

  it('puts secrets only into a new file that nobody else can read', () => {
    const translation = migrate();
    const file = join(folder, 'secrets.yaml');
    expect(configText(translation) + conversionNotes(translation)).not.to.match(/hush|0123/);
    writeSecrets(file, 'system', translation.secrets);
    const { items } = parse(readFileSync(file, 'utf8'), { version: '1.1' });
    expect(items.map(({ stringData }) => stringData)).to.eql([{ apiKey: 'hush-admin' }]);
    expect(statSync(file).mode & 0o777).to.equal(0o600);
    expect(() => writeSecrets(file, 'system', {})).to.throw('exists');
  });

  it('reads the same values however they are saved', () => {
    const anchored = MANAGER.replace('nodeSelector: {', 'nodeSelector: &place {').replace(
      / {2}nodeSelector: .*/,
      '  nodeSelector: {<<: *place}',
    );
    for (const text of [
      `\uFEFF${MANAGER.replaceAll('\n', '\r\n\r\n')}`,
      Buffer.from(`\uFEFF${MANAGER}`, 'utf16le'),
      `USER-SUPPLIED VALUES:${MANAGER}`.replaceAll('\n', '\r\n'),
      `---${MANAGER.replace('enabled: true', 'enabled: yes')}enableTLS: off\n`,
      anchored,
    ]) {
      expect(migrate(text)).to.eql(migrate());
    }
  });

  it('takes a release with no values, and says what the config then lacks', () => {
    for (const empty of ['', '# none\n', 'USER-SUPPLIED VALUES:\nnull\n', '{}'])
      expect(configProblems(migrate(empty, empty))).to.include('domain: is required');
  });

  it('names a value of the wrong type, and quotes no secret', () => {
    for (const [text, cause] of [
      ['- hush', 'm.yaml: Helm values are a map'],
      ['a: 1\nb: "hush', 'm.yaml: bad YAML in line 2'],
      ['e2b: {adminApiKey: *hush}', 'an alias has no anchor'],
      ['a: &a {b: *a}', 'lies within its anchor'],
      [`#${'hush'.repeat(2 ** 18)}`, 'over 1 MiB'],
      ['e2b: hush', "manager chart's e2b must be a map"],
      ['e2b: {adminApiKey: [hush]}', 'e2b.adminApiKey must be text'],
      ['imagePullSecrets: [hush]', 'imagePullSecrets must be a list of'],
      ['controller: {logLevel: hush}', 'controller.logLevel must be a number'],
    ]) {
      expect(() => migrate(text))
        .to.throw(cause)
        .with.property('message')
        .not.include('hush');
    }
    expect(configProblems(migrate(`${MANAGER}replicaCount: many`)).join()).to.match(
      /^manager.replicas/,
    );
  });
});

describe("a dry run's check of profiles' Secrets", () => {
  function profile(kind, namespace?) {
    const tokenTransformation = {
      credentialRef: { secret: { name: 'key' } },
      apiKey: { targetHeader: 'x-key', valueTemplate: '{{ .Token }}' },
    };
    const rules = [
      { name: 'r', match: [{ domains: ['a.test'] }], actions: { tokenTransformation } },
    ];
    return {
      kind,
      metadata: { namespace, name: 'p' },
      spec: { selector: { matchLabels: { app: 'a' } }, rules },
    };
  }
  const pod = (namespace, app) => [
    `${namespace}/pod`,
    { metadata: { namespace, labels: { app } } },
  ];
  const survey = {
    resources: [profile('SecurityProfile', 'one'), profile('GlobalSecurityProfile')],
    pods: new Map([pod('two', 'a'), pod('three', 'b')]),
  };
  const unlisted = (secrets, secretNamespaces = []) =>
    unlistedSecrets(survey, { egress: { secrets, secretNamespaces } }).map((line) =>
      line.split(' ').at(-1),
    );

  it("names those that the config lacks, for a global profile in its pods' namespaces", () => {
    expect(unlisted([{ namespace: 'one', name: 'other' }])).to.eql(['one/key', 'two/key']);
    expect(unlisted([{ namespace: 'one', name: 'key' }], ['two'])).to.eql([]);
  });
});
