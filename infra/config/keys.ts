// The config's sections for API keys, their quotas, and the tokens that we sign.
import { z } from 'zod';
import { MYSQL_ENTRIES, NAMES } from '../../crds/names.ts';
import { baseUrl, duration, entryName, objectName, port, section } from './values.ts';

export const KeysSection = section({
  auth: z
    .boolean()
    .default(true)
    .describe('With `false`, every caller is the admin, and there are no other keys.'),
  adminKeySecret: objectName
    .optional()
    .describe(
      `Your Secret with the admin's API key. When unset, \`${NAMES.adminKeySecret}\` is made at first start.`,
    ),
  adminKeyEntry: entryName.default('apiKey').describe('Its entry.'),
  masterKeySecret: objectName
    .optional()
    .describe(
      `Your Secret with 32 or more random bytes as \`v1\`. When unset, \`${NAMES.keysSecret}\` is made at first start.`,
    ),
  mysqlSecret: objectName
    .optional()
    .describe(
      `Your Secret with \`${MYSQL_ENTRIES.dsn}\` and \`${MYSQL_ENTRIES.pepper}\`, to keep [teams' keys](teams.md) in MySQL. When unset, they are in the Secret \`${NAMES.keyStore}\`.`,
    ),
  keepPlainKeys: z
    .boolean()
    .default(false)
    .describe(
      "Leaves what OpenKruise stored in plain text as it is, for [the way back](migrate.md#the-way-back): the keys in that Secret, and its sandboxes' tokens and env vars.",
    ),
});

export const QuotaSection = section({
  redis: section({
    host: z
      .union([objectName, z.ipv6()], 'must be a host name or an address, without a port')
      .describe('Of a Redis or Valkey server.'),
    port: port.default(6379).describe('Its port.'),
    db: z.int().min(0).max(65535).default(0).describe('Its database.'),
    tls: z.boolean().default(false).describe('With a certificate from a public CA.'),
    credentialsSecret: objectName
      .optional()
      .describe('Your Secret with `password`, and perhaps `username`.'),
  })
    .optional()
    .describe(
      'Not needed: [quotas](quotas.md#how-exact-they-are) are exact without it. It is accepted, and nothing connects to that server.',
    ),
});

const httpsUrl = z.url({ protocol: /^https$/, error: 'must be an https URL' });

export const TokensSection = section({
  issuer: baseUrl('https://api.sandbox.example.com')
    .optional()
    .describe(
      "The `iss` of [our tokens](tokens.md), and where verifiers find our keys. The API's URL when unset.",
    ),
  keysSecret: objectName
    .optional()
    .describe(
      `An empty Secret of yours, for the controller to keep the signing keys in. When unset, \`${NAMES.tokenKeysSecret}\` is made.`,
    ),
  rotateEvery: duration.default('720h').describe('How long each signing key signs.'),
  trafficValidity: duration.default('720h').describe('Of a traffic token. At least 5m.'),
  identityValidity: duration.default('1h').describe("Of a sandbox's identity token. At least 1m."),
  identityAudience: z.string().min(1).default('sandbar').describe('Its `aud`.'),
  clockSkew: duration.default('1m').describe("How far a traffic token's times may be off."),
  oidc: section({
    discoveryUrl: httpsUrl.describe('Of its `openid-configuration`.'),
    clientSecret: objectName.describe('Your Secret with `clientId` and `clientSecret`.'),
    audience: z.string().min(1).optional().describe('Asked for, and demanded. Any when unset.'),
    caConfigMap: objectName
      .optional()
      .describe("Your ConfigMap with the provider's CA. The public CAs when unset."),
    caKey: entryName.default('ca.crt').describe('Its entry.'),
  })
    .optional()
    .describe('An outside provider, which then issues the traffic tokens.'),
});
