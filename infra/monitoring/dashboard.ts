import {
  controller,
  egress,
  everyService,
  gateway,
  kubeClients,
  manager,
  max,
  nodeAgent,
  over,
  sum,
  type SeriesSelector,
} from './query.ts';

interface Panel {
  readonly title: string;
  /** Grafana's ID for the unit. */
  readonly unit: 'short' | 'ops' | 's' | 'bytes';
  /** A query for each legend, in which `{{label}}` stands for that label's value. */
  readonly lines: Readonly<Record<string, string>>;
}

const { rate, quantile } = over('$__rate_interval');

const legendOf = (by: string[]): string => by.map((label) => `{{${label}}}`).join(' ');

/** A panel of a gauge. */
const levels = (title: string, gauge: SeriesSelector, ...by: string[]): Panel => ({
  title,
  unit: 'short',
  lines: { [legendOf(by) || title]: sum(gauge, ...by) },
});

/** A panel of a counter's rate. */
const rates = (title: string, counter: SeriesSelector, ...by: string[]): Panel => ({
  title,
  unit: 'ops',
  lines: { [legendOf(by) || title]: rate(counter, ...by) },
});

/** A panel of a histogram's median and 99th percentile. */
const times = (title: string, buckets: SeriesSelector, ...by: string[]): Panel => ({
  title,
  unit: 's',
  lines: {
    [`${legendOf(by)} p50`.trim()]: quantile(0.5, buckets, ...by),
    [`${legendOf(by)} p99`.trim()]: quantile(0.99, buckets, ...by),
  },
});

const pools = (figure: string) => max(controller(`sandboxset_${figure}`), 'namespace', 'name');
const usage = (figure: string) => controller(`sandbar_usage_${figure}_seconds_total`);

/** A panel of a counter of usage. The leaders' series are joined first, since each goes on from the last. */
const teamRates = (title: string, figure: string): Panel => ({
  title,
  unit: 'short',
  lines: { '{{team}}': `rate(${max(usage(figure), 'team')}[10m:30s])` },
});

const CALLS = 'route!="/health"';

