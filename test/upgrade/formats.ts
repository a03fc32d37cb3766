// One of each stored format. `store` runs against the release, and the function that it returns after the upgrade.
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect } from 'chai';
import { ALL_TRAFFIC, RateLimitError, Sandbox, Secret, Template, Volume } from 'e2b';
import { createRemoteJWKSet, jwtVerify } from 'jose';
import { createConnection } from 'mysql2/promise';
import { KINDS } from '../../crds/index.ts';
import { API_VERSION } from '../../crds/kind.ts';
import { ANNOTATION, LABEL } from '../../crds/labels.ts';
import { onNode } from '../../infra/local/index.ts';
import { CHECKPOINTS, COMMITS, SANDBOXES } from '../../services/domain/kinds.ts';
import { traceOf } from '../../services/domain/trace-annotation.ts';
import { MysqlKeyStore } from '../../services/manager/keys/mysql-store.ts';
import { CONFIG_MAPS, keyOf, SECRETS } from '../../services/platform/kube/resources.ts';
import { PASSWORD } from '../api/servers.ts';
import { baseImage, testImage } from '../e2e/images.ts';
import { changePolicy, policyOn, reachable } from '../e2e/network-rig.ts';
import { SYSTEM } from '../e2e/rollout.ts';
import { handleOf, sh } from '../e2e/shell.ts';
import { api, extensions } from '../support/api.ts';
import { createNamespace, edit, kube, podOf, sandboxById } from '../support/cluster.ts';
import { resourceOf } from '../support/examples.ts';
import { mounting } from '../support/mounts.ts';
import { ready, templateOf, when } from '../support/sandboxes.ts';
import { rejection, until } from '../support/until.ts';
import { fromRelease } from './release.ts';

const LONG = { timeoutMs: 3_600_000, requestTimeoutMs: 120_000 };
const create = (options = {}, template = 'base') =>
  Sandbox.create(template, { ...LONG, ...options });
const connect = ({ sandboxId }, options = {}) =>
  Sandbox.connect(sandboxId, { ...LONG, ...options });

const WRITE_FILES = `cd /home/user; head -c 3000000 /dev/urandom >random; ln random linked; ln -s random symlink
  chown 7:8 random; chmod 4750 random; mkdir -p deep/er; echo text >'deep/er/a b'; rm /etc/issue`;
const DESCRIBE_FILES = `cd /home/user; stat -c '%N %u:%g %a %h' random linked symlink
  sha256sum random deep/er/*; ls /etc/issue*`;

async function withFiles(sandbox) {
  await sh(sandbox, WRITE_FILES);
  const files = await sh(sandbox, DESCRIBE_FILES);
  return async (opened) => expect(await sh(opened, DESCRIBE_FILES)).to.equal(files);
}

async function withProcess(sandbox) {
  const { pid } = await sandbox.commands.run('sleep 9999', { background: true, timeoutMs: 0 });
  return async (opened) => {
    expect((await opened.commands.list()).map((each) => each.pid)).to.include(pid);
  };
}

async function hibernated(sandbox) {
  await sandbox.pause({ keepMemory: false });
  await until(async () => !(await podOf(sandbox.sandboxId)));
  return sandbox;
}

const SELECTOR = { selector: { matchLabels: { app: 'none' } } };

