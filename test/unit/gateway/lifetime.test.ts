import { once } from 'node:events';
import http, { type ServerResponse } from 'node:http';
import net from 'node:net';
import { text } from 'node:stream/consumers';
import { expect } from 'chai';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { SandboxMoved } from '../../../services/gateway/refusals.ts';
import {
  SandboxClient,
  SandboxClients,
} from '../../../services/gateway/upstream/sandbox-client.ts';
import { Cache } from '../../../services/platform/kube/cache.ts';
import { createManagerProxy } from '../../../services/gateway/upstream/manager.ts';
import { cleanUp, gatewayTo, GET, HOST, listen, serve, serveHttp, until } from './rig.ts';
import { claimed } from './sandboxes.ts';

/** A server that leaves every request open. */
async function holding() {
  const held: ServerResponse[] = [];
  return { held, port: await serveHttp((_request, reply) => held.push(reply)) };
}

async function freePort(): Promise<number> {
  const server = net.createServer();
  const port = await serve(server);
  await once(server.close(), 'close');
  return port;
}

describe("the life of the gateway's connections", function () {
  this.timeout(15_000);
  afterEach(cleanUp);

  it('waits for a port that is about to open', async () => {
    const port = await freePort();
    const gateway = await gatewayTo(port);
    const response = fetch(gateway.url);
    await until(() => gateway.client.open === 1);
    expect([8000, 49983].map((port) => gateway.client.openSharingLimit(port))).to.eql([1, 0]);
    await serve(
      http.createServer((_request, reply) => reply.end('up')),
      port,
    );
    expect(await (await response).text()).to.equal('up');
  });

  it('sends no byte to an address that the pod has lost', async () => {
    let stranger: net.Socket | undefined;
    const port = await serve(net.createServer((socket) => (stranger = socket.resume())));
    const holds = () => until(() => stranger !== undefined).then(() => false);
    const response = await fetch((await gatewayTo(port, { holds })).url);
    expect(await response.json()).to.include({ message: 'The sandbox was not found', code: 502 });
    await until(() => stranger!.destroyed);
    expect(stranger!.bytesRead).to.equal(0);
  });

  it('may be tried again when the pod has gone while it was dialled', async () => {
    const statuses = ['holds', 'lost'];
    const addressCheck = { check: async () => statuses.shift() };
    const client = new SandboxClient({
      id: 'box',
      pod: { podIP: HOST },
      addressCheck,
      http1Ports: [],
    });
    const port = await freePort();
    let failure;
    const { url } = await listen((exchange) =>
      client.forward(exchange, exchange.request, port).catch((error) => {
        throw (failure = error);
      }),
    );
    await fetch(url);
    expect(failure).to.be.instanceOf(SandboxMoved);
  });

  it('shares no client between pods at one address', () => {
    const cache = new Cache<Sandbox>();
    const clients = new SandboxClients(
      cache,
      async () => undefined,
      async () => {},
    );
    const clientFor = (sandbox: Sandbox) => {
      cache.remember(sandbox);
      return clients.to(sandbox);
    };
    const first = clientFor(claimed('a'));
    expect(clientFor(claimed('a'))).to.equal(first);
    expect(clientFor(claimed('b'))).to.not.equal(first);
    expect(clientFor(claimed('a', { podUID: 'next' }))).to.not.equal(first);
  });

  it('on a kill, cuts streams and answers those who wait', async () => {
    const { held, port } = await holding();
    const gateway = await gatewayTo(port);
    const streaming = gateway.raw(GET);
    await until(() => held.length === 1);
    held[0]!.write('half');
    const waiting = fetch(gateway.url);
    await until(() => held.length === 2 && streaming.received.includes('half'));

    gateway.client.close();
    expect(await (await waiting).json()).to.include({ message: 'The sandbox was not found' });
    await streaming.closed;
    expect(streaming.received).to.match(/half\r\n$/);
  });

  it('frees what a caller with pipelined requests leaves behind', async () => {
    const { held, port } = await holding();
    const gateway = await gatewayTo(port);
    const caller = gateway.raw(GET.repeat(3));
    await until(() => held.length === 3);
    for (const reply of held) reply.write('x'.repeat(100_000));
    await until(() => caller.received.length > 100_000);
    caller.socket.destroy();
    await until(() => gateway.client.open === 0 && held.every((reply) => reply.destroyed));
  });

  it('answers 429 beyond its limit, until a request ends', async () => {
    const { held, port } = await holding();
    const gateway = await gatewayTo(port, { maxConnections: 1 });
    const first = gateway.raw(GET);
    await until(() => held.length === 1);
    expect((await fetch(gateway.url)).status).to.equal(429);
    first.socket.destroy();
    await until(() => gateway.client.open === 0);
    gateway.raw(GET);
    await until(() => held.length === 2);
  });

  it('answers 504 when nothing moves, over either version', async () => {
    const gateway = await gatewayTo((await holding()).port, { idleMs: 1000 });
    const [response, body] = await Promise.all([
      fetch(gateway.url),
      text(gateway.http2().request()),
    ]);
    expect([response.status, JSON.parse(body).code]).to.eql([504, 504]);
  });

  it("lets a fork wait for the manager's answer beyond the idle timeout", async () => {
    const waiting = [];
    const manager = await serveHttp((_request, response) => waiting.push(response));
    const proxy = createManagerProxy(new URL(`http://${HOST}:${manager}`));
    const { url } = await listen(proxy, { idleMs: 100 });
    const post = (route) => fetch(`${url}/sandboxes/box/${route}`, { method: 'POST', body: '{}' });
    const fork = post('fork');
    await until(() => waiting.length === 1);
    expect((await post('pause')).status).to.be.oneOf([502, 504]);
    waiting[0].end();
    expect((await fork).status).to.equal(200);
  });

  it('lets a busy stream outlive the idle timeout, and cuts it once it is silent', async () => {
    const port = await serveHttp((_request, reply) => {
      let beats = 0;
      const timer = setInterval(() => (++beats > 30 ? clearInterval(timer) : reply.write('~')), 50);
    });
    const caller = (await gatewayTo(port, { idleMs: 1000 })).raw(GET);
    await caller.closed;
    expect(caller.received.match(/~/g)).to.have.length(30);
  });

  it('drains: serves newcomers for a while, and finishes what is under way', async () => {
    const { held, port } = await holding();
    const gateway = await gatewayTo(port);
    const idle = gateway.raw(GET);
    await until(() => held.length === 1);
    held.pop()!.end('done');
    const slow = gateway.raw(GET);
    await until(() => held.length === 1 && idle.received.endsWith('done'));
    const drained = gateway.listener.drain({ requestsMs: 4000 });

    const newcomer = gateway.raw(GET);
    await until(() => held.length === 2);
    held[1]!.end('new');
    await newcomer.closed;
    expect(newcomer.received).to.match(/Connection: close.*new$/s);

    await idle.closed;
    held[0]!.end('slow');
    await slow.closed;
    expect([slow.received.endsWith('slow'), await drained]).to.eql([true, 0]);
  });
});
