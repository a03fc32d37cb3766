import { Resolver } from 'node:dns/promises';
import { once, setMaxListeners } from 'node:events';
import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { request } from 'node:http';
import { tmpdir } from 'node:os';
import { connect } from 'node:tls';
import { parse, stringify } from 'yaml';
import { DEFAULT_ISOLATION, JSON_ENTRY } from '../../../crds/isolation.ts';
import { LABEL } from '../../../crds/labels.ts';
import { NAMES } from '../../../crds/names.ts';
import { EgressSettings } from '../../../crds/settings.ts';
import { manifestsOf } from '../../../infra/sandbar.ts';
import { startEgressCa } from '../../../services/controller/controllers.ts';
import { SECURITY_PROFILES } from '../../../services/domain/kinds.ts';
import { randomName } from '../../../services/domain/sandbox/id.ts';
import { signWorkloadToken } from '../../../services/domain/tokens/workload.ts';
import { DnsResolver } from '../../../services/egress/dns.ts';
import { startEgress } from '../../../services/egress/service.ts';
import { controllerHost } from '../../../services/platform/controller/builder.ts';
import { Kube } from '../../../services/platform/kube/client.ts';
import { KubeConnection } from '../../../services/platform/kube/connection.ts';
import { CONFIG_MAPS, keyOf, PODS } from '../../../services/platform/kube/resources.ts';
import { createNamespace, kube } from '../../support/cluster.ts';
import { resourceOf } from '../../support/examples.ts';
import { testKeyring } from '../../support/objects.ts';
import { podFor, ready, templateOf, temporarySandboxes, when } from '../../support/sandboxes.ts';
import { anIssuer, TOKEN_SETTINGS } from '../../support/tokens.ts';
import { until } from '../../support/until.ts';
import { kubeconfig } from '../hooks.ts';
import { OPEN, startServers } from './servers.ts';

export const NODE = 'egress-node';
const RIGHTS = ['ServiceAccount', 'Role', 'RoleBinding', 'ClusterRole', 'ClusterRoleBinding'];

/** The egress service, with just the rights that an install gives it, and servers to call. */
class Rig {
  #stop = new AbortController();
  #listeners = [];

  constructor(readonly create) {}

  async start() {
    setMaxListeners(0, this.#stop.signal);
    [this.system, this.servers] = await Promise.all([createNamespace(), startServers()]);
    this.namespace = this.create.namespace;
    await this.#install();
    await startEgressCa(controllerHost(kube, this.#stop.signal), {
      settings: { NODE_AGENT: true, SYSTEM_NAMESPACE: this.system },
    });
    const published = () => kube.get(CONFIG_MAPS, `${this.system}/${NAMES.egressCa}`);
    this.ca = await until(async () => (await published()).data?.['ca.crt']);
    this.token = await this.agentToken();
    this.replica = await this.newReplica();
  }

  async stop() {
    this.#stop.abort();
    await Promise.all(this.#listeners.map((listener) => listener.drain(0)));
    this.servers.stop();
  }

  async newReplica(more = {}) {
    const settings = EgressSettings.parse({
      ...TOKEN_SETTINGS,
      SYSTEM_NAMESPACE: this.system,
      MASTER_KEY_SECRET: 'keys',
      CA_SECRET: NAMES.egressCa,
      AGENT_USERNAME: `system:serviceaccount:${this.system}:${NAMES.nodeAgent}`,
      PROVIDER_URL: `http://${OPEN}:${this.servers.http}/provider`,
      AUDIT_HOSTS: 'collector.closed.test',
      ...more,
    });
    const resolver = new Resolver();
    resolver.setServers([this.servers.dns]);
    const dns = new DnsResolver('cluster.test', resolver);
    const identityTokenOf = async ({ metadata }) => `identity-of-${metadata.name}`;
    const workloadTokenOf = (sandbox, name) => signWorkloadToken(anIssuer(), sandbox, name);
    const kube = await this.#clientOf(NAMES.egress);
    const options = { kube, keyring: testKeyring, settings, dns, identityTokenOf, workloadTokenOf };
    const { listener } = await startEgress(options, this.#stop.signal);
    this.#listeners.push(listener);
    return { kube, listener, port: await listener.listen(0, '127.0.0.1') };
  }

  /** What the kubelet would give a pod on the sandboxes' node. */
  async agentToken({
    account = NAMES.nodeAgent,
    node = NODE,
    audience = NAMES.egressAudience,
  } = {}) {
    const metadata = { namespace: this.system, name: `agent-${randomName(6)}` };
    const { spec } = templateOf({}, { nodeName: node, serviceAccountName: account });
    const { name, uid } = (await kube.create(PODS, { metadata, spec })).metadata;
    const boundObjectRef = { apiVersion: 'v1', kind: 'Pod', name, uid };
    return this.#tokenOf(account, { audiences: [audience], boundObjectRef });
  }

  /** A running sandbox, with a profile of its own if there are rules. */
  async sandbox(rules?, spec = {}) {
    const object = await ready(await this.create({ template: templateOf({}, { nodeName: NODE }) }));
    const { namespace, name } = object.metadata;
    const selector = { matchLabels: { [LABEL.sandboxName]: name } };
    const wanted = { metadata: { namespace, name }, spec: { selector, rules, ...spec } };
    const profile = rules && (await this.settled(await kube.create(SECURITY_PROFILES, wanted)));
    return new Client(this, object, await podFor(object), profile);
  }

  settled = (profile) => when(profile, () => true, SECURITY_PROFILES);

  async #install() {
    const { system: namespace, servers } = this;
    const egress = {
      credentialProvider: { url: 'https://a.test', tlsSecret: 'client' },
      secrets: ['llm', 'absent', 'example-api'].map((name) => ({
        namespace: this.namespace,
        name,
      })),
    };
    const config = {
      domain: 'a.test',
      ingress: { className: 'none' },
      image: { registry: 'r.test' },
      namespace,
      namespaces: [{ name: this.namespace, create: false }],
      pools: [],
      egress,
    };
    for (const object of manifestsOf(config).flat()) {
      const isEgress = RIGHTS.includes(object.kind) && object.metadata.name === NAMES.egress;
      const isAgent = object.kind === 'ServiceAccount' && object.metadata.name === NAMES.nodeAgent;
      if (isEgress || isAgent || object.metadata.name === NAMES.egressCa)
        await kube.create(resourceOf(object), object);
    }
    const isolation = JSON.stringify({ ...DEFAULT_ISOLATION, allowTo: servers.openRanges });
    const maps = {
      [NAMES.isolationConfig]: { [JSON_ENTRY]: isolation },
      [NAMES.egressTrust]: { 'servers.crt': servers.ca },
    };
    for (const [name, data] of Object.entries(maps))
      await kube.create(CONFIG_MAPS, { metadata: { namespace, name }, data });
  }

  async #tokenOf(account, spec) {
    const path = `/api/v1/namespaces/${this.system}/serviceaccounts/${account}/token`;
    const connection = await KubeConnection.open({ kubeconfig: kubeconfig() });
    const answer = await connection.send({ method: 'POST', path, body: { spec } });
    return (await answer.json()).status.token;
  }

  async #clientOf(account) {
    const config = parse(await readFile(kubeconfig(), 'utf8'));
    config.users[0].user = { token: await this.#tokenOf(account, {}) };
    const folder = await mkdtemp(`${tmpdir()}/sandbar-egress-`);
    await writeFile(`${folder}/config`, stringify(config));
    return Kube.connect({ kubeconfig: `${folder}/config` }).finally(() =>
      rm(folder, { recursive: true }),
    );
  }
}

/** Stands in for a sandbox and its node agent. */
class Client {
  constructor(
    readonly rig,
    readonly object,
    readonly pod,
    readonly profile,
  ) {}

