import { expect } from 'chai';
import { DEFAULT_OVERCOMMIT } from '../../../crds/isolation.ts';
import { ANNOTATION, LABEL } from '../../../crds/labels.ts';
import { endingOf } from '../../../services/controller/sandbox/ending.ts';
import { inPlaceProgressOf, planInPlace } from '../../../services/controller/sandbox/in-place.ts';
import {
  podRevisionOf,
  wantedTemplateOf,
} from '../../../services/controller/sandbox/pod/applied.ts';
import { recycleStep } from '../../../services/controller/sandbox/recycle.ts';
import { eventsForStatus } from '../../../services/controller/sandbox/status.ts';
import { isTypeWrittenByUs } from '../../../services/controller/sandbox/upgrade-policy.ts';
import {
  isUpgrading,
  upgradeHashOf,
  upgradeStep,
} from '../../../services/controller/sandbox/upgrade.ts';
import { whyNotInPlace } from '../../../services/domain/sandbox/claim/override.ts';
import { podLabels } from '../../../services/domain/sandbox/pod.ts';
import { aClaimed, aPod, aPool, merged, NOW, withReason } from '../../support/objects.ts';

const withMain = (sandbox, main) =>
  merged(sandbox, {
    spec: { template: { spec: { containers: [{ name: 'main', image: 'python', ...main }] } } },
  });

const podOf = (sandbox, ...status) =>
  merged(aPod(...status), {
    metadata: {
      labels: { ...podLabels(sandbox), [LABEL.podTemplateHash]: podRevisionOf(sandbox) },
      annotations: { [ANNOTATION.applied]: JSON.stringify(wantedTemplateOf(sandbox)) },
    },
  });

