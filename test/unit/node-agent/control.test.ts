import { once } from 'node:events';
import { expect } from 'chai';
import { Agent } from 'undici';
import { NodeAgents } from '../../../services/domain/node-agents.ts';
import { serveControl } from '../../../services/node-agent/control-server.ts';
import { Keyring } from '../../../services/platform/crypto/keyring.ts';
import { publicKeyOf } from '../../../services/protocol/agent/identity.ts';
import { VERBS } from '../../../services/protocol/agent/verbs.ts';
import { testKeyring } from '../../support/objects.ts';
import { rejection, until } from '../../support/until.ts';

const aPod = (uid = 'uid', nodeName = 'node') => ({
  metadata: { uid },
  spec: { nodeName, containers: [{ name: 'main' }] },
});

describe("the node agent's control API", () => {
  let server, origin, agents, trusted, hangUps;
  const verbs = {
    confirmPolicy: async (volume, body) => ({ volume, body }),
    describeNode: async () => ({ machine: { kernel: '6.1', cpuModel: 'A', cpuFeatures: 'avx' } }),
    mount: async () => ({ waitingFor: 7 }),
    freeze: async (_, __, signal) => hangUps.push(await once(signal, 'abort')),
  };
  const volumeOf = (uid, container) => uid === 'uid' && container === 'main' && { id: 'volume' };
  const clientWith = (keyring) => NodeAgents.at(keyring, (node) => node === 'node' && origin);

  before(async () => {
    const control = { trustedKeys: () => trusted, volumeOf, verbs };
    server = await serveControl({ host: '127.0.0.1', port: 0 }, control);
    origin = `https://127.0.0.1:${server.address().port}`;
    agents = await clientWith(testKeyring);
  });
  beforeEach(() => ([trusted, hangUps] = [[publicKeyOf(testKeyring.current.controlKey)], []]));
  after(() => server.close().closeAllConnections());

  it("hands a verb the pod's volume and the checked body", async () => {
    expect(await agents.call(aPod(), 'confirmPolicy', { stamp: 'hi' })).to.eql({
      volume: { id: 'volume' },
      body: { stamp: 'hi' },
    });
  });

  it('describes a node without naming a pod', async () => {
    expect((await agents.describeNode('node')).machine).to.include({ kernel: '6.1' });
  });

  it('keeps the names on the wire that earlier releases use', () => {
    const names = Object.entries(VERBS).map(([verb, { wireName }]) => [verb, wireName]);
    expect(Object.fromEntries(names)).to.eql({
      freeze: 'freeze',
      thaw: 'thaw',
      pauseReason: 'reason',
      restartContainer: 'restart',
      applyNetwork: 'network',
      confirmPolicy: 'enforce',
      mount: 'mount',
      save: 'save',
      restore: 'restore-processes',
      describeNode: 'node',
      measureSandboxes: 'measure',
      readings: 'readings',
      collectReadings: 'collect-readings',
      cancelSave: 'cancel-save',
      forgetState: 'forget-state',
      grant: 'grant',
      commit: 'commit',
      restoreObstacle: 'obstacle',
    });
  });

  it("does not pass on a reply that is not the verb's", async () => {
    const { message } = await rejection(
      agents.call(aPod(), 'mount', { containerID: '', mounts: [] }),
    );
    expect(message).to.include('a reply that cannot be read: waitingFor');
  });

  it('names the cause of each refusal', async () => {
    for (const [pod, name, code, words] of [
      [aPod(), 'confirmPolicy', 'invalid', 'stamp: '],
      [aPod(), 'thaw', 'unsupported', 'no such call'],
      [aPod('other'), 'confirmPolicy', 'notFound', 'pod other is not a sandbox on this node'],
      [aPod('uid', 'bare'), 'confirmPolicy', 'unreachable', 'No node agent runs on node bare'],
    ]) {
      const error = await rejection(agents.call(pod, name, {}));
      expect(error).to.include({ code }).and.have.property('message').that.includes(words);
    }
  });

  it('refuses a caller with no key, or with another', async () => {
    const anyone = new Agent({ connect: { rejectUnauthorized: false } });
    const reply = await anyone.request({
      origin,
      method: 'POST',
      path: '/v1/pods/uid/main/freeze',
    });
    expect(await reply.body.json()).to.include({ code: 'unauthorized' });
    const stranger = await clientWith(new Keyring({ v1: Buffer.alloc(32, 2) }));
    expect(await rejection(stranger.call(aPod(), 'freeze', {}))).to.include({
      code: 'unauthorized',
    });
  });

  it('refuses a withdrawn key on a connection that is already open', async () => {
    await agents.call(aPod(), 'confirmPolicy', { stamp: '' });
    trusted = [];
    expect(await rejection(agents.call(aPod(), 'freeze', {}))).to.include({ code: 'unauthorized' });
  });

  it('waits for an agent that restarts, also in the middle of a call, if the caller asks', async () => {
    const control = { trustedKeys: () => trusted, volumeOf };
    const old = await serveControl(
      { host: '127.0.0.1', port: 0 },
      { ...control, verbs: { confirmPolicy: async () => old.close().closeAllConnections() } },
    );
    // Where each attempt finds the agent: as it stops, nowhere, not listening, and back.
    const stopping = `https://127.0.0.1:${old.address().port}`;
    const origins = [stopping, undefined, stopping, origin];
    const patient = await NodeAgents.at(testKeyring, () => origins.shift());
    const { body } = await patient.call(
      aPod(),
      'confirmPolicy',
      { stamp: 'hi' },
      { waitMs: 60_000 },
    );
    expect(body).to.eql({ stamp: 'hi' });
  });

  it("ends that wait at a refusal, at its limit and at the caller's signal", async () => {
    const failure = (pod, options) => rejection(agents.call(pod, 'confirmPolicy', {}, options));
    const bare = aPod('uid', 'bare');
    const waitMs = 600_000;
    expect(await failure(aPod(), { waitMs })).to.include({ code: 'invalid' });
    expect((await failure(bare, { waitMs: 100 })).message).to.include('No node agent runs');
    const signal = AbortSignal.timeout(50);
    expect(await failure(bare, { waitMs, signal })).to.equal(signal.reason);
  });

  it('tells a verb when its caller gives up', async () => {
    const { message } = await rejection(agents.call(aPod(), 'freeze', {}, { timeoutMs: 500 }));
    expect(message).to.include('did not answer: 500 ms passed');
    await until(() => hangUps.length === 1);
  });
});
