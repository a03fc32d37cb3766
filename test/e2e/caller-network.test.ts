import { expect } from 'chai';
import * as dns from 'dns-packet';
import { ALL_TRAFFIC, Sandbox, Secret } from 'e2b';
import { createRemoteJWKSet, jwtVerify } from 'jose';
import { LABEL } from '../../crds/labels.ts';
import { NAMES } from '../../crds/names.ts';
import { TRAFFIC_POLICIES } from '../../services/domain/kinds.ts';
import { CONFIG_MAPS } from '../../services/platform/kube/resources.ts';
import { api as callApi } from '../support/api.ts';
import { createNamespace, kube, podOf, sandboxById, temporaryPools } from '../support/cluster.ts';
import { socksProxy } from '../support/socks.ts';
import { together } from '../support/together.ts';
import { until } from '../support/until.ts';
import { HOST_PORTS, temporaryHosts } from './network-hosts.ts';
import { policyOn, programmed, reachable } from './network-rig.ts';
import { startingConfig, SYSTEM } from './rollout.ts';
import { sh } from './shell.ts';
import { refusal, succeeding } from './verbs-cli.ts';

/** Keeps up a dialogue with the first host. Once that is cut, it tries each of them. */
const REDIALS = `
import socket, sys, time
dial = lambda host: socket.create_connection((host, ${HOST_PORTS.tcp}), 3)
connection = dial(sys.argv[1])
connection.settimeout(None)
print("connected")
try:
    while connection.recv(100): time.sleep(0.02); connection.send(b"x")
except OSError: pass
print("cut")
for host in sys.argv[1:]:
    try: dial(host); print(host, "reached")
    except OSError: print(host, "refused")`;

