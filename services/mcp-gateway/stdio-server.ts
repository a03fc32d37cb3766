import { PassThrough, type Readable } from 'node:stream';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioServerTransport } from '@modelcontextprotocol/sdk/server/stdio.js';
import type { RequestOptions } from '@modelcontextprotocol/sdk/shared/protocol.js';
import {
  ErrorCode,
  McpError,
  ResultSchema,
  type Notification,
  type Request,
  type Result,
  type ServerCapabilities,
} from '@modelcontextprotocol/sdk/types.js';
import { messageOf } from '../platform/errors.ts';
import { startProgram, type Command, type Output } from './program.ts';

/** How the gateway names itself, to servers and to clients. */
export const IMPLEMENTATION = { name: 'sandbar-mcp-gateway', version: '1.0.0' };

/** The limit on one message, from a server or from a client. */
export const MAX_MESSAGE_BYTES = 16 * 2 ** 20;

/** The longest that a timer can wait. A call's own caller decides when to give up. */
const NO_TIMEOUT_MS = 2 ** 31 - 1;

/** A JSON-RPC error. Unlike the SDK's own, it adds nothing to its message at each hop. */
export class RpcError extends Error {
  constructor(
    readonly code: ErrorCode,
    message: string,
    readonly data?: unknown,
  ) {
    super(message);
  }
}

/** Passes on only whole lines. The SDK copies all that it holds of a line for each piece that it gets. */
function wholeLines(source: Readable, onTooLong: () => void): Readable {
  const lines = new PassThrough();
  let held: Buffer[] = [];
  let heldBytes = 0;
  source.on('data', (piece: Buffer) => {
    heldBytes += piece.length;
    if (heldBytes > MAX_MESSAGE_BYTES) return onTooLong();
    const end = piece.lastIndexOf('\n') + 1;
    if (end > 0) {
      lines.write(Buffer.concat([...held, piece.subarray(0, end)]));
      held = [];
      heldBytes = piece.length - end;
    }
    held.push(piece.subarray(end));
  });
  return lines;
}

interface Connection {
  readonly client: Client;
  /** Why the process is gone, once it is. */
  readonly failure: () => Error | undefined;
  readonly stop: () => void;
}

/** An MCP server that runs as a child process. One that has ended starts again at the next request. */
export class StdioServer {
  /** What the server said of itself at its last start. */
  capabilities: ServerCapabilities = {};
  instructions?: string;
  /** Gets every notification but those of progress, which go to their request. */
  onNotification: (notification: Notification) => void = () => {};
  /** Called after each start. */
  onStart: () => void = () => {};

  private connection?: Promise<Connection>;

  constructor(
    readonly name: string,
    private readonly command: Command,
    readonly output: Output,
  ) {}

  /** Starts the server, unless it runs, and resolves once it has answered `initialize`. */
  async start(): Promise<void> {
    await this.connected();
  }

  /** Kills the server, if it runs. */
  async stop(): Promise<void> {
    (await this.connection?.catch(() => undefined))?.stop();
  }

  /** Sends a request, and returns the result as it came. */
  async request(request: Request, options?: RequestOptions): Promise<Result> {
    const { client, failure } = await this.connected();
    try {
      return await client.request(request, ResultSchema, { timeout: NO_TIMEOUT_MS, ...options });
    } catch (error) {
      if (!(error instanceof McpError) || failure()) throw failure() ?? error;
      throw new RpcError(error.code, error.message.replace(/^MCP error -?\d+: /, ''), error.data);
    }
  }

  private connected(): Promise<Connection> {
    return (this.connection ??= this.connect());
  }

  private async connect(): Promise<Connection> {
    const { output } = this;
    output.begin('its process');
    const { child, ended } = startProgram(this.command, output);
    const stop = () => void child.kill('SIGKILL');

    const client = new Client(IMPLEMENTATION);
    client.fallbackNotificationHandler = async (notification) => this.onNotification(notification);

    let failure: Error | undefined;
    const fail = (what: string) => {
      if (failure) return;
      failure = output.failure(what);
      this.connection = undefined;
      output.write(`(${output.step} ${what})`);
      stop();
      void client.close();
    };
    void ended.then(fail);
    // The parser's message quotes a piece of the line, which may be a piece of a secret.
    client.onerror = (error) =>
      output.write(
        error instanceof SyntaxError ? '(a line on stdout was not JSON)' : error.message,
      );

    const lines = wholeLines(child.stdout, () =>
      fail(`sent a message of over ${MAX_MESSAGE_BYTES / 2 ** 20} MiB`),
    );
    // The SDK's transport for clients hides how the process ended. This one takes any two streams.
    const transport = new StdioServerTransport(lines, child.stdin, {
      maxBufferSize: MAX_MESSAGE_BYTES,
    });
    try {
      await client.connect(transport);
    } catch (error) {
      fail(`failed to initialize: ${messageOf(error)}`);
      throw failure!;
    }
    this.capabilities = client.getServerCapabilities() ?? {};
    this.instructions = client.getInstructions();
    this.onStart();
    return { client, failure: () => failure, stop };
  }
}
