import { chmodSync, existsSync, mkdirSync, statSync } from 'node:fs';
import { resolve } from 'node:path';
import {
  COPY_ARCHIVE,
  type BuilderCall,
  type StartCommands,
} from '../../protocol/runtime/build.ts';
import type { TemplateFile } from '../template.ts';
import { DEFAULT_USER } from '../users.ts';
import { checkVariables, type Variables } from '../variables.ts';
import { copyFromArchive } from './copy.ts';
import * as owners from './owners.ts';

const REFERENCE = /\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(?::([-+])((?:[^{}]|\{\w*\})*))?\})/g;

/** Fills in `$A`, `${A}`, `${A:-word}` and `${A:+word}`. All else is text: nothing is run. */
export const expandVariables = (text: string, variables: Variables): string =>
  text.replace(REFERENCE, (_all, bare?: string, braced?: string, sign?: string, word = '') => {
    const name = (bare ?? braced)!;
    const value = Object.hasOwn(variables, name) ? variables[name]! : '';
    const takesWord = sign === (value ? '+' : '-');
    return takesWord ? expandVariables(word, variables) : value;
  });

const MAX_ENV_KIB = 100;

function withEnv(file: TemplateFile, args: readonly string[], fill: (text: string) => string) {
  const pairs = args.flatMap((name, at) => (at % 2 ? [] : [[name, fill(args[at + 1]!)]]));
  const env = { ...file.env, ...Object.fromEntries(pairs) };
  checkVariables(env);
  const sealedNames = file.sealedNames?.filter((name) => !pairs.some(([set]) => set === name));
  if (Buffer.byteLength(JSON.stringify(env)) <= MAX_ENV_KIB * 1024)
    return { ...file, env, sealedNames };
  throw new Error(`a template's variables are at most ${MAX_ENV_KIB} KiB in all`);
}

/**
 * As on E2B, the default user owns their home, and anyone can install into /usr/local and write /code.
 * The variables stay, but for those that the base had sealed.
 */
function finish(file: TemplateFile, { startCmd, readyCmd }: StartCommands): TemplateFile {
  const account = owners.ensureAccount(DEFAULT_USER);
  if (account.home === `/home/${DEFAULT_USER}`) owners.populateHome(account);
  mkdirSync('/code', { recursive: true });
  for (const root of ['/code', '/usr/local'].filter(existsSync)) {
    for (const { path, stats } of owners.walkTree(root)) {
      if (stats.isDirectory() && stats.uid !== account.uid) chmodSync(path, 0o777);
    }
  }
  const { user, workdir, sealedNames = [] } = file;
  const env = Object.fromEntries(
    Object.entries(file.env).filter(([name]) => !sealedNames.includes(name)),
  );
  const inherited = file.start && { ...file.start, env: { ...file.start.env, ...env } };
  const start =
    startCmd || readyCmd ? { startCmd, readyCmd, user, workdir, env: file.env } : inherited;
  return { ...file, env, start, sealedNames: undefined };
}

/** Does what a call asks of the sandbox's files, and returns the template as it then is. */
export function applyBuilderCall(
  call: BuilderCall,
  file: TemplateFile,
  container: Variables,
): TemplateFile {
  const fill = (text: string): string => expandVariables(text, { ...container, ...file.env });
  switch (call.verb) {
    case 'begin':
      owners.allowSudo(owners.ensureAccount(DEFAULT_USER));
      return { ...file, user: DEFAULT_USER };
    case 'inherit':
      return { ...file, env: { ...file.env, ...call.env }, sealedNames: Object.keys(call.env) };
    case 'ENV':
      return withEnv(file, call.args, fill);
    case 'USER': {
      const account = owners.ensureAccount(fill(call.args[0]!));
      if (call.args[1] === 'true') owners.allowSudo(account);
      return { ...file, user: account.name };
    }
    case 'WORKDIR': {
      const workdir = resolve(file.workdir ?? '/', fill(call.args[0]!));
      owners.makeOwnedFolder(workdir, owners.parseOwner(file.user));
      if (!statSync(workdir).isDirectory()) throw new Error(`${workdir} is not a folder`);
      return { ...file, workdir };
    }
    case 'COPY': {
      const [source, target, owner, mode] = call.args as [string, string, string?, string?];
      copyFromArchive(COPY_ARCHIVE, {
        source,
        target: fill(target),
        mode: mode ? parseInt(mode, 8) : undefined,
        owner: owners.parseOwner(fill(owner || file.user)),
        workdir: file.workdir ?? owners.findAccount(file.user)?.home ?? '/',
      });
      return file;
    }
    case 'finish':
      return finish(file, call);
    default:
      return file;
  }
}
