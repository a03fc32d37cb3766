import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { createServer, request } from 'node:http';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { expect } from 'chai';
import { ConsoleSettings } from '../../../crds/settings.ts';
import { compressPages } from '../../../scripts/build-pages.ts';
import { apiRouteFor, withoutFields } from '../../../services/console/api-routes.ts';
import { originFor } from '../../../services/console/origin.ts';
import { startConsole } from '../../../services/console/server.ts';
import { consoleFetch, sessionCookie } from '../../support/console.ts';

describe("the console's origin", () => {
  const originOf = (host) => originFor(host, new URL('https://console.a.test:8443'))?.origin;

  it('is its public one, or a loopback name of its own on any port', () => {
    expect(originOf('Console.a.test')).to.equal('https://console.a.test:8443');
    expect(originOf('console.localhost:81')).to.equal('http://console.localhost:81');
    expect(originOf('dev.console.localhost:81')).to.equal('http://dev.console.localhost:81');
  });

  it('is no name under which something else is served', () => {
    const hosts = ['', 'a.test', '80-id.a.test', 'x.console.a.test', 'console.a.test.b.test'];
    const loopbacks = ['localhost:81', '127.0.0.1:81', 'xconsole.localhost', 'sandbar.localhost'];
    const malformed = [
      'console.localhost:99999',
      'b.test/.console.localhost',
      'a;.console.localhost',
    ];
    expect([...hosts, ...loopbacks, ...malformed].filter(originOf)).to.eql([]);
  });
});

describe('the routes that a browser may call', () => {
  it('leave out those that give a credential, however they are spelled', () => {
    const paths = [
      '/api-keys/compatible',
      '/admin/sandboxes/a/access',
      '/team/sandboxes/a/access',
      '/sandboxes/a/traffic-access-token',
      '/templates/a/files/hash',
      '/volumecontent/a/file',
      '/browser/a/json/version',
    ];
    const spellings = paths.flatMap((path) => [
      path,
      path.toUpperCase(),
      `${path}/`,
      `/${path}`,
      `/kruise/api${path}`,
      `/team/..${path}`,
    ]);
    expect(spellings.filter(apiRouteFor)).to.eql([]);
    expect(apiRouteFor('/team/sandboxes/a/pause')).to.be.an('object');
  });

  it("lose their tokens at any depth, but not a user's metadata of the same name", () => {
    const reply = [{ sandbox: { token: 'secret', metadata: { token: 'mine' } } }];
    expect(withoutFields(reply, ['token'])).to.eql([{ sandbox: { metadata: { token: 'mine' } } }]);
  });
});

