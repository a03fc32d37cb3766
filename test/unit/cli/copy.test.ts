import { mkdirSync, mkdtempSync, readdirSync, rmSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, posix } from 'node:path';
import { Readable } from 'node:stream';
import { expect } from 'chai';
import fc from 'fast-check';
import {
  copyOut,
  CopyProgress,
  isPlainName,
  linkWithin,
  parseCopyPaths,
} from '../../../services/cli/commands/cp.ts';
import { FileType } from '../../../services/protocol/proto/gen/filesystem_pb.ts';
import { rejection } from '../../support/until.ts';

describe("cp's paths", () => {
  const path = fc.string({ unit: fc.constantFrom('..', '.', '/', 'a', 'root', '\\') });

  it('have a sandbox at exactly one end', () => {
    expect(parseCopyPaths('./a:b', 'id:')).to.include({ direction: 'in', destination: '.' });
    expect(parseCopyPaths('id:/a:b', 'c')).to.include({ sandbox: 'id', source: '/a:b' });
    expect(() => parseCopyPaths('a', 'b')).to.throw('exactly one');
    expect(() => parseCopyPaths('a:1', 'b:2')).to.throw('exactly one');
  });

  it('take only a name that stays in its folder', () => {
    fc.assert(
      fc.property(path, (name) => !isPlainName(name) || posix.join('/in', name) === `/in/${name}`),
      { seed: 1 },
    );
    expect(['..a', 'a\\b', '..', '', 'a/'].map((name) => isPlainName(name, 'linux'))).to.eql([
      true,
      true,
      false,
      false,
      false,
    ]);
    expect(isPlainName('..\\a', 'win32')).to.equal(false);
  });

  it('keep a link only if it stays in the copy, and then climb only at its start', () => {
    expect(linkWithin('/root', '/root/a/link', '/root/b')).to.equal('../b');
    expect(linkWithin('/root', '/root/a/link', '/rootless')).to.equal(undefined);
    fc.assert(
      fc.property(path, (target) => {
        const kept = linkWithin('/root', '/root/a/link', target);
        if (kept === undefined) return;
        expect(posix.resolve('/copy/a', kept)).to.match(/^\/copy(\/|$)/);
        expect(kept.split('/').slice(1)).not.to.include('..');
      }),
      { seed: 1, numRuns: 500 },
    );
  });
});

describe('a copy out of a sandbox whose runtime lies', () => {
  let folder: string;
  beforeEach(() => {
    folder = mkdtempSync(join(tmpdir(), 'sandbar-cp-'));
    for (const name of ['into', 'outside']) mkdirSync(join(folder, name));
  });
  afterEach(() => rmSync(folder, { recursive: true }));

  const file = (name: string) => ({ name, type: FileType.FILE, mode: 0o644, permissions: '-' });
  const directory = (name: string) => ({ name, type: FileType.DIRECTORY, path: '/top' });

  async function refusal(entries: object[], content = () => Readable.from([Buffer.from('x')])) {
    const runtime = {
      download: async () => ({ content: content() }),
      files: {
        stat: async () => ({ entry: directory('../outside') }),
        listDir: async ({ path }) => ({ entries: path === '/top' ? entries : [file('planted')] }),
      },
    };
    const ends = { source: '/top/.', destination: join(folder, 'into') };
    const { message } = await rejection(copyOut(runtime, ends, new CopyProgress(), undefined));
    expect(readdirSync(join(folder, 'outside'))).to.eql([]);
    return message;
  }

  it('is refused for a name that is a path', async () => {
    expect(await refusal([file('../outside/planted')])).to.contain('no file name');
  });

  it('is refused for a folder with the name of a link', async () => {
    const link = { ...file('a'), symlinkTarget: '/top' };
    expect(await refusal([directory('a'), link])).to.contain('is a link');
  });

  it('does not write through a link that was there before', async () => {
    symlinkSync('../outside', join(folder, 'into/a'));
    symlinkSync('../outside/planted', join(folder, 'into/b'));
    expect(await refusal([directory('a')])).to.contain('is a link');
    expect(await refusal([file('b')])).to.contain('is a link');
  });

  it('leaves no part of a file that breaks off', async () => {
    async function* half() {
      yield Buffer.from('half');
      throw new Error('Cut off');
    }
    expect(await refusal([file('a')], () => Readable.from(half()))).to.equal('Cut off');
    expect(readdirSync(join(folder, 'into'))).to.eql([]);
  });
});
