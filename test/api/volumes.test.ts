import { randomBytes, randomInt } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect } from 'chai';
import { AuthenticationError, Volume } from 'e2b';
import { PORTS } from '../../crds/ports.ts';
import { apiKeyIn, volumeToken } from '../../services/domain/volume.ts';
import { whileHeld } from '../../services/manager/volumes/volumes.ts';
import { DAY_MS } from '../../services/platform/duration.ts';
import {
  NAMESPACES,
  PODS,
  SECRETS,
  VOLUME_CLAIMS,
} from '../../services/platform/kube/resources.ts';
import { createVolumeServer } from '../../services/volume-server/server.ts';
import { createNamespace, edit, kube } from '../support/cluster.ts';
import { rejection, until } from '../support/until.ts';
import { aManager, KEY, twoManagers } from './managers.ts';
import { newSystem, volumeSettings } from './system.ts';

describe('volumes', () => {
  const [one, two] = twoManagers(async () => ({
    ...(await newSystem()),
    VOLUMES: volumeSettings({ maxPerTeam: 3 }),
  }));
  const via = (manager, apiKey = KEY) => ({ apiUrl: manager.url, apiKey });
  const create = (name, key = KEY, manager = one) =>
    manager.call('POST', '/volumes', { key, body: { name } });
  const destroy = (volume) => Volume.destroy(volume.volumeId, via(two));
  const serverKey = ({ volumeId }) => `${one.env.SYSTEM_NAMESPACE}/sandbar-volume-${volumeId}`;
  const serverOf = (volume) => until(() => kube.get(PODS, serverKey(volume)));
  const cleanUps = [];
  afterEach(async () => {
    for (const cleanUp of cleanUps.splice(0)) await cleanUp();
    await Promise.all((await Volume.list(via(one))).map(destroy));
  });

  /** Plays the kubelet for the pod that the manager makes, in a namespace that enforces `baseline`. */
  async function runServer(volume, root) {
    const pod = await serverOf(volume);
    const { name } = pod.spec.containers[0].env.at(-1).valueFrom.secretKeyRef;
    const key = atob((await kube.get(SECRETS, `${pod.metadata.namespace}/${name}`)).data.key);
    const podIP = `127.63.${randomInt(256)}.${randomInt(1, 255)}`;
    const server = createVolumeServer({ root, bytes: 2 ** 30 }, key, 60_000);
    await once(server.listen(PORTS.volumeServer.content, podIP), 'listening');
    cleanUps.push(() => server.close());
    await kube.setStatus(PODS, pod, { ...pod.status, phase: 'Running', podIP });
    return async () => {
      server.close();
      await kube.setStatus(PODS, await serverOf(volume), { phase: 'Succeeded' });
    };
  }

  it("are their whole team's, by names that are unique within it", async () => {
    const team = await createNamespace();
    const owner = await one.newKey(team);
    const teammate = await one.newKey(team);
    const made = await create('My_data-1', owner.key);
    const { volumeId, name } = await Volume.connect(made.body.volumeID, via(two, teammate.key));
    expect(made.body).to.include({ volumeID: volumeId, name, domain: 'one.test' });
    expect((await create(name, teammate.key, two)).body.message).to.include('already exists');
    const body = { templateID: 'any', volumeMounts: [{ name, path: '/data' }] };
    const theirs = await one.call('POST', '/sandboxes', { body });
    expect(theirs.body).to.include({ code: 400, message: `There is no volume '${name}'` });
    expect((await create(name)).status).to.equal(201);
    for (const bad of ['', 'a/b', 'a\n', 'n'.repeat(129)])
      expect((await create(bad)).status).to.equal(400);

    const many = await Promise.all([...'abcd'].map((each) => create(each, owner.key)));
    expect(many.map(({ status }) => status)).to.include(429);
    expect(await Volume.list(via(two, owner.key))).to.have.length.within(1, 3);
  });

  it('have tokens that open one volume, outlast a new master key, and die with it', async () => {
    const [volume, other] = await Promise.all(
      ['a', 'b'].map((name) => Volume.create(name, via(one))),
    );
    const refusal = (manager, token) =>
      manager.call('GET', `/volumecontent/${volume.volumeId}/dir?path=/`, {
        headers: { authorization: `Bearer ${token}` },
      });
    for (const token of ['', KEY, other.token]) {
      expect((await refusal(one, token)).body).to.include({ code: 'unauthorized' });
    }

    const master = { metadata: { namespace: one.env.SYSTEM_NAMESPACE, name: 'master' } };
    await edit(SECRETS, master, { stringData: { v2: '\x02'.repeat(32) } });
    const rotated = await aManager(one.env);
    cleanUps.push(rotated.stop);
    expect((await Volume.connect(volume.volumeId, via(rotated))).token).to.match(/^2\./);

    expect([await destroy(volume), await destroy(volume)]).to.eql([true, false]);
    expect((await Volume.create('a', via(rotated))).volumeId).not.to.equal(volume.volumeId);
    const dead = await rejection(volume.list('/', via(rotated)));
    expect(dead).to.be.instanceOf(AuthenticationError);
    expect(dead.message).to.include('was deleted');
  });

  it('have tokens that expire, and that end when their key is rotated or deleted', async () => {
    const team = await createNamespace();
    const first = await one.newKey(team);
    const second = await one.newKey(team);
    const { volumeID, token } = (await create('a', first.key)).body;
    const other = (await Volume.connect(volumeID, via(two, second.key))).token;
    const { keyring } = one.deps;
    const inDays = (days) => apiKeyIn(keyring, volumeID, token, Date.now() + days * DAY_MS);
    expect([inDays(29), inDays(30)]).to.eql([first.key, undefined]);

    // With the volume gone, a token that passes is told so, and needs no server.
    await Volume.destroy(volumeID, via(two, first.key));
    const answer = async (given) => {
      const headers = { authorization: `Bearer ${given}` };
      return (await two.call('GET', `/volumecontent/${volumeID}/usage`, { headers })).body.message;
    };
    expect(await answer(volumeToken(keyring, volumeID, first.key, Date.now()))).to.include(
      'expired',
    );
    await one.call('POST', `/api-keys/${first.id}/rotate`, { body: {} });
    await until(async () => (await answer(token)).includes('deleted or rotated'));
    expect(await answer(other)).to.include('volume was deleted');
    await one.call('DELETE', `/api-keys/${second.id}`);
    await until(async () => (await answer(other)).includes('deleted or rotated'));
  });

  it("do not pass to the next team of their team's name, unless an operator hands them over @long", async () => {
    const name = await createNamespace();
    const { volumeID } = (await create('data', (await one.newKey(name)).key)).body;
    const claim = await one.server.api.volumes.withId(volumeID);
    const old = await kube.get(NAMESPACES, `/${name}`);
    await kube.delete(NAMESPACES, old, { evenIfChanged: true });
    await until(async () => !(await kube.get(NAMESPACES, `/${name}`)));
    const { metadata } = await kube.create(NAMESPACES, { metadata: { name } });

    const { key } = await one.newKey(name);
    expect(await Volume.list(via(two, key))).to.eql([]);
    expect((await two.call('GET', `/volumes/${volumeID}`, { key })).status).to.equal(404);
    const own = await Volume.create('data', via(two, key));
    await Volume.destroy(own.volumeId, via(two, key));

    const labels = { 'sandbar.dev/volume-team-uid': metadata.uid };
    await edit(VOLUME_CLAIMS, claim, { metadata: { labels } });
    expect(await Volume.list(via(two, key))).to.eql([{ volumeId: volumeID, name: 'data' }]);
    expect((await create('data', key)).body.message).to.include('already exists');
  });

  it('get a server when their files are asked for, and another after that has left', async () => {
    const root = mkdtempSync(join(tmpdir(), 'volume-'));
    cleanUps.push(() => rmSync(root, { recursive: true }));
    const volume = await Volume.create('served', via(one));
    const data = randomBytes(4 * 2 ** 20);
    const write = () => volume.writeFile('/data', new Blob([data]).stream(), via(two));
    const [written, leave] = await Promise.all([write(), runServer(volume, root)]);
    expect(written.size).to.equal(data.length);
    expect(statSync(root).mode & 0o777).to.equal(0o777);
    expect((await rejection(write())).message).to.include('exists already');

    await leave();
    await until(
      async () => (
        await one.server.api.volumes.servers.sweep(),
        !(await kube.get(PODS, serverKey(volume)))
      ),
    );
    const [read] = await Promise.all([
      volume.readFile('/data', { ...via(one), format: 'bytes' }),
      runServer(volume, root),
    ]);
    expect(data.equals(read)).to.equal(true);
  });

  it('name the cause when their server fails', async () => {
    const volume = await Volume.create('broken', via(one));
    const failure = rejection(volume.list('/', via(one)));
    await kube.setStatus(PODS, await serverOf(volume), {
      phase: 'Failed',
      message: 'Out of memory',
    });
    expect((await failure).message).to.include('did not start: Out of memory');
  });

  it('are either deleted or given to a create that races with that, never both', async () => {
    const { volumes } = one.server.api;
    const volume = await Volume.create('raced', via(one));
    const claim = await volumes.withId(volume.volumeId);

    // The hold arrives after the delete has found the volume unused.
    const { sandboxes } = one.deps;
    let release, held;
    sandboxes.search = async (scope) => {
      delete sandboxes.search;
      await new Promise((begun) => {
        held = whileHeld(
          volumes.claims,
          claim,
          () => new Promise((done) => begun((release = done))),
        );
      });
      return sandboxes.search(scope);
    };
    const refused = await rejection(Volume.destroy(volume.volumeId, via(one)));
    expect(refused.message).to.include('in use by a sandbox that is being created');
    release();
    await held;

    expect(await destroy(volume)).to.equal(true);
    const late = () => rejection(whileHeld(volumes.claims, claim, async () => {}));
    expect((await late()).message).to.include('was deleted');
    await create('raced');
    expect((await late()).message).to.include('was deleted');
  });
});
