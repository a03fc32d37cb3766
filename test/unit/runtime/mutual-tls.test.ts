import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { createServer as createTcpServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createServer as createTlsServer } from 'node:tls';
import { expect } from 'chai';
import { PORTS } from '../../../crds/ports.ts';
import { manifestsOf } from '../../../infra/sandbar.ts';
import { checkHealth } from '../../../services/controller/sandbox/observe.ts';
import { NodeAgents } from '../../../services/domain/node-agents.ts';
import { SpareConnections } from '../../../services/domain/sandbox/claim/spare-connections.ts';
import { callSandbox, sandboxAddress } from '../../../services/domain/sandbox/runtime-client.ts';
import { callPort } from '../../../services/domain/sandbox/tunnel.ts';
import { serveControl } from '../../../services/node-agent/control-server.ts';
import { certificatesIn } from '../../../services/node-agent/runtime-volume/ca-bundles.ts';
import { issuePodCertificate as certifyPod } from '../../../services/node-agent/runtime-volume/pod-certificate.ts';
import { mutualTlsIn, useMutualTls } from '../../../services/platform/crypto/mutual-tls.ts';
import { publicKeyOf } from '../../../services/protocol/agent/identity.ts';
import { behindMutualTls } from '../../../services/runtime/http/tls.ts';
import { createRuntimeServer } from '../../../services/runtime/http/server.ts';
import { RuntimeLog } from '../../../services/runtime/log.ts';
import { PodCredentials } from '../../../services/runtime/pod-credentials.ts';
import { Runtime } from '../../../services/runtime/runtime.ts';
import { certify, mutualTlsSecrets } from '../../support/certificates.ts';
import { testKeyring } from '../../support/objects.ts';
import { rejection } from '../../support/until.ts';
import { cleanUp, gatewayTo, GET, until } from '../gateway/rig.ts';

