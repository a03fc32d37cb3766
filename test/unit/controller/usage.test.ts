import { expect } from 'chai';
import fc from 'fast-check';
import { ANNOTATION, LABEL } from '../../../crds/labels.ts';
import { countersAt } from '../../../services/controller/usage/counters.ts';
import { Ledger, LEDGER_LIMITS } from '../../../services/controller/usage/ledger.ts';
import { savedStateBytes } from '../../../services/controller/usage/stored-bytes.ts';
import { claimLabelsAnnotation } from '../../../services/domain/network/claim-labels.ts';
import { dateOf, dayOf } from '../../../services/domain/usage/amounts.ts';
import { EMPTY_HEAD } from '../../../services/domain/usage/ledger.ts';
import { meterIdOf, observe } from '../../../services/domain/usage/reading.ts';
import { usageReport } from '../../../services/manager/usage/report.ts';
import { DAY_MS, HOUR_MS } from '../../../services/platform/duration.ts';
import { Cache } from '../../../services/platform/kube/cache.ts';
import { FUZZ } from '../../support/fuzz.ts';
import { aClaimed, aMember, aPool, merged, NOW } from '../../support/objects.ts';

const GIB = 2 ** 30;
const iso = (ms) => new Date(ms).toISOString();
const condition = (type, ms) => ({ type, status: 'True', lastTransitionTime: iso(ms) });

/** A sandbox of a key, with 2 cores and 1 GiB, that was claimed at `at`. */
const aRunning = (uid = 'a', at = NOW, owner = 'key') =>
  merged(aClaimed({ owner }, { at }), {
    metadata: { uid, namespace: 'team', creationTimestamp: iso(at - 1000) },
    status: { phase: 'Running', limits: { cpu: '2', memory: '1Gi' } },
  });

const withStatus = (sandbox, status, ...conditions) => {
  const kept = (sandbox.status.conditions ?? []).filter(
    ({ type }) => !conditions.some((each) => each.type === type),
  );
  return {
    ...sandbox,
    status: { ...sandbox.status, ...status, conditions: [...kept, ...conditions] },
  };
};
const paused = (sandbox, at, depth) =>
  withStatus(
    sandbox,
    { phase: 'Paused', pause: { since: iso(at), depth } },
    condition('SandboxPaused', at),
  );
const resumed = (sandbox, at) =>
  withStatus(sandbox, { phase: 'Running', pause: undefined }, condition('SandboxResumed', at));
const resized = (sandbox, at, cpu) =>
  withStatus(sandbox, { limits: { cpu: `${cpu}`, memory: '1Gi' } }, condition('InplaceUpdate', at));

/** A leader and what it has stored. */
class Books {
  stored = EMPTY_HEAD;
  pages = new Map();
  ledger;

  constructor(limits = LEDGER_LIMITS) {
    this.limits = limits;
    this.crash();
  }

  crash() {
    this.ledger = new Ledger(JSON.parse(JSON.stringify(this.stored)), undefined, this.limits);
  }

  see(sandbox, now, deletedAtMs?) {
    const seen = observe(sandbox, !!deletedAtMs, deletedAtMs ?? now);
    if (seen) this.ledger.observe(meterIdOf(sandbox), seen, now);
    if (deletedAtMs) this.ledger.forget(meterIdOf(sandbox));
    return this;
  }

  write(now, { reachesHead = true } = {}) {
    const { head, newPages } = this.ledger.settle(now);
    for (const [name, entries] of newPages) {
      this.pages.set(name, entries);
      this.ledger.pageStored(name);
    }
    if (reachesHead) this.stored = head;
    return this;
  }

  report(now, by = [], { prices, ...request } = {}) {
    const store = { head: async () => this.stored, page: async ({ name }) => this.pages.get(name) };
    const period = { firstDay: dayOf(now) - 399, lastDay: dayOf(now) };
    return usageReport(store, { ...period, by, ...request }, prices, now);
  }

  async sum(now) {
    return (await this.write(now).report(now)).sum;
  }
}

