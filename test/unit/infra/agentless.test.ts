import { expect } from 'chai';
import { parseConfig } from '../../../infra/config/index.ts';
import { manifestsOf } from '../../../infra/sandbar.ts';

const MINIMAL = {
  domain: 'a.test',
  ingress: { className: 'other' },
  image: { registry: 'r.test' },
};
const OFF = { ...MINIMAL, nodeAgent: { enabled: false } };

const settingsIn = (objects) =>
  JSON.parse(
    objects.find(({ metadata }) => metadata.name === 'sandbar-isolation-settings').data[
      'value.json'
    ],
  );

describe('an install without the node agent', () => {
  it('has four Deployments, and nothing of the agent, the store or the egress service', () => {
    const objects = manifestsOf({
      ...OFF,
      preset: 'eks',
      monitoring: { serviceMonitors: true, namespace: 'monitoring' },
    })
      .flat()
      .filter(({ kind }) => kind !== 'CustomResourceDefinition');
    expect(objects.filter(({ kind }) => kind === 'Deployment')).to.have.length(4);
    expect(JSON.stringify(objects)).not.to.match(/hostPath|privileged|DaemonSet|CSIDriver|BUILDS/);
    expect(objects.map(({ metadata }) => metadata.name).join()).not.to.match(
      /node-agent|store|egress/,
    );
    expect(settingsIn(objects).agentless.everywhere).to.equal(true);
  });

  it('rejects each setting that needs it', () => {
    const problems = (config) => () => parseConfig(config);
    for (const [wrong, path] of [
      [{ mutualTls: true }, 'mutualTls'],
      [{ caBundle: 'cas' }, 'caBundle'],
      [{ isolation: { mode: 'report' } }, 'isolation.mode'],
      [{ isolation: { kind: 'none' } }, 'isolation.kind'],
    ]) {
      const mixed = { ...MINIMAL, agentless: { namespaces: ['default'] } };
      for (const base of [OFF, mixed])
        expect(problems({ ...base, ...wrong })).to.throw(`${path}: `);
    }
    for (const [wrong, words] of [
      [{ builds: { enabled: true } }, 'builds.enabled: needs nodeAgent.enabled'],
      [{ volumes: { storageClassName: 'nfs' } }, 'volumes.storageClassName: needs'],
      [{ egress: { replicas: 3 } }, 'egress: needs'],
      [{ agentless: { namespaces: ['typo'] } }, '"typo" is in neither pools nor namespaces'],
    ]) {
      expect(problems({ ...OFF, ...wrong })).to.throw(words);
    }
  });

  it('tells the controller which nodes have it, where only some do', () => {
    const objects = manifestsOf({
      ...MINIMAL,
      nodeAgent: { nodeSelector: { pool: 'own' } },
    }).flat();
    expect(settingsIn(objects).agentNodes).to.eql([
      { matchExpressions: [{ key: 'pool', operator: 'In', values: ['own'] }] },
    ]);
  });
});
