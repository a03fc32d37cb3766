import { NotFoundError, Sandbox, TimeoutError } from '@e2b/code-interpreter';
import { expect } from 'chai';
import { PORTS } from '../../crds/ports.ts';
import { INTERPRETER_LIMITS } from '../../services/interpreter/limits.ts';
import { rejection, until } from '../support/until.ts';
import { CHART_SET_UP, CHARTS } from './interpreter-charts.ts';
import { output, routeTo, tokenOf } from './runtime-client.ts';

const AWKWARD = `'"\\ $(id) \`id\` \${x} !!\n\té😀\u2028`;

/** The same few cells in each language. */
const CELLS = {
  python: {
    set: 'kept = 41',
    get: 'print(kept + 1)',
    printEnv: 'import os; print(os.environ.get("V"), os.environ.get("W", "unset"), flush=True)',
    spin: 'while True: pass',
    wait: 'import asyncio; await asyncio.sleep(600)',
    flood: 'for i in range(2000): print(f"{i:99999}")',
  },
  javascript: {
    set: 'const kept = 41',
    get: 'console.log(kept + 1)',
    printEnv: 'console.log("%s", process.env.V, process.env.W ?? "unset")',
    spin: 'while (true) console.log("spinning")',
    wait: 'while (true) console.log(await new Promise((go) => setTimeout(go)))',
    flood: 'for (let i = 0; i < 2000; i++) console.log(String(i).padStart(99999))',
  },
  bash: {
    set: 'declare kept=41',
    get: 'echo $((kept + 1))',
    printEnv: `bash -c 'echo "$V" "\${W-unset}"'`,
    spin: 'while :; do :; done',
    wait: 'sleep 600; sleep 600',
    flood: 'seq -f %99999.0f 2000',
  },
};

