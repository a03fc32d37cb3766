// E2B's programs find the sandbox's ID in files too, such as /run/e2b/.E2B_SANDBOX_ID, since `sudo` and
// a start command do not have its variables. The folder is a link into the runtime's state, so a save
// leaves them out and a fork has its own.
import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import type { Variables } from './variables.ts';

const LINK = '/run/e2b';
const NAMES = ['E2B_SANDBOX', 'E2B_SANDBOX_ID', 'E2B_TEMPLATE_ID'];

const folderIn = (stateDir: string) => join(stateDir, 'e2b');

/** Makes the folder, and the link to it where the container's files allow that. */
export function linkSandboxFiles(stateDir: string): void {
  mkdirSync(folderIn(stateDir), { recursive: true });
  try {
    mkdirSync(dirname(LINK), { recursive: true });
    symlinkSync(folderIn(stateDir), LINK);
  } catch {
    // It is there already, or /run is closed to us.
  }
}

export function writeSandboxFiles(stateDir: string, variables: Variables): void {
  for (const name of NAMES)
    writeFileSync(join(folderIn(stateDir), `.${name}`), variables[name] ?? '');
}
