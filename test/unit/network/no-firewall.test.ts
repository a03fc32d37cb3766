import { expect } from 'chai';
import { ANNOTATION } from '../../../crds/labels.ts';
import { NAMES } from '../../../crds/names.ts';
import { demandExplainable } from '../../../services/domain/network/explain.ts';
import { podKindFields } from '../../../services/domain/sandbox/capabilities.ts';
import { checkEnforceable } from '../../../services/egress/security-profiles/status.ts';
import { Cache } from '../../../services/platform/kube/cache.ts';
import { RUNTIME_ENV } from '../../../services/protocol/runtime/layout.ts';

const podWith = (spec, annotations = {}) => ({
  metadata: { namespace: 'team', name: 'a', uid: 'a', resourceVersion: '1', annotations },
  spec: { containers: [{ name: 'main' }], ...spec },
});

function programmed(pod, namespace = 'team') {
  const pods = new Cache();
  pods.remember(pod);
  return checkEnforceable({ metadata: { namespace }, spec: { selector: {} } }, pods);
}

const explain = (pod) => () =>
  demandExplainable({ spec: {}, status: { podInfo: podKindFields(pod) } });

describe("a security profile's status and `sandbar explain`", () => {
  it('take rules to hold in a pod that the node agent serves', () => {
    const pod = podWith({ volumes: [{ csi: { driver: NAMES.csiDriver } }] });
    expect(programmed(pod)).to.include({ holds: true });
    expect(explain(pod)).not.to.throw();
  });

  const env = [{ name: RUNTIME_ENV.agentless, value: 'true' }];
  for (const [kind, pod, cause] of [
    ['agentless', podWith({ containers: [{ name: 'main', env }] }), 'takes the node agent'],
    ['adopted', podWith({}, { [ANNOTATION.adopted]: 'true' }), 'OpenKruise made'],
  ]) {
    it(`say that none hold in an ${kind} pod`, () => {
      expect(programmed(pod)).to.include({ holds: false, reason: 'Unenforceable' });
      expect(programmed(pod, 'another')).to.include({ holds: true });
      expect(explain(pod)).to.throw(cause);
      expect(explain(pod)).to.throw('Only NetworkPolicies hold for it');
    });
  }
});