  /** Rejects with the status of any answer but 200. */
  async tunnel(port, { address = OPEN, replica = this.rig.replica, revision = 0, ...more } = {}) {
    const to = { host: '127.0.0.1', port: replica.port, allowHalfOpen: true };
    const socket = connect({ ...to, rejectUnauthorized: false }).on('error', () => {});
    const headers = {
      authorization: `Bearer ${more.token ?? this.rig.token}`,
      'sandbar-pod': keyOf(this.pod),
      'sandbar-pod-uid': more.uid ?? this.pod.metadata.uid,
      'sandbar-revision': revision,
    };
    const path = `${address}:${port}`;
    const call = request({ method: 'CONNECT', path, headers, createConnection: () => socket });
    const [{ statusCode }, , head] = await once(call.end(), 'connect');
    if (statusCode !== 200) throw new Error(`${statusCode}`);
    socket.unshift(head);
    return socket;
  }

  /** To the test's server for the URL's scheme. It trusts both CAs. */
  async connect(url, options = {}) {
    const { protocol, hostname: servername } = new URL(url);
    const socket = await this.tunnel(
      options.port ?? this.rig.servers[protocol.slice(0, -1)],
      options,
    );
    if (!protocol.endsWith('s:')) return socket;
    const ca = [this.rig.ca, this.rig.servers.ca];
    const secure = connect({ socket, servername, ca, ALPNProtocols: options.alpn });
    socket.on('error', (error) => secure.destroy(error));
    await once(
      secure.on('error', () => {}),
      'secureConnect',
    );
    return secure;
  }

  /** Resolves with the head of the answer. */
  async open(url, { method, headers, body, ...options } = {}) {
    const { host, pathname, search } = new URL(url);
    const socket = await this.connect(url, options);
    const call = request({
      method,
      path: pathname + search,
      headers: { host, ...headers },
      createConnection: () => socket,
    });
    const issuer = socket.getPeerCertificate?.().issuer.CN;
    const [answer] = await once(call.on('error', () => {}).end(body), 'response');
    return Object.assign(answer, { issuer });
  }

  /** `seen` is the request as the server got it. */
  async call(url, options) {
    const answer = await this.open(url, options);
    const text = String(Buffer.concat(await answer.toArray()));
    const { statusCode: status, issuer } = answer;
    return { status, issuer, text, seen: status === 200 ? JSON.parse(text) : undefined };
  }

  /** The status, or `reset`. */
  status = (url, options) =>
    this.call(url, options).then(
      ({ status }) => status,
      (error) => (error.code === 'ECONNRESET' ? 'reset' : Promise.reject(error)),
    );
}

/** For as long as the enclosing `describe`. */
export function temporaryEgress() {
  const rig = new Rig(temporarySandboxes());
  before(() => rig.start());
  after(() => rig.stop());
  return rig;
}

export const rule = (name, actions, match = {}) => ({
  name,
  match: [{ domains: ['api.test'], ...match }],
  actions,
});

export const MARK = rule('mark', { headerManipulation: { set: [{ name: 'x-mark', value: '1' }] } });

/** All that comes until the connection ends, and whether it was reset. */
export function rest(socket): Promise<{ text: string; isReset: boolean }> {
  let text = '';
  return new Promise((resolve) => {
    socket.on('data', (chunk) => (text += chunk)).resume();
    socket.on('end', () => resolve({ text, isReset: false }));
    socket.on('close', () => resolve({ text, isReset: true }));
  });
}
