import { mkdtemp } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect } from 'chai';
import { segmentBytes } from '../../services/controller/event-journal/compact.ts';
import { ReadingsBudget } from '../../services/controller/event-journal/readings-budget.ts';
import { ReadingsCollector } from '../../services/controller/event-journal/readings-collector.ts';
import {
  ARCHIVE_INDEX,
  archiveFolderOf,
  CREATES_FOLDER,
} from '../../services/domain/events/archive.ts';
import { EventHistory } from '../../services/domain/events/history.ts';
import { dependentsAmong, findStranded } from '../../services/domain/saved-state/dependents.ts';
import { StateStore } from '../../services/domain/saved-state/store.ts';
import { ReadingsSpool } from '../../services/node-agent/readings/spool.ts';
import { Keyring } from '../../services/platform/crypto/keyring.ts';
import { DAY_MS } from '../../services/platform/duration.ts';
import { CONFIG_MAPS, SECRETS } from '../../services/platform/kube/resources.ts';
import { packReadings } from '../../services/protocol/runtime/readings.ts';
import { kube } from '../support/cluster.ts';
import { receivers } from '../support/receivers.ts';
import { rejection, until } from '../support/until.ts';
import { aLifecycleController } from './lifecycle.ts';
import { caughtUp, simulatedPools, twoManagers } from './managers.ts';
import { seaweed } from './seaweed.ts';
import { newSystem } from './system.ts';

const JOURNAL_BYTES = 100_000;
const UPDATES = 60;
const WHOLE_LIFE = ['create', ...Array(UPDATES).fill('update'), 'kill'];

