import { expect } from 'chai';
import { describeReport } from '../chaos/report.ts';
import { runChaos } from '../chaos/run.ts';

describe('Sandbar, under load', () => {
  it('loses nothing to killed services, an absent API server, a full store or a lost node', async () => {
    const report = await runChaos({
      seed: 1,
      seconds: 60,
      faults: ['all-services', 'api-restart', 'api-hang', 'store-full', 'node-loss'],
    });
    expect(Object.values(report.findings).flat(), describeReport(report)).to.eql([]);
    // The run bounds each of its waits, and must be left to mend the cluster.
  }).timeout(0);
});
