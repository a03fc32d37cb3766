import { expect } from 'chai';
import { decideFlow, mayResolve } from '../../../services/domain/network/effective-rules.ts';
import { formatAddress, parseRange } from '../../../services/domain/network/ranges.ts';
import { callerRules, policyWith, profileWith, resolvedPolicy } from '../../support/network.ts';

const PUBLIC = '203.0.113.1';
const OTHER = '203.0.113.2';
const PRIVATE = '10.1.2.3';
const DNS = '10.96.0.10';

const to = (policy, address, rest = {}) =>
  decideFlow(policy, { direction: 'egress', protocol: 'TCP', address, port: 443, ...rest });
const from = (policy, address, port = 80) => to(policy, address, { direction: 'ingress', port });
const passing = (policy, addresses, rest?) =>
  addresses.filter((each) => to(policy, each, rest).allowed);

const rule = (action, ...peers) => ({
  action,
  to: peers.map((cidr) => (cidr.trim ? { cidr } : cidr)),
});
const under = (rules, addresses?, subject?, sources?) =>
  policyWith(
    {
      trafficPolicies: [resolvedPolicy({ egress: { rules } }, addresses)],
      cluster: { resolvers: [DNS] },
      ...sources,
    },
    subject,
  );

describe('a range', () => {
  const ends = (text) => {
    const { family, first, last } = parseRange(text);
    return [first, last].map((end) => formatAddress(family, end).replaceAll('0000', '')).join(' ');
  };

  it('is read in each spelling', () => {
    expect(ends('10.1.2.3/16')).to.equal('10.1.0.0 10.1.255.255');
    expect(ends('::FFFF:10.0.0.1')).to.equal('10.0.0.1 10.0.0.1');
    expect(ends('2001:db8::1/112')).to.equal('2001:0db8:::::: 2001:0db8::::::ffff');
  });

  it('is nothing else', () => {
    const texts = [
      '',
      '10.0.0.0/33',
      '10.0.0/8',
      '010.0.0.1',
      'cafe',
      'fe80::1%eth0',
      '::/',
      '::1\n',
    ];
    for (const text of texts) expect(parseRange(text), text).to.equal(undefined);
  });
});

describe('isolation', () => {
  it("closes the cluster's public addresses, and private ones in any spelling", () => {
    const policy = policyWith({ cluster: { own: [OTHER] } });
    const addresses = [PUBLIC, OTHER, PRIVATE, `::ffff:${PRIVATE}`, '0.0.0.0', '::1', 'name'];
    expect(passing(policy, addresses)).to.eql([PUBLIC]);
  });

  it("closes the block around a pod's own address, if that is public", () => {
    const policy = policyWith({}, { addresses: ['2001:db8:0:1::5', '203.0.113.5'] });
    const far = ['2001:db8:0:2::1', '203.0.113.64'];
    expect(passing(policy, ['2001:db8:0:1:ffff::1', '203.0.113.63', ...far])).to.eql(far);
  });

  it('opens what the operator lists', () => {
    const policy = policyWith({ isolation: { allowTo: ['10.1.0.0/16'], allowFrom: [PUBLIC] } });
    expect(passing(policy, [PRIVATE, '10.2.0.1'])).to.eql([PRIVATE]);
    expect([PUBLIC, OTHER].map((each) => from(policy, each).allowed)).to.eql([true, false]);
  });

  it("keeps only the egress service's loopback closed when it reports or is off", () => {
    for (const mode of ['report', 'off']) {
      const policy = policyWith({ isolation: { mode } });
      expect(to(policy, PRIVATE)).to.include({ allowed: true, reported: mode === 'report' });
      expect(from(policy, PUBLIC)).to.include({ allowed: true, reported: mode === 'report' });
      expect(to(policy, '127.0.0.1').allowed).to.equal(false);
    }
  });
});

