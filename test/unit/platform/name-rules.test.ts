import { expect } from 'chai';
import fc from 'fast-check';
import { labelProblem } from '../../../services/platform/kube/labels.ts';
import { DNS_LABEL, LABEL_NAME, nameProblem } from '../../../services/platform/name-rules.ts';

describe("a name's rules", () => {
  for (const [name, problem] of [
    ['INVALID_NAMESPACE', 'may have only lower-case letters, digits and "-", not "I"'],
    ['a_b', 'may have only lower-case letters, digits and "-", not "_"'],
    ['a\n', 'may have only lower-case letters, digits and "-", not "\\n"'],
    ['-a', 'must start with a letter or a digit'],
    ['a-', 'must end with a letter or a digit'],
    ['a'.repeat(64), 'must be at most 63 characters'],
    ['', 'cannot be empty'],
  ]) {
    it(`say of ${JSON.stringify(name.slice(0, 20))} that it ${problem}`, () => {
      expect(nameProblem(name, DNS_LABEL)).to.equal(problem);
    });
  }

  it('take just what Kubernetes takes', () => {
    const names = fc.string({ unit: fc.constantFrom(...'aZ0-_./\u212a'), maxLength: 4 });
    const property = fc.property(names, (name) => {
      expect(!nameProblem(name, DNS_LABEL)).to.equal(/^[a-z0-9]([-a-z0-9]*[a-z0-9])?$/.test(name));
      expect(!nameProblem(name, LABEL_NAME)).to.equal(
        /^([A-Za-z0-9][-\w.]*)?[A-Za-z0-9]$/.test(name),
      );
    });
    fc.assert(property, { seed: 19, numRuns: 200 });
  });

  it('say which part of a label is at fault', () => {
    expect(labelProblem('a.test/-b', 'c')).to.equal(
      'a label key must start with a letter or a digit',
    );
    expect(labelProblem('A.test/b', 'c')).to.include('must have a domain in lower case');
    expect(labelProblem('b', 'c.')).to.equal('a label value must end with a letter or a digit');
    expect(labelProblem('a.test/b', '')).to.equal(undefined);
  });
});
