// Carries out one call of a template's build, inside the build's sandbox. It needs nothing from the image.
import { rmSync } from 'node:fs';
import { SEALED_ENV_FILE, type BuilderCall } from '../../protocol/runtime/build.ts';
import { parseEnviron } from '../../protocol/runtime/environment.ts';
import { readOptional } from '../../protocol/runtime/optional-file.ts';
import { toRuntimeError } from '../errors.ts';
import { readTemplateFile, writeTemplateFile } from '../template.ts';
import { applyBuilderCall } from './steps.ts';

// The launcher hands the environment over as arguments, since it is not meant for our Node.
const [request, ...environ] = process.argv.slice(2);
const variables = parseEnviron(environ.join('\0'));

/** Reads and removes the base template's sealed variables, which the finished build replaces. */
function takeSealedEnv(): string | undefined {
  const sealed = readOptional(SEALED_ENV_FILE);
  rmSync(SEALED_ENV_FILE, { force: true });
  return sealed || undefined;
}

try {
  const call = JSON.parse(request!) as BuilderCall;
  const file = applyBuilderCall(
    call,
    readTemplateFile() ?? { version: 1, user: 'root', env: {} },
    variables,
  );
  writeTemplateFile(file);
  const { user, workdir, env } = file;
  const sealedEnv = call.verb === 'begin' ? takeSealedEnv() : undefined;
  const answer = { user, workdir, env, sealedEnv, hasStart: !!file.start };
  process.stdout.write(JSON.stringify(answer), () => process.exit(0));
} catch (error) {
  process.stdout.write(JSON.stringify({ error: toRuntimeError(error).message }), () =>
    process.exit(1),
  );
}
