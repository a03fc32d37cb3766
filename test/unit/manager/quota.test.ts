import { expect } from 'chai';
import { holdsBeyond, pruneHolds } from '../../../services/domain/quota/holds.ts';
import {
  describeExcess,
  findExcess,
  footprintFrom,
  usageOfSandbox,
} from '../../../services/domain/quota/limits.ts';
import { aClaimed, aPool, merged, withReason } from '../../support/objects.ts';

const share = (claim, cpu, isRunning = true) => ({
  claim,
  owner: 'key',
  isRunning,
  footprint: { 'sandbox.count': 1, 'limits.cpu': cpu, 'limits.memory': 0 },
});
const cpu = (scope, limit, whose = { owner: 'key' }) => [
  { team: 'blue', ...whose, limits: [{ dimension: 'limits.cpu', scope, limit }] },
];

describe('a quota', () => {
  const shares = [share('a', 500), share('b', 300, false)];

  it('can be used to the full, and tells the limit and the usage beyond that', () => {
    expect(findExcess(cpu('all', 1000), shares, share('c', 200))).to.equal(undefined);
    expect(describeExcess(findExcess(cpu('all', 1000), shares, share('c', 201)))).to.equal(
      'Quota exceeded: limits.cpu over all sandboxes is limited to 1000m, with 800m in use and 201m more asked for',
    );
  });

  it("counts a teammate's sandboxes only if it is the team's, and says so", () => {
    const all = [...shares, { ...share('d', 400), owner: 'teammate' }];
    const both = [...cpu('all', 1000), ...cpu('all', 1300, {})];
    expect(describeExcess(findExcess(both, all, share('c', 200)))).to.equal(
      'Team quota exceeded for "blue": limits.cpu over all sandboxes is limited to 1300m, with 1200m in use and 200m more asked for',
    );
  });

  it('names first a limit that no waiting would make room in', () => {
    const both = [...cpu('all', 1000), ...cpu('all', 600, {})];
    expect(findExcess(both, shares, share('c', 700))).to.include({ limit: 600 });
  });

  it('leaves paused sandboxes out of the scope `running`', () => {
    expect(findExcess(cpu('running', 1000), shares, share('c', 501))).to.include({ used: 500 });
  });

  it('counts a sandbox and its hold once, and never against itself', () => {
    const twice = [...shares, share('a', 600), share('c', 900)];
    expect(findExcess(cpu('running', 0), twice, share('c', 1))).to.include({ used: 600 });
  });
});

describe("a new sandbox's footprint", () => {
  const limited = (name, cpu, more) => ({
    name,
    resources: { limits: { cpu, memory: '1Gi' } },
    ...more,
  });
  const pool = aPool({
    template: {
      spec: {
        containers: [limited('main', '1'), limited('side', '100m')],
        initContainers: [
          limited('once', '8'),
          limited('beside', '10m', { restartPolicy: 'Always' }),
        ],
      },
    },
  });

  it('is that of the containers that stay, as the order changes them', () => {
    expect(footprintFrom([pool], { limits: { cpu: '2' } }, cpu('all', 1))).to.eql({
      'sandbox.count': 1,
      'limits.cpu': 2110,
      'limits.memory': 3072,
    });
  });

  it('cannot be left open where a quota needs it', () => {
    expect(() => footprintFrom([aPool()], undefined, cpu('all', 1))).to.throw(
      '"main" has no cpu limit',
    );
    expect(footprintFrom([aPool()], undefined, [])).to.include({ 'sandbox.count': 1 });
  });
});

describe('a sandbox that is being paused', () => {
  it('counts as running for as long as the pause can fail', () => {
    const at = (depth, status) =>
      usageOfSandbox(
        [
          withReason('Paused', 'SandboxPaused', 'any', status),
          { spec: { paused: true }, status: { pause: { depth } } },
        ].reduce(merged, aClaimed()),
      ).isRunning;
    expect([at('Frozen', 'False'), at('Frozen', 'True'), at('Hibernated', 'False')]).to.eql([
      true,
      false,
      false,
    ]);
  });
});

describe('holds', () => {
  const idsOf = (holds) => holds?.map(({ id }) => id);
  const shared = pruneHolds(
    {
      floor: '9',
      holds: [
        { id: 'pending', untilMs: 51 },
        { id: 'lapsed', untilMs: 50 },
        { id: 'old', untilMs: 50, shownAt: '90' },
        { id: 'settled', untilMs: 51, shownAt: '100' },
      ],
    },
    50,
  );

  it('count until they lapse, or the view shows what came of them', () => {
    expect(idsOf(holdsBeyond(shared, '99'))).to.eql(['pending', 'settled']);
    expect(idsOf(holdsBeyond(shared, '100'))).to.eql(['pending']);
  });

  it('raise the floor as they go, so that a replica that is behind knows', () => {
    expect([shared.floor, holdsBeyond(shared, '89')]).to.eql(['90', undefined]);
  });

  it('go early in a burst, the oldest first, and only if they are settled', () => {
    const settled = Array.from({ length: 250 }, (_, i) => ({
      untilMs: 100 + i,
      shownAt: `${i + 1}`,
    }));
    const { holds, floor } = pruneHolds({ floor: '0', holds: [{ untilMs: 1 }, ...settled] }, 0);
    expect([holds.length, floor]).to.eql([201, '50']);
  });
});
