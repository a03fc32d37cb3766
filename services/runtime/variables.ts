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
