// The config's section for the provider that people sign in with.
import { z } from 'zod';
import { baseUrl, entryName, namespace, objectName, section } from './values.ts';

const text = z.string().min(1);

export const OidcSection = section({
  issuer: baseUrl('https://login.example.com')
    .startsWith('https://', 'must be an https URL')
    .describe('Exactly as in the `iss` of its tokens.'),
  name: text.max(64).default('single sign-on').describe('What the sign-in page calls it.'),
  clientId: text.describe("The console's ID at the provider."),
  clientSecret: objectName
    .optional()
    .describe('Your Secret with `clientSecret`. When unset, the console is a public client.'),
  teams: z
    .record(
      namespace.refine((name) => !name.includes('--'), 'must be a namespace without "--"'),
      z.array(text).min(1),
    )
    .refine((teams) => Object.keys(teams).length > 0, 'must name a team')
    .describe(
      'For each team, the groups whose people are in it. The team `admin` runs the install.',
    ),
  groupsClaim: text.default('groups').describe("The ID token's claim that has the groups."),
  scopes: z
    .array(z.string().regex(/^[!#-[\]-~]+$/, 'must be one scope'))
    .optional()
    .describe(
      'Asked for beside `openid`. When unset, those of `email`, `profile`, `groups` and `offline_access` that the provider lists.',
    ),
  audiences: z
    .array(text)
    .default([])
    .describe("The `aud` of scripts' tokens, where it is not `clientId`."),
  caConfigMap: objectName
    .optional()
    .describe("Your ConfigMap with the provider's CA. The public CAs when unset."),
  caKey: entryName.default('ca.crt').describe('Its entry.'),
})
  .optional()
  .describe('The provider that people [sign in](sign-in.md) with.');
