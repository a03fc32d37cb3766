import * as pulumi from '@pulumi/pulumi';
import { expect } from 'chai';
import { manifestsOf } from '../../../infra/sandbar.ts';
import { ADMIN_KEY, argsOf, rollOut } from './mocks.ts';

/** Leaves out what the component adds for the provider. */
const withoutHints = (object) =>
  JSON.parse(JSON.stringify(object), (key, value) => {
    const isEmptied = key === 'annotations' && Object.keys(value).length === 0;
    return key.startsWith('pulumi.com/') || isEmptied ? undefined : value;
  });

/** What Pulumi would store unencrypted. */
const inTheClear = (inputs) =>
  JSON.stringify(inputs, (_, value) => (pulumi.runtime.isRpcSecret(value) ? undefined : value));

describe('the Pulumi component', () => {
  let prod;
  before(async () => (prod = await rollOut(argsOf('prod'))));

  const ofKind = (kind: string) => {
    const found = prod.resources.filter((each) => each.kind === kind);
    expect(found, kind).not.to.eql([]);
    return found;
  };

  /** Every resource that this one is made after, and deleted before. */
  function prerequisites({ opts }, found = new Set()) {
    for (const each of prod.resources) {
      if (found.has(each) || !opts.dependsOn.includes(each.resource)) continue;
      prerequisites(each, found.add(each));
    }
    return found;
  }

  it('registers each synthesized object once, as it is', () => {
    const objects = manifestsOf(argsOf('prod').config).flat();
    const registered = prod.resources.map(({ inputs }) => withoutHints(inputs));
    expect(registered).to.have.deep.members(objects.map(withoutHints));
    const urns = new Set(prod.resources.map(({ type, name }) => `${type} ${name}`));
    expect(urns.size).to.equal(objects.length);
  });

  it("gives each the provider's own type", () => {
    expect(prod.resources.map(({ type }) => type)).to.include.members([
      'kubernetes:core/v1:Service',
      'kubernetes:apps/v1:Deployment',
      'kubernetes:rbac.authorization.k8s.io/v1:Role',
      'kubernetes:cert-manager.io/v1:Certificate',
      'kubernetes:agents.kruise.io/v1alpha1:SandboxSet',
    ]);
  });

  for (const [later, ...earlier] of [
    ['ServiceAccount', 'Namespace'],
    ['Deployment', 'CustomResourceDefinition', 'ClusterRoleBinding', 'ConfigMap', 'Certificate'],
    ['DaemonSet', 'CSIDriver', 'ServiceAccount'],
    ['ValidatingWebhookConfiguration', 'Deployment', 'Service'],
    ['MutatingWebhookConfiguration', 'Deployment', 'Service'],
    ['SandboxSet', 'Deployment', 'DaemonSet', 'ValidatingWebhookConfiguration', 'NetworkPolicy'],
  ]) {
    it(`makes a ${later} after, and deletes it before, every ${earlier.join(', ')}`, () => {
      for (const each of ofKind(later)) {
        const found = prerequisites(each);
        const missed = earlier.flatMap(ofKind).filter((other) => !found.has(other));
        expect(missed.map(({ name }) => name)).to.eql([]);
      }
    });
  }

  it('does not wait for Services and Ingresses, whose pods come later', () => {
    for (const { inputs } of ['Service', 'Ingress'].flatMap(ofKind)) {
      expect(inputs.metadata.annotations).to.include({ 'pulumi.com/skipAwait': 'true' });
    }
  });

  it("keeps only CRDs, namespaces, saved states and the sandboxes' isolation on a destroy", () => {
    const kept = prod.resources.filter(({ opts }) => opts.retainOnDelete);
    expect(kept.map(({ name }) => name)).to.have.members([
      ...ofKind('CustomResourceDefinition').map(({ name }) => name),
      'sandbar/sandbox-system',
      'sandbar/sandbox-system/sandbox-store',
      'sandbar/sandboxes',
      'sandbar/sandboxes/sandbar-isolation',
    ]);
  });

  it("overrules another tool's fields in what was kept, but not in a namespace", () => {
    const isForced = ({ inputs }) => inputs.metadata.annotations?.['pulumi.com/patchForce'];
    const kept = prod.resources.filter(({ opts }) => opts.retainOnDelete);
    expect(prod.resources.filter(isForced).map(({ name }) => name)).to.eql(
      kept.filter(({ kind }) => kind !== 'Namespace').map(({ name }) => name),
    );
  });

  it('keeps only namespaces when told to delete the data, which no example stack does', async () => {
    for (const stack of ['dev', 'prod'])
      expect(argsOf(stack).deleteDataOnDestroy).to.equal(undefined);
    const { resources } = await rollOut({ ...argsOf('prod'), deleteDataOnDestroy: true });
    const kept = resources.filter(({ opts }) => opts.retainOnDelete);
    expect(kept.map(({ name }) => name)).to.eql(['sandbar/sandbox-system', 'sandbar/sandboxes']);
  });

  it('outputs the URLs and the domain, and the admin key as a secret', () => {
    expect(prod.outputs).to.eql({
      consoleUrl: { value: 'https://console.sandbox.example.com', secret: false },
      apiUrl: { value: 'https://api.sandbox.example.com', secret: false },
      domain: { value: 'sandbox.example.com', secret: false },
      adminKey: { value: ADMIN_KEY, secret: true },
    });
  });

  it('reads the key only once the controller has made it', () => {
    const [{ id, after }] = prod.reads;
    expect(id).to.equal('sandbox-system/sandbar-admin-key');
    expect(after).to.include(
      'kubernetes:apps/v1:Deployment sandbar/sandbox-system/sandbox-controller',
    );
  });

  it('reads the key from the Secret that the user names', async () => {
    const keys = { adminKeySecret: 'mine', adminKeyEntry: 'other' };
    const { reads, outputs } = await rollOut({ config: { ...argsOf('dev').config, keys } });
    expect(reads.map(({ id }) => id)).to.eql(['sandbox-system/mine']);
    expect(outputs.adminKey.value).to.equal('other-key');
  });

  it('previews a first install without looking for the key', async () => {
    const { resources, reads, outputs } = await rollOut(argsOf('prod'), { preview: true });
    expect(resources).to.have.length(prod.resources.length);
    expect(reads.map(({ id }) => id)).not.to.include(prod.reads[0].id);
    expect(outputs.adminKey).to.eql({ value: undefined, secret: true });
  });

  it('hides all that is made from a secret in the config', async () => {
    const annotations = { 'example.com/token': pulumi.secret('hunter2') };
    const config = { ...argsOf('dev').config, ingress: { className: 'nginx', annotations } };
    const inputs = (await rollOut({ config })).resources.map(({ inputs }) => inputs);
    expect(JSON.stringify(inputs)).to.include('hunter2');
    expect(inTheClear(inputs)).not.to.include('hunter2').and.not.to.include('example.com');
  });

  it('takes stack config for a secret only if it holds one', async () => {
    const clearText = ({ resources }) => inTheClear(resources.map(({ inputs }) => inputs));
    expect(clearText(prod)).to.include('registry.example.com');
    const secret = await rollOut(argsOf('prod', ['sandbar:config']));
    expect(clearText(secret)).not.to.include('registry.example.com');
  });
});
