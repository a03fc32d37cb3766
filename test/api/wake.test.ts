import { once } from 'node:events';
import http from 'node:http';
import http2 from 'node:http2';
import { text } from 'node:stream/consumers';
import { expect } from 'chai';
import { WebSocket, WebSocketServer } from 'ws';
import { ANNOTATION } from '../../crds/labels.ts';
import { PORTS } from '../../crds/ports.ts';
import { evacuationPatch } from '../../services/controller/sandbox/disruption.ts';
import { SANDBOXES } from '../../services/domain/kinds.ts';
import { idOf } from '../../services/domain/sandbox/id.ts';
import { conditionOf } from '../../services/platform/kube/conditions.ts';
import { keyOf } from '../../services/platform/kube/resources.ts';
import { ONLOOKER_HEADER } from '../../services/protocol/runtime/inspection.ts';
import { edit, kube } from '../support/cluster.ts';
import { hasEvent, podFor, reaches, ready, templateOf, when } from '../support/sandboxes.ts';
import { together } from '../support/together.ts';
import { rejection, until } from '../support/until.ts';
import { temporaryGateways } from './gateways.ts';
import { simulatedRuntimes } from './runtimes.ts';
import { agent } from './simulated-agent.ts';
import { newSystem } from './system.ts';

function echo() {
  const server = http.createServer(async (request, reply) => {
    if (request.url === '/endless') reply.write('started');
    else reply.end(await text(request));
  });
  new WebSocketServer({ server }).on('connection', (peer) =>
    peer.on('message', (data) => peer.send(data)),
  );
  return server;
}

const ON_TRAFFIC = { resume: { onIngressTraffic: { pauseTimeout: '1m' } } };
const current = (sandbox) => kube.get(SANDBOXES, keyOf(sandbox));

async function pause(sandbox) {
  await edit(SANDBOXES, sandbox, { spec: { paused: true } });
  return reaches(sandbox, 'SandboxPaused', 'StopPauseSucceed');
}

