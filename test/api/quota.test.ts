import { expect } from 'chai';
import { Redis } from 'ioredis';
import { SANDBOXES } from '../../services/domain/kinds.ts';
import { connectSandbox } from '../../services/manager/use-cases/pause.ts';
import { ignoring } from '../../services/platform/kube/errors.ts';
import { keyOf } from '../../services/platform/kube/resources.ts';
import { edit, kube, sandboxById } from '../support/cluster.ts';
import { hasEvent } from '../support/sandboxes.ts';
import { rejection, until } from '../support/until.ts';
import { temporaryGateways } from './gateways.ts';
import { controllersManager } from './hooks.ts';
import { aManager, caughtUp, quotaOf, simulatedPools, twoManagers } from './managers.ts';
import { PASSWORD, valkey } from './servers.ts';
import { newSystem } from './system.ts';

const tally = (replies) =>
  replies.reduce((counts, { status }) => ({ ...counts, [status]: (counts[status] ?? 0) + 1 }), {});

const burst = (managers, pool, { key }, count) =>
  Promise.all(
    Array.from({ length: count }, (_, i) =>
      managers[i % managers.length].create(pool, {}, { key }),
    ),
  );

function sizedPool(managers) {
  const newPool = simulatedPools();
  const place = {};
  before(async () => {
    const resources = { limits: { cpu: '500m', memory: '1Gi' } };
    place.pool = await newPool(0, 'fine', { container: { image: 'fine', resources } });
    place.newKey = (limits) => managers[0].newKey(place.pool.metadata.namespace, limits);
    await Promise.all(managers.map(caughtUp));
  });
  return place;
}

/** As if a probe had told of a task before the sandbox was paused, and that were now due. */
async function scheduleTask(sandbox) {
  const { metadata, status } = await edit(SANDBOXES, sandbox, {
    spec: {
      runtimes: [{ name: 'agent-runtime' }],
      probes: [{ name: 'next', exec: { command: ['true'] } }],
      autoPausePolicy: { resume: { whenProbedScheduleTime: { probe: 'next', leadTime: '2h' } } },
    },
  });
  const told = {
    type: 'agents.kruise.io/next',
    status: 'True',
    reason: 'Succeeded',
    message: `${Math.ceil(Date.now() / 1000) + 3600}`,
    lastTransitionTime: new Date().toISOString(),
  };
  return until(async () => {
    const current = await kube.get(SANDBOXES, keyOf({ metadata }));
    const conditions = [...status.conditions, told];
    return kube
      .setStatus(SANDBOXES, current, { ...current.status, conditions })
      .catch(ignoring(409));
  });
}

