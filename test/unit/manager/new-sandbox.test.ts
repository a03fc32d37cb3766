import { expect } from 'chai';
import { domainFor, timeoutRule } from '../../../services/manager/e2b/fields.ts';
import { CREATE_RULES, readNewSandbox } from '../../../services/manager/e2b/new-sandbox.ts';
import { extensions } from '../../support/api.ts';

const read = (fields, version = 'v2', maxSeconds = 3600) =>
  readNewSandbox(
    { templateID: 'base', ...fields },
    CREATE_RULES[version],
    timeoutRule(maxSeconds),
    0,
  );
const withKeys = (keys) => read({ metadata: extensions(keys) });

describe('a create request', () => {
  it('takes an idle timeout from its metadata', () => {
    const idle = (text) => read({ metadata: { 'sandbar.dev/idle-timeout': text } });
    expect(idle('1m30s').spec).to.eql({
      autoPausePolicy: { pause: { whenIdle: { after: '90s' } } },
    });
    for (const text of ['', '10', '5ms', '9999999h'])
      expect(() => idle(text)).to.throw('must be a duration');
  });

  it("has E2B's defaults for each version of the route", () => {
    expect(read({}, 'v1')).to.include({ timeoutMs: 15_000, secure: true, public: true });
    expect(read({ secure: false }, 'v1')).to.include({ secure: false });
    expect(read({ secure: false })).to.include({
      timeoutMs: 300_000,
      secure: true,
      createOnNoStock: true,
    });
  });

  it('is held to the longest timeout', () => {
    expect(() => read({ timeout: 3601 })).to.throw('more than 3600 seconds');
    expect(read({}, 'v2', 60).timeoutMs).to.equal(60_000);
  });

  it('may carry the empty options that SDKs send, known to us or not', () => {
    const empty = {
      autoPause: false,
      autoPauseMemory: true,
      autoResume: { enabled: false },
      volumeMounts: [],
      mcp: null,
      future: {},
    };
    expect(read({ ...empty, allow_internet_access: true, network: { allowOut: [] } })).to.eql(
      read({}),
    );
  });

  it('may name MCP servers, of whose options nothing is kept', () => {
    expect(read({ mcp: { exa: { apiKey: 'secret' }, time: {} } })).to.eql(read({}));
    expect(() => read({ mcp: 'exa' })).to.throw('mcp');
  });

  for (const [fields, name] of [
    [{ network: { tunnel: 'wireguard' } }, 'network.tunnel'],
    [{ gpuCount: 4 }, 'gpuCount'],
    [{ metadata: extensions({ other: 1 }) }, 'the metadata key e2b.agents.kruise.io/other'],
    [
      { metadata: { 'security.agents.kruise.io/storage-auth': 'true' } },
      'the metadata key security',
    ],
  ]) {
    it(`is refused by name when it asks for ${name}`, () => {
      expect(() => read(fields)).to.throw(`Sandbar does not support ${name}`);
    });
  }

  it("may list ports that serve HTTPS, but not the runtime's", () => {
    const listing = (httpsPorts) => read({ network: { httpsPorts } }).httpsPorts;
    expect(listing([8443, 443, 8443])).to.eql([8443, 443]);
    expect(listing([])).to.equal(undefined);
    expect(() => listing([49983])).to.throw("runtime's own port");
    for (const port of [0, 65536, '443']) expect(() => listing([port])).to.throw('httpsPorts');
  });

  it('may define workload tokens, but none that could pass for a traffic token', () => {
    const token = { audience: 'sts.test', tokenType: 'JWT-SVID' };
    const defining = (tokens) => read({ iam: { tokens } }).workloadTokens;
    expect(defining({ aws: token })).to.eql({ aws: 'sts.test' });
    expect(defining({})).to.equal(undefined);
    for (const [tokens, message] of [
      [{ 'a}': token }, 'a name cannot have'],
      [{ a: { ...token, audience: '' } }, 'cannot be empty'],
      [{ a: { ...token, audience: 'sandbar-traffic' } }, 'is reserved'],
      [{ a: { ...token, tokenType: 'X509-SVID' } }, 'is supported'],
    ])
      expect(() => defining(tokens)).to.throw(message);
  });

  it('may give a size, in one way', () => {
    const { limits } = read({ cpuCount: 4, memoryMB: 1024 }).override;
    expect(limits).to.eql({ cpu: '4', memory: '1024Mi' });
    const metadata = extensions({ 'cpu-limit': 2 });
    expect(() => read({ cpuCount: 4, metadata })).to.throw('exclude each other');
  });

  it('is refused when its env vars could not be delivered', () => {
    expect(() => read({ envVars: { 'A=B': 'c' } })).to.throw('a name cannot');
    expect(() => read({ envVars: { A: 'x'.repeat(200_000) } })).to.throw('at most 120 KiB');
    expect(() =>
      read({ envVars: { A: 'b' }, metadata: extensions({ 'skip-init-runtime': true }) }),
    ).to.throw('envVars cannot');
  });

  it('cannot hide its ports and leave its runtime open', () => {
    expect(() => read({ secure: false, network: { allowPublicTraffic: false } }, 'v1')).to.throw(
      'needs a secure sandbox',
    );
  });
});