describe('the code interpreter', () => {
  let sandbox: Sandbox;
  before(
    async () => (sandbox = await Sandbox.create({ timeoutMs: 600_000, envs: { V: AWKWARD } })),
  );
  after(() => sandbox?.kill());

  const root = (command: string) => output(sandbox, command, { user: 'root' });
  const stdout = async (code: string, options = {}) => {
    const { logs, error } = await sandbox.runCode(code, options);
    expect(error).to.equal(undefined);
    return logs.stdout.join('');
  };

  it('starts each kernel as a login would, also one that was warm @long', async () => {
    const envs = { KIT: '/opt/kit', PATH: '/opt/mine:/usr/local/bin:/usr/bin:/bin' };
    const other = await Sandbox.create({ envs: { ...envs, PYTHONPATH: '/opt/mine' } });
    const run = async (language: string, code: string) =>
      (await other.runCode(code, { language })).logs.stdout.join('').trim();
    try {
      const profile =
        'export PATH=$KIT/bin:$PATH TZ=Asia/Tokyo; umask 027; greet() { echo hi; }; cd /';
      await other.files.write('/etc/profile.d/kit.sh', profile, { user: 'root' });
      const report = 'echo $USER $LOGNAME $HOME $(id -G) $(umask) $(date +%Z) $LANG $PATH';
      const expected = await output(other, report, { user: 'root' });
      expect(expected).to.match(/^root root .* 0027 JST C.UTF-8 \/opt\/kit\/bin:\/opt\/mine:/);
      const cells = {
        python: `import os; os.system('${report}')`,
        javascript: `require('child_process').execSync('${report}', { stdio: 'inherit' })`,
        bash: report,
      };
      for (const [language, code] of Object.entries(cells)) {
        expect(await run(language, code), language).to.equal(expected);
      }
      expect(
        await run('python', 'import sys; print("/opt/mine" in sys.path, os.getcwd())'),
      ).to.equal('True /home/user');
      expect(await run('bash', 'greet; pwd')).to.equal('hi\n/home/user');
    } finally {
      await other.kill();
    }
  });

  const post = (path: string, body: unknown, token = tokenOf(sandbox)) =>
    fetch(process.env.E2B_SANDBOX_URL + path, {
      method: 'POST',
      headers: { ...routeTo(sandbox, PORTS.sandbox.interpreter), 'x-access-token': token },
      body: typeof body === 'string' ? body : JSON.stringify(body),
    });
  const kernels = async () => (await root('ls /run/sandbar-kernels')).split('\n').length;

  it('is handed out with Python and JavaScript running', async () => {
    const warm = await root('ls /run/sandbar-kernels');
    expect(warm.split('\n')).to.have.length(2);
    const contexts = await sandbox.listCodeContexts();
    expect(contexts.map(({ language }) => language)).to.eql(['python', 'javascript']);
    expect(await sandbox.runCode('1 + 1')).to.include({ text: '2', executionCount: 1 });
    await sandbox.runCode('1', { language: 'js' });
    expect(await root('ls /run/sandbar-kernels'), 'the kernels were replaced').to.equal(warm);
  });

  it('runs no code without the access token', async () => {
    for (const token of ['', 'wrong']) {
      const response = await post('/execute', { code: 'open("/tmp/ran", "w")' }, token);
      expect(response.status).to.equal(401);
    }
    expect(await sandbox.files.exists('/tmp/ran')).to.equal(false);
  });

  it('never has the access token in its memory, which a fork would get @long', async () => {
    await sandbox.runCode('"a cell that it has seen"');
    const search = `
import os
memory, found = open("/proc/" + os.environ["PID"] + "/mem", "rb", 0), set()
for line in open("/proc/" + os.environ["PID"] + "/maps"):
    if " rw-p " not in line: continue
    start, end = (int(each, 16) for each in line.split()[0].split("-"))
    memory.seek(start)
    data = memory.read(end - start)
    found |= {word for word in (os.environ["TOKEN"], "sandbar-pass") if word.encode() in data}
print(*found)`;
    const PID = await root("pgrep -f '[i]nterpreter.mjs serve'");
    const envs = { PID, TOKEN: tokenOf(sandbox), SEARCH: search };
    expect(await output(sandbox, 'python3 -c "$SEARCH"', { user: 'root', envs })).to.equal(
      'sandbar-pass',
    );
  });

  it('shows and restarts its contexts only to its owner, through any handle', async () => {
    const [context] = await (await Sandbox.connect(sandbox.sandboxId)).listCodeContexts();
    const headers = routeTo(sandbox, PORTS.sandbox.interpreter);
    const listing = await fetch(`${process.env.E2B_SANDBOX_URL}/contexts`, { headers });
    const restart = await post(`/contexts/${context.id}/restart`, {}, 'wrong');
    expect([listing.status, restart.status]).to.eql([401, 401]);
  });

  it('names what is wrong with a request', async () => {
    const cases = [
      ['/execute', '{', 400, 'not valid JSON'],
      ['/execute', {}, 400, 'code'],
      ['/execute', { code: '', language: 'js', context_id: 'x' }, 400, 'not both'],
      ['/execute', { code: '', context_id: 'gone' }, 404, 'gone'],
      ['/execute', { code: '', language: 'cobol' }, 400, 'bash, javascript, python'],
      ['/execute', { code: '', env_vars: { 'A=B': '' } }, 400, '"A=B"'],
      ['/contexts', { cwd: '/nowhere' }, 400, '/nowhere'],
      ['/contexts', { cwd: 'x'.repeat(20_000) }, 413, 'larger than'],
    ] as const;
    for (const [path, body, status, cause] of cases) {
      const response = await post(path, body);
      expect(await response.text()).to.include(cause);
      expect(response.status, cause).to.equal(status);
    }
  });

  for (const [language, cells] of Object.entries(CELLS)) {
    describe(`in ${language}`, () => {
      it("has the sandbox's variables, and an execution's own for just that one", async () => {
        const envs = { V: 'own', W: AWKWARD };
        expect(await stdout(cells.printEnv, { language, envs })).to.equal(`own ${AWKWARD}\n`);
        expect(await stdout(cells.printEnv, { language })).to.equal(`${AWKWARD} unset\n`);
      });

      it('interrupts the code of a caller that leaves, and keeps its state', async () => {
        await stdout(cells.set, { language });
        for (const code of [cells.spin, cells.wait]) {
          const run = sandbox.runCode(code, { language, timeoutMs: 500, envs: { W: 'left' } });
          expect(await rejection(run)).to.be.instanceOf(TimeoutError);
          expect(await stdout(cells.get, { language })).to.equal('42\n');
          expect(await stdout(cells.printEnv, { language })).to.match(/ unset\n$/);
        }
      });

      it('delivers 200 MB of output without holding it @long', async () => {
        const processes = "pgrep -f '[i]nterpreter.mjs|[s]andbar_kernel'";
        const megabytes = async (field: string) =>
          Number(
            await root(
              `for p in $(${processes}); do cat /proc/$p/status; done | awk '/^${field}/ { kb += $2 } END { print kb / 1024 }'`,
            ),
          );
        await root(`for p in $(${processes}); do echo 5 > /proc/$p/clear_refs; done`);
        const before = await megabytes('VmRSS');

        const response = await post('/execute', { code: cells.flood, language });
        let printed = 0;
        let rest = '';
        for await (const chunk of response.body!.pipeThrough(new TextDecoderStream())) {
          const lines = (rest + chunk).split('\n');
          rest = lines.pop()!;
          for (const { type, text, value } of lines.map((line) => JSON.parse(line))) {
            expect(type, value).not.to.equal('error');
            if (type === 'stdout') printed += text.length;
          }
        }
        expect(printed).to.equal(200_000_000);
        expect((await megabytes('VmHWM')) - before).to.be.below(160);
      });
    });
  }

  describe('in Python', () => {
    const results = async (code: string) => {
      const execution = await sandbox.runCode(code);
      expect(execution.error).to.equal(undefined);
      return execution.results;
    };
    const chart = async (code: string) =>
      (await results(`import matplotlib.pyplot as plt, pandas as pd\n${code}\nplt.show()`))[0]!
        .chart;

    it('reports an error after the output before it', async () => {
      const { logs, error } = await sandbox.runCode('print("first"); {}["key"]');
      expect(logs.stdout).to.eql(['first\n']);
      expect(error).to.include({ name: 'KeyError', value: "'key'" });
      expect(error!.traceback).to.include('Cell In[');
    });

    it('shows what child processes print', async () => {
      const code = `
        import multiprocessing, os
        child = multiprocessing.Process(target=print, args=["forked"]); child.start(); child.join()
        os.system("echo spawned")`;
      expect((await stdout(code)).split('\n')).to.have.members(['forked', 'spawned', '']);
    });

    it('imports modules from its cwd', async () => {
      await sandbox.files.write('mine.py', 'answer = 42');
      expect(await stdout('import mine; print(mine.answer)')).to.equal('42\n');
    });

    it("gives a DataFrame's columns, with exact numbers", async () => {
      const code = `
        import pandas as pd
        pd.DataFrame({"id": [2**62 + 1, 2], "x": [1.0, None], "t": pd.to_datetime(["2030-01-01", None])})`;
      expect(await (await post('/execute', { code })).text()).to.include(
        '"data":{"id":[4611686018427387905,2],"x":[1.0,null],"t":["2030-01-01T00:00:00",null]}',
      );
    });

    it('keeps every column of a DataFrame, whatever its name or its type', async () => {
      const code = `
        columns = [pd.array([1, None]), pd.Categorical(["x", None]), pd.to_timedelta(["1h", None]), [{3}, None]]
        pd.concat(map(pd.Series, columns), axis=1, keys=["a", "a", 1, "set"])`;
      expect((await results(code))[0]!.data).to.eql({
        a: [1, null],
        'a.1': ['x', null],
        1: ['0 days 01:00:00', null],
        set: [[3], null],
      });
    });

    it('gives a list or a dict as JSON too, where JSON can hold it', async () => {
      const [dict] = await results('import numpy; {1: numpy.arange(2), "x": [float("nan")]}');
      expect(dict!.json).to.eql({ 1: [0, 1], x: [null] });
      expect((await results('[print]'))[0]!.json).to.equal(undefined);
    });

    it("follows the time zone of an execution's variables", async () => {
      const code = 'import time; print(time.strftime("%Z"))';
      expect(await stdout(code, { envs: { TZ: 'Asia/Tokyo' } })).to.equal('JST\n');
      expect(await stdout(code)).to.equal('UTC\n');
    });

    it('says so when a DataFrame is too large to have data', async () => {
      const { results, logs } = await sandbox.runCode('pd.DataFrame({"a": range(1_000_001)})');
      expect(results[0]!.formats()).to.eql(['html']);
      expect(logs.stderr.join('')).to.include('more than 1,000,000 values');
    });

    it('shows an image that is shown or saved', async () => {
      const code = `
        from PIL import Image
        image = Image.new("RGB", (2, 2)); image.show(); image.save("/tmp/image.png")`;
      const signatures = (await results(code)).map(({ png }) => atob(png!).slice(1, 4));
      expect(signatures).to.eql(['PNG', 'PNG']);
    });

    it('reads a line chart', async () => {
      const code = `
        pd.Series([1, 100], pd.date_range("2030-01-01", periods=2), name="load").plot(logy=True)
        plt.axhline(5); plt.title("Load"); plt.ylabel("Power (W)")`.replace(/^ +/gm, '');
      const points = [
        ['2030-01-01T00:00:00Z', 1],
        ['2030-01-02T00:00:00Z', 100],
      ];
      expect(await chart(code)).to.deep.include({
        type: 'line',
        title: 'Load',
        x_scale: 'datetime',
        y_scale: 'log',
        y_unit: 'W',
        elements: [{ label: 'load', points }],
      });
    });

    it('reads everyday charts, and warns of nothing @long', async () => {
      await stdout(CHART_SET_UP);
      // Drawing the pictures would take most of the time.
      const show = 'display(plt.gcf(), exclude=["image/png"]); plt.close("all")';
      for (const [code, expected] of Object.entries(CHARTS)) {
        const { results, logs, error } = await sandbox.runCode(`${code}\n${show}`);
        expect([error, ...logs.stderr], code).to.eql([undefined]);
        const { chart } = results[0]!;
        if (expected === null) {
          expect(chart, code).to.equal(undefined);
          continue;
        }
        const plots = Array.isArray(expected) ? chart!.elements : [chart];
        expect(plots, code).to.have.length([expected].flat().length);
        [expected].flat().forEach((each, i) => expect(plots[i], code).to.deep.include(each));
      }
    });

    it('has a glyph for Chinese, Japanese, Korean and emoji, whatever the font @long', async () => {
      const draw = 'plt.title("销售 ひらがな 한글 📈 −1", weight="bold"); plt.plot([-1, 1])';
      const choices = [
        '',
        'import seaborn; seaborn.set_theme()',
        'plt.rcParams["font.sans-serif"] = ["SimHei"]',
        'plt.rcParams["font.family"] = "Times New Roman"',
      ];
      for (const choice of choices) {
        const code = `import matplotlib.pyplot as plt\nwith plt.rc_context():\n  ${choice}\n  ${draw}; plt.show()`;
        const { results, logs, error } = await sandbox.runCode(code);
        expect([error, results.length, ...logs.stderr], choice).to.eql([undefined, 1]);
      }
      // matplotlib warns of each missing glyph.
      const script = `import matplotlib.pyplot as plt; ${draw}; plt.savefig("/tmp/cjk.pdf")`;
      await output(sandbox, 'python -W error::UserWarning -c "$SCRIPT"', {
        envs: { SCRIPT: script },
      });
    });

    it('has the everyday libraries, and shows a plotly figure @long', async () => {
      const code = `
        import aiohttp, bs4, docx, openpyxl, requests, scipy.stats, sklearn.cluster, sympy
        import pandas, plotly.express
        pandas.DataFrame({"x": [7]}).to_excel("/tmp/a.xlsx")
        plotly.express.bar(pandas.read_excel("/tmp/a.xlsx"), y="x").show()`;
      const { results, logs, error } = await sandbox.runCode(code);
      expect([error, ...logs.stderr]).to.eql([undefined]);
      // The JS SDK leaves `extra` out of its own field of that name.
      expect(results.at(-1)!.raw.extra).to.have.property('application/vnd.plotly.v1+json');
    });

    it('reads each kind of chart in a figure', async () => {
      const figure = await chart(
        [
          '_, (a, b, c, d, e, f) = plt.subplots(6)',
          'a.scatter(["x"], [2], label="dots")',
          'pd.DataFrame({"p": [1], "q": [2]}, ["row"]).plot.barh(ax=b)',
          'c.pie([1, 3], labels=["one", "three"])',
          'd.boxplot([1, 2, 3, 4, 50], tick_labels=["box"], showmeans=True)',
          'e.boxplot([1, 2, 3, 4, 50], tick_labels=["box"], notch=True, patch_artist=True, orientation="horizontal")',
          'f.imshow([[0]])',
        ].join('\n'),
      );
      const quartiles = { first_quartile: 2, median: 3, third_quartile: 4 };
      const box = [
        'box_and_whisker',
        { label: 'box', min: 1, ...quartiles, max: 4, outliers: [50] },
      ];
      expect(figure.type).to.equal('superchart');
      expect(figure.elements.map(({ type, elements }) => [type, ...elements])).to.eql([
        ['scatter', { label: 'dots', points: [['x', 2]] }],
        ['bar', { label: 'row', group: 'p', value: 1 }, { label: 'row', group: 'q', value: 2 }],
        ['pie', { label: 'one', angle: 90, radius: 1 }, { label: 'three', angle: 270, radius: 1 }],
        box,
        box,
        ['unknown'],
      ]);
    });
  });

  it('runs TypeScript with imports and top-level await, and keeps what it declares', async () => {
    const language = 'ts';
    await sandbox.files.write('twice.mjs', 'export default (n) => 2 * n');
    const code = `
      import twice from './twice.mjs';
      import { basename, ParsedPath } from 'node:path';
      enum Size { Small = 21 }
      const n: number = await Promise.resolve(Size.Small);`;
    await stdout(code, { language });
    const again = 'const n: string = basename("/a/b") + twice(Size.Small); n';
    expect((await sandbox.runCode(again, { language })).text).to.equal('b42');
  });

  it('reports the line of a JavaScript error, and survives an uncaught one', async () => {
    const language = 'js';
    const { error } = await sandbox.runCode('import "node:os"\nnull.x', { language });
    expect(error!.name).to.equal('TypeError');
    expect(error!.traceback).to.match(/at cell-\d+:2:6$/);

    const code = 'Promise.reject(new Error("stray")); await new Promise(setImmediate); "alive"';
    const { text, logs } = await sandbox.runCode(code, { language });
    expect(text).to.equal('alive');
    expect(logs.stderr.join('')).to.include('stray');
  });

  it('survives the collection of a JavaScript cell that could never finish', async () => {
    const language = 'js';
    await rejection(sandbox.runCode('await new Promise(() => {})', { language, timeoutMs: 300 }));
    await stdout(
      'v8 = require("v8"); v8.setFlagsFromString("--expose-gc"); require("vm").runInNewContext("gc")()',
      { language },
    );
  });

  it("keeps bash's streams apart, and reports its exit status", async () => {
    const code = 'cat <<END\n\ttab!\nEND\ncat; echo oops > /dev/stderr; (exit 7)';
    const { logs, error } = await sandbox.runCode(code, { language: 'bash' });
    expect(logs).to.eql({ stdout: ['\ttab!\n'], stderr: ['oops\n'] });
    expect(error).to.include({ name: 'ExitStatus', value: '7' });
    expect(await stdout('echo done; exit 0', { language: 'bash' })).to.equal('done\n');
  });

  it('streams output as it comes, with keepalives in a silence', async () => {
    const code = 'import time; print("early"); time.sleep(6)';
    const lines = (await (await post('/execute', { code })).text()).trimEnd().split('\n');
    expect(lines.map((line) => JSON.parse(line).type)).to.eql([
      'number_of_executions',
      'stdout',
      'keepalive',
      'end_of_execution',
    ]);
  });

  it('gives each of several callers at once its own output and variables', async () => {
    const numbers = ['1', '2', '3', '4', '5'];
    const code = 'import os, time; time.sleep(0.02); print(os.environ["N"], end="")';
    const printed = await Promise.all(numbers.map((N) => stdout(code, { envs: { N } })));
    expect(printed).to.eql(numbers);
  });

  describe('a context', () => {
    it('has its own cwd and state, until it is restarted or removed', async () => {
      const cwd = `/tmp/${AWKWARD}`;
      await sandbox.files.makeDir(cwd);
      const context = await sandbox.createCodeContext({ cwd });
      expect(await stdout('import os; own = 1; print(os.getcwd())', { context })).to.equal(
        `${cwd}\n`,
      );
      expect((await sandbox.runCode('own')).error?.name).to.equal('NameError');

      await sandbox.restartCodeContext(context);
      expect((await sandbox.runCode('own', { context })).error?.name).to.equal('NameError');

      const running = await kernels();
      const onStdout = () => sandbox.removeCodeContext(context);
      const { error } = await sandbox.runCode('print(1)\nwhile True: pass', { context, onStdout });
      expect(error?.value).to.include('its context was removed');
      expect(await kernels()).to.equal(running - 1);
      expect(await rejection(sandbox.runCode('1', { context }))).to.be.instanceOf(NotFoundError);
    });

    it('needs no token, so it starts no process and there is a limit', async () => {
      const running = await kernels();
      const create = () => sandbox.createCodeContext();
      const contexts = await Promise.all(
        Array.from({ length: INTERPRETER_LIMITS.contexts }, create),
      );
      expect((await rejection(create())).message).to.match(/429.*Remove one first/);
      expect(await kernels()).to.equal(running);
      await Promise.all(contexts.map((context) => sandbox.removeCodeContext(context)));
    });
  });

  describe('a kernel that the user installs', () => {
    const language = 'extra';
    before(() => root('python -m ipykernel install --name extra --env FROM_SPEC yes'));

    it("works by name, with the sandbox's variables", async () => {
      const code = 'import os; print(os.environ["FROM_SPEC"], os.environ["V"])';
      expect(await stdout(code, { language })).to.equal(`yes ${AWKWARD}\n`);
    });

    it('is refused variables for one execution', async () => {
      const { message } = await rejection(sandbox.runCode('1', { language, envs: { A: 'b' } }));
      expect(message).to.include('cannot take variables for one execution');
    });

    it('says why it does not start', async () => {
      const argv = ['sh', '-c', 'echo no licence >&2; exit 9'];
      await sandbox.files.write(
        '.local/share/jupyter/kernels/bad/kernel.json',
        JSON.stringify({ argv }),
      );
      const { message } = await rejection(sandbox.runCode('1', { language: 'bad' }));
      expect(message).to.match(/exited with code 9\s+no licence/);
    });

    it('cannot be reached from outside', async () => {
      const code =
        'import ipykernel; print(ipykernel.get_connection_info(unpack=True)["shell_port"])';
      const port = Number(await stdout(code, { language }));
      await sandbox.commands.run('python -m http.server -b 127.0.0.1 8123', { background: true });
      const get = (port: number) =>
        fetch(process.env.E2B_SANDBOX_URL!, { headers: routeTo(sandbox, port) });
      await until(async () => (await get(8123)).ok);
      expect(await (await get(port)).text()).to.include('port is not open');
    });
  });

  it("opens no TCP port for the image's own kernels", async () => {
    const code = 'import psutil; print(psutil.Process().net_connections("tcp"))';
    expect(await stdout(code)).to.equal('[]\n');
  });

  describe('recovers', () => {
    it('from a kernel that dies, and says that its state is gone', async () => {
      const { error } = await sandbox.runCode('import os; os.kill(os.getpid(), 9)');
      expect(error).to.include({ name: 'KernelEnded' });
      expect(error!.value).to.include('SIGKILL');
      const { text, logs } = await sandbox.runCode('import os; len(os.environ["V"]) > 0');
      expect(text).to.equal('True');
      expect(logs.stderr.join('')).to.include('without earlier state');
    });

    it('from a kernel that runs out of memory, and names the limit', async () => {
      const { memoryMB } = await sandbox.getInfo();
      const { error } = await sandbox.runCode(`b'x' * (${memoryMB + 256} << 20)`);
      expect(error!.value).to.match(new RegExp(`out of memory.* ${memoryMB} MiB`));
      expect((await sandbox.runCode('1')).text).to.equal('1');
    });

    it('from code that ignores an interrupt @long', async () => {
      const code = 'import signal, time; signal.signal(2, signal.SIG_IGN); time.sleep(600)';
      await rejection(sandbox.runCode(code, { timeoutMs: 500 }));
      const { text, logs } = await sandbox.runCode('1');
      expect(text).to.equal('1');
      expect(logs.stderr.join('')).to.include('ignored an interrupt');
    });

    it('from its server being killed, and leaves no kernel behind', async () => {
      const pid = (await sandbox.runCode('import os; os.getpid()')).text;
      await root("kill -9 $(pgrep -f '[i]nterpreter.mjs serve')");
      const { logs } = await until(async () => {
        const execution = await sandbox.runCode('1').catch(() => undefined);
        return execution?.text === '1' && execution;
      });
      expect(logs.stderr.join('')).to.include('without earlier state');
      expect(await sandbox.files.exists(`/proc/${pid}`)).to.equal(false);
    });
  });
});
