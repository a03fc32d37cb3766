import { X509Certificate } from 'node:crypto';
import { expect } from 'chai';
import { ANNOTATION, LABEL, SANDBOX_PODS } from '../../crds/labels.ts';
import { SESSION_SECRET } from '../../crds/console.ts';
import { MUTUAL_TLS_CERTIFICATES, NAMES, SERVER_CERTIFICATES } from '../../crds/names.ts';
import { ensureKeys, refuseLostMasterKey } from '../../services/controller/keys/bootstrap.ts';
import {
  keepRenewing,
  refuseLostCa,
  renewMutualTls,
  renewServerCertificates,
} from '../../services/controller/keys/certificates.ts';
import { CHECKPOINTS } from '../../services/domain/kinds.ts';
import { readServerCa } from '../../services/domain/server-ca.ts';
import { issueCa } from '../../services/platform/crypto/certificates.ts';
import { Keyring } from '../../services/platform/crypto/keyring.ts';
import { DAY_MS } from '../../services/platform/duration.ts';
import { ignoring } from '../../services/platform/kube/errors.ts';
import { CONFIG_MAPS, PODS, SECRETS } from '../../services/platform/kube/resources.ts';
import { publicKeyOf } from '../../services/protocol/agent/identity.ts';
import { createNamespace, kube } from '../support/cluster.ts';
import { when } from '../support/sandboxes.ts';
import { rejection, until } from '../support/until.ts';

describe('a generated Secret that is missing', () => {
  let namespace, snapshot;
  before(async () => {
    namespace = await createNamespace();
    const labels = { [LABEL.snapshot]: 'kept', [LABEL.owner]: 'a-teams-key' };
    snapshot = await kube.create(CHECKPOINTS, {
      metadata: {
        namespace,
        name: 'kept',
        labels,
        annotations: { [ANNOTATION.snapshot]: '{"keyVersion":1}' },
      },
      spec: { sandboxName: 'source' },
    });
  });
  after(() => kube.delete(CHECKPOINTS, snapshot, { evenIfChanged: true }));

  const ensure = (wanted) =>
    ensureKeys(kube, namespace, { empty: [], ...wanted }, new AbortController().signal);

  for (const [name, wanted] of [
    [NAMES.keysSecret, { masterKey: true }],
    [NAMES.keyStore, { empty: [NAMES.keyStore] }],
  ]) {
    it(`is not made anew while an object needs the old ${name}, and is taken once it is back`, async () => {
      const { message } = await rejection(ensure(wanted));
      expect(message).to.include(`${name} is missing, and a new one would strand`);
      expect(await kube.get(SECRETS, `${namespace}/${name}`)).to.equal(undefined);
      await kube.create(SECRETS, { metadata: { namespace, name } });
      await ensure(wanted);
    });
  }

  it('is also refused when only one master key in it is gone or replaced, if that one is in use', async () => {
    const [v1, v2, other] = [1, 2, 3].map((fill) => Buffer.alloc(32, fill));
    const { all } = new Keyring({ v1, v2 });
    const data = Object.fromEntries(
      all.map(({ version, controlKey }) => [`v${version}`, publicKeyOf(controlKey)]),
    );
    await kube.create(CONFIG_MAPS, { metadata: { namespace, name: NAMES.controlKeys }, data });
    const check = (keys) =>
      refuseLostMasterKey(kube, namespace, new Keyring(keys), new AbortController().signal);
    for (const keys of [{ v2 }, { v1: other, v2 }]) {
      expect((await rejection(check(keys))).message).to.include('master key v1 is missing');
    }
    await check({ v1, v3: other });

    const machine = { kernel: '', cpuModel: '', cpuFeatures: '' };
    const files = { id: 'id', digest: '', bytes: 1, savedAt: '2030-01-01T00:00:00Z', image: '' };
    const savedState = { ...files, memory: { bytes: 1, machine, keyVersion: 2 } };
    await when(snapshot, ({ completionTime }) => completionTime, CHECKPOINTS);
    await until(async () => {
      const now = await kube.get(CHECKPOINTS, `${namespace}/kept`);
      return kube.setStatus(CHECKPOINTS, now, { ...now.status, savedState }).catch(ignoring(409));
    });
    expect((await rejection(check({ v1 }))).message).to.include('master key v2 is missing');
  });

  it('is made where its loss strands nothing', async () => {
    await ensure({
      storeKeys: true,
      sessionSecret: true,
      adminKeyEntry: 'apiKey',
      empty: [NAMES.tokenKeysSecret],
    });
    const { items } = await kube.list(SECRETS, { namespace });
    expect(items.map(({ metadata }) => metadata.name)).to.include.members([
      NAMES.storeSecret,
      SESSION_SECRET.name,
      NAMES.adminKeySecret,
      NAMES.tokenKeysSecret,
    ]);
  });
});

