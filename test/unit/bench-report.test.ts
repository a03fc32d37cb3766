import { expect } from 'chai';
import { asTable, summarize } from '../../bench/report.ts';

describe("a benchmark's report", () => {
  const floor = { name: 'floor', samples: [30, 10, 20] };
  const judged = (measure) => summarize([floor, { name: 'ours', ...measure }])[1].target;

  it('holds the ratio of two medians against a limit on either side', () => {
    const target = { beside: 'floor', atLeast: 0.5, atMost: 2 };
    const verdicts = [9, 10, 40, 41].map((value) => judged({ value, target }).met);
    expect(verdicts).to.eql([false, true, true, false]);
  });

  it('holds a figure with no floor against a limit in its own unit, which may be zero', () => {
    expect(judged({ value: 0, target: { atMost: 0 } }).met).to.equal(true);
    expect(judged({ value: 1, target: { atMost: 0 } }).met).to.equal(false);
  });

  it('calls a target missed after one failure, or with no samples', () => {
    expect(judged({ value: 1, failures: 1, target: { atMost: 2 } }).met).to.equal(false);
    expect(judged({ samples: [], target: { atMost: 2 } }).met).to.equal(false);
  });

  it('prints the ratio, the failures and the verdict', () => {
    const target = { beside: 'floor', atLeast: 0.4 };
    const table = asTable(summarize([floor, { name: 'ours', value: 5, failures: 3, target }]));
    expect(table).to.match(/ours +5 ms +3 +0.25 × floor \(at least 0.4: MISSED\)/);
  });
});
