import { expect } from 'chai';
import { register } from 'prom-client';
import { LABEL } from '../../crds/labels.ts';
import { ADMIN_KEY_ID } from '../../crds/names.ts';
import { SANDBOXES } from '../../services/domain/kinds.ts';
import { VIEW_ROUTERS } from '../../services/manager/e2b/app.ts';
import { AuditLog } from '../../services/manager/views/audit-log.ts';
import { DAY_MS } from '../../services/platform/duration.ts';
import { CONFIG_MAPS } from '../../services/platform/kube/resources.ts';
import { log } from '../../services/platform/telemetry/log.ts';
import { createNamespace, edit, kube, sandboxById } from '../support/cluster.ts';
import { testKeyring } from '../support/objects.ts';
import { watchEvents } from '../support/server-sent.ts';
import { rejection, until } from '../support/until.ts';
import { aManager, caughtUp, KEY, simulatedPools, twoManagers } from './managers.ts';
import { simulatedRuntimes } from './runtimes.ts';

describe('the sandboxes of /team and /admin', () => {
  const [one, two] = twoManagers();
  const place = simulatedRuntimes({});
  const newPool = simulatedPools();
  let pool, team, owner, teammate, stranger, id;

  const call = (method, path, { key } = { key: KEY }, body?) =>
    one.call(method, path, { key, body });
  const idsAt = async (path, caller?) =>
    (await call('GET', path, caller)).body.items.map((row) => row.id);
  const create = async (fields = {}, caller = owner) =>
    (await one.create(pool, { timeout: 3600, ...fields }, caller)).body.sandboxID;
  const auditOf = async (sandboxId, caller?) =>
    (await call('GET', `/${caller ? 'team' : 'admin'}/audit?sandbox=${sandboxId}`, caller)).body
      .items;
  const actionsOn = async (sandboxId) => (await auditOf(sandboxId)).map(({ action }) => action);

  before(async () => {
    const resources = { limits: { cpu: '500m', memory: '1Gi' } };
    team = place.namespace;
    const options = {
      namespace: team,
      container: { image: 'fine', resources },
      spec: { runtimes: [{ name: 'agent-runtime' }] },
    };
    pool = await (await newPool(2, 'fine', options)).full();
    [owner, teammate] = [await one.newKey(team), await one.newKey(team)];
    stranger = await one.newKey(await createNamespace());
    await caughtUp(one);
    id = await create({ metadata: { job: '<b>Nightly</b>' } });
  });

  const routesUnder = (prefix) =>
    VIEW_ROUTERS.flatMap((routerOf) => routerOf(one.deps).stack)
      .filter(({ path }) => path.startsWith(prefix))
      .map(({ methods, path }) => [methods.at(-1), path]);

  it("refuses every route of /admin to a team's key, also one that does not exist", async () => {
    const routes = [...routesUnder('/admin/'), ['GET', '/ADMIN/sandboxes'], ['GET', '/admin/x']];
    expect(routes.length).to.be.above(9);
    for (const [method, path] of routes) {
      const { status } = await call(method, path.replace(':id', id), owner);
      expect(status, `${method} ${path}`).to.equal(403);
    }
  });

  it("answers for another key's sandbox as for a missing one, at every route of /team", async () => {
    const bodies = { timeout: { timeout: 1 }, access: { purpose: 'shell' } };
    const routes = routesUnder('/team/sandboxes/:id');
    expect(routes.length).to.be.above(5);
    for (const [method, path] of routes) {
      const answer = async (target, caller) => {
        const url = `${path.replace(':id', target)}?host=one.test&port=443`;
        const { status, body } = await call(method, url, caller, bodies[path.split('/').at(-1)]);
        return JSON.stringify([status, { ...body, request_id: '' }]).replaceAll(target, 'X');
      };
      for (const caller of [teammate, stranger, { key: KEY }]) {
        expect(await answer(id, caller), `${method} ${path}`)
          .to.equal(await answer('pre-aaaaaaaaaaaaa', caller))
          .and.match(/^\[(404|200),/);
      }
    }
    expect(await idsAt('/team/sandboxes', owner)).to.include(id);
    expect(await idsAt('/team/sandboxes', teammate)).to.eql([]);
    expect((await call('GET', `/team/sandboxes?team=${team}`, stranger)).status).to.equal(403);
  });

  it("says what to use for E2B's routes for operators", async () => {
    expect((await call('GET', '/admin/sandboxes/running-counts')).status).to.equal(501);
    const { status, body } = await call('POST', `/admin/teams/${team}/api-keys`);
    expect([status, body.message]).to.eql([
      501,
      'Sandbar does not support this route of keys: use `/api-keys` with `teamName`',
    ]);
  });

  it("shows an admin a team's sandbox, with no use where no agent tells it", async () => {
    // A list does not wait long for the name of a key.
    const body = await until(async () => {
      const reply = await call('GET', `/admin/sandboxes?team=${team}&search=NIGHTLY`);
      return reply.body.items[0].owner.name && reply.body;
    });
    expect(body.total).to.equal(1);
    expect(body.items[0]).to.deep.include({
      id,
      team,
      owner: { id: owner.id, name: 'test' },
      template: pool.name,
      state: 'running',
      metadata: { ...body.items[0].metadata, job: '<b>Nightly</b>' },
      inUse: {},
    });
    expect(body.items[0].limits).to.include({ cpuMillicores: 500, memoryBytes: 2 ** 30 });
    expect((await call('GET', `/admin/sandboxes/${id}`)).body).to.include({ id, isOwn: false });
    expect((await call('GET', `/team/sandboxes/${id}`, owner)).body.isOwn).to.equal(true);
  });

  it("records each act on another's sandbox, and none of its owner's", async () => {
    const target = await create({ keys: { 'skip-init-runtime': false } });
    const at = `/admin/sandboxes/${target}`;
    const own = await call('POST', `/team/sandboxes/${target}/access`, owner, { purpose: 'shell' });
    const headers = { 'x-request-id': 'ticket-7' };
    const body = { purpose: 'download', target: '/home/user/hush' };
    const access = await two.call('POST', `${at}/access`, { body, headers });
    expect(access.body.accessToken).to.be.a('string').and.equal(own.body.accessToken);
    expect((await call('POST', `${at}/timeout`, undefined, { timeout: 900 })).status).to.equal(204);
    expect((await call('POST', `${at}/pause`)).status).to.equal(204);
    expect((await call('GET', at)).body.state).to.equal('paused');
    expect((await call('POST', `${at}/access`, undefined, body)).status).to.equal(409);
    expect((await call('POST', `${at}/resume`, undefined, { timeout: 0 })).status).to.equal(400);
    expect((await call('POST', `${at}/resume`)).status).to.equal(204);
    const resumed = (await call('GET', at)).body;
    expect(resumed.state).to.equal('running');
    expect(Date.parse(resumed.deadline) - Date.now()).to.be.within(700_000, 901_000);
    expect((await call('DELETE', at)).status).to.equal(204);
    expect((await call('GET', `/sandboxes/${target}`, owner)).status).to.equal(404);

    expect(await actionsOn(target)).to.eql(['kill', 'resume', 'pause', 'timeout', 'download']);
    const records = await auditOf(target, owner);
    expect(records.at(-1)).to.deep.include({
      actor: { kind: 'key', id: ADMIN_KEY_ID, name: 'admin' },
      target: '/home/user/hush',
      team,
      requestId: 'ticket-7',
    });
    expect([await auditOf(target, teammate), await auditOf(target, stranger)]).to.eql([[], []]);
    const stored = await kube.list(CONFIG_MAPS, { namespace: one.env.SYSTEM_NAMESPACE });
    expect(JSON.stringify(stored)).to.include('ticket-7').and.not.include('/home/user/hush');
  });

  it('records a look that goes on only once, and each shell', async () => {
    for (const purpose of ['processes', 'shell', 'processes', 'shell', 'processes']) {
      await call('POST', `/admin/sandboxes/${id}/access`, undefined, { purpose });
    }
    expect(await actionsOn(id)).to.eql(['shell', 'shell', 'processes']);
  });

  it('does not act when the record cannot be stored', async () => {
    const namespace = one.env.SYSTEM_NAMESPACE;
    const [head] = (await kube.list(CONFIG_MAPS, { namespace, labelSelector: 'sandbar.dev/audit' }))
      .items;
    await edit(CONFIG_MAPS, head, { immutable: true });
    try {
      const { status, body } = await call('DELETE', `/admin/sandboxes/${id}`);
      expect([status, body.message]).to.eql([503, body.message.match(/^Nothing was done.*/s)?.[0]]);
      expect((await call('GET', `/sandboxes/${id}`, owner)).status).to.equal(200);
    } finally {
      await kube.delete(CONFIG_MAPS, head, { evenIfChanged: true });
    }
  });

  it('lets an admin kill a Sandbox that no key owns, and not the one whose ID it copied', async () => {
    const { spec } = await sandboxById(id);
    const metadata = { namespace: team, name: 'by-hand', labels: { [LABEL.sandboxId]: id } };
    await kube.create(SANDBOXES, { metadata, spec: { template: spec.template } });
    const row = await until(
      async () => (await call('GET', `/admin/sandboxes?team=${team}&search=by-hand`)).body.items[0],
    );
    expect(row).to.include({ name: 'by-hand', team }).and.not.have.property('owner');
    expect(await idsAt('/team/sandboxes?search=by-hand', owner)).to.eql([]);
    expect((await call('DELETE', `/admin/sandboxes/${team}--by-hand`)).status).to.equal(204);
    expect(await idsAt(`/admin/sandboxes?team=${team}`)).to.eql([id]);
  });

  it('names the team, key, template and sandbox in the log of a failed call', async () => {
    const lines = [];
    const { info } = log;
    log.info = (fields, message) => message === 'Refused a request' && lines.push(fields);
    try {
      await call('POST', `/sandboxes/${id}/traffic-access-token`, owner);
      await one.create({ name: 'missing' }, {}, owner);
    } finally {
      log.info = info;
    }
    const caller = { team, keyId: owner.id };
    expect(lines[0]).to.include({ ...caller, status: 409, template: pool.name, sandboxId: id });
    expect(lines[1]).to.include({ ...caller, status: 404, template: 'missing' });
  });

  it("sends a watch another manager's changes, and does not hold up a drain @long", async () => {
    const third = await aManager(one.env);
    const watch = await watchEvents(`${third.url}/team/sandboxes?watch=true`, teammate.key);
    const totals = () => watch.events.map(({ total }) => total);
    try {
      const made = await create({}, teammate);
      await until(() => watch.events.at(-1)?.items[0]?.id === made);
      await call('DELETE', `/team/sandboxes/${made}`, teammate);
      await until(() => totals().at(-1) === 0);
      expect(totals()[0]).to.equal(0);
    } finally {
      await third.stop();
    }
    await watch.ended;
  });

  it('ends a watch when its key is deleted @long', async () => {
    const doomed = await one.newKey(team);
    const watch = await watchEvents(`${two.url}/team/sandboxes?watch=true`, doomed.key);
    await call('DELETE', `/api-keys/${doomed.id}`);
    await watch.ended;
    expect(watch.events[0]).to.eql({ items: [], total: 0 });
  });
});

describe('the audit log', () => {
  const running = new AbortController();
  after(() => running.abort());

  const open = (namespace, limits?) =>
    AuditLog.watch(kube, { namespace, keyring: testKeyring }, running.signal, limits);
  const aRecord = (sandboxId, atMs = Date.now()) => ({
    at: new Date(atMs).toISOString(),
    actor: { kind: 'key', id: 'operator', name: 'operator' },
    action: 'kill',
    sandboxId,
    team: 'team',
    requestId: 'request',
  });

  function idsIn(auditLog, now = Date.now()) {
    const ids = [];
    let before;
    do {
      const page = auditLog.find({ limit: 7, before }, now);
      ids.push(...page.items.map(({ sandboxId }) => sandboxId));
      before = page.next;
    } while (before);
    return ids;
  }

  it('loses nothing when two managers write at once, over several segments', async () => {
    const namespace = await createNamespace();
    const limits = { segmentBytes: 1500, totalBytes: 1e6 };
    const logs = await Promise.all([open(namespace, limits), open(namespace, limits)]);
    const ids = Array.from({ length: 40 }, (_, i) => `sandbox-${i}`);
    await Promise.all(ids.map((id, i) => logs[i % 2].append(aRecord(id))));
    expect(idsIn(await open(namespace))).to.have.members(ids);
    expect((await kube.list(CONFIG_MAPS, { namespace })).items.length).to.be.above(3);
  });

  it('refuses a record when it is full, and makes room only by age', async () => {
    const auditLog = await open(await createNamespace(), { segmentBytes: 1500, totalBytes: 400 });
    await auditLog.append(aRecord('old', Date.now() - 29 * DAY_MS));
    await auditLog.append(aRecord('new'));
    await auditLog.deleteExpired(Date.now());
    expect((await rejection(auditLog.append(aRecord('refused')))).code).to.equal('storeFull');
    expect(idsIn(auditLog)).to.eql(['new', 'old']);
    const { values } = await register.getSingleMetric('sandbar_audit_log_fill_ratio').get();
    expect(values[0].value).to.be.closeTo(0.8, 0.05);

    expect(idsIn(auditLog, Date.now() + 2 * DAY_MS)).to.eql(['new']);
    await auditLog.deleteExpired(Date.now() + 2 * DAY_MS);
    await auditLog.append(aRecord('newest'));
    expect(idsIn(auditLog)).to.eql(['newest', 'new']);
  });
});
