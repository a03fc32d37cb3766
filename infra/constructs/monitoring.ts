import { ApiObject } from 'cdk8s';
import * as kplus from 'cdk8s-plus-29';
import { Construct } from 'constructs';
import { NAMES } from '../../crds/names.ts';
import { resolveProps, type ConfigProp } from '../config/index.ts';
import { inSeconds } from '../config/values.ts';
import { alertRules } from '../monitoring/alerts.ts';
import { dashboard } from '../monitoring/dashboard.ts';
import { componentLabels, componentsOf, workloadName } from './components.ts';
import { addConfigMap } from './objects.ts';

const apiVersion = 'monitoring.coreos.com/v1';

export interface MonitoringProps {
  /** Which of ServiceMonitors, alerts and the dashboard are made. @default none */
  readonly monitoring?: ConfigProp<'monitoring'>;
  /** Where the services run. @default 'sandbox-system' */
  readonly namespace?: string;
  /** Whether Roles are made. @default true */
  readonly createRbac?: boolean;
  /** The node agent's section, for whether it is `enabled`. @default it is */
  readonly nodeAgent?: ConfigProp<'nodeAgent'>;
  /** The console's section, for whether it is `enabled`. @default it is */
  readonly console?: ConfigProp<'console'>;
}

/** How to scrape the controller, which shows the webhook's certificate and wants Prometheus's own token. */
const controllerScrape = (namespace: string) => ({
  scheme: 'https',
  bearerTokenFile: '/var/run/secrets/kubernetes.io/serviceaccount/token',
  tlsConfig: {
    serverName: `${NAMES.webhookService}.${namespace}.svc`,
    ca: { secret: { name: NAMES.webhookSecret, key: 'ca.crt' } },
  },
});

/** What Prometheus and Grafana need to watch an install. */
export class Monitoring extends Construct {
  constructor(scope: Construct, id: string, props: MonitoringProps) {
    super(scope, id);
    const config = resolveProps(props);
    const { namespace, monitoring } = config;
    const { labels, interval } = monitoring;

    if (config.createRbac) {
      new kplus.ClusterRole(this, 'reader', {
        metadata: { name: NAMES.metricsReader },
        rules: [{ endpoints: [kplus.NonApiResource.of('/metrics')], verbs: ['get'] }],
      });
    }
    for (const component of monitoring.serviceMonitors ? componentsOf(config) : []) {
      // Without `honorLabels`, Prometheus would put its target's namespace in place of each sandbox's.
      const endpoint = { port: 'metrics', path: '/metrics', interval, honorLabels: true };
      new ApiObject(this, component, {
        apiVersion,
        kind: 'ServiceMonitor',
        metadata: { name: workloadName(component), namespace, labels },
        spec: {
          selector: { matchLabels: componentLabels(component) },
          endpoints: [
            { ...endpoint, ...(component === 'controller' && controllerScrape(namespace)) },
          ],
        },
      });
    }
    if (monitoring.alerts) {
      new ApiObject(this, 'alerts', {
        apiVersion,
        kind: 'PrometheusRule',
        metadata: { name: 'sandbar', namespace, labels },
        spec: alertRules(),
      });
    }
    if (monitoring.dashboard) {
      addConfigMap(this, 'dashboard', {
        metadata: {
          name: 'sandbar-dashboard',
          namespace,
          labels: { grafana_dashboard: '1', ...labels },
        },
        data: { 'sandbar.json': JSON.stringify(dashboard(inSeconds(interval))) },
      });
    }
  }
}
