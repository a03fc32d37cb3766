// What a service needs in order to use something outside itself: its settings, its rights and its mounts.
import type { k8s } from 'cdk8s-plus-29';
import { KINDS } from '../../crds/index.ts';
import { GROUP } from '../../crds/kind.ts';
import { STORE_BINDING } from '../../crds/labels.ts';
import { NAMES } from '../../crds/names.ts';
import { PORTS } from '../../crds/ports.ts';
import type {
  BuildSettings,
  EnvFor,
  SignInSettings,
  StoreSettings,
  TokenSettings,
  TracingSettings,
} from '../../crds/settings.ts';
import { imageReference, pullPolicyOf } from '../config/image.ts';
import { apiUrl, type ConfigPart } from '../config/index.ts';
import { inSeconds, sizeInBytes } from '../config/values.ts';

/** The API group of each resource that a service has rights to. */
const API_GROUPS: Readonly<Record<string, string>> = {
  ...Object.fromEntries(KINDS.map(({ plural }) => [plural, GROUP])),
  pods: '',
  podtemplates: '',
  events: '',
  limitranges: '',
  namespaces: '',
  nodes: '',
  persistentvolumeclaims: '',
  persistentvolumes: '',
  secrets: '',
  configmaps: '',
  services: '',
  endpointslices: 'discovery.k8s.io',
  networkpolicies: 'networking.k8s.io',
  runtimeclasses: 'node.k8s.io',
  servicecidrs: 'networking.k8s.io',
  tokenreviews: 'authentication.k8s.io',
  subjectaccessreviews: 'authorization.k8s.io',
  poddisruptionbudgets: 'policy',
  validatingadmissionpolicies: 'admissionregistration.k8s.io',
  validatingadmissionpolicybindings: 'admissionregistration.k8s.io',
  leases: 'coordination.k8s.io',
  mutatingwebhookconfigurations: 'admissionregistration.k8s.io',
  validatingwebhookconfigurations: 'admissionregistration.k8s.io',
};

/** Some verbs on one resource. */
export interface AccessRule {
  readonly verbs: string[];
  readonly apiGroup: string;
  /** A plural, perhaps with a subresource: `pods/status`. */
  readonly resourceType: string;
  /** @default every object of the resource */
  readonly names?: readonly string[];
}

/** The verbs that a watched cache needs. */
export const WATCH = ['list', 'watch'];

/** A rule for one resource, or for only some of its objects. */
export function may(verbs: string[], resourceType: string, names?: readonly string[]): AccessRule {
  const apiGroup = API_GROUPS[resourceType.replace(/\/.*/, '')];
  if (apiGroup === undefined) throw new Error(`The API group of ${resourceType} is not known`);
  return { verbs, apiGroup, resourceType, names };
}

/** A volume, and where the container reads it. */
export interface ReadOnlyVolume {
  readonly path: string;
  readonly volume: k8s.Volume;
}

/** What a service needs to watch all the sources of network rules. */
export const POLICY_RIGHTS = {
  clusterRules: [
    ...['trafficpolicies', 'globaltrafficpolicies'].map((plural) => may(WATCH, plural)),
    ...['securityprofiles', 'globalsecurityprofiles'].map((plural) => may(WATCH, plural)),
  ],
  rules: [
    may(WATCH, 'pods'),
    may(WATCH, 'configmaps', [NAMES.isolationConfig, NAMES.clusterAddresses]),
  ],
};

/** Where the state store is: the operator's bucket, or else the bundled store. */
function storeEnv({
  namespace,
  state,
}: ConfigPart<'namespace' | 'state'>): Omit<EnvFor<typeof StoreSettings>, 'SYSTEM_NAMESPACE'> {
  const s3 = state.s3 ?? {
    bucket: 'states',
    prefix: '',
    region: 'us-east-1',
    endpoint: `https://${NAMES.store}.${namespace}.svc:${PORTS.store.s3}`,
    pathStyle: true,
    credentialsSecret: NAMES.storeSecret,
  };
  return {
    STORE_BUCKET: s3.bucket,
    STORE_PREFIX: s3.prefix,
    STORE_REGION: s3.region,
    STORE_ENDPOINT: s3.endpoint,
    STORE_PATH_STYLE: s3.pathStyle,
    STORE_SECRET: s3.credentialsSecret,
    STORE_IS_BUNDLED: !state.s3,
    STORE_IS_BOUND: true,
  };
}

/** What a service needs to use the state store. An install without the node agent has none. */
export function storeAccess(config: ConfigPart<'namespace' | 'state' | 'nodeAgent'>) {
  if (!config.nodeAgent.enabled) return { env: {}, rules: [] };
  const env = storeEnv(config);
  const rules = [
    may(['get'], 'configmaps', [STORE_BINDING, ...(env.STORE_IS_BUNDLED ? [NAMES.serverCa] : [])]),
    ...(env.STORE_SECRET ? [may(['get'], 'secrets', [env.STORE_SECRET])] : []),
  ];
  return { env, rules };
}