/** `formats` are rows of the table "Stored formats" in the release's docs/architecture.md. */
export const STORED = {
  'a running sandbox': {
    formats: ["A claim's record", 'What a pod was given', 'Master keys', "A node's volumes"],
    async store() {
      const sandbox = await create({ envs: { A: 'sealed' }, metadata: { job: '42' } });
      const hasFiles = await withFiles(sandbox);
      const hasProcess = await withProcess(sandbox);
      const pod = await podOf(sandbox.sandboxId);
      return async () => {
        // The handle from before, with the token that the release gave.
        await hasProcess(sandbox);
        expect((await sandbox.getInfo()).metadata).to.include({ job: '42' });
        expect((await podOf(sandbox.sandboxId)).metadata.uid).to.equal(pod.metadata.uid);
        const woken = await connect(await hibernated(sandbox));
        await hasFiles(woken);
        expect(await sh(woken, 'echo $A')).to.equal('sealed');
      };
    },
  },

  'a frozen sandbox': {
    formats: ['A freeze'],
    async store() {
      const sandbox = await create();
      const hasProcess = await withProcess(sandbox);
      await sandbox.pause();
      return async () => hasProcess(await connect(sandbox));
    },
  },

  'a hibernated sandbox': {
    formats: ['A saved state'],
    async store() {
      const sandbox = await create();
      const hasFiles = await withFiles(sandbox);
      await hibernated(sandbox);
      return async () => hasFiles(await connect(sandbox));
    },
  },

  'a snapshot and its clone, with a mount': {
    formats: ["A snapshot's record", "A sandbox's mounts", "A restored image's base"],
    async store({ newFolder }) {
      const { name, path } = await newFolder();
      await onNode(['sh', '-ec', `mkdir -m 777 ${path}; echo mounted >${path}/note`]);
      const metadata = mounting({ pvName: name, mountPath: '/data' });
      const source = await create({ envs: { A: 'sealed' }, metadata });
      const hasFiles = await withFiles(source);
      const { snapshotId } = await source.createSnapshot({ name: 'kept' });
      await source.kill();
      const clone = await create({}, snapshotId);
      return async () => {
        const [fork] = await clone.fork(LONG);
        for (const each of [clone, fork, await create({}, snapshotId)]) {
          await hasFiles(each);
          expect(await sh(each, 'echo $A $(cat /data/note)')).to.equal('sealed mounted');
          await each.kill();
        }
      };
    },
  },

  "a create's idempotency key": {
    formats: ['Idempotency keys'],
    async store() {
      const call = {
        body: { templateID: 'base', timeout: 3600 },
        headers: { 'idempotency-key': 'once' },
      };
      const first = await api('POST', '/v2/sandboxes', call);
      expect(first.status).to.equal(201);
      return async () => expect((await api('POST', '/v2/sandboxes', call)).body).to.eql(first.body);
    },
  },

  'network rules, and a secret that they add': {
    formats: ["A caller's network rules", "A caller's secret"],
    async store({ hosts }) {
      const host = await hosts.name('api');
      await Secret.create('token', 'open-sesame');
      const headers = { Authorization: 'Bearer ${e2b.secrets.token}' };
      const rules = { [host]: [{ transform: { headers } }] };
      const sandbox = await create({
        network: { denyOut: [ALL_TRAFFIC], allowOut: [host], rules },
      });
      return async () => {
        const urls = [`https://${host}/upgraded`, `http://${hosts.addresses[1]}`];
        expect(await reachable(sandbox, urls)).to.eql([urls[0]]);
        const request = hosts.requests.find(({ url }) => url === '/upgraded');
        expect(request.headers.authorization).to.equal('Bearer open-sesame');
      };
    },
  },

  'a TrafficPolicy, and isolation': {
    formats: ['A TrafficPolicy in force', "Isolation's inputs"],
    async store({ hosts }) {
      const only = (address) => ({
        egress: { rules: [{ action: 'allow', to: [{ cidr: `${address}/32` }] }] },
      });
      const [first, second] = hosts.addresses;
      const urls = [`tcp://${first}`, `tcp://${second}`];
      const sandbox = await create();
      const policy = await policyOn(await sandboxById(sandbox.sandboxId), only(first));
      return async () => {
        expect(await reachable(sandbox, urls)).to.eql([urls[0]]);
        await changePolicy(policy, only(second));
        expect(await reachable(sandbox, urls)).to.eql([urls[1]]);
        await kube.delete(resourceOf(policy), policy, { evenIfChanged: true });
        const { hostIP } = (await podOf(sandbox.sandboxId)).status;
        const kubelet = `tcp://${hostIP}:10250`;
        await until(async () => expect(await reachable(sandbox, [...urls, kubelet])).to.eql(urls));
      };
    },
  },

  "a team's key, with its events and its webhook": {
    formats: ["A team's key", 'Lifecycle events', 'A webhook and its deliveries'],
    async store({ hosts }) {
      const quota = { limits: [{ dimension: 'sandbox.count', scope: 'all', limit: 1 }] };
      const body = { name: 'kept', teamName: 'default', quota };
      const { key } = (await api('POST', '/api-keys', { body })).body;
      const hook = {
        name: 'kept',
        url: `http://${hosts.addresses[2]}/hook`,
        events: ['sandbox.lifecycle.created', 'sandbox.lifecycle.killed'],
        signatureSecret: 'secret',
      };
      const { id } = (await api('POST', '/events/webhooks', { key, body: hook })).body;
      const sandbox = await create({ apiKey: key });
      const get = async (path) => (await api('GET', path, { key })).body;
      const deliveries = async () => (await get(`/events/webhooks/${id}/deliveries`)).data;
      const [delivery] = await until(async () => (await deliveries()).length > 0 && deliveries());
      const [event] = await get('/events/sandboxes');
      return async () => {
        expect(await rejection(create({ apiKey: key }))).to.be.instanceOf(RateLimitError);
        await sandbox.kill();
        await until(async () => (await deliveries()).length === 2);
        expect((await deliveries())[1]).to.eql(delivery);
        const [killed, ...earlier] = await get('/events/sandboxes');
        expect(killed.type).to.equal('sandbox.lifecycle.killed');
        expect(earlier).to.eql([event]);
      };
    },
  },

  'signed tokens': {
    formats: ['A signing key'],
    async store() {
      const sandbox = await create({ metadata: { [ANNOTATION.jwtAuth]: 'true' } });
      const identity = await sh(sandbox, 'cat "$SANDBAR_IDENTITY_TOKEN_FILE"');
      return async () => {
        const jwks = createRemoteJWKSet(new URL('/.well-known/jwks.json', process.env.E2B_API_URL));
        const { payload } = await jwtVerify(identity, jwks);
        expect(payload.sandbar.sandboxId).to.equal(sandbox.sandboxId);
        // This handle shows the gateway the traffic token from before.
        expect(await sh(sandbox, 'echo in')).to.equal('in');
      };
    },
  },

  'a volume': {
    formats: ['An E2B volume'],
    async store() {
      const volume = await Volume.create('kept');
      await volume.writeFile('/note', 'on a volume');
      return async () => {
        const again = await Volume.connect(volume.volumeId);
        expect(await again.readFile('/note')).to.equal('on a volume');
        const sandbox = await create({ volumeMounts: { '/data': 'kept' } });
        expect(await sh(sandbox, 'cat /data/note')).to.equal('on a volume');
      };
    },
  },

  'a built template': {
    formats: [
      'A build and its log',
      "A built template's tag",
      "A built template's user, workdir and start",
      'A cached step',
      "A `COPY`'s archive",
    ],
    async store() {
      const folder = await mkdtemp(join(tmpdir(), 'sandbar-upgrade-'));
      await writeFile(join(folder, 'note'), 'copied');
      const template = Template({ fileContextPath: folder })
        .fromBaseImage()
        .setUser('web')
        .setWorkdir('/srv')
        .copy('note', 'note')
        .runCmd('echo ran >/tmp/ran')
        .setStartCmd('echo started >/tmp/started; sleep infinity', 'test -e /tmp/started');
      const { steps } = JSON.parse(await Template.toJSON(template));
      const { filesHash } = steps.find(({ type }) => type === 'COPY');
      const { templateId, buildId } = await Template.build(template, 'built:v1');
      await rm(folder, { recursive: true });
      const get = async (path) => (await api('GET', `/templates/${templateId}/${path}`)).body;
      const status = await get(`builds/${buildId}/status`);
      const cached = () => kube.list(CHECKPOINTS, { labelSelector: LABEL.buildCache });
      const saved = (await cached()).items.map((each) => each.status.checkpointId);
      expect(saved).not.to.eql([]);
      return async () => {
        expect(await get(`builds/${buildId}/status`)).to.eql(status);
        expect((await get(`files/${filesHash}`)).present).to.equal(true);
        expect((await cached()).items.map((each) => each.status.checkpointId)).to.include.members(
          saved,
        );
        const sandbox = await create({}, 'built:v1');
        const look = 'echo $(whoami) $PWD $(cat note; echo; cat /tmp/ran /tmp/started)';
        expect((await sandbox.commands.run(look)).stdout).to.equal('web /srv copied ran started\n');
      };
    },
  },

  'a template from a private registry': {
    formats: ["A registry's login", "A private repository's name"],
    async store({ registry }) {
      const namespace = await createNamespace();
      const runtimes = [{ name: 'agent-runtime' }];
      const spec = { runtimes, template: templateOf({ image: await testImage('busybox') }) };
      await ready(
        await kube.create(SANDBOXES, { metadata: { namespace, name: 'original' }, spec }),
      );
      await kube.create(SECRETS, {
        metadata: { namespace, name: 'sandbar-registry' },
        type: 'kubernetes.io/dockerconfigjson',
        stringData: { '.dockerconfigjson': registry.auth },
      });
      const commit = await kube.create(COMMITS, {
        metadata: { namespace, name: 'push' },
        spec: {
          podName: 'original',
          containerName: 'main',
          image: registry.pushName('team/app:v1'),
          registryAuth: { secrets: ['sandbar-registry'] },
        },
      });
      await when(commit, ({ phase }) => phase === 'Succeeded', COMMITS);
      const image = registry.pullName('team/app:v1');
      const login = { username: 'tester', password: 'open-sesame' };
      await Template.build(Template().fromImage(image, login), 'private');
      return async () => {
        expect(await sh(await create({}, 'private'), 'echo $FROM_IMAGE')).to.equal('yes');
        const { message } = await rejection(create({ metadata: extensions({ image }) }));
        expect(message).to.match(/401|authoriz|credentials/i);
      };
    },
  },

  'an object of each kind': {
    formats: ['Our custom resources', "A create's trace"],
    async store() {
      const namespace = await createNamespace();
      const runtimes = [{ name: 'agent-runtime' }];
      const template = templateOf({ image: await baseImage() });
      const rules = [{ name: 'all', match: [{ domains: ['*'] }], actions: { block: {} } }];
      const egress = { rules: [{ action: 'reject', to: [{ cidr: '203.0.113.0/24' }] }] };
      const make = (kind, name, spec, annotations = {}) => {
        const metadata = { name, annotations, ...(!kind.startsWith('Global') && { namespace }) };
        return kube.create(resourceOf({ apiVersion: API_VERSION, kind }), { metadata, spec });
      };
      const traceId = 'a'.repeat(32);
      // Tracing is off here, so the release's code is asked for what it would have written.
      const { formatTraceparent } = await fromRelease('services/lib/service/request.ts');
      const traceparent = formatTraceparent({ traceId, spanId: 'b'.repeat(16), traceFlags: 1 });
      const trace = { [ANNOTATION.traceContext]: traceparent };
      const sandbox = await ready(await make('Sandbox', 'plain', { runtimes, template }, trace));
      const hasFiles = await withFiles(handleOf(sandbox));
      const checkpoint = await make('Checkpoint', 'saved', { sandboxName: 'plain' });
      await when(checkpoint, ({ phase }) => phase === 'Succeeded', CHECKPOINTS);
      const commit = { podName: 'none', containerName: 'main', image: 'localhost/none:1' };
      const scaleTargetRef = { kind: 'SandboxSet', name: 'pool' };
      const cronPolicies = [{ name: 'yearly', schedule: '0 0 29 2 *', targetReplicas: 1 }];
      const made = [
        sandbox,
        checkpoint,
        await make('SandboxTemplate', 'template', { runtimes, template }),
        await make('SandboxSet', 'pool', { replicas: 0, templateRef: { name: 'template' } }),
        await make('PoolAutoscaler', 'pool', { scaleTargetRef, maxReplicas: 1, cronPolicies }),
        await make('SandboxClaim', 'claim', { templateName: 'pool', ttlAfterCompleted: '24h' }),
        await make('SandboxUpdateOps', 'update', {
          ...SELECTOR,
          patch: { metadata: { labels: { a: 'b' } } },
        }),
        await make('Commit', 'commit', commit),
        await make('TrafficPolicy', 'policy', { ...SELECTOR, egress }),
        await make('GlobalTrafficPolicy', 'policy', { ...SELECTOR, egress }),
        await make('SecurityProfile', 'profile', { ...SELECTOR, rules }),
        await make('GlobalSecurityProfile', 'profile', { ...SELECTOR, rules }),
      ];
      expect(made.map(({ kind }) => kind)).to.have.members(KINDS.map(({ kind }) => kind));
      return async () => {
        for (const object of made) {
          // A write shows that the new schemas and webhooks take it too.
          const metadata = { annotations: { upgraded: 'true' } };
          const { spec } = await edit(resourceOf(object), object, { metadata });
          expect(spec, object.kind).to.deep.include(object.spec);
        }
        expect(traceOf(await kube.get(SANDBOXES, keyOf(sandbox))).traceId).to.equal(traceId);
        const restoreFrom = { [ANNOTATION.restoreFrom]: 'saved' };
        const copy = await make('Sandbox', 'copy', { runtimes, template }, restoreFrom);
        await hasFiles(handleOf(await ready(copy)));
      };
    },
  },

  "the install's record": {
    formats: ['What `sandbar up` applied'],
    async store() {
      // An object that only the release installed, which the upgrade must find there and remove.
      const record = await kube.get(CONFIG_MAPS, `${SYSTEM}/sandbar-install`);
      const metadata = { namespace: SYSTEM, name: 'only-in-the-release' };
      const old = await kube.create(CONFIG_MAPS, { metadata });
      const objects = [
        ...JSON.parse(record.data.objects),
        { apiVersion: 'v1', kind: 'ConfigMap', metadata },
      ];
      await kube.patch(CONFIG_MAPS, record, { data: { objects: JSON.stringify(objects) } });
      return async () => expect(await kube.get(CONFIG_MAPS, keyOf(old))).to.equal(undefined);
    },
  },

  // The embedded cluster has no MySQL, so each version's own code is run against one here.
  'a key in MySQL': {
    // Holds last for seconds, and nothing reads those in Redis any more.
    formats: ["A team's key", "A quota's holds"],
    async store({ mysql, signal }) {
      const login = { host: '127.0.0.1', port: mysql.port, user: 'sandbar', password: PASSWORD };
      const sql = await createConnection(login);
      await sql.query('CREATE DATABASE kept').finally(() => sql.end());
      const dsn = `sandbar:${PASSWORD}@tcp(127.0.0.1:${mysql.port})/kept`;
      const database = { dsn, pepper: 'pepper', adminSecret: 'admin' };
      const old = {
        ...(await fromRelease('services/manager/keys/key.ts')),
        ...(await fromRelease('services/manager/keys/keys.ts')),
        ...(await fromRelease('services/manager/keys/mysql-store.ts')),
      };
      const keys = new old.Keys(kube, await old.MysqlKeyStore.open(database, signal), 'admin');
      const { key, secret } = await keys.create(old.ADMIN_KEY, {
        name: 'kept',
        teamName: 'default',
      });
      return async () => {
        const store = await MysqlKeyStore.open(database, signal);
        expect(await store.authenticate(secret)).to.include({ id: key.id, name: 'kept' });
      };
    },
  },
};
