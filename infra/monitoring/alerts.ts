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
} from './query.ts';

interface Alert {
  /** The condition, in PromQL. */
  readonly when: string;
  readonly forMinutes: number;
  /** `critical` means that callers fail now. */
  readonly severity: 'critical' | 'warning';
  /** `<label>` stands for that label's value. */
  readonly summary: string;
}

const { rate, quantile } = over('5m');

const calls = (...matchers: string[]) =>
  rate(manager('sandbar_api_requests_total', 'route!="/health"', ...matchers));
const starts = (...matchers: string[]) =>
  rate(controller('sandbox_creation_total', ...matchers), 'namespace');
const kubeCalls = (...matchers: string[]) =>
  rate(kubeClients('rest_client_requests_total', ...matchers), 'job');
const pools = (figure: string) => max(controller(`sandboxset_${figure}`), 'namespace', 'name');

const ALERTS: Record<string, Alert> = {
  ManagerDown: {
    when: `absent(${manager('up')} == 1)`,
    forMinutes: 2,
    severity: 'critical',
    summary: 'No manager answers, so the E2B API is down.',
  },
  GatewayDown: {
    when: `absent(${gateway('up')} == 1)`,
    forMinutes: 2,
    severity: 'critical',
    summary: 'No gateway answers, so no traffic reaches sandboxes.',
  },
  NoLeader: {
    when: `absent(${controller('leader_election_master_status')} == 1)`,
    forMinutes: 5,
    severity: 'critical',
    summary: 'No controller leads, or Prometheus may not read its metrics.',
  },
  ApiErrors: {
    // 501 says that a caller asked for a feature which is not there.
    when: `${calls('code=~"5.."', 'code!="501"')} / ${calls()} > 0.05`,
    forMinutes: 10,
    severity: 'critical',
    summary: 'Over 5% of the calls to the E2B API fail with a server error.',
  },
  ReplicaDown: {
    when: `${everyService('up')} == 0`,
    forMinutes: 10,
    severity: 'warning',
    summary: '<pod> cannot be scraped.',
  },
  ReplicaSaturated: {
    when: `${rate(everyService('process_cpu_seconds_total'), 'pod')} > 0.9`,
    forMinutes: 15,
    severity: 'warning',
    summary: '<pod> uses a whole core, which is about all that one process can.',
  },
  PoolEmpty: {
    when: `${pools('available_replicas')} == 0 and ${pools('desired_replicas')} > 0`,
    forMinutes: 10,
    severity: 'warning',
    summary: "The pool <namespace>/<name> has no stock. See the SandboxSet's conditions.",
  },
  SlowClaims: {
    when: `${quantile(0.9, manager('sandbar_claim_duration_seconds_bucket', 'start="warm"'))} > 2`,
    forMinutes: 15,
    severity: 'warning',
    summary: 'One warm claim in ten takes over 2 s.',
  },
  StartsFailing: {
    when: `${starts('result="failure"')} / ${starts()} > 0.2`,
    forMinutes: 15,
    severity: 'warning',
    summary: 'Over 20% of the new sandboxes in <namespace> fail to start.',
  },
  StepStuck: {
    when: `${max(controller('sandbar_oldest_step_seconds'), 'step')} > 600`,
    forMinutes: 5,
    severity: 'warning',
    summary: "A <step> has been under way for over 15 minutes. See the Sandboxes' messages.",
  },
  SavedStateFailing: {
    when: `${rate(nodeAgent('sandbar_agent_operations_total', 'operation=~"save|restore|restore-processes"', 'result="failure"'), 'operation')} > 0`,
    forMinutes: 15,
    severity: 'warning',
    summary: "The node agents' operation <operation> keeps failing. Is the store full or down?",
  },
  ReconcilesFailing: {
    when: `${rate(controller('controller_runtime_reconcile_total', 'result="error"'), 'controller')} > 0`,
    forMinutes: 15,
    severity: 'warning',
    summary: "The reconciler <controller> keeps failing. The controller's log has the cause.",
  },
  QueueBacklog: {
    when: `${max(controller('workqueue_depth'), 'name')} > 100`,
    forMinutes: 15,
    severity: 'warning',
    summary: 'Over 100 objects wait for the reconciler <name>.',
  },
  KubernetesErrors: {
    when: `${kubeCalls('code=~"5..|429|<error>"')} / ${kubeCalls()} > 0.05`,
    forMinutes: 10,
    severity: 'warning',
    summary: 'The API server fails or throttles over 5% of the requests of <job>.',
  },
  WatchesFailing: {
    when: `${rate(kubeClients('sandbar_watch_restarts_total', 'reason="failed"'), 'pod')} > 0.05`,
    forMinutes: 10,
    severity: 'warning',
    summary: '<pod> cannot follow the API server, so its cache is out of date.',
  },
  GatewayRefusing: {
    when: `${rate(gateway('sandbar_gateway_refusals_total', 'code=~"429|500"'), 'code')} > 0.1`,
    forMinutes: 10,
    severity: 'warning',
    summary: 'Gateways keep answering <code>: 429 at a limit on connections, 500 for an error.',
  },
  EgressRefusing: {
    when: `${rate(egress('sandbar_egress_connections_total', 'outcome="refused"'))} > 0.1`,
    forMinutes: 10,
    severity: 'warning',
    summary: "The egress service keeps refusing node agents' connections.",
  },
  AuditLogFilling: {
    when: `${max(manager('sandbar_audit_log_fill_ratio'))} > 0.8`,
    forMinutes: 5,
    severity: 'warning',
    summary: "The audit log is over 80% full. Once it is full, operators' acts are refused.",
  },
};

/** What a Prometheus rule file holds, and a PrometheusRule's spec. */
export const alertRules = () => ({
  groups: [
    {
      name: 'sandbar',
      rules: Object.entries(ALERTS).map(([name, { when, forMinutes, severity, summary }]) => ({
        alert: `Sandbar${name}`,
        expr: when,
        for: `${forMinutes}m`,
        labels: { severity },
        annotations: {
          summary: summary.replaceAll(/<(\w+)>/g, (_, label) => `{{ $labels.${label} }}`),
        },
      })),
    },
  ],
});
