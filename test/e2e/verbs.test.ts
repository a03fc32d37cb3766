import { randomBytes } from 'node:crypto';
import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { spawn } from '@lydell/node-pty';
import { expect } from 'chai';
import { Sandbox } from 'e2b';
import { ANNOTATION } from '../../crds/labels.ts';
import { Cluster } from '../../infra/local/cluster.ts';
import { SANDBOX_CLAIMS, SANDBOXES } from '../../services/domain/kinds.ts';
import { isReady } from '../../services/domain/sandbox/lifecycle.ts';
import { api } from '../support/api.ts';
import { kube, podOf, sandboxById, temporaryPools } from '../support/cluster.ts';
import { until } from '../support/until.ts';
import { asOwnCluster } from './context-cli.ts';
import { baseImage, testImage } from './images.ts';
import { output } from './runtime-client.ts';
import { json, MAIN, piped, refusal, sandbar, succeeding } from './verbs-cli.ts';

describe("sandbar's verbs @long", () => {
  const newPool = temporaryPools();
  const folder = fs.mkdtempSync(join(tmpdir(), 'sandbar-verbs-'));
  let pool, namespace: string, image: string, id: string, sdk: Sandbox;

  before(async () => {
    image = await baseImage();
    pool = await newPool({ container: { image, imagePullPolicy: 'Never' } });
    ({ namespace } = pool.metadata);
    const options = ['--timeout=4m', '-e', 'GIVEN=at create', '-m', 'note=\x1b[2Jhi'];
    id = await succeeding('-n', namespace, 'create', pool.name, ...options);
    sdk = await Sandbox.connect(id, { timeoutMs: 1000 });
  });
  after(() => fs.rmSync(folder, { recursive: true }));

  /** Runs a program on a terminal of its own, as a user's shell does. */
  function onTerminal(argv: readonly string[], env = {}) {
    const script = '"$@"; echo "code $? $(stty -a | grep -o -- "-\\?icanon")."';
    const terminal = spawn('sh', ['-c', `trap : INT; ${script}`, 'sh', ...argv], {
      cols: 100,
      rows: 30,
      env: { ...process.env, ...env },
    });
    let screen = '';
    terminal.onData((data) => (screen += data));
    return { terminal, shows: (text: string) => until(() => expect(screen).to.contain(text)) };
  }

  it('lists sandboxes in use and pools, with no escape sequence', async () => {
    expect(await succeeding('ls', '-n', namespace)).to.match(
      new RegExp(
        `^ID +TEMPLATE +STATE +AGE +LEFT +OWNER\n${id} +${pool.name} +running +\\w+ +3m\\w* +admin/550e8400$`,
      ),
    );
    const wide = await succeeding('ls', '-A', '-o', 'wide');
    expect(wide).to.contain('note=\\u001b[2Jhi').and.contain(namespace).and.not.contain('\x1b');
    await pool.full();
    const all = await json('ls', '--all', '-n', namespace);
    expect(all.map(({ state }) => state)).to.have.members(['running', 'available']);
    expect(await succeeding('ls', 'pools', '-n', namespace)).to.match(/Complete +1 +1 +1/);
  });

  it("takes the context's namespace, and no context that it was not given", async () => {
    const kubeconfig = join(folder, 'kubeconfig');
    const own = fs.readFileSync(process.env.KUBECONFIG, 'utf8');
    fs.writeFileSync(kubeconfig, own.replace(/^( +)user: \S+$/m, `$&\n$1namespace: ${namespace}`));
    const where = ['--kubeconfig', kubeconfig, '--context'];
    const rows = await json(...where, `sandbar-${process.env.SANDBAR_CLUSTER}`, 'ls');
    expect(rows.map((row) => row.id)).to.eql([id]);
    expect(await refusal('ls', ...where, 'other')).to.contain('has no context "other"');
    expect(await refusal('ls', '--kubeconfig', kubeconfig)).to.contain('needs --context');
  });

  it('runs a command with its arguments, bytes and exit code intact', async () => {
    const { endAt } = await sdk.getInfo();
    const input = randomBytes(1_000_000);
    const script = 'cat; echo "$1|$GIVEN|$ADDED|$PWD|$(id -un)" >&2; exit 7';
    const options = ['-u', 'root', '-w', '/tmp', '-e', 'ADDED=a=b'];
    const argv = ['sh', '-c', script, '-n=x', `$(no) 'shell" *`];
    const { stdout, ...rest } = await piped(['exec', id, ...options, '--', ...argv], input);
    expect(rest).to.eql({ code: 7, stderr: `$(no) 'shell" *|at create|a=b|/tmp|root\n` });
    expect(stdout.equals(input)).to.equal(true);
    expect((await sdk.getInfo()).endAt).to.eql(endAt);
  });

  it('ends the command on Ctrl-C, also through a port-forward', async () => {
    const { env } = asOwnCluster(new Cluster());
    const context = `--context=sandbar-${process.env.SANDBAR_CLUSTER}`;
    const command = ['sh', '-c', 'trap "" TERM; echo started; sleep 1000'];
    const argv = [process.execPath, ...MAIN, context, 'exec', id, '--', ...command];
    const { terminal, shows } = onTerminal(argv, env);
    await shows('started');
    terminal.write('\x03');
    await shows('code 130');
    expect(await sdk.commands.list()).to.eql([]);
  });

  it("opens a shell that follows the terminal's size, and restores the terminal", async () => {
    const { terminal, shows } = onTerminal([process.execPath, ...MAIN, 'shell', id]);
    await shows('$ ');
    terminal.write('stty size; until [ "$(stty size)" = "40 120" ]; do sleep .1; done; exit 3\r');
    await shows('30 100');
    terminal.resize(120, 40);
    await shows('code 3 icanon.');
  });

  it('copies a folder in and out, with its modes and the links that stay inside', async () => {
    const at = (path: string) => join(folder, path);
    const odd = 'a b+%20&#é';
    const content = randomBytes(300_000);
    fs.mkdirSync(at('tree/empty'), { recursive: true });
    fs.writeFileSync(at(`tree/${odd}`), content);
    fs.writeFileSync(at('tree/nothing'), '');
    fs.writeFileSync(at('tree/run'), '#!/bin/sh\necho ran', { mode: 0o755 });
    fs.symlinkSync('run', at('tree/link'));
    const sent = await json('cp', at('tree'), `${id}:`);
    expect(sent).to.include({ path: '/home/user/tree', files: 3 });
    const more = `cd tree; ./link; ln -s ${folder} $'out\\e[2J'; mkfifo pipe`;
    expect(await output(sdk, more)).to.equal('ran');

    const leftOut = await refusal('cp', `${id}:tree`, at('back'));
    expect(leftOut).to.contain('out\\u001b[2J: it is a link').and.contain('pipe: it is a special');
    expect(fs.readdirSync(at('back'))).to.eql(fs.readdirSync(at('tree')));
    expect(fs.readFileSync(at(`back/${odd}`)).equals(content)).to.equal(true);
    expect(fs.readlinkSync(at('back/link'))).to.equal('run');
    const canRun = (name: string) => (fs.statSync(at(`back/${name}`)).mode & 0o100) !== 0;
    expect(['run', 'nothing'].map(canRun)).to.eql([true, false]);
  });

  it('names what is wrong with its input', async () => {
    const member = (await pool.members())[0].metadata.name;
    const cases = {
      [`create ${pool.name}`]: `Give -n: there is one in ${namespace}`,
      [`create ${pool.name} --timeout 60`]: 'Give a duration',
      [`create ${pool.name} -n ${namespace} --label a=/`]: 'a label value',
      [`create suo -n ${namespace} -l app=none main=x`]: 'No sandbox in use',
      [`scale sbs none --replicas=1`]: 'no SandboxSet "none" in the namespace default',
      [`scale sbs ${pool.name} --replicas=-1`]: 'whole number',
      [`set image sbs ${pool.name} -n ${namespace} mian=x`]: 'no container "mian". It has: main',
      [`status pod x`]: 'sbs, sandboxset, suo',
      [`restart sbx ${id}`]: 'Give --all, or -c with one of: main',
      [`kill ${id} -n default`]: 'There is no sandbox',
      [`cp ${id}:none ${folder}`]: 'does not exist',
      [`cp ${folder}/none ${id}:`]: 'no such file',
      [`cp -n ${namespace} ${member}:a ${folder}`]: 'is waiting in its pool',
    };
    for (const [line, cause] of Object.entries(cases)) {
      expect(await refusal(...line.split(' ')), line).to.contain(cause);
    }
  });

  it("honours -n with a SandboxClaim when the pool's name is taken twice", async () => {
    await newPool({ name: pool.name, replicas: 0, container: { image } });
    const words = ['create', pool.name, '-n', namespace, '-e', 'GIVEN=by claim', '-m', 'a=b'];
    expect(await refusal(...words)).to.contain('Add --claim');
    const made = await json(...words, '--claim');
    expect(made).to.deep.include({ namespace, state: 'running', metadata: { a: 'b' } });
    const { stdout, stderr } = await piped(['exec', made.id, '--', 'printenv', 'GIVEN']);
    expect(`${stdout}${stderr}`).to.equal('by claim\n');
    expect((await kube.list(SANDBOX_CLAIMS, { namespace })).items).to.eql([]);
    expect(await succeeding('kill', made.name, '-n', namespace)).to.equal(`${made.id} killed`);
  });

  it('restarts a container in its pod, and returns when the sandbox works again', async () => {
    const before = await podOf(id);
    expect(await json('restart', 'sbx', id, '--all')).to.deep.include({ restarted: ['main'] });
    expect((await podOf(id)).metadata.uid).to.equal(before.metadata.uid);
    expect(await output(sdk, 'echo "$GIVEN"; ls')).to.equal('at create');
  });

  it('reaches a bare Sandbox by its name or its ID, and updates it', async () => {
    const { template, runtimes } = (await pool.read()).spec;
    const metadata = { namespace, name: 'bare', labels: { app: 'bare' } };
    const bare = await kube.create(SANDBOXES, { metadata, spec: { template, runtimes } });
    try {
      await until(async () => {
        const sandbox = await kube.get(SANDBOXES, `${namespace}/bare`);
        return isReady(sandbox) && sandbox.metadata.annotations?.[ANNOTATION.accessToken];
      });
      await succeeding('cp', 'package.json', 'bare:/tmp/new/', '-n', namespace);
      await succeeding('cp', `${namespace}--bare:/tmp/new/package.json`, folder);
      expect(fs.readFileSync(join(folder, 'package.json'))).to.eql(fs.readFileSync('package.json'));

      await until(async () => {
        const { body } = await api('GET', `/admin/audit?sandbox=${namespace}--bare`);
        return expect(body.items.map(({ action, target }) => `${action} ${target}`)).to.eql([
          'download /tmp/new/package.json',
          'change-files /tmp/new/',
        ]);
      });

      const words = ['-n', namespace, 'create', 'suo', '-l', 'app in (bare,other)'];
      expect(await refusal(...words, 'mian=x')).to.contain('no container "mian"');
      const busybox = await testImage('busybox');
      const update = await json(...words, `main=${busybox}`, '--wait');
      expect(update).to.include({ phase: 'Completed', total: 1, updated: 1 });
      const both = ['/bin/busybox', '/tmp/new/package.json'];
      const { stdout } = await piped(['exec', `${namespace}--bare`, '--', 'ls', ...both]);
      expect(`${stdout}`.trim().split('\n')).to.eql(both);
      expect(await succeeding('status', 'suo', update.name, '-n', namespace)).to.contain(
        'Completed',
      );
    } finally {
      await kube.delete(SANDBOXES, bare, { evenIfChanged: true });
    }
  });

  it('sets an image, says why it cannot start, and scales', async () => {
    const on = (verb: string, ...rest: string[]) => [
      '-n',
      namespace,
      ...verb.split(' '),
      'sbs',
      pool.name,
      ...rest,
    ];
    const stuck = await refusal(...on('set image', 'main=absent:1', '--wait', '--timeout=1ms'));
    expect(stuck).to.match(/Stopped waiting.*\n.*0\/1 available/);
    await until(async () =>
      expect(await succeeding(...on('status'))).to.match(/Failing[^]*ErrImageNeverPull/),
    );
    const { stdout, stderr } = await sandbar(...on('set image', `main=${image}`, '-w'));
    expect(stdout).to.equal(`sandboxset.agents.kruise.io/${pool.name} image updated (main)\n`);
    expect(stderr).to.contain('0/1 available');
    expect(await json(...on('status'))).to.include({ phase: 'Complete', updatedAvailable: 1 });
    const scaled = await json(...on('scale', '--replicas=0', '--wait'));
    expect(scaled).to.include({ desired: 0, available: 0 });
  });

  it('kills what it finds, and fails for the rest', async () => {
    expect(await sandbar('kill', 'none', id)).to.include({ code: 1, stdout: `${id} killed\n` });
    expect((await sandboxById(id))?.metadata ?? { deletionTimestamp: 'gone' }).to.have.property(
      'deletionTimestamp',
    );
  });
});
