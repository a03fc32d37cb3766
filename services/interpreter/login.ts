// A kernel starts as a command does: through a login shell, which reads /etc/profile and ~/.profile.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { userInfo } from 'node:os';
import { addAbortSignal, type Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import {
  parseEnviron,
  parseEnvironmentFile,
  splitEnviron,
  withoutKubernetes,
} from '../protocol/runtime/environment.ts';
import { readOptional } from '../protocol/runtime/optional-file.ts';
import type { EnvVariables } from './env.ts';
import { INTERPRETER_LIMITS } from './limits.ts';

function identity(): EnvVariables {
  try {
    const { username, homedir, shell } = userInfo();
    return { HOME: homedir, USER: username, LOGNAME: username, SHELL: shell ?? '/bin/sh' };
  } catch {
    // A pod can run as an ID that has no account.
    return {};
  }
}

// Read once: a fork has another host name than the one in HOSTNAME.
const CONTAINER_ENV = withoutKubernetes(parseEnviron(readFileSync('/proc/self/environ', 'utf8')));

/** The variables that a login starts with, in the order of a command's. */
export const envBeforeLogin = (sandboxEnv: EnvVariables): EnvVariables => ({
  ...parseEnvironmentFile(readOptional('/etc/environment')),
  ...CONTAINER_ENV,
  ...identity(),
  ...sandboxEnv,
});

/** /etc/profile replaces PATH. The runtime's script in /etc/profile.d restores it from this copy. */
export const withPathCopy = (env: EnvVariables): EnvVariables =>
  env.PATH ? { ...env, SANDBAR_PATH: env.PATH } : env;

/** Restores PATH where the runtime's script is missing: /etc is read-only, or it is not written yet. */
export const RESTORE_PATH = 'PATH=${SANDBAR_PATH:+$SANDBAR_PATH:}$PATH; unset SANDBAR_PATH';

/** The arguments with which bash logs in and then becomes `argv`, in `cwd` wherever the profile went. */
export const loginArguments = (
  cwd: string,
  argv: readonly string[],
  redirection = '',
): string[] => [
  '--login',
  '-c',
  `${RESTORE_PATH}; builtin cd -- "$1" && exec "\${@:2}" ${redirection}`,
  'bash',
  cwd,
  ...argv,
];

/** Those in which bash notes its own doings. */
const SHELL_NOTES = ['_', 'SHLVL', 'OLDPWD'];

/** The variables that a login left, from text in the format of /proc/<pid>/environ. */
export const parseLoginEnv = (environ: string): EnvVariables =>
  Object.fromEntries(splitEnviron(environ).filter(([name]) => !SHELL_NOTES.includes(name)));

/** The variables that a kernel would have if it started now. Rejects if the login fails. */
export async function envAfterLogin(cwd: string, sandboxEnv: EnvVariables): Promise<EnvVariables> {
  // On a descriptor of their own, since the profile may print.
  const report = ['/bin/cat', '/proc/self/environ'];
  const shell = spawn('/bin/bash', loginArguments(cwd, report, '>&3'), {
    cwd,
    env: withPathCopy(envBeforeLogin(sandboxEnv)),
    stdio: ['ignore', 'ignore', 'ignore', 'pipe'],
  });
  const signal = AbortSignal.timeout(INTERPRETER_LIMITS.loginMs);
  try {
    const [environ] = await Promise.all([
      text(addAbortSignal(signal, shell.stdio[3] as Readable)),
      once(shell, 'spawn'),
    ]);
    if (!environ) throw new Error('The profile ended the login');
    return parseLoginEnv(environ);
  } finally {
    shell.kill('SIGKILL');
  }
}
