import { asNumber, asResources, ifOn } from './converters.ts';
import { drop, map, type Rule } from './rule.ts';
import { FIXED_PORTS, OUR_IMAGES, sharedRules } from './shared.ts';

const withTls = ifOn('enableTLS');

/** `agents-sandbox-controller` 0.6.0. */
export const CONTROLLER_CHART: readonly Rule[] = [
  ...sharedRules('controller'),
  map('namespace.name', 'namespace'),
  map('image.pullPolicy', 'controller.image.pullPolicy'),
  map('resources', 'controller.resources', asResources),
  map('controller.featureGates', 'featureGates'),
  map('controller.workers.sandboxWorkers', 'controller.sandboxWorkers', asNumber),
  map('controller.workers.sandboxsetWorkers', 'controller.sandboxSetWorkers', asNumber),
  map('controller.clientQPS', 'controller.kubeQps', asNumber),
  map('controller.clientBurst', 'controller.kubeBurst', ifOn('controller.clientQPS', asNumber)),
  map('rbac.create', 'createRbac'),
  map('tls.caDuration', 'certManager.caDuration', withTls),
  map('tls.bundle.enabled', 'certManager.bundle.enabled', withTls),
  map('tls.bundle.name', 'certManager.bundle.name', withTls),
  map('tls.bundle.configMapKey', 'certManager.bundle.key', withTls),
  map('tls.bundle.namespaceSelector', 'certManager.bundle.namespaceSelector', withTls),
  drop('agentRuntime', OUR_IMAGES),
  drop('commitJob', 'The node agent does commits, with no Job'),
  drop('controller.workers', 'The other kinds have a fixed number of workers'),
  drop(['webhook.port', 'healthProbe.port'], FIXED_PORTS),
  drop('metrics', 'Metrics are always at `/metrics` on port 8443, over TLS'),
];
