// A caller's SOCKS5 proxy, through which the egress service sends all of a sandbox's TCP.
import type { Keyring } from '../../platform/crypto/keyring.ts';
import type { CallerRules } from '../../protocol/agent/caller-rules.ts';
import type { RuleSources } from './effective-rules.ts';
import {
  closedRanges,
  egressIsolation,
  portsCover,
  trafficPolicyLayer,
  type FirewallRule,
} from './layers.ts';
import { parseRange, rangesCover } from './ranges.ts';

export interface EgressProxy {
  /** A lowercase name, or an address with no brackets. */
  readonly host: string;
  readonly port: number;
  readonly username?: string;
  readonly password?: string;
  /** With it, SOCKS runs inside TLS. */
  readonly tls?: {
    /** The name that its certificate must have. @default `host` */
    readonly serverName?: string;
    /** The only CAs to trust, as PEM. @default those that servers are checked against */
    readonly caCert?: string;
  };
}

const contextOf = (sandboxUid: string): string => `proxy ${sandboxUid}`;

/** Seals a proxy for one sandbox. */
export const sealProxy = (
  { current }: Keyring,
  sandboxUid: string,
  proxy: EgressProxy,
): CallerRules['proxy'] => ({
  keyVersion: current.version,
  sealed: current.seal(JSON.stringify(proxy), contextOf(sandboxUid)),
});

/** Unseals a sandbox's proxy, if it has one. Throws for one that was sealed for another sandbox. */
export const openProxy = (
  keyring: Keyring,
  sandboxUid: string,
  given: CallerRules['proxy'],
): EgressProxy | undefined =>
  given && JSON.parse(keyring.get(given.keyVersion).open(given.sealed, contextOf(sandboxUid)));

/**
 * Whether a proxy at this address could be open to some sandbox of a namespace, or with none of any:
 * isolation lets it through, or a TrafficPolicy opens it. The egress service decides for each sandbox.
 */
export function couldBeOpen(
  sources: RuleSources,
  namespace: string | undefined,
  { address, port }: { readonly address: string; readonly port: number },
): boolean {
  const { isolation, cluster, trafficPolicies } = sources;
  const range = parseRange(address);
  if (!range) return false;
  const covers = ({ ranges, ports }: FirewallRule): boolean =>
    rangesCover(ranges, range) && (!ports || portsCover(ports, 'TCP', port));
  const closed = closedRanges(isolation, cluster);
  if (egressIsolation(isolation, closed, []).find(covers)?.action !== 'reject') return true;
  return trafficPolicies.some((policy) => {
    const resolved = policy.status?.resolved;
    const isOthers = namespace && (policy.metadata.namespace ?? namespace) !== namespace;
    if (!resolved?.spec || isOthers) return false;
    return trafficPolicyLayer([{ policy, resolved }], 'egress', { closed })?.some(
      (rule) => rule.action === 'open' && covers(rule),
    );
  });
}
