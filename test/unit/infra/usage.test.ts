import { expect } from 'chai';
import { parseConfig } from '../../../infra/config/index.ts';
import { manifestsOf } from '../../../infra/sandbar.ts';

const withUsage = (usage) => ({
  domain: 'a.test',
  ingress: { className: 'other' },
  image: { registry: 'r.test' },
  usage,
});

describe('prices in the config', () => {
  it('reach the manager and the controller, with 0 for those left out', () => {
    const given = manifestsOf(withUsage({ currency: 'EUR', prices: [{ cpuHour: 2 }] }))
      .flat()
      .filter(({ kind }) => kind === 'Deployment')
      .flatMap(({ spec }) => spec.template.spec.containers[0].env ?? [])
      .filter(({ name }) => name === 'USAGE_PRICES')
      .map(({ value }) => JSON.parse(value));
    const free = { sandboxHour: 0, gibHour: 0, frozenGibHour: 0, storedGibMonth: 0 };
    const prices = { currency: 'EUR', periods: [{ ...free, cpuHour: 2 }] };
    expect(given).to.eql([prices, prices]);
  });

  it('are refused unless each entry begins after the one before', () => {
    for (const second of [{}, { from: '2030-01-01' }, { from: '2029-12-31' }]) {
      const config = withUsage({ prices: [{ from: '2030-01-01' }, second] });
      expect(() => parseConfig(config)).to.throw(/usage\.prices.*later than/s);
    }
  });
});
