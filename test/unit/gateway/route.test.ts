import { expect } from 'chai';
import fc from 'fast-check';
import { CLIENT_ID } from '../../../services/domain/sandbox/id.ts';
import { GatewayRefusal } from '../../../services/gateway/refusals.ts';
import { routeRequest } from '../../../services/gateway/route/route.ts';

const SEEDED = { seed: 7788, numRuns: 200 };

const route = (path: string, headers: Record<string, string> = {}, method = 'GET') =>
  routeRequest({ method, path, headers: Object.entries({ Host: '127.0.0.1:7788', ...headers }) });
const naming = (id: string, port: number | string) => ({
  'E2b-Sandbox-Id': id,
  'E2b-Sandbox-Port': `${port}`,
});
const to = (ids: string | string[], port: number, path: string) => ({
  to: 'sandbox',
  name: { by: 'id', ids: [ids].flat() },
  port,
  path,
});
const byPath = (id: string, port: number, path: string) => ({
  ...to(id, port, path),
  sharedOrigin: { basePath: `/kruise/${id}/${port}` },
});

const ids = fc.stringMatching(/^(([a-z]{1,4}-){0,2}[a-z2-7]{13}|[a-z]{1,5}--[a-z]{1,5}-[a-z]{8})$/);
const ports = fc.integer({ min: 1, max: 65535 });
const paths = fc.stringMatching(/^\/[!-~]{0,30}$/);

describe("the gateway's routing", () => {
  it('reads any ID and port from the host, the headers or the path, and keeps the rest', () => {
    const property = fc.property(ids, ports, paths, (id, port, path) => {
      const expected = to(id, port, path);
      expect(route(path, { Host: `${port}-${id}.example.com:8443` })).to.eql(expected);
      expect(route(path, naming(id, port))).to.eql(expected);
      expect(route(`/kruise/${id}/${port}${path}`)).to.eql(byPath(id, port, path));
    });
    fc.assert(property, SEEDED);
  });

  it('gives a route or a 400, whatever it is sent', () => {
    const text = fc.oneof(fc.string(), fc.stringMatching(/^[\d./?a-]{0,12}$/));
    const start = fc.constantFrom('', '/', '/kruise/', '/files?signature=');
    const name = fc.constantFrom('Host', 'E2b-Sandbox-Id', 'E2b-Sandbox-Port', 'X-Access-Token');
    const property = fc.property(start, text, fc.dictionary(name, text), (start, rest, headers) => {
      let found;
      try {
        found = route(start + rest, headers);
      } catch (error) {
        return void expect(error).to.be.instanceOf(GatewayRefusal).and.include({ status: 400 });
      }
      if (found.to === 'manager') return;
      expect(found.port).to.be.within(1, 65535);
      expect(found.path).to.match(/^\//);
    });
    fc.assert(property, SEEDED);
  });

  it('tries a host with and without its client ID, in any case', () => {
    expect(route('/', { Host: '80-ABC-6532622b.example.com' })).to.eql(
      to(['abc-6532622b', 'abc'], 80, '/'),
    );
  });

  it('takes our own client ID after either form of ID, in a host, in headers and in a path', () => {
    for (const id of ['pre-abc', 'team--name']) {
      const given = `${id}-${CLIENT_ID}`;
      expect(route('/', { Host: `80-${given}.example.com` })).to.eql(to(id, 80, '/'));
      expect(route('/', naming(given, 80))).to.eql(to(id, 80, '/'));
      expect(route(`/kruise/${given}/80/`, {})).to.deep.include(to(id, 80, '/'));
    }
  });

  it('prefers the host to the headers', () => {
    const headers = { Host: '49999-abc.example.com', ...naming('other', 49983) };
    expect(route('/execute', headers)).to.eql(to('abc', 49999, '/execute'));
  });

  it("does not take the gateway's own dashed address for a sandbox", () => {
    expect(route('/', { Host: '10-0-0-1.nip.io', ...naming('abc', 80) })).to.eql(
      to('abc', 80, '/'),
    );
  });

  it("leaves a named sandbox's own /kruise paths alone", () => {
    for (const path of ['/kruise/other/81/x', '/kruise/api/sandboxes', '/kruise/abc/docs']) {
      expect(route(path, { Host: '80-abc.example.com' })).to.eql(to('abc', 80, path));
      expect(route(path, naming('abc', 80))).to.eql({ ...to('abc', 80, path), sharedOrigin: {} });
    }
  });

  it('follows the path of a patched SDK, whose headers name the same sandbox', () => {
    expect(route('/kruise/abc/49999/execute', naming('abc', 49983))).to.eql(
      byPath('abc', 49999, '/execute'),
    );
  });

  it('takes a path form with no rest for the root', () => {
    expect(route('/kruise/abc/80')).to.eql(byPath('abc', 80, '/'));
    expect(route('/kruise/abc/80?a=b')).to.eql(byPath('abc', 80, '/?a=b'));
  });

  it('sends /kruise/api and the api host to the manager', () => {
    expect(route('/kruise/api/sandboxes/abc')).to.eql({ to: 'manager' });
    expect(route('/sandboxes', { Host: 'api.example.com', 'X-Access-Token': 't' })).to.eql({
      to: 'manager',
    });
  });

  it('falls back to the access token, then to a signature', () => {
    const path = '/files?path=a%20b&signature=v1_x&signature_expiration=9';
    expect(route(path, { 'X-Access-Token': 't' })).to.deep.include({
      name: { by: 'token', token: 't' },
      port: 49983,
    });
    const url = { signature: 'v1_x', path: 'a b', username: '', expiration: '9' };
    expect(route(path, {}, 'POST')).to.deep.include({
      name: { by: 'signature', url: { ...url, operation: 'write' } },
      port: 49983,
      sharedOrigin: {},
    });
  });

  const malformed: [string, string, Record<string, string>][] = [
    ['no sandbox', '/', {}],
    ['only an ID', '/', { 'E2b-Sandbox-Id': 'abc' }],
    ['only a port', '/', { 'E2b-Sandbox-Port': '80' }],
    ['port 0', '/', naming('abc', 0)],
    ['port 65536', '/', { Host: '65536-abc.example.com' }],
    ['a port in hex', '/', naming('abc', '0x50')],
    ['markup for an ID', '/', naming('<b>', 80)],
    ['two hosts', '/', { Host: '80-abc.example.com', host: '80-other.example.com' }],
    ['a URL for a target', 'http://elsewhere/init', naming('abc', 49983)],
    ['a signature for two paths', '/files?path=a&path=b&signature=v1_x', {}],
    ['a signature for a huge path', `/files?path=${'a'.repeat(5000)}&signature=v1_x`, {}],
  ];
  for (const [what, path, headers] of malformed) {
    it(`answers 400 to ${what}`, () => {
      expect(() => route(path, headers))
        .to.throw(GatewayRefusal)
        .that.includes({ status: 400 });
    });
  }
});

describe("a request for one of the console's hosts", () => {
  const at = (host) => () =>
    routeRequest(
      { method: 'GET', path: '/kruise/abc/80/', headers: [['Host', host]] },
      'console.a.test',
    );

  it('is refused on any port, and below them too', () => {
    const own = ['console.a.test', 'Console.a.test:7788', '80-abc.console.a.test'];
    for (const host of [...own, 'console.localhost:7788', '80-abc.dev.console.localhost'])
      expect(at(host), host).to.throw(GatewayRefusal, "the console's");
    expect(at('myconsole.a.test')()).to.include({ to: 'sandbox' });
  });
});
