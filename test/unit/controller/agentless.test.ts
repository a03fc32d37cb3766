import { expect } from 'chai';
import { DEFAULT_ISOLATION } from '../../../crds/isolation.ts';
import { refuseWithoutAgent } from '../../../services/controller/sandbox/pod/launcher.ts';
import { addSharedMemory } from '../../../services/controller/sandbox/pod/shared-memory.ts';
import { podFor } from '../../../services/controller/sandbox/pod/spec.ts';
import { nextPodOf, podKindOf } from '../../../services/domain/sandbox/capabilities.ts';
import { aMember, aPool, testKeyring } from '../../support/objects.ts';

const IMAGE = { name: 'r.test/sandbar', pullSecrets: ['ours'] };

function memberWith(main = {}, pod = {}, pool = {}) {
  const template = { spec: { containers: [{ name: 'main', ...main }], ...pod } };
  return aMember(aPool({ template, ...pool }));
}
const podWith = (...parts) => podFor(memberWith(...parts), testKeyring.current, {}, IMAGE);

describe('a pod without the node agent', () => {
  it("keeps the template's command and probes, and starts the runtime ahead of its hook", () => {
    const own = { command: ['serve'], livenessProbe: { tcpSocket: { port: 80 } } };
    const lifecycle = { postStart: { exec: { command: ['warm', 'up'] } } };
    const { spec } = podWith({ ...own, lifecycle }, { imagePullSecrets: [{ name: 'theirs' }] });
    expect(spec.containers[0]).to.deep.include(own);
    expect(spec.containers[0].lifecycle.postStart.exec.command.join(' ')).to.equal(
      '/mnt/envd/launcher detach -- warm up',
    );
    expect(spec.initContainers.map(({ image }) => image)).to.eql([IMAGE.name]);
    expect(spec.imagePullSecrets).to.eql([{ name: 'theirs' }, { name: 'ours' }]);
    expect(spec.volumes.filter(({ emptyDir }) => !emptyDir)).to.eql([]);
  });

  it('refuses a hook that cannot come after ours', () => {
    const lifecycle = { postStart: { httpGet: { port: 80 } } };
    expect(() => podWith({ lifecycle })).to.throw('a postStart hook must be a command');
  });

  it('gets no container and no volume without the runtime', () => {
    const pod = podWith({}, {}, { runtimes: undefined });
    expect([...(pod.spec.initContainers ?? []), ...(pod.spec.volumes ?? [])]).to.eql([]);
    expect(podKindOf(pod)).to.equal('agentless');
  });

  it('gets half of its memory as /dev/shm, unless its template has one', () => {
    const resources = { limits: { memory: '256Mi' } };
    const shmOf = (main, pod?) => {
      const { spec } = podWith({ resources, ...main }, pod);
      addSharedMemory(spec);
      const mount = spec.containers[0].volumeMounts.find((each) => each.mountPath === '/dev/shm');
      return spec.volumes.find(({ name }) => name === mount?.name)?.emptyDir;
    };
    expect(shmOf({})).to.eql({ medium: 'Memory', sizeLimit: `${128 * 2 ** 20}` });
    expect(shmOf({ volumeMounts: [{ name: 'own', mountPath: '/dev/shm/' }] })).to.equal(undefined);
    expect(shmOf({}, { hostIPC: true })).to.equal(undefined);
  });

  it("is the config's choice, which a template cannot make", () => {
    const agentless = { everywhere: false, namespaces: ['other'], runtimeClasses: ['gvisor'] };
    const goes = (runtimeClassName) =>
      podKindOf(nextPodOf({ agentless }, memberWith({}, { runtimeClassName }))) === 'agentless';
    expect([undefined, 'kata', 'gvisor'].map(goes)).to.eql([false, false, true]);
    const forged = memberWith({ env: [{ name: 'SANDBAR_AGENTLESS', value: 'true' }] });
    expect(podKindOf(podFor(forged, testKeyring.current, {}))).to.equal('managed');
  });

  it('is refused with whatever it asks for and could not have', () => {
    const settings = {
      ...DEFAULT_ISOLATION,
      secondLayer: ['team'],
      agentless: { everywhere: true },
    };
    const check = (change) => () => {
      const sandbox = memberWith();
      change(sandbox);
      refuseWithoutAgent(sandbox, settings);
    };
    const idle = { autoPausePolicy: { pause: { whenIdle: { after: '1m' } } } };
    for (const [change, words] of [
      [({ spec }) => Object.assign(spec, idle), 'Cannot pause by itself'],
      [({ spec }) => spec.runtimes.push({ name: 'traffic-proxy' }), '"traffic-proxy"'],
      [({ status }) => (status.restoredFrom = {}), 'Cannot start from saved files'],
      [({ metadata }) => (metadata.annotations['sandbar.dev/network'] = '{}'), 'network rules'],
      [({ metadata }) => (metadata.namespace = 'open'), 'only a NetworkPolicy isolates a sandbox'],
    ]) {
      expect(check(change)).to.throw(words);
    }
    const stopping = { ...idle, pauseStrategy: { type: 'Stop' } };
    expect(check(({ spec }) => Object.assign(spec, stopping))).not.to.throw();
  });
});
