import { expect } from 'chai';
import fc from 'fast-check';
import { parsePairs } from '../../../services/console/web/pages/sandboxes/pairs.ts';
import {
  formatBytes,
  formatDuration,
  formatRelative,
} from '../../../services/console/web/ui/format.ts';

describe("the console's figures", () => {
  it('move to the next unit of size when they would round up to it', () => {
    expect([0, 1023, 1536, 2 ** 20 - 1, 300 * 2 ** 20].map(formatBytes)).to.eql([
      '0 B',
      '1,023 B',
      '1.5 KiB',
      '1 MiB',
      '300 MiB',
    ]);
  });

  it('give a duration in at most two units', () => {
    expect([85, 999.6, 1240, 59_600, 200_000, 7_530_000, 90_000_000].map(formatDuration)).to.eql([
      '85 ms',
      '1 s',
      '1.2 s',
      '1 min',
      '3 min 20 s',
      '2 h 5 min',
      '1 d 1 h',
    ]);
  });

  it('say how far off a time is, and forgive a clock that is a second slow', () => {
    const fromNow = (seconds: number) => formatRelative(seconds * 1000, 0);
    expect([1, -30, -3580, 300, -259_200].map(fromNow)).to.eql([
      'just now',
      '30 s ago',
      '1 h ago',
      'in 5 min',
      '3 d ago',
    ]);
  });
});

describe('lines of name=value', () => {
  it('keep every value as it was typed', () => {
    const pairs = fc.dictionary(fc.stringMatching(/^[\w./-]+$/), fc.string());
    const keeps = fc.property(pairs, (given) => {
      const lines = Object.entries(given).map(([name, value]) => `${name}=${value}\r\n`);
      expect(Object.entries(parsePairs(lines.join('\n'), 'Metadata'))).to.eql(
        Object.entries(given),
      );
    });
    fc.assert(keeps, { seed: 1 });
  });

  it('are refused when one has no name, or a name comes twice', () => {
    expect(() => parsePairs('a=1\nb', 'Metadata')).to.throw('Metadata: line 2');
    expect(() => parsePairs('=1', 'Metadata')).to.throw('line 1');
    expect(() => parsePairs('a=1\na=2', 'Metadata')).to.throw('a is given twice');
  });
});
