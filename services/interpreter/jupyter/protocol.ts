// Jupyter's wire protocol: signed messages, and the connection file that names a kernel's sockets.
import { createHmac, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type AddressInfo } from 'node:net';
import * as z from 'zod';
import { sameSecret } from '../../platform/crypto/compare.ts';

export const PROTOCOL_VERSION = '5.3';
const DELIMITER = Buffer.from('<IDS|MSG>');
const SESSION = randomUUID();

const Header = z.looseObject({ msg_id: z.string(), msg_type: z.string() });
const ParentHeader = z.object({ msg_id: z.string().optional() }).nullable();

/** A message of the Jupyter protocol, as received. */
export interface JupyterMessage {
  readonly type: string;
  readonly header: z.infer<typeof Header>;
  readonly parentId?: string;
  readonly metadata: unknown;
  /** JSON, left unparsed because it can be large. */
  readonly content: Buffer;
  /** The frames that take a reply back to the sender. */
  readonly route: readonly Buffer[];
}

/** A message to be sent. */
export interface OutgoingMessage {
  readonly type: string;
  readonly content: object;
  readonly id?: string;
  readonly metadata?: object;
  readonly parent?: JupyterMessage;
}

const sign = (key: string, parts: Buffer[]): string =>
  parts.reduce((hmac, part) => hmac.update(part), createHmac('sha256', key)).digest('hex');

/** A message's frames, signed with the connection's key. */
export function encodeMessage(key: string, draft: OutgoingMessage): Buffer[] {
  const header = {
    msg_id: draft.id ?? randomUUID(),
    msg_type: draft.type,
    session: SESSION,
    username: 'sandbar',
    date: new Date().toISOString(),
    version: PROTOCOL_VERSION,
  };
  const parts = [header, draft.parent?.header ?? {}, draft.metadata ?? {}, draft.content].map(
    (part) => Buffer.from(JSON.stringify(part)),
  );
  return [DELIMITER, Buffer.from(sign(key, parts)), ...parts];
}

/**
 * Reads a message's frames. Undefined for anything but a well-formed message that was signed with
 * the key.
 */
export function decodeMessage(key: string, frames: Buffer[]): JupyterMessage | undefined {
  const start = frames.findIndex((frame) => frame.equals(DELIMITER));
  const [signature, header, parent, metadata, content] = frames.slice(start + 1);
  if (start < 0 || !signature || !header || !parent || !metadata || !content) return;
  if (!sameSecret(signature.toString(), sign(key, [header, parent, metadata, content]))) return;
  try {
    const parsed = Header.parse(JSON.parse(header.toString()));
    return {
      type: parsed.msg_type,
      header: parsed,
      parentId: ParentHeader.parse(JSON.parse(parent.toString()))?.msg_id,
      metadata: JSON.parse(metadata.toString()),
      content,
      route: frames.slice(0, start),
    };
  } catch {
    return;
  }
}

/** Holds a private folder for each kernel, with its connection file and its sockets. */
export const CONNECTIONS_DIR = '/run/sandbar-kernels';

// Many kernels speak only TCP. The gateway reaches 127.0.0.1, but not this address.
const PRIVATE_LOOPBACK = '127.0.0.2';

const CHANNELS = ['shell', 'iopub', 'stdin', 'control', 'hb'] as const;
type Channel = (typeof CHANNELS)[number];
type Ports = Record<`${Channel}_port`, number>;

/** Jupyter's connection file. */
export interface KernelConnection extends Readonly<Ports> {
  readonly transport: 'ipc' | 'tcp';
  readonly ip: string;
  readonly key: string;
  readonly signature_scheme: 'hmac-sha256';
}

async function freePorts(): Promise<number[]> {
  const servers = CHANNELS.map(() => createServer().listen(0, PRIVATE_LOOPBACK));
  await Promise.all(servers.map((server) => once(server, 'listening')));
  const ports = servers.map((server) => (server.address() as AddressInfo).port);
  await Promise.all(servers.map((server) => once(server.close(), 'close')));
  return ports;
}

/** The contents of a new kernel's connection file. With `ipc`, its sockets are files in `dir`. */
export async function newConnection(
  transport: 'ipc' | 'tcp',
  dir: string,
): Promise<KernelConnection> {
  const numbers = transport === 'tcp' ? await freePorts() : CHANNELS.map((_, i) => i + 1);
  return {
    ...(Object.fromEntries(CHANNELS.map((name, i) => [`${name}_port`, numbers[i]])) as Ports),
    transport,
    ip: transport === 'tcp' ? PRIVATE_LOOPBACK : `${dir}/socket`,
    key: randomUUID(),
    signature_scheme: 'hmac-sha256',
  };
}

/** The ZeroMQ address of one of a kernel's sockets. */
export function channelEndpoint(connection: KernelConnection, channel: Channel): string {
  const { transport, ip } = connection;
  return `${transport}://${ip}${transport === 'tcp' ? ':' : '-'}${connection[`${channel}_port`]}`;
}
