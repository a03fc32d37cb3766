import { expect } from 'chai';
import fc from 'fast-check';
import { ANNOTATION, LABEL } from '../../../crds/labels.ts';
import { strategicMerge } from '../../../services/controller/update/patch.ts';
import { classifyTarget, planUpdate } from '../../../services/controller/update/plan.ts';
import {
  outcomePatch,
  refusalPatch,
  withUpdateBegun,
} from '../../../services/controller/update/targets.ts';
import { NOW } from '../../support/objects.ts';

const MINUTE = 60_000;
const at = (ms) => new Date(NOW + ms).toISOString();
const withImage = (image) => ({ spec: { containers: [{ name: 'main', image }] } });
const templates = new Map([
  ['team/shared', { spec: { template: withImage('one'), runtimes: [{ name: 'r' }] } }],
]);

const anOps = (spec = {}, uid = 'ops-uid') => ({
  metadata: { namespace: 'team', name: 'ops', uid, generation: 1, creationTimestamp: at(0) },
  spec: { selector: { matchLabels: { app: 'a' } }, patch: withImage('two'), ...spec },
});
const aSandbox = (name, change = {}) =>
  strategicMerge(
    {
      metadata: {
        namespace: 'team',
        name,
        generation: 1,
        creationTimestamp: at(-MINUTE),
        labels: { app: 'a' },
      },
      spec: { template: withImage('one') },
      status: { phase: 'Running', observedGeneration: 1 },
    },
    change,
  );

const upgrading = (reason, phase = 'Upgrading') => ({
  phase,
  conditions: [
    {
      type: 'Upgrading',
      status: reason === 'Succeeded' ? 'True' : 'False',
      reason,
      message: 'why',
    },
  ],
});
const STATUS = {
  updating: upgrading('UpgradePod'),
  updated: upgrading('Succeeded', 'Running'),
  failed: upgrading('PreUpgradeFailed'),
  ended: { phase: 'Failed', message: 'It crashed' },
};
const begin = (ops, sandbox) =>
  strategicMerge(withUpdateBegun(ops, sandbox, templates), {
    metadata: { generation: sandbox.metadata.generation + 1 },
  });
const observe = (sandbox, status) => ({
  ...sandbox,
  status: { ...status, observedGeneration: sandbox.metadata.generation },
});
const after = (name, status) => observe(begin(anOps(), aSandbox(name)), status);

const plan = (ops, sandboxes, now = NOW) =>
  planUpdate(ops, { sandboxes, templates, now, controllerStartedAt: NOW });
const standing = (sandbox, ops = anOps(), now = NOW) =>
  classifyTarget(ops, sandbox, templates, now);
const namesOf = ({ begin }) => begin.map(({ metadata }) => metadata.name);
const verdictOf = ({ status: { phase, conditions } }) => [
  phase,
  conditions[0].reason,
  conditions[0].message,
];

