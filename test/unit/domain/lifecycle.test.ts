import { expect } from 'chai';
import fc from 'fast-check';
import { DEFAULT_ISOLATION } from '../../../crds/isolation.ts';
import { ANNOTATION, LABEL } from '../../../crds/labels.ts';
import { KEPT_AT } from '../../../crds/pause.ts';
import { parseReason, REASONS } from '../../../crds/reasons.ts';
import { dueStages, mainStageOf } from '../../../services/controller/sandbox/stage.ts';
import { CALLER_RULES } from '../../../services/domain/network/caller-rules.ts';
import {
  hasDonePausing,
  hasFrozenPod,
  hasReleasedPod,
  isChangingPods,
  isFinished,
  isRecycling,
  lifecycleOf,
  shownStateOf,
  stateOf,
} from '../../../services/domain/sandbox/lifecycle.ts';
import { isFullyPaused } from '../../../services/domain/sandbox/pause-depth.ts';
import { FUZZ } from '../../support/fuzz.ts';
import { aClaimed, aPod, merged, NOW, testKeyring, withReason } from '../../support/objects.ts';

const TIME = new Date(NOW).toISOString();
const KIND_OF = {
  Pending: 'starting',
  Running: 'running',
  Paused: 'paused',
  Resuming: 'resuming',
  Upgrading: 'upgrading',
  Recycling: 'recycling',
  Succeeded: 'ended',
  Failed: 'ended',
  Terminating: 'terminating',
};
/** Reasons that OpenKruise has written, and that we do not. */
const FOREIGN = ['PauseSucceed', 'DeletePod', 'ImageChanged', 'SetPause'];

const maybe = (...values) => fc.constantFrom(undefined, ...values);
const aCondition = (type) =>
  fc.option(
    fc.record({
      type: fc.constant(type),
      status: fc.constantFrom('True', 'False'),
      reason: fc.constantFrom(...Object.keys(REASONS[type]), ...FOREIGN),
      message: fc.constant('Because'),
      lastTransitionTime: fc.constant(TIME),
    }),
    { nil: undefined },
  );

const claimed = aClaimed();
/** Any mix of the fields that a lifecycle is read from, also those that no controller would write. */
const anySandbox = fc
  .record({
    metadata: fc.record({
      deletionTimestamp: maybe(undefined, undefined, TIME),
      ownerReferences: maybe([{ kind: 'SandboxSet', controller: true }]),
      labels: fc.record({ [LABEL.claimed]: maybe('true', 'false') }),
      annotations: fc.record({
        [ANNOTATION.cleanupEnabled]: maybe('true'),
        [ANNOTATION.cleanup]: maybe('true'),
        [ANNOTATION.hibernate]: maybe('true'),
        [ANNOTATION.evacuation]: maybe('move', 'release'),
        [ANNOTATION.evictedPod]: maybe('pod-uid'),
      }),
    }),
    spec: fc.record({ paused: maybe(true, false), pauseStrategy: maybe({ type: 'Stop' }) }),
    status: fc.record({
      phase: fc.constantFrom(...Object.keys(KIND_OF), 'Running', 'Paused'),
      pause: fc.option(
        fc.record({ since: fc.constant(TIME), depth: maybe(...Object.keys(KEPT_AT)) }),
        { nil: undefined, freq: 2 },
      ),
      savedState: maybe({ id: 'state' }, { id: 'state', memory: {} }),
      conditions: fc
        .tuple(...Object.keys(REASONS).map(aCondition))
        .map((conditions) => conditions.filter(Boolean)),
    }),
  })
  .map((patch) => merged(claimed, patch));

const holdsForAll = (check) =>
  fc.assert(
    fc.property(anySandbox, (sandbox) => void check(sandbox, lifecycleOf(sandbox))),
    { ...FUZZ, numRuns: FUZZ.numRuns * 20 },
  );

