import { readFile } from 'node:fs/promises';
import { expect } from 'chai';
import { Sandbox } from 'e2b';
import { parse } from 'yaml';
import { NAMES } from '../../crds/names.ts';
import { Cluster } from '../../infra/local/cluster.ts';
import { kubectl, up } from '../../infra/local/index.ts';
import { kubectlFor } from '../../infra/local/kubernetes/kubectl.ts';
import { ofKind, outlivesInstall } from '../../infra/rollout/objects.ts';
import { readInstallRecord } from '../../infra/rollout/record.ts';
import { uninstall } from '../../infra/rollout/uninstall.ts';
import { manifestsOf } from '../../infra/sandbar.ts';
import { keyOf, PODS } from '../../services/platform/kube/resources.ts';
import { kube, podOf, Pool } from '../support/cluster.ts';
import { until } from '../support/until.ts';
import { hasPulumi, temporaryStack } from './pulumi-project.ts';

const SYSTEM = '--namespace=sandbox-system';
const SECRET_VALUE = 'only-for-the-cluster';

const existing = (items: object[]) =>
  kubectl(['get', '--output=name', '--ignore-not-found', '--filename=-'], {
    input: JSON.stringify({ apiVersion: 'v1', kind: 'List', items }),
  });

// The steps build on each other. They take the test cluster's install away, and put it back.
describe('a real Pulumi stack (needs the pulumi CLI and its Kubernetes provider)', function () {
  this.timeout(15 * 60_000);
  let stack, kept, removable, pools, apiKey: string, sandbox: Sandbox;

  before(async function () {
    if (!hasPulumi()) this.skip();
    const cluster = new Cluster();
    const config = parse(await readFile(cluster.path('sandbar.yaml'), 'utf8'));
    const objects = manifestsOf(config).flat();
    kept = objects.filter(outlivesInstall);
    removable = objects.filter((object) => !outlivesInstall(object));
    pools = objects.filter(ofKind('SandboxSet')).map(({ metadata }) => new Pool(metadata));
    stack = await temporaryStack({ 'sandbar:config': config });

    const admin = kubectlFor(cluster);
    await uninstall(admin, await readInstallRecord(admin), false);
    await kubectl(['delete', 'secret', NAMES.adminKeySecret, SYSTEM]);
  });

  after(async () => {
    if (!stack) return;
    try {
      await sandbox?.kill().catch(() => {});
      await stack.pulumi('destroy', '--yes', '--skip-preview');
    } finally {
      await kubectl(['delete', 'secret', NAMES.adminKeySecret, SYSTEM, '--ignore-not-found']);
      const entry = `--from-literal=apiKey=${process.env.E2B_API_KEY}`;
      await kubectl(['create', 'secret', 'generic', NAMES.adminKeySecret, SYSTEM, entry]);
      await up({ offline: true });
      await stack.remove();
    }
  });

  /** The cluster's relays take a moment to find new Services. */
  const onceServed = (call) => until(() => call().catch((error) => expect.fail(error.message)));

  it('previews and installs, and outputs a new key that starts a sandbox', async () => {
    await stack.pulumi('up', '--yes');
    const { adminKey, ...others } = await stack.outputs();
    const domain = process.env.E2B_DOMAIN;
    expect(others).to.eql({
      domain,
      apiUrl: `https://api.${domain}`,
      consoleUrl: `https://console.${domain}`,
    });
    expect((apiKey = adminKey)).not.to.equal(process.env.E2B_API_KEY);

    await onceServed(() => Sandbox.list({ apiKey }).nextItems());
    sandbox = await Sandbox.create({ apiKey, timeoutMs: 3_600_000, envs: { WORD: 'sealed' } });
    await onceServed(() => sandbox.files.write('note', 'from before'));
  });

  it('changes nothing on a second up', async () => {
    // Waiting for a CRD that it adopts, the provider can record the copy from before its own write.
    await stack.pulumi('up', '--yes', '--refresh', '--expect-no-changes');
  });

  it('keeps the key and secret config out of its state', async () => {
    const path = 'sandbar:config.ingress.annotations.note';
    await stack.pulumi('config', 'set', '--secret', '--path', path, SECRET_VALUE);
    await stack.pulumi('up', '--yes', '--skip-preview');
    expect(await kubectl(['get', 'ingress', SYSTEM, '--output=json'])).to.include(SECRET_VALUE);
    const state = await stack.pulumi('stack', 'export');
    const leaked = [apiKey, btoa(apiKey), SECRET_VALUE].filter((each) => state.includes(each));
    expect(leaked).to.eql([]);
  });

  it("destroys all but the CRDs, namespaces, keys, and users' sandboxes with their isolation", async () => {
    await Promise.all(pools.map((pool) => pool.full()));
    const members = (await Promise.all(pools.map((pool) => pool.members()))).flat();
    expect(members).not.to.eql([]);

    await stack.pulumi('destroy', '--yes', '--skip-preview');
    expect(await existing(removable)).to.equal('');
    expect((await existing(kept)).trim().split('\n')).to.have.length(kept.length);
    await kubectl(['get', 'secrets', NAMES.adminKeySecret, NAMES.keysSecret, SYSTEM]);

    const { metadata, status } = await podOf(sandbox.sandboxId);
    expect([status.phase, metadata.deletionTimestamp]).to.eql(['Running', undefined]);
    // A pod that outlasted the node agent could never end.
    for (const key of members.map(keyOf))
      expect(await kube.get(PODS, key), key).to.equal(undefined);
  });

  it('reinstalls, and the old sandbox answers to the old key and token', async () => {
    await stack.pulumi('up', '--yes');
    expect((await stack.outputs()).adminKey).to.equal(apiKey);
    expect(await onceServed(() => sandbox.files.read('note'))).to.equal('from before');
    const again = await onceServed(() => Sandbox.connect(sandbox.sandboxId, { apiKey }));
    expect((await again.commands.run('echo $WORD')).stdout).to.equal('sealed\n');
  });
});