describe('a sandbox in an update', () => {
  it('is left out when it is not selected, in a pool, on its way out, or newer', () => {
    const changes = [
      { metadata: { labels: { app: 'b' } } },
      { metadata: { labels: { [LABEL.claimed]: 'false' } } },
      { metadata: { deletionTimestamp: at(0) } },
      { metadata: { creationTimestamp: at(1000) } },
      {
        metadata: { annotations: { [ANNOTATION.claimedAt]: at(1000) } },
        status: { recycledCount: 1 },
      },
      { status: { phase: 'Succeeded' } },
      { status: { phase: 'Recycling' } },
    ];
    for (const change of changes) expect(standing(aSandbox('a', change))).to.equal('outside');
    expect(standing(aSandbox('a', { metadata: { creationTimestamp: at(0) } }))).to.equal('due');
  });

  it('is skipped when the patch changes nothing', () => {
    const patch = { metadata: { labels: { absent: null } }, ...withImage('one') };
    expect(standing(aSandbox('a'), anOps({ patch }))).to.equal('matching');
  });

  it('is waited for while it starts, but not for ever', () => {
    const pending = aSandbox('a', { status: { phase: 'Pending' } });
    expect(standing(pending)).to.equal('unsettled');
    expect(standing(pending, anOps(), NOW + 4 * MINUTE)).to.equal('filtered');
  });

  it('is under way until its status describes the write', () => {
    expect(standing(begin(anOps(), aSandbox('a', { status: STATUS.updated })))).to.equal(
      'updating',
    );
    expect(standing(begin(anOps(), aSandbox('a', { status: STATUS.failed })))).to.equal('updating');
    for (const name of ['updating', 'updated', 'failed'])
      expect(standing(after('a', STATUS[name]))).to.equal(name);
    expect(standing(after('a', STATUS.ended))).to.equal('failed');
  });

  it('loses its upgradePolicy on success, and is then left alone', () => {
    const done = strategicMerge(
      after('a', STATUS.updated),
      outcomePatch(after('a', STATUS.updated), 'updated'),
    );
    expect(done.spec).not.to.have.property('upgradePolicy');
    const later = strategicMerge(done, {
      spec: { upgradePolicy: { type: 'Recreate' } },
      status: STATUS.ended,
    });
    expect([standing(later), outcomePatch(later, 'updated')]).to.eql(['updated', undefined]);
  });

  it('is tried again by a later operation, even one of the same name and patch', () => {
    const failed = strategicMerge(
      after('a', STATUS.failed),
      outcomePatch(after('a', STATUS.failed), 'failed'),
    );
    expect(failed.metadata.labels[LABEL.upgradeFailed]).to.equal('true');
    const next = anOps({}, 'other-uid');
    expect(standing(failed, next)).to.equal('due');
    const { metadata, spec } = withUpdateBegun(next, failed, templates);
    expect(metadata.labels).not.to.have.property(LABEL.upgradeFailed);
    expect(spec).not.to.eql(failed.spec);
  });

  it('gets all that its templateRef stood for, and only the hooks of this operation', () => {
    const spec = { template: null, templateRef: { name: 'shared' }, lifecycle: { preUpgrade: {} } };
    expect(withUpdateBegun(anOps(), aSandbox('a', { spec }), templates).spec).to.eql({
      template: withImage('two'),
      runtimes: [{ name: 'r' }],
      upgradePolicy: { type: 'CheckpointRestore', attempt: 'update-ops-uid' },
    });
  });

  it('is refused where its files would go, unless the strategy allows that', () => {
    const main = {
      name: 'main',
      image: 'one',
      volumeMounts: [{ name: 'work', mountPath: '/work' }],
    };
    const template = { spec: { containers: [main], volumes: [{ name: 'work', emptyDir: {} }] } };
    const toClaim = { spec: { volumes: [{ name: 'work', emptyDir: null, ephemeral: {} }] } };
    const upgradePolicy = { type: 'CheckpointRestore' };
    for (const [change, patch, cause, type] of [
      [{ status: { podInfo: { agentless: true } } }, withImage('two'), 'node agent', 'Recreate'],
      [{ status: { podInfo: { adopted: true } } }, withImage('two'), 'OpenKruise', 'Recreate'],
      [{ spec: { template } }, toClaim, 'emptyDir "work"', 'CheckpointRestore'],
      [{ spec: { template, upgradePolicy } }, toClaim, 'emptyDir "work"', 'CheckpointRestore'],
    ]) {
      const sandbox = aSandbox('a', change);
      expect(() => withUpdateBegun(anOps({ patch }), sandbox, templates)).to.throw(cause);
      const { spec } = withUpdateBegun(
        anOps({ patch, updateStrategy: { type } }),
        sandbox,
        templates,
      );
      expect(spec.upgradePolicy.type).to.equal(type);
    }
  });

  describe('whose own policy is Recreate', () => {
    const begun = (sandbox, type) =>
      withUpdateBegun(anOps({ updateStrategy: { type } }), sandbox, templates);
    const typeOf = ({ spec }) => spec.upgradePolicy.type;
    const recorded = (more = {}) => {
      const flags = { init: true, secure: true, public: true };
      const claim = { version: 1, id: 'a', via: 'kubernetes', keyVersion: 1, metadata: {} };
      const annotations = { [ANNOTATION.claim]: JSON.stringify({ ...claim, ...flags, ...more }) };
      return { metadata: { annotations } };
    };
    const spec = { upgradePolicy: { type: 'Recreate' } };
    const own = aSandbox('a', { ...recorded(), spec });

    it('is recreated where the operation names no strategy, and by a retry too', () => {
      const results = [begun(own), begun(begun(own)), begun(own, 'CheckpointRestore')];
      expect(results.map(typeOf)).to.eql(['Recreate', 'Recreate', 'CheckpointRestore']);
    });

    const lifecycle = { preUpgrade: { exec: { command: ['back-up'] } } };
    for (const [why, sandbox] of Object.entries({
      'another operation wrote that': begun(aSandbox('a', recorded()), 'Recreate'),
      'OpenKruise may have': aSandbox('a', { ...recorded({ adopted: {} }), spec }),
      'it is yet to be taken over': aSandbox('a', { spec }),
      'its hooks would not run': strategicMerge(own, { spec: { lifecycle } }),
    })) {
      it(`keeps its files if ${why}`, () => {
        expect(typeOf(begun(sandbox))).to.equal('CheckpointRestore');
      });
    }
  });

  it('is woken for it when paused, if the filter says so', () => {
    const ops = anOps({ stateFilter: { states: ['Paused'] } });
    const conditions = [{ type: 'SandboxPaused', status: 'True' }];
    const paused = aSandbox('a', {
      spec: { paused: true },
      status: { phase: 'Paused', conditions },
    });
    expect([standing(paused), standing(aSandbox('b'), ops), standing(paused, ops)]).to.eql([
      'filtered',
      'filtered',
      'due',
    ]);
    expect(standing(strategicMerge(paused, { status: { conditions: [] } }), ops)).to.equal(
      'unsettled',
    );

    const written = begin(ops, paused);
    expect(written.metadata.annotations[ANNOTATION.upgradeResume]).to.equal('true');
    expect(standing(observe(written, paused.status), ops)).to.equal('updating');
    const done = observe(written, upgrading('Succeeded', 'Paused'));
    expect(standing(done, ops)).to.equal('updated');
    expect(
      strategicMerge(done, outcomePatch(done, 'updated')).metadata.annotations,
    ).not.to.have.property(ANNOTATION.upgradeResume);
  });
});

