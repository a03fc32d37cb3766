// How the gateway reaches a sandbox's other ports over the runtime's TLS. It names the port in the
// handshake, by ALPN, which no request that it forwards can do. The runtime connects to that port, and
// answers with one byte. From then on it passes bytes both ways.

/** Where a port is looked for once the pod's address has refused. Other loopback addresses stay private. */
export const LOOPBACK_HOSTS = ['127.0.0.1', '::1'] as const;

/** The ALPN name that asks for a tunnel to a port. */
export const tunnelProtocol = (port: number): string => `sandbar-tunnel/${port}`;

/** The port that an ALPN name asks for. Undefined if it asks for no tunnel. */
export function tunnelPortOf(protocol: unknown): number | undefined {
  const port = Number(/^sandbar-tunnel\/([1-9]\d{0,4})$/.exec(`${protocol}`)?.[1]);
  return port <= 65_535 ? port : undefined;
}

/** The byte with which the runtime answers. */
export const TUNNEL_ANSWER = { open: 1, refused: 2 } as const;
