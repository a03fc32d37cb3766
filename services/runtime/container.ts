import { chmodSync } from 'node:fs';
import type { RuntimeLog } from './log.ts';
import { preserveLoginPath } from './process/environment.ts';
import { linkSandboxFiles } from './sandbox-files.ts';
import { Users } from './users.ts';
import type { Variables } from './variables.ts';

/** What the runtime found in the container that it was put into. */
export interface ContainerInfo {
  /** The variables that the image and the pod set. */
  readonly variables: Variables;
  /** Where the container's command starts. */
  readonly workdir: string;
  /** What a login shell needs besides, to keep its PATH. */
  readonly loginVariables?: Variables;
  readonly users: Users;
}

/** Kubernetes makes the volume writable by all, so any user could fill it or plant a claim. */
function closeToOthers(stateDir: string): void {
  try {
    chmodSync(stateDir, 0o755);
  } catch {
    // Root owns it, and a runtime that is not root has no other users to keep out.
  }
}

/**
 * Prepares the container for commands: the state folder, the default user, and login shells'
 * PATH. It is done again for each supervisor, which may come with other files.
 */
export function prepareContainer(
  given: Pick<ContainerInfo, 'variables' | 'workdir'>,
  stateDir: string,
  log: RuntimeLog,
): ContainerInfo {
  closeToOthers(stateDir);
  linkSandboxFiles(stateDir);
  const users = new Users(given.variables.HOME);
  users.addDefaultUser(log);
  return { ...given, users, loginVariables: preserveLoginPath(stateDir) };
}
