import { mock } from 'node:test';
import { expect } from 'chai';
import fc from 'fast-check';
import { sampleActivity } from '../../../services/manager/activity.ts';
import { ADMIN_KEY } from '../../../services/manager/keys/api-key.ts';
import { teamActivityOf } from '../../../services/manager/use-cases/team-activity.ts';

const samplesOf = (runs, fromMs, toMs, stepMs) => {
  const startsMs = runs.map(([start]) => start);
  const endsMs = runs.map(([, end]) => end).filter(Number.isFinite);
  return [...sampleActivity({ startsMs, endsMs }, { fromMs, toMs }, stepMs)];
};

describe("a team's activity", () => {
  afterEach(() => mock.restoreAll());

  it('counts runs that overlap, however short, and leaves out idle steps', () => {
    const runs = [
      [100, 200],
      [150, 160],
      [200, 300],
      [11_000, Infinity],
    ];
    expect(samplesOf(runs, 0, 15_000, 5000)).to.eql([
      { atMs: 0, concurrent: 2, startsPerSecond: 0.6 },
      { atMs: 10_000, concurrent: 1, startsPerSecond: 0.2 },
      { atMs: 15_000, concurrent: 1, startsPerSecond: 0 },
    ]);
  });

  it('stops reading an archive that takes too long, even if nothing in it counts', async () => {
    let seconds = 0;
    mock.method(performance, 'now', () => seconds * 1000);
    async function* scan() {
      while (++seconds < 1000) yield [];
    }
    const deps = { sandboxes: { find: () => [] }, history: { scan }, eventsKeepDays: 7 };
    const period = { fromMs: 0, toMs: Date.now(), stepMs: 5000 };
    const reading = teamActivityOf(deps as never, ADMIN_KEY, period, new AbortController().signal);
    expect(await reading.catch(({ message }) => message)).to.include('take over 20 s to read');
    expect(seconds).to.equal(21);
  });

  it('agrees with a count at every millisecond', () => {
    const length = fc.oneof(fc.integer({ min: 1, max: 30 }), fc.constant(Infinity));
    const run = fc.tuple(fc.nat(60), length).map(([start, ms]) => [start, start + ms]);
    const property = fc.property(fc.array(run), fc.nat(70), fc.nat(70), (runs, fromMs, toMs) => {
      const steps = new Map();
      for (let ms = fromMs; ms <= toMs; ms++) {
        const atMs = ms - (ms % 10);
        const step = steps.get(atMs) ?? { atMs, concurrent: 0, startsPerSecond: 0 };
        const running = runs.filter(([start, end]) => start <= ms && ms < end);
        step.concurrent = Math.max(step.concurrent, running.length);
        step.startsPerSecond += running.filter(([start]) => start === ms).length * 100;
        if (step.concurrent > 0) steps.set(atMs, step);
      }
      const rounded = samplesOf(runs, fromMs, toMs, 10).map((each) => ({
        ...each,
        startsPerSecond: Math.round(each.startsPerSecond),
      }));
      expect(rounded).to.eql([...steps.values()]);
    });
    fc.assert(property, { seed: 19, numRuns: 200 });
  });
});
