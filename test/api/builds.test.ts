import { randomBytes, randomUUID } from 'node:crypto';
import { once, setMaxListeners } from 'node:events';
import { createServer } from 'node:http';
import { expect } from 'chai';
import { ANNOTATION, LABEL } from '../../crds/labels.ts';
import {
  expireCachedSteps,
  expireLogin,
  expireRecords,
} from '../../services/controller/builds/retention.ts';
import { startBuilds } from '../../services/controller/controllers.ts';
import { StateQuota } from '../../services/controller/saved-state/quota.ts';
import { BUILD_RECORDS } from '../../services/domain/builds/records.ts';
import { publishTemplate } from '../../services/domain/builds/templates.ts';
import {
  CHECKPOINTS,
  SANDBOX_SETS,
  SANDBOX_TEMPLATES,
  SANDBOXES,
  TRAFFIC_POLICIES,
} from '../../services/domain/kinds.ts';
import { watchSandboxDeps } from '../../services/domain/sandbox/deps.ts';
import { isReady } from '../../services/domain/sandbox/lifecycle.ts';
import { renewEcrLogins } from '../../services/manager/builds/logins.ts';
import { controllerHost } from '../../services/platform/controller/builder.ts';
import { Kube } from '../../services/platform/kube/client.ts';
import { CONFIG_MAPS, keyOf, PODS, SECRETS } from '../../services/platform/kube/resources.ts';
import { Store } from '../../services/platform/kube/store.ts';
import { api } from '../support/api.ts';
import { createNamespace, kube, sandboxById } from '../support/cluster.ts';
import { STATE_LIMITS } from '../support/state-limits.ts';
import { until } from '../support/until.ts';
import { kubeconfig } from './hooks.ts';
import { aManager, caughtUp, KEY, quotaOf, simulatedPools, twoManagers } from './managers.ts';

const DAY_MS = 86_400_000;

