import { once } from 'node:events';
import { createServer } from 'node:http';
import { expect } from 'chai';
import { createLocalJWKSet, jwtVerify } from 'jose';
import { ANNOTATION, LABEL } from '../../../crds/labels.ts';
import { NAMES } from '../../../crds/names.ts';
import { CallerSecrets } from '../../../services/domain/caller-secrets.ts';
import { DeletedKeys } from '../../../services/domain/deleted-keys.ts';
import { SANDBOXES, SECURITY_PROFILES, TRAFFIC_POLICIES } from '../../../services/domain/kinds.ts';
import { CALLER_RULES } from '../../../services/domain/network/caller-rules.ts';
import { idOf } from '../../../services/domain/sandbox/id.ts';
import {
  Inspection,
  sealInspection,
} from '../../../services/domain/security-profile/inspection.ts';
import { ignoring } from '../../../services/platform/kube/errors.ts';
import { edit, kube } from '../../support/cluster.ts';
import { aClaimed, testKeyring } from '../../support/objects.ts';
import { anIssuer } from '../../support/tokens.ts';
import { rejection, until } from '../../support/until.ts';
import { MARK, rest, rule } from './rig.ts';
import { CLOSED, OPEN, OTHER, SERVERS_CA } from './servers.ts';

export function setCallerRules({ object }, revision, rules, more = {}) {
  const all = { version: 1, revision, allowInternetAccess: true, allowOut: [], denyOut: [] };
  const annotations = { [CALLER_RULES]: JSON.stringify({ ...all, ...rules }), ...more };
  return edit(SANDBOXES, object, { metadata: { annotations } });
}

