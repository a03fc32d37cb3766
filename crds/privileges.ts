// What a sandbox's pod may have only where the config allows it for its namespace.
import { z } from 'zod';

/** The privileges that Pod Security's `baseline` level refuses too. */
export const BEYOND_BASELINE = [
  'privileged',
  'hostNamespaces',
  'hostPorts',
  'hostPaths',
  'hostProbes',
  'capabilities',
  'unconfined',
  'sysctls',
  'containers',
] as const;

/** Every privilege, by its name in the config's `namespaces[].allow`. */
export const PRIVILEGES = [...BEYOND_BASELINE, 'nodeVolumes', 'systemPriority'] as const;
export type Privilege = (typeof PRIVILEGES)[number];

/** Stands for every ServiceAccount of a namespace. */
export const ANY_ACCOUNT = '*';

/** What the sandboxes of one namespace may have. */
export const NamespaceGrant = z.object({
  namespace: z.string(),
  allow: z.array(z.string()),
  serviceAccounts: z.array(z.string()),
});
export type NamespaceGrant = z.output<typeof NamespaceGrant>;

/** The namespaces that never have sandboxes, since their Secrets and accounts open the cluster. */
export const closedNamespaces = (systemNamespace: string): string[] => [
  systemNamespace,
  'kube-system',
];

/**
 * Matches the image names that reach what a node holds for others: an image that was made from a saved
 * state, and the start of an ID, which containerd takes for whichever image has it. It is valid in
 * JavaScript and in CEL.
 */
export const OTHERS_IMAGE = '^(localhost/sandbar-state[:@]|sha256:[0-9a-f]{0,63}$)';
