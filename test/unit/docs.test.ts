import assert from 'node:assert/strict';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

const pages = readdirSync('docs')
  .filter((name) => name.endsWith('.md'))
  .map((name) => `docs/${name}`);
const prose = (path) => readFileSync(path, 'utf8').replaceAll(/^```[^]*?^```/gm, '');

const linksOf = (path) =>
  [...prose(path).matchAll(/\]\(([^):]+)\)/g)].map(([, target]) => {
    const [file, anchor] = target.split('#');
    return { from: path, file: file ? join(dirname(path), file) : path, anchor };
  });

const anchorsOf = (path) =>
  [...prose(path).matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replaceAll(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );

describe('the manual', () => {
  it('has no broken link', () => {
    const broken = ['README.md', ...pages]
      .flatMap(linksOf)
      .filter(
        ({ file, anchor }) => !existsSync(file) || (anchor && !anchorsOf(file).includes(anchor)),
      );
    assert.deepEqual(broken, []);
  });

  it('has every page in the README', () => {
    const linked = linksOf('README.md').map(({ file }) => file);
    assert.deepEqual(
      pages.filter((page) => !linked.includes(page)),
      [],
    );
  });

  it('names no source file that is not there', () => {
    const files = ['bench', 'crds', 'infra', 'services', 'test'].flatMap((folder) =>
      readdirSync(folder, { recursive: true }).map((file) => `/${folder}/${file}`),
    );
    const named = ['docs/architecture.md', 'docs/development.md', 'docs/runtime.md'].flatMap(
      (page) => [...prose(page).matchAll(/`([\w/.-]+\.(?:ts|c))`/g)].map(([, file]) => file),
    );
    assert.deepEqual(
      named.filter((name) => !files.some((file) => file.endsWith(`/${name}`))),
      [],
    );
  });

  it('describes each folder of services/, and no other', () => {
    const [opening] = prose('docs/architecture.md').split('\n## ');
    const rows = [...opening.matchAll(/^\| `([\w-]+)\/`/gm)];
    assert.deepEqual(rows.map(([, folder]) => folder).sort(), readdirSync('services').sort());
  });

  for (const layer of ['platform', 'protocol', 'domain']) {
    it(`describes each folder of services/${layer}/, and no other`, () => {
      const named = prose('docs/architecture.md').matchAll(RegExp(`\`${layer}/([\\w-]+)/\``, 'g'));
      const folders = readdirSync(`services/${layer}`, { withFileTypes: true })
        .filter((entry) => entry.isDirectory())
        .map(({ name }) => name);
      assert.deepEqual(new Set([...named].map(([, folder]) => folder)), new Set(folders));
    });
  }
});