describe('usage', () => {
  it('counts a running sandbox up to now with no write, split at midnight', async () => {
    const books = new Books().see(aRunning('a', NOW - HOUR_MS), NOW - HOUR_MS).write(NOW - HOUR_MS);
    const { items } = await books.report(NOW + 5000, ['day', 'team', 'key', 'kind']);
    expect(items).to.have.length(2);
    expect(items[0]).to.include({ day: '2029-12-31', team: 'team', key: 'key', kind: 'sandbox' });
    expect(items[0]).to.include({ sandboxSeconds: 3600, cpuSeconds: 7200, gibSeconds: 3600 });
    expect(items[1]).to.include({ day: '2030-01-01', sandboxSeconds: 5, cpuSeconds: 10 });
  });

  it('counts one that ran before the ledger began from its claim, or its last resume', async () => {
    const old = aRunning('a', NOW - 2 * DAY_MS);
    const woken = resumed(aRunning('b', NOW - 2 * DAY_MS), NOW - 7000);
    const books = new Books().see(old, NOW).see(woken, NOW);
    expect(await books.sum(NOW)).to.include({ sandboxSeconds: 2 * 86_400 + 7 });
  });

  it("counts only a frozen one's memory, and nothing once it has hibernated", async () => {
    const frozen = paused(aRunning(), NOW + 1000, 'Frozen');
    const hibernated = withStatus(frozen, {
      pause: { ...frozen.status.pause, depth: 'Hibernated' },
    });
    const books = new Books().see(aRunning(), NOW).see(frozen, NOW + 1500);
    books.see(hibernated, NOW + 4000);
    expect(await books.sum(NOW + 9000)).to.include({ sandboxSeconds: 1, frozenGibSeconds: 3 });
  });

  it('stops at the deadline, however late the sandbox is deleted', async () => {
    const sandbox = merged(aRunning(), { spec: { shutdownTime: iso(NOW + 3000) } });
    const books = new Books().see(sandbox, NOW).write(NOW + 8000);
    books.see(sandbox, NOW + 9000, NOW + 9000);
    expect(await books.sum(NOW + 9000)).to.include({ sandboxSeconds: 3 });
  });

  it('does not count from the claim again when a sandbox is taken back', async () => {
    const labelled = (claimed) =>
      merged(aRunning(), { metadata: { labels: { [LABEL.claimed]: claimed } } });
    const books = new Books().see(aRunning(), NOW).see(labelled('false'), NOW + 2000);
    books.see(labelled('true'), NOW + 5000);
    expect(await books.sum(NOW + 6000)).to.include({ sandboxSeconds: 3 });
  });

  it("tells builds, keys' pools and Kubernetes' sandboxes apart, and leaves out the operator's stock", async () => {
    const member = (uid, annotations) =>
      merged(aMember(aPool()), {
        metadata: {
          uid,
          namespace: 'team',
          creationTimestamp: iso(NOW),
          annotations,
          ownerReferences: [{ kind: 'SandboxSet', uid: 'pool', controller: true }],
        },
        status: { phase: 'Running', conditions: [condition('Ready', NOW)] },
      });
    const build = merged(aClaimed({ owner: 'key', metadata: { template: 'made' } }), {
      metadata: { uid: 'build', namespace: 'team', creationTimestamp: iso(NOW) },
      spec: { template: { metadata: { labels: { [LABEL.building]: 'true' } } } },
      status: { phase: 'Running' },
    });
    const claimed = merged(aClaimed({ via: 'kubernetes' }), {
      metadata: { uid: 'claimed', namespace: 'team', creationTimestamp: iso(NOW) },
      status: { phase: 'Running' },
    });
    const books = new Books();
    const ofKey = member('warm', claimLabelsAnnotation({ [LABEL.owner]: 'key' }));
    for (const each of [build, claimed, ofKey, member('stock', {})]) books.see(each, NOW);
    const { items } = await books.write(NOW).report(NOW + 1000, ['key', 'template', 'kind']);
    expect(
      items.map(({ key, kind, sandboxSeconds }) => [key, kind, sandboxSeconds]),
    ).to.have.deep.members([
      ['', 'kubernetes', 1],
      ['key', 'build', 1],
      ['key', 'pool', 1],
    ]);
    expect(items.find(({ kind }) => kind === 'build').template).to.equal('made');
  });

  it("gives what was stored at each day's end, and never adds that up over days", async () => {
    const books = new Books();
    const volume = (bytes) => [[['team', '', '', 'volume'], bytes]];
    books.ledger.setStored('volume', volume(GIB), NOW - HOUR_MS);
    expect(books.ledger.setStored('volume', volume(GIB), NOW - 1)).to.equal(false);
    books.ledger.setStored('volume', volume(3 * GIB), NOW + 1000);
    const { items, sum } = await books.write(NOW + 1000).report(NOW + 2000, ['day']);
    expect(items.map(({ storedBytes }) => storedBytes)).to.eql([GIB, 3 * GIB]);
    expect(sum).to.include({ storedBytes: 3 * GIB, storedGibSeconds: 3600 + 1 + 3 });
  });

  it('counts a shared state once, for its snapshot', () => {
    const cacheOf = (...objects) => {
      const cache = new Cache();
      cache.refill(
        objects.map((each) => merged(each, { metadata: { resourceVersion: '1' } })),
        '1',
      );
      return cache;
    };
    const savedState = { id: 'state', bytes: 100 };
    const metadata = { namespace: 'team', name: 'snapshot', uid: 'snapshot' };
    const marks = {
      labels: { [LABEL.owner]: 'taker' },
      annotations: { [ANNOTATION.snapshot]: '{}' },
    };
    const own = { id: 'own', bytes: 5, donors: [savedState] };
    const stored = savedStateBytes({
      checkpoints: cacheOf({ metadata: { ...metadata, ...marks }, status: { savedState } }),
      templates: cacheOf({ metadata: { ...metadata, labels: { [LABEL.pool]: 'base' } }, spec: {} }),
      pools: cacheOf(),
      sandboxes: cacheOf(withStatus(aRunning(), { restoredFrom: savedState, savedState: own })),
    });
    expect(stored[0]).to.eql([['team', 'taker', 'base', 'saved-state'], 100]);
    expect(stored.slice(1).map(([[, key], bytes]) => [key, bytes])).to.eql([['key', 5]]);
  });

  it("costs each day at that day's prices", async () => {
    const free = { sandboxHour: 0, cpuHour: 0, gibHour: 0, frozenGibHour: 0, storedGibMonth: 0 };
    const periods = [
      { ...free, cpuHour: 1, gibHour: 0.5 },
      { ...free, from: '2030-01-01', sandboxHour: 10 },
    ];
    const books = new Books().see(aRunning('a', NOW - HOUR_MS), NOW).write(NOW);
    const prices = { currency: 'EUR', periods };
    const { items, sum, currency } = await books.report(NOW + HOUR_MS, ['day'], { prices });
    expect([currency, ...items.map(({ cost }) => cost), sum.cost]).to.eql(['EUR', 2.5, 10, 12.5]);
  });

  it("stays bounded in size, and keeps a crowded team's total and other teams' detail", async () => {
    const books = new Books({ ...LEDGER_LIMITS, entriesPerTeamDay: 3, pastEntries: 5 });
    for (let at = 0; at < 20; at++) books.see(aRunning(`${at}`, NOW, `key-${at}`), NOW);
    books.see(merged(aRunning('other'), { metadata: { namespace: 'other' } }), NOW);
    for (let day = 1; day <= 500; day += 10) books.write(NOW + day * DAY_MS);
    expect(books.stored.pages.length).to.be.within(40, 41);

    const now = books.stored.asOfMs;
    const yesterday = { firstDay: dayOf(now) - 1, lastDay: dayOf(now) - 1 };
    const { items, sum } = await books.report(now, ['team', 'key'], yesterday);
    expect(items.map(({ key }) => key))
      .to.have.length(8)
      .and.include.members(['(others)', 'key']);
    expect(sum.sandboxSeconds).to.equal(21 * 86_400);
    expect((await books.report(now)).sum.sandboxSeconds).to.equal(21 * 399 * 86_400);
  });

  it('fills no page at each write, however many accounts are metered', async () => {
    const books = new Books({ ...LEDGER_LIMITS, pageEntries: 4 });
    const sandboxes = [...'abcdefghij'].map((name) => aRunning(name, NOW, name));
    for (const each of sandboxes) books.see(each, NOW);
    for (const ms of [1000, 2000, 3000]) books.write(NOW + ms);
    expect(books.pages.size).to.equal(0);

    for (const each of sandboxes.slice(0, 4)) books.see(each, NOW + 3000, NOW + 3000);
    expect(await books.sum(NOW + 4000)).to.include({ sandboxSeconds: 4 * 3 + 6 * 4 });
    expect([books.pages.size, books.stored.entries.length]).to.eql([1, 6]);
  });

  const waits = fc.oneof(fc.integer({ min: 1, max: 3000 }), fc.integer({ min: 1, max: DAY_MS }));
  const steps = fc.array(
    fc.record({
      waitMs: waits,
      slot: fc.nat(3),
      act: fc.constantFrom('start', 'start', 'freeze', 'hibernate', 'resize', 'kill', 'fail'),
      cpu: fc.integer({ min: 1, max: 4 }),
      /** How many changes the leader gets to read after this one, and what becomes of it then. */
      reads: fc.nat(3),
      fate: fc.constantFrom(
        'lives',
        'writes',
        'writes',
        'dies',
        'dies in a write',
        'fails a write',
      ),
    }),
    { minLength: 20, maxLength: 60 },
  );

  /** A slot's next version, and the cores and frozen GiB that it has from then on. */
  function nextVersion(slot, { act, cpu }, at) {
    const { sandbox, cores } = slot ?? {};
    if (!slot) return { sandbox: merged(aRunning(`${at}`, at, `key-${cpu}`), UNENDING), cores: 2 };
    if (act === 'kill') return { sandbox, deletedAtMs: at };
    if (sandbox.status.phase === 'Failed') return slot;
    if (act === 'fail')
      return { sandbox: withStatus(sandbox, { phase: 'Failed' }, condition('Ready', at)) };
    if (!cores) return { sandbox: resumed(sandbox, at), cores: Number(sandbox.status.limits.cpu) };
    if (act === 'freeze') return { sandbox: paused(sandbox, at, 'Frozen'), frozen: 1 };
    if (act === 'hibernate') return { sandbox: paused(sandbox, at, 'Hibernated') };
    return act === 'resize' ? { sandbox: resized(sandbox, at, cpu), cores: cpu } : slot;
  }
  const UNENDING = { spec: { shutdownTime: null } };

  it('is what a stopwatch gives, whenever leaders lag, fail or die', async () => {
    const property = fc.asyncProperty(steps, async (all) => {
      const books = new Books({ ...LEDGER_LIMITS, pastEntries: 3, pageEntries: 4 });
      const slots = new Map();
      const changes = [];
      const expected = new Map();
      let now = NOW;
      function read(count) {
        const from = Number(books.ledger.position);
        for (const { sandbox, deletedAtMs } of changes.slice(from, from + count)) {
          books.see(sandbox, now, deletedAtMs);
          books.ledger.position = `${Number(books.ledger.position) + 1}`;
        }
      }
      function pass(ms) {
        for (const end = now + ms; now < end;) {
          const step = Math.min(end - now, DAY_MS - (now % DAY_MS));
          for (const { sandbox, cores = 0, frozen = 0 } of slots.values()) {
            if (!cores && !frozen) continue;
            const name = `${dateOf(dayOf(now))} ${sandbox.metadata.labels[LABEL.owner]}`;
            const more = [Math.sign(cores), cores, frozen];
            const before = expected.get(name) ?? [0, 0, 0];
            expected.set(
              name,
              before.map((each, at) => each + more[at] * step),
            );
          }
          now += step;
        }
      }

      let counted = 0;
      for (const step of all) {
        pass(step.waitMs);
        const version = nextVersion(slots.get(step.slot), step, now);
        changes.push(version);
        if (version.deletedAtMs) slots.delete(step.slot);
        else slots.set(step.slot, version);
        read(step.reads);
        if (step.fate.includes('write')) books.write(now, { reachesHead: step.fate === 'writes' });
        if (step.fate.startsWith('dies')) books.crash();

        const counter = countersAt(books.stored, books.stored.asOfMs).find(
          ({ team }) => team === 'team',
        );
        expect(counter?.highest[1] ?? 0, "Prometheus' counter").to.be.at.least(counted);
        counted = counter?.highest[1] ?? 0;
      }
      read(Infinity);
      books.write(now);
      pass(DAY_MS);

      const { items } = await books.report(now, ['day', 'key']);
      const actual = items.map((row) => [
        `${row.day} ${row.key}`,
        [row.sandboxSeconds, row.cpuSeconds, row.frozenGibSeconds].map((s) => Math.round(s * 1000)),
      ]);
      expect(Object.fromEntries(actual)).to.eql(Object.fromEntries(expected));
    });
    await fc.assert(property, FUZZ);
  });
});
