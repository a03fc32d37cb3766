import { expect } from 'chai';
import { ReadingsBudget } from '../../../services/controller/event-journal/readings-budget.ts';
import { DAY_MS } from '../../../services/platform/duration.ts';

describe("a team's last logs and metrics", () => {
  it("stop at a day's share, leave other teams theirs, and go on as time passes", () => {
    const budget = new ReadingsBudget({ perTeam: 70_000, byTeam: { large: 700_000 } }, 7);
    const keptOf = (namespace, now) => {
      budget.remember({ uid: namespace, namespace });
      const readings = { pod: { node: 'a', uid: namespace }, packed: 'x'.repeat(300) };
      let kept = 0;
      for (; budget.hasRoomFor(readings, now); kept++) budget.charge(readings, now);
      return kept;
    };
    expect(['noisy', 'noisy', 'other', 'large'].map((team) => keptOf(team, 1))).to.eql([
      4, 0, 4, 34,
    ]);
    expect(keptOf('noisy', 1 + DAY_MS)).to.equal(3);
  });
});