/** What a service needs to sign or verify tokens. */
export function tokenAccess(config: ConfigPart<'tokens' | 'domain' | 'ingress'>) {
  const { tokens } = config;
  const env: EnvFor<typeof TokenSettings> = {
    TOKEN_KEYS_SECRET: tokens.keysSecret ?? NAMES.tokenKeysSecret,
    TOKEN_ISSUER: tokens.issuer ?? apiUrl(config),
    TRAFFIC_TOKEN_SECONDS: inSeconds(tokens.trafficValidity),
    IDENTITY_TOKEN_SECONDS: inSeconds(tokens.identityValidity),
    IDENTITY_AUDIENCE: tokens.identityAudience,
    CLOCK_SKEW_SECONDS: inSeconds(tokens.clockSkew),
  };
  return { env, rules: [may([...WATCH, 'get'], 'secrets', [env.TOKEN_KEYS_SECRET])] };
}

const OIDC_CA_DIR = '/etc/sandbar/oidc';
const SIGN_IN_CA_DIR = '/etc/sandbar/sign-in-ca';
const TRACING_CA_DIR = '/etc/sandbar/tracing-ca';
const TRACING_HEADERS_DIR = '/etc/sandbar/tracing-headers';

/** One entry of a ConfigMap, as the file `ca.crt`. */
const caVolume = (name: string, configMap: string, key: string): k8s.Volume => ({
  name,
  configMap: { name: configMap, items: [{ key, path: 'ca.crt' }] },
});

/** What a service needs to reach the OIDC provider, if there is one. */
export function oidcAccess({ tokens: { oidc } }: ConfigPart<'tokens'>) {
  const env = {
    OIDC_DISCOVERY_URL: oidc?.discoveryUrl,
    OIDC_AUDIENCE: oidc?.audience,
    OIDC_CA_FILE: oidc?.caConfigMap && `${OIDC_CA_DIR}/ca.crt`,
  } satisfies Partial<EnvFor<typeof TokenSettings>>;
  const mounts: ReadOnlyVolume[] = oidc?.caConfigMap
    ? [{ path: OIDC_CA_DIR, volume: caVolume('oidc-ca', oidc.caConfigMap, oidc.caKey) }]
    : [];
  return { env, mounts };
}

/** What the console and the manager need to reach the provider that people sign in with, if there is one. */
export function signInAccess({ oidc }: ConfigPart<'oidc'>) {
  if (!oidc) return { env: {}, mounts: [] };
  const { clientSecret: _clientSecret, caConfigMap, caKey, ...provider } = oidc;
  const env = {
    SIGN_IN: provider,
    SIGN_IN_CA_FILE: caConfigMap && `${SIGN_IN_CA_DIR}/ca.crt`,
  } satisfies EnvFor<typeof SignInSettings>;
  const mounts: ReadOnlyVolume[] = caConfigMap
    ? [{ path: SIGN_IN_CA_DIR, volume: caVolume('sign-in-ca', caConfigMap, caKey) }]
    : [];
  return { env, mounts };
}

/** What a service needs to reach the traces' collector. Nothing that runs beside sandboxes gets it. */
export function tracingAccess({ tracing }: ConfigPart<'tracing'>) {
  const env: EnvFor<typeof TracingSettings> = {
    TRACING_ENDPOINT: tracing?.endpoint,
    TRACING_SAMPLE_RATIO: tracing?.sampleRatio,
    TRACING_HEADERS_DIR: tracing?.headersSecret && TRACING_HEADERS_DIR,
    TRACING_CA_FILE: tracing?.caConfigMap && `${TRACING_CA_DIR}/ca.crt`,
  };
  const mounts: ReadOnlyVolume[] = [];
  if (tracing?.headersSecret) {
    const secret = { secretName: tracing.headersSecret };
    mounts.push({ path: TRACING_HEADERS_DIR, volume: { name: 'tracing-headers', secret } });
  }
  if (tracing?.caConfigMap) {
    const volume = caVolume('tracing-ca', tracing.caConfigMap, tracing.caKey);
    mounts.push({ path: TRACING_CA_DIR, volume });
  }
  return { env, mounts };
}

/** How the manager checks builds and the controller runs them. Undefined where they are off. */
export function buildSettingsOf(config: ConfigPart<'builds' | 'image'>): BuildSettings | undefined {
  const { enabled, baseImage, maxUpload, maxUploadsPerTeam, ...rest } = config.builds;
  const base = {
    image: imageReference(config.image, baseImage),
    pullPolicy: pullPolicyOf(config.image, baseImage),
    pullSecrets: config.image.pullSecrets,
  };
  const maxUploadBytes = sizeInBytes(maxUpload);
  const maxUploadBytesPerTeam = maxUploadsPerTeam
    ? sizeInBytes(maxUploadsPerTeam)
    : 5 * maxUploadBytes;
  return enabled ? { ...rest, base, maxUploadBytes, maxUploadBytesPerTeam } : undefined;
}
