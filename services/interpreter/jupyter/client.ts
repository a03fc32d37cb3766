import { randomUUID } from 'node:crypto';
import { setImmediate } from 'node:timers/promises';
import {
  channelEndpoint,
  decodeMessage,
  encodeMessage,
  type JupyterMessage,
  type KernelConnection,
  type OutgoingMessage,
} from './protocol.ts';
import { orderedSender, zeromq } from './zeromq.ts';

const PROBE_INTERVAL_MS = 100;

/** Takes one message of a kernel's output. The next waits until it resolves. */
export type OutputHandler = (message: JupyterMessage) => Promise<void>;

interface PendingRequest {
  readonly onOutput?: OutputHandler;
  readonly resolve: () => void;
  readonly reject: (error: unknown) => void;
  /** The timer that pings until an "idle" comes. Set once the kernel has replied. */
  probe?: NodeJS.Timeout;
}

const isIdle = ({ type, content }: JupyterMessage) =>
  type === 'status' && content.includes('"idle"');

/** Our end of a kernel's sockets. */
export class KernelClient {
  private readonly shell = new zeromq.Dealer({ linger: 0, reconnectInterval: 20 });
  private readonly control = new zeromq.Dealer({ linger: 0 });
  private readonly iopub = new zeromq.Subscriber({ linger: 0, reconnectInterval: 20 });
  private readonly send = {
    shell: orderedSender(this.shell),
    control: orderedSender(this.control),
  };
  /**
   * The requests by their IDs, in the order sent, which is the order in which a kernel handles
   * them.
   */
  private readonly pending = new Map<string, PendingRequest>();
  private delivering = false;

  /** @param backlog How many messages of output may wait here for a slow handler. */
  constructor(
    private readonly connection: KernelConnection,
    backlog: number,
  ) {
    this.iopub.receiveHighWaterMark = backlog;
    this.iopub.subscribe();
    for (const channel of ['shell', 'control', 'iopub'] as const) {
      this[channel].connect(channelEndpoint(connection, channel));
    }
    Promise.all([this.readReplies(), this.readOutput()]).catch((error) => this.close(error));
  }

  /** Whether output is waiting for its handler. */
  get behind(): boolean {
    return this.delivering;
  }

  /** Resolves when the kernel is done with the request and all of its output has been handled. */
  request(draft: OutgoingMessage, onOutput?: OutputHandler): Promise<void> {
    return new Promise((resolve, reject) => {
      const id = randomUUID();
      this.pending.set(id, { onOutput, resolve, reject });
      this.send.shell(encodeMessage(this.connection.key, { ...draft, id })).catch(reject);
    });
  }

  ping(): Promise<void> {
    return this.request({ type: 'kernel_info_request', content: {} });
  }

  requestInterrupt(): void {
    const frames = encodeMessage(this.connection.key, { type: 'interrupt_request', content: {} });
    this.send.control(frames).catch((error) => this.close(error));
  }

  close(error: unknown): void {
    for (const { probe, reject } of this.pending.values()) {
      clearInterval(probe);
      reject(error);
    }
    this.pending.clear();
    for (const socket of [this.shell, this.control, this.iopub]) socket.close();
  }

  // A kernel drops its "idle" if we have not subscribed yet, or are far behind. So after a reply
  // we ping until an "idle" gets through: that of a later request ends the earlier ones too.
  private async readReplies(): Promise<void> {
    for await (const frames of this.shell) {
      const request = this.pending.get(decodeMessage(this.connection.key, frames)?.parentId ?? '');
      if (!request) continue;
      request.probe ??= setInterval(() => {
        const [oldest] = this.pending.values();
        if (request === oldest && !this.delivering) this.ping().catch(() => {});
      }, PROBE_INTERVAL_MS);
    }
  }

  private async readOutput(): Promise<void> {
    for await (const frames of this.iopub) {
      const message = decodeMessage(this.connection.key, frames);
      const request = this.pending.get(message?.parentId ?? '');
      if (message && request && isIdle(message)) {
        this.finishUpTo(request);
        continue;
      }
      this.delivering = true;
      if (message) await request?.onOutput?.(message);
      // In a flood neither end ever waits, and ZeroMQ's buffers are freed only when the event loop turns.
      await setImmediate();
      this.delivering = false;
    }
  }

  private finishUpTo(last: PendingRequest): void {
    for (const [id, request] of this.pending) {
      this.pending.delete(id);
      clearInterval(request.probe);
      request.resolve();
      if (request === last) return;
    }
  }
}