describe("a create request's metadata", () => {
  it('may have any key, and shows as annotations where Kubernetes allows', () => {
    const metadata = {
      'user id': '7',
      userId: '7',
      'example.com/run': 'a b',
      'kubectl.kubernetes.io/x': 'y',
    };
    expect(read({ metadata })).to.deep.include({
      metadata,
      annotations: { userId: '7', 'example.com/run': 'a b' },
    });
  });

  it('sets labels, but none that the platform selects on', () => {
    expect(read({ metadata: { 'label:team': 'red' } }).labels).to.eql({ team: 'red' });
    for (const key of ['app.kubernetes.io/name', 'agents.kruise.io/owner', 'pod-template-hash']) {
      expect(() => read({ metadata: { [`label:${key}`]: 'x' } })).to.throw('reserved');
    }
    expect(() => read({ metadata: { 'label:team': 'a b' } })).to.throw('a label value');
  });

  it('sets how long a create waits', () => {
    expect(read({}).deadline).to.equal(55_000);
    expect(withKeys({ 'claim-timeout-seconds': 5 }).deadline).to.equal(5000);
    expect(withKeys({ 'claim-timeout-seconds': 0 }).deadline).to.equal(Infinity);
    expect(withKeys({ 'wait-ready-timeout-seconds': 90 })).to.include({
      deadline: Infinity,
      waitReadyMs: 90_000,
    });
  });

  it('sets how long a failed sandbox is kept', () => {
    const kept = (keys) => withKeys(keys).keepFailedMs;
    expect(kept({})).to.equal(0);
    expect(kept({ 'reserve-failed-sandbox': true })).to.equal(Infinity);
    expect(
      kept({ 'reserve-failed-sandbox': true, 'reserve-failed-sandbox-for': 'never' }),
    ).to.equal(0);
    expect(kept({ 'reserve-failed-sandbox-for': '30m' })).to.equal(1_800_000);
  });

  it('names the key whose value is bad', () => {
    expect(() => withKeys({ 'never-timeout': 'yes' })).to.throw(
      'e2b.agents.kruise.io/never-timeout',
    );
    expect(() => withKeys({ 'reserve-failed-sandbox-for': '30d' })).to.throw(
      'a duration such as 30m',
    );
  });
});

describe("an answer's domain", () => {
  const domains = ['one.test:8443', 'two.test'];

  it('is the one that was called, with its port', () => {
    expect(domainFor('api.two.test', domains)).to.equal('two.test');
    expect(domainFor('TWO.test:444', domains)).to.equal('two.test:444');
  });

  it('is the first when the Host is not ours', () => {
    for (const host of ['127.0.0.1:8080', 'api.other.test', ''])
      expect(domainFor(host, domains)).to.equal(domains[0]);
  });
});
