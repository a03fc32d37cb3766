// What a login in a sandbox starts from. Commands and the code interpreter's kernels agree on it.
import { existsSync } from 'node:fs';
import { hostname } from 'node:os';

type Variables = Readonly<Record<string, string>>;

/** The names and values in text of the format of /proc/<pid>/environ. */
export const splitEnviron = (environ: string) =>
  environ.split('\0').flatMap((line) => {
    const at = line.indexOf('=');
    return at < 1 ? [] : [[line.slice(0, at), line.slice(at + 1)] as const];
  });

/** The container's own variables, from text in that format. */
export const parseEnviron = (environ: string): Variables =>
  Object.fromEntries(splitEnviron(environ).filter(([name]) => !name.startsWith('SANDBAR_')));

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
