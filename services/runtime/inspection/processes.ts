// All of the sandbox's processes as `top` would show them, from /proc, since an image may have no `ps`.
import { open } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  INSPECTION_LIMITS,
  type ProcessListing,
  type ProcessSignal,
} from '../../protocol/runtime/inspection.ts';
import { SUPERVISOR_NAME } from '../../protocol/runtime/layout.ts';
import { readOptional } from '../../protocol/runtime/optional-file.ts';
import { userNames } from '../accounts.ts';
import { errnoOf, RuntimeError } from '../errors.ts';
import { isSystemProcess, listPids, parseProcess, statFields } from '../process/tree.ts';

/** /proc counts in hundredths of a second on every architecture that we run on. */
const MS_PER_TICK = 10;
/** The span over which CPU is averaged. A shorter one would have too few ticks. */
const SPAN_MS = { least: 300, most: 10_000 };

/** What /proc says of a process's use at one moment. */
interface ProcessUse {
  readonly pid: number;
  readonly parent: number;
  readonly name: string;
  readonly uid: number;
  readonly startTicks: number;
  readonly cpuTicks: number;
  readonly memoryBytes: number;
}

/** Parses /proc/<pid>/stat and status. Gives undefined for a process that has ended. */
export function parseProcessUse(stat: string, status: string): ProcessUse | undefined {
  const row = parseProcess(stat, '');
  const uid = /^Uid:\s+\d+\s+(\d+)/m.exec(status)?.[1];
  if (!row || uid === undefined) return undefined;
  const fields = statFields(stat);
  return {
    pid: row.pid,
    parent: row.parent,
    name: stat.slice(stat.indexOf('(') + 1, stat.lastIndexOf(')')),
    uid: Number(uid),
    startTicks: Number(fields[19]),
    cpuTicks: Number(fields[11]) + Number(fields[12]),
    memoryBytes: Number(/^VmRSS:\s+(\d+) kB$/m.exec(status)?.[1] ?? 0) * 1024,
  };
}

const readUse = (pid: number) =>
  parseProcessUse(readOptional(`/proc/${pid}/stat`), readOptional(`/proc/${pid}/status`));

function readAll() {
  const uses = listPids().flatMap((pid) => readUse(pid) ?? []);
  return { atMs: performance.now(), byPid: new Map(uses.map((use) => [use.pid, use])) };
}

/** The read waits for the process's memory map, so it is kept off the event loop. */
async function readCommandLine(pid: number): Promise<string> {
  const file = await open(`/proc/${pid}/cmdline`);
  const { buffer, bytesRead } = await file
    .read(Buffer.alloc(INSPECTION_LIMITS.commandBytes))
    .finally(() => file.close());
  return buffer.toString('utf8', 0, bytesRead).replaceAll('\0', ' ').trim();
}

/** The PID of the container's command, which is the supervisor's last argument. See launcher/tree.c. */
async function findMainPid(processes: readonly ProcessUse[]): Promise<number | undefined> {
  const supervisor = processes.find(
    (each) => each.name === SUPERVISOR_NAME && isSystemProcess(each),
  );
  return (
    supervisor && Number((await readCommandLine(supervisor.pid).catch(() => '')).split(' ').at(-1))
  );
}

/** Lists processes. It keeps its last reading, so that a caller who polls gets the mean since then. */
export class ProcessMonitor {
  #last?: ReturnType<typeof readAll>;
  #listing?: Promise<ProcessListing>;

  /** Callers who come at the same time share one listing. */
  list(): Promise<ProcessListing> {
    return (this.#listing ??= this.#measure().finally(() => (this.#listing = undefined)));
  }

  async #measure(): Promise<ProcessListing> {
    const last = this.#last;
    const before = last && performance.now() - last.atMs < SPAN_MS.most ? last : readAll();
    await sleep(Math.max(0, before.atMs + SPAN_MS.least - performance.now()));
    const now = (this.#last = readAll());

    const rows = [...now.byPid.values()].map((use) => {
      const earlier = before.byPid.get(use.pid);
      const ticks = use.cpuTicks - (earlier?.startTicks === use.startTicks ? earlier.cpuTicks : 0);
      const cores = (ticks * MS_PER_TICK) / (now.atMs - before.atMs);
      return { ...use, cpuMillicores: Math.max(0, Math.round(cores * 1000)) };
    });
    rows.sort((a, b) => b.cpuMillicores - a.cpuMillicores || b.memoryBytes - a.memoryBytes);

    const nameOf = userNames();
    const mainPid = await findMainPid(rows);
    const items = [];
    for (const row of rows.slice(0, INSPECTION_LIMITS.processes)) {
      const { pid, startTicks, cpuMillicores, memoryBytes } = row;
      const command = (await readCommandLine(pid).catch(() => '')) || row.name;
      const isSystem = isSystemProcess(row);
      const user = nameOf(row.uid);
      items.push({
        pid,
        startTicks,
        user,
        command,
        cpuMillicores,
        memoryBytes,
        isSystem,
        isMain: pid === mainPid,
      });
    }
    return { items, total: rows.length };
  }
}

/** Handles `POST /processes/signal`, which signals one process and not its children. */
export function signalProcess({
  pid,
  startTicks,
  signal,
}: Partial<Record<keyof ProcessSignal, unknown>>): void {
  if (signal !== 'SIGTERM' && signal !== 'SIGKILL')
    throw new RuntimeError('invalid', 'signal must be SIGTERM or SIGKILL');
  if (typeof pid !== 'number' || !Number.isInteger(pid) || pid < 1)
    throw new RuntimeError('invalid', 'pid must be a whole number above 0');
  const ended = new RuntimeError('notFound', `process ${pid} has ended`);
  const found = readUse(pid);
  if (!found || found.startTicks !== startTicks) throw ended;
  if (isSystemProcess(found))
    throw new RuntimeError('forbidden', `process ${pid} is Sandbar's own, and runs the sandbox`);
  try {
    process.kill(pid, signal);
  } catch (error) {
    throw errnoOf(error) === 'ESRCH' ? ended : error;
  }
}