describe('a TrafficPolicy', () => {
  it('rejects what it does not match, DNS too, and skips a rule with no peer', () => {
    const policy = under([{ action: 'allow' }, rule('allow', PUBLIC)]);
    expect(passing(policy, [PUBLIC, OTHER, DNS], { port: 53 })).to.eql([PUBLIC]);
    expect(to(policy, PUBLIC).by).to.equal('TrafficPolicy team/p, egress.rules[1]');
    expect(to(policy, OTHER).by).to.equal('no rule of TrafficPolicy team/p matches');
  });

  it('opens a private range only with a peer that lies within it', () => {
    const addresses = { 'fqdn a.test': [PRIVATE], 'service team/a': [PRIVATE] };
    const opens = (peer) => to(under([rule('allow', peer)], addresses), PRIVATE).allowed;
    expect(['10.0.0.0/8', PRIVATE, { service: { name: 'a' } }].map(opens)).not.to.include(false);
    expect(['0.0.0.0/0', '0.0.0.0/1', { fqdn: 'A.test.' }].map(opens)).not.to.include(true);
    expect(to(under([rule('allow', '0.0.0.0/0')]), DNS, { port: 53 }).allowed).to.equal(true);
  });

  it('goes before one of a higher number, and after a global one of the same', () => {
    const one = (action, priority, namespace?) =>
      resolvedPolicy(
        { priority, egress: { rules: [rule(action, PUBLIC)] } },
        {},
        { namespace, name: 'p' },
      );
    const passes = (...trafficPolicies) => to(policyWith({ trafficPolicies }), PUBLIC).allowed;
    expect(passes(one('reject', 2), one('allow', 1, 'team'))).to.equal(true);
    expect(passes(one('allow', 1, 'team'), one('reject', 1))).to.equal(false);
    expect(passes(one('reject', 1, 'another-team'))).to.equal(true);
  });

  it('rejects an IPv4 address also through NAT64', () => {
    const policy = under([rule('reject', PUBLIC), rule('allow', '::/0')]);
    expect(passing(policy, [`64:ff9b::${PUBLIC}`, `64:ff9b::${OTHER}`])).to.eql([
      `64:ff9b::${OTHER}`,
    ]);
  });

  it('leaves isolation.allowFrom open', () => {
    const trafficPolicies = [resolvedPolicy({ ingress: {} })];
    const policy = policyWith({ trafficPolicies, isolation: { allowFrom: [PRIVATE] } });
    expect(from(policy, PRIVATE).allowed).to.equal(true);
  });

  it("heeds the sandbox's own end of a rule", () => {
    const rules = [{ ...rule('allow', PUBLIC), from: [{ cidr: '10.1.0.0/16' }] }];
    const passes = (addresses) => to(under(rules, {}, { addresses }), PUBLIC).allowed;
    expect([[PRIVATE], ['10.2.0.1'], undefined].map(passes)).to.eql([true, false, false]);
  });

  it('cannot shut out our services or the kubelet, and lets the egress service in only with others', () => {
    const ingress = {
      rules: [{ action: 'allow', from: [{ cidr: PUBLIC }], ports: [{ port: 22 }] }],
    };
    const policy = policyWith(
      {
        trafficPolicies: [resolvedPolicy({ ingress })],
        components: ['10.0.0.1'],
        egressService: ['10.0.0.3'],
      },
      { probes: { from: ['10.0.0.2'], ports: [81] } },
    );
    const open = (address) => [22, 80, 81].filter((port) => from(policy, address, port).allowed);
    expect(['10.0.0.1', '10.0.0.2', '10.0.0.3', OTHER].map(open)).to.eql([
      [22, 80, 81],
      [81],
      [22],
      [],
    ]);
  });
});

