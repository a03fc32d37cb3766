import { randomUUID } from 'node:crypto';
import { expect } from 'chai';
import { FINALIZER, LABEL } from '../../crds/labels.ts';
import { newBaseOf, restoredFrom } from '../../services/controller/saved-state/restored-pod.ts';
import { SANDBOX_TEMPLATES, SANDBOXES, UPDATE_OPS } from '../../services/domain/kinds.ts';
import { conditionOf } from '../../services/platform/kube/conditions.ts';
import { keyOf, PODS } from '../../services/platform/kube/resources.ts';
import { createNamespace, edit, kube } from '../support/cluster.ts';
import { hasEvent, podFor, reaches as reachesReason, when } from '../support/sandboxes.ts';
import { rejection, until } from '../support/until.ts';
import { controllersKube, restartControllers } from './hooks.ts';
import { agent } from './simulated-agent.ts';

const toImage = (image) => ({ spec: { containers: [{ name: 'main', image }] } });

describe('a SandboxUpdateOps', () => {
  let namespace;
  beforeEach(async () => (namespace = await createNamespace()));

  const create = (name, spec) =>
    kube.create(UPDATE_OPS, {
      metadata: { namespace, name },
      spec: { selector: { matchLabels: { app: 'a' } }, patch: toImage('two'), ...spec },
    });

  const sandboxes = async () => (await kube.list(SANDBOXES, { namespace })).items;
  const labelled = async (label) =>
    (await sandboxes()).map(({ metadata }) => metadata.labels[label]);
  const images = async () =>
    (await kube.list(PODS, { namespace })).items.map(
      (pod) => newBaseOf(pod) ?? pod.spec.containers[0].image,
    );

  /** Sandboxes that the selector takes, once they run. Each is given as an image or a spec. */
  async function start(specs) {
    for (const [name, given] of Object.entries(specs)) {
      const spec = typeof given === 'string' ? { template: toImage(given) } : given;
      await kube.create(SANDBOXES, { metadata: { namespace, name, labels: { app: 'a' } }, spec });
    }
    await until(async () => (await sandboxes()).every(({ status }) => status?.phase === 'Running'));
  }

  const reaches = (ops, ...phases) =>
    until(async () => {
      const now = await kube.get(UPDATE_OPS, keyOf(ops));
      return phases.includes(now.status?.phase) && now;
    });
  async function outcomeOf(ops) {
    const ended = await reaches(ops, 'Completed', 'Failed');
    return `${ended.status.phase}: ${conditionOf(ended, 'Progressing').message}`;
  }

  it('updates what differs, and leaves nothing behind when it is deleted', async () => {
    await kube.create(SANDBOX_TEMPLATES, {
      metadata: { namespace, name: 'shared' },
      spec: { template: toImage('one') },
    });
    await start({ a: 'one', b: 'two', c: { templateRef: { name: 'shared' } } });
    const ops = await create('roll', { paused: true });
    expect((await reaches(ops, 'Updating')).metadata.finalizers).to.eql([FINALIZER.updateOps]);
    expect(await outcomeOf(await create('second', {}))).to.match(
      /^Failed: .*"roll" has not finished/,
    );
    expect(await images()).to.eql(['one', 'two', 'one']);

    await edit(UPDATE_OPS, ops, { spec: { paused: false } });
    expect(await outcomeOf(ops)).to.equal('Completed: 2 updated, 1 already as patched');
    expect(await images()).to.eql(['two', 'two', 'two']);
    expect(await labelled(LABEL.updateOps)).to.eql(['roll', undefined, 'roll']);
    expect((await sandboxes()).filter(({ spec }) => spec.upgradePolicy)).to.eql([]);

    await kube.delete(UPDATE_OPS, ops, { evenIfChanged: true });
    await until(async () => !(await kube.get(UPDATE_OPS, keyOf(ops))));
    expect((await labelled(LABEL.updateOps)).filter(Boolean)).to.eql([]);
  });

  it('keeps the files unless it names Recreate, which leaves an event', async () => {
    await start({ a: 'one' });
    expect(await outcomeOf(await create('keeps', {}))).to.equal('Completed: 1 updated');
    const [kept] = await sandboxes();
    expect(restoredFrom(await podFor(kept))).to.equal(agent.saved[0].id);
    expect(kept.status.lost).to.have.all.keys('memory');

    const recreating = { patch: toImage('three'), updateStrategy: { type: 'Recreate' } };
    expect(await outcomeOf(await create('erases', recreating))).to.equal('Completed: 1 updated');
    expect(restoredFrom(await podFor(kept))).to.equal(undefined);
    expect((await hasEvent(kept, 'FilesLost')).message).to.include('Recreate');
  });

  it('fails, and spares the pod, when the files cannot be saved', async () => {
    await start({ a: 'one' });
    agent.fail('save', new Error('No store'));
    expect(await outcomeOf(await create('roll', {}))).to.match(/^Failed: .*a: .*kept.*No store/);
    expect(await images()).to.eql(['one']);
  });

  it('takes its policy back when it was deleted during an upgrade', async () => {
    await start({ a: 'one' });
    agent.hold('save');
    const ops = await create('roll', {});
    await agent.held('save');
    await kube.delete(UPDATE_OPS, ops, { evenIfChanged: true });
    await until(async () => !(await kube.get(UPDATE_OPS, keyOf(ops))));
    agent.release('save');
    await when((await sandboxes())[0], (_, { spec }) => !spec.upgradePolicy);
    expect(await images()).to.eql(['two']);
  });

  it('keeps the files where the first release filled in Recreate for it', async () => {
    await start({ deleted: 'one', named: 'one', unnamed: 'one' });
    const idle = { selector: { matchLabels: { app: 'none' } } };
    const uidOf = async (name, spec) => (await create(name, { ...idle, ...spec })).metadata.uid;
    const attempts = [
      randomUUID(),
      await uidOf('named', { updateStrategy: { type: 'Recreate' } }),
      await uidOf('unnamed', {}),
    ];
    const all = await sandboxes();
    await restartControllers(async () => {
      for (const [n, sandbox] of all.entries()) {
        const upgradePolicy = { type: 'Recreate', attempt: attempts[n] };
        await edit(SANDBOXES, sandbox, { spec: { template: toImage('two'), upgradePolicy } });
      }
    });
    const done = await Promise.all(
      all.map((each) => reachesReason(each, 'Upgrading', 'Succeeded')),
    );
    expect(done.map(({ status }) => !!status.restoredFrom)).to.eql([true, false, true]);
  });

  it('keeps to maxUnavailable and name order while its watch lags and a reply is lost', async () => {
    await start({ d: 'one', c: 'one', b: 'one', a: 'one' });
    const { resourceVersion } = await kube.list(SANDBOXES, { namespace });
    controllersKube.lagMs = 200;
    controllersKube.replace = async (...call) => {
      delete controllersKube.replace;
      await controllersKube.replace(...call);
      throw new Error('The reply was lost');
    };
    const ops = await create('paced', { updateStrategy: { maxUnavailable: '50%' } });
    expect(await outcomeOf(ops)).to.equal('Completed: 4 updated');
    expect(controllersKube).not.to.have.own.property('replace');

    const seen = new Set();
    const down = new Set();
    const stop = new AbortController();
    for await (const { object } of kube.watch(
      SANDBOXES,
      { namespace },
      resourceVersion,
      stop.signal,
    )) {
      const { metadata, status } = object;
      if (!metadata.labels[LABEL.updateOps]) continue;
      seen.add(metadata.name);
      const isUp = status.phase === 'Running' && status.observedGeneration > 1;
      down[isUp ? 'delete' : 'add'](metadata.name);
      expect(down.size).to.be.at.most(2);
      if (seen.size === 4 && down.size === 0) break;
    }
    stop.abort();
    expect([...seen]).to.eql(['a', 'b', 'c', 'd']);
  });

  it('halts at a bad image, and a later one repairs that', async () => {
    await start({ a: 'one', b: 'one' });
    const bad = await create('bad', {
      patch: toImage('missing'),
      updateStrategy: { type: 'Recreate' },
    });
    const halted = await when(bad, (status) => status.failedReplicas, UPDATE_OPS);
    expect(halted.status.phase).to.equal('Updating');
    expect(conditionOf(halted, 'Progressing')).to.include({
      status: 'False',
      reason: 'TooManyFailures',
    });
    expect(await labelled(LABEL.upgradeFailed)).to.eql(['true', undefined]);

    expect(await outcomeOf(await create('good', {}))).to.equal('Completed: 2 updated');
    expect(await outcomeOf(bad)).to.match(/^Failed: 0 updated, 1 failed.* a: .*no such image/);
    expect(await labelled(LABEL.upgradeFailed)).to.eql([undefined, undefined]);
    expect(await images()).to.eql(['two', 'two']);
  });

  it('fails, and spares the pod, when its patch is malformed or does not fit', async () => {
    await start({ a: 'one' });
    const patchOf = (container) => ({ patch: { spec: { containers: [container] } } });
    expect(await outcomeOf(await create('nameless', patchOf({ image: 'two' })))).to.match(
      /^Failed: spec.patch.spec.containers: /,
    );
    expect(await outcomeOf(await create('typo', patchOf({ name: 'mian' })))).to.match(
      /^Failed: .*"mian" without an image/,
    );
    expect((await sandboxes())[0].metadata.generation).to.equal(1);
  });

  it('keeps its selector, patch and hooks, but can change pace', async () => {
    const ops = await create('fixed', { paused: true });
    const edits = [
      { selector: { matchLabels: { app: 'b' } } },
      { patch: toImage('three') },
      { patch: { metadata: { labels: { a: 'b' } } } },
      { patch: null },
      { lifecycle: { preUpgrade: { exec: { command: ['true'] } } } },
    ];
    for (const spec of edits) {
      const { message } = await rejection(edit(UPDATE_OPS, ops, { spec }));
      expect(message).to.include(`${Object.keys(spec)[0]} is immutable`);
    }
    await edit(UPDATE_OPS, ops, { spec: { paused: false, updateStrategy: { maxUnavailable: 2 } } });
  });
});
