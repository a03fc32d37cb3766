import http2 from 'node:http2';
import https from 'node:https';
import { text } from 'node:stream/consumers';
import { expect } from 'chai';
import { issueCa, issueCertificate } from '../../../services/platform/crypto/certificates.ts';
import { cleanUp, gatewayTo, serve, serveHttp, until } from './rig.ts';

describe('a port that is listed as HTTPS', () => {
  let certificate;
  before(async () => {
    const subject = { commonName: 'other', hosts: ['other.test'], usages: ['server auth'] };
    certificate = await issueCertificate(await issueCa('unknown'), subject);
  });
  afterEach(cleanUp);

  const gatewayToTls = (port) => gatewayTo(port, { httpsPorts: [port] });
  const describeRequest = ({ httpVersion, scheme = '' }, reply) => reply.end(httpVersion + scheme);
  const overBoth = async (gateway) => [
    await (await fetch(gateway.url)).text(),
    await text(gateway.http2().request().end()),
  ];

  it('is reached whatever its certificate, by callers of each version of HTTP', async () => {
    const port = await serve(https.createServer(certificate, describeRequest));
    expect(await overBoth(await gatewayToTls(port))).to.eql(['1.1', '1.1']);
  });

  it('gets HTTP/2 if it offers that', async () => {
    const options = { ...certificate, allowHTTP1: true };
    const port = await serve(http2.createSecureServer(options, describeRequest));
    expect(await overBoth(await gatewayToTls(port))).to.eql(['1.1', '2.0https']);
  });

  it('takes an upgrade', async () => {
    const server = https.createServer(certificate).on('upgrade', (_, socket) => {
      socket.write('HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n');
      socket.pipe(socket);
    });
    const gateway = await gatewayToTls(await serve(server));
    const caller = gateway.raw(
      'GET / HTTP/1.1\r\nHost: box\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n',
    );
    await until(() => caller.received.includes(' 101 '));
    caller.socket.write('echo');
    await until(() => caller.received.endsWith('echo'));
  });

  it('is never called in the clear, and its 502 names the cause', async () => {
    const gateway = await gatewayToTls(await serveHttp(describeRequest));
    for (const answer of await overBoth(gateway)) expect(answer).to.include('is in httpsPorts');
  });
});
