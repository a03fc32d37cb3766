import { expect } from 'chai';
import { DEFAULT_ISOLATION } from '../../../crds/isolation.ts';
import { ANNOTATION } from '../../../crds/labels.ts';
import { unshareablePartsOf } from '../../../services/manager/shared-templates/blueprint.ts';
import { useShared } from '../../../services/manager/shared-templates/lookup.ts';
import { BUILD_SETTINGS } from '../../support/builds.ts';

const main = { name: 'main', image: BUILD_SETTINGS.base.image };

describe('a shared template', () => {
  it('is not published with a privilege', () => {
    const partsOf = (annotations, container = {}) =>
      unshareablePartsOf(
        {
          template: {
            metadata: { annotations },
            spec: { containers: [{ ...main, ...container }] },
          },
        },
        { settings: BUILD_SETTINGS, sharedImages: [] },
      );
    expect(partsOf({ note: 'plain' })).to.eql([]);
    expect(partsOf({ [ANNOTATION.containers]: 'true' })).to.eql(['the privilege containers']);
    const ports = [{ containerPort: 80, hostPort: 80 }];
    expect(partsOf({}, { ports })).to.eql(['the privilege hostPorts']);
  });

  const pool = (namespace, runtimeClassName) => ({
    metadata: { namespace, name: 'base' },
    spec: { template: { spec: { containers: [main], runtimeClassName } } },
  });
  for (const [ofShared, ofTeam, expected] of [
    ['runc', ['gvisor'], 'gvisor'],
    [undefined, ['gvisor'], 'gvisor'],
    ['kata', ['gvisor', 'kata'], 'kata'],
    ['kata', [undefined], 'kata'],
    ['kata', [], 'kata'],
    [undefined, [], undefined],
  ]) {
    it(`of the class ${ofShared} runs under ${expected} in a team with ${JSON.stringify(ofTeam)}`, () => {
      const source = pool('default', ofShared);
      const all = [source, pool('other', 'a-class'), ...ofTeam.map((each) => pool('team', each))];
      const deps = { pools: { all: () => all }, policies: { isolation: DEFAULT_ISOLATION } };
      const use = useShared(deps, 'team', { id: 'base', source });
      expect(use.pool.spec.template.spec.runtimeClassName).to.equal(expected);
    });
  }
});
