// The kinds of rule that carry a Helm value over to our config, and the converters that they use.
import { isMap } from '../config/presets.ts';
import { inSeconds } from '../config/values.ts';

/** One of OpenKruise's two charts. */
export type HelmChart = 'controller' | 'manager';

/** What a rule can ask of the values beside its own, and tell the user. */
export interface HelmRuleContext {
  /** A value of the same chart, by its path. */
  get(path: string): unknown;
  tell(note: string): void;
}

/** Gives the value for our key, or undefined where the key is not to be set. Throws if it cannot. */
type Convert = (value: unknown, context: HelmRuleContext) => unknown;

/**
 * What becomes of some Helm values, and of all under them that no longer path covers: they go to a
 * key of ours, into a Secret, or nowhere.
 */
export type HelmRule = { readonly from: readonly [string, ...string[]] } & (
  | {
      readonly to: string;
      readonly convert?: Convert;
      readonly remark?: string;
      readonly assumed?: unknown;
    }
  | { readonly secret: SecretEntry; readonly when?: (context: HelmRuleContext) => unknown }
  | { readonly dropped: string }
);

/** Where a secret value goes. */
interface SecretEntry {
  readonly name: string;
  readonly entry: string;
  /** Our key that names the Secret. */
  readonly key: string;
}

/** A rule that carries one value over to the key `to`. */
export const map = (from: string, to: string, convert?: Convert, remark?: string): HelmRule => ({
  from: [from],
  to,
  convert,
  remark,
});

/**
 * Gives a rule a value for when its own is unset: a chart's default that is not ours, and that an
 * install relies on.
 */
export const assuming = (assumed: unknown, rule: HelmRule): HelmRule => ({ ...rule, assumed });

/** Rules for values that keep their names under another section. */
export const alike = (from: string, to: string, ...names: string[]): HelmRule[] =>
  names.map((name) => map(from + name, to + name));

/** A rule that leaves values out, with the reason. */
export const drop = (from: string | HelmRule['from'], dropped: string): HelmRule => ({
  from: typeof from === 'string' ? [from] : from,
  dropped,
});

function mapOf(value: unknown): Record<string, unknown> {
  if (isMap(value)) return value;
  throw new Error('must be a map');
}

/** Converts a value only where a switch of the chart's is on. */
export const ifOn =
  (path: string, convert: Convert = (value) => value): Convert =>
  (value, context) =>
    context.get(path) ? convert(value, context) : undefined;

/** Leaves our key unset unless the value is true. */
export const onlyTrue: Convert = (value) => value || undefined;

/** The names in a list of `{name}`. */
export const secretNames: Convert = (value) =>
  [value].flat().map((each) => {
    if (isMap(each) && typeof each.name === 'string') return each.name;
    throw new Error('must be a list of {name: …}');
  });

export const asNumber: Convert = (value) => (/^\d+$/.test(String(value)) ? Number(value) : value);

export const asSeconds: Convert = (value) => {
  if (/^(\d+[hms])+$/.test(String(value))) return inSeconds(String(value));
  throw new Error('must be whole hours, minutes and seconds, such as 600s');
};

/** The chart's requests and limits, into which Helm merges what is given. */
const CHART_AMOUNTS = { cpu: '2', memory: '4Gi' };

/** The given amounts over the chart's. A null takes the chart's own away. */
function amounts(given: unknown = {}) {
  const merged = given === null ? {} : { ...CHART_AMOUNTS, ...mapOf(given) };
  return Object.fromEntries(Object.entries(merged).filter(([, amount]) => amount !== null));
}

/** Requests and limits, each over the chart's own amounts. */
export const asResources: Convert = (value) => {
  const { requests, limits, ...rest } = mapOf(value);
  return { requests: amounts(requests), limits: amounts(limits), ...rest };
};

/** One set of amounts, as both requests and limits. */
export const asGuaranteed: Convert = (value) => ({
  requests: amounts(value),
  limits: amounts(value),
});

/** Our log level for klog's verbosity. The chart's own is 5. */
export const fromVerbosity: Convert = (value) => {
  if (!/^\d+$/.test(String(value))) throw new Error('must be a number');
  return Number(value) > 5 ? 'debug' : 'info';
};

const ENVOY_LEVELS: Readonly<Record<string, string>> = {
  trace: 'debug',
  warning: 'warn',
  critical: 'error',
  off: 'error',
  // An unquoted `off`.
  false: 'error',
};
/** Our log level for one of Envoy's. */
export const fromEnvoyLevel: Convert = (value) => ENVOY_LEVELS[String(value)] ?? value;

/** An affinity, without an anti-affinity that selects the chart's pods. */
export const asAffinity: Convert = (value, { tell }) => {
  const { podAntiAffinity, ...rest } = mapOf(value);
  if (!JSON.stringify(podAntiAffinity ?? '').includes('app.kubernetes.io/instance')) return value;
  tell(
    "Its podAntiAffinity selects the chart's pods, and is dropped. Our replicas keep apart by default",
  );
  return Object.keys(rest).length > 0 ? rest : undefined;
};

const OIDC_CLIENT = 'sandbar-oidc-client';

/** `tokens.oidc`, from a discovery URL. */
export const asOidc: Convert = (discoveryUrl, { tell }) => {
  tell(
    `Sandbar asks the provider for tokens. Make the Secret ${OIDC_CLIENT}, with clientId and clientSecret`,
  );
  return { discoveryUrl, clientSecret: OIDC_CLIENT };
};

/** The Issuer that the chart makes, and that goes when the chart does. */
export const CHART_ISSUER = 'sandbox-signing-issuer';

/** Whether the values name an issuer besides the chart's. */
export const hasOwnIssuer = ({ get }: HelmRuleContext): boolean =>
  (get('tls.signingIssuerName') ?? CHART_ISSUER) !== CHART_ISSUER;

/** `ingress.issuer`, unless it is the chart's own. */
export const asIssuer: Convert = (name, context) => {
  const { get, tell } = context;
  if (hasOwnIssuer(context)) return { name, kind: get('tls.signingIssuerKind') ?? 'Issuer' };
  tell("A new CA signs the Ingress's certificate. Have clients trust it, or set ingress.issuer");
};
