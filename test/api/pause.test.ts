import { expect } from 'chai';
import { ANNOTATION } from '../../crds/labels.ts';
import { SANDBOX_TEMPLATES, SANDBOXES } from '../../services/domain/kinds.ts';
import { DomainError } from '../../services/platform/errors.ts';
import { conditionOf } from '../../services/platform/kube/conditions.ts';
import { PODS } from '../../services/platform/kube/resources.ts';
import { edit, kube, sandboxById } from '../support/cluster.ts';
import {
  isGone,
  podFor,
  reaches,
  ready,
  templateOf,
  temporarySandboxes,
  when,
} from '../support/sandboxes.ts';
import { until } from '../support/until.ts';
import { restartControllers } from './hooks.ts';
import { caughtUp, simulatedPools, twoManagers } from './managers.ts';
import { agent } from './simulated-agent.ts';

describe('pausing through the E2B API', () => {
  const newPool = simulatedPools();
  const managers = twoManagers();
  let pool;
  before(async () => (pool = await (await newPool(2)).full()));

  async function create(fields) {
    await caughtUp(managers[0]);
    const id = (await managers[0].create(pool, fields)).body.sandboxID;
    const call = (method, path, body = undefined, { via = 0, headers } = {}) =>
      managers[via].call(method, `/sandboxes/${id}${path}`, { body, headers });
    const info = async () => (await call('GET', '', undefined, { via: 1 })).body;
    return { id, call, info, object: await sandboxById(id) };
  }
  const leftMs = ({ endAt }) => Date.parse(endAt) - Date.now();

  it('shows on every replica, though its watch lags, with the new deadline', async () => {
    const { call, info, object } = await create({ timeout: 60 });
    managers[1].kube.lagMs = 500;
    expect((await call('POST', '/pause')).status).to.equal(204);
    expect(agent.isFrozen(object)).to.equal(true);
    expect(await info()).to.include({ state: 'paused', expiresAt: null });
    expect((await info()).metadata).to.include({ 'sandbar.dev/pause-depth': 'Frozen' });
    expect((await call('POST', '/pause')).status).to.equal(409);
    expect((await call('POST', '/timeout', { timeout: 5 })).status).to.equal(409);

    expect((await call('POST', '/connect', { timeout: 20 })).status).to.equal(201);
    expect(agent.isFrozen(object)).to.equal(false);
    expect((await info()).state).to.equal('running');
    expect(leftMs(await info())).to.be.within(1, 20_000);
    expect((await call('POST', '/connect', { timeout: 20 })).status).to.equal(200);
  });

  it('gives overlapping calls that agree one outcome, and the longest timeout', async () => {
    const { call, info } = await create();
    agent.hold('save');
    const pauses = [0, 1, 0].map((via) => call('POST', '/pause', { memory: false }, { via }));
    await agent.held('save');
    await Promise.all(managers.map(caughtUp));
    agent.release('save');
    expect((await Promise.all(pauses)).map(({ status }) => status)).to.eql([204, 204, 204]);
    expect(agent.calls.filter((verb) => verb === 'save')).to.have.length(1);

    const connects = [30, 900, 60].map((timeout, n) =>
      call('POST', '/connect', { timeout }, { via: n % 2 }),
    );
    for (const { status } of await Promise.all(connects)) expect(status).to.be.oneOf([200, 201]);
    expect(leftMs(await info())).to.be.within(800_000, 900_000);
  });

  it('starts afresh at a connect that comes while its timeout is pausing it without memory', async () => {
    const { id, call, object } = await create({ autoPause: true, autoPauseMemory: false });
    agent.hold('save');
    await call('POST', '/timeout', { timeout: 0 });
    await agent.held('save');
    await caughtUp(managers[0]);
    const connect = call('POST', '/connect', { timeout: 60 });
    // This also gives the connect the time to arrive.
    expect((await call('POST', '/timeout', { timeout: 5 })).status).to.equal(409);
    agent.release('save');
    expect((await connect).status).to.equal(201);
    expect((await sandboxById(id)).status.podInfo.podUID).not.to.equal(
      object.status.podInfo.podUID,
    );
  });

  it('answers each of pause, connect and kill when they collide, and leaves nothing', async () => {
    const { call, object } = await create();
    const verbs = ['/pause', '/connect', '/pause', '/connect'];
    const replies = await Promise.all(
      verbs.map((verb, n) => call('POST', verb, {}, { via: n >> 1 })),
    );
    for (const { status } of replies) expect(status).to.be.oneOf([200, 201, 204, 400, 409]);
    await when(
      object,
      ({ phase }, { spec }) =>
        phase === (spec.paused ? 'Paused' : 'Running') && agent.isFrozen(object) === !!spec.paused,
    );

    const last = await Promise.all([
      call('POST', '/pause'),
      call('DELETE', '', undefined, { via: 1 }),
      call('POST', '/connect', {}),
    ]);
    expect(last[1].status).to.equal(204);
    for (const { status } of last) expect(status).to.be.below(500);
    await isGone(SANDBOXES, object);
    await until(async () => !(await podFor(object)));
  });

  for (const verb of ['freeze', 'save']) {
    it(`leaves the sandbox running, with its deadline, when the ${verb} fails`, async () => {
      const { call, info, object } = await create();
      const before = await info();
      agent.fail(verb, new DomainError('unreachable', 'The disk is full'));
      const { body } = await call('POST', '/pause', { memory: false });
      expect(body.message).to.match(/is as it was.*The disk is full/);
      const { status } = await ready(object);
      expect(status.podInfo).to.eql(object.status.podInfo);
      expect(agent.isFrozen(object)).to.equal(false);
      expect(await info()).to.eql(before);
    });
  }

  it('pauses on timeout, again after a resume, and deletes when the retention is over', async () => {
    const { call, info, object } = await create({
      timeout: 1,
      autoPause: true,
      keys: { 'reserve-paused-sandbox-for': '1h' },
    });
    expect(await info()).to.deep.include({
      lifecycle: { onTimeout: 'pause', autoResume: false },
      pausedRetentionSeconds: 3600,
    });
    await reaches(object, 'SandboxPaused', 'FreezeSucceed');
    await call('POST', '/connect', { timeout: 1 });
    await reaches(object, 'SandboxPaused', 'FreezeSucceed');
    expect(Date.parse((await info()).expiresAt) - Date.now()).to.be.within(3_500_000, 3_600_000);
    await call('PUT', '/paused-retention', { pausedRetentionSeconds: 1 });
    await isGone(SANDBOXES, object);
  });

  it('takes the retention from either header, and refuses a bad one', async () => {
    const { call, info } = await create();
    for (const [spelling, value, seconds] of [
      ['duration', '2h', 7200],
      ['for', 'forever', null],
    ]) {
      const pause = (text) =>
        call(
          'POST',
          '/pause',
          {},
          { headers: { [`x-e2b-kruise-reserve-paused-sandbox-${spelling}`]: text } },
        );
      expect((await pause('3d')).body.message).to.include('positive duration');
      await pause(value);
      expect((await info()).pausedRetentionSeconds).to.equal(seconds);
      await call('POST', '/resume', { timeout: 60 });
    }
  });

  it('starts a frozen sandbox afresh from its files when connect does not want its memory', async () => {
    const { call, object } = await create();
    await call('POST', '/pause');
    expect((await call('POST', '/connect', { memory: false })).status).to.equal(201);
    const { status } = await ready(object);
    expect(status.podInfo.podUID).not.to.equal(object.status.podInfo.podUID);
    expect(status.restoredFrom).to.eql(agent.saved.at(-1));
  });

  it('wakes a hibernated sandbox with its processes, unless connect does not want them', async () => {
    const { call, info, object } = await create();
    await edit(SANDBOXES, object, { spec: { hibernateAfter: '0' } });
    for (const memory of [true, false]) {
      await call('POST', '/pause');
      expect((await info()).metadata).to.include({
        'sandbar.dev/pause-depth': 'Hibernated',
        'sandbar.dev/memory-saved': 'true',
      });
      await call('POST', '/connect', { memory });
      const { status } = await ready(object);
      expect([!!status.restoredFrom.memory, status.lost]).to.eql([memory, undefined]);
    }
  });
});