describe('an update', () => {
  const waiting = ['e', 'c', 'd'].map((name) => aSandbox(name));
  const paced = (maxUnavailable, more) => anOps({ updateStrategy: { maxUnavailable }, ...more });

  it('begins in name order, in the slots that are neither in use nor failed', () => {
    expect(namesOf(plan(anOps(), waiting))).to.eql(['c']);
    expect(namesOf(plan(paced('50%'), waiting))).to.eql(['c', 'd']);
    expect(
      namesOf(plan(paced(3), [after('a', STATUS.failed), after('b', STATUS.updating), ...waiting])),
    ).to.eql(['c']);
  });

  it('begins nothing while paused, however long', () => {
    const ops = paced(3, { paused: true });
    const later = plan({ ...ops, ...plan(ops, waiting) }, waiting, NOW + 600 * MINUTE);
    expect([later.begin, ...verdictOf(later)]).to.eql([
      [],
      'Updating',
      'Paused',
      '0 updated, 3 waiting',
    ]);
  });

  it('takes one at a time where its pace is none', () => {
    for (const pace of [0, '0%', -1]) expect(namesOf(plan(paced(pace), waiting))).to.eql(['c']);
  });

  describe('when failures fill its slots', () => {
    const done = after('a', STATUS.updated);
    const sandboxes = [done, after('b', STATUS.failed), ...waiting];
    const halted = (ops) => ({ ...ops, status: plan(anOps(), sandboxes).status });

    it('halts, and after half an hour ends with what was not tried', () => {
      expect(verdictOf(plan(anOps(), sandboxes))).to.eql([
        'Updating',
        'TooManyFailures',
        '1 updated, 1 failed, 3 waiting. b: why',
      ]);
      expect(verdictOf(plan(halted(anOps()), sandboxes, NOW + 30 * MINUTE))).to.eql([
        'Failed',
        'TooManyFailures',
        '1 updated, 1 failed, 3 not tried. b: why',
      ]);
    });

    it('goes on after a repair, or with more slots', () => {
      const repaired = [done, after('b', STATUS.updated), ...waiting];
      expect(namesOf(plan(halted(anOps()), repaired))).to.eql(['c']);
      expect(namesOf(plan(halted(paced(2)), sandboxes))).to.eql(['c']);
    });

    it('ends, and harms no other, when the failed sandbox is deleted', () => {
      const { begin, status } = plan(halted(anOps()), [done, ...waiting]);
      expect([begin, status.phase, status.failedReplicas]).to.eql([[], 'Failed', 1]);
    });
  });

  it('has failed if any sandbox has, and is complete if there was nothing to do', () => {
    const [phase, , message] = verdictOf(
      plan(paced(2), [strategicMerge(aSandbox('a'), refusalPatch(anOps(), 'No'))]),
    );
    expect([phase, message]).to.eql(['Failed', '0 updated, 1 failed. a: No']);
    expect(plan(anOps(), []).status.phase).to.equal('Completed');
  });

  it('ends when nothing has moved for half an hour, beyond what its hooks may take', () => {
    const sandboxes = [after('a', STATUS.updating)];
    const ops = anOps({ lifecycle: { preUpgrade: { timeoutSeconds: 600 } } });
    ops.status = plan(ops, sandboxes).status;
    expect(plan(ops, sandboxes, NOW + 39 * MINUTE).status.phase).to.equal('Updating');
    expect(verdictOf(plan(ops, sandboxes, NOW + 40 * MINUTE))).to.include('Stalled');
  });

  it('always ends, within maxUnavailable, whatever its sandboxes do and however many appear', () => {
    const fates = fc.array(
      fc.constantFrom('updated', 'updated', 'failed', 'ended', 'updating', 'deleted', 'pending'),
      { maxLength: 10 },
    );
    const run = (fates, slots) => {
      const ops = paced(slots);
      const all = new Map(
        fates.map((fate, index) => [
          `${index}`,
          aSandbox(`${index}`, fate === 'pending' ? { status: { phase: 'Pending' } } : {}),
        ]),
      );
      for (let now = NOW; now < NOW + 240 * MINUTE; now += 4 * MINUTE) {
        all.set(
          at(now),
          aSandbox(at(now), {
            metadata: { creationTimestamp: new Date(now + 1000).toISOString() },
          }),
        );
        const { begin: chosen, status } = plan(ops, all.values(), now);
        if ((ops.status = status).phase !== 'Updating') return;
        expect(chosen.length + status.updatingReplicas + status.failedReplicas).to.be.at.most(
          slots,
        );
        for (const sandbox of chosen) {
          const { name } = sandbox.metadata;
          if (fates[name] === 'deleted') all.delete(name);
          else all.set(name, observe(begin(ops, sandbox), STATUS[fates[name]]));
        }
      }
      expect.fail('It never ended');
    };
    fc.assert(fc.property(fates, fc.integer({ min: 1, max: 4 }), run), { seed: 4, numRuns: 40 });
  });
});
