import { z } from 'zod';
import { duration, labels, namespace, qualifiedName, section } from './values.ts';

export const Monitoring = section({
  serviceMonitors: z
    .boolean()
    .default(false)
    .describe('One for each service. Needs the Prometheus Operator.'),
  alerts: z.boolean().default(false).describe('A PrometheusRule. Needs the Prometheus Operator.'),
  dashboard: z.boolean().default(false).describe("A ConfigMap for Grafana's sidecar."),
  perObject: z
    .boolean()
    .default(false)
    .describe("OpenKruise's series for each Sandbox and SandboxClaim: about 8 for each."),
  sandboxLabels: z
    .array(qualifiedName)
    .max(20)
    .optional()
    .describe('The label keys that `sandbox_labels` shows. Needs `perObject`.'),
  labels: labels
    .optional()
    .describe('For the ServiceMonitors, the rules and the dashboard, so that yours selects them.'),
  interval: duration.default('30s').describe('Between scrapes.'),
  namespace: namespace
    .optional()
    .describe('The only one that may reach our metrics ports. Any when unset.'),
});
