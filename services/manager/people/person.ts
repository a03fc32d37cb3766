// People: callers whom the OIDC provider vouches for. To the routes, one is an API key that has no secret.
import { createHash } from 'node:crypto';
import { z } from 'zod';
import type { SignInProvider } from '../../../crds/settings.ts';
import { DomainError, listSome } from '../../platform/errors.ts';
import { NOT_IN_TEAM } from '../../protocol/api/session.ts';
import { teamNamed, type ApiKey, type Team } from '../keys/api-key.ts';

const ID_PREFIX = 'person-';
/** With its prefix, an ID then fits where a key's UUID does, such as MySQL's `created_by_uid`. */
const ID_DIGITS = 29;
const MAX_NAME_LENGTH = 255;

const text = z.string().optional().catch(undefined);

/** What we read of a verified token. The claim with the groups has whatever name the config gives. */
export const PersonClaims = z.looseObject({
  iss: z.string(),
  sub: z.string().min(1),
  email: text,
  preferred_username: text,
  name: text,
});
export type PersonClaims = z.output<typeof PersonClaims>;

/** Some providers write a lone group as text. */
const Groups = z.union([z.array(z.unknown()), z.string().transform((one) => [one])]).catch([]);

/** A person's name for records and logs. An address that nobody has verified could be anyone's. */
function nameOf(claims: PersonClaims): string {
  const email = String(claims.email_verified) === 'false' ? undefined : claims.email;
  const name = email || claims.preferred_username || claims.name || claims.sub;
  return name.slice(0, MAX_NAME_LENGTH).replace(/[\p{Cc}\p{Cf}\p{Cs}]/gu, ' ');
}

/** The teams that a person's groups give, in the config's order. Throws if there is none. */
function teamsOf(claims: PersonClaims, { groupsClaim, teams }: SignInProvider): [Team, ...Team[]] {
  const groups = new Set(Groups.parse(claims[groupsClaim]));
  const [first, ...others] = Object.entries(teams)
    .filter(([, wanted]) => wanted.some((group) => groups.has(group)))
    .map(([name]) => teamNamed(name));
  if (first) return [first, ...others];
  const why =
    groups.size > 0
      ? `oidc.teams names none of the groups ${listSome([...groups].map(String))}`
      : `the provider's token has no groups in its claim "${groupsClaim}"`;
  throw new DomainError('forbidden', `${nameOf(claims)} is in no team: ${why}`, NOT_IN_TEAM);
}

/** The team that `X-Team-ID` names by its ID or its name, or else the first. */
function chooseTeam(teams: readonly [Team, ...Team[]], wanted: string): Team {
  if (!wanted) return teams[0];
  const team = teams.find(({ id, name }) => [id, name].includes(wanted.toLowerCase()));
  if (team) return team;
  const own = listSome(teams.map(({ name }) => name));
  throw new DomainError(
    'forbidden',
    `X-Team-ID names none of your teams, which are ${own}`,
    NOT_IN_TEAM,
  );
}

/**
 * The caller that a token stands for. The ID differs for each team, so that no ID owns things in two, and stays when
 * the person's name changes.
 */
export function personFrom(
  claims: PersonClaims,
  provider: SignInProvider,
  wantedTeam: string,
): ApiKey {
  const teams = teamsOf(claims, provider);
  const team = chooseTeam(teams, wantedTeam);
  const identity = JSON.stringify([claims.iss, claims.sub, team.name]);
  const hash = createHash('sha256').update(identity).digest('hex');
  return { ...personNamed(ID_PREFIX + hash.slice(0, ID_DIGITS), nameOf(claims), team), teams };
}

/** A person in one team. Only the team's quota bounds one. */
export const personNamed = (id: string, name: string, team: Team): ApiKey => ({
  id,
  name,
  team,
  createdAt: new Date(0).toISOString(),
  limits: [],
  isPerson: true,
});