describe('an update in place', () => {
  const sandbox = aClaimed();
  const swapped = withMain(sandbox, { image: 'other' });
  const patched = (wanted, pod) =>
    merged(pod, { metadata: planInPlace(wanted, pod).patch.metadata });

  it("writes nothing to a pod that matches, whatever others' webhooks made of it", () => {
    const pod = merged(podOf(sandbox), {
      spec: { containers: [{ name: 'main', image: 'mirror/python' }] },
    });
    expect(planInPlace(sandbox, pod)).to.eql({
      forbidden: false,
      resizesFirst: false,
      resize: undefined,
      patch: undefined,
    });
  });

  it('retires the container whose image changes, so that its end is no failure', () => {
    expect(planInPlace(swapped, podOf(sandbox)).patch.spec.containers).to.eql([
      { name: 'main', image: 'other' },
    ]);
    const exited = { state: { terminated: { exitCode: 137 } } };
    expect(endingOf(sandbox, podOf(sandbox, exited)).phase).to.equal('Failed');
    const pod = patched(swapped, podOf(sandbox, exited));
    expect(endingOf(swapped, pod)).to.equal(undefined);
    expect(inPlaceProgressOf(swapped, pod).reason).to.equal('InplaceUpdating');
    const started = merged(pod, { status: aPod({ containerID: 'containerd://second' }).status });
    expect(inPlaceProgressOf(swapped, started).reason).to.equal('Succeeded');
  });

  it('gives way to an upgrade where it would restart a container that holds files', () => {
    const resizePolicy = [{ resourceName: 'memory', restartPolicy: 'RestartContainer' }];
    const [small, large] = ['1Gi', '2Gi'].map((memory) =>
      withMain(sandbox, { resizePolicy, resources: { limits: { memory } } }),
    );
    const pod = merged(podOf(small), { spec: small.spec.template.spec });
    expect(isUpgrading(large, pod)).to.equal(true);
    expect(isUpgrading(swapped, podOf(sandbox))).to.equal(true);

    const neverRan = merged(swapped, { status: { podInfo: { containerID: null } } });
    expect(isUpgrading(neverRan, podOf(sandbox))).to.equal(false);
    const resized = withMain(sandbox, { resources: { limits: { memory: '2Gi' } } });
    expect(isUpgrading(resized, podOf(sandbox))).to.equal(false);
  });

  it("takes a claim's image, but not one that was written after the claim", () => {
    const pod = merged(podOf(sandbox), { metadata: { labels: { [LABEL.claimed]: 'false' } } });
    const at = (generation) =>
      merged(swapped, { metadata: { generation }, status: { observedGeneration: 1 } });
    expect([isUpgrading(at(2), pod), isUpgrading(at(3), pod)]).to.eql([false, true]);
  });

  it('waits for no restart when the image is changed back in time', () => {
    const pod = patched(sandbox, patched(swapped, podOf(sandbox)));
    expect(inPlaceProgressOf(sandbox, pod).reason).to.equal('Succeeded');
  });

  it('takes a new pod for another limit on processes', () => {
    const metadata = { annotations: { 'sandbar.dev/max-processes': '100' } };
    const limited = merged(sandbox, { spec: { template: { metadata } } });
    expect(planInPlace(limited, podOf(sandbox)).forbidden).to.equal(true);
  });

  it('moves a request that was only implied by its limit', () => {
    const [small, large] = ['1', '2'].map((cpu) =>
      withMain(sandbox, { resources: { limits: { cpu } } }),
    );
    const [{ resources }] = planInPlace(large, podOf(small)).resize.spec.containers;
    expect(resources).to.eql({ requests: { cpu: '2' }, limits: { cpu: '2' } });
  });

  it('waits for the node to resize, and fails when it cannot', () => {
    const resources = { limits: { cpu: '2' } };
    const larger = withMain(sandbox, { resources });
    const pod = merged(patched(larger, podOf(sandbox, { resources: { limits: { cpu: '1' } } })), {
      spec: { containers: [{ name: 'main', resources }] },
    });
    expect(inPlaceProgressOf(larger, pod).reason).to.equal('InplaceUpdating');
    const conditions = [
      { type: 'PodResizePending', reason: 'Infeasible', message: 'Too few cores' },
    ];
    expect(inPlaceProgressOf(larger, merged(pod, { status: { conditions } })).message).to.include(
      'Too few cores',
    );
  });

  it('waits for a small change of CPU too, but not for what a cgroup cannot hold', () => {
    const reasonAt = (actual, wanted) => {
      const resized = withMain(sandbox, { resources: wanted });
      const pod = merged(patched(resized, podOf(sandbox, { resources: actual })), {
        spec: { containers: [{ name: 'main', resources: wanted }] },
      });
      return inPlaceProgressOf(resized, pod).reason;
    };
    expect(reasonAt({ requests: { cpu: '25m' } }, { requests: { cpu: '30m' } })).to.equal(
      'InplaceUpdating',
    );
    expect(reasonAt({ limits: { cpu: '10m' } }, { limits: { cpu: '5m' } })).to.equal('Succeeded');
  });

  it('is not for a claim that changes the QoS class or lowers the memory limit', () => {
    const size = { cpu: '1', memory: '1Gi' };
    const why = (resources, override) =>
      whyNotInPlace(withMain(aPool(), { resources }), override, DEFAULT_OVERCOMMIT);
    expect(why({ limits: size }, { limits: { cpu: 2, memory: '2Gi' } })).to.equal(undefined);
    expect(why({ limits: size }, { requests: { cpu: '500m' } })).to.equal(undefined);
    expect(why({ limits: size }, { requests: size })).to.include('Burstable to Guaranteed');
    expect(why({ requests: { ...size }, limits: size }, { requests: { cpu: '500m' } })).to.include(
      'Guaranteed to Burstable',
    );
    expect(why({ limits: size }, { limits: { memory: '1G' } })).to.include('lowers the memory');
    expect(why({ requests: { cpu: '1' } }, { requests: { memory: '4Gi' } })).to.include(
      'sets no limit',
    );
  });
});

