import { once } from 'node:events';
import { connect } from 'node:net';
import { expect } from 'chai';
import { sealProxy } from '../../../services/domain/network/egress-proxy.ts';
import { testKeyring } from '../../support/objects.ts';
import { socksProxy } from '../../support/socks.ts';
import { until } from '../../support/until.ts';
import { setCallerRules } from './connections.ts';
import { MARK, rest, rule } from './rig.ts';
import { CLOSED, OPEN, OTHER, SERVERS_CA } from './servers.ts';

/** A proxy in front of the test's servers. To it, every name is at the address `OTHER`. */
async function startProxy(rig, { host = OPEN, ...options } = {}) {
  async function dial(to, port) {
    const socket = connect({ host: /^\d/.test(to) ? to : OTHER, port, allowHalfOpen: true });
    await once(socket, port === rig.servers.greeter ? 'readable' : 'connect');
    return socket;
  }
  const server = socksProxy(dial, options);
  await once(server.listen(0, host).unref(), 'listening');
  return Object.assign(server, { at: { host, port: server.address().port } });
}

/** Gives a sandbox a proxy, and waits until the service knows of it. */
async function useProxy(client, proxy, rules = {}) {
  const revision = (client.revision = (client.revision ?? 0) + 1);
  const sealed = proxy && sealProxy(testKeyring, client.object.metadata.uid, proxy);
  await setCallerRules(client, revision, { version: 2, proxy: sealed, ...rules });
  // To a closed address, so that the proxy hears nothing of it.
  (await client.tunnel(client.rig.servers.http, { address: CLOSED, revision })).destroy();
  return client;
}

/**
 * The answer to a plain HTTP call. The service connects ahead for a client that is slow to speak, and
 * resets it if that fails, so it is tried again.
 */
const answerTo = (client, url = 'http://api.test/') =>
  until(() =>
    client
      .call(url)
      .catch((error) => (error.code === 'ECONNRESET' ? false : Promise.reject(error))),
  );

export const proxies = (rig) => ({
  async "carries every protocol through a caller's proxy, with its login"() {
    const proxy = await startProxy(rig, { login: 'me:p\u00e4ss' });
    const login = { username: 'me', password: 'p\u00e4ss' };
    const client = await useProxy(await rig.sandbox(), {
      ...proxy.at,
      host: 'proxy.test',
      ...login,
    });
    const { http, https, greeter, counter } = rig.servers;
    expect(await client.status('http://api.test/')).to.equal(200);
    expect(await client.call('https://api.test/')).to.include({ status: 200, issuer: SERVERS_CA });
    expect(`${await once(await client.tunnel(greeter), 'data')}`).to.equal('hello\n');
    const counted = (await client.tunnel(counter)).end(Buffer.alloc(300_000));
    expect(await rest(counted)).to.eql({ text: '300000', isReset: false });
    expect(proxy.asked).to.include.members(
      [http, https, greeter, counter].map((port) => `${OPEN}:${port}`),
    );
  },

  async "has the proxy look up the caller's domains, and sends it nothing that a rule stops"() {
    const proxy = await startProxy(rig);
    const rules = {
      allowInternetAccess: false,
      allowOut: ['api.test', 'closed.test', 'only.there'],
    };
    const client = await useProxy(await rig.sandbox(), proxy.at, rules);
    for (const host of ['api.test', 'only.there'])
      expect((await client.call(`http://${host}/`)).seen.at).to.equal(OTHER);
    for (const host of ['www.test', 'closed.test', OPEN])
      expect(await client.status(`http://${host}/`)).to.equal(403);
    expect(await client.status('http://only.there/', { address: CLOSED })).to.equal(403);
    expect(proxy.asked).to.eql(
      ['api.test', 'only.there'].map((host) => `${host}:${rig.servers.http}`),
    );
  },

  async 'speaks TLS to a proxy that proves its name, and to no other'() {
    const proxy = await startProxy(rig, { host: OTHER, tls: rig.servers.tls });
    const client = await rig.sandbox();
    const answerWith = async (tls) => answerTo(await useProxy(client, { ...proxy.at, tls }));
    expect((await answerWith({})).text).to.include('ERR_TLS_CERT_ALTNAME_INVALID');
    expect((await answerWith({ serverName: 'www.test', caCert: rig.ca })).text).to.include(
      'TLS with the egress proxy failed',
    );
    expect(proxy.asked).to.eql([]);
    expect((await answerWith({ serverName: 'www.test' })).status).to.equal(200);
    expect((await answerWith({ serverName: 'www.test', caCert: rig.servers.ca })).status).to.equal(
      200,
    );
    expect(await client.status('https://api.test/')).to.equal(200);
    expect(`${await once(await client.tunnel(rig.servers.greeter), 'data')}`).to.equal('hello\n');
  },

  async 'fails closed on a proxy that is down, refuses the login or is no proxy, and tells nothing of it'() {
    const down = await startProxy(rig);
    const strict = await startProxy(rig, { login: 'me:right' });
    down.close();
    const client = await rig.sandbox();
    for (const [proxy, cause] of [
      [down.at, 'takes no connection'],
      [{ ...strict.at, username: 'me', password: 'canary' }, 'Authentication failed'],
      [{ host: OPEN, port: rig.servers.greeter }, 'invalid socks version'],
    ]) {
      await useProxy(client, proxy);
      const { status, text } = await answerTo(client, 'http://api.test/never-direct');
      expect([status, await client.status('https://api.test/never-direct')]).to.eql([502, 'reset']);
      expect(text)
        .to.include(cause)
        .and.not.match(/canary|127\./);
    }
    expect(rig.servers.seen.map(({ url }) => url)).not.to.include('/never-direct');
  },

  async "calls no proxy that the operator's rules keep from the sandbox"() {
    const closed = await startProxy(rig, { host: CLOSED });
    const open = await startProxy(rig);
    let calls = 0;
    for (const each of [closed, open]) each.on('connection', () => calls++);
    const onlyApi = [
      rule('api', { bypass: true }),
      rule('rest', { block: {} }, { domains: ['*'] }),
    ];
    const [plain, confined] = await Promise.all([rig.sandbox(), rig.sandbox(onlyApi)]);
    for (const [client, proxy] of [
      [plain, closed.at],
      [plain, { ...closed.at, host: 'closed.test' }],
      [confined, open.at],
      [confined, { ...open.at, host: 'api.test' }],
    ]) {
      const { text } = await (await useProxy(client, proxy)).call('http://api.test/');
      expect(text).to.equal("The egress proxy has no address that the operator's rules allow\n");
    }
    expect(calls).to.equal(0);
  },

  async "shows a proxy no header that the operator's profile adds"() {
    const proxy = await startProxy(rig);
    const client = await useProxy(await rig.sandbox([MARK]), proxy.at);
    expect((await client.call('http://api.test/unmarked')).text).to.include('only over HTTPS');
    expect(rig.servers.seen.map(({ url }) => url)).not.to.include('/unmarked');
    expect((await client.call('https://api.test/')).seen.headers['x-mark']).to.equal('1');
    expect(proxy.asked).to.include(`${OPEN}:${rig.servers.https}`);
  },

  async 'ends connections when their proxy changes, or one is added'() {
    const proxy = await startProxy(rig);
    const client = await rig.sandbox();
    for (const next of [proxy.at, undefined]) {
      const socket = await client.tunnel(rig.servers.greeter);
      await once(socket, 'data');
      const ended = rest(socket);
      await useProxy(client, next);
      expect((await ended).isReset).to.equal(true);
    }
  },
});
