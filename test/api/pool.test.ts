import { expect } from 'chai';
import { ANNOTATION, LABEL } from '../../crds/labels.ts';
import { SANDBOX_SETS, SANDBOX_TEMPLATES, SANDBOXES } from '../../services/domain/kinds.ts';
import { idOf } from '../../services/domain/sandbox/id.ts';
import { conditionOf } from '../../services/platform/kube/conditions.ts';
import { createdAtMs } from '../../services/platform/kube/resources.ts';
import { createNamespace, edit, kube } from '../support/cluster.ts';
import { when } from '../support/sandboxes.ts';
import { until } from '../support/until.ts';
import { controllersKube } from './hooks.ts';
import { simulatedPools } from './managers.ts';

/** Collects every Sandbox that is ever made in a namespace. */
async function recordCreations(namespace, signal) {
  const made = [];
  const { resourceVersion } = await kube.list(SANDBOXES, { namespace });
  void (async () => {
    for await (const { type, object } of kube.watch(
      SANDBOXES,
      { namespace },
      resourceVersion,
      signal,
    )) {
      if (type === 'ADDED') made.push(object);
    }
  })().catch((error) => signal.aborted || Promise.reject(error));
  return made;
}

describe('a SandboxSet', () => {
  const newPool = simulatedPools();
  let namespace, made, recording;
  beforeEach(async () => {
    recording = new AbortController();
    made = await recordCreations((namespace = await createNamespace()), recording.signal);
  });
  afterEach(() => recording.abort());

  const withImage = (image) => ({ template: { spec: { containers: [{ name: 'main', image }] } } });
  const failureOf = (pool) =>
    until(async () => conditionOf(await pool.read(), 'ReplicaFailure')?.message);

  it('fills up with members that already have their IDs, and refills', async () => {
    const pool = await (await newPool(3)).full();
    const [first] = await pool.members();
    expect(idOf(first)).to.match(/^pre-[a-z2-7]{13}$/);
    await kube.delete(SANDBOXES, first, { evenIfChanged: true });
    await pool.full();
    expect((await pool.members()).map(idOf)).not.to.include(idOf(first));
  });

  it('makes no member too many while its watch lags', async () => {
    controllersKube.lagMs = 400;
    await (await newPool(20, 'fine', { namespace })).full();
    expect(made).to.have.length(20);
  });

  it('makes no member too many when the reply to a create is lost', async () => {
    controllersKube.lagMs = 400;
    controllersKube.create = async (...call) => {
      if (call[0] !== SANDBOXES) return kube.create(...call);
      delete controllersKube.create;
      await controllersKube.create(...call);
      throw new Error('The reply was lost');
    };
    await (await newPool(3, 'fine', { namespace })).full();
    expect(controllersKube).not.to.have.own.property('create');
    expect(made).to.have.length(3);
  });

  it('keeps its last ten templates, and can go back to one', async () => {
    const pool = await newPool(0, 'v0', { namespace });
    const names = [];
    for (let version = 0; version < 12; version++) {
      await pool.edit(withImage(`v${version}`));
      names.push((await (await pool.full()).read()).status.currentRevision);
    }
    await until(async () => {
      const { items } = await kube.list(SANDBOX_TEMPLATES, { namespace });
      return expect(items.map(({ metadata }) => metadata.name)).to.have.members(names.slice(2));
    });
    await pool.edit({ replicas: 1, template: null, templateRef: { name: names[5] } });
    const [member] = await (await pool.full()).members();
    expect(member.spec.template.spec.containers[0].image).to.equal('v5');
  });

  it('names no template in its status until that is stored', async () => {
    controllersKube.create = (resource, ...rest) =>
      resource === SANDBOX_TEMPLATES
        ? Promise.reject(new Error('Not now'))
        : kube.create(resource, ...rest);
    const pool = await newPool(0, 'fine', { namespace });
    const early = await until(async () => (await pool.read()).status).finally(
      () => delete controllersKube.create,
    );
    expect(early).not.to.have.property('currentRevision');

    const name = await until(async () => (await pool.read()).status.currentRevision);
    const { metadata } = await kube.get(SANDBOX_TEMPLATES, `${namespace}/${name}`);
    expect(metadata.ownerReferences[0]).to.include({ name: pool.name, blockOwnerDeletion: false });
  });

  it('makes no member and replaces none while its scaleStrategy allows none, and says so', async () => {
    const pool = await (await newPool(1, 'fine', { namespace })).full();
    await pool.edit({
      replicas: 2,
      scaleStrategy: { maxUnavailable: 0 },
      updateStrategy: { maxUnavailable: '200%' },
      ...withImage('other'),
    });
    const held = await when(pool, () => true, SANDBOX_SETS);
    expect(held.status).to.include({ replicas: 1, availableReplicas: 1, updatedReplicas: 0 });
    expect(conditionOf(held, 'ScalingLimited')).to.include({ status: 'True' });
    await pool.edit({ scaleStrategy: { maxUnavailable: '150%' } });
    await pool.full();
  });

  it('never removes a member that was labelled as claimed by hand', async () => {
    const pool = await (await newPool(1)).full();
    const [member] = await pool.members();
    await edit(SANDBOXES, member, { metadata: { labels: { [LABEL.claimed]: 'true' } } });
    await when(pool, ({ replicas }) => replicas === 0, SANDBOX_SETS);
    await pool.edit({ replicas: 0, ...withImage('other') });
    await when(pool, () => true, SANDBOX_SETS);
    expect((await pool.sandboxes()).map(idOf)).to.eql([idOf(member)]);
  });

  it('follows the SandboxTemplate that it names, and says when that is missing', async () => {
    const spec = { template: undefined, templateRef: { name: 'shared' } };
    const pool = await newPool(2, 'fine', { namespace, spec });
    expect(
      (await until(async () => conditionOf(await pool.read(), 'ReplicaFailure'))).message,
    ).to.include('no SandboxTemplate "shared"');
    const metadata = { namespace, name: 'shared' };
    await kube.create(SANDBOX_TEMPLATES, { metadata, spec: withImage('first') });
    const [member] = await (await pool.full()).members();
    expect(member.metadata.labels).to.include({
      [LABEL.template]: 'shared',
      [LABEL.pool]: pool.name,
    });

    await edit(SANDBOX_TEMPLATES, { metadata }, { spec: withImage('second') });
    await until(async () => {
      const images = (await pool.members()).map(
        ({ spec }) => spec.template.spec.containers[0].image,
      );
      return expect(images).to.eql(['second', 'second']);
    });
  });

  it('shrinks', async () => {
    const pool = await (await newPool(4)).full();
    await pool.edit({ replicas: 1 });
    await pool.full();
    await until(async () => (await pool.pods()).length === 1);
  });

  it('shows the cause of a bad image, does not churn, and recovers when it is fixed', async () => {
    const pool = await newPool(3, 'missing', { namespace });
    expect(await failureOf(pool)).to.include('ImagePullBackOff: no such image');
    await until(async () => conditionOf(await pool.read(), 'ScalingLimited').status === 'True');
    await pool.edit(withImage('fine'));
    await pool.full();
    expect(made).to.have.length(6);
    expect(conditionOf(await pool.read(), 'ReplicaFailure').status).to.equal('False');
  });

  it('shows the cause when there is no room', async () => {
    expect(await failureOf(await newPool(1, 'huge'))).to.include(
      'unschedulable: Insufficient memory',
    );
  });

  it('backs off from members that crash', async () => {
    const pool = await newPool(1, 'crashing', { namespace });
    expect(await failureOf(pool)).to.include('exited with code 7');
    await until(() => made.length === 3);
    expect(made.map(({ metadata }) => metadata.annotations?.[ANNOTATION.failedStarts])).to.eql([
      undefined,
      '1',
      '2',
    ]);
    expect(createdAtMs(made[2]) - createdAtMs(made[0])).to.be.at.least(6000);
  });

  it('takes its members with it when it is deleted', async () => {
    const pool = await (await newPool(2)).full();
    await kube.delete(SANDBOX_SETS, await pool.read(), { evenIfChanged: true });
    await until(async () => (await pool.pods()).length === 0);
  });
});
