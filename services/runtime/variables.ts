import { existsSync } from 'node:fs';
import { hostname } from 'node:os';
import { RuntimeError } from './errors.ts';

/** Environment variables, by name. */
export type Variables = Readonly<Record<string, string>>;

/** Refuses what `execve` cannot carry. The message never holds a value. */
export function checkVariables(variables: object): asserts variables is Variables {
  for (const [name, value] of Object.entries(variables)) {
    if (!/^[^=\0]+$/.test(name)) {
      throw new RuntimeError('invalid', 'a variable name must not be empty or hold "=" or NUL');
    }
    if (typeof value !== 'string' || value.includes('\0')) {
      throw new RuntimeError('invalid', `the variable ${name} must be a string without NUL`);
    }
  }
}

/** The container's own variables, from text in the format of /proc/<pid>/environ. */
export function parseEnviron(environ: string): Variables {
  const pairs = environ.split('\0').flatMap((line) => {
    const at = line.indexOf('=');
    if (at < 1 || line.startsWith('SANDBAR_')) return [];
    return [[line.slice(0, at), line.slice(at + 1)] as const];
  });
  return Object.fromEntries(pairs);
}

const API_SERVER_VARIABLE = /^KUBERNETES_(SERVICE_(HOST|PORT(_HTTPS)?)|PORT(_\d+_TCP\w*)?)$/;
const SERVICE_ACCOUNT_TOKEN = '/var/run/secrets/kubernetes.io/serviceaccount/token';

/**
 * A container's variables, less those that Kubernetes adds to every pod. Programs that see the API
 * server's address try to call it, so that stays only where the pod has a token for it.
 */
export function withoutKubernetes(
  variables: Variables,
  hasToken = existsSync(SERVICE_ACCOUNT_TOKEN),
): Variables {
  const isAdded = (name: string, value: string) =>
    name === 'HOSTNAME' ? value === hostname() : !hasToken && API_SERVER_VARIABLE.test(name);
  return Object.fromEntries(Object.entries(variables).filter((pair) => !isAdded(...pair)));
}

/** The variables in the text of /etc/environment. As at a login, quotes go and nothing is expanded. */
export function parseEnvironmentFile(text: string): Variables {
  const lines = text.matchAll(/^[ \t]*(?:export )?(\w+)=([^\0\n#]*)/gm);
  return Object.fromEntries(
    [...lines].map(([, name, value = '']) => [name, value.replace(/^["'](.*?)["']?$/, '$1')]),
  );
}
