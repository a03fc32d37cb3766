import { z } from 'zod';

const Sealed = z.object({ keyVersion: z.int(), sealed: z.string() });

/** What an E2B caller asked of its sandbox's traffic. It can only narrow the operator's policy. */
export const CallerRules = z.object({
  /** 2 with `dnsServers` or `proxy`, which a reader of version 1 would quietly leave out. */
  version: z.literal([1, 2]),
  /** Grows with each change, so that a late copy never undoes a newer one. */
  revision: z.int(),
  /** False is as `denyOut` of everything. */
  allowInternetAccess: z.boolean(),
  /** Addresses, CIDRs and lowercase domains, which may start with `*.`. These beat `denyOut`. */
  allowOut: z.array(z.string()),
  denyOut: z.array(z.string()),
  /** The name servers that go with `allowOut`'s domains, in place of the pod's own. */
  dnsServers: z.array(z.string()).optional(),
  /** What the egress service does to requests, sealed since it may hold credentials. */
  inspection: Sealed.optional(),
  /** The SOCKS5 proxy that all TCP leaves through, sealed with its password. */
  proxy: Sealed.optional(),
});
export type CallerRules = z.output<typeof CallerRules>;