describe("any sandbox's lifecycle", () => {
  it('follows its phase, and tells apart one that was given back', () =>
    holdsForAll(({ metadata, spec, status }, { kind, wantsPause }) => {
      const asks = [ANNOTATION.cleanupEnabled, ANNOTATION.cleanup].every(
        (key) => metadata.annotations[key],
      );
      const isGivenBack = status.phase === 'Running' && asks && !spec.paused;
      expect(kind).to.equal(isGivenBack ? 'givenBack' : KIND_OF[status.phase]);
      expect(wantsPause).to.equal(spec.paused === true);
    }));

  it('is dead to its users exactly when it is deleted, ended or on its way back to its pool', () =>
    holdsForAll((sandbox) => {
      const isOver =
        !!sandbox.metadata.deletionTimestamp || isFinished(sandbox) || isRecycling(sandbox);
      expect(stateOf(sandbox, NOW) === 'dead').to.equal(isOver);
    }));

  it('takes traffic only while it has its pod, and nobody wants it paused', () =>
    holdsForAll((sandbox, { kind, wantsPause }) => {
      if (stateOf(sandbox, NOW) !== 'running') return;
      expect(kind).to.be.oneOf(['running', 'upgrading']);
      expect([wantsPause, isChangingPods(sandbox)]).to.eql([false, false]);
    }));

  it('has its paused pod frozen or released once the pause has a depth, and never both', () =>
    holdsForAll((sandbox, { pause }) => {
      const answers = [hasFrozenPod(sandbox), hasReleasedPod(sandbox)].filter(Boolean);
      expect(answers).to.have.length(pause?.depth ? 1 : 0);
      if (pause?.keepsMemory) expect(pause.keepsFiles).to.equal(true);
    }));

  it('is not fully paused while it has a pod that it is to release', () =>
    holdsForAll((sandbox, { kind, wantsPause }) => {
      if (!isFullyPaused(sandbox, NOW)) return;
      expect([kind, wantsPause]).to.eql(['paused', true]);
      const mustRelease =
        sandbox.spec.pauseStrategy || sandbox.metadata.annotations[ANNOTATION.hibernate];
      if (mustRelease) expect(hasFrozenPod(sandbox)).to.equal(false);
    }));

  it('is never shown as running against a wish to pause', () =>
    holdsForAll((sandbox, { wantsPause }) => {
      if (wantsPause) expect(shownStateOf(sandbox, NOW)).not.to.equal('running');
    }));

  it('never leads to an end for want of a pod, once its files are saved or its pod released', () =>
    holdsForAll((sandbox, { pause }) => {
      if (!pause?.savedState && !hasReleasedPod(sandbox)) return;
      expect(mainStageOf(sandbox, undefined, NOW)).not.to.equal('end');
    }));
});

describe("a condition's reason", () => {
  it('has the outcome in its table, whatever it sounds like', () => {
    expect(parseReason('SandboxPaused', 'CheckpointSucceeded')).to.eql({
      reason: 'CheckpointSucceeded',
      outcome: 'working',
    });
    expect(parseReason('Recycling', 'RecyclingTimeout').outcome).to.equal('failed');
  });

  it('is judged by its ending if only OpenKruise writes it', () => {
    const words = ['PauseSucceed', 'DeletePodFailed', 'DeletePod', 'constructor', undefined];
    expect(words.map((word) => parseReason('SandboxPaused', word))).to.eql(
      ['done', 'failed', 'working', 'working', 'working'].map((outcome) => ({
        reason: undefined,
        outcome,
      })),
    );
    const answered = words.map((word) =>
      hasDonePausing(
        merged(claimed, { spec: { paused: true }, ...withReason('Paused', 'SandboxPaused', word) }),
      ),
    );
    expect(answered).to.eql([true, true, false, false, false]);
  });
});

describe('the stages that are due', () => {
  const deps = {
    templates: new Map(),
    keyring: testKeyring,
    policies: { isolation: DEFAULT_ISOLATION },
  };
  const pod = merged(aPod(), { metadata: { annotations: { [ANNOTATION.applied]: '{}' } } });
  const stagesOf = (patch) => [...dueStages(deps, merged(claimed, patch), pod, NOW)];
  const namesOf = (patch) => stagesOf(patch).map(({ name }) => name);

  it("drop OpenKruise's plain secrets, unless they are kept for the way back", () => {
    const record = { ...JSON.parse(claimed.metadata.annotations[ANNOTATION.claim]), adopted: {} };
    const annotations = {
      [ANNOTATION.claim]: JSON.stringify(record),
      [ANNOTATION.initRequest]: '{}',
    };
    const left = merged(claimed, { metadata: { annotations } });
    const [kept, dropped] = [true, false].map((keepsPlainSecrets) => [
      ...dueStages({ ...deps, keepsPlainSecrets }, left, pod, NOW),
    ]);
    expect(kept).to.eql(stagesOf({}));
    expect(dropped).to.eql([{ name: 'adopt', step: { action: 'dropPlainSecrets' } }]);
  });
  const frozen = {
    spec: { paused: true },
    status: { phase: 'Paused', pause: { since: TIME, depth: 'Frozen' } },
  };
  const withRules = { metadata: { annotations: { [CALLER_RULES]: 'rules' } } };

  it('are none for a deleted sandbox, and only its end for one that has expired', () => {
    expect(namesOf({ metadata: { deletionTimestamp: TIME } })).to.eql([]);
    expect(namesOf({ spec: { shutdownTime: TIME } })).to.eql(['expire']);
  });

  it("bring a frozen pod its caller's rules and its labels before the pause goes on", () => {
    const stages = stagesOf({ ...frozen, ...withRules });
    expect(stages.map(({ name }) => name)).to.eql(['copyCallerRules', 'protectPod', 'pause']);
    expect(stages[0].patch).to.eql(withRules);
  });

  it("leave a running pod's metadata to the main stage, which comes back at the deadline", () => {
    const shutdownTime = new Date(NOW + 500).toISOString();
    expect(stagesOf({ ...withRules, spec: { shutdownTime } })).to.eql([
      { name: 'run', againInMs: 500 },
    ]);
  });
});
