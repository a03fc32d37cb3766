import { expect } from 'chai';
import { ANNOTATION, LABEL } from '../../crds/labels.ts';
import { SANDBOXES } from '../../services/domain/kinds.ts';
import { isMoving } from '../../services/domain/sandbox/evacuation.ts';
import { keyOf, NODES, PODS } from '../../services/platform/kube/resources.ts';
import { edit, kube, temporaryPools } from '../support/cluster.ts';
import { evict } from '../support/evict.ts';
import { reaches, ready, templateOf } from '../support/sandboxes.ts';
import { rejection, until } from '../support/until.ts';
import { controllersKube } from './hooks.ts';
import { CONTROLLER, kubectl, startWebhook } from './webhook.ts';

const spec = { containers: [{ name: 'main', image: 'python' }] };

describe('the pod guard', () => {
  const newPool = temporaryPools();
  let webhook, namespace, pod;
  const remove = (pod) => kube.delete(PODS, pod, { evenIfChanged: true });
  const deletePods = (...args) => kubectl().run(['delete', 'pods', `-n${namespace}`, ...args]);

  before(async () => {
    webhook = await startWebhook({ runtimes: {}, persistentContents: [] });
    ({ namespace } = webhook);
    await kube.create(SANDBOXES, {
      metadata: { namespace, name: 'mine' },
      spec: { template: { spec } },
    });
    pod = await until(() => kube.get(PODS, `${namespace}/mine`));
  });
  after(() => webhook.stop());

  it("refuses to delete a live sandbox's pod, and says what to do", async () => {
    const { status, message } = await rejection(remove(pod));
    expect(status).to.equal(403);
    expect(message).to.match(/cannot delete.*corresponding sandbox exists/);
    expect(message).to.include(`kubectl delete sbx mine -n ${namespace}`);
    const all = kubectl().run(['delete', '--raw', `/api/v1/namespaces/${namespace}/pods`]);
    expect((await rejection(all)).message).to.include('Delete the Sandbox');
  });

  it('is not called by the controller, nor for the delete of an ordinary pod', async () => {
    webhook.calls.length = 0;
    await deletePods('mine', '--dry-run=server', `--as=${CONTROLLER}`, '--as-group=system:masters');
    const ordinary = await kube.create(PODS, { metadata: { namespace, name: 'ordinary' }, spec });
    await remove(ordinary);
    expect(webhook.calls).to.eql([]);
  });

  it('lets an ordinary pod be evicted, and the scheduler preempt a sandbox', async () => {
    await evict(await kube.create(PODS, { metadata: { namespace, name: 'other' }, spec }));
    await deletePods('mine', '--dry-run=server', '--as=system:kube-scheduler');
  });

  it("lets a pool member be evicted until it is claimed, whatever its pod's label says", async () => {
    const pool = await (
      await newPool({ namespace, container: { image: 'python' }, spec: { runtimes: [] } })
    ).full();
    const [member] = await pool.members();
    await evict(member, { dryRun: true });

    controllersKube.lagMs = 1500;
    await edit(SANDBOXES, member, {
      metadata: { labels: { [LABEL.claimed]: 'true' }, ownerReferences: null },
    });
    const isBeingMoved = async () => isMoving(await kube.get(SANDBOXES, keyOf(member)));
    expect((await rejection(evict(member, { dryRun: true }))).status).to.equal(429);
    expect(await isBeingMoved()).to.equal(false);
    expect((await rejection(evict(member))).status).to.equal(429);
    expect(await isBeingMoved()).to.equal(true);
    expect((await kube.get(PODS, keyOf(member))).metadata.labels[LABEL.claimed]).to.equal('false');
  });

  it('does not chase a sandbox that a drain has already moved', async () => {
    const spec = { template: templateOf() };
    const sandbox = await ready(
      await kube.create(SANDBOXES, { metadata: { namespace, name: 'busy' }, spec }),
    );
    expect((await rejection(evict(sandbox))).status).to.equal(429);
    await reaches(sandbox, 'SandboxResumed', 'CreatePod');
    // The controller of these tests is an admin, whom the guard stops.
    await deletePods('busy', `--as=${CONTROLLER}`, '--as-group=system:masters');
    await ready(sandbox);
    expect((await rejection(evict(sandbox))).status).to.equal(404);
    expect(isMoving(await kube.get(SANDBOXES, keyOf(sandbox)))).to.equal(false);
  });

  it('lets go of a pod once its Node has been deleted', async () => {
    const node = await kube.create(NODES, { metadata: { name: namespace } });
    const template = { spec: { ...spec, nodeName: namespace } };
    await kube.create(SANDBOXES, { metadata: { namespace, name: 'lost' }, spec: { template } });
    const lost = await until(() => kube.get(PODS, `${namespace}/lost`));
    expect((await rejection(remove(lost))).status).to.equal(403);
    await kube.delete(NODES, node, { evenIfChanged: true });
    await remove(lost);
  });

  it("refuses only the deletes of sandboxes' pods by others than Kubernetes while it is down", async () => {
    webhook.stopServing();
    expect((await rejection(remove(pod))).message).to.include('pods.sandbar.dev');
    await remove(await kube.create(PODS, { metadata: { namespace, name: 'another' }, spec }));
    const collector = 'system:serviceaccount:kube-system:generic-garbage-collector';
    await deletePods('mine', '--dry-run=server', `--as=${collector}`);
    await remove(
      await edit(PODS, pod, { metadata: { annotations: { [ANNOTATION.unguarded]: 'true' } } }),
    );
  });
});
