// Each parser of ours, on damaged input. docs/development.md says how to make a long run.
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect } from 'chai';
import { z } from 'zod';
import { splitGates } from '../../infra/config/feature-gates.ts';
import { parseConfig } from '../../infra/config/index.ts';
import { ConfigError } from '../../infra/config/problems.ts';
import { translate } from '../../infra/helm/translate.ts';
import { parseCopyPaths } from '../../services/cli/commands/cp.ts';
import { readValues } from '../../services/cli/migrate/helm-values.ts';
import { parseSelector } from '../../services/cli/updates.ts';
import { parseTimeMs } from '../../services/controller/auto-pause/plan.ts';
import { cronPolicyFault, readSchedule } from '../../services/controller/autoscaler/schedule.ts';
import { checkpointExpiresAtMs } from '../../services/controller/checkpoint/save.ts';
import { parseTemplateName, templateIdOf } from '../../services/domain/builds/templates.ts';
import { formatAddress, parseRange } from '../../services/domain/network/ranges.ts';
import { compileCel, SAMPLES } from '../../services/domain/security-profile/expressions.ts';
import { compileGoTemplate } from '../../services/domain/security-profile/go-template/render.ts';
import { inField } from '../../services/domain/security-profile/invalid.ts';
import { plainPath } from '../../services/domain/security-profile/request.ts';
import { parseHostHeader } from '../../services/egress/http/exchange.ts';
import { EgressRefusal } from '../../services/egress/refusal.ts';
import { allowsMcp } from '../../services/egress/security-profiles/evaluate.ts';
import { detectProtocol } from '../../services/egress/tunnel/detect-protocol.ts';
import { GatewayRefusal } from '../../services/gateway/refusals.ts';
import { routeRequest, signedUrlOf } from '../../services/gateway/route/route.ts';
import { toEvent } from '../../services/interpreter/events.ts';
import { readRecipe } from '../../services/manager/e2b/builds.ts';
import { timeoutRule } from '../../services/manager/e2b/fields.ts';
import { CREATE_RULES, readNewSandbox } from '../../services/manager/e2b/new-sandbox.ts';
import { ListQuery } from '../../services/manager/e2b/sandboxes.ts';
import { decodeKey, encodeKey } from '../../services/manager/keys/api-key.ts';
import { parseDsn } from '../../services/manager/keys/mysql.ts';
import { credentialsFor } from '../../services/node-agent/commit/registry.ts';
import { certificatesIn } from '../../services/node-agent/runtime-volume/ca-bundles.ts';
import { parseDurationMs } from '../../services/platform/duration.ts';
import { DomainError } from '../../services/platform/errors.ts';
import { headerPairs } from '../../services/platform/http/headers.ts';
import { parseImageReference } from '../../services/platform/image-reference.ts';
import { checkSelector } from '../../services/platform/kube/labels.ts';
import { parseQuantity } from '../../services/platform/kube/quantity.ts';
import { compileRegex } from '../../services/platform/regex.ts';
import { fileSignature, isSignedWith } from '../../services/protocol/runtime/signed-url.ts';
import { parseGroup, parsePasswd } from '../../services/runtime/accounts.ts';
import { expandVariables } from '../../services/runtime/builder/steps.ts';
import { parseInit } from '../../services/runtime/claim.ts';
import { RuntimeError } from '../../services/runtime/errors.ts';
import { acceptedEncodings } from '../../services/runtime/files/download.ts';
import { metadataFromHeaders } from '../../services/runtime/files/metadata.ts';
import { extensions } from '../support/api.ts';
import { fuzz, type Parser } from '../support/fuzz.ts';
import { NOW, testKeyring } from '../support/objects.ts';

const KiB = 1024;
const WIRE = [DomainError, z.ZodError];
const DIGEST = `sha256:${'a'.repeat(64)}`;

const SIGNED = { path: 'a', username: 'user', operation: 'read', expiration: '99' } as const;
const SIGNATURE = encodeURIComponent(fileSignature(SIGNED, 'token'));
const SIGNED_URL = `/files?path=a&username=user&signature_expiration=99&signature=${SIGNATURE}`;
const SEALED = testKeyring.current.seal('secret', 'here');

const sized = (width: number, body: string) =>
  body.length
    .toString(16)
    .padStart(2 * width, '0')
    .replace(/../g, (hex) => String.fromCharCode(parseInt(hex, 16))) + body;
