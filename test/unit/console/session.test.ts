import { randomBytes } from 'node:crypto';
import { expect } from 'chai';
import fc from 'fast-check';
import { SealedCookie } from '../../../services/console/session/cookie.ts';
import { isCrossSite } from '../../../services/console/session/cross-site.ts';
import { returnAddress } from '../../../services/console/session/return-address.ts';
import { Keyring } from '../../../services/platform/crypto/keyring.ts';
import { FUZZ } from '../../support/fuzz.ts';

const OURS = 'https://console.example.test';
const SIBLING = 'https://3000-abc.example.test';

describe('a request to the console', () => {
  const isRefused = (route: string, headers: object) => {
    const [method, path] = route.split(' ');
    return isCrossSite({ method, path, headers }, OURS);
  };
  const link = { 'sec-fetch-site': 'same-site', 'sec-fetch-dest': 'document' };

  it('passes from our own page, from the address bar, and from what is no browser', () => {
    const own = { 'sec-fetch-site': 'same-origin', origin: OURS };
    expect(isRefused('POST /api/sandboxes', own)).to.equal(false);
    expect(isRefused('GET /api/team/usage', { 'sec-fetch-site': 'none' })).to.equal(false);
    expect(isRefused('POST /session', {})).to.equal(false);
  });

  it('is refused from another origin, by whichever header tells', () => {
    for (const headers of [
      link,
      { 'sec-fetch-site': 'cross-site' },
      { origin: SIBLING },
      { origin: 'null' },
      { origin: `${OURS}:8443` },
      { origin: SIBLING, upgrade: 'websocket' },
      { referer: `${OURS}.elsewhere.test/` },
    ]) {
      for (const route of ['POST /session', 'GET /session/oidc', 'GET /API/x', 'GET /inside/x']) {
        expect(isRefused(route, headers), `${route} ${JSON.stringify(headers)}`).to.equal(true);
      }
    }
  });

  it("may be a link to a page or the provider's answer, but not a frame or a form", () => {
    expect(isRefused('GET /sandboxes/abc', link)).to.equal(false);
    expect(isRefused('GET /session/oidc/callback', link)).to.equal(false);
    expect(isRefused('GET /', { ...link, 'sec-fetch-dest': 'iframe' })).to.equal(true);
    expect(isRefused('POST /', link)).to.equal(true);
  });
});

describe('the address to return to', () => {
  it('is a page of ours', () => {
    expect(returnAddress('/sandboxes/a?tab=b#c', OURS)).to.equal('/sandboxes/a?tab=b#c');
    for (const given of [
      '//x.test',
      '/\\x.test',
      '/\t/x.test',
      '/.//x.test',
      SIBLING,
      `blob:${OURS}/a`,
      'javascript:alert(1)',
      '/api/team/me',
      '/a/../INSIDE/x',
      '/session/oidc',
      '/sign-in',
      undefined,
      ['/a'],
      `/${'a'.repeat(3000)}`,
    ]) {
      expect(returnAddress(given, OURS), String(given)).to.equal('/');
    }
  });

  it('never leaves our origin', () => {
    const piece = fc.constantFrom('/', '\\', '.', '..', '\t', '@', ':', '%2f', 'x.test', OURS);
    const staysHome = (pieces: string[]) =>
      new URL(returnAddress(pieces.join(''), OURS), OURS).origin === OURS;
    fc.assert(fc.property(fc.array(piece), staysHome), FUZZ);
  });
});

describe('a sealed cookie', () => {
  const SAFARI = 'Mozilla/5.0 (Macintosh) AppleWebKit/605.1.15 Version/26.0 Safari/605.1.15';
  const keyring = new Keyring({ v1: randomBytes(32) });
  const cookie = new SealedCookie(keyring, 'a', 'Strict');
  const later = Date.now() + 3_600_000;

  function aBrowser(origin = OURS, userAgent = '') {
    const cookies = new Map<string, string>();
    const append = (_header, line) => cookies.set(...line.split(';')[0].split('='));
    return { cookies, append, state: { origin: new URL(origin) }, get: () => userAgent };
  }

  it('opens until its time, and only with its own secret', () => {
    const browser = aBrowser();
    cookie.write(browser, 'value', later);
    expect(cookie.read(browser)).to.equal('value');
    const others = new SealedCookie(new Keyring({ v1: randomBytes(32) }), 'a', 'Strict');
    expect(others.read(browser)).to.equal(undefined);
    cookie.write(browser, 'value', Date.now() - 1);
    expect(cookie.read(browser)).to.equal(undefined);
  });

  it('is not spoiled by a part that a longer value left behind', () => {
    const browser = aBrowser();
    const other = aBrowser();
    cookie.write(browser, randomBytes(6000).toString('hex'), later);
    cookie.write(other, 'short', later);
    for (const pair of other.cookies) browser.cookies.set(...pair);
    expect(cookie.read(browser)).to.equal('short');
  });

  it('goes without its prefix only for Safari on loopback', () => {
    const nameIn = (browser) => (cookie.write(browser, 1, later), [...browser.cookies.keys()][0]);
    expect(nameIn(aBrowser('http://console.localhost:1', SAFARI))).to.equal('a-0');
    expect(nameIn(aBrowser('http://console.localhost:1'))).to.equal('__Host-a-0');
    expect(nameIn(aBrowser(OURS, SAFARI))).to.equal('__Host-a-0');
  });
});
