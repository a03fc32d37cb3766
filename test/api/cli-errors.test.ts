import { spawnSync } from 'node:child_process';
import { mkdtempSync, rmSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { expect } from 'chai';

describe('the sandbar command @long', function () {
  this.timeout(30_000);
  let folder: string;
  before(() => {
    folder = mkdtempSync(path.join(tmpdir(), 'sandbar-cli-'));
    const flock = spawnSync('sh', ['-c', 'command -v flock'], { encoding: 'utf8' }).stdout.trim();
    symlinkSync(flock, path.join(folder, 'flock'));
  });
  after(() => rmSync(folder, { recursive: true }));

  /** With an empty cache and a PATH that has only flock, so nothing can be installed or started. It runs outside the checkout. */
  const sandbar = (...args: string[]) =>
    spawnSync(process.execPath, [path.resolve('scripts/cli.mjs'), ...args], {
      cwd: folder,
      encoding: 'utf8',
      env: { PATH: folder, SANDBAR_CACHE: path.join(folder, 'cache') },
    });

  function refusal(...args: string[]): string {
    const { status, stdout, stderr } = sandbar(...args);
    expect({ status, stdout }).to.eql({ status: 1, stdout: '' });
    return stderr;
  }

  it('names everything that the host lacks at once', () => {
    expect(refusal('up', '--offline')).to.match(/Missing:[^]*micromamba[^]*unshare[^]*bash/);
  });

  it('refuses a count of nodes that is none', () => {
    expect(refusal('up', '--offline', '--nodes', '0')).to.contain('--nodes');
  });

  it('refuses a name that is a path', () => {
    expect(refusal('down', '--name', '../x')).to.contain('"../x" cannot name a cluster');
  });

  it('says how to start a cluster that is not running', () => {
    expect(refusal('kubectl', '--name', 'b', 'get', '-A')).to.contain('npm start -- --name b');
  });

  it('names a missing Dockerfile', () => {
    expect(refusal('build', folder)).to.contain(`no Dockerfile at ${folder}/Dockerfile`);
  });

  it('does not take an empty --context for the embedded cluster', () => {
    expect(refusal('down', '--context', '')).to.contain('--context needs kubectl');
  });

  it('refuses an option of the other route', () => {
    expect(refusal('up', '--context=a', '--offline')).to.contain("'--offline' cannot be used with");
    expect(refusal('down', '--purge')).to.contain('--purge needs --context');
  });

  it('succeeds in taking down a cluster that is not there', () => {
    expect(sandbar('down').status).to.equal(0);
  });
});
