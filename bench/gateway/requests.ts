import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { run } from '../../infra/local/host/command.ts';
import { freePorts } from '../../infra/local/host/ports.ts';
import { condaPath, installConda } from '../../infra/local/parts/conda.ts';
import type { Measure } from '../report.ts';
import type { Run } from '../run.ts';
import { HOST, NODE, startChild, type Child } from './child.ts';
import { openGateway, pathOf } from './rig.ts';

const SANDBOXES = 50;
const CONNECTIONS = 64;
const SECONDS = 2;
/** For V8 to optimize. A count and not a time, so that a slow machine measures the same code. */
const WARM_UP_REQUESTS = 50_000;
const BODY_BYTES = 1024;

/** As scripts for wrk. */
const LOADS = {
  GET: '',
  POST: `wrk.method = "POST"; wrk.body = string.rep("x", ${BODY_BYTES})`,
};
const PRINT_COUNTS = `function done(summary)
  local e = summary.errors
  print(summary.requests, e.connect + e.read + e.write + e.status + e.timeout)
end`;

type Proxy = Child & { readonly url: string };

const urlOf = (port: number): string => `http://${HOST}:${port}/`;

async function startNginx(folder: string, port: number, location: string, signal: AbortSignal) {
  const file = join(folder, `${port}.conf`);
  const temporary = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'];
  // Root's nginx looks up the group `nobody`, which Debian lacks.
  const user = process.getuid!() === 0 ? 'user root;' : '';
  writeFileSync(
    file,
    `${user} daemon off; master_process off; pid ${file}.pid; events {}
    http {
      access_log off; keepalive_requests 1000000000;
      ${temporary.map((name) => `${name}_temp_path ${folder}/${name};`).join(' ')}
      ${location.replace('LISTEN', `listen ${HOST}:${port};`)}
    }`,
  );
  const argv = [condaPath('proxies', 'sbin/nginx'), '-e', 'stderr', '-c', file] as const;
  return { ...(await startChild({ argv, readyUrl: urlOf(port) }, signal)), url: urlOf(port) };
}

/** An origin that answers every request at once, and each peer in front of it. */
async function startPeers(folder: string, signal: AbortSignal) {
  const ports = await freePorts('origin', 'nginx', 'undici', 'http-proxy');
  const answer = `server { LISTEN return 200 ${'x'.repeat(BODY_BYTES)}; }`;
  const forward = `upstream origin { server ${HOST}:${ports.origin}; keepalive ${CONNECTIONS}; keepalive_requests 1000000000; }
    server { LISTEN location / { proxy_pass http://origin; proxy_http_version 1.1; proxy_set_header Connection ""; } }`;
  const origin = await startNginx(folder, ports.origin, answer, signal);

  async function onNode(kind: 'undici' | 'http-proxy'): Promise<Proxy> {
    const url = urlOf(ports[kind]);
    const argv = [
      NODE,
      '--no-deprecation',
      pathOf('node-proxy.ts'),
      kind,
      `${ports[kind]}`,
      origin.url,
    ] as const;
    return { ...(await startChild({ argv, readyUrl: url }, signal)), url };
  }
  const peers = {
    nginx: await startNginx(folder, ports.nginx, forward, signal),
    'http-proxy': await onNode('http-proxy'),
    'bare undici': await onNode('undici'),
  };
  return { originPort: ports.origin, peers };
}

async function load(proxy: Proxy, script: string, headers: object) {
  const before = proxy.cpuSeconds();
  const output = await run([
    condaPath('proxies', 'bin/wrk'),
    ...['-t1', `-c${CONNECTIONS}`, `-d${SECONDS}s`, '-s', script, proxy.url],
    ...Object.entries(headers).flatMap(([name, value]) => ['-H', `${name}: ${value}`]),
  ]);
  const [requests, failures] = output.trim().split('\n').at(-1)!.split('\t').map(Number);
  return {
    requests: requests!,
    rate: requests! / (proxy.cpuSeconds() - before),
    failures: failures!,
  };
}

/** Requests for each second of a proxy's own CPU time: the gateway's, and that of its peers. */
export async function requests({ signal, rounds = 5 }: Run): Promise<Measure[]> {
  await Promise.all([installConda('proxies'), installConda('node')]);
  const folder = mkdtempSync(join(tmpdir(), 'sandbar-bench-'));
  signal.addEventListener('abort', () => rmSync(folder, { recursive: true }));
  const { originPort, peers } = await startPeers(folder, signal);
  const gateway = await openGateway(SANDBOXES, originPort, signal);

  const cases = Object.entries(LOADS).flatMap(([method, lua]) => {
    const script = join(folder, `${method}.lua`);
    writeFileSync(script, `${lua}\n${PRINT_COUNTS}`);
    const target = { beside: `${method}, bare undici`, atLeast: 0.8 };
    return Object.entries({ ...peers, gateway }).map(([name, proxy]) => ({
      load: () => load(proxy, script, gateway.headers[0]!),
      name: `${method}, ${name}`,
      unit: 'per CPU-second',
      samples: [] as number[],
      failures: 0,
      target: proxy === gateway ? target : undefined,
    }));
  });
  for (const each of cases) {
    for (let sent = 0; sent < WARM_UP_REQUESTS;) {
      const { requests, failures } = await each.load();
      if (requests <= failures) throw new Error(`${each.name} served no request`);
      sent += requests;
    }
  }
  for (let round = 0; round < rounds; round++) {
    for (const each of cases) {
      const { rate, failures } = await each.load();
      each.failures += failures;
      each.samples.push(rate);
    }
  }
  return cases;
}