describe("E2B's network controls, with the SDK", () => {
  const hosts = temporaryHosts();
  const newPool = temporaryPools();
  const made = [];
  const [A, B] = hosts.addresses;
  const everyWay = (address) =>
    ['tcp', 'udp', 'http', 'https'].map((scheme) => `${scheme}://${address}`);
  const ONLY_A = { denyOut: [ALL_TRAFFIC], allowOut: [A] };
  let pool, cold, api, other, trusted;
  before(async () => {
    const place = {
      namespace: await createNamespace(),
      container: { image: startingConfig().pools[0].image },
    };
    [pool, cold] = await Promise.all([
      newPool({ ...place, replicas: 4 }),
      newPool({ ...place, replicas: 0 }),
    ]);
    [api, other] = [await hosts.name('api', A), await hosts.name('other', A)];
    const metadata = { namespace: SYSTEM, name: NAMES.egressTrust };
    trusted = await kube.create(CONFIG_MAPS, { metadata, data: { 'ca.crt': hosts.ca } });
    await pool.full();
  });
  after(() => Promise.all([kube.delete(CONFIG_MAPS, trusted), ...made.map((each) => each.kill())]));

  async function create(options, from = pool) {
    const sandbox = await Sandbox.create(from.name, options);
    made.push(sandbox);
    return sandbox;
  }
  const both = [...everyWay(A), ...everyWay(B)];

  together({
    async 'hold from the first command of a warm sandbox, and change live'() {
      const sandbox = await create({ allowInternetAccess: false });
      expect(await reachable(sandbox, [...both, `dns://${api}`])).to.eql([]);
      await sandbox.updateNetwork({ denyOut: [A] });
      expect(await reachable(sandbox, both)).to.eql(everyWay(B));
      await sandbox.updateNetwork({});
      expect(await reachable(sandbox, both)).to.eql(both);
    },

    async 'hold for a cold one, after a hibernation, and in a fork before its command starts or its processes come back'() {
      const sandbox = await create({ network: ONLY_A }, cold);
      expect(await reachable(sandbox, both)).to.eql(everyWay(A));
      const calls = `curl -m 2 http://${B}/early; curl -m 2 http://${A}/early; exec /bin/sleep infinity`;
      await sandbox.files.write('/usr/local/bin/sleep', `#!/bin/sh\n${calls}\n`);
      await sandbox.commands.run('chmod +x /usr/local/bin/sleep');
      const name = await sh(sandbox, 'uname -n');
      const inFork = `while [ $(uname -n) = ${name} ]; do /bin/sleep 0.01; done`;
      await sandbox.commands.run(`${inFork}; ${calls}`, { background: true, timeoutMs: 0 });
      const [fork] = await sandbox.fork({ timeoutMs: 300_000 });
      const body = { memory: false, timeout: 300 };
      const afresh = await callApi('POST', `/sandboxes/${sandbox.sandboxId}/fork`, { body });
      made.push(fork, await Sandbox.connect(afresh.body[0].sandbox.sandboxID));
      await sandbox.pause({ keepMemory: false });
      const { metadata } = (await podOf(sandbox.sandboxId)) ?? { metadata: {} };
      await sandbox.connect();
      expect((await podOf(sandbox.sandboxId)).metadata.uid).not.to.equal(metadata.uid);

      for (const each of [sandbox, fork]) expect(await reachable(each, both)).to.eql(everyWay(A));
      const early = () =>
        hosts.requests.filter(({ url }) => url === '/early').map(({ address }) => address);
      await until(() => expect(early()).to.eql([A, A, A]));
    },

    async "hold from a restored process's first step, whose connection to outside is reset @long"() {
      const source = await create({ network: ONLY_A }, cold);
      const caller = await source.commands.run(`python3 -u -c '${REDIALS}' ${A} ${B} >/tmp/calls`, {
        background: true,
        timeoutMs: 0,
      });
      const calls = (sandbox) => sh(sandbox, 'cat /tmp/calls 2>/dev/null || :');
      await until(() => calls(source));
      const { snapshotId } = await source.createSnapshot({ mode: 'full' });
      const clone = await Sandbox.create(snapshotId, { network: { denyOut: [A] } });
      made.push(clone);
      await Sandbox.deleteSnapshot(snapshotId);

      await until(async () => (await calls(clone)).includes(B));
      expect(await calls(clone)).to.equal(`connected\ncut\n${A} refused\n${B} reached`);
      expect(await calls(source)).to.equal('connected');
      await caller.kill();
    },

    async 'let domains through by name, and add a secret that the sandbox never sees'() {
      const value = `canary-${Date.now()}`;
      const { secretId } = await Secret.create(`key-${Date.now()}`, value);
      const { name } = await Secret.getInfo(secretId);
      const headers = { Authorization: `Bearer \${e2b.secrets.${name}}` };
      const network = {
        denyOut: [ALL_TRAFFIC],
        allowOut: [api],
        rules: { [api]: [{ transform: { headers } }] },
      };
      const sandbox = await create({ network });
      const urls = [api, other, A].flatMap((host) => [`http://${host}`, `https://${host}`]);
      expect(await reachable(sandbox, [...urls, `udp://${api}`])).to.eql(urls.slice(0, 2));
      expect(await reachable(sandbox, [`dns://${api}`, `dns://${other}`])).to.eql([`dns://${api}`]);
      const overTcp = `for name in ${api} ${other}; do RES_OPTIONS=use-vc getent ahostsv4 $name >/dev/null && echo $name; done; true`;
      expect(await sh(sandbox, overTcp)).to.equal(api);

      // With no flag: each must trust the egress service's CA by itself.
      for (const [path, client] of Object.entries({
        curl: (url) => `curl -fsS -o /dev/null ${url}`,
        python: (url) => `python -c "import urllib.request as r; r.urlopen('${url}')"`,
        node: (url) => `node -e "fetch('${url}')"`,
      })) {
        await sandbox.commands.run(client(`https://${api}/${path}`));
        expect(hosts.requests.find(({ url }) => url === `/${path}`).headers.authorization).to.equal(
          `Bearer ${value}`,
        );
      }
      const stored = JSON.stringify([
        await sandboxById(sandbox.sandboxId),
        await podOf(sandbox.sandboxId),
      ]);
      expect(
        stored + (await sh(sandbox, 'cat /proc/*/environ /mnt/envd-state/runtime/*.json; true')),
      ).not.to.include(value);

      await sandbox.updateNetwork({ ...network, allowOut: [`*.${hosts.domain}`] });
      expect(await reachable(sandbox, urls)).to.eql(urls.slice(0, 4));
      await Secret.destroy(secretId);
      await until(async () => (await reachable(sandbox, urls.slice(0, 2))).join() === urls[0]);
    },

    async 'send TCP through a proxy with a workload token, also after a hibernation and in a fork @long'() {
      const C = hosts.addresses[2];
      const password = `canary-${Date.now()}`;
      const dial = (host, port) => hosts.connect(host === api ? A : host, port);
      const proxy = socksProxy(dial, { login: `me:${password}`, tls: hosts.tls });
      await hosts.listen(proxy, C, 1080);
      const address = `${await hosts.name('proxy', C)}:1080`;
      const transform = ({ iam }) => ({ headers: { Authorization: iam.tokens.aws } });
      const network = {
        denyOut: [ALL_TRAFFIC],
        allowOut: [api, B],
        rules: { [api]: [{ transform }] },
        egressProxy: { address, username: 'me', password, tls: { caCert: hosts.ca } },
      };
      const tokens = { aws: Secret.iamToken({ audience: 'sts.test', tokenType: 'JWT-SVID' }) };
      const sandbox = await until(() =>
        create({ network, iam: { tokens } }).catch((error) =>
          /has no public address/.test(error.message) ? false : Promise.reject(error),
        ),
      );
      expect((await sandbox.getInfo()).network.egressProxy).to.deep.include({
        address,
        username: 'me',
      });

      const keys = createRemoteJWKSet(new URL(`${process.env.E2B_API_URL}/.well-known/jwks.json`));
      async function expectProxied(each, path) {
        proxy.asked.length = 0;
        const urls = `https://${api}${path} http://${B} http://${A}`;
        await sh(each, `for url in ${urls}; do curl -sm 5 -o /dev/null $url; done`);
        expect([...new Set(proxy.asked)]).to.eql([`${api}:443`, `${B}:80`]);
        const { authorization } = hosts.requests.find(({ url }) => url === path).headers;
        const { payload } = await jwtVerify(authorization, keys, { audience: 'sts.test' });
        expect(payload.sub).to.match(new RegExp(`^spiffe://.+/${each.sandboxId}$`));
      }
      await expectProxied(sandbox, '/proxied');
      const [fork] = await sandbox.fork({ timeoutMs: 300_000 });
      made.push(fork);
      await expectProxied(fork, '/proxied-fork');
      await sandbox.pause({ keepMemory: false });
      expect((await callApi('GET', `/sandboxes/${sandbox.sandboxId}`)).body.pauseMode).to.equal(
        'filesystem',
      );
      await sandbox.connect();
      await expectProxied(sandbox, '/proxied-resumed');
      const stored = [await sandboxById(sandbox.sandboxId), await podOf(sandbox.sandboxId)];
      expect(JSON.stringify(stored)).not.to.include(password);

      await sandbox.updateNetwork({ egressProxy: { address: `${C}:1081` } });
      const ways = [`http://${B}`, `https://${B}`, `udp://${B}`];
      expect(await reachable(sandbox, ways)).to.eql([`udp://${B}`]);
      await sandbox.updateNetwork({});
      expect(await reachable(sandbox, ways)).to.eql(ways);
    },

    async "let the caller's own name servers stand in for the cluster's"() {
      const server = await hosts.bind(B, 53);
      server.on('message', (query, from) => {
        const { id, questions } = dns.decode(query);
        const answers = questions[0].type === 'A' ? [{ ...questions[0], data: A }] : [];
        server.send(
          dns.encode({ type: 'response', id, questions, answers }),
          from.port,
          from.address,
        );
      });
      const network = { denyOut: [ALL_TRAFFIC], allowOut: [api], dnsServers: [B] };
      const sandbox = await create({ network });
      expect((await sandbox.getInfo()).network.dnsServers).to.eql([B]);
      const urls = [`dns://${api}`, `http://${api}`, `http://${other}`];
      expect(await reachable(sandbox, urls)).to.eql([]);
      await sh(sandbox, `echo nameserver ${B} >/etc/resolv.conf`);
      expect(await reachable(sandbox, urls)).to.eql(urls.slice(0, 2));

      await sandbox.updateNetwork({ ...network, dnsServers: [] });
      expect(await reachable(sandbox, urls)).to.eql([]);
      await sh(sandbox, `echo ${A} ${api} ${other} >>/etc/hosts`);
      expect(await reachable(sandbox, urls)).to.eql(urls.slice(0, 2));
    },

    async 'reach a port that serves HTTPS, in a fork too'() {
      const sandbox = await create({ network: { httpsPorts: [8443] } });
      const serve = `require('https').createServer(${JSON.stringify(hosts.tls)}, (_, reply) => reply.end('secure')).listen(8443, '127.0.0.1')`;
      await sandbox.files.write('/tmp/serve.cjs', serve);
      await sandbox.commands.run('node /tmp/serve.cjs', { background: true, timeoutMs: 0 });
      const expectServed = ({ sandboxId }) =>
        until(async () => {
          const headers = { 'e2b-sandbox-id': sandboxId, 'e2b-sandbox-port': '8443' };
          return (
            (await (await fetch(process.env.E2B_SANDBOX_URL, { headers })).text()) === 'secure'
          );
        });
      await expectServed(sandbox);
      const [fork] = await sandbox.fork({ timeoutMs: 300_000 });
      made.push(fork);
      expect((await fork.getInfo()).network.httpsPorts).to.eql([8443]);
      await expectServed(fork);
    },

    async "have the policies of a cold start's labels from its first packet"() {
      const { namespace } = pool.metadata;
      const spec = {
        selector: { matchLabels: { tier: 'cold', [LABEL.claimed]: 'true' } },
        egress: { rules: [{ action: 'allow', to: [{ cidr: `${B}/32` }] }] },
      };
      await programmed(
        await kube.create(TRAFFIC_POLICIES, { metadata: { namespace, name: 'cold' }, spec }),
      );
      // It becomes ready, and so is claimed, only after both calls.
      const calls = `curl -m 2 http://${A}/first; curl -m 2 http://${B}/first; exec python3 -m http.server`;
      const container = {
        image: startingConfig().pools[0].image,
        command: ['sh', '-c', calls],
        readinessProbe: { tcpSocket: { port: 8000 }, periodSeconds: 1 },
      };
      const eager = await newPool({ namespace, replicas: 0, container });
      await until(() =>
        create({ metadata: { 'label:tier': 'cold' } }, eager).catch((error) =>
          /not found/.test(error.message) ? false : Promise.reject(error),
        ),
      );
      const first = hosts.requests.filter(({ url }) => url === '/first');
      expect(first.map(({ address }) => address)).to.eql([B]);
    },

    async "never widen the operator's policy, which a claim's label brings in at once"() {
      const { namespace } = pool.metadata;
      const spec = {
        selector: { matchLabels: { tier: 'closed' } },
        egress: { rules: [{ action: 'allow', to: [{ cidr: `${B}/32` }] }] },
      };
      await programmed(
        await kube.create(TRAFFIC_POLICIES, { metadata: { namespace, name: 'closed' }, spec }),
      );
      const metadata = { 'label:tier': 'closed' };
      const plain = await create({ metadata });
      expect(await reachable(plain, both)).to.eql(everyWay(B));
      await plain.updateNetwork(ONLY_A);
      expect(await reachable(plain, both)).to.eql([]);
    },
  });

  it('block by security rules, and `sandbar explain` says which rule decides', async () => {
    const rule = {
      name: 'no-admin',
      match: [{ domains: [api], paths: [{ value: '/admin' }] }],
      actions: { block: {} },
    };
    const metadata = { 'e2b.agents.kruise.io/security-rules': JSON.stringify([rule]) };
    const sandbox = await create({ metadata, network: { denyOut: [B] } });
    const C = hosts.addresses[2];
    const rules = [
      { action: 'reject', to: [{ cidr: `${C}/32` }] },
      { action: 'allow', to: [{ cidr: '0.0.0.0/0' }] },
    ];
    const policy = await policyOn(await sandboxById(sandbox.sandboxId), { egress: { rules } });

    const expected = {
      [`https://${api}/open`]: /^Passes: .*TrafficPolicy.*\n.*egress service/,
      [`https://${api}/admin`]: /^Stopped: the sandbox's rule no-admin/,
      [`udp://${B}:7000`]: /^Stopped: the caller's denyOut/,
      [`tcp://${C}:7000`]: new RegExp(`^Stopped: .*${policy.metadata.name}`),
    };
    const urls = Object.keys(expected);
    expect(await reachable(sandbox, urls)).to.eql(urls.slice(0, 1));
    for (const url of urls)
      expect(await succeeding('explain', sandbox.sandboxId, url, '--address', A)).to.match(
        expected[url],
      );
    expect(await succeeding('explain', sandbox.sandboxId, 'http://10.1.2.3')).to.match(
      /^Stopped: /,
    );
    expect(await refusal('explain', sandbox.sandboxId, 'tcp://host')).to.include('Give a URL');
  });
});
