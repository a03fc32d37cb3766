import { renameSync, rmSync } from 'node:fs';
import { writeNow } from './nonblocking-files.ts';

/** Replaces a file in one step, so that neither a reader nor a restarted agent finds half of it. */
export function replaceJsonFile(file: string, value: unknown, mode?: number): void {
  const draft = `${file}.partial`;
  // A sandbox could keep a lease on one that was left behind.
  rmSync(draft, { force: true });
  writeNow(draft, JSON.stringify(value), mode);
  renameSync(draft, file);
}
