import { readFileSync } from 'node:fs';
import type { z } from 'zod';
import { NAMES } from '../../crds/names.ts';
import { findContradictions } from './contradictions.ts';
import { PoolSection } from './pools.ts';
import { withAgentDefaults, withPreset } from './presets.ts';
import {
  ambiguousBlanks,
  ConfigError,
  inPlainWords,
  problemOf,
  withoutEmptySections,
} from './problems.ts';
import { ConfigSections, type Config, type ConfigInput } from './schema.ts';
import { decodeText, YamlFile } from './yaml.ts';

export type { Config, ConfigInput } from './schema.ts';

/** Those sections of a parsed config that a function reads. */
export type ConfigPart<Key extends keyof Config> = Pick<Config, Key>;

/** A section of the config as a construct's prop, in which keys with a default may be left out. */
export type ConfigProp<Key extends keyof Config> = NonNullable<ConfigInput[Key]>;

function parseWith<T>(schema: z.ZodType<T>, input: unknown): T {
  const given = withAgentDefaults(withPreset(withoutEmptySections(input ?? {})));
  const result = schema.safeParse(given, { reportInput: true, error: inPlainWords });
  if (!result.success) throw new ConfigError(result.error.issues.map(problemOf));
  return result.data;
}

/** Fills in the defaults. Throws with a line for each unknown key or bad value. */
export function parseConfig(input: unknown): Config {
  const config = parseWith(ConfigSections, input);
  const contradictions = findContradictions(config);
  const problems = contradictions.length > 0 ? contradictions : ambiguousBlanks(input, config);
  if (problems.length > 0) throw new ConfigError(problems);
  return config;
}

/** A construct's type says which of these three it needs. */
const AnySections = ConfigSections.partial({ domain: true, image: true, ingress: true });

/**
 * Fills in the defaults of a construct's props, which are some of the config's sections, and checks
 * each of them. Only `parseConfig` has all sections, and so can check how they combine.
 */
export const resolveProps = <Props extends Partial<ConfigInput>>(props: Props) =>
  parseWith(AnySections, props) as ConfigPart<keyof Props & keyof Config>;

/** Fills in the defaults of one entry of `pools`, and checks it. */
export const parsePool = (entry: ConfigProp<'pools'>[number]) => parseWith(PoolSection, entry);

/** Reads and parses a YAML file. An error names the line of each problem. */
export function readConfig(file: string): Config {
  let yaml: YamlFile | undefined;
  try {
    yaml = new YamlFile(decodeText(readFileSync(file)), { merge: true });
    return parseConfig(yaml.value);
  } catch (cause) {
    const detail =
      yaml && cause instanceof ConfigError ? cause.inFile(yaml) : (cause as Error).message;
    throw new Error(`Cannot use ${file}:\n${detail}`, { cause });
  }
}

/** Every domain that is served, the main one first. */
export const domainsOf = ({
  domain,
  extraDomains,
}: ConfigPart<'domain' | 'extraDomains'>): string[] => [domain, ...extraDomains];

/** The domains without their ports. */
export const hostsOf = (config: ConfigPart<'domain' | 'extraDomains'>): string[] => [
  ...new Set(domainsOf(config).map((each) => each.replace(/:\d+$/, ''))),
];

/** The Ingress controller that the config names, or else the one that its class suggests. */
export function ingressControllerOf({ ingress, preset }: ConfigPart<'ingress' | 'preset'>) {
  const words = ingress.className.split(/[.-]/);
  const guess = (['nginx', 'traefik', 'alb', 'gce'] as const).find((each) => words.includes(each));
  // Alibaba's ALB shares its class and its annotations' prefix with Amazon's, but not their meaning.
  return (
    ingress.controller ?? (guess === 'alb' && preset === 'ack' ? 'ack-alb' : (guess ?? 'other'))
  );
}

/** The E2B API's public URL. */
export const apiUrl = ({ domain, ingress }: ConfigPart<'domain' | 'ingress'>): string =>
  `${ingress.tls ? 'https' : 'http'}://api.${domain}`;

/** The console's public URL. */
export const consoleUrl = ({ domain, ingress }: ConfigPart<'domain' | 'ingress'>): string =>
  `${ingress.tls ? 'https' : 'http'}://console.${domain}`;

/** Where the admin's E2B API key is kept. */
export const adminKeyRef = ({ namespace, keys }: ConfigPart<'namespace' | 'keys'>) => ({
  namespace,
  name: keys.adminKeySecret ?? NAMES.adminKeySecret,
  key: keys.adminKeyEntry,
});

/** Whether the install deploys a state store of its own. */
export const hasBundledStore = ({ nodeAgent, state }: ConfigPart<'nodeAgent' | 'state'>): boolean =>
  nodeAgent.enabled && !state.s3;

/** Whether teams' API keys are kept in a Secret. */
export const usesKeySecret = ({ keys }: ConfigPart<'keys'>): boolean =>
  keys.auth && !keys.mysqlSecret;

/** Whether the controller makes the Secret for the console's sessions. */
export const makesSessionSecret = ({ console }: ConfigPart<'console'>): boolean =>
  console.enabled && !console.sessionSecret;

/** The name of the Secret with the master keys. */
export const masterKeySecret = ({ keys }: ConfigPart<'keys'>): string =>
  keys.masterKeySecret ?? NAMES.keysSecret;

/** The name of the Secret with the egress service's CA. */
export const egressCaSecret = ({ egress }: ConfigPart<'egress'>): string =>
  egress.caSecret ?? NAMES.egressCa;

/** Every namespace that the config puts sandboxes in. `default` is not ours to label unless it is listed. */
export function sandboxNamespaces({
  pools,
  namespaces,
}: ConfigPart<'pools' | 'namespaces'>): Config['namespaces'] {
  const implied = pools.map(({ namespace: name }) => ({
    name,
    create: name !== 'default',
    podSecurity: 'baseline' as const,
  }));
  return [...new Map([...implied, ...namespaces].map((each) => [each.name, each])).values()];
}
