import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import * as z from 'zod';
import type { EnvVariables } from '../env.ts';
import { InterpreterError } from '../errors.ts';

// Jupyter's own order, with the home of each of the sandbox's two users. The image's kernels come last.
const DATA_DIRS = [
  ...(process.env.JUPYTER_PATH?.split(':') ?? []),
  '/root/.local/share/jupyter',
  '/home/user/.local/share/jupyter',
  '/usr/local/share/jupyter',
  '/usr/share/jupyter',
  '/opt/sandbar',
];

const KernelJson = z.object({
  argv: z.array(z.string()).min(1),
  language: z.string().default(''),
  env: z.record(z.string(), z.string()).default({}),
  interrupt_mode: z.enum(['signal', 'message']).default('signal'),
  metadata: z
    .object({ sandbar: z.boolean().optional(), sandbar_variables: z.boolean().optional() })
    .default({}),
});

/** How to start one kind of kernel, from its `kernel.json`. */
export interface Kernelspec {
  readonly name: string;
  readonly dir: string;
  readonly argv: readonly string[];
  readonly language: string;
  readonly env: EnvVariables;
  readonly interruptMode: 'signal' | 'message';
  /** Whether it is one of Sandbar's own, which speak IPC and drop no output. */
  readonly bundled: boolean;
  /** Whether it sets the variables in a request's metadata. */
  readonly takesVariables: boolean;
}

/** A kernelspec, or what is wrong with it. A broken one matters only to those who ask for it. */
type InstalledKernelspec = Kernelspec | { readonly name: string; readonly problem: string };

export function parseKernelspec(name: string, dir: string, json: string): InstalledKernelspec {
  try {
    const { argv, language, env, interrupt_mode, metadata } = KernelJson.parse(JSON.parse(json));
    const bundled = metadata.sandbar ?? false;
    const takesVariables = metadata.sandbar_variables ?? bundled;
    const interruptMode = interrupt_mode;
    return { name, dir, argv, language, env, interruptMode, bundled, takesVariables };
  } catch (error) {
    const cause = error instanceof z.ZodError ? z.prettifyError(error) : 'it is not JSON';
    return { name, problem: `${dir}/kernel.json is invalid: ${cause}` };
  }
}

/** Every kernelspec in the sandbox, in the order in which Jupyter looks for them. */
export async function installedKernelspecs(): Promise<InstalledKernelspec[]> {
  const installed = [];
  for (const parent of DATA_DIRS.map((dir) => join(dir, 'kernels'))) {
    for (const name of await readdir(parent).catch(() => [])) {
      const dir = join(parent, name);
      const json = await readFile(join(dir, 'kernel.json'), 'utf8').catch(() => undefined);
      if (json !== undefined) installed.push(parseKernelspec(name.toLowerCase(), dir, json));
    }
  }
  return installed;
}

/** The first kernel of that name, or else the first for that language: `r` finds `ir`. */
export function chooseKernelspec(
  installed: readonly InstalledKernelspec[],
  wanted: string,
): Kernelspec {
  const spec =
    installed.find(({ name }) => name === wanted) ??
    installed.find((spec) => 'language' in spec && spec.language.toLowerCase() === wanted);
  if (!spec) {
    const names = [...new Set(installed.map(({ name }) => name))].sort().join(', ');
    throw new InterpreterError(
      'invalid',
      `No kernel for ${JSON.stringify(wanted)} is installed. There are: ${names}`,
    );
  }
  if ('problem' in spec) throw new InterpreterError('invalid', spec.problem);
  return spec;
}

/** The command and the variables that start the kernel, with Jupyter's placeholders filled in. */
export function launchCommand(spec: Kernelspec, connectionFile: string, baseEnv: EnvVariables) {
  const expand = (value: string) =>
    value.replace(/\$\{(\w+)\}/g, (whole, name: string) => baseEnv[name] ?? whole);
  const own = Object.entries(spec.env).map(([name, value]) => [name, expand(value)] as const);
  return {
    argv: spec.argv.map((arg) =>
      arg.replace(/\{(connection_file|resource_dir)\}/g, (_, name) =>
        name === 'resource_dir' ? spec.dir : connectionFile,
      ),
    ),
    env: { ...baseEnv, ...Object.fromEntries(own) },
  };
}
