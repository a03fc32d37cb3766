import { expect } from 'chai';
import { formatQuotaUse, parseQuota, quotaField } from '../../../services/cli/quotas.ts';

describe('a quota on the command line', () => {
  it("is read into the API's units, and shown as it was typed", () => {
    const { limits } = parseQuota('sandboxes=100, running-cpu=1.1,memory=64Gi');
    expect(limits).to.eql([
      { dimension: 'sandbox.count', scope: 'all', limit: 100 },
      { dimension: 'limits.cpu', scope: 'running', limit: 1100 },
      { dimension: 'limits.memory', scope: 'all', limit: 65_536 },
    ]);
    expect(formatQuotaUse({ limits: limits.map((each) => ({ ...each, used: 0 })) })).to.equal(
      'sandboxes=0/100,running-cpu=0/1.1,memory=0/64Gi',
    );
  });

  it('is lifted by none, and left alone when it is not given', () => {
    expect([quotaField(parseQuota('none')), quotaField(undefined)]).to.eql([null, undefined]);
  });

  const REFUSED = {
    '': 'is none of sandboxes, running-sandboxes',
    'gpu=1': '"gpu" is none of',
    sandboxes: 'such as 100',
    'sandboxes=1.5': 'such as 100',
    'cpu=-1': 'such as 8 or 500m',
    'memory=512': 'such as 64Gi',
    'memory=4GB': 'such as 64Gi',
  };
  for (const [text, cause] of Object.entries(REFUSED)) {
    it(`is refused as "${text}"`, () => expect(() => parseQuota(text)).to.throw(cause));
  }
});
