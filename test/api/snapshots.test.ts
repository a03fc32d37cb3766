import { expect } from 'chai';
import { ANNOTATION, LABEL, STATE_ANNOTATION } from '../../crds/labels.ts';
import { CHECKPOINTS, SANDBOX_TEMPLATES } from '../../services/domain/kinds.ts';
import { DomainError } from '../../services/platform/errors.ts';
import { KubeError } from '../../services/platform/kube/errors.ts';
import { controllerOf, keyOf } from '../../services/platform/kube/resources.ts';
import { edit, kube, sandboxById } from '../support/cluster.ts';
import { until } from '../support/until.ts';
import { caughtUp, simulatedPools, twoManagers } from './managers.ts';
import { agent, silence } from './simulated-agent.ts';

describe('E2B snapshots', () => {
  const [one, two] = twoManagers();
  const newPool = simulatedPools();
  let pool, source;
  before(async () => {
    pool = await newPool(0);
    await Promise.all([one, two].map(caughtUp));
    source = await create();
  });

  const create = async (fields) => (await one.create(pool, fields)).body.sandboxID;
  const clone = (name, fields) => two.create({ name }, fields);
  const headersOf = (options = {}) =>
    Object.fromEntries(Object.entries(options).map(([k, v]) => [`x-e2b-kruise-snapshot-${k}`, v]));
  const take = (id, body, options) =>
    one.call('POST', `/sandboxes/${id}/snapshots`, { body, headers: headersOf(options) });
  const listed = async (query) =>
    (await one.call('GET', `/snapshots?${query}`)).body.map(({ snapshotID }) => snapshotID);
  const checkpointsOf = async (id) => {
    const { items } = await kube.list(CHECKPOINTS, { namespace: pool.metadata.namespace });
    return items.filter(({ metadata }) => metadata.annotations[ANNOTATION.sandboxId] === id);
  };
  async function buildFrom(fromTemplate) {
    const { body } = await one.call('POST', '/v3/templates', {
      body: { name: `on-${fromTemplate}` },
    });
    const path = `/v2/templates/${body.templateID}/builds/${body.buildID}`;
    return one.call('POST', path, { body: { fromTemplate } });
  }
  const leavesNone = (id) => until(async () => (await checkpointsOf(id)).length === 0);

  it('never lose their name quietly, to a pool or to a Checkpoint that copies their labels', async () => {
    const { body } = await take(source, { name: 'contested' }, { ttl: '.5h' });
    const isIt = ({ metadata }) => metadata.labels[LABEL.snapshot] === 'contested';
    const real = (await checkpointsOf(source)).find(isIt);
    const { namespace, labels, annotations } = real.metadata;
    const record = { ...JSON.parse(annotations[ANNOTATION.snapshot]), takenAtMs: 2 ** 42 };
    const forged = await kube.create(CHECKPOINTS, {
      metadata: {
        namespace,
        name: 'forged',
        labels: { ...labels, [LABEL.checkpointId]: undefined },
        annotations: { [ANNOTATION.snapshot]: JSON.stringify(record) },
      },
      spec: real.spec,
    });
    await until(
      async () => (await kube.get(CHECKPOINTS, keyOf(forged))).status?.phase === 'Succeeded',
    );
    await newPool(0, 'fine', { name: 'contested' });
    await Promise.all([one, two].map(caughtUp));

    const made = await sandboxById((await clone(body.snapshotID)).body.sandboxID);
    expect(made.status.restoredFrom).to.eql(real.status.savedState);
    for (const ambiguous of [await clone('contested'), await buildFrom('contested')]) {
      expect(ambiguous.status).to.equal(409);
      expect(ambiguous.body.message).to.include(real.status.checkpointId);
    }
    for (const each of [real, forged])
      await kube.delete(CHECKPOINTS, each, { evenIfChanged: true });
    await leavesNone(source);
  });

  it('outlive their sandbox, and start clones through a replica that has not seen them', async () => {
    const id = await create({ metadata: { 'label:team': 'red' }, autoResume: { enabled: true } });
    two.kube.lagMs = 100;
    const { status, body } = await take(id, {}, { ttl: '90m', 'keep-running': 'false' });
    const [checkpoint] = await checkpointsOf(id);
    expect([status, body]).to.eql([
      201,
      { snapshotID: `${checkpoint.status.checkpointId}:default`, names: [] },
    ]);
    expect(checkpoint.spec.ttlAfterFinished).to.equal('90m');
    expect(agent.calls).to.eql(['freeze', 'save']);
    const template = await kube.get(SANDBOX_TEMPLATES, keyOf(checkpoint));
    expect(controllerOf(template).uid).to.equal(checkpoint.metadata.uid);
    expect((await one.call('GET', `/sandboxes/${id}`)).status).to.equal(404);

    const keys = { 'sandbox-name': 'twin', 'cpu-limit': '2' };
    const made = await clone(body.snapshotID, { keys, metadata: { 'label:team': 'blue' } });
    expect(made.body).to.include({ templateID: pool.name, cpuCount: 2 });
    expect(made.body.lifecycle.autoResume).to.equal(false);
    const twin = await sandboxById(made.body.sandboxID);
    expect(twin.metadata.name).to.equal('twin');
    expect(twin.status.restoredFrom).to.eql(checkpoint.status.savedState);
    expect((await clone(body.snapshotID, { keys })).status).to.equal(409);

    const remove = () => two.call('DELETE', `/templates/${encodeURIComponent(body.snapshotID)}`);
    expect([(await remove()).status, (await remove()).status]).to.eql([204, 404]);
    expect((await clone(body.snapshotID)).status).to.equal(404);
  });

  it('are listed by page, sandbox and name, and a name goes to the newest, which leaves the older its ID', async () => {
    const id = await create();
    await take(id, { name: 'Work' });
    const [{ status: older }] = await checkpointsOf(id);
    for (const name of ['work:v1', 'rest', 'work']) await take(id, { name });
    const first = await one.call('GET', `/snapshots?sandboxID=${id}&limit=2`);
    expect(first.body.map(({ names }) => names)).to.eql([['work:default'], ['rest:default']]);
    const nextToken = first.headers.get('x-next-token');
    expect(await listed(`sandboxID=${id}&nextToken=${nextToken}`)).to.eql([
      'work:v1',
      `${older.checkpointId}:default`,
    ]);
    expect(await listed('name=work')).to.eql(['work:default', 'work:v1']);
    expect(await listed('name=work:v1&sandboxID=other')).to.eql([]);
    const ofOlder = await sandboxById((await clone(older.checkpointId)).body.sandboxID);
    expect(ofOlder.status.restoredFrom).to.eql(older.savedState);

    const made = await clone('work', { keys: { 'sandbox-generate-name': 'copy-' } });
    expect((await sandboxById(made.body.sandboxID)).metadata.name).to.match(/^copy-\w{5}$/);
    await one.call('DELETE', '/templates/work');
    expect(await listed(`sandboxID=${id}`)).to.eql(['rest:default']);
  });

  it("answer as missing ones when they are another owner's", async () => {
    const id = await create();
    await take(id, { name: 'theirs' });
    const [checkpoint] = await checkpointsOf(id);
    await edit(CHECKPOINTS, checkpoint, { metadata: { labels: { [LABEL.owner]: 'another' } } });
    for (const name of ['theirs', checkpoint.status.checkpointId]) {
      expect((await clone(name)).status).to.equal(404);
      expect((await one.call('DELETE', `/templates/${name}`)).status).to.equal(404);
    }
    await until(async () => (await listed(`sandboxID=${id}`)).length === 0);
  });

  it('refuse by name what they cannot do', async () => {
    await take(source, { name: 'fine' });
    const fork = (body) => one.call('POST', `/sandboxes/${source}/fork`, { body });
    for (const [call, cause] of [
      [take(source, { memory: false }, { 'persistent-contents': 'memory' }), 'contradict'],
      [take(source, {}, { ttl: '30d' }), 'snapshot-ttl: must be'],
      [take(source, { name: 'a,b=c' }), 'name: may have only letters'],
      [take(source, { name: pool.name }), 'name of a SandboxSet'],
      [clone('fine', { keys: { image: 'other' } }), 'image cannot be used with a snapshot'],
      [clone('fine', { keys: { 'sandbox-name': 'a', 'sandbox-generate-name': 'b' } }), 'exclude'],
      [one.create(pool, { keys: { 'sandbox-name': 'a' } }), 'made from a snapshot'],
      [fork({ count: 101 }), 'count'],
      [fork({ mode: 'full' }), 'does not support mode'],
      [
        one.create(pool, { metadata: { [STATE_ANNOTATION.restoreMemory]: 'true' } }),
        'from a snapshot',
      ],
    ]) {
      const { status, body } = await call;
      expect([status, body.message]).to.satisfy(
        ([s, text]) => s === 400 && text.includes(cause),
        cause,
      );
    }
    expect((await clone('a,b=(c')).status).to.equal(404);
    expect((await one.call('DELETE', `/templates/${pool.name}`)).status).to.equal(403);
  });

  it('leave nothing behind, and their sandbox running, when the save fails or is late', async () => {
    const id = await create();
    agent.next(
      await sandboxById(id),
      'save',
      new DomainError('unsupported', 'It is too large'),
      silence,
    );
    const options = { 'keep-running': 'false', 'wait-success-seconds': '1' };
    expect((await take(id, {}, options)).body.message).to.include('failed. It is too large');
    expect((await take(id, {}, options)).body.message).to.include('not done in time');
    await leavesNone(id);
    expect(agent.isFrozen(await sandboxById(id))).to.equal(false);
    expect((await one.call('GET', `/sandboxes/${id}`)).body.state).to.equal('running');
  });

  it("give forks one save and their source's settings, and do not stay", async () => {
    const id = await create({ metadata: { 'label:team': 'red', mood: 'calm' }, autoPause: true });
    const { status, body } = await two.call('POST', `/sandboxes/${id}/fork`, {
      body: { count: 3 },
    });
    expect([status, new Set(body.map(({ sandbox }) => sandbox.sandboxID)).size]).to.eql([201, 3]);
    const saves = agent.callsOn(await sandboxById(id), 'save');
    for (const { sandbox } of body) {
      expect([sandbox.metadata.mood, sandbox.lifecycle.onTimeout]).to.eql(['calm', 'pause']);
      const { metadata, status } = await sandboxById(sandbox.sandboxID);
      expect(metadata.labels).to.include({ team: 'red', [LABEL.pool]: pool.name });
      expect([status.restoredFrom.id]).to.eql(saves.map((save) => save.body.id));
    }
    await leavesNone(id);
  });

  it('give a clone or a fork empty volume claims only where that is asked for', async () => {
    const claim = {
      metadata: { name: 'data' },
      spec: { resources: { requests: { storage: '1Gi' } } },
    };
    const claiming = await newPool(0, 'fine', { spec: { volumeClaimTemplates: [claim] } });
    await Promise.all([one, two].map(caughtUp));
    const fork = (id) => one.call('POST', `/sandboxes/${id}/fork`, { body: {} });
    const id = (await one.create(claiming)).body.sandboxID;
    await take(id, { name: 'claiming' });
    for (const { status, body } of [
      await clone('claiming'),
      await fork(id),
      await buildFrom('claiming'),
    ]) {
      expect(status).to.equal(400);
      expect(body.message).to.include('data of the volume claim "data"');
    }
    const metadata = { [STATE_ANNOTATION.emptyInClones]: 'true' };
    const { body } = await clone('claiming', { metadata });
    expect((await fork(body.sandboxID)).body[0]).to.have.property('sandbox');
  });

  it('let each fork fail by itself', async () => {
    const { create } = two.deps.sandboxes;
    two.deps.sandboxes.create = () => {
      two.deps.sandboxes.create = create;
      return Promise.reject(new KubeError(403, 'exceeded quota'));
    };
    const { body } = await two.call('POST', `/sandboxes/${source}/fork`, { body: { count: 2 } });
    expect(body.map(Object.keys).flat()).to.have.members(['error', 'sandbox']);
    expect(body.find(({ error }) => error).error.message).to.include('exceeded quota');
  });
});
