import { createHash, randomBytes } from 'node:crypto';
import { expect } from 'chai';
import { Sandbox, Volume } from 'e2b';
import { NAMES } from '../../crds/names.ts';
import { PORTS } from '../../crds/ports.ts';
import { STORAGE_FOLDER } from '../../infra/local/addons/addons.ts';
import { onNode } from '../../infra/local/index.ts';
import { randomName } from '../../services/domain/sandbox/id.ts';
import { ALL_VOLUMES } from '../../services/domain/volume.ts';
import { PODS, VOLUME_CLAIMS } from '../../services/platform/kube/resources.ts';
import { edit, kube, temporaryPools } from '../support/cluster.ts';
import { rejection, until } from '../support/until.ts';
import { baseImage } from './images.ts';
import { sh } from './shell.ts';

describe('an E2B volume @long', () => {
  const newPool = temporaryPools();
  const run = async (sandbox, script) => (await sandbox.commands.run(script)).stdout.trim();
  const servers = async () =>
    (
      await kube.list(PODS, { labelSelector: `app.kubernetes.io/name=${NAMES.volumeServer}` })
    ).items.filter(({ metadata }) => metadata.name.endsWith(volume.volumeId));
  let pool, volume, first, second;

  before(async () => {
    pool = await newPool({ replicas: 2, container: { image: await baseImage() } });
    volume = await Volume.create(`Work_${randomName(6)}`);
    await Promise.all([pool.full(), volume.writeFile('/in/task', 'from the API', { force: true })]);
    [first, second] = await Promise.all([
      Sandbox.create(pool.name, { volumeMounts: { '/data': volume } }),
      Sandbox.create(pool.name, { volumeMounts: { '/home/user/shared': volume.name } }),
    ]);
    await pool.edit({ replicas: 0 });
  });

  it('keeps what one sandbox wrote, for another and for the API, after that one is gone', async () => {
    expect((await first.getInfo()).volumeMounts).to.eql([{ name: volume.name, path: '/data' }]);
    await run(
      first,
      'cp /data/in/task /data/answer && echo " and a sandbox" >>/data/answer && rm /data/in/task',
    );
    await first.kill();
    expect(await run(second, 'cat shared/answer')).to.equal('from the API and a sandbox');
    expect(await volume.readFile('/answer')).to.equal('from the API and a sandbox\n');
  });

  it('streams a large file both ways, with the owner and the mode that were asked', async () => {
    const data = randomBytes(32 * 2 ** 20);
    await volume.writeFile('/large', new Blob([data]).stream(), { uid: 7, gid: 8, mode: 0o604 });
    const sum = createHash('sha256').update(data).digest('hex');
    expect(await run(second, 'stat -c %u:%g:%a shared/large; sha256sum <shared/large')).to.equal(
      `7:8:604\n${sum}  -`,
    );
    expect(data.equals(await volume.readFile('/large', { format: 'bytes' }))).to.equal(true);
  });

  it("gives a sandbox no way to its server's own files, or to its port", async () => {
    await sh(
      second,
      'cd /home/user/shared; ln -s /proc/self/environ absolute; ln -s ../../etc up; mkfifo fifo',
    );
    for (const path of ['/absolute', '/up/passwd']) {
      expect((await rejection(volume.readFile(path))).message).to.include('not found');
    }
    expect((await rejection(volume.readFile('/fifo'))).message).to.include('not a regular file');
    const [{ status }] = await servers();
    const knock = `curl -sk -m 5 https://${status.podIP}:${PORTS.volumeServer.content}; echo $?`;
    expect(await run(second, knock), "curl's code for a refused connection").to.equal('7');
  });

  it('pauses a sandbox that fills it beyond its size, which goes on once files are removed', async () => {
    const { items } = await kube.list(VOLUME_CLAIMS, { labelSelector: ALL_VOLUMES });
    const claim = items.find(({ metadata }) => metadata.uid === volume.volumeId);
    const annotations = { 'sandbar.dev/volume-size': '40Mi' };
    await edit(VOLUME_CLAIMS, claim, { metadata: { annotations } });
    await run(second, 'sleep 600 >/dev/null 2>&1 & head -c 16M /dev/urandom >shared/more');
    await until(async () => (await second.getInfo()).state === 'paused');
    const { metadata } = await second.getInfo();
    expect(metadata).to.include({ 'sandbar.dev/pause-reason': 'volume_limit' });

    const full = 'holds at least 48';
    expect((await rejection(second.connect())).message).to.include(full);
    const another = Sandbox.create(pool.name, { volumeMounts: { '/data': volume } });
    expect((await rejection(another)).message).to.include(full);
    expect((await rejection(volume.writeFile('/last', 'x'))).message).to.include('does not fit');
    await volume.remove('/large');
    await second.connect();
    expect(await run(second, 'grep -lx sleep /proc/*/comm; wc -c <shared/more')).to.match(
      /comm\n16777216$/,
    );
  });

  it('cannot be deleted before its last sandbox, even a paused one, and then leaves nothing', async () => {
    const refusal = async () => (await rejection(Volume.destroy(volume.volumeId))).message;
    const [fork] = await second.fork({ timeoutMs: 300_000 });
    expect(await run(fork, 'cat shared/answer')).to.include('a sandbox');
    await Promise.all([fork.pause(), second.pause({ keepMemory: false })]);
    expect(await refusal()).to.include('in use by 2');
    await Promise.all([fork.kill(), second.connect()]);
    expect(await refusal()).to.include('in use by 1');
    expect(await run(second, 'cat shared/answer')).to.include('a sandbox');
    await second.kill();
    expect(await volume.readFile('/answer')).to.include('a sandbox');
    expect(await Volume.destroy(volume.volumeId)).to.equal(true);
    await until(async () => !(await onNode(['ls', STORAGE_FOLDER])).includes(volume.volumeId));
    expect(await servers()).to.eql([]);
    const late = Sandbox.create(pool.name, { volumeMounts: { '/data': volume } });
    expect((await rejection(late)).message).to.include(`no volume '${volume.name}'`);
  });
});
