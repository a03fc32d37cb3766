import { expect } from 'chai';
import fc from 'fast-check';
import { BuildLog } from '../../../services/controller/builds/log.ts';
import {
  hasOwnCommand,
  whyStartsInEachSandbox,
} from '../../../services/controller/builds/memory.ts';
import { nextBuildAction } from '../../../services/controller/builds/reconcile.ts';
import { expiryTimes } from '../../../services/controller/builds/retention.ts';
import { likelySecretsOf } from '../../../services/controller/builds/secrets.ts';
import { cachedCount, cacheKeys } from '../../../services/controller/builds/step-cache.ts';
import {
  blueprintOfBuild,
  blueprintOfTemplate,
  buildSandboxRequest,
} from '../../../services/domain/builds/blueprints.ts';
import {
  parseTemplateName,
  poolNameOf,
  templateIdOf,
} from '../../../services/domain/builds/templates.ts';
import { BuildUploads } from '../../../services/domain/builds/uploads.ts';
import { signedHeaders } from '../../../services/manager/builds/ecr.ts';
import { imageFor } from '../../../services/manager/builds/images.ts';
import { presentLogPage, readRecipe } from '../../../services/manager/e2b/builds.ts';
import { IDLE_COMMAND } from '../../../services/protocol/runtime/build.ts';
import { BUILD_SETTINGS } from '../../support/builds.ts';
import { testKeyring } from '../../support/objects.ts';
import { rejection } from '../../support/until.ts';

const RUNS = { seed: 1, numRuns: 50 };
const run = (command, more = {}) => ({ type: 'RUN', args: [command], ...more });

const TEMPLATE_NAME = /^[a-z0-9]([a-z0-9_-]{0,61}[a-z0-9])?$/;
const TEMPLATE_TAG = /^[a-z0-9]([a-z0-9_.-]{0,61}[a-z0-9])?$/;

