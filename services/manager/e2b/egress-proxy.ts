// The field `egressProxy`, of a create's `network` and of an update.
import { X509Certificate } from 'node:crypto';
import { isIPv6 } from 'node:net';
import { z } from 'zod';
import type { EgressProxy } from '../../domain/network/egress-proxy.ts';
import { normalizeHost } from '../../domain/network/hosts.ts';

/** SOCKS5 gives the length of a user name and of a password in one byte. */
const MAX_CREDENTIAL_BYTES = 255;
const MAX_CA_BYTES = 8192;

/** A text that may be left out. An empty one counts as that. */
const optionalText = (maxBytes: number) =>
  z
    .string()
    .refine((text) => Buffer.byteLength(text) <= maxBytes, `must be at most ${maxBytes} bytes`)
    .nullish()
    .transform((text) => text || undefined);

const Address = z
  .string()
  .trim()
  .max(300)
  .transform((text, context) => {
    const [, inBrackets, plain = '', digits] = /^(?:\[(.*)\]|([^:]*)):(\d{1,5})$/.exec(text) ?? [];
    const host = normalizeHost(inBrackets && isIPv6(inBrackets) ? inBrackets : plain);
    const port = Number(digits);
    if (host && port >= 1 && port <= 65535) return { host, port };
    context.addIssue('must be <host>:<port> with no scheme, such as proxy.example.com:1080');
    return z.NEVER;
  });

/** Whether a text has PEM certificates, and no other PEM block, such as a private key. */
function hasOnlyCertificates(pem: string): boolean {
  const blocks = pem.split(/(?=-----BEGIN )/).filter((part) => part.startsWith('-----BEGIN '));
  try {
    return blocks.map((block) => new X509Certificate(block)).length > 0;
  } catch {
    return false;
  }
}

const Tls = z
  .strictObject({
    enabled: z.boolean(),
    serverName: optionalText(253)
      .refine((name) => !name || normalizeHost(name), 'must be a host name')
      .transform((name) => name && normalizeHost(name)),
    caCert: optionalText(MAX_CA_BYTES).refine(
      (pem) => !pem || hasOnlyCertificates(pem),
      'must be certificates in PEM',
    ),
  })
  .refine(
    ({ enabled, serverName, caCert }) => enabled || !(serverName ?? caCert),
    'can have serverName or caCert only if it is enabled',
  )
  .transform(({ enabled, ...rest }) => (enabled ? rest : undefined));

export const EgressProxyField = z
  .strictObject({
    address: Address,
    username: optionalText(MAX_CREDENTIAL_BYTES),
    password: optionalText(MAX_CREDENTIAL_BYTES),
    tls: Tls.nullish(),
  })
  .refine(({ username, password }) => username ?? !password, 'a password needs a username')
  .transform(({ address, tls, ...login }): EgressProxy => ({
    ...address,
    ...login,
    tls: tls ?? undefined,
  }));

/** A proxy as a sandbox's info shows it: without its password and its CAs. */
export const presentProxy = ({ host, port, username, tls }: EgressProxy) => ({
  address: isIPv6(host) ? `[${host}]:${port}` : `${host}:${port}`,
  username,
  tls: tls && { enabled: true, serverName: tls.serverName },
});
