import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import {
  Certificate,
  ClusterIssuer,
  Issuer,
} from '@kubernetes-models/cert-manager/cert-manager.io/v1';
import { Bundle } from '@kubernetes-models/cert-manager/trust.cert-manager.io/v1alpha1';
import {
  PrometheusRule,
  ServiceMonitor,
} from '@kubernetes-models/prometheus-operator/monitoring.coreos.com/v1';
import { expect } from 'chai';
import { JSON_ENTRY } from '../../../crds/isolation.ts';
import { NAMES } from '../../../crds/names.ts';
import { PRIVILEGES } from '../../../crds/privileges.ts';
import { StoreSettings } from '../../../crds/settings.ts';
import { readConfig } from '../../../infra/config/index.ts';
import { manifestsOf } from '../../../infra/sandbar.ts';
import { addressOf } from '../../../services/domain/saved-state/bucket.ts';

const MINIMAL = {
  domain: 'a.test',
  ingress: { className: 'other' },
  image: { registry: 'r.test' },
};

function synth(config) {
  const objects = manifestsOf({ ...MINIMAL, ...config }).flat();
  const all = (...kinds) => objects.filter(({ kind }) => kinds.includes(kind));
  const one = (kind, name) =>
    all(kind).find(({ metadata }) => metadata.name === (name ?? metadata.name));
  return { objects, all, one };
}

const minimal = synth({});
const everything = synth(readConfig('examples/everything.yaml'));
const podsOf = ({ all }) => all('Deployment', 'DaemonSet').map(({ spec }) => spec.template.spec);

