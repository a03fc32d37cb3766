import { expect } from 'chai';
import { Sandbox } from 'e2b';
import { LABEL } from '../../crds/labels.ts';
import { PODS } from '../../services/platform/kube/resources.ts';
import { kube, podOf, sandboxById, temporaryPools } from '../support/cluster.ts';
import { isGone, when } from '../support/sandboxes.ts';
import { until } from '../support/until.ts';
import { testImage } from './images.ts';
import { sh } from './shell.ts';

const HOSTNAME = 'kubernetes.io/hostname';
const PRIORITY_CLASSES = {
  apiVersion: 'scheduling.k8s.io/v1',
  kind: 'PriorityClass',
  plural: 'priorityclasses',
};

const apartFrom = (matchLabels) => ({
  podAntiAffinity: {
    requiredDuringSchedulingIgnoredDuringExecution: [
      { topologyKey: HOSTNAME, labelSelector: { matchLabels } },
    ],
  },
});

describe('a sandbox whose pod is preempted @long', () => {
  const newPool = temporaryPools();
  const made = [];
  const make = async (resource, object) => {
    made.push([resource, await kube.create(resource, object)]);
  };
  after(() =>
    Promise.all(made.map(([kind, object]) => kube.delete(kind, object, { evenIfChanged: true }))),
  );

  it('is moved with its files and processes, though its command obeys SIGTERM and its template allows 1 s', async () => {
    const image = await testImage('busybox');
    const command = ['sleep', 'infinity'];
    // Both keep apart, or the scheduler of Kubernetes 1.34 would not notice that the rival has gone.
    const affinity = apartFrom({ role: 'rival' });
    // A member would keep the rival from the node as well, and the scheduler would not notice it go.
    const pool = await newPool({ replicas: 0, container: { image, command }, pod: { affinity } });
    const sandbox = await Sandbox.create(pool.name);
    const object = await sandboxById(sandbox.sandboxId);
    const sum = await sh(sandbox, 'head -c 20000000 /dev/urandom >/work; md5sum /work');
    const pid = await sh(sandbox, 'sleep infinity >/dev/null 2>&1 & echo $!');
    const pod = await podOf(sandbox.sandboxId);
    const { namespace, name } = pod.metadata;
    await until(async () => (await podOf(sandbox.sandboxId)).metadata.labels[LABEL.owner]);

    await make(PRIORITY_CLASSES, { metadata: { name: namespace }, value: 1 });
    await make(PODS, {
      metadata: { namespace, name: 'rival', labels: { role: 'rival' } },
      spec: {
        priorityClassName: namespace,
        nodeSelector: { [HOSTNAME]: pod.spec.nodeName },
        affinity: apartFrom({ [LABEL.sandboxName]: name }),
        terminationGracePeriodSeconds: 0,
        containers: [{ name: 'main', image, command }],
      },
    });
    await isGone(PODS, pod);
    await until(async () => (await kube.get(PODS, `${namespace}/rival`)).spec.nodeName);
    // Its rival keeps it off the only node.
    const { status } = await when(
      object,
      ({ message, endReason }) => endReason ?? message?.includes('unschedulable'),
    );
    expect([status.phase, status.pause?.depth]).to.eql(['Resuming', 'Hibernated']);
    expect((await sandbox.getInfo()).state).to.equal('running');

    const held = sh(sandbox, `md5sum /work; cat /proc/${pid}/comm`);
    await kube.delete(PODS, made.pop()[1], { evenIfChanged: true });
    expect(await held).to.equal(`${sum}\nsleep`);
  });
});
