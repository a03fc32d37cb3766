import { expect } from 'chai';
import fc from 'fast-check';
import { CreateSheets, sumUp } from '../../../services/manager/create-stats.ts';
import { familiesOf, parentsOf } from '../../../services/manager/views/families.ts';
import { pageOfLog } from '../../../services/manager/views/readings.ts';
import { FUZZ } from '../../support/fuzz.ts';

describe('a log that is followed', () => {
  it('gives each entry once, also where many share a millisecond', () => {
    const bursts = fc.array(fc.array(fc.nat(1)), { maxLength: 6 });
    const property = fc.property(bursts, fc.integer({ min: 1, max: 4 }), (gaps, limit) => {
      const log = [];
      const seen = [];
      const query = { level: 'debug', search: '', limit };
      let { follow: cursor } = pageOfLog(log, { ...query, cursor: '' });
      let ms = 1000;
      for (const burst of gaps) {
        for (const gap of burst) {
          const timestamp = new Date((ms += gap)).toISOString();
          log.push({ timestamp, level: 'info', message: `${log.length}`, fields: {} });
        }
        for (let items = [0]; items.length > 0; seen.push(...items)) {
          ({ items, follow: cursor } = pageOfLog(log, { ...query, cursor }));
        }
      }
      expect(seen.map(({ message }) => message)).to.eql(log.map(({ message }) => message));
    });
    fc.assert(property, FUZZ);
  });
});

describe('the times of creates', () => {
  it('give percentiles that are right to within 5%, over minutes and keys', async () => {
    const creates = new CreateSheets(undefined, AbortSignal.abort());
    const now = Date.now();
    for (let ms = 1; ms <= 1000; ms++)
      creates.succeeded({ team: 'a', owner: `${ms % 3}` }, ms, now + ms * 1000);
    const { sheets, missing } = await creates.all(now);
    const { succeeded, p50Ms, p95Ms, p99Ms } = sumUp(
      sheets.flatMap(({ counts }) => Object.values(counts)),
    );
    expect(succeeded).to.equal(1000);
    for (const share of [p50Ms / 500, p95Ms / 950, p99Ms / 990])
      expect(share).to.be.closeTo(1, 0.05);
    expect(missing).to.include('no state store');
    expect(sumUp([]).p50Ms).to.equal(undefined);
  });
});

describe('family trees', () => {
  const treesOf = (lines, hidden = []) => {
    const descents = lines.map(([id, ...ancestors]) => ({ id, ancestors }));
    const parents = parentsOf(descents, (id) => hidden.includes(id));
    const nodes = [...parents].map(([id, parent]) => ({ id, parent, createdAt: id }));
    return familiesOf(nodes).map((family) => family.map(({ id }) => id).join(''));
  };

  it('have ancestors that are gone, each parent before its children, and the newest family first', () => {
    expect(treesOf(['dba', 'ca', 'fe', 'gba'])).to.eql(['abdgc', 'ef']);
  });

  it('join a line that ends early to one that goes on', () => {
    expect(treesOf(['dc', 'ecba'])).to.eql(['abcde']);
  });

  it('stop short of what the caller may not see', () => {
    expect(treesOf(['dcba'], ['b'])).to.eql(['cd']);
  });

  it('leave out a circle that someone has written', () => {
    expect(treesOf(['ab', 'ba', 'dc'])).to.eql(['cd']);
  });
});
