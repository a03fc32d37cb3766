import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { expect } from 'chai';
import { Header } from 'tar';
import { copyFromArchive } from '../../../services/runtime/builder/copy.ts';
import { applyBuilderCall, expandVariables } from '../../../services/runtime/builder/steps.ts';

/** An entry is a name, and either its text or fields of its header. */
function tarOf(entries) {
  const blocks = entries.flatMap(([path, given]) => {
    const body = Buffer.from(typeof given === 'string' ? given : '');
    const fields = typeof given === 'string' ? { type: 'File' } : given;
    const header = new Header({
      path,
      mode: 0o644,
      size: body.length,
      mtime: new Date(1e12),
      ...fields,
    });
    header.encode();
    return [header.block, body, Buffer.alloc(-body.length & 511)];
  });
  return Buffer.concat([...blocks, Buffer.alloc(1024)]);
}
const link = (linkpath, type = 'SymbolicLink') => ({ type, linkpath });

describe('COPY', () => {
  let root;
  beforeEach(() => (root = fs.mkdtempSync(join(tmpdir(), 'sandbar-copy-'))));
  afterEach(() => fs.rmSync(root, { recursive: true }));

  const at = (path) => join(root, path);
  const text = (path) => fs.readFileSync(at(path), 'utf8');
  function apply(bytes, source, target, more = {}) {
    fs.rmSync(at('staging'), { recursive: true, force: true });
    fs.mkdirSync(at('staging'));
    fs.writeFileSync(at('staging/archive'), bytes);
    const owner = { uid: process.getuid(), gid: process.getgid() };
    copyFromArchive(at('staging/archive'), { source, target, workdir: root, owner, ...more });
  }

  it('renames a file, or puts it into a folder', () => {
    const tar = tarOf([['src/a', 'A']]);
    apply(gzipSync(tar), 'src/a', 'new/b', { mode: 0o750 });
    apply(tar, './src/a', 'new');
    apply(tar, 'src/a', at('other/'));
    expect(['new/b', 'new/a', 'other/a'].map(text)).to.eql(['A', 'A', 'A']);
    expect(fs.statSync(at('new/b'))).to.include({ mode: 0o100750, mtimeMs: 1e12 });
    expect(fs.readdirSync(root)).to.eql(['new', 'other']);
  });

  it("merges a folder's content, through links to folders and over links to files", () => {
    fs.mkdirSync(at('real'));
    fs.writeFileSync(at('real/kept'), 'kept');
    fs.symlinkSync('real', at('lib'));
    fs.symlinkSync('real/kept', at('file'));
    const entries = [
      ['src/lib/new', 'new'],
      ['src/file', 'own'],
      ['src/same', link('src/file', 'Link')],
      ['src/out', link('/etc')],
    ];
    for (const source of ['src', 'src/', 'src/**/*']) apply(tarOf(entries), source, '.');
    expect(['real/kept', 'real/new', 'file', 'same'].map(text)).to.eql([
      'kept',
      'new',
      'own',
      'own',
    ]);
    expect(fs.readlinkSync(at('out'))).to.equal('/etc');
  });

  it("keeps a link to a folder, whose content the JS SDK's archive has under it too", () => {
    const entries = [
      ['app/link', link('real')],
      ['app/link/a', 'A'],
      ['app/link/back', link('..')],
      ['app/real/a', link('app/link/a', 'Link')],
      ['app/real/back', link('..')],
      ['app/gone', link('nowhere')],
    ];
    // Older SDKs do not sort, so the link may also come last.
    for (const [target, given] of Object.entries({
      one: entries,
      two: [...entries.slice(1), entries[0]],
    })) {
      apply(tarOf(given), 'app', target);
      const links = ['link', 'real/back', 'gone'].map((name) =>
        fs.readlinkSync(at(`${target}/${name}`)),
      );
      expect([...links, text(`${target}/link/a`)]).to.eql(['real', '..', 'nowhere', 'A']);
    }
    apply(tarOf(entries.slice(0, 1)), 'app/link', 'alone');
    expect(fs.readlinkSync(at('alone'))).to.equal('real');
    apply(tarOf(entries.slice(0, 3)), 'app/link/**', 'content');
    expect(fs.readdirSync(at('content'))).to.eql(['a', 'back']);
  });

  it('refuses an archive that reaches outside itself, and writes nothing there', () => {
    fs.writeFileSync(at('victim'), 'whole');
    for (const entries of [
      [['../../victim', 'x']],
      [[at('victim'), 'x']],
      [
        ['file', link(at('victim'))],
        ['file', 'x'],
      ],
      [['hard', link('../../victim', 'Link')]],
      [
        ['up', link(root)],
        ['hard', link('up/victim', 'Link')],
      ],
      [['device', { type: 'CharacterDevice' }]],
    ]) {
      expect(() => apply(tarOf(entries), '.', 'target'), JSON.stringify(entries)).to.throw(
        /entry '/,
      );
    }
    expect([text('victim'), fs.existsSync(at('target'))]).to.eql(['whole', false]);
    apply(
      tarOf([
        ['up', link(root)],
        ['up/victim', 'x'],
      ]),
      '.',
      'target',
    );
    expect([text('victim'), fs.readlinkSync(at('target/up'))]).to.eql(['whole', root]);
  });

  it('refuses what is no archive, is cut short, or lacks the source', () => {
    const tar = tarOf([['a', 'x'.repeat(5000)]]);
    for (const bytes of [
      Buffer.alloc(2000, 'x'),
      tar.subarray(0, 2000),
      gzipSync(tar).subarray(0, 60),
    ]) {
      expect(() => apply(bytes, '.', 'target')).to.throw();
    }
    expect(() => apply(tar, 'b', 'target')).to.throw("no 'b'");
  });
});

describe("a step's variables", () => {
  it('stay sealed if the base had sealed them, unless a step sets them anew', () => {
    const empty = { version: 1, user: 'root', env: {} };
    const based = applyBuilderCall({ verb: 'inherit', env: { A: 'a', B: 'b' } }, empty, {});
    const { env, sealedNames } = applyBuilderCall({ verb: 'ENV', args: ['B', 'new'] }, based, {});
    expect([env, sealedNames]).to.eql([{ A: 'a', B: 'new' }, ['A']]);
  });

  it('are filled in, and nothing is run', () => {
    for (const [given, wanted] of [
      ['$A/${A}b/$Ab', '$B/$Bb/'],
      ['${X:-${A}x} ${A:-no} ${A:+yes} [${X:+no}]', '$Bx $B yes []'],
      ['$(id) `id` "$" $1 \\n $constructor', '$(id) `id` "$" $1 \\n '],
    ]) {
      expect(expandVariables(given, { A: '$B', B: 'deep' })).to.equal(wanted);
    }
  });
});
