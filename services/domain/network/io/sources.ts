import type { z } from 'zod';
import {
  CALLER_APPS,
  ClusterAddresses,
  DEFAULT_ISOLATION,
  IsolationSettings,
  JSON_ENTRY,
  NO_ADDRESSES,
} from '../../../../crds/isolation.ts';
import { LABEL } from '../../../../crds/labels.ts';
import { NAMES } from '../../../../crds/names.ts';
import { selectorsOf, type SecurityProfile } from '../../../../crds/security-profile.ts';
import type { Kube, ListScope } from '../../../platform/kube/client.ts';
import { sharedStore } from '../../../platform/kube/registry.ts';
import {
  CONFIG_MAPS,
  PODS,
  type KubeObject,
  type Resource,
} from '../../../platform/kube/resources.ts';
import {
  GLOBAL_SECURITY_PROFILES,
  GLOBAL_TRAFFIC_POLICIES,
  SECURITY_PROFILES,
  TRAFFIC_POLICIES,
} from '../../kinds.ts';
import { podAddressesOf, selectionOf, type RuleSources } from '../effective-rules.ts';
import { versionInForce } from '../profile-rules.ts';

/**
 * The selector for our services' pods. A sandbox's template can carry a service's label, but cannot
 * shed its own.
 */
const podsOf = (...apps: string[]): string =>
  `app.kubernetes.io/name in (${apps.join()}),!${LABEL.sandboxName}`;

/**
 * Parses the JSON entry of the first ConfigMap. What cannot be read counts as absent, which opens
 * nothing.
 */
export function readJsonEntry<T>(
  maps: Iterable<{ data?: Record<string, string> }>,
  schema: z.ZodType<T>,
) {
  try {
    return schema.parse(JSON.parse([...maps][0]!.data![JSON_ENTRY]!));
  } catch {
    return undefined;
  }
}

/** Sources whose fields are replaced as the cluster changes. */
export interface WatchedRuleSources extends RuleSources {
  /** The security profiles of both kinds. */
  securityProfiles(): SecurityProfile[];
  onChange(listener: () => void): void;
}

/**
 * Watches the sources of rules until `signal` fires. `namespace` is the one that our services run
 * in.
 */
export async function watchRuleSources(
  kube: Kube,
  { namespace }: { readonly namespace: string },
  signal: AbortSignal,
): Promise<WatchedRuleSources> {
  const watch = <T extends KubeObject>(resource: Resource<T>, scope?: ListScope) =>
    sharedStore(kube, resource, scope ?? {}, signal);
  const stores = await Promise.all([
    watch(CONFIG_MAPS, { namespace, name: NAMES.isolationConfig }),
    watch(CONFIG_MAPS, { namespace, name: NAMES.clusterAddresses }),
    watch(PODS, { namespace, labelSelector: podsOf(...CALLER_APPS) }),
    watch(PODS, { namespace, labelSelector: podsOf(NAMES.egress) }),
    watch(TRAFFIC_POLICIES),
    watch(GLOBAL_TRAFFIC_POLICIES),
    watch(SECURITY_PROFILES),
    watch(GLOBAL_SECURITY_PROFILES),
  ]);
  const [settings, addresses, callers, egress, policies, globalPolicies, local, global] = stores;
  const securityProfiles = () => [...local.all(), ...global.all()];
  const read = (): RuleSources => ({
    isolation: readJsonEntry(settings.all(), IsolationSettings) ?? DEFAULT_ISOLATION,
    cluster: readJsonEntry(addresses.all(), ClusterAddresses) ?? NO_ADDRESSES,
    components: [...callers.all()].flatMap(podAddressesOf),
    egressService: [...egress.all()].flatMap(podAddressesOf),
    trafficPolicies: [...policies.all(), ...globalPolicies.all()],
    profiles: securityProfiles().flatMap((profile) =>
      selectorsOf(profile).map((selector) => selectionOf(profile, { selector })),
    ),
    profileVersions: securityProfiles().flatMap(versionInForce),
  });

  const listeners: (() => void)[] = [];
  const sources = {
    ...read(),
    securityProfiles,
    onChange: (listener: () => void) => void listeners.push(listener),
  };
  for (const store of stores) {
    store.onChange(() => {
      Object.assign(sources, read());
      for (const listener of listeners) listener();
    });
  }
  return sources;
}
