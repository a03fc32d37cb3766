import { expect } from 'chai';
import { SANDBOXES } from '../../services/domain/kinds.ts';
import { connectSandbox } from '../../services/manager/use-cases/pause.ts';
import { ignoring } from '../../services/platform/kube/errors.ts';
import { CONFIG_MAPS, keyOf } from '../../services/platform/kube/resources.ts';
import { edit, kube, sandboxById } from '../support/cluster.ts';
import { hasEvent } from '../support/sandboxes.ts';
import { rejection, until } from '../support/until.ts';
import { temporaryGateways } from './gateways.ts';
import { controllersManager } from './hooks.ts';
import { aManager, caughtUp, quotaOf, simulatedPools, twoManagers } from './managers.ts';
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

describe('quotas, on two replicas', () => {
  const managers = twoManagers();
  const [one, two] = managers;
  const newPool = simulatedPools();
  const newGateway = temporaryGateways();
  const resources = { limits: { cpu: '500m', memory: '1Gi' } };

  /** A team of its own, with a pool and these limits. */
  async function newTeam(limits) {
    const pool = await newPool(0, 'fine', { container: { image: 'fine', resources } });
    const name = pool.metadata.namespace;
    if (limits)
      await one.call('PATCH', `/admin/teams/${name}`, { body: { quota: quotaOf(limits) } });
    await Promise.all(managers.map(caughtUp));
    await two.deps.quotas.teams.refresh(name);
    return {
      name,
      pool,
      ledger: `${one.env.SYSTEM_NAMESPACE}/sandbar-quota-holds-${name}`,
      newKey: (own?) => one.newKey(name, own),
      create: (manager, { key }, fields?) => manager.create(pool, fields, { key }),
    };
  }
  const holdsOf = async ({ ledger }) =>
    JSON.parse((await kube.get(CONFIG_MAPS, ledger))?.data.holds ?? '[]');

  it("admit exactly a key's 10 of 100 creates, though their watches lag", async () => {
    const team = await newTeam();
    const key = await team.newKey({ 'sandbox.count all': 10 });
    for (const manager of managers) manager.kube.lagMs = 300;
    const replies = await burst(managers, team.pool, key, 100);
    expect(tally(replies)).to.eql({ 201: 10, 429: 90 });
    expect(await team.pool.sandboxes()).to.have.length(10);
    const { headers, body } = replies.find(({ status }) => status === 429);
    expect([headers.get('should-retry'), body.error_code, body.message]).to.eql([
      'false',
      'quota_exceeded',
      'You have reached the maximum number of concurrent sandboxes. Quota exceeded: sandbox.count over all sandboxes is limited to 10, with 10 in use and 1 more asked for',
    ]);
  });

  it("admit exactly a team's 12 among its keys, each within its own, and show that use", async () => {
    const team = await newTeam({ 'limits.cpu all': 6000 });
    const keys = [
      await team.newKey({ 'sandbox.count all': 2 }),
      await team.newKey(),
      await team.newKey(),
    ];
    for (const manager of managers) manager.kube.lagMs = 300;
    const replies = await Promise.all(keys.map((key) => burst(managers, team.pool, key, 20)));
    expect(tally(replies.flat())).to.eql({ 201: 12, 429: 48 });
    expect(await team.pool.sandboxes()).to.have.length(12);
    const made = replies.map((each) => tally(each)[201] ?? 0);
    expect(made[0]).to.be.at.most(2);
    expect((await team.create(two, keys[1])).body.message).to.equal(
      `You have reached the maximum number of concurrent sandboxes. Team quota exceeded for "${team.name}": limits.cpu over all sandboxes is limited to 6000m, with 6000m in use and 500m more asked for`,
    );

    await caughtUp(two);
    const { items } = (await two.call('GET', '/team/quotas', keys[0])).body;
    expect(items.map(({ team: name, limits }) => [name, limits])).to.eql([
      [team.name, [{ dimension: 'limits.cpu', scope: 'all', limit: 6000, used: 6000 }]],
    ]);
    expect(items[0].owners.map(({ id, used }) => [id, used.running['sandbox.count']])).to.eql(
      keys.map(({ id }, index) => [id, made[index]]),
    );
    expect(items[0].owners[0].limits).to.eql([
      { dimension: 'sandbox.count', scope: 'all', limit: 2, used: made[0] },
    ]);
  });

  it('know at once of a create and a kill through the other replica', async () => {
    const team = await newTeam({ 'sandbox.count all': 1 });
    const key = await team.newKey();
    two.kube.lagMs = 2000;
    const { sandboxID } = (await team.create(one, key)).body;
    expect((await team.create(two, key)).status).to.equal(429);

    one.kube.lagMs = 500;
    await two.call('DELETE', `/sandboxes/${sandboxID}`, key);
    expect((await team.create(one, key)).status).to.equal(201);
  });

  it('count a create that is under way, and free its room when it fails', async () => {
    const team = await newTeam({ 'sandbox.count all': 1 });
    const key = await team.newKey();
    const leave = new AbortController();
    const fields = { keys: { 'create-on-no-stock': false } };
    const waiting = one.create(team.pool, fields, { ...key, signal: leave.signal }).catch(() => {});
    await until(async () => (await holdsOf(team)).length === 1);
    expect((await team.create(two, key)).status).to.equal(429);
    leave.abort();
    await waiting;
    await until(async () => (await holdsOf(team)).length === 0);
    expect((await team.create(one, key, { keys: { image: 'missing' } })).status).to.equal(500);
    expect((await team.create(two, key)).status).to.equal(201);
  });

  it('renew the hold of a create that takes long @long', async () => {
    const team = await newTeam({ 'sandbox.count all': 1 });
    const leave = new AbortController();
    const options = { ...(await team.newKey()), signal: leave.signal };
    const fields = { keys: { 'create-on-no-stock': false } };
    const waiting = one.create(team.pool, fields, options).catch(() => {});
    const first = await until(async () => (await holdsOf(team))[0]);
    await until(async () => (await holdsOf(team))[0].untilMs > first.untilMs);
    leave.abort();
    await waiting;
  });

  it('free the room of a replica that died, and ignore holds from a backup', async () => {
    const team = await newTeam({ 'sandbox.count all': 2 });
    const key = await team.newKey();
    const { sandboxID } = (await team.create(one, key)).body;
    const leave = async (untilMs, more = {}) => {
      const hold = { id: 'x', claim: 'x', footprint: { 'sandbox.count': 1 }, untilMs };
      const data = { holds: JSON.stringify([hold]), ...more };
      await edit(CONFIG_MAPS, await kube.get(CONFIG_MAPS, team.ledger), { data });
    };
    await leave(Date.now() + 600_000);
    expect((await team.create(two, key)).status).to.equal(429);
    await leave(Date.now());
    expect((await team.create(two, key)).status).to.equal(201);

    await one.call('DELETE', `/sandboxes/${sandboxID}`, key);
    await leave(Date.now() + 600_000, { uid: 'of another cluster', floor: `${2 ** 50}` });
    expect((await team.create(two, key)).status).to.equal(201);
  });

  it("hold forks, resumes and wakes to the team's, a deleted key's sandboxes included", async () => {
    const team = await newTeam({ 'sandbox.count running': 1 });
    const gone = await team.newKey();
    const key = await team.newKey();
    const post = (id, verb) => two.call('POST', `/sandboxes/${id}/${verb}`, { ...key, body: {} });
    const asleep = (await team.create(two, key, { autoResume: { enabled: true } })).body.sandboxID;
    await post(asleep, 'pause');
    const left = (await team.create(one, gone)).body.sandboxID;
    await two.call('DELETE', `/api-keys/${gone.id}`);

    expect((await post(asleep, 'connect')).body.message).to.include('Team quota exceeded');
    expect((await post(left, 'fork')).body[0].error.message).to.include('Team quota exceeded');
    const { urlOf } = await newGateway(one.env, one.url);
    expect((await (await fetch(urlOf(asleep, 8000))).json()).message).to.include('its team has');
    await post(left, 'pause');
    expect(tally(await Promise.all([asleep, left].map((id) => post(id, 'connect'))))).to.eql({
      201: 1,
      429: 1,
    });
  });

  it("hold the warm pools of all its keys to the team's", async () => {
    const team = await newTeam({ 'sandbox.count all': 4 });
    const owner = await team.newKey();
    const other = await team.newKey();
    const { sandboxID } = (await team.create(one, owner)).body;
    await one.call('POST', `/sandboxes/${sandboxID}/snapshots`, {
      ...owner,
      body: { name: 'warm' },
    });
    const pool = (method, body?) => one.call(method, '/templates/warm/pool', { ...owner, body });
    expect((await pool('PUT', { size: 4 })).body.message).to.include('Team quota exceeded');
    await pool('PUT', { size: 3 });
    await until(async () => (await pool('GET')).body.ready === 3);
    await caughtUp(two);
    expect((await team.create(two, other)).body.message).to.include("3 in the team's warm pools");

    const quota = quotaOf({ 'sandbox.count all': 2 });
    await one.call('PATCH', `/admin/teams/${team.name}`, { body: { quota } });
    await until(async () => (await pool('GET')).body.ready === 1);
    expect((await pool('GET')).body.message).to.include(
      `the team "${team.name}" has room for 1 of 3`,
    );
  });

  it('cost a caller with none nothing, and are set only by an admin', async () => {
    const team = await newTeam();
    const key = await team.newKey();
    expect((await team.create(one, key)).status).to.equal(201);
    expect(await kube.get(CONFIG_MAPS, team.ledger)).to.equal(undefined);

    const body = { quota: quotaOf({ 'sandbox.count all': 1 }) };
    const replies = [
      await one.call('PATCH', '/team/settings', { ...key, body }),
      await one.call('PATCH', '/team/settings', { ...key, body: { quota: null } }),
      await one.call('PATCH', `/admin/teams/${team.name}`, { ...key, body }),
      await one.call('PATCH', '/admin/teams/admin', { body }),
      await one.call('PATCH', '/admin/teams/No..name', { body }),
      await one.call('PATCH', '/admin/teams/nowhere', { body }),
      await one.call('PATCH', `/admin/teams/${team.name}`, { body }),
    ];
    expect(replies.map(({ status }) => status)).to.eql([403, 403, 403, 400, 400, 404, 200]);
    const shown = { name: team.name, ...body, sharing: false };
    expect((await two.call('GET', '/team/settings', key)).body).to.eql(shown);
    expect((await two.call('GET', '/admin/teams')).body.items).to.deep.include(shown);
    expect((await team.create(two, key)).status).to.equal(429);
    await two.call('PATCH', `/admin/teams/${team.name}`, { body: { quota: null } });
    expect((await team.create(two, key)).status).to.equal(201);
  });
});

describe("a key's quotas", () => {
  const managers = twoManagers();
  const [one] = managers;
  const place = sizedPool(managers);
  const newGateway = temporaryGateways();
  const create = ({ key }, fields) => one.create(place.pool, fields, { key });
  const post = ({ key }, id, verb, body = {}) =>
    one.call('POST', `/sandboxes/${id}/${verb}`, { key, body });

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