const EXTENSIONS = `\0\0${sized(2, sized(2, `\0${sized(2, 'a.test')}`))}\0\x10${sized(2, sized(2, sized(1, 'h2')))}`;
const HELLO = `\x16\x03\x01${sized(2, `\x01${sized(3, `${'r'.repeat(34)}\0${sized(2, 'cc')}\x01\0${sized(2, EXTENSIONS)}`)}`)}`;

const createWith = (body) => readNewSandbox(body, CREATE_RULES.v2, timeoutRule(3600), NOW);
const createWithKey = (key: string) => (text: string) =>
  createWith({ templateID: 'a', metadata: extensions({ [key]: text }) });

const RULES = [
  {
    name: 'r',
    match: [{ domains: ['*.a.test'], paths: [{ type: 'Regex', value: '^/a+$' }], ports: [443] }],
    actions: { block: { statusCode: 403, body: 'no' } },
  },
];

const VALUES = {
  replicaCount: 2,
  image: { repository: 'a/b', tag: 'v1', pullPolicy: 'Always' },
  imagePullSecrets: [{ name: 'a' }],
  resources: { limits: { cpu: 1 }, requests: { memory: '1Gi' } },
  affinity: { podAntiAffinity: { a: 'b' } },
  e2b: { domain: 'a.test', adminApiKey: 'key', maxTimeout: 60 },
  ingress: { className: 'nginx' },
  gateway: { envoy: { logLevel: 'warning', streamIdleTimeout: '600s' } },
};

let folder: string;

