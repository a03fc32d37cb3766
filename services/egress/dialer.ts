import { isIP, type Socket } from 'node:net';
import {
  allowedDomainsOf,
  computeEffectiveRules,
  decideFlow,
  mayResolve,
  podAddressesOf,
  ruleSubjectOf,
  type EffectiveRules,
  type FlowDecision,
} from '../domain/network/effective-rules.ts';
import type { EgressProxy } from '../domain/network/egress-proxy.ts';
import { domainCovers } from '../domain/network/hosts.ts';
import { findBlockingRule } from '../domain/security-profile/chain.ts';
import { keyOf } from '../platform/kube/resources.ts';
import type { EgressCaches } from './caches.ts';
import type { DnsResolver } from './dns.ts';
import { EgressRefusal, isDenial } from './refusal.ts';
import { dialAddresses } from './sockets.ts';
import { askProxyToConnect } from './socks.ts';
import type { SandboxView } from './source-pods.ts';
import type { UpstreamTls } from './tls.ts';
import type { Tunnel } from './tunnel/tunnel.ts';

const nameIn = (host: string): string | undefined => (isIP(host) ? undefined : host);

/**
 * Opens connections on sandboxes' behalf, under their network rules. It is the only way out for
 * their bytes.
 */
export class Dialer {
  constructor(
    private readonly caches: EgressCaches,
    private readonly dns: DnsResolver,
    private readonly tls: UpstreamTls,
    private readonly timeoutMs: number,
  ) {}

  /**
   * Connects to where `host` really is, whatever address the sandbox called, if its rules allow
   * that. The tunnel closes when they no longer do.
   */
  async open(tunnel: Tunnel, host: string): Promise<Socket> {
    const { source, target, proxy, closed: signal } = tunnel;
    const found = await this.#resolve(source.view, source.view.policy, host, target.address).catch(
      (error: unknown) => {
        // The name may be known only on the proxy's side. The address that was called stands for it.
        if (proxy && !isDenial(error)) return [target.address];
        throw error;
      },
    );
    const decide = (view: SandboxView, address: string) =>
      this.decide(view, address, target.port, nameIn(host));
    const allowed = found
      .filter((address) => decide(source.view, address).allowed)
      .sort((a, b) => Number(b === target.address) - Number(a === target.address));
    if (allowed.length === 0)
      throw new EgressRefusal(403, `${host} is stopped by ${decide(source.view, found[0]!).by}`);

    const { socket, address } = proxy
      ? await this.#dialThrough(proxy, tunnel, host, allowed[0]!)
      : await dialAddresses(allowed, target.port, { timeoutMs: this.timeoutMs, signal });
    hold(tunnel, socket, (view) => decide(view, address).allowed);
    return socket;
  }

  /**
   * Decides whether a sandbox may connect to an address. Another sandbox would see us as the
   * source, so that one's ingress rules are applied here too.
   */
  decide(
    { policy, subject }: SandboxView,
    address: string,
    port: number,
    name?: string,
  ): FlowDecision {
    const { pods, sandboxes, sources } = this.caches;
    const flow = { protocol: 'TCP', port } as const;
    const out = decideFlow(policy, { ...flow, direction: 'egress', address, name });
    const [peer] = pods.find(podAddressesOf, address);
    if (!out.allowed || !peer) return out;
    const from = subject.addresses?.find((own) => isIP(own) === isIP(address)) ?? '';
    const theirs = computeEffectiveRules(sources, ruleSubjectOf(peer, sandboxes.get(keyOf(peer))));
    return decideFlow(theirs, { ...flow, direction: 'ingress', address: from });
  }

  /** A host's addresses, if `policy` lets the sandbox look it up. */
  #resolve({ pod }: SandboxView, policy: EffectiveRules, host: string, expected?: string) {
    const setup = this.dns.setupFor(pod.namespace);
    const mayAsk = (name: string) => mayResolve(policy, name, setup);
    return this.dns.resolve(host, pod.namespace, { expected, mayAsk });
  }

  /** Has the proxy connect: to `host` if that is one of the caller's domains, and else to `address`. */
  async #dialThrough(proxy: EgressProxy, tunnel: Tunnel, host: string, address: string) {
    const { source, target, closed: signal } = tunnel;
    const isByName = allowedDomainsOf(source.view.policy).some((each) => domainCovers(each, host));
    const plain = await this.#dialProxy(proxy, tunnel);
    const socket = proxy.tls ? await this.tls.secureProxy(plain, proxy, signal) : plain;
    const destination = { host: isByName ? host : address, port: target.port };
    await askProxyToConnect(socket, proxy, destination, { timeoutMs: this.timeoutMs, signal });
    return { socket, address };
  }

  /**
   * Connects to the caller's proxy, only if the operator would let the sandbox do that itself. The
   * sandbox may be shown a refusal, so none tells where the proxy is.
   */
  async #dialProxy({ host, port }: EgressProxy, tunnel: Tunnel): Promise<Socket> {
    const { source, closed: signal } = tunnel;
    const mayCall = ({ proxy, ...view }: SandboxView, address: string): boolean =>
      !!proxy &&
      this.decide({ ...view, policy: proxy.policy }, address, port, nameIn(host)).allowed &&
      // Profiles know the sandbox's own TCP by its address, and the caller can give that any name.
      ![host, address].some((each) =>
        findBlockingRule({ ...view.chain, caller: [] }, { scheme: 'tcp', host: each, port }),
      );
    const policy = source.view.proxy?.policy;
    const found = policy ? await this.#resolve(source.view, policy, host).catch(() => []) : [];
    const allowed = found.filter((address) => mayCall(source.view, address));
    if (allowed.length === 0)
      throw new EgressRefusal(
        403,
        "The egress proxy has no address that the operator's rules allow",
      );

    const limits = { timeoutMs: this.timeoutMs, signal };
    const { socket, address } = await dialAddresses(allowed, port, limits).catch(() => {
      throw new EgressRefusal(502, 'The egress proxy takes no connection');
    });
    hold(tunnel, socket, (view) => mayCall(view, address));
    return socket;
  }
}

/** Ties a new connection to its tunnel, which closes if `isAllowed` turns false meanwhile. */
function hold(tunnel: Tunnel, socket: Socket, isAllowed: (view: SandboxView) => boolean): void {
  tunnel.own(socket);
  socket.once('close', tunnel.onlyWhile(isAllowed));
  tunnel.closed.throwIfAborted();
}
