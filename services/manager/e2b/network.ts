import { z } from 'zod';
import { normalizeHost } from '../../domain/network/hosts.ts';
import {
  EMPTY_NETWORK_REQUEST,
  type NetworkRequest,
} from '../../domain/network/network-request.ts';
import { parseRange } from '../../domain/network/ranges.ts';
import type { SandboxDeps } from '../../domain/sandbox/deps.ts';
import { SecurityRules, Transforms } from '../../domain/security-profile/inspection.ts';
import { describeIssues, DomainError } from '../../platform/errors.ts';
import { readSettledSandbox } from '../owned-sandboxes.ts';
import { refuseOthersSecrets } from '../use-cases/check-network.ts';
import { updateNetwork } from '../use-cases/update-network.ts';
import { EgressProxyField, presentProxy } from './egress-proxy.ts';
import { refuseUnread, WAIT_MS } from './fields.ts';
import { newRouter } from './router.ts';

/** OpenKruise's metadata key that holds a security profile's rules, as JSON. */
export const SECURITY_RULES = 'e2b.agents.kruise.io/security-rules';

const MAX_ENTRIES = 500;
const MAX_LIST_BYTES = 16 * 1024;
const MAX_DNS_SERVERS = 10;
const ALL_TRAFFIC = '0.0.0.0/0';

const isRange = (entry: string): boolean => parseRange(entry) !== undefined;

function isDomain(entry: string): boolean {
  const host = normalizeHost(entry.replace(/^\*\./, ''));
  return host !== undefined && !isRange(host);
}

const listOf = (entry: z.ZodType<string>) =>
  z
    .array(entry)
    .max(MAX_ENTRIES)
    .refine((all) => all.join().length <= MAX_LIST_BYTES, 'must be at most 16 KiB')
    .nullish();

const entry = z.string().trim().toLowerCase();

const Headers = z.record(
  z.string(),
  z
    .string()
    .regex(
      /^(?!.*\$\{e2b\.(?!(secrets|identity\.tokens)\.))/s,
      'Sandbar fills in only ${e2b.secrets.<name>} and ${e2b.identity.tokens.<name>}',
    ),
);
const Rule = z.strictObject({
  transform: z.strictObject({ headers: Headers.nullish() }).nullish(),
});

/** The fields about traffic out of a sandbox, in a create's `network` and in an update. */
const Egress = z.looseObject({
  allowOut: listOf(
    entry.refine(
      (each) => isRange(each) || isDomain(each),
      'must be an address, a CIDR, a domain or *.<domain>',
    ),
  ),
  denyOut: listOf(entry.refine(isRange, 'must be an address or a CIDR: domains cannot be denied')),
  dnsServers: z
    .array(entry.pipe(z.ipv4('must be an IPv4 address')))
    .max(MAX_DNS_SERVERS)
    .nullish(),
  egressProxy: EgressProxyField.nullish(),
  rules: z
    .record(z.string(), z.array(Rule))
    .transform((byHost) =>
      Object.fromEntries(
        Object.entries(byHost).map(([host, rules]) => [
          host,
          Object.fromEntries(
            rules.flatMap(({ transform }) => Object.entries(transform?.headers ?? {})),
          ),
        ]),
      ),
    )
    .pipe(Transforms)
    .nullish(),
});

/** Reads a caller's rules for traffic out. `path` is what errors put before each field's name. */
export function readEgress(
  fields: unknown,
  allowInternetAccess: boolean | null | undefined,
  path = '',
): Omit<NetworkRequest, 'securityRules'> {
  const { data, error } = Egress.safeParse(fields);
  if (error) throw new DomainError('invalid', path + describeIssues(error));
  const { allowOut, denyOut, dnsServers, egressProxy, rules, ...unread } = data;
  refuseUnread(unread, path);

  const deniesAll = allowInternetAccess === false || denyOut?.includes(ALL_TRAFFIC);
  if (!deniesAll && allowOut?.some((each) => !isRange(each))) {
    const message = `${path}allowOut: with a domain, denyOut must have ALL_TRAFFIC (${ALL_TRAFFIC}), or all else stays open`;
    throw new DomainError('invalid', message);
  }
  return {
    allowInternetAccess: allowInternetAccess ?? true,
    allowOut: allowOut ?? [],
    denyOut: denyOut ?? [],
    transforms: rules ?? {},
    ...(dnsServers && { dnsServers }),
    ...(egressProxy && { proxy: egressProxy }),
  };
}

/** Reads the value of the metadata key `SECURITY_RULES`. */
export function readSecurityRules(text = '[]'): NetworkRequest['securityRules'] {
  const refusal = (why: string) =>
    new DomainError('invalid', `metadata "${SECURITY_RULES}": ${why}`);
  let given: unknown;
  try {
    given = JSON.parse(text);
  } catch {
    throw refusal('must be a JSON array of rules');
  }
  const { data, error } = SecurityRules.safeParse(given);
  if (error) throw refusal(describeIssues(error));
  return data;
}

/** A sandbox's rules for traffic out, in the fields that set them. */
export function presentEgress({
  allowOut,
  denyOut,
  dnsServers,
  transforms,
  proxy,
}: NetworkRequest = EMPTY_NETWORK_REQUEST) {
  const rules = Object.entries(transforms).map(([host, headers]) => [
    host,
    [{ transform: { headers } }],
  ]);
  return {
    ...(allowOut.length > 0 && { allowOut }),
    ...(denyOut.length > 0 && { denyOut }),
    ...(dnsServers && { dnsServers }),
    ...(proxy && { egressProxy: presentProxy(proxy) }),
    ...(rules.length > 0 && { rules: Object.fromEntries(rules) as object }),
  };
}

const Update = z.looseObject({ allow_internet_access: z.boolean().nullish() });

/** Changing a running sandbox's network rules. */
export const networkRoutes = (deps: SandboxDeps) =>
  newRouter().put('/sandboxes/:id/network', async (ctx) => {
    const { allow_internet_access, ...fields } = Update.parse(ctx.request.body);
    const egress = readEgress(fields, allow_internet_access);
    const sandbox = await readSettledSandbox(deps, ctx.state.owners, ctx.params.id, WAIT_MS);
    refuseOthersSecrets(ctx.state.key, sandbox, egress);
    await updateNetwork(deps, sandbox, egress);
    ctx.status = 204;
  });
