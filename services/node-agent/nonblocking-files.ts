// Small files that a sandbox can see, such as those in its runtime volume. Its root can take a lease on one,
// also through a read-only mount, and a plain open would then stop the agent for 45 s. These fail with EAGAIN.
import { closeSync, constants, openSync, readFileSync, writeFileSync } from 'node:fs';

const { O_CREAT, O_NONBLOCK, O_RDONLY, O_TRUNC, O_WRONLY } = constants;

const hasCode = (error: unknown, code: string) => (error as NodeJS.ErrnoException).code === code;

function withFile<T>(path: string, flags: number, use: (fd: number) => T, mode?: number): T {
  const fd = openSync(path, flags | O_NONBLOCK, mode);
  try {
    return use(fd);
  } finally {
    closeSync(fd);
  }
}

/** A file's text, or undefined if there is no such file. */
export function readNow(path: string): string | undefined {
  try {
    return withFile(path, O_RDONLY, (fd) => readFileSync(fd, 'utf8'));
  } catch (error) {
    if (hasCode(error, 'ENOENT')) return undefined;
    throw error;
  }
}

/** Makes or overwrites a file. */
export function writeNow(path: string, text: string, mode?: number): void {
  withFile(path, O_WRONLY | O_CREAT | O_TRUNC, (fd) => writeFileSync(fd, text), mode);
}

/** Makes an empty file, which tells something by being there. So one with a lease on it will do. */
export function setMark(path: string): void {
  try {
    writeNow(path, '');
  } catch (error) {
    if (!hasCode(error, 'EAGAIN')) throw error;
  }
}
