import { spawnSync } from 'node:child_process';
import { expect } from 'chai';
import { LABEL } from '../../crds/labels.ts';
import { SANDBOXES } from '../../services/domain/kinds.ts';
import { kube, temporaryPools } from '../support/cluster.ts';
import { baseImage } from './images.ts';

function doctor(...args: string[]) {
  const quick = ['--json', '--silence=1', '--upload=2'];
  const argv = ['scripts/cli.mjs', 'doctor', ...quick, ...args];
  const { status, stdout, stderr } = spawnSync(process.execPath, argv, { encoding: 'utf8' });
  expect(stdout, stderr).not.to.equal('');
  const { checks, ...report } = JSON.parse(stdout);
  const having = (wanted: string) =>
    checks.filter(({ status }) => status === wanted).map(({ check }) => check);
  const detail = (name: string) => checks.find(({ check }) => check === name).detail;
  return { ...report, exitCode: status, having, detail, stdout };
}

const claimed = async () =>
  (await kube.list(SANDBOXES, { labelSelector: `${LABEL.claimed}=true` })).items
    .filter(({ metadata }) => !metadata.deletionTimestamp)
    .map(({ metadata }) => metadata.name);

// It compares all the cluster's claimed sandboxes, before and after.
describe('sandbar doctor', () => {
  const newPool = temporaryPools();

  it('uses a sandbox through the Ingress, and says what the embedded cluster lacks', async () => {
    const before = await claimed();
    const { via, exitCode, having, detail, stdout } = doctor();
    expect({ via, exitCode }, stdout).to.eql({ via: 'ingress', exitCode: 0 });
    expect(having('ok')).to.include.members([
      'node agent',
      'user namespaces',
      'memory',
      'webhook',
      'stored keys',
      'wildcard DNS',
      'TLS',
      'console',
      'create',
      'command',
      'files',
      'port',
      'isolation',
      'sandbox DNS',
      'confinement',
      'limits',
      'out of memory',
      'large upload',
      'silent command',
      'volume',
      'pause',
      'fork',
      'saved state',
      'kill',
    ]);
    expect(having('unavailable')).to.eql(['cert-manager']);
    expect(detail('isolation')).to.contain('could not reach');
    expect(before).to.include.members(await claimed());
  });

  it('fails on a sandbox that cannot take a file, and still removes it', async () => {
    const securityContext = { readOnlyRootFilesystem: true };
    const pool = await newPool({ container: { image: await baseImage(), securityContext } });
    await pool.full();
    const before = await claimed();
    const { via, exitCode, having, stdout } = doctor(
      '--via=port-forward',
      `--template=${pool.name}`,
    );
    expect({ via, exitCode }, stdout).to.eql({ via: 'port-forward', exitCode: 1 });
    expect(having('failed')).to.eql(['files', 'large upload']);
    expect(before).to.include.members(await claimed());
  });
});
