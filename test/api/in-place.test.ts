import { expect } from 'chai';
import { ANNOTATION, LABEL } from '../../crds/labels.ts';
import { newBaseOf, restoredFrom } from '../../services/controller/saved-state/restored-pod.ts';
import { SANDBOXES } from '../../services/domain/kinds.ts';
import { conditionOf } from '../../services/platform/kube/conditions.ts';
import { edit, kube } from '../support/cluster.ts';
import {
  hasEvent,
  podFor,
  reaches,
  ready,
  templateOf,
  temporarySandboxes,
} from '../support/sandboxes.ts';
import { simulatedRuntimes } from './runtimes.ts';
import { agent } from './simulated-agent.ts';

describe('an edit of a running Sandbox', () => {
  const create = temporarySandboxes();
  const retemplate = (sandbox, template) => edit(SANDBOXES, sandbox, { spec: { template } });
  const sized = (cpu) => ({ resources: { requests: { cpu }, limits: { cpu: '1' } } });

  it('takes its files along to another image', async () => {
    const before = await ready(await create());
    await retemplate(before, templateOf({ image: 'other' }));
    const { status } = await ready(await reaches(before, 'InplaceUpdate', 'Succeeded'));
    expect(status.updateRevision).not.to.equal(before.status.updateRevision);
    expect(status.lost).to.have.all.keys('memory');
    const pod = await podFor(before);
    expect([restoredFrom(pod), newBaseOf(pod)]).to.eql([agent.saved[0].id, 'other']);
    expect(pod.metadata.labels['pod-template-hash']).to.equal(status.updateRevision);
  });

  it('keeps its image while its files cannot be saved, and can be undone', async () => {
    const before = await ready(await create());
    agent.fail('save', new Error('No store'));
    await retemplate(before, templateOf({ image: 'other' }));
    const failed = await reaches(before, 'InplaceUpdate', 'Failed');
    expect(conditionOf(failed, 'InplaceUpdate').message).to.match(/cannot be kept.*No store/);
    await retemplate(before, templateOf());
    const { status } = await ready(await reaches(before, 'InplaceUpdate', 'Succeeded'));
    expect(status.podInfo).to.eql(before.status.podInfo);
  });

  it('changes an image that never started in the same pod', async () => {
    const sandbox = await create({ template: templateOf({ image: 'missing' }) });
    const before = await reaches(sandbox, 'Ready', 'StartContainerFailed');
    const { status } = await ready(await retemplate(sandbox, templateOf()));
    expect(status.podInfo.podUID).to.equal(before.status.podInfo.podUID);
  });

  it('resizes the same container', async () => {
    const before = await ready(await create({ template: templateOf(sized('100m')) }));
    await retemplate(before, templateOf(sized('300m')));
    const { status } = await reaches(before, 'InplaceUpdate', 'Succeeded');
    expect(status.podInfo).to.eql(before.status.podInfo);
    expect((await podFor(before)).spec.containers[0].resources.requests).to.include({
      cpu: '300m',
    });
  });

  it("passes on Kubernetes' refusal of a resize, and still applies labels", async () => {
    const sandbox = await ready(await create());
    const amounts = { cpu: '1', memory: '2Gi' };
    const guaranteed = templateOf({ resources: { requests: amounts, limits: amounts } });
    await retemplate(sandbox, { metadata: { labels: { a: 'b' } }, ...guaranteed });
    const failed = await reaches(sandbox, 'InplaceUpdate', 'Failed');
    expect(conditionOf(failed, 'InplaceUpdate').message).to.match(/refused.*QOS/i);
    expect((await podFor(sandbox)).metadata.labels).to.include({ a: 'b' });
  });

  it('adds, changes and removes labels and annotations', async () => {
    const entries = { kept: '1', dropped: '1' };
    const metadata = { labels: entries, annotations: entries };
    const sandbox = await ready(await create({ template: { metadata, ...templateOf() } }));
    const changes = { kept: '2', dropped: null, added: '3' };
    await ready(await retemplate(sandbox, { metadata: { labels: changes, annotations: changes } }));
    const { labels, annotations } = (await podFor(sandbox)).metadata;
    for (const each of [labels, annotations]) {
      expect(each).to.include({ kept: '2', added: '3' }).and.not.to.have.property('dropped');
    }
  });

  it('warns of anything else, and leaves the containers alone until that is undone', async () => {
    const sandbox = await ready(await create());
    await retemplate(sandbox, templateOf({ image: 'other', workingDir: '/' }));
    await reaches(sandbox, 'InplaceUpdate', 'Failed');
    expect(await hasEvent(sandbox, 'InplaceUpdateForbidden')).to.include({ type: 'Warning' });
    expect((await podFor(sandbox)).spec.containers[0].image).to.equal('fine');
    await retemplate(sandbox, templateOf());
    await reaches(sandbox, 'InplaceUpdate', 'Succeeded');
  });

  it('survives a template that has become malformed', async () => {
    const sandbox = await ready(await create());
    for (const template of [
      { spec: { containers: [null, 7] } },
      { metadata: { labels: 'x' }, spec: 'y' },
    ]) {
      await retemplate(sandbox, template);
      await ready(await reaches(sandbox, 'InplaceUpdate', 'Failed'));
    }
  });
});

