import { setMaxListeners } from 'node:events';
import { expect } from 'chai';
import { register } from 'prom-client';
import { startUsage } from '../../services/controller/controllers.ts';
import { figuresOf } from '../../services/domain/usage/amounts.ts';
import { meterIdOf } from '../../services/domain/usage/reading.ts';
import { LEDGER_PACE } from '../../services/domain/usage/store.ts';
import { controllerHost } from '../../services/platform/controller/builder.ts';
import { KubeError } from '../../services/platform/kube/errors.ts';
import { keyOf } from '../../services/platform/kube/resources.ts';
import { sandboxById } from '../support/cluster.ts';
import { samplesIn } from '../support/metrics.ts';
import { until } from '../support/until.ts';
import { LaggingKube } from './hooks.ts';
import { aManager, caughtUp, simulatedPools } from './managers.ts';
import { newSystem } from './system.ts';

const QUICK_PACE = { writeIntervalMs: 50, patienceMs: 300, lookEveryMs: 25 };
const FREE = { sandboxHour: 0, cpuHour: 0, gibHour: 0, frozenGibHour: 0, storedGibMonth: 0 };
const USAGE_PRICES = { currency: 'EUR', periods: [{ ...FREE, cpuHour: 3600 }] };

describe('usage', () => {
  const newPool = simulatedPools();
  let manager, pool, team, term;
  const usualPace = { ...LEDGER_PACE };
  before(async () => {
    Object.assign(LEDGER_PACE, QUICK_PACE);
    const container = { image: 'fine', resources: { limits: { cpu: '2', memory: '512Mi' } } };
    pool = await newPool(3, 'fine', { container });
    team = (await pool.full()).metadata.namespace;
    manager = await aManager({ ...(await newSystem()), USAGE_PRICES });
  });
  afterEach(() => (term?.abort(), Object.assign(LEDGER_PACE, QUICK_PACE)));
  after(() => (Object.assign(LEDGER_PACE, usualPace), manager?.stop()));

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
    const object = await sandboxById(sandboxID);
    const seconds = () => (Date.now() - startedAtMs) / 1000;
    async function kill() {
      const least = seconds();
      await manager.call('DELETE', path, { key });
      // An end counts from when it is seen.
      await until(() => !manager.deps.sandboxes.get(keyOf(object)));
      return [least, seconds()];
    }
    return { name: keyOf(object), meter: meterIdOf(object), seconds, kill };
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

    const rows = [await rowOf(long), await rowOf(brief)];
    for (const [at, { sandboxSeconds, cpuSeconds, gibSeconds, cost }] of rows.entries()) {
      expect(sandboxSeconds).to.be.within(...ran[at]);
      expect([cpuSeconds / 2, gibSeconds * 2, cost / 2]).to.eql(Array(3).fill(sandboxSeconds));
    }
    const counter = (await manager.deps.ledger.head()).counters.find((each) => each.team === team);
    const cpuSeconds = rows[0].cpuSeconds + rows[1].cpuSeconds;
    expect(figuresOf(counter.total).cpuSeconds).to.be.closeTo(cpuSeconds, 1e-6);
    await until(async () => {
      const sample = samplesIn(await register.metrics()).find(
        ({ name, labels }) => name === 'sandbar_usage_cpu_seconds_total' && labels.team === team,
      );
      return expect(sample?.value).to.be.closeTo(figuresOf(counter.highest).cpuSeconds, 1e-6);
    });
  });

  it('counts up to its kill a sandbox that went just before a leader started', async () => {
    const key = await manager.newKey(team);
    const sandbox = await aSandbox(key);
    await elect();
    await until(() => isMetered(sandbox));
    term.abort();
    // The manager stores the end only after the next leader has read it.
    LEDGER_PACE.patienceMs = 60_000;
    const ran = await sandbox.kill();
    // A later change, so that the next leader's cache is known to be past that end.
    await aSandbox(await manager.newKey(team));
    let hasRead = false;
    await elect((kube) => {
      const watch = kube.watch.bind(kube);
      kube.watch = async function* (...call) {
        for await (const event of watch(...call)) {
          yield event;
          if (event.type === 'DELETED' && keyOf(event.object) === sandbox.name) hasRead = true;
        }
      };
    });
    await until(() => hasRead);
    Object.assign(LEDGER_PACE, QUICK_PACE);
    await until(async () => !(await isMetered(sandbox)));
    expect((await rowOf(key)).sandboxSeconds).to.be.within(...ran);
  });

  it('writes nothing while sandboxes only run', async () => {
    const key = await manager.newKey(team);
    const sandbox = await aSandbox(key);
    await elect();
    await until(() => isMetered(sandbox));
    // The pool's refill is still written. A ledger that wrote by the clock would never be this far behind.
    const quietMs = 8 * LEDGER_PACE.writeIntervalMs;
    await until(async () => Date.now() - (await manager.deps.ledger.head()).asOfMs > quietMs);
    expect(sandbox.seconds()).to.be.at.most((await rowOf(key)).sandboxSeconds);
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
