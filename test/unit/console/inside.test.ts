import { randomBytes } from 'node:crypto';
import { EventEmitter, on, once } from 'node:events';
import { createServer } from 'node:http';
import { setImmediate } from 'node:timers/promises';
import { create, toBinary } from '@bufbuild/protobuf';
import { expect } from 'chai';
import fc from 'fast-check';
import { ConsoleSettings } from '../../../crds/settings.ts';
import {
  LISTING_LIMITS,
  readFolderListing,
} from '../../../services/console/inside/folder-listing.ts';
import { Shell, SHELL_LIMITS } from '../../../services/console/inside/shell.ts';
import { startConsole } from '../../../services/console/server.ts';
import { FileType, ListingSchema } from '../../../services/protocol/proto/gen/filesystem_pb.ts';
import { consoleFetch, sessionCookie } from '../../support/console.ts';
import { rejection, until } from '../../support/until.ts';

describe("a folder's listing", () => {
  const encoded = (entries) => toBinary(ListingSchema, create(ListingSchema, { entries }));
  async function* inPieces(bytes, size = 65_536) {
    for (let at = 0; at < bytes.length; at += size) yield bytes.subarray(at, at + size);
  }

  it('is read whole however it is cut, with its folders first', async () => {
    const entry = fc.record({
      name: fc.string({ unit: 'grapheme', maxLength: 40, size: 'max' }),
      type: fc.constantFrom(FileType.FILE, FileType.DIRECTORY),
    });
    const property = fc.asyncProperty(
      fc.array(entry),
      fc.integer({ min: 1, max: 300 }),
      async (entries, size) => {
        const { items } = await readFolderListing(inPieces(encoded(entries), size), '');
        const foldersFirst = entries.toSorted((a, b) => b.type - a.type);
        expect(items.map(({ name }) => name)).to.eql(foldersFirst.map(({ name }) => name));
      },
    );
    await fc.assert(property, { seed: 49983 });
  });

  it('is searched to its end, though only its start is shown', async () => {
    const bytes = encoded(Array.from({ length: 1200 }, (_, i) => ({ name: `File-${i}` })));
    const all = await readFolderListing(inPieces(bytes), '');
    expect([all.items.length, all.total]).to.eql([LISTING_LIMITS.shown, 1200]);
    expect((await readFolderListing(inPieces(bytes), 'file-1199')).total).to.equal(1);
  });

  it('is refused if it has too many entries, too large a one, or no end', async () => {
    const problemOf = async (bytes) =>
      (await rejection(readFolderListing(inPieces(bytes), ''))).message;
    expect(await problemOf(Buffer.alloc(200_000, '\n\0'))).to.include('over 50000 entries');
    expect(await problemOf(encoded([{ name: 'x'.repeat(40_000) }]))).to.include('too large');
    expect(await problemOf(encoded([{ name: 'name' }]).subarray(0, -1))).to.include('cut short');
  });
});

describe('a shell', () => {
  /** A shell between a stand-in page, which reads all that it is sent, and a stand-in runtime. */
  function aShell(limits = {}) {
    const output = new EventEmitter();
    const seen = { notices: [], bytes: 0, typed: '', isKilled: false };
    const socket = Object.assign(new EventEmitter(), {
      close() {},
      send(data, done) {
        if (typeof data !== 'string') seen.bytes += data.length;
        else seen.notices.push(JSON.parse(data));
        if (typeof data === 'string') socket.emit('notice', JSON.parse(data));
        if (done) queueMicrotask(done);
      },
    });
    const process = {
      async *start(_request, { signal }) {
        const pieces = on(output, 'data', { signal });
        yield { event: { event: { case: 'start' } } };
        for await (const [value] of pieces)
          yield { event: { event: { case: 'data', value: { output: { case: 'pty', value } } } } };
      },
      sendInput: async ({ input }) =>
        void (await setImmediate(), (seen.typed += input.input.value)),
      sendSignal: async () => void (seen.isKilled = true),
    };
    const ended = new Shell({
      socket,
      runtime: { process },
      size: { cols: 80, rows: 24 },
      proofOf: (challenge) => `proof of ${challenge}`,
      limits: { ...SHELL_LIMITS, ...limits },
    }).run();
    const say = (message) => socket.emit('message', Buffer.from(JSON.stringify(message)), false);
    return { socket, output, seen, ended, say };
  }

  it('holds its output until the page has shown what it has', async () => {
    const { socket, output, seen, ended, say } = aShell({ unshownBytes: 25 });
    for (let i = 0; i < 10; i++) output.emit('data', Buffer.alloc(10));
    await until(() => seen.bytes >= 30);
    await setImmediate();
    expect(seen.bytes).to.equal(30);
    say({ type: 'shown', bytes: 20 });
    await until(() => seen.bytes === 50);
    socket.emit('close');
    await ended;
    expect(seen).to.include({ bytes: 50, isKilled: true });
  });

  it('passes keys on in order, and ends when too many wait', async () => {
    const { socket, seen, ended } = aShell({ unreadBytes: 100 });
    for (const key of 'echo hello') {
      socket.emit('message', Buffer.from(key), true);
      await Promise.resolve();
    }
    await until(() => seen.typed === 'echo hello');
    socket.emit('message', Buffer.alloc(101), true);
    await ended;
    expect(seen.notices.at(-1).message).to.include('not reading its input');
  });

  it('ends when its page only repeats an old proof', async () => {
    const { socket, seen, ended, say } = aShell({ challengeMs: 5, unprovenMs: 50 });
    let first;
    socket.on('notice', ({ challenge }) => {
      if (challenge) say({ type: 'proof', proof: `proof of ${(first ??= challenge)}` });
    });
    await ended;
    expect(seen.notices.at(-1).message).to.include('session has ended');
    expect(seen.isKilled).to.equal(true);
  });
});

