import { expect } from 'chai';
import { explainNetwork } from '../../../services/manager/use-cases/explain-network.ts';
import { resolvedPolicy, sourcesWith } from '../../support/network.ts';
import { aClaimed } from '../../support/objects.ts';

describe("the API's explanation of a request", () => {
  const NAMES = {
    'public.test': '203.0.113.9',
    'closed.svc.test': '10.9.9.9',
    'open.svc.test': '10.1.0.1',
  };
  const allow = { action: 'allow', to: [{ cidr: '10.1.0.0/16' }, { cidr: '0.0.0.0/0' }] };
  const reject = { action: 'reject', from: [{ cidr: '0.0.0.0/0' }] };
  const trafficPolicies = [
    resolvedPolicy({ egress: { rules: [allow] } }),
    resolvedPolicy({ ingress: { rules: [reject] } }, {}, { namespace: 'other', name: 'theirs' }),
  ];
  const podAt = (namespace, ip) => ({
    metadata: { namespace, name: 'a' },
    status: { podIP: ip, podIPs: [{ ip }] },
  });
  const deps = {
    policies: { ...sourcesWith({ trafficPolicies }), securityProfiles: () => [] },
    pods: { all: () => [podAt('other', '10.1.0.2')], get: () => podAt('team', '10.1.0.3') },
    sandboxes: { get: () => undefined },
  };
  const explain = (host, seesAll = false) => {
    const request = {
      scheme: 'tcp',
      host,
      port: 5432,
      method: 'GET',
      target: '/',
      headers: new Map(),
    };
    return explainNetwork(deps, aClaimed(), { request, seesAll }, async (name) =>
      [NAMES[name] ?? []].flat(),
    );
  };

  it('names the rule, and the address that a sandbox may reach', async () => {
    const by = 'TrafficPolicy team/p, egress.rules[0]';
    for (const host of ['public.test', 'open.svc.test'])
      expect(await explain(host)).to.eql({ passes: true, by, notes: [], address: NAMES[host] });
  });

  it('does not tell a team whether a closed name exists', async () => {
    const closed = await explain('closed.svc.test');
    expect(closed.passes).to.equal(false);
    expect(JSON.stringify(closed).replaceAll('closed.svc', 'none.svc')).to.equal(
      JSON.stringify(await explain('none.svc.test')),
    );
    expect(await explain('closed.svc.test', true)).to.include({
      passes: false,
      address: '10.9.9.9',
    });
  });

  it("names another team's policy only to an admin", async () => {
    expect(await explain('10.1.0.2')).to.include({
      passes: false,
      by: 'the rules at that address',
    });
    expect((await explain('10.1.0.2', true)).by).to.include('other/theirs');
  });
});
