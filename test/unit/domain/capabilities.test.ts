import { expect } from 'chai';
import { DEFAULT_ISOLATION } from '../../../crds/isolation.ts';
import { ANNOTATION } from '../../../crds/labels.ts';
import { NAMES } from '../../../crds/names.ts';
import {
  can,
  canEver,
  demand,
  limitationOf,
  needsDriverCheck,
  nextPodOf,
  podKindFields,
  runsOurRuntime,
  whyCannotStart,
} from '../../../services/domain/sandbox/capabilities.ts';
import { RUNTIME_ENV } from '../../../services/protocol/runtime/layout.ts';

const NEED_THE_AGENT = [
  'pause',
  'freeze',
  'saveFiles',
  'networkRules',
  'mounts',
  'containers',
  'restart',
  'processLimits',
  'mutualTls',
];
const ALL = [...NEED_THE_AGENT, 'ownRuntime', 'logs'];

const lackedBy = (subject) => ALL.filter((capability) => !can(subject, capability));

const pod = (spec = {}, annotations = {}) => ({
  metadata: { annotations },
  spec: { containers: [{ name: 'main' }], ...spec },
});
const volumes = [{ csi: { driver: NAMES.csiDriver } }];
const containers = [{ name: 'main', env: [{ name: RUNTIME_ENV.agentless, value: 'true' }] }];
const adoptedMark = { [ANNOTATION.adopted]: 'true' };

const runtimes = [{ name: NAMES.agentRuntime }];
const sandboxWith = (podInfo) => ({ spec: { runtimes }, status: { podInfo } });

describe("a sandbox's capabilities", () => {
  for (const [kind, itsPod, lacked] of [
    ['managed', pod({ volumes }), []],
    ['agentless', pod({ containers }), NEED_THE_AGENT],
    ['adopted', pod({}, adoptedMark), ALL],
  ]) {
    it(`are the same for a pod that is ${kind} and for the Sandbox that records it`, () => {
      expect(lackedBy(itsPod)).to.eql(lacked);
      expect(lackedBy(sandboxWith(podKindFields(itsPod)))).to.eql(lacked);
    });
  }

  it('are all there while it has no pod', () => {
    expect(lackedBy({ spec: { runtimes } })).to.eql([]);
  });

  it('cannot be changed by an annotation or a variable on a pod that the agent serves', () => {
    expect(lackedBy(pod({ volumes, containers }, adoptedMark))).to.eql([]);
    expect(lackedBy(pod({ containers }, adoptedMark))).to.eql(NEED_THE_AGENT);
  });

  it('come back with the next pod only where OpenKruise made this one', () => {
    expect(canEver(sandboxWith({}), 'saveFiles')).to.equal(true);
    expect(canEver(sandboxWith({ adopted: true }), 'saveFiles')).to.equal(true);
    expect(canEver(sandboxWith({ agentless: true }), 'saveFiles')).to.equal(false);
  });

  it('lack mounts, and nothing else, in a pod whose spec rules them out', () => {
    const spreading = [{ name: 'main', volumeMounts: [{ mountPropagation: 'Bidirectional' }] }];
    expect(lackedBy(pod({ volumes, containers: spreading }))).to.eql(['mounts']);
    expect(() => demand(pod({ volumes, containers: spreading }), 'mounts')).to.throw(
      'Volumes cannot be mounted into a running pod with mountPropagation: Bidirectional',
    );
    expect(lackedBy(pod({ volumes, hostUsers: false }))).to.eql([]);
  });

  it('lack logs without our runtime', () => {
    expect(lackedBy({ spec: {} })).to.eql(['logs']);
    expect(() => demand({ spec: {} }, 'logs')).to.throw("Logs need Sandbar's agent-runtime");
    expect(runsOurRuntime({ spec: {} })).to.equal(false);
    expect(runsOurRuntime(sandboxWith({ agentless: true }))).to.equal(true);
    expect(runsOurRuntime(sandboxWith({ adopted: true }))).to.equal(false);
  });

  it('are for the node to confirm in a managed pod with a runtime class', () => {
    const runtimeClassName = 'gvisor';
    expect(needsDriverCheck(pod({ volumes, runtimeClassName }))).to.equal(true);
    expect(needsDriverCheck(pod({ volumes }))).to.equal(false);
    expect(needsDriverCheck(pod({ containers, runtimeClassName }))).to.equal(false);
  });
});

describe('a demand for a capability', () => {
  it('passes where the sandbox has it', () => {
    for (const capability of ALL) {
      expect(() => demand(sandboxWith({}), capability)).not.to.throw();
    }
  });

  it("is refused as unsupported, with the caller's action and the cause", () => {
    expect(() => demand(sandboxWith({ agentless: true }), 'restart', 'restart a container'))
      .to.throw(
        /^Cannot restart a container: that takes the node agent, which this sandbox runs without$/,
      )
      .with.property('code', 'unsupported');
    expect(() => demand(sandboxWith({ adopted: true }), 'logs')).to.throw(
      "Cannot read logs: OpenKruise made this sandbox's pod",
    );
  });

  it('says how to stop a sandbox that cannot be paused', () => {
    for (const podInfo of [{ agentless: true }, { adopted: true }]) {
      const { message } = limitationOf(sandboxWith(podInfo), 'pause').refusal();
      expect(message).to.include('through a pause').and.include('pauseStrategy: {type: Stop}');
    }
  });
});

describe("a blueprint's next pod", () => {
  const agentless = { everywhere: false, namespaces: ['bare'], runtimeClasses: ['gvisor'] };
  const isolation = { ...DEFAULT_ISOLATION, secondLayer: 'everywhere', agentless };
  const next = (namespace, runtimeClassName?) =>
    nextPodOf(isolation, {
      metadata: { namespace },
      spec: { runtimes, template: { spec: { runtimeClassName } } },
    });

  it("lacks the agent's capabilities where the config lists its namespace or its runtime class", () => {
    expect(lackedBy(next('team', 'other'))).to.eql([]);
    expect(lackedBy(next('bare'))).to.eql(NEED_THE_AGENT);
    expect(lackedBy(next('team', 'gvisor'))).to.eql(NEED_THE_AGENT);
  });

  it('is refused only for what it both needs and would lack', () => {
    expect(whyCannotStart(next('bare'))).to.equal(undefined);
    for (const [need, words] of [
      ['mutualTls', 'Cannot speak mutual TLS'],
      ['savedFiles', 'Cannot start from saved files'],
      ['networkRules', 'Cannot set network rules'],
      ['mounts', 'Cannot mount volumes'],
      ['pauses', 'Cannot pause by itself'],
    ]) {
      expect(whyCannotStart(next('team'), { [need]: true })).to.equal(undefined);
      expect(whyCannotStart(next('bare'), { [need]: true }).message).to.include(words);
    }
  });
});
