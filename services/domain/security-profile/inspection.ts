// An E2B caller's own HTTP rules, which run in the egress service ahead of the security profiles.
import { z } from 'zod';
import { ruleActions, ruleMatch, securityRule } from '../../../crds/security-profile.ts';
import type { Keyring } from '../../platform/crypto/keyring.ts';
import { messageOf } from '../../platform/errors.ts';
import { isHeaderValue } from '../../platform/http/headers.ts';
import { compileRegex } from '../../platform/regex.ts';
import type { CallerRules } from '../../protocol/agent/caller-rules.ts';
import { domainCovers } from '../network/hosts.ts';
import { compileEdits, compileRule, type CompiledRule } from './compile.ts';
import { inField, throwInvalid } from './invalid.ts';
import { compileClause, normalizeDomain } from './match.ts';
import {
  CredentialUnavailable,
  type HttpDestination,
  type HttpRequest,
  type RuleDeps,
} from './request.ts';

const MAX_RULES = 64;
/**
 * The most JSON that the transforms may have, and the rules too. Sealed, they share an annotation.
 */
const MAX_BYTES = 32 * 1024;
const MAX_REGEXES = 32;
const MAX_REGEX_SIZE = 1000;
const PLACEHOLDER = /\$\{e2b\.(secrets|identity\.tokens)\.([^{}]+)\}/g;

/** Makes the schema refuse what is too large, or does not compile. */
const compiling =
  <T>(compile: (value: T) => unknown) =>
  (value: T, context: z.RefinementCtx): void => {
    try {
      if (Buffer.byteLength(JSON.stringify(value)) > MAX_BYTES)
        throwInvalid('must be at most 32 KiB');
      compile(value);
    } catch (error) {
      context.addIssue({ code: 'custom', message: messageOf(error) });
    }
  };

/**
 * Compiles transforms to rules. The most exact domain that covers a host applies alone, and only to
 * HTTPS, as in E2B.
 */
function compileTransforms(transforms: Record<string, Record<string, string>>): CompiledRule[] {
  const given = Object.entries(transforms).map(([name, headers]) => ({
    domain: name === '*' ? throwInvalid('"*" alone is no domain') : normalizeDomain(name),
    set: Object.entries(headers).map(([name, value]) => ({ name: name.toLowerCase(), value })),
  }));
  const exactness = (domain: string) => (domain.startsWith('*') ? domain.length : 1000);
  const domains = given.map(({ domain }) => domain).sort((a, b) => exactness(b) - exactness(a));
  if (new Set(domains).size < domains.length) throwInvalid('a domain is named twice');

  return given.map(({ domain, set }) => {
    const concerns = ({ scheme, host }: HttpDestination) =>
      set.length > 0 &&
      scheme === 'https' &&
      domains.find((each) => domainCovers(each, host)) === domain;
    return {
      name: `for ${domain}`,
      clauses: [{ ...compileClause({ domains: [domain] }), concerns }],
      edits: inField(domain, () => compileEdits({ set })),
      audits: [],
    };
  });
}

/** E2B's transforms: the headers to set, by host or `*.host`. */
export const Transforms = z
  .record(z.string(), z.record(z.string(), z.string()))
  .superRefine(compiling(compileTransforms));

const CallerRule = z.strictObject({
  name: securityRule.shape.name,
  match: z.array(ruleMatch.strict()).min(1),
  actions: ruleActions.pick({ block: true, headerManipulation: true }).strict(),
});

const compileRules = (rules: z.output<typeof CallerRule>[]): CompiledRule[] =>
  rules.map((rule) => compileRule(rule));

/**
 * Compiles rules, and bounds their regular expressions in all: one request can meet every one, and
 * nothing else runs meanwhile.
 */
function checkRules(rules: z.output<typeof CallerRule>[]): void {
  const regexes = rules
    .flatMap(({ match }) => match)
    .flatMap(({ paths = [], headers = [], queryParams = [] }) =>
      [paths, headers, queryParams].flat(),
    )
    .filter(({ type }) => type === 'Regex');
  if (regexes.length > MAX_REGEXES)
    throwInvalid(`may have ${MAX_REGEXES} regular expressions at most`);
  compileRules(rules);
  const size = regexes.reduce((sum, { value }) => sum + compileRegex(value).size, 0);
  if (size > MAX_REGEX_SIZE) throwInvalid('the regular expressions repeat too much in all');
}

/** A caller's rules: those of a SecurityProfile, with only `block` and `headerManipulation`. */
export const SecurityRules = z
  .array(CallerRule)
  .max(MAX_RULES)
  .superRefine(compiling(checkRules), { when: ({ issues }) => issues.length === 0 });

/** All that a caller asks the egress service to do to its sandbox's requests. */
export const Inspection = z.object({
  transforms: Transforms.default({}),
  securityRules: SecurityRules.default([]),
});
export type Inspection = z.output<typeof Inspection>;

type Sealed = CallerRules['inspection'];

/**
 * Seals an inspection for one sandbox. Undefined if it asks for nothing, so that the sandbox's
 * traffic need not be read.
 */
export function sealInspection(keyring: Keyring, sandboxUid: string, given: Inspection): Sealed {
  const { transforms, securityRules } = given;
  if (Object.keys(transforms).length + securityRules.length === 0) return undefined;
  const text = JSON.stringify({ transforms, securityRules });
  const { current } = keyring;
  return { keyVersion: current.version, sealed: current.seal(text, `network ${sandboxUid}`) };
}

/**
 * Unseals an inspection. Throws for one that was sealed for another sandbox, so a fork needs it
 * sealed again.
 */
export function openInspection(keyring: Keyring, sandboxUid: string, given: Sealed): Inspection {
  const text = given && keyring.get(given.keyVersion).open(given.sealed, `network ${sandboxUid}`);
  // It was checked before it was sealed.
  return { transforms: {}, securityRules: [], ...JSON.parse(text ?? '{}') };
}

/** A caller's rules in the order that they run: its security rules, and then its transforms. */
export const compileInspection = ({ transforms, securityRules }: Inspection): CompiledRule[] => [
  ...compileRules(securityRules),
  ...compileTransforms(transforms),
];

/** The names of the workload tokens that some header values ask for. */
export const workloadTokensIn = (values: readonly string[]): string[] =>
  values.flatMap((value) =>
    [...value.matchAll(PLACEHOLDER)].flatMap(([, kind, name]) => (kind === 'secrets' ? [] : name!)),
  );

/**
 * Puts a secret's value in place of each `${e2b.secrets.<name>}`, and a workload token in place of
 * each `${e2b.identity.tokens.<name>}`.
 */
export async function fillPlaceholders(
  value: string,
  { method, scheme }: HttpRequest,
  { callerSecret, workloadToken }: RuleDeps,
): Promise<string> {
  if (method === 'TRACE') throw new CredentialUnavailable('TRACE would echo it');
  const tokens = new Map<string, string | undefined>();
  for (const name of new Set(workloadTokensIn([value])))
    tokens.set(name, await workloadToken(name));
  return value.replace(PLACEHOLDER, (_, kind: string, name: string) => {
    const [what, filling] =
      kind === 'secrets' ? ['secret', callerSecret(name)] : ['workload token', tokens.get(name)];
    if (scheme !== 'https') throw new CredentialUnavailable(`a ${what} is sent only over HTTPS`);
    if (filling === undefined) throw new CredentialUnavailable(`there is no ${what} ${name}`);
    if (!isHeaderValue(filling))
      throw new CredentialUnavailable(`${what} ${name} does not fit in a header`);
    return filling;
  });
}
