// The SDKs wait for `mcp-gateway --config` to exit, so the gateway itself runs in the background.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { readFile, writeFile } from 'node:fs/promises';
import type { ServerConfig } from './config.ts';

const PID_FILE = '/run/mcp-gateway.pid';

/** The argument that makes this program the background process. */
export const SERVE = 'serve';

/** What the background process is told. It comes by a pipe, since anyone can read a command line. */
export interface StartRequest {
  readonly servers: ServerConfig[];
  /** @default a random one */
  readonly token?: string;
  /** When the command began, in milliseconds since the epoch. */
  readonly startedAt: number;
}

/** Its answer, once it listens or has failed. */
export interface StartReply {
  readonly error?: string;
}

/** Kills a gateway with its servers and installers, which are all in its process group. */
function killGateway(pid: number): void {
  try {
    process.kill(-pid, 'SIGKILL');
  } catch {
    // They have all ended.
  }
}

/** A sandbox that comes from a snapshot may have its source's gateway, with the source's token. */
async function killEarlierGateway(program: string): Promise<void> {
  const pid = Number(await readFile(PID_FILE, 'utf8').catch(() => ''));
  const commandLine = await readFile(`/proc/${pid}/cmdline`, 'utf8').catch(() => '');
  if (commandLine.endsWith(`${program}\0${SERVE}\0`)) killGateway(pid);
}

/** Starts the gateway in place of any that runs, and resolves once it serves. */
export async function startInBackground(program: string, servers: ServerConfig[]): Promise<void> {
  await killEarlierGateway(program);
  const { GATEWAY_ACCESS_TOKEN: token, ...env } = process.env;
  const gateway = fork(program, [SERVE], {
    cwd: '/',
    env,
    detached: true,
    stdio: ['ignore', 'ignore', 'ignore', 'ipc'],
  });
  try {
    await writeFile(PID_FILE, String(gateway.pid));
    const startedAt = Math.round(performance.timeOrigin);
    gateway.send({ servers, token, startedAt } satisfies StartRequest);
    const { error } = await Promise.race([
      once(gateway, 'message').then(([reply]) => reply as StartReply),
      once(gateway, 'exit').then(([code, signal]) => ({
        error: `The gateway ended with ${String(signal ?? code)}`,
      })),
    ]);
    if (error) throw new Error(error);
  } catch (error) {
    killGateway(gateway.pid!);
    throw error;
  }
  gateway.disconnect();
  gateway.unref();
}