describe("the console's server", () => {
  const SCRIPT = 'console.log(1);'.repeat(50);
  let dir, manager, server, url, cookie, answer;
  const call = (path, { headers = {}, ...init } = {}) =>
    consoleFetch(path, { headers: { cookie, ...headers }, ...init }, url);

  async function statusOf(path, host = 'console.localhost') {
    const options = { host: '127.0.0.1', port: server.port, path, headers: { host } };
    const [reply] = await once(request(options).end(), 'response');
    return reply.resume().statusCode;
  }

  before(async () => {
    dir = await mkdtemp(join(tmpdir(), 'sandbar-pages-'));
    await mkdir(join(dir, 'pages/assets'), { recursive: true });
    await writeFile(join(dir, 'outside.js'), 'outside');
    await writeFile(join(dir, 'pages/index.html'), '<title>App</title>');
    await writeFile(join(dir, 'pages/assets/app-1a_B.js'), SCRIPT);
    await compressPages(join(dir, 'pages'));

    manager = createServer((incoming, reply) => {
      if (incoming.url !== '/team/me') return answer(incoming, reply);
      reply.end(JSON.stringify({ id: 'id', team: { name: 'red' } }));
    });
    await once(manager.listen(0, '127.0.0.1'), 'listening');
    const upstream = `http://127.0.0.1:${manager.address().port}`;
    const env = {
      CONSOLE_URL: 'http://console.a.test',
      MANAGER_URL: upstream,
      GATEWAY_URL: upstream,
      PAGES_DIR: join(dir, 'pages'),
    };
    const listen = { host: '127.0.0.1', port: 0 };
    server = await startConsole(ConsoleSettings.parse(env), randomBytes(32), listen);
    url = `http://console.localhost:${server.port}`;
    cookie = await sessionCookie('the-key', url);
  });
  after(async () => {
    await server.close();
    manager.close().closeAllConnections();
    await rm(dir, { recursive: true });
  });

  it("serves the app's page at every view's address, under a strict policy", async () => {
    for (const path of ['/', '/sandboxes/a/files', '/templates/my.template']) {
      const reply = await call(path);
      expect(await reply.text()).to.equal('<title>App</title>');
      expect(reply.headers.get('cache-control')).to.equal('no-cache');
      expect(reply.headers.get('content-security-policy'))
        .to.contain("default-src 'none'; script-src 'self'; style-src 'self';")
        .and.contain("frame-ancestors 'none'");
    }
  });

  it('serves an asset compressed as the browser asks, to be kept for good', async () => {
    for (const [accepted, encoding] of [
      ['gzip, br', 'br'],
      ['gzip', 'gzip'],
      ['identity', null],
    ]) {
      const headers = { 'accept-encoding': accepted };
      const reply = await call('/assets/app-1a_B.js', { headers });
      expect(await reply.text()).to.equal(SCRIPT);
      expect(reply.headers.get('content-encoding')).to.equal(encoding);
      expect(reply.headers.get('cache-control')).to.contain('immutable');
    }
  });

  it('has no asset that is missing or outside its folder, and no page under another host', async () => {
    expect(await statusOf('/assets/gone.js')).to.equal(404);
    expect(await statusOf('/assets/../../outside.js')).to.equal(404);
    expect(await statusOf('/', '80-id.sandbar.localhost')).to.equal(403);
  });

  it('is not served over plain HTTP beside sandboxes, where they could plant its cookie', async () => {
    expect(await statusOf('/', 'console.a.test')).to.equal(403);
  });

  it("passes a call on with the session's key, and nothing of the browser's that names another", async () => {
    let seen;
    answer = async (incoming, reply) => {
      seen = { url: incoming.url, headers: incoming.headers, body: await text(incoming) };
      reply.writeHead(409, { 'content-type': 'application/json', 'set-cookie': 'a=b' });
      reply.end('{"code":409}');
    };
    const headers = { 'x-api-key': 'other', authorization: 'Bearer other', 'x-team-id': 'other' };
    const reply = await call('/api/team/settings?a=%20', { method: 'PATCH', headers, body: '{}' });
    expect([reply.status, await reply.json()]).to.eql([409, { code: 409 }]);
    expect(reply.headers.getSetCookie()).to.eql([]);
    expect(seen).to.include({ url: '/team/settings?a=%20', body: '{}' });
    expect(seen.headers).to.include({ 'x-api-key': 'the-key' });
    expect(seen.headers).not.to.have.any.keys('cookie', 'authorization', 'x-team-id');
  });

  it('passes nothing on without a session', async () => {
    answer = (_, reply) => reply.end('{}');
    expect((await consoleFetch('/api/team/settings', {}, url)).status).to.equal(401);
  });

  it('turns a reply that a browser would run into a download', async () => {
    answer = (_, reply) => reply.setHeader('content-type', 'text/html').end('<script></script>');
    const { headers } = await call('/api/team/anything');
    expect(headers.get('content-type')).to.equal('application/octet-stream');
    expect(headers.get('content-disposition')).to.equal('attachment');
    expect(headers.get('content-security-policy')).to.match(/; sandbox$/);
  });

  it('passes each event as it comes, and hangs up when the browser does', async () => {
    let stream;
    answer = (_, reply) =>
      (stream = reply).writeHead(200, { 'content-type': 'text/event-stream' }).flushHeaders();
    const reader = (await call('/api/team/sandboxes?watch=true')).body.getReader();
    stream.write('data: 1\n\n');
    expect(Buffer.from((await reader.read()).value).toString()).to.equal('data: 1\n\n');
    await Promise.all([once(stream, 'close'), reader.cancel()]);
  });

  it('hangs up on a handshake that comes before the answer to an earlier request', async () => {
    const head = 'GET / HTTP/1.1\r\nHost: console.localhost\r\n';
    const socket = connect(server.port, '127.0.0.1');
    socket.write(`${head}\r\n${head}Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n`);
    await once(socket.resume(), 'close');
    expect((await call('/')).status).to.equal(200);
  });

  it('says so when the manager does not answer', async () => {
    answer = (incoming) => incoming.socket.destroy();
    const reply = await call('/api/team/settings');
    expect(await reply.json()).to.include({
      code: 503,
      message: 'The console cannot reach the manager',
    });
  });
});
