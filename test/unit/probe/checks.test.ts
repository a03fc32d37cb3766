import { generateKeyPairSync } from 'node:crypto';
import { once } from 'node:events';
import { createServer as createGrpcServer } from 'node:http2';
import { createServer } from 'node:https';
import { buffer } from 'node:stream/consumers';
import { expect } from 'chai';
import { performCheck } from '../../../services/probe/checks.ts';
import { tlsIdentity } from '../../../services/protocol/agent/identity.ts';

const IP = '127.0.0.1';

describe('a probe that Node carries out', () => {
  let server;
  afterEach(() => server.close());
  async function outcomes(serving, checks) {
    await once((server = serving).listen(0, IP), 'listening');
    const run = (check) => performCheck({ port: server.address().port, ...check }, IP);
    return Promise.all(checks.map((check) => run(check).then(() => 'pass', String)));
  }

  it('takes any certificate, sends its headers, and follows redirects only on the same host', async () => {
    const identity = await tlsIdentity(generateKeyPairSync('ed25519').privateKey);
    const redirects = { '/moved': '/bad', '/away': 'https://other.invalid/', '/loop': '/loop' };
    const app = createServer(identity, ({ url, headers }, response) => {
      if (redirects[url]) response.writeHead(302, { location: redirects[url] }).end();
      else response.writeHead(url === '/' && headers.host === 'app' ? 204 : 503).end();
    });
    const check = (path) => ({ kind: 'http', tls: true, path, headers: [['Host', 'app']] });
    expect(await outcomes(app, ['/', '/away', '/moved', '/loop'].map(check))).to.eql([
      'pass',
      'pass',
      'Error: HTTP probe failed with statuscode: 503',
      'Error: stopped after 10 redirects',
    ]);
  });

  it('tries the next address only when one refuses, and then reports the first', async () => {
    server = createGrpcServer((_, response) => response.end(Buffer.from([0, 0, 0, 0, 2, 8, 1])));
    await once(server.listen(0, IP), 'listening');
    for (const kind of ['tcp', 'grpc']) {
      const check = { kind, port: server.address().port, service: '' };
      await performCheck(check, '127.0.0.2', ['127.0.0.3', IP]);
      expect(await performCheck(check, '127.0.0.2', ['127.0.0.3']).catch(String)).to.include(
        '127.0.0.2',
      );
    }
  });

  it('passes only a gRPC service that is SERVING', async () => {
    const app = createGrpcServer(async (request, response) => {
      const isUp = (await buffer(request)).equals(Buffer.from('\0\0\0\0\x04\x0a\x02up'));
      response.end(Buffer.from([0, 0, 0, 0, 2, 8, isUp ? 1 : 2]));
    });
    const checks = ['up', 'down'].map((service) => ({ kind: 'grpc', service }));
    expect(await outcomes(app, checks)).to.eql(['pass', 'Error: the gRPC service is not SERVING']);
  });
});
