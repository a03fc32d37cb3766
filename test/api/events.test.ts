import { expect } from 'chai';
import { segmentBytes } from '../../services/controller/event-journal/compact.ts';
import { oomWarning } from '../../services/node-agent/limits/oom-kills.ts';
import { recordWarning } from '../../services/node-agent/sandbox-events.ts';
import { CONFIG_MAPS, NODES, PODS } from '../../services/platform/kube/resources.ts';
import { createNamespace, kube, podOf, sandboxById } from '../support/cluster.ts';
import { disrupt } from '../support/evict.ts';
import { until } from '../support/until.ts';
import { aLifecycleController } from './lifecycle.ts';
import { caughtUp, simulatedPools, twoManagers } from './managers.ts';
import { agent } from './simulated-agent.ts';

describe('lifecycle events', () => {
  const [one, two] = twoManagers();
  const controller = aLifecycleController(one);
  const newPool = simulatedPools();
  let pool;
  before(async () => {
    const container = { image: 'fine', resources: { limits: { cpu: '2', memory: '64Mi' } } };
    pool = await newPool(3, 'fine', { container });
    await Promise.all([one, two].map(caughtUp));
  });

  const create = async (fields, from = pool) => (await one.create(from, fields)).body.sandboxID;
  const kill = (id) => one.call('DELETE', `/sandboxes/${id}`);
  const post = (id, verb, body) => one.call('POST', `/sandboxes/${id}/${verb}`, { body });
  const read = async (path, options) =>
    (await two.call('GET', `/events/sandboxes${path}`, options)).body;
  const labels = (events) => events.map(({ eventLabel }) => eventLabel).join();
  const upTo = (label, id) =>
    until(async () => {
      const events = await read(`/${id}?orderAsc=true&limit=100`);
      return events.at(-1)?.eventLabel === label && events;
    });
  const endOf = async (id) => (await upTo('kill', id)).at(-1).eventData;

  it('tell an owner what an operator did, and only that @long', async () => {
    const own = await newPool(1);
    const owner = await one.newKey(own.metadata.namespace);
    await caughtUp(one);
    const id = (await one.create(own, {}, owner)).body.sandboxID;
    const acts = [
      ['POST', `/admin/sandboxes/${id}/pause`],
      ['POST', `/team/sandboxes/${id}/resume`, owner],
      ['POST', `/team/sandboxes/${id}/pause`, owner],
      ['DELETE', `/admin/sandboxes/${id}`],
    ];
    for (const act of acts) await one.call(...act);
    await until(async () => {
      const events = await read(
        `/${id}?orderAsc=true&types=sandbox.lifecycle.paused,sandbox.lifecycle.killed`,
        owner,
      );
      const told = events.map(({ eventData }) => eventData.pause_message ?? eventData.kill_message);
      return expect(told).to.eql(['An operator paused it', undefined, 'An operator killed it']);
    });
  });

  it('tell a whole life, to its owner alone', async () => {
    const id = await create({ metadata: { job: 'a"\n' } });
    await post(id, 'timeout', { timeout: 999 });
    const { endAt, startedAt } = (await one.call('GET', `/sandboxes/${id}`)).body;
    await post(id, 'pause');
    await post(id, 'connect', { timeout: 100 });
    await post(id, 'snapshots', {});
    await upTo('checkpoint', id);
    await kill(id);

    const events = await upTo('kill', id);
    expect(labels(events)).to.equal('create,update,pause,resume,update,checkpoint,kill');
    const [created, updated, paused, resumed, , , killed] = events;
    expect(created).to.include({
      version: 'v2',
      type: 'sandbox.lifecycle.created',
      timestamp: startedAt,
      sandboxId: id,
      sandboxTemplateId: pool.name,
      sandboxTeamId: (await one.call('GET', '/teams')).body[0].teamID,
    });
    expect(updated.eventData.set_timeout).to.equal(endAt.replace(/\.\d+/, ''));
    expect(paused.eventData.execution).to.include({ vcpu_count: 2, memory_mb: 64 });
    expect(paused.sandboxExecutionId).to.equal(created.sandboxExecutionId);
    expect(resumed.sandboxExecutionId).not.to.equal(created.sandboxExecutionId);
    expect(killed.eventData).to.nested.include({
      kill_reason: 'request',
      'sandbox_metadata.job': 'a"\n',
    });
    const stored = await kube.list(CONFIG_MAPS, { namespace: one.env.SYSTEM_NAMESPACE });
    expect(JSON.stringify(stored)).to.include(id).and.not.include('"job');

    expect(labels(await read('?offset=1&limit=2'))).to.equal('checkpoint,update');
    const types = 'types=sandbox.lifecycle.paused&types=sandbox.lifecycle.created';
    expect(labels(await read(`/${id}?${types}`))).to.equal('pause,create');
    for (const query of ['limit=101', 'offset=-1', 'orderAsc=maybe', 'types=born']) {
      expect(await read(`?${query}`))
        .to.include({ code: 400 })
        .and.property('message')
        .that.includes(query.split('=')[0]);
    }

    const missing = async (options) =>
      (await two.call('GET', `/sandboxes/${id}`, options)).body.message;
    expect(await missing()).to.equal(`Sandbox '${id}' was not found: it has ended. It was killed`);
    for (const team of ['admin', await createNamespace()]) {
      const { key } = await one.newKey(team);
      expect([await read('', { key }), await read(`/${id}`, { key })]).to.eql([[], []]);
      expect(await missing({ key })).to.equal(`Sandbox '${id}' was not found`);
    }
  });

  it("give a team's metrics, of all its keys and of no other team", async () => {
    const { namespace } = pool.metadata;
    const teams = [namespace, namespace, await createNamespace()];
    const [first, second, stranger] = await Promise.all(teams.map((team) => one.newKey(team)));
    const ask = ({ key }, path, { team } = first) =>
      two.call('GET', `/teams/${team.id}/metrics${path}`, { key });
    const call = ({ key }, method, path) => one.call(method, `/sandboxes/${path}`, { key });
    const createAs = async (owner) => (await one.create(pool, {}, owner)).body.sandboxID;
    const start = Math.floor(Date.now() / 1000);
    const ended = await createAs(first);
    const resumed = await createAs(second);
    await call(first, 'DELETE', ended);
    await call(second, 'POST', `${resumed}/pause`);
    await call(second, 'POST', `${resumed}/resume`);

    await until(async () => {
      const { body: samples } = await ask(first, `?start=${start}`);
      const starts = samples.reduce((sum, each) => sum + each.sandboxStartRate * 5, 0);
      expect(starts).to.be.closeTo(3, 0.01);
      const { body: most } = await ask(second, '/max?metric=concurrent_sandboxes');
      return expect(most.value).to.equal(2);
    });
    expect((await ask(first, '/max?metric=sandbox_start_rate')).body.value).to.be.within(0.2, 0.6);
    expect((await ask(first, `?start=0&end=${start - 1}`)).body).to.eql([]);
    expect((await ask(stranger, '', stranger)).body).to.eql([]);
    for (const path of ['', '/max?metric=concurrent_sandboxes'])
      expect((await ask(stranger, path)).status).to.equal(403);
    for (const path of ['?start=2&end=1', '?start=soon', '/max', '/max?metric=cpu'])
      expect((await ask(first, path)).status).to.equal(400);
    await call(second, 'DELETE', resumed);
  });

  it("tell once of each of a node agent's reports of kills for memory, also to a new leader", async () => {
    const report = async (id, count, lastAtMs) =>
      recordWarning(
        kube,
        await podOf(id),
        oomWarning({ count, lastAtMs, limitBytes: 64 * 2 ** 20 }),
      );
    const id = await create();
    await report(id, 9, Date.now() - 60_000);
    await report(id, 1, Date.now());
    const [, { eventData }] = await upTo('out_of_memory', id);
    expect(eventData.oom_message).to.match(/out of memory.* 64 MiB/);

    controller.kill();
    const unseen = await create();
    await report(id, 2, Date.now() + 30_000);
    await report(unseen, 3, Date.now());
    await controller.start();
    await upTo('out_of_memory', unseen);
    await Promise.all([id, unseen].map(kill));
    const counts = async (each) =>
      (await upTo('kill', each)).flatMap(({ eventData }) => eventData.oom_kills ?? []);
    expect([await counts(id), await counts(unseen)]).to.eql([[1, 2], [3]]);
  });

  it('tell a timeout, and a lost node from an eviction, after the Sandbox is gone', async () => {
    agent.fail('save', new Error('the store is down'));
    const onNode = async (status) => {
      const { metadata } = await kube.create(NODES, {
        metadata: { generateName: 'events-' },
        status: { conditions: [{ type: 'Ready', status }] },
      });
      const pinned = await newPool(0, 'fine', { pod: { nodeName: metadata.name } });
      await caughtUp(one);
      const id = await create({}, pinned);
      const pod = await podOf(id);
      await disrupt(pod, { gracePeriodSeconds: 2 });
      await upTo('kill', id);
      await kill(id);
      await kube.delete(PODS, pod, { evenIfChanged: true, gracePeriodSeconds: 0 });
      await kube.delete(NODES, { metadata }, { evenIfChanged: true });
      return id;
    };
    const ids = await Promise.all([create({ timeout: 1 }), onNode('Unknown'), onNode('True')]);
    const ends = await Promise.all(ids.map(endOf));
    expect(ends.map((end) => end.kill_reason)).to.eql(['timeout', 'node_lost', 'evicted']);
    for (const id of ids) {
      expect(await sandboxById(id)).to.equal(undefined);
      expect(labels(await read(`/${id}`))).to.equal('kill,create');
    }
    const { status, body } = await two.call('POST', `/sandboxes/${ids[1]}/connect`, {
      body: { timeout: 5 },
    });
    expect(status).to.equal(404);
    expect(body.message).to.include('it has ended. Its node was lost');
  });

  it('are all there, once, after the controller was dead for a whole life', async () => {
    const old = await create();
    const [first] = await upTo('create', old);
    controller.kill();
    const brief = await create();
    await post(brief, 'timeout', { timeout: 999 });
    await Promise.all([kill(brief), kill(old)]);
    await controller.start();
    expect(labels(await upTo('kill', brief))).to.equal('create,update,kill');
    const events = await upTo('kill', old);
    expect(labels(events)).to.equal('create,kill');
    expect(events[0]).to.eql(first);
  });

  it('are told from how things stand when the API server has forgotten the changes', async () => {
    const [gone, quiet] = await Promise.all([create(), create()]);
    await Promise.all([upTo('create', gone), upTo('create', quiet)]);
    controller.kill();
    const fresh = await create();
    await kill(gone);
    const { journal } = one.server.api.history;
    await until(() =>
      journal.write({ ...journal.head, position: '1' }).then(
        () => true,
        () => false,
      ),
    );
    await controller.start();
    expect(labels(await upTo('kill', gone))).to.equal('create,kill');
    expect(labels(await upTo('create', fresh))).to.equal('create');
    expect(labels(await read(`/${quiet}`))).to.equal('create');
  });

  it("are written in batches, and a busy key's push out only its own", async () => {
    const quiet = await one.newKey('admin');
    const { sandboxID } = (await one.create(pool, {}, quiet)).body;
    await one.call('DELETE', `/sandboxes/${sandboxID}`, quiet);
    await until(async () => (await read('', quiet)).length === 2);
    controller.kill();
    const id = await create({ metadata: { padding: 'x'.repeat(2850) } });
    for (let count = 0; count < 40; count++) await post(id, 'timeout', { timeout: 100 + count });
    await kill(id);

    const { journal } = one.server.api.history;
    let writes = 0;
    journal.onChange(() => writes++);
    await controller.start({ EVENTS_MAX_BYTES: 100_000 });
    await upTo('kill', id);
    const bytes = () => journal.segments.reduce((sum, each) => sum + segmentBytes(each), 0);
    await until(() => bytes() <= 100_000);
    expect(labels(await read(`/${id}?limit=100`))).to.match(/^kill(,update){15,25}$/);
    expect(labels(await read('', quiet))).to.equal('kill,create');
    expect(writes).to.be.below(15);
  });

  it('refuse an offset beyond the limit', async () => {
    const { status, body } = await one.call('GET', '/events/sandboxes?offset=10001');
    expect(`${status} ${body.message}`).to.match(/^400 offset.*10000/);
  });

  it('are stored once when the reply to their write is lost', async () => {
    const id = await create();
    await upTo('create', id);
    const replace = controller.kube.replace.bind(controller.kube);
    controller.kube.replace = async (resource, map) => {
      const written = await replace(resource, map);
      const lines = Object.values(map.data).join('').split('\n');
      if (!lines.some((line) => line.includes(id) && line.includes('"updated"'))) return written;
      controller.kube.replace = replace;
      throw new Error('The reply was lost');
    };
    await post(id, 'timeout', { timeout: 999 });
    await upTo('update', id);
    await kill(id);
    expect(labels(await upTo('kill', id))).to.equal('create,update,kill');
  });
});
