import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect } from 'chai';
import pLimit from 'p-limit';
import { NAMES } from '../../crds/names.ts';
import { run } from '../../infra/local/host/command.ts';
import { down, kubectl, up } from '../../infra/local/index.ts';
import { CONFIG_MAPS, LEASES } from '../../services/platform/kube/resources.ts';
import { mariadb } from '../api/servers.ts';
import { useCluster } from '../e2e/hooks.ts';
import { temporaryHosts } from '../e2e/network-hosts.ts';
import { temporaryRegistry } from '../e2e/registry.ts';
import { servicePods, SYSTEM } from '../e2e/rollout.ts';
import { clusterOfCheckout } from '../support/cluster-name.ts';
import { kube } from '../support/cluster.ts';
import { temporaryVolumes } from '../support/mounts.ts';
import { until } from '../support/until.ts';
import { STORED } from './formats.ts';
import { checkOutRelease, RELEASE } from './release.ts';

const name = `${clusterOfCheckout()}-upgrade`;

/**
 * Leaves the release one controller, for good. It deletes the archives of `COPY` at each election, and
 * a standby could win one in the upgrade. That restores the count of replicas, which Kubernetes first
 * applies to the old ReplicaSet, so a policy refuses that one's pods.
 */
async function leaveOneController() {
  await kubectl(['scale', 'deployment/sandbox-controller', '--replicas=1', '-n', SYSTEM]);
  const leader = await until(async () => {
    const controllers = (await servicePods())
      .map(({ metadata }) => metadata)
      .filter(({ name }) => name.startsWith('sandbox-controller'));
    const { spec } = await kube.get(LEASES, `${SYSTEM}/${NAMES.leaderLease}`);
    return controllers.map(({ name }) => name).join() === spec.holderIdentity && controllers[0];
  });

  const head = { apiVersion: 'admissionregistration.k8s.io/v1', metadata: { name: 'no-standby' } };
  const pods = {
    apiGroups: [''],
    apiVersions: ['v1'],
    resources: ['pods'],
    operations: ['CREATE'],
  };
  const expression = `!object.metadata.name.startsWith('${leader.generateName}')`;
  const items = [
    {
      ...head,
      kind: 'ValidatingAdmissionPolicy',
      spec: { matchConstraints: { resourceRules: [pods] }, validations: [{ expression }] },
    },
    {
      ...head,
      kind: 'ValidatingAdmissionPolicyBinding',
      spec: { policyName: head.metadata.name, validationActions: ['Deny'] },
    },
  ];
  const input = JSON.stringify({ apiVersion: 'v1', kind: 'List', items });
  await kubectl(['create', '-f', '-'], { input });
}

describe(`an install of ${RELEASE}`, () => {
  let release;
  before(async () => {
    release = await checkOutRelease();
    await down({ name });
    await run(['npm', 'start', '--', '--offline', '--no-interpreter', `--name=${name}`], {
      cwd: release,
    });
    await useCluster(name);
  });
  after(() => down({ name }));

  it('has one of each of its stored formats stored here', async () => {
    const page = await readFile(join(release, 'docs/architecture.md'), 'utf8');
    const rows = [...page.split('## Stored formats')[1].matchAll(/^\| (.*?) +\|/gm)].slice(2);
    const stored = new Set(Object.values(STORED).flatMap(({ formats }) => formats));
    expect([...stored]).to.have.members(rows.map(([, format]) => format));
  });

  describe('that is upgraded to this checkout', () => {
    const ending = new AbortController();
    const rig = {
      hosts: temporaryHosts(),
      registry: temporaryRegistry(),
      newFolder: temporaryVolumes(),
      mysql: mariadb(),
      signal: ending.signal,
    };
    after(() => ending.abort());

    const stored = new Map();
    const images = async () =>
      (await servicePods()).flatMap(({ spec }) => spec.containers.map(({ image }) => image));

    before(async () => {
      const metadata = { namespace: SYSTEM, name: NAMES.egressTrust };
      await kube.create(CONFIG_MAPS, { metadata, data: { 'ca.crt': rig.hosts.ca } });
      await leaveOneController();
      const inTurn = pLimit(2);
      for (const [title, { store }] of Object.entries(STORED)) {
        stored.set(
          title,
          inTurn(() => store(rig)),
        );
      }
      // One that fails is reported by its own test.
      await Promise.allSettled(stored.values());

      const released = await images();
      await up({ name, interpreter: false });
      expect(released).not.to.include.members(await images());
    });

    for (const title of Object.keys(STORED)) {
      it(`opens ${title}`, async () => (await stored.get(title))());
    }

    it("runs the release's first example, and takes its manifests", async () => {
      const output = await run(['node', 'examples/hello.js'], { cwd: release });
      expect(output).to.include('Hello from a sandbox');
      const examples = join(release, 'examples/kubernetes');
      for (const file of await readdir(examples)) {
        await kubectl(['apply', '--dry-run=server', '-f', join(examples, file)]);
      }
    });
  });
});