describe('pausing through Kubernetes', () => {
  const create = temporarySandboxes();
  const setPaused = (sandbox, paused) => edit(SANDBOXES, sandbox, { spec: { paused } });
  const restoredState = async (sandbox) =>
    (await podFor(sandbox)).spec.volumes.find(({ csi }) => csi).csi.volumeAttributes.stateId;

  it('stops at pauseTime, and stays awake once it is resumed', async () => {
    const sandbox = await create({
      pauseStrategy: { type: 'Stop' },
      pauseTime: new Date().toISOString(),
    });
    await reaches(sandbox, 'SandboxPaused', 'StopPauseSucceed');
    expect(await podFor(sandbox)).to.equal(undefined);
    const resumed = await ready(await setPaused(sandbox, false));
    expect(resumed.spec).to.include({ paused: false }).and.not.to.have.property('pauseTime');
    expect(conditionOf(resumed, 'SandboxResumed')).to.include({
      status: 'True',
      reason: 'CreatePod',
    });
    expect(agent.calls).to.eql([]);
  });

  it('pauses as its SandboxTemplate says', async () => {
    await kube.create(SANDBOX_TEMPLATES, {
      metadata: { namespace: create.namespace, name: 'hibernating' },
      spec: { template: templateOf(), pauseStrategy: { type: 'Hibernate' } },
    });
    const spec = { template: undefined, templateRef: { name: 'hibernating' }, paused: true };
    await reaches(await create(spec), 'SandboxPaused', 'SnapshotPauseSucceed');
  });

  it('hibernates after hibernateAfter, and wakes from the newest save', async () => {
    const sandbox = await ready(await create({ hibernateAfter: '200ms' }));
    for (const round of [0, 1]) {
      await reaches(await setPaused(sandbox, true), 'SandboxPaused', 'SnapshotPauseSucceed');
      expect(await podFor(sandbox)).to.equal(undefined);
      await ready(await setPaused(sandbox, false));
      expect(agent.saved).to.have.length(2 * (round + 1));
      expect(await restoredState(sandbox)).to.equal(agent.saved.at(-1).id);
    }
  });

  it('stays frozen while memory that it must keep cannot be saved, and says why', async () => {
    agent.whyNoMemory = 'A process holds a GPU';
    const spec = { paused: true, hibernateAfter: '0', persistentContents: ['memory'] };
    const sandbox = await when(await create(spec), ({ message }) => message?.includes('a GPU'));
    expect(sandbox.status.pause.depth).to.equal('Frozen');
    expect(conditionOf(sandbox, 'SandboxPaused').status).to.equal('True');
    expect((await ready(await setPaused(sandbox, false))).status).to.deep.include({
      podInfo: sandbox.status.podInfo,
    });
  });

  it('starts its processes anew, and says so, for a command that was edited meanwhile', async () => {
    const sandbox = await create({ pauseStrategy: { type: 'Hibernate' }, paused: true });
    await reaches(sandbox, 'SandboxPaused', 'SnapshotPauseSucceed');
    const spec = { paused: false, template: templateOf({ command: ['another'] }) };
    const { status } = await ready(await edit(SANDBOXES, sandbox, { spec }));
    expect([status.restoredFrom.memory, status.lost.memory.reason]).to.eql([undefined, 'upgrade']);
  });

  for (const moment of ['before', 'during']) {
    it(`does not wake without an emptyDir that its template lost ${moment} its hibernation`, async () => {
      const template = templateOf(
        { volumeMounts: [{ name: 'work', mountPath: '/work' }] },
        { volumes: [{ name: 'work', emptyDir: {} }] },
      );
      const sandbox = await ready(await create({ template, pauseStrategy: { type: 'Hibernate' } }));
      const drop = () =>
        edit(SANDBOXES, sandbox, { spec: { template: templateOf({}, { volumes: null }) } });
      if (moment === 'before') await reaches(await drop(), 'InplaceUpdate', 'Failed');
      await reaches(await setPaused(sandbox, true), 'SandboxPaused', 'SnapshotPauseSucceed');
      if (moment === 'during') await drop();

      await when(await setPaused(sandbox, false), ({ message }) =>
        message?.includes('no longer has the emptyDir "work"'),
      );
      expect(await podFor(sandbox)).to.equal(undefined);

      const isWanted = moment === 'during';
      const spec = isWanted ? { template } : { upgradePolicy: { type: 'CheckpointRestore' } };
      await ready(await edit(SANDBOXES, sandbox, { spec }));
      const { csi } = (await podFor(sandbox)).spec.volumes.find((volume) => volume.csi);
      expect(csi.volumeAttributes).to.include({
        stateId: agent.saved.at(-1).id,
        emptyDirs: isWanted ? 'work' : '',
      });
    });
  }

  it('loses only its memory with its pod once its files are saved, and forgets that save on a thaw', async () => {
    const [lost, thawed] = await Promise.all(
      [1, 2].map(async () => when(await create({ paused: true }), ({ savedState }) => savedState)),
    );
    await kube.delete(PODS, await podFor(lost));
    await reaches(lost, 'SandboxPaused', 'SnapshotPauseSucceed');
    await ready(await setPaused(lost, false));
    expect(await restoredState(lost)).to.equal(lost.status.savedState.id);

    await ready(await setPaused(thawed, false));
    await kube.delete(PODS, await podFor(thawed));
    await when(thawed, ({ phase }) => phase === 'Failed');
  });

  for (const verb of ['freeze', 'save', 'thaw']) {
    it(`comes through a controller that dies during the ${verb}`, async () => {
      const sandbox = await ready(
        await create(verb === 'save' ? { pauseStrategy: { type: 'Hibernate' } } : {}),
      );
      if (verb === 'thaw')
        await reaches(await setPaused(sandbox, true), 'SandboxPaused', 'FreezeSucceed');
      agent.hold(verb);
      await setPaused(sandbox, verb !== 'thaw');
      await agent.held(verb);
      const { status } = await kube.get(SANDBOXES, `${create.namespace}/${sandbox.metadata.name}`);
      expect(status.podInfo).to.eql(sandbox.status.podInfo);
      if (verb !== 'thaw') expect(status).not.to.have.property('savedState');
      await restartControllers(async () => {
        agent.release(verb);
        await setPaused(sandbox, false);
      });
      expect((await ready(sandbox)).status.podInfo).to.eql(sandbox.status.podInfo);
      expect(agent.isFrozen(sandbox)).to.equal(false);
    });
  }

  it('is thawed when its upgrade is undone during the save', async () => {
    const sandbox = await ready(await create({ upgradePolicy: { type: 'CheckpointRestore' } }));
    agent.hold('save');
    await edit(SANDBOXES, sandbox, { spec: { template: templateOf({ workingDir: '/' }) } });
    await agent.held('save');
    const undone = await ready(
      await edit(SANDBOXES, sandbox, { spec: { template: templateOf() } }),
    );
    expect(undone.status.podInfo).to.eql(sandbox.status.podInfo);
    expect(agent.isFrozen(sandbox)).to.equal(false);
  });

  it('pauses while its upgrade has stalled, which a resume does not retry', async () => {
    const sandbox = await ready(await create({ upgradePolicy: { type: 'CheckpointRestore' } }));
    agent.fail('save', new Error('No store'));
    await edit(SANDBOXES, sandbox, { spec: { template: templateOf({ workingDir: '/' }) } });
    await reaches(sandbox, 'Upgrading', 'CheckpointFailed');
    agent.reset();
    await reaches(await setPaused(sandbox, true), 'SandboxPaused', 'FreezeSucceed');
    const resumed = await reaches(await setPaused(sandbox, false), 'Ready', 'Upgrading');
    expect(conditionOf(resumed, 'Upgrading').reason).to.equal('CheckpointFailed');
    expect(agent.isFrozen(sandbox)).to.equal(false);
  });

  it('is not recycled while it is paused, nor for that request when it is resumed', async () => {
    const sandbox = await reaches(await create({ paused: true }), 'SandboxPaused', 'FreezeSucceed');
    const annotations = { [ANNOTATION.cleanupEnabled]: 'true', [ANNOTATION.cleanup]: 'true' };
    await edit(SANDBOXES, sandbox, { metadata: { annotations } });
    const kept = await when(
      sandbox,
      (_, { metadata }) => !metadata.annotations[ANNOTATION.cleanup],
    );
    expect(conditionOf(kept, 'Recycling').reason).to.equal('RecyclingRejected');
    expect((await ready(await setPaused(sandbox, false))).status.podInfo).to.eql(
      sandbox.status.podInfo,
    );
  });

  it('upgrades with CheckpointRestore only once its files are saved', async () => {
    const sandbox = await ready(await create({ upgradePolicy: { type: 'CheckpointRestore' } }));
    const upgradeTo = (main) => edit(SANDBOXES, sandbox, { spec: { template: templateOf(main) } });
    agent.fail('save', new Error('No store'));
    await reaches(await upgradeTo({ workingDir: '/a' }), 'Upgrading', 'CheckpointFailed');
    expect(agent.isFrozen(sandbox)).to.equal(false);
    agent.reset();
    await reaches(await upgradeTo({ workingDir: '/b' }), 'Upgrading', 'Succeeded');
    expect(await restoredState(sandbox)).to.equal(agent.saved[0].id);
  });
});
