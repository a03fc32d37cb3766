import { expect } from 'chai';
import fc from 'fast-check';
import { ANNOTATION } from '../../crds/labels.ts';
import { SANDBOXES } from '../../services/domain/kinds.ts';
import { routersOf } from '../../services/manager/e2b/app.ts';
import { LIMIT_RANGES } from '../../services/platform/kube/resources.ts';
import { extensions } from '../support/api.ts';
import { createNamespace, edit, kube, sandboxById, temporaryPools } from '../support/cluster.ts';
import { brief, damagedJson, FUZZ } from '../support/fuzz.ts';
import { until } from '../support/until.ts';
import { caughtUp, quotaOf, simulatedPools, twoManagers } from './managers.ts';
import { simulatedRuntimes } from './runtimes.ts';
import { agent } from './simulated-agent.ts';
import { newSystem, volumeSettings } from './system.ts';

const KiB = 1024;
const filler = (kibibytes) => 'x'.repeat(kibibytes * KiB);
const rulesOf = (kibibytes) => ({
  'a.test': [{ transform: { headers: { a: filler(kibibytes) } } }],
});

describe('what a caller sends', () => {
  const [one] = twoManagers(async () => ({ ...(await newSystem()), VOLUMES: volumeSettings() }));
  const place = simulatedRuntimes({});
  const newPool = temporaryPools();
  const newBarePool = simulatedPools();
  const resources = {
    requests: { cpu: '10m', memory: '64Mi' },
    limits: { cpu: '1', memory: '1Gi' },
  };
  let pool, key;
  before(async () => {
    one.deps.agents.call = (await agent.client()).call;
    // This manager has no store.
    one.deps.builds.uploads.usedBytes = async () => 0;
    const container = { image: 'fine', resources };
    pool = await (await newPool({ namespace: place.namespace, replicas: 2, container })).full();
    ({ key } = await one.newKey(place.namespace));
    await caughtUp(one);
  });
  const call = (method, path, body, headers) => one.call(method, path, { key, body, headers });
  const create = (fields) => call('POST', '/v2/sandboxes', { templateID: pool.name, ...fields });

  describe('that is within each limit', () => {
    const large = { envVars: { A: filler(119) }, metadata: { a: filler(31) } };

    it('is refused where it is too much together, before it costs a sandbox', async () => {
      const empty = await newPool({ namespace: place.namespace, replicas: 0 });
      await caughtUp(one);
      const waiting = { ...large.metadata, ...extensions({ 'create-on-no-stock': false }) };
      for (const more of [
        {},
        { templateID: empty.name },
        { templateID: empty.name, metadata: waiting },
      ]) {
        const { status, body } = await create({
          ...large,
          network: { rules: rulesOf(31) },
          ...more,
        });
        expect([status, body.message]).to.satisfy(
          ([code, text]) => code === 400 && /248 KiB/.test(text),
        );
      }
      expect(await empty.sandboxes()).to.eql([]);
    });

    it('leaves room for what comes later, however large it is', async () => {
      const { sandboxID: id } = (await create(large)).body;
      const put = (size) => call('PUT', `/sandboxes/${id}/network`, { rules: rulesOf(size) });
      expect((await put(31)).body.message).to.include('248 KiB');
      let size = 22;
      while ((await put(size)).status === 400) size -= 0.25;

      const replies = [
        await call('POST', `/sandboxes/${id}/snapshots`, {}),
        await call('POST', `/sandboxes/${id}/pause`, { memory: false }),
        await call('PUT', `/sandboxes/${id}/paused-retention`, { pausedRetentionSeconds: 600 }),
        await call('POST', `/sandboxes/${id}/connect`, {}),
      ];
      expect(replies.map(({ status }) => status)).to.eql([201, 204, 204, 201]);
      const [fork] = (await call('POST', `/sandboxes/${id}/fork`, {})).body;
      expect(fork.error?.code ?? 201).to.be.oneOf([201, 400]);
      const annotations = { [ANNOTATION.updateOutcome]: filler(7) };
      await edit(SANDBOXES, await sandboxById(id), { metadata: { annotations } });
      expect((await put(1)).status).to.equal(204);
    });
  });

  it('is refused as a size or an image that no pod can have', async () => {
    const amounts = ['1e3m', '1e300', '1e-300', '1E', '9999999', '0.0001', `1.${'0'.repeat(99)}`];
    const all = [
      ...amounts.map((amount) => ({ 'cpu-limit': amount })),
      ...['512m', '1e300', '8Ei', '1Ki'].map((amount) => ({ 'memory-request': amount })),
      ...['a:b:c', 'Capital', 'a//b', 'a@b'].map((image) => ({ image })),
    ];
    for (const keys of all) {
      const { status } = await create({ metadata: extensions(keys) });
      expect(status, JSON.stringify(keys)).to.equal(400);
    }
  });

  it('is refused as a size beyond a LimitRange, for a warm member and a new pod alike', async () => {
    const namespace = await createNamespace();
    const spec = { limits: [{ type: 'Container', max: { cpu: '2' } }] };
    await kube.create(LIMIT_RANGES, { metadata: { namespace, name: 'cap' }, spec });
    const container = { image: 'fine', resources };
    for (const replicas of [0, 1]) {
      const capped = await (await newBarePool(replicas, 'fine', { namespace, container })).full();
      await caughtUp(one);
      const { status, body } = await one.create(capped, { keys: { 'cpu-limit': 3 } });
      expect(body.message).to.include('maximum cpu usage');
      expect(status).to.equal(400);
    }
  });

  describe('with a few faults in its path, query, headers and body @long', () => {
    const ids = {};
    const webhook = {
      name: 'a',
      url: 'https://one.test/a?b',
      enabled: false,
      events: ['sandbox.lifecycle.killed'],
      signatureSecret: 'a',
    };
    const network = {
      allowOut: ['*.a.test', '10.0.0.0/8'],
      denyOut: ['0.0.0.0/0'],
      rules: rulesOf(0),
    };
    const quota = quotaOf({ 'sandbox.count all': 1 });
    const period = { start: '2030-01-01T00:00:00Z', end: '2031-01-01T00:00:00+01:00' };
    const securityRules = [{ name: 'a', match: [{ domains: ['a.test'] }], actions: { block: {} } }];
    const newSandbox = (fields) => ({
      headers: { 'idempotency-key': 'a' },
      body: { templateID: pool.name, ...fields },
    });

    /** Good requests by route, for the kind of thing that its path names. Other routes get `{}`. */
    const samples = () => ({
      'POST /sandboxes': [
        newSandbox({
          timeout: 60,
          secure: true,
          envVars: { A: 'b' },
          metadata: { 'a.test/b': 'c' },
        }),
        newSandbox({ network: { ...network, maskRequestHost: 'a:${PORT}' } }),
        newSandbox({ autoPause: true, autoResume: { enabled: true }, pausedRetentionSeconds: 600 }),
        newSandbox({ volumeMounts: [{ name: 'a', path: '/a' }] }),
      ],
      'POST /v2/sandboxes': [
        { 'label:a': 'b', 'sandbar.dev/idle-timeout': '10m', [ANNOTATION.agentName]: 'a' },
        extensions({ 'cpu-limit': '1500m', 'cpu-request': '2e-2', image: 'a.test/b:c' }),
        extensions({ 'memory-limit': '2Gi', 'memory-request': '128e6', 'never-timeout': true }),
        extensions({ 'reserve-failed-sandbox-for': '1h', 'reserve-paused-sandbox-duration': '1h' }),
        extensions({ 'security-rules': JSON.stringify(securityRules) }),
        extensions({ 'csi-volume-name': 'a', 'csi-mount-point': '/a', 'csi-subpath': 'b' }),
      ]
        .map((metadata) => newSandbox({ metadata }))
        .concat(
          newSandbox({
            templateID: 'saved',
            metadata: extensions({ 'sandbox-generate-name': 'a-' }),
          }),
        ),
      'GET /v2/sandboxes': [
        {
          query: {
            metadata: 'a=b',
            state: 'paused',
            limit: '5',
            nextToken: '1_a',
            startedAfter: period.start,
          },
        },
      ],
      'GET /sandboxes/metrics': [{ query: { sandbox_ids: 'a,b' } }],
      'GET /v2/sandboxes/:id/logs': [{ query: { cursor: '1', limit: '5', search: 'a' } }],
      'POST /sandboxes/:id/connect': [{ body: { timeout: 600, memory: true } }],
      'POST /sandboxes/:id/pause': [
        { body: { memory: true }, headers: { 'x-e2b-kruise-reserve-paused-sandbox-for': '100h' } },
      ],
      'PUT /sandboxes/:id/paused-retention': [{ body: { pausedRetentionSeconds: 600 } }],
      'POST /sandboxes/:id/timeout': [{ body: { timeout: 600 } }],
      'POST /sandboxes/:id/refreshes': [{ body: { duration: 600 } }],
      'PUT /sandboxes/:id/network': [{ body: network }],
      'POST /sandboxes/:id/snapshots': [
        { body: { name: 'a.b:c' }, headers: { 'x-e2b-kruise-snapshot-ttl': '.5h1.m' } },
        { body: {}, headers: { 'x-e2b-kruise-snapshot-ttl': '.5s'.repeat(21) } },
      ],
      'POST /sandboxes/:id/fork': [{ body: { count: 1, timeout: 60 } }],
      'GET /snapshots': [{ query: { name: 'a:b', sandboxID: 'a', limit: '5' } }],
      'POST /secrets': [{ body: { name: 'a', value: 'b', metadata: { c: 'd' } } }],
      'POST /secrets/:id': [{ body: { value: 'b', metadata: { c: 'd' } } }],
      'GET /events/sandboxes': [
        { query: { offset: '1', types: webhook.events[0], orderAsc: 'true' } },
      ],
      'POST /events/webhooks': [{ body: webhook }],
      'PATCH /events/webhooks/:id': [{ body: webhook }],
      'GET /events/webhooks/:id/deliveries': [{ query: { ...period, cursor: '1' } }],
      'GET /events/webhooks/:id/stats': [{ query: period }],
      'POST /volumes': [{ body: { name: 'b' } }],
      'POST /api-keys': [{ body: { name: 'a', teamName: place.namespace } }],
      'GET /api-keys': [{ query: { teamName: place.namespace } }],
      'PATCH /api-keys/:id': [{ body: { name: 'a', quota } }],
      'POST /api-keys/:id/rotate': [{ body: { overlapSeconds: 60 } }],
      'POST /v3/templates': [{ body: { name: 'a_b:c', tags: ['d'], cpuCount: 1, memoryMB: 512 } }],
      'POST /v2/templates/:id/builds/:build': [
        { body: { fromTemplate: 'a:b', steps: [{ type: 'RUN', args: ['a'] }] } },
      ],
      'POST /templates/tags': [{ body: { target: 'a:b', tags: ['c'] } }],
      'DELETE /templates/tags': [{ body: { name: 'a', tags: ['c'] } }],
      'GET /templates/:id/tags/groups': [
        { query: { sort: 'name_asc', tagsCursor: 'name_asc|2030-01-01|a' } },
      ],
      'GET /templates/:id/builds': [{ query: { statuses: 'ready', tags: 'a', limit: 1 } }],
      'PUT /template-uploads': [{ query: { ticket: 'a.b.c' } }],
    });

    before(async () => {
      ids.sandboxes = (await create({ timeout: 3600 })).body.sandboxID;
      await call('POST', `/sandboxes/${ids.sandboxes}/snapshots`, { name: 'saved' });
      ids.secrets = (await call('POST', '/secrets', { name: 'kept', value: 'a' })).body.secretID;
      ids.webhooks = (await call('POST', '/events/webhooks', webhook)).body.id;
      ids['api-keys'] = (await one.newKey(place.namespace)).id;
    });

    const routes = () =>
      Object.values(routersOf(one.server.api))
        .flat()
        .flatMap(({ stack }) => stack)
        .flatMap(({ methods, path }) =>
          methods.filter((method) => method !== 'HEAD').map((method) => `${method} ${path}`),
        );

    /** Only what is real can be damaged, and a delete must leave it for the others. */
    function paramsOf(route) {
      const kind = /([\w-]+)\/:id/.exec(route)?.[1];
      const id = (!route.startsWith('DELETE') && ids[kind]) || 'a-1';
      return kind && { id, build: crypto.randomUUID(), hash: 'not-hex', tag: 'default' };
    }

    const asText = (value) => (typeof value === 'string' ? value : (JSON.stringify(value) ?? ''));
    const encoded = (value) => encodeURIComponent(asText(value).toWellFormed().slice(0, 300));
    const entriesOf = (value) => Object.entries(typeof value === 'object' ? (value ?? {}) : {});

    function send(route, { params, query, headers, body }) {
      const [method, pattern] = route.split(' ');
      const path = pattern.replace(/:(\w+)/g, (_, name) => encoded(params?.[name]));
      const search = entriesOf(query).map((pair) => pair.map(encoded).join('='));
      const fields = entriesOf(headers).map(([name, value]) => [
        name.replace(/[^\w-]/g, '_').slice(0, 99) || '_',
        name === 'idempotency-key'
          ? crypto.randomUUID()
          : asText(value)
              .replace(/[^ -~]/g, 'µ')
              .slice(0, 300),
      ]);
      const given = method === 'GET' ? undefined : body;
      return call(method, `${path}?${search.join('&')}`, given, Object.fromEntries(fields));
    }

    it('gets no 5xx, but for a feature that Sandbar lacks, and so waits out no deadline', async function () {
      this.timeout(60_000 + FUZZ.numRuns * 2000);
      const good = samples();
      expect(routes()).to.include.members(Object.keys(good));
      const failures = [];
      for (const route of new Set(routes())) {
        const params = paramsOf(route);
        const all = (good[route] ?? [{}]).map((sample) => ({
          ...sample,
          ...(params && { params }),
        }));
        const numRuns = Math.ceil(FUZZ.numRuns * (good[route] ? all.length / 4 : 1 / 12));
        for (const request of [
          ...all,
          ...fc.sample(damagedJson(all, 2 * KiB), { ...FUZZ, numRuns }),
        ]) {
          const { status, body } = await send(route, request);
          const codes =
            route.endsWith('/fork') && status === 201
              ? body.map(({ error }) => error?.code)
              : [status];
          if (codes.some((code) => code >= 500 && code !== 501)) {
            failures.push(`${route} ${brief(request)}: ${brief(body)}`);
          }
          if (status === 201 && body.sandboxID && body.sandboxID !== ids.sandboxes) {
            await call('DELETE', `/sandboxes/${body.sandboxID}`);
          }
        }
        // A route may have paused the sandbox, or set its timeout to nothing.
        if (!route.includes('/sandboxes/:id')) continue;
        await until(async () => {
          const { status } = await call('POST', `/sandboxes/${ids.sandboxes}/connect`, {});
          if (status === 404) ids.sandboxes = (await create({ timeout: 3600 })).body.sandboxID;
          return status < 300;
        });
      }
      expect(failures).to.eql([]);
    });
  });
});
