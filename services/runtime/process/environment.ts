import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseEnvironmentFile } from '../../protocol/runtime/environment.ts';
import { readOptional } from '../../protocol/runtime/optional-file.ts';
import { resolvePath, type ActingUser, type User } from '../users.ts';
import type { Variables } from '../variables.ts';

const DEFAULT_PATH = '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin';

const PROFILE_SCRIPT = '/etc/profile.d/00-sandbar-path.sh';

const RESTORE_PATH = `# /etc/profile replaces PATH. This puts the sandbox's own back in front.
if [ -n "\${SANDBAR_PATH-}" ]; then
  sandbar_rest=$PATH:
  PATH=$SANDBAR_PATH
  while [ -n "$sandbar_rest" ]; do
    sandbar_dir=\${sandbar_rest%%:*}
    sandbar_rest=\${sandbar_rest#*:}
    case :$PATH: in *:"$sandbar_dir":*) ;; *) PATH=$PATH:$sandbar_dir ;; esac
  done
  unset SANDBAR_PATH sandbar_rest sandbar_dir
fi
`;

/**
 * Makes login shells keep the PATH that they are given, and returns the variables they need for it, or
 * undefined if no profile replaces it.
 * Where /etc is closed to us, BASH_ENV does the same for commands, though not for terminals.
 */
export function preserveLoginPath(stateDir: string): Variables | undefined {
  if (!existsSync('/etc/profile')) return undefined;
  try {
    // A restored shell may be reading it.
    if (readOptional(PROFILE_SCRIPT) !== RESTORE_PATH) writeFileSync(PROFILE_SCRIPT, RESTORE_PATH);
    return {};
  } catch {
    const script = join(stateDir, 'path.sh');
    writeFileSync(script, `${RESTORE_PATH}unset BASH_ENV\n`);
    return { BASH_ENV: script };
  }
}

/**
 * Where a command's variables come from. Of /etc/environment, `container`, `user`, `sandbox` and
 * `request`, the later wins.
 */
interface EnvironmentSources {
  readonly container: Variables;
  readonly user: User;
  readonly sandbox: Variables;
  readonly request: Variables;
  /** For a login shell only: what `preserveLoginPath` returned. */
  readonly login?: Variables;
  readonly hasTerminal?: boolean;
}

/** Merges the variables of one command. */
export function commandEnvironment(sources: EnvironmentSources): Variables {
  const { container, user, sandbox, request, login, hasTerminal } = sources;
  const defaults = {
    PATH: DEFAULT_PATH,
    SHELL: user.shell ?? programFor(BASH),
    ...(hasTerminal && { TERM: 'xterm-256color' }),
    ...parseEnvironmentFile(readOptional('/etc/environment')),
  };
  const identity = { HOME: user.home, USER: user.name, LOGNAME: user.name };
  const variables = { ...defaults, ...container, ...identity, ...sandbox, ...request };
  return login ? { ...login, ...variables, SANDBAR_PATH: variables.PATH } : variables;
}

/** The SDKs run everything through this shell, whatever the image. */
const BASH = '/bin/bash';

/** The program to run for `cmd`: `sh` stands in where the image has no bash. */
export const programFor = (cmd: string): string =>
  cmd === BASH && !existsSync(BASH) ? '/bin/sh' : cmd;

/** The directory that a command starts in. */
export function workdirFor(given: string | undefined, caller: ActingUser): string {
  const path = resolvePath(given ?? '', caller);
  // Accounts such as `nobody` have a home that does not exist.
  return given || caller.defaultWorkdir || existsSync(path) ? path : '/';
}