describe('quotas, with Valkey', () => {
  const server = valkey();
  const managers = twoManagers(async () => ({
    ...(await newSystem({ valkey: { password: `${PASSWORD}\n` } })),
    REDIS_HOST: '127.0.0.1',
    REDIS_PORT: server.port,
    REDIS_DB: 3,
    REDIS_SECRET: 'valkey',
  }));
  const [one, two] = managers;
  const place = sizedPool(managers);
  const create = (manager, { key }, fields) => manager.create(place.pool, fields, { key });

  async function redis(...command) {
    const client = new Redis({ host: '127.0.0.1', port: server.port, password: PASSWORD, db: 3 });
    return client.call(...command).finally(() => client.disconnect());
  }

  /** Waits until both replicas write to it. A create for a pool with no stock leaves no sandbox. */
  const reconnected = () =>
    Promise.all(
      managers.map(async (manager) => {
        const key = await place.newKey({ 'sandbox.count all': 1 });
        await until(async () => {
          await create(manager, key, {
            keys: { 'create-on-no-stock': false, 'claim-timeout-seconds': 1 },
          });
          return redis('EXISTS', `sandbar:quota:1:${key.id}`);
        });
      }),
    );

  it('admit exactly 10 of 100 creates on two replicas whose watches lag', async () => {
    const key = await place.newKey({ 'sandbox.count all': 10 });
    for (const manager of managers) manager.kube.lagMs = 300;
    const replies = await burst(managers, place.pool, key, 100);
    expect(tally(replies)).to.eql({ 201: 10, 429: 90 });
    expect(await place.pool.sandboxes()).to.have.length(10);
    const { headers, body } = replies.find(({ status }) => status === 429);
    expect([headers.get('should-retry'), body.error_code, body.message]).to.eql([
      'false',
      'quota_exceeded',
      'You have reached the maximum number of concurrent sandboxes. Quota exceeded: sandbox.count over all sandboxes is limited to 10, with 10 in use and 1 more asked for',
    ]);
  });

  it('know at once of a create and a kill through the other replica, and repair a flush', async () => {
    const key = await place.newKey({ 'sandbox.count all': 1 });
    two.kube.lagMs = 2000;
    const { sandboxID } = (await create(one, key)).body;
    expect((await create(two, key)).status).to.equal(429);
    await redis('FLUSHALL');
    expect((await create(two, key)).status).to.equal(429);

    await two.call('DELETE', `/sandboxes/${sandboxID}`, key);
    one.kube.lagMs = 500;
    expect((await create(one, key)).status).to.equal(201);
  });

  it('free the room of a create that fails, and of a replica that died', async () => {
    const key = await place.newKey({ 'sandbox.count all': 1 });
    expect((await create(one, key, { keys: { image: 'missing' } })).status).to.equal(500);
    const footprint = { 'sandbox.count': 1 };
    const left = (untilMs) =>
      redis(
        'HSET',
        `sandbar:quota:1:${key.id}`,
        'x',
        JSON.stringify({ id: 'x', claim: 'x', footprint, untilMs }),
      );
    await left(Date.now() + 60_000);
    expect((await create(two, key)).status).to.equal(429);
    await left(Date.now());
    expect((await create(two, key)).status).to.equal(201);
  });

  it('get back the hold of a create that is under way after a restart, and drop the page of another cluster', async () => {
    const key = await place.newKey({ 'sandbox.count all': 1 });
    const leave = new AbortController();
    const page = `sandbar:quota:1:${key.id}`;
    await redis('HSET', page, 'floor', `${2 ** 50}`);
    const keys = { 'create-on-no-stock': false };
    const waiting = one
      .create(place.pool, { keys }, { key: key.key, signal: leave.signal })
      .catch(() => {});
    const isHeld = async () => `${await redis('HVALS', page)}`.includes('footprint');
    await until(isHeld);
    await server.crash();
    await server.start();
    await Promise.all([until(isHeld), reconnected()]);
    expect((await create(two, key)).status).to.equal(429);
    leave.abort();
    await waiting;
    await until(async () => (await create(two, key)).status === 201);
  });

  it('hold within a replica while it hangs or is down, and are exact again once it is back', async () => {
    const key = await place.newKey({ 'sandbox.count all': 3 });
    server.signal('STOP');
    expect(tally(await burst([one], place.pool, key, 10))).to.eql({ 201: 3, 429: 7 });

    const statuses = new Set();
    let loading = true;
    const load = managers.map(async (manager) => {
      while (loading) statuses.add((await create(manager, key)).status);
    });
    try {
      await server.crash();
      await server.start();
      await reconnected();
    } finally {
      loading = false;
      await Promise.all(load);
    }
    expect([...statuses]).to.eql([429]);

    await one.call('PATCH', `/api-keys/${key.id}`, {
      body: { quota: quotaOf({ 'sandbox.count all': 6 }) },
    });
    await two.call('GET', '/teams');
    for (const manager of managers) manager.kube.lagMs = 300;
    expect(tally(await burst(managers, place.pool, key, 30))).to.eql({ 201: 3, 429: 27 });
  });
});

