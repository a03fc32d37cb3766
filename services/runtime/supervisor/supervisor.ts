import { randomInt, randomUUID } from 'node:crypto';
import type { Socket } from 'node:net';
import { constants } from 'node:os';
import { RuntimeError, systemError, tooManyProcesses } from '../errors.ts';
import {
  exitOf,
  UNKNOWN_EXIT,
  type ProcessExit,
  type SpawnedProcess,
  type SpawnSpec,
} from '../process/spawned.ts';
import { openPipeOf, sizeField, Stdio } from '../process/stdio.ts';
import { killTree } from '../process/tree.ts';
import { commandTooLarge, encodeRequest, EventReader, type SupervisorEvent } from './frames.ts';
import { decodeRecord, encodeRecord, type SupervisorRecord } from './records.ts';

/** The supervisor's descriptors that the runtime opens. */
const REQUESTS_FD = 11;
const EVENTS_FD = 12;

/**
 * Where a supervisor comes from: it was started with the container's command, was restored from saved
 * memory, or has replaced one that was killed.
 */
export type SupervisorOrigin = 'fresh' | 'restored' | 'replacement';

/** What a supervisor held under one key when the runtime attached. */
export interface FoundEntry {
  readonly record?: SupervisorRecord;
  readonly process?: SpawnedProcess;
}

const supervisorEnded = () => new RuntimeError('unavailable', "the sandbox's supervisor has ended");

function spawnFields({
  argv,
  env,
  cwd,
  identity,
  terminal,
  stdin,
  isSpooled,
}: SpawnSpec): string[] {
  return [
    `d${cwd}`,
    ...argv.map((word) => `a${word}`),
    ...Object.entries(env).map(([name, value]) => `e${name}=${value}`),
    ...(identity ? [`u${identity.join(':')}`] : []),
    ...(stdin ? ['i'] : []),
    ...(isSpooled ? ['s'] : []),
    ...(terminal ? [sizeField(terminal)] : []),
  ];
}

/** The error for the event `refused` or `failed`. */
function spawnError({ kind, rest }: SupervisorEvent): Error {
  const errno = parseInt(rest);
  const text = rest.slice(rest.indexOf(' ') + 1);
  if (kind === 'refused') {
    return errno === constants.errno.EAGAIN ? tooManyProcesses() : systemError(errno, text);
  }
  return errno === constants.errno.E2BIG ? commandTooLarge() : new RuntimeError('invalid', text);
}

/** The runtime's connection to one supervisor. launcher/supervisor.h has the protocol. */
export class Supervisor {
  /** What it held when the runtime attached, oldest first. Each part of the runtime takes its own. */
  readonly found = new Map<string, FoundEntry>();
  readonly #requests: Socket;
  readonly #events: Socket;
  readonly #end = new AbortController();
  readonly #syncs = new Map<string, PromiseWithResolvers<void>>();
  readonly #starts = new Map<string, PromiseWithResolvers<SpawnedProcess>>();
  readonly #exits = new Map<string, (exit: ProcessExit) => void>();
  /** Set until the supervisor has answered it. Events before that were for an earlier runtime. */
  #nonce?: string = randomUUID();

  private constructor(
    readonly pid: number,
    readonly origin: SupervisorOrigin,
  ) {
    const reader = new EventReader();
    this.#requests = openPipeOf(pid, REQUESTS_FD, 'write');
    this.#events = openPipeOf(pid, EVENTS_FD, 'read')
      .on('close', () => this.detach())
      .on('data', (bytes: Buffer) => {
        try {
          for (const event of reader.take(bytes)) this.#receive(event);
        } catch (error) {
          this.detach(error);
        }
      });
  }

  /** Attaches to a supervisor, in place of any earlier runtime. */
  static async attach(pid: number, origin: SupervisorOrigin): Promise<Supervisor> {
    const supervisor = new Supervisor(pid, origin);
    void supervisor.#send('attach', [`k${supervisor.#nonce}`, 's']);
    await supervisor.#sync();
    return supervisor;
  }

  /** Fires once the supervisor has ended, or the runtime has detached. */
  get ended(): AbortSignal {
    return this.#end.signal;
  }

