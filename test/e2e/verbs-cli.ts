import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { buffer, text } from 'node:stream/consumers';
import { register } from 'prom-client';
import { printError } from '../../services/cli/output.ts';
import { normalizeArguments, program } from '../../services/cli/program.ts';

export const MAIN = ['scripts/cli.mjs'];

/** Runs `sandbar` in this process, which saves its start. One at a time: it borrows the console. */
export async function sandbar(...given: string[]) {
  const words = normalizeArguments(given);
  // Mocha requires our modules, so `import()` loads them a second time, with the same metrics.
  register.clear();
  const command = await program(words).finally(() => register.clear());
  const { log, error } = console;
  const said = { stdout: '', stderr: '' };
  console.log = (line) => (said.stdout += `${line}\n`);
  console.error = (line) => (said.stderr += `${line}\n`);
  for (const each of command.commands) each.exitOverride().configureOutput({ writeErr() {} });
  try {
    await command.parseAsync(words, { from: 'user' }).catch(({ message }) => printError(message));
    return { ...said, code: process.exitCode ?? 0 };
  } finally {
    Object.assign(console, { log, error });
    process.exitCode = undefined;
  }
}

export async function succeeding(...words: string[]): Promise<string> {
  const { code, stdout, stderr } = await sandbar(...words);
  if (code !== 0) throw new Error(`sandbar ${words.join(' ')}\n${stderr}`);
  return stdout.trimEnd();
}

export const json = async (...words: string[]) => JSON.parse(await succeeding(...words, '-ojson'));

export async function refusal(...words: string[]): Promise<string> {
  const { code, stdout, stderr } = await sandbar(...words);
  if (code !== 1) throw new Error(`sandbar ${words.join(' ')} ended with ${code}\n${stdout}`);
  return stderr;
}

/** Runs it as a program, for what needs a stdin of its own. */
export async function piped(words: string[], input: Buffer | string = '') {
  const child = spawn(process.execPath, [...MAIN, ...words]);
  child.stdin.end(input);
  const [stdout, stderr, [code]] = await Promise.all([
    buffer(child.stdout),
    text(child.stderr),
    once(child, 'close'),
  ]);
  return { stdout, stderr, code };
}
