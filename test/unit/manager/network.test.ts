import { expect } from 'chai';
import { CALLER_RULES, callerRulesOf } from '../../../services/domain/network/caller-rules.ts';
import {
  EMPTY_NETWORK_REQUEST,
  networkRulesAnnotation,
  readNetworkRequest,
  rulesUntilClaimed,
} from '../../../services/domain/network/network-request.ts';
import {
  readEgress,
  readSecurityRules,
  SECURITY_RULES,
} from '../../../services/manager/e2b/network.ts';
import { CREATE_RULES, readNewSandbox } from '../../../services/manager/e2b/new-sandbox.ts';
import { presentSandbox } from '../../../services/manager/e2b/sandbox-info.ts';
import { aClaimed, NOW, testKeyring } from '../../support/objects.ts';

const ALL = ['0.0.0.0/0'];
const setting = (headers) => [{ transform: { headers } }];
const read = (fields) =>
  readNewSandbox({ templateID: 'py', ...fields }, CREATE_RULES.v2, () => 1000, NOW);

describe("a caller's network rules", () => {
  it('are none when they ask for nothing', () => {
    const network = { allowOut: [], denyOut: null, rules: {} };
    expect(read({ network, allow_internet_access: true }).network).to.equal(undefined);
  });

  it('take entries as people type them', () => {
    const { allowOut } = readEgress({ allowOut: [' *.Example.TEST\r\n', '2001:DB8::/32'] }, false);
    expect(allowOut).to.eql(['*.example.test', '2001:db8::/32']);
  });

  for (const [fields, message] of [
    [{ allowOut: ['a.test'] }, 'denyOut must have ALL_TRAFFIC'],
    [{ denyOut: ['a.test'] }, 'denyOut.0: must be an address or a CIDR'],
    ...[
      '*',
      '*.192.0.2.1',
      'a.*.test',
      'https://a.test',
      '192.0.2.1/33',
      '1.2.3',
      'a; flush ruleset',
      '',
    ].map((entry) => [{ allowOut: [entry], denyOut: ALL }, 'allowOut.0: must be an address']),
    [{ denyOut: Array(501).fill('192.0.2.1') }, '500'],
    [{ rules: { '*': setting({ a: 'b' }) } }, '"*" alone'],
    [{ rules: { 'a.test': setting({ Host: 'b.test' }) } }, 'host'],
    [{ rules: { 'a.test': setting({ a: 'b\r\nc: d' }) } }, 'a.test'],
    [{ rules: { 'a.test': setting({ a: '${e2b.sandboxId}' }) } }, 'fills in only'],
    ...['a.test', '2001:db8::1', '192.0.2.0/24'].map((entry) => [
      { dnsServers: [entry] },
      'dnsServers.0: must be an IPv4 address',
    ]),
    [{ dnsServers: Array(11).fill('192.0.2.1') }, '10'],
    ...[
      'a.test',
      'socks5://a.test:1',
      'a.test:0',
      'a.test:65536',
      ':1',
      '127.1:1',
      'u:p@a.test:1',
      '[a.test]:1',
    ].map((address) => [{ egressProxy: { address } }, 'must be <host>:<port>']),
    ...[
      [{ password: 'p' }, 'needs a username'],
      [{ username: '\u00e4'.repeat(128) }, '255 bytes'],
      [{ tls: { enabled: false, serverName: 'a.test' } }, 'only if it is enabled'],
      [{ tls: { enabled: true, caCert: 'none' } }, 'certificates in PEM'],
      [{ tls: { enabled: true, serverName: 'a b' } }, 'must be a host name'],
    ].map(([fields, message]) => [{ egressProxy: { ...fields, address: 'a.test:1' } }, message]),
    [{ rules: { 'a.test': [{ transform: { query: {} } }] } }, 'query'],
  ]) {
    it(`refuse ${JSON.stringify(fields).slice(0, 80)}`, () => {
      expect(() => readEgress(fields)).to.throw(message);
    });
  }

  it('refuse security rules that are no JSON, or that do more than block and edit headers', () => {
    expect(() => readSecurityRules('[{')).to.throw('must be a JSON array');
    const rule = { name: 'a', match: [{ domains: ['*'] }], actions: { bypass: true } };
    expect(() => readSecurityRules(JSON.stringify([rule]))).to.throw('bypass');
  });

  describe('with a proxy and name servers', () => {
    const shown = {
      address: '[2001:db8::1]:1080',
      username: 'me',
      tls: { enabled: true, serverName: 'a.test' },
    };
    const order = read({
      network: { egressProxy: { ...shown, password: 'canary' }, dnsServers: [] },
    });
    const sandbox = aClaimed(order);

    it('keep the password sealed, and from the owner too', () => {
      const { network } = presentSandbox(testKeyring, sandbox);
      expect(network).to.deep.include({ egressProxy: shown, dnsServers: [] });
      expect(JSON.stringify([sandbox, network])).not.to.include('canary');
      expect(readNetworkRequest(testKeyring, sandbox).proxy).to.include({
        host: '2001:db8::1',
        port: 1080,
        password: 'canary',
      });
    });

    it('let nothing out while a new sandbox starts', () => {
      expect(rulesUntilClaimed(order.network).allowInternetAccess).to.equal(false);
    });
  });

  describe('with credentials', () => {
    const edit = { headerManipulation: { set: [{ name: 'x-key', value: 'canary-1' }] } };
    const rules = [edit, { block: {} }].map((actions, i) => ({
      name: `r${i}`,
      match: [{ domains: ['a.test'] }],
      actions,
    }));
    const network = {
      denyOut: ALL,
      allowOut: ['a.test'],
      rules: { 'a.test': setting({ 'X-Key': 'canary-2' }) },
    };
    const order = read({ network, metadata: { [SECURITY_RULES]: JSON.stringify(rules) } });
    const sandbox = aClaimed(order);

    it('are sealed on the Sandbox, and shown to its owner', () => {
      expect(JSON.stringify(sandbox)).to.include(CALLER_RULES).and.not.include('canary');
      expect(readNetworkRequest(testKeyring, sandbox)).to.eql(order.network);
      expect(presentSandbox(testKeyring, sandbox).network).to.deep.include(network);
    });

    it('get a higher revision with each change', () => {
      const annotations = networkRulesAnnotation(testKeyring, sandbox, EMPTY_NETWORK_REQUEST);
      expect(
        [sandbox, { metadata: { annotations } }].map((each) => callerRulesOf(each).revision),
      ).to.eql([1, 2]);
    });

    it('are no looser while a new sandbox starts', () => {
      expect(rulesUntilClaimed(order.network)).to.eql({
        ...EMPTY_NETWORK_REQUEST,
        allowInternetAccess: false,
      });
      expect(rulesUntilClaimed({ ...order.network, securityRules: [] })).to.eql({
        ...EMPTY_NETWORK_REQUEST,
        denyOut: ALL,
        allowOut: ['a.test'],
      });
    });
  });
});
