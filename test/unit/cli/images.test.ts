import {
  appendFileSync,
  cpSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { expect } from 'chai';
import { imageReference } from '../../../infra/config/image.ts';
import { parseConfig, parsePool } from '../../../infra/config/index.ts';
import { publishImages } from '../../../infra/images/publish.ts';
import { SHIPPED_TEMPLATES } from '../../../infra/images/shipped.ts';
import { tagOfSources } from '../../../infra/images/tags.ts';
import { rejection } from '../../support/until.ts';

describe('sandbar images', () => {
  const registry = 'registry.example.com/team';
  const realPath = process.env.PATH;
  const checkout = process.cwd();
  let folder: string;
  beforeEach(() => {
    process.env.PATH = folder = mkdtempSync(path.join(tmpdir(), 'sandbar-builders-'));
    writeFileSync(path.join(folder, 'calls'), '');
    process.chdir(folder);
  });
  afterEach(() => {
    process.env.PATH = realPath;
    process.chdir(checkout);
    rmSync(folder, { recursive: true });
  });

  /** Puts a program on the PATH that notes its arguments, then runs `script`. */
  function tool(name: string, script = '') {
    const note = `printf '%s|' ${name} "$@" >>"$PATH/calls"; echo >>"$PATH/calls"`;
    writeFileSync(path.join(folder, name), `#!/bin/sh\n${note}\n${script}`, { mode: 0o755 });
  }
  const calls = (start: string) =>
    readFileSync(path.join(folder, 'calls'), 'utf8')
      .split('\n')
      .filter((line) => line.startsWith(start))
      .map((line) => line.split('|'));

  const configWith = (image = {}) =>
    parseConfig({
      domain: 'a.example',
      ingress: { className: 'x' },
      image: { registry, ...image },
    });
  const digestOf = (digit: string) => `sha256:${digit.repeat(64)}`;
  const reporting = (flag: string, text: string) =>
    `for a; do case $a in ${flag}=*) echo '${text}' >"\${a#*=}";; esac; done`;
  const dockerPushing = (digest: string) =>
    tool('docker', reporting('--metadata-file', `{"containerimage.digest": "${digest}"}`));

  it('pushes, for both architectures, the images that a default config pulls', async () => {
    dockerPushing(digestOf('a'));
    const { image } = configWith();
    const pushed = await publishImages({ registry, buildArgs: { A: '$(b) c' } });
    const pools = SHIPPED_TEMPLATES.map(({ name }) => parsePool({ name }));
    expect(pushed).to.eql([
      imageReference(image),
      ...pools.map((pool) => imageReference(image, pool.image)),
    ]);
    expect(calls('docker|buildx|build')[1]).to.include.members([
      '--push',
      `--tag=${pushed[1]}`,
      '--target=base-full',
      '--platform=linux/amd64,linux/arm64',
      '--build-arg=A=$(b) c',
    ]);
  });

  it('has an install take each new build, though its tag is the same', async () => {
    const options = { registry, tag: 'dev', targets: ['sandbar'], architectures: ['amd64'] };
    const installed = () => imageReference(configWith({ tag: 'dev' }).image);
    dockerPushing(digestOf('a'));
    await publishImages(options);
    expect(installed()).to.equal(`${registry}/sandbar@${digestOf('a')}`);

    const list = `echo '{"manifests": [{"platform": {"architecture": "amd64"}}]}'`;
    tool('buildah', `${list}; ${reporting('--digestfile', digestOf('b'))}`);
    await publishImages({ ...options, builder: 'buildah' });
    mkdirSync('pulumi');
    process.chdir('pulumi');
    expect(installed()).to.equal(`${registry}/sandbar@${digestOf('b')}`);
  });

  it('gives changed sources another tag by default', () => {
    for (const name of [
      'Dockerfile',
      'package.json',
      'package-lock.json',
      'tsconfig.json',
      'scripts',
      'crds',
      'services',
    ])
      cpSync(path.join(checkout, name), name, { recursive: true });
    const { tag } = configWith().image;
    appendFileSync('services/cli/main.ts', '// In no image.');
    expect(tagOfSources(folder)).to.equal(tag);
    appendFileSync('services/runtime/main.ts', '// In each sandbox.');
    expect(tagOfSources(folder)).not.to.equal(tag);
  }).timeout(30_000);

  it('passes over a Docker that has no engine, and loads into kind without a push', async () => {
    tool('docker', '[ "$1" = buildx ]');
    tool('podman');
    tool('kind', '[ "$1" = load ] || echo mine');
    const [image] = await publishImages({ registry, kind: 'mine', targets: ['base'] });
    const [[, , , name, archive], [, , , , second]] = calls('kind|load|image-archive');
    const pinned = imageReference(configWith().image, { repository: 'sandbar-base' });
    expect(pinned).to.include(`${image}-`);
    expect(name).to.equal('--name=mine');
    expect(calls('podman|push').map((call) => call[3])).to.eql([
      `docker-archive:${archive}:${image}`,
      `docker-archive:${second}:${pinned}`,
    ]);
  });

  it('pushes nothing after a failed build', async () => {
    tool('buildah', '[ "$1" != build ]');
    expect((await rejection(publishImages({ registry }))).message).to.contain('buildah ended');
    expect(calls('buildah|manifest|push')).to.eql([]);
  });

  it('pushes no list that lacks an architecture', async () => {
    tool('buildah', `echo '{"manifests": [{"platform": {"architecture": "amd64"}}]}'`);
    expect((await rejection(publishImages({ registry }))).message).to.contain('no image for arm64');
    expect(calls('buildah|manifest|push')).to.eql([]);
    expect(calls('buildah|manifest|rm')).to.have.length(1);
  });

  it('builds nothing for a kind cluster that is not there, or a registry with no host', async () => {
    tool('docker');
    tool('kind', 'echo other');
    expect((await rejection(publishImages({ registry, kind: 'mine' }))).message).to.contain(
      'It has: other',
    );
    expect((await rejection(publishImages({ registry: 'team' }))).message).to.contain('a host');
    expect(calls('docker')).to.eql([]);
  });
});
