import { createHmac, hash, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { expect } from 'chai';
import { createConnection } from 'mysql2/promise';
import { ADMIN_KEY_ID, MYSQL_ENTRIES, NAMES } from '../../crds/names.ts';
import { randomName } from '../../services/domain/sandbox/id.ts';
import { decodeKey, encodeKey } from '../../services/manager/keys/api-key.ts';
import { reconcileDeletedKeys } from '../../services/manager/keys/inheritance.ts';
import { Mysql } from '../../services/manager/keys/mysql.ts';
import { SECRETS } from '../../services/platform/kube/resources.ts';
import { createNamespace, edit, kube } from '../support/cluster.ts';
import { rejection, until } from '../support/until.ts';
import { aManager, KEY, quotaOf, twoManagers } from './managers.ts';
import { mariadb, PASSWORD } from './servers.ts';
import { newSystem } from './system.ts';

const statusWith = async (manager, key) =>
  (await manager.call('GET', '/v2/sandboxes', { key })).status;
const QUOTA = quotaOf({ 'sandbox.count all': 3 });
const OLD = { id: randomUUID(), key: randomUUID(), team: { id: randomUUID(), name: 'default' } };

/** What holds of both stores. Each has the key `OLD` as OpenKruise left it. */
function behavesAsAKeyStore([one, two], dump) {
  it("takes OpenKruise's key, raw or encoded, with its team and its quota", async () => {
    for (const key of [OLD.key, encodeKey(OLD.key)]) {
      const { body } = await two.call('GET', '/api-keys', { key });
      expect(body.find(({ id }) => id === OLD.id)).to.deep.include({
        team: OLD.team,
        quota: QUOTA,
      });
    }
    expect((await one.newKey('default')).team).to.eql(OLD.team);
  });

  it('knows a new key on every replica at once, and keeps only its hash', async () => {
    two.kube.lagMs = 2000;
    const { key } = await one.newKey('default');
    expect(key).to.match(/^e2b_[0-9a-f]+$/);
    expect([await statusWith(two, key), await statusWith(two, decodeKey(key))]).to.eql([200, 200]);
    const stored = await dump();
    expect(stored).to.include(OLD.id);
    for (const secret of [key, decodeKey(key), OLD.key]) expect(stored).not.to.include(secret);
    for (const digest of stored.match(/(sha256:)?[0-9a-f]{64}/g))
      expect(await statusWith(one, digest)).to.equal(401);
    two.kube.lagMs = 0;
  });

  it("shows each key's mask, which follows a rotation, and which an older key learns", async () => {
    const maskOf = async ({ id }) =>
      (await two.call('GET', '/api-keys?teamName=default')).body.find((each) => each.id === id)
        .mask;
    const endsOf = (key) => ({
      prefix: 'e2b_',
      valueLength: key.length - 4,
      maskedValuePrefix: key.slice(4, 6),
      maskedValueSuffix: key.slice(-4),
    });
    const made = await one.newKey('default');
    expect([made.mask, await maskOf(made)]).to.eql([endsOf(made.key), endsOf(made.key)]);
    const rotated = (await rotate(one, made, { overlapSeconds: 600 })).body;
    await statusWith(two, made.key);
    expect([rotated.mask, await maskOf(made)]).to.eql([endsOf(rotated.key), endsOf(rotated.key)]);

    await statusWith(one, OLD.key);
    await until(async () => (await maskOf(OLD)).prefix);
    expect(await maskOf(OLD)).to.eql(endsOf(encodeKey(OLD.key)));
  });

  it('lets the keys of a team that shares find each other, new ones too', async () => {
    const team = await createNamespace();
    const first = await one.newKey(team);
    await one.call('PATCH', '/team/settings', { key: first.key, body: { sharing: true } });
    const teammates = async () => (await two.deps.keys.authenticate(first.key)).teammates;
    await until(teammates);
    const second = await one.newKey(team);
    await until(async () => (await teammates()).length > 0);
    expect(await teammates()).to.eql([second.id]);
  });

  it('stops a deleted key on every replica', async () => {
    const { id, key } = await one.newKey('default');
    expect([await statusWith(one, key), await statusWith(two, key)]).to.eql([200, 200]);
    expect((await one.call('DELETE', `/api-keys/${id}`)).status).to.equal(204);
    expect(await statusWith(one, key)).to.equal(401);
    await until(async () => (await statusWith(two, key)) === 401);
    expect((await two.call('DELETE', `/api-keys/${id}`)).status).to.equal(404);
  });

  const rotate = (manager, { id }, body, key = KEY) =>
    manager.call('POST', `/api-keys/${id}/rotate`, { body, key });
  const stops = (key) =>
    until(async () => (await statusWith(one, key)) === 401 && (await statusWith(two, key)) === 401);

  it('rotates a key, which keeps all but its secret, on every replica', async () => {
    const made = await one.newKey('default', { 'sandbox.count all': 3 });
    expect(await statusWith(two, made.key)).to.equal(200);
    two.kube.lagMs = 500;
    const { status, body } = await rotate(one, made, undefined, made.key);
    expect([status, { ...body, key: made.key, mask: made.mask }]).to.eql([201, made]);
    expect([await statusWith(one, made.key), await statusWith(two, body.key)]).to.eql([401, 200]);
    await stops(made.key);
    expect(await dump()).not.to.include(decodeKey(body.key));
  });

  it('takes old secrets until their overlap ends, or a rotation with none', async () => {
    const team = await createNamespace();
    const first = await one.newKey(team);
    const second = (await rotate(one, first, { overlapSeconds: 600 })).body;
    const third = (await rotate(two, first, { overlapSeconds: 600 }, first.key)).body;
    await one.call('PATCH', `/api-keys/${first.id}`, { body: { quota: QUOTA } });
    for (const { key } of [first, second, third]) {
      const { body } = await two.call('GET', '/api-keys', { key });
      expect(body.map(({ id, quota }) => [id, quota])).to.eql([[first.id, QUOTA]]);
    }
    const fourth = (await rotate(one, first, { overlapSeconds: 1 })).body;
    for (const { key } of [first, second, third]) await stops(key);

    const many = [1, 2, 3, 4, 5, 6].map((i) =>
      rotate([one, two][i % 2], first, { overlapSeconds: 600 }),
    );
    const statuses = (await Promise.all(many)).map(({ status }) => status);
    expect(statuses).to.have.members([201, 201, 201, 201, 201, 409]);
    const last = (await rotate(one, first, {})).body;
    await stops(fourth.key);

    await rotate(one, first, { overlapSeconds: 600 });
    await one.call('DELETE', `/api-keys/${first.id}`);
    await stops(last.key);
    expect((await rotate(two, first, {})).status).to.equal(404);
  });

  it("lets no key but an admin's rotate another, and nobody the admin key", async () => {
    const key = await one.newKey('default');
    const teammate = await one.newKey('default');
    const replies = [
      await rotate(one, key, {}, teammate.key),
      await rotate(one, await one.newKey(await createNamespace()), {}, key.key),
      await rotate(one, { id: ADMIN_KEY_ID }, {}),
      await rotate(one, key, { overlapSeconds: 31 * 86_400 }),
      await rotate(one, { id: '🔑' }, {}),
    ];
    expect(replies.map(({ status }) => status)).to.eql([403, 403, 403, 400, 404]);
    expect(await statusWith(one, key.key)).to.equal(200);
  });

  it('loses none of many changes at once, and keeps names as text', async () => {
    const team = await createNamespace();
    const on = (index) => [one, two][index % 2];
    const make = (count) =>
      Promise.all(Array.from({ length: count }, (_, i) => on(i).newKey(team)));
    const first = await make(20);
    const gone = first.slice(0, 10);
    const changed = first.slice(10);
    const body = { name: `'); DROP TABLE teams; -- ? \\ 名 🔑`, quota: QUOTA };
    const [added] = await Promise.all([
      make(10),
      ...gone.map(({ id }, i) => on(i).call('DELETE', `/api-keys/${id}`)),
      ...first.map(({ id }, i) => on(i + 1).call('PATCH', `/api-keys/${id}`, { body })),
    ]);
    const listed = (await two.call('GET', `/api-keys?teamName=${team}`)).body;
    expect(listed.map(({ id }) => id)).to.have.members([...changed, ...added].map(({ id }) => id));
    for (const { id } of changed)
      expect(listed.find((each) => each.id === id)).to.deep.include(body);
    expect(new Set(listed.map((each) => each.team.id)).size).to.equal(1);
  });
}

describe('keys in a Secret', () => {
  const upstreams = (fields) =>
    JSON.stringify({
      createdAt: '2026-05-07T08:00:00.123456789+08:00',
      name: 'old',
      createdBy: null,
      lastUsed: null,
      ...fields,
    });
  const entries = {
    [OLD.id]: upstreams({ ...OLD, quota: QUOTA }),
    [ADMIN_KEY_ID]: upstreams({ id: ADMIN_KEY_ID, key: 'the old admin key' }),
    [randomUUID()]: upstreams({ key: 'unreadable', quota: { limits: 'many' } }),
  };
  const managers = twoManagers(() => newSystem({ [NAMES.keyStore]: entries }));
  const [one] = managers;
  const secretOf = ({ env }) => kube.get(SECRETS, `${env.SYSTEM_NAMESPACE}/${NAMES.keyStore}`);
  const dump = async (manager = one) =>
    Object.values((await secretOf(manager)).data)
      .map(atob)
      .join();

  behavesAsAKeyStore(managers, dump);

  it('takes neither the admin key that OpenKruise stored, nor a key whose quota it cannot read', async () => {
    expect(await statusWith(one, 'the old admin key')).to.equal(401);
    expect(await statusWith(one, 'unreadable')).to.equal(401);
  });

  it('has a key that was hashed before masks were kept learn its own', async () => {
    const id = randomUUID();
    const secret = randomUUID();
    const key = `sha256:${hash('sha256', secret)}`;
    const data = { [id]: btoa(upstreams({ version: 1, key, team: OLD.team })) };
    await edit(SECRETS, await secretOf(one), { data });
    const suffix = async () =>
      (await one.call('GET', '/api-keys?teamName=default')).body.find((each) => each.id === id).mask
        .maskedValueSuffix;
    expect(await suffix()).to.equal('');
    await statusWith(one, secret);
    expect(await until(suffix)).to.equal(encodeKey(secret).slice(-4));
  });

  it('leaves plain keys as they are when it is told to', async () => {
    const system = await newSystem({ [NAMES.keyStore]: entries });
    const manager = await aManager({ ...system, KEEP_PLAIN_KEYS: true });
    expect(await statusWith(manager, OLD.key)).to.equal(200);
    expect(await dump(manager)).to.include(OLD.key);
    await manager.stop();
  });

  it('says when it is full, and loses nothing', async () => {
    const secret = await secretOf(one);
    const used = Object.values(secret.data).map(atob).join('').length;
    await edit(SECRETS, secret, { stringData: { filler: 'x'.repeat(2 ** 20 - used - 10) } });
    const { status, body } = await one.call('POST', '/api-keys', { body: { name: 'one more' } });
    expect([status, body.message]).to.eql([
      507,
      'The Secret e2b-key-store is full, at 1 MiB. Delete keys, or keep them in MySQL',
    ]);
    expect(await statusWith(one, OLD.key)).to.equal(200);
    expect((await one.call('DELETE', `/api-keys/${OLD.id}`)).status).to.equal(204);
  });
});

describe('keys in MariaDB', () => {
  const server = mariadb();
  const pepper = 'black';
  async function sql(text, values) {
    const login = { host: '127.0.0.1', port: server.port, user: 'sandbar', password: PASSWORD };
    const connection = await createConnection({ ...login, multipleStatements: true });
    return connection.query(text, values).finally(() => connection.end());
  }
  const settingsFor = async (database, entries) => ({
    ...(await newSystem({
      mysql: {
        [MYSQL_ENTRIES.dsn]: `sandbar:${PASSWORD}@tcp(127.0.0.1:${server.port})/${database}?parseTime=true\n`,
        [MYSQL_ENTRIES.pepper]: `${pepper}\r\n`,
        ...entries,
      },
    })),
    MYSQL_SECRET: 'mysql',
  });
  const hashOf = (key) => createHmac('sha256', pepper).update(key).digest('hex');
  const COMMON = `id BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY, uid VARCHAR(36) NOT NULL UNIQUE,
    created_at DATETIME(3), updated_at DATETIME(3), deleted_at DATETIME(3)`;
  const upstreams = (
    database,
    quotaColumn,
  ) => `CREATE DATABASE ${database} CHARSET utf8mb4; USE ${database};
    CREATE TABLE teams (${COMMON}, name VARCHAR(255) NOT NULL UNIQUE);
    CREATE TABLE team_api_keys (${COMMON}, name VARCHAR(255) NOT NULL, key_hash CHAR(64) NOT NULL UNIQUE,
      team_id BIGINT UNSIGNED NOT NULL, created_by_uid VARCHAR(36) ${quotaColumn});`;

  const managers = twoManagers(async () => {
    await sql(
      `${upstreams('old', ', quota JSON')} INSERT INTO teams (id, uid, name) VALUES (7, ?, ?);
       INSERT INTO team_api_keys (uid, name, key_hash, team_id, quota, created_at, deleted_at)
       VALUES (?, 'old', ?, 7, ?, NOW(), NULL), (UUID(), 'deleted', ?, 7, NULL, NOW(), NOW()),
       ('${ADMIN_KEY_ID}', 'admin', '${hashOf(KEY)}', 1, NULL, NOW(), NULL)`,
      [
        OLD.team.id,
        OLD.team.name,
        OLD.id,
        hashOf(OLD.key),
        JSON.stringify(QUOTA),
        hashOf('deleted'),
      ],
    );
    return settingsFor('old');
  });
  const [one, two] = managers;

  behavesAsAKeyStore(managers, async () =>
    JSON.stringify((await sql('SELECT * FROM old.team_api_keys'))[0]),
  );

  it('refuses a key that is marked as deleted', async () => {
    expect(await statusWith(one, 'deleted')).to.equal(401);
  });

  it('makes its tables, or the column that older ones lack, with replicas starting at once', async () => {
    await sql(`CREATE DATABASE fresh; ${upstreams('older', '')}`);
    for (const database of ['fresh', 'older']) {
      const settings = await settingsFor(database);
      const [a, b] = await Promise.all([aManager(settings), aManager(settings)]);
      const { key } = await a.newKey('default', { 'sandbox.count all': 3 });
      expect((await b.call('GET', '/api-keys', { key })).body[0].quota).to.eql(QUOTA);
      await Promise.all([a.stop(), b.stop()]);
    }
  });

  for (const [what, database, entries, message] of [
    ['no pepper', 'old', { [MYSQL_ENTRIES.pepper]: ' \n' }, 'has no E2B_KEY_HASH_PEPPER'],
    [
      'another pepper',
      'old',
      { [MYSQL_ENTRIES.pepper]: 'white' },
      'is not the pepper that the keys',
    ],
    ['a malformed DSN', 'old', { [MYSQL_ENTRIES.dsn]: 'mysql' }, 'DSN must look like'],
    ['no such database', 'missing', {}, 'ER_BAD_DB_ERROR'],
  ]) {
    it(`does not start with ${what}`, async () => {
      const error = await rejection(aManager(await settingsFor(database, entries)));
      expect(error.message).to.include(message);
    });
  }

  it('replaces connections that fall silent, as after a failover', async () => {
    const sockets = [];
    const relay = createServer((near) => {
      const far = connect(server.port, '127.0.0.1');
      sockets.push(
        near.on('error', () => {}),
        far.on('error', () => {}),
      );
      near.pipe(far).pipe(near);
    }).listen(0, '127.0.0.1');
    await once(relay, 'listening');
    const stop = new AbortController();
    const db = await Mysql.open(
      `sandbar:${PASSWORD}@tcp(127.0.0.1:${relay.address().port})/old`,
      stop.signal,
    );
    const many = (sql) => Promise.allSettled(Array.from({ length: 10 }, () => db.run(sql)));
    await many('SELECT SLEEP(0.1)');
    for (const socket of sockets) socket.unpipe();
    expect((await many('SELECT 1')).map(({ status }) => status)).to.eql(Array(10).fill('rejected'));
    expect(await db.run('SELECT 1 AS one')).to.eql([{ one: 1 }]);
    stop.abort();
    relay.close();
    for (const socket of sockets) socket.destroy();
  });

  it('serves known keys while the server hangs or is down, and all keys once it is back', async () => {
    const known = await one.newKey('default');
    const unused = await one.newKey('default');
    const statuses = new Set([await statusWith(one, known.key), await statusWith(two, known.key)]);
    let loading = true;
    const load = [one, two, one, two].map(async (manager) => {
      while (loading) statuses.add(await statusWith(manager, known.key));
    });
    const isRefused = async () => {
      const { status, headers, body } = await two.call('GET', '/v2/sandboxes', { key: unused.key });
      expect([status, headers.get('retry-after')]).to.eql([503, '1']);
      expect(body.message).to.include('MySQL');
    };
    try {
      server.signal('STOP');
      await until(async () => (await statusWith(one, randomName(9))) === 503);
      await server.crash();
      await isRefused();
      expect((await two.server.api.keys.get(known.id)).id).to.equal(known.id);
      expect(await statusWith(two, KEY)).to.equal(200);
      const { deps } = two;
      const { keys } = deps;
      expect((await rejection(reconcileDeletedKeys(keys, deps, Date.now()))).code).to.equal(
        'unavailable',
      );
      await server.start();
      await until(async () => (await statusWith(two, unused.key)) === 200);
    } finally {
      loading = false;
      await Promise.all(load);
    }
    expect([...statuses]).to.eql([200]);
    await one.call('DELETE', `/api-keys/${known.id}`);
    await until(async () => (await statusWith(two, known.key)) === 401);
  });
});
