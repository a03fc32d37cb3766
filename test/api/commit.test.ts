import { expect } from 'chai';
import { LABEL } from '../../crds/labels.ts';
import { COMMITS } from '../../services/domain/kinds.ts';
import { DomainError } from '../../services/platform/errors.ts';
import { conditionOf } from '../../services/platform/kube/conditions.ts';
import { PODS, SECRETS } from '../../services/platform/kube/resources.ts';
import { createNamespace, edit, kube } from '../support/cluster.ts';
import { isGone, ready, templateOf, temporarySandboxes, when } from '../support/sandboxes.ts';
import { rejection, until } from '../support/until.ts';
import { agent, silence } from './simulated-agent.ts';

describe('a Commit', () => {
  const newSandbox = temporarySandboxes();
  let sandbox;
  before(async () => (sandbox = await ready(await newSandbox())));

  const create = (spec, namespace = newSandbox.namespace) =>
    kube.create(COMMITS, {
      metadata: { namespace, generateName: 'commit-' },
      spec: { podName: sandbox.metadata.name, containerName: 'main', image: 'r.test/a:1', ...spec },
    });
  const finished = async (...given) =>
    when(await create(...given), (s) => s.completionTime, COMMITS);
  const verdicts = ({ status }) => [status.phase, ...status.conditions.map(({ reason }) => reason)];

  it('pushes with the first Secret that exists, after a try that found no agent', async () => {
    await kube.create(SECRETS, {
      metadata: { namespace: newSandbox.namespace, name: 'login' },
      type: 'kubernetes.io/dockerconfigjson',
      stringData: { '.dockerconfigjson': '{"auths":{}}' },
    });
    agent.next(sandbox, 'commit', new DomainError('unreachable', 'The agent is away'));
    const commit = await finished({ registryAuth: { secrets: ['missing', 'login'] } });
    expect(verdicts(commit)).to.eql([
      'Succeeded',
      'CommitContainerSuccess',
      'PushCommittedImageSuccess',
    ]);
    expect(commit.status).to.include({ commitID: commit.metadata.name, digest: 'sha256:pushed' });
    expect(agent.callsOn(sandbox, 'commit')[1].body).to.include({
      target: 'r.test/a:1',
      auth: '{"auths":{}}',
    });

    const change = edit(COMMITS, commit, { spec: { image: 'other' } });
    expect((await rejection(change)).message).to.include('image is immutable');
    await edit(COMMITS, commit, { spec: { ttl: '0s' } });
    await isGone(COMMITS, commit);
  });

  it('fails when the registry refuses', async () => {
    agent.next(sandbox, 'commit', () => ({ pushFailure: 'denied' }));
    const commit = await finished();
    expect(verdicts(commit)).to.eql([
      'Failed',
      'CommitContainerSuccess',
      'PushCommittedImageFailed',
    ]);
  });

  it('stops the agent when its time is up', async () => {
    agent.next(sandbox, 'commit', silence);
    const commit = await finished({ timeoutSeconds: 1 });
    expect(conditionOf(commit, 'CommitContainer').message).to.include('timeoutSeconds of 1');
    await until(() => agent.callsOn(sandbox, 'commit').at(-1).signal.aborted);
  });

  it("is only for a running container of a sandbox's pod in its own namespace", async () => {
    const labels = { [LABEL.createdBy]: 'sandbox' };
    const metadata = { namespace: newSandbox.namespace, name: 'impostor', labels };
    const impostor = await kube.create(PODS, { metadata, ...templateOf() });
    for (const [cause, ...given] of [
      ['No sandbox in this namespace', {}, await createNamespace()],
      ['No sandbox in this namespace', { podName: 'impostor' }],
      ['no running container "other"', { containerName: 'other' }],
    ]) {
      const commit = await finished(...given);
      expect(verdicts(commit)).to.eql(['Failed', 'CommitContainerFailed']);
      expect(conditionOf(commit, 'CommitContainer').message).to.include(cause);
    }
    await kube.delete(PODS, impostor, { evenIfChanged: true });
  });
});
