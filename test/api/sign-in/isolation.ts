// Every route of the console, of `/team` and of `/admin`, tried by another team and by another site. The
// routes are read from the routers, so a new one is tried too.
import { once } from 'node:events';
import { expect } from 'chai';
import { WebSocket } from 'ws';
import { createConsoleApp } from '../../../services/console/app.ts';
import { createE2bApp } from '../../../services/manager/e2b/app.ts';
import { consoleFetch, sessionCookie } from '../../support/console.ts';
import { until } from '../../support/until.ts';
import { aLifecycleController } from '../lifecycle.ts';
import { KEY } from '../managers.ts';

/** What a route needs to get as far as looking up its sandbox, by the end of its path. */
const INPUTS = {
  timeout: { body: { timeout: 1 } },
  access: { body: { purpose: 'shell' } },
  explain: { query: 'host=one.test&port=443' },
  terminal: { query: 'cols=80&rows=24' },
  proof: { query: `challenge=${crypto.randomUUID()}` },
  files: { query: 'path=/a' },
  content: { query: 'path=/a' },
  folders: { query: 'path=/a' },
  processes: { query: 'pid=100&startTicks=1&signal=SIGKILL' },
};

const routesIn = (app) =>
  app.middleware
    .flatMap(({ router }) => router?.stack ?? [])
    .flatMap(({ methods, path }) =>
      methods.filter((method) => method !== 'HEAD').map((method) => ({ method, path })),
    );

