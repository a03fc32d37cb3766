import { constants, openSync } from 'node:fs';
import { Socket } from 'node:net';
import { setImmediate, setTimeout } from 'node:timers/promises';
import { RuntimeError } from '../errors.ts';

export type OutputChannel = 'stdout' | 'stderr' | 'pty';

export interface TerminalSize {
  readonly cols: number;
  readonly rows: number;
}

/** How long output is still read after a signal, when a survivor holds the pipes open. */
const LAST_OUTPUT_MS = 100;
const MAX_DIMENSION = 0xffff;

/** A terminal's size, as a field of a request to the supervisor. */
export function sizeField({ cols, rows }: TerminalSize): string {
  if (Math.max(cols, rows) <= MAX_DIMENSION) return `t${cols} ${rows}`;
  throw new RuntimeError('invalid', `a terminal has at most ${MAX_DIMENSION} columns and rows`);
}

/** Opens our own end of a pipe that another process holds. */
export function openPipeOf(pid: number, fd: number, use: 'read' | 'write'): Socket {
  const writable = use === 'write';
  const flags = (writable ? constants.O_WRONLY : constants.O_RDONLY) | constants.O_NONBLOCK;
  const end = openSync(`/proc/${pid}/fd/${fd}`, flags);
  // A failed write is reported to its caller, and a failed read closes the pipe.
  return new Socket({ fd: end, writable, readable: !writable }).on('error', () => {});
}

interface StdioProps {
  /** The supervisor's PID, and its descriptors for the process. One that it lacks is -1. */
  readonly holder: number;
  readonly fds: { readonly input: number; readonly output: number; readonly errors: number };
  /** Whether the supervisor relays `input` and `output` to a terminal. */
  readonly isTerminal: boolean;
  /** Whether it keeps the output until that is released. One of version 1 cannot. */
  readonly isSpooled: boolean;
  /** Sends the supervisor a request about this process. */
  readonly request: (
    verb: 'resize' | 'release' | 'close-stdin' | 'close',
    ...fields: string[]
  ) => void;
  /** Resolves once it has carried out the earlier requests. */
  readonly sync: () => Promise<void>;
}

/** The runtime's side of a command's pipes or terminal. */
export class Stdio {
  readonly isTerminal: boolean;
  readonly isSpooled: boolean;
  /** Resolves once nothing can write to it any more, and all has been read. */
  readonly closed: Promise<unknown>;
  readonly #input?: Socket;
  readonly #outputs: (readonly [OutputChannel, Socket])[] = [];

  constructor(private readonly props: StdioProps) {
    const { holder, fds, isTerminal } = props;
    this.isTerminal = isTerminal;
    this.isSpooled = props.isSpooled;
    if (fds.input >= 0) this.#input = openPipeOf(holder, fds.input, 'write');
    if (fds.output >= 0) {
      this.#outputs.push([isTerminal ? 'pty' : 'stdout', openPipeOf(holder, fds.output, 'read')]);
    }
    if (fds.errors >= 0) this.#outputs.push(['stderr', openPipeOf(holder, fds.errors, 'read')]);
    this.closed = Promise.all(
      this.#outputs.map(([, pipe]) => new Promise((resolve) => pipe.once('close', resolve))),
    );
  }

  /** Starts to pass the output on. */
  read(onData: (channel: OutputChannel, bytes: Buffer) => void): void {
    for (const [channel, pipe] of this.#outputs) pipe.on('data', (bytes) => onData(channel, bytes));
  }

  /** Has the supervisor drop the oldest bytes that it has spooled of each channel. */
  release({ stdout = 0, stderr = 0, pty = 0 }: Partial<Record<OutputChannel, number>>): void {
    this.props.request('release', `n${stdout + pty} ${stderr}`);
  }

  setFlowing(flowing: boolean): void {
    for (const [, pipe] of this.#outputs) pipe[flowing ? 'resume' : 'pause']();
  }

  /** Called once the process has exited. Resolves when the last of its output has been read. */
  async finish(signalled: boolean): Promise<void> {
    this.#input?.destroy();
    if (this.#input && !this.isTerminal) this.props.request('close-stdin');
    // The supervisor hangs a terminal up once it has passed on what was left in it.
    if (!signalled || this.isTerminal) return void (await this.closed);
    // The immediate comes after a poll for I/O, which a late timer would otherwise get ahead of.
    await Promise.race([this.closed, setTimeout(LAST_OUTPUT_MS).then(() => setImmediate())]);
  }

  /** Sends input, and resolves when the kernel has taken all of it. */
  async write(channel: 'stdin' | 'pty', bytes: Uint8Array): Promise<void> {
    if (channel === 'pty') this.#requireTerminal();
    else if (this.isTerminal) throw new RuntimeError('invalid', 'the process takes terminal input');
    const input = this.#input;
    const taken =
      input?.writable &&
      (await new Promise((resolve) => input.write(bytes, (e) => resolve(!e && !input.destroyed))));
    if (taken) return;
    const message = this.isTerminal
      ? 'the terminal is closed'
      : 'the stdin of the process is closed, or it was started without stdin';
    throw new RuntimeError('internal', message);
  }

  closeStdin(): void {
    if (this.isTerminal) {
      throw new RuntimeError('invalid', 'a terminal has no stdin to close: send Ctrl-D (0x04)');
    }
    // The process sees the end once both have closed, and so after what is still queued here.
    this.#input?.end();
    this.props.request('close-stdin');
  }

  async resize(size: TerminalSize): Promise<void> {
    this.#requireTerminal();
    this.props.request('resize', sizeField(size));
    await this.props.sync();
  }

  /** Closes the runtime's ends and the supervisor's. */
  close(): void {
    this.#input?.destroy();
    for (const [, pipe] of this.#outputs) pipe.destroy();
    this.props.request('close');
  }

  #requireTerminal(): void {
    if (!this.isTerminal) throw new RuntimeError('invalid', 'the process has no terminal');
  }
}
