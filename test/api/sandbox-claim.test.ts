import { createHmac } from 'node:crypto';
import { expect } from 'chai';
import { ANNOTATION, LABEL } from '../../crds/labels.ts';
import { SANDBOX_CLAIMS, SANDBOXES } from '../../services/domain/kinds.ts';
import { idOf, randomName } from '../../services/domain/sandbox/id.ts';
import { conditionOf } from '../../services/platform/kube/conditions.ts';
import { PODS, SECRETS } from '../../services/platform/kube/resources.ts';
import { edit, kube, podOf, Pool } from '../support/cluster.ts';
import { isGone, podFor, when } from '../support/sandboxes.ts';
import { rejection, until } from '../support/until.ts';
import { controllersKube, restartControllers } from './hooks.ts';
import { caughtUp, simulatedPools, twoManagers } from './managers.ts';
import { simulatedRuntimes } from './runtimes.ts';

const claimFrom = ({ metadata: { namespace, name } }, spec = {}) =>
  kube.create(SANDBOX_CLAIMS, {
    metadata: { namespace, name: `claim-${randomName(6)}` },
    spec: { templateName: name, ...spec },
  });
const completed = (claim) => when(claim, ({ phase }) => phase === 'Completed', SANDBOX_CLAIMS);
const reasonOf = (claim) => conditionOf(claim, 'Completed').reason;

async function resultsOf({ metadata: { namespace, name } }) {
  const labelSelector = `${LABEL.claimName}=${name}`;
  return (await kube.list(SANDBOXES, { namespace, labelSelector })).items;
}

