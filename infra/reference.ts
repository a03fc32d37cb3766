// The pages of docs/ that are made from code: the config, the ports and the Helm values.
import { z } from 'zod';
import { NAMES } from '../crds/names.ts';
import { PORTS } from '../crds/ports.ts';
import { GATES } from './config/feature-gates.ts';
import { ConfigSections } from './config/schema.ts';
import { WorkloadsSection } from './config/workload.ts';
import {
  COMPONENTS,
  portUsesOf,
  workloadName,
  type Component,
  type TrafficSource,
} from './constructs/components.ts';
import type { HelmRule } from './helm/rules.ts';
import { CHARTS } from './helm/translate.ts';

/** A key of the config, as its JSON Schema has it. */
interface Field {
  readonly description?: string;
  readonly default?: unknown;
  readonly enum?: readonly string[];
  readonly properties?: Readonly<Record<string, Field>>;
  readonly required?: readonly string[];
  readonly items?: Field;
  /** Gets one row, not one for each of its keys. */
  readonly whole?: boolean;
  readonly hideDefault?: boolean;
}

const code = (text: unknown): string =>
  `\`${typeof text === 'string' ? text : JSON.stringify(text)}\``;

const table = (header: string[], rows: string[][]): string =>
  [header, header.map(() => '---'), ...rows].map((cells) => `| ${cells.join(' | ')} |`).join('\n');

function rowsOf(path: string, field: Field, required: boolean): string[][] {
  const children = field.whole ? {} : (field.items ?? field);
  const isEmpty =
    field.default === undefined || ['""', '[]', '{}'].includes(JSON.stringify(field.default));
  const byDefault = required ? 'required' : isEmpty || field.hideDefault ? '' : code(field.default);
  const choices = field.enum ? ` One of ${field.enum.map(code).join(', ')}.` : '';
  const own = field.description ? [[code(path), byDefault, field.description + choices]] : [];
  const prefix = field.items ? `${path}[]` : path;
  const nested = Object.entries(children.properties ?? {})
    .filter(([key]) => !(path in COMPONENTS && key in WorkloadsSection.shape))
    .flatMap(([key, child]) =>
      rowsOf(`${prefix}.${key}`, child, children.required?.includes(key) ?? false),
    );
  return [...own, ...nested];
}

/** Each key of the config: its path, its default and its meaning. */
export function configRows(): string[][] {
  const { properties, required } = z.toJSONSchema(ConfigSections, {
    io: 'input',
    unrepresentable: 'any',
  }) as Required<Pick<Field, 'properties' | 'required'>>;
  return Object.entries(properties).flatMap(([key, field]) =>
    rowsOf(key, field, required.includes(key)),
  );
}

const gateRows = (): string[][] =>
  Object.entries(GATES).map(([name, { only, because }]) => [
    code(name),
    only === undefined ? 'Either' : code(only),
    because,
  ]);

const configPage = (): string => `# Config

One schema serves \`sandbar.yaml\` and Pulumi's stack config. An unknown key or a bad value is refused
with its path and, in a file, its line and value. So is what Kubernetes would take though nobody means it, such as
\`512m\` of memory. A section whose lines are all commented out counts as absent, but a list or a value that has a default, such as
\`pools\`, must not be left blank.

Every key under \`workloads\` can also be set for one of \`controller\`, \`manager\`, \`gateway\`,
\`egress\`, \`console\` and \`nodeAgent\`, where it wins. The console never calls the API server, and takes no \`kube\` key. Labels, annotations and security contexts merge by key, and a \`pullPolicy\` alone keeps the shared image. The node agent
always runs privileged, takes none of the keys from \`replicas\` on, and takes its placement only from its
own section: by default every Linux node, whatever its taints. Sandboxes that need it are kept to the nodes that it selects.

An image is \`<registry>/<repository>:<tag>\`, or \`@<digest>\` if it has one.

${table(['Key', 'Default', 'Meaning'], configRows())}

## Feature gates

\`featureGates\` takes the gates of OpenKruise Agents. They switch nothing here: a setting that says what
Sandbar does is accepted, and any other is refused with the reason.

${table(['Gate', 'Accepted', 'Why'], gateRows())}
`;

const SOURCES: Record<TrafficSource, string> = {
  anyone: 'Anyone',
  monitoring: "`monitoring.namespace`, or else the services' own",
  kubelet: 'The kubelet',
  controlPlane: 'The controller and the manager',
  nodeAgents: 'The node agents',
};

const inbound = (): string[][] =>
  (Object.keys(COMPONENTS) as Component[]).flatMap((component) =>
    portUsesOf(component).map(({ port, purpose, from }) => [
      code(workloadName(component)),
      `${port}`,
      purpose,
      SOURCES[from],
    ]),
  );

