import { expect } from 'chai';
import { DEFAULT_ISOLATION } from '../../../crds/isolation.ts';
import { ANNOTATION } from '../../../crds/labels.ts';
import { NAMES } from '../../../crds/names.ts';
import { wantedTemplateOf } from '../../../services/controller/sandbox/pod/applied.ts';
import { podFor, runtimeVolumeAttributes } from '../../../services/controller/sandbox/pod/spec.ts';
import { addUserNamespace } from '../../../services/controller/sandbox/pod/user-namespace.ts';
import { emptyDirsIn, emptyDirsOf } from '../../../services/controller/saved-state/empty-dirs.ts';
import { whyNotAdmitted } from '../../../services/domain/sandbox/admission.ts';
import { nextPodOf, whyCannotStart } from '../../../services/domain/sandbox/capabilities.ts';
import { aMember, aPool, testKeyring } from '../../support/objects.ts';

const templateWith = (main = {}, pod = {}, value = 'true') => ({
  metadata: { annotations: { [ANNOTATION.containers]: value } },
  spec: { containers: [{ name: 'main', ...main }, { name: 'sidecar' }], ...pod },
});
const sandboxOf = (template, spec = {}) => aMember(aPool({ template, ...spec }));
const podOf = (template) => podFor(sandboxOf(template), testKeyring.current, {});

describe('a template that allows containers', () => {
  it('widens only the first container, and gives it no capability', () => {
    const { spec } = podOf(templateWith());
    const capabilities = { drop: ['NET_RAW'] };
    expect(spec.containers.map(({ securityContext }) => securityContext)).to.eql([
      {
        capabilities,
        seccompProfile: { type: 'Localhost', localhostProfile: NAMES.containersProfile },
        appArmorProfile: { type: 'Unconfined' },
      },
      { capabilities },
    ]);
    expect(spec.hostUsers).to.equal(false);
    expect(runtimeVolumeAttributes(spec)).to.include({ containers: 'true' });
  });

  it('changes nothing with "false", and takes a new pod to change', () => {
    const off = templateWith({}, {}, 'false');
    expect(podOf(off).spec).to.eql(podOf({ spec: off.spec }).spec);
    const fixedPartOf = (template) => wantedTemplateOf(sandboxOf(template)).fixed;
    expect(fixedPartOf(off)).to.equal(fixedPartOf({ spec: off.spec }));
    expect(fixedPartOf(off)).not.to.equal(fixedPartOf(templateWith()));
  });

  it("has its images in an emptyDir that is saved, or on the template's own volume", () => {
    const volumeMounts = [{ name: 'own', mountPath: '/var/lib/containers' }];
    const own = templateWith({ volumeMounts }, { volumes: [{ name: 'own', emptyDir: {} }] });
    for (const [template, names] of [
      [templateWith(), [NAMES.containersVolume]],
      [own, ['own']],
    ]) {
      expect(emptyDirsOf(podOf(template))).to.eql(names);
      expect(emptyDirsIn(template)).to.eql(names);
    }
  });

  it('is refused with what stands in its way', () => {
    const seccompProfile = { type: 'Localhost', localhostProfile: 'own.json' };
    for (const [template, cause] of [
      [templateWith({}, {}, 'yes'), 'must be "true" or "false"'],
      [templateWith({}, { hostUsers: true }), 'needs a user namespace. Its template has hostUsers'],
      [templateWith({ securityContext: { privileged: true } }), 'a privileged container'],
      [templateWith({}, { shareProcessNamespace: true }), 'shareProcessNamespace'],
      [templateWith({}, { securityContext: { seccompProfile } }), 'own seccompProfile'],
      [templateWith({ volumeMounts: [{ name: 'a', mountPath: '/dev' }] }), 'a volume at /dev'],
    ]) {
      expect(() => podOf(template)).to.throw(cause);
    }
  });

  it('gets no pod where it would have no user namespace, or no node agent', () => {
    const sandbox = sandboxOf(templateWith());
    const nodes = [{ metadata: { name: 'old' }, status: {} }];
    expect(() =>
      addUserNamespace(podOf(templateWith()), sandbox, { mode: 'preferred', nodes }),
    ).to.throw('sandbar.dev/containers needs a user namespace. The node old has no');
    const agentless = { ...DEFAULT_ISOLATION, agentless: { everywhere: true } };
    expect(whyCannotStart(nextPodOf(agentless, sandbox)).message).to.include(
      'Cannot allow containers and FUSE: that takes the node agent',
    );
  });

  it('takes the privilege, which neither a runtime nor the name of the profile gets round', () => {
    const whyNot = (template, allow) => {
      const grants = [{ namespace: 'team', allow, serviceAccounts: [] }];
      const policy = { isolation: { ...DEFAULT_ISOLATION, grants }, systemNamespace: 'system' };
      return whyNotAdmitted(policy, 'team', template);
    };
    expect(whyNot(templateWith(), ['containers'])).to.equal(undefined);
    expect(whyNot(templateWith(), ['unconfined'])).to.include('needs "containers"');

    const seccompProfile = { type: 'Localhost', localhostProfile: `./${NAMES.containersProfile}` };
    const { spec } = templateWith({ securityContext: { seccompProfile } });
    expect(whyNot({ spec }, ['containers'])).to.include('comes only with the annotation');

    const sandbox = sandboxOf({ spec: templateWith().spec }, { runtimes: [{ name: 'extra' }] });
    const runtimes = { extra: JSON.stringify(templateWith().metadata) };
    expect(() => podFor(sandbox, testKeyring.current, runtimes)).to.throw('not in a runtime');
  });
});
