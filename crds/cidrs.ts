import { BlockList, isIPv6 } from 'node:net';

/**
 * Leaves out each CIDR that lies within another, so that no two overlap. kube-router makes one
 * nftables set of the ranges in a NetworkPolicy's rule, and drops the policy if they do.
 */
export function outermost(cidrs: readonly string[]): string[] {
  const ranges = [...new Set(cidrs)].map((cidr) => {
    const [address, prefix] = cidr.split('/') as [string, string];
    return { cidr, address, prefix: Number(prefix) };
  });
  // A list that holds `::/0` would also match IPv4.
  const wider = { ipv4: new BlockList(), ipv6: new BlockList() };
  const inner = new Set<string>();
  for (const { cidr, address, prefix } of ranges.toSorted((a, b) => a.prefix - b.prefix)) {
    const family = isIPv6(address) ? 'ipv6' : 'ipv4';
    if (wider[family].check(address, family)) inner.add(cidr);
    else wider[family].addSubnet(address, prefix, family);
  }
  return ranges.map(({ cidr }) => cidr).filter((cidr) => !inner.has(cidr));
}