describe('an upgrade of a Sandbox', () => {
  const create = temporarySandboxes();
  const upgradeTo = (sandbox, main, lifecycle = undefined) =>
    edit(SANDBOXES, sandbox, {
      spec: { template: templateOf(main), upgradePolicy: { type: 'Recreate' }, lifecycle },
    });

  it('replaces the pod', async () => {
    const before = await ready(await create());
    await upgradeTo(before, { workingDir: '/' });
    const { status } = await ready(await reaches(before, 'Upgrading', 'Succeeded'));
    expect(status.phase).to.equal('Running');
    expect(status.podInfo.podUID).not.to.equal(before.status.podInfo.podUID);
    expect((await podFor(before)).spec.containers[0].workingDir).to.equal('/');
    await hasEvent(before, 'SandboxUpgrading');
    expect((await hasEvent(before, 'FilesLost')).message).to.include('Recreate');
  });

  it('passes over a hook that has no command', async () => {
    const sandbox = await ready(await create());
    const lifecycle = { preUpgrade: {}, postUpgrade: { exec: {}, timeoutSeconds: -1 } };
    await reaches(
      await upgradeTo(sandbox, { image: 'other' }, lifecycle),
      'Upgrading',
      'Succeeded',
    );
  });

  it('keeps the old pod when the new one would be refused, and can be called off', async () => {
    const before = await ready(await create());
    await upgradeTo(before, { terminationMessagePolicy: 'Some' });
    const { status } = await reaches(before, 'Upgrading', 'PreUpgradeFailed');
    expect(status.message).to.include('terminationMessagePolicy: Unsupported value');
    await upgradeTo(before, {});
    const after = await ready(before);
    expect(after.status.podInfo).to.eql(before.status.podInfo);
    expect(conditionOf(after, 'Upgrading')).to.equal(undefined);
  });

  it('says why the new pod does not start, and goes on after an edit', async () => {
    const sandbox = await ready(await create());
    await upgradeTo(sandbox, { image: 'missing' });
    const { status } = await reaches(sandbox, 'Upgrading', 'UpgradePodFailed');
    expect(status.message).to.include('no such image');
    await upgradeTo(sandbox, { image: 'other' });
    await ready(await reaches(sandbox, 'Upgrading', 'Succeeded'));
  });

  it('fails before it touches the pod when a hook has no runtime to run in', async () => {
    const before = await ready(await create());
    await upgradeTo(before, { image: 'other' }, { preUpgrade: { exec: { command: ['true'] } } });
    const { status } = await reaches(before, 'Upgrading', 'PreUpgradeFailed');
    expect(status.message).to.include('has no runtime');
    expect(status.podInfo).to.eql(before.status.podInfo);
  });
});

describe('a hand-made Sandbox with the label sandbox-claimed', () => {
  const ran = [];
  const place = simulatedRuntimes({
    probe(_, argv) {
      ran.push(argv);
      return argv[0] === 'true'
        ? { outcome: 'Succeeded', message: '' }
        : { outcome: 'Error', message: 'no' };
    },
  });
  const create = async (name, claimed) => {
    const metadata = { namespace: place.namespace, name, labels: { [LABEL.claimed]: claimed } };
    const spec = { template: templateOf(), runtimes: [{ name: 'agent-runtime' }] };
    return ready(await kube.create(SANDBOXES, { metadata, spec }));
  };

  it('has a token for its hooks and its author, where that is true', async () => {
    const { metadata } = await create('claimed', 'true');
    const { accessToken } = place.runtimes.get('claimed').claims.current;
    expect(accessToken).to.be.a('string').and.equal(metadata.annotations[ANNOTATION.accessToken]);
  });

  it('has its hooks run with no token, where that is false', async () => {
    const lifecycle = {
      preUpgrade: { exec: { command: ['true'] } },
      postUpgrade: { exec: { command: ['false'] } },
    };
    const spec = {
      template: templateOf({ image: 'other' }),
      upgradePolicy: { type: 'Recreate' },
      lifecycle,
    };
    const sandbox = await edit(SANDBOXES, await create('unclaimed', 'false'), { spec });
    const { status } = await reaches(sandbox, 'Upgrading', 'PostUpgradeFailed');
    expect([ran, status.message]).to.eql([[['true'], ['false']], 'The hook failed: no']);
  });
});