describe('a SandboxClaim', () => {
  const newPool = simulatedPools();
  const [manager] = twoManagers();

  it('takes the stock, creates the rest, and gives each what it asks for', async () => {
    const pool = await (await newPool(2)).full();
    const stock = (await pool.members()).map(idOf);
    const entries = { labels: { team: 'a' }, annotations: { note: 'b c' } };
    const shutdownTime = '2999-01-01T00:00:00Z';
    const claim = await completed(await claimFrom(pool, { replicas: 5, shutdownTime, ...entries }));
    expect(claim.status.claimedReplicas).to.equal(5);
    expect(reasonOf(claim)).to.equal('AllReplicasClaimed');
    expect(claim.status.message).to.equal('Successfully claimed 5/5 sandboxes');

    const results = await resultsOf(claim);
    expect(results.map(idOf)).to.have.length(5).and.include.members(stock);
    for (const { metadata, spec } of results) {
      expect(metadata.ownerReferences).to.equal(undefined);
      expect(metadata.labels).to.include({ team: 'a', [LABEL.claimed]: 'true' });
      expect(metadata.annotations).to.include({
        note: 'b c',
        [ANNOTATION.owner]: claim.metadata.uid,
      });
      expect(spec.shutdownTime).to.equal(shutdownTime);
    }
    await until(async () => {
      const { labels, annotations } = (await podFor(results[0])).metadata;
      return labels.team === 'a' && annotations.note === 'b c';
    });
    expect((await manager.call('GET', `/sandboxes/${idOf(results[0])}`)).status).to.equal(404);
  });

  it('keeps what it got when its time is up, and its sandboxes outlive its TTL', async () => {
    const pool = await (await newPool(2)).full();
    const spec = {
      replicas: 1000,
      createOnNoStock: false,
      claimTimeout: '1s',
      ttlAfterCompleted: '1s',
    };
    const claim = await completed(await claimFrom(pool, spec));
    expect(reasonOf(claim)).to.equal('TimeoutReached');
    expect(conditionOf(claim, 'TimedOut')).to.include({
      status: 'True',
      reason: 'ClaimTimeoutReached',
    });
    expect(claim.status.message).to.include('no sandbox in stock');
    await isGone(SANDBOX_CLAIMS, claim);
    const results = await resultsOf(claim);
    expect(results).to.have.length(claim.status.claimedReplicas).and.length.at.least(2);
    expect(results.map(({ spec }) => spec.shutdownTime)).to.eql(results.map(() => undefined));
  });

  it('delivers exactly what it asks for, though the controller restarts and its watch lags @long', async () => {
    const pool = await (await newPool(6)).full();
    const claim = await claimFrom(pool, { replicas: 20 });
    for (const enough of [1, 7, 13]) {
      const isTaken = ({ metadata }) => metadata.labels[LABEL.claimed] === 'true';
      await until(async () => (await pool.sandboxes()).filter(isTaken).length >= enough);
      await restartControllers();
      controllersKube.lagMs = 100;
    }
    expect((await completed(claim)).status.claimedReplicas).to.equal(20);
    const owned = (await pool.sandboxes()).filter(
      ({ metadata }) => metadata.annotations?.[ANNOTATION.owner] === claim.metadata.uid,
    );
    expect(owned).to.have.length(20);
    expect(await resultsOf(claim)).to.have.length(20);
  });

  it('changes the image and resources of a member in place', async () => {
    const container = { image: 'fine', resources: { requests: { cpu: '100m' } } };
    const pool = await (await newPool(1, 'fine', { container })).full();
    const [member] = await pool.members();
    const inplaceUpdate = { image: 'other', resources: { requests: { cpu: 2 } } };
    const { namespace } = pool.metadata;
    const { resourceVersion } = await kube.list(PODS, { namespace });
    const [result] = await resultsOf(await completed(await claimFrom(pool, { inplaceUpdate })));
    expect(result.status.podInfo.podUID).to.equal(member.status.podInfo.podUID);
    expect((await podFor(result)).status.containerStatuses[0]).to.nested.include({
      image: 'other',
      'resources.requests.cpu': '2',
    });

    // The image changed only once the node had made the resize.
    const stop = new AbortController();
    for await (const { object } of kube.watch(PODS, { namespace }, resourceVersion, stop.signal)) {
      if (object.spec.containers[0].image !== 'other') continue;
      expect(object.status.containerStatuses[0].resources.requests.cpu).to.equal('2');
      break;
    }
    stop.abort();
  });

  it('delivers no sandbox that failed, and keeps it only if asked', async () => {
    const pool = await (await newPool(1)).full();
    const spec = { inplaceUpdate: { image: 'missing' }, reserveFailedSandbox: true };
    const claim = await claimFrom(pool, spec);
    await when(claim, ({ message }) => /claimed 0\/1.*no such image/.test(message), SANDBOX_CLAIMS);
    await kube.delete(SANDBOX_CLAIMS, claim, { evenIfChanged: true });
    const kept = await resultsOf(claim);
    expect(kept).not.to.eql([]);
    for (const { metadata, spec } of kept) {
      expect([metadata.labels[LABEL.reservedFailed], spec.shutdownTime]).to.eql([
        'true',
        undefined,
      ]);
    }
  });

  it('gets a new pod for another QoS class, or else the member and word that it kept its size', async () => {
    const resources = {
      requests: { cpu: '250m', memory: '1Gi' },
      limits: { cpu: '1', memory: '1Gi' },
    };
    const pool = await (
      await newPool(1, 'fine', { container: { image: 'fine', resources } })
    ).full();
    const [member] = await pool.members();
    const inplaceUpdate = { resources: { requests: { cpu: 1 } } };
    const withImage = {
      inplaceUpdate: { ...inplaceUpdate, image: 'other' },
      createOnNoStock: false,
    };
    expect(reasonOf(await completed(await claimFrom(pool, withImage)))).to.equal(
      'InvalidClaimSpec',
    );

    const [made] = await resultsOf(await completed(await claimFrom(pool, { inplaceUpdate })));
    expect((await podFor(made)).spec.containers[0].resources.requests).to.include({ cpu: '1' });

    const claim = await completed(await claimFrom(pool, { inplaceUpdate, createOnNoStock: false }));
    const [taken] = await resultsOf(claim);
    expect(idOf(taken)).to.equal(idOf(member));
    for (const object of [taken, claim]) {
      const { reason, message } = conditionOf(object, 'InplaceUpdate');
      expect([reason, message.includes('QoS class')]).to.eql(['Failed', true]);
    }
    expect(claim.status.message).to.include('1 could not be resized');
  });

  it('gives a member the CPU alone where the memory would change its QoS class, and says so', async () => {
    const resources = {
      requests: { cpu: '250m', memory: '128Mi' },
      limits: { cpu: '500m', memory: '256Mi' },
    };
    const pool = await (
      await newPool(1, 'fine', { container: { image: 'fine', resources } })
    ).full();
    const size = { cpu: '400m', memory: '1Gi' };
    const inplaceUpdate = { resources: { requests: size, limits: size } };
    const claim = await completed(await claimFrom(pool, { inplaceUpdate, createOnNoStock: false }));
    const [main] = (await podFor((await resultsOf(claim))[0])).spec.containers;
    expect(main.resources.limits).to.include({ cpu: '400m', memory: '256Mi' });
    expect(conditionOf(claim, 'InplaceUpdate').message).to.include('keeps its memory');
  });

  it('says in its status what is wrong with it, and takes nothing', async () => {
    const pool = await (await newPool(1)).full();
    const elsewhere = await newPool(0);
    const cases = [
      [{ templateName: elsewhere.name }, 'SandboxSetNotFound', elsewhere.name],
      [{ labels: { [LABEL.sandboxId]: 'a' } }, 'InvalidClaimSpec', 'Sandbar sets that label'],
      [{ labels: { a: 'b c' } }, 'InvalidClaimSpec', 'spec.labels["a"]'],
      [{ annotations: { [ANNOTATION.claim]: '{}' } }, 'InvalidClaimSpec', 'Sandbar sets'],
      [
        { annotations: { [ANNOTATION.restoreFrom]: 'a' } },
        'InvalidClaimSpec',
        'only a new Sandbox',
      ],
      [{ envVars: { A: 'b' } }, 'InvalidClaimSpec', 'need a runtime'],
      [{ inplaceUpdate: { resources: { limits: { gpu: 1 } } } }, 'InvalidClaimSpec', 'not gpu'],
      [
        { inplaceUpdate: { resources: { requests: { memory: '1Gi' } } }, createOnNoStock: false },
        'InvalidClaimSpec',
        'takes a new pod',
      ],
    ];
    await Promise.all(
      cases.map(async ([spec, reason, cause]) => {
        const claim = await completed(await claimFrom(pool, spec));
        expect(reasonOf(claim)).to.equal(reason);
        expect(claim.status.message).to.include(cause);
      }),
    );
    expect(await pool.sandboxes()).to.have.length(1);
  });

  it('is refused by the API server when a field is out of range', async () => {
    const pool = await newPool(0);
    for (const [spec, cause] of [
      [{ claimTimeout: '500ms' }, 'at least 1s'],
      [{ claimTimeout: '1 day' }, 'at least 1s'],
      [{ ttlAfterCompleted: '3d' }, 'must be a duration'],
      [{ replicas: 0 }, 'spec.replicas'],
      [{ dynamicVolumesMount: [{ pvName: 'a' }] }, 'mountPath: Required'],
    ]) {
      expect((await rejection(claimFrom(pool, spec))).message).to.include(cause);
    }
    const claim = await claimFrom(pool, { ttlAfterCompleted: '-1.5h', dynamicVolumesMount: [] });
    const resized = await rejection(edit(SANDBOX_CLAIMS, claim, { spec: { replicas: 2 } }));
    expect(resized.message).to.include('replicas is immutable');
    await completed(claim);
  });
});

