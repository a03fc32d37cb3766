import { once, setMaxListeners } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { expect } from 'chai';
import { SANDBOX_PODS } from '../../crds/labels.ts';
import { PORTS } from '../../crds/ports.ts';
import { SANDBOX_SETS, SANDBOXES } from '../../services/domain/kinds.ts';
import { startManager } from '../../services/manager/server.ts';
import { PODS } from '../../services/platform/kube/resources.ts';
import { api, extensions } from '../support/api.ts';
import { BUILD_SETTINGS } from '../support/builds.ts';
import { kube, temporaryPools } from '../support/cluster.ts';
import { STATE_LIMITS } from '../support/state-limits.ts';
import { until } from '../support/until.ts';
import { LaggingKube } from './hooks.ts';
import { KEY, newSystem } from './system.ts';

export { KEY };

/** Starts a manager with a client of its own. It runs until `stop` is called. */
export async function aManager(settings, client?) {
  const kube = client ?? (await LaggingKube.open());
  const running = new AbortController();
  setMaxListeners(0, running.signal);
  const env = {
    AUTH: true,
    ADMIN_KEY_SECRET: 'admin',
    ADMIN_KEY_ENTRY: 'apiKey',
    DOMAINS: ['one.test', 'two.test'],
    TLS: true,
    SANDBOX_ID_PREFIX: 'pre-',
    MAX_TIMEOUT_SECONDS: 3600,
    MAX_CLAIM_WORKERS: 10,
    MAX_CREATE_QPS: 200,
    MAX_REQUESTS: 5000,
    MAX_REQUESTS_PER_KEY: 1000,
    MAX_POOL_MEMBERS_PER_KEY: 5,
    EVENTS_KEEP_DAYS: 7,
    STATE_LIMITS,
    BUILDS: BUILD_SETTINGS,
    STORE_REGION: 'none',
    ...settings,
  };
  const server = await startManager(
    kube,
    env,
    { host: '127.0.0.1', port: 0 },
    running.signal,
  ).catch((error) => {
    running.abort();
    throw error;
  });
  const url = `http://127.0.0.1:${server.port}`;
  const call = (method, path, options) => api(method, path, { url, key: KEY, ...options });
  return {
    kube,
    server,
    url,
    call,
    env,
    deps: server.api,
    stop: () => server.drain(0).then(() => running.abort()),
    // Nothing runs on a simulated node, so by default there is no runtime to call.
    create(pool, { keys, metadata, ...fields } = {}, options = {}) {
      metadata = { ...extensions({ 'skip-init-runtime': true, ...keys }), ...metadata };
      const body = { templateID: pool.name, metadata, ...fields };
      return call('POST', '/v2/sandboxes', { body, ...options });
    },
    /** Has the admin make a key, whose limits are written like `{'sandbox.count all': 3}`. */
    async newKey(teamName, limits = {}) {
      const body = { name: 'test', teamName, quota: quotaOf(limits) };
      const made = await call('POST', '/api-keys', { body });
      expect(made.status, made.body.message).to.equal(201);
      return made.body;
    },
  };
}

export const quotaOf = (limits) => ({
  limits: Object.entries(limits).map(([name, limit]) => {
    const [dimension, scope] = name.split(' ');
    return { dimension, scope, limit };
  }),
});

/** Two replicas for the enclosing `describe`. */
export function twoManagers(settingsOf = () => newSystem()) {
  const managers = [{}, {}];
  before(async () => {
    const settings = await settingsOf();
    for (const manager of managers) Object.assign(manager, await aManager(settings));
  });
  afterEach(() => managers.forEach(({ kube }) => (kube.lagMs = 0)));
  after(() => Promise.all(managers.map((manager) => manager.stop?.())));
  return managers;
}

/** Waits until a manager's caches have all that the API server has now. */
export async function caughtUp({ deps }) {
  for (const [store, resource, scope] of [
    [deps.pools, SANDBOX_SETS],
    [deps.sandboxes, SANDBOXES],
    [deps.pods, PODS, { labelSelector: SANDBOX_PODS }],
  ]) {
    const { items } = await kube.list(resource, scope);
    const newest = Math.max(0, ...items.map(({ metadata }) => Number(metadata.resourceVersion)));
    await until(() => Number(store.resourceVersion) >= newest);
  }
}

/** Returns a function that makes a pool with no runtime, of an image that the simulated node knows. */
export function simulatedPools() {
  const newPool = temporaryPools();
  return (replicas, image = 'fine', options = {}) =>
    newPool({
      replicas,
      container: { image },
      ...options,
      spec: { runtimes: [], ...options.spec },
    });
}

/** Returns a function that stands in for a member's runtime, and collects its `/init` bodies. */
export function standInRuntimes() {
  const servers = [];
  afterEach(() => servers.splice(0).forEach((server) => server.close()));
  return async (member, status = 204) => {
    const inits = [];
    const server = createServer(async (request, response) => {
      inits.push(await json(request));
      response.writeHead(status).end();
    });
    servers.push(server);
    await once(server.listen(PORTS.sandbox.runtime, member.status.sandboxIp), 'listening');
    return inits;
  };
}
