import { expect } from 'chai';
import { ANNOTATION, LABEL } from '../../crds/labels.ts';
import { IMAGE_ANNOTATION } from '../../crds/names.ts';
import { SANDBOXES } from '../../services/domain/kinds.ts';
import { idOf } from '../../services/domain/sandbox/id.ts';
import { conditionOf } from '../../services/platform/kube/conditions.ts';
import { edit, sandboxById } from '../support/cluster.ts';
import { hasEvent, isGone, podFor, reaches, templateOf, when } from '../support/sandboxes.ts';
import { until } from '../support/until.ts';
import { controllersKube } from './hooks.ts';
import { caughtUp, simulatedPools, twoManagers } from './managers.ts';

describe('recycling', () => {
  const newPool = simulatedPools();
  const [manager] = twoManagers();
  afterEach(() => delete controllersKube.create);

  const recyclingPool = async ({ annotations, pod } = {}) => {
    const metadata = { annotations: { [ANNOTATION.cleanupEnabled]: 'true', ...annotations } };
    return (
      await newPool(1, 'fine', { spec: { template: { metadata, ...templateOf({}, pod) } } })
    ).full();
  };
  const claim = async (pool, fields) => {
    await caughtUp(manager);
    return sandboxById((await manager.create(pool, fields)).body.sandboxID);
  };
  const kill = (sandbox) => manager.call('DELETE', `/sandboxes/${idOf(sandbox)}`);
  const giveBack = (sandbox) =>
    edit(SANDBOXES, sandbox, { metadata: { annotations: { [ANNOTATION.cleanup]: 'true' } } });
  /** A full pool would drop a member that comes back. */
  const withoutRefill = () => {
    controllersKube.create = (resource, ...rest) =>
      resource === SANDBOXES
        ? Promise.reject(new Error('No room'))
        : Object.getPrototypeOf(controllersKube).create.call(controllersKube, resource, ...rest);
  };

  it('puts a killed sandbox back in its pool with a new pod and ID, and nothing of its owner', async () => {
    const pool = await recyclingPool();
    const [fresh] = await pool.members();
    withoutRefill();
    for (const round of [1, 2]) {
      const used = await claim(pool, { metadata: { secret: 'mine', 'label:secret': 'mine' } });
      expect((await kill(used)).status).to.equal(204);
      expect((await kill(used)).status).to.equal(404);
      const again = await when(
        used,
        (status, { metadata }) => status.recycledCount === round && metadata.ownerReferences,
      );

      expect(again.metadata.uid).to.equal(fresh.metadata.uid);
      expect(again.spec).to.eql(fresh.spec);
      expect(again.status.podInfo.podUID).not.to.equal(used.status.podInfo.podUID);
      expect(again.metadata.labels).to.eql({
        ...fresh.metadata.labels,
        [LABEL.sandboxId]: idOf(again),
      });
      expect(again.metadata.annotations).to.have.keys(
        ANNOTATION.cleanupEnabled,
        ANNOTATION.idSalt,
        IMAGE_ANNOTATION,
      );
      expect(idOf(again)).not.to.equal(idOf(used));
      expect((await podFor(again)).metadata.labels).not.to.have.property('secret');
    }
    const { metadata } = await claim(pool);
    const longId = `${metadata.namespace}--${metadata.name}`;
    for (const id of [idOf(fresh), longId]) {
      expect((await manager.call('GET', `/sandboxes/${id}`)).status).to.equal(404);
    }
  });

  it('takes back a member in its place, whether or not it was labelled as claimed by hand', async () => {
    const pool = await (await newPool(1)).full();
    const [member] = await pool.members();
    const annotations = { [ANNOTATION.cleanupEnabled]: 'true', [ANNOTATION.cleanup]: 'true' };
    const byHand = { [LABEL.claimed]: 'true', [LABEL.claimName]: 'mine', user: 'me' };
    for (const [round, labels] of [byHand, {}].entries()) {
      await edit(SANDBOXES, member, { metadata: { labels, annotations } });
      const { metadata, status } = await when(member, (now) => now.recycledCount === round + 1);
      expect(status.phase).to.equal('Running');
      expect(metadata.labels)
        .to.have.keys(member.metadata.labels)
        .and.include({ [LABEL.claimed]: 'false' });
      expect(metadata.annotations).not.to.have.any.keys(annotations);
      expect(metadata.ownerReferences).to.eql(member.metadata.ownerReferences);
    }
    expect(await pool.sandboxes()).to.have.length(1);
  });

  it('says so when it is asked for but not enabled', async () => {
    const [member] = await (await (await newPool(1)).full()).members();
    const rejected = await reaches(await giveBack(member), 'Recycling', 'RecyclingRejected');
    expect(conditionOf(rejected, 'Recycling').message).to.include(ANNOTATION.cleanupEnabled);
  });

  it('fails for a member that has lost its pool label, which is replaced and kept until its shutdownTime', async () => {
    const pool = await recyclingPool({ annotations: { [ANNOTATION.cleanupRetain]: '5m' } });
    const [member] = await pool.members();
    const metadata = {
      labels: { [LABEL.pool]: null },
      annotations: { [ANNOTATION.cleanup]: 'true' },
    };
    await edit(SANDBOXES, member, { metadata });
    await pool.full();
    const kept = await when(member, (_, { spec }) => spec.shutdownTime);
    const { reason, lastTransitionTime } = conditionOf(kept, 'Recycling');
    expect(reason).to.equal('RecyclingFailed');
    expect(Date.parse(kept.spec.shutdownTime) - Date.parse(lastTransitionTime)).to.equal(300_000);
  });

  it('leaves a pool that is already full at its size', async () => {
    const pool = await recyclingPool();
    const used = await claim(pool);
    await pool.full();
    await giveBack(used);
    await hasEvent(used, 'RecyclingSucceeded');
    await isGone(SANDBOXES, used);
    await until(async () => (await pool.sandboxes()).length === 1);
  });

  it('is rejected for a sandbox with a volume claim, which a kill deletes', async () => {
    const volumes = [{ name: 'data', persistentVolumeClaim: { claimName: 'data' } }];
    const used = await claim(await recyclingPool({ pod: { volumes } }));
    const { status } = await reaches(await giveBack(used), 'Recycling', 'RecyclingRejected');
    expect(status).to.deep.include({ phase: 'Running', podInfo: used.status.podInfo });
    await kill(used);
    await isGone(SANDBOXES, used);
  });

  it('fails for an outdated sandbox, which is kept for as long as asked', async () => {
    const pool = await recyclingPool({ annotations: { [ANNOTATION.cleanupRetain]: '1s' } });
    const used = await claim(pool);
    await pool.edit({ template: templateOf({ image: 'other' }) });
    await pool.full();
    await kill(used);
    const failure = conditionOf(await reaches(used, 'Recycling', 'RecyclingFailed'), 'Recycling');
    expect(failure.message).to.include('template has changed');
    await isGone(SANDBOXES, used);
    expect(Date.now()).to.be.at.least(Date.parse(failure.lastTransitionTime) + 1000);
  });
});
