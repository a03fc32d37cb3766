// Reaching a sandbox's runtime through the gateway, as its owner does.
import type { Readable } from 'node:stream';
import type { ConnectionOptions } from 'node:tls';
import { createClient, type Client } from '@connectrpc/connect';
import { createConnectTransport } from '@connectrpc/connect-node';
import { getGlobalDispatcher, type Dispatcher } from 'undici';
import { PORTS } from '../../../crds/ports.ts';
import { Filesystem } from '../../protocol/proto/gen/filesystem_pb.ts';
import { Process } from '../../protocol/proto/gen/process_pb.ts';
import { ONLOOKER_HEADER } from '../../protocol/runtime/inspection.ts';
import { authorizationFor } from './command.ts';

const MAX_MESSAGE_BYTES = 64 * 2 ** 20;
const MAX_REFUSAL_CHARS = 2000;
const KEEPALIVE_SECONDS = 50;

/** What a terminal runs by default. In an image that has no bash, the runtime runs `/bin/sh` in its place. */
export const LOGIN_SHELL = ['/bin/bash', '-i', '-l'] as const;

/** Selects a command by the tag that it was started with. */
export const byTag = (tag: string) => ({ selector: { case: 'tag' as const, value: tag } });

/** The gateway's URL, and the sandbox to reach there: its ID, its access token and the user to act as. */
export interface GatewayAccess {
  readonly gateway: string;
  readonly id: string;
  readonly token?: string;
  readonly user?: string;
  /** Whether the calls must neither wake the sandbox nor count as use. @default false */
  readonly isOnlooker?: boolean;
  /** The most that is read of one message of an RPC. @default 64 MiB */
  readonly maxMessageBytes?: number;
  /** How to check the gateway's certificate. @default by the system's CAs */
  readonly tls?: Pick<ConnectionOptions, 'ca' | 'servername'>;
  /** Carries all calls but the RPCs. @default undici's own */
  readonly dispatcher?: Dispatcher;
}

/** A reply that is no success. */
export class FailedReply extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

/** The error in a failed reply, of which only the start is read. */
export async function errorFromReply({
  statusCode,
  body,
}: Dispatcher.ResponseData): Promise<FailedReply> {
  let text = '';
  for await (const chunk of body) if ((text += chunk).length > MAX_REFUSAL_CHARS) break;
  try {
    return new FailedReply(statusCode, JSON.parse(text).message.toString());
  } catch {
    return new FailedReply(statusCode, `Status ${statusCode}: ${text.slice(0, MAX_REFUSAL_CHARS)}`);
  }
}

/**
 * A sandbox's commands and files, through the gateway. E2B's SDK would not do: it hands a command
 * to a shell, decodes its output as text, and follows a sandbox's redirects to any host.
 */
export class GatewayClient {
  readonly process: Client<typeof Process>;
  readonly files: Client<typeof Filesystem>;
  readonly #headers: Readonly<Record<string, string>>;

  constructor(private readonly access: GatewayAccess) {
    const { gateway, id, token, user, isOnlooker, tls } = access;
    this.#headers = {
      'e2b-sandbox-id': id,
      'e2b-sandbox-port': `${PORTS.sandbox.runtime}`,
      'keepalive-ping-interval': `${KEEPALIVE_SECONDS}`,
      ...(token && { 'x-access-token': token }),
      ...(user && { authorization: authorizationFor(user) }),
      ...(isOnlooker && { [ONLOOKER_HEADER]: 'true' }),
    };
    const transport = createConnectTransport({
      baseUrl: gateway,
      httpVersion: '1.1',
      nodeOptions: tls,
      readMaxBytes: access.maxMessageBytes ?? MAX_MESSAGE_BYTES,
      acceptCompression: [],
      interceptors: [
        (next) => (call) => {
          for (const [name, value] of Object.entries(this.#headers)) call.header.set(name, value);
          return next(call);
        },
      ],
    });
    this.process = createClient(Process, transport);
    this.files = createClient(Filesystem, transport);
  }

  /** A file's content, and its size if the runtime states one. */
  async download(path: string, signal: AbortSignal): Promise<{ content: Readable; size?: number }> {
    const { body, headers } = await this.send(this.#fileRoute(path), signal);
    const size = Number(headers['content-length']);
    return { content: body, size: Number.isSafeInteger(size) ? size : undefined };
  }

  async upload(path: string, content: Readable, signal: AbortSignal): Promise<void> {
    const type = 'application/octet-stream';
    await (await this.send(this.#fileRoute(path), signal, { type, content })).body.dump();
  }

  /** Reads one of the runtime's JSON routes. Nothing about the reply's shape can be trusted. */
  async get(route: string, maxBytes: number, signal: AbortSignal): Promise<unknown> {
    const chunks: Buffer[] = [];
    let bytes = 0;
    for await (const chunk of (await this.send(route, signal)).body) {
      chunks.push(chunk);
      if ((bytes += chunk.length) > maxBytes)
        throw new Error(`the reply is over ${maxBytes} bytes`);
    }
    return JSON.parse(Buffer.concat(chunks).toString());
  }

  async post(route: string, body: object, signal: AbortSignal): Promise<void> {
    const json = { type: 'application/json', content: JSON.stringify(body) };
    await (await this.send(route, signal, json)).body.dump();
  }

  #fileRoute(path: string): string {
    const { user } = this.access;
    return `/files?${new URLSearchParams({ path, ...(user && { username: user }) })}`;
  }

  /** Gives a successful reply, whose body the caller must read or destroy. With a body, it is a POST. */
  async send(
    route: string,
    signal: AbortSignal,
    body?: { type: string; content: Readable | Uint8Array | string },
  ) {
    const { gateway, dispatcher = getGlobalDispatcher(), tls } = this.access;
    const { origin, pathname, search } = new URL(gateway + route);
    const reply = await dispatcher.request({
      origin,
      path: pathname + search,
      method: body ? 'POST' : 'GET',
      headers: { ...this.#headers, ...(body && { 'content-type': body.type }) },
      body: body?.content,
      signal,
      ...(tls && { servername: tls.servername }),
    });
    if (reply.statusCode >= 300) throw await errorFromReply(reply);
    return reply;
  }
}
