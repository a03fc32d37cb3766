import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect } from 'chai';
import { Sandbox, Template, waitForPort } from 'e2b';
import * as oldest from 'e2b-oldest';
import { LABEL } from '../../crds/labels.ts';
import { run } from '../../infra/local/host/command.ts';
import { PROCESSES_KEY } from '../../services/controller/builds/step-cache.ts';
import { CHECKPOINTS, SANDBOX_SETS, TRAFFIC_POLICIES } from '../../services/domain/kinds.ts';
import { api } from '../support/api.ts';
import { createNamespace, kube, NAMESPACES, Pool, sandboxById } from '../support/cluster.ts';
import { rejection, until } from '../support/until.ts';
import { newestPython } from './clients/python.ts';
import { baseImage, testImage } from './images.ts';
import { programmed } from './network-rig.ts';

const LOOK_UP = 'getent hosts kubernetes.default.svc.cluster.local';

describe('template builds @long', () => {
  let folder, namespace, team;
  const stdout = async (sandbox, command) => (await sandbox.commands.run(command)).stdout.trim();
  const create = (name, options = {}) => Sandbox.create(name, { ...team, ...options });
  const here = () => Template({ fileContextPath: folder });

  /** Resolves with the lines of the log. */
  async function build(template, name, options = {}) {
    const lines = [];
    const onBuildLogs = ({ message }) => lines.push(message);
    await Template.build(template, name, { ...team, onBuildLogs, ...options });
    return lines;
  }
  const stepsIn = (lines) => lines.filter((line) => /^(CACHED )?\[/.test(line));

  const web = (greeting) =>
    here()
      .fromBaseImage()
      .setEnvs({ WHO: 'world', PATH: '/opt/bin:$PATH' })
      .setUser('web')
      .setWorkdir('/srv/$WHO')
      .copy('site/*', 'site')
      .copy('tool.sh', '/opt/bin/tool', { user: 'root', mode: 0o755 })
      .runCmd(`${LOOK_UP} && echo ${greeting} $(tool) | tee greeting; sleep 777 &>/dev/null &`)
      .setStartCmd(
        'echo $WHO | tee -a starts; exec python3 -m http.server 8000',
        waitForPort(8000),
      );
  const served = (sandbox) => stdout(sandbox, 'curl -sS localhost:8000/{greeting,starts}');

  before(async () => {
    folder = mkdtempSync(join(tmpdir(), 'sandbar-build-'));
    // The files differ in each run, so that no team has uploaded them before.
    mkdirSync(join(folder, 'site/deep'), { recursive: true });
    writeFileSync(join(folder, 'site/deep/a b.txt'), folder);
    symlinkSync('/etc/hostname', join(folder, 'site/link'));
    symlinkSync('deep', join(folder, 'site/sibling'));
    symlinkSync('.', join(folder, 'site/deep/self'));
    writeFileSync(join(folder, 'tool.sh'), `#!/bin/sh\necho $WHO # ${folder}\n`);
    writeFileSync(join(folder, 'Dockerfile'), 'FROM e2bdev/base\r\nCOPY tool.sh /cli\r\n');
    namespace = await createNamespace();
    const body = { name: 'builds', teamName: namespace };
    team = { apiKey: (await api('POST', '/api-keys', { body })).body.key };
  });
  after(async () => {
    rmSync(folder, { recursive: true });
    await kube.delete(NAMESPACES, { metadata: { name: namespace } }, { evenIfChanged: true });
  });

  it("runs the steps and the start command once, and gives each sandbox only that one's processes", async () => {
    const lines = await build(web('hello'), 'web', { cpuCount: 1, memoryMB: 512 });
    expect(lines).to.include.members(['hello world', 'world', 'Saving its processes']);
    expect(await Sandbox.list(team).nextItems()).to.eql([]);

    const sandbox = await create('web');
    expect(await served(sandbox)).to.equal('hello world\nworld');
    expect(await sandbox.getInfo()).to.include({ cpuCount: 1, memoryMB: 512, templateId: 'web' });
    expect(
      await stdout(
        sandbox,
        'echo $USER $PWD "$WHO"; stat -c "%U %a %N" /opt/bin/tool site/{link,sibling,deep/*}',
      ),
    ).to.equal(
      [
        'web /srv/world world',
        "root 755 '/opt/bin/tool'",
        "web 777 'site/link' -> '/etc/hostname'",
        "web 777 'site/sibling' -> 'deep'",
        "web 644 'site/deep/a b.txt'",
        "web 777 'site/deep/self' -> '.'",
      ].join('\n'),
    );
    expect(await stdout(sandbox, 'grep -als "^slee[p].777" /proc/*/cmdline || true')).to.equal('');
    // The server logs each request, and these lines are more than a pipe holds.
    const flood = `curl -s -o /dev/null -w '%{http_code} ' "localhost:8000/[1-4]?$(printf %060000d 0)" | tail -c 4`;
    expect(await stdout(sandbox, flood)).to.equal('404');
    await sandbox.kill();
  });

  it('takes every step of an unchanged rebuild from the cache', async () => {
    const labelSelector = `${LABEL.buildCache}!=${PROCESSES_KEY}`;
    const cachedSteps = async () =>
      (await kube.list(CHECKPOINTS, { namespace, labelSelector })).items;
    const before = await cachedSteps();
    const lines = await build(web('hello'), 'web:again', { cpuCount: 1, memoryMB: 512 });
    expect(lines.filter((line) => line.startsWith('Uploaded'))).to.eql([]);
    const steps = stepsIn(lines);
    expect(steps).to.have.length(8);
    expect(steps.filter((line) => !line.startsWith('CACHED'))).to.eql([]);
    expect(await cachedSteps()).to.have.length(before.length);
    expect(before.filter(({ status }) => status.savedState.memory)).to.eql([]);
  });

  it('shares neither the uploads nor the cache with another team', async () => {
    const lines = [];
    const onBuildLogs = ({ message }) => lines.push(message);
    const theirs = await Template.buildInBackground(web('hello'), namespace, { onBuildLogs });
    const first = await until(async () => (await Template.getBuildStatus(theirs)).logEntries[1]);
    await api('DELETE', `/templates/${namespace}`);
    expect(lines.filter((line) => line.startsWith('Uploaded'))).to.have.length(2);
    expect(first.message).to.equal('[base] FROM e2bdev/base');
  });

  it("gives a new team the operator's base, and a published template that outlives its unpublishing", async () => {
    const other = await createNamespace();
    const { key: apiKey } = (
      await api('POST', '/api-keys', { body: { name: 'new', teamName: other } })
    ).body;
    const name = `${namespace}/web`;
    const env = { E2B_API_KEY: team.apiKey, HOME: folder, NO_COLOR: '1', NO_UPDATE_NOTIFIER: '1' };
    const e2b = (verb) => run(['node_modules/.bin/e2b', 'template', verb, 'web', '--yes'], { env });
    try {
      const [base, said] = await Promise.all([Sandbox.create({ apiKey }), e2b('publish')]);
      expect(said).to.include(name);
      expect((await sandboxById(base.sandboxId)).metadata.namespace).to.equal(other);

      const [sandbox] = await Promise.all([create(name, { apiKey }), base.kill()]);
      expect(await served(sandbox)).to.equal('hello world\nworld');
      const onTop = Template().fromTemplate(name).runCmd('grep hello greeting');
      await Promise.all([
        build(onTop, 'on-top', { apiKey }),
        sandbox.files.write('/tmp/own', 'kept'),
      ]);
      await sandbox.pause({ mode: 'filesystem' });
      await e2b('unpublish');
      expect((await rejection(create(name, { apiKey }))).message).to.include('not found');
      await sandbox.connect();
      expect(await stdout(sandbox, 'cat greeting /tmp/own')).to.equal('hello world\nkept');
    } finally {
      await kube.delete(NAMESPACES, { metadata: { name: other } }, { evenIfChanged: true });
    }
  });

  it('keeps a warm pool through a rebuild, and hands out no member of the build before', async () => {
    const pool = new Pool({ namespace, name: 'web' });
    const resize = (size) =>
      api('PUT', '/templates/web/pool', { key: team.apiKey, body: { size } });
    await resize(1);
    const { buildId } = (await Template.getTags('web', team)).find(({ tag }) => tag === 'default');
    const steps = stepsIn(await build(web('bye'), 'web'));
    expect(steps.map((line) => line.startsWith('CACHED')).lastIndexOf(true)).to.equal(5);
    expect((await pool.read()).spec.replicas).to.equal(1);
    const [member] = await (await pool.full()).members();
    const sandbox = await create('web');
    expect(member.metadata.labels).to.include({ 'agents.kruise.io/sandbox-id': sandbox.sandboxId });
    expect(await served(sandbox)).to.equal('bye world\nworld');
    const earlier = await create(`web:${buildId}`);
    expect(await served(earlier)).to.equal('hello world\nworld');
    await Promise.all([resize(0), sandbox.kill(), earlier.kill()]);
  });

  it("names a step that fails under the team's network rules, and keeps the last good version", async () => {
    const { spec } = await kube.get(SANDBOX_SETS, `${namespace}/web`);
    const failure = async (template) => (await rejection(build(template, 'web'))).message;
    const from = () => here().fromTemplate('web');
    const closed = {
      selector: { matchLabels: { [LABEL.building]: 'true' } },
      egress: { rules: [{ action: 'reject', to: [{ cidr: '0.0.0.0/0' }] }] },
    };
    const metadata = { namespace, name: 'closed' };
    await programmed(await kube.create(TRAFFIC_POLICIES, { metadata, spec: closed }));
    const [command, start, image] = await Promise.all([
      failure(from().setEnvs({ A: 'b' }).runCmd(`${LOOK_UP} || { echo no network >&2; exit 3; }`)),
      failure(from().setStartCmd('echo broken; exit 4', 'false')),
      failure(here().fromImage('localhost/missing')),
    ]);
    expect(command).to.match(/at step 2: .*exit status 3\nno network$/);
    expect(start).to.match(/at step finalize: The start command failed: exit status 4: broken/);
    expect(image).to.match(/at step base: .*localhost\/missing/);
    expect((await kube.get(SANDBOX_SETS, `${namespace}/web`)).spec).to.eql(spec);
  });

  it('runs on in a fork, and starts again after a pause with no memory, also once the template is deleted', async () => {
    const sandbox = await create('web:again');
    const [[fork], { snapshotId }] = await Promise.all([
      sandbox.fork({ timeoutMs: 300_000 }),
      sandbox.createSnapshot(),
    ]);
    await api('POST', `/sandboxes/${sandbox.sandboxId}/pause`, {
      key: team.apiKey,
      body: { memory: false },
    });
    expect((await api('DELETE', '/templates/web', { key: team.apiKey })).status).to.equal(204);
    await build(here().fromTemplate(snapshotId).runCmd('! curl localhost:8000'), 'child');
    // As the sweep does, a week later.
    for (const each of (await kube.list(CHECKPOINTS, { namespace })).items) {
      await kube.delete(CHECKPOINTS, each, { evenIfChanged: true });
    }
    await sandbox.connect();
    expect(await served(sandbox)).to.equal('hello world\nworld\nworld');
    expect(await served(fork)).to.equal('hello world\nworld');
    await Promise.all([sandbox.kill(), fork.kill()]);
  });

  it('starts in each sandbox, and says why, if its processes cannot be saved', async () => {
    // No program that runs from a memfd can be saved.
    const fromMemfd = `python3 -c "import os; f = os.memfd_create('x'); os.write(f, open('/bin/sleep', 'rb').read()); os.execve(f, ['sleep', '999'], {})"`;
    const isUp = 'grep -aqs "^slee[p].999" /proc/*/cmdline';
    const template = here().fromBaseImage().setStartCmd(`echo >>/tmp/starts; ${fromMemfd}`, isUp);
    const lines = await build(template, 'unsaved');
    expect(lines.join('\n')).to.match(/The template holds no processes.*memfd/);
    const sandbox = await create('unsaved');
    expect(await stdout(sandbox, `${isUp} && wc -l </tmp/starts`)).to.equal('1');
    await sandbox.kill();
  });

  it("gives a build's variables to its sandboxes' commands, and to a template on top", async () => {
    const envs = { KIT: '/opt/kit', PATH: '/opt/kit/bin:$PATH', BOTH: 'template' };
    await build(here().fromBaseImage().setEnvs(envs), 'kit');
    const lines = await build(here().fromTemplate('kit').runCmd('echo got $KIT'), 'on-kit');
    expect(lines).to.include('got /opt/kit').and.not.include('Starting the template');
    const sandbox = await Sandbox.create('on-kit', { ...team, envs: { BOTH: 'sandbox' } });
    expect(await stdout(sandbox, 'echo $KIT $BOTH $PATH')).to.match(
      /^\/opt\/kit sandbox \/opt\/kit\/bin:.*\/usr\/bin/,
    );
    await sandbox.kill();
  });

  it('serves the oldest SDK, Python and the CLI, from a pool and from an image with no bash', async () => {
    await Pool.create({
      namespace,
      name: 'own',
      replicas: 0,
      container: { image: await baseImage() },
    });
    const env = { E2B_API_KEY: team.apiKey, HOME: folder, NO_COLOR: '1', NO_UPDATE_NOTIFIER: '1' };
    const e2b = (line) => run(['node_modules/.bin/e2b', 'template', ...line.split(' ')], { env });
    const python = `from e2b import Template
steps = Template(file_context_path='${folder}').from_template('own').copy('tool.sh', '/python')
Template.build(steps.run_cmd('grep WHO /python'), alias='python')`;
    const old = oldest
      .Template({ fileContextPath: folder })
      .fromImage(await testImage('busybox'))
      .copy('tool.sh', '/old/')
      .runCmd('grep WHO /old/tool.sh');
    await Promise.all([
      oldest.Template.build(old, { alias: 'old_one', ...team }),
      newestPython().then((it) => run([it, '-c', python], { env })),
      e2b(`create cli --path ${folder}`),
    ]);
    expect(await e2b('list'))
      .to.include('old_one')
      .and.include('python')
      .and.include('cli');
    const [one, cli] = await Promise.all([create('old_one'), create('cli')]);
    expect([await stdout(one, 'ls /old'), await stdout(cli, 'ls /cli')]).to.eql([
      'tool.sh',
      '/cli',
    ]);
    await e2b('delete old_one --yes');
    expect(await Template.exists('old_one', team)).to.equal(false);
  });
});
