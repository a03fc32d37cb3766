import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { expect } from 'chai';
import fc from 'fast-check';
import { ATTACHED_TAG_PREFIX } from '../../../services/protocol/runtime/inspection.ts';
import { RECEIPT, RECEIPTS_HEADER } from '../../../services/protocol/runtime/receipts.ts';
import { createRuntimeServer } from '../../../services/runtime/http/server.ts';
import { RUNTIME_LIMITS } from '../../../services/runtime/limits.ts';
import { RuntimeLog } from '../../../services/runtime/log.ts';
import { IDLE } from '../../../services/runtime/mailbox.ts';
import { Runtime } from '../../../services/runtime/runtime.ts';
import { encodeRequest, EventReader } from '../../../services/runtime/supervisor/frames.ts';
import { Supervisor } from '../../../services/runtime/supervisor/supervisor.ts';
import { Users } from '../../../services/runtime/users.ts';
import { rejection, until } from '../../support/until.ts';
import { compiledLauncher } from './launcher-program.ts';

// The runtime brings its own Node 24, while the tests also run on Node 20.
Promise.withResolvers ??= () => {
  const resolvers = {};
  resolvers.promise = new Promise((resolve, reject) =>
    Object.assign(resolvers, { resolve, reject }),
  );
  return resolvers;
};

describe("the supervisor's events", () => {
  it('are read whole, however they are cut, and whatever was half written before each', () => {
    const event = fc.record({
      kind: fc.constant('record'),
      key: fc.uuid(),
      rest: fc.string({ unit: 'grapheme' }),
    });
    const frameOf = ({ kind, key, rest }) =>
      Buffer.from([0xfe, ...Buffer.from(`${kind} ${key} ${rest}`), 0xff]);
    const sent = fc.array(fc.tuple(event, event, fc.nat()));
    const property = fc.property(sent, fc.integer({ min: 1, max: 200 }), (rows, step) => {
      const half = (frame, at) => frame.subarray(0, at % frame.length);
      const bytes = Buffer.concat(
        rows.flatMap(([lost, whole, at]) => [half(frameOf(lost), at), frameOf(whole)]),
      );
      const reader = new EventReader();
      const read = [];
      for (let at = 0; at < bytes.length; at += step)
        read.push(...reader.take(bytes.subarray(at, at + step)));
      expect(read).to.eql(rows.map(([, whole]) => ({ ...whole })));
    });
    fc.assert(property, { seed: 49983 });
  });
});

