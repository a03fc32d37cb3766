import { expect } from 'chai';
import { TRAFFIC_POLICIES } from '../../services/domain/kinds.ts';
import { CALLER_RULES } from '../../services/domain/network/caller-rules.ts';
import { ignoring } from '../../services/platform/kube/errors.ts';
import { SERVICES } from '../../services/platform/kube/resources.ts';
import { kube, sandboxById } from '../support/cluster.ts';
import { until } from '../support/until.ts';
import { caughtUp, simulatedPools, twoManagers } from './managers.ts';
import { newSystem } from './system.ts';

describe("a caller's network rules, where no node agent can enforce them", () => {
  const [one] = twoManagers();
  const newPool = simulatedPools();
  let pool;
  before(async () => {
    pool = await newPool(0);
    await caughtUp(one);
  });

  it('fail the create, which leaves nothing behind', async () => {
    const { status, body } = await one.create(pool, { allow_internet_access: false });
    expect(status).to.equal(500);
    expect(body.message).to.match(/has no node|No node agent/);
    expect(await pool.sandboxes()).to.eql([]);
  });

  it("are refused before that for a token that is not defined, or a proxy out of the team's reach", async () => {
    const { namespace } = pool.metadata;
    const own = await one.newKey(namespace);
    const stranger = await one.newKey('default');
    const answerTo = async (network, as = own) =>
      (await one.create({ name: 'none' }, { network }, as)).body.message;
    const rules = { 'a.test': [{ transform: { headers: { a: '${e2b.identity.tokens.typo}' } } }] };
    expect(await answerTo({ rules })).to.include('"typo" is not in the iam.tokens');

    const through = (address, as?) => answerTo({ egressProxy: { address } }, as);
    const REFUSED = 'has no public address';
    const PASSED = "Template 'none' not found";
    for (const address of ['10.1.2.3:1080', '127.0.0.1:1080', '[::ffff:10.1.2.3]:1080'])
      expect(await through(address)).to.include(REFUSED);
    expect(await through('203.0.113.1:1080')).to.include(PASSED);
    const opening = { action: 'allow', to: [{ cidr: '10.1.2.3/32' }], ports: [{ port: 1080 }] };
    const spec = { selector: { matchLabels: { proxied: 'true' } }, egress: { rules: [opening] } };
    const policy = await kube.create(TRAFFIC_POLICIES, {
      metadata: { namespace, name: 'proxy' },
      spec,
    });
    // As the controller does, unless it has been quicker.
    const resolved = { spec: policy.spec, addresses: {} };
    await kube.setStatus(TRAFFIC_POLICIES, policy, { resolved }).catch(ignoring(409));
    await until(async () => (await through('10.1.2.3:1080')).includes(PASSED));
    expect(await through('10.1.2.3:1081')).to.include(REFUSED);
    expect(await through('10.1.2.3:1080', stranger)).to.include(REFUSED);
  });

  it('fail an update with the cause, unless it asks for nothing, and are refused while it is paused', async () => {
    const { sandboxID } = (await one.create(pool)).body;
    const put = (body) => one.call('PUT', `/sandboxes/${sandboxID}/network`, { body });
    expect((await put({})).status).to.equal(204);
    expect((await sandboxById(sandboxID)).metadata.annotations).not.to.have.property(CALLER_RULES);
    expect((await put({ denyOut: ['192.0.2.0/24'] })).body.message).to.include('not in force yet');
    await one.call('POST', `/sandboxes/${sandboxID}/pause`, { body: {} });
    expect((await put({})).status).to.equal(409);
  });
});

describe("a team's labels", () => {
  const [one] = twoManagers(async () => ({ ...(await newSystem()), TEAM_LABELS: ['open'] }));
  const newPool = simulatedPools();

  it('cannot be those that policies or Services select on, unless the operator lists them', async () => {
    const pool = await newPool(0);
    const { namespace } = pool.metadata;
    const key = await one.newKey(namespace);
    const selector = {
      matchLabels: { open: 'a' },
      matchExpressions: [{ key: 'free', operator: 'DoesNotExist' }],
    };
    const rules = [{ action: 'allow', to: [{ workload: { namespace, selector: { peer: 'a' } } }] }];
    const metadata = { namespace, name: 'policy' };
    await kube.create(TRAFFIC_POLICIES, { metadata, spec: { selector, egress: { rules } } });
    await until(() =>
      one.deps.policies.trafficPolicies.some((each) => each.metadata.namespace === namespace),
    );
    const spec = { selector: { served: 'b', app: 'a' }, ports: [{ port: 80 }] };
    await kube.create(SERVICES, { metadata, spec });
    await until(() => one.deps.services.get(`${namespace}/policy`));
    await caughtUp(one);

    const statusWith = async (label, as) =>
      (await one.create(pool, { metadata: { [`label:${label}`]: 'b' } }, as)).status;
    const asTeam = await Promise.all(
      ['free', 'peer', 'served', 'open', 'app'].map((label) => statusWith(label, key)),
    );
    expect(asTeam).to.eql([403, 403, 403, 201, 201]);
    expect(await statusWith('peer')).to.equal(201);
  });
});

describe('the secrets API', () => {
  const [one, two] = twoManagers();

  it('keeps, pages, replaces and deletes secrets, and never gives a value back', async () => {
    const replies = [];
    const call = async (manager, method, path, body) => {
      replies.push(await manager.call(method, `/secrets${path}`, { body }));
      return replies.at(-1);
    };
    for (const name of ['First', 'a/b c', 'third'])
      await call(one, 'POST', '', { name, value: 'hush' });
    expect((await call(two, 'POST', '', { name: 'FIRST', value: 'hush' })).status).to.equal(409);
    const page = await call(two, 'GET', '?limit=2');
    const rest = await call(two, 'GET', `?nextToken=${page.headers.get('x-next-token')}`);
    expect([...page.body, ...rest.body].map(({ name }) => name)).to.eql([
      'first',
      'a/b c',
      'third',
    ]);

    const changed = await call(two, 'POST', '/a%2Fb%20c', {
      value: 'hush again',
      metadata: { a: 'b' },
    });
    expect(changed.body).to.deep.include({ currentVersion: 2, metadata: { a: 'b' } });
    expect((await call(one, 'DELETE', `/${changed.body.secretID}`)).status).to.equal(204);
    expect((await call(two, 'GET', '/a%2Fb%20c')).status).to.equal(404);
    expect(JSON.stringify(replies)).not.to.include('hush');
  });
});
