import { Sandbox, TimeoutError } from '@e2b/code-interpreter';
import { expect } from 'chai';
import { temporaryPools } from '../support/cluster.ts';
import { rejection } from '../support/until.ts';
import { shippedImage } from './images.ts';
import { interpreterOf } from './memory/rig.ts';
import { output } from './runtime-client.ts';

const AWKWARD = `'"\\ $(id) \${x}\n\té😀`;

const LIBRARIES = `aiohttp bokeh.plotting bs4 cv2 docx gensim imageio joblib jupyter_server kaleido
  librosa.feature nltk numba openpyxl orjson plotly pytest pytz requests scipy seaborn skimage.filters
  sklearn soundfile spacy sympy textblob tkinter tornado urllib3 xarray xlrd`;

/** The same few cells in each language. */
const CELLS = {
  r: {
    set: 'kept <- 41; next_of <- function(n) n + 1',
    get: 'next_of(kept)',
    value: '[1] 42',
    printEnv: 'cat(Sys.getenv("V"), Sys.getenv("W", "unset"))',
    fail: 'cat("first"); stop("no luck")',
    spin: 'while (TRUE) {}',
    wait: 'Sys.sleep(600)',
  },
  java: {
    set: 'var kept = 41; int nextOf(int n) { return n + 1; }',
    get: 'nextOf(kept)',
    value: '42',
    printEnv: 'System.out.print(System.getenv("V") + " " + System.getProperty("W", "unset"))',
    fail: 'System.out.print("first"); throw new IOException("no luck");',
    spin: 'while (true) {}',
    wait: 'Thread.sleep(600_000)',
  },
};

describe('the code interpreter, as it is published @long', () => {
  const newPool = temporaryPools();
  let sandbox: Sandbox;

  before(async function () {
    this.timeout(900_000);
    const image = await shippedImage('code-interpreter', { full: true });
    const pool = await newPool({ replicas: 0, container: interpreterOf(image) });
    sandbox = await Sandbox.create(pool.name, { timeoutMs: 600_000, envs: { V: AWKWARD } });
  });
  after(() => sandbox?.kill());

  async function run(language: string, code: string, envs = {}) {
    const execution = await sandbox.runCode(code, { language, envs, timeoutMs: 0 });
    expect(execution.error).to.equal(undefined);
    return { ...execution, stdout: execution.logs.stdout.join('') };
  }

  it('imports each library, and warns of nothing', async () => {
    const { logs } = await run('python', `import ${LIBRARIES.split(/\s+/).join(', ')}`);
    expect(logs.stderr).to.eql([]);
  });

  it('has the tools and the headers to build from source', async () => {
    await output(sandbox, 'which autoconf convert gfortran hg javac Rscript svn');
    await output(sandbox, 'test -x $JAVA_HOME/bin/javac && pkg-config libpq libxml-2.0 sqlite3');
  });

  for (const [language, cells] of Object.entries(CELLS)) {
    describe(`in ${language}`, () => {
      const value = async () => (await run(language, cells.get)).results.map(({ text }) => text);

      it("keeps its state, and gives a cell's value", async () => {
        expect((await run(language, cells.set)).results).to.eql([]);
        expect(await value()).to.eql([cells.value]);
      });

      it("has the sandbox's variables, and an execution's own for just that one", async () => {
        const envs = { V: 'own', W: AWKWARD };
        expect((await run(language, cells.printEnv, envs)).stdout).to.equal(`own ${AWKWARD}`);
        expect((await run(language, cells.printEnv)).stdout).to.equal(`${AWKWARD} unset`);
      });

      it('reports an error after the output before it, and runs the cell that waited', async () => {
        const [{ error, logs }, next] = await Promise.all([
          sandbox.runCode(cells.fail, { language }),
          value(),
        ]);
        expect(logs.stdout).to.eql(['first']);
        expect(error!.value).to.include('no luck');
        expect(next).to.eql([cells.value]);
        expect((await sandbox.runCode('nextOf(', { language })).error).not.to.equal(undefined);
      });

      it('interrupts the code of a caller that leaves, and keeps its state', async () => {
        for (const code of [cells.spin, cells.wait]) {
          const running = sandbox.runCode(code, { language, timeoutMs: 500 });
          expect(await rejection(running)).to.be.instanceOf(TimeoutError);
          expect(await value()).to.eql([cells.value]);
        }
      });
    });
  }

  it("shows R's tables and plots", async () => {
    const { results, logs } = await run('r', 'data.frame(x = 7); plot(1:3, main = "销售")');
    expect(results[0]!.html).to.include('<td>7</td>');
    expect(atob(results[1]!.png!).slice(1, 4)).to.equal('PNG');
    expect(logs.stderr).to.eql([]);
  });

  it('reports the failure of any Java declaration in a line', async () => {
    const { error } = await sandbox.runCode('int a = 1, b = a / 0;', { language: 'java' });
    expect(error).to.include({ name: 'java.lang.ArithmeticException', value: '/ by zero' });
  });

  it("gives a Java string as it is, and a cell's variables to its child processes", async () => {
    const { results } = await run('java', 'System.getProperty("V")');
    expect(results[0]!.text).to.equal(AWKWARD);
    const child = 'var status = new ProcessBuilder("printenv", "W").inheritIO().start().waitFor();';
    expect((await run('java', child, { W: 'own' })).stdout).to.equal('own\n');
  });
});