describe('a supervisor', () => {
  const launcher = compiledLauncher();
  const container = { variables: {}, loginVariables: {}, workdir: '/', users: new Users('/') };
  let child, folder, supervisor, runtime, commands;

  /** Attaches a new runtime. The last one is cut off with no warning, as by a save of memory. */
  async function nextRuntime(origin = 'restored', template = undefined) {
    if (supervisor) {
      // What it has sent is in the pipe by then.
      await setImmediate();
      await supervisor.isAlive();
      supervisor.detach();
      for (const { pid } of runtime.commands.list())
        runtime.commands.find(byPid(pid)).stdio.close();
    }
    supervisor = await Supervisor.attach(child.pid, origin);
    runtime = new Runtime({ stateDir: join(folder, 'state'), container, log: new RuntimeLog() });
    // Timeouts run only in a claimed sandbox.
    runtime.claims.save({ envVars: {} });
    await runtime.adopt(supervisor, container, template);
    ({ commands } = runtime);
  }

  beforeEach(async () => {
    folder = mkdtempSync(join(tmpdir(), 'sandbar-supervisor-'));
    child = spawn(launcher(), ['supervise', '0'], {
      stdio: ['ignore', 'ignore', 'ignore', 'pipe'],
    });
    await once(child.stdio[3].resume(), 'end');
    supervisor = undefined;
    await nextRuntime('fresh');
  });
  afterEach(async () => {
    const running = commands?.list().map(({ pid }) => commands.find(byPid(pid))) ?? [];
    child.kill('SIGKILL');
    await Promise.all(running.map((command) => command.kill()));
    rmSync(folder, { recursive: true });
  });

  const byPid = (value) => ({ selector: { case: 'pid', value } });
  const specOf = (script, more = {}) => ({
    argv: ['sh', '-c', script],
    env: { PATH: '/usr/bin:/bin' },
    cwd: folder,
    stdin: true,
    ...more,
  });
  const config = { cmd: 'sh', args: ['é'], envs: { A: 'b' } };

  /** Starts a command whose client hangs up at once. */
  async function start(script, { tag, timeoutMs, ...more } = {}) {
    const plan = { spec: specOf(script, more), config, user: 'root', tag, timeoutMs };
    return (await commands.start(supervisor, plan, AbortSignal.abort())).pid;
  }

  async function readToEnd(pid) {
    const { signal } = new AbortController();
    const seen = { stdout: '', stderr: '', pty: '' };
    const { events, confirm } = commands.findRecent(byPid(pid)).attach(signal);
    for await (const event of events.read(1000, signal)) {
      if (event === IDLE) continue;
      confirm();
      if (event.case === 'end') return { ...seen, ...event.value };
      seen[event.value.output.case] += event.value.output.value;
    }
  }

  const send = (pid, channel, text) =>
    commands.find(byPid(pid)).stdio.write(channel, Buffer.from(text));
  const descriptors = () => readdirSync(`/proc/${child.pid}/fd`).length;

  it('runs a command as a user, and keeps only its ending once its end has been read', async () => {
    const before = descriptors();
    const pid = await start('id -G >/dev/stdout; (ls /proc/$$/fd >&2); exit 3', {
      identity: [7, 8, 9],
      cwd: '/',
    });
    expect(await readToEnd(pid)).to.include({
      stdout: '8 9\n',
      stderr: '0\n1\n2\n',
      status: 'exit status 3',
    });
    await nextRuntime();
    const kinds = [...supervisor.found.values()].map(({ record }) => record.kind);
    expect([kinds, descriptors()]).to.eql([['ending'], before]);
    expect(await readToEnd(pid)).to.include({ stdout: '', status: 'exit status 3' });
  });

  it('kills an attached command when its caller hangs up, and in a later runtime', async () => {
    const tags = () => commands.list().map(({ tag }) => tag);
    const attach = (name, signal) => {
      const plan = { spec: specOf('sleep 600'), config, user: 'root', tag: name };
      return commands.start(supervisor, plan, signal);
    };
    const caller = new AbortController();
    const stays = `${ATTACHED_TAG_PREFIX}stays`;
    await attach('plain', caller.signal);
    await attach(`${ATTACHED_TAG_PREFIX}leaves`, caller.signal);
    await attach(stays, new AbortController().signal);

    caller.abort();
    await until(() => expect(tags()).to.eql(['plain', stays]));
    await nextRuntime();
    await until(() => expect(tags()).to.eql(['plain']));
  });

  it('says why a command cannot start', async () => {
    const before = descriptors();
    const why = async (more) => (await rejection(start('true', more))).message;
    expect(await why({ cwd: '/nowhere' })).to.include('cannot enter /nowhere');
    expect(await why({ argv: ['no-such-program'], terminal: { cols: 1, rows: 1 } })).to.include(
      'no-such-program',
    );
    expect(await why({ argv: ['sh', 'x'.repeat(200_000)] })).to.include('128 KiB');
    expect(await why({ argv: ['sh', 'x'.repeat(17 << 20)] })).to.include('too large');
    expect(await why({ argv: ['sh', '\0'] })).to.include('NUL');
    await until(() => descriptors() === before);
  });

  it("hands the next runtime a command's record, its stdin and its exit", async () => {
    const pid = await start('cat; exit 4', { tag: 'mine' });
    await nextRuntime();
    expect(commands.list()).to.eql([{ pid, config, tag: 'mine' }]);
    await send(pid, 'stdin', 'still here');
    commands.find(byPid(pid)).stdio.closeStdin();
    expect(await readToEnd(pid)).to.include({ stdout: 'still here', status: 'exit status 4' });
  });

  it('hands it a terminal, to type into and to resize', async () => {
    const pid = await start('read line; stty size; seq 50000', {
      terminal: { cols: 80, rows: 24 },
    });
    await nextRuntime();
    await commands.find(byPid(pid)).stdio.resize({ cols: 100, rows: 30 });
    await send(pid, 'pty', '\n');
    const lines = (await readToEnd(pid)).pty.trim().split('\r\n');
    expect([lines[0], lines.length, lines.at(-1)]).to.eql(['30 100', 50_001, '50000']);
  });

  const numbers = (count) => Array.from({ length: count }, (_, index) => `${index + 1}\n`).join('');

  it('hands it all output that no client had, whenever that is cut off, and only once', async () => {
    const script = 'for i in $(seq 20000); do echo $i; echo $i >&2; done; kill $$';
    const pid = await start(script);
    for (let runtimes = 0; runtimes < 10; runtimes++) await nextRuntime();
    await until(() => commands.list().length === 0);
    await nextRuntime();
    const status = 'signal: terminated';
    const all = numbers(20_000);
    const { stdout, stderr, ...end } = await readToEnd(pid);
    expect([stdout === all, stderr === all, end.status]).to.eql([true, true, status]);
    await nextRuntime();
    expect(await readToEnd(pid)).to.include({ stdout: '', stderr: '', status });
  });

  it('hands it what was on its way to a client, and not what that has confirmed', async () => {
    const pid = await start('cat');
    const { signal } = new AbortController();
    const { events, confirm } = commands.find(byPid(pid)).attach(signal);
    const reading = events.read(1000, signal);
    for (const text of ['arrived', 'on its way']) {
      await send(pid, 'stdin', text);
      await reading.next();
    }
    confirm();
    await nextRuntime();
    commands.find(byPid(pid)).stdio.closeStdin();
    expect((await readToEnd(pid)).stdout).to.equal('on its way');
  });

  it('hands it the newest output that fits, and says how much is lost', async () => {
    const size = 2 * RUNTIME_LIMITS.unreadOutputBytes;
    const pid = await start(`head -c ${size} /dev/zero; echo last; exit 5`);
    await until(() => commands.list().length === 0);
    await nextRuntime();
    const { stdout, stderr, status } = await readToEnd(pid);
    const lost = Number(/(\d+) bytes of output were dropped/.exec(stderr)[1]);
    expect([lost + stdout.length, stdout.slice(-5), status]).to.eql([
      size + 5,
      'last\n',
      'exit status 5',
    ]);
    expect(stdout.length).to.be.above(0.85 * RUNTIME_LIMITS.unreadOutputBytes);
  });

  it('hands it a copy of the newest output if it has no spools, as one of version 1', async () => {
    const spawn = supervisor.spawn.bind(supervisor);
    supervisor.spawn = (spec, record) => spawn({ ...spec, isSpooled: false }, record);
    const pid = await start('head -c 300000 /dev/zero; echo last');
    await until(() => commands.list().length === 0);
    await nextRuntime();
    const { stdout, stderr } = await readToEnd(pid);
    const lost = Number(/(\d+) bytes of output were dropped/.exec(stderr)[1]);
    expect([lost + stdout.length, stdout.slice(-5)]).to.eql([300_005, 'last\n']);
  });

  it('hands it what is left of a timeout, and that the timeout ended a command', async () => {
    const pid = await start('echo started; exec sleep 60', { timeoutMs: 200 });
    await nextRuntime();
    await until(() => commands.list().length === 0);
    for (const stdout of ['started\n', '']) {
      await nextRuntime();
      const end = await readToEnd(pid);
      expect(end).to.include({ stdout, status: 'signal: killed' });
      expect(end.error).to.include('its timeout of 0.2 s');
      expect(end.stderr).to.match(/^sandbar: the command reached its timeout of 0.2 s.*\n$/);
    }
  });

  it('keeps what a caller that offers receipts has sent none for', async () => {
    const server = createRuntimeServer(runtime).listen(0, '127.0.0.1');
    await once(server, 'listening');
    const pid = await start('echo out');
    await until(() => commands.list().length === 0);
    const socket = connect(server.address().port, '127.0.0.1');
    let reply;
    socket.on('data', (bytes) => (reply += bytes));
    /** Sends receipts for the last reply, and says whether the next one has the output. */
    async function hasOutputAfter(receipts) {
      reply = '';
      const target = JSON.stringify({ process: { pid } });
      const body = `\0\0\0\0${String.fromCharCode(target.length)}${target}`;
      socket.write(
        `${RECEIPT.repeat(receipts)}POST /process.Process/Connect HTTP/1.1\r\nHost: box\r\n` +
          `Content-Type: application/connect+json\r\n${RECEIPTS_HEADER}: true\r\n` +
          `Content-Length: ${body.length}\r\n\r\n${body}`,
      );
      await until(() => reply.endsWith('0\r\n\r\n'));
      expect(reply).to.include('exit status 0');
      return reply.includes(btoa('out\n'));
    }
    try {
      // The first message is the start, and the second the output.
      const seen = [await hasOutputAfter(0), await hasOutputAfter(1), await hasOutputAfter(2)];
      expect(seen).to.eql([true, true, false]);
    } finally {
      socket.destroy();
      server.close();
    }
  });

  it('forgets the oldest endings', async () => {
    const pids = Array.from({ length: RUNTIME_LIMITS.endings }, (_, index) => 10_000_000 + index);
    const report = { status: 'exit status 0' };
    for (const pid of pids) await supervisor.keep(`${pid}`, { kind: 'ending', pid, report });
    await nextRuntime();
    await readToEnd(await start('true'));
    await nextRuntime();
    expect(supervisor.found.size).to.equal(RUNTIME_LIMITS.endings);
    expect(() => commands.findRecent(byPid(pids[0]))).to.throw('not found');
    expect((await readToEnd(pids[1])).status).to.equal('exit status 0');
  });

  it('runs no request that a runtime left half written', async () => {
    const fields = ['kx', 'd/', 'a/usr/bin/touch', `a${folder}/ran`];
    writeFileSync(`/proc/${child.pid}/fd/11`, encodeRequest('spawn', fields).subarray(0, -1));
    await nextRuntime();
    expect(supervisor.found.size).to.equal(0);
    await readToEnd(await start('true'));
    expect(existsSync(`${folder}/ran`)).to.equal(false);
  });

  it('adopts orphans, and ignores the signals that a command sends it', async () => {
    const pid = await start('(sleep 60 >/dev/null 2>&1 & echo $!); kill $PPID; kill -HUP $PPID');
    const orphan = Number((await readToEnd(pid)).stdout);
    const status = readFileSync(`/proc/${orphan}/status`, 'utf8');
    process.kill(orphan);
    expect(status).to.include(`PPid:\t${child.pid}\n`);
    await until(() => !existsSync(`/proc/${orphan}`));
  });

  it('leaves its commands with an unknown end when it is killed', async () => {
    const pid = await start('kill -9 $PPID; read line', { terminal: { cols: 80, rows: 24 } }).catch(
      () => {},
    );
    // It may be killed before it has told of the start.
    if (pid) expect((await readToEnd(pid)).status).to.include('supervisor was killed');
    expect(await supervisor.isAlive()).to.equal(false);
    expect((await rejection(start('true'))).code).to.equal('unavailable');
  });

  it("runs a template's start command once, and never in a restored tree", async () => {
    const template = (name) => ({
      start: {
        startCmd: `echo >>${name}`,
        readyCmd: `test -e ${name}`,
        user: 'root',
        workdir: folder,
        env: {},
      },
    });
    const ready = () => until(async () => !(await runtime.whyNotReady()));
    await nextRuntime('restored', template('restored'));
    expect(await runtime.whyNotReady()).to.equal(undefined);
    await nextRuntime('fresh', template('fresh'));
    expect(await runtime.whyNotReady()).to.include({ code: 503 });
    await ready();
    await nextRuntime('fresh', template('fresh'));
    expect(await runtime.whyNotReady()).to.equal(undefined);
    expect([existsSync(`${folder}/restored`), readFileSync(`${folder}/fresh`, 'utf8')]).to.eql([
      false,
      '\n',
    ]);
  });
});