// No runtime answers on a simulated node, so a build that has begun waits at its first step.
describe('template builds', () => {
  const [one, two] = twoManagers();
  const newPool = simulatedPools();
  let namespace, ours, theirs;
  beforeEach(async () => (ours = await one.newKey((namespace = await createNamespace()))));
  before(async () => (theirs = await one.newKey(await createNamespace())));

  let term;
  /** Runs the controllers of builds for these managers' install. The last ones stop as in a crash. */
  async function restartController(meanwhile = async () => {}) {
    term?.abort();
    await meanwhile();
    const { signal } = (term = new AbortController());
    setMaxListeners(0, signal);
    const client = await Kube.connect({ kubeconfig: kubeconfig(), signal });
    const { keyring, issuer, agents, policies, idPrefix } = one.deps;
    const deps = await watchSandboxDeps(
      client,
      { keyring, issuer, agents, policies, idPrefix },
      signal,
    );
    const settings = { ...one.env, STORE_BUCKET: 'unused', STORE_PATH_STYLE: true };
    const stateQuota = new StateQuota(deps, STATE_LIMITS);
    await startBuilds(controllerHost(client, signal), {
      ...deps,
      kube: client,
      settings,
      stateQuota,
    });
  }
  before(() => restartController());
  after(() => term?.abort());

  const call = (method, path, body, { key } = ours, manager = two) =>
    manager.call(method, path, { key, body });
  const all = async (resource) => (await kube.list(resource, { namespace })).items;
  const noSandboxIsLeft = () => until(async () => (await all(SANDBOXES)).length === 0);
  const onlySandbox = () =>
    until(async () => {
      const sandboxes = await all(SANDBOXES);
      return sandboxes.length === 1 && sandboxes[0];
    });
  /** The record of a build, and the ConfigMaps that it owns. */
  async function mapsOf({ buildID }) {
    const { items } = await kube.list(CONFIG_MAPS, { namespace: one.env.SYSTEM_NAMESPACE });
    return items.filter(({ metadata }) => metadata.name.includes(buildID));
  }
  const request = async (name, key) => (await call('POST', '/v3/templates', { name }, key)).body;
  const pathOf = ({ templateID, buildID }) => `/templates/${templateID}/builds/${buildID}`;
  const status = async (build, key) =>
    (await call('GET', `${pathOf(build)}/status`, undefined, key)).body;
  const ended = (build) => until(async () => (await status(build)).reason);
  async function start(name, recipe = {}, key = ours, manager = one) {
    const build = await request(name, key);
    return { ...build, reply: await call('POST', `/v2${pathOf(build)}`, recipe, key, manager) };
  }
  /** As a build does at its end. */
  async function finished(
    name,
    tags,
    { buildId = randomUUID(), team = namespace, restoreFrom, env } = {},
  ) {
    const blueprint = {
      template: { spec: { containers: [{ name: 'main', image: 'fine', env }] } },
    };
    await publishTemplate(one.deps, { team, namespace, templateId: name }, tags, {
      name,
      buildId,
      blueprint,
      restoreFrom,
    });
    return buildId;
  }
  const tagsOf = async (name) =>
    Object.fromEntries(
      (await call('GET', `/templates/${name}/tags`)).body.map((each) => [each.tag, each.buildID]),
    );

  it('move and remove tags, each a SandboxSet, through any replica', async () => {
    const first = await finished('app', ['default', 'v1']);
    const second = await finished('app', ['v2']);
    const moved = await call('POST', '/templates/tags', {
      target: 'app:v2',
      tags: ['default', 'Stable'],
    });
    expect([moved.status, moved.body]).to.eql([
      201,
      { tags: ['default', 'stable'], buildID: second },
    ]);
    await call('DELETE', '/templates/tags', { name: 'app', tags: ['v2'] });
    expect(await tagsOf('app')).to.eql({ default: second, stable: second, v1: first });

    const { sandboxID } = (await two.create({ name: 'App:v1' }, {}, ours)).body;
    expect((await sandboxById(sandboxID)).metadata.labels[LABEL.pool]).to.equal('app.v1');
    expect((await two.create({ name: 'app:v2' }, {}, ours)).body.message).to.include(
      "tag 'v2' does not exist",
    );
    expect((await call('DELETE', '/templates/app')).status).to.equal(204);
    expect(await all(SANDBOX_SETS)).to.eql([]);
    expect((await call('GET', `/sandboxes/${sandboxID}`)).body.state).to.equal('running');
  });

  it('are found by their ID, also after their tag has moved, while their files are kept', async () => {
    const marked = (value, more) =>
      finished('app', ['default'], { env: [{ name: 'BUILD', value }], ...more });
    const lost = await marked('lost', { restoreFrom: 'cp-collected' });
    const first = await marked('first');
    const second = await marked('second');
    await call('PUT', '/templates/app/pool', { size: 1 });
    const member = await until(async () => (await all(SANDBOXES)).find(isReady));
    await caughtUp(two);
    async function created(name) {
      const { sandboxID } = (await two.create({ name }, {}, ours)).body;
      const { metadata, spec } = await sandboxById(sandboxID);
      return [spec.template.spec.containers[0].env[0].value, metadata.uid === member.metadata.uid];
    }
    expect(await created(`app:${first}`)).to.eql(['first', false]);
    expect(await created(`app:${second}`)).to.eql(['second', true]);

    const others = await finished('other', ['default']);
    for (const id of [lost, others, (await request('app')).buildID]) {
      const { status, body } = await two.create({ name: `app:${id}` }, {}, ours);
      expect([status, body.message]).to.match(/^404,.*does not exist/);
      expect((await call('GET', `/templates/aliases/app:${id}`)).status).to.equal(404);
    }
    expect((await call('GET', `/templates/aliases/app:${first}`)).body.buildID).to.equal(first);
    expect((await call('PUT', `/templates/app:${first}/pool`, { size: 1 })).status).to.equal(400);
    const tag = (target, name) => call('POST', '/templates/tags', { target, tags: [name] });
    expect((await tag('app', first)).body.message).to.include('is the ID of a build');
    await tag(`app:${first}`, 'old');
    expect(await tagsOf('app')).to.eql({ default: second, old: first });
    expect(await created('app:old')).to.eql(['first', false]);
    await call('DELETE', '/templates/app');
  });

  it('are listed with their tags, and each tag with the builds that it has had', async () => {
    const first = await finished('app', ['default', 'v1']);
    const second = await finished('app', ['default', 'v2']);
    const { buildID: waiting } = await request('app');
    const get = async (path) => (await call('GET', `/templates/app/${path}`)).body;
    const builds = async (query) =>
      (await get(`builds?${query}`)).map((each) => [each.buildID, each.tags.sort()]);
    expect(await builds('statuses=ready')).to.eql([
      [second, ['default', 'v2']],
      [first, ['v1']],
    ]);
    expect(await builds('statuses=waiting,error')).to.eql([[waiting, []]]);
    expect(await builds('tags=v1')).to.eql([[first, ['v1']]]);
    expect(await get('tags/count')).to.eql({ total: 3 });
    expect(await get('tags/exists?tag=V1')).to.eql({ exists: true, normalizedTag: 'v1' });
    expect((await get('tags/exists?tag=v3')).exists).to.equal(false);

    const groups = ({ tags }) =>
      tags.map(({ tag, assignments, hasMore }) => [
        tag,
        assignments.map(({ buildId }) => buildId),
        hasMore,
      ]);
    const page = await get('tags/groups?sort=name_desc&tagsLimit=2');
    expect(groups(page)).to.eql([
      ['v2', [second], false],
      ['v1', [first], false],
    ]);
    const last = await get(
      `tags/groups?sort=name_desc&assignmentLimit=1&tagsCursor=${page.nextCursor}`,
    );
    expect([groups(last), last.nextCursor]).to.eql([[['default', [second], true]], null]);
    expect((await get(`tags/groups?tagsCursor=${page.nextCursor}`)).message).to.include(
      'another sort',
    );
    expect(groups(await get('tags/groups?search=fau'))).to.eql([
      ['default', [second, first], false],
    ]);

    const newest = await get('tags/default/assignments?limit=1');
    const older = await get(`tags/default/assignments?cursor=${newest.nextCursor}`);
    expect([...newest.data, ...older.data].map(({ buildId }) => buildId)).to.eql([second, first]);
  });

  it("leave an operator's pool the build ID that its tag shows", async () => {
    const { name } = await newPool(0, 'fine', { namespace });
    await caughtUp(two);
    const create = async (id) => (await two.create({ name: `${name}:${id}` }, {}, ours)).status;
    expect([await create((await tagsOf(name)).default), await create(randomUUID())]).to.eql([
      201, 404,
    ]);
  });

  it("are hidden from other teams and from admins, and leave the operator's pools alone", async () => {
    const pool = await newPool(0, 'fine', { namespace });
    await Promise.all([
      finished('own', ['default']),
      finished('admins', ['default'], { team: 'admin' }),
    ]);
    await Promise.all([one, two].map(caughtUp));
    const build = await request('own');
    for (const [key, name] of [
      [theirs, 'own'],
      [{ key: KEY }, 'own'],
      [ours, 'admins'],
    ]) {
      const replies = await Promise.all([
        two.create({ name }, {}, key),
        call('GET', `/templates/aliases/${name}`, undefined, key),
        call('POST', '/templates/tags', { target: name, tags: ['x'] }, key),
        call('DELETE', `/templates/${name}`, undefined, key),
        start('child', { fromTemplate: name }, key).then(({ reply }) => reply),
      ]);
      expect(replies.map(({ status }) => status)).to.eql([404, 404, 404, 404, 404]);
    }
    expect((await status(build, theirs)).code).to.equal(404);
    expect((await call('GET', `${pathOf(build)}/logs`, undefined, theirs)).status).to.equal(404);
    expect((await call('POST', `/v2${pathOf(build)}`, {}, theirs)).status).to.equal(404);
    expect((await request(pool.name)).code).to.equal(403);
    expect((await start('admins')).reply.status).to.equal(403);
    expect((await call('DELETE', `/templates/${pool.name}`)).status).to.equal(403);
    expect(await all(SANDBOX_SETS)).to.have.length(3);
  });

  it("neither gain nor shed the network rules that select on a pool's name", async () => {
    const selector = { matchLabels: { [LABEL.pool]: 'trusted' } };
    const egress = { rules: [{ action: 'allow', to: [{ cidr: '10.9.0.0/16' }] }] };
    await kube.create(TRAFFIC_POLICIES, {
      metadata: { namespace, name: 'wide' },
      spec: { selector, egress },
    });
    await until(() =>
      one.deps.policies.trafficPolicies.some(({ metadata }) => metadata.namespace === namespace),
    );
    expect((await start('trusted')).reply.body.message).to.include('Network rules select on');
    await newPool(0, 'fine', { namespace, name: 'trusted' });
    await caughtUp(one);
    const { reply } = await start('child', { fromTemplate: 'trusted' });
    expect(reply.body.message).to.include('would not hold');
  });

  it("run under their pools' runtime class, and request a share of their size", async () => {
    const classes = {
      apiVersion: 'node.k8s.io/v1',
      kind: 'RuntimeClass',
      plural: 'runtimeclasses',
    };
    await kube.create(classes, { metadata: { name: namespace }, handler: 'strict' });
    await newPool(0, 'fine', { namespace, pod: { runtimeClassName: namespace } });
    await caughtUp(one);
    await start('app', { fromImage: 'python' });
    const { spec } = await until(async () => (await all(PODS))[0]);
    expect(spec.runtimeClassName).to.equal(namespace);
    expect(spec.containers[0].resources.requests).to.include({ cpu: '250m', memory: '256Mi' });
    await call('DELETE', '/templates/app');
    await noSandboxIsLeft();
  });

  it("run under the key's quota, and only so many at once", async () => {
    const limited = await one.newKey(namespace, { 'limits.memory all': 512 });
    const large = await start('large', {}, limited);
    // It can never fit, so nobody is told to wait for it.
    expect([large.reply.status, large.reply.body.message]).to.match(/^429,Quota exceeded/);
    expect((await ended(large)).message).to.match(/step base: .*quota/i);
    const builds = [await start('a'), await start('a'), await start('a')];
    expect(builds.map(({ reply }) => reply.status)).to.eql([202, 202, 429]);
    expect(builds[2].reply.body.message).to.include('maximum number of concurrent template builds');
    await until(async () => (await all(SANDBOXES)).length === 2);
    expect((await call('DELETE', '/templates/a')).status).to.equal(204);
    expect((await ended(builds[0])).message).to.include('its template was deleted');
    await noSandboxIsLeft();
  });

  it("are refused while the key's quota is full, and wait if it fills after their start @long", async () => {
    const pool = await newPool(0, 'fine', { namespace });
    const limited = await one.newKey(namespace, { 'sandbox.count all': 1 });
    let build, sandboxID;
    await restartController(async () => {
      build = await start('app', {}, limited);
      ({ sandboxID } = (await one.create(pool, {}, limited)).body);
    });
    const { reply } = await start('other', {}, limited);
    expect([reply.status, reply.body.message]).to.match(/^429,.*maximum number of concurrent/);
    await until(async () => (await status(build)).logs.join().includes('Waiting for room'));
    await call('DELETE', `/sandboxes/${sandboxID}`, undefined, limited);
    await until(async () =>
      (await all(SANDBOXES)).some(
        ({ metadata }) => metadata.labels[LABEL.claimId] === build.buildID,
      ),
    );
    await call('DELETE', '/templates/app');
    await noSandboxIsLeft();
  });

  it("take room in their team's quota from the moment that their sandbox is asked for", async () => {
    const pool = await newPool(0, 'fine', { namespace });
    const setQuota = (quota) => two.call('PATCH', `/admin/teams/${namespace}`, { body: { quota } });
    try {
      await restartController(() => setQuota(quotaOf({ 'sandbox.count all': 1 })));
      await start('app');
      await onlySandbox();
      expect((await two.create(pool, {}, ours)).body.message).to.include('Team quota exceeded');
      expect((await start('other')).reply.body.message).to.include('Team quota exceeded');
    } finally {
      await setQuota(null);
      await one.deps.quotas.teams.refresh(namespace);
      await restartController();
    }
    await call('DELETE', '/templates/app');
    await noSandboxIsLeft();
  });

  it('go on when their manager has stopped, even before the controller took them up', async () => {
    let build;
    await restartController(async () => {
      const third = await aManager(one.env);
      build = await start('app', {}, ours, third);
      await third.stop();
    });
    await onlySandbox();
    expect((await status(build)).status).to.equal('building');
    await call('DELETE', '/templates/app');
    expect((await status(build)).reason.message).to.include('its template was deleted');
    await noSandboxIsLeft();
  });

  it('go on after a restart of the controller, in a new sandbox and with the same log', async () => {
    const build = await start('app');
    const lines = async () => (await status(build)).logEntries.map(({ message }) => message);
    const first = await onlySandbox();
    await until(async () => (await lines()).length === 1);
    await restartController();
    await until(async () => (await onlySandbox()).metadata.uid !== first.metadata.uid);
    await until(async () =>
      expect(await lines()).to.eql([
        'Looking up the base image',
        'The controller has restarted. The build goes on from its last saved step',
        'Looking up the base image',
      ]),
    );
    expect((await status(build)).status).to.equal('building');
    await call('DELETE', '/templates/app');
    await noSandboxIsLeft();
  });

  it('are not run again after a restart, once they have moved a tag', async () => {
    let build;
    await restartController(async () => {
      build = await start('app');
      await finished('app', ['default'], { buildId: build.buildID });
    });
    await until(async () => (await status(build)).status === 'ready');
    expect(await tagsOf('app')).to.eql({ default: build.buildID });
    await noSandboxIsLeft();
  });

  it('leave no plan behind if they are cancelled while they start', async () => {
    const build = await request('app');
    const { records } = one.server.api.builds;
    const record = await records.get(build.buildID);
    await call('DELETE', '/templates/app');
    await records.writePlan(record, { recipe: { steps: [] } }, Date.now() + 60_000);
    expect((await mapsOf(build)).map(keyOf)).to.eql([keyOf(record.object)]);
  });

  it('time out by when they were started, also if the controller was away', async () => {
    let build;
    await restartController(async () => {
      build = await start('app');
      const { records } = one.server.api.builds;
      const record = await records.get(build.buildID);
      await records.change(record, { plan: { ...record.plan, deadlineMs: Date.now() } });
    });
    expect((await ended(build)).message).to.include('it took more than 60 minutes');
    await noSandboxIsLeft();
  });

  it('hand over a recipe that fills several ConfigMaps, and delete it at their end', async () => {
    const steps = Array.from({ length: 10 }, () => ({
      type: 'RUN',
      args: [randomBytes(75_000).toString('base64')],
    }));
    const build = await start('app', { steps });
    const { records } = one.server.api.builds;
    const record = await records.get(build.buildID);
    expect(record.plan.parts).to.be.above(1);
    const { recipe } = await records.readPlan(record);
    expect(recipe.steps.map(({ args }) => args[0])).to.eql(steps.map(({ args }) => args[0]));
    await call('DELETE', '/templates/app');
    await until(async () => !(await mapsOf(build)).some((map) => keyOf(map).includes('-plan-')));
  });

  it("are ended when an older release's manager ran them and was killed: as ready, if it had moved a tag", async () => {
    const { records } = one.server.api.builds;
    async function orphan(tags, id = randomUUID()) {
      const facts = { id, team: namespace, templateId: 'app', name: 'app', size: {} };
      const build = await records.create(
        { ...facts, tags, status: 'building', step: '3' },
        Date.now() - 31_000,
      );
      return { templateID: 'app', buildID: build.id };
    }
    const early = await orphan(['default']);
    const late = await orphan(['a', 'b'], await finished('app', ['a']));
    expect(await ended(early)).to.include({ step: '3' });
    await until(async () => (await status(late)).status === 'ready');
    expect(await tagsOf('app')).to.eql({ a: late.buildID, b: late.buildID });
  });

  it('keep a login in a Secret alone, for as long as something names it', async () => {
    const fromImageRegistry = { type: 'registry', username: 'someone', password: 'open-sesame' };
    const build = await start('app', { fromImage: 'registry.test/team/app', fromImageRegistry });
    const [pod] = await until(async () => (await all(PODS))[0] && all(PODS));
    const [secret] = await all(SECRETS);
    expect(pod.spec.imagePullSecrets).to.eql([{ name: secret.metadata.name }]);
    expect(atob(secret.data['.dockerconfigjson'])).to.include('open-sesame');
    const visible = [pod, await all(SANDBOXES), await all(SANDBOX_TEMPLATES), await status(build)];
    visible.push(await mapsOf(build));
    expect(JSON.stringify(visible)).not.to.include('open-sesame');

    const deps = one.server.api.builds;
    const [owner] = await all(SANDBOX_TEMPLATES);
    await caughtUp(one);
    await expireLogin(deps, keyOf(owner), Date.now() + DAY_MS);
    expect(await all(SANDBOX_TEMPLATES)).to.have.length(1);
    await call('DELETE', '/templates/app', undefined, ours, one);
    await noSandboxIsLeft();
    await caughtUp(one);
    expect((await expireLogin(deps, keyOf(owner), Date.now())).requeueAfterMs).to.be.above(0);
    await until(async () => {
      await expireLogin(deps, keyOf(owner), Date.now() + DAY_MS);
      return (await all(SANDBOX_TEMPLATES)).length === 0;
    });
  });

  it("log in to ECR with the caller's keys, and renew the password under the same name @long", async () => {
    let passwords = 0;
    const ecr = createServer(({ headers }, response) => {
      const isKnown = /Credential=KNOWN\/\d+\/eu-west-1\/ecr\//.test(headers.authorization);
      const grant = () => ({
        authorizationToken: btoa(`AWS:pass:${++passwords}`),
        expiresAt: (Date.now() + DAY_MS / 2) / 1000,
      });
      const reply = isKnown
        ? { authorizationData: [grant()] }
        : { __type: 'UnrecognizedClientException' };
      response.writeHead(isKnown ? 200 : 400).end(JSON.stringify(reply));
    });
    await once(ecr.listen(0, '127.0.0.1'), 'listening');
    const BUILDS = { ...one.env.BUILDS, ecrEndpoint: `http://127.0.0.1:${ecr.address().port}` };
    const third = await aManager({ ...one.env, BUILDS });
    async function from(awsAccessKeyId) {
      const fromImageRegistry = {
        type: 'aws',
        awsAccessKeyId,
        awsSecretAccessKey: 'open-sesame',
        awsRegion: 'eu-west-1',
      };
      return (
        await start('app', { fromImage: 'registry.test/team/app', fromImageRegistry }, ours, third)
      ).reply;
    }
    const logins = async () =>
      (await all(SECRETS)).map(({ metadata, data }) => [
        metadata.name,
        JSON.parse(atob(data['.dockerconfigjson'])).auths,
      ]);
    const login = (password) => ({ 'registry.test': { username: 'AWS', password } });
    try {
      expect((await from('OTHER')).body.message).to.include('UnrecognizedClientException');
      expect((await from('KNOWN')).status).to.equal(202);
      const [{ name }] = (await onlySandbox()).spec.template.spec.imagePullSecrets;
      await renewEcrLogins(third.deps.builds, Date.now());
      expect(await logins()).to.eql([[name, login('pass:1')]]);
      // The garbage collector learns of a new kind only every 30 s, so this may take several turns.
      await until(async () => {
        await renewEcrLogins(third.deps.builds, Date.now() + DAY_MS / 3);
        return expect(await logins()).to.eql([[name, login(`pass:${passwords}`)]]);
      });
      expect(passwords).to.be.above(1);
      expect(JSON.stringify([await all(SANDBOX_TEMPLATES), await logins()])).not.to.include(
        'open-sesame',
      );
      await call('DELETE', '/templates/app');
      await noSandboxIsLeft();
    } finally {
      ecr.close();
      await third.stop();
    }
  });

  it('have their record deleted a day after their end', async () => {
    const build = await request('app');
    const waiting = await request('other');
    await call('DELETE', '/templates/app');
    const scope = { namespace: one.env.SYSTEM_NAMESPACE, labelSelector: BUILD_RECORDS };
    const builds = await new Store(kube, CONFIG_MAPS, scope).sync(term.signal);
    const deps = { ...one.server.api.builds, builds };
    const { requeueAfterMs } = await expireRecords(deps, namespace, Date.now());
    expect(requeueAfterMs).to.be.within(DAY_MS - 60_000, DAY_MS);
    expect((await status(build)).status).to.equal('error');
    await expireRecords(deps, namespace, Date.now() + 2 * DAY_MS);
    expect((await status(waiting)).status).to.equal('waiting');
    expect((await status(build)).code).to.equal(404);
  });

  it('have their cached steps collected, but not those that a template is made of', async () => {
    const cached = (name) =>
      one.deps.checkpoints.create({
        metadata: {
          namespace,
          name,
          labels: { [LABEL.builtBy]: namespace, [LABEL.buildCache]: name },
          annotations: { [ANNOTATION.usedAt]: new Date().toISOString() },
        },
        spec: { sandboxName: 'gone' },
      });
    await Promise.all([
      cached('spare'),
      cached('held'),
      finished('app', ['default'], { restoreFrom: 'held' }),
    ]);
    const left = async (days, isHalfFull = false) => {
      const deps = { ...one.server.api.builds, stateQuota: { isHalfFull: () => isHalfFull } };
      await expireCachedSteps(deps, namespace, Date.now() + days * DAY_MS);
      return (await all(CHECKPOINTS)).map(({ metadata }) => metadata.name);
    };
    expect(await left(6)).to.eql(['held', 'spare']);
    await until(async () => expect(await left(8)).to.eql(['held']));
    await cached('crowding');
    expect(await left(0, true)).to.eql(['crowding', 'held']);
    await until(async () => expect(await left(0.01, true)).to.eql(['held']));
    await caughtUp(two);
    const other = await two.create({ name: 'app' }, { keys: { image: 'other' } }, ours);
    expect(other.body.message).to.include('The image cannot be changed');
  });

  it('refuse an upload with a forged URL, or one that is too large', async () => {
    const ticket = one.server.api.builds.uploads.ticketFor(
      { team: namespace, hash: 'ab' },
      Date.now(),
    );
    const put = async (given, body) =>
      (await api('PUT', `/template-uploads?ticket=${given}`, { url: two.url, key: '', body }))
        .status;
    expect([
      await put(`${ticket}x`.slice(0, -9), 'x'),
      await put(ticket, 'x'.repeat(2 ** 20 + 1)),
    ]).to.eql([403, 413]);
  });
});
