// Plain and random inputs for the tests of network policy.
import fc from 'fast-check';
import { DEFAULT_ISOLATION, NO_ADDRESSES } from '../../crds/isolation.ts';
import { computeEffectiveRules } from '../../services/domain/network/effective-rules.ts';

export const callerRules = (rules = {}, revision = 1) => ({
  version: 1,
  revision,
  allowInternetAccess: true,
  allowOut: [],
  denyOut: [],
  ...rules,
});

/** A TrafficPolicy as the controller leaves it. */
export function resolvedPolicy(given, addresses = {}, metadata = { namespace: 'team', name: 'p' }) {
  const spec = { priority: 1000, selector: {}, ...given };
  return { metadata, spec, status: { resolved: { version: 1, stamp: 'stamp', spec, addresses } } };
}

/** A security profile for all pods. Each rule is its actions and its one entry of `match`. */
export const profileWith = (rules, namespace = 'team') => ({
  name: 'p',
  namespace,
  createdAtMs: 0,
  spec: {
    selector: {},
    priority: 1000,
    rules: rules.map(([actions, match]) => ({ name: 'r', actions, match: [match] })),
  },
});

export const sourcesWith = ({ isolation, cluster, ...rest } = {}) => ({
  components: [],
  egressService: [],
  trafficPolicies: [],
  profiles: (rest.profileVersions ?? []).map(({ spec }) => spec),
  profileVersions: [],
  ...rest,
  isolation: { ...DEFAULT_ISOLATION, ...isolation },
  cluster: { ...NO_ADDRESSES, ...cluster },
});

export const policyWith = (sources = {}, subject = {}) =>
  computeEffectiveRules(sourcesWith(sources), { namespace: 'team', labels: {}, ...subject });

/** Policies whose ranges and ports lie around these addresses and ports, so that rules collide. */
export function anyPolicy(addresses: string[], ports: number[]) {
  const few = (each, maxLength = 2) => fc.array(each, { maxLength });
  const maybe = (each) => fc.option(each, { nil: undefined, freq: 2 });
  const address = fc.constantFrom(...addresses);
  const port = fc.constantFrom(...ports);
  const cidr = fc
    .tuple(address, fc.constantFrom(0, 0, 1, 2, 8, 24, 128))
    .map(([at, hostBits]) => `${at}/${Math.max((at.includes(':') ? 128 : 32) - hostBits, 0)}`);
  const named = fc.constantFrom({ fqdn: 'a.test' }, { service: { name: 'a' } });
  const peers = few(fc.oneof({ weight: 3, arbitrary: fc.record({ cidr }) }, named), 3);
  const span = fc.tuple(port, port).map((ends) => ends.sort((a, b) => a - b));
  const entry = fc.oneof(
    fc.record({ protocol: fc.constantFrom('TCP', 'UDP', 'SCTP', 'ICMP') }),
    fc
      .tuple(fc.constantFrom('TCP', 'UDP', undefined), span)
      .map(([protocol, [port, endPort]]) => ({ protocol, port, endPort })),
  );
  const action = fc.constantFrom('allow', 'allow', 'reject');
  const direction = (side) =>
    maybe(
      fc.record({ rules: few(fc.record({ action, [side]: peers, ports: maybe(few(entry)) }), 5) }),
    );
  const spec = fc.record({
    priority: fc.nat(2),
    egress: direction('to'),
    ingress: direction('from'),
  });
  const found = fc.record({ 'fqdn a.test': few(address), 'service team/a': few(address) });

  const profileRule = fc.tuple(
    fc.constantFrom({ bypass: true }, { block: {} }, {}),
    fc.record({ domains: few(fc.oneof(address, fc.constant('*'))), ports: maybe(few(port)) }),
  );
  const profile = fc
    .tuple(few(profileRule, 3), fc.constantFrom('team', ''))
    .map((both) => profileWith(...both));

  const sources = fc.record({
    isolation: fc.record({
      mode: fc.constantFrom('enforce', 'enforce', 'report', 'off'),
      privateRanges: few(cidr),
      allowTo: few(cidr, 1),
      allowFrom: few(cidr, 1),
    }),
    cluster: fc.record({ own: few(address, 1), resolvers: few(address) }),
    components: few(address, 1),
    egressService: few(address, 1),
    trafficPolicies: few(fc.tuple(spec, found).map((both) => resolvedPolicy(...both))),
    profileVersions: fc.oneof(fc.constant([]), few(profile)),
  });
  const caller = fc.record({
    allowInternetAccess: fc.constantFrom(true, true, false),
    allowOut: few(fc.oneof(cidr, fc.constant('*.a.test'))),
    denyOut: few(cidr),
  });
  const subject = fc.record({
    caller: maybe(caller.map((rules) => callerRules(rules))),
    probes: fc.record({ from: few(address, 1), ports: few(port, 1) }),
  });
  return fc.tuple(sources, subject).map((both) => policyWith(...both));
}

/** What the firewall itself does with a flow of which this was decided. */
export const fateOf = ({ allowed, inspected, filtered }) =>
  inspected || filtered ? 'redirected' : allowed ? 'passed' : 'refused';
