import { randomUUID } from 'node:crypto';
import { expect } from 'chai';
import { LABEL } from '../../crds/labels.ts';
import { publishTemplate } from '../../services/domain/builds/templates.ts';
import { SANDBOX_SETS } from '../../services/domain/kinds.ts';
import { claimOf } from '../../services/domain/sandbox/claim-record.ts';
import { reconcileWarmPools } from '../../services/manager/shared-templates/warm-pools.ts';
import { BUILD_SETTINGS } from '../support/builds.ts';
import { createNamespace, kube, sandboxById } from '../support/cluster.ts';
import { until } from '../support/until.ts';
import { aManager, caughtUp, KEY, simulatedPools } from './managers.ts';
import { newSystem } from './system.ts';

// Templates with files need a store, so those are among the e2e tests of builds.
describe('shared templates', () => {
  const newPool = simulatedPools();
  let manager, operators, publisher, user;
  before(async () => {
    const [system, ...namespaces] = await Promise.all([
      newSystem(),
      ...[1, 2, 3].map(() => createNamespace()),
    ]);
    operators = namespaces[0];
    manager = await aManager({
      ...system,
      SHARED_POOLS: [`${operators}/stock`, `${operators}/secretive`],
      BUILDS: { ...BUILD_SETTINGS, namespace: operators, images: ['*'] },
    });
    const team = async (name, limits?) => ({ name, key: (await manager.newKey(name, limits)).key });
    publisher = await team(namespaces[1]);
    user = await team(namespaces[2], { 'sandbox.count all': 2 });
  });
  after(() => manager?.stop());

  const call = ({ key }, method, path, body?) => manager.call(method, path, { key, body });
  const pathOf = (name) => `/templates/${encodeURIComponent(name)}`;
  const refusal = async ({ key }, name) => (await manager.create({ name }, {}, { key })).body;
  /** Creates a sandbox and kills it, and resolves with its Sandbox. */
  async function created(team, name) {
    const { status, body } = await manager.create({ name }, {}, { key: team.key });
    expect(status, body.message).to.equal(201);
    const sandbox = await sandboxById(body.sandboxID);
    await call(team, 'DELETE', `/sandboxes/${body.sandboxID}`);
    return { ...sandbox, templateID: body.templateID, pod: sandbox.spec.template.spec };
  }
  async function build(team, name, tags, { namespace = team, pod = {}, mark = name } = {}) {
    const containers = [{ name: 'main', image: 'fine', env: [{ name: 'MARK', value: mark }] }];
    const template = { metadata: { labels: { tier: 'trusted' } }, spec: { containers, ...pod } };
    await publishTemplate(manager.deps, { team, namespace, templateId: name }, tags, {
      name,
      buildId: randomUUID(),
      blueprint: { template },
    });
  }
  const markOf = ({ pod }) => pod.containers[0].env?.[0].value;
  const publish = (team, name, isPublic = true) =>
    call(team, 'PATCH', `/v2${pathOf(name)}`, { public: isPublic });

  it("give a team the operator's listed pools in its own namespace, and no other", async () => {
    const envFrom = [{ secretRef: { name: 'operators' } }];
    await Promise.all([
      newPool(1, 'fine', { namespace: operators, name: 'stock' }),
      newPool(0, 'fine', { namespace: operators, name: 'unlisted' }),
      newPool(0, 'fine', {
        namespace: operators,
        name: 'secretive',
        container: { image: 'fine', envFrom },
      }),
    ]);
    await caughtUp(manager);
    const { metadata, templateID } = await created(user, 'stock');
    expect([metadata.namespace, metadata.labels[LABEL.pool], templateID]).to.eql([
      user.name,
      'stock',
      'stock',
    ]);
    expect((await refusal(user, 'unlisted')).code).to.equal(404);
    expect((await refusal(user, 'secretive')).message).to.match(/cannot be shared.*envFrom/);
    expect((await call(user, 'GET', '/templates/aliases/stock')).body).to.include({
      public: true,
      isDefault: true,
    });
    const listed = (await call(user, 'GET', '/templates')).body.map(({ templateID }) => templateID);
    expect(listed).to.include('stock').and.not.include('unlisted');
    expect((await call(user, 'DELETE', '/templates/stock')).status).to.equal(403);

    // A team's own template of that name, even a published one, is that team's alone.
    await build(publisher.name, 'stock', ['default'], { mark: 'own' });
    await publish(publisher, 'stock');
    const both = await Promise.all([created(publisher, 'stock'), created(user, 'stock')]);
    expect(both.map(markOf)).to.eql(['own', undefined]);
  });

  it("are not hidden by a teammate's snapshot of the same name", async () => {
    const team = await createNamespace();
    const taker = await manager.newKey(team);
    const teammate = await manager.newKey(team);
    await call(taker, 'PATCH', '/team/settings', { sharing: true });
    const { sandboxID } = (await manager.create({ name: 'stock' }, {}, taker)).body;
    const taken = await call(taker, 'POST', `/sandboxes/${sandboxID}/snapshots`, { name: 'stock' });
    expect(taken.status, taken.body.message).to.equal(201);

    const isClone = async (key) => !!claimOf(await created(key, 'stock')).ancestors;
    expect([await isClone(taker), await isClone(teammate)]).to.eql([true, false]);
    const [listed] = (await call(teammate, 'GET', '/snapshots')).body;
    expect(listed.snapshotID).to.match(/^cp-/);
  });

  it("are published under their team's name, without what the operator gave that team", async () => {
    const name = `${publisher.name}/web`;
    await build(publisher.name, 'web', ['default'], {
      pod: { tolerations: [{ key: 'theirs', operator: 'Exists' }] },
    });
    expect((await refusal(user, name)).code).to.equal(404);
    expect((await publish(publisher, 'web')).body).to.eql({ names: [name] });
    await build(publisher.name, 'web', ['v2'], { mark: 'newer' });

    const [sandbox, newer] = await Promise.all([created(user, name), created(user, `${name}:v2`)]);
    expect([sandbox.metadata.namespace, sandbox.templateID, markOf(newer)]).to.eql([
      user.name,
      name,
      'newer',
    ]);
    expect([sandbox.metadata.labels.tier, sandbox.pod.tolerations]).to.eql([undefined, undefined]);
    expect((await refusal(user, 'web')).code).to.equal(404);
    expect((await call(user, 'GET', `${pathOf(name)}/tags`)).body).to.have.length(2);
    const changes = [publish(user, name, false), call(user, 'DELETE', pathOf(name))];
    expect((await Promise.all(changes)).map(({ status }) => status)).to.eql([403, 403]);

    await publish(publisher, 'web', false);
    expect((await refusal(user, name)).code).to.equal(404);
    expect((await call(user, 'GET', pathOf(name))).status).to.equal(404);
  });

  it('are not published with what only their own team may use', async () => {
    const pod = {
      containers: [{ name: 'main', image: 'registry.test/team/app' }],
      imagePullSecrets: [{ name: 'login' }],
      volumes: [{ name: 'keys', secret: { secretName: 'keys' } }],
    };
    await build(publisher.name, 'private', ['default'], { pod });
    const { status, body } = await publish(publisher, 'private');
    expect([status, body.message]).to.match(/^400,.*the volume "keys", .*registry's login/);
    expect((await refusal(user, `${publisher.name}/private`)).code).to.equal(404);
  });

  it("have a name with no team if the admin publishes them, and stay warm within a team's quota", async () => {
    await build('admin', 'kit', ['default'], { namespace: operators });
    await publish({ key: KEY }, 'kit');
    const resize = (size) => call(user, 'PUT', '/templates/kit/pool', { size });
    expect([(await resize(3)).status, (await resize(1)).status]).to.eql([429, 200]);
    await until(async () => (await call(user, 'GET', '/templates/kit/pool')).body.ready === 1);
    const pools = async () => (await kube.list(SANDBOX_SETS, { namespace: user.name })).items;
    const [pool] = await pools();
    const members = [...manager.deps.sandboxes.all()].filter(
      ({ metadata }) => metadata.labels?.[LABEL.pool] === pool.metadata.name,
    );
    expect((await created(user, 'kit')).metadata.uid).to.equal(members[0].metadata.uid);

    await build('admin', 'kit', ['default'], { namespace: operators, mark: 'newer' });
    expect(markOf(await created(user, 'kit'))).to.equal('newer');
    await reconcileWarmPools(manager.deps);
    const [{ spec }] = await pools();
    expect([spec.replicas, markOf({ pod: spec.template.spec })]).to.eql([1, 'newer']);
    await publish({ key: KEY }, 'kit', false);
    expect((await refusal(user, 'kit')).code).to.equal(404);
    await reconcileWarmPools(manager.deps);
    expect(await pools()).to.eql([]);
  });
});
