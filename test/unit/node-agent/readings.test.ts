import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { mkdirSync, mkdtempSync, rmSync, symlinkSync, truncateSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { gzipSync } from 'node:zlib';
import { expect } from 'chai';
import { ReadingsKeeper } from '../../../services/node-agent/readings/keeper.ts';
import { ReadingsSpool } from '../../../services/node-agent/readings/spool.ts';
import { openFolder, readingsIn } from '../../../services/node-agent/readings/state-volume.ts';
import { DAY_MS } from '../../../services/platform/duration.ts';
import {
  MAX_PACKED_BYTES,
  READINGS_FILES,
  unpackReadings,
} from '../../../services/protocol/runtime/readings.ts';
import { readingsFile } from '../../../services/runtime/readings-file.ts';
import { rejection } from '../../support/until.ts';

describe("a pod's last logs and metrics", () => {
  let volume, folder;
  beforeEach(() => {
    volume = mkdtempSync(join(tmpdir(), 'readings-'));
    folder = join(volume, 'runtime');
  });
  afterEach(() => rmSync(volume, { recursive: true }));
  async function packed() {
    const handle = await openFolder(volume);
    return readingsIn(handle).finally(() => handle.close());
  }

  it('are the newest that the runtime wrote, in order, however long it ran', async () => {
    const log = readingsFile(folder, 'logs');
    for (let index = 0; index < 3000; index++) log({ index, message: 'é'.repeat(55) });
    readingsFile(folder, 'metrics')({ ts: 1 });
    const lines = await unpackReadings(await packed(), 'logs');
    const indexes = lines.slice(0, -1).map((line) => JSON.parse(line).index);
    expect(indexes.length).to.be.within(1000, 2500);
    expect(indexes).to.eql([...Array(3000).keys()].slice(-indexes.length));
    expect(await unpackReadings(await packed(), 'metrics')).to.eql(['{"ts":1}', '']);
  });

  it('are read from no link and no pipe', async () => {
    mkdirSync(join(volume, 'elsewhere'));
    const other = join(volume, 'elsewhere', READINGS_FILES.logs);
    writeFileSync(other, "the node's own");
    symlinkSync('elsewhere', folder);
    expect(await packed()).to.equal(undefined);

    rmSync(folder);
    mkdirSync(folder);
    symlinkSync(other, join(folder, READINGS_FILES.logs));
    execFileSync('mkfifo', [join(folder, READINGS_FILES.metrics)]);
    expect(await packed()).to.equal(undefined);
  });

  it('hold up only the start of a sandbox that could mount something over them', async () => {
    let answer;
    const containers = new Promise<[]>((resolve) => (answer = resolve));
    const containerd = { containersNamed: () => containers, runningContainers: null };
    const keeper = new ReadingsKeeper(containerd, volume, await ReadingsSpool.open(folder));
    const pod = { id: 'id', path: volume, container: 'main' };
    const mounting = keeper.follow({ ...pod, podUid: 'mounting', containers: true });
    await keeper.follow({ ...pod, podUid: 'plain' });
    expect(await Promise.race([mounting, setImmediate('waits')])).to.equal('waits');
    answer([]);
    await mounting;
  });

  it('are bounded, both packed and unpacked', async () => {
    mkdirSync(folder);
    for (const name of Object.values(READINGS_FILES)) {
      writeFileSync(join(folder, name), randomBytes(2 ** 20));
      truncateSync(join(folder, name), 2 ** 33);
    }
    expect(Buffer.from(await packed(), 'base64').length).to.be.within(1000, MAX_PACKED_BYTES);
    const bomb = gzipSync(Buffer.alloc(2 ** 22)).toString('base64');
    expect(await rejection(unpackReadings(bomb, 'logs'))).to.be.an('error');
  });

  it('stay on the node, also across a restart, until they are stored or a day old', async () => {
    const large = randomBytes(MAX_PACKED_BYTES).toString('base64');
    const before = await ReadingsSpool.open(folder);
    for (let index = 0; index < 12; index++) await before.add(`pod-${index}`, large, Date.now());

    const spool = await ReadingsSpool.open(folder);
    const first = await spool.collect(['../runtime']);
    expect(first.hasMore).to.equal(true);
    expect(JSON.stringify(first).length).to.be.below(2 ** 20);
    expect(await spool.collect([])).to.eql(first);
    const rest = await spool.collect(first.pods.map(({ uid }) => uid));
    expect([rest.hasMore, first.pods.length + rest.pods.length]).to.eql([false, 12]);
    expect(await spool.get(rest.pods[0].uid)).to.equal(large);

    await spool.add('later', large, Date.now() + DAY_MS + 1000);
    expect((await spool.collect([])).pods.map(({ uid }) => uid)).to.eql(['later']);
  });
});