describe('gateways and sleeping sandboxes', () => {
  const place = simulatedRuntimes({ app: echo });
  const newGateway = temporaryGateways();
  let system;
  before(async () => (system = await newSystem()));

  async function create(name, spec) {
    const base = {
      template: templateOf(),
      runtimes: [{ name: 'agent-runtime' }],
      pauseStrategy: { type: 'Stop' },
    };
    const metadata = { namespace: place.namespace, name };
    const sandbox = await ready(
      await kube.create(SANDBOXES, { metadata, spec: { ...base, ...spec } }),
    );
    const { client, urlOf } = await newGateway(system);
    const [app, runtime] = [place.appPort, PORTS.sandbox.runtime].map((port) =>
      urlOf(idOf(sandbox), port),
    );
    return { sandbox, client, app, runtime };
  }

  together({
    async 'hold requests of every kind, and wake the sandbox once for them'() {
      const pauseTime = '2999-01-01T00:00:00Z';
      const { sandbox, app } = await create('woken', { autoPausePolicy: ON_TRAFFIC, pauseTime });
      const paused = await pause(sandbox);
      const body = 'x'.repeat(1_000_000);
      const session = http2.connect(app);
      const peer = new WebSocket(app).on('open', () => peer.send(body));
      const replies = await Promise.all([
        ...Array.from({ length: 10 }, async () =>
          (await fetch(app, { method: 'POST', body })).text(),
        ),
        text(session.request({ ':method': 'POST', ':path': new URL(app).pathname }).end(body)),
        once(peer, 'message').then(([data]) => `${data}`),
      ]);
      session.close();
      peer.close();
      expect(replies.map((reply) => reply === body)).to.not.include(false);
      const { metadata, spec } = await current(sandbox);
      // One write to resume, and one to count the timeout from when it ran.
      expect(metadata.generation).to.equal(paused.metadata.generation + 2);
      expect(Date.parse(spec.pauseTime) - Date.now()).to.be.within(240_000, 300_000);
    },

    async 'hold requests while a sandbox is moved, with no policy, and cut none before its freeze'() {
      const { sandbox, app } = await create('moved');
      const peer = new WebSocket(app);
      await once(peer, 'open');
      let freeze;
      agent.next(sandbox, 'freeze', () => new Promise((resolve) => (freeze = resolve)));
      await edit(SANDBOXES, sandbox, evacuationPatch(sandbox, await podFor(sandbox)));
      await until(() => !!freeze);
      peer.send('still open');
      expect(`${(await once(peer, 'message'))[0]}`).to.equal('still open');

      const cut = once(peer, 'close');
      freeze();
      await cut;
      expect(await (await fetch(app, { method: 'POST', body: 'held' })).text()).to.equal('held');
      const { spec, status } = await current(sandbox);
      expect([spec, status.phase, !!status.moved]).to.eql([sandbox.spec, 'Running', true]);
    },

    async 'wake a runtime only for its token, and never for an onlooker'() {
      const { sandbox, runtime } = await create('guarded', { autoPausePolicy: ON_TRAFFIC });
      await pause(sandbox);
      const statusOf = async (path, headers, method = 'GET') =>
        (await fetch(runtime + path, { method, headers })).status;
      const token = { 'x-access-token': sandbox.metadata.annotations[ANNOTATION.accessToken] };
      expect(await statusOf('/envs', { 'x-access-token': 'wrong' })).to.equal(403);
      expect(await statusOf('/health')).to.equal(403);
      expect(await statusOf('/control/use', token, 'POST')).to.equal(404);
      expect(
        await statusOf('/envs', { 'access-control-request-method': 'GET' }, 'OPTIONS'),
      ).to.equal(204);
      expect(await statusOf('/ports', { ...token, [ONLOOKER_HEADER]: 'true' })).to.equal(502);
      expect((await current(sandbox)).spec.paused).to.equal(true);
      expect(await statusOf('/envs', token)).to.equal(200);
    },

    async 'let a sandbox pause when idle while an onlooker reads its files'() {
      const autoPausePolicy = { ...ON_TRAFFIC, pause: { whenIdle: { after: '1s' } } };
      const { sandbox, runtime } = await create('watched', { autoPausePolicy });
      const token = sandbox.metadata.annotations[ANNOTATION.accessToken];
      const headers = { 'x-access-token': token, [ONLOOKER_HEADER]: 'true' };
      await until(async () => {
        // The pause may cut a request.
        await fetch(`${runtime}/files?path=/etc/passwd`, { headers })
          .then((reply) => reply.text())
          .catch(() => {});
        return (await current(sandbox)).spec.paused;
      });
      expect((await current(sandbox)).metadata.annotations).not.to.have.property(ANNOTATION.usedAt);
    },

    async 'cut streams at a pause, refuse without a policy, and serve at once after a resume'() {
      const { sandbox, client, app } = await create('manual');
      const resume = async () => ready(await edit(SANDBOXES, sandbox, { spec: { paused: false } }));
      const cut = rejection((await fetch(`${app}/endless`)).text());
      await pause(sandbox);
      await cut;
      expect(await (await fetch(app)).json()).to.include({
        code: 502,
        message: 'The sandbox was not found',
      });

      client.lagMs = 60_000;
      await resume();
      expect((await fetch(app)).status).to.equal(200);
      // This time the gateway has heard nothing, and knows only a pod that is gone.
      await pause(sandbox);
      await resume();
      expect((await fetch(app)).status).to.equal(200);
    },

    async 'keep a sandbox from its idle timeout for as long as a stream is open'() {
      const { sandbox, app } = await create('streaming');
      const stream = await fetch(`${app}/endless`);
      const { activity } = place.runtimes.get('streaming');
      const ask = activity.answerIdle.bind(activity);
      const answers = [];
      activity.answerIdle = (question) => (answers.push(ask(question)), answers.at(-1));
      await edit(SANDBOXES, sandbox, {
        spec: { autoPausePolicy: { pause: { whenIdle: { after: '1s' } } } },
      });
      await until(() => answers.length >= 2);
      expect(answers.slice(0, 2)).to.eql([{ idleMs: 0 }, { idleMs: 0 }]);
      await stream.body.cancel();
      await hasEvent(sandbox, 'AutoPaused');
    },

    async 'prevent an idle pause that has been decided but not yet written'() {
      const { sandbox, app } = await create('raced', {
        autoPausePolicy: { pause: { whenIdle: { after: '1h' } } },
      });
      const decided = await when(sandbox, (_, now) => conditionOf(now, 'ProbeValid'));
      const { resourceVersion } = decided.metadata;
      place.runtimes.get('raced').activity.answerIdle({ afterMs: 0, resourceVersion });
      expect((await fetch(app)).status).to.equal(200);
      const late = await rejection(kube.patch(SANDBOXES, decided, { spec: { paused: true } }));
      expect(late.status).to.equal(409);
    },
  });
});
