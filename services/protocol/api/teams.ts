// Teams, their quotas and their keys, as the API shows them.

/** One limit of a quota. */
export interface QuotaLimitInfo {
  /** CPU is in millicores, and memory in MiB. */
  readonly dimension: 'sandbox.count' | 'limits.cpu' | 'limits.memory';
  /** `running` leaves out paused sandboxes. */
  readonly scope: 'all' | 'running';
  readonly limit: number;
}

/** The quota of a team or of a key. */
export interface QuotaInfo {
  readonly limits: readonly QuotaLimitInfo[];
}

/** The answer of `GET` and `PATCH` on `/team/settings`, and of `PATCH /admin/teams/{name}`. */
export interface TeamInfo {
  readonly name: string;
  /** Bounds all of the team's keys and people together. Null is no limit. */
  readonly quota: QuotaInfo | null;
  /** Whether its keys and people can use each other's sandboxes and snapshots. */
  readonly sharing: boolean;
}

/** The body of those two `PATCH`es. Only an admin gives `quota`, and null lifts it. */
export type TeamChange = Partial<Pick<TeamInfo, 'quota' | 'sharing'>>;

/** The answer of `GET /admin/teams`: each team that has a key, a setting or a sandbox, by name. */
export interface TeamList {
  readonly items: readonly TeamInfo[];
}

/** How much is in use, in a quota's units. Members of warm pools count as running. */
export type QuotaAmounts = Readonly<
  Record<QuotaLimitInfo['scope'], Readonly<Record<QuotaLimitInfo['dimension'], number>>>
>;

/** What a team or a key uses, whether or not it has a quota. */
export interface QuotaUse {
  readonly used: QuotaAmounts;
  /** Its quota, with what is used of each limit. Empty if it has none. */
  readonly limits: readonly (QuotaLimitInfo & { readonly used: number })[];
}

/** What one owner in a team uses. */
export interface OwnerQuotaUse extends QuotaUse {
  readonly id: string;
  readonly kind: 'key' | 'deletedKey' | 'person';
  /** Only a key has one. */
  readonly name?: string;
}

/** What a team uses, and each of its owners. */
export interface TeamQuotaUse extends QuotaUse {
  readonly team: string;
  readonly sharing: boolean;
  /** Every key, and then each deleted key and person that uses something. */
  readonly owners: readonly OwnerQuotaUse[];
}

/** The answer of `GET /team/quotas`, which has one item, and of `GET /admin/quotas?team=`. */
export interface QuotaReport {
  readonly items: readonly TeamQuotaUse[];
}

/** An item of `GET /api-keys`. */
export interface KeyInfo {
  readonly id: string;
  readonly name: string;
  readonly team: { readonly id: string; readonly name: string };
  readonly createdAt: string;
  readonly createdBy: { readonly id: string; readonly email: string } | null;
  /** Right to within a minute. Null if no use is on record. */
  readonly lastUsed: string | null;
  readonly quota?: QuotaInfo;
  /** The ends of its secret. They are empty for an older key that has not been used since. */
  readonly mask: {
    readonly prefix: string;
    readonly valueLength: number;
    readonly maskedValuePrefix: string;
    readonly maskedValueSuffix: string;
  };
}

/** The answer of a create or a rotation, which alone show the secret. */
export interface KeyWithSecret extends KeyInfo {
  readonly key: string;
}
