// Teams' settings, and what teams and their keys use of their quotas.
import { ADMIN_TEAM_NAME } from '../../../crds/names.ts';
import type { QuotaLimit, SandboxUsage } from '../../domain/quota/limits.ts';
import type { Quotas } from '../../domain/quota/quotas.ts';
import type { SandboxDeps } from '../../domain/sandbox/deps.ts';
import { BY_OWNING_TEAM } from '../../domain/sandbox/owner-index.ts';
import type { TeamTerms } from '../../domain/teams.ts';
import { DomainError } from '../../platform/errors.ts';
import { groupBy } from '../../platform/group-by.ts';
import { log } from '../../platform/telemetry/log.ts';
import { reconcileKeyPools } from '../key-pools.ts';
import { isAdmin, type ApiKey } from '../keys/api-key.ts';
import type { ApiKeys } from '../keys/api-keys.ts';

/** What teams' settings work with. */
export interface TeamDeps extends SandboxDeps {
  readonly quotas: Quotas;
  /** Undefined when auth is off. */
  readonly keys?: ApiKeys;
}

/** The keys, without which there are no teams. */
function requireKeys({ keys }: TeamDeps): ApiKeys {
  if (keys) return keys;
  throw new DomainError('unsupported', 'There are no teams or quotas while keys.auth is off');
}

/** A team's settings, as they are in the API server now. */
export async function readTeam(deps: TeamDeps, team: string): Promise<TeamTerms> {
  requireKeys(deps);
  await deps.quotas.teams.refresh(team);
  return termsOf(deps, team);
}

const termsOf = ({ quotas: { teams } }: TeamDeps, team: string): TeamTerms => ({
  limits: teams.limitsOf(team),
  sharing: teams.isSharing(team),
});

/** For an admin: each team that has a key, a setting or a sandbox, by name. */
export async function listTeams(deps: TeamDeps, admin: ApiKey): Promise<Map<string, TeamTerms>> {
  const names = new Set([
    ...(await requireKeys(deps).teams(admin)).map(({ name }) => name),
    ...deps.quotas.teams.names(),
    ...[...deps.sandboxes.all()].flatMap(BY_OWNING_TEAM),
  ]);
  return new Map([...names].sort().map((name) => [name, termsOf(deps, name)]));
}

/**
 * Changes the caller's team, or for an admin any. Sharing opens other keys' sandboxes, so it is
 * switched only by those who could get them anyway, by deleting those keys.
 */
export async function changeTeam(
  deps: TeamDeps,
  caller: ApiKey,
  team: string,
  change: Partial<TeamTerms>,
): Promise<TeamTerms> {
  const keys = requireKeys(deps);
  const { teams } = deps.quotas;
  if (!isAdmin(caller) && change.limits) {
    throw new DomainError('forbidden', 'Only an admin can set a quota');
  }
  if (!isAdmin(caller) && caller.limits.length > 0) {
    const message = "A key with a quota cannot switch sharing, which opens other keys' sandboxes";
    throw new DomainError('forbidden', message);
  }
  if (team === ADMIN_TEAM_NAME && change.limits?.length) {
    throw new DomainError('invalid', 'The team admin can have no quota. Give its keys their own');
  }
  if (!teams.names().includes(team) && !(await keys.isTeamName(team))) {
    throw new DomainError('notFound', `There is no namespace "${team}"`);
  }
  await teams.change(team, change);
  log.info({ team, ...change, by: caller.id }, 'Changed a team');
  if (change.limits) await reconcileKeyPools(deps, team);
  return termsOf(deps, team);
}

/** What counts against a quota, beside that quota. */
export interface QuotaUsage {
  readonly limits: readonly QuotaLimit[];
  readonly shares: readonly SandboxUsage[];
}

/** What one owner uses. `key` is undefined for a deleted key or a person. */
export interface OwnerUsage extends QuotaUsage {
  readonly id: string;
  readonly key?: ApiKey;
  readonly name?: string;
  readonly isDeleted: boolean;
}

/** What a team uses, and each of its keys, and each other owner that uses anything. */
export interface TeamUsage extends QuotaUsage, TeamTerms {
  readonly team: string;
  readonly owners: readonly OwnerUsage[];
}

/** The use of one team, or for an admin who names none, of all. It is counted in the cache. */
export async function readQuotaUsage(
  deps: TeamDeps,
  caller: ApiKey,
  only: string | undefined,
): Promise<TeamUsage[]> {
  const keys = requireKeys(deps);
  const [teams, stored] = await Promise.all([
    only ? new Map([[only, termsOf(deps, only)]]) : listTeams(deps, caller),
    only ? keys.list(caller, only) : keys.listAll(caller),
  ]);
  const keysByTeam = groupBy(stored, ({ team }) => team.name);
  return [...teams].map(([team, terms]) => {
    const view = deps.quotas.views.cached({ team });
    const shares = [...view.shares, ...view.pools];
    const byOwner = groupBy(shares, ({ owner }) => owner!);
    const byId = new Map(keysByTeam.get(team)?.map((key) => [key.id, key]));
    const owners = [...new Set([...byId.keys(), ...byOwner.keys()])].map((id) => {
      const key = byId.get(id);
      const deleted = keys.getDeleted(id);
      const limits = (key ?? deleted)?.limits ?? [];
      const name = (key ?? keys.people?.get(id))?.name;
      return { id, key, name, isDeleted: !!deleted, limits, shares: byOwner.get(id) ?? [] };
    });
    return { team, ...terms, shares, owners };
  });
}
