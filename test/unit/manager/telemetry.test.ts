import { expect } from 'chai';
import { SandboxLogEntry, untrustedList } from '../../../services/manager/runtime-replies.ts';

describe("a list in a sandbox's reply", () => {
  const entry = {
    timestamp: '2030-01-01T00:00:00Z',
    level: 'info',
    message: 'm',
    fields: { a: 'b' },
  };

  it('is read when every entry is well formed', () => {
    expect(untrustedList(SandboxLogEntry).parse([entry])).to.eql([entry]);
  });

  it('costs one complaint, however many entries are not', () => {
    expect(
      untrustedList(SandboxLogEntry).safeParse(Array(1000).fill({})).error.issues,
    ).to.have.length(1);
    expect(
      SandboxLogEntry.safeParse({ ...entry, fields: Array(1000).fill(0) }).error.issues,
    ).to.have.length(1);
  });
});
