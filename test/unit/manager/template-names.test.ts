import { expect } from 'chai';
import { readTemplateName } from '../../../services/manager/e2b/builds.ts';

describe("a template's name", () => {
  it('is read with its tag, and without its team', () => {
    expect(readTemplateName(' Team/My_App:V1.2', 'team')).to.eql({ name: 'my_app', tag: 'v1.2' });
  });

  for (const [text, rule] of [
    ['-app', 'name must start with a letter or a digit'],
    ['my.app', 'not "."'],
    ['app:v1:v2', 'A tag may have only'],
    ['app:', 'A tag cannot be empty'],
    ['tags', 'is a route'],
    [`cp-${'0'.repeat(20)}`, "a snapshot's ID"],
  ]) {
    it(`is refused as ${text}, by the rule that it breaks`, () => {
      expect(() => readTemplateName(text, 'team')).to.throw(rule);
    });
  }
});