describe('the next step of an upgrade', () => {
  const old = aClaimed();
  const hook = { exec: { command: ['true'] } };
  const wanted = merged(withMain(old, { workingDir: '/' }), {
    spec: {
      upgradePolicy: { type: 'Recreate' },
      lifecycle: { preUpgrade: hook, postUpgrade: hook },
    },
  });
  const asked = merged(wanted, { status: { upgradeHash: upgradeHashOf(wanted) } });
  const stepAt = (reason, pod, patch = {}) => {
    const step = upgradeStep(
      merged(merged(asked, withReason('Upgrading', 'Upgrading', reason)), patch),
      pod,
    );
    return step.stage ?? step.action;
  };
  const edited = { spec: { upgradePolicy: { attempt: '2' } } };
  const extended = { metadata: { generation: 2 }, spec: { shutdownTime: '2999-01-01T00:00:00Z' } };

  it('skips the first hook for a pod that never ran, and wakes a paused one first', () => {
    const stages = ['Running', 'Pending', 'Paused'].map((phase) =>
      stepAt('Succeeded', podOf(old), { status: { phase } }),
    );
    expect(stages).to.eql(['PreUpgrade', 'UpgradePod', 'Resuming']);
  });

  it('repeats a hook that failed only after an edit of the upgrade', () => {
    for (const [stage, pod] of [
      ['PreUpgrade', podOf(old)],
      ['PostUpgrade', podOf(wanted)],
    ]) {
      expect([
        stepAt(`${stage}Failed`, pod, extended),
        stepAt(`${stage}Failed`, pod, edited),
      ]).to.eql(['hold', stage]);
    }
  });

  it('never runs the first hook in the new pod', () => {
    expect(stepAt('PostUpgrade', podOf(old))).to.equal('UpgradePod');
  });

  it('saves again before it replaces a new pod that has served', () => {
    const keeping = { spec: { upgradePolicy: { type: 'CheckpointRestore' } } };
    expect(stepAt('PostUpgrade', podOf(old), keeping)).to.equal('Checkpointing');
  });

  it('takes a policy that a user wrote, or shares, as theirs', () => {
    const fieldsV1 = { 'f:spec': { 'f:upgradePolicy': { 'f:type': {} } } };
    const by = (...managers) =>
      isTypeWrittenByUs(managers.map((manager) => ({ manager, fieldsV1 })));
    expect([by('sandbar'), by('kubectl'), by('sandbar', 'kubectl'), by()]).to.eql([
      true,
      false,
      false,
      false,
    ]);
  });

  it('is called off while the old pod is whole', () => {
    expect(stepAt('PreUpgrade', podOf(old), { spec: { upgradePolicy: null } })).to.equal('cancel');
    expect(stepAt('Checkpointing', podOf(wanted))).to.equal('cancel');
    expect(stepAt('UpgradePod', undefined, { spec: { upgradePolicy: null } })).to.equal(
      'replacePod',
    );
  });
});

describe('the next step of recycling', () => {
  const pool = aPool();
  const sandbox = aClaimed();
  const at = (stage) => merged(sandbox, withReason('Recycling', 'Recycling', `Recycling${stage}`));

  it('resets nothing until the old pod is gone', () => {
    const dying = merged(aPod(), { metadata: { deletionTimestamp: new Date(NOW).toISOString() } });
    expect(recycleStep(at('Started'), dying, pool, NOW).action).to.equal('removePod');
    expect(recycleStep(at('Started'), dying, pool, NOW + 60_000).reason).to.equal(
      'RecyclingTimeout',
    );
    expect(recycleStep(at('Started'), undefined, pool, NOW).action).to.equal('reset');
  });

  it('starts afresh for a sandbox that was recycled before', () => {
    const again = merged(sandbox, withReason('Running', 'Recycling', 'RecyclingSucceeded', 'True'));
    expect(recycleStep(again, aPod(), pool, NOW).action).to.equal('start');
  });

  it('fails without its pool, its pod or its template', () => {
    for (const [pod, from] of [
      [aPod(), undefined],
      [undefined, pool],
      [aPod(), aPool({ runtimes: [] })],
    ]) {
      expect(recycleStep(sandbox, pod, from, NOW).reason).to.equal('RecyclingFailed');
    }
    expect(recycleStep(at('Failed'), aPod(), pool, NOW)).to.eql({ action: 'delete', inMs: 0 });
  });
});

describe("a sandbox's events", () => {
  it('tell each phase and each step once', () => {
    const { status } = withReason('Upgrading', 'Upgrading', 'PreUpgradeFailed');
    const told = eventsForStatus(aClaimed(), status).map(({ reason, warning }) => [
      reason,
      warning,
    ]);
    expect(told).to.eql([
      ['SandboxUpgrading', false],
      ['PreUpgradeFailed', true],
    ]);
    expect(eventsForStatus({ status }, status)).to.eql([]);
  });
});
