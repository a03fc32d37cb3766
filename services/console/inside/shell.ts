// A shell in a sandbox, joined to a page's WebSocket.
import { randomUUID } from 'node:crypto';
import { EventEmitter, once } from 'node:events';
import type { WebSocket } from 'ws';
import { z } from 'zod';
import { followProcess, paceFrames } from '../../domain/sandbox/command.ts';
import { byTag, LOGIN_SHELL, type GatewayClient } from '../../domain/sandbox/gateway-client.ts';
import { sameSecret } from '../../platform/crypto/compare.ts';
import { DomainError } from '../../platform/errors.ts';
import type { TerminalNotice, TerminalRequest, TerminalSize } from '../../protocol/api/inside.ts';
import { Signal } from '../../protocol/proto/gen/process_pb.ts';
import { ATTACHED_TAG_PREFIX } from '../../protocol/runtime/inspection.ts';
import { asSandboxFailure } from './access.ts';

export const SHELL_LIMITS = {
  /** Output that the page has not shown yet. Beyond it, the shell waits. */
  unshownBytes: 256 * 1024,
  /** Input that the shell has not read yet. Beyond it, the terminal ends. */
  unreadBytes: 2 ** 20,
  /** How often the page is asked for a proof, and how long it may go without giving one. */
  challengeMs: 5000,
  unprovenMs: 20_000,
};
const KILL_TIMEOUT_MS = 10_000;

const cells = z.coerce.number().int().min(1).max(2000);
export const Size = z.object({ cols: cells, rows: cells });

const Request: z.ZodType<TerminalRequest> = z.discriminatedUnion('type', [
  Size.extend({ type: z.literal('resize') }),
  z.object({ type: z.literal('shown'), bytes: z.int().min(0) }),
  z.object({ type: z.literal('proof'), proof: z.string() }),
]);

interface ShellProps {
  readonly socket: WebSocket;
  /** It must be an onlooker's, or the last call would wake a sandbox that has just been paused. */
  readonly runtime: GatewayClient;
  readonly size: TerminalSize;
  /** The answer to a challenge, which only a session that may still use the sandbox can get. */
  readonly proofOf: (challenge: string) => string;
  readonly limits?: typeof SHELL_LIMITS;
}

/** Tells a page why its terminal has ended, and hangs up. */
export function endTerminal(socket: WebSocket, message: string): void {
  socket.send(JSON.stringify({ type: 'ended', message } satisfies TerminalNotice));
  socket.close();
}

/**
 * One terminal. A WebSocket outlives the cookie that opened it, so the page has to keep proving by
 * ordinary requests that its session is alive. That also finds a page that has silently gone.
 */
export class Shell {
  readonly #tag = `${ATTACHED_TAG_PREFIX}${randomUUID()}`;
  readonly #stop = new AbortController();
  readonly #events = new EventEmitter<{ shown: []; pending: [] }>();
  readonly #limits: typeof SHELL_LIMITS;
  #unshownBytes = 0;
  /** What is still to be sent to the runtime. */
  #pending: { input: Buffer[]; bytes: number; size?: TerminalSize } = { input: [], bytes: 0 };
  #challenge = randomUUID();
  #lapse?: NodeJS.Timeout;

  constructor(private readonly props: ShellProps) {
    this.#limits = props.limits ?? SHELL_LIMITS;
  }