describe("E2B's keys for the image and resources", () => {
  const newPool = simulatedPools();
  const [manager] = twoManagers();
  const resources = {
    requests: { cpu: '100m', memory: '64Mi' },
    limits: { cpu: '1', memory: '128Mi' },
  };
  const sizedPool = async () =>
    (await newPool(1, 'fine', { container: { image: 'fine', resources } })).full();
  const create = async (pool, keys) => {
    await caughtUp(manager);
    return manager.create(pool, { keys });
  };

  it('change a warm member before create answers', async () => {
    const pool = await sizedPool();
    const [member] = await pool.members();
    const { body } = await create(pool, { image: 'other', 'cpu-limit': 2, 'memory-limit': '1Gi' });
    expect(body).to.include({ sandboxID: idOf(member), cpuCount: 2, memoryMB: 1024 });
    const [status] = (await podFor(member)).status.containerStatuses;
    expect(status.image).to.equal('other');
    expect(status.resources.limits).to.include({ cpu: '2', memory: '1Gi' });
    expect((await manager.call('GET', `/sandboxes/${body.sandboxID}`)).status).to.equal(200);
  });

  it('move the requests with the size, warm or cold, where the pool names none', async () => {
    const container = { image: 'fine', resources: { limits: resources.limits } };
    for (const replicas of [1, 0]) {
      const pool = await (await newPool(replicas, 'fine', { container })).full();
      const { body } = await create(pool, { 'cpu-limit': 4, 'memory-limit': '2Gi' });
      const [main] = (await podOf(body.sandboxID)).spec.containers;
      expect(main.resources.requests).to.include({ cpu: '500m', memory: '512Mi' });
    }
  });

  it('start a new pod for what Kubernetes cannot do in place', async () => {
    const pool = await sizedPool();
    const [member] = await pool.members();
    const { body } = await create(pool, { 'memory-limit': '100Mi' });
    expect(body.memoryMB).to.equal(100);
    expect((await pool.members()).map(idOf)).to.eql([idOf(member)]);
  });

  it('are refused with the cause when they cannot work', async () => {
    const pool = await sizedPool();
    for (const [keys, status, cause] of [
      [{ 'cpu-request': 'lots' }, 400, 'positive quantity'],
      [{ 'cpu-request': 2 }, 400, 'above the limit'],
      [{ image: 'a b' }, 400, 'not an image reference'],
      [{ image: 'missing' }, 500, 'no such image'],
    ]) {
      const { body } = await create(pool, keys);
      expect(body.code).to.equal(status);
      expect(body.message).to.include(cause);
    }
    expect(await pool.full().then(() => pool.sandboxes())).to.have.length(1);
  });
});

