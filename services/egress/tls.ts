import { isIP, type Socket } from 'node:net';
import {
  connect,
  createSecureContext,
  rootCertificates,
  type ConnectionOptions,
  type SecureContext,
  type TLSSocket,
} from 'node:tls';
import { LRUCache } from 'lru-cache';
import { issueLeafCertificate, keyPairIn, newEcKey } from '../domain/egress-certificates.ts';
import type { EgressProxy } from '../domain/network/egress-proxy.ts';
import type { Cache } from '../platform/kube/cache.ts';
import type { ConfigMap, Secret } from '../platform/kube/resources.ts';
import { EgressRefusal } from './refusal.ts';
import { awaitSocketEvent } from '../platform/sockets.ts';
import { errorCodeOf } from './sockets.ts';

/** Makes and caches the certificates with which the service stands in for servers. */
export class LeafCertificates {
  readonly #key = newEcKey();
  readonly #contexts = new LRUCache<string, SecureContext>({
    max: 1000,
    ttl: 86_400_000,
    ignoreFetchAbort: true,
    fetchMethod: (host) => this.#make(host),
  });

  /** `secrets` holds only the egress CA's Secret. */
  constructor(private readonly secrets: Cache<Secret>) {
    secrets.onChange(() => this.#contexts.clear());
  }

  contextFor(host: string): Promise<SecureContext> {
    return this.#contexts.forceFetch(host);
  }

  async #make(host: string): Promise<SecureContext> {
    const [secret] = this.secrets.all();
    if (!secret) throw new Error("The egress CA's Secret does not exist");
    return createSecureContext(await issueLeafCertificate(keyPairIn(secret), [host], this.#key));
  }
}

/**
 * Opens TLS to servers, and checks them against Node's CAs and those in the operator's ConfigMap.
 */
export class UpstreamTls {
  /** Contexts by client certificate. Each takes some 30 ms to make. */
  readonly #contexts = new Map<Secret | undefined, SecureContext>();

  constructor(
    private readonly maps: Cache<ConfigMap>,
    private readonly timeoutMs: number,
  ) {
    maps.onChange(() => this.#contexts.clear());
  }

  /**
   * The TLS context that trusts those CAs, and shows the certificate in `client` if there is one.
   */
  contextFor(client?: Secret): SecureContext {
    let context = this.#contexts.get(client);
    if (!context) {
      const added = [...this.maps.all()].flatMap(({ data = {} }) => Object.values(data));
      const options = { ca: [...rootCertificates, ...added], ...(client && keyPairIn(client)) };
      context = createSecureContext(options);
      this.#contexts.set(client, context);
    }
    return context;
  }

  /** Starts TLS on a connection, and resolves once the server has proved that it is `host`. */
  secure(socket: Socket, host: string, protocol: string, signal: AbortSignal): Promise<TLSSocket> {
    const options = { socket, host, secureContext: this.contextFor(), ALPNProtocols: [protocol] };
    return this.#handshake(options, host, signal);
  }

  /** The same for a caller's proxy, which may have a name and CAs of its own. */
  secureProxy(socket: Socket, { host, tls }: EgressProxy, signal: AbortSignal): Promise<TLSSocket> {
    const secureContext = tls?.caCert ? createSecureContext({ ca: tls.caCert }) : this.contextFor();
    const options = { socket, host: tls?.serverName ?? host, secureContext };
    return this.#handshake(options, 'the egress proxy', signal);
  }

  /** `peer` is what a refusal calls the other end. */
  async #handshake(
    options: ConnectionOptions & { host: string },
    peer: string,
    signal: AbortSignal,
  ): Promise<TLSSocket> {
    const servername = isIP(options.host) ? undefined : options.host;
    const secure = connect({ ...options, servername, rejectUnauthorized: true });
    return awaitSocketEvent(secure, 'secureConnect', { timeoutMs: this.timeoutMs, signal }).catch(
      (error) => {
        throw new EgressRefusal(502, `TLS with ${peer} failed: ${errorCodeOf(error)}`);
      },
    );
  }
}
