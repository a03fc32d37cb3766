import { once } from 'node:events';
import { request } from 'node:http';
import { posix } from 'node:path';
import { expect } from 'chai';
import { api } from '../../support/api.ts';
import { consoleFetch, consoleUrl, sessionCookie } from '../../support/console.ts';

describe("the install's console", () => {
  let call, created, path;
  before(async () => {
    const cookie = await sessionCookie(process.env.E2B_API_KEY);
    call = async (method, route, body?) => {
      const init = { method, headers: { cookie }, body: body && JSON.stringify(body) };
      const reply = await consoleFetch(`/api${route}`, init);
      return { status: reply.status, text: await reply.text() };
    };
    const network = { allowPublicTraffic: false };
    created = await call('POST', '/v2/sandboxes', { templateID: 'base', timeout: 300, network });
    expect(created.status, created.text).to.equal(201);
    path = `/sandboxes/${JSON.parse(created.text).sandboxID}`;
  });
  after(() => path && api('DELETE', path));

  it("gives the browser none of a sandbox's tokens, and not its own key", async () => {
    const { body: direct } = await api('POST', `${path}/connect`, { body: { timeout: 300 } });
    expect(direct).to.include.keys('envdAccessToken', 'trafficAccessToken');
    const passed = [
      await call('GET', path),
      await call('POST', `${path}/connect`, { timeout: 300 }),
      await call('GET', `/admin${path}`),
      await call('GET', '/teams'),
    ];
    expect(passed.map(({ status }) => status)).to.eql([200, 200, 200, 200]);
    const refused = [
      await call('POST', `/admin${path}/access`, { purpose: 'shell' }),
      await call('POST', `/admin${path}/%61ccess`, { purpose: 'shell' }),
      await call('POST', `${path}/traffic-access-token`, {}),
      await call('GET', '/api-keys/compatible'),
    ];
    expect(refused.filter(({ status }) => status < 400)).to.eql([]);
    expect(JSON.stringify([created, passed, refused]))
      .not.to.match(/envdAccessToken|trafficAccessToken/)
      .and.not.contain(direct.envdAccessToken)
      .and.not.contain(process.env.E2B_API_KEY);
  });

  it("has host names that the gateway serves no sandbox on, since they would get the console's cookie", async () => {
    async function statusAt(host) {
      const url = `${process.env.E2B_SANDBOX_URL}/kruise/${posix.basename(path)}/49983/health`;
      const [reply] = await once(request(url, { headers: { host } }).end(), 'response');
      return reply.resume().statusCode;
    }
    expect(await statusAt('localhost')).to.be.below(300);
    expect(await statusAt(new URL(consoleUrl()).host)).to.equal(421);
    expect(await statusAt(`console.${process.env.E2B_DOMAIN}`)).to.equal(421);
  });

  it('loads under 300 KB for any first visit, since all its files together come to less', async () => {
    // Each file names those that it loads, and a Set's iterator takes in what is added meanwhile.
    const files = new Set(['/']);
    let bytes = 0;
    for (const file of files) {
      const reply = await consoleFetch(file, { headers: { 'accept-encoding': 'gzip' } });
      expect(reply.headers.get('content-encoding'), file).to.equal('gzip');
      bytes += Number(reply.headers.get('content-length'));
      const named = (await reply.text()).matchAll(/(?:assets|\.)\/([\w-]+-[\w-]{8}\.(?:js|css))/g);
      for (const [, name] of named) files.add(`/assets/${name}`);
    }
    expect(files.size).to.be.above(10);
    expect(bytes).to.be.below(300_000);
  });
});
