// Serves MCP's Streamable HTTP transport, to callers that have the token.
import { randomUUID } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js';
import { ErrorCode } from '@modelcontextprotocol/sdk/types.js';
import { LRUCache } from 'lru-cache';
import { sameSecret } from '../platform/crypto/compare.ts';
import { messageOf } from '../platform/errors.ts';
import type { Aggregator } from './aggregator.ts';
import { MAX_MESSAGE_BYTES } from './stdio-server.ts';

/** Few clients end their sessions, so one more ends the one that was used longest ago. */
const MAX_SESSIONS = 1000;

function refuse(response: ServerResponse, status: number, message: string): void {
  if (status === 401) response.setHeader('www-authenticate', 'Bearer');
  response.writeHead(status, { 'content-type': 'application/json' });
  const error = { code: ErrorCode.InvalidRequest, message };
  response.end(JSON.stringify({ jsonrpc: '2.0', id: null, error }));
}

/** The file is read each time, so that a fork can be given a token of its own. */
async function hasToken({ headers }: IncomingMessage, tokenFile: string): Promise<boolean> {
  const given = /^Bearer +(\S+)$/i.exec(headers.authorization ?? '')?.[1];
  const expected = await readFile(tokenFile, 'utf8').catch(() => '');
  return given !== undefined && sameSecret(given, expected.trim());
}

/** Makes the HTTP server. It is not listening yet. */
export function createMcpHttpServer(aggregator: Aggregator, tokenFile: string): Server {
  const sessions = new LRUCache<string, StreamableHTTPServerTransport>({
    max: MAX_SESSIONS,
    disposeAfter: (transport) => void transport.close(),
  });

  /** It becomes a session only if its first request is `initialize`. */
  async function newTransport(): Promise<StreamableHTTPServerTransport> {
    const transport: StreamableHTTPServerTransport = new StreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => void sessions.set(id, transport),
      onsessionclosed: (id) => void sessions.delete(id),
      maxRequestBodySize: MAX_MESSAGE_BYTES,
    });
    await aggregator.newSession().connect(transport);
    return transport;
  }

  async function handle(request: IncomingMessage, response: ServerResponse): Promise<void> {
    if (!(await hasToken(request, tokenFile))) {
      return refuse(response, 401, 'Send the token from getMcpToken() as "Authorization: Bearer"');
    }
    if (!/^\/mcp\/?(\?|$)/.test(request.url!)) return refuse(response, 404, 'MCP is at /mcp');
    const id = request.headers['mcp-session-id'];
    const transport = id ? sessions.get(String(id)) : await newTransport();
    if (!transport) return refuse(response, 404, 'The session has ended. Initialize a new one');
    await transport.handleRequest(request, response);
  }

  // Sandbar's gateway keeps its connections, and a request must not meet one that is being closed.
  return createServer({ keepAliveTimeout: 0 }, (request, response) => {
    handle(request, response).catch((error: unknown) => {
      if (response.headersSent) response.destroy();
      else refuse(response, 500, messageOf(error));
    });
  });
}
