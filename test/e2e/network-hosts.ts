import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createServer as httpServer } from 'node:http';
import { createServer as httpsServer } from 'node:https';
import { createServer as tcpServer } from 'node:net';
import { Cluster } from '../../infra/local/cluster.ts';
import { asRoot } from '../../infra/local/host/root.ts';
import { newAuthority } from '../../infra/local/kubernetes/credentials.ts';
import { LocalNode, nodePid, runOnNode } from '../../infra/local/node/node.ts';
import { createNamespace, kube } from '../support/cluster.ts';

export const SERVICES = { apiVersion: 'v1', kind: 'Service', plural: 'services' };
const SLICES = {
  apiVersion: 'discovery.k8s.io/v1',
  kind: 'EndpointSlice',
  plural: 'endpointslices',
};

export const HOST_PORTS = { http: 80, https: 443, tcp: 7000, udp: 7000 };
const ADDRESSES = [10, 11, 12, 13].map((last) => `203.0.113.${last}`);

const WIRING = `
ip link del outside 2>/dev/null; ip netns del outside 2>/dev/null
set -e
ip netns add outside
ip link add outside type veth peer name eth0 netns outside
ip address add 203.0.113.1/24 dev outside
ip link set outside up
${ADDRESSES.map((address) => `ip -n outside address add ${address}/24 dev eth0`).join('\n')}
ip -n outside link set lo up
ip -n outside link set eth0 up
ip -n outside route add default via 203.0.113.1`;

/** Runs in the hosts' namespace, and hands the sockets that it makes there to the test. */
const SOCKET_MAKER = `
process.on('message', ({ id, kind, host, port }) => {
  const net = require('net');
  const done = () => process.send({ id }, made, () => kind === 'connect' || made.close());
  const made = {
    listen: () => net.createServer().listen(port, host, done),
    udp: () => require('dgram').createSocket('udp4').bind(port, host, done),
    connect: () => net.connect(port, host, done),
  }[kind]().on('error', ({ code }) => process.send({ id, code }));
});`;

/** Servers at public addresses, in a namespace that is wired to the first node alone. */
class OutsideHosts {
  readonly addresses = ADDRESSES;
  /** Every HTTP and HTTPS request that the usual servers got. */
  readonly requests = [];
  /** By host name, what answers such a request in place of its echo. */
  readonly handlers = new Map();
  /** Signed `tls`, which is valid for the addresses and for every name that `name` gives. */
  ca: string;
  tls: { cert: string; key: string };
  /** Ends each of the names. */
  domain: string;
  #namespace;
  #maker;
  #open = new Set();
  #node = () => new LocalNode(new Cluster());

  async start() {
    await runOnNode(this.#node(), ['bash', '-c', WIRING]);
    const netns = `--net=/proc/${nodePid(this.#node())}/root/run/netns/outside`;
    const argv = ['nsenter', netns, process.execPath, '-e', SOCKET_MAKER] as const;
    // sudo closes every descriptor after the third.
    const [program, ...args] = asRoot(argv, ['NODE_CHANNEL_FD']);
    this.#maker = spawn(program, args, { stdio: ['ipc', 'inherit', 'inherit'] }).setMaxListeners(0);

    this.#namespace = await createNamespace();
    this.domain = `${this.#namespace}.svc.cluster.local`;
    const authority = await newAuthority('Test hosts');
    this.ca = authority.cert;
    this.tls = await authority.issue('CN=outside', [`*.${this.domain}`, ...ADDRESSES]);
    for (const address of ADDRESSES) await this.#serveAt(address);
  }

  async stop() {
    for (const each of this.#open) (each.destroy ?? each.close).call(each);
    this.#maker.disconnect();
    await once(this.#maker, 'exit');
    await runOnNode(this.#node(), ['bash', '-c', 'ip link del outside; ip netns del outside']);
  }

  /** Has the cluster's DNS answer `<label>.<domain>` with any address, and returns that name. */
  async name(label: string, address = ADDRESSES[0]) {
    const metadata = { namespace: this.#namespace, name: label };
    await kube.create(SERVICES, { metadata, spec: { clusterIP: 'None' } });
    await kube.create(SLICES, {
      metadata: { ...metadata, labels: { 'kubernetes.io/service-name': label } },
      addressType: 'IPv4',
      endpoints: [{ addresses: [address], conditions: { ready: true } }],
      ports: [{ name: '', port: HOST_PORTS.http }],
    });
    return `${label}.${this.domain}`;
  }

  /** Has a server of the test's own listen out there. */
  async listen(server, host: string, port: number) {
    server.on('connection', (socket) => this.#open.add(socket.on('error', () => {})));
    await once(server.listen(await this.#make('listen', host, port)), 'listening');
    this.#open.add(server);
    return server;
  }

  /** A UDP socket out there, for a server of the test's own. */
  bind = (host: string, port: number) => this.#make('udp', host, port);

  /** A TCP connection from out there. It rejects with the error's code. */
  connect = (host: string, port: number) => this.#make('connect', host, port);

  /** HTTP answers with the request as JSON. TCP says `hello` first, and like UDP then echoes. */
  async #serveAt(address: string) {
    const describe = async (request, response) => {
      const { method, url, headers } = request;
      const body = Buffer.concat(await request.toArray().catch(() => [])).toString();
      this.requests.push({ address, method, url, headers, body });
      const handler = this.handlers.get(headers.host);
      if (handler) handler(this.requests.at(-1), response);
      else response.end(JSON.stringify(this.requests.at(-1)));
    };
    const greet = (socket) => (socket.write('hello\n'), socket.pipe(socket));
    await this.listen(httpServer(describe), address, HOST_PORTS.http);
    await this.listen(httpsServer(this.tls, describe), address, HOST_PORTS.https);
    await this.listen(tcpServer(greet), address, HOST_PORTS.tcp);
    const udp = await this.bind(address, HOST_PORTS.udp);
    udp.on('message', (message, from) => udp.send(message, from.port, from.address));
  }

  #make(kind: string, host: string, port: number) {
    const id = crypto.randomUUID();
    this.#maker.send({ id, kind, host, port });
    return new Promise((resolve, reject) => {
      this.#maker.on('message', (reply, made) => {
        if (reply.id !== id) return;
        if (reply.code) return reject(new Error(reply.code));
        if (kind !== 'listen') this.#open.add(made.on('error', () => {}));
        resolve(made);
      });
    });
  }
}

/** For as long as the enclosing `describe`. Only one set can exist at a time. */
export function temporaryHosts() {
  const hosts = new OutsideHosts();
  before(() => hosts.start());
  after(() => hosts.stop());
  return hosts;
}
