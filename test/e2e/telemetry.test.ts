import { expect } from 'chai';
import { Sandbox } from 'e2b';
import { api } from '../support/api.ts';
import { podOf } from '../support/cluster.ts';
import { until } from '../support/until.ts';

const WRITTEN_BYTES = 16 * 2 ** 20;

describe("a sandbox's metrics and logs", () => {
  let sandbox;
  const get = async (path) => (await api('GET', path.replace(':id', sandbox.sandboxId))).body;
  before(async () => {
    sandbox = await Sandbox.create({ envs: { KEPT: 'out of the logs' } });
    await sandbox.commands.run(`head -c ${WRITTEN_BYTES} /dev/zero > written`);
  });
  after(() => sandbox?.kill());

  it("are the container's own, within the range asked for", async () => {
    const [first] = await until(() =>
      get('/sandboxes/:id/metrics').then((all) => all.length > 0 && all),
    );
    expect(first).to.include({ memTotal: 2 * 2 ** 30, cpuCount: 2, diskTotal: 20 * 2 ** 30 });
    expect(await get(`/sandboxes/:id/metrics?end=${first.timestampUnix * 1000}`)).to.eql([first]);
    expect(await get(`/sandboxes/:id/metrics?end=${first.timestampUnix - 1}`)).to.eql([]);
  });

  it("count the sandbox's own disk, not its node's @long", async () => {
    const newest = async () => (await sandbox.getMetrics()).at(-1)?.diskUsed;
    await until(async () => (await newest()) >= WRITTEN_BYTES, 60_000);
    expect(await newest()).to.be.below(2 * WRITTEN_BYTES);
  });

  it('come for several sandboxes in one call', async () => {
    const { sandboxes } = await get('/sandboxes/metrics?sandbox_ids=:id,unknown');
    expect(sandboxes).to.have.keys(sandbox.sandboxId);
  });

  it('tell what the runtime did, in both forms, and hold no secret', async () => {
    const { logs, logEntries } = await get('/sandboxes/:id/logs');
    expect(logEntries.map(({ message }) => message).join()).to.match(/process/i);
    expect(logs.map(({ line }) => JSON.parse(line).level)).to.eql(
      logEntries.map(({ level }) => level),
    );
    expect(JSON.stringify(logs)).not.to.match(
      new RegExp(`out of the logs|${sandbox.envdAccessToken}`),
    );
    expect((await get('/v2/sandboxes/:id/logs?direction=backward&limit=1')).logs).to.eql(
      logEntries.slice(-1),
    );
  });

  it('outlive it, for its owner and for an operator', async () => {
    const { logEntries } = await get('/sandboxes/:id/logs');
    const samples = await sandbox.getMetrics();
    await until(async () => (await get('/team/sandboxes/:id/events')).sandbox);
    await sandbox.kill();
    // A read gives up on a node that is slow.
    await until(async () => {
      expect((await get('/sandboxes/:id/logs')).logEntries).to.include.deep.members(logEntries);
      expect(await sandbox.getMetrics()).to.include.deep.members(samples);
      const { items, state, missing } = await get('/admin/sandboxes/:id/logs?search=claimed');
      return expect([items.length, state, missing]).to.eql([1, 'ended', undefined]);
    });
  });
});

describe("a sandbox's last log @long", () => {
  it('is read while it is frozen, after a hibernation, and once its container has ended by itself', async () => {
    const sandbox = await Sandbox.create();
    const id = sandbox.sandboxId;
    const hasLogged = (commands: number, wanted: string) =>
      until(async () => {
        const { items, state, missing } = (await api('GET', `/team/sandboxes/${id}/logs`)).body;
        const started = items.filter(({ fields }) => fields.cmd);
        return expect([started.length, state, missing]).to.eql([commands, wanted, undefined]);
      });
    try {
      await sandbox.commands.run('true');
      await sandbox.pause();
      await hasLogged(1, 'paused');
      await sandbox.connect();
      await sandbox.pause({ keepMemory: false });
      await hasLogged(1, 'paused');

      await sandbox.connect();
      await sandbox.commands.run('kill 1', { user: 'root' }).catch(() => {});
      await until(async () => (await podOf(id))?.status.phase !== 'Running');
      await hasLogged(2, 'ended');
    } finally {
      await sandbox.kill();
    }
  });
});
