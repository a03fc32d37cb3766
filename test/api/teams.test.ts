import { expect } from 'chai';
import { LABEL } from '../../crds/labels.ts';
import { ADMIN_KEY_ID } from '../../crds/names.ts';
import { routersOf } from '../../services/manager/e2b/app.ts';
import { decodeKey, encodeKey } from '../../services/manager/keys/api-key.ts';
import { createNamespace, podOf, sandboxById } from '../support/cluster.ts';
import { until } from '../support/until.ts';
import { aManager, caughtUp, KEY, quotaOf, simulatedPools, twoManagers } from './managers.ts';
import { newSystem, volumeSettings } from './system.ts';

const create = (target) => ({ body: { templateID: target } });
const about = (kinds, options = () => ({})) => ({ kinds: kinds.split(' '), options });
const sandbox = (body) => about('sandbox', () => ({ body }));
const LIST = { lists: true };
const NOTHING_OWNED = {};

/** For every route: what it can name of another key's, or that it lists. */
const ROUTES = {
  'GET /health': NOTHING_OWNED,
  'GET /.well-known/openid-configuration': NOTHING_OWNED,
  'GET /.well-known/jwks.json': NOTHING_OWNED,
  'POST /internal/resume': NOTHING_OWNED,
  'GET /teams': LIST,
  'GET /team/me': LIST,
  // The tests of storage quotas try this with another team's key.
  'GET /usage': {},
  // The tests of events try these with another team's key.
  'GET /teams/:team/metrics': {},
  'GET /teams/:team/metrics/max': {},
  'GET /api-keys': LIST,
  'GET /api-keys/compatible': NOTHING_OWNED,
  'POST /api-keys': NOTHING_OWNED,
  'PATCH /api-keys/:id': NOTHING_OWNED,
  'POST /api-keys/:id/rotate': NOTHING_OWNED,
  'DELETE /api-keys/:id': NOTHING_OWNED,
  'POST /sandboxes': about('template snapshot', create),
  'POST /v2/sandboxes': about('template snapshot', create),
  'GET /sandboxes': LIST,
  'GET /v2/sandboxes': LIST,
  'GET /sandboxes/metrics': about('sandbox', (id) => ({ query: `?sandbox_ids=${id}` })),
  'GET /sandboxes/:id': sandbox(),
  'DELETE /sandboxes/:id': sandbox(),
  'GET /sandboxes/:id/metrics': sandbox(),
  'GET /sandboxes/:id/logs': sandbox(),
  'GET /v2/sandboxes/:id/logs': sandbox(),
  'POST /sandboxes/:id/traffic-access-token': sandbox(),
  'DELETE /sandboxes/:id/traffic-access-token': sandbox(),
  'POST /sandboxes/:id/connect': sandbox({}),
  'POST /v2/sandboxes/:id/connect': sandbox({}),
  'POST /sandboxes/:id/resume': sandbox({}),
  'POST /sandboxes/:id/pause': sandbox({}),
  'PUT /sandboxes/:id/paused-retention': sandbox({ pausedRetentionSeconds: 600 }),
  'POST /sandboxes/:id/timeout': sandbox({ timeout: 1 }),
  'POST /sandboxes/:id/refreshes': sandbox({}),
  'PUT /sandboxes/:id/network': sandbox({ denyOut: ['0.0.0.0/0'] }),
  'POST /secrets': NOTHING_OWNED,
  'GET /secrets': LIST,
  'GET /secrets/:id': about('secret'),
  'POST /secrets/:id': about('secret', () => ({ body: { value: 'taken' } })),
  'DELETE /secrets/:id': about('secret'),
  'POST /events/webhooks': NOTHING_OWNED,
  'GET /events/webhooks': LIST,
  'GET /events/webhooks/:id': about('webhook'),
  'PATCH /events/webhooks/:id': about('webhook', () => ({ body: { name: 'taken' } })),
  'DELETE /events/webhooks/:id': about('webhook'),
  'GET /events/webhooks/:id/deliveries': about('webhook'),
  'GET /events/webhooks/:id/stats': about('webhook'),
  'POST /volumes': NOTHING_OWNED,
  'GET /volumes': LIST,
  'GET /volumes/:id': about('volume'),
  'DELETE /volumes/:id': about('volume'),
  // These take no key, but a volume's own token.
  'GET /volumecontent/:id/path': NOTHING_OWNED,
  'PATCH /volumecontent/:id/path': NOTHING_OWNED,
  'DELETE /volumecontent/:id/path': NOTHING_OWNED,
  'GET /volumecontent/:id/usage': NOTHING_OWNED,
  'GET /volumecontent/:id/dir': NOTHING_OWNED,
  'POST /volumecontent/:id/dir': NOTHING_OWNED,
  'GET /volumecontent/:id/file': NOTHING_OWNED,
  'PUT /volumecontent/:id/file': NOTHING_OWNED,
  'POST /sandboxes/:id/snapshots': sandbox({}),
  'POST /sandboxes/:id/fork': sandbox({}),
  'GET /browser/:id/json/version': sandbox(),
  'GET /snapshots': { ...LIST, ...about('snapshot', (name) => ({ query: `?name=${name}` })) },
  'GET /templates': LIST,
  'GET /v2/templates': LIST,
  'GET /templates/:id': about('template snapshot'),
  'GET /v2/templates/:id': about('template snapshot'),
  'GET /templates/aliases/:id': about('template snapshot'),
  'DELETE /templates/:id': about('template snapshot'),
  'GET /templates/:id/tags': about('template snapshot'),
  'GET /templates/:id/tags/count': about('template snapshot'),
  'GET /templates/:id/tags/exists': about('template snapshot', () => ({ query: '?tag=default' })),
  'GET /templates/:id/tags/groups': about('template snapshot'),
  'GET /templates/:id/tags/:tag/assignments': {},
  'GET /templates/:id/builds': about('template snapshot'),
  'GET /default-templates': {},
  'GET /templates/:id/pool': about('template snapshot'),
  'PUT /templates/:id/pool': about('template snapshot', () => ({ body: { size: 1 } })),
  'DELETE /templates/:id/pool': about('template snapshot'),
  'PATCH /templates/:id': about('template snapshot'),
  'PATCH /v2/templates/:id': about('template snapshot'),
  'POST /templates/tags': about('template snapshot', (target) => ({
    body: { target, tags: ['a'] },
  })),
  'DELETE /templates/tags': about('template', (name) => ({ body: { name, tags: ['a'] } })),
  'POST /v3/templates': NOTHING_OWNED,
  'PUT /template-uploads': NOTHING_OWNED,
  // The tests of events try these with other keys.
  'GET /events/sandboxes': {},
  'GET /events/sandboxes/:id': {},
  // The tests of builds try these with another team's.
  'GET /templates/:id/files/:hash': {},
  'POST /v2/templates/:id/builds/:build': {},
  'GET /templates/:id/builds/:build/status': {},
  'GET /templates/:id/builds/:build/logs': {},
};

