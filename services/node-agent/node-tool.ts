// The agent's own C program, built from tool/. It makes the system calls that Node cannot.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';

/** Where the image has the tool: beside the agent's bundle, and outside the folder that sandboxes get. */
export const NODE_TOOL = join(import.meta.dirname, 'node-tool');

/** The tool's exit status for what no second try will do better. As in tool/tool.h. */
export const EXIT_REFUSED = 3;

/** The tool's standard error, made safe to log and to show: it may name a sandbox's file. */
export const printableStderr = (stderr: string): string => stderr.trim().replace(/\p{Cc}/gu, '?');

const SHORT_RUN_MS = 10_000;

/** Runs a subcommand that takes a moment, and rejects with its error. `fds` become its descriptors from 3. */
export async function runTool(
  tool: string,
  args: readonly string[],
  ...fds: number[]
): Promise<void> {
  const child = spawn(tool, args, {
    env: {},
    stdio: ['ignore', 'ignore', 'pipe', ...fds],
    timeout: SHORT_RUN_MS,
    killSignal: 'SIGKILL',
  });
  const [[status, signal], stderr] = await Promise.all([once(child, 'exit'), text(child.stderr!)]);
  if (status !== 0) throw new Error(`node-tool ${args[0]}: ${signal ?? printableStderr(stderr)}`);
}