describe('the generated certificates', () => {
  let namespace;
  beforeEach(async () => (namespace = await createNamespace()));
  const renew = (days = 0, options?) =>
    renewMutualTls(kube, namespace, Date.now() + days * DAY_MS, options);
  const verifies = (cert, ca) =>
    new X509Certificate(cert).verify(new X509Certificate(ca).publicKey);

  it('are one set, however many replicas make them at once', async () => {
    const running = new AbortController();
    const made = [];
    const replica = () => keepRenewing(async () => void made.push(await renew()), running.signal);
    await Promise.all([replica(), replica(), replica()]).finally(() => running.abort());
    const own = await renew();
    expect(made).to.eql([own, own, own]);
    expect([verifies(own.cert, own.ca), verifies(own.cert, own.runtimeCa)]).to.eql([true, false]);
  });

  it('are renewed before they end, under CAs that running sandboxes still trust', async () => {
    const first = await renew();
    expect(await renew(59)).to.eql(first);
    const second = await renew(61);
    expect(second).to.include({ ca: first.ca }).and.not.include({ key: first.key });

    const late = await renew(7 * 365);
    expect(late).to.not.include({ ca: first.ca }).and.not.include({ runtimeCa: first.runtimeCa });
    expect(verifies(late.cert, first.ca)).to.equal(true);
    expect(verifies(first.runtimeCa, late.runtimeCa)).to.equal(true);
  });

  it("leave the operator's own alone where those are allowed, and replace them elsewhere", async () => {
    const first = await renew();
    const key = `${namespace}/${MUTUAL_TLS_CERTIFICATES.controller.secret}`;
    const theirs = await issueCa('theirs');
    const stringData = { 'tls.key': theirs.key, 'tls.crt': theirs.cert };
    await kube.patch(SECRETS, await kube.get(SECRETS, key), { stringData });
    expect(await renew(0, { keepOthers: true })).to.include(theirs);
    expect(verifies((await renew()).cert, first.ca)).to.equal(true);
  });

  it('get no new CA while a pod runs that trusts the lost one, unless the operator asks', async () => {
    const first = await renew();
    const labels = Object.fromEntries(
      SANDBOX_PODS.split(',').map((term) => [term.split('=')[0], term.split('=')[1] ?? 'trusting']),
    );
    const pod = await kube.create(PODS, {
      metadata: {
        namespace,
        name: 'trusting',
        labels,
        annotations: { [ANNOTATION.mutualTls]: 'true' },
      },
      spec: { containers: [{ name: 'main', image: 'any' }] },
    });
    const secret = (name) => kube.get(SECRETS, `${namespace}/${name}`);
    try {
      await until(
        async () => (await kube.get(PODS, `${namespace}/trusting`)).status.phase === 'Running',
      );
      for (const name of [NAMES.runtimeCa, NAMES.servicesCa]) {
        await kube.delete(SECRETS, await secret(name));
        const { message } = await rejection(refuseLostCa(kube, namespace, { keepOthers: true }));
        expect(message).to.include(`${name} is missing, and a new CA would cut off`);
        await kube.create(SECRETS, { metadata: { namespace, name } });
        await refuseLostCa(kube, namespace);
      }
      const anew = await renew(0, { keepOthers: true });
      expect([verifies(anew.cert, anew.ca), verifies(anew.cert, first.ca)]).to.eql([true, false]);

      // Certificates that the operator brought need no CA of ours.
      await kube.delete(SECRETS, await secret(NAMES.servicesCa));
      const stringData = { 'tls.crt': (await issueCa('theirs')).cert };
      await kube.patch(SECRETS, await secret(MUTUAL_TLS_CERTIFICATES.controller.secret), {
        stringData,
      });
      await refuseLostCa(kube, namespace, { keepOthers: true });
    } finally {
      await kube.delete(PODS, pod, { evenIfChanged: true, gracePeriodSeconds: 0 });
    }
    const refusal = await refuseLostCa(kube, namespace).catch(({ message }) => message);
    expect(`${refusal}`).not.to.include(`${namespace}/trusting`);
  });

  it('name each Service, under a CA that is published without its key', async () => {
    await renewServerCertificates(kube, namespace, Date.now());
    const ca = await readServerCa(kube, namespace);
    expect(ca).not.to.include('PRIVATE');
    for (const { secret, service } of Object.values(SERVER_CERTIFICATES)) {
      const cert = atob((await kube.get(SECRETS, `${namespace}/${secret}`)).data['tls.crt']);
      const host = `${service}.${namespace}.svc`;
      expect([verifies(cert, ca), new X509Certificate(cert).checkHost(host)]).to.eql([true, host]);
    }
  });
});