export function describeIsolation(rig) {
  describe("another team's things @long", () => {
    const MISSING = 'pre-aaaaaaaaaaaaa';
    let routes, sessionRoutes, id, endedId, marks, cookies, strangers;

    /** What a caller gets from a route, as its status and its text. */
    async function answer({ method, path }, headers, { target = id, query = '' } = {}) {
      const input = INPUTS[path.split('/').at(-1)] ?? {};
      const filled = path.replace(':id', target).replace(':team', rig.team);
      expect(filled, 'a path with a parameter that this test knows').not.to.include(':');
      const address = `${filled}?${input.query ?? ''}&${query}`;
      const same = { 'x-request-id': 'same', ...headers };
      if (path.endsWith('/terminal')) return handshake(address, same);
      const body = method === 'GET' ? undefined : JSON.stringify(input.body ?? {});
      const init = { method, body, headers: { 'content-type': 'application/json', ...same } };
      const reply = await (headers.cookie === undefined
        ? fetch(rig.manager.url + address.replace(/^\/api/, ''), init)
        : consoleFetch(address, init, rig.urls[0]));
      return { status: reply.status, text: (await reply.text()).replaceAll(target, 'X') };
    }

    async function handshake(address, headers) {
      const { host, port, origin } = new URL(rig.urls[0]);
      const options = { headers: { host, origin, ...headers } };
      const socket = new WebSocket(`ws://127.0.0.1:${port}${address}`, options);
      const [, reply] = await Promise.race(
        ['unexpected-response', 'message'].map((event) => once(socket, event)),
      );
      socket.on('error', () => {}).terminate();
      return { status: reply.statusCode ?? 101, text: '' };
    }

    aLifecycleController(rig.manager);
    before(async () => {
      const { manager, pool, team, otherTeam, provider, urls } = rig;
      const body = { name: 'their-key', teamName: team };
      const owner = (await manager.call('POST', '/api-keys', { body })).body;
      const as = { key: owner.key };
      const create = async () =>
        (await manager.create(pool, { metadata: { note: 'their-note' } }, as)).body.sandboxID;
      id = await create();
      endedId = await create();
      const snapshot = { ...as, body: { name: 'their-snapshot' } };
      await manager.call('POST', `/sandboxes/${id}/snapshots`, snapshot);
      await manager.call('DELETE', `/admin/sandboxes/${endedId}`);
      await until(async () =>
        (await manager.call('GET', `/team/sandboxes/${endedId}/events`, as)).body.items?.some(
          ({ type }) => type.endsWith('killed'),
        ),
      );
      marks = new RegExp([id, endedId, team, pool.name, owner.id, 'their-'].join('|'));

      const stranger = await manager.newKey(otherTeam);
      const [ownerCookie, strangerCookie, adminCookie] = await Promise.all(
        [owner.key, stranger.key, KEY].map((key) => sessionCookie(key, urls[0])),
      );
      cookies = { owner: ownerCookie, admin: adminCookie };
      const token = await provider.tokenFor('eve', ['other']);
      strangers = [{ cookie: strangerCookie }, { authorization: `Bearer ${token}` }];

      const ofManager = routesIn(createE2bApp(manager.deps))
        .filter(({ path }) => /^\/(team|admin)\//.test(path))
        .map(({ method, path }) => ({ method, path: `/api${path}` }));
      const app = createConsoleApp({ settings: rig.settings, sessionSecret: Buffer.alloc(32) });
      const ofConsole = routesIn(app).flatMap(({ method, path }) =>
        [...new Set(['team', 'admin'].map((scope) => path.replace(':scope', scope)))].map(
          (scoped) => ({ method, path: scoped }),
        ),
      );
      sessionRoutes = ofConsole.filter(({ path }) => path.startsWith('/session'));
      routes = [...ofManager, ...ofConsole.filter((route) => !sessionRoutes.includes(route))];
    });

    /** A person's token reaches only the API, and a cookie all that the console passes on. */
    const triesOf = (matches: (route) => boolean) =>
      routes
        .filter(matches)
        .flatMap((route) =>
          strangers
            .filter(({ cookie }) =>
              cookie ? !route.path.endsWith('/access') : route.path.startsWith('/api/'),
            )
            .map((caller) => ({ route, caller, name: `${route.method} ${route.path}` })),
        );
    const isAdmins = ({ path }) => /^\/\w+\/admin\//.test(path);

    it('are shown to their owner by these routes, so the tests below can fail', async () => {
      const showing = [];
      for (const route of routes.filter(
        ({ method, path }) => method === 'GET' && path.startsWith('/api/team/'),
      )) {
        if (marks.test((await answer(route, { cookie: cookies.owner })).text))
          showing.push(route.path);
      }
      const lists = [
        'sandboxes',
        'sandboxes/:id',
        'events',
        'audit',
        'lineage',
        'quotas',
        'overview',
      ];
      expect(showing).to.include.members(lists.map((path) => `/api/team/${path}`));
      expect(routes.map(({ path }) => path)).to.include('/inside/team/:id/terminal');
    });

    it('are refused by every route for admins', async () => {
      for (const { route, caller, name } of triesOf(isAdmins)) {
        const { status, text } = await answer(route, caller);
        expect([status, marks.test(text)], `${name}: ${text}`).to.eql([403, false]);
      }
    });

    it('answer as missing ones do, at every route that names one', async () => {
      for (const { route, caller, name } of triesOf(
        (each) => !isAdmins(each) && each.path.includes(':'),
      )) {
        const missing = await answer(route, caller, { target: MISSING });
        expect(missing.status, `${name} may need a row in INPUTS: ${missing.text}`).to.equal(404);
        for (const target of [id, endedId]) {
          expect(await answer(route, caller, { target }), name).to.eql(missing);
        }
      }
    });

    it('are in no list, whatever it is asked for', async () => {
      const isList = (each) => each.method === 'GET' && !isAdmins(each) && !each.path.includes(':');
      const queries = ['', `team=${rig.team}`, 'search=their', 'by=team,key,template&format=csv'];
      for (const { route, caller, name } of triesOf(isList)) {
        for (const query of queries) {
          const { status, text } = await answer(route, caller, { query });
          if (!query) expect(status, `${name}: ${text}`).to.equal(200);
          expect(text, `${name}?${query}`).not.to.match(marks);
        }
      }
    });

    it('are refused without a session', async () => {
      for (const route of routes) {
        const { status, text } = await answer(route, { cookie: '' });
        expect(status, `${route.method} ${route.path}: ${text}`).to.equal(401);
      }
    });

    it("are refused to a sibling's page that rides an admin's session", async () => {
      const sibling = { origin: 'https://3000-abc.one.test', 'sec-fetch-site': 'same-site' };
      for (const route of [...routes, ...sessionRoutes]) {
        if (route.path === '/session/oidc/callback') continue;
        const { status, text } = await answer(route, { cookie: cookies.admin, ...sibling });
        expect(status, `${route.method} ${route.path}`).to.equal(403);
        if (text) expect(text).to.include('refuses requests from other sites');
      }
    });

    it('are untouched by all that', async () => {
      const { body } = await rig.manager.call('GET', `/admin/sandboxes/${id}`);
      expect(body.state).to.equal('running');
    });
  });
}