  /** Runs the shell until it, the page or the session ends. It never rejects. */
  async run(): Promise<void> {
    const { socket, runtime } = this.props;
    const { signal } = this.#stop;
    const { challengeMs, unprovenMs } = this.#limits;
    socket.on('close', () => this.#stop.abort());
    socket.on('message', (data: Buffer, isBinary) =>
      isBinary ? this.#type(data) : this.#obey(data),
    );
    const asking = setInterval(
      () => this.#tell({ type: 'challenge', challenge: this.#challenge }),
      challengeMs,
    );
    this.#lapse = setTimeout(
      () => this.#refuse('Your session has ended, or the connection was lost'),
      unprovenMs,
    );
    try {
      endTerminal(socket, await this.#follow());
    } catch (error) {
      endTerminal(socket, asSandboxFailure(signal.aborted ? signal.reason : error).message);
    } finally {
      clearInterval(asking);
      clearTimeout(this.#lapse);
      this.#stop.abort();
    }
    // Our runtime kills the shell by itself when the call ends. An image's own envd does not.
    await runtime.process
      .sendSignal(
        { process: byTag(this.#tag), signal: Signal.SIGKILL },
        { timeoutMs: KILL_TIMEOUT_MS },
      )
      .catch(() => {});
  }

  /** Starts the shell, passes its output on, and says how it ended. */
  async #follow(): Promise<string> {
    const { runtime, size } = this.props;
    const { signal } = this.#stop;
    const [cmd, ...args] = LOGIN_SHELL;
    const process = { cmd, args, envs: { TERM: 'xterm-256color' } };
    const frames = runtime.process.start({ tag: this.#tag, process, pty: { size } }, { signal });
    let hasStarted = false;
    const end = await followProcess(paceFrames(frames, signal), {
      onStart: () => {
        if (hasStarted) return;
        hasStarted = true;
        this.#tell({ type: 'started' });
        this.#forwardPending().catch(() => {});
      },
      onOutput: (_stream, bytes) => this.#show(bytes),
    }).catch((error: unknown) => {
      if (!hasStarted || signal.aborted) throw error;
    });
    if (!end)
      return 'The connection to the sandbox was lost. It may have been paused, moved or killed';
    return end.exitCode >= 0
      ? `The shell exited with code ${end.exitCode}`
      : 'The shell was killed';
  }

  async #show(bytes: Uint8Array): Promise<void> {
    const { signal } = this.#stop;
    this.#unshownBytes += bytes.length;
    // A page could claim to have shown what it has not even read.
    let isSent = false;
    this.props.socket.send(bytes, () => {
      isSent = true;
      this.#events.emit('shown');
    });
    while (!isSent || this.#unshownBytes > this.#limits.unshownBytes)
      await once(this.#events, 'shown', { signal });
  }

  /** Sends input one call at a time, which keeps its order. */
  async #forwardPending(): Promise<never> {
    const { process: commands } = this.props.runtime;
    const { signal } = this.#stop;
    const process = byTag(this.#tag);
    for (;;) {
      const { input, bytes, size } = this.#pending;
      this.#pending = { input: [], bytes: 0 };
      if (!size && bytes === 0) await once(this.#events, 'pending', { signal });
      try {
        if (size) await commands.update({ process, pty: { size } }, { signal });
        const typed = { case: 'pty', value: Buffer.concat(input) } as const;
        if (bytes > 0) await commands.sendInput({ process, input: { input: typed } }, { signal });
      } catch (error) {
        // To go on after lost keys could run another command than was typed.
        if (asSandboxFailure(error).code !== 'notFound') this.#stop.abort(error);
        throw error;
      }
    }
  }

  #type(keys: Buffer): void {
    if (keys.length === 0) return;
    if ((this.#pending.bytes += keys.length) > this.#limits.unreadBytes)
      return this.#refuse('The shell is not reading its input');
    this.#pending.input.push(keys);
    this.#events.emit('pending');
  }

  #obey(message: Buffer): void {
    let request: TerminalRequest;
    try {
      request = Request.parse(JSON.parse(message.toString()));
    } catch {
      return this.#refuse('The page sent a message that makes no sense');
    }
    if (request.type === 'resize') {
      this.#pending.size = { cols: request.cols, rows: request.rows };
      this.#events.emit('pending');
    } else if (request.type === 'shown') {
      this.#unshownBytes = Math.max(0, this.#unshownBytes - request.bytes);
      this.#events.emit('shown');
    } else if (sameSecret(request.proof, this.props.proofOf(this.#challenge))) {
      this.#challenge = randomUUID();
      this.#lapse?.refresh();
    }
  }

  #tell(notice: TerminalNotice): void {
    this.props.socket.send(JSON.stringify(notice));
  }

  #refuse(message: string): void {
    this.#stop.abort(new DomainError('invalid', message));
  }
}
