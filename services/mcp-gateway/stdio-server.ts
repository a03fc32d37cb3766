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

    // The SDK's transport for clients hides how the process ended. This one takes any two streams.
    const transport = new StdioServerTransport(child.stdout, child.stdin, {
      maxBufferSize: MAX_MESSAGE_BYTES,
    });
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
    client.onerror = (error) => {
      // The parser's message quotes a piece of the line, which may be a piece of a secret.
      if (error instanceof SyntaxError) output.write('(a line on stdout was not JSON)');
      else if (!error.message.includes('exceeded maximum size')) output.write(error.message);
      else fail(`sent a message of over ${MAX_MESSAGE_BYTES / 2 ** 20} MiB`);
    };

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
