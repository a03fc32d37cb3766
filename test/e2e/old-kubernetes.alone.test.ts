import path from 'node:path';
import { expect } from 'chai';
import { Sandbox } from 'e2b';
import { LABEL } from '../../crds/labels.ts';
import { Cluster } from '../../infra/local/cluster.ts';
import { down, env, kubectl, up } from '../../infra/local/index.ts';
import { rejection } from '../support/until.ts';
import { asOwnCluster } from './context-cli.ts';

// The steps build on each other.
describe('Kubernetes 1.29', function () {
  // The first run downloads it.
  this.timeout(10 * 60_000);
  let name: string;
  before(() => down({ name: (name = `${process.env.SANDBAR_CLUSTER}-old`) }));
  after(() => down({ name }));

  it('runs the core path: `up` creates a sandbox, runs a command on a file, and kills it', async () => {
    await up({ name, offline: true, kubernetes: '1.29', interpreter: false });
    const { serverVersion } = JSON.parse(await kubectl(['version', '--output=json'], { name }));
    const kubelet = '--output=jsonpath={.items[0].status.nodeInfo.kubeletVersion}';
    expect(serverVersion.gitVersion).to.match(/^v1\.29\./);
    expect(await kubectl(['get', 'nodes', kubelet], { name })).to.match(/^v1\.29\./);
  });

  it('has containerd 1.7, where sandboxes run with seccomp alone and say so', async () => {
    const get = (kind, field) =>
      kubectl(['get', kind, `--output=jsonpath={.items[*].${field}}`], { name });
    expect(await get('nodes', 'status.nodeInfo.containerRuntimeVersion')).to.match(/\/\/1\.7\./);
    expect(await get('sandboxes', 'status.userNamespace.cause')).to.include('takes containerd 2');
    expect(await get('pods', 'spec.securityContext.seccompProfile.type')).to.include(
      'RuntimeDefault',
    );
  });

  it("enforces the CRDs' rules", async () => {
    const patch = JSON.stringify({ spec: { updateStrategy: { maxUnavailable: 'some' } } });
    const edit = kubectl(['patch', 'sandboxset', 'base', '--type=merge', '-p', patch], { name });
    expect((await rejection(edit)).message).to.contain('a percentage such as 20%');
  });

  it('is not changed to another version while it runs', async () => {
    const { message } = await rejection(up({ name, offline: true, kubernetes: '1.34' }));
    expect(message).to.contain('runs Kubernetes 1.29. Take it down to use --kubernetes 1.34');
  });

  // These are here because this cluster is thrown away.
  describe('`down --context`', () => {
    const sandbar = (...args: string[]) => asOwnCluster(new Cluster({ name })).run(...args);
    const names = async (...query: string[]) =>
      (await kubectl(['get', ...query, '--output=name'], { name })).split('\n').filter(Boolean);

    it('leaves the keys and a claimed sandbox, still confined, and no service', async () => {
      const { E2B_API_KEY: apiKey, E2B_API_URL: apiUrl } = await env({ name });
      const { sandboxId } = await Sandbox.create({ apiKey, apiUrl });
      const [claimed] = await names('sandboxes', `-l${LABEL.sandboxId}=${sandboxId}`);
      await sandbar('down');
      expect(await names('pods,sandboxsets,networkpolicies')).to.eql([
        `pod/${path.basename(claimed)}`,
        'networkpolicy.networking.k8s.io/sandbar-isolation',
      ]);
      expect(await names('secrets', '-nsandbox-system')).to.include('secret/sandbar-keys');
      const services =
        'pods,services,validatingwebhookconfigurations,mutatingwebhookconfigurations,csidrivers';
      expect(await names(services, '-nsandbox-system')).to.eql([]);
    });

    it('deletes those too with --purge', async () => {
      await sandbar('down', '--purge');
      expect(await names('crds,pods,networkpolicies')).to.eql([]);
      expect(await names('namespaces')).not.to.include('namespace/sandbox-system');
    });
  });
});
