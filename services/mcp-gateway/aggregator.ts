// Shows several MCP servers to any number of clients as one server.
import { Server } from '@modelcontextprotocol/sdk/server/index.js';
import type {
  RequestHandlerExtra,
  RequestOptions,
} from '@modelcontextprotocol/sdk/shared/protocol.js';
import {
  ErrorCode,
  type LoggingMessageNotification,
  type Notification,
  type Request,
  type Result,
  type ServerCapabilities,
} from '@modelcontextprotocol/sdk/types.js';
import { z } from 'zod';
import { Directory, LISTS, type ListKind } from './directory.ts';
import { IMPLEMENTATION, RpcError, type StdioServer } from './stdio-server.ts';

/** MCP's code for a resource that does not exist. */
const RESOURCE_NOT_FOUND = -32002 as ErrorCode;

const Reference = z.looseObject({ type: z.string() }).catch({ type: '' });

/** One client's connection. */
interface Session {
  readonly server: Server;
  /** The server of each resource that the client has subscribed to, by URI. */
  readonly subscriptions: Map<unknown, StdioServer>;
}

/** Passes a client's cancellation to the server, and the server's progress to the client. */
function relayed(extra: RequestHandlerExtra<Request, Notification>): RequestOptions {
  const { signal, _meta, sendNotification } = extra;
  const progressToken = _meta?.progressToken;
  if (progressToken === undefined) return { signal };
  const method = 'notifications/progress';
  return {
    signal,
    onprogress: (progress) =>
      void sendNotification({ method, params: { ...progress, progressToken } }).catch(() => {}),
  };
}

/** Routes each request to the server that it is for. All sessions share the servers. */
export class Aggregator {
  private readonly sessions = new Set<Session>();
  private readonly directories: Record<ListKind, Directory>;

  private constructor(private readonly servers: readonly StdioServer[]) {
    this.directories = {
      tools: new Directory('tools', servers),
      prompts: new Directory('prompts', servers),
      resources: new Directory('resources', servers),
      resourceTemplates: new Directory('resourceTemplates', servers),
    };
    for (const server of servers) {
      server.onNotification = (notification) => this.broadcast(server, notification);
      server.onStart = () => this.subscribeAgain(server);
    }
  }

  /** Takes servers that have started, and resolves once each has listed its tools. */
  static async of(servers: readonly StdioServer[]): Promise<Aggregator> {
    const aggregator = new Aggregator(servers);
    await aggregator.directories.tools.refresh();
    return aggregator;
  }

  /** Makes the MCP server for one client. */
  newSession(): Server {
    const instructions = this.servers.flatMap((each) => each.instructions ?? []).join('\n\n');
    const server = new Server(IMPLEMENTATION, { capabilities: this.capabilities(), instructions });
    const session = { server, subscriptions: new Map<unknown, StdioServer>() };
    // The SDK's handlers for single methods would drop the fields that its schemas do not know.
    server.fallbackRequestHandler = ({ method, params }, extra) =>
      this.handle(session, { method, params }, relayed(extra));
    server.oninitialized = () => this.sessions.add(session);
    server.onclose = () => this.sessions.delete(session);
    return server;
  }

  private offering(capability: keyof ServerCapabilities): StdioServer[] {
    return this.servers.filter(({ capabilities }) => capabilities[capability]);
  }

  private capabilities(): ServerCapabilities {
    const ifOffered = (name: keyof ServerCapabilities, features: object) =>
      this.offering(name).length > 0 ? features : undefined;
    const subscribe = this.servers.some(({ capabilities }) => capabilities.resources?.subscribe);
    return {
      tools: { listChanged: true },
      prompts: ifOffered('prompts', { listChanged: true }),
      resources: ifOffered('resources', { listChanged: true, subscribe }),
      completions: ifOffered('completions', {}),
      logging: {},
    };
  }

  private async handle(session: Session, request: Request, options: RequestOptions) {
    const { method, params = {} } = request;
    const { tools, prompts } = this.directories;
    switch (method) {
      case 'tools/call':
      case 'prompts/get': {
        const { server, item } = await (method === 'tools/call' ? tools : prompts).named(
          params.name,
        );
        return server.request({ method, params: { ...params, name: item.name } }, options);
      }
      case 'completion/complete':
        return this.complete(request, options);
      case 'resources/read':
        return (await this.askOwner(params.uri, request, options)).result;
      case 'resources/subscribe': {
        const { server, result } = await this.askOwner(params.uri, request, options);
        session.subscriptions.set(params.uri, server);
        return result;
      }
      case 'resources/unsubscribe':
        // The server is not told, since other sessions may have the same subscription.
        session.subscriptions.delete(params.uri);
        return {};
      default:
        return this.list(method);
    }
  }

  private async list(method: string): Promise<Result> {
    const kind = (Object.keys(LISTS) as ListKind[]).find((each) => LISTS[each].method === method);
    if (!kind) throw new RpcError(ErrorCode.MethodNotFound, `Method not found: ${method}`);
    await this.directories[kind].refresh();
    return { [kind]: this.directories[kind].items() };
  }

  private async complete({ method, params }: Request, options: RequestOptions): Promise<Result> {
    const ref = Reference.parse(params?.ref);
    const { prompts, resourceTemplates } = this.directories;
    const isPrompt = ref.type === 'ref/prompt';
    const found = isPrompt
      ? await prompts.named(ref.name)
      : (await resourceTemplates.find(ref.uri))[0];
    if (!found?.server.capabilities.completions) return { completion: { values: [] } };
    const ownRef = isPrompt ? { ...ref, name: found.item.name } : ref;
    return found.server.request({ method, params: { ...params, ref: ownRef } }, options);
  }

  /** Asks the server that lists a resource. One that none lists, as from a template, is asked of each in turn. */
  private async askOwner(uri: unknown, request: Request, options: RequestOptions) {
    const [listed] = await this.directories.resources.find(uri);
    let firstError: unknown;
    for (const server of listed ? [listed.server] : this.offering('resources')) {
      try {
        return { server, result: await server.request(request, options) };
      } catch (error) {
        firstError ??= error;
      }
    }
    throw firstError ?? new RpcError(RESOURCE_NOT_FOUND, 'No server has resources');
  }

  private broadcast(from: StdioServer, { method, params }: Notification): void {
    const send = ({ server, subscriptions }: Session) => {
      if (method === 'notifications/message') {
        const message = params as LoggingMessageNotification['params'];
        return server.sendLoggingMessage(message, server.transport?.sessionId);
      }
      const isWanted =
        method === 'notifications/resources/updated'
          ? subscriptions.get(params?.uri) === from
          : method.endsWith('/list_changed');
      return isWanted ? server.notification({ method, params }) : undefined;
    };
    // A client that has no stream open misses it, as MCP allows.
    for (const session of this.sessions) send(session)?.catch(() => {});
  }

  /** A server that has started again knows nothing of the sessions' subscriptions. */
  private subscribeAgain(server: StdioServer): void {
    const all = [...this.sessions].flatMap(({ subscriptions }) => [...subscriptions]);
    const uris = all.filter(([, owner]) => owner === server).map(([uri]) => uri);
    for (const uri of new Set(uris)) {
      server
        .request({ method: 'resources/subscribe', params: { uri } })
        .catch(() => server.output.write('(a subscription was lost)'));
    }
  }
}