describe('the synthesized install', () => {
  it('is the same on every run, and holds no Secret', () => {
    expect(synth(readConfig('examples/everything.yaml')).objects).to.eql(everything.objects);
    expect([...minimal.all('Secret'), ...everything.all('Secret')]).to.eql([]);
  });

  it('gives each workload a ServiceAccount of its own', () => {
    const used = podsOf(everything).map(({ serviceAccountName }) => serviceAccountName);
    expect(used).to.have.members(
      everything.all('ServiceAccount').map(({ metadata }) => metadata.name),
    );
    expect(new Set(used).size).to.equal(6);
  });

  it('lets nobody make a Secret without need, nor read an unnamed one where the keys are', () => {
    const broad = ({ all }) =>
      all('Role', 'ClusterRole')
        .flatMap(({ metadata, rules }) => rules.map((rule) => ({ ...metadata, ...rule })))
        .filter(({ resources, resourceNames }) => resources?.includes('secrets') && !resourceNames)
        .map(({ name, verbs, namespace }) => `${name}: ${verbs} in ${namespace}`);
    expect(broad(minimal)).to.have.members([
      'sandbox-controller: create in sandbox-system',
      'sandbox-manager: create in default',
    ]);
    const readingIn = (name) => synth({ egress: { secretNamespaces: [name] } });
    expect(broad(readingIn('shared'))).to.include('sandbox-egress: get in shared');
    expect(() => readingIn('sandbox-system')).to.throw('egress.secretNamespaces');
    expect(broad(everything)).to.have.members([
      'sandbox-controller: create in agents',
      ...['team-a', 'team-b', 'default'].flatMap((namespace) => [
        `sandbox-manager: create in ${namespace}`,
      ]),
    ]);
  });

  it('runs only the node agent as root and with privileges, and everything read-only', () => {
    for (const { securityContext, containers } of [...podsOf(minimal), ...podsOf(everything)]) {
      const isAgent = containers[0].name === 'node-agent';
      expect(securityContext.runAsNonRoot).to.equal(!isAgent);
      expect(containers[0].securityContext).to.deep.include({
        readOnlyRootFilesystem: true,
        ...(isAgent ? { privileged: true } : { capabilities: { drop: ['ALL'] } }),
      });
    }
  });

  it("applies shared settings to all, lets a workload's own win, and leaves the node agent on every node", () => {
    const [controller, gateway] = ['controller', 'gateway'].map(
      (name) => everything.one('Deployment', `sandbox-${name}`).spec,
    );
    expect([controller.replicas, gateway.replicas]).to.eql([2, 3]);
    expect(gateway.template.spec.affinity).to.have.keys('nodeAffinity', 'podAntiAffinity');
    expect(gateway.template.spec.terminationGracePeriodSeconds).to.equal(3620);
    const agent = everything.one('DaemonSet').spec.template;
    expect(agent.metadata.labels).to.include({ team: 'platform' });
    expect(agent.spec).to.deep.include({
      nodeSelector: { 'kubernetes.io/os': 'linux' },
      tolerations: [{ operator: 'Exists' }],
    });
  });

  it('keeps the shared image for a workload that names only its pull policy', () => {
    const { one } = synth({
      workloads: { image: 'r.test/shared:1' },
      manager: { image: { pullPolicy: 'Always' } },
      gateway: { image: 'r.test/own:2' },
    });
    const main = (name) => one('Deployment', name).spec.template.spec.containers[0];
    expect(main('sandbox-manager')).to.include({
      image: 'r.test/shared:1',
      imagePullPolicy: 'Always',
    });
    expect(main('sandbox-gateway').image).to.equal('r.test/own:2');
  });

  it('adds to its security contexts, and does not replace them', () => {
    const securityContext = { capabilities: { add: ['SYS_ADMIN'] } };
    const gateway = { securityContext, initContainer: { enabled: true, securityContext } };
    const { containers, initContainers } = synth({ gateway }).one('Deployment', 'sandbox-gateway')
      .spec.template.spec;
    expect(containers[0].securityContext.capabilities).to.eql({
      add: ['SYS_ADMIN'],
      drop: ['ALL'],
    });
    expect(initContainers[0].securityContext).to.eql({
      ...securityContext,
      runAsUser: 0,
      runAsNonRoot: false,
    });
  });

  it('deploys a store unless one is given, with its claim outside the chart that an uninstall deletes', () => {
    const charts = manifestsOf(MINIMAL).map((chart) => chart.map(({ kind }) => kind));
    expect(charts).to.deep.include(['PersistentVolumeClaim']);
    expect(everything.objects.map(({ metadata }) => metadata.name)).not.to.include('sandbox-store');
    const s3 = { bucket: 'b' };
    const controller = synth({ state: { s3 } }).one('Deployment', 'sandbox-controller');
    const { env } = controller.spec.template.spec.containers[0];
    expect(env.map(({ name }) => name))
      .to.include('STORE_BUCKET')
      .and.not.include('STORE_SECRET');
    expect(() => synth({ state: { s3, bundled: { size: '5Gi' } } })).to.throw('state.bundled');
  });

  it('calls the bundled store over TLS, at the address that installs are bound to, and another as it is given', () => {
    const storeOf = ({ one }) => {
      const { env } = one('Deployment', 'sandbox-controller').spec.template.spec.containers[0];
      return StoreSettings.parse(Object.fromEntries(env.map(({ name, value }) => [name, value])));
    };
    const host = 'sandbox-store.sandbox-system.svc:8333';
    expect(storeOf(minimal).STORE_ENDPOINT).to.equal(`https://${host}`);
    expect(addressOf(storeOf(minimal))).to.equal(`http://${host}/states/`);
    const s3 = { bucket: 'b', endpoint: 'http://objects.test' };
    expect(storeOf(synth({ state: { s3 } })).STORE_ENDPOINT).to.equal(s3.endpoint);
  });

  it("gives the node agent no Secret, no word of the store, and no way to another's identity", () => {
    for (const state of [{}, { s3: { bucket: 'b', credentialsSecret: 'keys' } }]) {
      const { one } = synth({ state });
      const pod = one('DaemonSet').spec.template.spec;
      expect(JSON.stringify(pod)).not.to.match(/STORE_|store-keys|"keys"|sandbar-keys/);
      const rules = ['Role', 'ClusterRole'].flatMap(
        (kind) => one(kind, 'sandbox-node-agent').rules,
      );
      for (const { verbs, resources } of rules) {
        expect(resources.join()).not.to.match(/secrets|serviceaccounts|[/*]/);
        const allowed = resources.join() === 'events' ? ['create'] : ['get', 'list', 'watch'];
        expect(allowed).to.include.members(verbs);
      }
    }
  });

  it("refuses the node agent a cloud's role, and another service's account", () => {
    const withAccount = (serviceAccount) => () => synth({ nodeAgent: { serviceAccount } });
    const annotations = { 'eks.amazonaws.com/role-arn': 'arn:aws:iam::123456789012:role/sandbar' };
    expect(withAccount({ annotations })).to.throw('eks.amazonaws.com/role-arn');
    expect(withAccount({ create: false, name: 'sandbox-manager' })).to.throw('that of manager');
    expect(withAccount({ name: 'own', annotations: { team: 'platform' } })).not.to.throw();
  });

  it('makes room in that store for a sandbox at the largest disk limit', () => {
    const roomFor = (config) => synth(config).one('PersistentVolumeClaim').spec.resources.requests;
    const isolation = { limits: { disk: '100Gi' } };
    const resources = { requests: { 'ephemeral-storage': '20Gi' } };
    const pools = [{ name: 'big', image: 'r.test/big:1', replicas: 1, resources }];
    const chosen = { isolation, state: { bundled: { size: '70Gi' } } };
    const sizes = [{}, { isolation }, { pools }, chosen].map((each) => roomFor(each).storage);
    expect(sizes).to.eql(['50Gi', '250Gi', '100Gi', '70Gi']);
  });

  it('tells only the manager and the controller of the collector, and nobody by default', () => {
    const told = (install, setting) =>
      podsOf(install)
        .filter((pod) => JSON.stringify(pod).includes(setting))
        .map(({ containers }) => containers[0].name);
    for (const setting of ['otel-collector', 'otlp-headers']) {
      expect(told(everything, setting)).to.have.members(['manager', 'controller']);
    }
    expect([...told(minimal, 'TRACING'), ...told(minimal, 'PROFILE')]).to.eql([]);
  });

  it('labels the namespaces that it makes, and leaves `default` alone', () => {
    const levels = everything
      .all('Namespace')
      .map(({ metadata }) => [metadata.name, ...Object.values(metadata.labels)]);
    expect(Object.fromEntries(levels)).to.eql({
      agents: 'privileged',
      'team-a': 'baseline',
      'team-b': 'restricted',
    });
  });

  it('grants privileges only to the namespaces that ask', () => {
    const grantsIn = (install) =>
      JSON.parse(install.one('ConfigMap', NAMES.isolationConfig).data[JSON_ENTRY]).grants;
    const namespaces = [
      { name: 'plain' },
      { name: 'open', podSecurity: 'privileged' },
      { name: 'some', podSecurity: 'privileged', allow: ['hostPorts'] },
      { name: 'named', serviceAccounts: ['reader'] },
    ];
    expect(grantsIn(minimal)).to.eql([]);
    expect(grantsIn(synth({ namespaces }))).to.eql([
      { namespace: 'open', allow: PRIVILEGES, serviceAccounts: ['*'] },
      { namespace: 'some', allow: ['hostPorts'], serviceAccounts: [] },
      { namespace: 'named', allow: [], serviceAccounts: ['reader'] },
    ]);
  });

  it("puts a pool's option `containers` on its template", () => {
    const install = synth({
      namespaces: [{ name: 'ci', podSecurity: 'privileged', allow: ['containers'] }],
      pools: [{ name: 'podman', namespace: 'ci', image: 'a', replicas: 1, containers: true }],
    });
    expect(install.one('SandboxSet', 'podman').spec.template.metadata).to.eql({
      annotations: { 'sandbar.dev/containers': 'true' },
    });
  });

  it('leaves `replicas` out of an autoscaled pool', () => {
    expect(everything.all('SandboxSet').map(({ spec }) => spec.replicas)).to.eql([
      10,
      undefined,
      2,
    ]);
  });

  it('gives a pool the autoscaler that it declares', () => {
    const [{ metadata, spec }, ...others] = everything.all('PoolAutoscaler');
    expect([metadata.namespace, spec.scaleTargetRef.name, others]).to.eql([
      'team-a',
      'code-interpreter-v1',
      [],
    ]);
    expect(spec.capacityPolicy).to.eql({ targetAvailable: 5, tolerance: '20%' });
  });

  it('has third-party objects that pass their own models', () => {
    for (const Model of [
      Certificate,
      Issuer,
      ClusterIssuer,
      Bundle,
      ServiceMonitor,
      PrometheusRule,
    ]) {
      expect(everything.all(Model.kind), Model.kind).not.to.eql([]);
      for (const object of everything.all(Model.kind)) new Model(object).validate();
    }
  }).timeout(20_000);

  it('scrapes ports that its Services have', () => {
    for (const { spec } of everything.all('ServiceMonitor')) {
      const [[key, app]] = Object.entries(spec.selector.matchLabels);
      const ports = everything
        .all('Service')
        .flatMap((each) => (each.metadata.labels[key] === app ? each.spec.ports : []));
      expect(ports.map(({ name }) => name)).to.include(spec.endpoints[0].port);
    }
  });
});

describe('the Ingress', () => {
  const ingressOf = (ingress, config = {}) => synth({ ingress, ...config }).one('Ingress');

  it('serves every domain', () => {
    const { rules } = ingressOf(
      { className: 'c' },
      { domain: 'a.test:8443', extraDomains: ['b.test'] },
    ).spec;
    expect(rules.map(({ host }) => host)).to.eql([
      'console.a.test',
      'api.a.test',
      'api.b.test',
      'a.test',
      '*.a.test',
      'b.test',
      '*.b.test',
    ]);
  });

  it("has its class's defaults, under the user's annotations", () => {
    expect(everything.one('Ingress').metadata.annotations).to.include({
      'nginx.ingress.kubernetes.io/proxy-body-size': '0',
      'nginx.ingress.kubernetes.io/backend-protocol': 'HTTPS',
      'nginx.ingress.kubernetes.io/proxy-read-timeout': '7200',
    });
    expect(ingressOf({ className: 'internal-alb' }).metadata.annotations).to.include({
      'alb.ingress.kubernetes.io/target-type': 'ip',
    });
  });

  it("gives GKE's controller its class, and each backend a health check that it may reach", () => {
    const { one } = synth({ preset: 'gke', ingress: {} });
    expect(one('Ingress').metadata.annotations).to.include({
      'kubernetes.io/ingress.class': 'gce',
    });
    const checks = ['sandbox-manager', 'sandbox-gateway', 'sandbox-console'].map((name) => {
      const named = one('Service', name).metadata.annotations['cloud.google.com/backend-config'];
      const { metadata, spec } = one('Service', name);
      const protocols = JSON.parse(metadata.annotations['cloud.google.com/app-protocols']);
      expect(protocols).to.eql({ [spec.ports[0].name]: 'HTTPS' });
      const { healthCheck } = one('BackendConfig', JSON.parse(named).default).spec;
      const [{ readinessProbe }] = one('Deployment', name).spec.template.spec.containers;
      expect(readinessProbe.httpGet).to.eql({
        port: healthCheck.port,
        path: healthCheck.requestPath,
      });
      return healthCheck;
    });
    const [opened] = one('NetworkPolicy', 'sandbox-gateway-health-checks').spec.ingress;
    expect(opened.ports[0].port).to.equal(checks[1].port);
    const [toConsole] = one('NetworkPolicy', 'sandbox-console-health-checks').spec.ingress;
    expect(toConsole.ports[0].port).to.equal(checks[2].port);
  });

  it('can serve plain HTTP', () => {
    expect(ingressOf({ className: 'traefik', tls: false }).spec).not.to.have.property('tls');
  });
});

describe('the console', () => {
  const podOf = ({ one }, name = 'sandbox-console') => one('Deployment', name).spec.template.spec;
  const envOf = (pod) => Object.fromEntries(pod.containers[0].env.map((it) => [it.name, it.value]));
  const secretsOf = (pod) => pod.volumes.map(({ secret }) => secret?.secretName);

  it('has no token and no rights, and no Secret but its certificate and its sessions', () => {
    for (const install of [minimal, synth({ mutualTls: true })]) {
      expect(podOf(install).automountServiceAccountToken).to.equal(false);
      expect(secretsOf(podOf(install))).to.eql(['sandbar-console-tls', 'sandbar-console-session']);
      const bindings = install.all('RoleBinding', 'ClusterRoleBinding');
      expect(JSON.stringify(bindings)).not.to.contain('sandbox-console');
    }
  });

  it('has a host of its own, which the gateway is told to refuse', () => {
    const install = synth({ domain: 'a.test:8443' });
    const [{ host, http }] = install.one('Ingress').spec.rules;
    expect([host, http.paths[0].backend.service.name]).to.eql([
      'console.a.test',
      'sandbox-console',
    ]);
    expect(envOf(podOf(install)).CONSOLE_URL).to.equal('https://console.a.test:8443');
    expect(envOf(podOf(install, 'sandbox-gateway')).CONSOLE_HOST).to.equal('console.a.test');
    expect(() => synth({ extraDomains: ['x.console.a.test'] })).to.throw("the console's");
  });

  it("has its sessions' Secret made by the controller, unless the operator brings one", () => {
    const makes = (install) => envOf(podOf(install, 'sandbox-controller')).MAKE_SESSION_SECRET;
    const own = synth({ console: { sessionSecret: 'mine' } });
    expect([makes(minimal), makes(own)]).to.eql(['true', 'false']);
    expect(secretsOf(podOf(own))).to.include('mine');
  });

  it('leaves nothing behind when it is switched off', () => {
    const monitoring = { serviceMonitors: true, namespace: 'watchers' };
    const { objects } = synth({
      console: { enabled: false },
      preset: 'gke',
      ingress: {},
      monitoring,
    });
    expect(JSON.stringify(objects)).not.to.match(/sandbox-console|console\.a\.test/);
  });
});

describe('the certificates', () => {
  const issuedBy = ({ all }) =>
    Object.fromEntries(
      all('Certificate').map(({ metadata, spec }) => [
        `${metadata.namespace}/${spec.secretName}`,
        spec.issuerRef.kind,
      ]),
    );

  it('keep the CA where trust-manager may read it', () => {
    expect(issuedBy(synth({ certManager: { enabled: true } }))).to.eql({
      'cert-manager/sandbar-ca': 'Issuer',
      'sandbox-system/sandbar-webhook-tls': 'ClusterIssuer',
      'sandbox-system/sandbar-tls': 'ClusterIssuer',
    });
  });

  it('reach both webhook configurations', () => {
    const { all } = synth({ certManager: { enabled: true } });
    for (const kind of ['MutatingWebhookConfiguration', 'ValidatingWebhookConfiguration']) {
      expect(all(kind)[0].metadata.annotations).to.eql({
        'cert-manager.io/inject-ca-from': 'sandbox-system/sandbar-webhook-tls',
      });
    }
  });

  it("stay in our namespace without the Bundle, and leave the user's own Secret alone", () => {
    const config = {
      certManager: { enabled: true, bundle: { enabled: false } },
      ingress: { className: 'c', secretName: 'mine' },
    };
    expect(issuedBy(synth(config))).to.eql({
      'sandbox-system/sandbar-ca': 'Issuer',
      'sandbox-system/sandbar-webhook-tls': 'Issuer',
    });
  });
});

describe('the network policies', () => {
  it("open every port that a Service sends to, the node agent's, and no other", () => {
    const open = minimal
      .all('NetworkPolicy')
      .flatMap(({ spec }) => spec.ingress ?? [])
      .flatMap(({ ports }) => ports ?? []);
    expect(open.map(({ port }) => port)).to.have.members(
      minimal
        .all('Service')
        .map(({ spec }) => spec.ports[0].targetPort)
        .concat(7443),
    );
  });

  it("open the metrics to one namespace: the services' own, until another is named", () => {
    const readersIn = ({ all }) =>
      all('NetworkPolicy')
        .flatMap(({ spec }) => spec.ingress ?? [])
        .filter(({ ports }) => ports?.[0].port === 9902)
        .map(({ from }) => from?.map((peer) => Object.values(peer.namespaceSelector.matchLabels)));
    expect(readersIn(minimal).flat(2)).to.eql(Array(5).fill('sandbox-system'));
    const named = synth({ monitoring: { namespace: 'watchers' } });
    expect(readersIn(named).flat(2)).to.eql(Array(5).fill('watchers'));
  });

  it("let only the manager reach a volume's server, and that reach nothing", () => {
    const { one } = synth({ volumes: { storageClassName: 'shared' } });
    const { template } = one('Deployment', 'sandbox-manager').spec;
    const settings = template.spec.containers[0].env.find(({ name }) => name === 'VOLUMES');
    expect(one('NetworkPolicy', 'sandbox-volume-server').spec).to.eql({
      podSelector: { matchLabels: JSON.parse(settings.value).pod.metadata.labels },
      policyTypes: ['Ingress', 'Egress'],
      ingress: [
        {
          ports: [{ protocol: 'TCP', port: 7445 }],
          from: [{ podSelector: { matchLabels: template.metadata.labels } }],
        },
      ],
    });
  });

  it('isolate sandboxes in each of their namespaces', () => {
    const policies = everything
      .all('NetworkPolicy')
      .filter(({ metadata }) => metadata.name === 'sandbar-isolation');
    expect(policies.map(({ metadata }) => metadata.namespace)).to.have.members([
      'team-a',
      'team-b',
      'default',
    ]);
    const [, [v4, v6], [opened]] = policies[0].spec.egress.map(({ to }) =>
      to.map(({ ipBlock }) => ipBlock),
    );
    expect(v4.except).to.include.members(['10.0.0.0/8', '169.254.0.0/16']);
    expect([v6, opened]).to.eql([
      { cidr: '::/0', except: ['fc00::/7', 'fe80::/10'] },
      { cidr: '10.0.10.0/24' },
    ]);
  });

  it('never have overlapping ranges in one rule', () => {
    const ranges = ['10.1.0.0/16', '10.0.0.0/8'];
    const isolation = {
      privateRanges: ranges,
      allowTo: ranges,
      allowFrom: ranges,
      resolvers: ranges,
    };
    const text = JSON.stringify(synth({ isolation }).one('NetworkPolicy', 'sandbar-isolation'));
    expect(text.match(/10\.[\d./]+/g)).to.eql(Array(4).fill('10.0.0.0/8'));
  });

  it('leave sandboxes only DNS when every range is private', () => {
    const { egress } = synth({ isolation: { privateRanges: ['0.0.0.0/0', '::/0'] } }).one(
      'NetworkPolicy',
      'sandbar-isolation',
    ).spec;
    expect(egress.map(({ ports }) => ports.map(({ port }) => port))).to.eql([[53, 53]]);
  });

  it('can be one Calico policy for all namespaces', () => {
    const calico = synth({ isolation: { kind: 'Calico' } });
    const { selector, ingress, egress } = calico.one('GlobalNetworkPolicy').spec;
    expect(calico.one('NetworkPolicy', 'sandbar-isolation')).to.equal(undefined);
    expect(selector).to.equal("agents.kruise.io/created-by == 'sandbox'");
    expect(ingress[0].source.namespaceSelector).to.equal(
      "kubernetes.io/metadata.name == 'sandbox-system'",
    );
    expect(egress.at(-1).destination).to.eql({
      nets: ['::/0'],
      notNets: ['fc00::/7', 'fe80::/10'],
    });
  });
});

describe('imports/', () => {
  it('is what `npm run generate` makes of the schemas', () => {
    const folder = mkdtempSync(join(tmpdir(), 'sandbar-imports-'));
    try {
      execFileSync('npx', ['tsx', 'scripts/import-crds.ts', folder], { stdio: 'pipe' });
      const read = (from) => readFileSync(join(from, 'agents.kruise.io.ts'), 'utf8');
      expect(read('imports')).to.equal(read(folder));
    } finally {
      rmSync(folder, { recursive: true });
    }
  }).timeout(60_000);
});