describe("a caller's rules", () => {
  const withRules = (rules) =>
    policyWith({ cluster: { resolvers: [DNS] } }, { caller: callerRules(rules) });

  it('let allowOut beat denyOut, but not the operator', () => {
    const rules = { denyOut: ['0.0.0.0/0'], allowOut: [PUBLIC, PRIVATE] };
    const addresses = [PUBLIC, OTHER, PRIVATE, DNS, '2001:db8::1'];
    expect(passing(withRules(rules), addresses, { port: 53 })).to.eql([PUBLIC]);
    const policy = under([rule('allow', OTHER)], {}, { caller: callerRules(rules) });
    expect(passing(policy, addresses)).to.eql([]);
  });

  it("open their name servers in place of the pod's, only beside a domain and within isolation", () => {
    const open = (dnsServers, allowOut = ['a.test']) =>
      passing(
        withRules({ allowInternetAccess: false, allowOut, dnsServers }),
        [DNS, OTHER, PRIVATE],
        { protocol: 'UDP', port: 53 },
      );
    expect(open(undefined)).to.eql([DNS]);
    expect(open([])).to.eql([]);
    expect(open([OTHER, PRIVATE])).to.eql([OTHER]);
    expect(open([OTHER, '8.8.8.8'])).to.eql([DNS, OTHER]);
    expect(open([OTHER], [PUBLIC])).to.eql([]);
  });

  it('send all TCP but DNS to the egress service, if they have a proxy', () => {
    const policy = withRules({ proxy: { keyVersion: 1, sealed: '' } });
    expect(to(policy, PUBLIC)).to.include({ allowed: true, inspected: true });
    expect(to(policy, PUBLIC, { protocol: 'UDP' })).to.include({ allowed: true, inspected: false });
    expect(to(policy, DNS, { port: 53 })).to.include({ allowed: true, inspected: false });
    expect(to(policy, PRIVATE)).to.include({ allowed: false, inspected: false });
  });

  it('leave names to the egress service, and their DNS to the node agent', () => {
    const policy = withRules({ allowInternetAccess: false, allowOut: ['*.a.test', OTHER] });
    expect(to(policy, PUBLIC)).to.include({ allowed: false, inspected: true });
    expect(to(policy, OTHER)).to.include({ allowed: true, inspected: false });
    expect(to(policy, DNS, { port: 53 })).to.include({ inspected: false, filtered: true });
    const passes = (name) => to(policy, PUBLIC, { name }).allowed;
    expect(['x.y.A.test.', 'a.test', 'xa.test'].map(passes)).to.eql([true, false, false]);
    expect(to(policy, PRIVATE, { name: 'x.a.test' })).to.include({
      allowed: false,
      inspected: false,
    });
  });
});

const BYPASS = { bypass: true };
const BLOCK_ALL = [{ block: {} }, { domains: ['*'] }];
const underProfiles = (...profileVersions) =>
  policyWith({ profileVersions, cluster: { resolvers: [DNS] } });

describe('a name', () => {
  const setup = { servers: [DNS], searches: ['team.svc.cluster.test', 'cluster.test'] };
  const NAMES = ['a.test', 'x.a.test', 'b.test', 'db.team.svc.cluster.test'];
  const resolved = (policy) => NAMES.filter((name) => mayResolve(policy, name, setup));
  const ofCaller = (...allowOut) =>
    policyWith(
      { cluster: { resolvers: [DNS] } },
      { caller: callerRules({ allowInternetAccess: false, allowOut }) },
    );
  const dns = { ...rule('allow', DNS), ports: [{ port: 53 }] };

  it('is looked up only if the caller allows it, or allows DNS by address', () => {
    expect(resolved(policyWith())).to.eql(NAMES);
    expect(resolved(ofCaller('*.a.test', 'db'))).to.eql(['x.a.test', NAMES[3]]);
    expect(resolved(ofCaller(PUBLIC))).to.eql([]);
    expect(resolved(ofCaller('a.test', DNS))).to.eql(NAMES);
  });

  it('is looked up only if a TrafficPolicy names it, unless that allows DNS and a range', () => {
    const named = rule('allow', { fqdn: 'A.test.' }, { service: { name: 'db' } });
    expect(resolved(under([dns, named]))).to.eql(['a.test', NAMES[3]]);
    expect(resolved(under([named, rule('allow', PUBLIC)]))).to.eql(['a.test']);
    expect(resolved(under([dns, named, rule('allow', PUBLIC)]))).to.eql(NAMES);
  });

  it("is not looked up for the sake of a range that is no way out, unless it is a Service's", () => {
    const beside = (more) =>
      resolved(under([dns, rule('allow', { fqdn: 'a.test' }), more], {}, { addresses: [PRIVATE] }));
    const on = (cidr, port) => ({ ...rule('allow', cidr), ports: [port] });
    const only = (cidr) => ({ ...rule('allow', '0.0.0.0/0'), from: [{ cidr }] });
    expect(beside(rule('allow', '10.0.0.0/8'))).to.eql(['a.test', NAMES[3]]);
    expect(beside(on(PUBLIC, { port: 443 }))).to.eql(['a.test', NAMES[3]]);
    expect(beside(on('0.0.0.0/0', { protocol: 'ICMP' }))).to.eql(['a.test', NAMES[3]]);
    expect(beside(only('10.9.0.0/16'))).to.eql(['a.test']);
    expect(beside(only(PRIVATE))).to.eql(NAMES);
    expect(beside(on(PUBLIC, { port: 1, endPort: 100 }))).to.eql(NAMES);
    expect(beside(on('0.0.0.0/0', { port: 443 }))).to.eql(NAMES);
  });

  it('is not looked up for the sake of a range that an earlier policy rejects', () => {
    const behind = (rejection) => {
      const rules = [dns, rule('allow', { fqdn: 'a.test' }), rejection];
      const trafficPolicies = [
        resolvedPolicy({ egress: { rules: [rule('allow', '0.0.0.0/0')] } }),
        resolvedPolicy({ priority: 1, egress: { rules } }),
      ];
      return resolved(policyWith({ trafficPolicies, cluster: { resolvers: [DNS] } }));
    };
    expect(behind(rule('reject', '0.0.0.0/0'))).to.eql(['a.test']);
    expect(behind(rule('reject', PUBLIC))).to.eql(NAMES);
    expect(behind({ ...rule('reject', '0.0.0.0/0'), ports: [{ port: 25 }] })).to.eql(NAMES);
  });

  it("is not looked up for a caller's domain where the operator allows no DNS", () => {
    const caller = callerRules({ allowInternetAccess: false, allowOut: ['*.a.test'] });
    expect(resolved(under([rule('allow', PUBLIC)], {}, { caller }))).to.eql([]);
  });

  it('is looked up only if it is bypassed, in each kind of profile that blocks all else', () => {
    const only = (domains, namespace?) =>
      profileWith([[BYPASS, { domains }], BLOCK_ALL, [BYPASS, { domains: ['*'] }]], namespace);
    expect(resolved(underProfiles(only(['a.test', 'b.test'])))).to.eql(['a.test', 'b.test']);
    expect(resolved(underProfiles(only(['*']), only(['b.test'], '')))).to.eql(['b.test']);
    const webOnly = profileWith([[{ block: {} }, { domains: ['*'], schemes: ['http'] }]]);
    expect(resolved(underProfiles(webOnly))).to.eql(NAMES);
  });
});

