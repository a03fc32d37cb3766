// A node's network: its interfaces, its pods' CNI, the uplink, and the relay from the host's
// loopback.
import { getServers } from 'node:dns';
import { isIPv4 } from 'node:net';
import { PORTS } from '../../../crds/ports.ts';
import { INGRESS_PORT } from '../addons/addons.ts';
import type { ClusterSettings } from '../cluster.ts';
import type { Argv } from '../host/command.ts';
import { NETWORK, SYSTEM_NAMESPACE } from '../kubernetes/network.ts';
import { LocalNode } from './node.ts';

/**
 * A node's interfaces and routes, for `ip -batch`. The first node has a bridge, which each other
 * joins with a veth that bears its name. The first has no default route: only the uplink adds one.
 */
export function interfaces(node: LocalNode): string {
  const { isFirst, name, number } = node;
  // Fixed, so that no neighbour's cache goes stale when a node comes or goes.
  const mac = `02:00:00:00:00:${number.toString(16).padStart(2, '0')}`;
  return `
link add node address ${mac} type ${isFirst ? 'bridge' : `veth peer name ${name} netns host`}
${addressesAndRoutes(node)}`;
}

/** A node's address and routes, for `ip -batch`, once it has its interface `node`. */
export function addressesAndRoutes({ cluster, isFirst, number, address }: LocalNode): string {
  const others = LocalNode.allOf(cluster).filter((other) => other.number !== number);
  return `
link set lo up
address add ${address}/24 dev node
link set node up
route add ${NETWORK.services} dev node src ${address}
${others.map((other) => `route add ${other.pods} via ${other.address}`).join('\n')}
${isFirst ? '' : `route add default via ${NETWORK.node}`}
`;
}

/** The nftables rules that give what leaves by the uplink its address. */
export const MASQUERADE = `
table ip uplink {
  chain postrouting {
    type nat hook postrouting priority srcnat
    oifname "uplink" masquerade
  }
}
`;

/** A node's CNI config. Pods are routed, not bridged, so Services work without the host loading br_netfilter. */
export const cniConfig = ({ pods }: LocalNode) => ({
  cniVersion: '1.0.0',
  name: 'pods',
  plugins: [
    {
      type: 'ptp',
      ipam: {
        type: 'host-local',
        dataDir: '/run/cni-ipam',
        ranges: [[{ subnet: pods }]],
        routes: [{ dst: '0.0.0.0/0' }],
      },
    },
  ],
});

/**
 * The command of the uplink. pasta turns the node's packets into the host's ordinary sockets,
 * changing nothing on the host.
 */
export function uplinkCommand(): Argv {
  const { address, prefix, gateway, dns } = NETWORK.uplink;
  const hostDns = getServers().find(isIPv4);
  return [
    'nsenter',
    '--net=/run/netns/host',
    'pasta',
    '--foreground',
    '--runas=0:0',
    '--ipv4-only',
    '--netns=/run/netns/node',
    '--no-netns-quit',
    '--ns-ifname=uplink',
    '--config-net',
    `--address=${address}`,
    `--netmask=${prefix}`,
    `--gateway=${gateway}`,
    ...(hostDns ? [`--dns-forward=${dns}`, `--dns-host=${hostDns}`] : []),
    // By default pasta joins the two loopbacks, and takes the gateway to mean the host's.
    '--no-map-gw',
    '--tcp-ports=none',
    '--udp-ports=none',
    '--tcp-ns=none',
    '--udp-ns=none',
  ];
}

/** The API server's port on the first node. */
export const API_PORT = 6443;

const service = (name: string, port: number) =>
  `${name}.svc.cluster.local:${port} resolvers cluster init-addr none`;

/**
 * HAProxy's config. It runs on the node but listens on the host's loopback, so a connection takes
 * one hop, spliced in the kernel, to a ClusterIP that spreads connections over replicas.
 */
export function relayConfig(ports: ClusterSettings['ports']): string {
  const targets: Record<keyof typeof ports, string> = {
    api: service(`sandbox-manager.${SYSTEM_NAMESPACE}`, PORTS.manager.api),
    gateway: service(`sandbox-gateway.${SYSTEM_NAMESPACE}`, PORTS.gateway.traffic),
    console: service(`sandbox-console.${SYSTEM_NAMESPACE}`, PORTS.console.web),
    ingress: service('traefik.kube-system', INGRESS_PORT),
    kubernetes: `127.0.0.1:${API_PORT}`,
  };
  const relays = Object.entries(ports).map(
    ([name, port]) => `
listen ${name}
  bind 127.0.0.1:${port} namespace host
  server ${name} ${targets[name as keyof typeof ports]}
`,
  );
  return `
global
  nbthread 1
  # A port that another cluster holds must fail, not be shared.
  noreuseport
defaults
  mode tcp
  option splice-auto
  timeout connect 5s
  timeout client 24d
  timeout server 24d
resolvers cluster
  nameserver dns ${NETWORK.dnsService}:53
  # Keep the last address while DNS is away.
  hold timeout 24d
  hold other 24d
  hold refused 24d
${relays.join('')}`;
}
