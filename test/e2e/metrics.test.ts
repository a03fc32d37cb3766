import { expect } from 'chai';
import { Sandbox } from 'e2b';
import { kubectl } from '../../infra/local/index.ts';
import { manifestsOf } from '../../infra/sandbar.ts';
import { PODS, SECRETS } from '../../services/lib/kube/resources.ts';
import { createNamespace, kube, temporaryPools } from '../support/cluster.ts';
import { samplesIn, scrape, tokenIn } from '../support/metrics.ts';
import { baseImage } from './images.ts';
import { forwardTo } from './port-forward.ts';
import { SYSTEM } from './rollout.ts';

const SERVICES = { apiVersion: 'v1', kind: 'Service', plural: 'services' };

const synthesized = (kind) =>
  manifestsOf({
    ...{ domain: 'a.test', ingress: { className: 'other' }, image: { registry: 'r.test' } },
    monitoring: { serviceMonitors: true, alerts: true, dashboard: true },
  })
    .flat()
    .filter((object) => object.kind === kind);

const selecting = (labels) => ({
  namespace: SYSTEM,
  labelSelector: Object.entries(labels)
    .map((pair) => pair.join('='))
    .join(),
});

/** Does with a ServiceMonitor what the Prometheus Operator would. */
async function samplesFor({ spec: { selector, endpoints } }, token) {
  const [{ port, path, scheme = 'http', bearerTokenFile, tlsConfig }] = endpoints;
  const isScraped = ({ name }) => name === port;
  const services = await kube.list(SERVICES, selecting(selector.matchLabels));
  const { metadata, spec } = services.items.find((each) => each.spec.ports.some(isScraped));
  const options = { token: bearerTokenFile && token, servername: tlsConfig?.serverName };
  if (tlsConfig) {
    const { name, key } = tlsConfig.ca.secret;
    options.ca = atob((await kube.get(SECRETS, `${SYSTEM}/${name}`)).data[key]);
  }

  const samples = [];
  for (const pod of (await kube.list(PODS, selecting(spec.selector))).items) {
    if (pod.metadata.deletionTimestamp) continue;
    const { address, close } = await forwardTo(pod, spec.ports.find(isScraped).targetPort);
    const { status, text } = await scrape(`${scheme}://${address}${path}`, options).finally(close);
    expect(status, text).to.equal(200);
    const types = text.match(/^# TYPE \w+/gm);
    expect(types).to.eql([...new Set(types)]);
    const target = { job: metadata.name, pod: pod.metadata.name };
    for (const { name, labels, value } of [{ name: 'up', value: 1 }, ...samplesIn(text)])
      samples.push({ name, value, labels: { ...target, ...labels } });
  }
  return samples;
}

/** What a query names that is not served: by each job, its metrics, their labels and its `=` values. */
function unserved(samples, query, legend) {
  const selectors = [...query.matchAll(/(\w+)\{job=~"([^"]+)"([^}]*)\}/g)];
  expect(selectors, query)
    .to.have.length(query.split('{').length - 1)
    .and.not.to.eql([]);
  const grouping = [...query.matchAll(/by \(([^)]+)\)/g)].flatMap(([, list]) => list.split(', '));
  const shown = [...legend.matchAll(/\{\{ ?(?:\$labels\.)?(\w+)/g)].map(([, label]) => label);
  if (query.includes('sum') || query.includes('max'))
    expect(grouping, query).to.include.members(shown);

  return selectors.flatMap(([, metric, jobs, rest]) => {
    const matchers = [...rest.matchAll(/(\w+)([=!~]+)"([^"]*)"/g)];
    const needed = [...grouping, ...shown, ...matchers.map(([, label]) => label)];
    const fits = ({ labels }) =>
      needed.every((label) => label in labels) &&
      matchers.every(([, label, sign, value]) => sign !== '=' || labels[label] === value);
    const found = samples.filter((sample) => sample.name === metric && fits(sample));
    return jobs
      .split('|')
      .filter((job) => !found.some(({ labels }) => labels.job === job))
      .map((job) => `${metric} of ${job}, in ${query}`);
  });
}

describe('the metrics of the running services', () => {
  const newPool = temporaryPools();
  let namespace, sandbox, samples;

  before(async () => {
    namespace = await createNamespace();
    const [token, pool] = await Promise.all([
      tokenIn(process.env.KUBECONFIG, namespace, true),
      newPool({ namespace, container: { image: await baseImage() } }),
    ]);
    sandbox = await Sandbox.create((await pool.full()).name);
    await sandbox.pause();
    await sandbox.connect();
    await sandbox.pause();
    expect(await sandbox.isRunning()).to.equal(false);
    const monitors = synthesized('ServiceMonitor');
    samples = (await Promise.all(monitors.map((each) => samplesFor(each, token)))).flat();
  });
  after(async () => {
    await sandbox?.kill();
    await kubectl(['delete', 'clusterrolebinding', namespace]);
  });

  it('have all that the alerts use', () => {
    const { rules } = synthesized('PrometheusRule')[0].spec.groups[0];
    expect(rules).not.to.eql([]);
    expect(rules.flatMap((rule) => unserved(samples, rule.expr, rule.annotations.summary))).to.eql(
      [],
    );
  });

  it('have all that the dashboard uses', () => {
    const { data } = synthesized('ConfigMap').find(
      ({ metadata }) => metadata.labels?.grafana_dashboard,
    );
    const targets = JSON.parse(data['sandbar.json']).panels.flatMap((panel) => panel.targets ?? []);
    expect(targets).not.to.eql([]);
    expect(targets.flatMap((each) => unserved(samples, each.expr, each.legendFormat))).to.eql([]);
  });

  it('show one leader, and the work of the gateway and the node agent', () => {
    const sum = (metric, label = 'job', wanted = /./) =>
      samples
        .filter(({ name, labels }) => name === metric && wanted.test(labels[label]))
        .reduce((total, { value }) => total + value, 0);
    expect(sum('leader_election_master_status')).to.equal(1);
    expect(sum('sandbar_gateway_requests_total')).to.be.above(sum('sandbar_gateway_open_requests'));
    expect(sum('sandbar_gateway_refusals_total', 'code', /502/)).to.be.above(0);
    expect(sum('sandbar_agent_operations_total', 'operation', /thaw/)).to.be.above(0);
  });

  it('do not name the sandbox', () => {
    expect(JSON.stringify(samples)).not.to.include(sandbox.sandboxId);
  });
});
