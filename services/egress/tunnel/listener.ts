import { once, setMaxListeners } from 'node:events';
import { STATUS_CODES, type IncomingMessage } from 'node:http';
import { createServer, type Server } from 'node:https';
import { isIP, type AddressInfo, type Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import type { TLSSocket } from 'node:tls';
import { LRUCache } from 'lru-cache';
import { z } from 'zod';
import { NAMES, TLS_NAMES } from '../../../crds/names.ts';
import type { EgressSettings } from '../../../crds/settings.ts';
import { normalizeHost } from '../../domain/network/hosts.ts';
import { RateLimit } from '../../platform/async/rate-limit.ts';
import { hasPeerName, requiredTls } from '../../platform/crypto/mutual-tls.ts';
import { followRenewals } from '../../platform/crypto/tls-files.ts';
import { messageOf } from '../../platform/errors.ts';
import { createLimitedServer } from '../../platform/http/listeners.ts';
import type { Kube } from '../../platform/kube/client.ts';
import { PODS, TOKEN_REVIEWS } from '../../platform/kube/resources.ts';
import { log } from '../../platform/telemetry/log.ts';
import { LISTENERS } from '../../protocol/listeners.ts';
import { connectionsTotal, openTunnels } from '../metrics.ts';
import { EgressRefusal } from '../refusal.ts';
import { TCP_KEEP_ALIVE } from '../../platform/sockets.ts';
import type { SourcePods } from '../source-pods.ts';
import { Tunnel, type TunnelTarget } from './tunnel.ts';

/** The headers of a node agent's CONNECT: the pod, and the revision of its network rules. */
const TunnelHeaders = z.object({
  'sandbar-pod': z.string().regex(/^[a-z0-9-]+\/[a-z0-9][a-z0-9.-]*$/),
  'sandbar-pod-uid': z.string().min(1),
  'sandbar-revision': z.coerce.number().int().min(0),
});

function targetOf(authority: string): TunnelTarget {
  const [, v6, v4, digits] = /^(?:\[(.+)\]|([\d.]+)):(\d{1,5})$/.exec(authority) ?? [];
  const address = normalizeHost(v6 ?? v4 ?? '') ?? '';
  const port = Number(digits);
  if (!isIP(address) || port < 1 || port > 65_535)
    throw new EgressRefusal(400, 'CONNECT takes an address and a port');
  return { address, port };
}

const peerOf = (socket: Socket): string => `${socket.remoteAddress} ${socket.remotePort}`;

interface TunnelListenerDeps {
  readonly identity: { readonly key: string; readonly cert: string };
  readonly agents: AgentAuthenticator;
  readonly sourcePods: SourcePods;
  readonly maxTunnels: number;
  readonly serve: (tunnel: Tunnel) => Promise<void>;
}

/** Accepts the node agents' CONNECT requests, each of which carries one connection of a sandbox. */
export class TunnelListener {
  readonly #server: Server;
  /** The TCP connections under the TLS ones, since only they can be reset. */
  readonly #plain = new Map<string, Socket>();
  readonly #draining = new AbortController();

  constructor(private readonly deps: TunnelListenerDeps) {
    setMaxListeners(0, this.#draining.signal);
    const own = {
      ...(requiredTls() ? { ...requiredTls(), requestCert: true } : deps.identity),
      ...TCP_KEEP_ALIVE,
      minVersion: 'TLSv1.3' as const,
      allowHalfOpen: true,
    };
    const limits = {
      ...LISTENERS.egress,
      connections: LISTENERS.egress.connections + deps.maxTunnels,
    };
    this.#server = createLimitedServer(limits, (options) => createServer({ ...options, ...own }));
    this.#server.on('request', (_, response) => {
      response.writeHead(405, { connection: 'close' }).end();
    });
    followRenewals(this.#server, requiredTls);
    this.#server.on('connection', (socket: Socket) => {
      const peer = peerOf(socket);
      this.#plain.set(peer, socket);
      socket.on('error', () => {}).on('close', () => this.#plain.delete(peer));
    });
    this.#server.on('connect', (request, socket: Socket, head) => {
      socket
        .on('error', () => {})
        .setTimeout(0)
        .unshift(head);
      this.#accept(request, socket).catch((error: unknown) => this.#refuse(request, socket, error));
    });
  }

  async listen(port: number, host?: string): Promise<number> {
    await once(this.#server.listen(port, host), 'listening');
    return (this.#server.address() as AddressInfo).port;
  }

  /**
   * Stops accepting, and cuts the tunnels that are still open after `graceMs`. Resolves to their
   * number.
   */
  async drain(graceMs: number): Promise<number> {
    const closed = once(this.#server.close(), 'close');
    this.#draining.abort();
    await Promise.race([closed, sleep(graceMs, null, { ref: false })]);
    const left = [...this.#plain.values()].filter((socket) => !socket.destroyed);
    for (const socket of left) socket.resetAndDestroy();
    return left.length;
  }

  async #accept({ url, headers }: IncomingMessage, socket: Socket): Promise<void> {
    const plain = this.#plain.get(peerOf(socket));
    if (requiredTls() && !hasPeerName(socket as TLSSocket, [TLS_NAMES.nodeAgent]))
      throw new EgressRefusal(401, "The certificate is not a node agent's");
    const node = await this.deps.agents.nodeOf(headers.authorization);
    const target = targetOf(url!);
    const { data: sent } = TunnelHeaders.safeParse(headers);
    if (!sent) throw new EgressRefusal(400, 'A Sandbar header is missing or malformed');
    const source = await this.deps.sourcePods.find({
      node,
      pod: sent['sandbar-pod'],
      podUid: sent['sandbar-pod-uid'],
      revision: sent['sandbar-revision'],
    });
    if (!plain || socket.destroyed) return void socket.destroy();

    const release = source.slots.take();
    socket.write('HTTP/1.1 200 OK\r\n\r\n');
    const reset = () => {
      // Node leaks a socket that is reset while it shuts down.
      if (socket.destroyed || socket.writableEnded) socket.destroy();
      else plain.resetAndDestroy();
    };
    const tunnel = new Tunnel(source, target, socket, reset, this.#draining.signal);
    openTunnels.inc();
    tunnel.closed.addEventListener('abort', () => {
      release();
      openTunnels.dec();
    });
    void this.deps.serve(tunnel);
  }

  #refuse({ headers }: IncomingMessage, socket: Socket, error: unknown): void {
    const status = error instanceof EgressRefusal ? error.status : 503;
    connectionsTotal.inc({ outcome: 'refused' });
    log.warn({ pod: headers['sandbar-pod'], why: messageOf(error) }, 'Refused a tunnel');
    socket.write(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\nContent-Length: 0\r\n\r\n`);
    socket.destroySoon();
  }
}

/** Recognizes a node agent, and its node, by the token that the kubelet gave its pod. */
export class AgentAuthenticator {
  readonly #rateLimit = new RateLimit(100, 1000);
  /** Nodes by token. While the API server is away, agents that were known stay so. */
  readonly #nodes = new LRUCache<string, string>({
    max: 20_000,
    ttl: 60_000,
    ignoreFetchAbort: true,
    allowStaleOnFetchRejection: true,
    fetchMethod: (token) => this.#review(token),
  });

  constructor(
    private readonly kube: Kube,
    private readonly settings: Pick<EgressSettings, 'AGENT_USERNAME' | 'SYSTEM_NAMESPACE'>,
  ) {}

  /** The node of the agent that sent this `Authorization`. Throws a refusal for anyone else. */
  async nodeOf(authorization = ''): Promise<string> {
    const token = /^Bearer ([\w.-]{1,4096})$/.exec(authorization)?.[1];
    const node = token && (await this.#nodes.fetch(token));
    if (node === undefined && token) throw new EgressRefusal(503, 'The token cannot be checked');
    if (!node) throw new EgressRefusal(401, "The token is not a node agent's");
    return node;
  }

  /** Asks the API server for a token's node. Empty for a token that is not a node agent's. */
  async #review(token: string): Promise<string> {
    await this.#rateLimit.wait();
    const spec = { token, audiences: [NAMES.egressAudience] };
    const { status } = await this.kube.create(TOKEN_REVIEWS, { metadata: {}, spec });
    const { authenticated, audiences, user } = status ?? {};
    const isOurs = authenticated && audiences?.includes(NAMES.egressAudience);
    if (!isOurs || user?.username !== this.settings.AGENT_USERNAME) return '';

    // A token names its node itself only from Kubernetes 1.30 on.
    const [name, uid] = ['pod-name', 'pod-uid'].map(
      (field) => user.extra?.[`authentication.kubernetes.io/${field}`]?.[0],
    );
    if (!name) return '';
    const pod = await this.kube.get(PODS, `${this.settings.SYSTEM_NAMESPACE}/${name}`);
    return (pod?.metadata.uid === uid && pod?.spec?.nodeName) || '';
  }
}
