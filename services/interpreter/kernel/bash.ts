import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { spawnTied } from '../child.ts';
import { RESTORE_PATH } from '../login.ts';
import type { Cell, CellOutcome, Evaluator } from './evaluator.ts';

// Node gives a child sockets, on which `> /dev/stderr` fails. `cat` puts real pipes in between.
// Only an interactive shell answers SIGINT by dropping its command and reading the next one.
const SHELL = `exec /bin/bash --login --noediting -i +H +m +o history \
  > >(trap '' INT; exec cat) 2> >(trap '' INT; exec cat >&2)`;

// Output, errors and exit statuses move out of a cell's way. Prompts go nowhere.
const SET_UP = `exec 20>&1 21>&2 22>&3 2>/dev/null 3>&-; unset HISTFILE PROMPT_COMMAND; ${RESTORE_PATH}`;
const CELL_STDIO = '</dev/null >&20 2>&21 20>&- 21>&- 22>&-';

const quote = (text: string): string => `'${text.replaceAll("'", `'\\''`)}'`;

const failure = (ename: string, evalue: string): CellOutcome => ({
  error: { ename, evalue, traceback: [] },
});

const NAME = /^[A-Za-z_]\w*$/;

/** The commands that set variables for good. A running shell has no way to set other names. */
const exportCommands = (env: Cell['env']): string =>
  Object.entries(env)
    .filter(([name]) => NAME.test(name))
    .map(([name, value]) => `builtin export ${name}=${quote(value)}\n`)
    .join('');

/** The command that runs a file in the shell itself, with variables that last as long as it. */
export function sourceCommand(file: string, env: Cell['env']): string {
  const assignments = Object.entries(env).map(([name, value]) => {
    if (!NAME.test(name)) {
      throw new RangeError(`bash cannot have a variable named ${JSON.stringify(name)}`);
    }
    return `${name}=${quote(value)} `;
  });
  return `${assignments.join('')}source ${quote(file)}`;
}

/** Starts a login shell as the evaluator for bash. */
export function startBash(secret: string, dir: string): Evaluator {
  const shell = spawnTied(['/bin/bash', '--norc', '-c', SHELL], { stdio: Array(4).fill('pipe') });
  const statuses = createInterface(shell.stdio[3] as Readable);
  const input = shell.stdin!.on('error', () => {});
  const mark = `builtin printf '\\0%s' ${secret}`;
  input.write(`${SET_UP}; builtin cd -- ${quote(process.cwd())}\n`);

  async function evaluate({ code, env, sandboxEnv }: Cell): Promise<CellOutcome> {
    let command = '';
    let refusal: CellOutcome | undefined;
    try {
      command = `{ ${sourceCommand(`${dir}/cell`, env)}; } ${CELL_STDIO}`;
    } catch (error) {
      refusal = failure('InvalidVariable', (error as Error).message);
    }
    // Users' text goes through files: an interrupt can make the shell lose part of a typed line.
    const run = exportCommands(sandboxEnv) + command;
    await Promise.all([writeFile(`${dir}/cell`, code), writeFile(`${dir}/run`, run)]);
    input.write(`builtin source ${quote(`${dir}/run`)}\n`);
    input.write(`builtin echo $? >&22; ${mark} >&20; ${mark} >&21\n`);
    const [status] = (await once(statuses, 'line')) as [string];
    return refusal ?? (status === '0' ? {} : failure('ExitStatus', status));
  }

  return { process: shell, evaluate };
}