/** The dashboard's rows, by title. */
const ROWS: Readonly<Record<string, readonly Panel[]>> = {
  'Claims and pools': [
    levels('Sandboxes', controller('sandbar_sandboxes'), 'state'),
    {
      title: 'Pool depth',
      unit: 'short',
      lines: {
        '{{namespace}}/{{name}} in stock': pools('available_replicas'),
        '{{namespace}}/{{name}} wanted': pools('desired_replicas'),
      },
    },
    rates(
      'Claims: update is warm, create is cold',
      manager('sandbox_claim_total'),
      'lock_type',
      'result',
    ),
    times('Time of a claim', manager('sandbar_claim_duration_seconds_bucket'), 'start'),
    rates('Starts', controller('sandbox_creation_total'), 'result'),
    times('Time of a start', controller('sandbox_creation_duration_seconds_bucket')),
    rates('Ended with their pod', controller('sandbar_sandboxes_ended_total'), 'reason'),
  ],
  'Pause and saved state': [
    {
      title: 'Pauses and resumes',
      unit: 'ops',
      lines: {
        'pause {{result}}': rate(controller('sandbox_pause_total'), 'result'),
        'resume {{result}}': rate(controller('sandbox_resume_total'), 'result'),
      },
    },
    times('Time of a pause', controller('sandbox_pause_duration_seconds_bucket')),
    times('Time of a resume', controller('sandbox_resume_duration_seconds_bucket')),
    levels('Paused sandboxes', controller('sandbar_sandboxes', 'state="paused"'), 'depth'),
    rates('Work on nodes', nodeAgent('sandbar_agent_operations_total'), 'operation', 'result'),
    times(
      'Time on nodes',
      nodeAgent('sandbar_agent_operation_duration_seconds_bucket'),
      'operation',
    ),
  ],
  Usage: [
    teamRates('Running sandboxes', 'sandbox'),
    teamRates('Allotted cores', 'cpu'),
    teamRates('Allotted GiB of memory', 'gib'),
    {
      title: 'CPU-hours in the last 24 hours',
      unit: 'short',
      lines: {
        '{{team}}': `increase(${max(usage('cpu'), 'team')}[1d:5m]) / 3600`,
      },
    },
    {
      title: 'Stored',
      unit: 'bytes',
      lines: { '{{team}} {{kind}}': max(controller('sandbar_usage_stored_bytes'), 'team', 'kind') },
    },
  ],
  Traffic: [
    rates('API calls', manager('sandbar_api_requests_total', CALLS), 'code'),
    times(
      'Time of an API call',
      manager('sandbar_api_request_duration_seconds_bucket', CALLS),
      'method',
      'route',
    ),
    rates('Egress connections', egress('sandbar_egress_connections_total'), 'outcome'),
    rates('Gateway requests', gateway('sandbar_gateway_requests_total'), 'pod'),
    rates('Gateway refusals', gateway('sandbar_gateway_refusals_total'), 'code'),
    levels('Open through gateways', gateway('sandbar_gateway_open_requests'), 'pod'),
  ],
  'Control plane': [
    levels('Waiting for a reconciler', controller('workqueue_depth'), 'name'),
    rates('Reconciles', controller('controller_runtime_reconcile_total'), 'result'),
    rates('Watch restarts', kubeClients('sandbar_watch_restarts_total'), 'job', 'reason'),
    rates(
      'Writes to the API server',
      kubeClients('rest_client_requests_total', 'method!="GET"', 'resource!~".*reviews"'),
      'method',
      'resource',
    ),
    rates('Answers of the API server', kubeClients('rest_client_requests_total'), 'code'),
    times(
      'Time of the API server',
      kubeClients('rest_client_request_duration_seconds_bucket'),
      'verb',
    ),
  ],
  Processes: [
    { ...rates('CPU cores', everyService('process_cpu_seconds_total'), 'pod'), unit: 'short' },
    { ...levels('Memory', everyService('process_resident_memory_bytes'), 'pod'), unit: 'bytes' },
    levels('Open files', everyService('process_open_fds'), 'pod'),
  ],
};

const GRID_WIDTH = 24;
const COLUMNS = 3;
const HEIGHT = 8;
const WIDTH = GRID_WIDTH / COLUMNS;
const datasource = { type: 'prometheus', uid: '${datasource}' };

const chartOf = ({ title, unit, lines }: Panel, x: number, y: number, interval: string) => ({
  type: 'timeseries',
  title,
  datasource,
  gridPos: { x, y, w: WIDTH, h: HEIGHT },
  fieldConfig: { defaults: { unit, min: 0 }, overrides: [] },
  targets: Object.entries(lines).map(([legendFormat, expr], index) => ({
    refId: String.fromCharCode('A'.charCodeAt(0) + index),
    datasource,
    expr,
    legendFormat,
    interval,
  })),
});

function* layOut(interval: string) {
  let y = 0;
  for (const [title, panels] of Object.entries(ROWS)) {
    yield { type: 'row', title, gridPos: { x: 0, y: y++, w: GRID_WIDTH, h: 1 } };
    for (const [index, panel] of panels.entries())
      yield chartOf(
        panel,
        (index % COLUMNS) * WIDTH,
        y + Math.floor(index / COLUMNS) * HEIGHT,
        interval,
      );
    y += Math.ceil(panels.length / COLUMNS) * HEIGHT;
  }
}

/**
 * The dashboard, as Grafana's JSON model. It needs the time between scrapes to pick a window that
 * holds several.
 */
export const dashboard = (scrapeSeconds: number) => ({
  uid: 'sandbar',
  title: 'Sandbar',
  schemaVersion: 39,
  graphTooltip: 1,
  refresh: '1m',
  time: { from: 'now-3h', to: 'now' },
  templating: {
    list: [{ name: 'datasource', label: 'Data source', type: 'datasource', query: 'prometheus' }],
  },
  panels: [...layOut(`${scrapeSeconds}s`)].map((panel, index) => ({ id: index + 1, ...panel })),
});
