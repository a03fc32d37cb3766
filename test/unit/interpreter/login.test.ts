import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { expect } from 'chai';
import { needsNewKernel } from '../../../services/interpreter/env.ts';
import { envAfterLogin } from '../../../services/interpreter/login.ts';
import { rejection } from '../../support/until.ts';

describe("a kernel's login", () => {
  let HOME: string;
  before(() => (HOME = mkdtempSync(path.join(tmpdir(), 'sandbar-login-'))));
  after(() => rmSync(HOME, { recursive: true }));

  function logIn(profile: string, env = {}) {
    writeFileSync(path.join(HOME, '.profile'), profile);
    return envAfterLogin(HOME, { HOME, ...env });
  }

  it("shows the profile the sandbox's variables, and keeps them as text", async () => {
    const V = `a=b\n'"$(id)`;
    const env = await logIn('echo noise; export SEEN=$V; cd /', { V, PATH: '/mine' });
    expect(env).to.include({ V, SEEN: V, PWD: HOME });
    expect(env.PATH.split(':')).to.include('/mine');
  });

  it('fails if the profile ends it', async () => {
    expect((await rejection(logIn('exit 0'))).message).to.include('profile');
  });
});

describe('a warm kernel', () => {
  const had = { PATH: '/bin', LANG: 'C.UTF-8' };

  it('is kept for variables that can be set later', () => {
    expect(needsNewKernel(had, { ...had, PATH: '/opt/bin', API_KEY: 'k' })).to.equal(false);
  });

  it('is replaced for one that is read only at a start, or one that it must not have', () => {
    for (const name of ['TZ', 'PYTHONPATH', 'LANG', 'NODE_OPTIONS', 'HOME', 'LD_PRELOAD', 'TMP']) {
      expect(needsNewKernel(had, { ...had, [name]: 'x' }), name).to.equal(true);
    }
    expect(needsNewKernel({ ...had, GONE: 'x' }, had)).to.equal(true);
  });
});
