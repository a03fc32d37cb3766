import { expect } from 'chai';
import { Sandbox } from 'e2b';
import { temporaryPools } from '../support/cluster.ts';
import { samplesIn } from '../support/metrics.ts';
import { baseImage } from './images.ts';
import { scrapeServices, synthesized } from './monitoring.ts';

function samplesOf({ text, ...target }) {
  const types = text.match(/^# TYPE \w+/gm);
  expect(types).to.eql([...new Set(types)]);
  return [{ name: 'up', value: 1 }, ...samplesIn(text)].map((sample) => ({
    ...sample,
    labels: { ...target, ...sample.labels },
  }));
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
  let sandbox, samples;

  before(async () => {
    const pool = await newPool({ container: { image: await baseImage() } });
    sandbox = await Sandbox.create((await pool.full()).name);
    await sandbox.pause();
    await sandbox.connect();
    await sandbox.pause();
    expect(await sandbox.isRunning()).to.equal(false);
    samples = (await scrapeServices()).flatMap(samplesOf);
  });
  after(() => sandbox?.kill());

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
