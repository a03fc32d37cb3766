import { expect } from 'chai';
import { until } from '../support/until.ts';
import { aLifecycleController } from './lifecycle.ts';
import { aManager, caughtUp, simulatedPools } from './managers.ts';
import { agent } from './simulated-agent.ts';
import { newSystem } from './system.ts';

// The steps build on each other.
describe('the history under /team and /admin', () => {
  const newPool = simulatedPools();

  const manager = {};
  let pool, ours, theirs, source;
  before(async () => {
    Object.assign(manager, await aManager(await newSystem()));
    const { call, describeNode } = await agent.client();
    Object.assign(manager.deps.agents, { call, describeNode });
    pool = await (await newPool(2, 'fine', { pod: { terminationGracePeriodSeconds: 0 } })).full();
    ours = await manager.newKey(pool.metadata.namespace);
    theirs = await manager.newKey('default');
    // A route goes without a key's name sooner than wait for it.
    await until(async () => (await manager.deps.eventOwners.keysOf([ours.id]))(ours.id).owner.name);
  });
  aLifecycleController(manager);
  after(() => manager.stop());

  const call = (method, path, body, { key } = ours) => manager.call(method, path, { body, key });
  const get = async (path, caller) => (await call('GET', path, undefined, caller)).body;
  const asAdmin = async (path) => (await manager.call('GET', `/admin${path}`)).body;
  const typesOf = ({ items }) => items.map(({ type }) => type);
  const fork = async (id) =>
    (await call('POST', `/sandboxes/${id}/fork`, { timeout: 300 })).body[0].sandbox.sandboxID;

  it('lets a caller follow events, each once, and page back through them', async () => {
    let { follow } = await get('/team/events');
    await caughtUp(manager);
    source = (await manager.create(pool, { metadata: { job: '7' } }, { key: ours.key })).body
      .sandboxID;
    for (const timeout of [500, 600])
      await call('POST', `/sandboxes/${source}/timeout`, { timeout });
    const seen = [];
    await until(async () => {
      const page = await get(`/team/events?order=asc&limit=2&cursor=${follow}`);
      ({ follow } = page);
      return seen.push(...page.items) >= 3;
    });
    expect(typesOf({ items: seen })).to.eql(['created', 'updated', 'updated']);
    expect(seen[0]).to.deep.include({
      sandboxId: source,
      team: pool.metadata.namespace,
      owner: { id: ours.id, name: 'test' },
    });
    expect((await get(`/team/events?order=asc&cursor=${follow}`)).items).to.eql([]);

    const first = await asAdmin(`/events?team=${pool.metadata.namespace}&limit=2`);
    const second = await asAdmin(`/events?team=${pool.metadata.namespace}&cursor=${first.next}`);
    expect([...first.items, ...second.items]).to.eql(seen.toReversed());
    expect(second).not.to.have.property('next');
    expect(typesOf(await asAdmin(`/events?sandbox=${source}&type=created,killed`))).to.eql([
      'created',
    ]);
  });

  it('shows snapshots, clones and forks under ancestors that are gone', async () => {
    const child = await fork(source);
    const { snapshotID } = (await call('POST', `/sandboxes/${child}/snapshots`, { name: 'ready' }))
      .body;
    const clone = (await manager.create({ name: snapshotID }, {}, { key: ours.key })).body
      .sandboxID;
    const lineOf = ({ items }) => items.map(({ kind, state }) => `${state} ${kind}`);
    const whole = await get('/team/lineage?search=READY');
    const snapshot = whole.items[2];
    expect(whole.items.map(({ id, parent }) => [id, parent])).to.eql([
      [source, undefined],
      [child, source],
      [snapshot.id, child],
      [clone, snapshot.id],
    ]);
    expect(snapshot.snapshot).to.include({ name: 'ready', tag: 'default', isOwn: true });
    expect(
      (await asAdmin(`/lineage?team=${pool.metadata.namespace}`)).items[2].snapshot.isOwn,
    ).to.equal(false);

    await Promise.all([source, child].map((id) => call('DELETE', `/sandboxes/${id}`)));
    await call('DELETE', `/templates/${snapshot.id}:default`);
    const left = await until(async () => {
      const found = await get('/team/lineage');
      return found.items[0].end && found.items[1].end && found;
    });
    expect(lineOf(left)).to.eql([
      'ended sandbox',
      'ended sandbox',
      'deleted snapshot',
      'running sandbox',
    ]);
    expect((await get(`/team/sandboxes/${child}/events`)).sandbox.parent).to.equal(source);
  });

  it('tells whose an ended sandbox was, why it ended, and why its logs cannot be had', async () => {
    const { sandbox } = await asAdmin(`/sandboxes/${source}/events`);
    expect(sandbox).to.include({ id: source, team: pool.metadata.namespace, template: pool.name });
    expect([sandbox.metadata.job, sandbox.end.reason]).to.eql(['7', 'request']);
    const { items, state, missing } = await get(`/team/sandboxes/${source}/logs`);
    expect([items, state]).to.eql([[], 'ended']);
    expect(missing).to.include('no pod of it is on record');
    const { code, message } = await get(`/sandboxes/${source}/metrics`);
    expect(code).to.equal(404);
    expect(message).to.match(/It was killed.*metrics cannot be had/);
  });

  it('counts sandboxes and creates, and lists what failed', async () => {
    await manager.create({ name: 'unknown' }, {}, { key: ours.key });
    const { sandboxes, pools, creates, failures, nodes } = await get('/team/overview');
    expect(sandboxes).to.eql({ starting: 0, running: 1, paused: 0, ended: 0 });
    expect(pools.map(({ name, wanted }) => [name, wanted])).to.eql([[pool.name, 2]]);
    expect(creates).to.include({ succeeded: 2, failed: 1 });
    expect(creates.minutes).to.have.length(60);
    expect(failures).to.have.length(1);
    expect(failures[0]).to.include({ kind: 'create_failed', template: 'unknown', reason: '404' });
    expect(nodes).to.equal(undefined);
    expect((await asAdmin(`/overview?team=${pool.metadata.namespace}`)).creates).to.include({
      succeeded: 2,
      failed: 1,
    });
  });

  it('shows another team none of it', async () => {
    for (const route of ['events', 'logs', 'metrics']) {
      const path = `/sandboxes/${source}/${route}`;
      expect((await get(`/team${path}`, theirs)).message, route).to.equal(
        `Sandbox '${source}' was not found`,
      );
      expect((await asAdmin(`${path}?team=default`)).code, route).to.equal(404);
    }
    expect((await get(`/v2/sandboxes/${source}/logs`, theirs)).message).to.equal(
      `Sandbox '${source}' was not found`,
    );
    for (const route of [`events?sandbox=${source}`, 'events', 'lineage']) {
      expect((await get(`/team/${route}`, theirs)).items, route).to.eql([]);
    }
    const { sandboxes, pools, creates, failures } = await get('/team/overview', theirs);
    expect([sandboxes.running, creates.succeeded, creates.failed, failures]).to.eql([0, 0, 0, []]);
    expect(pools.map(({ namespace }) => namespace)).not.to.include(pool.metadata.namespace);
  });
});
