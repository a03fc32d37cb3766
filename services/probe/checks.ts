import { once } from 'node:events';
import http, { type IncomingMessage } from 'node:http';
import http2 from 'node:http2';
import https from 'node:https';
import { connect, isIPv6 } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { BinaryWriter, WireType } from '@bufbuild/protobuf/wire';
import type { Check, HttpCheck } from '../protocol/runtime/check.ts';

const MAX_REQUESTS = 10;
const REDIRECTS = [301, 302, 303, 307, 308];
/** An uncompressed gRPC message of two bytes: `status: SERVING`. */
const SERVING = Buffer.from('00000000020801', 'hex');

/** gRPC's stream has the failure of its connection as its cause. */
const failureOf = (error: unknown) => ((error as Error).cause ?? error) as NodeJS.ErrnoException;

/**
 * Probes the pod at `ip`, and if that refuses the connection, at each of `fallbacks`. Rejects with the
 * reason if the check fails.
 */
export async function performCheck(
  check: Check,
  ip: string,
  fallbacks: readonly string[] = [],
): Promise<void> {
  try {
    await checkAt(check, ip);
  } catch (error) {
    const [next, ...rest] = fallbacks;
    if (!next || failureOf(error).code !== 'ECONNREFUSED') throw error;
    await performCheck(check, next, rest).catch((later: unknown) => {
      throw failureOf(later).syscall === 'connect' ? error : later;
    });
  }
}

async function checkAt(check: Check, ip: string): Promise<void> {
  const host = isIPv6(ip) ? `[${ip}]` : ip;
  if (check.kind === 'sleep') await sleep(check.seconds * 1000);
  if (check.kind === 'http') await checkHttp(check, host);
  if (check.kind === 'grpc') await checkGrpc(`http://${host}:${check.port}`, check.service);
  if (check.kind === 'tcp') await once(connect(check.port, ip).end(), 'connect');
}

/**
 * Probes as the kubelet does: any certificate will do, and a redirect to another host is not
 * followed but passes.
 */
async function checkHttp({ tls, port, path, headers }: HttpCheck, host: string): Promise<void> {
  let url = new URL(`${tls ? 'https' : 'http'}://${host}:${port}${path}`);
  for (let requests = 0; requests < MAX_REQUESTS; requests++) {
    const { request } = url.protocol === 'https:' ? https : http;
    const outgoing = request(url, { agent: false, rejectUnauthorized: false });
    if (headers.some(([name]) => /^host$/i.test(name))) outgoing.removeHeader('host');
    for (const [name, value] of headers) outgoing.appendHeader(name, value);
    const [reply] = (await once(outgoing.end(), 'response')) as [IncomingMessage];
    reply.resume();

    const status = reply.statusCode!;
    const { location } = reply.headers;
    if (status >= 400) throw new Error(`HTTP probe failed with statuscode: ${status}`);
    const next = location && REDIRECTS.includes(status) ? new URL(location, url) : undefined;
    if (next?.hostname !== url.hostname) return;
    url = next;
  }
  throw new Error(`stopped after ${MAX_REQUESTS} redirects`);
}

async function checkGrpc(origin: string, service: string): Promise<void> {
  const message = new BinaryWriter().tag(1, WireType.LengthDelimited).string(service).finish();
  const prefix = Buffer.alloc(5);
  prefix.writeUInt32BE(message.length, 1);
  // The stream fails too when its session does.
  const session = http2.connect(origin).on('error', () => {});
  const stream = session.request({
    ':method': 'POST',
    ':path': '/grpc.health.v1.Health/Check',
    'content-type': 'application/grpc',
    te: 'trailers',
  });
  const reply = await buffer(stream.end(Buffer.concat([prefix, message]))).finally(() =>
    session.close(),
  );
  if (!reply.equals(SERVING)) throw new Error('the gRPC service is not SERVING');
}