describe('a runtime that misbehaves', () => {
  let upstream, server, answer, call;
  const asked = [];

  before(async () => {
    upstream = createServer((request, reply) => {
      if (request.url === '/team/me') return reply.end('{"id":"id","team":{"name":"red"}}');
      if (request.url.endsWith('/access')) return reply.end('{"id":"one","accessToken":"hush"}');
      asked.push(request);
      answer(reply);
    });
    await once(upstream.listen(0, '127.0.0.1'), 'listening');
    const origin = `http://127.0.0.1:${upstream.address().port}`;
    const settings = ConsoleSettings.parse({
      MANAGER_URL: origin,
      GATEWAY_URL: origin,
      PAGES_DIR: '.',
    });
    server = await startConsole(settings, randomBytes(32), { host: '127.0.0.1', port: 0 });
    const url = `http://console.localhost:${server.port}`;
    const cookie = await sessionCookie('the-key', url);
    call = (path, method = 'GET') =>
      consoleFetch(`/inside/team/one/${path}`, { method, headers: { cookie } }, url);
  });
  beforeEach(() => void (asked.length = 0));
  after(async () => {
    await server.close();
    upstream.close().closeAllConnections();
  });

  const FAILURES = {
    'is old': [(reply) => reply.writeHead(404).end(), 501, 'older Sandbar'],
    'refuses the token': [(reply) => reply.writeHead(401).end('{"message":"no"}'), 502, ': no'],
    redirects: [(reply) => reply.writeHead(302, { location: '/ports' }).end(), 502, 'Status 302'],
    'says too much': [(reply) => reply.end(Buffer.alloc(3 * 2 ** 20, ' ')), 502, 'is over'],
    'gives a port that is none': [
      (reply) => {
        const port = { port: 'console', addresses: [], isLoopbackOnly: false, user: '' };
        reply.end(JSON.stringify({ items: [port], total: 1 }));
      },
      502,
      'makes no sense',
    ],
  };
  for (const [name, [given, code, words]] of Object.entries(FAILURES)) {
    it(`is named as the cause when it ${name}`, async () => {
      answer = given;
      const body = await (await call('ports')).json();
      expect(body.code).to.equal(code);
      expect(body.message).to.include(words);
      expect(asked).to.have.length(1);
      expect(asked[0].headers)
        .to.include({ 'sandbar-onlooker': 'true' })
        .and.not.have.any.keys('cookie', 'x-api-key');
    });
  }

  it('cannot make a download anything but an attachment', async () => {
    const headers = {
      'content-type': 'text/html',
      'content-disposition': 'inline',
      'set-cookie': 'a=b',
    };
    answer = (reply) => reply.writeHead(200, headers).end('<script></script>');
    const reply = await call(
      `files/content?path=${encodeURIComponent('/tmp/a"\r\n\u202E雪.html')}`,
    );
    expect(await reply.text()).to.equal('<script></script>');
    expect(reply.headers.get('content-type')).to.equal('application/octet-stream');
    expect(reply.headers.get('content-disposition')).to.match(
      /^attachment; .*filename\*=UTF-8''a%22___%E9%9B%AA\.html$/,
    );
    expect(reply.headers.get('content-security-policy')).to.include('sandbox');
    expect(reply.headers.getSetCookie()).to.eql([]);
  });

  it('is hung up on when a download is not read', async () => {
    const hungUp = new Promise((resolve) => {
      answer = (reply) => reply.once('close', resolve).write('the start');
    });
    expect((await call('files/content?path=/a', 'HEAD')).status).to.equal(200);
    await hungUp;
  });

  it('breaks off a download that it does not finish', async () => {
    let stream;
    answer = (reply) => (stream = reply).write('the start');
    const reply = await call('files/content?path=/a');
    stream.destroy();
    await rejection(reply.text());
  });

  it('is not asked to delete a path that is not spelled plainly', async () => {
    for (const path of ['', '/', 'tmp', '/tmp/..', '/tmp/.', '/tmp//a', '/tmp/'])
      expect((await call(`files?path=${path}`, 'DELETE')).status, path).to.equal(400);
    expect(asked).to.eql([]);
  });
});