export const connections = (rig) => ({
  async "takes tunnels only from the agent on the pod's node"() {
    const client = await rig.sandbox();
    const attempts = [
      { token: 'made-up' },
      { token: await rig.agentToken({ account: NAMES.egress }) },
      { token: await rig.agentToken({ audience: 'another' }) },
      { token: await rig.agentToken({ node: 'elsewhere' }) },
      { uid: 'an-earlier-pod' },
      { revision: 1 },
      { address: 'api.test' },
    ];
    const refusals = attempts.map((each) => rejection(client.tunnel(rig.servers.http, each)));
    const statuses = (await Promise.all(refusals)).map(({ message }) => Number(message));
    expect(statuses).to.eql([401, 401, 401, 403, 403, 503, 400]);
  },

  async 'opens TLS only where a rule must read the request'() {
    const client = await rig.sandbox([
      rule('pinned', { bypass: true }, { domains: ['other.test'] }),
      MARK,
    ]);
    const read = await client.call('https://api.test/');
    expect([read.issuer, read.seen.headers['x-mark']]).to.eql(['Sandbar egress CA', '1']);
    for (const host of ['www.test', 'other.test'])
      expect(await client.call(`https://${host}/`)).to.include({ status: 200, issuer: SERVERS_CA });
  },

  async 'goes where a name really leads, and not inward'() {
    const client = await rig.sandbox([
      { ...MARK, match: [{ domains: ['api.test', 'closed.test'] }] },
    ]);
    for (const url of ['http://api.test/', 'https://api.test/', 'https://www.test/'])
      expect((await client.call(url, { address: OTHER })).seen.at).to.equal(OPEN);
    const stopped = ['http://closed.test/', 'https://closed.test/', 'https://x.closed.test/'];
    const urls = [...stopped, `http://${CLOSED}/`, 'http://nowhere.invalid/'];
    const statuses = await Promise.all(urls.map((url) => client.status(url)));
    expect(statuses).to.eql([403, 403, 'reset', 403, 502]);
  },

  async "knows a Service by its short name, if that is where the sandbox's DNS led"() {
    const client = await rig.sandbox();
    expect(await client.status('http://short/')).to.equal(200);
    expect(await client.status('http://short/', { address: OTHER })).to.equal(502);
  },

  async 'refuses a Host that differs from the SNI, and a server that is not who it says'() {
    const client = await rig.sandbox([{ ...MARK, match: [{ domains: ['*'] }] }]);
    const headers = { host: 'www.test' };
    expect(await client.status('https://api.test/', { headers })).to.equal(421);
    const { status, text } = await client.call('https://impostor.test/');
    expect([status, text]).to.eql([
      502,
      'TLS with impostor.test failed: ERR_TLS_CERT_ALTNAME_INVALID\n',
    ]);
  },

  async "lets out only a caller's domains, and cuts a connection when its domain goes"() {
    const client = await rig.sandbox();
    await setCallerRules(client, 1, { allowInternetAccess: false, allowOut: ['api.test'] });
    const urls = ['http://api.test/', 'https://api.test/', 'http://www.test/', 'https://www.test/'];
    const statuses = await Promise.all(urls.map((url) => client.status(url, { revision: 1 })));
    expect(statuses).to.eql([200, 200, 403, 'reset']);
    const nameless = await client.tunnel(rig.servers.counter);
    expect(await rest(nameless.end('\0'))).to.eql({ text: '', isReset: true });

    const ended = rest(await client.connect('https://api.test'));
    await setCallerRules(client, 2, { allowInternetAccess: false, allowOut: ['www.test'] });
    expect(await ended).to.include({ isReset: true });
  },

  async 'looks up no name that the sandbox itself may not'() {
    const client = await rig.sandbox([MARK]);
    const urls = ['http://canary.test/', 'https://canary.test/'];
    for (const [index, allowOut] of [['api.test'], [OPEN]].entries()) {
      const revision = index + 1;
      await setCallerRules(client, revision, { allowInternetAccess: false, allowOut });
      const statuses = await Promise.all(urls.map((url) => client.status(url, { revision })));
      expect(statuses).to.eql([403, 'reset']);
    }
    expect(await client.status(`http://${OPEN}/`)).to.equal(200);
    expect(rig.servers.asked.filter((name) => name.includes('canary'))).to.eql([]);
  },

  async 'cuts what a new rule would have had to read, or blocks, and leaves the rest'() {
    const client = await rig.sandbox([MARK]);
    rig.servers.routes.set('/forever', (_, response) => response.write('.'));
    const urls = [
      'https://www.test/forever',
      'https://api.test/forever',
      'http://other.test/forever',
    ];
    const [unread, blocked, left] = await Promise.all(urls.map((url) => client.open(url)));
    const ends = [unread, blocked].map((answer) => rejection(answer.toArray()));
    const rules = [rule('no', { block: {} }), { ...MARK, match: [{ domains: ['www.test'] }] }];
    await edit(SECURITY_PROFILES, client.profile, { spec: { rules } });
    await Promise.all(ends);
    expect(await client.status('http://other.test/')).to.equal(200);
    expect(left.destroyed).to.equal(false);
  },

  async "fills in the secrets of the sandbox's owner, as they are now"() {
    const client = await rig.sandbox();
    const secrets = new CallerSecrets(kube, testKeyring, rig.system);
    const given = Inspection.parse({ transforms: { 'api.test': { K: '<${e2b.secrets.key}>' } } });
    const inspection = sealInspection(testKeyring, client.object.metadata.uid, given);
    await secrets.create('bob', { name: 'key', value: 'not hers' });
    await setCallerRules(client, 1, { inspection }, { [ANNOTATION.owner]: 'alice' });
    const sent = async () =>
      (await client.call('https://api.test/', { revision: 1 })).seen?.headers.k;
    expect(await sent()).to.equal(undefined);

    const { id } = await secrets.create('alice', {
      name: 'KEY',
      value: 'one',
      metadata: { a: 'b' },
    });
    await until(async () => (await sent()) === '<one>');
    const updated = await secrets.update(['alice'], id, { value: 'two' });
    expect(updated).to.deep.include({ id, name: 'key', version: 2, metadata: { a: 'b' } });
    await until(async () => (await sent()) === '<two>');

    expect(await secrets.list(['alice'])).to.eql([updated]);
    expect(await rejection(secrets.get(['bob'], id))).to.include({ code: 'notFound' });
    const again = secrets.create('alice', { name: 'key', value: '' });
    expect(await rejection(again)).to.include({ code: 'conflict' });
    await secrets.delete(['alice'], 'Key');
    await until(async () => (await sent()) === undefined);
  },

  async "fills in the secrets that the owner's team has inherited, unless the owner has its own"() {
    const client = await rig.sandbox();
    const secrets = new CallerSecrets(kube, testKeyring, rig.system);
    const given = Inspection.parse({ transforms: { 'api.test': { K: '${e2b.secrets.key}' } } });
    const inspection = sealInspection(testKeyring, client.object.metadata.uid, given);
    const { annotations } = aClaimed({
      owner: 'heir',
      ownerTeam: rig.namespace,
      init: false,
    }).metadata;
    const claim = { [ANNOTATION.owner]: 'heir', [ANNOTATION.claim]: annotations[ANNOTATION.claim] };
    await setCallerRules(client, 1, { inspection }, claim);
    const sent = async () =>
      (await client.call('https://api.test/', { revision: 1 })).seen?.headers.k;

    const stop = new AbortController();
    const deleted = await DeletedKeys.watch(kube, rig.system, stop.signal);
    stop.abort();
    for (const team of [rig.namespace, 'strangers']) {
      await secrets.create(`of ${team}`, { name: 'key', value: team });
      await deleted.put({ id: `of ${team}`, team, quota: '{}', state: 'deleted' });
    }
    await until(async () => (await sent()) === rig.namespace);
    await secrets.create('heir', { name: 'key', value: 'own' });
    await until(async () => (await sent()) === 'own');
  },

  async 'signs a workload token for each request, of those that the sandbox was given'() {
    const client = await rig.sandbox();
    const sending = (name) => ({ K: `\${e2b.identity.tokens.${name}}` });
    const transforms = { 'api.test': sending('aws'), 'www.test': sending('toString') };
    const { uid } = client.object.metadata;
    const inspection = sealInspection(testKeyring, uid, Inspection.parse({ transforms }));
    const { annotations } = aClaimed({ init: false, workloadTokens: { aws: 'sts.test' } }).metadata;
    await setCallerRules(
      client,
      1,
      { inspection },
      { [ANNOTATION.claim]: annotations[ANNOTATION.claim] },
    );

    const { jwks, issuer } = anIssuer();
    const verified = async () => {
      const { seen } = await client.call('https://api.test/', { revision: 1 });
      const wanted = { issuer, audience: 'sts.test' };
      return (await jwtVerify(seen.headers.k, createLocalJWKSet(jwks), wanted)).payload;
    };
    const first = await verified();
    const second = await verified();
    expect(first.sub).to.equal(`spiffe://api.one.test/${rig.namespace}/${idOf(client.object)}`);
    expect(first.exp - first.iat).to.equal(300);
    expect(first.jti).not.to.equal(second.jti);
    expect((await client.call('https://www.test/')).text).to.include('no workload token toString');
    expect((await client.call('http://api.test/')).seen.headers).not.to.have.property('k');
  },

  async "applies another sandbox's rules for what comes in, since it would see the service as the source"() {
    const [friend, stranger, peer] = await Promise.all([1, 2, 3].map(() => rig.sandbox()));
    const address = peer.pod.status.podIP;
    const server = createServer((_, response) => response.end('{}'));
    await once(server.listen(0, address).unref(), 'listening');
    const { port } = server.address();
    const { namespace, name } = peer.object.metadata;
    const rules = [{ action: 'allow', from: [{ cidr: `${friend.pod.status.podIP}/32` }] }];
    const spec = { selector: { matchLabels: { [LABEL.sandboxName]: name } }, ingress: { rules } };
    const policy = await kube.create(TRAFFIC_POLICIES, { metadata: { namespace, name }, spec });
    // As the controller does, unless it has been quicker.
    const resolved = { spec: policy.spec, addresses: {} };
    await kube.setStatus(TRAFFIC_POLICIES, policy, { resolved }).catch(ignoring(409));
    const call = (client) => client.call(`http://${address}/`, { address, port });
    await until(async () => (await call(friend)).status === 200);
    expect((await call(stranger)).text).to.include(`no rule of TrafficPolicy ${namespace}/${name}`);
    server.close();
  },

  async 'holds one sandbox to its share of connections'() {
    const replica = await rig.newReplica({ MAX_CONNECTIONS_PER_SANDBOX: 2 });
    const [greedy, modest] = await Promise.all([rig.sandbox(), rig.sandbox()]);
    const open = (client) => client.tunnel(rig.servers.greeter, { replica });
    const first = await open(greedy);
    await open(greedy);
    expect(await rejection(open(greedy))).to.include({ message: '429' });
    await open(modest);
    first.destroy();
    await until(() => open(greedy).catch(() => false));
  },

  async 'lets requests finish when it stops, and closes idle connections at once'() {
    const [replica, client] = await Promise.all([rig.newReplica(), rig.sandbox([MARK])]);
    let finish;
    rig.servers.routes.set('/slow', (_, response) => {
      response.write('a');
      finish = () => response.end('b');
    });
    const slow = await client.open('https://api.test/slow', { replica });
    const idle = await client.connect('http://api.test', { replica });
    idle.write('GET / HTTP/1.1\r\nHost: api.test\r\n\r\n');
    await once(idle, 'data');

    const drained = replica.listener.drain(30_000);
    expect(await rest(idle)).to.include({ isReset: false });
    idle.end();
    finish();
    expect(String(Buffer.concat(await slow.toArray()))).to.equal('ab');
    expect(await drained).to.equal(0);
  },
});