// The steps build on each other.
describe('lifecycle events that the journal has no room for @long', () => {
  const server = seaweed();
  const [one, two] = twoManagers(async () => {
    const { SYSTEM_NAMESPACE, ...store } = await server.newInstall({ STORE_IS_BOUND: false });
    const { data } = await kube.get(SECRETS, `${SYSTEM_NAMESPACE}/store`);
    const keys = Object.entries(data).map(([name, value]) => [name, atob(value)]);
    const system = await newSystem({ store: Object.fromEntries(keys) });
    return { ...system, ...store, WEBHOOK_RANGES: ['127.0.0.1/32'] };
  });
  const controller = aLifecycleController(one, { EVENTS_MAX_BYTES: JOURNAL_BYTES });
  const newPool = simulatedPools();
  const newReceiver = receivers();
  const read = async (path) => (await two.call('GET', `/events/sandboxes${path}`)).body;
  const labelsOf = (events) => events.map(({ eventLabel }) => eventLabel);
  const index = () => kube.get(CONFIG_MAPS, `${one.env.SYSTEM_NAMESPACE}/${ARCHIVE_INDEX}`);
  let id;

  it('are still sent to a webhook that is behind', async () => {
    const pool = await newPool(1, 'fine', {
      pod: { nodeName: 'far', terminationGracePeriodSeconds: 0 },
    });
    await Promise.all([one, two].map(caughtUp));
    let isUp = false;
    const receiver = await newReceiver((response) => isUp && response.end());
    const events = ['sandbox.lifecycle.created'];
    const body = { name: 'late', url: receiver.url, events, signatureSecret: 'secret' };
    const hook = (await one.call('POST', '/events/webhooks', { body })).body;

    controller.kill();
    id = (await one.create(pool, { metadata: { padding: 'x'.repeat(2850) } })).body.sandboxID;
    for (let count = 0; count < UPDATES; count++) {
      await one.call('POST', `/sandboxes/${id}/timeout`, { body: { timeout: 100 + count } });
    }
    await one.call('DELETE', `/sandboxes/${id}`);
    await controller.start();
    const { journal } = two.server.api.history;
    await until(async () => (await index())?.data);
    await until(
      () => journal.segments.reduce((sum, each) => sum + segmentBytes(each), 0) <= JOURNAL_BYTES,
    );

    controller.kill();
    isUp = true;
    await controller.start();
    const path = `/events/webhooks/${hook.id}/deliveries?deliveryStatus=success`;
    await until(async () => (await two.call('GET', path)).body.data.length === 1);
  });

  it('are read in order, in pages and by sandbox, from the store', async () => {
    const all = await read('?limit=100&orderAsc=true');
    expect(labelsOf(all)).to.eql(WHOLE_LIFE);
    expect(await read(`/${id}?limit=100`)).to.eql(all.toReversed());
    expect(await read('?offset=55&limit=5')).to.eql(all.toReversed().slice(55, 60));
    expect(await read('?types=sandbox.lifecycle.created')).to.eql([all[0]]);
    expect(await read('/another')).to.eql([]);
  });

  it("are found for an admin by a sandbox's ID, with no search of the batches", async () => {
    const { archive } = two.server.api.history;
    const { items, sandbox } = (await two.call('GET', `/admin/sandboxes/${id}/events`)).body;
    expect(items).to.have.length(WHOLE_LIFE.length);
    expect(sandbox.end.reason).to.equal('request');
    expect(await archive.batchesWith(id)).to.have.deep.members(
      await archive.batches(archive.folders[0]),
    );
    expect(await archive.batchesWith('another')).to.eql([]);
  });

  it('are found too if an earlier release archived them, before and after they are indexed', async () => {
    const { archive } = two.server.api.history;
    const { bucket } = new StateStore(kube, one.env);
    controller.kill();
    await bucket.delete(`${archiveFolderOf(await index())}sandboxes/v1-`);
    await kube.patch(CONFIG_MAPS, await index(), {
      metadata: { annotations: { 'sandbar.dev/located-at': null } },
    });
    await until(async () => (await archive.batchesWith(id)) === undefined);
    expect(labelsOf(await read(`/${id}?limit=100&orderAsc=true`))).to.eql(WHOLE_LIFE);
    await archive.deleteExpired(Date.now());
    expect(await archive.batchesWith(id)).to.have.length.above(0);
    expect(labelsOf(await read(`/${id}?limit=100&orderAsc=true`))).to.eql(WHOLE_LIFE);
  });

  it("have their sandbox's last logs beside them, which its node drops only once they are stored", async () => {
    const { agents, pods, history } = one.server.api;
    const [
      {
        sandbox: { pod },
      },
    ] = await history.find(history.folders, { sandboxId: id }, 1);
    const entry = {
      timestamp: new Date().toISOString(),
      level: 'info',
      message: 'last words',
      fields: {},
    };
    const logs = Buffer.from(`half a line"}\n${JSON.stringify(entry)}\n{"level":7}\n`);
    const spool = await ReadingsSpool.open(await mkdtemp(join(tmpdir(), 'spool-')));
    await spool.add(pod.uid, await packReadings({ logs, metrics: Buffer.alloc(0) }), Date.now());
    Object.assign(agents, {
      nodes: () => [pod.node],
      callNode: (_node, _verb, { stored }) => spool.collect(stored),
    });
    const { missing } = (await two.call('GET', `/admin/sandboxes/${id}/logs`)).body;
    expect(missing).to.include(`no agent answers on node ${pod.node}`);

    const { archive, readings } = history;
    const budget = new ReadingsBudget({ perTeam: 2 ** 30, byTeam: {} }, 7);
    const collector = new ReadingsCollector(
      { agents, pods, archive, readings, budget, keepDays: 7 },
      new AbortController().signal,
    );
    readings.add = () => Promise.reject(new Error('away'));
    for (let round = 0; round < 2; round++) await rejection(collector.round(Date.now()));
    delete readings.add;
    for (let round = 0; round < 2; round++) await collector.round(Date.now());
    expect(await spool.get(pod.uid)).to.equal(undefined);
    expect((await two.call('GET', `/v2/sandboxes/${id}/logs`)).body.logs).to.eql([entry]);
  });

  it("have one replica's creates beside them, for the other's overview", async () => {
    const createsOn = async (manager) =>
      (await manager.call('GET', '/admin/overview')).body.creates;
    const { p50Ms } = await createsOn(one);
    await until(async () => (await createsOn(two)).succeeded === 1);
    expect(await createsOn(two))
      .to.include({ p50Ms })
      .and.not.to.have.property('missing');
  });

  it('are left out once their master key is retired, and the newer ones are still read', async () => {
    const stop = new AbortController();
    const keyring = new Keyring({ v2: Buffer.alloc(32, 2) });
    const history = await EventHistory.watch(kube, keyring, one.env, stop.signal);
    const folders = Object.keys((await index()).data);
    const events = await history.find(folders, {}, 100).finally(() => stop.abort());
    expect(events.length).to.be.within(1, WHOLE_LIFE.length - 1);
  });

  it('stand in the way of a change to a store that lacks them', async () => {
    const dependents = dependentsAmong([], [], await index());
    const strandedIn = (more) =>
      findStranded(new StateStore(kube, { ...one.env, ...more }), dependents);
    expect(await strandedIn({})).to.eql([]);
    const other = { STORE_PREFIX: 'other/' };
    const { bucket } = new StateStore(kube, { ...one.env, ...other });
    const sheet = `${archiveFolderOf(await index())}${CREATES_FOLDER}/1-replica`;
    await bucket.put(sheet, Buffer.from('counts'));
    expect(await strandedIn(other).finally(() => bucket.delete(sheet))).to.have.length(1);
  });

  it('are sealed there, and deleted when they expire', async () => {
    const { bucket } = new StateStore(kube, one.env);
    const names = async () => {
      const found = [];
      for await (const { name } of bucket.list('events.')) found.push(`events.${name}`);
      return found;
    };
    const { archive, readings } = one.server.api.history;
    async function deleteAfter(days) {
      const now = Date.now() + days * DAY_MS;
      await archive.deleteExpired(now);
      await readings.deleteExpired(now);
      await archive.expiringFolder(CREATES_FOLDER).deleteExpired(now);
    }
    await deleteAfter(6);
    const batches = (await names()).filter((name) => !name.includes('/v1-'));
    expect(batches.filter((name) => name.includes('/readings-v1/'))).to.have.length(1);
    expect(batches).to.have.length.above(1);
    for (const name of batches) expect(`${await bucket.get(name)}`, name).to.match(/^1\.[\w+/=]+$/);
    await deleteAfter(7);
    expect(await names()).to.eql([]);
    expect((await index()).data ?? {}).to.eql({});
  });
});
