import { expect } from 'chai';
import { SANDBOX_TEMPLATES, SANDBOXES } from '../../services/domain/kinds.ts';
import { agentLimitsOf, mainLimitsOf } from '../../services/domain/sandbox/agent-limits.ts';
import { conditionOf } from '../../services/platform/kube/conditions.ts';
import {
  keyOf,
  LIMIT_RANGES,
  PODS,
  VOLUME_CLAIMS,
} from '../../services/platform/kube/resources.ts';
import { edit, kube } from '../support/cluster.ts';
import {
  hasEvent,
  podFor,
  ready,
  templateOf,
  temporarySandboxes,
  when,
} from '../support/sandboxes.ts';
import { until } from '../support/until.ts';
import { controllersKube } from './hooks.ts';

describe('a Sandbox', () => {
  const create = temporarySandboxes();

  it('gets a pod of its name, and reports it', async () => {
    const sandbox = await ready(await create());
    const pod = await podFor(sandbox);
    expect(pod.metadata.ownerReferences[0].uid).to.equal(sandbox.metadata.uid);
    expect(pod.metadata.labels).to.include({ 'agents.kruise.io/created-by': 'sandbox' });
    expect(sandbox.status.podInfo).to.include({
      podUID: pod.metadata.uid,
      podIP: pod.status.podIP,
    });
    expect(conditionOf(sandbox, 'Ready')).to.include({ status: 'True', reason: 'PodReady' });
    await hasEvent(sandbox, 'SandboxRunning');
  });

  it('is deleted with its pod at its shutdownTime', async () => {
    const sandbox = await ready(await create({ shutdownTime: '2999-01-01T00:00:00Z' }));
    const deadline = Date.now() + 500;
    await edit(SANDBOXES, sandbox, { spec: { shutdownTime: new Date(deadline).toISOString() } });
    await until(async () => !(await kube.get(SANDBOXES, keyOf(sandbox))));
    expect(Date.now()).to.be.at.least(deadline);
    await until(async () => !(await podFor(sandbox)));
  });

  it('fails when its pod is deleted, and gets no other', async () => {
    const sandbox = await ready(await create());
    await kube.delete(PODS, await podFor(sandbox));
    const { status } = await when(sandbox, ({ phase }) => phase === 'Failed');
    expect(status.message).to.equal('Pod Not Found');
    expect(await podFor(sandbox)).to.equal(undefined);
  });

  it('neither adopts nor deletes a pod that only has its name', async () => {
    const stranger = await kube.create(PODS, {
      metadata: { namespace: create.namespace, name: 'taken' },
      ...templateOf(),
    });
    const { status } = await when(await create({}, 'taken'), ({ message }) => message);
    expect(status.message).to.include('already exists');
    expect((await podFor(stranger)).metadata.uid).to.equal(stranger.metadata.uid);
  });

  it('is not failed by a lost reply to the creation of its pod', async () => {
    controllersKube.lagMs = 400;
    const reasons = [];
    controllersKube.create = async (...call) => {
      if (call[0] !== PODS) return kube.create(...call);
      delete controllersKube.create;
      await controllersKube.create(...call);
      throw new Error('The reply was lost');
    };
    await when(
      await create(),
      ({ phase }, current) =>
        reasons.push(conditionOf(current, 'Ready').reason) && phase === 'Running',
    );
    expect(reasons).not.to.include('PodCreateFailed');
  });

  it('says why its pod was refused, and starts once its template is fixed', async () => {
    const sandbox = await create({
      template: templateOf({ securityContext: { privileged: true } }),
    });
    const refused = await when(sandbox, ({ message }) => message);
    expect(conditionOf(refused, 'Ready').reason).to.equal('PodCreateFailed');
    expect(refused.status.message).to.include('the container "main" is privileged');
    await edit(SANDBOXES, sandbox, { spec: { template: templateOf() } });
    await ready(sandbox);
  });

  it('says so when its template is malformed or misspelled', async () => {
    for (const [template, cause] of [
      [{ spec: { containers: 'main' } }, 'at least one container'],
      [templateOf({ env: { A: 'b' } }), 'env'],
      [templateOf({ imagePulPolicy: 'Never' }), 'imagePulPolicy'],
    ]) {
      const { status } = await when(await create({ template }), ({ message }) => message);
      expect(status.message).to.include(cause);
    }
  });

  it('waits for its SandboxTemplate, and is not touched by later edits of it', async () => {
    const sandbox = await create({ template: undefined, templateRef: { name: 'late' } });
    const { status } = await when(sandbox, ({ message }) => message);
    expect(status.message).to.include('no SandboxTemplate "late"');
    const metadata = { namespace: create.namespace, name: 'late' };
    const template = await kube.create(SANDBOX_TEMPLATES, {
      metadata,
      spec: { template: templateOf() },
    });
    await ready(sandbox);

    await edit(SANDBOX_TEMPLATES, template, { spec: { template: templateOf({ image: 'other' }) } });
    await edit(SANDBOXES, sandbox, { spec: { shutdownTime: '2999-01-01T00:00:00Z' } });
    expect(conditionOf(await ready(sandbox), 'InplaceUpdate')).to.equal(undefined);
    expect((await podFor(sandbox)).spec.containers[0].image).to.equal('fine');
  });

  it('is let be, even past its shutdownTime, while it has no template', async () => {
    const sandbox = await create({ template: undefined, shutdownTime: '2001-01-01T00:00:00Z' });
    const { status } = await when(sandbox, ({ message }) => message);
    expect(status.message).to.include('neither a template nor a templateRef');
  });

  it('goes by its own template where it names a SandboxTemplate too', async () => {
    const sandbox = await ready(await create({ templateRef: { name: 'absent' } }));
    expect((await podFor(sandbox)).spec.containers[0].image).to.equal('fine');
  });

  describe('with volume claim templates', () => {
    const claiming = (name) => ({
      template: templateOf({ volumeMounts: [{ name, mountPath: '/data' }] }),
      volumeClaimTemplates: [
        { metadata: { name }, spec: { resources: { requests: { storage: '1Gi' } } } },
      ],
    });

    it('owns a PersistentVolumeClaim for each, which its pod mounts', async () => {
      const sandbox = await ready(await create(claiming('my-data'), 'one'));
      const claim = await kube.get(VOLUME_CLAIMS, `${create.namespace}/my-data-one`);
      expect(claim.metadata.ownerReferences[0].uid).to.equal(sandbox.metadata.uid);
      expect(claim.spec.accessModes).to.eql(['ReadWriteOnce']);
      expect((await podFor(sandbox)).spec.volumes).to.deep.include({
        name: 'my-data',
        persistentVolumeClaim: { claimName: 'my-data-one' },
      });
    });

    it("never gets another sandbox's, though the names add up to the same", async () => {
      await ready(await create(claiming('a-b'), 'c'));
      const { status } = await when(await create(claiming('a'), 'b-c'), ({ message }) => message);
      expect(status.message).to.include('"a-b-c" belongs to another Sandbox, "c"');
    });
  });
});

