import { expect } from 'chai';
import fc from 'fast-check';
import { Locator } from '../../../services/domain/events/locator.ts';
import { DAY_MS } from '../../../services/platform/duration.ts';
import { FUZZ } from '../../support/fuzz.ts';

function aBucket() {
  const objects = new Map();
  const bucket = {
    objects,
    reads: 0,
    writesLeft: Infinity,
    get: async (key) => (bucket.reads++, objects.get(key)),
    async put(key, body) {
      if (bucket.writesLeft-- <= 0) throw new Error('away');
      objects.set(key, body);
    },
    delete: async (key) => void objects.delete(key),
    async *list(folder) {
      for (const key of objects.keys())
        yield { name: key.slice(folder.length), writtenMs: Date.now() };
    },
  };
  return bucket;
}

const locationsOf = (ids, object, days = 7) =>
  ids.map((id) => ({ id: `${id}`, object, expiresAtMs: Date.now() + days * DAY_MS }));

describe("the archive's locator", () => {
  it('finds all that it has acknowledged, wherever a later addition was cut off', async () => {
    const addition = fc.record({ ids: fc.array(fc.nat(30)), writes: fc.nat(12) });
    const property = fc.asyncProperty(fc.array(addition, { maxLength: 5 }), async (additions) => {
      const bucket = aBucket();
      const locator = new Locator(bucket, 'index/', 3);
      const stored = [];
      for (const [index, { ids, writes }] of additions.entries()) {
        bucket.writesLeft = writes;
        const locations = locationsOf(ids, `batch-${index}`);
        await locator.add(locations).then(
          () => stored.push(...locations),
          ({ message }) => expect(message).to.equal('away'),
        );
      }
      for (const { id, object } of stored) expect(await locator.find(id)).to.include(object);
    });
    await fc.assert(property, { ...FUZZ, numRuns: FUZZ.numRuns / 3 });
  });

  it('reads five pages for a lookup, however many it has, and deletes them as they expire', async () => {
    const bucket = aBucket();
    const locator = new Locator(bucket, 'index/', 16);
    await locator.add(locationsOf([...Array(500).keys()], 'old', 2));
    await locator.add(locationsOf([7], 'new'));
    expect(bucket.objects.size).to.be.above(100);
    bucket.reads = 0;
    expect(await locator.find('7')).to.have.members(['old', 'new']);
    expect(bucket.reads).to.equal(5);
    expect(await locator.find('500')).to.eql([]);

    await locator.deleteExpired(Date.now() + 3 * DAY_MS);
    expect(await locator.find('7')).to.eql(['new']);
    expect(bucket.objects.size).to.equal(1);
  });
});
