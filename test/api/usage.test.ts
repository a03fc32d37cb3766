import { setMaxListeners } from 'node:events';
import { expect } from 'chai';
import { register } from 'prom-client';
import { startUsage } from '../../services/controller/controllers.ts';
import { meterIdOf } from '../../services/domain/usage/reading.ts';
import { controllerHost } from '../../services/platform/controller/builder.ts';
import { KubeError } from '../../services/platform/kube/errors.ts';
import { sandboxById } from '../support/cluster.ts';
import { samplesIn } from '../support/metrics.ts';
import { until } from '../support/until.ts';
import { LaggingKube } from './hooks.ts';
import { aManager, caughtUp, simulatedPools } from './managers.ts';
import { newSystem } from './system.ts';

const FREE = { sandboxHour: 0, cpuHour: 0, gibHour: 0, frozenGibHour: 0, storedGibMonth: 0 };
const USAGE_PRICES = { currency: 'EUR', periods: [{ ...FREE, cpuHour: 3600 }] };

describe('usage', () => {
  const newPool = simulatedPools();
  let manager, pool, team, term;
  before(async () => {
    const container = { image: 'fine', resources: { limits: { cpu: '2', memory: '512Mi' } } };
    pool = await newPool(3, 'fine', { container });
    team = (await pool.full()).metadata.namespace;
    manager = await aManager({ ...(await newSystem()), USAGE_PRICES });
  });
  after(() => (term?.abort(), manager?.stop()));

  async function elect(prepare = (kube) => kube) {
    await caughtUp(manager);
    setMaxListeners(0, (term = new AbortController()).signal);
    const kube = await LaggingKube.open();
    prepare(kube);
    const settings = { ...manager.env, BUILDS: undefined };
    await startUsage(controllerHost(kube, term.signal), { ...manager.deps, kube, settings });
  }

  const usage = (query, { key }) => manager.call('GET', `/team/usage?${query}`, { key });
  const rowOf = async (key) =>
    (await usage('by=key', key)).body.items.find((row) => row.key === key.id);

  /** Creates a sandbox. `kill` resolves with the least and the most seconds that it can have run. */
  async function aSandbox({ key }) {
    const { sandboxID } = (await manager.create(pool, {}, { key })).body;
    const path = `/sandboxes/${sandboxID}`;
    const startedAtMs = Date.parse((await manager.call('GET', path, { key })).body.startedAt);
    const meter = meterIdOf(await sandboxById(sandboxID));
    const seconds = () => (Date.now() - startedAtMs) / 1000;
    async function kill() {
      const least = seconds();
      await manager.call('DELETE', path, { key });
      return [least, seconds()];
    }
    return { meter, seconds, kill };
  }

  const isMetered = async ({ meter }) =>
    JSON.stringify(await manager.deps.ledger.head()).includes(meter);

  it('counts each second once, though leaders die and sandboxes come and go between them @long', async () => {
    const long = await manager.newKey(team);
    const brief = await manager.newKey(team);
    const first = await aSandbox(long);
    await elect();
    await until(() => isMetered(first));
    const least = first.seconds();
    expect((await rowOf(long)).sandboxSeconds).to.be.within(least, first.seconds());

    term.abort();
    const second = await aSandbox(brief);
    const ran = [await first.kill(), await second.kill()];
    await until(() => [first, second].every(({ meter }) => manager.deps.ledger.seenEnd(meter)));

    // This leader dies as its write arrives, and never hears the reply.
    await elect((kube) => {
      const replace = kube.replace.bind(kube);
      const own = term;
      kube.replace = async (...call) => {
        await replace(...call);
        own.abort();
        throw new KubeError(504, 'The reply was lost');
      };
    });
    await until(() => term.signal.aborted);
    await elect();
    // The manager takes its notes away once the ledger has those ends.
    await until(() => manager.deps.ledger.seenEnds().size === 0);
    const counter = await until(async () =>
      samplesIn(await register.metrics()).find(
        ({ name, labels }) => name === 'sandbar_usage_cpu_seconds_total' && labels.team === team,
      ),
    );

    const rows = [await rowOf(long), await rowOf(brief)];
    for (const [at, { sandboxSeconds, cpuSeconds, gibSeconds, cost }] of rows.entries()) {
      expect(sandboxSeconds).to.be.within(...ran[at]);
      expect([cpuSeconds / 2, gibSeconds * 2, cost / 2]).to.eql(Array(3).fill(sandboxSeconds));
    }
    expect(counter.value).to.be.closeTo(rows[0].cpuSeconds + rows[1].cpuSeconds, 1e-6);
    term.abort();
  });

  it("is a team's own, outlasts its key, and stays text as CSV", async () => {
    const key = await manager.newKey(team);
    const mate = await manager.newKey(team);
    await manager.call('PATCH', `/api-keys/${mate.id}`, { body: { name: '@sum(1)' } });
    await aSandbox(key);
    const sandbox = await aSandbox(mate);
    await elect();
    await until(() => isMetered(sandbox));
    await manager.call('DELETE', `/api-keys/${key.id}`);

    const { body } = await usage('by=template,key', mate);
    expect(body.items.map((row) => row.template)).to.include(pool.name);
    expect(body).to.deep.include({ by: ['key', 'template'], currency: 'EUR' });
    expect(body.items.find((row) => row.key === key.id)).to.not.have.property('keyName');
    const reply = await fetch(`${manager.url}/team/usage?by=key&format=csv`, {
      headers: { 'X-API-Key': mate.key },
    });
    expect(reply.headers.get('content-type')).to.match(/^text\/csv/);
    expect(await reply.text())
      .to.match(/^key,keyName,sandboxSeconds,.*,cost,currency\n/)
      .and.include(`\n${mate.id},'@sum(1),`);

    const stranger = await manager.newKey('default');
    expect(JSON.stringify((await usage('by=team,key', stranger)).body)).not.to.include(team);
    expect((await usage(`team=${team}`, stranger)).status).to.equal(403);
    const all = await manager.call('GET', `/admin/usage?team=${team}`);
    expect(all.body.items.map((row) => row.team)).to.eql([team]);
  });

  it('refuses a bad query, and days that are no longer kept', async () => {
    for (const [query, cause] of [
      ['by=node', 'by'],
      ['from=2030-02-30', 'must be a day'],
      ['from=2001-01-01', 'kept for 400 days'],
      ['from=9999-01-01', 'must not be after'],
      ['format=xml', 'format'],
    ]) {
      const { status, body } = await manager.call('GET', `/admin/usage?${query}`);
      expect([status, body.message.includes(cause)], body.message).to.eql([400, true]);
    }
  });
});