describe('quotas, without Redis', () => {
  const managers = twoManagers();
  const [one, two] = managers;
  const place = sizedPool(managers);
  const newGateway = temporaryGateways();
  const create = ({ key }, fields) => one.create(place.pool, fields, { key });
  const post = ({ key }, id, verb, body = {}) =>
    one.call('POST', `/sandboxes/${id}/${verb}`, { key, body });

  it('are exact within a replica, and hold on another once its cache has caught up', async () => {
    const key = await place.newKey({ 'sandbox.count all': 3 });
    expect(tally(await burst([one], place.pool, key, 20))).to.eql({ 201: 3, 429: 17 });
    await caughtUp(two);
    expect(tally(await burst([two], place.pool, key, 5))).to.eql({ 429: 5 });
  });

  it('count CPU and memory as the create changes them', async () => {
    const key = await place.newKey({ 'limits.cpu all': 1500, 'limits.memory all': 3072 });
    expect((await create(key, { keys: { 'cpu-limit': '1' } })).status).to.equal(201);
    const refusal = async (keys) => (await create(key, { keys })).body.message;
    expect(await refusal({ 'cpu-limit': '501m' })).to.include(
      '1500m, with 1000m in use and 501m more',
    );
    expect(await refusal({ 'memory-limit': '3Gi' })).to.include('3072Mi, with 1024Mi in use');
    expect(await refusal({ 'reserve-failed-sandbox': true })).to.include('cannot reserve failed');
    expect((await create(key)).status).to.equal(201);
  });

  it('cover forks and clones, and can be lifted by an admin', async () => {
    const key = await place.newKey({ 'sandbox.count all': 2 });
    const { sandboxID } = (await create(key)).body;
    const forks = (await post(key, sandboxID, 'fork', { count: 3 })).body;
    expect(forks.map(({ error }) => error?.code)).to.have.members([undefined, 429, 429]);
    const { snapshotID } = (await post(key, sandboxID, 'snapshots')).body;
    expect((await create(key, { templateID: snapshotID })).status).to.equal(429);
    await one.call('PATCH', `/api-keys/${key.id}`, { body: { quota: null } });
    expect((await create(key, { templateID: snapshotID })).status).to.equal(201);
  });

  describe('over running sandboxes', () => {
    let key, asleep, awake;
    beforeEach(async () => {
      key = await place.newKey({ 'sandbox.count running': 1 });
      asleep = (await create(key, { autoResume: { enabled: true } })).body.sandboxID;
      await post(key, asleep, 'pause');
      awake = (await create(key)).body.sandboxID;
    });
    const isPaused = async (id) => (await sandboxById(id)).spec.paused;

    it('cover connect and resume', async () => {
      for (const verb of ['connect', 'resume'])
        expect((await post(key, asleep, verb)).status).to.equal(429);
      expect((await post(key, awake, 'connect')).status).to.equal(200);
      await post(key, awake, 'pause');
      const both = await Promise.all([asleep, awake].map((id) => post(key, id, 'connect')));
      expect(tally(both)).to.eql({ 201: 1, 429: 1 });
    });

    it('cover a connect whose caller hangs up at once', async () => {
      await post(key, awake, 'pause');
      const caller = await one.deps.keys.get(key.id);
      const request = { timeoutMs: 60_000, memory: true, waitMs: 55_000 };
      await rejection(connectSandbox(one.deps, caller, asleep, request, AbortSignal.abort()));
      expect((await post(key, awake, 'connect')).status).to.equal(429);
      await until(async () => !(await isPaused(asleep)));
    });

    it('outlive their key, for all but a teammate that has none', async () => {
      const { urlOf } = await newGateway(one.env, one.url);
      const limited = await place.newKey({ 'sandbox.count running': 5 });
      const unlimited = await place.newKey({});
      expect((await one.call('DELETE', `/api-keys/${unlimited.id}`, limited)).status).to.equal(403);
      await one.call('DELETE', `/api-keys/${key.id}`, key);
      const connect = async (by, id) =>
        (await one.call('POST', `/sandboxes/${id}/connect`, { key: by.key, body: {} })).status;

      expect((await fetch(urlOf(asleep, 8000))).status).to.equal(429);
      expect(await connect(limited, asleep)).to.equal(429);
      await one.call('POST', `/sandboxes/${awake}/pause`, { key: limited.key, body: {} });
      await fetch(urlOf(asleep, 8000));
      expect(await isPaused(asleep)).to.equal(false);
      expect([await connect(limited, awake), await connect(unlimited, awake)]).to.eql([429, 201]);
    });

    it('cover waking on traffic', async () => {
      const { urlOf } = await newGateway(one.env, one.url);
      const refused = await fetch(urlOf(asleep, 8000));
      expect([refused.status, (await refused.json()).message]).to.eql([
        429,
        'The sandbox is paused, and its owner has reached the maximum number of concurrent sandboxes that its quota has room for',
      ]);
      expect(await isPaused(asleep)).to.equal(true);
      await one.call('DELETE', `/sandboxes/${awake}`, key);
      expect((await (await fetch(urlOf(asleep, 8000))).json()).message).to.include(
        'port is not open',
      );
    });

    it('cover waking for a scheduled task', async () => {
      controllersManager.url = one.url;
      const sandbox = await scheduleTask(await sandboxById(asleep));
      expect((await hasEvent(sandbox, 'AutoResumeRefused')).message).to.include('limited to 1');
      expect(await isPaused(asleep)).to.equal(true);
      await one.call('DELETE', `/sandboxes/${awake}`, key);
      await edit(SANDBOXES, sandbox, { metadata: { labels: { look: 'again' } } });
      await hasEvent(sandbox, 'AutoResumed');
      expect(await isPaused(asleep)).to.equal(false);
    });
  });
});

describe('a manager under a burst', () => {
  const newPool = simulatedPools();
  let manager, pools, keys;
  before(async () => {
    pools = [await newPool(0), await newPool(0)];
    manager = await aManager({
      ...(await newSystem()),
      MAX_CREATE_QPS: 2,
      MAX_REQUESTS_PER_KEY: 40,
    });
    keys = await Promise.all(pools.map(({ metadata }) => manager.newKey(metadata.namespace)));
  });
  after(() => manager.stop());

  it("refuses what is over the key's bound, and serves another key ahead of the rest", async () => {
    const leave = new AbortController();
    const ended = [];
    const flood = Array.from({ length: 45 }, () =>
      manager.create(pools[0], {}, { key: keys[0].key, signal: leave.signal }).then(
        (reply) => ended.push(reply),
        () => {},
      ),
    );
    const { headers, body } = await until(() => ended.find(({ status }) => status === 429));
    expect([headers.get('retry-after'), body.message]).to.eql([
      '1',
      'This key has 40 requests under way. Try again',
    ]);
    expect((await manager.create(pools[1], {}, keys[1])).status).to.equal(201);
    expect(tally(ended)[201]).to.be.below(30);

    const keysOfLate = { 'claim-timeout-seconds': 1 };
    const late = await until(() =>
      manager
        .create(pools[0], { keys: keysOfLate }, keys[0])
        .then((reply) => !reply.body.message.includes('under way') && reply),
    );
    expect([late.status, late.body.message]).to.eql([
      429,
      'Too many sandboxes are waiting to be started. Try again',
    ]);
    leave.abort();
    await Promise.all(flood);
  });
});
