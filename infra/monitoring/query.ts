// Builds the PromQL of the alerts and the dashboard.
import { metricsServiceOf, type Component } from '../constructs/components.ts';

/** Some of a metric's series, as PromQL. */
export type SeriesSelector = string & { readonly isSelector: true };

/** Selects the series of some services. The Prometheus Operator names a job after the Service that it scrapes. */
const servedBy =
  (...components: Component[]) =>
  (metric: string, ...matchers: string[]): SeriesSelector => {
    const job = `job=~"${components.map(metricsServiceOf).join('|')}"`;
    return `${metric}{${[job, ...matchers].join(', ')}}` as SeriesSelector;
  };

// Each selects a metric as one service has it, or as all do.
export const manager = servedBy('manager');
export const gateway = servedBy('gateway');
export const controller = servedBy('controller');
export const nodeAgent = servedBy('nodeAgent');
export const egress = servedBy('egress');
const KUBE_CLIENTS = ['manager', 'gateway', 'controller', 'nodeAgent', 'egress'] as const;
/** The services that call the API server. */
export const kubeClients = servedBy(...KUBE_CLIENTS);
export const everyService = servedBy(...KUBE_CLIENTS, 'console');

const grouped = (by: string[]): string => (by.length > 0 ? ` by (${by.join(', ')}) ` : '');

export const sum = (series: SeriesSelector, ...by: string[]): string =>
  `sum${grouped(by)}(${series})`;
export const max = (series: SeriesSelector, ...by: string[]): string =>
  `max${grouped(by)}(${series})`;

/** Makes queries that look back as far as `window`. */
export function over(window: string) {
  const rate = (counter: SeriesSelector, ...by: string[]): string =>
    `sum${grouped(by)}(rate(${counter}[${window}]))`;
  const quantile = (fraction: number, buckets: SeriesSelector, ...by: string[]): string =>
    `histogram_quantile(${fraction}, ${rate(buckets, 'le', ...by)})`;
  return { rate, quantile };
}
