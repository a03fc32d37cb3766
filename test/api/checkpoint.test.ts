import { expect } from 'chai';
import { ANNOTATION, LABEL } from '../../crds/labels.ts';
import { startCollecting } from '../../services/controller/collect/start.ts';
import { CHECKPOINTS, keyOf, PODS, SANDBOXES } from '../../services/lib/kube/resources.ts';
import { randomName } from '../../services/lib/sandbox/id.ts';
import { watchWorld } from '../../services/lib/sandbox/world.ts';
import { DomainError } from '../../services/lib/service/errors.ts';
import { restoredFrom } from '../../services/lib/state/restore.ts';
import { createNamespace, edit, kube } from '../support/cluster.ts';
import { testKeyring } from '../support/objects.ts';
import {
  isGone,
  podFor,
  ready,
  templateOf,
  temporarySandboxes,
  when,
} from '../support/sandboxes.ts';
import { rejection, until } from '../support/until.ts';
import { controllersKube, restartControllers } from './hooks.ts';
import { agent, silence } from './simulated-agent.ts';

describe('a Checkpoint', () => {
  const newSandbox = temporarySandboxes();
  const stop = new AbortController();
  after(() => stop.abort());
  const running = async (spec) => ready(await newSandbox(spec));

  const create = (spec, name = `cp-${randomName(6)}`) =>
    kube.create(CHECKPOINTS, { metadata: { namespace: newSandbox.namespace, name }, spec });
  const of = (sandbox, spec) => create({ sandboxName: sandbox.metadata.name, ...spec });
  const phase = (checkpoint, wanted) => when(checkpoint, (s) => s.phase === wanted, CHECKPOINTS);
  const remove = (resource, object) => kube.delete(resource, object, { evenIfChanged: true });
  const restore = (reference, namespace = newSandbox.namespace) =>
    kube.create(SANDBOXES, {
      metadata: {
        ...{ namespace, generateName: 'clone-' },
        annotations: { [ANNOTATION.restoreFrom]: reference },
      },
      spec: { template: templateOf() },
    });

  it('saves a sandbox, says what it holds, and starts others of its namespace', async () => {
    const source = await running();
    const { metadata, status } = await phase(
      await create({ podName: source.metadata.name }),
      'Succeeded',
    );
    expect(status.message).to.include('not its memory');
    expect(metadata.labels).to.eql({
      [LABEL.sandboxName]: source.metadata.name,
      [LABEL.sandboxUid]: source.metadata.uid,
      [LABEL.checkpointId]: status.checkpointId,
      [LABEL.checkpointType]: 'filesystem',
    });

    const clone = await ready(await restore(status.checkpointId));
    expect(restoredFrom(await podFor(clone))).to.equal(status.savedState.id);
    const stranger = await restore(status.checkpointId, await createNamespace());
    await when(stranger, ({ message }) => message.includes('There is no Checkpoint'));
    expect(await podFor(stranger)).to.equal(undefined);
  });

  it('refuses memory, a bad TTL, and no source or two', async () => {
    for (const [spec, cause] of [
      [{ podName: 'a', persistentContents: ['memory'] }, 'does not support memory'],
      [{ podName: 'a', ttlAfterFinished: '1w' }, 'must be a duration'],
      [{ podName: 'a', sandboxName: 'b' }, 'must be equal'],
      [{}, 'needs a sandboxName or a podName'],
    ]) {
      expect((await rejection(create(spec))).message).to.include(cause);
    }
  });

  it('outlasts a dead agent and a restart of the controller, while a clone waits with no pod', async () => {
    const source = await running();
    agent.next(source, 'save', new DomainError('unreachable', 'The agent is away'), silence);
    const checkpoint = await of(source, { ttlAfterFinished: '30d' });
    const clone = await restore(checkpoint.metadata.name);
    await until(() => agent.callsOn(source, 'save').length === 2);
    expect((await phase(checkpoint, 'Creating')).status.message).to.include('The agent is away');
    await when(clone, ({ message }) => message.includes('Waiting for the Checkpoint'));
    expect(await podFor(clone)).to.equal(undefined);

    await restartControllers();
    const { id } = (await phase(checkpoint, 'Succeeded')).status.savedState;
    expect(agent.callsOn(source, 'save').map(({ body }) => body.id)).to.eql([id, id, id]);
    expect((await ready(clone)).status.restoredFrom.id).to.equal(id);
  });

  it('fails with the cause, which its clone shows too', async () => {
    const source = await running();
    agent.next(source, 'save', new DomainError('unsupported', 'It is too large'));
    const { status } = await phase(await of(source, { keepRunning: false }), 'Failed');
    expect(status).to.include({ message: 'It is too large' }).and.not.have.property('savedState');
    const clone = await restore(status.checkpointId);
    await when(clone, ({ message }) => message.includes('has no files. It is too large'));
    expect([await podFor(clone), (await ready(source)).status.phase]).to.eql([
      undefined,
      'Running',
    ]);

    const orphan = await phase(await create({ sandboxName: 'nobody' }), 'Failed');
    expect(orphan.status.message).to.include('There is no Sandbox "nobody"');
  });

  it('ends its sandbox with keepRunning: false, and goes when its time is up', async () => {
    const source = await running();
    const pod = await podFor(source);
    const checkpoint = await of(source, { keepRunning: false, ttlAfterFinished: '0s' });
    await when(source, ({ phase }) => phase === 'Succeeded');
    await Promise.all([isGone(PODS, pod), isGone(CHECKPOINTS, checkpoint)]);
  });

  it('records what others gave the pod, and no files, with podInfo alone', async () => {
    const source = await running();
    await edit(PODS, source, { metadata: { labels: { mesh: 'joined' } } });
    await when(await edit(SANDBOXES, source, { spec: { hibernateAfter: '1h' } }), () => true);
    const { status } = await phase(
      await of(source, { persistentContents: ['podInfo'] }),
      'Succeeded',
    );
    expect(status.podTemplateDelta).to.eql({ metadata: { labels: { mesh: 'joined' } } });
    expect(agent.callsOn(source, 'save')).to.eql([]);
  });

  it("shares a paused sandbox's state, and does not wake it", async () => {
    const source = await running({ persistentContents: ['filesystem'] });
    agent.hold('save');
    await when(
      await edit(SANDBOXES, source, { spec: { paused: true } }),
      (s) => s.phase === 'Paused',
    );
    const checkpoint = await phase(await of(source), 'Pending');
    agent.release('save');

    const { savedState } = (await phase(checkpoint, 'Succeeded')).status;
    const { status } = await kube.get(SANDBOXES, keyOf(source));
    expect(status).to.deep.include({ phase: 'Paused', savedState });
    expect([agent.callsOn(source, 'save').length, agent.callsOn(source, 'thaw')]).to.eql([1, []]);
  });

  it('has its state removed with the last reference, and not while one is on its way', async () => {
    const [kept, dropped] = await Promise.all(
      [1, 2].map(async () => phase(await of(await running()), 'Succeeded')),
    );
    const [keptId, droppedId] = [kept, dropped].map(({ status }) => status.savedState.id);
    const [removed, installedAt] = [[], Date.now()];
    const stored = (id, lastWriteMs) => ({ namespace: newSandbox.namespace, id, lastWriteMs });
    const store = {
      list: async () => [
        ...[stored(keptId, 0), stored('abandoned', 0), stored('inherited', installedAt)],
        ...[stored('from-a-backup', installedAt - 1), stored('fresh', Date.now() + 1)],
      ],
      remove: async (namespace, id) => namespace === newSandbox.namespace && removed.push(id),
    };
    const world = await watchWorld(kube, { keyring: testKeyring, idPrefix: '' }, stop.signal);
    startCollecting(world, store, installedAt, stop.signal, 0);

    controllersKube.lagMs = 100;
    const clone = await restore(kept.status.checkpointId);
    await remove(CHECKPOINTS, kept);
    await isGone(CHECKPOINTS, kept);
    expect((await ready(clone)).status.restoredFrom.id).to.equal(keptId);
    await remove(CHECKPOINTS, dropped);
    await until(() => removed.includes(droppedId));
    expect(removed).to.have.members(['abandoned', 'inherited', droppedId]);
  });
});