describe("a built template's name", () => {
  it("ignores case and the caller's own team, and no other", () => {
    expect(parseTemplateName('Ours/My_App:V1.2', 'ours')).to.eql({ name: 'my_app', tag: 'v1.2' });
    for (const text of ['theirs/app', 'a.b', 'a:', ':b', 'a:b:c', 'a,b=c', 'a'.repeat(64)]) {
      expect(parseTemplateName(text, 'ours'), text).to.equal(undefined);
    }
  });

  it('gives each tag a SandboxSet name of its own', () => {
    const names = new Map();
    const check = (name, tag) => {
      const id = templateIdOf(name);
      const pool = poolNameOf(id, tag);
      expect(templateIdOf(id)).to.equal(id);
      expect(pool).to.match(
        /^(?=.{1,63}$)[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*$/,
      );
      expect(names.get(pool) ?? [name, tag]).to.eql([name, tag]);
      names.set(pool, [name, tag]);
    };
    for (const name of ['a_b', 'a-b', 'a'.repeat(63)]) {
      for (const tag of ['default', 'c', 'c.d', 'c_d', 'c-d', 'c..d', 'c.-d']) check(name, tag);
    }
    fc.assert(
      fc.property(fc.stringMatching(TEMPLATE_NAME), fc.stringMatching(TEMPLATE_TAG), check),
      RUNS,
    );
  });
});

describe('a recipe', () => {
  it('is refused with the cause', () => {
    const copy = (...args) => ({ type: 'COPY', args, filesHash: 'a'.repeat(64) });
    for (const [body, cause] of [
      [{ steps: [{ type: 'EXPOSE', args: ['80'] }] }, 'must be COPY, RUN'],
      [{ steps: [{ type: 'ENV', args: ['A'] }] }, 'names and values'],
      [{ steps: [copy('a', 'b', '', 'u+x')] }, 'octal'],
      [{ steps: [{ ...copy('a', 'b'), filesHash: '../other' }] }, 'must be a hash'],
      [{ steps: [run('x'.repeat(110_000))] }, 'at most 100 KiB'],
      [{ steps: Array(201).fill(run('true')) }, '200'],
      [{ fromImage: 'a', fromTemplate: 'b' }, 'excludes'],
      [{ fromImageRegistry: { type: 'aws', awsRegion: 'a.test/' } }, 'must be a region'],
      [{ hugePages: true }, 'does not support hugePages'],
    ]) {
      expect(() => readRecipe(body)).to.throw(cause);
    }
  });

  it("logs in to Google's registries with the service account's key", () => {
    const fromImageRegistry = { type: 'gcp', serviceAccountJson: '\ufeff{}\r\n' };
    expect(readRecipe({ fromImage: 'a', fromImageRegistry }).from.login).to.eql({
      username: '_json_key',
      password: '{}',
    });
  });
});

describe('the cache of steps', () => {
  const first = { steps: [run('a'), run('b'), run('c')], startCmd: 'go', force: false };
  const known = cacheKeys('root', first, {});
  const hits = (change, root = 'root', size = {}) => {
    const recipe = { ...first, ...change };
    return cachedCount(recipe, cacheKeys(root, recipe, size), (key) => known.includes(key));
  };

  it('answers up to the first thing that has changed, or is forced', () => {
    expect(hits({})).to.equal(4);
    expect([hits({ startCmd: 'other' }), hits({}, 'root', { memoryMB: 128 })]).to.eql([3, 3]);
    expect(hits({ steps: [run('a'), run('other'), run('c')] })).to.equal(1);
    expect(hits({ steps: [run('a'), run('b', { filesHash: 'f' })] })).to.equal(1);
    expect(hits({ steps: [run('a'), run('b', { force: true }), run('c')] })).to.equal(1);
    expect([hits({ force: true }), hits({}, 'another team')]).to.eql([0, 0]);
  });

  it('has the forced steps that the same build saved before a restart, and no others', () => {
    const steps = [run('a'), run('b', { force: true }), run('c')];
    const keys = cacheKeys('root', { steps }, {});
    const resumed = (recipe, ...own) =>
      cachedCount(
        recipe,
        keys,
        () => true,
        (key) => own.includes(keys.indexOf(key)),
      );
    expect([resumed({ steps }), resumed({ steps }, 1), resumed({ steps }, 1, 2, 3)]).to.eql([
      1, 2, 4,
    ]);
    expect([resumed({ steps, force: true }), resumed({ steps, force: true }, 0)]).to.eql([0, 1]);
  });

  it("lets go of old steps and those beyond a team's share, but none that was just used", () => {
    const expired = (minutesAgo) => {
      const steps = minutesAgo.map((ago) => ({ ago }));
      const times = expiryTimes(steps, ({ ago }) => -ago, { keepMs: 60, extraMs: 10 });
      return [...times].filter(([, at]) => at <= 0).map(([{ ago }]) => ago);
    };
    expect(expired([61, 59])).to.eql([61]);
    expect(expired([11, ...Array(101).fill(1)])).to.eql([11]);
  });
});

describe('a build', () => {
  it("names itself in its sandbox's metadata and annotations", () => {
    const blueprint = { template: { spec: { containers: [{ name: 'main' }] } } };
    const plan = { owner: { id: 'key' }, base: { namespace: 'ours', blueprint } };
    const build = { id: 'b1', name: 'app', team: 'ours', size: {} };
    const { metadata, annotations } = buildSandboxRequest(build, plan, BUILD_SETTINGS, undefined);
    expect(metadata).to.eql({ build: 'b1', template: 'app' });
    expect(annotations).to.eql(metadata);
  });

  const plan = { parts: 1, deadlineMs: 9 };
  const after = (ms, status, more = {}) => nextBuildAction({ status, writtenAtMs: 0, ...more }, ms);

  it('with no plan is failed an hour after its request, or 30 s after a manager last wrote it', () => {
    expect(after(3_599_000, 'waiting')).to.eql({ action: 'wait', ms: 1000 });
    expect(after(3_600_000, 'waiting').message).to.include('not started');
    expect(after(29_000, 'building')).to.eql({ action: 'wait', ms: 1000 });
    expect(after(30_000, 'building').message).to.include('its manager has stopped');
  });

  it('with a plan is run however long nobody has written it, and is cleaned up once it has ended', () => {
    const check = (ms, end) => {
      expect(after(ms, 'building', { plan })).to.eql({ action: 'run', deadlineMs: 9 });
      expect([after(ms, end, { plan }).action, after(ms, end).action]).to.eql(['cleanUp', 'none']);
    };
    fc.assert(fc.property(fc.nat(), fc.constantFrom('ready', 'error'), check), RUNS);
  });
});

describe("a build's image", () => {
  it("is ours for E2B's base, and is otherwise pulled each time, without the operator's secrets", () => {
    expect(imageFor(BUILD_SETTINGS, 'e2bdev/base:latest')).to.equal(BUILD_SETTINGS.base);
    expect(imageFor(BUILD_SETTINGS, 'python:3')).to.eql({
      image: 'python:3',
      pullPolicy: 'Always',
      pullSecrets: [],
    });
    expect(imageFor(BUILD_SETTINGS, 'localhost/own').pullPolicy).to.equal('Never');
  });

  it('is refused unless it is listed, and named as a registry would', () => {
    for (const image of ['someone/python', 'registry.test/team/app2', 'docker.io.test/library/a']) {
      expect(() => imageFor(BUILD_SETTINGS, image)).to.throw('builds.images allows');
    }
    for (const image of ['sha256:ab', 'localhost/sandbar-state:ab', 'a b']) {
      expect(() => imageFor(BUILD_SETTINGS, image)).to.throw('is not the name of an image');
    }
  });
});

describe('a call to ECR', () => {
  it('has the signature that botocore gives it', async () => {
    const keys = {
      accessKeyId: 'AKIDEXAMPLE',
      secretAccessKey: 'open/sesame',
      region: 'eu-west-1',
    };
    expect(
      (await signedHeaders('ecr.test', keys, new Date('2030-01-02T03:04:05.678Z'))).authorization,
    ).to.equal(
      'AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/20300102/eu-west-1/ecr/aws4_request, SignedHeaders=content-type;host;x-amz-date;x-amz-target, Signature=f47c1a077ddffe8b182b58d3e53d1f6af7376d315f73a170fa1201fa43bb043c',
    );
  });
});

describe("a built template's pod", () => {
  const resources = { requests: { cpu: '2', memory: '64Mi' }, limits: { cpu: '4', memory: '1Gi' } };
  const built = blueprintOfTemplate(
    { template: { spec: { containers: [{ resources }] } } },
    { cpuCount: 1, minFreeDiskMb: 9 },
    'id',
  );

  it('has the size that was asked for, and otherwise that of its base', () => {
    expect(built.template.spec.containers[0].resources).to.eql({
      requests: { cpu: '1', memory: '64Mi', 'ephemeral-storage': '9Mi' },
      limits: { cpu: '1', memory: '1Gi' },
    });
  });

  it('runs no start command while another is built from it', () => {
    const envOf = ({ template }) => template.spec.containers[0].env.map(({ name }) => name);
    expect([envOf(built), envOf(blueprintOfBuild(built, {}))]).to.eql([['SANDBAR_BUILT'], []]);
  });
});

describe("a built template's processes", () => {
  const blueprint = (main = {}, pod = {}, rest = {}) => ({
    template: { spec: { containers: [{ name: 'main', ...main }], ...pod } },
    ...rest,
  });

  it("include its container's command, unless that only waits", () => {
    const commands = [IDLE_COMMAND, ['serve'], undefined];
    expect(commands.map((command) => hasOwnCommand(blueprint({ command })))).to.eql([
      false,
      true,
      true,
    ]);
  });

  it('are not saved where they could depend on something that is new in each pod', () => {
    const token = { name: 'token', projected: { sources: [{ serviceAccountToken: {} }] } };
    const address = { name: 'POD_IP', valueFrom: { fieldRef: { fieldPath: 'status.podIP' } } };
    for (const [named, given] of Object.entries({
      db: blueprint({}, { containers: [{ name: 'main' }, { name: 'db' }] }),
      proxy: blueprint({}, { initContainers: [{ name: 'proxy', restartPolicy: 'Always' }] }),
      data: blueprint({}, {}, { volumeClaimTemplates: [{ metadata: { name: 'data' } }] }),
      scratch: blueprint({}, { volumes: [{ name: 'scratch', ephemeral: {} }] }),
      token: blueprint({}, { volumes: [token] }),
      POD_IP: blueprint({ env: [address] }),
    })) {
      expect(whyStartsInEachSandbox(given)).to.include(named);
    }
    const plain = { initContainers: [{ name: 'once' }], volumes: [{ name: 'tmp', emptyDir: {} }] };
    expect(whyStartsInEachSandbox(blueprint({ env: [{ name: 'A' }] }, plain))).to.equal(undefined);
  });
});

describe("a build's log", () => {
  it('is paged by time in either direction, also where lines share a millisecond', () => {
    const levels = ['info', 'warn', 'info', 'error', 'info'];
    const log = levels.map((level, at) => ({
      atMs: at < 4 ? 1000 : 2000,
      level,
      message: `${at}`,
      step: '1',
    }));
    const lines = (page) => page.map(({ message }) => message).join('');
    const after = (page, ms) => Date.parse(page.at(-1).timestamp) + ms;
    const first = presentLogPage(log, { limit: '2' });
    expect([first, presentLogPage(log, { cursor: after(first, 1) })].map(lines)).to.eql([
      '01',
      '234',
    ]);
    const last = presentLogPage(log, { direction: 'backward', limit: '2' });
    const before = presentLogPage(log, { direction: 'backward', cursor: after(last, -1) });
    expect([last, before].map(lines)).to.eql(['43', '210']);
    expect(lines(presentLogPage(log, { level: 'warn' }))).to.equal('13');
  });

  const messages = ({ entries }) => entries.map(({ message }) => message);

  it('has the same lines, with no control codes, however the output is cut', () => {
    const bytes = Buffer.from('\x1b[31mré\x07d\x1b[0m\r\n\n10%\r20%\tdone\nlast');
    const check = (cut) => {
      const log = new BuildLog();
      const take = log.stream();
      for (const piece of [bytes.subarray(0, cut), bytes.subarray(cut), undefined]) take(piece);
      expect(messages(log)).to.eql(['réd', '10%', '20%\tdone', 'last']);
    };
    for (let cut = 0; cut < bytes.length; cut++) check(cut);
  });

  it('is bounded, and still has each step and the end of its output', () => {
    const log = new BuildLog();
    log.stream()(Buffer.from(`${'x'.repeat(5000)}\n`.repeat(300)));
    log.begin('2', 'next');
    log.stream()(Buffer.from('the cause\n'));
    expect(JSON.stringify(log.entries).length).to.be.below(460 * 1024);
    expect(messages(log).slice(-2).join()).to.match(/^The log is full.*,next$/);
    expect(log.tail).to.equal('the cause');

    const resumed = new BuildLog(log.entries);
    resumed.stream()(Buffer.from('more\n'));
    expect(resumed.entries).to.eql(log.entries);
  });

  it('only grows after a restart, and names again only the steps that run again', () => {
    const log = new BuildLog();
    log.begin('1', 'first');
    log.begin('2', 'second');
    const resumed = new BuildLog(log.entries);
    expect(resumed.step).to.equal('2');
    resumed.begin('1', 'first', true);
    resumed.begin('2', 'second');
    resumed.begin('3', 'third', true);
    expect(messages(resumed)).to.eql(['first', 'second', 'second', 'CACHED third']);
  });
});

describe('an upload', () => {
  const objects = new Map();
  const store = {
    write: async ({ namespace, id }, name, bytes) =>
      objects.set(`${namespace}/${id}/${name}`, bytes),
    read: async ({ namespace, id }, name) => objects.get(`${namespace}/${id}/${name}`),
    bytesIn: async (namespace) =>
      [...objects].reduce(
        (sum, [key, { length }]) => sum + (key.startsWith(namespace) ? length : 0),
        0,
      ),
  };
  const limits = { maxUploadBytes: 6 * 2 ** 20, maxUploadBytesPerTeam: 12 * 2 ** 20 };
  const uploads = new BuildUploads(store, testKeyring, limits);
  const archive = { team: 'ours', hash: 'ab' };
  const mebibytes = (count) => Array.from({ length: count }, (_, at) => Buffer.alloc(2 ** 20, at));
  async function readBack() {
    const parts = [];
    for await (const part of uploads.read(archive)) parts.push(part);
    return Buffer.concat(parts);
  }

  it('is allowed by its ticket alone, for an hour', () => {
    const ticket = uploads.ticketFor(archive, 0);
    expect(uploads.readTicket(ticket, 3_599_999)).to.eql(archive);
    expect(() => uploads.readTicket(ticket, 3_600_000)).to.throw('expired');
    expect(() => uploads.readTicket(ticket.replace('.', '.AAAA'), 0)).to.throw('not valid');
  });

  it("is its team's alone, outlives a later one that is too large, and is checked when read", async () => {
    await uploads.receive(archive, mebibytes(5));
    expect((await rejection(uploads.receive(archive, mebibytes(7)))).code).to.equal('tooLarge');
    expect((await readBack()).equals(Buffer.concat(mebibytes(5)))).to.equal(true);
    expect(await uploads.isFresh(archive, Date.now())).to.equal(true);
    expect(await uploads.isFresh(archive, Date.now() + 3_600_000)).to.equal(false);
    expect(await uploads.isFresh({ ...archive, team: 'theirs' }, Date.now())).to.equal(false);
    [...objects.values()][0][0]++;
    expect((await rejection(readBack())).message).to.include('damaged');
  });

  it('is refused once its team has too many, whether or not it says its size', async () => {
    const send = (team, hash, announced?) =>
      uploads.receive({ team, hash }, mebibytes(5), announced);
    await send('full', 'a');
    await send('full', 'b');
    for (const announced of [5 * 2 ** 20, undefined]) {
      const { code, message } = await rejection(send('full', 'c', announced));
      expect(code).to.equal('overQuota');
      expect(message).to.include('has 10Mi of uploads, and may have 12Mi');
    }
    expect(await uploads.usedBytes('full')).to.be.below(11 * 2 ** 20);
    await send('other', 'c');
  });
});

describe("the warning about a build's variables", () => {
  it('names those that look like secrets and are not emptied again', () => {
    const steps = [
      { type: 'ENV', args: ['NPM_TOKEN', 'a', 'api_key', 'b', 'TOKENIZERS_PARALLELISM', 'false'] },
      { type: 'RUN', args: ['DB_PASSWORD', 'root'] },
      { type: 'ENV', args: ['NPM_TOKEN', '', 'KIT', 'MY_SECRET'] },
    ] as const;
    expect(likelySecretsOf(steps)).to.eql(['api_key']);
  });
});
