// The TCP ports that the sandbox listens on, from /proc, since an image may have no `ss`.
import { readFile } from 'node:fs/promises';
import { SocketAddress } from 'node:net';
import { PORTS } from '../../../crds/ports.ts';
import {
  INSPECTION_LIMITS,
  type ListeningPort,
  type PortListing,
} from '../../protocol/runtime/inspection.ts';
import { userNames } from '../accounts.ts';
import { ignoreMissingPath } from '../errors.ts';

const { redirect, probes, runtime } = PORTS.sandbox;
const SYSTEM_PORTS: readonly number[] = [redirect, probes, runtime];

/** A row in the state LISTEN, which is 0A: its local address and port, and its owner. */
const LISTENER = /^ *\d+: ([\dA-F]{8}|[\dA-F]{32}):([\dA-F]{4}) \S+ 0A \S+ \S+ \S+ +(\d+) /gm;

/** The kernel prints an address as 32-bit words in the machine's byte order, which is little-endian. */
function parseAddress(hex: string): string {
  const bytes = Buffer.from(hex, 'hex').swap32();
  if (bytes.length === 4) return bytes.join('.');
  const address = bytes.toString('hex').match(/.{4}/g)!.join(':');
  return new SocketAddress({ address, family: 'ipv6' }).address.replace(/^::ffff:(?=\d+\.)/, '');
}

const isLoopback = (address: string): boolean => address === '::1' || address.startsWith('127.');

/** The ports in the text of /proc/net/tcp and tcp6, lowest first, without Sandbar's own. */
export function parseListeners(tables: string, nameOf: (uid: number) => string): ListeningPort[] {
  const byPort = new Map<number, { user: string; addresses: Set<string> }>();
  for (const [, address, hexPort, uid] of tables.matchAll(LISTENER)) {
    const port = parseInt(hexPort!, 16);
    if (SYSTEM_PORTS.includes(port)) continue;
    if (!byPort.has(port)) byPort.set(port, { user: nameOf(Number(uid)), addresses: new Set() });
    byPort.get(port)!.addresses.add(parseAddress(address!));
  }
  return [...byPort]
    .sort(([a], [b]) => a - b)
    .map(([port, { user, addresses }]) => ({
      port,
      addresses: [...addresses].slice(0, INSPECTION_LIMITS.addressesPerPort),
      isLoopbackOnly: [...addresses].every(isLoopback),
      user,
    }));
}

/** Handles `GET /ports`. */
export async function listPorts(): Promise<PortListing> {
  const tables = await Promise.all(
    ['tcp', 'tcp6'].map((name) => readFile(`/proc/net/${name}`, 'utf8').catch(ignoreMissingPath)),
  );
  const ports = parseListeners(tables.join('\n'), userNames());
  return { items: ports.slice(0, INSPECTION_LIMITS.ports), total: ports.length };
}