  /** Whether it is still there. A write tells at once, also before its end has been read. */
  async isAlive(): Promise<boolean> {
    await this.#send('', []);
    return !this.ended.aborted;
  }

  /** Starts a process in a session of its own. Resolves after its exec. */
  async spawn(spec: SpawnSpec, record: SupervisorRecord): Promise<SpawnedProcess> {
    this.ended.throwIfAborted();
    const mark = `${randomInt(2 ** 40, 2 ** 47)}`;
    const fields = [`k${mark}`, `m${mark}`, `r${encodeRecord(record)}`, ...spawnFields(spec)];
    void this.#send('spawn', fields);
    const started = Promise.withResolvers<SpawnedProcess>();
    this.#starts.set(mark, started);
    return started.promise.finally(() => this.#starts.delete(mark));
  }

  /** Stores a record. Resolves with its size once it is in the pipe, and so in any later save. */
  async keep(key: string, record: SupervisorRecord): Promise<number> {
    const text = encodeRecord(record);
    await this.#send('keep', [`k${key}`, `r${text}`]);
    return text.length;
  }

  forget(key: string): void {
    void this.#send('forget', [`k${key}`]);
  }

  /** Lets go of the supervisor, and fails all that waits for it. */
  detach(reason: unknown = supervisorEnded()): void {
    this.#end.abort(reason);
    this.#requests.destroy();
    this.#events.destroy();
    for (const { reject } of [...this.#syncs.values(), ...this.#starts.values()]) reject(reason);
    for (const resolve of this.#exits.values()) resolve(UNKNOWN_EXIT);
    this.#exits.clear();
  }

  /** Resolves once the request is in the pipe, or the supervisor is known to have ended. */
  #send(verb: string, fields: readonly string[]): Promise<void> {
    const frame = encodeRequest(verb, fields);
    return new Promise((resolve) => {
      this.#requests.write(frame, (error) => resolve(error ? this.detach() : undefined));
    });
  }

  /** Resolves once the supervisor has carried out all earlier requests. */
  #sync(): Promise<void> {
    const nonce = randomUUID();
    const synced = Promise.withResolvers<void>();
    this.#syncs.set(nonce, synced);
    void this.#send('sync', [`k${nonce}`]);
    return synced.promise.finally(() => this.#syncs.delete(nonce));
  }

  #receive(event: SupervisorEvent): void {
    const { kind, key, rest } = event;
    if (kind === 'attached' && key === this.#nonce) this.#nonce = undefined;
    if (this.#nonce) return;
    if (kind === 'synced') this.#syncs.get(key)?.resolve();
    if (kind === 'record') this.found.set(key, { record: decodeRecord(rest) });
    if (kind === 'started') this.#onStarted(key, rest);
    if (kind === 'refused' || kind === 'failed') this.#starts.get(key)?.reject(spawnError(event));
    if (kind === 'exited') {
      this.#exits.get(key)?.(exitOf(Number(rest)));
      this.#exits.delete(key);
    }
  }

  #onStarted(key: string, description: string): void {
    const start = this.#starts.get(key);
    if (!start) {
      this.found.set(key, { ...this.found.get(key), process: this.#open(key, description) });
      return;
    }
    try {
      start.resolve(this.#open(key, description));
    } catch (error) {
      start.reject(error);
      this.forget(key);
      killTree({ pid: parseInt(description), mark: Number(key) }).catch(() => {});
    }
  }

  #open(key: string, description: string): SpawnedProcess {
    const [pid, wiring, input, output, errors, spooled] = description.split(' ');
    const stdio = new Stdio({
      holder: this.pid,
      isTerminal: wiring === 'terminal',
      isSpooled: spooled === 'spooled',
      fds: { input: Number(input), output: Number(output), errors: Number(errors) },
      request: (verb, ...fields) => void this.#send(verb, [`k${key}`, ...fields]),
      sync: () => this.#sync(),
    });
    const exited = new Promise<ProcessExit>((resolve) => this.#exits.set(key, resolve));
    const forget = () => {
      this.#exits.delete(key);
      this.forget(key);
    };
    return { pid: Number(pid), mark: Number(key), stdio, exited, forget };
  }
}