describe('UDP', () => {
  const open = (policy, address = PUBLIC) =>
    [53, 443, 8443].filter((port) => to(policy, address, { protocol: 'UDP', port }).allowed);

  it('passes under a profile only to DNS, or by a bypass of its address or port', () => {
    const bypassing = (match) => underProfiles(profileWith([[BYPASS, match]]));
    expect(open(bypassing({ domains: ['*', 'a.test'] }))).to.eql([]);
    expect(open(underProfiles(profileWith([BLOCK_ALL])), DNS)).to.eql([53]);
    expect(open(bypassing({ domains: [PUBLIC] }))).to.eql([53, 443, 8443]);
    expect(open(bypassing({ domains: ['*'], ports: [8443] }))).to.eql([8443]);
  });

  it("is not opened by a namespace's profile where a global one closes it", () => {
    const own = profileWith([[BYPASS, { domains: [PUBLIC] }]]);
    expect(open(underProfiles(own, profileWith([BLOCK_ALL], '')))).to.eql([]);
  });

  it("is closed for HTTP/3 by a caller's rules for requests", () => {
    expect(open(policyWith({}, { caller: callerRules({ inspection: {} }) }))).to.eql([53, 8443]);
  });
});

describe("an ingress rule for a Service's port", () => {
  const rules = [
    {
      action: 'allow',
      from: [{ cidr: PUBLIC }],
      to: [{ service: { name: 'web' } }],
      ports: [{ port: 80 }],
    },
  ];
  const policy = resolvedPolicy(
    { ingress: { rules } },
    { 'service team/web': [PRIVATE, '10.1.2.4'] },
  );
  const target = (port, targetPort, address) => ({
    protocol: 'TCP',
    port,
    targetPort,
    addresses: [address],
  });
  policy.status.resolved.targets = {
    'service team/web': [
      target(80, 8080, PRIVATE),
      target(80, 8081, '10.1.2.4'),
      target(90, 9090, PRIVATE),
    ],
  };
  const here = policyWith({ trafficPolicies: [policy] }, { addresses: [PRIVATE] });
  const open = (caller) => [8080, 8081, 9090].filter((port) => from(here, caller, port).allowed);

  it('opens the targetPort that this pod serves it on, to those callers alone', () => {
    expect([open(PUBLIC), open(OTHER)]).to.eql([[8080], []]);
  });
});
