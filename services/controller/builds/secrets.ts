// E2B's SDKs describe a build's variables as only for the build, and send a Dockerfile's ARG as ENV.
// So callers may put a secret there, and not expect that the template's sandboxes have it.
import type { BuildStep } from '../../domain/builds/build.ts';

const SECRET_NAME = /(TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|_KEY)$/i;

/** The variables that are named like secrets, and still have a value after the last step. */
export function likelySecretsOf(steps: readonly BuildStep[]): string[] {
  const values = new Map<string, string | undefined>();
  for (const { type, args } of steps) {
    if (type !== 'ENV') continue;
    for (let at = 0; at < args.length; at += 2) values.set(args[at]!, args[at + 1]);
  }
  return [...values]
    .filter(([name, value]) => value && SECRET_NAME.test(name))
    .map(([name]) => name);
}