const STORE_ROW = [
  code(NAMES.store),
  `${PORTS.store.s3}`,
  'S3 over TLS, unless `state.s3` is set',
  'The controller, the manager and the node agent',
];

const VOLUME_ROW = [
  code(NAMES.volumeServer),
  `${PORTS.volumeServer.content}`,
  "A volume's files, over TLS",
  'The manager',
];

const portsPage = (): string => `# Ports

All are TCP. Our NetworkPolicies close every other port of these pods.

${table(['Workload', 'Port', 'Serves', 'Open to'], [...inbound(), STORE_ROW, VOLUME_ROW])}

They leave outgoing traffic alone. For a firewall of your own, it is:

${table(
  ['From', 'To', 'Port'],
  [
    ['Controller, manager, gateway, egress, node agent', 'The API server', '443'],
    ['Controller, manager', 'Node agents', `${PORTS.nodeAgent.control}`],
    [
      'Controller, manager, node agent',
      "The state store, and the cluster's DNS",
      `${PORTS.store.s3} or your endpoint's, 53`,
    ],
    ['Node agent', 'The registries that commits name', "The registry's"],
    ['Controller', "The cluster's DNS, for names in TrafficPolicies", '53'],
    ['Controller', "Keys' [webhooks](events.md#webhooks), and the cluster's DNS", 'Any, 53'],
    ['Controller', "Sandboxes' runtimes", `${PORTS.sandbox.runtime}`],
    [
      'Manager',
      "Sandboxes' runtimes, and browsers",
      `${PORTS.sandbox.runtime}, and any \`cdpPort\``,
    ],
    ['Manager', "Volumes' servers", `${PORTS.volumeServer.content}`],
    ['Node agent', 'The egress service', `${PORTS.egress.tunnel}`],
    ['Egress', 'What sandboxes call, audit webhooks, the credential provider and DNS', 'Any'],
    ['Gateway', 'Sandboxes', `Any; the code interpreter is on ${PORTS.sandbox.interpreter}`],
    ['Gateway, controller', "The manager, and the cluster's DNS", `${PORTS.manager.api}, 53`],
    [
      'Console',
      "The manager, the gateway, and the cluster's DNS",
      `${PORTS.manager.api}, ${PORTS.gateway.traffic}, 53`,
    ],
    ['Manager', "MySQL, if you name it, and the cluster's DNS", 'Yours, 53'],
    ['Manager, gateway', 'The provider in `tokens.oidc`, if any', '443'],
    ['Manager, console', 'The provider in `oidc`, if any', '443'],
    [
      'Controller, manager',
      "The [traces'](tracing.md) collector, if you name one, and the cluster's DNS",
      'Yours, 53',
    ],
  ],
)}
`;

function chartTables(rules: readonly HelmRule[]): string {
  const kept: string[][] = [];
  const dropped: string[][] = [];
  for (const rule of rules) {
    const from = rule.from.map(code).join(', ');
    if ('dropped' in rule) dropped.push([from, rule.dropped]);
    else if ('secret' in rule) {
      const { key, name, entry } = rule.secret;
      kept.push([from, code(key), `Goes into the Secret ${code(name)}, as ${code(entry)}`]);
    } else {
      const assumed =
        rule.assumed !== undefined && `${code(rule.assumed)} when unset, as in the chart`;
      kept.push([from, code(rule.to), [rule.remark, assumed].filter(Boolean).join('. ')]);
    }
  }
  return `${table(['Helm value', 'Key', 'Note'], kept)}\n\n${table(['Dropped', 'Why'], dropped)}`;
}

const helmPage = (): string => `# From OpenKruise's Helm values

One [config](config.md) replaces the charts \`agents-sandbox-controller\` and \`agents-sandbox-manager\` 0.6.0.
[\`sandbar migrate\`](migrate.md) writes it by these tables. A row covers all under its value that has no row
of its own. What your values leave unset gets our default, unless a note says otherwise. The \`tls\` values
need \`enableTLS\`, apart from \`tls.oidc\`.

## The controller chart

${chartTables(CHARTS.controller)}

## The manager chart

${chartTables(CHARTS.manager)}
`;

const NOTICE = '<!-- Written by `npm run generate`. -->\n\n';

/** The text of each page, by its path. */
export const referencePages = (): Record<string, string> => ({
  'docs/config.md': NOTICE + configPage(),
  'docs/helm-values.md': NOTICE + helmPage(),
  'docs/ports.md': NOTICE + portsPage(),
});
