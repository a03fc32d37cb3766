import { expect } from 'chai';
import { Sandbox } from 'e2b';
import { temporaryPools } from '../support/cluster.ts';
import { until } from '../support/until.ts';
import { baseImage } from './images.ts';
import { json, refusal, succeeding } from './verbs-cli.ts';

describe("sandbar's verbs for a team @long", () => {
  const newPool = temporaryPools();
  let team: string, template: string, key: string, id: string, sandbox: Sandbox;

  /** Runs a verb with the team's own key, and no Kubernetes. */
  async function asTeam(run, ...words: string[]) {
    const adminKey = process.env.E2B_API_KEY;
    process.env.E2B_API_KEY = key;
    try {
      return await run(...words, '--api', process.env.E2B_API_URL);
    } finally {
      process.env.E2B_API_KEY = adminKey;
    }
  }

  before(async () => {
    const pool = await newPool({
      container: { image: await baseImage(), imagePullPolicy: 'Never' },
    });
    team = pool.metadata.namespace;
    template = pool.name;
    key = await succeeding('keys', 'create', 'ci', '--team', team, '--quota', 'sandboxes=5');
    sandbox = await Sandbox.create(template, { apiKey: key });
    id = sandbox.sandboxId;
  });

  it('shows whose a sandbox is, and what it uses', async () => {
    await sandbox.commands.run('echo words');
    const [{ id: keyId }] = await json('keys', '--team', team);
    expect(await succeeding('ls', '-n', team)).to.contain(`${team}/${keyId.slice(0, 8)}`);
    const row = new RegExp(`\n${id} +${team} +ci +${template} +running +\\S+ +\\S+ +[\\d.]+Mi/`);
    await until(async () => expect(await succeeding('top', '--team', team)).to.match(row));
    expect((await asTeam(json, 'top')).map((each) => each.id)).to.eql([id]);
    expect(await asTeam(refusal, 'top', '--team', 'default')).to.contain('Only an admin');
  });

  it("sets a team's quota, and shows use against it and the key's", async () => {
    await succeeding('teams', 'set', team, '--quota', 'running-sandboxes=2');
    await until(async () =>
      expect(await succeeding('teams')).to.match(
        new RegExp(`\n${team} +1 +1 +1 +off +running-sandboxes=1/2`),
      ),
    );
    expect(await succeeding('keys', '--team', team))
      .to.contain(`…${key.slice(-4)}`)
      .and.contain('sandboxes=1/5');
    expect(await asTeam(refusal, 'teams', 'set', team, '--quota', 'none')).to.contain('admin');
    expect(await refusal('keys', 'create', 'oops')).to.contain('Give --team');
  });

  it('forks and snapshots for the owner alone, and fails for a fork that does not fit', async () => {
    expect(await refusal('fork', id)).to.contain(`belongs to ${team}/ci`);
    expect(await asTeam(refusal, 'fork', id, '--count', '2', '--no-memory')).to.contain(
      'Team quota exceeded',
    );
    const ids = (await asTeam(json, 'top')).map((each) => each.id);
    for (const fork of ids.filter((each) => each !== id)) await succeeding('kill', fork);
    expect(ids).to.have.length(2);
    expect((await json('audit', '--team', team)).map(({ action }) => action)).to.eql(['kill']);
    expect(await asTeam(succeeding, 'snapshot', id, 'ready:v2', '--no-memory')).to.equal(
      'ready:v2',
    );
    await Sandbox.deleteSnapshot('ready:v2', { apiKey: key });
  });

  it("pauses and resumes another's sandbox, on the record", async () => {
    expect(await json('pause', id)).to.eql({ paused: [id], failed: [] });
    expect((await sandbox.getInfo()).state).to.equal('paused');
    expect(await refusal('resume', 'nosuchsandbox', id)).to.contain('nosuchsandbox');
    expect((await sandbox.getInfo()).state).to.equal('running');
    await until(async () =>
      expect((await asTeam(json, 'audit', id)).map(({ action }) => action)).to.eql([
        'pause',
        'resume',
      ]),
    );
  });

  it('follows events to the end, and shows the log and the usage afterwards', async () => {
    const followed = succeeding('events', id, '-f', '-ojson');
    await sandbox.kill();
    const events = (await followed).split('\n').map((line) => JSON.parse(line));
    expect([events[0].type, events.at(-1).type, events.at(-1).reason]).to.eql([
      'created',
      'killed',
      'request',
    ]);
    await until(async () => expect(await succeeding('logs', id)).to.contain('Process ended'));
    const by = ['--team', team, '--by', 'key,template'];
    await until(async () =>
      expect(await succeeding('usage', ...by)).to.match(new RegExp(`\nci +${template} +\\d+ `)),
    );
    expect(await succeeding('usage', ...by, '-o', 'csv')).to.contain(`,${template},`);
  });

  it('renames, rotates and deletes a key', async () => {
    await succeeding('keys', 'set', 'ci', '--team', team, '--rename', 'jobs', '--quota', 'none');
    const { key: newKey, name, quota } = await json('keys', 'rotate', 'jobs', '--team', team);
    expect([name, quota]).to.eql(['jobs', undefined]);
    await until(async () => expect(await asTeam(refusal, 'top').catch(() => '')).to.contain('key'));
    key = newKey;
    expect(await asTeam(json, 'top')).to.eql([]);
    await succeeding('keys', 'delete', 'jobs', '--team', team);
    expect(await refusal('keys', 'delete', 'jobs', '--team', team)).to.contain('There is no key');
  });
});