const PARSERS: Record<string, Parser> = {
  "a request's route": {
    samples: [
      '/a\nhost\n80-abc-client.a.test',
      '/kruise/abc/80/a?b\nhost\na.test',
      '/kruise/abc/80/\ne2b-sandbox-id\nabc\ne2b-sandbox-port\n80',
      `${SIGNED_URL}\nhost\na.test`,
    ],
    maxLength: 64 * KiB,
    parse(text) {
      const [path, ...headers] = text.split('\n');
      return routeRequest({
        method: 'GET',
        path,
        headers: headerPairs(headers.slice(0, headers.length & ~1)),
      });
    },
    refusals: [GatewayRefusal],
    holds({ to, name, port, path }) {
      if (to === 'manager') return;
      expect(port).to.be.within(1, 65_535);
      expect(path[0]).to.equal('/');
      for (const id of name.ids ?? []) expect(id).to.match(/^[a-z0-9][a-z0-9.-]*$/);
    },
  },
  'a signed URL': {
    samples: [SIGNED_URL],
    maxLength: 64 * KiB,
    parse(path) {
      const url = signedUrlOf({ method: 'GET', path, headers: [] });
      return url && isSignedWith(url, 'token') ? url : undefined;
    },
    holds: (url) => expect(url).to.include(SIGNED),
  },
  "a connection's first bytes": {
    samples: [HELLO, 'GET http://a/ HTTP/1.1\r\n', 'PRI * HTTP/2.0', 'SSH-2.0-a\r\n'],
    maxLength: 64 * KiB,
    parse: (text) => detectProtocol(Buffer.from(text, 'latin1')),
    holds: ({ hello }, text) =>
      expect(Buffer.from(text, 'latin1').toString('latin1')).to.include(hello?.serverName ?? ''),
  },
  'a Host header': {
    samples: ['A.test.:80', '[2001:db8::1]:443', '[::ffff:192.0.2.1]', '192.0.2.1'],
    maxLength: 16 * KiB,
    parse: parseHostHeader,
    refusals: [EgressRefusal],
    holds: (host) =>
      expect(parseHostHeader(host.includes(':') ? `[${host}]` : host)).to.equal(host),
  },
  "a request's path": {
    samples: ['//a/%61\\b/%2e%2E/c'],
    maxLength: 16 * KiB,
    parse: plainPath,
    holds: (path) => expect(path).not.to.match(/\\|\/\//),
  },
  'an MCP call': {
    samples: ['{"id":1,"method":"tools/call","params":{"name":"good","arguments":{"a":["\\n"]}}}'],
    maxLength: 64 * KiB,
    parse(text) {
      const rules = [{ method: 'tools/call', toolNames: ['good'], action: 'allow' }];
      const headers = new Map([['mcp-protocol-version', '2025-06-18']]);
      const body = { bytes: Buffer.from(text), isWhole: true };
      return (text && allowsMcp({ defaultAction: 'deny', rules }, { headers }, body)) || undefined;
    },
    holds(_, text) {
      const message = JSON.parse(text);
      if (message?.method === 'tools/call') expect(message.params.name).to.equal('good');
    },
  },
  'a range of addresses': {
    samples: ['10.1.2.3/8', '2001:db8::1/64', '::ffff:1.2.3.4/120', '::'],
    maxLength: 16 * KiB,
    parse: parseRange,
    holds({ family, first, last }) {
      expect(first <= last).to.equal(true);
      expect(parseRange(formatAddress(family, first))).to.include({ family, first });
    },
  },
  'a duration': {
    samples: ['1h30m', '.5s100µs', '0'],
    maxLength: 32 * KiB,
    known: [`${'9'.repeat(400)}s`],
    parse: parseDurationMs,
    holds: (ms) => expect(ms).to.be.at.least(0).and.below(Infinity),
  },
  "a Checkpoint's lifetime": {
    samples: ['30d12h'],
    maxLength: 64,
    parse: (ttlAfterFinished) =>
      checkpointExpiresAtMs({
        spec: { ttlAfterFinished },
        status: { completionTime: '2030-01-01' },
      }),
    holds: (ms) => expect(ms).to.be.at.least(NOW),
  },
  'a time from a probe': {
    samples: ['1893456000', '2030-01-01T00:00:00.5+01:00'],
    maxLength: 4 * KiB,
    parse: (text) => parseTimeMs(text, text.includes('T') ? 'datetime' : 'unix'),
    holds: (ms) => expect(new Date(ms).toISOString()).to.match(/^\d{4}-/),
  },
  'a cron schedule': {
    samples: ['0 8 * * 1-5', '5/15 0,12 1-7 JAN-JUN mon', '0 0 29 2 *'],
    maxLength: 256,
    parse(schedule) {
      const policy = { name: 'a', schedule };
      return cronPolicyFault(policy) ? undefined : readSchedule([policy], [], NOW).applied[0];
    },
    holds: ({ nextScheduleTime }) => expect(Date.parse(nextScheduleTime)).to.be.above(NOW),
  },
  'a quantity': {
    samples: ['500m', '1.5Gi', '1e3'],
    maxLength: 32 * KiB,
    known: ['1e999'],
    parse: parseQuantity,
    holds: (amount) => expect(parseQuantity(amount)).to.equal(amount + 0),
  },
  'a selector on the command line': {
    samples: ['a=b,c!=d', 'a.test/e in (f, g),!h', 'i notin (j)'],
    maxLength: 4 * KiB,
    parse: parseSelector,
    refusals: [Error],
  },
  'a selector in an object': {
    samples: ['a.b-c.test/d_e'],
    maxLength: 64 * KiB,
    parse: (key) => checkSelector({ matchLabels: { [key]: 'a' } }) ?? key,
    refusals: [DomainError],
    holds: (key) => expect(key).to.match(/^([a-z0-9.-]{1,253}\/)?[\w.-]{1,63}$/),
  },
  "an image's name": {
    samples: ['python', `a.test:5000/b__c/d-e:v1@${DIGEST}`, '[::1]:80/a', 'localhost/a:b'],
    maxLength: 4 * KiB,
    parse: parseImageReference,
    holds(reference) {
      const { registry, repository, tag, digest } = reference;
      const text = `${registry}/${repository}${tag ? `:${tag}` : ''}${digest ? `@${digest}` : ''}`;
      if (text.length <= 512) expect(parseImageReference(text)).to.eql(reference);
    },
  },
  "a registry's credentials": {
    samples: ['{"auths":{"https://a.test/v2/":{"username":"u","password":"hunter2"}}}'],
    maxLength: 64 * KiB,
    parse: (text) => credentialsFor(text, { registry: 'a.test', repository: 'b' }),
    refusals: [Error],
  },
  'a bundle of certificates': {
    samples: ['-----BEGIN CERTIFICATE-----\r\nYWJj \nZGVm\n-----END CERTIFICATE-----\n'],
    maxLength: 64 * KiB,
    known: [`-----BEGIN CERTIFICATE-----a${' '.repeat(60_000)}a-----END CERTIFICATE-----`],
    parse: certificatesIn,
    holds: (all) => expect(certificatesIn(all.join('\n'))).to.eql(all),
  },
  'a sealed value': {
    samples: [SEALED],
    known: ['YWJj'],
    maxLength: 4 * KiB,
    parse: (text) => testKeyring.current.open(text, 'here'),
    refusals: [Error],
    holds: (text) => expect(text).to.equal('secret'),
  },
  'an API key': {
    samples: [encodeKey('a key')],
    maxLength: 16 * KiB,
    parse: decodeKey,
    holds: (raw, given) => expect([raw, encodeKey(raw)]).to.include(given),
  },
  'a MySQL DSN': {
    samples: ['u:p@ss/w@tcp(a.test:3306)/db?tls=true', 'u@tcp([::1])/db'],
    maxLength: 4 * KiB,
    parse: parseDsn,
    refusals: [Error],
    holds: ({ port }) => expect(port).to.be.within(0, 65_535),
  },
  "a list's query and page token": {
    samples: [
      'metadata=a%3Db%2526&state=running,paused&limit=5&nextToken=1893456000000_abc&template=a&startedAfter=2030-01-01T00:00:00Z',
    ],
    maxLength: 16 * KiB,
    parse: (text) => ListQuery.parse(Object.fromEntries(new URLSearchParams(text))),
    refusals: WIRE,
    holds: ({ nextToken = [0], startedAfter = 0 }) =>
      expect([nextToken[0], startedAfter].every(Number.isSafeInteger)).to.equal(true),
  },
  "a template's name": {
    samples: ['team/My_name:v1.2'],
    maxLength: 16 * KiB,
    parse: (text) => parseTemplateName(text, 'team'),
    holds: ({ name }) =>
      expect(templateIdOf(name)).to.match(/^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/),
  },
  'a create request': {
    samples: [
      {
        templateID: 'a',
        timeout: 60,
        envVars: { A: 'b' },
        autoPause: true,
        network: {
          allowOut: ['*.a.test', '10.0.0.0/8'],
          denyOut: ['0.0.0.0/0'],
          rules: { 'b.a.test': [{ transform: { headers: { a: 'x ${e2b.secrets.b}' } } }] },
          maskRequestHost: 'a:${PORT}',
        },
        volumeMounts: [{ name: 'a', path: '/a/b' }],
      },
      {
        templateID: 'a',
        metadata: {
          'a.test/b': 'c',
          'label:a': 'b',
          'sandbar.dev/idle-timeout': '1m30s',
          ...extensions({ image: 'a/b:c', 'cpu-limit': '500m', 'claim-timeout-seconds': '5' }),
          ...extensions({ 'csi-volume-name': 'a', 'csi-mount-point': '/a', 'csi-subpath': 'b/c' }),
        },
      },
    ],
    maxLength: 64 * KiB,
    parse: createWith,
    refusals: WIRE,
    holds: ({ timeoutMs = 0 }) => expect(timeoutMs).to.be.within(0, 3_600_000),
  },
  "a caller's mounts": {
    samples: ['[{"pvName":"a","mountPath":"/a/b","subPath":"c","readOnly":true}]'],
    maxLength: 30 * KiB,
    parse: createWithKey('csi-volume-config'),
    refusals: WIRE,
  },
  "a caller's security rules": {
    samples: [RULES],
    maxLength: 30 * KiB,
    parse: (rules) => createWithKey('security-rules')(JSON.stringify(rules)),
    refusals: WIRE,
  },
  "a build's recipe": {
    samples: [
      {
        fromImage: 'a.test/b',
        startCmd: 'a',
        readyCmd: 'b',
        fromImageRegistry: { type: 'registry', username: 'a', password: 'b' },
        steps: [
          { type: 'ENV', args: ['A', 'b'] },
          { type: 'COPY', args: ['a', '/b', 'user', '0755'], filesHash: 'a'.repeat(64) },
        ],
      },
    ],
    maxLength: 64 * KiB,
    parse: readRecipe,
    refusals: WIRE,
  },
  "a build's variables": {
    samples: ['$A/${B:-${A}b}${A:+c}'],
    maxLength: 100 * KiB,
    parse: (text) => expandVariables(text, { A: 'a' }),
  },
  'a Go template': {
    samples: [
      '{{- if eq (len (.Pod.Name)) 1 -}} a {{ else if true }}{{ "b\\n" | len }}{{ end }}',
      '{{/* a */}}{{ with $a := `b` }}{{ $a }}{{ end }}',
    ],
    known: [`{{${'('.repeat(8000)}}}`],
    maxLength: 8 * KiB,
    parse: (text) => inField('a', () => compileGoTemplate(text, SAMPLES.audit)),
    refusals: [DomainError],
  },
  'a CEL expression': {
    samples: ['!(request.path.matches("^/a") && [1, 2].all(n, n > -1)) || has(pod.labels.a)'],
    maxLength: KiB,
    parse: (text) => inField('a', () => compileCel(text, 'request')),
    refusals: [DomainError],
  },
  'a regular expression': {
    samples: ['(?i)^(a|b{2,5})+[c-f]\\pL?$', '((a{9}){9})'],
    maxLength: KiB,
    parse: (text) => inField('a', () => compileRegex(text)).test(`${'a'.repeat(200)}!`),
    refusals: [DomainError],
  },
  "the runtime's /init": {
    samples: ['{"accessToken":"a","envVars":{"A":"b"},"defaultUser":"u","volumeMounts":[]}'],
    maxLength: 64 * KiB,
    parse: (text) => parseInit(Buffer.from(text)),
    refusals: [RuntimeError],
  },
  "a file's headers": {
    samples: ['x-metadata-a\ngzip;q=0.5, *;q=0'],
    maxLength: 64 * KiB,
    parse(text) {
      const [name, value = ''] = text.split('\n');
      return [acceptedEncodings(value), metadataFromHeaders({ [name]: value })];
    },
    refusals: [RuntimeError],
  },
  "a sandbox's accounts and sockets": {
    samples: ['a:x:1000:1000:A:/a:/bin/sh\nb:x:27:a,c\n'],
    maxLength: 64 * KiB,
    parse: (text) => [...parsePasswd(text), ...parseGroup(text)],
    holds: (all) => all.forEach(({ uid, gid }) => expect(uid ?? gid).to.be.within(0, 2 ** 32 - 2)),
  },
  "a kernel's message": {
    samples: [
      'execute_result\n{"data":{"text/plain":"\'a\'","application/json":{"a":[1.0]}}}',
      'error\n{"ename":"A","evalue":"b","traceback":["\\u001b[0;31mc\\u001b]8;;d\\u0007"]}',
    ],
    maxLength: 64 * KiB,
    parse(text) {
      const [type, content = ''] = text.split('\n');
      return JSON.stringify(toEvent({ type, content: Buffer.from(content) }, new Date(NOW)));
    },
  },
  "cp's paths": {
    samples: ['abc.d:/a/b'],
    maxLength: 4 * KiB,
    parse: (text) => parseCopyPaths(text, './a:b'),
    refusals: [Error],
  },
  'feature gates': { samples: ['A=true, B=0'], maxLength: 4 * KiB, parse: splitGates },
  'a config': {
    samples: [
      {
        domain: 'a.test:80',
        preset: 'eks',
        featureGates: 'Commit=true',
        ingress: { className: 'nginx' },
        image: { registry: 'a.test/b' },
        pools: [{ name: 'a', image: 'a/b:c', replicas: 1, resources: { limits: { cpu: 1 } } }],
        isolation: { allowTo: ['10.0.0.0/8'], limits: { disk: '1Gi' } },
        state: { maxSize: '1Gi' },
        tokens: { rotateEvery: '720h' },
      },
    ],
    maxLength: 4 * KiB,
    parse: parseConfig,
    refusals: [ConfigError],
  },
  "a file of Helm's values": {
    samples: ['USER-SUPPLIED VALUES:\na: &b [1, {c: off}]\nd:\n  - *b\n  - |\n    e\n'],
    // The library takes seconds over a thousand open brackets, in the operator's own file.
    maxLength: 256,
    parse(text) {
      writeFileSync(join(folder, 'values.yaml'), text);
      return readValues(join(folder, 'values.yaml'));
    },
    refusals: [Error],
  },
  "Helm's values": {
    samples: [VALUES],
    maxLength: 4 * KiB,
    parse: (values) => translate({ controller: values, manager: values }, {}),
    refusals: [Error],
  },
};

describe('damaged input is read or cleanly refused, and soon', function () {
  this.timeout(0).slow(Infinity);
  before(() => (folder = mkdtempSync(join(tmpdir(), 'sandbar-fuzz-'))));
  after(() => rmSync(folder, { recursive: true }));

  for (const [name, parser] of Object.entries(PARSERS)) it(name, () => fuzz(parser));
});
