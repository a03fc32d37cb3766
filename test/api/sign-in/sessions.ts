// The console's sessions, as HTTP shows them.
import { randomUUID } from 'node:crypto';
import { expect } from 'chai';
import { Agent, fetch } from 'undici';
import { consoleFetch } from '../../support/console.ts';
import { until } from '../../support/until.ts';

/** Keeps one host's cookies, as a browser would. */
class Jar {
  cookies = new Map<string, string>();

  get header(): string {
    return [...this.cookies].map((pair) => pair.join('=')).join('; ');
  }

  take(reply) {
    for (const line of reply.headers.getSetCookie()) {
      const [, name, value] = /^([^=]+)=([^;]*)/.exec(line);
      expect(name.length + value.length, "a cookie's size").to.be.at.most(4096);
      if (value) this.cookies.set(name, value);
      else this.cookies.delete(name);
    }
    return reply;
  }
}

export function describeSessions(rig) {
  /** A visitor with cookies of its own. Each call goes to the other replica than the last. */
  function aVisitor(headers = {}) {
    const jar = new Jar();
    let calls = 0;
    async function call(method, path, body?, url = rig.urls[calls++ % 2]) {
      const init = {
        method,
        headers: { cookie: jar.header, ...headers },
        body: JSON.stringify(body),
      };
      const reply = jar.take(await consoleFetch(path, init, url));
      const text = await reply.text();
      const isJson = reply.headers.get('content-type')?.includes('json');
      return { status: reply.status, headers: reply.headers, body: isJson ? JSON.parse(text) : {} };
    }

    /** Logs in at the provider, and gives the path that it sends the browser back to. */
    async function logIn(name, returnTo = '/') {
      const query = new URLSearchParams({ return: returnTo });
      const begun = await call('GET', `/session/oidc?${query}`, undefined, rig.urls[0]);
      const theirs = new Jar();
      const dispatcher = new Agent({ connect: { ca: rig.provider.cert } });
      let url = new URL(begun.headers.get('location'));
      while (url.origin === rig.provider.issuer) {
        if (url.pathname.startsWith('/interaction/')) url.searchParams.set('name', name);
        const init = { dispatcher, redirect: 'manual', headers: { cookie: theirs.header } };
        const reply = theirs.take(await fetch(url, init));
        expect(reply.status, await reply.text()).to.equal(303);
        url = new URL(reply.headers.get('location'), url);
      }
      return url.pathname + url.search;
    }
    const comeBack = async (path) =>
      (await call('GET', path, undefined, rig.urls[0])).headers.get('location');

    /** Signs in as a person, and gives the address that the browser ends at. */
    async function signIn(name, groups, returnTo?) {
      rig.provider.groups.set(name, groups);
      return comeBack(await logIn(name, returnTo));
    }
    const me = async () => (await call('GET', '/api/team/me')).body;
    return { jar, call, logIn, comeBack, signIn, me };
  }

  async function withKey() {
    const visitor = aVisitor();
    const key = await rig.manager.newKey(rig.team);
    const reply = await visitor.call('POST', '/session', { apiKey: ` ${key.key}\n` });
    return { ...visitor, key, reply };
  }

  describe("an API key's session", () => {
    it('is one sealed cookie that no script and no other host can have, and any replica serves it', async () => {
      const { reply, key, me } = await withKey();
      expect(reply.headers.getSetCookie().join('\n')).to.match(
        /^__Host-sandbar-session-0=[\w.-]+; Max-Age=43200; Path=\/; HttpOnly; SameSite=Strict; Secure$/,
      );
      expect([(await me()).id, (await me()).id]).to.eql([key.id, key.id]);
    });

    it('is not one if the cookie was changed, or lacks the prefix that keeps siblings from setting it', async () => {
      const { jar, me } = await withKey();
      const [[name, value]] = jar.cookies;
      for (const cookie of [
        [name, value.slice(0, 20) + (value[20] === 'A' ? 'B' : 'A') + value.slice(21)],
        [name, ''],
        [name.replace('__Host-', ''), value],
        [name.replace('__Host-', '__host-'), value],
      ]) {
        jar.cookies = new Map([cookie]);
        expect((await me()).code).to.equal(401);
      }
    });

    it('ends at a sign-out, and when its key is rotated or deleted', async () => {
      const { call } = rig.manager;
      for (const end of [
        (visitor) => visitor.call('DELETE', '/session'),
        ({ key }) => call('POST', `/api-keys/${key.id}/rotate`, { body: {} }),
        ({ key }) => call('DELETE', `/api-keys/${key.id}`),
      ]) {
        const visitor = await withKey();
        expect((await visitor.call('GET', '/session')).body.signedIn).to.equal(true);
        await end(visitor);
        await until(async () => (await visitor.me()).code === 401);
        expect((await visitor.call('GET', '/session')).body.signedIn).to.equal(false);
        expect(visitor.jar.header).to.equal('');
      }
    });

    it('is refused for what is no key at all', async () => {
      for (const apiKey of [undefined, '', 7, 'a\nb', 'é', 'a'.repeat(3000)]) {
        expect((await aVisitor().call('POST', '/session', { apiKey })).status).to.equal(400);
      }
    });
  });

  describe("a person's session @long", () => {
    it('begins at the page that was asked for, if that is ours', async () => {
      expect(await aVisitor().signIn('ada', ['dev'], '/keys?a=b')).to.equal('/keys?a=b');
      expect(await aVisitor().signIn('ada', ['dev'], '//elsewhere.test/keys')).to.equal('/');
    });

    it("moves among the person's teams, and to no other", async () => {
      const { signIn, call, me } = aVisitor();
      await signIn('ada', ['dev', 'ops']);
      expect((await call('PATCH', '/session', { team: rig.otherTeam })).status).to.equal(403);
      const { isAdmin, teams } = await me();
      expect(isAdmin).to.equal(false);
      await call('PATCH', '/session', { team: teams[1].id });
      expect((await me()).isAdmin).to.equal(true);
    });

    it('takes several cookies for many groups, and says when they are too many', async () => {
      const groups = (count) => ['dev', ...Array.from({ length: count }, () => randomUUID())];
      const { signIn, jar, me, call } = aVisitor();
      await signIn('ada', groups(270));
      expect(jar.cookies.size).to.be.above(1);
      expect((await me()).name).to.equal('ada@example.test');
      await call('DELETE', '/session');
      expect(await signIn('ada', groups(400))).to.include('failure=too-large');
      expect(jar.header).to.equal('');
    });

    it('does not begin for one who is in no team, or who cancels', async () => {
      const { signIn, jar } = aVisitor();
      expect(await signIn('eve', ['sales'])).to.include('failure=no-team');
      expect(await signIn('', ['dev'])).to.include('failure=refused');
      expect(jar.header).to.equal('');
    });

    it("does not begin from another browser's code", async () => {
      const victim = aVisitor();
      const other = aVisitor();
      rig.provider.groups.set('ada', ['dev']).set('eve', ['other']);
      const others = await other.logIn('eve');
      expect(await victim.comeBack(others)).to.include('failure=expired');
      const own = await victim.logIn('ada');
      expect(await victim.comeBack(others)).to.include('failure=expired');
      // With the right state, it is PKCE that stops it.
      const code = /code=[^&]+/;
      const mixed = own.replace(code, code.exec(others)[0]);
      expect(await victim.comeBack(mixed)).to.include('failure=refused');
      expect((await victim.me()).code).to.equal(401);
    });

    it('does not begin while the provider is down, when keys still work', async () => {
      const visitor = aVisitor();
      const path = await visitor.logIn('ada');
      rig.provider.isDown = true;
      expect(await visitor.comeBack(path)).to.include('failure=unavailable');
      expect((await withKey()).reply.status).to.equal(200);
    });

    it("is refreshed once when that is due, outlasts the provider's outage, and ends with the account", async () => {
      const { provider } = rig;
      const ada = aVisitor();
      const bob = aVisitor();
      provider.tokenSeconds = 1;
      await Promise.all([ada.signIn('ada', ['dev']), bob.signIn('bob', ['dev'])]);
      for (const { call } of [ada, bob]) {
        await until(async () => (await call('GET', '/session')).body.refreshInMs === 0);
      }
      const refresh = async ({ call }) => (await call('POST', '/session/refresh')).status;
      provider.isDown = true;
      expect(await refresh(ada)).to.equal(503);

      Object.assign(provider, { isDown: false, tokenSeconds: 3600, acts: [] });
      provider.groups.set('ada', ['dev', 'ops']).delete('bob');
      // The first reply is lost, as when its page is left.
      const headers = { cookie: ada.jar.header };
      await consoleFetch('/session/refresh', { method: 'POST', headers }, rig.urls[0]);
      for (const url of rig.urls) {
        expect((await ada.call('POST', '/session/refresh', undefined, url)).status).to.equal(200);
      }
      expect(provider.acts).to.eql(['refresh_token']);
      expect((await ada.me()).teams).to.have.length(2);
      expect([await refresh(bob), bob.jar.header]).to.eql([401, '']);
    });

    it('has its refresh token revoked at a sign-out', async () => {
      const { signIn, call } = aVisitor();
      await signIn('ada', ['dev']);
      rig.provider.acts = [];
      await call('DELETE', '/session');
      await until(() => rig.provider.acts.includes('revoked'));
    });
  });
}
