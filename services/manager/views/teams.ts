// The routes of teams' settings and quotas.
import { z } from 'zod';
import { Quota, usedOf, type QuotaLimit } from '../../domain/quota/limits.ts';
import type { TeamTerms } from '../../domain/teams.ts';
import type { QuotaReport, QuotaUse, TeamInfo, TeamList } from '../../protocol/api/teams.ts';
import { teamName } from '../e2b/keys.ts';
import {
  changeTeam,
  listTeams,
  readQuotaUsage,
  readTeam,
  type QuotaUsage,
  type TeamDeps,
} from '../use-cases/teams.ts';
import { newScopedRouter } from './scope.ts';

const Change = z
  .strictObject({ quota: Quota.nullish(), sharing: z.boolean().optional() })
  .refine((given) => Object.keys(given).length > 0, 'must have quota or sharing')
  .transform(({ quota, sharing }) => ({ sharing, limits: quota === null ? [] : quota?.limits }));

const Named = z.object({ team: teamName });

const presentTeam = (name: string, { limits, sharing }: TeamTerms): TeamInfo => ({
  name,
  quota: limits.length > 0 ? { limits } : null,
  sharing,
});

function presentUse({ limits, shares }: QuotaUsage): QuotaUse {
  const amountsOver = (scope: QuotaLimit['scope']) => ({
    'sandbox.count': usedOf({ dimension: 'sandbox.count', scope }, shares),
    'limits.cpu': usedOf({ dimension: 'limits.cpu', scope }, shares),
    'limits.memory': usedOf({ dimension: 'limits.memory', scope }, shares),
  });
  const used = { all: amountsOver('all'), running: amountsOver('running') };
  return {
    used,
    limits: limits.map((each) => ({ ...each, used: used[each.scope][each.dimension] })),
  };
}

/** Every team's quota and sharing. */
export const teamRoutes = (deps: TeamDeps) =>
  newScopedRouter('admin')
    .get('/teams', async (ctx) => {
      const { key, team } = ctx.state.scope;
      const teams = [...(await listTeams(deps, key))].filter(([name]) => !team || name === team);
      ctx.body = { items: teams.map((each) => presentTeam(...each)) } satisfies TeamList;
    })
    .patch('/teams/:team', async (ctx) => {
      const team = Named.parse(ctx.params).team!;
      const change = Change.parse(ctx.request.body);
      ctx.body = presentTeam(team, await changeTeam(deps, ctx.state.key, team, change));
    });

/** The quota and sharing of the caller's team. */
export const teamSettingRoutes = (deps: TeamDeps) =>
  newScopedRouter('team')
    .get('/settings', async (ctx) => {
      const { name } = ctx.state.key.team;
      ctx.body = presentTeam(name, await readTeam(deps, name));
    })
    .patch('/settings', async (ctx) => {
      const { key } = ctx.state;
      const terms = await changeTeam(deps, key, key.team.name, Change.parse(ctx.request.body));
      ctx.body = presentTeam(key.team.name, terms);
    });

/** Use against each team's quota, and against its keys'. */
export const quotaRoutes = (deps: TeamDeps) =>
  newScopedRouter().get('/quotas', async (ctx) => {
    const { scope } = ctx.state;
    const teams = await readQuotaUsage(deps, scope.key, Named.parse(scope).team);
    const items = teams.map(({ team, sharing, owners, ...usage }) => ({
      team,
      sharing,
      ...presentUse(usage),
      owners: owners.map(({ id, key, name, isDeleted, ...own }) => ({
        id,
        kind: key ? ('key' as const) : isDeleted ? ('deletedKey' as const) : ('person' as const),
        name,
        ...presentUse(own),
      })),
    }));
    ctx.body = { items } satisfies QuotaReport;
  });
