import { createHash, randomBytes } from 'node:crypto';
import { gzipSync } from 'node:zlib';
import { expect } from 'chai';
import {
  AuthenticationError,
  FileNotFoundError,
  InvalidArgumentError,
  NotEnoughSpaceError,
} from 'e2b';
import { Filesystem, FileType } from '../../services/protocol/proto/gen/filesystem_pb.ts';
import { rejection } from '../support/until.ts';
import { binaryClient, callRuntime, output, sharedSandbox } from './runtime-client.ts';

describe('files', () => {
  const sandbox = sharedSandbox();
  const files = () => sandbox().files;
  const sh = (command: string, options = {}) => output(sandbox(), command, options);
  const get = (path: string, headers = {}) =>
    callRuntime(sandbox(), `/files?path=${path}`, { headers });
  const post = (path: string, body: RequestInit['body'], headers = {}) =>
    callRuntime(sandbox(), path, { method: 'POST', body, headers });
  const OCTETS = { 'content-type': 'application/octet-stream' };
  const sha1 = (bytes: Uint8Array) => createHash('sha1').update(bytes).digest('hex');

  describe('uploads', () => {
    for (const options of [{}, { useOctetStream: true }, { gzip: true }]) {
      it(`keep every byte as a file grows and shrinks, with ${JSON.stringify(options)}`, async () => {
        const path = `bytes-${Object.keys(options)}`;
        for (const size of [2_000_000, 3_000_001, 1_500_000, 10, 20, 0]) {
          const bytes = new Uint8Array(randomBytes(size));
          await files().write(path, bytes.buffer, options);
          expect(sha1(await files().read(path, { format: 'bytes' }))).to.equal(sha1(bytes));
        }
      });
    }

    it('take many files, with directories and any script in their names', async () => {
      const paths = Array.from({ length: 300 }, (_, i) => `many/${i % 7}/файл 文件 ${i}.txt`);
      const written = await files().write(paths.map((path) => ({ path, data: path })));
      expect(written.map(({ path }) => path)).to.eql(paths.map((path) => `/home/user/${path}`));
      expect(await files().read(paths[299]!)).to.equal(paths[299]);
    });

    it('belong to the user, as do the parents they create', async () => {
      await files().write('/srv/owned/file', 'x');
      await files().write('~/file', 'x', { user: 'root' });
      expect(await sh('stat -c "%U %a" /srv/owned{,/file} ~/file', { user: 'root' })).to.equal(
        'user 755\nuser 644\nroot 644',
      );
    });

    it('keep the mode and the links of a file that they overwrite', async () => {
      await sh('echo old > script && chmod 750 script && ln script hard && ln -s script soft');
      await files().write('soft', 'new');
      expect(await sh('cat hard; stat -c " %a" script')).to.equal('new 750');
    });

    it('change nothing when the body is damaged', async () => {
      await files().write('precious', 'kept');
      const gzip = gzipSync(randomBytes(3_000_000)).subarray(0, -100);
      const form = '--b\r\nContent-Disposition: form-data; name="file"; filename="f"\r\n\r\ncut';
      for (const path of ['/files?path=precious', '/files?path=absent']) {
        const replies = [
          await post(path, gzip, { ...OCTETS, 'content-encoding': 'gzip' }),
          await post(path, form, { 'content-type': 'multipart/form-data; boundary=b' }),
        ];
        expect(replies.map(({ status }) => status)).to.eql([400, 400]);
      }
      expect(await files().read('precious')).to.equal('kept');
      expect(await files().exists('absent')).to.equal(false);
    });

    it('change nothing when the disk is full', async () => {
      // /dev is a tmpfs of 64 MiB.
      await files().write('/dev/full-disk/small', 'kept');
      await sh('head -c 1G /dev/zero > /dev/full-disk/filler || true');
      for (const path of ['/dev/full-disk/small', '/dev/full-disk/new']) {
        const error = await rejection(files().write(path, 'x'.repeat(100_000)));
        expect(error).to.be.instanceOf(NotEnoughSpaceError);
      }
      expect(await sh('cd /dev/full-disk; rm filler; ls -A; cat small')).to.equal('small\nkept');
    });

    it('leave one whole version when they race', async () => {
      const versions = [...'abcdef'].map((letter, i) => letter.repeat(200_000 * (i + 1)));
      await Promise.all(versions.map((version) => files().write('raced', version)));
      expect(versions.includes(await files().read('raced'))).to.equal(true);
    });

    it('are refused with the cause, even while the client is still sending', async () => {
      const large = new ArrayBuffer(20_000_000);
      const twice = ['twice', './twice'].map((path) => ({ path, data: 'x' }));
      expect((await rejection(files().write('/tmp', large))).message).to.contain('directory');
      expect((await rejection(files().write(twice))).message).to.contain('twice');
      expect(await rejection(files().write('~root/x', 'x'))).to.be.instanceOf(InvalidArgumentError);
      const ghost = await rejection(files().write('x', large, { user: 'ghost' }));
      expect(ghost).to.be.instanceOf(AuthenticationError);
      expect((await post('/files', 'x', OCTETS)).status).to.equal(400);
    });

    it('replace the metadata each time', async () => {
      await files().write('tagged/file', 'x', { metadata: { Author: 'me', old: '' } });
      expect((await files().list('tagged'))[0]?.metadata).to.eql({ author: 'me', old: '' });
      await files().write('tagged/file', 'x', { metadata: { new: 'one' } });
      expect((await files().getInfo('tagged/file')).metadata).to.eql({ new: 'one' });
      const metadata = { big: 'x'.repeat(5000) };
      const error = await rejection(files().write('tagged/file', 'y', { metadata }));
      expect(error).to.be.instanceOf(InvalidArgumentError);
    });

    it('can be composed, which deletes the parts only on success', async () => {
      await files().write(['one', 'two'].map((path) => ({ path, data: path })));
      const compose = (...source_paths: string[]) =>
        post('/files/compose', JSON.stringify({ source_paths, destination: 'joined/all' }));
      expect((await compose('one', 'missing')).status).to.equal(404);
      expect(await (await compose('two', 'one')).json()).to.include({ name: 'all' });
      expect(await files().read('joined/all')).to.equal('twoone');
      expect(await files().exists('one')).to.equal(false);
      expect((await compose('joined/all')).status).to.equal(400);
    });
  });

  describe('downloads', () => {
    before(() => sh('seq 100000 > numbers.txt'));

    it('serve ranges', async () => {
      const tail = await get('numbers.txt', { range: 'bytes=-7' });
      expect([tail.status, await tail.text()]).to.eql([206, '100000\n']);
      expect(tail.headers.get('content-range')).to.equal('bytes 588888-588894/588895');
      expect((await get('numbers.txt', { range: 'bytes=600000-' })).status).to.equal(416);
    });

    it('use an encoding that the client accepts', async () => {
      for (const encoding of ['gzip', 'identity']) {
        const reply = await get('numbers.txt', { 'accept-encoding': encoding });
        expect(reply.headers.get('content-encoding') ?? 'identity').to.equal(encoding);
        expect(await reply.text()).to.have.length(588_895);
      }
      expect((await get('numbers.txt', { 'accept-encoding': 'br, *;q=0' })).status).to.equal(406);
    });

    it('serve files that misstate their size', async () => {
      expect(await files().read('/proc/version')).to.match(/^Linux/);
    });

    it('refuse what is missing, a directory or a pipe', async () => {
      await sh('mkfifo fifo');
      expect(await rejection(files().read('missing'))).to.be.instanceOf(FileNotFoundError);
      expect(await rejection(files().read('/tmp'))).to.be.instanceOf(InvalidArgumentError);
      expect(await rejection(files().read('fifo'))).to.be.instanceOf(InvalidArgumentError);
    });
  });

  describe('signed URLs', () => {
    it('upload and download with no token, until they expire', async () => {
      const body = new FormData();
      body.append('file', 'signed');
      await fetch(await sandbox().uploadUrl('signed.txt'), { method: 'POST', body });
      const download = async (useSignatureExpiration: number) =>
        fetch(await sandbox().downloadUrl('signed.txt', { useSignatureExpiration }));
      expect(await (await download(60)).text()).to.equal('signed');
      expect(await (await download(-60)).json()).to.eql({
        code: 401,
        message: 'signature is already expired',
      });
    });
  });

  describe('entries', () => {
    it('are listed depth-first by name, through a linked root only', async () => {
      await sh(`mkdir -p tree/b/deep/deeper && cd tree && touch a b/f $'c\\xff' && ln -s b link`);
      await sh('ln -s tree alias');
      const listed = await files().list('alias', { depth: 2 });
      expect(listed.map(({ path }) => path.replace('/home/user/alias/', ''))).to.eql([
        'a',
        'b',
        'b/deep',
        'b/f',
        'c\uFFFD',
        'link',
      ]);
      expect((await files().list('/')).map(({ path }) => path)).to.include('/etc');
    });

    it("describe a link with its target's type, and a broken one as a link", async () => {
      await sh('ln -s /etc good && ln -s nowhere broken');
      const stat = async (path: string) =>
        (await binaryClient(sandbox(), Filesystem).stat({ path })).entry;
      const link = { isSymlink: true, owner: 'user', permissions: 'Lrwxrwxrwx' };
      expect(await stat('good')).to.include({ ...link, type: FileType.DIRECTORY });
      expect(await stat('good')).to.include({ symlinkTarget: '/etc' });
      expect(await stat('broken')).to.include({ ...link, type: FileType.SYMLINK });
    });

    it('are made, moved and removed', async () => {
      expect([await files().makeDir('x/y'), await files().makeDir('x/y')]).to.eql([true, false]);
      await files().write('x/y/file', 'x');
      expect(await rejection(files().makeDir('x/y/file'))).to.be.instanceOf(InvalidArgumentError);
      expect(await files().rename('x', 'new/parent/z')).to.include({ name: 'z', type: 'dir' });
      expect(await rejection(files().rename('x', 'stray/z'))).to.be.instanceOf(FileNotFoundError);
      await files().remove('new');
      await files().remove('new');
      expect([await files().exists('new'), await files().exists('stray')]).to.eql([false, false]);
    });

    it('move to another mount with their owner, mode, links and metadata', async () => {
      await files().write('far/sub/file', 'x', { metadata: { kept: 'yes' } });
      await sh('chmod 640 far/sub/file && ln -s sub/file far/link');
      await sh(`ln far/sub/file far/twin
        python3 -c "import os; os.setxattr('far/twin', 'user.other', b'kept')"`);
      await files().rename('far', '/dev/shm/far');
      const twin = `cd /dev/shm/far; test twin -ef sub/file &&
        python3 -c "import os; print(os.getxattr('twin', 'user.other').decode())"`;
      expect(await sh(twin)).to.equal('kept');
      const moved = await files().getInfo('/dev/shm/far/sub/file');
      expect(moved).to.deep.include({ owner: 'user', mode: 0o640, metadata: { kept: 'yes' } });
      expect(await sh('readlink /dev/shm/far/link')).to.equal('sub/file');
      expect(await files().exists('far')).to.equal(false);
    });

    it('are removed as links, leaving the target', async () => {
      await sh('mkdir target && touch target/file && ln -s target pointer');
      await files().remove('pointer/');
      expect(await sh('ls target; ls -d pointer 2>/dev/null || true')).to.equal('file');
    });
  });
});