describe('teams', () => {
  const [one, two] = twoManagers(async () => ({
    ...(await newSystem()),
    VOLUMES: volumeSettings(),
  }));
  const newPool = simulatedPools();
  let pool, team, owner, teammate, stranger, id, owned;
  before(async () => {
    pool = await (await newPool(1)).full();
    team = pool.metadata.namespace;
    [owner, teammate] = [await one.newKey(team), await one.newKey(team)];
    stranger = await one.newKey(await createNamespace());
    await caughtUp(one);
    id = (await one.create(pool, {}, owner)).body.sandboxID;
    const snapshot = (body) =>
      one.call('POST', `/sandboxes/${id}/snapshots`, { key: owner.key, body });
    const named = await snapshot({ name: 'private' });
    const unnamed = await snapshot({});
    const secret = await one.call('POST', '/secrets', {
      key: owner.key,
      body: { name: 'private', value: 'hush' },
    });
    const volume = await one.call('POST', '/volumes', {
      key: owner.key,
      body: { name: 'private' },
    });
    const webhook = await one.call('POST', '/events/webhooks', {
      key: owner.key,
      body: {
        name: 'private',
        url: 'https://one.test',
        enabled: false,
        events: ['sandbox.lifecycle.killed'],
        signatureSecret: 'hush',
      },
    });
    // Each beside one of the same form that does not exist.
    owned = {
      sandbox: [
        [id, 'pre-aaaaaaaaaaaaa'],
        [`${team}--${(await sandboxById(id)).metadata.name}`, 'no--such'],
      ],
      snapshot: [
        [named.body.snapshotID, 'missing:default'],
        [unnamed.body.snapshotID, `cp-${'0'.repeat(20)}:default`],
      ],
      secret: [
        ['private', 'missing'],
        [secret.body.secretID, `sec_${'0'.repeat(24)}`],
      ],
      webhook: [[webhook.body.id, crypto.randomUUID()]],
      volume: [[volume.body.volumeID, crypto.randomUUID()]],
      template: [[pool.name, 'no-such-pool']],
    };
  });

  describe("what is another key's", () => {
    it('has a row here for every route', () => {
      const served = Object.values(routersOf(one.server.api))
        .flat()
        .flatMap(({ stack }) => stack)
        .flatMap(({ methods, path }) =>
          methods.filter((each) => each !== 'HEAD').map((each) => `${each} ${path}`),
        );
      expect([...new Set(served)]).to.have.members(Object.keys(ROUTES));
    });

    async function answer(route, key, target) {
      const [method, path] = route.split(' ');
      const { query = '', body } = ROUTES[route].options(target);
      const headers = { 'x-request-id': 'same' };
      const reply = await one.call(method, path.replace(':id', target) + query, {
        key,
        body,
        headers,
      });
      const kept = [...reply.headers].filter(
        ([name]) => !['date', 'content-length'].includes(name),
      );
      return JSON.stringify([reply.status, kept, reply.body]).replaceAll(target.split(':')[0], 'X');
    }

    for (const [route, { kinds = [], lists }] of Object.entries(ROUTES)) {
      for (const kind of kinds) {
        it(`answers as a missing ${kind} does, at ${route}`, async () => {
          // Templates and volumes are their whole team's, and admins see every team's templates.
          const others = { template: [], volume: [KEY] }[kind] ?? [teammate.key, KEY];
          for (const key of [stranger.key, ...others]) {
            for (const [real, missing] of owned[kind]) {
              const seen = await answer(route, key, real);
              expect(seen)
                .to.equal(await answer(route, key, missing))
                .and.match(/^\[(404|200),/);
            }
          }
        });
      }
      if (!lists) continue;
      it(`is left out of ${route}`, async () => {
        const textFor = async ({ key }) =>
          JSON.stringify((await one.call(...route.split(' '), { key })).body);
        const marks = new RegExp([id, pool.name, team, 'private'].join('|'));
        expect(await textFor(owner)).to.match(marks);
        expect(await textFor(stranger)).not.to.match(marks);
      });
    }

    it('is untouched by all that', async () => {
      const { key } = owner;
      expect((await two.call('GET', `/sandboxes/${id}`, { key })).body.state).to.equal('running');
      expect((await one.call('GET', '/snapshots', { key })).body).to.have.length(2);
      expect((await one.call('GET', '/v2/sandboxes', { key: teammate.key })).body).to.eql([]);
    });
  });

  describe('and their keys', () => {
    it('are each served from their own pool, of pools with one name', async () => {
      const namespace = stranger.team.name;
      const namesake = await newPool(0, 'fine', { namespace, name: pool.name });
      await Promise.all([pool.full(), caughtUp(one)]);
      const { sandboxID } = (await one.create(namesake, {}, stranger)).body;
      expect((await sandboxById(sandboxID)).metadata.namespace).to.equal(namespace);
    });

    it('do not share idempotency keys', async () => {
      const headers = { 'idempotency-key': 'same' };
      const made = await Promise.all(
        [owner, teammate].map(({ key }) => one.create(pool, {}, { key, headers })),
      );
      expect(made.map(({ status }) => status)).to.eql([201, 201]);
      expect(made[0].body.sandboxID).not.to.equal(made[1].body.sandboxID);
    });

    it("have their key's ID as a label on each sandbox and its pod", async () => {
      expect((await sandboxById(id)).metadata.labels[LABEL.owner]).to.equal(owner.id);
      await until(async () => (await podOf(id)).metadata.labels[LABEL.owner] === owner.id);
    });

    it('are all listed for an admin, and one for its own key', async () => {
      const names = async (key) =>
        (await two.call('GET', '/teams', { key })).body.map(({ name, isDefault }) => [
          name,
          isDefault,
        ]);
      expect(await names(owner.key)).to.eql([[team, true]]);
      expect(await names(KEY)).to.have.deep.members([
        ['admin', true],
        [team, false],
        [stranger.team.name, false],
      ]);
    });

    it('make, rename and delete their own keys', async () => {
      const { key } = owner;
      const { body: made } = await one.call('POST', '/api-keys', { key, body: { name: 'ci' } });
      expect(made).to.deep.include({ team: owner.team, createdBy: { id: owner.id, email: '' } });
      const path = `/api-keys/${made.id}`;
      expect((await two.call('PATCH', path, { key, body: { name: 'cd' } })).body.name).to.equal(
        'cd',
      );
      expect((await two.call('DELETE', path, { key: teammate.key })).status).to.equal(204);
    });

    it('make no more than 100 keys by themselves, however many at once @long', async () => {
      const name = await createNamespace();
      const [{ key }] = await Promise.all(Array.from({ length: 98 }, () => one.newKey(name)));
      const made = await Promise.all([1, 2, 3, 4].map(() => make({}, key)));
      expect(made.map(({ status }) => status)).to.have.members([201, 201, 403, 403]);
    });

    it('may send their key as a bearer token, and name their own team', async () => {
      const headers = { authorization: `Bearer ${owner.key}`, 'x-team-id': owner.team.id };
      const { body } = await one.call('GET', '/teams', { key: '', headers });
      expect(body).to.eql([
        { teamID: owner.team.id, name: team, apiKey: owner.key, isDefault: true },
      ]);
      const stale = { key: owner.key, headers: { authorization: 'Bearer sk_e2b_00' } };
      expect((await one.call('GET', '/teams', stale)).body[0]).to.include({
        name: team,
        apiKey: '',
      });
    });

    it('may put the client ID after the ID of a sandbox', async () => {
      const { clientID } = (await asOwner('GET', `/sandboxes/${id}`)).body;
      expect(clientID).to.match(/^[0-9a-f]{8}$/);
      const long = `${id}-${clientID}`;
      expect((await asOwner('GET', `/sandboxes/${long}`)).body.sandboxID).to.equal(id);
      expect((await asOwner('POST', `/v2/sandboxes/${long}/connect`, {})).status).to.equal(200);
      expect((await asOwner('GET', `/snapshots?sandboxID=${long}`)).body).to.have.length(2);
    });

    it('get their key in the shape that SDKs check', async () => {
      const compatible = async (key) =>
        (await one.call('GET', '/api-keys/compatible', { key })).body.key;
      expect(await compatible(decodeKey(owner.key))).to.equal(owner.key);
      expect(await compatible(encodeKey(KEY))).to.equal(encodeKey(KEY));
    });

    const quota = quotaOf({ 'sandbox.count all': 1 });
    const asOwner = (method, path, body) => one.call(method, path, { key: owner.key, body });
    const make = (fields, key = KEY) =>
      one.call('POST', '/api-keys', { key, body: { name: 'a', ...fields } });
    for (const [what, status, message, call] of [
      ['a key for another team', 403, 'another team', () => make({ teamName: 'admin' }, owner.key)],
      [
        "another team's list",
        403,
        'another team',
        () => asOwner('GET', '/api-keys?teamName=admin'),
      ],
      [
        "deleting another team's key",
        403,
        'another team',
        () => asOwner('DELETE', `/api-keys/${stranger.id}`),
      ],
      ['a quota on a new key', 403, 'set a quota', () => make({ quota }, owner.key)],
      [
        "lifting one's own quota",
        403,
        'set a quota',
        () => asOwner('PATCH', `/api-keys/${owner.id}`, { quota: null }),
      ],
      [
        'a key from a key with a quota',
        403,
        'escape',
        async () => make({}, (await make({ teamName: team, quota })).body.key),
      ],
      [
        'deleting the admin key',
        403,
        'admin key',
        () => one.call('DELETE', `/api-keys/${ADMIN_KEY_ID}`),
      ],
      [
        'a team with no namespace',
        400,
        'no namespace "nobody"',
        () => make({ teamName: 'nobody' }),
      ],
      ['a team with "--"', 400, 'without "--"', () => make({ teamName: 'a--b' })],
      [
        'a team in capitals',
        400,
        'only lower-case letters',
        () => make({ teamName: 'INVALID_NAMESPACE' }),
      ],
      [
        "another team's ID in X-Team-ID",
        403,
        'X-Team-ID is not',
        () =>
          one.call('GET', '/sandboxes', {
            key: owner.key,
            headers: { 'x-team-id': stranger.team.id },
          }),
      ],
      [
        'a wrong bearer token',
        401,
        'Invalid API key',
        () =>
          one.call('GET', '/teams', { key: '', headers: { authorization: 'Bearer sk_e2b_00' } }),
      ],
      [
        'making an access token',
        501,
        'as a bearer token',
        () => asOwner('POST', '/access-tokens', { name: 'a' }),
      ],
      ['a path for a team', 400, 'must be a namespace', () => make({ teamName: '../default' })],
      ['an unknown field', 400, 'colour', () => make({ colour: 'red' })],
      ['a name of control characters', 400, 'one line', () => make({ name: '\x01' })],
      ['no name', 400, 'name', () => make({ name: '' })],
      [
        'a repeated limit',
        400,
        'at most once',
        () => make({ quota: { limits: [...quota.limits, ...quota.limits] } }),
      ],
      ['a negative limit', 400, 'limit', () => make({ quota: quotaOf({ 'limits.cpu all': -1 }) })],
      [
        "the services' own route",
        401,
        'services',
        () =>
          one.call(
            'POST',
            `/internal/resume?id=${id}&owner=${owner.id}&sentAtMs=${Date.now()}&keyVersion=1`,
          ),
      ],
    ]) {
      it(`are refused ${what}`, async () => {
        const reply = await call();
        expect(reply.status).to.equal(status);
        expect(reply.body.message).to.include(message);
      });
    }

    it('do not exist with auth off, where every caller is the admin', async () => {
      const open = await aManager({ ...(await newSystem()), AUTH: false });
      const { sandboxID } = (await open.create(pool, {}, { key: '' })).body;
      expect((await one.call('GET', `/sandboxes/${sandboxID}`)).status).to.equal(200);
      expect((await open.call('GET', '/api-keys')).status).to.equal(404);
      await open.stop();
    });
  });
});
