import { expect } from 'chai';
import { API_VERSION } from '../../crds/kind.ts';
import { LABEL } from '../../crds/labels.ts';
import { NAMES } from '../../crds/names.ts';
import {
  AUTOSCALERS,
  SANDBOX_SETS,
  SANDBOX_TEMPLATES,
  SANDBOXES,
  UPDATE_OPS,
} from '../../services/domain/kinds.ts';
import {
  keyOf,
  MUTATING_WEBHOOKS,
  SECRETS,
  VALIDATING_WEBHOOKS,
} from '../../services/platform/kube/resources.ts';
import { edit, kube } from '../support/cluster.ts';
import { rejection, until } from '../support/until.ts';
import { kubectl, startWebhook } from './webhook.ts';

const pod = (container = {}, spec = {}, metadata = {}) => ({
  metadata,
  spec: { containers: [{ name: 'main', image: 'python', ...container }], ...spec },
});
const claim = (name, spec = { resources: { requests: { storage: '1Gi' } } }) => ({
  metadata: { name },
  spec,
});
const mounting = pod({ volumeMounts: [{ name: 'data', mountPath: '/data' }] });

describe('admission', () => {
  let webhook, namespace;
  const runtimes = { logs: JSON.stringify({ containers: [{ name: 'logs', image: 'logs' }] }) };
  before(async () => {
    webhook = await startWebhook({ runtimes, persistentContents: ['filesystem'] });
    ({ namespace } = webhook);
  });
  after(() => webhook.stop());

  const tryOut = (resource, spec, metadata = {}) =>
    kube.create(
      resource,
      { metadata: { namespace, generateName: 'a-', ...metadata }, spec },
      { dryRun: true },
    );
  const aPool = (name, spec) => ({
    apiVersion: API_VERSION,
    kind: 'SandboxSet',
    metadata: { namespace, name },
    spec,
  });

  it("fills in a pool and a template, with the operator's contents only where none are named", async () => {
    const given = { template: mounting, volumeClaimTemplates: [claim('data')] };
    for (const resource of [SANDBOX_SETS, SANDBOX_TEMPLATES]) {
      const { spec } = await tryOut(resource, given);
      expect(spec.template.spec).to.eql({ ...mounting.spec, automountServiceAccountToken: false });
      expect(spec.volumeClaimTemplates[0].spec).to.deep.include({
        accessModes: ['ReadWriteOnce'],
        volumeMode: 'Filesystem',
      });
      expect(spec.persistentContents).to.eql(['filesystem']);
      expect(spec.updateStrategy?.maxUnavailable).to.equal(
        resource === SANDBOX_SETS ? '20%' : undefined,
      );
    }
    const own = { persistentContents: ['ip'], updateStrategy: { maxUnavailable: 1 } };
    expect((await tryOut(SANDBOX_SETS, { template: pod(), ...own })).spec).to.deep.include(own);
    const { spec } = await tryOut(SANDBOX_SETS, { templateRef: { name: 'later' } });
    expect(spec).not.to.have.property('persistentContents');
  });

  it('refuses a template that is nested too deep', async () => {
    const deep = JSON.parse('['.repeat(100) + ']'.repeat(100));
    const { message } = await rejection(tryOut(SANDBOX_SETS, { template: pod({ deep }) }));
    expect(message).to.include('nested more than 64 deep');
  });

  it('refuses a pool whose probes cannot run, and lets such a Sandbox in', async () => {
    const spec = { template: pod(), probes: [{ name: 'web', httpGet: { port: 80 } }] };
    const { message } = await rejection(tryOut(SANDBOX_SETS, spec));
    expect(message).to.include('spec.probes[web]: httpGet is not supported');
    await tryOut(SANDBOXES, spec);
  });

  it('warns of a token that it takes away, and leaves a second apply with nothing to do', async () => {
    const template = { spec: { ...mounting.spec, automountServiceAccountToken: true } };
    const pool = aPool('applied', { template, volumeClaimTemplates: [claim('data')] });
    const objects = [pool, { ...pool, kind: 'SandboxTemplate' }];
    const apply = (...flags) => kubectl().on(objects, 'apply', '--server-side', ...flags);
    expect((await rejection(apply('--warnings-as-errors'))).message).to.include(
      'automountServiceAccountToken was set to false',
    );
    const first = await kube.get(SANDBOX_TEMPLATES, keyOf(pool));
    await apply();
    expect(await kube.get(SANDBOX_TEMPLATES, keyOf(pool))).to.eql(first);
    expect((await kube.get(SANDBOX_SETS, keyOf(pool))).metadata.generation).to.equal(1);
  });

  const reserved = { 'e2b.agents.kruise.io/x': 'y' };
  const claims = (...volumeClaimTemplates) => ({ template: mounting, volumeClaimTemplates });
  for (const [what, spec, words] of [
    [
      'no image',
      { template: pod({ image: '' }) },
      'spec.template.spec.containers[0].image: Required',
    ],
    [
      'a misspelled field',
      { template: pod({ comand: [] }) },
      'unknown field "spec.template.spec.containers[0].comand"',
    ],
    [
      'a value of the wrong type',
      { template: pod({ args: 'x' }) },
      /cannot unmarshal string .*args/,
    ],
    ['no container', { template: { spec: { containers: [] } } }, 'at least one container'],
    [
      'a reserved label',
      { template: pod({}, {}, { labels: reserved }) },
      'labels[e2b.agents.kruise.io/x]',
    ],
    [
      'a reserved annotation',
      { template: pod({}, {}, { annotations: reserved }) },
      'annotations[e2b.',
    ],
    [
      'a claim with no name',
      claims(claim('data'), {}),
      'volumeClaimTemplates[1].metadata.name: required',
    ],
    ['two claims of a name', claims(claim('data'), claim('data')), '"data" is used twice'],
    ['a claim with no size', claims(claim('data', {})), /volumeClaimTemplates\[0\]: .*storage/],
    [
      'an unknown runtime',
      { template: pod(), runtimes: [{ name: 'log' }] },
      /"log" .*agent-runtime, logs/,
    ],
    [
      "a runtime's name",
      { template: pod({ name: 'logs' }), runtimes: [{ name: 'logs' }] },
      'Both the template and',
    ],
  ]) {
    it(`refuses a template with ${what}`, async () => {
      for (const resource of [SANDBOX_SETS, SANDBOX_TEMPLATES, SANDBOXES]) {
        const { status, message } = await rejection(tryOut(resource, spec));
        expect(status).to.equal(422);
        expect(message).to[typeof words === 'string' ? 'include' : 'match'](words);
      }
    });
  }

  it('refuses a volume claim that nothing mounts in a pool or a template, and not in a Sandbox', async () => {
    const spec = claims(claim('data'), claim('more'));
    for (const resource of [SANDBOX_SETS, SANDBOX_TEMPLATES]) {
      const { message } = await rejection(tryOut(resource, spec));
      expect(message).to.include('[1]: no container mounts "more"');
    }
    await tryOut(SANDBOXES, spec);
  });

  it('demands a template of a pool, and not of a Sandbox', async () => {
    expect((await rejection(kubectl().on([aPool('none', {})], 'create'))).message).to.include(
      'spec.template: required',
    );
    await tryOut(SANDBOXES, {});
  });

  it("checks a templateRef together with the object's own fields", async () => {
    const metadata = { namespace, name: 'shared' };
    await kube.create(SANDBOX_TEMPLATES, { metadata, spec: { template: pod({ name: 'logs' }) } });
    const templateRef = { name: 'shared' };
    await tryOut(SANDBOX_SETS, { templateRef });
    const clash = tryOut(SANDBOX_SETS, { templateRef, runtimes: [{ name: 'logs' }] });
    expect((await rejection(clash)).message).to.include('With the SandboxTemplate "shared": Both');
  });

  it('admits what may pass later', async () => {
    const missing = { runtimeClassName: 'later', priorityClassName: 'later' };
    await tryOut(SANDBOX_SETS, { template: pod({}, missing) });

    const quotas = { apiVersion: 'v1', kind: 'ResourceQuota', plural: 'resourcequotas' };
    const spec = { hard: { persistentvolumeclaims: '0' } };
    const quota = await kube.create(quotas, { metadata: { namespace, name: 'none' }, spec });
    await until(async () => (await kube.get(quotas, keyOf(quota))).status.hard);
    await tryOut(SANDBOX_SETS, claims(claim('data')));
  });

  it("is not called for a pool's own Sandboxes and templates", async () => {
    webhook.calls.length = 0;
    for (const resource of [SANDBOXES, SANDBOX_TEMPLATES])
      await tryOut(resource, { template: pod() }, { labels: { [LABEL.pool]: 'a' } });
    expect(webhook.calls).to.eql([]);
  });

  it('lets a stored pool be labelled and scaled, but not given another bad template', async () => {
    const bad = aPool('stored', { template: pod({ image: '' }) });
    bad.metadata.labels = { [LABEL.pool]: 'slips-past' };
    await kube.create(SANDBOX_SETS, bad);
    const labelled = await edit(SANDBOX_SETS, bad, { metadata: { labels: null } });
    expect(labelled.metadata.generation).to.equal(1);
    await edit(SANDBOX_SETS, bad, { spec: { replicas: 1 } });
    const worse = edit(SANDBOX_SETS, bad, { spec: { template: pod({ name: 'A' }) } });
    expect((await rejection(worse)).status).to.equal(422);
    await kube.delete(SANDBOX_SETS, labelled, { evenIfChanged: true });
  });

  it('refuses a bad schedule, and a second autoscaler for a pool', async () => {
    const scaler = (schedule) => ({
      scaleTargetRef: { kind: 'SandboxSet', name: 'absent' },
      maxReplicas: 1,
      cronPolicies: [{ name: 'a', schedule, targetReplicas: 1 }],
    });
    const refusal = async (spec) => (await rejection(tryOut(AUTOSCALERS, spec))).message;
    expect(await refusal(scaler('61 0 * * *'))).to.include('spec.cronPolicies[0].schedule');
    const metadata = { namespace, name: 'first' };
    await kube.create(AUTOSCALERS, { metadata, spec: scaler('0 0 * * *') });
    expect(await refusal(scaler('0 1 * * *'))).to.include('"first" already scales');
    await edit(AUTOSCALERS, { metadata }, { spec: { maxReplicas: 2 } });
  });

  it('refuses an update whose patch is not for a pod template', async () => {
    const selector = { matchLabels: { app: 'a' } };
    await tryOut(UPDATE_OPS, { selector, patch: pod() });
    const { status, message } = await rejection(
      tryOut(UPDATE_OPS, { selector, patch: pod().spec }),
    );
    expect(status).to.equal(422);
    expect(message).to.include('spec.patch.containers');
  });

  it('gives both configurations a new CA', async () => {
    const secret = await kube.get(SECRETS, `${namespace}/${NAMES.webhookSecret}`);
    await webhook.renew();
    await until(async () => {
      const { data } = await kube.get(SECRETS, keyOf(secret));
      const hooks = [
        ...(await kube.get(MUTATING_WEBHOOKS, `/${NAMES.defaultsWebhook}`)).webhooks,
        ...(await kube.get(VALIDATING_WEBHOOKS, `/${NAMES.webhook}`)).webhooks,
      ];
      for (const { clientConfig } of hooks) expect(clientConfig.caBundle).to.equal(data['ca.crt']);
      return data['ca.crt'] !== secret.data['ca.crt'];
    });
  });
});