describe('mutual TLS', () => {
  const root = mkdtempSync(join(tmpdir(), 'sandbar-tls-'));
  const runAs = (name, options?) => useMutualTls(mutualTlsIn(join(root, name)), options);
  const servers = [];
  let secrets;
  const podIP = `127.65.${randomInt(256)}.${randomInt(1, 255)}`;
  const mine = { podIP, podUID: 'mine', mutualTls: true };
  let handshakes = 0;
  let exposesLoopback = true;

  function write(name, files) {
    mkdirSync(join(root, name));
    for (const [file, text] of Object.entries(files)) writeFileSync(join(root, name, file), text);
  }

  // Each service gets the files that its synthesized volume names.
  before(async function () {
    this.timeout(10_000);
    const config = { domain: 'a.test', ingress: { className: 'a' }, image: { registry: 'a.test' } };
    const objects = manifestsOf({
      ...config,
      mutualTls: true,
      certManager: { enabled: true },
    }).flat();
    secrets = await mutualTlsSecrets(objects);
    for (const pod of objects.map(({ spec }) => spec?.template?.spec)) {
      const sources = pod?.volumes?.find(({ name }) => name === 'mutual-tls')?.projected.sources;
      const files = sources?.flatMap(({ secret: { name, items } }) =>
        items
          ? items.map(({ key, path }) => [path, secrets[name][key]])
          : Object.entries(secrets[name]),
      );
      if (files) write(pod.containers[0].name, Object.fromEntries(files));
    }

    runAs('node-agent');
    for (const podUid of ['mine', 'other']) {
      write(podUid, {});
      await certifyPod({ podUid, path: join(root, podUid) });
    }
    const stolen = JSON.parse(readFileSync(join(root, 'other/tls.json'), 'utf8'));
    const manager = {
      ...secrets['sandbar-manager-mtls'],
      'runtime-ca.crt': secrets['sandbar-runtime-ca']['tls.crt'],
    };
    const forged = await certify({ commonName: 'sandbox-manager', usages: ['client auth'] });
    write('sandbox', { ...manager, 'tls.key': stolen.key, 'tls.crt': stolen.cert });
    write('forger', { ...manager, 'tls.key': forged.key, 'tls.crt': forged.cert });

    const http = createServer((_, reply) => reply.end('served'));
    await serveAt(podIP, http, new PodCredentials(join(root, 'mine/tls.json')), true);
  });

  async function serveAt(address, http, credentials, required) {
    const runtime = behindMutualTls(http, credentials, {
      required,
      exposesLoopback: () => exposesLoopback,
    });
    // As the network would, since the runtime serves its own loopback in plain HTTP.
    runtime.prependListener('connection', ({ _handle: handle }) => {
      const peer = { address: '192.0.2.1', port: ++handshakes };
      handle.getpeername = (into) => (Object.assign(into, peer), 0);
    });
    servers.push(runtime);
    await once(runtime.listen(PORTS.sandbox.runtime, address), 'listening');
  }
  afterEach(() => (useMutualTls(undefined), cleanUp()));
  after(() => (servers.forEach((server) => server.close()), rmSync(root, { recursive: true })));

  const call = async (pod?, agent?) =>
    callSandbox({
      ...sandboxAddress({ ...mine, ...pod }),
      agent,
      path: '/',
      timeoutMs: 1500,
    });

  for (const name of ['controller', 'manager', 'gateway']) {
    it(`lets the ${name} into a runtime`, async () => {
      runAs(name);
      expect((await call()).text).to.equal('served');
    });
  }

  for (const [who, name] of [
    ["another sandbox's key", 'sandbox'],
    ['a certificate that only has the right name', 'forger'],
    ['a node agent', 'node-agent'],
  ]) {
    it(`keeps out ${who}`, async () => {
      runAs(name);
      expect((await rejection(call())).message).to.match(/hang up|ECONNRESET|EPIPE|alert|closed/);
    });
  }

  it('keeps out plain HTTP, where it is required', async () => {
    expect((await rejection(call({ mutualTls: false }))).message).to.match(
      /hang up|ECONNRESET|Parse/,
    );
  });

  it('lets no runtime pass for another', async () => {
    runAs('manager');
    expect(await rejection(call({ podUID: 'other' }))).to.include({
      code: 'ERR_TLS_CERT_ALTNAME_INVALID',
    });
  });

  it('never falls back to plain HTTP for want of a certificate', async () => {
    expect((await rejection(call())).message).to.include('demands mutual TLS');
  });

  it("makes a claim's call on the connection that was opened ahead, if its container is the same", async () => {
    runAs('manager');
    const runningIn = (containerID) => ({ status: { podInfo: { ...mine, containerID } } });
    const connections = new SpareConnections();
    const before = handshakes;
    connections.open(runningIn('first'));
    connections.open(runningIn('first'));
    await connections.use(runningIn('second'), async (agent) => expect(agent).to.equal(undefined));
    const { text } = await connections.use(runningIn('first'), (agent) => call({}, agent));
    expect([text, handshakes - before]).to.eql(['served', 1]);
  });

  it('comes to a pod without the node agent at its first health check, and outlasts its runtime', async () => {
    const controller = mutualTlsIn(join(root, 'controller'))();
    const own = { ...controller, runtimeCaKey: secrets['sandbar-runtime-ca']['tls.key'] };
    useMutualTls(() => own);
    const pod = {
      ...mine,
      podIP: podIP.replace('127.65', '127.67'),
      agentless: true,
      initKeyVersion: 1,
    };
    const file = join(root, 'agentless/tls.json');
    const credentials = new PodCredentials(file);
    const runtime = new Runtime({
      podUid: 'mine',
      initKey: testKeyring.current.initKey,
      stateDir: join(root, 'agentless'),
      log: new RuntimeLog(),
      credentials,
    });
    await serveAt(pod.podIP, createRuntimeServer(runtime), credentials, false);
    const serves = async (podUID) =>
      (await checkHealth({ keyring: testKeyring }, { spec: {} }, { ...pod, podUID })).serves;

    expect([await serves('other'), credentials.current]).to.eql([false, undefined]);
    expect([await serves('mine'), await serves('other')]).to.eql([true, false]);
    expect(new PodCredentials(file).current).to.eql(credentials.current).and.have.property('cert');
    // As the kubelet's probe does.
    const probe = await fetch(`http://${pod.podIP}:${PORTS.sandbox.runtime}/health`);
    expect(probe.status).to.equal(204);
  });

  describe("to a sandbox's other ports", () => {
    beforeEach(() => runAs('gateway'));
    async function through(server, pod = mine) {
      servers.push(server);
      await once(server.listen(0, pod.podIP), 'listening');
      return gatewayTo(server.address().port, { pod });
    }

    it('carries bodies whole, through the runtime', async () => {
      const echo = createServer((request, reply) =>
        request.pipe(reply.setHeader('connection', 'close')),
      );
      const { url } = await through(echo);
      const before = handshakes;
      for (const body of ['a', 'b'.repeat(5_000_000), 'c']) {
        expect((await (await fetch(url, { method: 'POST', body })).text()) === body).to.equal(true);
      }
      expect(handshakes - before).to.equal(3);
    });

    it('reaches a server on loopback, unless the sandbox hides those', async () => {
      const server = createServer((_, reply) => reply.end('local'));
      servers.push(server);
      await once(server.listen(0, '127.0.0.1'), 'listening');
      const call = () =>
        callPort(mine, { port: server.address().port, path: '/', timeoutMs: 5000 });
      expect((await call()).text).to.equal('local');
      exposesLoopback = false;
      const refusal = await rejection(call()).finally(() => (exposesLoopback = true));
      expect(refusal.code).to.equal('ECONNREFUSED');
    });

    it('says that a closed port is closed', async () => {
      const server = createServer();
      const { url } = await through(server);
      server.close();
      expect((await (await fetch(url)).json()).message).to.include('port is not open');
    }).timeout(5000);

    for (const [ending, isWhole] of [
      ['end', true],
      ['resetAndDestroy', false],
    ]) {
      it(`passes on a server's ${ending} as ${isWhole ? 'the end of a body' : 'a failure'}`, async () => {
        let upstream;
        const server = createTcpServer((socket) =>
          (upstream = socket).once('data', () => socket.write('HTTP/1.1 200 OK\r\n\r\npart')),
        );
        const reply = await fetch((await through(server)).url);
        upstream[ending]();
        expect(await reply.text().catch(() => 'cut')).to.equal(isWhole ? 'part' : 'cut');
      });
    }

    it("closes the server's connection when the caller leaves", async () => {
      let upstream;
      const server = createTcpServer((socket) => (upstream = socket.resume()));
      const caller = (await through(server)).raw(GET);
      await until(() => upstream?.bytesRead > 0);
      caller.socket.destroy();
      await until(() => upstream.destroyed);
    });

    it('sends nothing to another pod at the address, whatever the API server last said', async () => {
      let connections = 0;
      const server = createServer().on('connection', () => connections++);
      const { url } = await through(server, { ...mine, podUID: 'other' });
      expect((await (await fetch(url)).json()).message).to.equal('The sandbox was not found');
      expect(connections).to.equal(0);
    });

    it('dials the port itself where the runtime is from before tunnels', async () => {
      const pod = { ...mine, podIP: podIP.replace('127.65', '127.66') };
      const credentials = JSON.parse(readFileSync(join(root, 'mine/tls.json'), 'utf8'));
      const earlier = createTlsServer(credentials, (socket) => socket.on('error', () => {}));
      servers.push(earlier.listen(PORTS.sandbox.runtime, pod.podIP));
      const server = createServer((_, reply) => reply.end('served'));
      expect(await (await fetch((await through(server, pod)).url)).text()).to.equal('served');
    });
  });

  it('lets the controller and not a gateway call a node agent, and no throwaway agent pass for one', async () => {
    async function agentAs(name) {
      if (name) runAs(name);
      const control = {
        trustedKeys: () => [publicKeyOf(testKeyring.current.controlKey)],
        volumeOf: () => ({}),
        verbs: { restoreObstacle: async () => ({ message: 'pong' }) },
      };
      const server = await serveControl({ host: '127.0.0.1', port: 0 }, control);
      // It shares this process's files with its callers, and must not take theirs for a renewal.
      server.setSecureContext = () => {};
      servers.push(server);
      return `https://127.0.0.1:${server.address().port}`;
    }
    const throwaway = await agentAs();
    const real = await agentAs('node-agent');
    async function pingAs(name, origin, { required = false, isEarlier = false } = {}) {
      runAs(name, { required });
      const pod = { metadata: { uid: 'a' }, spec: { nodeName: 'a', containers: [{ name: 'a' }] } };
      const agents = await NodeAgents.at(
        testKeyring,
        () => origin,
        undefined,
        () => isEarlier,
      );
      return agents.call(pod, 'restoreObstacle', {}).then(({ message }) => message, String);
    }
    expect(await pingAs('controller', real)).to.equal('pong');
    for (const name of ['gateway', 'sandbox', 'forger']) {
      expect(await pingAs(name, real)).to.include('is not in the ConfigMap');
      expect(await pingAs(name, real, { required: true })).to.include("is not the controller's");
    }
    expect(await pingAs('controller', throwaway)).to.match(/self.signed/);
    // In an upgrade, either end may have only the control key.
    for (const agent of [throwaway, real]) {
      expect(await pingAs('controller', agent, { isEarlier: true })).to.equal('pong');
    }
    expect(await pingAs('controller', throwaway, { isEarlier: true, required: true })).to.match(
      /self.signed/,
    );
  });

  it('gives sandboxes only the certificates of a bundle, however it was saved', () => {
    const { 'tls.crt': cert, 'tls.key': key } = secrets['sandbar-runtime-ca'];
    const saved = `\ufeff# Ours\n${key}${cert}\n\n${cert}`.replaceAll('\n', ' \r\n');
    expect(certificatesIn(saved)).to.eql([cert.trim(), cert.trim()]);
  });
});
