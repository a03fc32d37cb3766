import * as z from 'zod';

/** Environment variables, by name. */
export type EnvVariables = Readonly<Record<string, string>>;

// Linux's limit for one `NAME=value`: with a longer one, no program can be started.
const MAX_ENTRY_BYTES = 128 * 1024 - 1;

function findProblem(name: string, value: string): string | undefined {
  if (!/^[^=\0]+$/.test(name)) return 'needs a name that is not empty and has no "=" or NUL';
  if (value.includes('\0')) return 'has a NUL in its value';
  if (!`${name}=${value}`.isWellFormed()) return 'is not valid Unicode';
  if (Buffer.byteLength(`${name}=${value}`) > MAX_ENTRY_BYTES) return 'is larger than 128 KiB';
}

/** Checks that variables can be given to a process. */
export const EnvVariables = z.record(z.string(), z.string()).superRefine((env, ctx) => {
  for (const [name, value] of Object.entries(env)) {
    const problem = findProblem(name, value);
    if (problem) ctx.addIssue(`The variable ${JSON.stringify(name.slice(0, 100))} ${problem}`);
  }
});

/** The variables of `wanted` that `had` lacks or has otherwise. */
export const envChanges = (had: EnvVariables, wanted: EnvVariables): EnvVariables =>
  Object.fromEntries(Object.entries(wanted).filter(([name, value]) => had[name] !== value));

/**
 * The variables that the loader, libc, Python, Node or a library that is loaded with a kernel reads
 * only once.
 */
const READ_AT_START = new RegExp(
  [
    '^(LD|MALLOC|GLIBC|LC|XDG|OPENSSL|SSL_CERT|RES)_',
    '^(LANG|LANGUAGE|LOCPATH|TZ|TZDIR|HOME|TMPDIR|TMP|TEMP|LOCALDOMAIN|HOSTALIASES)$',
    '^(PYTHON|IPYTHON|JUPYTER|MPL|MATPLOTLIB|(PILLOW|NPY|NUMEXPR|OMP|OPENBLAS|MKL)_)',
    '^((NODE|UV_THREADPOOL|UV_USE|ICU)_|(NO|FORCE)_COLOR$)',
  ].join('|'),
);

/** Whether a kernel that started with `had` cannot be brought to `wanted` by setting variables. */
export const needsNewKernel = (had: EnvVariables, wanted: EnvVariables): boolean =>
  Object.keys(had).some((name) => !(name in wanted)) ||
  Object.keys(envChanges(had, wanted)).some((name) => READ_AT_START.test(name));