describe('a SandboxClaim that names Secrets', () => {
  const place = simulatedRuntimes({});
  const KEY = 'k'.repeat(32);
  const accessTokenKey = { name: 'token-key', key: 'key' };
  const envFrom = (...names) => names.map((name) => ({ secretRef: { name } }));
  let pool;

  before(async () => {
    const { namespace } = place;
    const secret = (name, stringData, labels = { [LABEL.forClaims]: 'true' }) =>
      kube.create(SECRETS, { metadata: { namespace, name, labels }, stringData });
    await secret('token-key', { key: KEY, short: 'k' });
    await secret('env', { A: 'hush-hush\n', B: 'loses' });
    await secret('unlabelled', { A: 'hush-hush' }, {});
    pool = await Pool.create({ namespace, replicas: 2, container: { image: 'fine' } });
  });
  after(() => pool.remove());

  it('gives each sandbox their values and a token of its own, and shows neither', async () => {
    const spec = { replicas: 2, envFrom: envFrom('env'), envVars: { B: 'wins' }, accessTokenKey };
    const claim = await completed(await claimFrom(pool, spec));
    const results = await resultsOf(claim);
    expect(results, claim.status.message).to.have.length(2);
    for (const { metadata } of results) {
      const { envVars, accessToken } = place.runtimes.get(metadata.name).claims.current;
      expect(envVars).to.include({ A: 'hush-hush\n', B: 'wins' });
      const subject = `${metadata.uid} ${metadata.labels[LABEL.claimId]}`;
      expect(accessToken).to.equal(createHmac('sha256', KEY).update(subject).digest('hex'));
      expect(JSON.stringify([claim, results])).not.to.match(RegExp(`hush|${accessToken}`));
    }
  });

  it('is refused what would leak, and says what is missing', async () => {
    const cases = [
      [{ envFrom: envFrom('env') }, 'needs spec.accessTokenKey'],
      [{ envFrom: envFrom('token-key'), accessTokenKey }, 'a Secret of its own'],
      [{ envFrom: envFrom('unlabelled'), accessTokenKey }, 'lacks the label'],
      [{ envFrom: envFrom('../default/env'), accessTokenKey }, 'not the name of a Secret'],
      [{ accessTokenKey: { ...accessTokenKey, key: 'short' } }, '32 bytes or more'],
      [{ envFrom: envFrom('late'), accessTokenKey, claimTimeout: '1s' }, 'no Secret "late"'],
    ];
    await Promise.all(
      cases.map(async ([spec, cause]) => {
        const { status } = await completed(await claimFrom(pool, spec));
        expect(status.message).to.include('claimed 0/1').and.include(cause);
      }),
    );
  });
});