describe("a Sandbox's limits", () => {
  const create = temporarySandboxes();
  const podOf = async (template) => (await podFor(await ready(await create({ template })))).spec;

  it('are its own where it sets them, and otherwise reach beyond its requests', async () => {
    const resources = { requests: { memory: '3Gi' }, limits: { 'ephemeral-storage': '1Gi' } };
    const initContainers = [{ name: 'first', image: 'fine' }];
    const pod = await podOf(templateOf({ resources }, { initContainers }));
    expect(pod.containers[0].resources.limits).to.eql({ memory: '5Gi' });
    expect(agentLimitsOf(pod).containers).to.include({ main: '1Gi', first: '20Gi' });
    expect(pod.containers[0].resources.requests).to.eql({
      cpu: '250m',
      memory: '3Gi',
      'ephemeral-storage': '103Mi',
    });
    expect(pod.initContainers.at(-1).resources).to.eql({
      requests: { memory: '0', 'ephemeral-storage': '0' },
      limits: { memory: '2Gi' },
    });
  });

  it('bring a share as requests, also the default ones', async () => {
    const requestsOf = async (limits) =>
      (await podOf(templateOf({ resources: { limits } }))).containers[0].resources.requests;
    expect(await Promise.all([{}, { cpu: '8', memory: '16Gi' }].map(requestsOf))).to.eql([
      { cpu: '250m', memory: '512Mi', 'ephemeral-storage': '2Gi' },
      { cpu: '1', memory: '4Gi', 'ephemeral-storage': '2Gi' },
    ]);
  });

  it('leave the kubelet none on disk to evict by', async () => {
    const volumes = [
      { name: 'disk', emptyDir: { sizeLimit: '1Gi' } },
      { name: 'memory', emptyDir: { medium: 'Memory', sizeLimit: '1Mi' } },
    ];
    const pod = await podOf(templateOf({}, { volumes }));
    expect(pod.volumes.slice(0, 2).map(({ emptyDir }) => emptyDir.sizeLimit)).to.eql([
      undefined,
      '1Mi',
    ]);
    expect(pod.containers[0].resources.limits).to.have.keys('memory');
    expect(agentLimitsOf(pod)).to.eql({
      version: 1,
      containers: { main: '20Gi' },
      emptyDirs: { disk: '1Gi' },
      inodes: 1_000_000,
      diskBytesPerSecond: 100 * 2 ** 20,
      diskIops: 2000,
      networkBytesPerSecond: 125 * 2 ** 20,
    });
  });

  it('refuse a count of processes that is none', async () => {
    const metadata = { annotations: { 'sandbar.dev/max-processes': 'many' } };
    const sandbox = await create({ template: { ...templateOf(), metadata } });
    await when(sandbox, ({ message }) => message?.includes('max-processes must be 64 to'));
  });

  it("leave a resource to the namespace's LimitRange", async () => {
    await kube.create(LIMIT_RANGES, {
      metadata: { namespace: create.namespace, name: 'small' },
      spec: { limits: [{ type: 'Container', max: { memory: '1Gi' } }] },
    });
    expect(mainLimitsOf(await podOf(templateOf()))).to.eql({
      memory: '1Gi',
      'ephemeral-storage': '20Gi',
    });
  });

  it("bring no request that the namespace's LimitRange would refuse", async () => {
    const bounds = { min: { memory: '300Mi' }, maxLimitRequestRatio: { cpu: '3' } };
    await kube.create(LIMIT_RANGES, {
      metadata: { namespace: create.namespace, name: 'tight' },
      spec: { limits: [{ type: 'Container', ...bounds }] },
    });
    const pod = await podOf(templateOf({ resources: { limits: { cpu: '1', memory: '512Mi' } } }));
    expect(pod.containers[0].resources.requests).to.include({ cpu: '334m', memory: '300Mi' });
  });
});
