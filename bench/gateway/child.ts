import { spawn } from 'node:child_process';
import { readFileSync } from 'node:fs';
import type { Argv } from '../../infra/local/host/command.ts';
import { eventually, Hopeless } from '../../infra/local/host/wait.ts';
import { condaPath } from '../../infra/local/parts/conda.ts';

export const HOST = '127.0.0.1';
/** The Node of the embedded cluster's images. */
export const NODE = condaPath('node', 'bin/node');

/** Linux's USER_HZ, the unit of /proc's times. */
const TICKS_A_SECOND = 100;

export interface Child {
  /** In all its threads, the kernel's share included. */
  cpuSeconds(): number;
  rssMb(): number;
}

interface Launch {
  readonly argv: Argv;
  readonly env?: Record<string, string>;
  /** Answers with a success once it is ready. */
  readonly readyUrl: string;
}

/** Runs a server until `signal` fires, or this process dies. */
export async function startChild(launch: Launch, signal: AbortSignal): Promise<Child> {
  const child = spawn('setpriv', ['--pdeathsig=KILL', ...launch.argv], {
    env: { ...process.env, ...launch.env },
    stdio: ['ignore', 2, 2],
  });
  signal.addEventListener('abort', () => child.kill('SIGKILL'));
  await eventually(60_000, async () => {
    if (child.exitCode !== null) throw new Hopeless(`${launch.argv.join(' ')} ended`);
    const { ok, status } = await fetch(launch.readyUrl, { method: 'HEAD' });
    if (!ok) throw new Error(`${launch.readyUrl} answers ${status}`);
  });
  const read = (file: string): string => readFileSync(`/proc/${child.pid}/${file}`, 'utf8');
  return {
    cpuSeconds() {
      const [user, system] = read('stat').split(') ')[1]!.split(' ').slice(11);
      return (Number(user) + Number(system)) / TICKS_A_SECOND;
    },
    rssMb: () => (Number(/VmRSS:\s*(\d+)/.exec(read('status'))?.[1]) * 1024) / 1e6,
  };
}
