import { hostname } from 'node:os';
import { expect } from 'chai';
import fc from 'fast-check';
import { parseGroup, parsePasswd } from '../../../services/runtime/accounts.ts';
import { acceptedEncodings } from '../../../services/runtime/files/download.ts';
import { formatPermissions } from '../../../services/runtime/files/entries.ts';
import { metadataFromHeaders, parseXattrs } from '../../../services/runtime/files/metadata.ts';
import {
  parseEnviron,
  parseEnvironmentFile,
  withoutKubernetes,
} from '../../../services/protocol/runtime/environment.ts';

const SEEDED = { seed: 49983 };
const word = fc.stringMatching(/^[a-z][a-z0-9_]{0,8}$/);

describe('the account files', () => {
  it('give back every account that was written to them', () => {
    const id = fc.nat();
    const account = fc.record({ name: word, uid: id, gid: id, home: word.map((w) => `/${w}`) });
    const property = fc.property(fc.array(account), (accounts) => {
      const lines = accounts.map((a) => `${a.name}:x:${a.uid}:${a.gid}:A, B:${a.home}:/bin/sh\n`);
      expect(parsePasswd(lines.join(''))).to.eql(
        accounts.map((account) => ({ ...account, shell: '/bin/sh' })),
      );
    });
    fc.assert(property, SEEDED);
  });

  it('never turn a damaged line into root', () => {
    const lines = [
      'a:x:::',
      'b:x:4294967296:1',
      'c:x:4294967295:1',
      '#d:x:0:0',
      '+:x:0:0',
      ':x:0:0',
    ];
    expect(parsePasswd(lines.join('\n'))).to.eql([]);
  });

  it('give no shell to an account that cannot log in', () => {
    const accounts = parsePasswd(
      'a:x:1:1::/:/usr/sbin/nologin\nb:x:2:2::/:/bin/false\nc:x:3:3::/:',
    );
    expect(accounts.map(({ shell }) => shell)).to.eql([undefined, undefined, undefined]);
  });

  it('list the members of a group', () => {
    expect(parseGroup('sudo:x:27:a,b\n')).to.eql([{ name: 'sudo', gid: 27, members: ['a', 'b'] }]);
  });
});

describe("the container's environment", () => {
  it('keeps every value whole, and leaves out our own variables', () => {
    const property = fc.property(fc.dictionary(word, fc.string()), (variables) => {
      const lines = Object.entries(variables).map(([name, value]) => `${name}=${value}\0`);
      expect(parseEnviron(`SANDBAR_POD_UID=1\0${lines.join('')}`)).to.eql({ ...variables });
    });
    fc.assert(property, SEEDED);
  });

  it("loses what Kubernetes adds, but for the API server's address where there is a token", () => {
    const own = { KUBERNETES_VERSION: '1.33' };
    const server = { KUBERNETES_SERVICE_HOST: 'a', KUBERNETES_PORT_443_TCP_ADDR: 'a' };
    const all = { ...own, ...server, HOSTNAME: hostname() };
    expect(withoutKubernetes(all, false)).to.eql(own);
    expect(withoutKubernetes(all, true)).to.eql({ ...own, ...server });
    expect(withoutKubernetes({ HOSTNAME: '0.0.0.0' }, false)).to.eql({ HOSTNAME: '0.0.0.0' });
  });

  it('gains what /etc/environment sets, as text', () => {
    const text = `A=1\n# B=2\n export C="x y"\nD='$A'\nE=\nnot a variable\n`;
    expect(parseEnvironmentFile(text)).to.eql({ A: '1', C: 'x y', D: '$A', E: '' });
  });
});

describe('file metadata', () => {
  it("is read back from the launcher's output, empty sets and values too", () => {
    const property = fc.property(fc.array(fc.dictionary(word, fc.string())), (sets) => {
      const words = sets.flatMap((set) => [...Object.entries(set).flat(), '']);
      expect(parseXattrs(words.map((w) => `${w}\0`).join(''))).to.eql(sets.map((s) => ({ ...s })));
    });
    fc.assert(property, SEEDED);
  });

  it('is accepted up to its limits and refused beyond them', () => {
    const parse = (key: string, value: string) => () =>
      metadataFromHeaders({ host: 'other', [`x-metadata-${key}`]: value });
    expect(parse('k'.repeat(246), 'v'.repeat(3850))).not.to.throw();
    expect(parse('k'.repeat(246), 'v'.repeat(3851))).to.throw('4096');
    expect(parse('k'.repeat(247), 'v')).to.throw('246');
    expect(parse('', 'v')).to.throw('key');
    expect(parse('k', 'é')).to.throw('ASCII');
  });
});

describe('Accept-Encoding', () => {
  const cases: [string | undefined, boolean, boolean][] = [
    [undefined, false, true],
    ['br, GZIP;q=0.5', true, true],
    ['gzip;q=0.0, *', false, true],
    ['gzip, identity; q=0', true, false],
    ['br, *;q=0', false, false],
  ];
  for (const [header, gzip, identity] of cases) {
    it(`${header} allows gzip: ${gzip}, identity: ${identity}`, () => {
      expect(acceptedEncodings(header)).to.eql({ gzip, identity });
    });
  }
});

describe('permissions', () => {
  it("are spelled as E2B's envd spells them", () => {
    expect([0o100644, 0o40755, 0o120777, 0o41777, 0o104750].map(formatPermissions)).to.eql([
      '-rw-r--r--',
      'drwxr-xr-x',
      'Lrwxrwxrwx',
      'dtrwxrwxrwx',
      'urwxr-x---',
    ]);
  });
});
