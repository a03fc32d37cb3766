import { expect } from 'chai';
import { until } from '../support/until.ts';
import { caughtUp, simulatedPools, twoManagers } from './managers.ts';

describe('a team that shares', () => {
  const managers = twoManagers();
  const [one, two] = managers;
  const newPool = simulatedPools();
  let pool, owner, teammate, limited, stranger, id;

  const as = ({ key }, method, path, body?) => two.call(method, path, { key, body });
  const share = (by, sharing) => one.call('PATCH', '/team/settings', { ...by, body: { sharing } });
  const statusFor = async (key) => (await as(key, 'GET', `/sandboxes/${id}`)).status;

  before(async () => {
    pool = await newPool(0);
    const team = pool.metadata.namespace;
    owner = await one.newKey(team, { 'sandbox.count running': 1 });
    teammate = await one.newKey(team);
    limited = await one.newKey(team, { 'sandbox.count all': 5 });
    stranger = await one.newKey('default');
    await Promise.all(managers.map(caughtUp));
    id = (await two.create(pool, {}, owner)).body.sandboxID;
    await as(owner, 'POST', `/sandboxes/${id}/snapshots`, { name: 'kept' });
  });

  it('has chosen to, by a key with no quota', async () => {
    expect(await statusFor(teammate)).to.equal(404);
    expect((await share(limited, true)).status).to.equal(403);
    expect((await share(teammate, true)).body).to.include({ sharing: true });
    await until(async () => (await statusFor(teammate)) === 200);
  });

  it("lets each key use the others' sandboxes and snapshots, and no other team", async () => {
    await share(stranger, true);
    const listed = async (key, path) => (await as(key, 'GET', path)).body.length;
    expect([await listed(limited, '/v2/sandboxes'), await listed(limited, '/snapshots')]).to.eql([
      1, 1,
    ]);
    expect((await two.create({ name: 'kept' }, {}, limited)).status).to.equal(201);
    await until(() => two.deps.quotas.teams.isSharing('default'));
    expect([await statusFor(stranger), await listed(stranger, '/snapshots')]).to.eql([404, 0]);
  });

  it("keeps each key's secrets and webhooks its own", async () => {
    const made = [
      await as(owner, 'POST', '/secrets', { name: 'token', value: 'hidden' }),
      await as(owner, 'POST', '/events/webhooks', {
        name: 'hook',
        url: 'https://hooks.example.test/',
        events: ['sandbox.lifecycle.killed'],
        enabled: false,
        signatureSecret: 'a secret that is long enough',
      }),
    ];
    expect(made.map(({ status }) => status)).to.eql([201, 201]);
    for (const path of ['/secrets', '/events/webhooks'])
      expect((await as(teammate, 'GET', path)).body).to.eql([]);
    expect((await as(teammate, 'DELETE', '/secrets/token')).status).to.equal(404);

    const transform = { headers: { Authorization: '${e2b.secrets.token}' } };
    const rules = { rules: { 'api.example.test': [{ transform }] } };
    const { status, body } = await as(teammate, 'PUT', `/sandboxes/${id}/network`, rules);
    expect([status, body.message]).to.eql([
      403,
      "Only the key that owns a sandbox can name secrets in its rules, since they are that key's",
    ]);
  });

  it("holds a sandbox to its owner's quota, whoever resumes it", async () => {
    expect((await as(teammate, 'POST', `/sandboxes/${id}/pause`, {})).status).to.equal(204);
    const other = (await two.create(pool, {}, owner)).body.sandboxID;
    expect((await as(teammate, 'POST', `/sandboxes/${id}/connect`, {})).status).to.equal(429);
    await as(teammate, 'DELETE', `/sandboxes/${other}`);
    expect((await as(teammate, 'POST', `/sandboxes/${id}/connect`, {})).status).to.equal(201);
  });

  it('can stop again', async () => {
    await share(teammate, false);
    await until(async () => (await statusFor(teammate)) === 404);
    expect((await as(teammate, 'GET', '/snapshots')).body).to.eql([]);
    expect(await statusFor(owner)).to.equal(200);
  });
});
