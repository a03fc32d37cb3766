import type { Selector } from '../../protocol/proto/gen/process_pb.ts';
import { ATTACHED_TAG_PREFIX } from '../../protocol/runtime/inspection.ts';
import type { Activity } from '../activity.ts';
import { RuntimeError, toRuntimeError } from '../errors.ts';
import { RUNTIME_LIMITS } from '../limits.ts';
import type { RuntimeLog } from '../log.ts';
import type { OomWatch } from '../oom-watch.ts';
import type { CommandConfig, CommandRecord } from '../supervisor/records.ts';
import type { Supervisor } from '../supervisor/supervisor.ts';
import { EndedCommands, type Connectable } from './ended-commands.ts';
import { RunningCommand } from './running-command.ts';
import type { SpawnedProcess, SpawnSpec } from './spawned.ts';
import { UnreadBudget } from './unread-output.ts';

/** A command to start, with what is remembered of it. */
export interface CommandPlan extends Omit<CommandRecord, 'kind'> {
  readonly spec: SpawnSpec;
}

interface LiveCommand extends Connectable {
  readonly command: RunningCommand;
  readonly config: CommandConfig;
}

const isAttached = ({ tag }: Pick<CommandRecord, 'tag'>) => tag?.startsWith(ATTACHED_TAG_PREFIX);

function select<Row extends Connectable>(
  rows: readonly Row[],
  { selector }: Partial<Selector> = {},
): Row['command'] {
  if (!selector?.case) throw new RuntimeError('invalid', 'name a process by its pid or its tag');
  const row = rows.findLast(
    ({ command, tag }) => selector.value === (selector.case === 'pid' ? command.pid : tag),
  );
  if (row) return row.command;
  throw new RuntimeError('notFound', `process with ${selector.case} ${selector.value} not found`);
}

/** The callers' commands, whether this runtime or an earlier one started them. */
export class CommandTable {
  readonly #live = new Set<LiveCommand>();
  #ended?: EndedCommands;
  readonly #budget = new UnreadBudget();
  #starting = 0;

  constructor(
    private readonly log: RuntimeLog,
    private readonly activity: Activity,
    private readonly memory: OomWatch,
    /** Restored commands do not use up their timeouts while the sandbox waits in a pool. */
    private readonly isClaimed: () => boolean,
  ) {}

  /** Starts a command. Its first reader is attached before any output is read. */
  async start(supervisor: Supervisor, { spec, ...plan }: CommandPlan, signal: AbortSignal) {
    if (this.#live.size + this.#starting >= RUNTIME_LIMITS.commands) {
      throw new RuntimeError(
        'overLimit',
        `at most ${RUNTIME_LIMITS.commands} commands can run at once`,
      );
    }
    this.#starting++;
    const record = { kind: 'command', ...plan } as const;
    const process = await supervisor
      .spawn({ ...spec, isSpooled: true }, record)
      .finally(() => this.#starting--);
    const command = this.#track(supervisor, process, record, 'Process started');
    if (isAttached(plan)) this.#killOnHangUp(command, signal);
    return { pid: command.pid, reader: command.attach(signal) };
  }

  /** Drops the commands of the last supervisor, and takes over those of this one. */
  adopt(supervisor: Supervisor): void {
    this.#live.clear();
    this.#ended?.discard();
    this.#ended = new EndedCommands(supervisor);
    for (const { process, record } of supervisor.found.values()) {
      if (!process || record?.kind !== 'command') continue;
      const command = this.#track(supervisor, process, record, 'Process taken over');
      if (isAttached(record)) this.#kill(command);
    }
  }

  list() {
    return [...this.#live].map(({ command, config, tag }) => ({ pid: command.pid, config, tag }));
  }

  /** Finds a command that has not ended. */
  find(selector: Selector | undefined): RunningCommand {
    return select([...this.#live], selector);
  }

  /** Finds a command, also one that has ended and is still remembered. */
  findRecent(selector: Selector | undefined): Connectable['command'] {
    return select([...(this.#ended?.all ?? []), ...this.#live], selector);
  }

  #track(
    supervisor: Supervisor,
    process: SpawnedProcess,
    { config, tag, user, timeoutMs }: CommandRecord,
    logMessage: string,
  ): RunningCommand {
    const endingKey = `${process.mark}.ending`;
    const command: RunningCommand = new RunningCommand({
      process,
      supervisor,
      budget: this.#budget,
      memory: this.memory,
      timeoutMs,
      isTimed: this.isClaimed,
      onTimeout: () => this.#expire(command),
      onReadToEnd: () => void command.ended.then(() => this.#ended?.keepOnlyEnding(endingKey)),
    });
    const { pid } = command;
    const row = { command, config, tag };
    this.#live.add(row);
    const endUse = this.activity.begin();
    this.log.write('info', logMessage, { pid, user, cmd: config.cmd });

    void command.ended.then((report) => {
      endUse();
      if (this.#live.delete(row) && this.#ended)
        this.#ended.add(endingKey, { command, tag, report });
      else command.discard();
      this.log.write('info', 'Process ended', { pid, status: report.status });
    });
    return command;
  }

  #killOnHangUp(command: RunningCommand, signal: AbortSignal): void {
    const kill = () => this.#kill(command);
    if (signal.aborted) return kill();
    signal.addEventListener('abort', kill);
    // What a command leaves behind when it exits by itself is meant to stay.
    void command.ended.then(() => signal.removeEventListener('abort', kill));
  }

  #expire(command: RunningCommand): void {
    this.log.write('warn', 'Process reached its timeout', { pid: command.pid });
    this.#kill(command);
  }

  #kill(command: RunningCommand): void {
    const { pid } = command;
    command.kill().catch((error: unknown) => {
      this.log.write('error', 'Process was not killed', {
        pid,
        reason: toRuntimeError(error).message,
      });
    });
  }
}
